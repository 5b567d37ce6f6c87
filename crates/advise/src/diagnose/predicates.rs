//! Predicates and derived values for one job, shared by findings, totals and audits.

use jobsize_core::job::Caveat;

use jobsize_core::summary::{Bottleneck, GpuStall, SATURATION_FRACTION, SeriesSummary};
use jobsize_core::usage::GpuUsage;
use jobsize_core::{Bytes, Job, Seconds, Site, State};

/// The minimum duration to evaluate a recorded run. Recordings lack the rounding and polling gaps that invalidate short
/// runs in accounting.
const MIN_RECORDED_DURATION: Seconds = Seconds(3);

/// From this fraction of the limit, a crash may be a shortage of memory.
const NEAR_MEMORY_LIMIT: f64 = 0.85;
/// SIGBUS, SIGKILL and SIGSEGV.
const MEMORY_CRASH_SIGNALS: [u8; 3] = [7, 9, 11];

/// Without a recording, saturated CPUs are taken to starve a GPU whose utilization is below this.
pub const MAX_STARVED_GPU_UTILIZATION: f64 = 0.5;
const MIN_ACTIVE_GPU_UTILIZATION: f64 = 0.05;
/// A stall is a probable hang from this length, or from this fraction of the run. Ranks also wait, for less long, while
/// one of them saves a checkpoint.
const MIN_HANG_DURATION: Seconds = Seconds(600);
const MIN_RUNNING_HANG_DURATION: Seconds = Seconds(120);
const MIN_HANG_FRACTION: f64 = 0.25;

pub fn exceeded_time_limit(job: &Job) -> bool {
    job.state == State::Timeout && !job.has_caveat(Caveat::CpuTimeLimit)
}

pub fn exceeded_cpu_time_limit(job: &Job) -> bool {
    job.state == State::Timeout && job.has_caveat(Caveat::CpuTimeLimit)
}

pub fn exceeded_memory_limit(job: &Job) -> bool {
    let is_memory_crash = || get_signal(job).is_some_and(|signal| MEMORY_CRASH_SIGNALS.contains(&signal));
    job.state == State::OutOfMemory
        || job.state == State::Failed
            && is_memory_crash()
            && compute_memory_fraction(job).is_some_and(|fraction| fraction >= NEAR_MEMORY_LIMIT)
}

/// Returns the maximum per-node memory usage of `job` as a fraction of its per-node limit.
pub fn compute_memory_fraction(job: &Job) -> Option<f64> {
    job.used.memory?.max_per_node.share_of(job.requested.mem_bytes? / job.requested.nodes.unwrap_or(1))
}

/// Returns the signal that ended the job. A shell reports a child's as 128 plus its number, and Torque as 256 plus it.
pub fn get_signal(job: &Job) -> Option<u8> {
    let from_exit_code = job
        .exit_code
        .filter(|&code| code > 128)
        .map(|code| (code % 128) as u8)
        .filter(|signal| (1..32).contains(signal));
    job.signal.filter(|&signal| signal > 0).or(from_exit_code)
}

/// Whether a kill or a crash at a limit ended the job.
pub fn exceeded_limit(job: &Job) -> bool {
    job.state == State::Timeout || exceeded_memory_limit(job)
}

/// Returns whether `job` ran long enough for its utilization to be evaluated.
pub fn is_evaluable(job: &Job, site: &Site) -> bool {
    // A job that has just started may still be loading its program.
    let is_recorded = job.count_recorded_nodes().is_some() && job.state != State::Running;
    job.used.elapsed >= Some(if is_recorded { MIN_RECORDED_DURATION } else { site.thresholds.min_evaluated_duration })
}

/// Returns the number of GPUs allocated to `job`, or the number measured if the record has no request.
pub fn count_allocated_gpus(job: &Job) -> u32 {
    job.requested.gpus.unwrap_or(0).max(job.used.gpus.len() as u32).max(job.has_caveat(Caveat::SharedGpu).into())
}

