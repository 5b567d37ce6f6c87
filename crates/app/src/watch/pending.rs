//! Asks the scheduler why jobs wait, in one batch.

use jobsize_core::waiting::WaitCause;
use jobsize_core::{Job, State};

use crate::Application;

pub struct PendingJobs(pub(super) Vec<Job>);

impl PendingJobs {
    /// Queries the jobs with `ids`, or else the current user's. A failure leaves the reasons unknown.
    pub fn query(app: &Application, ids: &[String]) -> Self {
        let ids: Vec<String> = ids.iter().filter(|id| id.starts_with(|c: char| c.is_ascii_digit())).cloned().collect();
        Self(app.get_scheduler().and_then(|scheduler| scheduler.query_pending_jobs(&ids).ok()).unwrap_or_default())
    }

    pub fn iter_jobs(&self) -> impl Iterator<Item = &Job> {
        self.0.iter()
    }

    /// Returns whether a query would add to `job`. PBS's record has the cause, but not the limit behind it.
    pub fn is_unexplained(job: &Job) -> bool {
        job.state == State::Pending && job.waiting.as_ref().is_none_or(|waiting| waiting.cause == WaitCause::Limit)
    }

    /// Adds to a pending `job` why it waits, and the fields that its record lacks.
    pub fn explain_job(&self, job: &mut Job) {
        // Slurm lists an array's waiting tasks as one range, which shrinks as they start.
        let is_range = |one: &Job| one.id.contains("_[");
        let is_same_job =
            |pending: &&Job| job.state == State::Pending && (job.name == pending.name || job.name.is_empty());
        let mut candidates =
            self.0.iter().filter(|pending| pending.get_number() == job.get_number()).filter(is_same_job);
        let Some(pending) = candidates
            .clone()
            .find(|pending| pending.id == job.id)
            .or(candidates.find(|one| is_range(one) || is_range(job)))
        else {
            return;
        };
        if job.requested.cpus.is_none() {
            *job = Job { id: job.id.clone(), ..pending.clone() };
        }
        job.waiting = pending.waiting.clone();
    }
}
