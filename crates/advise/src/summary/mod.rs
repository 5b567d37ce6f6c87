//! Report metrics shared by the terminal, JSON and dashboard outputs, so that they are consistent.

mod array;
mod directives;
mod efficiency;
mod gauge;
mod graph;
mod implied;
mod polls;
mod rows;
mod soonest;
mod totals;
mod view;
mod workload;

pub use array::{ArraySummary, Distribution, JobFamily, Outlier, TaskFinding, format_index_ranges};
pub use directives::{Directives, build_directives, list_spec_options};
pub use efficiency::{ColorBand, Efficiency, UsageRatio};
pub use gauge::{Gauge, Resource, build_gauges, is_limit_exceeded};
pub use graph::{Graph, build_graphs, format_metric_value};
pub use implied::infer_request;
pub use polls::{JobSnapshot, PollHistory};
pub use rows::{ArrayMerger, JobRow};
pub use soonest::{StartOption, rank_options};
pub use totals::{AllocationTotals, ResourceHours, Totals};
pub use view::JobView;
pub use workload::WorkloadKey;

/// Formats `fraction` as a percentage such as "72%". A positive value below 0.005 is "<1%".
pub fn format_percent(fraction: f64) -> String {
    if fraction > 0.0 && fraction < 0.005 { "<1%".into() } else { format!("{}%", (fraction * 100.0).round() as i64) }
}
