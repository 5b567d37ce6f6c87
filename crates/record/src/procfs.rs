//! Reads process data from /proc. A process can exit at any time, so every read returns an `Option`.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use rustix::process::{Resource, getrlimit};

/// `PF_FORKNOEXEC` in the kernel's sched.h.
const FORKED_WITHOUT_EXEC: u64 = 0x40;
/// Each open /proc file uses one page of kernel memory.
const MAX_CACHED_FD_COUNT: u64 = 2048;

pub const MAX_NAME_BYTES: usize = 15;

/// /proc/PID/stat. Times are in clock ticks.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Stat {
    pub state: u8,
    /// The kernel's name for the process, padded with NUL.
    pub name: [u8; MAX_NAME_BYTES],
    /// The entry is a non-main thread of a process.
    pub is_thread: bool,
    pub parent_pid: u32,
    pub process_group: u32,
    /// The process has forked without calling exec, so it initially shares its parent's pages.
    pub is_forked: bool,
    pub page_faults: u64,
    pub reaped_page_faults: u64,
    pub cpu_ticks: u64,
    /// CPU time of the children that the process has reaped.
    pub reaped_cpu_ticks: u64,
    pub thread_count: u32,
    pub start_ticks: u64,
    pub resident_pages: u64,
}

impl Stat {
    pub fn open(pid: u32) -> Option<File> {
        File::open(format!("/proc/{pid}/stat")).ok()
    }

    pub fn from_pid(pid: u32) -> Option<Self> {
        Self::read(&Self::open(pid)?)
    }

    /// Reads an open stat `file`. Returns `None` once the process is reaped, even if its PID is reused.
    pub fn read(file: &File) -> Option<Self> {
        let mut text = [0; 1024];
        let length = file.read_at(&mut text, 0).ok()?;
        Self::parse(&text[..length])
    }

    fn parse(text: &[u8]) -> Option<Self> {
        let mut fields = split_fields_after_comm(text)?;
        let state = *fields.next()?.first()?;
        let mut numbers = [0; 25];
        for slot in &mut numbers[4..] {
            *slot = parse_number(fields.next()?);
        }
        let sum = |a: usize, b: usize| numbers[a].saturating_add(numbers[b]);
        let mut name = [0; MAX_NAME_BYTES];
        let comm = text.get(text.iter().position(|&c| c == b'(')? + 1..text.iter().rposition(|&c| c == b')')?)?;
        name.iter_mut().zip(comm).for_each(|(slot, byte)| *slot = *byte);
        Some(Self {
            state,
            is_thread: fields.nth(13) == Some(b"-1"),
            name,
            parent_pid: numbers[4] as u32,
            process_group: numbers[5] as u32,
            is_forked: numbers[9] & FORKED_WITHOUT_EXEC != 0,
            page_faults: sum(10, 12),
            reaped_page_faults: sum(11, 13),
            cpu_ticks: sum(14, 15),
            reaped_cpu_ticks: sum(16, 17),
            thread_count: numbers[20] as u32,
            start_ticks: numbers[22],
            resident_pages: numbers[24],
        })
    }

    pub fn get_name(&self) -> &[u8] {
        self.name.split(|&c| c == 0).next().unwrap_or_default()
    }

    /// Also checks `thread_count`, because `state` describes the main thread, which can exit first.
    pub fn has_exited(&self) -> bool {
        self.state == b'Z' && self.thread_count <= 1
    }

    /// Returns the seconds since the process started.
    pub fn get_age_seconds(&self) -> f64 {
        let uptime = rustix::time::clock_gettime(rustix::time::ClockId::Boottime);
        (uptime.tv_sec as f64 + uptime.tv_nsec as f64 / 1e9 - convert_ticks_to_seconds(self.start_ticks)).max(0.0)
    }
}

/// Returns the fields of `stat` from the third onward. The preceding comm field may contain spaces and parentheses.
fn split_fields_after_comm(stat: &[u8]) -> Option<impl Iterator<Item = &[u8]>> {
    Some(stat.get(stat.iter().rposition(|&c| c == b')')? + 2..)?.split(|&c| c == b' '))
}

