//! Renders multiple jobs as one row each, and their totals.

use jobsize_advise::diagnose::diagnose_job;
use jobsize_advise::summary::{ColorBand, Efficiency, JobRow, Resource, Totals, format_percent};
use jobsize_core::{Finding, Job, Severity, Site, State};

use super::{format_efficiency, get_band_style, get_state_style};
use crate::style::{self, format_amount, format_thousands, wrap_text};
use crate::table::{Cell, Column, Table};

pub fn render_job_table(rows: &[JobRow], site: &Site, width: usize) -> String {
    let is_single_user = rows.iter().all(|row| row.job.user == rows[0].job.user);
    let mut table = Table::new([
        Column::new_left_aligned("job"),
        Column::new_left_aligned("name").with_truncation().with_priority(12),
        Column::new_left_aligned("user").with_truncation().with_priority(7),
        Column::new_left_aligned("state"),
        Column::new_left_aligned("started").with_priority(0),
        Column::new_right_aligned("time").with_priority(11),
        Column::new_right_aligned("time%").with_priority(2),
        Column::new_right_aligned("CPUs").with_priority(5),
        Column::new_right_aligned("CPU%").with_priority(10),
        Column::new_right_aligned("memory").with_priority(4),
        Column::new_right_aligned("mem%").with_priority(9),
        Column::new_right_aligned("GPUs").with_priority(6),
        Column::new_right_aligned("GPU%").with_priority(8),
        Column::new_left_aligned("finding").with_priority(3),
    ]);
    for &JobRow { ref job, task_count: tasks, state_task_count: in_state } in rows {
        let id = if tasks > 1 { format!("{} ×{tasks}", job.get_number()) } else { job.id.to_string() };
        let state =
            if in_state < tasks { format!("{in_state} {}", job.state.as_str()) } else { job.state.as_str().into() };
        let build_cell = |resource| build_efficiency_cell(job, site, resource);
        let is_notable = |finding: &Finding| finding.severity < Severity::Note || job.state == State::Pending;
        let finding = diagnose_job(job, site).into_iter().find(|f| is_notable(f) && f.rule != job.state.as_str());
        table.add_row([
            Cell::from(id),
            Cell::from(&job.name),
            Cell::from(if is_single_user { "" } else { &job.user }),
            Cell::new_styled(state, get_state_style(job.state)),
            Cell::from_option(job.started.map(style::format_date)),
            Cell::from_option(job.used.elapsed),
            build_cell(Resource::Time),
            Cell::from_option(job.requested.cpus),
            build_cell(Resource::Cpu),
            Cell::from_option(job.requested.mem_bytes),
            build_cell(Resource::Memory),
            Cell::from_option(job.requested.gpus.filter(|&gpus| gpus > 0)),
            build_cell(Resource::Gpu),
            finding.map(|finding| Cell::new_styled(finding.rule, style::YELLOW)).unwrap_or_default(),
        ]);
    }
    let legend = "An array is one row (×tasks): its worst state, longest task and highest peak.";
    table.render(width)
        + &if rows.iter().any(|row| row.task_count > 1) { wrap_text(legend, width, "") } else { String::new() }
}

pub(crate) fn build_efficiency_cell(job: &Job, site: &Site, resource: Resource) -> Cell {
    let efficiency = Efficiency::from_job(job).get_ratio(resource);
    Cell::new_styled(
        format_efficiency(efficiency),
        get_band_style(ColorBand::classify_usage(job, site, resource, efficiency)),
    )
}

pub fn render_totals(totals: &Totals, noun: &str, width: usize) -> String {
    wrap_text(&format_state_counts(totals, noun), width, "") + &render_allocation_table(totals, width)
}

/// Formats the job count of each state in `totals`: "12 jobs: 10 completed, 2 timeout."
pub(super) fn format_state_counts(totals: &Totals, noun: &str) -> String {
    let mut counts: Vec<_> = totals.state_counts.iter().collect();
    counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    let counts: Vec<_> =
        counts.iter().map(|&(state, &count)| format!("{} {}", format_thousands(count), state.as_str())).collect();
    format!(
        "{} {noun}{}: {}.",
        format_thousands(totals.job_count),
        if totals.job_count == 1 { "" } else { "s" },
        counts.join(", ")
    )
}

/// Renders the allocated and unused hours after an empty line. Returns an empty string if nothing was allocated.
pub(super) fn render_allocation_table(totals: &Totals, width: usize) -> String {
    let rows = [("core-hours", totals.core_hours), ("GiB-hours", totals.gib_hours), ("GPU-hours", totals.gpu_hours)];
    if rows.iter().all(|(_, row)| row.allocated <= 0.0) {
        return String::new();
    }
    let titles = [
        Column::new_right_aligned("held"),
        Column::new_right_aligned("unused"),
        Column::new_right_aligned("").with_priority(1),
        Column::new_right_aligned("not measured").with_priority(0),
    ];
    let mut table = Table::new([Column::new_left_aligned("")].into_iter().chain(titles)).with_indent(2);
    for (label, row) in rows.into_iter().filter(|(_, row)| row.allocated > 0.0) {
        let unmeasured = Some(row.allocated - row.measured).filter(|&hours| hours > row.allocated * 1e-6);
        table.add_row([
            Cell::from(label),
            Cell::from(format_amount(row.allocated)),
            Cell::from_option(row.unused.map(format_amount)),
            Cell::from_option(row.compute_unused_fraction().map(format_percent)),
            Cell::from_option(unmeasured.map(format_amount)),
        ]);
    }
    format!("\n{}", table.render(width))
}
