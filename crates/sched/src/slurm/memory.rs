//! Computes a job's peak memory from its steps: the sum for overlapping steps, and the maximum otherwise.

use jobsize_core::usage::{Bound, CommandUsage, Measurement, Memory, MemoryMetric, SHORT_STEP_PROGRAM, Source};
use jobsize_core::{Bytes, Seconds, State};
use rustc_hash::FxHashMap;

use super::{Record, Step};

/// An idle extern step runs only `sleep`, so usage up to this value is not a measurement of the job.
const IDLE_EXTERN_MEMORY: Bytes = Bytes(16 << 20);
const MAX_SHORT_STEP_TIME: Seconds = Seconds(20);
/// A smaller step fits in the headroom of any request.
const MIN_SHORT_STEP_MEMORY: Bytes = Bytes(100 << 20);

pub fn compute_job_memory(record: &Record, source: Source) -> Option<Memory> {
    let steps = &record.steps;
    let is_measured =
        |step: &Step| compute_step_memory(step) > Some(if step.is_extern() { IDLE_EXTERN_MEMORY } else { Bytes(0) });
    if !steps.iter().any(is_measured) {
        return None;
    }
    let peak = Bytes(compute_concurrent_peak(record, |step| compute_step_memory(step).map_or(0, |bytes| bytes.0)));
    let max_task_memory = steps.iter().filter_map(get_max_task_memory).max();
    let lacks_task_count = |step: &Step| {
        step.total_task_memory.is_none() && get_task_count(step).is_none() && is_measured(step) && !step.is_extern()
    };
    let unmeasured_steps = steps.iter().filter(|step| !step.is_extern() && !is_measured(step));
    let may_hide_peak = |step: &Step| {
        step.state == State::Running
            || step.is_srun_step() && step.elapsed.map(|time| time * 2) > record.job.used.elapsed
    };
    let bound = if record.has_missing_steps
        || steps.iter().any(lacks_task_count)
        || unmeasured_steps.into_iter().any(may_hide_peak)
    {
        Bound::AtLeast
    } else if max_task_memory.is_none_or(|task| peak > task.times(1.1) + IDLE_EXTERN_MEMORY) {
        Bound::AtMost
    } else {
        Bound::Exact
    };
    let max_per_node = if record.job.requested.nodes > Some(1) { compute_max_per_node(record).min(peak) } else { peak };
    Some(Memory {
        peak: Measurement { value: peak, bound, source },
        max_per_node,
        max_per_task: max_task_memory,
        upper_bound: None,
        metric: MemoryMetric::Unknown,
    })
}

/// Returns the usage of the largest step that could start and end between two of the recorder's samples.
pub fn find_largest_short_step(steps: &[Step]) -> Option<CommandUsage> {
    let short_steps = steps.iter().filter(|step| step.is_srun_step() && step.elapsed <= Some(MAX_SHORT_STEP_TIME));
    let (peak, elapsed) = short_steps.filter_map(|step| get_max_task_memory(step).zip(step.elapsed)).max()?;
    (peak >= MIN_SHORT_STEP_MEMORY).then(|| CommandUsage {
        program: SHORT_STEP_PROGRAM.into(),
        seconds: elapsed.0 as f64,
        mem_bytes: Some(peak),
        ..CommandUsage::default()
    })
}

/// Returns the sum of the task peaks of `step`, or one task's peak if the task count is unknown.
pub fn compute_step_memory(step: &Step) -> Option<Bytes> {
    let estimate = || Some(step.mean_task_memory.or(step.max_task_memory)? * get_task_count(step).unwrap_or(1));
    step.total_task_memory.or_else(estimate).max(step.max_task_memory)
}

fn get_task_count(step: &Step) -> Option<u32> {
    if step.is_srun_step() || step.is_extern() { step.tasks.or(step.cpus.filter(|&cpus| cpus == 1)) } else { Some(1) }
}

fn get_max_task_memory(step: &Step) -> Option<Bytes> {
    step.max_task_memory.or_else(|| compute_step_memory(step).filter(|_| get_task_count(step) == Some(1)))
}

