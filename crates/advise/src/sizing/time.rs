//! Sizes the time limit.

use jobsize_core::{Job, Request, RequestPart, Seconds};
use jobsize_model::Resource;

use super::advice::{Choice, RunRole};
use super::evidence::{ClassifiedRun, Evidence};
use super::headroom::{self, round_time};
use super::reason::{Qualifier, Reason};
use super::{RunMatch, SizingContext, cpus, model};
use crate::diagnose::predicates::exceeded_time_limit;

/// A run that used more than this fraction of its limit was at risk of a timeout.
pub(super) const NEAR_LIMIT_FRACTION: f64 = 0.9;
/// Runs that took at least this fraction of the maximum duration count as consistent with it.
const CONSISTENT_RUN_FRACTION: f64 = 0.7;
/// Slurm may send a warning signal this much earlier than requested.
const SIGNAL_TOLERANCE: Seconds = Seconds(120);
const MAX_RAISE_OVER_ESTIMATE: u32 = 2;
const MAX_REDUCED_TIME_RATIO: f64 = 0.85;
/// A limit at least this multiple of the one that killed a run counts as already raised.
pub(super) const RAISED_LIMIT_RATIO: f64 = 1.5;

/// The time limit that the measured runs require.
struct TimeRequirement {
    target: Seconds,
    /// A current limit below this must be raised.
    min_limit: Seconds,
    reason: Reason,
}

/// Chooses the time limit. `advised` has the advised CPU counts.
pub(super) fn choose_time_limit(context: &SizingContext, advised: &Request) -> Choice<Seconds> {
    let SizingContext { input, evidence, constraints, .. } = context;
    if constraints.pins.time {
        return Choice::keep(Reason::Pinned);
    }
    if let Some(state) = input.get_expected_state() {
        return Choice::keep(Reason::ExpectedEnd(state));
    }
    let current = get_current_limit(context);
    let (kill, requirement) = (find_unresolved_timeout(context), compute_time_requirement(context, advised));
    if let Some((kill_limit, kill_reason)) = &kill
        && current < Some(kill_limit.times(RAISED_LIMIT_RATIO))
    {
        let doubled = (*kill_limit * 2, kill_reason.clone().qualify(Qualifier::AtLeastDoubled));
        let (target, reason) = super::apply_lower_bounds(
            doubled,
            [requirement.map(|requirement| (requirement.target, requirement.reason))],
        );
        return raise_time_limit(context, current, target, reason);
    }
    if let Some(lead_time) = constraints.signal_lead_time
        && let Some(run) = evidence.iter_finished().find(|run| stopped_on_signal(run.job, lead_time))
    {
        return Choice::keep(Reason::StopsOnSignal(run.job.id.clone()));
    }
    if input.script.is_some_and(|script| script.get_directive("time-min").is_some())
        && let Some(run) = evidence.iter_finished().find(|run| is_near_time_limit(run.job))
    {
        return Choice::keep(Reason::FillsTimeMin(run.job.id.clone()));
    }
    let requirement = match (requirement, evidence.find_reduction_blocker()) {
        (Some(requirement), _) if current.is_some_and(|current| current < requirement.min_limit) => {
            // A bound that is far above the estimate stops a reduction, but is no reason for that much more.
            let is_bound = evidence.iter_finished().any(|run| run.scale.time > run.scale.expected_time);
            let max_target =
                if is_bound { requirement.min_limit * MAX_RAISE_OVER_ESTIMATE } else { requirement.target };
            let target = requirement.target.min(max_target);
            return raise_time_limit(context, current, target, requirement.reason);
        }
        _ if let Some(program) = constraints.programs.and_then(|programs| programs.waits_for_jobs.clone()) => {
            return Choice::keep(Reason::WaitsForJobs(program));
        }
        (_, Some(blocker)) => {
            return Choice::keep(
                kill.map_or(blocker, |(_, kill_reason)| kill_reason.qualify(Qualifier::AlreadyRaised)),
            );
        }
        (Some(requirement), None) => requirement,
        (None, None) => match model::estimate_from_similar_runs(context, Resource::Walltime) {
            Some((amount, reason)) if current.is_some_and(|current| amount > current.0) => {
                return raise_time_limit(context, current, Seconds(amount), reason);
            }
            Some(_) if model::has_too_few_similar_runs(context) => return Choice::keep(Reason::NoRunOfThisWork),
            Some((amount, reason)) if current == Some(Seconds(amount)) => return Choice::keep(reason),
            Some((amount, reason)) => TimeRequirement { target: Seconds(amount), min_limit: Seconds(0), reason },
            None => return Choice::keep(context.explain_missing_evidence()),
        },
    };
    lower_time_limit(
        context,
        current,
        requirement,
        kill.map(|(kill_limit, kill_reason)| (round_time(kill_limit * 2), kill_reason.qualify(Qualifier::Doubled))),
    )
}

