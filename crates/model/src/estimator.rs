//! The estimator used by `advise`, `submit` and `backtest`.

use rustc_hash::FxHashMap;

use crate::active::ActivePeers;
use crate::choice::{Query, choose_amount};
use crate::feedback::{Replay, TrackRecord};
use crate::history::{History, MAX_HISTORY_RUN_COUNT};
use crate::{Estimate, Reason, Resource, Risk, Run, Submission};

/// Sizes new jobs from ended runs. One user's runs never affect another user's jobs.
#[derive(Debug)]
pub struct Estimator {
    resource: Resource,
    users: FxHashMap<Box<str>, History>,
}

impl Estimator {
    pub fn new(resource: Resource) -> Self {
        Self { resource, users: FxHashMap::default() }
    }

    /// Adds `run`. Add runs in order of end time; `tag` identifies this run in an [`Estimate`].
    pub fn add_run(&mut self, tag: usize, run: &Run) {
        match self.users.get_mut(run.job.user) {
            Some(history) => history.add_run(tag, run),
            None => self.users.entry(run.job.user.into()).or_insert(History::new(self.resource)).add_run(tag, run),
        }
    }

    /// Notes that `job` has been running since `started`.
    pub fn add_active_job(&mut self, job: &Submission, started: i64) {
        let history = self.users.entry(job.user.into()).or_insert_with(|| History::new(self.resource));
        history.active.insert(job, started);
    }

    /// Reverts [`Self::add_active_job`].
    pub fn remove_active_job(&mut self, job: &Submission, started: i64) {
        self.users.get_mut(job.user).into_iter().for_each(|history| history.active.remove(job, started));
    }

    /// Whether a run has `job`'s name, apart from its digits.
    pub fn knows_name(&self, job: &Submission) -> bool {
        self.users.get(job.user).is_some_and(|history| history.lookup_signature(job).stem.is_some())
    }

    /// Returns the recommended request for `job`, or `None` if the history is insufficient.
    pub fn estimate_amount(&self, job: &Submission, risk: Risk) -> Option<u64> {
        self.select_amount(job, risk).map(|(amount, ..)| amount)
    }

    /// Returns the result of [`Self::estimate_amount`] with its evidence.
    pub fn estimate_with_evidence(&self, job: &Submission, risk: Risk) -> Option<Estimate> {
        let (amount, reason, track_record) = self.select_amount(job, risk)?;
        let history = self.users.get(job.user)?;
        Estimate::new(
            amount,
            reason,
            risk,
            track_record,
            history.find_match_groups(history.lookup_signature(job), MAX_HISTORY_RUN_COUNT, usize::MAX).next()?,
        )
    }

    fn select_amount(&self, job: &Submission, risk: Risk) -> Option<(u64, Reason, TrackRecord)> {
        let history = self.users.get(job.user)?;
        let track_record = self.compute_track_record(history, risk);
        let query = Query {
            job,
            signature: history.lookup_signature(job),
            known_count: usize::MAX,
            mean_reservation: history.compute_mean_reservation(),
            peers: history.active.find_peers(job),
            risk: risk.as_fraction() * track_record.compute_risk_factor(risk),
        };
        choose_amount(self.resource, history, &query).map(|(amount, reason)| (amount, reason, track_record))
    }

    fn compute_track_record(&self, history: &History, risk: Risk) -> TrackRecord {
        history.feedback.compute_track_record(risk, |replay| {
            let &Replay { ref job, signature, known_count, mean_reservation, required, .. } = replay;
            let (peers, risk) = (ActivePeers::default(), risk.as_fraction());
            let answer = choose_amount(
                self.resource,
                history,
                &Query { job, signature, known_count, mean_reservation, peers, risk },
            );
            // A run that its own request did not hold is no fault of the estimate.
            let required = required.min(job.get_request(self.resource).unwrap_or(u64::MAX));
            answer.is_some_and(|(amount, _)| amount < required)
        })
    }
}
