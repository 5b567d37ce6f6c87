//! Sizes the CPU count.

use jobsize_core::job::Caveat;
use jobsize_core::request::MemoryRequest;
use jobsize_core::{Bytes, Job, RequestPart, Seconds};
use jobsize_script::Script;
use jobsize_script::body::ResourceUnit;

use super::advice::{Choice, SizedResource};
use super::evidence::{ClassifiedRun, Evidence};
use super::reason::{Qualifier, Reason};
use super::{SizingContext, headroom, time};
use crate::diagnose::{SeriesSummary, find_duplicate_tasks, predicates};

const MAX_REDUCED_CPU_RATIO: f64 = 0.8;
/// A run that used at least this fraction of its CPUs may have been CPU-limited.
const SATURATION_FRACTION: f64 = 0.9;
/// GPU utilization below this ratio of its value before a reduction counts as a regression.
const GPU_REGRESSION_RATIO: f64 = 0.87;

/// The share of a GPU where the site does not give one. Few GPU nodes have less.
const DEFAULT_CPUS_PER_GPU: u32 = 8;

/// `part` has the advised nodes and GPUs, and `compute_memory` returns its advised total.
pub(super) fn choose_cpus(
    context: &SizingContext,
    part: &RequestPart,
    compute_memory: impl FnOnce() -> Option<Bytes>,
) -> Choice<u32> {
    if context.constraints.pins.cpus {
        return Choice::keep(Reason::Pinned);
    }
    if let Some(reason) = context.get_study_reason(SizedResource::Cpus) {
        return Choice::keep(reason);
    }
    if context.has_aggregate_usage() {
        return Choice::keep(Reason::ChunksIndistinct);
    }
    if let Some(program) = context.constraints.find_cpu_count_dependence().filter(|_| part.cpus > part.tasks) {
        return Choice::keep(Reason::ResultFollowsCpus(program.clone()));
    }
    if let Some(decision) = revert_cpu_reduction(context, part)
        .or_else(|| raise_if_gpu_starved(context, part))
        .or_else(|| raise_if_saturated(context, part))
    {
        return decision;
    }
    if let Some(reason) = find_reduction_blocker(context, part) {
        return Choice::keep(reason);
    }
    let Some(busy_cores) = compute_max_busy_cores(context, part) else {
        return Choice::keep(match context.evidence.iter_finished().next_back() {
            None => context.explain_missing_evidence(),
            Some(run) if run.job.used.cpu.is_some() => Reason::LowerBound,
            Some(_) => Reason::NotMeasured,
        });
    };
    let has_shared_gpu = context.evidence.iter_finished().any(|run| run.job.has_caveat(Caveat::SharedGpu))
        || context.input.script.is_some_and(Script::requests_shared_gpu);
    let gpu_count = part.gpus.max(has_shared_gpu.into());
    let reason = if gpu_count == 0 { Reason::BusyCores } else { Reason::BusyCoresWithGpu };
    let rounded_up = (headroom::size_cpus(busy_cores, gpu_count), reason);
    let thread_bound = context.constraints.compute_min_cpus(part);
    let thread_bound = thread_bound.map(|(cpus, source_text)| (cpus, Reason::HardCodedThreads(source_text.to_owned())));
    let derived_bound = context.constraints.iter_derived_limits(ResourceUnit::Cpus).map(|derived_limit| {
        let per_task =
            derived_limit.compute_required_request(rounded_up.0.div_ceil(part.tasks.max(1)).into()).ceil() as u32;
        (per_task.saturating_mul(part.tasks), Reason::CpuFraction(derived_limit.display_text.clone()))
    });
    let derived_bound = derived_bound.max_by_key(|(cpus, _)| *cpus);
    let memory_bound = context
        .bounds
        .max_memory_per_cpu
        .and_then(|max_memory_per_cpu| Some((max_memory_per_cpu, compute_memory()?)))
        .map(|(max_memory_per_cpu, memory)| {
            (memory.0.div_ceil(max_memory_per_cpu.0.max(1)) as u32, Reason::MemoryCapAddsCpus(max_memory_per_cpu))
        });
    let reader_bound = context.constraints.programs.and_then(|programs| programs.min_cpus.clone());
    let reader_bound =
        reader_bound.map(|(cpus, program)| (cpus.saturating_mul(part.tasks), Reason::ReadsCpuCount(program)));
    let queue_bound = context.bounds.limits.min_cpus.map(|min_cpus| (min_cpus, Reason::QueueMinimum));
    let lower_bounds = [
        thread_bound,
        derived_bound,
        memory_bound,
        queue_bound,
        reader_bound,
        find_min_cpus_for_time_limit(context, part),
    ];
    let (target, reason) = super::apply_lower_bounds(rounded_up, lower_bounds);
    let target = target.max(1).checked_next_multiple_of(context.get_cpu_step(part)).unwrap_or(part.cpus);
    let (target, reason) = match context.bounds.cpu_multiple {
        // A GPU queue has its multiple for each GPU.
        Some(multiple) if target.max(multiple.saturating_mul(part.gpus)) > multiple => {
            (target.max(multiple.saturating_mul(part.gpus)).next_multiple_of(multiple), Reason::CpuMultiple(multiple))
        }
        _ => (target, reason),
    };
    let duplicates = context.evidence.iter_finished().next_back().and_then(|run| find_duplicate_tasks(run.job));
    match target {
        _ if let Some((_, count)) = duplicates.filter(|_| target >= part.cpus) => {
            Choice::keep(Reason::DuplicateTasks(count))
        }
        _ if busy_cores > f64::from(part.cpus) * MAX_REDUCED_CPU_RATIO => Choice::keep(Reason::WellUsed),
        _ if target >= part.cpus && part.cpus == part.tasks && part.tasks > 1 => Choice::keep(Reason::OneCpuPerTask),
        _ if part.cpus == 1 => Choice::keep(Reason::SingleCpu),
        _ if target >= part.cpus => Choice::keep(reason),
        _ if f64::from(target) > f64::from(part.cpus) * MAX_REDUCED_CPU_RATIO => {
            Choice::keep(Reason::ReductionTooSmall)
        }
        _ => Choice::set(target, reason),
    }
}

