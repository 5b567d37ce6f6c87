//! Builds the study view.

use jobsize_advise::study::{Axis, Report};
use jobsize_render::study::{POINT_COLUMNS, format_conclusion, format_point};
use serde::Serialize;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StudyView<'a> {
    name: &'a str,
    axis_name: &'static str,
    kind: AxisKind,
    conclusion: Vec<String>,
    directives: &'a [String],
    /// The minimum efficiency of a recommended count.
    target: f64,
    titles: [&'static str; 10],
    /// For each point, a cell for each of `titles`.
    cells: Vec<[Option<String>; 10]>,
    #[serde(flatten)]
    report: &'a Report,
}

/// The type of the varied parameter, which selects the charts to draw.
#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum AxisKind {
    Count,
    Size,
    Choice,
}

impl<'a> StudyView<'a> {
    pub fn from_report(name: &'a str, report: &'a Report, directives: &'a [String], target: f64) -> Self {
        let kind = match report.axis {
            Axis::Size => AxisKind::Size,
            axis if axis.is_count() => AxisKind::Count,
            _ => AxisKind::Choice,
        };
        let cells = report.aggregate_points.iter().map(|point| format_point(report.axis, point)).collect();
        let (axis_name, titles) = (report.axis.get_name(), POINT_COLUMNS.map(|(title, _)| title));
        Self { name, axis_name, kind, conclusion: format_conclusion(report), directives, target, titles, cells, report }
    }
}
