//! `jobsize report`: the resource usage and bottlenecks of jobs.

mod order;
mod text;

use std::cell::LazyCell;
use std::collections::HashSet;
use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use jobsize_advise::summary::{ArraySummary, JobFamily, JobView, Totals};
use jobsize_core::{Job, State};
use jobsize_render::{csv, report};
use order::SortOrder;

use crate::context::{Context, Format};
use crate::output;
use jobsize_app::runs;
use jobsize_app::watch::PendingJobs;

/// The failed jobs whose logs are quoted in JSON.
const MAX_LOG_COUNT: usize = 100;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobsize report                    your recent jobs
  jobsize report 12345              one job, or one array
  jobsize report --since 30d --state timeout,oom
  jobsize report sacct.txt --sort unused --limit 10")]
pub struct Args {
    /// Job ids, files or directories of records, or - for standard input [default: your recent jobs]
    #[arg(value_name = "RUN")]
    runs: Vec<String>,
    /// The order of the rows [default: by start, newest last]
    #[arg(long, value_name = "KEY", ignore_case = true)]
    sort: Option<SortOrder>,
    /// Show this many jobs: the newest, or the first by --sort [default for a table: 40, or 1000 in a pipe]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,
    /// Show a row for every job and array task
    #[arg(long, conflicts_with = "limit")]
    all: bool,
    #[command(flatten)]
    filter: crate::filter::FilterOptions,
}

pub fn run_report(args: Args, context: &Context) -> Result<ExitCode> {
    match context.get_format() {
        Format::Human => text::print_text_report(&args, context)?,
        Format::Json => write_json(&args, context)?,
        Format::Csv => write_csv(&args, context)?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Like `runs::for_each_job`, but asks the scheduler once for the pending jobs and why they wait.
fn for_each_explained_job(
    args: &Args,
    context: &Context,
    mut visitor: impl FnMut(Job) -> io::Result<()>,
) -> Result<()> {
    let names = args.runs.iter().filter(|run| !Path::new(run).exists()).flat_map(|run| run.split(','));
    let ids: Vec<String> = names.filter(|id| runs::is_job_id(id)).map(str::to_owned).collect();
    // A file's jobs may be from another time or cluster.
    let is_live = args.runs.is_empty() || !ids.is_empty();
    let pending = LazyCell::new(|| PendingJobs::query(context, &ids));
    let mut listed_numbers = HashSet::new();
    runs::for_each_job(context, &args.runs, &args.filter, |mut job| {
        if is_live && job.state == State::Pending {
            listed_numbers.insert(job.get_number().to_owned());
        }
        if is_live && PendingJobs::is_unexplained(&job) {
            pending.explain_job(&mut job);
        }
        visitor(job)
    })?;
    // Slurm's accounting omits a job that is held or has a dependency.
    let selects_pending = args.filter.state.is_empty() || args.filter.state.contains(&State::Pending);
    if args.runs.is_empty() && args.filter.until.is_none() && selects_pending {
        let is_unlisted = |job: &&Job| !listed_numbers.contains(job.get_number()) && args.filter.lists_job(job);
        pending.iter_jobs().filter(is_unlisted).cloned().try_for_each(visitor)?;
    }
    Ok(())
}

/// Returns the directories of the files among `args.runs`, where their jobs' logs may be.
fn list_record_directories(args: &Args) -> Vec<&Path> {
    let paths = args.runs.iter().map(Path::new).filter(|path| path.exists());
    let mut directories: Vec<&Path> =
        paths.filter_map(|path| if path.is_dir() { Some(path) } else { path.parent() }).collect();
    directories.dedup();
    directories
}

/// Passes each job to `visitor`. Jobs are streamed unless `args.sort` or `args.limit` requires sorting.
fn for_each_reported_job(args: &Args, context: &Context, mut visitor: impl FnMut(Job) -> io::Result<()>) -> Result<()> {
    if args.sort.is_none() && args.limit.is_none() {
        return for_each_explained_job(args, context, visitor);
    }
    let mut top_rows = order::TopRows::new(args.sort, args.limit.map_or(usize::MAX, |limit| limit as usize));
    for_each_explained_job(args, context, |job| {
        top_rows.push(job.into());
        Ok(())
    })?;
    Ok(top_rows.finish().into_iter().try_for_each(|row| visitor(row.job))?)
}

fn write_csv(args: &Args, context: &Context) -> Result<()> {
    // The header is deferred until the first job, so that unreadable input prints only its error.
    let create_writer = || csv::Writer::new(output::open_data_writer(), &report::CSV_HEADER);
    let mut writer = None;
    for_each_reported_job(args, context, |job| match &mut writer {
        Some(writer) => report::write_csv_row(writer, &job),
        None => report::write_csv_row(writer.insert(create_writer()?), &job),
    })?;
    Ok(writer.map_or_else(create_writer, Ok)?.finish()?)
}

fn write_json(args: &Args, context: &Context) -> Result<()> {
    let site = context.get_site()?;
    let (mut out, is_pretty) = (output::open_data_writer(), io::stdout().is_terminal());
    let (mut totals, mut related_jobs) = (Totals::default(), JobFamily::default());
    let (directories, mut log_budget) = (list_record_directories(args), 0..MAX_LOG_COUNT);
    for_each_reported_job(args, context, |job| {
        out.write_all(if totals.job_count == 0 { b"{\"jobs\":[\n" } else { b",\n" })?;
        let serialize = if is_pretty { serde_json::to_writer_pretty } else { serde_json::to_writer };
        let should_read_log = job.state.has_failed() && log_budget.next().is_some();
        let log = should_read_log.then(|| context.read_failure_log(&job, &directories)).flatten();
        serialize(&mut out, &JobView::new(&job, site).with_log(log))?;
        totals.add(&job);
        related_jobs.add(&job);
        Ok(())
    })?;
    let array = related_jobs.get_jobs().and_then(|tasks| ArraySummary::from_tasks(tasks, site));
    let prefix = if totals.job_count == 0 { "{\"jobs\":[" } else { "\n" };
    let (totals, array) = (serde_json::to_string(&totals)?, serde_json::to_string(&array)?);
    writeln!(out, "{prefix}],\n\"totals\":{totals},\n\"array\":{array}}}")?;
    Ok(out.flush()?)
}
