//! A format-independent Slurm record of a job and its steps, and the job-level metrics derived from it.

use jobsize_core::job::Caveat;
use jobsize_core::series::Metric;
use jobsize_core::site::GpuModel;
use jobsize_core::usage::{Bound, GpuUsage, Measurement, Source};
use jobsize_core::{Bytes, CpuTime, Job, Resources, Seconds, State, hostlist};

use super::{Record, Step, jobstats, memory};
use crate::normalize::MAX_GPU_COUNT;
use crate::{Result, Sink};

/// A larger `gres/gpumem` is the 2^64 - 1 with which a driver says that it has no value.
const MAX_GPU_MEMORY: Bytes = Bytes(1 << 50);

/// Signal value that Slurm reports for a kill at the cgroup memory limit.
const OOM_PSEUDO_SIGNAL: u8 = 125;
const SIGKILL: u8 = 9;
const UUID_LENGTH: usize = 36;
/// Time that a script may spend loading modules before its first step.
const STARTUP_ALLOWANCE: Seconds = Seconds(30);
/// sstat prints an unset counter as half a billion years.
const CPU_TIME_UNSET_THRESHOLD: CpuTime = CpuTime(1 << 56);

/// Replaces a UUID as the name of `job` by `comment`, if that names a Snakemake rule. Snakemake gives every job of a
/// run the same UUID. Where Slurm stores no comments, the submit line still has it.
pub(super) fn name_snakemake_job(job: &mut Job, comment: &str) {
    let has_uuid_suffix =
        job.name.len() >= UUID_LENGTH && job.name.rsplit(['-', '_']).take(5).map(str::len).eq([12, 4, 4, 4, 8]);
    if !has_uuid_suffix && !job.name.is_empty() {
        return;
    }
    let find_option_value = || {
        let (_, rest) = job.submission.as_ref()?.command_line.as_ref()?.split_once(" --comment ")?;
        rest.split(" -").next()
    };
    if let Some(comment) =
        [Some(comment), find_option_value()].into_iter().flatten().find(|text| text.starts_with("rule_"))
    {
        job.name = comment.into();
    }
}

impl Step {
    pub fn merge_cpu_time(&mut self, cpu: Option<CpuTime>) {
        self.cpu_time = self.cpu_time.max(cpu.filter(|&cpu| cpu < CPU_TIME_UNSET_THRESHOLD));
    }

    fn was_killed(&self) -> bool {
        !self.is_extern() && (self.state == State::Cancelled || self.signal == Some(SIGKILL))
    }
}

impl Record {
    /// Sends the job to `sink` and clears the record, retaining the capacity of `steps`.
    pub fn emit_job(&mut self, sink: &mut Sink) -> Result<()> {
        self.deduplicate_steps();
        self.resolve_request();
        let source = if self.job.state == State::Running { Source::Snapshot } else { Source::Accounting };
        self.check_step_coverage();
        self.job.used.memory = memory::compute_job_memory(self, source);
        self.job.used.commands.extend(memory::find_largest_short_step(&self.steps));
        self.job.used.cpu = self.compute_cpu_time(source, sink);
        self.job.used.gpus = self.compute_gpu_usage();
        if self.allocated.has_shared_gpu || self.requested.has_shared_gpu {
            self.job.add_caveat(Caveat::SharedGpu);
        }
        self.job.tasks = self.steps.iter().filter(|step| step.is_srun_step()).filter_map(|step| step.tasks).max();
        self.flag_undersampled_steps(sink);
        self.resolve_exit_status();
        self.detect_masked_step_failure();
        if !jobstats::apply_comment(&self.admin_comment, &mut self.job) {
            sink.add_warning("a jobstats summary (JS1:) is corrupt, so Slurm's own metrics are used instead");
        }
        self.steps.clear();
        sink.push_job(std::mem::take(&mut self.job))
    }

    /// Removes the duplicate rows that overlapping queries return.
    fn deduplicate_steps(&mut self) {
        self.steps.sort_by(|a, b| a.name.cmp(&b.name));
        self.steps.dedup_by(|a, b| a.name == b.name && a == b);
    }

