//! Models time or memory as a function of problem size: amount = startup + coefficient × size^exponent.
//!
//! A few small trials fit many such curves, which diverge at full size. Each curve on a grid is therefore weighted by
//! its posterior probability, and the estimate and its interval are quantiles over all of them.

use serde::Serialize;

use super::report::Estimate;

/// (exponent, prior) pairs. Most workloads are linear. The remaining prior is uniform over `EXPONENT_GRID`.
const COMMON_EXPONENT_PRIORS: [(f64, f64); 4] = [(1.0, 0.4), (1.5, 0.05), (2.0, 0.12), (3.0, 0.05)];
const EXPONENT_GRID: (u32, f64, f64) = (128, 0.3, 3.5);
const STARTUP_STEP_COUNT: u32 = 200;
/// Typical relative run-to-run variation, weighted as two observations in addition to the trials' residuals.
const PRIOR_NOISE: f64 = 0.02;
const PRIOR_NOISE_WEIGHT: f64 = 2.0;
/// Half-width of the 90% interval for cache and file system effects, per doubling of size beyond the largest trial.
const UNCERTAINTY_PER_DOUBLING: f64 = 0.05;

/// The most probable curve.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct GrowthCurve {
    pub start_up: f64,
    #[serde(rename = "power")]
    pub exponent: f64,
}

struct CurveCandidate {
    curve: GrowthCurve,
    log_weight: f64,
    squared_error: f64,
    log_prediction: f64,
}

/// Predicts the amount at `size`. `measurements` must contain positive (size, amount) pairs at two or more sizes.
pub(super) fn predict_growth(measurements: &[(f64, f64)], size: f64) -> (Estimate, GrowthCurve) {
    let (count, low, high) = EXPONENT_GRID;
    let grid_prior = (1.0 - COMMON_EXPONENT_PRIORS.iter().map(|(_, prior)| prior).sum::<f64>()) / f64::from(count);
    let grid_exponents = (0..count).map(|step| (low + (high - low) * f64::from(step) / f64::from(count), grid_prior));
    let iter_sizes = || measurements.iter().map(|&(size, _)| size);
    let (min_size, max_size) = (iter_sizes().fold(f64::MAX, f64::min), iter_sizes().fold(0.0, f64::max));
    let degrees_of_freedom = measurements.len() as f64 - 1.0 + PRIOR_NOISE_WEIGHT;
    let mut candidates = Vec::new();
    for (exponent, prior) in COMMON_EXPONENT_PRIORS.into_iter().chain(grid_exponents) {
        let scaled: Vec<(f64, f64)> =
            measurements.iter().map(|&(size, amount)| ((size / min_size).powf(exponent), amount.ln())).collect();
        for step in 0..=STARTUP_STEP_COUNT {
            // The fraction of the smallest trial that is startup cost.
            let fraction = f64::from(step) / f64::from(STARTUP_STEP_COUNT);
            let evaluate_log_curve = |scaled: f64| (fraction + (1.0 - fraction) * scaled).ln();
            let (sum, squares) = scaled
                .iter()
                .map(|&(scaled, amount)| amount - evaluate_log_curve(scaled))
                .fold((0.0, 0.0), |(s, q), residual| (s + residual, q + residual * residual));
            let scale = sum / measurements.len() as f64;
            let squared_error = (squares - sum * scale).max(0.0) + PRIOR_NOISE_WEIGHT * PRIOR_NOISE.powi(2);
            candidates.push(CurveCandidate {
                curve: GrowthCurve { start_up: fraction * scale.exp(), exponent },
                log_weight: prior.ln() - degrees_of_freedom / 2.0 * squared_error.ln(),
                squared_error,
                log_prediction: scale + evaluate_log_curve((size / min_size).powf(exponent)),
            });
        }
    }
    candidates.sort_by(|a, b| a.log_prediction.total_cmp(&b.log_prediction));
    let best = candidates.iter().max_by(|a, b| a.log_weight.total_cmp(&b.log_weight)).unwrap_or(&candidates[0]);
    let cumulative: Vec<f64> = candidates
        .iter()
        .scan(0.0, |sum, candidate| {
            *sum += (candidate.log_weight - best.log_weight).exp();
            Some(*sum)
        })
        .collect();
    let get_quantile = |fraction: f64| {
        candidates[cumulative.partition_point(|&sum| sum < fraction * cumulative[cumulative.len() - 1])].log_prediction
    };
    let noise = 1.645 * (best.squared_error / (degrees_of_freedom - 2.0).max(1.0)).sqrt();
    let uncertainty = noise.hypot(UNCERTAINTY_PER_DOUBLING * (size / max_size).log2().max(0.0));
    let median = get_quantile(0.5);
    let (lower_margin, upper_margin) =
        (uncertainty.hypot(median - get_quantile(0.05)), uncertainty.hypot(get_quantile(0.95) - median));
    (
        Estimate { value: median.exp(), low: (median - lower_margin).exp(), high: (median + upper_margin).exp() },
        best.curve,
    )
}
