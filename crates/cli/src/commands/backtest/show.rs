//! Renders backtest results as text and CSV.

use std::io::{self, Write};

use jobsize_advise::backtest::Method;
use jobsize_core::text::format_count;
use jobsize_render::csv::Writer;
use jobsize_render::style::{
    BOLD, PLAIN, UNKNOWN_PLACEHOLDER, apply_style, format_amount, format_thousands, wrap_text,
};
use jobsize_render::table::{Cell, Column, Table};

use super::{BacktestReport, MethodResult};

const LEGEND: &str = "Waste is what was reserved and not used. A killed job wastes its whole request and runs \
                           again with twice as much. Kills are on top of those that really happened.";

pub fn render_text(backtest: &BacktestReport, width: usize) -> String {
    let jobs = format_count(backtest.job_count, "job");
    let mut rendered = wrap_text(
        &format!("Replayed {jobs}, each sized from the runs that had ended when it was submitted."),
        width,
        "",
    );
    for results in backtest.results.chunk_by(|a, b| a.resource == b.resource) {
        let MethodResult { resource, unit, score, .. } = &results[0];
        let used = format!("{} used {} {unit}", format_count(score.job_count, "job"), format_amount(score.used));
        rendered += &format!("\n{}: {used}\n", apply_style(BOLD, resource.as_str()));
        let metric_columns = ["waste", "relative", "jobs killed", "work killed"].map(Column::new_right_aligned);
        let mut table =
            Table::new([Column::new_left_aligned("requests")].into_iter().chain(metric_columns)).with_indent(2);
        for MethodResult { method, relative_waste, score, .. } in results {
            let cells = [
                format_method_label(*method, backtest),
                format_amount(score.waste),
                relative_waste.map_or(UNKNOWN_PLACEHOLDER.to_owned(), |relative| format!("{relative:.2}")),
                format!("{} ({:.1}%)", format_thousands(score.killed_job_count as u64), score.kill_rate * 100.0),
                format!("{:.1}%", score.killed_work_fraction * 100.0),
            ];
            table.add_row(
                cells.map(|cell| Cell::new_styled(cell, if *method == Method::Jobsize { BOLD } else { PLAIN })),
            );
        }
        rendered += &table.render(width);
    }
    rendered + "\n" + &wrap_text(LEGEND, width, "")
}

fn format_method_label(method: Method, backtest: &BacktestReport) -> String {
    match method {
        Method::AsRequested => "as submitted".to_owned(),
        Method::LargestSoFar => "largest so far + 25%".to_owned(),
        Method::RecentLargest => "largest in 14 days + 15%".to_owned(),
        Method::Jobsize => format!("jobsize at {} risk", backtest.risk),
    }
}

pub fn write_csv(backtest: &BacktestReport, out: impl Write) -> io::Result<()> {
    let header = "resource,unit,method,relative_waste,jobs,used,unused,lost,waste,killed_jobs,kill_rate,killed_work";
    let mut table = Writer::new(out, &header.split(',').collect::<Vec<_>>())?;
    for MethodResult { resource, unit, method, relative_waste, score } in &backtest.results {
        table
            .push_text(resource.as_str())
            .push_text(unit)
            .push_text(method.as_str())
            .push_decimal(*relative_waste)
            .push_integer(Some(score.job_count));
        for value in [score.used, score.unused, score.lost, score.waste] {
            table.push_decimal(Some(value));
        }
        table
            .push_integer(Some(score.killed_job_count))
            .push_decimal(Some(score.kill_rate))
            .push_decimal(Some(score.killed_work_fraction));
        table.end_row()?;
    }
    table.finish()
}
