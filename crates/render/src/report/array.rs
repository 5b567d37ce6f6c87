//! Renders the summary of an array job.

use jobsize_advise::summary::{ArraySummary, Resource};
use jobsize_core::Finding;
use jobsize_core::text::format_count;

use super::job_table::{format_state_counts, render_allocation_table};
use crate::chart;
use crate::style::{self, BOLD, CYAN, DIM, apply_style, wrap_text};
use crate::table::{Cell, Column, Table};

pub fn render_array(summary: &ArraySummary, width: usize) -> String {
    let name = if summary.name.is_empty() { String::new() } else { format!(" ({})", summary.name) };
    let mut text = apply_style(BOLD, &format!("Array {}{name}", summary.id)) + "\n";
    text += &wrap_text(&format_state_counts(&summary.totals, "task"), width, "");
    if !summary.distributions.is_empty() {
        text += &format!("\n{}", render_distributions(summary, width));
    }
    text += &render_allocation_table(&summary.totals, width);
    text += &style::render_findings(&summary.findings, width);
    for shared in &summary.task_findings {
        let task_label = match shared.task_count {
            1 => format!("Task {}", shared.example_task_id),
            tasks => format!("{}, such as {}", format_count(tasks, "task"), shared.example_task_id),
        };
        let finding =
            Finding { message: format!("{task_label}: {}", shared.finding.message), ..shared.finding.clone() };
        text += &style::render_findings([&finding], width);
    }
    text + &format!("\n{}\n", apply_style(DIM, "--all lists every task."))
}

fn render_distributions(summary: &ArraySummary, width: usize) -> String {
    let mut table = Table::new([
        Column::new_left_aligned(""),
        Column::new_right_aligned("least").with_priority(1),
        Column::new_right_aligned("median"),
        Column::new_right_aligned("9 in 10").with_priority(2),
        Column::new_right_aligned("most"),
        Column::new_right_aligned("given").with_priority(3),
        Column::new_left_aligned("tasks, 0 to most").with_priority(0),
    ])
    .with_indent(2);
    for distribution in &summary.distributions {
        let label = match distribution.resource {
            Resource::Time => "time",
            Resource::Cpu => "busy cores",
            Resource::Memory => "memory",
            Resource::Gpu => "GPU busy",
        };
        let values = [
            Some(distribution.min),
            Some(distribution.median),
            Some(distribution.p90),
            Some(distribution.max),
            distribution.limit,
        ];
        let cells = values.map(|value| Cell::from_option(value.map(|value| distribution.resource.format_value(value))));
        let histogram = Cell::new_styled(chart::render_histogram(&distribution.histogram), CYAN);
        table.add_row([Cell::from(label)].into_iter().chain(cells).chain([histogram]));
    }
    table.render(width)
}
