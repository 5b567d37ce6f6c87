//! Selects the text view for the jobs: job details, an array summary or a table.

use std::io::{self, IsTerminal};

use anyhow::Result;
use jobsize_advise::summary::{ArrayMerger, ArraySummary, JobFamily, Totals};
use jobsize_core::{Job, Site};
use jobsize_render::report;
use jobsize_render::style::{format_thousands, wrap_text};

use super::Args;
use super::order::TopRows;
use crate::context::Context;
use crate::output;

const DEFAULT_TERMINAL_ROW_COUNT: u32 = 40;
const DEFAULT_PIPE_ROW_COUNT: u32 = 1000;
/// Up to this many components or attempts of one job are each displayed in detail.
const MAX_DETAILED_JOB_COUNT: usize = 4;

pub fn print_text_report(args: &Args, context: &Context) -> Result<()> {
    let (site, width) = (context.get_site()?, output::get_terminal_width());
    let default_row_count =
        if io::stdout().is_terminal() { DEFAULT_TERMINAL_ROW_COUNT } else { DEFAULT_PIPE_ROW_COUNT };
    let mut top_rows =
        TopRows::new(args.sort, if args.all { usize::MAX } else { args.limit.unwrap_or(default_row_count) as usize });
    let (mut totals, mut related_jobs) = (Totals::default(), JobFamily::default());
    let mut array_aggregator = (!args.all && args.sort.is_none()).then(ArrayMerger::default);
    super::for_each_explained_job(args, context, |job| {
        totals.add(&job);
        related_jobs.add(&job);
        match &mut array_aggregator {
            Some(array_aggregator) => array_aggregator.add(job, |row| top_rows.push(row)),
            None => top_rows.push(job.into()),
        }
        Ok(())
    })?;
    array_aggregator.iter_mut().for_each(|array_aggregator| array_aggregator.flush(|row| top_rows.push(row)));

    if totals.job_count == 0 {
        return Ok(output::print_stdout(&wrap_text(describe_empty_result(args), width, ""))?);
    }
    let is_table_requested = args.all || args.sort.is_some() || args.limit.is_some();
    let related = related_jobs.get_jobs().filter(|jobs| !is_table_requested || jobs.len() == 1);
    if let Some(text) = related.and_then(|jobs| render_single_job_view(jobs, site, width)) {
        // The tasks of an array usually fail alike, so one log is quoted.
        let failed_job = related.into_iter().flatten().find(|job| job.state.has_failed());
        let log = failed_job.and_then(|job| context.read_failure_log(job, &super::list_record_directories(args)));
        return Ok(output::print_stdout(&(text + &log.map_or(String::new(), |log| report::render_log(&log, width))))?);
    }
    let rows = top_rows.finish();
    let hint = "`jobsize report ID` explains one job, and `jobsize audit` shows what could be given back.";
    let parts = [
        report::render_job_table(&rows, site, width),
        report::render_totals(&totals, "job", width),
        wrap_text(hint, width, ""),
    ];
    output::print_stdout(&parts.join("\n"))?;
    let displayed_count: u64 = rows.iter().map(|row| row.task_count).sum();
    if totals.job_count > displayed_count && args.limit.is_none() {
        let selection_label = if args.sort.is_some() { "first" } else { "newest" };
        output::print_note(&format!(
            "the table has the {selection_label} {} of {} jobs; --all or --csv lists every one",
            format_thousands(displayed_count),
            format_thousands(totals.job_count)
        ));
    }
    Ok(())
}

fn describe_empty_result(args: &Args) -> &'static str {
    match (&args.runs[..], args.filter.since) {
        ([], None) => "No jobs found. To look further back, add `--since 90d`.",
        ([], Some(_)) => "No jobs found in that period.",
        _ => "No jobs found: what you named holds none, or none that the options choose.",
    }
}

fn render_single_job_view(jobs: &[Job], site: &Site, width: usize) -> Option<String> {
    if let Some(array) = ArraySummary::from_tasks(jobs, site) {
        return Some(report::render_array(&array, width));
    }
    let mut parts: Vec<String> =
        jobs.iter().take(MAX_DETAILED_JOB_COUNT).map(|job| report::render_job(job, site, width)).collect();
    if jobs.len() > 1 {
        let noun = if jobs[0].get_component_index().is_some() { "component" } else { "run" };
        parts.push(report::render_totals(&Totals::from_jobs(jobs), noun, width));
    }
    (jobs.len() <= MAX_DETAILED_JOB_COUNT).then(|| parts.join("\n"))
}