fn find_reduction_blocker(context: &SizingContext, part: &RequestPart) -> Option<Reason> {
    let SizingContext { input, constraints, .. } = context;
    let ranks_fill_cpus = !input.request.dialect.syntax().distributes_tasks && part.tasks <= part.nodes.unwrap_or(1)
        || constraints.ranks_follow_cpus
        || constraints.ranks.is_some_and(|ranks| ranks.value > part.tasks);
    if let Some(blocker) = context.evidence.find_reduction_blocker().or_else(|| context.explain_untracked_work()) {
        return Some(blocker);
    }
    if context.allocates_whole_nodes() {
        return Some(Reason::WholeNodes);
    }
    let is_throttled = |run: &ClassifiedRun| {
        SeriesSummary::from_job(run.job).is_some_and(|summary| summary.throttled_threads.is_some())
    };
    if context.evidence.iter_finished().any(is_throttled) {
        return Some(Reason::ThreadsThrottled);
    }
    if constraints.has_launcher && ranks_fill_cpus && part.cpus > part.tasks {
        return Some(Reason::MpiRanks);
    }
    if constraints.has_concurrent_steps && (part.tasks == 1 || constraints.threads.is_some()) {
        return Some(Reason::ConcurrentSteps);
    }
    if let Some(pool) = constraints.worker_pool.filter(|_| part.cpus > 1) {
        return Some(Reason::WorkerPool(pool.to_owned()));
    }
    if constraints.pins.memory && matches!(part.memory, None | Some(MemoryRequest::PerCpu(_))) {
        return Some(Reason::PinnedMemoryFollowsCpus);
    }
    if let Some(allocated) = find_smaller_saturated_count(&context.evidence, part) {
        return Some(Reason::SaturatedOnFewerCpus(allocated));
    }
    let gpu_share = context.bounds.gpu_share.as_ref()?;
    let allowed = gpu_share.cpus.saturating_mul(part.gpus);
    (part.cpus <= allowed).then(|| Reason::CpusWithinGpuShare(gpu_share.describe_share(part.gpus), allowed))
}

/// Returns the maximum CPU count of the finished runs, if it is below `part.cpus` and that run saturated its CPUs.
pub(super) fn find_smaller_saturated_count(evidence: &Evidence, part: &RequestPart) -> Option<u32> {
    let largest_job = evidence.iter_finished().map(|run| run.job).max_by_key(|job| job.get_usable_cpus())?;
    let allocated = largest_job.get_usable_cpus().filter(|&allocated| allocated < part.cpus)?;
    let is_saturated = largest_job.used.compute_busy_cores()? >= f64::from(allocated) * SATURATION_FRACTION;
    (is_saturated || predicates::find_gpu_starvation(largest_job).is_some()).then_some(allocated)
}

