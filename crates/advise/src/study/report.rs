//! Aggregates measured trials into points, a recommendation and a prediction.

use jobsize_core::{Bytes, Finding, Seconds, Site};
use serde::{Deserialize, Serialize};

use super::axis::{Axis, AxisValue};
use super::growth::{self, GrowthCurve};
use super::{node_types, plausibility, scaling};

/// In a shorter trial, startup time masks the workload's scaling.
const SHORT_TRIAL_SECONDS: f64 = 300.0;
/// The maximum ratio of a predicted value to the largest trial that is still considered reliable.
const MAX_SIZE_EXTRAPOLATION: f64 = 10.0;
const MAX_COUNT_EXTRAPOLATION: f64 = 4.0;

/// One finished trial.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub value: AxisValue,
    pub seconds: Option<f64>,
    /// Throughput in work units per second. If set, it is compared instead of `seconds`.
    pub rate: Option<f64>,
    pub mem_bytes: Option<Bytes>,
    /// The trial's allocated CPUs.
    pub cpus: Option<u32>,
    pub gpus: Option<u32>,
    pub wait_seconds: Option<f64>,
    pub cpu_seconds: Option<f64>,
    pub placement: Option<Placement>,
}

/// The nodes and time range of a trial. Times are Unix seconds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    pub node_list: String,
    pub started: i64,
    pub ended: i64,
}

pub struct ReportOptions {
    /// Whether each `Sample::rate` is a cost, such as the time of a loop, so that the lowest is the fastest.
    pub lower_is_better: bool,
    /// The minimum parallel efficiency of a recommended point.
    pub target_efficiency: f64,
    pub deadline: Option<Seconds>,
    pub prediction_value: Option<f64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub axis: Axis,
    /// Whether rates were compared instead of times, in which case startup time may be excluded.
    #[serde(rename = "by_rate")]
    pub is_rate_based: bool,
    /// The trials contradict each other, so nothing is recommended or predicted.
    pub is_implausible: bool,
    #[serde(rename = "points")]
    pub aggregate_points: Vec<Point>,
    pub recommended: Option<AxisValue>,
    pub reason: String,
    pub predicted: Option<Prediction>,
    /// For node types: the ratio of the fastest type's time to the slowest type's.
    pub time_ratio: Option<Estimate>,
    pub findings: Vec<Finding>,
}

/// The trials at one value. Metrics are medians; `speedup`, `efficiency` and `cost` are relative to the first point.
#[derive(Clone, Debug, Serialize)]
pub struct Point {
    pub value: AxisValue,
    #[serde(rename = "runs")]
    pub run_count: usize,
    pub seconds: Option<f64>,
    #[serde(rename = "longest_seconds")]
    pub max_seconds: Option<f64>,
    pub rate: Option<f64>,
    pub speedup: f64,
    pub efficiency: f64,
    pub cost: f64,
    pub core_hours: Option<f64>,
    pub gpu_hours: Option<f64>,
    /// The maximum over the trials.
    pub mem_bytes: Option<Bytes>,
    pub wait_seconds: Option<f64>,
}

