//! Counts shared pages once when no cgroup is available.
//!
//! An exact measurement walks page tables, which is too slow for every tick. Between walks, a new fork is assumed to
//! share its parent's pages, and each page fault to make one of them private.

use std::time::Instant;

use rustc_hash::FxHashMap;

use super::Process;
use super::interval::get_cpu_seconds;
use crate::procfs::{self, Stat};

const MIN_WALK_BYTES: u64 = 2 << 20;
const WALK_SECONDS_PER_BYTE: f64 = 0.014 / (1u64 << 30) as f64;
/// The CPU budget for page table walks: an initial amount plus a fraction of the elapsed time.
const INITIAL_BUDGET_SECONDS: f64 = 0.25;
const CPU_BUDGET_FRACTION: f64 = 0.0003;

pub struct SharedMemoryEstimator {
    /// Memory mapped by several processes, counted once.
    shared_bytes: u64,
    /// Memory whose sharing state may have changed since the last walk.
    uncertain_bytes: u64,
    start_time: Instant,
    pub walk_cpu_seconds: f64,
}

impl SharedMemoryEstimator {
    pub fn new() -> Self {
        Self { shared_bytes: 0, uncertain_bytes: 0, start_time: Instant::now(), walk_cpu_seconds: 0.0 }
    }

    /// Returns the total memory of `processes`, and whether a required walk was skipped for exceeding the CPU budget.
    pub fn measure_memory(&mut self, processes: &mut [Process]) -> (u64, bool) {
        let sharing_indices = self.update_estimates(processes);
        if sharing_indices.len() < 2 {
            self.uncertain_bytes = 0;
        }
        let is_walk_due = self.uncertain_bytes > (self.compute_total_bytes(processes) / 20).max(4 * MIN_WALK_BYTES);
        if is_walk_due && self.walk_page_tables(processes, &sharing_indices).is_some() {
            return (self.compute_total_bytes(processes), false);
        }
        (self.compute_total_bytes(processes), is_walk_due)
    }

    fn compute_total_bytes(&mut self, processes: &[Process]) -> u64 {
        // A walk reads processes sequentially, so it undercounts if sharing changes during the walk.
        let shared_sizes = || processes.iter().map(|process| process.shared_bytes);
        self.shared_bytes = self.shared_bytes.clamp(shared_sizes().max().unwrap_or(0), shared_sizes().sum());
        self.shared_bytes
            + processes.iter().map(|process| process.memory.non_file_bytes - process.shared_bytes).sum::<u64>()
    }

    /// Updates each process's shared bytes, and returns the indices of the `processes` that may share a large amount.
    fn update_estimates(&mut self, processes: &mut [Process]) -> Vec<usize> {
        let mut may_share: Vec<bool> =
            processes.iter().map(|process| process.stat.is_forked || process.memory.shmem_bytes > 0).collect();
        let mut index_by_pid = FxHashMap::default();
        if processes.iter().any(|process| process.stat.is_forked) {
            index_by_pid.extend(processes.iter().enumerate().map(|(index, process)| (process.pid, index)));
        }
        for index in 0..processes.len() {
            let (earlier, rest) = processes.split_at_mut(index);
            let process = &mut rest[0];
            let (previous, previous_bytes) = (process.previous.0, process.previous.1.non_file_bytes);
            let faulted_bytes =
                process.stat.page_faults.saturating_sub(previous.page_faults).saturating_mul(procfs::get_page_size());
            let copied_bytes =
                faulted_bytes.saturating_sub(process.memory.non_file_bytes.saturating_sub(previous_bytes));
            let called_exec = previous.is_forked && !process.stat.is_forked;
            process.shared_bytes = if called_exec { 0 } else { process.shared_bytes.saturating_sub(copied_bytes) };
            let parent = index_by_pid
                .get(&process.stat.parent_pid)
                .filter(|&&parent_index| process.stat.is_forked && parent_index < index);
            if let Some(&parent_index) = parent {
                let parent = &mut earlier[parent_index];
                may_share[parent_index] = true;
                if previous_bytes == 0 && process.memory.file_bytes == parent.memory.file_bytes {
                    // A forked child maps fewer file pages than its parent. Equal counts indicate vfork, which shares
                    // one address space.
                    process.memory = Default::default();
                } else if previous.thread_count == 0 {
                    process.shared_bytes =
                        process.memory.non_file_bytes.saturating_sub(faulted_bytes).min(parent.memory.non_file_bytes);
                    self.shared_bytes += process.shared_bytes.saturating_sub(parent.shared_bytes);
                    parent.shared_bytes = parent.shared_bytes.max(process.shared_bytes);
                }
            }
            process.shared_bytes = process.shared_bytes.min(process.memory.non_file_bytes);
        }
        let is_large = |&index: &usize| processes[index].memory.non_file_bytes >= MIN_WALK_BYTES;
        let sharing_indices: Vec<usize> =
            (0..processes.len()).filter(|&index| may_share[index]).filter(is_large).collect();
        for process in sharing_indices.iter().map(|&index| &processes[index]) {
            let faulted_bytes = process
                .stat
                .page_faults
                .saturating_sub(process.previous.0.page_faults)
                .saturating_mul(procfs::get_page_size());
            let growth_bytes = process.memory.non_file_bytes.saturating_sub(process.previous.1.non_file_bytes);
            self.uncertain_bytes = self.uncertain_bytes.saturating_add(faulted_bytes.max(growth_bytes));
        }
        sharing_indices
    }

    fn walk_page_tables(&mut self, processes: &mut [Process], sharing_indices: &[usize]) -> Option<()> {
        let mapped_bytes: u64 = sharing_indices.iter().map(|&index| processes[index].memory.rss_bytes).sum();
        let remaining_budget = INITIAL_BUDGET_SECONDS + CPU_BUDGET_FRACTION * self.start_time.elapsed().as_secs_f64()
            - self.walk_cpu_seconds;
        if mapped_bytes as f64 * WALK_SECONDS_PER_BYTE > remaining_budget {
            return None;
        }
        let start = get_cpu_seconds();
        let measurements: Option<Vec<_>> =
            sharing_indices.iter().map(|&index| procfs::read_pss_and_private_bytes(processes[index].pid)).collect();
        self.walk_cpu_seconds += get_cpu_seconds() - start;
        let mut growth_bytes = 0;
        for process in sharing_indices.iter().map(|&index| &processes[index]) {
            // If a process exited during the walk, its PSS moved to the other processes and would be counted twice.
            let current =
                Stat::read(&process.file).filter(|current| current.resident_pages > process.stat.resident_pages / 2)?;
            growth_bytes +=
                current.resident_pages.saturating_sub(process.stat.resident_pages) * procfs::get_page_size();
        }
        let mut shared_bytes = 0;
        for (&index, (pss, private)) in sharing_indices.iter().zip(measurements?) {
            processes[index].shared_bytes = processes[index].memory.non_file_bytes.saturating_sub(private);
            shared_bytes += pss - private;
        }
        // A page that gained a mapping during the walk may be overcounted by up to 50%.
        (self.shared_bytes, self.uncertain_bytes) = (shared_bytes.saturating_sub(growth_bytes / 2), growth_bytes);
        Some(())
    }
}
