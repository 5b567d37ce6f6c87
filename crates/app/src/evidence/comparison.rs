//! Compares the jobs that may be runs of a script with its next submission.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use jobsize_advise::sizing::{Candidate, RunMatch};
use jobsize_advise::work::{MAX_COMPARED_SUBMISSION_COUNT, NextWork};
use jobsize_core::work::{Salt, WorkField};
use jobsize_core::{Bytes, Job, State, Text};
use rustc_hash::FxHashMap;

use super::past_work::{PastRun, WorkReconstructor};
use super::run_match::{ScriptLocation, TargetScript};
use crate::Application;
use crate::runs::{self, AdjacentRuns};
use crate::work::{Invocation, JobVariables, Work, WorkInspector, resolve_start_directory};

/// The logs of this many of the newest runs are read.
const MAX_CHECKED_LOG_COUNT: usize = 300;

pub struct MatchedRuns {
    /// Oldest first.
    pub runs: Vec<Candidate<'static>>,
    pub work: Work,
    pub input_bytes: Option<Bytes>,
}

/// Matches `jobs`, newest first, with `target`. `arguments` are those of a submission that is being made now, and
/// `stated_input` is the size of `--input`.
pub fn match_runs(
    app: &Application,
    target: &TargetScript,
    (jobs, adjacent): (Vec<Job>, AdjacentRuns),
    arguments: Option<&[String]>,
    stated_input: Option<Bytes>,
) -> MatchedRuns {
    let (mut submissions, submission_indices) = group_submissions(target, &jobs, &adjacent);
    let directory =
        resolve_start_directory(target.script, &choose_submit_directory(target, &submissions, arguments.is_some()));
    let own_jobs = || jobs.iter().zip(&submission_indices).filter(|(_, index)| index.is_some()).map(|(job, _)| job);
    let get_period = |job: &Job| {
        let time_limit = job.requested.seconds.map_or(i64::MAX, |limit| limit.0.try_into().unwrap_or(i64::MAX));
        let started = job.started.filter(|_| job.state != State::Pending)?;
        Some(started..=job.ended.unwrap_or(started.saturating_add(time_limit)))
    };
    let mut inspector = WorkInspector::new(app.get_salt(), own_jobs().filter_map(get_period).collect());
    let mut work = inspect_next_work(app, target, &directory, arguments, &mut inspector);
    WorkReconstructor::new(app, target, &directory).fill_identities(&mut submissions, &mut inspector);
    add_directories(&mut work.next, target, &submissions, &directory, &mut inspector);

    let mut run_matches: Vec<Option<RunMatch>> =
        submissions.iter().map(|run| target.match_other_script(&run.job, run.location, &work.next)).collect();
    let compared: Vec<usize> = (0..submissions.len()).filter(|&index| run_matches[index].is_none()).collect();
    let comparison = work.next.compare_runs(&compared.iter().map(|&index| &submissions[index].job).collect::<Vec<_>>());
    let has_stated_inputs = stated_input.is_some()
        && submissions
            .iter()
            .any(|run| run.job.submission.as_ref().is_some_and(|submission| submission.input_bytes.is_some()));
    let is_own_result = |(&index, &run_match): (&usize, &RunMatch)| {
        run_match == RunMatch::SameScript && submissions[index].job.state == State::Completed
    };
    let has_own_result = compared.iter().zip(&comparison.run_matches).any(is_own_result);
    for ((&index, run_match), input_size) in compared.iter().zip(comparison.run_matches).zip(comparison.input_sizes) {
        let run = &mut submissions[index];
        let has_stated_input = has_stated_inputs && run.job.submission_mut().input_bytes.is_some();
        run_matches[index] = Some(match run_match {
            // A copy's runs matter only until this script has its own.
            _ if has_own_result
                && run.location == ScriptLocation::OtherDirectory
                && run_match != RunMatch::SameScript =>
            {
                RunMatch::Unrelated
            }
            // `--input` declares that the size of the input is what sets the runs apart.
            RunMatch::Changed(WorkField::Arguments | WorkField::Files) if has_stated_input => {
                RunMatch::Variant(WorkField::InputSize)
            }
            _ => run_match,
        });
        if !has_stated_inputs {
            run.job.submission_mut().input_bytes = input_size.filter(|_| run_match != RunMatch::SameScript);
        }
    }

    let mut remaining_log_count = MAX_CHECKED_LOG_COUNT;
    let to_candidate = |(mut job, index): (Job, Option<usize>)| {
        let run_match = index.and_then(|index| run_matches[index]).unwrap_or(RunMatch::Unrelated);
        if let Some(shared) = index.and_then(|index| submissions[index].job.submission.as_deref()) {
            job.submission_mut().input_bytes = shared.input_bytes;
        }
        if run_match != RunMatch::Unrelated && remaining_log_count > 0 {
            remaining_log_count -= 1;
            runs::check_job_logs(&mut job, Some(target.script));
        }
        Candidate { job: Cow::Owned(job), run_match }
    };
    let mut runs: Vec<Candidate> = jobs.into_iter().zip(submission_indices).map(to_candidate).collect();
    runs.reverse();
    MatchedRuns { runs, work, input_bytes: if has_stated_inputs { stated_input } else { comparison.next_input_size } }
}