/// Returns the effective time limit: the script's, else the last run's, else the queue default.
pub(super) fn get_current_limit(context: &SizingContext) -> Option<Seconds> {
    let get_last_run_limit = || context.evidence.runs.iter().rev().find_map(|run| run.job.requested.seconds);
    context.input.request.walltime.or_else(get_last_run_limit).or(context.bounds.granted.seconds)
}

/// Returns the limit at which a run timed out, unless a later run has measured the workload's full duration.
fn find_unresolved_timeout(context: &SizingContext) -> Option<(Seconds, Reason)> {
    let get_limit = |job: &Job| job.requested.seconds.or(job.used.elapsed);
    // A run that only shares the name may be other work, unless it had this request and nothing has finished since.
    let is_relevant = |run: &ClassifiedRun| {
        let cpus = run.job.specified_cpus.or(run.job.requested.cpus);
        // A name that is empty, or has only digits that differ, is no sign of the same script.
        let name = &run.job.name;
        let has_specific_name = name.contains(char::is_alphabetic)
            || !name.is_empty() && context.input.request.name.as_ref().is_none_or(|next| next == name);
        run.is_same_workload
            || run.run_match != RunMatch::Similar
            || has_specific_name
                && run.job.requested.seconds.is_none_or(|limit| Some(limit) == get_current_limit(context))
                && cpus.zip(context.input.request.compute_totals().cpus).is_none_or(|(past, next)| past == next)
                && context.evidence.iter_completed_after(run.job).next().is_none()
    };
    let (run, kill_limit) =
        context.evidence.find_max_limit_kill(|run| exceeded_time_limit(run.job) && is_relevant(run), get_limit)?;
    let is_resolved = context.evidence.iter_completed_after(run.job).any(|job| job.used.elapsed >= Some(kill_limit));
    (!is_resolved)
        .then(|| (kill_limit.times(run.scale.expected_time), Reason::TimedOut(run.job.id.clone(), kill_limit)))
}

fn stopped_on_signal(job: &Job, lead_time: Seconds) -> bool {
    job.used
        .elapsed
        .zip(job.requested.seconds)
        .is_some_and(|(elapsed, limit)| elapsed + lead_time + SIGNAL_TOLERANCE >= limit)
}

fn is_near_time_limit(job: &Job) -> bool {
    job.used
        .elapsed
        .zip(job.requested.seconds)
        .is_some_and(|(elapsed, limit)| elapsed > limit.times(NEAR_LIMIT_FRACTION))
}

fn compute_time_requirement(context: &SizingContext, advised: &Request) -> Option<TimeRequirement> {
    let evidence = &context.evidence;
    let finished = || evidence.iter_finished();
    let retained_times = finished().filter(|run| run.is_first_component()).filter_map(ClassifiedRun::scale_elapsed);
    let all_times = retained_times.chain(evidence.list_omitted().map(|run| run.get_elapsed()));
    let max_time =
        model::find_covered_need(context, all_times.clone().map(|time| time.0)).map_or(Seconds(u64::MAX), Seconds);
    let estimate_worst_time =
        |run: &ClassifiedRun| Some(run.scale_elapsed()?.min(max_time).times(context.bounds.compute_slowdown(run.job)));
    let max_elapsed = finished().filter_map(estimate_worst_time).max()?;
    let times = all_times.filter(|time| *time <= max_time);
    let agreeing_time = times.clone().max().unwrap_or_default().times(CONSISTENT_RUN_FRACTION);
    let consistent_count = times.clone().filter(|time| *time >= agreeing_time).count();
    let factor = headroom::compute_time_factor(max_elapsed, consistent_count as u64, context.input.site);
    let lead_time = context.constraints.signal_lead_time.map_or(Seconds(0), |lead_time| lead_time + SIGNAL_TOLERANCE);
    let scale = finished().max_by_key(|run| run.scale_elapsed())?.scale;
    let mut requirement = TimeRequirement {
        target: headroom::size_time(max_elapsed, consistent_count as u64, context.input.site) + lead_time,
        // A scaled-up workload is unmeasured, so it requires more headroom.
        min_limit: max_elapsed.times(scale.expected_time / scale.time).times(match scale.expected_time > 1.0 {
            true => 1.25,
            false => 1.0 / NEAR_LIMIT_FRACTION,
        }) + lead_time,
        reason: match times.count().max(1) {
            _ if max_elapsed < headroom::MIN_TIME_HEADROOM => Reason::ShortRun,
            1 if factor > 1.8 => Reason::SingleRun,
            run_count => Reason::LongestRun { run_count, factor },
        },
    };
    if let Some(cause) = scale.cause.filter(|_| scale.time != 1.0) {
        let measured = finished().filter_map(|run| run.job.used.elapsed).max()?;
        let headroom = requirement.target - lead_time - max_elapsed;
        requirement.reason = Reason::ScaledTime { measured, scale: Qualifier::Scaled(scale.time, cause), headroom };
    }
    if finished().any(|run| context.bounds.compute_slowdown(run.job) > 1.0) {
        requirement.reason = requirement.reason.qualify(Qualifier::SlowestNodeType);
    }
    let estimate_burst_time = |(index, part): (usize, &RequestPart)| {
        Some((
            cpus::estimate_time_on_fewer_cpus(context.select_part(index).as_ref().unwrap_or(context), part, part.cpus)?,
            part.cpus,
        ))
    };
    if let Some((burst_time, cpus)) = advised.parts.iter().enumerate().filter_map(estimate_burst_time).max() {
        let expected_burst_time = burst_time.times(scale.expected_time / scale.time);
        requirement.min_limit = requirement.min_limit.max(expected_burst_time + lead_time);
        if round_time(burst_time + lead_time) > round_time(requirement.target) {
            (requirement.target, requirement.reason) = (burst_time + lead_time, Reason::TimeOnFewerCpus(cpus));
        }
    }
    let killed = finished().filter(|run| run.scale_elapsed() > Some(round_time(requirement.target)));
    Some(TimeRequirement { reason: model::name_outliers(context.input, requirement.reason, killed), ..requirement })
}

