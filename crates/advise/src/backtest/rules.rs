//! The baseline rules that the estimator is compared with.

use std::borrow::Cow;
use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use jobsize_model::{Resource, Run, Submission, compute_name_stem};

/// Requests `factor` times the maximum required amount of one user's runs with the same name stem, within
/// `window_seconds` if set.
pub(super) struct MaxUsageSizer<'a> {
    resource: Resource,
    window_seconds: Option<i64>,
    factor: f64,
    peaks: FxHashMap<Cow<'a, str>, Peaks>,
}

/// A monotonic queue of end times and required amounts, with the maximum first.
type Peaks = VecDeque<(i64, u64)>;

impl MaxUsageSizer<'_> {
    pub fn new(resource: Resource, window_seconds: Option<i64>, factor: f64) -> Self {
        Self { resource, window_seconds, factor, peaks: FxHashMap::default() }
    }
}

impl<'a> MaxUsageSizer<'a> {
    pub fn learn(&mut self, run: &Run<'a>) {
        let Some(required) = run.get_required_amount(self.resource) else { return };
        let peaks = self.peaks.entry(compute_name_stem(run.job.name)).or_default();
        while peaks.pop_back_if(|(_, peak)| *peak <= required).is_some() {}
        peaks.push_back((run.ended, required));
    }

    pub fn compute_amount(&mut self, job: &Submission<'a>) -> Option<u64> {
        let peaks = self.peaks.get_mut(&compute_name_stem(job.name))?;
        let window_start =
            self.window_seconds.map_or(i64::MIN, |window_seconds| job.submitted.saturating_sub(window_seconds));
        while peaks.pop_front_if(|(ended, _)| *ended < window_start).is_some() {}
        peaks.front().map(|&(_, peak)| self.resource.round_up(peak as f64 * self.factor))
    }
}
