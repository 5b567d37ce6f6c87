//! Determines whether two records describe the same run.

use crate::job::Caveat;
use crate::usage::Source;
use crate::{Job, State, Text};

/// The maximum difference between the scheduler's timestamps and those of a node's clock or a job's epilogue.
const CLOCK_TOLERANCE_SECONDS: i64 = 120;

/// A job ID, normalized to be independent of the scheduler's syntax. It sorts by number.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobKey {
    number: Option<u64>,
    part_index: Option<u64>,
    /// The ID without its server name, if `number` and `part_index` do not identify the job.
    fallback_id: Text,
}

impl JobKey {
    pub fn from_job(job: &Job) -> Self {
        let number = job.get_number().parse().ok();
        let part_index = job.get_array_index().or_else(|| job.get_component_index().map(|component| component as u64));
        let short_id = &job.id[..job.id.bytes().position(|byte| byte == b'.').unwrap_or(job.id.len())];
        let fallback_id = match (number, part_index) {
            (None, _) => job.id.as_str().into(),
            (_, None) if short_id != job.get_number() => short_id.into(),
            _ => Text::default(),
        };
        Self { number, part_index, fallback_id }
    }
}

pub fn is_same_run(a: &Job, b: &Job) -> bool {
    if a.id.is_empty() { a == b } else { JobKey::from_job(a) == JobKey::from_job(b) && can_be_same_run(a, b) }
}

/// Like [`is_same_run`], for records whose timestamps are in one time zone.
pub(super) fn is_same_run_in_one_zone(a: &Job, b: &Job) -> bool {
    is_same_run(a, b) && has_compatible_times(a, b)
}

/// Returns whether `a` and `b` can describe the same run, ignoring their IDs.
pub(super) fn can_be_same_run(a: &Job, b: &Job) -> bool {
    has_same_user_and_cluster(a, b) && (has_compatible_times(a, b) || has_time_zone_offset(a, b))
}

/// Returns whether `a` and `b` have the same user and cluster. Empty fields match any value.
pub(super) fn has_same_user_and_cluster(a: &Job, b: &Job) -> bool {
    let is_compatible = |a: &str, b: &str| a.is_empty() || b.is_empty() || a.eq_ignore_ascii_case(b);
    a.dialect.is_same_family(b.dialect)
        && is_compatible(strip_domain(&a.cluster), strip_domain(&b.cluster))
        && is_compatible(a.id.get_server().unwrap_or_default(), b.id.get_server().unwrap_or_default())
        && is_compatible(&a.user, &b.user)
}

fn strip_domain(name: &str) -> &str {
    name.split('.').next().unwrap_or_default()
}

fn has_compatible_times(a: &Job, b: &Job) -> bool {
    let gap = |first: &Job, second: &Job| Some(second.started.or(second.submitted)?.saturating_sub(first.ended?));
    let gap = gap(a, b).max(gap(b, a));
    match (a.submitted, b.submitted) {
        (Some(first), Some(second)) if first != second => false,
        // PBS preserves the submit time across attempts.
        (Some(_), Some(_)) => {
            let starts_differ = a.started.zip(b.started).is_some_and(|(first, second)| first != second);
            let requeued = a.state == State::Requeued || b.state == State::Requeued;
            !starts_differ || gap < Some(if requeued { 0 } else { CLOCK_TOLERANCE_SECONDS })
        }
        _ => gap.map_or_else(|| has_compatible_durations(a, b), |gap| gap <= CLOCK_TOLERANCE_SECONDS),
    }
}

/// Compares the elapsed times of two finished runs that have no timestamps. Recordings are exempt, because they may be
/// partial.
fn has_compatible_durations(a: &Job, b: &Job) -> bool {
    let get_total_elapsed = |job: &Job| {
        let recorded = job.used.cpu.is_some_and(|cpu| cpu.source >= Source::Sampled);
        job.used.elapsed.filter(|_| job.state.has_ended() && !recorded)
    };
    let (Some(first), Some(second)) = (get_total_elapsed(a), get_total_elapsed(b)) else { return true };
    let same_attempt = (a.state == State::Requeued) == (b.state == State::Requeued);
    same_attempt && first.0.abs_diff(second.0) <= 5 * CLOCK_TOLERANCE_SECONDS as u64
}

/// Returns whether the timestamps of `a` and `b` differ by a constant multiple of 15 minutes. A dump has no UTC
/// offsets, so this occurs if it was made in another time zone.
fn has_time_zone_offset(a: &Job, b: &Job) -> bool {
    let shift = |time: fn(&Job) -> Option<i64>| Some(time(a)?.abs_diff(time(b)?));
    let shifts = [shift(|job| job.submitted), shift(|job| job.started), shift(|job| job.ended)];
    let Some(first) = shifts.into_iter().flatten().next() else { return false };
    let is_snapshot = |job: &Job| !job.state.has_ended() || job.has_caveat(Caveat::SavedByJob);
    let peaks = a.used.get_peak_memory().zip(b.used.get_peak_memory());
    // sacct rounds memory when it prints units.
    let has_same_peak = peaks.is_none_or(|(first, second)| first.max(second) <= first.min(second).times(1.01));
    let is_match =
        has_same_peak && a.used.elapsed == b.used.elapsed && a.state == b.state && a.state != State::Requeued;
    let is_match = is_match || (is_snapshot(a) || is_snapshot(b)) && shifts.iter().flatten().count() > 1 && first > 0;
    is_match && first % 900 == 0 && first <= 26 * 3600 && shifts.into_iter().flatten().all(|shift| shift == first)
}
