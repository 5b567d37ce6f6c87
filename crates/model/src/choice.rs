//! Chooses one job's amount: the rules that come first, then the forecast's optimum.

use crate::active::ActivePeers;
use crate::evidence::Evidence;
use crate::forecast::CostParameters;
use crate::history::{History, JobSignature, MatchGroup};
use crate::settings::{MIN_CONFIDENT_RUN_COUNT, Settings};
use crate::weighting::SizingTarget;
use crate::{MatchLevel, Reason, Resource, Submission};

const KILL_INCREASE_FACTOR: f64 = 1.5;
/// Schedulers allow a job to exceed its limit slightly.
const LIMIT_TOLERANCE_RATIO: f64 = 1.05;
/// Runs matched by name are not extrapolated to an input that exceeds their largest by more than this many octaves.
const MAX_INPUT_EXCESS_OCTAVES: f32 = 4.0;
/// Until runs have been observed for this multiple of the longest run time, a walltime is not reduced below
/// `EARLY_MIN_FRACTION` of the request.
const MIN_OBSERVATION_RATIO: f32 = 1.5;
const EARLY_MIN_FRACTION: f32 = 0.25;
/// A walltime is not reduced below this multiple of the time that a similar job has run so far.
const ACTIVE_TIME_FACTOR: f64 = 1.5;
/// The risk at which the penalties in `Settings` apply unscaled.
const REFERENCE_RISK: f64 = 0.02;

/// A job, and what is known when it is submitted.
pub(crate) struct Query<'a> {
    pub job: &'a Submission<'a>,
    pub signature: JobSignature,
    /// The number of the user's runs that have ended.
    pub known_count: usize,
    pub mean_reservation: f64,
    pub peers: ActivePeers,
    pub risk: f64,
}

/// Returns the amount and its reason. The amount exceeds the user's request only if the runs show that to be too small.
pub(crate) fn choose_amount(resource: Resource, history: &History, query: &Query) -> Option<(u64, Reason)> {
    let &Query { job, signature, known_count, .. } = query;
    let max_run_count = Settings::from_resource(resource).max_run_count;
    let groups: Vec<MatchGroup> = history.find_match_groups(signature, max_run_count, known_count).collect();
    let closest_group = *groups.first()?;
    let evidence = Evidence::from_group(
        closest_group,
        job.get_log_input().filter(|_| closest_group.match_level <= MatchLevel::NameStem),
    );
    let target = SizingTarget { resource, job, signature, evidence };
    match compute_increase_after_kill(&target, closest_group) {
        Some(amount) => Some((amount, Reason::Killed)),
        None => compute_amount(&target, &groups, query),
    }
}

/// Returns an amount above the limit at which this job's last run was killed, or `None` if its request already
/// exceeds that limit.
fn compute_increase_after_kill(target: &SizingTarget, closest_group: MatchGroup) -> Option<u64> {
    let request = target.job.get_request(target.resource);
    let last = closest_group
        .runs
        .last()
        .filter(|last| last.killed && closest_group.match_level == MatchLevel::NameAndRequest)?;
    // A job that times out repeatedly runs to its limit intentionally, and resumes from a checkpoint.
    let is_intentional_timeout = target.resource == Resource::Walltime && target.evidence.kill_count > 1;
    let too_small = !is_intentional_timeout && request.is_none_or(|request| request <= last.required);
    too_small.then(|| target.resource.round_up(last.required as f64 * KILL_INCREASE_FACTOR))
}

/// Returns the reason that the runs in `closest_group` do not justify reducing `request`, if any.
fn find_no_reduction_reason(target: &SizingTarget, closest_group: MatchGroup, request: u64) -> Option<Reason> {
    let find_same_name_run =
        || closest_group.runs.iter().rfind(|past_run| past_run.signature.name == target.signature.name);
    let last_request = || find_same_name_run().or(closest_group.runs.last())?.request;
    if target.evidence.finished_count == 0 {
        Some(Reason::NoneFinished)
    } else if target.evidence.growth.input_excess > MAX_INPUT_EXCESS_OCTAVES {
        Some(Reason::LargerInput)
    } else if closest_group.match_level == MatchLevel::NameStem && last_request() > Some(request) {
        Some(Reason::ReductionUntested)
    } else {
        None
    }
}