    fn resolve_request(&mut self) {
        let (job, allocated, requested) = (&mut self.job, &mut self.allocated, &mut self.requested);
        let column_values = job.requested;
        let find_first_positive = |counts: [Option<u32>; 3]| counts.into_iter().flatten().find(|&count| count > 0);
        job.specified_cpus = find_first_positive([job.specified_cpus, requested.cpus, None]);
        let cpus = find_first_positive([allocated.cpus, column_values.cpus, job.specified_cpus]);
        let count_listed_nodes = || hostlist::count_hosts(&job.node_list).ok().and_then(|nodes| nodes.try_into().ok());
        let nodes = find_first_positive([allocated.nodes, column_values.nodes, None])
            .or_else(|| find_first_positive([count_listed_nodes(), requested.nodes, None]));
        let mem_bytes = allocated
            .memory
            .or_else(|| self.requested_memory?.compute_total(nodes, cpus).filter(|bytes| bytes.0 > 0))
            .or(requested.memory);
        job.requested = Resources {
            nodes,
            cpus,
            gpus: allocated.get_gpu_count().or(requested.get_gpu_count()),
            mem_bytes,
            seconds: column_values.seconds,
        };
        job.billing = allocated.billing.or(requested.billing);
        job.gpu_type = std::mem::take(if allocated.gpu_type.is_empty() {
            &mut requested.gpu_type
        } else {
            &mut allocated.gpu_type
        });

        // A per-CPU memory limit also increases the CPU count, but not the memory or GPU count.
        let has_excess_cpus =
            job.specified_cpus.zip(cpus).is_some_and(|(requested, granted)| granted > requested.saturating_mul(4));
        let has_excess_memory =
            requested.memory.zip(allocated.memory).is_some_and(|(requested, granted)| granted > requested * 4);
        let has_excess_gpus = requested.cpus.is_some() && allocated.get_gpu_count() > requested.get_gpu_count();
        let command_line = job.submission.as_ref().and_then(|submission| submission.command_line.as_deref());
        if has_excess_cpus && (has_excess_memory || has_excess_gpus)
            || command_line
                .is_some_and(|command_line| command_line.split(' ').any(|argument| argument == "--exclusive"))
        {
            job.add_caveat(Caveat::WholeNodes);
        }
    }

    fn check_step_coverage(&mut self) {
        let step_cpu_total = self.steps.iter().filter_map(|step| step.cpu_time).reduce(|a, b| a + b);
        self.has_missing_steps |=
            step_cpu_total.zip(self.total_cpu_time).is_some_and(|(steps, job)| steps.times(1.1) + CpuTime(5000) < job);
        // Ranks that were not started by srun are measured only if extern adopts them.
        let covers_other_nodes =
            |step: &Step| step.is_srun_step() || step.is_extern() && step.cpu_time > Some(CpuTime(5000));
        if self.job.requested.nodes > Some(1) && !self.steps.is_empty() && !self.steps.iter().any(covers_other_nodes) {
            self.job.add_caveat(Caveat::Untracked);
        }
    }

    fn compute_cpu_time(&self, source: Source, sink: &Sink) -> Option<Measurement<CpuTime>> {
        let value = self.steps.iter().filter_map(|step| step.cpu_time).reduce(|a, b| a + b).max(self.total_cpu_time)?;
        // Child processes that were never reaped count only up to their last poll.
        let never_polled =
            self.job.used.memory.is_none() && self.job.used.elapsed.is_some_and(|time| sink.is_undersampled(time));
        let is_undercounted = never_polled
            || self.has_missing_steps && self.total_cpu_time.is_none()
            || self.steps.iter().any(Step::was_killed);
        let is_stale = source == Source::Snapshot && self.steps.iter().all(|step| step.state != State::Unknown);
        Some(Measurement {
            value,
            bound: if is_undercounted || is_stale { Bound::AtLeast } else { Bound::Exact },
            source,
        })
    }

