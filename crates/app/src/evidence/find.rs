//! Collects a script's runs: those named by the user, or those in the history, the scheduler and the script's
//! directory.

use std::cmp::Reverse;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};
use jobsize_core::job_id::get_submission_id;
use jobsize_core::merge::merge_jobs;
use jobsize_core::text::{format_count, format_list};
use jobsize_core::{Finding, Job, Seconds};
use jobsize_model::MAX_HISTORY_RUN_COUNT;
use jobsize_sched::queue::RETRY_JOB_NAME;
use jobsize_sched::{Scheduler, UserFilter, WindowQuery};
use jobsize_store::Query;
use rustc_hash::FxHashSet;

use super::run_match::TargetScript;
use crate::Application;
use crate::history;
use crate::runs::{self, AdjacentRuns, Filter, gpu_logs};

/// The time range of the scheduler query. History queries are unbounded.
const SCHEDULER_LOOKBACK: Seconds = Seconds(30 * 86_400);
/// Slurm's accounting has a job up to several seconds after the controller has seen it end.
const MAX_ACCOUNTING_POLL_COUNT: usize = 5;
const ACCOUNTING_POLL_INTERVAL: Duration = Duration::from_millis(1500);

pub fn load_named_runs(
    app: &Application,
    target: &TargetScript,
    run_arguments: &[String],
) -> Result<(Vec<Job>, Vec<Finding>)> {
    let (files, ids): (Vec<String>, Vec<String>) =
        run_arguments.iter().cloned().partition(|run| run == "-" || Path::new(run).exists());
    let mut jobs = if ids.is_empty() { Vec::new() } else { runs::load_jobs(app, &ids, &Filter::default())? };
    let mut findings = Vec::new();
    for file in &files {
        let (file_jobs, finding) = load_jobs_from_file(app, target, file)?;
        jobs.extend(file_jobs);
        findings.extend(finding);
    }
    if jobs.is_empty() {
        bail!("found no job in {}", format_list(run_arguments, 3));
    }
    let mut jobs = merge_jobs(jobs);
    gpu_logs::join_gpu_logs(&mut jobs);
    jobs.iter_mut().for_each(Job::drop_series);
    Ok((jobs, findings))
}

/// Loads the jobs in `file` that have the job name of `target`, or all jobs if none has it.
fn load_jobs_from_file(app: &Application, target: &TargetScript, file: &str) -> Result<(Vec<Job>, Option<Finding>)> {
    let has_other_name = |job: &Job| !job.name.is_empty() && !target.has_name(&job.name);
    let (mut jobs, mut logs, mut read_count, mut has_match) = (Vec::new(), Vec::new(), 0, false);
    // A site-wide dump does not fit in memory, so jobs with other names are dropped after the first match.
    runs::for_each_job(app, &[file.to_owned()], &Filter::default(), |mut job| {
        // It is joined to its job once all files are read.
        if gpu_logs::is_gpu_log(&job) {
            logs.push(job);
            return Ok(());
        }
        job.drop_series();
        read_count += 1;
        let is_other = has_other_name(&job);
        has_match |= !is_other && !job.name.is_empty();
        jobs.extend((!has_match || !is_other).then_some(job));
        Ok(())
    })?;
    let finding = if has_match {
        jobs.retain(|job| !has_other_name(job));
        let message = format!(
            "Left out {} in {file} not named like {}.",
            format_count(read_count - jobs.len(), "job"),
            target.name
        );
        (jobs.len() < read_count).then(|| Finding::new_note("other-names", message))
    } else {
        None
    };
    jobs.append(&mut logs);
    Ok((jobs, finding))
}