/// Returns the maximum busy cores over the finished runs. If one node may have run the entire workload, the value is
/// multiplied by the node count.
fn compute_max_busy_cores(context: &SizingContext, part: &RequestPart) -> Option<f64> {
    let node_count = part.nodes.unwrap_or(1);
    let get_busy_cores = |run: &ClassifiedRun| {
        let mean = run.job.used.cpu?.get_reliable_value().and(run.job.used.compute_busy_cores());
        if let Some(peak) = summarize_full_recording(run.job).and_then(|summary| summary.max_node_sustained_cores) {
            return Some(
                (peak * f64::from(node_count.max(run.job.requested.nodes.unwrap_or(1)))).max(mean.unwrap_or(0.0)),
            );
        }
        let is_distributed =
            run.job.tasks >= Some(node_count) && context.input.request.dialect.syntax().distributes_tasks;
        Some(mean? * if is_distributed { 1.0 } else { f64::from(node_count) })
    };
    context.evidence.list_completed().filter_map(get_busy_cores).reduce(f64::max)
}

/// Returns the worst-case duration of a finished run on `cpu_count` CPUs, assuming bursts that used all its allocated
/// CPUs.
pub(super) fn estimate_time_on_fewer_cpus(
    context: &SizingContext,
    part: &RequestPart,
    cpu_count: u32,
) -> Option<Seconds> {
    if context.allocates_whole_nodes() || context.has_aggregate_usage() || context.uses_unrequested_cpus() {
        return None;
    }
    let (cpu_count, tasks) = (f64::from(cpu_count.max(1)), f64::from(part.tasks.max(1)));
    let derived_counts = context
        .constraints
        .iter_derived_limits(ResourceUnit::Cpus)
        .map(|derived_limit| derived_limit.compute_amount(cpu_count / tasks).floor().max(1.0) * tasks);
    let usable_cpus = derived_counts.fold(cpu_count, f64::min);
    let is_slowed = |run: &&ClassifiedRun| {
        let is_serial = run.job.used.compute_busy_cores().is_some_and(predicates::is_one_core);
        !is_serial && run.job.get_usable_cpus().is_none_or(|allocated| f64::from(allocated) > cpu_count)
    };
    let compute_delay = |run: &ClassifiedRun| match summarize_full_recording(run.job) {
        Some(summary) => {
            let cpus_per_node = usable_cpus / f64::from(part.nodes.unwrap_or(summary.node_count as u32).max(1));
            let delay = summary.throttling_delays.get((cpus_per_node as usize).saturating_sub(1));
            Some(delay.map_or(0.0, |&delay| f64::from(delay)) * run.scale.time)
        }
        None => Some(run.job.used.cpu?.value.as_seconds() / usable_cpus * run.scale.time),
    };
    let estimate_time = context.evidence.list_completed().filter(is_slowed);
    let delay = estimate_time.clone().filter_map(compute_delay).reduce(f64::max)?;
    Some(estimate_time.filter_map(ClassifiedRun::scale_elapsed).max()? + Seconds(delay.ceil() as u64))
}

fn summarize_full_recording(job: &Job) -> Option<SeriesSummary> {
    SeriesSummary::from_job(job).filter(|summary| summary.covers_job && summary.sustained_cores.is_some())
}

/// Returns the minimum CPU count whose worst-case duration fits a time limit that cannot be raised to compensate.
fn find_min_cpus_for_time_limit(context: &SizingContext, part: &RequestPart) -> Option<(u32, Reason)> {
    let is_time_fixed = context.constraints.pins.time
        || context.input.get_expected_state().is_some()
        || context.constraints.signal_lead_time.is_some();
    let limit = match context.constraints.timer {
        Some(timer) => timer.limit,
        None if is_time_fixed => {
            time::get_current_limit(context)? - context.constraints.signal_lead_time.unwrap_or_default()
        }
        None => context.bounds.limits.max_time?,
    };
    let fits_time_limit =
        |cpus: &u32| estimate_time_on_fewer_cpus(context, part, *cpus).is_none_or(|time| time <= limit);
    let halvings = std::iter::successors(Some(part.cpus), |cpus| (*cpus > 1).then(|| cpus / 2));
    let min_cpus = halvings.take_while(fits_time_limit).last().unwrap_or(part.cpus);
    (min_cpus > 1).then(|| (min_cpus, Reason::BurstsWithinLimit(limit)))
}

