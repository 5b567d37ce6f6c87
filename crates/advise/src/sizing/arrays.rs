//! Findings for job arrays: the number of measured tasks, and the outliers that determine the request.

use std::collections::BTreeMap;

use jobsize_core::text::{format_count, format_list};
use jobsize_core::{Finding, Job, Request};
use rustc_hash::FxHashSet;

use super::run::{Candidate, RunMatch};
use super::{ScaleCause, SizingContext, SizingInput};
use crate::summary::{ArraySummary, Resource};

/// A split is suggested when the typical task requires less than this fraction of the outliers' request.
const MAX_SPLIT_RATIO: f64 = 0.5;

pub(super) fn check_partial_measurement(context: &SizingContext) -> Option<Finding> {
    let task_count = context.input.request.array.as_ref()?.tasks;
    let measured_count =
        context.evidence.iter_finished().map(|run| run.job.get_array_index()).collect::<FxHashSet<_>>().len();
    let is_scaled = context.evidence.iter_finished().any(|run| run.scale.cause == Some(ScaleCause::OtherWork));
    ((1..task_count).contains(&(measured_count as u64)) && !is_scaled).then(|| {
        Finding::new_warning(
            "array-partly-measured",
            format!("This rests on {measured_count} of the array's {task_count} tasks."),
        )
        .with_help("One request covers every task, so make sure that the largest was among them.")
    })
}

pub(super) fn check_outliers(context: &SizingContext, advised: &Request) -> Option<Finding> {
    let last = context.evidence.iter_finished().next_back()?;
    let tasks: Vec<&Job> = context
        .evidence
        .runs
        .iter()
        .map(|run| run.job)
        .filter(|job| job.get_number() == last.job.get_number())
        .collect();
    let array = ArraySummary::from_tasks(tasks.iter().copied(), context.input.site)?;
    let large_outliers: Vec<_> =
        array.outliers.iter().filter(|outlier| matches!(outlier.resource, Resource::Time | Resource::Memory)).collect();
    if large_outliers.is_empty() {
        return None;
    }
    let mut formatted_values: BTreeMap<_, Vec<String>> = BTreeMap::new();
    for outlier in &large_outliers {
        formatted_values.entry(&outlier.id).or_default().push(outlier.resource.format_value(outlier.value));
    }
    let descriptions =
        formatted_values.iter().map(|(id, formatted_values)| format!("{id} ({})", formatted_values.join(", ")));
    let finding = Finding::new_note(
        "array-outliers",
        format!("One request covers every task, so a few set it: {}.", format_list(descriptions, 6)),
    );
    let (outlier_tasks, typical_tasks): (Vec<&Job>, Vec<&Job>) =
        tasks.iter().partition(|job| formatted_values.contains_key(&job.id));
    let typical_tasks: Vec<Candidate> =
        typical_tasks.into_iter().map(|job| Candidate::new(job, RunMatch::Named)).collect();
    let input = SizingInput { runs: &typical_tasks, input_bytes: None, ..*context.input };
    let typical_totals = super::size_request(&SizingContext {
        input: &input,
        evidence: super::Evidence::from_candidates(&input, &typical_tasks),
        ..*context
    })
    .request
    .compute_totals();
    let advised_totals = advised.compute_totals();
    let is_split_cheaper = typical_totals.seconds < advised_totals.seconds.map(|time| time.times(MAX_SPLIT_RATIO))
        || typical_totals.mem_bytes < advised_totals.mem_bytes.map(|bytes| bytes.times(MAX_SPLIT_RATIO));
    let indices = format_list(outlier_tasks.iter().filter_map(|job| Some(job.get_array_index()?.to_string())), 12);
    Some(match (typical_totals.seconds, typical_totals.mem_bytes) {
        (Some(time), memory) if is_split_cheaper => finding.with_help(format!(
            "Submit {} {indices} apart; the other {} then need only {time}{}.",
            if outlier_tasks.len() == 1 { "index" } else { "indices" },
            format_count(typical_tasks.len(), "task"),
            memory.map_or(String::new(), |memory| format!(" and {memory}")),
        )),
        _ => finding,
    })
}
