//! Aggregate statistics of the runs at one match level.

use crate::history::{MatchGroup, PastRun};

/// Shrinks the slope of required amount on input size towards zero when the input sizes have low variance.
const SLOPE_REGULARIZATION: f32 = 0.04;
const MAX_SLOPE: f32 = 1.5;
/// Scatter is averaged over up to this many pairs of consecutive runs, plus one prior pair.
const MAX_SCATTER_PAIR_COUNT: usize = 32;
const PRIOR_SCATTER_OCTAVES: f32 = 0.5;
const MAX_SCATTER_OCTAVES: f32 = 2.0;

/// The dependence of the required amount on input size, near a job's input size.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Growth {
    /// Octaves of required amount per octave of input size.
    pub slope: f32,
    /// From 0, if the runs determine the slope, to 1, if all had the same input size.
    pub uncertainty: f32,
    /// Octaves by which the job's input size exceeds the maximum of the runs.
    pub input_excess: f32,
}

impl Growth {
    /// Fits `runs` by weighted least squares in octaves. Runs with an input size near `log_input` have the highest
    /// weight.
    pub fn fit_slope(runs: &[PastRun], log_input: Option<f32>) -> Self {
        let (Some(log_input), Some(origin)) = (log_input, runs.first()) else { return Self::default() };
        let (mut total_weight, mut x, mut y, mut xx, mut xy, mut max_dx) = (0.0, 0.0, 0.0, 0.0, 0.0, f32::MIN);
        for past_run in runs {
            let Some(input) = past_run.log_input else { continue };
            let (dx, dy) = (input - log_input, past_run.log_required - origin.log_required);
            let weight = 1.0 / (1.0 + dx * dx);
            (total_weight, x, y) = (total_weight + weight, x + weight * dx, y + weight * dy);
            (xx, xy, max_dx) = (xx + weight * dx * dx, xy + weight * dx * dy, max_dx.max(dx));
        }
        if total_weight == 0.0 {
            return Self::default();
        }
        let variance = (xx - x * x / total_weight).max(0.0) + SLOPE_REGULARIZATION;
        let slope = ((xy - x * y / total_weight) / variance).clamp(0.0, MAX_SLOPE);
        Self { slope, uncertainty: SLOPE_REGULARIZATION / variance, input_excess: (-max_dx).max(0.0) }
    }
}

/// A summary of the closest match group, which sets the bounds on a request.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Evidence {
    pub run_count: usize,
    pub finished_count: usize,
    pub kill_count: usize,
    pub max_required: u64,
    pub growth: Growth,
    /// The mean change in required amount between consecutive runs that input size does not explain, in octaves.
    pub scatter: f32,
    /// The same, between the maxima of consecutive bursts of several runs. The runs of one burst agree far better.
    pub burst_scatter: f32,
}

impl Evidence {
    pub fn from_group(MatchGroup { runs, .. }: MatchGroup, log_input: Option<f32>) -> Self {
        let growth = Growth::fit_slope(runs, log_input);
        let pairs = runs.windows(2).rev().take(MAX_SCATTER_PAIR_COUNT);
        let pair_count = pairs.len() + 1;
        let changes = pairs.map(|pair| {
            let explained = pair[1].log_input.zip(pair[0].log_input).map_or(0.0, |(new, old)| new - old) * growth.slope;
            (pair[1].log_required - pair[0].log_required - explained).abs().min(MAX_SCATTER_OCTAVES)
        });
        Self {
            run_count: runs.len(),
            finished_count: runs.iter().filter(|past_run| past_run.finished).count(),
            kill_count: runs.iter().filter(|past_run| past_run.killed).count(),
            max_required: runs.iter().map(|past_run| past_run.required).max().unwrap_or(0),
            growth,
            scatter: (PRIOR_SCATTER_OCTAVES + changes.sum::<f32>()) / pair_count as f32,
            burst_scatter: compute_burst_scatter(runs, growth.slope),
        }
    }
}

fn compute_burst_scatter(runs: &[PastRun], slope: f32) -> f32 {
    let get_residual = |past_run: &PastRun| past_run.log_required - slope * past_run.log_input.unwrap_or(0.0);
    let bursts = runs.chunk_by(|a, b| a.burst_index == b.burst_index).filter(|burst| burst.len() > 1);
    let maxima: Vec<f32> = bursts.map(|burst| burst.iter().map(get_residual).fold(f32::MIN, f32::max)).collect();
    let changes = maxima.windows(2).map(|pair| (pair[1] - pair[0]).abs().min(MAX_SCATTER_OCTAVES));
    changes.sum::<f32>() / maxima.len().max(1) as f32
}