fn parse_number(digits: &[u8]) -> u64 {
    let digits = digits.iter().take_while(|c| c.is_ascii_digit());
    digits.fold(0u64, |value, digit| value.saturating_mul(10).saturating_add((digit - b'0').into()))
}

pub fn convert_ticks_to_seconds(ticks: u64) -> f64 {
    ticks as f64 / rustix::param::clock_ticks_per_second() as f64
}

pub fn get_page_size() -> u64 {
    rustix::param::page_size() as u64
}

/// Returns the wait status of a zombie process from its `stat` file.
pub fn read_exit_status(stat: &File) -> Option<i32> {
    let mut text = [0; 1024];
    let length = stat.read_at(&mut text, 0).ok()?;
    let mut fields = split_fields_after_comm(&text[..length])?;
    (fields.next()? == b"Z").then(|| fields.nth(48).map(|status| parse_number(status) as i32))?
}

/// Returns the numeric value for each of `keys` from a file of `key value` or `key: value` lines.
pub fn read_key_values<const N: usize>(path: impl AsRef<Path>, keys: [&str; N]) -> Option<[Option<u64>; N]> {
    read_key_values_from_file(&File::open(path).ok()?, keys)
}

/// Reads `keys` from /proc/`pid`/`name`, reusing `cached_file` across calls.
fn read_cached_key_values<const N: usize>(
    cached_file: &mut Option<File>,
    pid: u32,
    name: &str,
    keys: [&str; N],
) -> Option<[Option<u64>; N]> {
    let file = cached_file.take().or_else(|| File::open(format!("/proc/{pid}/{name}")).ok())?;
    let values = read_key_values_from_file(&file, keys);
    *cached_file = self::retain_if_below_fd_limit(file);
    values
}

/// Returns `file` if its descriptor is well below the open file limit; otherwise closes it.
pub fn retain_if_below_fd_limit(file: File) -> Option<File> {
    static FD_LIMIT: LazyLock<Option<u64>> = LazyLock::new(|| getrlimit(Resource::Nofile).current);
    Some(file)
        .filter(|file| FD_LIMIT.is_none_or(|limit| (file.as_raw_fd() as u64) < (limit / 2).min(MAX_CACHED_FD_COUNT)))
}

fn read_key_values_from_file<const N: usize>(file: &File, keys: [&str; N]) -> Option<[Option<u64>; N]> {
    // One read returns the entire file. Only a long list of supplementary groups makes it large.
    let mut text = [0; 16384];
    let length = file.read_at(&mut text, 0).ok()?;
    let mut values = [None; N];
    for line in text[..length].split(|&c| c == b'\n') {
        let (key, value) = line.split_at(line.iter().position(|&c| c == b':' || c == b' ').unwrap_or(0));
        if let Some(index) = keys.iter().position(|candidate| candidate.as_bytes() == key) {
            values[index] = value.get(1..).map(|value| parse_number(value.trim_ascii_start()));
        }
    }
    Some(values)
}

/// Parses the file at `path` as a single integer.
pub fn read_number(path: impl AsRef<Path>) -> Option<u64> {
    fs::read_to_string(path).ok()?.trim().parse().ok()
}

/// The memory lines of /proc/PID/status, in bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct ResidentMemory {
    /// Anonymous, shared and swapped pages.
    pub non_file_bytes: u64,
    pub shmem_bytes: u64,
    pub file_bytes: u64,
    /// VmRSS.
    pub rss_bytes: u64,
    /// VmHWM, which includes mapped files and is reset by exec.
    pub peak_rss_bytes: u64,
}

