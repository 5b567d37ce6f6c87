//! Rules for what the separate commands of a recorded job used.
//!
//! # Findings: Commands
//!
//! - `short-memory-peak`: One line needs at least twice the memory of any other, and 128 MiB more, for at most 40% of
//!   the job. It says what splitting the job would save.
//! - `duplicate-tasks`: A launcher's tasks all ran one serial program with the same arguments, loaded no MPI library,
//!   and named no rank variable in their arguments or program file. The task count is kept, since the copies may be
//!   meant.

use jobsize_core::usage::CommandUsage;
use jobsize_core::{Bytes, Finding, Job, Resources, Seconds, State};

use super::{DiagnosisContext, format_duration};
use crate::summary::format_percent;

/// A split pays if the large command takes at most this fraction of the time, and the rest at most this fraction of
/// its memory.
const MAX_PEAK_TIME_FRACTION: f64 = 0.4;
const MAX_REST_MEMORY_FRACTION: f64 = 0.5;
const MIN_MEMORY_DIFFERENCE: Bytes = Bytes(128 << 20);
/// Below this fraction of the job's peak, a command does not explain it.
const MIN_EXPLAINED_FRACTION: f64 = 0.8;
/// Duplicates that run for less than this fraction of the job, such as a copy to each node's disk, are not reported.
const MIN_DUPLICATE_TIME_FRACTION: f64 = 0.3;
const SERIAL_CORES_PER_TASK: std::ops::RangeInclusive<f64> = 0.02..=1.15;

/// Returns "Line 14 (`bwa`)", or the program alone if its line is unknown.
pub fn describe_command(line: Option<u32>, program: &str) -> String {
    line.map_or(format!("`{program}`"), |line| format!("Line {line} (`{program}`)"))
}

/// Returns the command whose tasks all ran the same serial program, with their number.
pub fn find_duplicate_tasks(job: &Job) -> Option<(&CommandUsage, u32)> {
    let min_seconds = job.used.elapsed?.0 as f64 * MIN_DUPLICATE_TIME_FRACTION;
    job.used.commands.iter().filter(|command| command.seconds >= min_seconds).find_map(|command| {
        let task_count = command.identical_tasks?;
        SERIAL_CORES_PER_TASK
            .contains(&(command.compute_busy_cores()? / f64::from(task_count)))
            .then_some((command, task_count))
    })
}

pub(super) fn check_duplicate_tasks(context: &DiagnosisContext) -> Option<Finding> {
    let (command, task_count) = find_duplicate_tasks(context.job)?;
    let message = format!(
        "{} ran as {task_count} duplicates: the same serial program with the same arguments, and no MPI. Each task \
         probably repeated the same work.",
        describe_command(command.line, &command.program)
    );
    let help = "Ask for one task. For different inputs, use a job array. If the copies are meant, as with random seeds, keep them.";
    Some(Finding::new_warning("duplicate-tasks", message).with_help(help))
}

/// Reports a line that alone needs the job's memory, for a small part of its time.
pub(super) fn check_short_memory_peak(context: &DiagnosisContext) -> Option<Finding> {
    let job = context.job;
    context.get_complete_summary().filter(|_| job.state == State::Completed)?;
    let (elapsed, job_peak) = (job.used.elapsed?, job.used.memory?.peak.get_reliable_value()?);
    // The commands of one line may run together, as in a pipeline.
    let timed: Vec<&CommandUsage> = job.used.commands.iter().filter(|command| command.is_timed()).collect();
    let sum_memory = |stage: &[&CommandUsage]| stage.iter().filter_map(|command| command.mem_bytes).sum::<Bytes>();
    let mut stages: Vec<&[&CommandUsage]> = timed.chunk_by(|a, b| a.line.is_some() && a.line == b.line).collect();
    stages.sort_by_key(|stage| sum_memory(stage));
    let (stage, rest) = stages.split_last()?;
    let (peak, rest_peak) = (sum_memory(stage).min(job_peak), sum_memory(rest.last()?));
    let largest = stage.iter().max_by_key(|command| command.mem_bytes)?;
    let stage_seconds = stage.iter().map(|command| command.seconds).fold(0.0, f64::max);
    if peak < job_peak.times(MIN_EXPLAINED_FRACTION)
        || rest_peak > peak.times(MAX_REST_MEMORY_FRACTION)
        || peak - rest_peak < MIN_MEMORY_DIFFERENCE
        || stage_seconds > elapsed.0 as f64 * MAX_PEAK_TIME_FRACTION
    {
        return None;
    }
    let message = format!(
        "{} holds {peak} for {} of a job of {}, and no other line more than {rest_peak}. Splitting the job there would \
         save {}.",
        describe_command(largest.line, &largest.program),
        format_duration(stage_seconds.max(1.0)),
        elapsed.format_duration(),
        describe_saving(context, peak, rest_peak, elapsed - Seconds(stage_seconds as u64))?
    );
    let help =
        "Run that line as a job of its own, chained to the others with `afterok`, and size each part from one run.";
    Some(Finding::new_note("short-memory-peak", message).with_help(help))
}

/// Describes what holding `rest_peak` instead of `peak` for `rest_time` saves.
fn describe_saving(context: &DiagnosisContext, peak: Bytes, rest_peak: Bytes, rest_time: Seconds) -> Option<String> {
    let job = context.job;
    let gib_hours = (peak - rest_peak).as_gib() * rest_time.as_hours();
    let fraction = gib_hours / (peak.as_gib() * job.used.elapsed?.as_hours());
    let compute_cost = |memory| {
        context.site.compute_allocation_cost(
            &Resources { mem_bytes: Some(memory), ..job.requested },
            &job.queue,
            &job.gpu_type,
        )
    };
    let costs = compute_cost(peak).zip(compute_cost(rest_peak));
    let cost =
        costs.map(|(before, after)| (before.compute_total(rest_time) - after.compute_total(rest_time), before.unit));
    let amount = if gib_hours >= 1.0 { format!(" ({gib_hours:.0} GiB-hours)") } else { String::new() };
    let cost =
        cost.filter(|(cost, _)| *cost >= 1.0).map_or(String::new(), |(cost, unit)| format!(" and {cost:.0} {unit}"));
    Some(format!("{} of its memory-time{amount}{cost}", format_percent(fraction)))
}
