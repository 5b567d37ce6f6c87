//! Strong scaling: the same workload on more CPUs, tasks, nodes or GPUs.

use jobsize_core::Finding;

use super::axis::AxisValue;
use super::report::{Estimate, Point, Report, ReportOptions};
use crate::summary::format_percent;

/// Amdahl's law omits communication, which multiplies the time by about this factor per doubling beyond the measured
/// counts.
const OVERHEAD_PER_DOUBLING: f64 = 1.04;
/// Half-width of the 90% interval of log time, per doubling outside the measured counts. `MIN_UNCERTAINTY` applies
/// between them.
const UNCERTAINTY_PER_DOUBLING: f64 = 0.27;
const MIN_UNCERTAINTY: f64 = 0.05;
/// Residuals of a fit to few points underestimate the prediction error, so their weight exceeds the normal quantile
/// 1.645.
const RESIDUAL_WEIGHT: f64 = 2.5;
/// Multipliers for the lower and upper margins. Programs scale worse than predicted more often than better.
const INTERVAL_SKEW: (f64, f64) = (1.0, 1.2);

/// Recommends the largest point that meets `options.target_efficiency`, or the cheapest that meets `options.deadline`.
pub(super) fn recommend_count(report: &mut Report, options: &ReportOptions) {
    let (axis, points) = (report.axis, &report.aggregate_points);
    let first = &points[0];
    let (chosen, reason): (Option<&Point>, String) = if let Some(deadline) = options.deadline {
        let within_deadline =
            points.iter().filter(|point| point.max_seconds.is_some_and(|seconds| seconds <= deadline.0 as f64));
        match within_deadline.min_by(|a, b| a.cost.total_cmp(&b.cost)) {
            Some(point) => (Some(point), format!("the cheapest point that ends within {}", deadline.format_duration())),
            None => (None, format!("no measured point ends within {}", deadline.format_duration())),
        }
    } else {
        let meets_target = |point: &&Point| point.efficiency >= options.target_efficiency - 1e-9;
        let is_faster_than_smaller =
            |point: &&Point| points.iter().all(|other| other.value >= point.value || other.speedup < point.speedup);
        let best = points.iter().filter(meets_target).rfind(is_faster_than_smaller).unwrap_or(first);
        let reason = match points.iter().find(|point| point.value > best.value) {
            Some(next) => format!(
                "going on to {} is {:.2} times as fast for {:.2} times the cost ({} efficient; the target is {})",
                axis.format_value(&next.value),
                next.speedup / best.speedup,
                next.cost / best.cost,
                format_percent(next.efficiency),
                format_percent(options.target_efficiency),
            ),
            None => format!("it is still {} efficient, so more may pay too", format_percent(best.efficiency)),
        };
        (Some(best), reason)
    };
    report.recommended = chosen.map(|point| point.value.clone());
    report.reason = reason;
    if let Some(point) = points.iter().find(|point| point.efficiency > 1.25) {
        let message = format!("{} is far more than proportionally faster.", axis.format_value(&point.value));
        report
            .findings
            .push(Finding::new_note("superlinear", message).with_help("Check that every trial did the same work."));
    }
}

/// Predicts the time at `count` from (count, seconds) `measurements` in ascending order of count.
pub(super) fn predict_time(measurements: &[(f64, f64)], count: f64) -> Estimate {
    // Extra resources can be left idle, so an increase in time is noise or a regression that Amdahl's law cannot model.
    let running_min = measurements.iter().scan(f64::MAX, |best, &(count, seconds)| {
        *best = best.min(seconds);
        Some((count, *best))
    });
    let (serial, parallel) = fit_amdahl(&running_min.collect::<Vec<_>>());
    let evaluate_amdahl = |count: f64| serial + parallel / count;
    let (min_count, (max_count, last_time)) = (measurements[0].0, measurements[measurements.len() - 1]);
    let doublings_above = (count / max_count).log2().max(0.0);
    let doublings_outside = doublings_above.max((min_count / count).log2());
    let mean_squared_residual =
        measurements.iter().map(|&(count, seconds)| (seconds / evaluate_amdahl(count)).ln().powi(2)).sum::<f64>()
            / measurements.len() as f64;
    let uncertainty = (MIN_UNCERTAINTY.powi(2)
        + RESIDUAL_WEIGHT.powi(2) * mean_squared_residual
        + (UNCERTAINTY_PER_DOUBLING * doublings_outside).powi(2))
    .sqrt();
    let value = evaluate_amdahl(count) * OVERHEAD_PER_DOUBLING.powf(doublings_above);
    let has_regressed = doublings_above > 0.0 && measurements.iter().any(|&(_, seconds)| seconds < last_time);
    let high = if has_regressed { value.max(last_time) } else { value } * (INTERVAL_SKEW.1 * uncertainty).exp();
    Estimate { value, low: value / (INTERVAL_SKEW.0 * uncertainty).exp(), high }
}

/// Fits seconds = serial + parallel / count by minimizing relative error, with both terms non-negative.
fn fit_amdahl(points: &[(f64, f64)]) -> (f64, f64) {
    let sum_terms = |term: fn(f64, f64) -> f64| points.iter().map(|&(n, t)| term(1.0 / t, 1.0 / (n * t))).sum::<f64>();
    let (uu, uv, vv, u, v) = (
        sum_terms(|u, _| u * u),
        sum_terms(|u, v| u * v),
        sum_terms(|_, v| v * v),
        sum_terms(|u, _| u),
        sum_terms(|_, v| v),
    );
    let determinant = uu * vv - uv * uv;
    match ((u * vv - v * uv) / determinant, (uu * v - uv * u) / determinant) {
        (serial, parallel) if serial >= 0.0 && parallel >= 0.0 => (serial, parallel),
        (serial, _) if serial < 0.0 => (0.0, v / vv),
        _ => (u / uu, 0.0),
    }
}

/// Recommends the fastest split, which is also the cheapest when every point has the same CPU count.
pub(super) fn recommend_split(report: &mut Report) {
    let threads =
        |point: &Point| point.value.parse_split().map(|(ranks, threads)| f64::from(ranks) * f64::from(threads));
    let base_count = threads(&report.aggregate_points[0]);
    for point in &mut report.aggregate_points {
        point.cost = threads(point).zip(base_count).map_or(1.0, |(thread_count, base_count)| thread_count / base_count)
            / point.speedup;
        point.efficiency = 1.0 / point.cost;
    }
    let best = report.aggregate_points.iter().max_by(|a, b| a.speedup.total_cmp(&b.speedup));
    let min_speedup = report.aggregate_points.iter().map(|point| point.speedup).fold(f64::MAX, f64::min);
    report.recommended = best.map(|point| AxisValue::clone(&point.value));
    report.reason =
        format!("the fastest, by {:.2} times over the slowest", best.map_or(1.0, |best| best.speedup / min_speedup));
}
