//! Observes what a script does not show: the files that its programs open, and the heaps that wrappers give to Java.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use rustc_hash::FxHashSet;

use super::Process;
use crate::procfs;

const MAX_FILE_COUNT: usize = 64;
const MAX_DESCRIPTOR_COUNT: usize = 64;
/// The processes that are inspected each time: the newest ones.
const MAX_PROCESS_COUNT: usize = 8;
/// The interval between inspections, as a fraction of the elapsed time, and its maximum.
const INTERVAL_FRACTION: f64 = 0.2;
const MAX_INTERVAL_SECONDS: f64 = 20.0;
const SYSTEM_DIRECTORIES: [&str; 10] =
    ["/proc", "/sys", "/dev", "/run", "/usr", "/lib", "/lib64", "/etc", "/var", "/opt"];

/// The maximum heap of a Java virtual machine: its `-Xmx` value, or `None` for the default.
pub type JavaHeap = Option<String>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Observations {
    pub input_files: BTreeSet<PathBuf>,
    /// The peak memory, in bytes, of the virtual machines with each heap.
    pub java_peaks: BTreeMap<JavaHeap, u64>,
}

#[derive(Default)]
pub struct Observer {
    observations: Observations,
    /// The heap of each running virtual machine.
    java_heaps: Vec<(u32, JavaHeap)>,
    next_time: f64,
}

impl Observer {
    /// Returns all observations so far, if they have changed.
    pub fn observe(&mut self, now: f64, processes: &[Process]) -> Option<Observations> {
        let mut has_changed = self.observe_java(processes);
        let files = &mut self.observations.input_files;
        if now >= self.next_time && files.len() < MAX_FILE_COUNT {
            self.next_time = now + (now * INTERVAL_FRACTION).min(MAX_INTERVAL_SECONDS);
            let newest = processes.iter().rev().filter(|process| process.pid != std::process::id());
            let paths =
                newest.take(MAX_PROCESS_COUNT).flat_map(|one| procfs::list_input_files(one.pid, MAX_DESCRIPTOR_COUNT));
            for path in paths.filter(|path| !SYSTEM_DIRECTORIES.iter().any(|directory| path.starts_with(directory))) {
                has_changed |= files.len() < MAX_FILE_COUNT && files.insert(path);
            }
        }
        has_changed.then(|| self.observations.clone())
    }

    /// Returns whether a heap is new, or its peak has grown by a tenth.
    fn observe_java(&mut self, processes: &[Process]) -> bool {
        let (mut has_changed, mut pids) = (false, FxHashSet::default());
        for process in
            processes.iter().filter(|process| process.stat.get_name() == b"java" && !process.stat.has_exited())
        {
            pids.insert(process.pid);
            let index = self.java_heaps.iter().position(|(pid, _)| *pid == process.pid).unwrap_or_else(|| {
                self.java_heaps.push((process.pid, read_java_heap(process.pid)));
                self.java_heaps.len() - 1
            });
            let (peaks, bytes) = (&mut self.observations.java_peaks, process.memory.non_file_bytes);
            let heap = &self.java_heaps[index].1;
            if peaks.get(heap).map_or(peaks.len() < MAX_PROCESS_COUNT, |peak| bytes > peak + peak / 10) {
                peaks.insert(heap.clone(), bytes);
                has_changed = true;
            }
        }
        self.java_heaps.retain(|(pid, _)| pids.contains(pid));
        has_changed
    }
}

/// The last `-Xmx` applies. The environment's options come before the command line's, except for `_JAVA_OPTIONS`.
fn read_java_heap(pid: u32) -> JavaHeap {
    let [arguments, environment] =
        ["cmdline", "environ"].map(|name| procfs::read_strings(pid, name).unwrap_or_default());
    let get_options = |prefix: &'static str| environment.iter().filter_map(move |entry| entry.strip_prefix(prefix));
    let sources = get_options("JAVA_TOOL_OPTIONS=").chain(get_options("JDK_JAVA_OPTIONS="));
    let sources = sources.chain(arguments.iter().map(String::as_str)).chain(get_options("_JAVA_OPTIONS="));
    let mut heaps = sources.flat_map(str::split_ascii_whitespace).filter_map(|option| option.strip_prefix("-Xmx"));
    heaps.next_back().map(str::to_owned)
}
