//! Merges multiple records of one job. The result is independent of record order and duplicates.

mod identity;
mod join;
#[cfg(test)]
mod tests;

use std::cmp::{Ordering, Reverse};
use std::collections::{HashMap, HashSet};

pub use identity::{JobKey, is_same_run};
use join::{compute_precedence, join_records, join_submissions};

use crate::job::{Caveat, Submission};
use crate::request::iter_array_indices;
use crate::{Job, JobId, State};

/// The most start times that the records of one completed run have: those of two time zones, and a recorder's.
const MAX_TIME_ZONE_COUNT: usize = 3;
/// The most earlier runs of one ID that a record with a start time is compared with.
const MAX_COMPARED_RUN_COUNT: usize = 128;

/// Merges `jobs` into one record per run, sorted by ID. Attempts of a requeued job, and jobs that reuse an ID, remain
/// separate, earliest first.
pub fn merge_jobs(mut jobs: Vec<Job>) -> Vec<Job> {
    normalize_raw_ids(&mut jobs);
    jobs.sort_by_cached_key(JobKey::from_job);
    // Merges in place, because `jobs` can be most of the program's memory.
    let (mut write_index, mut read_index) = (0, 0);
    while read_index < jobs.len() {
        let key = JobKey::from_job(&jobs[read_index]);
        let end = read_index + 1 + jobs[read_index + 1..].iter().take_while(|job| JobKey::from_job(job) == key).count();
        if end - read_index == 1 {
            jobs.swap(write_index, read_index);
            write_index += 1;
        } else {
            for run in group_into_runs(jobs[read_index..end].iter_mut().map(std::mem::take).collect()) {
                jobs[write_index] = run;
                write_index += 1;
            }
        }
        read_index = end;
    }
    jobs.truncate(write_index);
    jobs.chunk_by_mut(|a, b| a.get_number() == b.get_number()).filter(|sibling_jobs| sibling_jobs.len() > 1).for_each(
        |sibling_jobs| {
            propagate_submission(sibling_jobs);
            clear_started_ranges(sibling_jobs);
        },
    );
    jobs.retain(|job| !job.id.is_empty() || *job != Job::default());
    jobs
}

/// Copies the submission stored under the base job number to the tasks or components in `sibling_jobs`, then clears the
/// submission record.
fn propagate_submission(sibling_jobs: &mut [Job]) {
    let is_part =
        |job: &Job| job.get_array_index().is_some() || job.get_component_index().is_some() || job.id.contains("_[");
    let is_submission_record =
        |job: &Job| job.state == State::Pending && job.submitted.is_none() && job.submission.is_some() && !is_part(job);
    let has_script_path =
        |job: &Job| is_part(job) && job.submission.as_ref().is_some_and(|submission| submission.script_path.is_some());
    let Some(index) =
        sibling_jobs.iter().position(is_submission_record).or_else(|| sibling_jobs.iter().position(has_script_path))
    else {
        return;
    };
    let source_job = sibling_jobs[index].clone();
    let submitted = source_job.submitted.or_else(|| sibling_jobs.iter().filter_map(|job| job.submitted).max());
    // A requeued task gets a new submit time, but an ID is reused only weeks later.
    let is_recent = |job: &Job| job.submitted.zip(submitted).is_none_or(|(a, b)| a.abs_diff(b) < 14 * 86_400);
    let shared =
        Submission { stdout_path: None, stderr_path: None, ..*source_job.submission.clone().unwrap_or_default() };
    let mut propagated = false;
    for job in sibling_jobs
        .iter_mut()
        .filter(|job| is_part(job) && identity::has_same_user_and_cluster(job, &source_job) && is_recent(job))
    {
        *job.submission_mut() = join_submissions(std::mem::take(job.submission_mut()), shared.clone());
        propagated = true;
    }
    if propagated && is_submission_record(&source_job) {
        sibling_jobs[index] = Job::default();
    }
}

