//! Discovers the processes that belong to the job.

use std::fs::{self, File};
use std::ops::RangeInclusive;
use std::os::unix::fs::{DirEntryExt, FileExt, MetadataExt};
use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::procfs::{self, Stat};

/// Above this many new PIDs, scanning /proc is faster than probing each PID.
const MAX_PROBED_PID_COUNT: u32 = 20_000;
/// The periods in which a daemon may be awaiting reparenting, and in which a task may still be starting.
const REPARENT_WINDOW_SECONDS: f64 = 0.1;
const TASK_STARTUP_SECONDS: f64 = 300.0;

/// Identifies job processes that are not descendants of the root process: `srun` tasks and daemons.
pub enum ProcessMatcher {
    None,
    Variables(Vec<(&'static str, Option<String>)>),
    /// The job's cgroup path, as listed in /proc/PID/cgroup.
    Cgroup(String),
}

pub struct DiscoveredProcess {
    pub pid: u32,
    pub file: File,
    pub stat: Stat,
    /// The process was identified by the matcher, not by its parent.
    pub is_root: bool,
}

pub struct ProcessDiscovery {
    root_pid: Option<u32>,
    matcher: ProcessMatcher,
    /// The recorder and its descendants.
    recorder_pids: FxHashSet<u32>,
    unrelated_processes: FxHashMap<u32, UnrelatedProcess>,
    last_pid_file: Option<File>,
    /// The last allocated PID at each of the previous two ticks. If `None`, /proc is scanned.
    recent_last_pids: Option<[u32; 2]>,
}

#[derive(Clone, Copy)]
struct UnrelatedProcess {
    /// The inode of its /proc directory, if scanned. It changes when the PID is reused.
    inode: Option<u64>,
    /// A task has its job's environment only after exec, so a recently started process is checked again.
    recheck_time: Option<Instant>,
}

impl ProcessDiscovery {
    pub fn new(root_pid: Option<u32>, matcher: ProcessMatcher) -> Self {
        let pid_before_root = root_pid.filter(|_| matches!(matcher, ProcessMatcher::None)).map(|root_pid| root_pid - 1);
        Self {
            root_pid,
            matcher,
            recorder_pids: [std::process::id()].into_iter().collect(),
            unrelated_processes: FxHashMap::default(),
            last_pid_file: File::open("/proc/sys/kernel/ns_last_pid").ok(),
            recent_last_pids: pid_before_root.map(|pid| [pid; 2]),
        }
    }

    /// Sets `matcher`, and clears the cache so that every process is checked again.
    pub fn set_matcher(&mut self, matcher: ProcessMatcher) {
        (self.matcher, self.recent_last_pids) = (matcher, None);
        self.unrelated_processes.clear();
    }

    /// Returns the job's processes that are not in `member_pids`, parents first, and inserts them into it.
    pub fn find_new_processes(&mut self, member_pids: &mut FxHashSet<u32>) -> Vec<DiscoveredProcess> {
        let (now, last_pid) = (Instant::now(), self.read_last_pid());
        let candidates = match self.recent_last_pids.zip(last_pid) {
            Some(([older_last_pid, previous_last_pid], last_pid))
                if older_last_pid <= previous_last_pid
                    && (previous_last_pid..previous_last_pid + MAX_PROBED_PID_COUNT).contains(&last_pid) =>
            {
                self.probe_pids(older_last_pid + 1..=last_pid, previous_last_pid, now)
            }
            _ => self.scan_proc(now),
        };
        self.recent_last_pids = last_pid.map(|last_pid| {
            [self.recent_last_pids.map_or(last_pid, |[_, previous_last_pid]| previous_last_pid).min(last_pid), last_pid]
        });
        let read_stat = |(pid, inode)| {
            let file = Stat::open(pid)?;
            Some((pid, inode, Stat::read(&file)?, procfs::retain_if_below_fd_limit(file)))
        };
        let is_unknown = |(pid, _): &(u32, _)| !member_pids.contains(pid) && !self.recorder_pids.contains(pid);
        let mut unknown: Vec<_> = candidates.into_iter().filter(is_unknown).filter_map(read_stat).collect();
        unknown.sort_unstable_by_key(|&(pid, _, stat, _)| (stat.start_ticks, pid));
        let mut discovered = Vec::new();
        for (pid, inode, stat, file) in unknown {
            let is_descendant = member_pids.contains(&stat.parent_pid) || self.root_pid == Some(pid);
            if stat.is_thread {
                self.unrelated_processes.insert(pid, UnrelatedProcess { inode, recheck_time: None });
            } else if self.recorder_pids.contains(&stat.parent_pid) {
                self.recorder_pids.insert(pid);
            } else if is_descendant || self.matches_job(pid) {
                member_pids.insert(pid);
                discovered.extend(file.or_else(|| Stat::open(pid)).map(|file| DiscoveredProcess {
                    pid,
                    file,
                    stat,
                    is_root: !is_descendant,
                }));
            } else {
                let max_age = if matches!(self.matcher, ProcessMatcher::None) {
                    REPARENT_WINDOW_SECONDS
                } else {
                    TASK_STARTUP_SECONDS
                };
                let age = Some(stat.get_age_seconds()).filter(|&age| age < max_age);
                let recheck_time = age.map(|age| now + Duration::from_secs_f64(age / 2.0));
                self.unrelated_processes.insert(pid, UnrelatedProcess { inode, recheck_time });
            }
        }
        self.root_pid = None;
        discovered
    }

    fn read_last_pid(&self) -> Option<u32> {
        let mut text = [0; 16];
        let length = self.last_pid_file.as_ref()?.read_at(&mut text, 0).ok()?;
        str::from_utf8(&text[..length]).ok()?.trim().parse().ok()
    }

    /// Probes each PID in `pid_range`. PIDs up to `previous_last_pid` are retried, because a fork is not visible
    /// immediately.
    fn probe_pids(
        &mut self,
        pid_range: RangeInclusive<u32>,
        previous_last_pid: u32,
        now: Instant,
    ) -> Vec<(u32, Option<u64>)> {
        let exists = crate::sys::process_exists;
        self.recorder_pids.retain(|&pid| exists(pid));
        let new_pids = pid_range.filter(|pid| *pid > previous_last_pid || !self.unrelated_processes.contains_key(pid));
        let mut candidates: FxHashSet<u32> = new_pids.filter(|&pid| exists(pid)).collect();
        self.unrelated_processes.retain(|&pid, process| {
            let is_due = process.recheck_time.is_some_and(|recheck_at| recheck_at <= now);
            candidates.extend(is_due.then_some(pid));
            process.recheck_time.is_some() && !is_due
        });
        candidates.into_iter().map(|pid| (pid, None)).collect()
    }

    /// Scans /proc for candidate PIDs, and removes exited processes from the caches.
    fn scan_proc(&mut self, now: Instant) -> Vec<(u32, Option<u64>)> {
        let (unrelated_processes, recorder_pids) =
            (std::mem::take(&mut self.unrelated_processes), std::mem::take(&mut self.recorder_pids));
        let mut candidates = Vec::new();
        for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
            let Some(pid) = entry.file_name().to_str().and_then(|name| name.parse().ok()) else { continue };
            match unrelated_processes.get(&pid) {
                _ if recorder_pids.contains(&pid) => _ = self.recorder_pids.insert(pid),
                Some(&known)
                    if known.inode == Some(entry.ino())
                        && known.recheck_time.is_none_or(|recheck_at| recheck_at > now) =>
                {
                    self.unrelated_processes.insert(pid, known);
                }
                _ => candidates.push((pid, Some(entry.ino()))),
            }
        }
        candidates
    }

    fn matches_job(&self, pid: u32) -> bool {
        let uid = rustix::process::getuid().as_raw();
        let is_owned_by_user = || fs::metadata(format!("/proc/{pid}")).is_ok_and(|metadata| metadata.uid() == uid);
        match &self.matcher {
            ProcessMatcher::None => false,
            ProcessMatcher::Variables(expected) => is_owned_by_user() && procfs::has_variables(pid, expected),
            ProcessMatcher::Cgroup(job_path) => {
                let is_in_cgroup = |line: &str| {
                    line.split_once(job_path).is_some_and(|(_, rest)| rest.is_empty() || rest.starts_with('/'))
                };
                is_owned_by_user()
                    && fs::read_to_string(format!("/proc/{pid}/cgroup"))
                        .is_ok_and(|text| text.lines().any(is_in_cgroup))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn matching_process_is_found_once_by_probe_or_scan() {
        for can_probe in [true, false] {
            let tag = crate::generate_random_id().to_string();
            let mut discovery =
                ProcessDiscovery::new(None, ProcessMatcher::Variables(vec![("TAG", Some(tag.clone()))]));
            discovery.last_pid_file = discovery.last_pid_file.filter(|_| can_probe);
            let mut member_pids = FxHashSet::default();
            assert!(discovery.find_new_processes(&mut member_pids).is_empty());
            let mut shell = Command::new("sh");
            shell.args(["-c", "exec 3<&0; cat <&3 &"]).env("TAG", tag).stdin(Stdio::piped());
            let mut shell = shell.spawn().unwrap();
            let _input = shell.stdin.take();
            shell.wait().unwrap();
            let discovered = (0..600).find_map(|_| {
                std::thread::sleep(Duration::from_millis(50));
                discovery.find_new_processes(&mut member_pids).pop()
            });
            assert!(
                discovered.unwrap().is_root
                    && discovery.find_new_processes(&mut member_pids).is_empty()
                    && member_pids.len() == 1
            );
        }
    }
}