/// Returns the stall of `job` if it is long enough to be a probable hang.
pub fn find_gpu_hang(job: &Job) -> Option<GpuStall> {
    let summary = (!job.used.gpus.is_empty()).then(|| SeriesSummary::from_job(job))??;
    let min_duration = if job.state == State::Running { MIN_RUNNING_HANG_DURATION } else { MIN_HANG_DURATION };
    let min_seconds =
        (summary.duration_range.1 * MIN_HANG_FRACTION).clamp(MIN_RECORDED_DURATION.0 as f64, min_duration.0 as f64);
    summary.gpu_stall.filter(|stall| stall.seconds >= min_seconds)
}

/// Returns the fraction of the run in which the GPUs of `job` worked, if its saturated CPUs kept them waiting.
pub fn find_gpu_starvation(job: &Job) -> Option<f64> {
    let utilization = job.used.compute_gpu_utilization()?;
    let phases = SeriesSummary::from_job(job).and_then(|summary| Some((summary.gpu_phases?.host_activity?, summary)));
    if let Some((activity, summary)) = phases {
        let wait_fraction = summary.get_gpu_wait_fraction()?;
        return (activity.classify_bottleneck() == Bottleneck::Cpus).then_some(1.0 - wait_fraction);
    }
    // Idle GPUs lower the mean without waiting for anything.
    let get_max_utilization =
        |gpu: &GpuUsage| Some(if gpu.averaged { utilization * job.used.gpus.len() as f64 } else { gpu.utilization? });
    let max_utilization = job.used.gpus.iter().filter_map(get_max_utilization).reduce(f64::max)?;
    let is_saturated = get_reliable_busy_cores(job)? >= SATURATION_FRACTION * f64::from(job.get_usable_cpus()?);
    (is_saturated && (MIN_ACTIVE_GPU_UTILIZATION..MAX_STARVED_GPU_UTILIZATION).contains(&max_utilization))
        .then_some(max_utilization)
}

/// Returns the mean busy cores, or `None` if the CPU time is only a lower bound.
pub fn get_reliable_busy_cores(job: &Job) -> Option<f64> {
    job.used.cpu?.get_reliable_value()?;
    job.used.compute_busy_cores()
}

/// Returns whether `busy_cores` is approximately 1, which indicates a serial program.
pub fn is_one_core(busy_cores: f64) -> bool {
    (0.95..=1.05).contains(&busy_cores)
}

/// Counts the GPUs with mean utilization below the site's threshold. GPUs with an averaged value count only if all were
/// idle.
/// A series decides where there is one, and only if it covers the job.
pub fn count_idle_gpus(job: &Job, site: &Site) -> u32 {
    if let Some(summary) = SeriesSummary::from_job(job).filter(|summary| summary.measured_gpu_count > 0) {
        return if summary.covers_job { summary.idle_gpu_count } else { 0 };
    }
    let gpu_count = job.used.gpus.len() as f64;
    let get_max_utilization = |gpu: &GpuUsage| Some(gpu.utilization? * if gpu.averaged { gpu_count } else { 1.0 });
    job.used
        .gpus
        .iter()
        .filter(|gpu| get_max_utilization(gpu).is_some_and(|utilization| utilization < site.thresholds.idle_gpu))
        .count() as u32
}

/// Returns whether a multi-node job's total CPU time equals that of one fully utilized node.
pub fn is_single_node_active(job: &Job) -> bool {
    let (Some(node_count @ 2..), Some(cpus), Some(busy_cores)) =
        (job.requested.nodes, job.get_usable_cpus(), get_reliable_busy_cores(job))
    else {
        return false;
    };
    let cpus_per_node = f64::from(cpus) / f64::from(node_count);
    count_allocated_gpus(job) == 0 && (0.85 * cpus_per_node..=1.01 * cpus_per_node).contains(&busy_cores)
}

/// Returns whether `job` allocates whole nodes. Their memory is unavailable to other jobs in any case, so it is not
/// waste.
pub fn allocates_whole_nodes(job: &Job, site: &Site) -> bool {
    job.has_caveat(Caveat::WholeNodes) || site.find_queue(&job.queue).is_some_and(|queue| queue.exclusive)
}