/// Returns the maximum sum of `get_metric` over the steps that can have run concurrently.
pub fn compute_concurrent_peak(record: &Record, get_metric: impl Fn(&Step) -> u64) -> u64 {
    let (mut current, mut peak) = (0u64, 0);
    for_each_step_event(record, |step, is_start| {
        current =
            if is_start { current.saturating_add(get_metric(step)) } else { current.saturating_sub(get_metric(step)) };
        peak = peak.max(current);
    });
    peak
}

fn compute_max_per_node(record: &Record) -> Bytes {
    let (mut by_node, mut unattributed, mut max_per_node) = (FxHashMap::<&str, Bytes>::default(), Bytes(0), Bytes(0));
    let is_evenly_distributed = has_even_cpu_distribution(record);
    for_each_step_event(record, |step, is_start| {
        let step_memory = compute_step_max_per_node(step, record, is_evenly_distributed);
        let is_single_node = !step.node_list.is_empty() && !step.node_list.contains(['[', ',', '+']);
        let node_memory = if is_single_node { by_node.entry(&step.node_list).or_default() } else { &mut unattributed };
        *node_memory = if is_start { *node_memory + step_memory } else { *node_memory - step_memory };
        if is_start {
            let max_attributed =
                if is_single_node { *node_memory } else { by_node.values().copied().max().unwrap_or_default() };
            max_per_node = max_per_node.max(max_attributed + unattributed);
        }
    });
    max_per_node
}

/// Returns whether Slurm distributed the CPUs evenly over the nodes. The batch step's CPU count is that of the first
/// node.
fn has_even_cpu_distribution(record: &Record) -> bool {
    let first_node_cpus = record.steps.iter().find(|step| step.name == "batch").and_then(|batch| batch.cpus);
    let allocated = record.job.requested;
    first_node_cpus
        .zip(allocated.cpus.zip(allocated.nodes))
        .is_none_or(|(first_cpus, (cpus, nodes))| first_cpus == cpus.div_ceil(nodes.max(1)))
}

/// Returns an upper bound on the memory of `step` on one node.
fn compute_step_max_per_node(step: &Step, record: &Record, is_evenly_distributed: bool) -> Bytes {
    let step_memory = compute_step_memory(step).unwrap_or_default();
    let node_count = step.nodes.or(record
        .job
        .requested
        .nodes
        .filter(|_| step.node_list.is_empty() || step.node_list.contains(['[', ','])));
    let (Some(nodes @ 2..), Some(task_count), Some(max_task_memory)) =
        (node_count, get_task_count(step), step.max_task_memory)
    else {
        return step_memory;
    };
    step_memory.min(
        max_task_memory
            * if is_evenly_distributed {
                task_count.div_ceil(nodes)
            } else {
                task_count.saturating_sub(nodes - 1).max(1)
            },
    )
}

/// Calls `on_event` for each step's start (true) and end (false), in time order. Steps that span the whole job start
/// first.
fn for_each_step_event<'a>(record: &'a Record, mut on_event: impl FnMut(&'a Step, bool)) {
    record.steps.iter().filter(|step| !step.is_srun_step()).for_each(|step| on_event(step, true));
    let iter_srun_steps = || record.steps.iter().filter(|step| step.is_srun_step());
    if iter_srun_steps().nth(1).is_some()
        && iter_srun_steps().all(|step| step.started.is_some() && (step.ended.is_some() || !step.state.has_ended()))
    {
        // Timestamps are in whole seconds, so a step that ends in the second when the next starts does not overlap it.
        let intervals =
            iter_srun_steps().filter_map(|step| Some((step, step.started?, step.ended.unwrap_or(i64::MAX))));
        let mut events: Vec<_> = intervals
            .flat_map(|(step, start, end)| [(start, true, step), (end.max(start.saturating_add(1)), false, step)])
            .collect();
        events.sort_by_key(|&(time, is_start, _)| (time, is_start));
        return events.into_iter().for_each(|(_, is_start, step)| on_event(step, is_start));
    }
    // Without timestamps, steps whose total duration exceeds the job's are assumed to have all run concurrently.
    let sequential_time: Seconds =
        iter_srun_steps().filter_map(|step| step.elapsed).map(|time| time - Seconds(1)).sum();
    let is_concurrent = record.job.used.elapsed.is_some_and(|elapsed| sequential_time > elapsed);
    for step in iter_srun_steps() {
        on_event(step, true);
        if !is_concurrent && (step.state.has_ended() || record.job.state != State::Running) {
            on_event(step, false);
        }
    }
}
