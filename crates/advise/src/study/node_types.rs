//! Tests whether one node type is significantly faster, and whether the saving exceeds the additional queue wait.

use jobsize_core::{Finding, Seconds};
use statrs::distribution::{ContinuousCDF, StudentsT};

use super::report::{Estimate, Point, Report, Sample};

/// A constraint reduces the eligible nodes, so it must save at least this fraction of the run time.
const MIN_TIME_SAVING_FRACTION: f64 = 0.1;
/// Lower bound on the standard deviation, since two runs can have equal times by chance.
const MIN_LOG_STD_DEV: f64 = 0.01;

/// Statistics of the log run times on one node type.
struct LogTimeStats {
    mean: f64,
    variance_of_mean: f64,
    degrees_of_freedom: f64,
}

impl LogTimeStats {
    fn from_samples(point: &Point, samples: &[Sample]) -> Option<Self> {
        let log_times: Vec<f64> = samples
            .iter()
            .filter(|sample| sample.value == point.value)
            .filter_map(Sample::get_relative_duration)
            .map(f64::ln)
            .collect();
        let count = log_times.len() as f64;
        let mean = log_times.iter().sum::<f64>() / count;
        let variance = log_times.iter().map(|log_time| (log_time - mean).powi(2)).sum::<f64>() / (count - 1.0);
        (log_times.len() > 1).then(|| Self {
            mean,
            variance_of_mean: variance.max(MIN_LOG_STD_DEV.powi(2)) / count,
            degrees_of_freedom: count - 1.0,
        })
    }

    /// Returns the ratio of this type's time to that of `other`, with Welch's 90% interval.
    fn estimate_time_ratio(&self, other: &Self) -> Option<Estimate> {
        let variance = self.variance_of_mean + other.variance_of_mean;
        let degrees_of_freedom = variance.powi(2)
            / [self, other].iter().map(|s| s.variance_of_mean.powi(2) / s.degrees_of_freedom).sum::<f64>();
        let margin = StudentsT::new(0.0, 1.0, degrees_of_freedom).ok()?.inverse_cdf(0.95) * variance.sqrt();
        let mean_difference = self.mean - other.mean;
        Some(Estimate {
            value: mean_difference.exp(),
            low: (mean_difference - margin).exp(),
            high: (mean_difference + margin).exp(),
        })
    }
}

pub(super) fn recommend_node_type(report: &mut Report, samples: &[Sample]) {
    let mut by_speed: Vec<&Point> = report.aggregate_points.iter().collect();
    by_speed.sort_by(|a, b| b.speedup.total_cmp(&a.speedup));
    let (best, worst) = (by_speed[0], by_speed[by_speed.len() - 1]);
    let Some(ratio) = LogTimeStats::from_samples(best, samples)
        .zip(LogTimeStats::from_samples(worst, samples))
        .and_then(|(best, worst)| best.estimate_time_ratio(&worst))
    else {
        report.reason = "one run of a type can't tell a real difference from noise".to_owned();
        report.findings.push(
            Finding::new_note("no-replicates", "A type has only one run.").with_help("Run the study with --repeat 3."),
        );
        return;
    };
    let format_change = |ratio: f64| format!("{:+}%", ((ratio - 1.0) * 100.0).round() as i64);
    let difference = format!(
        "against {}, the time on {} is {} (90% interval {} to {})",
        worst.value,
        best.value,
        format_change(ratio.value),
        format_change(ratio.low),
        format_change(ratio.high)
    );
    let saved_seconds = best.seconds.zip(worst.seconds).map(|(best, worst)| worst - best);
    let min_wait = by_speed.iter().filter_map(|point| point.wait_seconds).reduce(f64::min);
    let extra_wait = best.wait_seconds.zip(min_wait).map(|(best_wait, baseline_wait)| best_wait - baseline_wait);
    let format_duration = |seconds: f64| Seconds(seconds as u64).format_duration();
    let (is_beneficial, conclusion) = match (saved_seconds, extra_wait) {
        _ if ratio.high >= 1.0 => (false, "which is inside the noise".to_owned()),
        _ if 1.0 - ratio.value < MIN_TIME_SAVING_FRACTION => (false, "too little to pay for a longer wait".to_owned()),
        (Some(saved_seconds), Some(wait)) if wait > saved_seconds => (
            false,
            format!("but it saved {} and waited {} longer", format_duration(saved_seconds), format_duration(wait)),
        ),
        (Some(saved_seconds), Some(wait)) => (
            true,
            format!(
                "which saves {} a run for {} more in the queue",
                format_duration(saved_seconds),
                format_duration(wait)
            ),
        ),
        (Some(saved_seconds), None) => {
            (true, format!("which pays unless the constraint adds over {} to the wait", format_duration(saved_seconds)))
        }
        _ => (true, "though a constraint may lengthen the wait".to_owned()),
    };
    report.recommended = is_beneficial.then(|| best.value.clone());
    report.reason = format!("{difference}, {conclusion}");
    report.time_ratio = Some(ratio);
}