impl ResidentMemory {
    pub fn from_pid(pid: u32, cached_file: &mut Option<File>) -> Option<Self> {
        let keys = ["VmRSS", "VmHWM", "RssFile", "RssShmem", "VmSwap"];
        let has_memory = |values: &[Option<u64>; 5]| values[0].is_some();
        // The status file has no memory fields after the main thread exits.
        let read_from_threads =
            || list_threads(pid).filter_map(|thread| read_key_values(thread.join("status"), keys)).find(has_memory);
        let values = Some(read_cached_key_values(cached_file, pid, "status", keys)?)
            .filter(has_memory)
            .or_else(read_from_threads)?;
        let [rss_bytes, peak_rss_bytes, file, shmem, swap] = values.map(convert_kib_to_bytes);
        Some(Self {
            non_file_bytes: rss_bytes.saturating_sub(file) + swap,
            shmem_bytes: shmem,
            file_bytes: file,
            rss_bytes,
            peak_rss_bytes,
        })
    }
}

fn convert_kib_to_bytes(kib: Option<u64>) -> u64 {
    kib.unwrap_or(0).saturating_mul(1024)
}

/// Returns the non-file PSS and the private bytes of `pid`. This walks its page tables.
pub fn read_pss_and_private_bytes(pid: u32) -> Option<(u64, u64)> {
    let keys = ["Pss", "Pss_File", "Private_Dirty", "Private_Clean", "SwapPss"];
    let values = read_key_values(format!("/proc/{pid}/smaps_rollup"), keys)?;
    let [pss, _, dirty, clean, swap] = values.map(convert_kib_to_bytes);
    // Kernels before 5.3 do not report Pss_File; nearly all private clean pages are file-backed.
    let pss = pss.saturating_sub(values[1].map_or(clean, |file| file * 1024));
    values[0].map(|_| (pss + swap, dirty.min(pss) + swap))
}

/// Returns the bytes passed to read and write calls by `pid` and its reaped children.
pub fn read_io_bytes(pid: u32, cached_file: &mut Option<File>) -> Option<[u64; 2]> {
    Some(read_cached_key_values(cached_file, pid, "io", ["rchar", "wchar"])?.map(Option::unwrap_or_default))
}

pub fn read_thread_states(pid: u32) -> impl Iterator<Item = u8> {
    list_threads(pid).filter_map(|thread| Some(Stat::read(&File::open(thread.join("stat")).ok()?)?.state))
}

fn list_threads(pid: u32) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten().map(|thread| thread.path())
}

