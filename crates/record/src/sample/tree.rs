//! Resource usage summed over the job's processes.

use rustc_hash::FxHashSet;

use super::Process;
use super::discovery::{DiscoveredProcess, ProcessDiscovery};
use super::idle_filter::IdleFilter;
use super::process_counter::ProcessCounter;
use super::shared_memory::SharedMemoryEstimator;
use crate::procfs::{self, ResidentMemory, Stat};

/// Fewer page faults cannot have mapped 64 MiB, even with huge pages.
const MIN_SPIKE_PAGE_FAULTS: u64 = 32;

#[derive(Debug, Default)]
pub struct Sample {
    pub cpu_seconds: f64,
    pub io_bytes: [u64; 2],
    pub process_count: u32,
    pub thread_count: u32,
    pub runnable_count: u32,
    pub io_wait_count: u32,
    /// Shared pages are counted once. Zero unless the tree was created with `measure_memory`.
    pub memory_bytes: u64,
    pub is_memory_uncertain: bool,
    /// The amount by which the peak since the last sample exceeded the current memory.
    pub spike_bytes: u64,
    pub max_process_bytes: u64,
    /// What a scheduler that polls /proc sees: shared and mapped pages count once for each process.
    pub summed_rss_bytes: u64,
    /// The most file pages that one process maps.
    pub max_mapped_bytes: u64,
    /// A new step or daemon was discovered.
    pub has_new_root: bool,
    pub has_srun: bool,
}

pub struct ProcessTree {
    pub discovery: ProcessDiscovery,
    /// The parent of the command. The usage of its reaped children is counted, but its own is not.
    supervisor_pid: Option<u32>,
    memory_estimator: Option<SharedMemoryEstimator>,
    /// Ordered parents first, so that a child is never counted both directly and in its parent's reaped usage.
    pub processes: Vec<Process>,
    pub pids: FxHashSet<u32>,
    cpu_counter: ProcessCounter,
    io_counters: [ProcessCounter; 2],
    /// The memory of the process with the highest peak RSS so far.
    peak_process_memory: ResidentMemory,
}

impl ProcessTree {
    pub fn new(discovery: ProcessDiscovery, supervisor_pid: Option<u32>, measure_memory: bool) -> Self {
        Self {
            discovery,
            supervisor_pid,
            memory_estimator: measure_memory.then(SharedMemoryEstimator::new),
            processes: Vec::new(),
            pids: FxHashSet::default(),
            cpu_counter: ProcessCounter::default(),
            io_counters: Default::default(),
            peak_process_memory: ResidentMemory::default(),
        }
    }

    pub fn take_sample(&mut self) -> Sample {
        let discovered = self.discovery.find_new_processes(&mut self.pids);
        let mut sample = Sample { has_new_root: discovered.iter().any(|one| one.is_root), ..Sample::default() };
        let mut processes = std::mem::take(&mut self.processes);
        processes.extend(discovered.into_iter().map(Process::new));
        let parent_pids: FxHashSet<u32> = processes.iter().map(|process| process.stat.parent_pid).collect();
        processes.retain_mut(|process| {
            // Reaping a child and being reparented use almost no CPU time, so parents and orphans are never skipped.
            let is_leaf = process.stat.reaped_page_faults == 0 && !parent_pids.contains(&process.pid);
            is_leaf && self.pids.contains(&process.stat.parent_pid) && process.is_still_idle()
                || self.update_process(process)
        });
        if self.pids.len() != processes.len() {
            self.pids = processes.iter().map(|process| process.pid).collect();
        }
        self.cpu_counter.finalize_tick();
        self.io_counters.iter_mut().for_each(ProcessCounter::finalize_tick);
        (sample.cpu_seconds, sample.io_bytes) = (
            procfs::convert_ticks_to_seconds(self.cpu_counter.total),
            [self.io_counters[0].total, self.io_counters[1].total],
        );

        let (mut released_bytes, mut total_growth) = (0, 0);
        for process in processes.iter().filter(|one| Some(one.pid) != self.supervisor_pid && !one.stat.has_exited()) {
            sample.process_count += 1;
            sample.has_srun |= process.stat.get_name() == b"srun";
            sample.thread_count += process.stat.thread_count;
            sample.runnable_count += process.active_threads[0];
            sample.io_wait_count += process.active_threads[1];
            let (current, previous) = (process.memory, process.previous.1);
            let unobserved_bytes = if current.peak_rss_bytes > previous.peak_rss_bytes {
                current.peak_rss_bytes.saturating_sub(current.rss_bytes)
            } else {
                0
            };
            let growth = current.non_file_bytes.saturating_sub(previous.non_file_bytes);
            // Growth in other processes since the last tick may have followed the spike instead of coinciding with it.
            if unobserved_bytes > growth
                || process.previous.0.thread_count == 0 && unobserved_bytes > current.non_file_bytes / 8
            {
                released_bytes += unobserved_bytes;
            } else {
                total_growth += growth;
            }
            sample.summed_rss_bytes += current.rss_bytes;
            sample.max_mapped_bytes = sample.max_mapped_bytes.max(current.file_bytes);
            sample.max_process_bytes = sample.max_process_bytes.max(current.non_file_bytes + unobserved_bytes);
            if current.peak_rss_bytes >= self.peak_process_memory.peak_rss_bytes {
                self.peak_process_memory = current;
            }
        }
        if let Some(memory_estimator) = &mut self.memory_estimator {
            (sample.memory_bytes, sample.is_memory_uncertain) = memory_estimator.measure_memory(&mut processes);
        }
        sample.spike_bytes = released_bytes.saturating_sub(total_growth);
        self.processes = processes;
        sample
    }

