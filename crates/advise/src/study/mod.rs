//! Plans experiments on one script and analyzes their trials. docs/reference/study.md describes the methods.

mod axis;
mod growth;
mod node_types;
mod plan;
mod plausibility;
mod report;
mod runs;
mod scaling;
mod table;

pub use axis::{Axis, AxisValue};
pub use plan::{
    PlanError, build_point_request, build_recommended_request, check_hard_coded_count, list_node_type_values,
};
pub use report::{Estimate, Placement, Point, Prediction, Report, ReportError, ReportOptions, Sample, build_report};
pub use runs::{build_sample, infer_axis};
pub use table::{Table, TableError, has_leading_axis, read_table};