/// Returns whether the initial environment of `pid` matches `expected`, where `None` means unset. The environment is
/// not retained.
pub fn has_variables(pid: u32, expected: &[(&str, Option<String>)]) -> bool {
    fs::read(format!("/proc/{pid}/environ")).is_ok_and(|environment| {
        let get_value = |name: &str| {
            environment.split(|&c| c == 0).find_map(|e| e.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
        };
        expected.iter().all(|(name, expected)| get_value(name) == expected.as_ref().map(String::as_bytes))
    })
}

/// Returns the NUL-terminated strings of /proc/`pid`/`name`: its `cmdline` or its initial `environ`.
pub fn read_strings(pid: u32, name: &str) -> Option<Vec<String>> {
    let bytes = fs::read(format!("/proc/{pid}/{name}")).ok()?;
    Some(String::from_utf8_lossy(&bytes).split_terminator('\0').map(str::to_owned).collect())
}

/// Returns the paths that `pid` has open for reading only, among its first `max_count` descriptors.
pub fn list_input_files(pid: u32, max_count: usize) -> impl Iterator<Item = PathBuf> {
    // The mode of a descriptor's link is its access mode.
    let is_read_only = |link: &fs::DirEntry| link.metadata().is_ok_and(|link| link.permissions().readonly());
    list_descriptors(pid, max_count)
        .filter(is_read_only)
        .filter_map(|link| fs::read_link(link.path()).ok())
        .filter(|path| path.is_absolute())
}

/// Returns the ancestor PIDs of the current process, nearest first.
pub fn list_ancestors() -> impl Iterator<Item = u32> {
    let parent = |&pid: &u32| Some(Stat::from_pid(pid)?.parent_pid).filter(|&parent| parent > 0);
    std::iter::successors(parent(&std::process::id()), parent)
}

pub fn is_shell(pid: u32) -> bool {
    read_executable_name(pid).is_some_and(|name| jobsize_core::commands::is_shell(&name))
}

pub fn read_executable_name(pid: u32) -> Option<String> {
    Some(fs::read_link(format!("/proc/{pid}/exe")).ok()?.file_name()?.to_string_lossy().into_owned())
}

/// Returns the targets of the first `max_count` descriptors of `pid`.
pub fn list_descriptor_targets(pid: u32, max_count: usize) -> impl Iterator<Item = PathBuf> {
    list_descriptors(pid, max_count).filter_map(|link| fs::read_link(link.path()).ok())
}

fn list_descriptors(pid: u32, max_count: usize) -> impl Iterator<Item = fs::DirEntry> {
    fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten().take(max_count)
}

/// Returns how far the bash process `pid` has read its script. Before it forks, bash seeks back to the end of the
/// statement that it is running.
pub fn read_script_offset(pid: u32) -> Option<usize> {
    read_key_values(format!("/proc/{pid}/fdinfo/255"), ["pos"])?[0]?.try_into().ok()
}

/// Returns the script that `pid` runs, if the process is a shell or the script is a scheduler's spooled copy.
pub fn find_script(pid: u32) -> Option<PathBuf> {
    let command_line = fs::read(format!("/proc/{pid}/cmdline")).ok()?;
    let mut arguments = command_line.split(|&c| c == 0).skip(1).take_while(|&argument| argument != b"-c");
    let is_executed =
        |argument: &[u8]| argument.ends_with(b"/slurm_script") || argument.ends_with(b".SC") || is_shell(pid);
    // Bash keeps its script open as descriptor 255, which stays valid after the script changes directory.
    let open_script = fs::read_link(format!("/proc/{pid}/fd/255")).ok();
    let working_directory = fs::read_link(format!("/proc/{pid}/cwd")).ok()?;
    arguments.find_map(|argument| {
        let argument_path = working_directory.join(OsStr::from_bytes(argument));
        let path =
            open_script.clone().filter(|open| open.file_name() == argument_path.file_name()).unwrap_or(argument_path);
        (!argument.starts_with(b"-") && is_executed(argument) && path.is_file()).then_some(path)
    })
}

/// Returns an identifier made of the boot ID and the current PID namespace.
pub fn read_machine_id() -> Option<String> {
    let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    Some(format!("{} {}", boot_id.trim(), fs::read_link("/proc/self/ns/pid").ok()?.display()))
}

pub fn list_descendants(root: u32) -> Vec<u32> {
    let pids = fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let mut remaining: Vec<(u32, u32)> = pids.filter_map(|pid| Some((pid, Stat::from_pid(pid)?.parent_pid))).collect();
    let (mut descendants, mut pending) = (Vec::new(), vec![root]);
    while let Some(pid) = pending.pop() {
        let children: Vec<u32> =
            remaining.extract_if(.., |(_, parent)| *parent == pid).map(|(child, _)| child).collect();
        pending.extend(&children);
        descendants.extend(children);
    }
    descendants
}

pub fn get_host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().split('.').next().unwrap_or_default().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    const STAT: &[u8] = b"7 (a) S 1 \n\xff) R 5 6 6 0 -1 4194368 10 20 1 2 100 50 7 3 20 0 4 0 999 8192 33 0";

    #[test]
    fn special_characters_in_comm_do_not_shift_fields() {
        let stat = Stat::parse(STAT).unwrap();
        assert_eq!((stat.state, stat.parent_pid, stat.is_forked, stat.page_faults), (b'R', 5, true, 11));
        assert_eq!(
            (stat.cpu_ticks, stat.reaped_cpu_ticks, stat.thread_count, stat.start_ticks, stat.resident_pages),
            (150, 10, 4, 999, 33)
        );
    }

    #[test]
    fn truncated_stat_line_is_rejected() {
        assert!((0..STAT.len() - 6).all(|length| Stat::parse(&STAT[..length]).is_none()));
    }
}