/// Returns the user's newest jobs and those that may be runs of `target`, newest first, with the records beside it.
/// With `may_be_stale`, a very recent sync is not repeated.
pub fn discover_jobs(app: &Application, target: &TargetScript, may_be_stale: bool) -> Result<(Vec<Job>, AdjacentRuns)> {
    let is_synced = may_be_stale && history::is_recently_synced(app);
    let scheduler = app.get_scheduler().filter(|_| !is_synced);
    let mut jobs = load_history_jobs(app, scheduler, target)?;
    let has_ended_run = jobs.iter().any(|job| job.state.has_ended() && target.is_candidate_run(job));
    let has_enough_runs = may_be_stale && has_ended_run;
    if let Some(scheduler) = scheduler.filter(|_| !app.has_missing_jobs() && !has_enough_runs) {
        let mut just_ended = scheduler.list_just_ended_jobs();
        just_ended.retain(|job| target.is_candidate_run(job));
        let is_recorded = |jobs: &[Job], ended: &Job| {
            jobs.iter().any(|job| job.id == ended.id && job.state.has_ended() && job.requested.seconds.is_some())
        };
        for _ in 0..MAX_ACCOUNTING_POLL_COUNT {
            if just_ended.iter().all(|ended| is_recorded(&jobs, ended)) {
                break;
            }
            app.with_progress("Waiting for accounting", || std::thread::sleep(ACCOUNTING_POLL_INTERVAL));
            jobs = load_history_jobs(app, Some(scheduler), target)?;
        }
    }
    let known_numbers: FxHashSet<&str> = jobs.iter().map(Job::get_number).collect();
    let is_known = |id: &str| is_synced || known_numbers.contains(get_submission_id(id));
    let mut adjacent = match target.path {
        Some(path) => runs::find_adjacent_runs(app, path, target.script, &target.name, is_known)?,
        None => AdjacentRuns::default(),
    };
    if !adjacent.jobs.is_empty() {
        jobs.append(&mut adjacent.jobs);
        jobs = merge_jobs(jobs);
    }
    gpu_logs::join_discovered_logs(&mut jobs, std::mem::take(&mut adjacent.gpu_logs));
    jobs.retain(|job| job.name != RETRY_JOB_NAME);
    jobs.reverse();
    jobs.sort_by_key(|job| Reverse(job.submitted.or(job.started).or(adjacent.get_record_mtime(job))));
    Ok((jobs, adjacent))
}

/// Syncs the history, and returns the user's newest jobs and those with the job name of `target`.
fn load_history_jobs(app: &Application, scheduler: Option<&dyn Scheduler>, target: &TargetScript) -> Result<Vec<Job>> {
    let window = WindowQuery {
        users: UserFilter::Current,
        since: app.get_unix_time() - SCHEDULER_LOOKBACK.0 as i64,
        until: None,
        name: None,
    };
    let unsaved_jobs = match scheduler.map(|scheduler| history::sync_history(app, scheduler, &window)) {
        Some(Ok(sync_result)) => {
            match &sync_result.save_result {
                Ok(_) if !app.has_missing_jobs() => history::mark_synced(app),
                Ok(_) => {}
                Err(error) => history::warn_unsaved(app, error),
            }
            sync_result.unsaved_jobs
        }
        Some(Err(error)) => {
            app.warn_scheduler_failure("continuing without the scheduler's records", &error);
            Vec::new()
        }
        None => Vec::new(),
    };
    let snapshot = history::open_history(app)?.with_jobs(unsaved_jobs);
    // Imported records may contain other users' jobs. Filter by user only if some job has the current user name.
    let user_name = app.get_user_name();
    let user = user_name.filter(|user_name| {
        !snapshot.find_newest_jobs(&Query { user: Some(user_name), ..Query::default() }, 1).is_empty()
    });
    let user_query = Query { user, ..Query::default() };
    let has_name = |name: &str| target.has_name(name);
    let mut jobs = snapshot.find_newest_jobs(&user_query, MAX_HISTORY_RUN_COUNT);
    jobs.extend(
        snapshot.find_newest_jobs(&Query { name_filter: Some(&has_name), ..user_query }, MAX_HISTORY_RUN_COUNT),
    );
    Ok(merge_jobs(jobs))
}
