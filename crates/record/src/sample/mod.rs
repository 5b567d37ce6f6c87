//! Samples one node: from the job's cgroup if it has one, otherwise from its processes.

pub mod cgroup;
pub mod commands;
pub mod discovery;
mod idle_filter;
pub mod interval;
pub mod observer;
mod process_counter;
mod shared_memory;
mod tree;

use std::fs::File;

use cgroup::Cgroup;
use idle_filter::IdleFilter;
use jobsize_core::Bytes;
use jobsize_core::series::Metric;
use jobsize_core::usage::Source;
use observer::{Observations, Observer};
use rustc_hash::FxHashSet;
use tree::ProcessTree;

use crate::format::Totals;
use crate::format::bucket::{Accumulator, round_to_thousandths};
use crate::procfs::{ResidentMemory, Stat};

/// CPU time has a resolution of 10 ms, so rates over shorter intervals are noise.
const MIN_RATE_INTERVAL_SECONDS: f64 = 0.08;
/// Cache counts as in use once the job has read this many times its size.
const MIN_REREAD_COUNT: u64 = 3;

pub struct Process {
    pub pid: u32,
    pub file: File,
    pub stat: Stat,
    pub memory: ResidentMemory,
    /// The values at the previous tick; zero for a new process.
    pub previous: (Stat, ResidentMemory),
    /// The part of `memory.non_file_bytes` that other processes also map.
    pub shared_bytes: u64,
    /// The page fault count when `memory` was last read.
    faults_at_memory_read: u64,
    idle_filter: IdleFilter,
    status_file: Option<File>,
    io_file: Option<File>,
    io_bytes: [u64; 2],
    /// The counts of runnable threads and of threads waiting for I/O.
    active_threads: [u32; 2],
}

/// Monotonically increasing counters.
#[derive(Clone, Copy, Default)]
struct Counters {
    time: f64,
    cpu_seconds: f64,
    io_bytes: [u64; 2],
    io_stall_seconds: Option<f64>,
}

/// How to account for usage before the first sample.
#[derive(Clone, Copy, PartialEq)]
pub enum PriorUsage {
    /// The workload started together with the recorder.
    None,
    /// Prior usage is included in the totals.
    Included,
    /// Prior usage is excluded, because an earlier recorder of this job may have counted it.
    Excluded,
}

pub struct Sampler {
    tree: ProcessTree,
    observer: Observer,
    cgroup: Option<Cgroup>,
    prior_usage: PriorUsage,
    last_counters: Option<Counters>,
    excluded_cpu_seconds: f64,
    /// No recorders were started on other nodes.
    pub is_standalone: bool,
    /// Another component of the job runs on this node, and its processes are indistinguishable from this one's.
    pub includes_other_component: bool,
    /// Matching is expensive, so it is enabled only after an `srun` process is observed.
    pub task_matcher: Option<discovery::ProcessMatcher>,
    has_observed_step: bool,
    last_time: f64,
    last_written_bytes: u64,
    last_memory: Option<cgroup::MemoryStats>,
    /// The node's required memory at the last sample.
    pub memory_bytes: u64,
    pub totals: Totals,
}

impl Sampler {
    pub fn new(
        discovery: discovery::ProcessDiscovery,
        supervisor_pid: Option<u32>,
        cgroup: Option<Cgroup>,
        prior_usage: PriorUsage,
    ) -> Self {
        Self {
            tree: ProcessTree::new(
                discovery,
                supervisor_pid,
                cgroup.as_ref().and_then(Cgroup::read_memory_stats).is_none(),
            ),
            observer: Observer::default(),
            cgroup,
            prior_usage,
            last_counters: (prior_usage == PriorUsage::None).then(Counters::default),
            excluded_cpu_seconds: 0.0,
            is_standalone: false,
            includes_other_component: false,
            task_matcher: None,
            has_observed_step: false,
            last_time: 0.0,
            last_written_bytes: 0,
            last_memory: None,
            memory_bytes: 0,
            totals: Totals::default(),
        }
    }

    /// Returns the sources of the CPU time and memory measurements, in that order.
    pub fn get_sources(&self) -> [Source; 2] {
        let cgroup = self.cgroup.as_ref();
        [cgroup.and_then(Cgroup::read_cpu_seconds).is_some(), cgroup.and_then(Cgroup::read_memory_stats).is_some()]
            .map(|is_readable| if is_readable { Source::Cgroup } else { Source::Sampled })
    }

    /// Returns the recorder's CPU time excluding page table walks, which have a separate budget and must not delay
    /// samples.
    pub fn get_sampling_cpu_seconds(&self) -> f64 {
        interval::get_cpu_seconds() - self.tree.get_walk_cpu_seconds()
    }

