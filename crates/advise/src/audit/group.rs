//! The runs of one workload that made the same request, with the totals that its patterns need.

use jobsize_core::job::Caveat;
use jobsize_core::{Bytes, Job, Resources, Seconds, Site, State, Text};

use crate::diagnose::{SeriesSummary, predicates};
use crate::sizing::RunWindow;
use crate::summary::WorkloadKey;

#[derive(PartialEq, Eq, Hash)]
pub(super) struct GroupKey {
    pub workload: WorkloadKey,
    account: Text,
    queue: Text,
    gpu_type: Text,
    requested: Resources,
    specified_cpus: Option<u32>,
}

impl GroupKey {
    pub fn from_job(job: &Job) -> Self {
        Self {
            workload: WorkloadKey::from_job(job),
            account: job.account.clone(),
            queue: job.queue.clone(),
            gpu_type: job.gpu_type.clone(),
            requested: job.requested,
            specified_cpus: job.specified_cpus,
        }
    }
}

/// Statistics of the runs with one request. Maxima include runs in any state, since usage is a lower bound on the
/// requirement. Only completed, measured runs count towards reclaimable resources.
#[derive(Default)]
pub(super) struct RequestGroup {
    pub window: RunWindow,
    pub job_count: u64,
    pub elapsed_hours: f64,
    pub completed_count: u64,
    pub short_job_count: u64,
    pub timeout_count: u64,
    pub oom_kill_count: u64,
    pub killed_hours: f64,
    pub max_elapsed: Seconds,
    /// Unix seconds.
    pub last_end_time: i64,
    pub max_task_count: u32,
    pub has_whole_nodes: bool,
    pub untracked_count: u64,

    pub cpu: MeasuredRuns,
    pub max_busy_cores: f64,
    /// The number of measured runs that were serial.
    pub serial_run_count: u64,
    /// Upper bound on the active nodes of any measured run.
    pub max_active_nodes: u32,

    pub memory: MeasuredRuns,

    pub gpu: MeasuredRuns,
    /// The maximum number of non-idle GPUs in any run.
    pub max_active_gpus: u32,
    pub max_gpu_utilization: f64,
    pub max_vram: Option<Bytes>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct MeasuredRuns {
    pub run_count: u64,
    pub hours: f64,
}

impl MeasuredRuns {
    fn add(&mut self, elapsed: Seconds) {
        self.run_count += 1;
        self.hours += elapsed.as_hours();
    }
}

impl RequestGroup {
    pub fn add(&mut self, job: Job, site: &Site) {
        self.add_totals(&job, site);
        self.window.insert(job, site);
    }

    fn add_totals(&mut self, job: &Job, site: &Site) {
        let elapsed = job.used.elapsed.unwrap_or_default();
        let completed = job.state == State::Completed;
        self.job_count += 1;
        self.elapsed_hours += elapsed.as_hours();
        self.short_job_count += u64::from(job.state.has_ended() && elapsed < site.thresholds.short_job_duration);
        self.timeout_count += u64::from(job.state == State::Timeout);
        self.oom_kill_count += u64::from(predicates::exceeded_memory_limit(job));
        self.killed_hours += if predicates::exceeded_limit(job) { elapsed.as_hours() } else { 0.0 };
        self.last_end_time = self.last_end_time.max(job.ended.unwrap_or(0));
        self.max_elapsed = self.max_elapsed.max(elapsed);
        self.max_task_count = self.max_task_count.max(job.tasks.unwrap_or(1));
        self.has_whole_nodes |= predicates::allocates_whole_nodes(job, site);
        self.untracked_count += u64::from(job.has_caveat(Caveat::Untracked) && job.requested.nodes > Some(1));
        if !predicates::is_evaluable(job, site) {
            return;
        }
        self.completed_count += u64::from(completed);
        if completed && job.used.memory.is_some_and(|memory| memory.peak.get_reliable_value().is_some()) {
            self.memory.add(elapsed);
        }
        let summary = SeriesSummary::from_job(job);
        self.add_cpu(job, summary.as_ref(), elapsed);
        self.add_gpus(job, summary.as_ref(), site, elapsed);
    }

    fn add_cpu(&mut self, job: &Job, summary: Option<&SeriesSummary>, elapsed: Seconds) {
        let (Some(mean), Some(cpu)) = (job.used.compute_busy_cores(), job.used.cpu) else { return };
        let busy_cores = summary.and_then(|summary| summary.sustained_cores).unwrap_or(0.0).max(mean);
        let busy_cores = busy_cores.max(summary.and_then(|summary| summary.throttled_threads).unwrap_or(0.0));
        self.max_busy_cores = self.max_busy_cores.max(busy_cores);
        if job.state != State::Completed || cpu.get_reliable_value().is_none() {
            return;
        }
        self.cpu.add(elapsed);
        self.serial_run_count += u64::from(predicates::is_one_core(busy_cores));
        let node_count = job.requested.nodes.unwrap_or(1);
        self.max_active_nodes = self.max_active_nodes.max(match summary.filter(|summary| summary.covers_job) {
            Some(summary) => node_count.saturating_sub(summary.idle_nodes.len() as u32),
            None if predicates::is_single_node_active(job) && job.tasks <= Some(1) => 1,
            None => node_count,
        });
    }

    /// Adds the GPU usage of `job`. Timed-out and cancelled runs count too, for example an abandoned interactive job.
    fn add_gpus(&mut self, job: &Job, summary: Option<&SeriesSummary>, site: &Site, elapsed: Seconds) {
        let Some(max_utilization) = job.used.gpus.iter().filter_map(|gpu| gpu.utilization).reduce(f64::max) else {
            return;
        };
        let idle_count = predicates::count_idle_gpus(job, site);
        self.max_active_gpus =
            self.max_active_gpus.max(predicates::count_allocated_gpus(job).saturating_sub(idle_count));
        self.max_gpu_utilization = self.max_gpu_utilization.max(max_utilization);
        self.max_vram = self.max_vram.max(job.used.gpus.iter().filter_map(|gpu| gpu.mem_bytes).max());
        let is_conclusive = matches!(job.state, State::Completed | State::Timeout | State::Cancelled);
        if is_conclusive && summary.is_none_or(|summary| summary.covers_job) {
            self.gpu.add(elapsed);
        }
    }

    pub fn get_node_count(&self) -> u32 {
        self.window.get_example().requested.nodes.unwrap_or(1).max(1)
    }

    pub fn has_idle_nodes(&self) -> bool {
        self.cpu.run_count > 0
            && self.untracked_count == 0
            && (1..self.get_node_count()).contains(&self.max_active_nodes)
    }

    pub fn is_serial(&self) -> bool {
        self.serial_run_count * 2 > self.cpu.run_count && predicates::is_one_core(self.max_busy_cores)
    }
}
