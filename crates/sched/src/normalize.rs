//! Validates and normalizes a record's metrics, identically for every scheduler.

use jobsize_core::job::Caveat;
use jobsize_core::usage::{Bound, Source};
use jobsize_core::{CpuTime, Dialect, Job, Seconds, State};

/// Maximum number of GPUs over which a total is divided, because each GPU entry allocates memory.
pub const MAX_GPU_COUNT: u32 = 4096;
/// A polled peak from fewer polls than this is only a lower bound.
const MIN_POLL_COUNT: u32 = 3;
/// Elapsed time is in whole seconds, and a step can end slightly after its job.
const ELAPSED_TOLERANCE: Seconds = Seconds(2);
/// Threads that are not bound to the job's CPUs can slightly exceed the allocated CPU time.
const CPU_TOLERANCE_RATIO: f64 = 1.1;

pub fn normalize_job(job: &mut Job, poll_interval: Seconds) {
    job.used.memory.take_if(|memory| memory.peak.value.0 == 0);
    job.requested.mem_bytes.take_if(|bytes| bytes.0 == 0);
    job.requested.seconds.take_if(|limit| limit.0 == 0);
    if job.state == State::Pending {
        job.used = Default::default();
    }
    // Timestamps have a resolution of one second, so a difference of one shows only their order.
    let compute_elapsed = |(started, ended): (i64, i64)| {
        u64::try_from(ended.checked_sub(started)?).ok().filter(|&seconds| seconds > 1).map(Seconds)
    };
    job.used.elapsed = job
        .used
        .elapsed
        .or_else(|| job.started.zip(job.ended).filter(|_| job.dialect == Dialect::Slurm).and_then(compute_elapsed));
    // Torque appends the index to the name of an array task.
    if let Some(index) = job.get_array_index().filter(|_| job.dialect == Dialect::Torque) {
        job.name.truncate(job.name.strip_suffix(&format!("-{index}")).map_or(job.name.len(), str::len));
    }
    discard_invalid_cpu_time(job);
    flag_undersampled_run(job, poll_interval);
    if has_untracked_ranks(job) {
        job.add_caveat(Caveat::Untracked);
    }
    job.mark_lower_bounds();
}

/// Marks `job`, which has no final state, as completed unless it reached its time limit.
pub fn assume_finished(job: &mut Job) {
    let has_reached_limit =
        job.used.elapsed.zip(job.requested.seconds).is_some_and(|(elapsed, limit)| elapsed >= limit);
    job.state = if has_reached_limit { State::Timeout } else { State::Completed };
    job.add_caveat(Caveat::StatusAssumed);
}

/// Marks `job` as finished if it was read from the end of its own log, where an epilogue printed it as still running.
pub fn finish_logged_job(job: &mut Job) {
    if job.has_caveat(Caveat::SavedByJob) && matches!(job.state, State::Running | State::Unknown) {
        assume_finished(job);
    }
}

pub fn is_undersampled(elapsed: Seconds, poll_interval: Seconds) -> bool {
    elapsed < poll_interval * MIN_POLL_COUNT
}

fn discard_invalid_cpu_time(job: &mut Job) {
    let (Some(cpu), Some(elapsed)) = (job.used.cpu, job.used.elapsed) else { return };
    let allocated_cpu_time =
        job.requested.cpus.filter(|&cpus| cpus > 0).map(|cpus| CpuTime::from((elapsed + ELAPSED_TOLERANCE) * cpus));
    if allocated_cpu_time.is_some_and(|allocated_cpu_time| cpu.value > allocated_cpu_time.times(CPU_TOLERANCE_RATIO)) {
        job.used.cpu = None;
        job.add_caveat(Caveat::ImpossibleCpu);
    } else if cpu.value.0 == 0
        && (job.used.memory.is_none() || job.dialect == Dialect::Slurm && job.state != State::Completed)
    {
        // Even a sleeping shell reports CPU time or memory. Slurm loses the CPU time of processes that were killed.
        job.used.cpu = None;
    }
}

fn flag_undersampled_run(job: &mut Job, poll_interval: Seconds) {
    let undersampled = job.used.elapsed.is_some_and(|elapsed| is_undersampled(elapsed, poll_interval));
    if undersampled && job.used.memory.is_some_and(|memory| memory.peak.source < Source::Sampled) {
        job.add_caveat(Caveat::FewPolls);
        job.used.memory.iter_mut().for_each(|memory| memory.peak.bound = Bound::AtLeast);
    }
}

/// Returns whether a multi-node `job` reports at most one node's CPU usage. Ranks started over ssh are not accounted.
fn has_untracked_ranks(job: &Job) -> bool {
    let (Some(nodes @ 2..), Some(cpus), Some(busy_cores)) =
        (job.requested.nodes, job.requested.cpus, job.used.compute_busy_cores())
    else {
        return false;
    };
    // Slurm steps state which nodes were measured, and the Slurm reader has already checked that.
    let has_task_breakdown = job.used.memory.is_some_and(|memory| memory.max_per_task.is_some());
    let is_polled = job.used.cpu.is_some_and(|cpu| cpu.source <= Source::Accounting);
    let cpus_per_node = f64::from(cpus) / f64::from(nodes);
    let first_node_only = (0.9 * cpus_per_node..=1.02 * cpus_per_node).contains(&busy_cores);
    let launcher_only = busy_cores < 0.01 && job.used.elapsed >= Some(Seconds::MINUTE * 5);
    is_polled && !has_task_breakdown && (first_node_only || launcher_only)
}