/// Returns the minimum fraction of the request, to correct for survivorship bias: of recently submitted jobs, only the
/// short ones can have ended.
fn compute_survivorship_floor(target: &SizingTarget, closest_group: MatchGroup) -> f32 {
    let observed_seconds =
        closest_group.runs.first().map_or(0, |oldest| target.job.submitted.saturating_sub(oldest.submitted));
    let is_observation_short = (observed_seconds as f32) < MIN_OBSERVATION_RATIO * target.evidence.max_required as f32;
    if is_observation_short && target.resource == Resource::Walltime { EARLY_MIN_FRACTION } else { 0.0 }
}

fn compute_amount(target: &SizingTarget, groups: &[MatchGroup], query: &Query) -> Option<(u64, Reason)> {
    let &Query { mean_reservation, peers, .. } = query;
    let request = target.job.get_request(target.resource);
    let (settings, evidence, closest_group) = (Settings::from_resource(target.resource), &target.evidence, groups[0]);
    // The jobs of a burst share one fate, and those that are still running are not in the evidence.
    let risk = query.risk / (1.0 + peers.count as f64 / evidence.run_count as f64).powf(settings.burst_exponent);
    let growth = evidence.growth.slope * evidence.growth.input_excess + target.compute_assumed_growth();
    let max_required = evidence.max_required as f64 * f64::from(growth).exp2();
    let is_exceeded = |request: u64| match closest_group.match_level {
        MatchLevel::NameAndRequest => evidence.max_required as f64 > request as f64 * LIMIT_TOLERANCE_RATIO,
        _ => false,
    };
    let cap = request.filter(|&request| !is_exceeded(request));
    if let Some(unchanged) = cap.and_then(|cap| Some((cap, find_no_reduction_reason(target, closest_group, cap)?))) {
        return Some(unchanged);
    }
    let has_few_runs = evidence.finished_count < MIN_CONFIDENT_RUN_COUNT;
    if request.is_none() && has_few_runs {
        return None;
    }

    let with_headroom = max_required * f64::from(1.0 + settings.headroom / evidence.finished_count.max(1) as f32);
    let upper_bound = match cap {
        Some(requested) => requested as f64,
        // The maximum of n runs is exceeded with probability 1 / (n + 1). Extrapolate into the tail for the remaining
        // risk.
        None => {
            let tail_distance = (1.0 / (risk * (evidence.run_count + 1) as f64)).ln().max(0.0);
            with_headroom * (f64::from(evidence.scatter) * tail_distance / 2.0).exp2()
        }
    };
    let (forecast, reservation_factor) = target.build_forecast(groups, upper_bound);
    let relative_size = (upper_bound * f64::from(reservation_factor) / mean_reservation) as f32;
    let risk_ratio = REFERENCE_RISK / risk;
    // Penalties never decrease faster than the risk increases, or the kill rate would exceed the risk.
    let penalty_scale = risk_ratio.powf(settings.penalty_exponent).max(risk_ratio.min(1.0)) as f32;
    let active_floor = match target.resource {
        Resource::Walltime if closest_group.match_level == MatchLevel::NameAndRequest => {
            ACTIVE_TIME_FACTOR * peers.max_elapsed_seconds as f64
        }
        // The estimate rests on other requests, so their running jobs bear on it too.
        Resource::Walltime => ACTIVE_TIME_FACTOR * peers.max_stem_elapsed_seconds as f64,
        Resource::Memory => 0.0,
    };
    let fraction = forecast.find_optimal_fraction(CostParameters {
        kill_penalty: penalty_scale * settings.kill_penalty / relative_size,
        lost_work_penalty: penalty_scale * settings.lost_work_penalty,
        max_kill_probability: risk as f32
            * settings.max_risk_multiplier
            * relative_size.sqrt().min(settings.max_size_factor),
        min_fraction: if has_few_runs { (with_headroom / upper_bound) as f32 } else { 0.0 }
            .max(compute_survivorship_floor(target, closest_group))
            .max((active_floor / upper_bound) as f32),
    });
    let amount = target.resource.round_up(upper_bound * fraction);
    Some(match cap {
        Some(cap) if amount >= cap || fraction == 1.0 => (cap, Reason::NoSafeReduction),
        _ => (amount, Reason::Sized),
    })
}