/// Returns the best estimate of the next run's duration.
pub(super) fn estimate_duration(context: &SizingContext) -> Option<Seconds> {
    context.evidence.iter_finished().filter_map(|run| Some(run.job.used.elapsed?.times(run.scale.expected_time))).max()
}

fn raise_time_limit(
    context: &SizingContext,
    current: Option<Seconds>,
    target: Seconds,
    reason: Reason,
) -> Choice<Seconds> {
    let target = round_time(target).max(context.bounds.limits.min_time.unwrap_or_default());
    match context.bounds.limits.max_time {
        Some(max_time) if current >= Some(max_time) => Choice::keep(Reason::ExceedsMaxTime(max_time)),
        Some(max_time) if target > max_time => Choice::set(max_time, reason.qualify(Qualifier::Capped)),
        _ => Choice::set(target, reason),
    }
}

fn lower_time_limit(
    context: &SizingContext,
    current: Option<Seconds>,
    requirement: TimeRequirement,
    kill: Option<(Seconds, Reason)>,
) -> Choice<Seconds> {
    let timer_bound = context.constraints.compute_min_time_limit(current);
    let queue_bound = context.bounds.limits.min_time.map(|min_limit| (min_limit, Reason::QueueMinimum));
    let lower_bounds = [timer_bound, queue_bound, kill, compute_unfinished_lower_bound(&context.evidence)];
    let (target, reason) =
        super::apply_lower_bounds((round_time(requirement.target), requirement.reason), lower_bounds);
    let is_at_lower_bound = target > round_time(requirement.target);
    let exceeded_max = context.bounds.limits.max_time.filter(|&max_time| target > max_time);
    match (current.filter(|current| target > current.times(MAX_REDUCED_TIME_RATIO)), exceeded_max) {
        (Some(_), _) if is_at_lower_bound => Choice::keep(reason),
        (Some(_), _) if let Some(reason) = context.evidence.explain_scale(|scale| scale.time) => Choice::keep(reason),
        (Some(current), _) => {
            Choice::keep(if target >= current { Reason::AboutRight } else { Reason::ReductionTooSmall })
        }
        (None, Some(max_time)) if is_at_lower_bound || requirement.min_limit > max_time => {
            Choice::keep(Reason::ExceedsMaxTime(max_time))
        }
        (None, Some(max_time)) => Choice::set(max_time, Reason::MaxAllowed),
        (None, None) => Choice::set(target, reason),
    }
}

/// Returns a lower bound on the time limit from the elapsed time of unfinished runs, or from scaling to an input larger
/// than any measured.
fn compute_unfinished_lower_bound(evidence: &Evidence) -> Option<(Seconds, Reason)> {
    let unfinished = evidence.iter_same_workload().filter(|run| run.role != RunRole::Representative);
    let run = unfinished.chain(evidence.find_extrapolated_run()).max_by_key(|run| run.scale_elapsed())?;
    let reason = match run.role {
        RunRole::Similar => Reason::LargerInput(run.job.id.clone()),
        _ => Reason::TimeAlreadyUsed(run.job.id.clone(), run.job.used.elapsed?),
    };
    Some((round_time(run.scale_elapsed()?.times(1.25)), reason))
}
