//! Renders one screen of running jobs.

pub use jobsize_advise::summary::JobSnapshot;
use jobsize_advise::summary::{Resource, build_gauges, build_graphs};
use jobsize_core::{Finding, Site, State};

use crate::report::{self, build_efficiency_cell, render_gauge_table, render_headline};
use crate::style::{self, DIM, wrap_text};
use crate::table::{Cell, Column, Table};

/// Renders `jobs` in at most `height` lines. Warnings have priority over detail when `height` is insufficient.
pub fn render_screen(jobs: &[JobSnapshot], footer: &str, site: &Site, width: usize, height: usize) -> String {
    let footer = if footer.is_empty() { String::new() } else { format!("\n{}", wrap_text(footer, width, "")) };
    let body_height = height.saturating_sub(footer.lines().count());
    let body = match jobs {
        [only] => render_single_job(only, site, width, body_height),
        _ => render_job_list(jobs, site, width, body_height),
    };
    let dimmed = footer.lines().map(|line| format!("{DIM}{line}{DIM:#}"));
    body.lines().take(body_height).map(str::to_owned).chain(dimmed).take(height).map(|line| line + "\n").collect()
}

fn render_single_job(snapshot: &JobSnapshot, site: &Site, width: usize, height: usize) -> String {
    let job = snapshot.job;
    if job.state == State::Pending {
        return report::render_job(job, site, width);
    }
    let remaining = snapshot
        .compute_remaining_time()
        .map(|remaining| format!("{} left. ", remaining.format_duration()))
        .unwrap_or_default();
    let source = if snapshot.recorded { "its recording" } else { "the scheduler" };
    let text = render_headline(job, width)
        + &wrap_text(&format!("{remaining}Figures from {source}, {} ago.", snapshot.age.format_duration()), width, "")
        + "\n"
        + &render_gauge_table(&build_gauges(job, site), width);
    let warnings = style::render_findings(&snapshot.collect_warnings(site), width);
    let free_line_count = height.saturating_sub(text.lines().count() + warnings.lines().count() + 2);
    let graphs = build_graphs(job);
    let first_node_graphs = graphs.iter().filter(|graph| std::ptr::eq(graph.node, graphs[0].node));
    let lines = report::graphs::render_sparklines(
        first_node_graphs.filter(|graph| report::graphs::is_primary_metric(graph)).take(free_line_count),
        width,
    );
    text + if lines.is_empty() { "" } else { "\n" } + &lines + &warnings
}

fn render_job_list(jobs: &[JobSnapshot], site: &Site, width: usize, height: usize) -> String {
    let mut jobs: Vec<(&JobSnapshot, Vec<Finding>)> =
        jobs.iter().map(|snapshot| (snapshot, snapshot.collect_warnings(site))).collect();
    jobs.sort_by_key(|(_, warnings)| warnings.is_empty());
    let mut table = Table::new([
        Column::new_left_aligned("job"),
        Column::new_left_aligned("name").with_truncation().with_priority(5),
        Column::new_right_aligned("time").with_priority(2),
        Column::new_right_aligned("left"),
        Column::new_right_aligned("CPUs").with_priority(1),
        Column::new_right_aligned("CPU%").with_priority(7),
        Column::new_right_aligned("memory").with_priority(0),
        Column::new_right_aligned("mem%").with_priority(8),
        Column::new_right_aligned("GPU%").with_priority(6),
        Column::new_left_aligned("warning").with_priority(4),
    ]);
    let row_count = if jobs.len() < height { jobs.len() } else { height.saturating_sub(2) };
    for (snapshot, warnings) in &jobs[..row_count] {
        let job = snapshot.job;
        let remaining = snapshot.compute_remaining_time().map(|remaining| remaining.to_string());
        table.add_row([
            Cell::from(&job.id),
            Cell::from(&job.name),
            Cell::from_option(
                job.used.elapsed.map(|elapsed| elapsed + snapshot.age * u32::from(job.state == State::Running)),
            ),
            Cell::from_option(remaining.or((job.state != State::Running).then(|| job.state.as_str().into()))),
            Cell::from_option(job.requested.cpus),
            build_efficiency_cell(job, site, Resource::Cpu),
            Cell::from_option(job.requested.mem_bytes),
            build_efficiency_cell(job, site, Resource::Memory),
            build_efficiency_cell(job, site, Resource::Gpu),
            warnings.first().map(|first| Cell::new_styled(first.rule, style::YELLOW)).unwrap_or_default(),
        ]);
    }
    let mut text = table.render(width);
    if row_count < jobs.len() {
        text += &format!("and {} more\n", jobs.len() - row_count);
    }
    // Tasks of one array usually have the same warnings, so each rule's message is printed once.
    let mut reported_rules = Vec::new();
    for (snapshot, warning) in
        jobs.iter().flat_map(|(snapshot, warnings)| warnings.iter().map(move |one| (snapshot, one)))
    {
        if !reported_rules.contains(&warning.rule) {
            reported_rules.push(warning.rule);
            let labelled_finding =
                Finding { message: format!("Job {}: {}", snapshot.job.id, warning.message), ..warning.clone() };
            let rendered = style::render_findings([&labelled_finding], width);
            if text.lines().count() + rendered.lines().count() <= height {
                text += &rendered;
            }
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use jobsize_core::{Job, Seconds};

    use jobsize_core::usage::GpuUsage;

    use super::*;
    use crate::style::strip_styles;

    fn build_running_job(id: u32, gpu_utilization: f64) -> Job {
        let mut job = Job { id: id.to_string().into(), state: State::Running, ..Job::default() };
        (job.requested.seconds, job.used.elapsed) = (Some(Seconds::HOUR), Some(Seconds::MINUTE * 10));
        job.used.gpus = vec![GpuUsage { utilization: Some(gpu_utilization), ..GpuUsage::default() }];
        job
    }

    fn render_plain_screen(jobs: &[Job], height: usize) -> String {
        let snapshots: Vec<_> =
            jobs.iter().map(|job| JobSnapshot { job, age: Seconds::MINUTE, recorded: false }).collect();
        strip_styles(&render_screen(&snapshots, "Ctrl-C stops.", &Site::default(), 80, height))
    }

    #[test]
    fn remaining_time_subtracts_snapshot_age() {
        let text = render_plain_screen(&[build_running_job(1, 0.0)], 24);
        assert!(text.contains("49 min left") && text.contains("GPU did no work so far"), "{text}");
    }

    #[test]
    fn job_with_warning_is_visible_when_rows_overflow() {
        let jobs: Vec<Job> = (1..=100).map(|id| build_running_job(id, if id == 77 { 0.0 } else { 0.9 })).collect();
        for height in 0..30 {
            assert!(render_plain_screen(&jobs, height).lines().count() <= height);
        }
        let text = render_plain_screen(&jobs, 10);
        assert!(text.lines().nth(1).unwrap().starts_with("77 ") && text.contains("and 94 more"), "{text}");
    }
}