/// Returns whether `job` has GPUs and `site` permits it spare cores and memory to support them.
pub fn has_gpu_headroom(job: &Job, site: &Site) -> bool {
    count_allocated_gpus(job) > 0 && !site.sizing.trim_inside_gpu_share
}

/// The reason why a job was allocated more CPUs than it requested.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExtraCpuReason {
    WholeNodes,
    /// Cores are allocated with all their hardware threads.
    HardwareThreads,
    /// The site limits memory per CPU to this value.
    MemoryCap(Bytes),
    /// A memory cap, whole nodes, or CPUs requested per node or GPU. The record does not distinguish them.
    Unknown,
}

pub fn explain_extra_cpus(job: &Job, site: &Site) -> Option<ExtraCpuReason> {
    let (specified, allocated) =
        job.specified_cpus.zip(job.requested.cpus).filter(|(specified, allocated)| allocated > specified)?;
    let requires_extra_cpus = |cap: &Bytes| job.requested.mem_bytes.is_some_and(|total| *cap * specified < total);
    let cap = get_max_memory_per_cpu(job, site).filter(requires_extra_cpus);
    let may_have_smt =
        !is_from_site(job, site) || site.find_first_node_type(job).is_none_or(|node| node.threads_per_core != Some(1));
    Some(match cap {
        _ if allocates_whole_nodes(job, site) => ExtraCpuReason::WholeNodes,
        Some(cap) => ExtraCpuReason::MemoryCap(cap),
        None if may_have_smt
            && allocated % 2 == 0
            && (allocated / 2 == specified || allocated - specified <= job.tasks.unwrap_or(1)) =>
        {
            ExtraCpuReason::HardwareThreads
        }
        None => ExtraCpuReason::Unknown,
    })
}

/// Returns whether `job` may have run on `site`, whose node types do not apply to another cluster's records.
fn is_from_site(job: &Job, site: &Site) -> bool {
    job.cluster.is_empty() || site.clusters.is_empty() || site.is_cluster(&job.cluster)
}

/// Returns the site's maximum memory per CPU for `job`.
pub fn get_max_memory_per_cpu(job: &Job, site: &Site) -> Option<Bytes> {
    is_from_site(job, site).then(|| site.get_job_memory_cap(job))?
}

/// Returns the total CPUs and memory in the GPU shares of `job`.
pub fn compute_gpu_share(job: &Job, site: &Site) -> Option<(u32, Option<Bytes>)> {
    let (cpus, memory) = is_from_site(job, site).then(|| site.get_job_gpu_share(job))??;
    Some((cpus.saturating_mul(count_allocated_gpus(job)), memory.map(|memory| memory * count_allocated_gpus(job))))
}

/// The resources of a GPU job that exceed its GPU share of the node, as (allocated, share) pairs.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct GpuShareExcess {
    pub cpus: Option<(u32, u32)>,
    pub memory: Option<(Bytes, Bytes)>,
}

pub fn find_gpu_share_excess(job: &Job, site: &Site) -> GpuShareExcess {
    let Some((cpus, memory)) = compute_gpu_share(job, site) else { return GpuShareExcess::default() };
    GpuShareExcess {
        cpus: job
            .requested
            .cpus
            .map(|allocated| (allocated, cpus))
            .filter(|(allocated, fraction)| allocated > fraction),
        memory: job.requested.mem_bytes.zip(memory).filter(|(allocated, fraction)| allocated > fraction),
    }
}

/// Returns 2 if each requested CPU was allocated with a second hardware thread, else 1.
pub fn get_threads_per_cpu(job: &Job, site: &Site) -> u32 {
    let is_smt = explain_extra_cpus(job, site) == Some(ExtraCpuReason::HardwareThreads);
    if is_smt && job.specified_cpus.map(|specified| specified.saturating_mul(2)) == job.requested.cpus { 2 } else { 1 }
}