/// Returns `jobs`, which the user named, as runs of `target`.
pub fn accept_named_runs(
    app: &Application,
    target: &TargetScript,
    jobs: Vec<Job>,
    stated_input: Option<Bytes>,
) -> MatchedRuns {
    let work_dir = jobs.iter().rev().find_map(|job| job.submission.as_ref()?.work_dir.as_ref().map(PathBuf::from));
    let directory =
        work_dir.filter(|directory| directory.is_dir()).unwrap_or_else(|| choose_submit_directory(target, &[], false));
    let mut inspector = WorkInspector::new(Salt::default(), Vec::new());
    let work =
        inspect_next_work(app, target, &resolve_start_directory(target.script, &directory), None, &mut inspector);
    let mut runs: Vec<Candidate> =
        jobs.into_iter().map(|job| Candidate { job: Cow::Owned(job), run_match: RunMatch::Named }).collect();
    let newest = runs.iter_mut().rev().take(MAX_CHECKED_LOG_COUNT);
    newest.for_each(|run| runs::check_job_logs(run.job.to_mut(), Some(target.script)));
    MatchedRuns { runs, work, input_bytes: stated_input }
}

/// Returns one job of each submission that may be a run of `target`, and each job's index among those.
fn group_submissions(
    target: &TargetScript,
    jobs: &[Job],
    adjacent: &AdjacentRuns,
) -> (Vec<PastRun>, Vec<Option<usize>>) {
    let mut submissions: Vec<PastRun> = Vec::new();
    let mut indices: FxHashMap<(Text, Option<i64>), usize> = FxHashMap::default();
    let find_index = |job: &Job| {
        let key = (job.get_number().into(), job.submitted);
        if let Some(&index) = indices.get(&key) {
            // An array's finished task that started first shows best what the array read.
            let rank = |job: &Job| (job.state != State::Completed, job.started.is_none(), job.started);
            if rank(job) < rank(&submissions[index].job) {
                submissions[index].job = job.clone();
            }
            return Some(index);
        }
        if submissions.len() >= MAX_COMPARED_SUBMISSION_COUNT || !target.is_candidate_run(job) {
            return None;
        }
        let record_mtime = adjacent.get_record_mtime(job);
        submissions.push(PastRun {
            job: job.clone(),
            location: target.locate_script(job, record_mtime.is_some()),
            record_mtime,
        });
        Some(*indices.entry(key).or_insert(submissions.len() - 1))
    };
    let submission_indices = jobs.iter().map(find_index).collect();
    (submissions, submission_indices)
}

/// Returns the directory from which the script will be submitted. Unless it `is_submitted_now`, that is a guess.
fn choose_submit_directory(target: &TargetScript, submissions: &[PastRun], is_submitted_now: bool) -> PathBuf {
    let current = std::env::current_dir().unwrap_or_default();
    let Some(script_directory) = target.canonical_path.as_deref().and_then(Path::parent).filter(|_| !is_submitted_now)
    else {
        return current;
    };
    let own_runs = submissions.iter().filter(|run| run.location == ScriptLocation::SameFile);
    let mut directories: Vec<&str> =
        own_runs.filter_map(|run| run.job.submission.as_ref()?.work_dir.as_deref()).collect();
    directories.dedup();
    let directories: Vec<PathBuf> =
        directories.into_iter().filter_map(|path| Path::new(path).canonicalize().ok()).collect();
    match directories.first() {
        None => script_directory.to_owned(),
        Some(newest)
            if !directories.contains(&current)
                && (newest == script_directory || script_directory.starts_with(&current)) =>
        {
            newest.clone()
        }
        Some(_) => current,
    }
}

fn inspect_next_work(
    app: &Application,
    target: &TargetScript,
    directory: &Path,
    arguments: Option<&[String]>,
    inspector: &mut WorkInspector,
) -> Work {
    let variables = JobVariables::from_submission(target.script, &app.config.variables, true);
    let invocation = Invocation {
        script: target.script,
        directory,
        arguments: arguments.unwrap_or_default(),
        variables,
        started: None,
    };
    let mut work = inspector.inspect(&invocation);
    match arguments {
        Some(_) => work.next.unknown_variables.clear(),
        None => _ = work.next.identity.arguments.take_if(|_| work.requires_arguments),
    }
    work
}

/// Adds to `next` the names under which `submissions` know `directory`, and the files that those there had open.
fn add_directories(
    next: &mut NextWork,
    target: &TargetScript,
    submissions: &[PastRun],
    directory: &Path,
    inspector: &mut WorkInspector,
) {
    next.directories.push(directory.to_string_lossy().into());
    for run in submissions {
        let Some((submission, work_dir)) =
            run.job.submission.as_deref().and_then(|submission| Some((submission, submission.work_dir.as_ref()?)))
        else {
            continue;
        };
        // A directory that no longer exists was moved here, if the run's record is here.
        let is_alias = || match Path::new(work_dir).is_dir() {
            true => resolve_start_directory(target.script, Path::new(work_dir)) == directory,
            false => run.record_mtime.is_some(),
        };
        if !next.directories.contains(work_dir) && is_alias() {
            next.directories.push(work_dir.clone());
        }
        if let Some(identity) = submission.work.as_ref().filter(|_| next.directories.contains(work_dir)) {
            inspector.add_files_opened_by(next, identity, directory);
        }
    }
}
