//! Detects a launcher's tasks that all do the same work: equal arguments, no communication and no use of a rank.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use crate::procfs;

/// A library may be loaded late, so tasks are inspected again each time that their run time has grown by this factor.
const INSPECTION_BACKOFF_FACTOR: f64 = 3.0;
const FIRST_INSPECTION_SECONDS: f64 = 1.0;
const MAX_DESCRIPTOR_COUNT: usize = 64;
/// A larger executable is not searched, and counts as able to divide the work.
const MAX_SEARCHED_BYTES: u64 = 8 << 20;
const MAX_SEARCHED_ARGUMENT_BYTES: u64 = 256 << 10;
const CHUNK_BYTES: u64 = 32 << 10;
/// Parts of the paths that a process maps in order to communicate.
const COMMUNICATION_MARKERS: [&str; 7] = ["libmpi", "libpmi", "nccl", "gasnet", "libfabric", "libucp", "/dev/shm/"];
/// Parts of the names with which a program finds its rank.
const RANK_MARKERS: [&str; 9] = ["PROCID", "LOCALID", "NODEID", "GTIDS", "VNODENUM", "RANK", "MPI_", "mpi4py", "%t"];

#[derive(Default)]
pub struct TaskInspector {
    task_count: u32,
    may_divide_work: bool,
    /// The command's run time at the last inspection.
    inspected_at: Option<f64>,
}

impl TaskInspector {
    /// `hashes` identify the arguments of each running task, and `pids` are some of the command's processes.
    pub fn add_sample(&mut self, hashes: &[u64], pids: &[u32], run_seconds: f64) {
        let Some(first) = hashes.first().filter(|_| !self.may_divide_work) else { return };
        self.task_count = self.task_count.max(hashes.len() as u32);
        self.may_divide_work = hashes.iter().any(|hash| hash != first);
        if run_seconds >= self.inspected_at.map_or(FIRST_INSPECTION_SECONDS, |time| time * INSPECTION_BACKOFF_FACTOR) {
            let is_first = self.inspected_at.replace(run_seconds).is_none();
            let mut searched_names = Vec::new();
            self.may_divide_work |= pids.iter().any(|&pid| {
                let name = procfs::read_executable_name(pid).unwrap_or_default();
                let is_new = is_first && !searched_names.contains(&name);
                let is_launcher = jobsize_core::commands::is_launcher(&name);
                searched_names.push(name);
                !is_launcher && can_communicate(pid) || is_new && may_read_rank(pid, is_launcher)
            });
        }
    }

    pub fn count_identical_tasks(&self) -> Option<u32> {
        Some(self.task_count).filter(|_| self.inspected_at.is_some() && !self.may_divide_work)
    }
}

fn can_communicate(pid: u32) -> bool {
    // Slurm connects a task's standard streams with pipes, and Open MPI with a terminal.
    let is_socket = |path: std::path::PathBuf| path.to_string_lossy().starts_with("socket:");
    contains_marker(Path::new(&format!("/proc/{pid}/maps")), &COMMUNICATION_MARKERS)
        || procfs::list_descriptor_targets(pid, MAX_DESCRIPTOR_COUNT).skip(3).any(is_socket)
}

/// Searches the arguments of `pid`, the program files among them, and its executable.
fn may_read_rank(pid: u32, is_launcher: bool) -> bool {
    let words = procfs::read_strings(pid, "cmdline").unwrap_or_default();
    let is_small_file =
        |path: &Path| fs::metadata(path).is_ok_and(|file| file.is_file() && file.len() <= MAX_SEARCHED_ARGUMENT_BYTES);
    // A `%t` in a file is a format, not srun's task number.
    let file_markers = &RANK_MARKERS[..RANK_MARKERS.len() - 1];
    let has_marker = |word: &String| {
        let path = Path::new(&format!("/proc/{pid}/cwd")).join(word);
        RANK_MARKERS.iter().any(|marker| word.contains(marker))
            || is_small_file(&path) && contains_marker(&path, file_markers)
    };
    let executable = format!("/proc/{pid}/exe");
    let is_interpreter = procfs::read_executable_name(pid)
        .is_some_and(|name| name.starts_with("python") || name == "R")
        || fs::read_link(&executable).is_ok_and(|path| path.starts_with("/usr/bin") || path.starts_with("/bin"));
    let is_too_large = fs::metadata(&executable).is_ok_and(|file| file.len() > MAX_SEARCHED_BYTES);
    words.iter().skip(1).take(32).any(has_marker)
        || !is_launcher && !is_interpreter && (is_too_large || contains_marker(Path::new(&executable), file_markers))
}

/// Returns whether the file at `path` contains one of `markers`. It is read in chunks, to bound the recorder's memory.
fn contains_marker(path: &Path, markers: &[&str]) -> bool {
    let Ok(mut file) = File::open(path) else { return false };
    let mut chunk = Vec::new();
    while file.by_ref().take(CHUNK_BYTES).read_to_end(&mut chunk).is_ok_and(|length| length > 0) {
        let text = String::from_utf8_lossy(&chunk);
        if markers.iter().any(|marker| text.contains(marker)) {
            return true;
        }
        // A marker may span two chunks.
        chunk.drain(..chunk.len().saturating_sub(16));
    }
    false
}
