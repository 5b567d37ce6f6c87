//! Determines which attempts were retries, and which steps a run did not finish.

use jobsize_core::State;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Task;

/// Beyond this many unfinished steps, no more are searched for downstream steps.
const MAX_UPSTREAM_STEP_COUNT: usize = 64;

pub(super) struct StepProgress {
    /// One for each task of the step.
    pub attempts: Vec<AttemptStatus>,
    /// Whether a task is missing because its input was never produced.
    pub is_blocked_upstream: bool,
}

#[derive(Clone, Copy)]
pub(super) struct AttemptStatus {
    pub is_retry: bool,
    pub is_in_latest_run: bool,
    /// Whether neither this attempt nor another completed the task.
    pub is_unresolved: bool,
}

impl AttemptStatus {
    pub fn is_outstanding(&self) -> bool {
        self.is_unresolved && self.is_in_latest_run
    }
}

/// Returns the progress of each of `steps`, whose tasks are in order of submission.
pub(super) fn assess_steps(steps: &[&[Task]]) -> Vec<StepProgress> {
    let mut progress: Vec<StepProgress> = steps
        .iter()
        .map(|tasks| StepProgress { attempts: assess_attempts(tasks), is_blocked_upstream: false })
        .collect();
    let list_outstanding_tags = |(tasks, progress): (&&[Task], &StepProgress)| -> Vec<_> {
        let outstanding = tasks.iter().zip(&progress.attempts).filter(|(_, status)| status.is_outstanding());
        outstanding.map(|(task, _)| task.tag.clone()).collect()
    };
    let outstanding_tags: Vec<_> = steps.iter().zip(&progress).map(list_outstanding_tags).collect();
    let unfinished = steps.iter().zip(&outstanding_tags).filter(|(_, tags)| !tags.is_empty());
    let upstream_steps: Vec<(FxHashMap<&str, i64>, _)> = (unfinished.take(MAX_UPSTREAM_STEP_COUNT))
        .map(|(tasks, tags)| {
            let end_times = iter_completed(tasks).filter_map(|task| Some((&*task.tag, task.job.ended?)));
            (end_times.filter(|(tag, _)| !tag.is_empty()).collect(), tags)
        })
        .collect();
    for (tasks, progress) in steps.iter().zip(&mut progress).filter(|_| !upstream_steps.is_empty()) {
        let completed_tags: FxHashSet<&str> = iter_completed(tasks).map(|task| &*task.tag).collect();
        // A step is taken to be downstream if it handles the same tags, each only after the other step has.
        progress.is_blocked_upstream = upstream_steps.iter().any(|(end_times, outstanding_tags)| {
            let mut delays = tasks.iter().filter_map(|task| Some(task.job.submitted? - end_times.get(&*task.tag)?));
            outstanding_tags.iter().any(|tag| !completed_tags.contains(&**tag))
                && delays.next_back().is_some_and(|delay| delay >= 0)
        });
    }
    progress
}

fn iter_completed(tasks: &[Task]) -> impl Iterator<Item = &Task> {
    tasks.iter().filter(|task| task.job.state == State::Completed)
}

fn assess_attempts(tasks: &[Task]) -> Vec<AttemptStatus> {
    let newest = &tasks[tasks.len() - 1];
    let run_start = tasks.iter().filter(|task| task.run_index == newest.run_index).find_map(|task| task.job.submitted);
    let failed_tags: FxHashSet<&str> =
        tasks.iter().filter(|task| task.job.state != State::Completed).map(|task| &*task.tag).collect();
    let last_completions: FxHashMap<&str, &Task> =
        iter_completed(tasks).filter(|task| failed_tags.contains(&*task.tag)).map(|task| (&*task.tag, task)).collect();
    let mut earlier_failures = FxHashSet::default();
    let assess_attempt = |task: &Task| {
        let key = (task.run_index, task.tag.clone());
        let follows_failure = earlier_failures.remove(&key);
        let is_completed = task.job.state == State::Completed;
        if !is_completed && task.job.state.has_ended() && task.job.state != State::Cancelled {
            earlier_failures.insert(key);
        }
        let is_resolved = is_completed || last_completions.get(&*task.tag).is_some_and(|other| resolves(other, task));
        AttemptStatus {
            is_retry: task.attempt.map_or(follows_failure, |attempt| attempt > 1),
            // Without timestamps, all runs count as the latest.
            is_in_latest_run: task.run_index == newest.run_index || task.job.submitted >= run_start,
            is_unresolved: !is_resolved,
        }
    };
    tasks.iter().map(assess_attempt).collect()
}

/// Returns whether `completed` shows the full need of `failed`. Different tasks of one run can have the same tag.
fn resolves(completed: &Task, failed: &Task) -> bool {
    let is_later = match (completed.job.submitted, failed.job.submitted) {
        (Some(second), Some(first)) => second > first && Some(second + 1) >= failed.job.ended,
        _ => true,
    };
    match completed.run_index == failed.run_index {
        true => is_later && (completed.attempt.is_none() || completed.attempt > failed.attempt),
        false => is_later || !failed.job.state.is_kill_at_limit(),
    }
}