/// Adds the CPUs that would have kept a waiting GPU busy, up to its share of the node.
fn raise_if_gpu_starved(context: &SizingContext, part: &RequestPart) -> Option<Choice<u32>> {
    let job = context.evidence.iter_finished().next_back()?.job;
    let (utilization, allocated) = (predicates::find_gpu_starvation(job)?, job.get_usable_cpus()?);
    let share = context.input.site.compute_gpu_share(context.input.request).map(|share| share.cpus);
    let max_cpus = share.unwrap_or(DEFAULT_CPUS_PER_GPU).saturating_mul(part.gpus.max(1));
    let step = context.get_cpu_step(part);
    let target = ((f64::from(allocated) / utilization).ceil() as u32).next_multiple_of(step);
    let target = target.min(max_cpus).min(context.bounds.limits.max_cpus.unwrap_or(u32::MAX)) / step * step;
    let reason = Reason::GpuStarved { cpu_count: allocated, utilization };
    Some(match target > part.cpus {
        true => Choice::set(target, reason),
        false if part.cpus > allocated => Choice::keep(Reason::HadTooFewCpus(job.id.clone())),
        false => Choice::keep(Reason::StarvedAtGpuShare),
    })
}

fn raise_if_saturated(context: &SizingContext, part: &RequestPart) -> Option<Choice<u32>> {
    let run = context.evidence.iter_finished().next_back()?;
    let (allocated, nodes) = (run.job.get_usable_cpus()?, part.nodes.unwrap_or(1));
    let runnable = SeriesSummary::from_job(run.job)?.oversubscription?.runnable_threads;
    let max_cpus = context.bounds.limits.max_cpus.unwrap_or(u32::MAX);
    let step = context.get_cpu_step(part);
    let target =
        ((runnable.round() as u32).saturating_mul(nodes)).min(allocated.saturating_mul(2)).min(max_cpus) / step * step;
    let reason = Reason::Saturated { cpu_count: allocated, runnable_threads: runnable };
    match target > part.cpus {
        true => Some(Choice::set(target, reason)),
        false => (part.cpus > allocated).then(|| Choice::keep(Reason::HadTooFewCpus(run.job.id.clone()))),
    }
}

/// Finds an earlier run with more of the resource read by `get_amount` and significantly higher GPU utilization.
/// Returns its amount and the reason.
pub(super) fn find_gpu_utilization_regression<'a, T: Ord>(
    evidence: &Evidence<'a>,
    get_amount: impl Fn(&Job) -> Option<T>,
) -> Option<(T, Reason)> {
    // Peak and mean utilization are not comparable, so only runs with the latest run's kind are used.
    let is_peak = |job: &Job| job.used.gpus.iter().any(|gpu| gpu.utilization_is_peak);
    let runs = evidence.iter_finished().map(|run| run.job).filter(|job| job.used.compute_gpu_utilization().is_some());
    let latest_is_peak = is_peak(runs.clone().next_back()?);
    let runs = runs.filter(|job| is_peak(job) == latest_is_peak);
    let latest_first = runs.rev().filter_map(|job| Some((job, get_amount(job)?, job.used.compute_gpu_utilization()?)));
    let recent: Vec<_> = latest_first.take(20).collect();
    let (min_amount, utilization_after) =
        recent.iter().min_by(|a, b| a.1.cmp(&b.1)).map(|(_, get_amount, utilization)| (get_amount, *utilization))?;
    let higher_utilization_runs = recent.iter().filter(|(_, get_amount, utilization)| {
        get_amount > min_amount
            && utilization_after < utilization * GPU_REGRESSION_RATIO
            && utilization - utilization_after > 0.05
    });
    let (job, _, utilization_before) = higher_utilization_runs.min_by(|a, b| a.1.cmp(&b.1))?;
    Some((get_amount(job)?, Reason::GpuUtilizationFell { before: *utilization_before, after: utilization_after }))
}

fn revert_cpu_reduction(context: &SizingContext, part: &RequestPart) -> Option<Choice<u32>> {
    let (allocated, reason) = find_gpu_utilization_regression(&context.evidence, Job::get_usable_cpus)?;
    Some(match allocated > part.cpus && allocated.is_multiple_of(context.get_cpu_step(part)) {
        true => Choice::set(allocated, reason.qualify(Qualifier::RestoredCpus(allocated))),
        false => Choice::keep(reason),
    })
}