    /// Computes per-GPU usage. Slurm stores only peak values, summed over GPUs. Zero utilization and memory mean that
    /// nothing was collected, as on MIG.
    fn compute_gpu_usage(&self) -> Vec<GpuUsage> {
        let Some(gpus @ 1..=MAX_GPU_COUNT) = self.job.requested.gpus else { return Vec::new() };
        let utilization_percent =
            memory::compute_concurrent_peak(self, |step| step.gpu_utilization_percent.unwrap_or(0));
        let peak_memory = memory::compute_concurrent_peak(self, |step| {
            step.gpu_memory.filter(|&bytes| bytes < MAX_GPU_MEMORY).map_or(0, |bytes| bytes.0)
        });
        if utilization_percent == 0 && peak_memory == 0 {
            return Vec::new();
        }
        // Before 24.05.1 only the last of several GPUs was counted, so zero does not imply that the others were idle.
        let has_utilization = self.steps.iter().any(|step| step.gpu_utilization_percent.is_some());
        let zero_is_idle = has_utilization && gpus == 1 && !self.job.gpu_type.contains("g.");
        // For AMD, Slurm stores the occupancy of the compute units, averaged over the GPUs.
        let is_amd = GpuModel::is_amd(&self.job.gpu_type);
        let occupancy = Measurement {
            value: (utilization_percent as f64 / 100.0).min(1.0),
            bound: Bound::AtMost,
            source: Source::Accounting,
        };
        let per_gpu = GpuUsage {
            utilization: ((utilization_percent > 0 || zero_is_idle) && !is_amd)
                .then(|| (utilization_percent as f64 / 100.0 / f64::from(gpus)).min(1.0)),
            metrics: (is_amd && has_utilization).then_some((Metric::GpuOccupancy, occupancy)).into_iter().collect(),
            utilization_is_peak: true,
            averaged: gpus > 1,
            mem_bytes: (peak_memory > 0).then(|| Bytes(peak_memory) / gpus),
            ..GpuUsage::default()
        };
        vec![per_gpu; gpus as usize]
    }

    /// Marks peak memory as a lower bound if short steps dominate the job, because they are as undersampled as a short
    /// job.
    fn flag_undersampled_steps(&mut self, sink: &Sink) {
        let iter_step_durations =
            || self.steps.iter().filter(|step| step.is_srun_step()).filter_map(|step| step.elapsed);
        let undersampled_time: Seconds = iter_step_durations().filter(|&time| sink.is_undersampled(time)).sum();
        let total_time = self.job.used.elapsed.max(Some(iter_step_durations().sum()));
        if let Some(memory) = self.job.used.memory.as_mut().filter(|_| Some(undersampled_time * 2) > total_time) {
            memory.peak.bound = Bound::AtLeast;
            self.job.add_caveat(Caveat::FewPolls);
        }
    }

    /// Marks a completed job as failed if failed steps dominate its run time. COMPLETED means only that the script's
    /// last command returned 0.
    fn detect_masked_step_failure(&mut self) {
        let iter_srun_steps = || self.steps.iter().filter(|step| step.is_srun_step());
        let iter_failed_steps = || iter_srun_steps().filter(|step| step.state == State::Failed);
        let get_duration = |step: &Step| step.elapsed.unwrap_or_default() + Seconds(1);
        let total_time = iter_srun_steps()
            .map(get_duration)
            .sum::<Seconds>()
            .max(self.job.used.elapsed.unwrap_or_default() - STARTUP_ALLOWANCE);
        if self.job.state == State::Completed && iter_failed_steps().map(get_duration).sum::<Seconds>() * 2 > total_time
        {
            (self.job.state, self.job.exit_code) =
                (State::Failed, iter_failed_steps().find_map(|step| step.exit_code.filter(|&code| code != 0)));
        }
    }

    fn resolve_exit_status(&mut self) {
        let job = &mut self.job;
        if matches!(job.state, State::Pending | State::Running) {
            (job.ended, job.exit_code) = (None, None);
        }
        let is_oom = |state, signal| state == State::OutOfMemory || signal == Some(OOM_PSEUDO_SIGNAL);
        // If polling enforces the limit, the only evidence is a killed step that exceeded it.
        let limit = job.requested.mem_bytes.filter(|limit| limit.0 > 0);
        let node_limit = limit.map(|limit| limit / job.requested.nodes.unwrap_or(1));
        let exceeds_limit = |step: &Step| {
            let limit = step.memory_limit.filter(|limit| limit.0 > 0).or(limit);
            limit.is_some() && memory::compute_step_memory(step) > limit
                || node_limit.is_some() && step.max_task_memory > node_limit
        };
        let has_generic_state = matches!(job.state, State::Completed | State::Failed);
        let has_oom_step = self.steps.iter().any(|step| {
            is_oom(step.state, step.signal) || has_generic_state && step.was_killed() && exceeds_limit(step)
        });
        if (has_oom_step || is_oom(job.state, job.signal)) && job.state.has_ended() {
            job.record_kill(State::OutOfMemory);
        }
        let signals = [job.signal].into_iter().chain(self.steps.iter().map(|step| step.signal));
        job.signal = signals.flatten().find(|&signal| signal != OOM_PSEUDO_SIGNAL);
    }
}