/// A point estimate with its 90% interval.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Estimate {
    pub value: f64,
    pub low: f64,
    pub high: f64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Prediction {
    pub value: AxisValue,
    pub seconds: f64,
    pub low: f64,
    pub high: f64,
    /// The time growth curve. This and `mem_bytes` are set only for `Axis::Size`.
    pub curve: Option<GrowthCurve>,
    pub mem_bytes: Option<Estimate>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ReportError {
    #[error("no trial has finished with a time")]
    NoTimedTrials,
    #[error("{0} needs times, and these trials have only rates")]
    MissingTimes(&'static str),
    #[error("--predict needs trials at two or more values")]
    TooFewPoints,
    #[error("{0} doesn't apply to a study of {1}")]
    UnsupportedAxis(&'static str, &'static str),
}

impl ReportOptions {
    pub fn new(site: &Site) -> Self {
        Self { lower_is_better: false, target_efficiency: site.get_target(), deadline: None, prediction_value: None }
    }
}

impl Sample {
    pub fn new(value: AxisValue) -> Self {
        let (seconds, rate, mem_bytes, cpus, gpus, wait_seconds, cpu_seconds, placement) = Default::default();
        Self { value, seconds, rate, mem_bytes, cpus, gpus, wait_seconds, cpu_seconds, placement }
    }

    /// Returns a value proportional to the time for a fixed workload: `1 / rate`, else `seconds`.
    pub(super) fn get_relative_duration(&self) -> Option<f64> {
        self.rate.map(f64::recip).or(self.seconds).filter(|duration| duration.is_finite() && *duration > 0.0)
    }
}

pub fn build_report(axis: Axis, samples: &[Sample], options: &ReportOptions) -> Result<Report, ReportError> {
    let is_rate_based = samples.iter().any(|sample| sample.rate.is_some());
    let is_usable =
        |sample: &&Sample| sample.get_relative_duration().is_some() && sample.rate.is_some() == is_rate_based;
    let mut samples: Vec<Sample> = samples.iter().filter(is_usable).cloned().collect();
    let invert_rate =
        |rate: &mut Option<f64>| *rate = rate.map(|rate| if options.lower_is_better { rate.recip() } else { rate });
    samples.iter_mut().for_each(|sample| invert_rate(&mut sample.rate));
    samples.sort_by(|a, b| a.value.partial_cmp(&b.value).unwrap_or(std::cmp::Ordering::Equal));
    samples.sort_by_key(|sample| sample.value.parse_split());
    let points = aggregate_points(axis, &samples).ok_or(ReportError::NoTimedTrials)?;
    let (recommended, reason, predicted, time_ratio, findings) = Default::default();
    let mut report = Report {
        axis,
        is_rate_based,
        is_implausible: false,
        aggregate_points: points,
        recommended,
        reason,
        predicted,
        time_ratio,
        findings,
    };
    let implausibility = plausibility::find_implausibility(&report, &samples, options);
    report.is_implausible = implausibility.is_some();
    match (axis, options.deadline) {
        (_, Some(_)) if !axis.is_count() => return Err(ReportError::UnsupportedAxis("--deadline", axis.get_name())),
        (_, Some(_)) if report.aggregate_points[0].seconds.is_none() => {
            return Err(ReportError::MissingTimes("--deadline"));
        }
        _ if let Some((reason, finding)) = &implausibility => {
            report.reason = reason.clone();
            report.findings.push(finding.clone());
        }
        _ if report.aggregate_points.len() == 1 => {
            report.reason = "one point has nothing to be compared with".to_owned()
        }
        (Axis::Size, _) => {}
        (Axis::NodeType, _) => node_types::recommend_node_type(&mut report, &samples),
        (Axis::Split, _) => scaling::recommend_split(&mut report),
        _ => scaling::recommend_count(&mut report, options),
    }
    if let Some(value) = options.prediction_value.filter(|_| implausibility.is_none()) {
        report.predicted = Some(predict_at_value(&mut report, value)?);
    }
    report.findings.extend(plausibility::find_shared_node(&samples).into_iter().chain(check_short_trials(&report)));
    report.aggregate_points.iter_mut().for_each(|point| invert_rate(&mut point.rate));
    Ok(report)
}

pub(super) fn compute_median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    Some(values.get(values.len() / 2)?.midpoint(values[(values.len() - 1) / 2]))
}

fn aggregate_points(axis: Axis, samples: &[Sample]) -> Option<Vec<Point>> {
    let iter_groups = || samples.chunk_by(|a, b| a.value == b.value);
    let compute_group_median =
        |group: &[Sample], get_metric: fn(&Sample) -> Option<f64>| compute_median(group.iter().filter_map(get_metric));
    let first = iter_groups().next()?;
    let base_duration = compute_group_median(first, Sample::get_relative_duration)?;
    let point = |group: &[Sample]| {
        let value = group[0].value.clone();
        let speedup = base_duration / compute_group_median(group, Sample::get_relative_duration)?;
        let resource_ratio = value
            .as_number()
            .zip(first[0].value.as_number())
            .filter(|_| axis.is_count())
            .map_or(1.0, |(count, base_duration)| count / base_duration);
        let seconds = compute_group_median(group, |sample| sample.seconds);
        let compute_resource_hours = |allocated: Option<f64>, resource_axis: Axis| {
            Some(
                allocated
                    .or(value.as_number().filter(|_| axis == resource_axis))
                    .filter(|&allocated| allocated > 0.0)?
                    * seconds?
                    / 3600.0,
            )
        };
        Some(Point {
            run_count: group.len(),
            seconds,
            max_seconds: group.iter().filter_map(|sample| sample.seconds).reduce(f64::max),
            rate: compute_group_median(group, |sample| sample.rate),
            speedup,
            efficiency: speedup / resource_ratio,
            cost: resource_ratio / speedup,
            core_hours: compute_resource_hours(
                compute_group_median(group, |sample| sample.cpus.map(f64::from)),
                Axis::Cpus,
            ),
            gpu_hours: compute_resource_hours(
                compute_group_median(group, |sample| sample.gpus.map(f64::from)),
                Axis::Gpus,
            ),
            mem_bytes: group.iter().filter_map(|sample| sample.mem_bytes).max(),
            wait_seconds: compute_group_median(group, |sample| sample.wait_seconds),
            value,
        })
    };
    iter_groups().map(point).collect()
}

fn predict_at_value(report: &mut Report, value: f64) -> Result<Prediction, ReportError> {
    if !report.axis.is_numeric() {
        return Err(ReportError::UnsupportedAxis("--predict", report.axis.get_name()));
    }
    let collect_pairs = |get_metric: fn(&Point) -> Option<f64>| -> Vec<(f64, f64)> {
        report
            .aggregate_points
            .iter()
            .filter_map(|point| Some((point.value.as_number()?, get_metric(point).filter(|&f| f > 0.0)?)))
            .collect()
    };
    let (times, memory) =
        (collect_pairs(|point| point.seconds), collect_pairs(|point| point.mem_bytes.map(|bytes| bytes.0 as f64)));
    let [_, .., (max_value, _)] = times[..] else {
        return Err(if times.is_empty() { ReportError::MissingTimes("--predict") } else { ReportError::TooFewPoints });
    };
    let (time, curve, max_extrapolation) = match report.axis {
        Axis::Size => {
            let (time, curve) = growth::predict_growth(&times, value);
            (time, Some(curve), MAX_SIZE_EXTRAPOLATION)
        }
        _ => (scaling::predict_time(&times, value), None, MAX_COUNT_EXTRAPOLATION),
    };
    if value > max_value * max_extrapolation {
        let message =
            format!("{value} is {:.0} times the largest trial, which is too far a reach to trust.", value / max_value);
        report.findings.push(
            Finding::new_warning("far-reach", message)
                .with_help(format!("Add a trial at about {:.0}.", value / max_extrapolation)),
        );
    }
    if times.len() < 3 {
        report.findings.push(
            Finding::new_warning("few-points", "Two points fit any curve.")
                .with_help("Add a third, or better a fourth."),
        );
    }
    let mem_bytes = (curve.is_some() && memory.len() > 1).then(|| growth::predict_growth(&memory, value).0);
    Ok(Prediction {
        value: AxisValue::Number(value),
        seconds: time.value,
        low: time.low,
        high: time.high,
        curve,
        mem_bytes,
    })
}

fn check_short_trials(report: &Report) -> Option<Finding> {
    let max_seconds = report.aggregate_points.iter().filter_map(|point| point.seconds).reduce(f64::max)?;
    (max_seconds < SHORT_TRIAL_SECONDS).then(|| {
        let message = format!(
            "The trials are too short (at most {}), so start-up may hide how the work behaves.",
            Seconds(max_seconds.ceil() as u64).format_duration()
        );
        Finding::new_warning("short-trials", message).with_help("Aim for about ten minutes.")
    })
}
