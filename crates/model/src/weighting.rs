//! Builds a forecast from matching runs by computing the weight, centre and width of each.

use crate::evidence::{Evidence, Growth};
use crate::forecast::Forecast;
use crate::history::{JobSignature, MatchGroup, PastRun, to_octaves};
use crate::settings::Settings;
use crate::{MatchLevel, Resource, Submission};

/// A run that failed or was cancelled may have ended before its peak usage.
const UNFINISHED_WEIGHT: f32 = 0.5;
/// A killed run is assumed to require this many octaves more than its limit.
const KILL_SHORTFALL_OCTAVES: f32 = 1.0;
/// Input sizes within this many octaves are treated as equal.
const INPUT_TOLERANCE_OCTAVES: f32 = 0.005;
/// Runs submitted this many seconds apart are independent.
const INDEPENDENCE_GAP_SECONDS: u64 = 86_400;
/// The log2 of the run time (2^11 s, or 34 minutes) at which the widths in `Settings` apply unscaled.
const LOG_TYPICAL_SECONDS: f32 = 11.0;

/// Scales the scatter between bursts, since one wrong estimate kills all the jobs of a burst.
const BURST_SCATTER_FACTOR: f32 = 2.0;

/// The job being sized, with its signature and the evidence from the history.
#[derive(Debug, Clone, Copy)]
pub(crate) struct SizingTarget<'a> {
    pub resource: Resource,
    pub job: &'a Submission<'a>,
    pub signature: JobSignature,
    pub evidence: Evidence,
}