/// Clears the records of pending array ranges, such as `14_[1-8]`, that are outdated because one of their tasks has
/// a record of its own.
fn clear_started_ranges(sibling_jobs: &mut [Job]) {
    let mut indices: Vec<u64> = sibling_jobs.iter().filter_map(Job::get_array_index).collect();
    indices.sort_unstable();
    for job in sibling_jobs.iter_mut().filter(|job| job.state == State::Pending) {
        let spec = job.id.split_once("_[").and_then(|(_, spec)| spec.strip_suffix(']'));
        if spec.is_some_and(|spec| iter_array_indices(spec).any(|index| indices.binary_search(&index).is_ok())) {
            *job = Job::default();
        }
    }
}

/// Groups `records` with the same ID into runs. Records with the most complete timestamps are processed first, and the
/// others are merged into them.
fn group_into_runs(mut records: Vec<Job>) -> Vec<Job> {
    let rank = |job: &Job| (job.submitted.is_some(), job.started.is_some(), compute_precedence(job));
    let serialize = |job: &Job| format!("{job:?}");
    let break_tie = |a: &Job, b: &Job| if a == b { Ordering::Equal } else { serialize(a).cmp(&serialize(b)) };
    records.sort_by(|a, b| rank(b).cmp(&rank(a)).then_with(|| break_tie(b, a)));
    records.dedup();
    // A periodic job, as from scrontab, completes under one ID at times that look like those of other time zones.
    let completed = records.iter().filter(|job| job.state == State::Completed);
    let is_periodic = completed.filter_map(|job| job.started).collect::<HashSet<_>>().len() > MAX_TIME_ZONE_COUNT;
    let is_same_run = if is_periodic { identity::is_same_run_in_one_zone } else { is_same_run };
    let mut runs: Vec<Job> = Vec::new();
    let is_large = records.len() > MAX_COMPARED_RUN_COUNT && records.iter().all(|job| job.started.is_some());
    if is_large {
        // The records of one run are then near each other, so that the cost is linear.
        records.sort_by_key(|job| job.started);
    }
    for record in records {
        let first_index = if is_large { runs.len().saturating_sub(MAX_COMPARED_RUN_COUNT) } else { 0 };
        // The next attempt of a requeued job may have only a submit time.
        let distance = |run: &Job| run.started.or(run.submitted).zip(record.started).map(|(a, b)| a.abs_diff(b));
        let matching_runs = runs[first_index..].iter_mut().filter(|run| is_same_run(run, &record));
        match matching_runs.max_by_key(|run| (Reverse(distance(run)), run.submitted, run.started)) {
            Some(run) => *run = join_records(std::mem::take(run), record),
            None => runs.push(record),
        }
    }
    runs.sort_by_key(|run| (run.submitted.or(run.started), run.started.is_none(), run.started));
    if let Some(first_attempt) =
        runs.iter().position(|run| matches!(run.state, State::Requeued | State::Preempted | State::NodeFailure))
    {
        for run in &mut runs[first_attempt + 1..] {
            run.caveats.retain(|&caveat| caveat != Caveat::EarlierAttemptsMissing);
        }
    }
    runs
}

/// Replaces Slurm's raw job number with the canonical ID, in records that identify an array task or component only by
/// that number.
fn normalize_raw_ids(jobs: &mut [Job]) {
    let parts: HashMap<&str, &Job> =
        jobs.iter().filter(|job| !job.raw_id.is_empty()).map(|job| (&*job.raw_id, job)).collect();
    let find_canonical_id =
        |job: &Job| parts.get(&*job.id).filter(|part| identity::can_be_same_run(part, job)).map(|part| part.id.clone());
    let changes: Vec<(usize, JobId)> =
        jobs.iter().enumerate().filter_map(|(index, job)| Some((index, find_canonical_id(job)?))).collect();
    for (index, id) in changes {
        jobs[index].raw_id = std::mem::replace(&mut jobs[index].id, id).as_str().into();
    }
}
