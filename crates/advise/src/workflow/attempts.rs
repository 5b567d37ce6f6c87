//! Selects among a step's attempts: those that show its request, and those that the sizer gets.

use jobsize_core::{Job, Resources, State};
use rustc_hash::FxHashSet;

use super::Task;
use super::progress::AttemptStatus;
use crate::diagnose::predicates::exceeded_limit;
use crate::sizing::get_input_bytes;

/// The sizer needs over 1 KiB for each run, and its headroom no longer changes with this many.
const MAX_SAMPLE_SIZE: usize = 5000;

/// In order of submission.
pub(super) struct StepAttempts<'a> {
    pub tasks: &'a [Task],
    pub statuses: &'a [AttemptStatus],
}

impl<'a> StepAttempts<'a> {
    fn iter_attempts(&self) -> impl Iterator<Item = (&'a Task, &'a AttemptStatus)> + use<'a> {
        self.tasks.iter().zip(self.statuses)
    }

    pub fn iter_first_attempts(&self, accepts: fn(&AttemptStatus) -> bool) -> impl Iterator<Item = &'a Task> + use<'a> {
        self.iter_attempts().filter(move |(_, status)| !status.is_retry && accepts(status)).map(|(task, _)| task)
    }

    /// Returns whether the first attempts of the latest run differ in the amount that `get_amount` reads.
    pub fn has_varying<T: PartialEq>(&self, get_amount: fn(Resources) -> Option<T>) -> bool {
        let first_attempts = self.iter_first_attempts(|status| status.is_in_latest_run);
        let mut amounts = first_attempts.filter_map(|task| get_amount(get_request(&task.job)));
        amounts.next().is_some_and(|first| amounts.any(|amount| amount != first))
    }

    /// Returns the largest request of the first attempts that `accepts` selects. An amount that none of them has comes
    /// from the newest attempt that has it.
    pub fn compute_max_request(&self, accepts: fn(&AttemptStatus) -> bool) -> Resources {
        fn find_max<T: Ord>(
            step: &StepAttempts,
            accepts: fn(&AttemptStatus) -> bool,
            get: fn(Resources) -> Option<T>,
        ) -> Option<T> {
            let get_amount = |task: &Task| get(get_request(&task.job));
            let maximum = step.iter_first_attempts(accepts).filter_map(get_amount).max();
            maximum.or_else(|| step.tasks.iter().rev().find_map(get_amount))
        }
        Resources {
            nodes: find_max(self, accepts, |request| request.nodes),
            cpus: find_max(self, accepts, |request| request.cpus),
            gpus: find_max(self, accepts, |request| request.gpus),
            mem_bytes: find_max(self, accepts, |request| request.mem_bytes),
            seconds: find_max(self, accepts, |request| request.seconds),
        }
    }

    pub fn count_tasks(&self) -> usize {
        let is_own_task = |(task, status): &(&Task, &AttemptStatus)| {
            task.job.state == State::Completed || status.is_unresolved && !status.is_retry
        };
        self.iter_attempts().filter(is_own_task).count().max(1)
    }

    /// Returns the attempts, with those that cannot decide an amount thinned to about `MAX_SAMPLE_SIZE`.
    fn sample_attempts(&self) -> Vec<(&'a Task, &'a AttemptStatus)> {
        let amounts: [fn(&Job) -> Option<f64>; 5] = [
            |job| Some(job.used.get_peak_memory()?.as_gib()),
            |job| Some(job.used.elapsed?.as_hours()),
            |job| job.used.memory.and(Some(job.used.elapsed?.as_hours())),
            |job| Some(job.used.cpu?.value.as_seconds()),
            |job| job.used.compute_busy_cores(),
        ];
        let is_ordinary = |(task, status): (&Task, &AttemptStatus)| {
            let has_details = get_input_bytes(&task.job).is_some() || !task.job.used.commands.is_empty();
            task.job.state == State::Completed && !status.is_retry && !has_details
        };
        let maxima = amounts.map(|get_amount| {
            let ordinary = self.iter_attempts().zip(0..).filter(|&(attempt, _)| is_ordinary(attempt));
            let values = ordinary.filter_map(|((task, _), index)| Some((get_amount(&task.job)?, index)));
            values.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, index)| index)
        });
        let stride = self.tasks.len().div_ceil(MAX_SAMPLE_SIZE);
        let is_retained = |&(attempt, index): &(_, usize)| {
            index.is_multiple_of(stride) || maxima.contains(&Some(index)) || !is_ordinary(attempt)
        };
        self.iter_attempts().zip(0..).filter(is_retained).map(|(attempt, _)| attempt).collect()
    }

    /// Returns the jobs that were not killed and, if any was, the jobs from which to size the kills.
    ///
    /// The sizer lets later runs override a kill, so a task that never completed is sized apart from the others.
    pub fn select_evidence(&self) -> (Vec<&'a Job>, Option<Vec<&'a Job>>) {
        let is_outstanding_kill =
            |(task, status): (&Task, &AttemptStatus)| exceeded_limit(&task.job) && status.is_outstanding();
        let has_outstanding_kill = self.iter_attempts().any(is_outstanding_kill);
        let sample = self.sample_attempts();
        let mut kill_limits = FxHashSet::default();
        let mut with_kills: Vec<&Job> = (sample.iter().copied().rev())
            .filter(|&attempt| !has_outstanding_kill || is_outstanding_kill(attempt))
            .map(|(task, _)| &task.job)
            // The newest kill at a limit stands for the earlier ones.
            .filter(|job| !exceeded_limit(job) || kill_limits.insert((job.state, job.requested)))
            .collect();
        with_kills.reverse();
        let unkilled = sample.iter().map(|(task, _)| &task.job).filter(|job| !exceeded_limit(job)).collect();
        (unkilled, (!kill_limits.is_empty()).then_some(with_kills))
    }
}

/// Returns what `job` asked for, without the hardware threads that the scheduler added.
fn get_request(job: &Job) -> Resources {
    Resources { cpus: job.specified_cpus.or(job.requested.cpus), ..job.requested }
}
