//! Checks that trials are comparable: they ran the same workload and did not interfere with each other.

use std::collections::BTreeMap;

use jobsize_core::{Finding, hostlist};

use super::axis::Axis;
use super::report::{Point, Report, ReportOptions, Sample, compute_median};

/// Caches give real programs up to about 1.6 times a proportional speedup.
const MAX_EFFICIENCY: f64 = 2.0;
/// Replicates of one point that differ by more than this factor did different work.
const MAX_REPLICATE_RATIO: f64 = 5.0;
/// More CPUs can't finish the same work in less than this fraction of the CPU time.
const MIN_CPU_TIME_FRACTION: f64 = 0.33;
/// Below this, start-up dominates a trial's CPU time.
const MIN_COMPARED_CPU_SECONDS: f64 = 10.0;
/// Below this, differences in elapsed time are noise.
const MIN_COMPARED_SECONDS: f64 = 1.0;
/// The factor by which elapsed times must contradict the rates before the rates are rejected.
const CONTRADICTION_RATIO: f64 = 1.25;

/// Returns the reason why `report` supports no conclusion, if any, and a finding with the remedy.
pub(super) fn find_implausibility(
    report: &Report,
    samples: &[Sample],
    options: &ReportOptions,
) -> Option<(String, Finding)> {
    if has_inverted_rates(&report.aggregate_points) {
        let help = match options.lower_is_better {
            true => "If a higher number is better, leave out --lower-is-better.",
            false => "If the pattern captures a time or a cost, add --lower-is-better.",
        };
        let finding = Finding::new_warning("rate-direction", "The trial with the best rate took the longest.");
        return Some(("the rates contradict the run times".to_owned(), finding.with_help(help)));
    }
    let message = find_unequal_replicates(report.axis, samples).or_else(|| find_impossible_pair(report, samples))?;
    let help = "A trial may have resumed from a checkpoint, or stopped early. Read the logs, and run the study again \
        under a new --name.";
    Some((
        "the trials can't all have done their full work".to_owned(),
        Finding::new_warning("impossible-speedup", message).with_help(help),
    ))
}

fn has_inverted_rates(points: &[Point]) -> bool {
    let iter_rate_time_pairs = || points.iter().filter_map(|point| point.rate.zip(point.seconds));
    let (best, worst) = (
        iter_rate_time_pairs().max_by(|a, b| a.0.total_cmp(&b.0)),
        iter_rate_time_pairs().min_by(|a, b| a.0.total_cmp(&b.0)),
    );
    // A rate that increases with the elapsed time is actually a duration.
    best.zip(worst)
        .is_some_and(|(best, worst)| best.0 > worst.0 * CONTRADICTION_RATIO && best.1 > worst.1 * CONTRADICTION_RATIO)
}

fn find_unequal_replicates(axis: Axis, samples: &[Sample]) -> Option<String> {
    samples.chunk_by(|a, b| a.value == b.value).find_map(|replicates| {
        let iter_durations = || replicates.iter().filter_map(|sample| sample.seconds);
        let (longest, shortest) = (iter_durations().reduce(f64::max)?, iter_durations().reduce(f64::min)?);
        (longest > shortest.max(MIN_COMPARED_SECONDS) * MAX_REPLICATE_RATIO).then(|| {
            format!(
                "One trial of {} took {:.0} times as long as another.",
                axis.format_value(&replicates[0].value),
                longest / shortest
            )
        })
    })
}

/// Compares each point with the previous one, and with the smallest.
fn find_impossible_pair(report: &Report, samples: &[Sample]) -> Option<String> {
    let has_gpus = samples.iter().any(|sample| sample.gpus > Some(0));
    let groups = samples.chunk_by(|a, b| a.value == b.value);
    let cpu_times =
        groups.map(|group| compute_median(group.iter().filter_map(|sample| sample.cpu_seconds)).filter(|_| !has_gpus));
    let points: Vec<(&Point, Option<f64>)> = report.aggregate_points.iter().zip(cpu_times).collect();
    let mut pairs = points.windows(2).flat_map(|pair| [(pair[0], pair[1]), (points[0], pair[1])]);
    pairs.find_map(|((smaller, smaller_cpu), (larger, larger_cpu))| {
        let (ratio, speedup) =
            (larger.value.as_number()? / smaller.value.as_number()?, larger.speedup / smaller.speedup);
        let [smaller_name, larger_name] = [smaller, larger].map(|point| report.axis.format_value(&point.value));
        let is_count = report.axis.is_count();
        let is_noise = smaller.seconds.zip(larger.seconds).is_some_and(|(a, b)| (a - b).abs() < MIN_COMPARED_SECONDS);
        let cpu_fraction = larger_cpu
            .zip(smaller_cpu.filter(|cpu| *cpu >= MIN_COMPARED_CPU_SECONDS))
            .map(|(larger_seconds, smaller_seconds)| larger_seconds / smaller_seconds);
        if is_noise || report.is_rate_based && !is_count {
            None
        } else if speedup > MAX_EFFICIENCY * if is_count { ratio } else { 1.0 } {
            Some(format!("The trial of {larger_name} was {speedup:.1} times as fast as that of {smaller_name}."))
        } else if is_count && speedup.recip() > MAX_EFFICIENCY * ratio * ratio {
            // Even all-to-all communication grows only with the square of the count.
            Some(format!(
                "The trial of {smaller_name} was {:.1} times as fast as that of {larger_name}.",
                speedup.recip()
            ))
        } else {
            cpu_fraction.filter(|fraction| *fraction < MIN_CPU_TIME_FRACTION).map(|fraction| {
                format!(
                    "The trial of {larger_name} used {:.0}% of the CPU time of that of {smaller_name}.",
                    fraction * 100.0
                )
            })
        }
    })
}

pub(super) fn find_shared_node(samples: &[Sample]) -> Option<Finding> {
    let mut events_by_node: BTreeMap<String, Vec<(i64, i32)>> = BTreeMap::new();
    for placement in samples.iter().filter_map(|sample| sample.placement.as_ref()) {
        for node in hostlist::expand_hosts(&placement.node_list).unwrap_or_default() {
            events_by_node.entry(node).or_default().extend([(placement.started, 1), (placement.ended, -1)]);
        }
    }
    let count_concurrent = |(node, mut events): (String, Vec<(i64, i32)>)| {
        events.sort_unstable();
        let running_counts = events.into_iter().scan(0, |count, (_, change)| {
            *count += change;
            Some(*count)
        });
        Some((running_counts.max()?, node))
    };
    let (count, node) =
        events_by_node.into_iter().filter_map(count_concurrent).max().filter(|(count, _)| *count > 1)?;
    let message = format!("{count} trials shared node {node} at the same time, which can skew their times.");
    Some(Finding::new_warning("shared-node", message).with_help("For cleaner times, run the study with --sequential."))
}
