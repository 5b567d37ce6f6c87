//! Renders one job in detail.

use jobsize_advise::diagnose::{diagnose_job, predicates};
use jobsize_advise::summary::{Gauge, Resource, build_gauges, format_percent};
use jobsize_core::text::format_list;
use jobsize_core::{Job, Seconds, Site, State};

use super::{commands, format_efficiency, get_band_style, get_state_style, graphs};
use crate::chart;
use crate::style::{self, BOLD, DIM, PLAIN, apply_style, wrap_text};
use crate::table::{Cell, Column, Table, truncate_middle};

pub fn render_job(job: &Job, site: &Site, width: usize) -> String {
    let mut text = render_headline(job, width);
    let metadata = format_job_metadata(job);
    if !metadata.is_empty() {
        text += &wrap_text(&metadata, width, "");
    }
    let gauges = build_gauges(job, site);
    if !gauges.is_empty() {
        text += &format!("\n{}", render_gauge_table(&gauges, width));
    }
    if gauges.iter().any(|gauge| gauge.target.is_some() && gauge.ratio.is_some()) {
        let mut legend = format!("| marks the target of {}.", format_percent(site.get_target()));
        let is_host_gauge =
            |gauge: &Gauge| matches!(gauge.resource, Resource::Cpu | Resource::Memory) && gauge.target.is_none();
        if predicates::has_gpu_headroom(job, site) && gauges.iter().any(is_host_gauge) {
            legend += " Low CPU and memory gauges are normal in a GPU job.";
        }
        text += &format!("{DIM}{}{DIM:#}", wrap_text(&legend, width, "  "));
    }
    text += &commands::render_commands(job, width);
    text += &graphs::render_graphs(job, width);
    let findings = diagnose_job(job, site);
    if findings.is_empty() && job.state == State::Completed {
        text += "\nNothing stands out in this run.\n";
    }
    text + &style::render_findings(&findings, width)
}

/// Renders the ID, name and state of `job`: "Job 14 (train): completed".
pub(crate) fn render_headline(job: &Job, width: usize) -> String {
    let max_name_width = width.saturating_sub(job.id.len() + 23).max(10);
    let name = match &*jobsize_core::text::escape_control_characters(&job.name) {
        name if name.is_empty() || job.name == job.id => String::new(),
        name => format!(" ({})", truncate_middle(name, max_name_width)),
    };
    let title = apply_style(BOLD, &format!("Job {}{name}", job.id));
    match job.state {
        State::Unknown => format!("{title}\n"),
        state => format!("{title}: {}\n", apply_style(get_state_style(state), &state.as_str().replace('-', " "))),
    }
}

fn format_job_metadata(job: &Job) -> String {
    let format_field = |label: &str, text: &str| {
        (!text.is_empty())
            .then(|| format!("{label} {}", truncate_middle(&jobsize_core::text::escape_control_characters(text), 36)))
    };
    let wait_seconds =
        job.started.zip(job.submitted).and_then(|(start, submit)| start.checked_sub(submit)?.try_into().ok());
    let wait = wait_seconds
        .filter(|&wait| wait >= 60)
        .map(|wait| format!(" after {} in the queue", Seconds(wait).format_duration()));
    let time_text = match job.started {
        Some(started) => Some(format!("started {}{}", style::format_date(started), wait.unwrap_or_default())),
        None => job.submitted.map(|submitted| format!("submitted {}", style::format_date(submitted))),
    };
    let parts = [
        format_field("user", &job.user),
        format_field("queue", &job.queue),
        format_field("on", &job.node_list),
        time_text,
        job.waiting.as_ref().map(|waiting| match waiting.starts {
            Some(time) => format!("estimated to start {}", style::format_date(time)),
            None => "no estimate of its start".to_owned(),
        }),
    ];
    format_list(parts.into_iter().flatten(), usize::MAX)
}

pub(crate) fn render_gauge_table(gauges: &[Gauge], width: usize) -> String {
    let columns = [
        Column::new_left_aligned(""),
        Column::new_left_aligned("").with_priority(0),
        Column::new_right_aligned("").with_priority(1),
        Column::new_left_aligned("").with_wrapping(),
    ];
    let mut table = Table::new(columns).with_indent(2);
    for gauge in gauges {
        let style = get_band_style(gauge.band);
        let bar = gauge.ratio.map(|share| chart::render_bar(share.value, gauge.target, 20));
        table.add_row([
            Cell::from(&gauge.label),
            Cell::new_styled(bar.unwrap_or_default(), if style == PLAIN { DIM } else { style }),
            Cell::new_styled(format_efficiency(gauge.ratio), style),
            Cell::from(&gauge.detail),
        ]);
    }
    table.render(width)
}
