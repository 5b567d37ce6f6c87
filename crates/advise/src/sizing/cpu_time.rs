//! Sizes PBS's `cput`, a limit on CPU time. It reserves no resources, so it is never reduced.

use jobsize_core::Seconds;

use super::SizingContext;
use super::advice::RunRole;
use super::evidence::ClassifiedRun;
use super::headroom::round_time;
use super::reason::Reason;
use super::time::{NEAR_LIMIT_FRACTION, RAISED_LIMIT_RATIO};
use crate::diagnose::predicates::exceeded_cpu_time_limit;

/// Returns the new `cput` limit and the reason, if the script's limit is too low.
pub(super) fn raise_cpu_time_limit(context: &SizingContext) -> Option<(Seconds, Reason)> {
    let current = context.input.request.cpu_time.filter(|_| !context.constraints.pins.time)?;
    let get_cpu_time = |run: &ClassifiedRun| {
        Some(Seconds(run.job.used.cpu?.value.as_seconds().ceil() as u64).times(run.scale.expected_time))
    };
    // Records omit the `cput` limit, but it equals the CPU time of a job that was killed at it.
    let is_resolved = |run: &ClassifiedRun| context.evidence.iter_completed_after(run.job).next().is_some();
    let kills = context
        .evidence
        .iter_by_role(RunRole::Killed)
        .filter(|run| exceeded_cpu_time_limit(run.job) && !is_resolved(run));
    let kill = kills.filter_map(|run| Some((get_cpu_time(run)?, &run.job.id))).max();
    if let Some((kill_limit, id)) = kill.filter(|(kill_limit, _)| current < kill_limit.times(RAISED_LIMIT_RATIO)) {
        return Some((round_time(kill_limit * 2), Reason::CpuTimeExceeded(id.clone(), kill_limit)));
    }
    let max_cpu_time = context
        .evidence
        .iter_finished()
        .filter_map(get_cpu_time)
        .max()
        .filter(|&max_cpu_time| max_cpu_time > current.times(NEAR_LIMIT_FRACTION))?;
    Some((round_time(max_cpu_time.times(RAISED_LIMIT_RATIO)), Reason::CpuTimeNearLimit(max_cpu_time)))
}