impl SizingTarget<'_> {
    /// Returns the octaves to add to every required amount, in addition to the fitted slope, for an input larger than
    /// any observed.
    /// Growth that the runs do not determine is assumed to be proportional, except for the memory of runs matched by
    /// name.
    pub fn compute_assumed_growth(&self) -> f32 {
        let Growth { uncertainty, input_excess, .. } = self.evidence.growth;
        if self.resource == Resource::Walltime { uncertainty * input_excess } else { 0.0 }
    }

    /// Returns the forecast relative to `upper_bound`, and the job's expected reservation factor: seconds for memory,
    /// cores for walltime.
    pub fn build_forecast(&self, levels: &[MatchGroup], upper_bound: f64) -> (Forecast, f32) {
        let settings = Settings::from_resource(self.resource);
        let mut forecast = Forecast::new(settings.steps_per_octave);
        let (log_request, log_input) = (self.job.get_request(self.resource).map(to_octaves), self.job.get_log_input());
        let origin = (upper_bound as f32).log2() - self.compute_assumed_growth();
        let (exact_width, partial_width) =
            (self.compute_log_width(settings.exact_width), self.compute_log_width(settings.partial_width));
        let (mut total_weight, mut reservation_factor) = (0.0, 0.0);
        for (index, level) in levels.iter().enumerate() {
            let log_input = log_input.filter(|_| level.match_level <= MatchLevel::NameStem);
            let slope = if index == 0 { self.evidence.growth } else { Growth::fit_slope(level.runs, log_input) }.slope;
            let log_width = if level.match_level == MatchLevel::NameAndRequest { exact_width } else { partial_width };
            for (run_index, past_run) in level.runs.iter().enumerate() {
                if self.get_match_level(past_run) != level.match_level {
                    continue;
                }
                let request_delta =
                    log_request.zip(past_run.log_request).map_or(0.0, |(current, previous)| current - previous);
                let input_delta = log_input.zip(past_run.log_input).map(|(current, previous)| current - previous);
                let weight = self.compute_match_weight(past_run, request_delta, input_delta)
                    * self.compute_order_weight(level.runs, run_index);
                // A larger request suggests a larger workload. A smaller one is ignored, because it may result from
                // earlier advice.
                let shift = request_delta.max(0.0) + slope * input_delta.unwrap_or(0.0);
                let centre = past_run.log_required + shift + if past_run.killed { KILL_SHORTFALL_OCTAVES } else { 0.0 };
                forecast.add_kernel(weight, centre - origin, log_width + self.compute_short_run_widening(past_run));
                (total_weight, reservation_factor) =
                    (total_weight + weight, reservation_factor + weight * past_run.reservation_factor);
            }
        }
        forecast.add_kernel(settings.request_weight, 0.0, -5.0);
        match self.resource {
            // Holds the first reductions above 50%, so that one doubling restores the user's request.
            Resource::Memory => {
                forecast.add_kernel(settings.outlier_weight / (self.evidence.run_count as f32).sqrt(), -1.1, -4.0);
                (forecast, reservation_factor / total_weight)
            }
            Resource::Walltime => {
                forecast.add_kernel(settings.outlier_weight, 0.0, 1.0);
                (forecast, self.job.cpus.unwrap_or(1).max(1) as f32)
            }
        }
    }

    fn get_match_level(&self, past_run: &PastRun) -> MatchLevel {
        let same_shape = past_run.signature.shape == self.signature.shape;
        match (self.has_same_stem(past_run), same_shape) {
            (true, true) if past_run.signature.name == self.signature.name => MatchLevel::NameAndRequest,
            (true, _) => MatchLevel::NameStem,
            (false, true) => MatchLevel::Request,
            (false, false) => MatchLevel::User,
        }
    }

    fn has_same_stem(&self, past_run: &PastRun) -> bool {
        self.signature.stem.is_some() && past_run.signature.stem == self.signature.stem
    }

    fn compute_match_weight(&self, past_run: &PastRun, request_delta: f32, input_delta: Option<f32>) -> f32 {
        let settings = Settings::from_resource(self.resource);
        let factor = |applies: bool, factor: f32| if applies { factor } else { 1.0 };
        let request_factor =
            if request_delta == 0.0 { 1.0 } else { (-settings.request_falloff * request_delta.abs()).exp2() };
        request_factor
            * factor(past_run.signature.shape == self.signature.shape, settings.same_shape_weight)
            * factor(
                self.signature.name.is_some() && past_run.signature.name == self.signature.name,
                settings.same_name_weight,
            )
            * factor(!past_run.finished && !past_run.killed, UNFINISHED_WEIGHT)
            / input_delta.map_or(1.0, |delta| delta.abs() + INPUT_TOLERANCE_OCTAVES)
    }

    /// Returns the weight of `runs[run_index]`. For memory, recent bursts and long runs have more weight. For walltime,
    /// recency is irrelevant, but jobs submitted in one burst are correlated and poorly predict the next burst.
    fn compute_order_weight(&self, runs: &[PastRun], run_index: usize) -> f32 {
        let past_run = &runs[run_index];
        match self.resource {
            Resource::Memory => {
                let later_burst_count = runs[runs.len() - 1].burst_index - past_run.burst_index;
                (past_run.reservation_factor / 1000.0).sqrt() / (later_burst_count + 1) as f32
            }
            Resource::Walltime if run_index == 0 => 1.0,
            Resource::Walltime => {
                let gap = past_run.submitted.abs_diff(runs[run_index - 1].submitted).min(INDEPENDENCE_GAP_SECONDS);
                ((gap as u32 + 1) as f32 / INDEPENDENCE_GAP_SECONDS as f32).sqrt().sqrt()
            }
        }
    }

    fn compute_log_width(&self, width: f32) -> f32 {
        match self.resource {
            Resource::Memory => {
                (width * self.evidence.scatter.max(BURST_SCATTER_FACTOR * self.evidence.burst_scatter)).log2()
            }
            Resource::Walltime => (width * self.evidence.scatter.sqrt()).log2(),
        }
    }

    /// Returns the log width to add for `past_run`, because short runs have a higher relative variance than long ones.
    fn compute_short_run_widening(&self, past_run: &PastRun) -> f32 {
        match self.resource {
            Resource::Memory => 0.0,
            Resource::Walltime => (LOG_TYPICAL_SECONDS - past_run.log_required) / 3.0,
        }
    }
}