    pub fn get_walk_cpu_seconds(&self) -> f64 {
        self.memory_estimator.as_ref().map_or(0.0, |memory_estimator| memory_estimator.walk_cpu_seconds)
    }

    /// Returns the memory required by a process that reached `max_rss_bytes`, or `None` if that peak was already
    /// observed.
    pub fn estimate_unobserved_peak(&self, max_rss_bytes: u64) -> Option<u64> {
        // The kernel's counters are approximate, so a peak up to 2% higher at exit is treated as the observed peak.
        (max_rss_bytes > self.peak_process_memory.peak_rss_bytes + self.peak_process_memory.peak_rss_bytes / 50)
            .then(|| max_rss_bytes.saturating_sub(self.peak_process_memory.file_bytes))
    }

    /// Refreshes the counters of `process`. Returns `false` if it no longer exists.
    fn update_process(&mut self, process: &mut Process) -> bool {
        let old = process.stat;
        let Some(new) = Stat::read(&process.file) else {
            if self.pids.contains(&old.parent_pid) {
                self.cpu_counter.add_exited_usage(old.cpu_ticks + old.reaped_cpu_ticks);
                self.io_counters
                    .iter_mut()
                    .zip(process.io_bytes)
                    .for_each(|(counter, amount)| counter.add_exited_usage(amount));
            }
            return false;
        };
        (process.previous, process.stat) = ((old, process.memory), new);
        if new == old && process.active_threads == [0, 0] {
            return true;
        }
        self.cpu_counter.add_reaped_usage(new.reaped_cpu_ticks.saturating_sub(old.reaped_cpu_ticks));
        if (new.cpu_ticks, new.reaped_page_faults) != (old.cpu_ticks, old.reaped_page_faults)
            || process.active_threads != [0, 0]
        {
            self.update_io(process, new.reaped_page_faults > old.reaped_page_faults);
        }
        if Some(process.pid) == self.supervisor_pid {
            return true;
        }
        self.cpu_counter.add_usage(new.cpu_ticks.saturating_sub(old.cpu_ticks));
        // After the main thread exits, `resident_pages` stays at zero.
        if new.resident_pages != old.resident_pages
            || new.state == b'Z'
            || new.page_faults >= process.faults_at_memory_read + MIN_SPIKE_PAGE_FAULTS
        {
            process.faults_at_memory_read = new.page_faults;
            process.memory = ResidentMemory::from_pid(process.pid, &mut process.status_file).unwrap_or_default();
        }
        let count_state = |[runnable, io_waiting]: [u32; 2], state| {
            [runnable + u32::from(state == b'R'), io_waiting + u32::from(state == b'D')]
        };
        process.active_threads = match new.thread_count {
            ..=1 => count_state([0, 0], new.state),
            _ => procfs::read_thread_states(process.pid).fold([0, 0], count_state),
        };
        true
    }

    fn update_io(&mut self, process: &mut Process, has_reaped: bool) {
        for (index, amount) in
            procfs::read_io_bytes(process.pid, &mut process.io_file).into_iter().flatten().enumerate()
        {
            let delta = amount.saturating_sub(std::mem::replace(&mut process.io_bytes[index], amount));
            if has_reaped {
                self.io_counters[index].add_reaped_usage(delta);
            } else if Some(process.pid) != self.supervisor_pid {
                self.io_counters[index].add_usage(delta);
            }
        }
    }
}

impl Process {
    /// Returns whether the process has stayed idle, so that its last sample is still valid.
    fn is_still_idle(&mut self) -> bool {
        self.previous = (self.stat, self.memory);
        self.active_threads == [0, 0] && self.idle_filter.should_skip(self.memory.non_file_bytes)
    }

    fn new(DiscoveredProcess { pid, file, stat, .. }: DiscoveredProcess) -> Self {
        Self {
            pid,
            file,
            stat: Stat { parent_pid: stat.parent_pid, ..Stat::default() },
            memory: ResidentMemory::default(),
            previous: Default::default(),
            shared_bytes: 0,
            faults_at_memory_read: 0,
            idle_filter: IdleFilter::new(pid),
            status_file: None,
            io_file: None,
            io_bytes: [0, 0],
            active_threads: [0, 0],
        }
    }
}
