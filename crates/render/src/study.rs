//! Renders a study's points and conclusion as text and CSV.

use std::io::{self, Write};

use jobsize_advise::study::{Axis, Point, Prediction, Report};
use jobsize_advise::summary::format_percent;
use jobsize_core::{Bytes, Seconds};

use crate::chart::{Line, Plot};
use crate::style::{self, GREEN, PLAIN};
use crate::table::{Cell, Column, Table};

const CHART_HEIGHT: usize = 10;

pub fn render_report(report: &Report, width: usize) -> String {
    let mut text = render_table(report, width);
    let chart = render_chart(report, width.min(72));
    if !chart.is_empty() {
        text += &format!("\n{chart}");
    }
    for sentence in format_conclusion(report) {
        text += &format!("\n{}", style::wrap_text(&sentence, width, ""));
    }
    text + &style::render_findings(&report.findings, width)
}

/// Formats `seconds`, with fractional seconds for durations under one minute.
pub fn format_duration(seconds: f64) -> String {
    if seconds < 60.0 {
        format!("{} s", style::format_amount(seconds))
    } else {
        Seconds(seconds.round() as u64).to_string()
    }
}

/// Returns the recommendation and the prediction of `report`, one paragraph each.
pub fn format_conclusion(report: &Report) -> Vec<String> {
    let recommended = match &report.recommended {
        Some(value) => format!("Use {}: {}.", report.axis.format_value(value), report.reason),
        None if report.axis == Axis::NodeType && !report.is_implausible => {
            format!("Name no node type: {}.", report.reason)
        }
        None if report.reason.is_empty() && report.predicted.is_none() => {
            "Add --predict SIZE for the time at full size.".to_owned()
        }
        None if report.reason.is_empty() => String::new(),
        None => format!("No recommendation: {}.", report.reason),
    };
    let by_rate = report
        .is_rate_based
        .then(|| "These compare rates, not whole runs, so they leave out any start-up that the rate does.".to_owned());
    let predicted = report.predicted.as_ref().map(|predicted| format_prediction(report.axis, predicted));
    [Some(recommended), predicted, by_rate].into_iter().flatten().filter(|sentence| !sentence.is_empty()).collect()
}

fn format_prediction(axis: Axis, predicted: &Prediction) -> String {
    let [time, low, high] = [predicted.seconds, predicted.low, predicted.high].map(format_duration);
    let mut text = format!("At {}, expect {time} (90% interval {low} to {high})", axis.format_value(&predicted.value));
    if let Some(memory) = predicted.mem_bytes {
        let [memory, low, high] = [memory.value, memory.low, memory.high].map(|bytes| Bytes(bytes as u64));
        text += &format!(" and {memory} of memory ({low} to {high})");
    }
    if let Some(curve) = predicted.curve {
        text += &format!(
            ". Start-up takes about {}, and the rest grows as size^{:.1}",
            format_duration(curve.start_up),
            curve.exponent
        );
    }
    text + "."
}

/// The title of each cell of [`format_point`], with its priority on a narrow terminal.
pub const POINT_COLUMNS: [(&str, u8); 10] = [
    ("runs", 2),
    ("time", 9),
    ("rate", 9),
    ("speedup", 8),
    ("efficiency", 7),
    ("cost", 6),
    ("core-hours", 4),
    ("GPU-hours", 5),
    ("memory", 3),
    ("waited", 1),
];

pub fn format_point(axis: Axis, point: &Point) -> [Option<String>; 10] {
    let is_same_work = axis != Axis::Size;
    [
        Some(point.run_count.to_string()),
        point.seconds.map(format_duration),
        point.rate.map(style::format_amount),
        is_same_work.then(|| format!("{:.2}", point.speedup)),
        axis.is_count().then(|| format_percent(point.efficiency)),
        is_same_work.then(|| format!("{:.2}", point.cost)),
        point.core_hours.map(style::format_amount),
        point.gpu_hours.map(style::format_amount),
        point.mem_bytes.map(|bytes| bytes.to_string()),
        point.wait_seconds.filter(|_| axis == Axis::NodeType).map(format_duration),
    ]
}

fn render_table(report: &Report, width: usize) -> String {
    let columns = POINT_COLUMNS.map(|(title, priority)| Column::new_right_aligned(title).with_priority(priority));
    let mut table =
        Table::new([Column::new_left_aligned(report.axis.get_name()).with_truncation()].into_iter().chain(columns))
            .with_indent(2);
    for point in &report.aggregate_points {
        let style = if report.recommended.as_ref() == Some(&point.value) { GREEN.bold() } else { PLAIN };
        let cells = format_point(report.axis, point).map(Cell::from_option);
        table.add_row([Cell::new_styled(point.value.to_string(), style)].into_iter().chain(cells));
    }
    table.render(width)
}

fn render_chart(report: &Report, width: usize) -> String {
    let collect_points = |y: &dyn Fn(&Point) -> Option<f64>| {
        report.aggregate_points.iter().filter_map(|point| Some((point.value.as_number()?, y(point)?))).collect()
    };
    let build_line = |name, marker, is_connected, points| Line { name, marker, is_connected, points };
    let (y_name, lines) = match report.axis {
        _ if report.aggregate_points.len() < 2 => return String::new(),
        Axis::Size => {
            let times = || collect_points(&|point| point.seconds);
            ("seconds", vec![build_line("between", '·', true, times()), build_line("measured", '●', false, times())])
        }
        axis if axis.is_count() => {
            let ideal = build_line("ideal", '·', true, collect_points(&|point| Some(point.speedup / point.efficiency)));
            ("speedup", vec![ideal, build_line("measured", '●', false, collect_points(&|point| Some(point.speedup)))])
        }
        _ => return render_bar_chart(report, width),
    };
    Plot { x_name: report.axis.get_name(), y_name, log_x: false, lines }.render(width, CHART_HEIGHT)
}

fn render_bar_chart(report: &Report, width: usize) -> String {
    let min_speedup = report.aggregate_points.iter().map(|point| point.speedup).fold(f64::MAX, f64::min);
    let mut table =
        Table::new([Column::new_left_aligned("").with_truncation(), Column::new_left_aligned("time")]).with_indent(2);
    for point in &report.aggregate_points {
        table.add_row([
            point.value.to_string(),
            "█".repeat((min_speedup / point.speedup * (width / 2) as f64).ceil() as usize),
        ]);
    }
    table.render(width)
}

pub fn write_csv(out: impl Write, report: &Report) -> io::Result<()> {
    let axis = report.axis.get_name().to_lowercase().replace(' ', "_");
    let header = [
        &axis,
        "runs",
        "seconds",
        "throughput",
        "speedup",
        "efficiency",
        "cost",
        "core_hours",
        "gpu_hours",
        "mem_bytes",
    ];
    let mut writer = crate::csv::Writer::new(out, &header)?;
    for point in &report.aggregate_points {
        writer
            .push_text(&point.value.to_string())
            .push_integer(Some(point.run_count))
            .push_decimal(point.seconds)
            .push_decimal(point.rate);
        writer.push_decimal(Some(point.speedup)).push_decimal(Some(point.efficiency)).push_decimal(Some(point.cost));
        writer
            .push_decimal(point.core_hours)
            .push_decimal(point.gpu_hours)
            .push_integer(point.mem_bytes.map(|bytes| bytes.0))
            .end_row()?;
    }
    writer.finish()
}
