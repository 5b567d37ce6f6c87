//! Resolves RUN arguments to jobs.

mod filter;
pub(crate) mod gpu_logs;
mod log_failures;
mod log_files;
mod lookup;
mod merger;
mod output_logs;
mod progress;
mod record_files;
mod script_directory;
pub mod workflow_files;

use std::cell::LazyCell;
use std::io;
use std::path::Path;

use anyhow::{Result, bail};
pub use filter::Filter;
use jobsize_core::merge::merge_jobs;
use jobsize_core::text::format_count;
use jobsize_core::{Job, Seconds};
use jobsize_sched::{ReadStats, Sink};
use jobsize_workflow::Records;
pub use log_failures::check_job_logs;
pub(crate) use log_files::LogName;
pub use lookup::fetch_current_jobs;
pub(crate) use lookup::{fetch_jobs, find_jobs_by_id, load_recordings};
use merger::JobMerger;
use progress::Progress;
use record_files::RecordFiles;
pub(crate) use script_directory::{AdjacentRuns, find_adjacent_runs};

use crate::Application;

/// Up to this many jobs are buffered and fully merged before any is emitted.
const MAX_BUFFERED_JOB_COUNT: usize = 10_000;
/// Up to this many jobs have their recordings loaded and their logs scanned.
pub(crate) const MAX_INSPECTED_JOB_COUNT: usize = 500;
/// The scheduler is asked about up to this many of a workflow's tasks.
const MAX_LOOKED_UP_TASK_COUNT: usize = 10_000;

type JobVisitor<'a> = &'a mut dyn FnMut(Job) -> io::Result<()>;

/// Returns the jobs named by `runs`, merged and sorted by ID. If `runs` is empty, returns those of the history and the
/// scheduler.
pub fn load_jobs(app: &Application, runs: &[String], filter: &Filter) -> Result<Vec<Job>> {
    let mut jobs = Vec::new();
    visit_jobs(app, runs, filter, usize::MAX, None, &mut |job| {
        jobs.push(job);
        Ok(())
    })?;
    Ok(jobs)
}

/// Like [`load_jobs`], but streams large input to `visitor` in input order without buffering it.
pub fn for_each_job(
    app: &Application,
    runs: &[String],
    filter: &Filter,
    mut visitor: impl FnMut(Job) -> io::Result<()>,
) -> Result<()> {
    visit_jobs(app, runs, filter, MAX_BUFFERED_JOB_COUNT, None, &mut visitor)
}

/// Like [`for_each_job`], but returns the tasks in the workflow files among `runs` instead of visiting them.
pub fn load_tasks(
    app: &Application,
    runs: &[String],
    filter: &Filter,
    mut visitor: impl FnMut(Job),
) -> Result<Records> {
    let mut tasks = Records::default();
    visit_jobs(app, runs, filter, MAX_BUFFERED_JOB_COUNT, Some(&mut tasks), &mut |job| {
        visitor(job);
        Ok(())
    })?;
    Ok(tasks)
}