    /// Inspects the processes for open files and Java heaps, if that is due at `now`.
    pub fn observe_processes(&mut self, now: f64) -> Option<Observations> {
        self.observer.observe(now, &self.tree.processes)
    }

    pub fn get_processes(&self) -> &[Process] {
        &self.tree.processes
    }

    pub fn pids(&self) -> &FxHashSet<u32> {
        &self.tree.pids
    }

    /// Adds a sample taken at `now` seconds to `accumulator`. Returns whether a new step has started.
    pub fn take_sample(&mut self, current: f64, accumulator: &mut Accumulator) -> bool {
        let seconds = current - std::mem::replace(&mut self.last_time, current);
        let sample = self.tree.take_sample();
        let cgroup = self.cgroup.as_ref();
        let counters = Counters {
            time: current,
            cpu_seconds: cgroup.and_then(Cgroup::read_cpu_seconds).unwrap_or(sample.cpu_seconds),
            io_bytes: sample.io_bytes,
            io_stall_seconds: cgroup.and_then(Cgroup::read_io_stall_seconds),
        };
        let memory = cgroup.and_then(Cgroup::read_memory_stats);
        let written_bytes = sample.io_bytes[1] - std::mem::replace(&mut self.last_written_bytes, sample.io_bytes[1]);
        self.add_rates(counters, accumulator);
        self.has_observed_step |= sample.has_new_root;
        if let Some(matcher) = self.task_matcher.take_if(|_| sample.has_srun) {
            self.tree.discovery.set_matcher(matcher);
        }
        self.totals.has_unobserved_steps =
            !self.has_observed_step && (self.totals.has_unobserved_steps || sample.has_srun && self.is_standalone);
        self.totals.max_process_memory = self.totals.max_process_memory.max(Bytes(sample.max_process_bytes));
        // Skip the sample after the command has exited, or zero would be recorded as its final usage.
        if sample.process_count > 0 || self.prior_usage != PriorUsage::None {
            accumulator.add_sample(Metric::Processes, sample.process_count.into(), seconds);
            accumulator.add_sample(Metric::Threads, sample.thread_count.into(), seconds);
            accumulator.add_sample(Metric::RunnableThreads, sample.runnable_count.into(), seconds);
            if counters.io_stall_seconds.is_none() {
                accumulator.add_sample(Metric::IoWait, f64::from(sample.io_wait_count.min(1)), seconds);
            }
            let required_bytes = memory.map_or(sample.memory_bytes, |memory| memory.required_bytes);
            self.memory_bytes = required_bytes;
            accumulator.add_sample(Metric::Memory, required_bytes as f64, seconds);
            // A file that was written and deleted between two samples raises the cgroup's peak, but is cache.
            let charged = memory
                .map_or(0, |memory| self.add_cgroup_memory(memory, &sample, seconds, accumulator))
                .saturating_sub(written_bytes);
            if memory.is_none() {
                let summed_rss = Some(Bytes(sample.summed_rss_bytes + sample.spike_bytes));
                self.totals.summed_rss = self.totals.summed_rss.max(summed_rss);
            }
            let peak = self.clamp_to_upper_bound(required_bytes + sample.spike_bytes).max(required_bytes).max(charged);
            self.add_peak(peak, sample.is_memory_uncertain, accumulator);
        }
        sample.has_new_root
    }

    /// Updates the peak from `max_rss_bytes`, the kernel's peak RSS of any exited process.
    pub fn add_exited_process(&mut self, max_rss_bytes: u64, accumulator: &mut Accumulator) {
        if let Some(required_bytes) = self
            .tree
            .estimate_unobserved_peak(max_rss_bytes)
            .map(|required_bytes| self.clamp_to_upper_bound(required_bytes))
        {
            self.totals.max_process_memory = self.totals.max_process_memory.max(Bytes(required_bytes));
            self.add_peak(required_bytes, false, accumulator);
        }
    }

    fn clamp_to_upper_bound(&self, bytes: u64) -> u64 {
        self.totals.upper_bound.map_or(bytes, |upper_bound| bytes.min(upper_bound.0))
    }

    fn add_peak(&mut self, bytes: u64, is_uncertain: bool, accumulator: &mut Accumulator) {
        accumulator.add_sample(Metric::Memory, bytes as f64, 0.0);
        if bytes > self.totals.peak_memory.0 {
            (self.totals.peak_memory, self.totals.peak_is_upper_bound) =
                (Bytes(bytes), is_uncertain || self.includes_other_component);
        }
    }

    fn add_rates(&mut self, current: Counters, accumulator: &mut Accumulator) {
        if self.last_counters.is_none() && self.prior_usage == PriorUsage::Excluded {
            self.excluded_cpu_seconds = current.cpu_seconds;
        }
        self.totals.cpu_seconds =
            self.totals.cpu_seconds.max(round_to_thousandths(current.cpu_seconds - self.excluded_cpu_seconds));
        let previous = *self.last_counters.get_or_insert(current);
        let seconds = current.time - previous.time;
        if seconds < MIN_RATE_INTERVAL_SECONDS {
            return;
        }
        let mut add_rate = |metric, delta: f64| accumulator.add_sample(metric, delta.max(0.0) / seconds, seconds);
        add_rate(Metric::BusyCores, current.cpu_seconds - previous.cpu_seconds);
        add_rate(Metric::Read, (current.io_bytes[0] - previous.io_bytes[0]) as f64);
        add_rate(Metric::Written, (current.io_bytes[1] - previous.io_bytes[1]) as f64);
        if let Some((current, previous)) = current.io_stall_seconds.zip(previous.io_stall_seconds) {
            add_rate(Metric::IoWait, (current - previous).min(seconds));
        }
        self.last_counters = Some(current);
    }

    /// Returns the required memory implied by an increase in the cgroup's peak, after subtracting the larger cache of
    /// the previous and `current` samples.
    fn add_cgroup_memory(
        &mut self,
        current: cgroup::MemoryStats,
        sample: &tree::Sample,
        seconds: f64,
        accumulator: &mut Accumulator,
    ) -> u64 {
        // A mapped file may be charged to the job that read it first. Any second access makes a page active.
        let is_reread = sample.io_bytes[0] / MIN_REREAD_COUNT >= current.cache_bytes;
        let reread_bytes = if is_reread { current.active_bytes } else { 0 };
        let active_bytes = current.mapped_bytes.max(sample.max_mapped_bytes).max(reread_bytes);
        accumulator.add_sample(Metric::ActiveCache, active_bytes as f64, seconds);
        accumulator.add_sample(Metric::Cache, current.cache_bytes as f64, seconds);
        let previous = self.last_memory.replace(current).unwrap_or_default();
        self.totals.upper_bound =
            current.peak_bytes.map(|peak| Bytes(peak.max(current.required_bytes).max(self.totals.peak_memory.0)));
        self.totals.oom_kills = self.totals.oom_kills.max(current.oom_kills);
        self.totals.refaulted_bytes = current.refaulted_bytes.map(Bytes);
        current
            .peak_bytes
            .filter(|_| current.peak_bytes > previous.peak_bytes)
            .map_or(0, |peak| peak.saturating_sub(current.overhead_bytes.max(previous.overhead_bytes)))
    }
}

#[cfg(test)]
mod tests {
    use super::cgroup::tests::{V2_JOB, create_v2_hierarchy, write_files};
    use super::discovery::{ProcessDiscovery, ProcessMatcher};
    use super::*;

    #[test]
    fn cgroup_reports_rates_and_peak_between_samples() {
        let root = create_v2_hierarchy();
        let mut sampler = Sampler::new(
            ProcessDiscovery::new(None, ProcessMatcher::None),
            None,
            Cgroup::find(root.path(), "7"),
            PriorUsage::Included,
        );
        let mut accumulator = Accumulator::default();
        sampler.take_sample(0.0, &mut accumulator);
        assert_eq!(
            (sampler.get_sources(), sampler.totals.peak_memory),
            ([Source::Cgroup; 2], Bytes(2600)),
            "page cache is excluded"
        );

        let updated_files = [
            ("cpu.stat", "usage_usec 8500000\n"),
            ("memory.peak", "15900\n"),
            ("memory.events", "oom_kill 1\n"),
            ("io.pressure", "some avg10=0.00 total=2000000\n"),
        ];
        write_files(&root.path().join(V2_JOB), &updated_files);
        sampler.take_sample(2.0, &mut accumulator);
        let Totals { cpu_seconds: cpu, peak_memory: peak, upper_bound, oom_kills, .. } = sampler.totals;
        assert_eq!((cpu, peak, upper_bound, oom_kills), (8.5, Bytes(3800), Some(Bytes(15900)), Some(1)));
        let means = [Metric::BusyCores, Metric::IoWait, Metric::Memory, Metric::Cache]
            .map(|metric| accumulator.to_values()[&metric].mean);
        assert_eq!(means, [3.0, 0.25, 2500.0, 12000.0]);
    }
}