/// A workflow's tasks go to `task_output` if that is given, and otherwise to `visitor` like other jobs.
fn visit_jobs(
    app: &Application,
    runs: &[String],
    filter: &Filter,
    max_buffered_jobs: usize,
    task_output: Option<&mut Records>,
    visitor: JobVisitor,
) -> Result<()> {
    if runs.is_empty() {
        let progress = Progress::new(app);
        return lookup::visit_history_jobs(app, filter, &mut |job| {
            progress.count_job();
            visitor(job)
        });
    }
    let mut emit_job = |job: Job| if filter.accepts_job(&job) { visitor(job) } else { Ok(()) };
    let mut merger = JobMerger::new(max_buffered_jobs, &mut emit_job);
    let (mut files, mut ids) = (RecordFiles::new(app), Vec::new());
    for run in runs {
        match Path::new(run) {
            path if run == "-" || path.symlink_metadata().is_ok() => files.add_path(path)?,
            _ if run.split(',').all(is_job_id) => ids.extend(run.split(',').map(str::to_owned)),
            _ => {
                bail!("found no file {run}; a RUN is a job id, a file or directory of records, or - for standard input")
            }
        }
    }
    let mut tasks = files.read_workflow_files()?;
    let mut add_job = |job| tasks.claim_job(job).map_or(Ok(()), |job| merger.add_job(job));
    lookup::load_jobs_by_id(app, &ids)?.into_iter().try_for_each(&mut add_job)?;
    files.read_jobs(&mut add_job)?;
    let looked_up_jobs = lookup::find_jobs_by_id(app, &tasks.list_incomplete_ids(MAX_LOOKED_UP_TASK_COUNT))?;
    tasks.join_jobs(looked_up_jobs).into_iter().try_for_each(|job| merger.add_job(job))?;
    match task_output {
        Some(output) => {
            tasks.retain_tasks(|job| filter.accepts_job(job));
            *output = tasks;
        }
        None => tasks.into_jobs().try_for_each(|job| merger.add_job(job))?,
    }
    let mut jobs = merger.into_buffered_jobs()?;
    if jobs.len() <= MAX_INSPECTED_JOB_COUNT {
        if ids.len() < runs.len() {
            jobs.extend(lookup::load_recordings(app, &jobs)?);
            jobs = merge_jobs(jobs);
        }
        gpu_logs::join_gpu_logs(&mut jobs);
        for job in &mut jobs {
            check_job_logs(job, None);
            expand_log_paths(job);
        }
    }
    Ok(jobs.into_iter().try_for_each(emit_job)?)
}

/// Expands the symbols in the log paths of `job`, which Slurm records as they were typed.
fn expand_log_paths(job: &mut Job) {
    let Some(mut submission) = job.submission.take() else { return };
    for path in [&mut submission.stdout_path, &mut submission.stderr_path].into_iter().flatten() {
        if path.contains('%') {
            *path = log_files::expand_log_pattern(path, job);
        }
    }
    job.submission = Some(submission);
}

/// Returns whether `word` is a job ID (`14`, `14_5`, `48+1`, `10[3].pbshead`) or the name of a recording made outside a
/// job.
pub fn is_job_id(word: &str) -> bool {
    let has_id_prefix = word.starts_with(|c: char| c.is_ascii_digit()) || word.starts_with("run-");
    has_id_prefix && word.chars().all(|c| c.is_ascii_alphanumeric() || "_+[].-@".contains(c))
}

/// Returns the site's memory sampling interval, if known.
pub fn resolve_poll_interval(app: &Application) -> Result<Option<Seconds>> {
    Ok(app.get_site()?.accounting.get_peak_resolution())
}

/// Runs `run_query`, passes each job to `visitor`, and returns whether every record was readable.
/// The site is resolved concurrently, because it needs its own scheduler queries once a day.
pub fn query_scheduler(
    app: &Application,
    visitor: JobVisitor,
    run_query: impl FnOnce(&mut Sink) -> jobsize_sched::Result<()>,
) -> Result<bool> {
    std::thread::scope(|scope| {
        let site_thread = scope.spawn(|| app.get_site().ok());
        let site = LazyCell::new(|| site_thread.join().ok().flatten());
        // Without the site, a job could be misclassified and then stored with that error.
        let mut emit_job = |job| if site.is_some() { visitor(job) } else { Ok(()) };
        let get_poll_interval = || (*site)?.accounting.get_peak_resolution();
        let mut sink = Sink::with_lazy_poll_interval(&get_poll_interval, &mut emit_job);
        let result = app.with_progress("Asking the scheduler", || run_query(&mut sink));
        site.map_or_else(|| app.get_site(), Ok)?;
        result?;
        warn_unreadable_records(app, "the scheduler", &sink.stats);
        Ok(sink.stats.unreadable_count == 0)
    })
}

/// Prints the unreadable records and warnings in `stats`. `source` names the file or the scheduler.
pub fn warn_unreadable_records(app: &Application, source: &str, stats: &ReadStats) {
    if stats.unreadable_count > 0 {
        let examples = stats.error_examples.join("\n  ");
        app.warn_missing_jobs(&format!(
            "{source}: left out {} that could not be read\n  {examples}",
            format_count(stats.unreadable_count, "record")
        ));
    }
    stats.warnings.iter().for_each(|warning| app.emit_note(&format!("{source}: {warning}")));
}
