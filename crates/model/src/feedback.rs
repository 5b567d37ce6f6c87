//! Adjusts the risk to what the estimates would have done to the user's latest runs.

use std::collections::VecDeque;
use std::sync::OnceLock;

use serde::Serialize;

use crate::history::JobSignature;
use crate::{Risk, Submission};

/// Only this many of the latest runs are replayed, so that `advise` stays fast and old mistakes expire.
const MAX_REPLAY_COUNT: usize = 256;
/// Added to both the allowed and the observed kills, so that one kill does not halve the risk.
const PRIOR_KILL_COUNT: f64 = 3.0;
/// A clean record is weak evidence, since kills come in bursts.
const MAX_RISK_FACTOR: f64 = 1.5;

/// An ended run, with what was known when it was submitted.
#[derive(Debug)]
pub(crate) struct Replay {
    /// Without its name, which `signature` stands for.
    pub job: Submission<'static>,
    pub signature: JobSignature,
    /// The number of the user's runs that had ended.
    pub known_count: usize,
    pub mean_reservation: f64,
    pub required: u64,
    /// Whether the estimate at a risk would have killed it. Computed on first use, since most runs are never replayed.
    pub verdict: OnceLock<(Risk, bool)>,
}

/// How many of a user's latest runs the unadjusted estimates would have killed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct TrackRecord {
    #[serde(rename = "runs")]
    pub run_count: usize,
    #[serde(rename = "killed")]
    pub kill_count: usize,
}

#[derive(Debug, Default)]
pub(crate) struct Feedback {
    replays: VecDeque<Replay>,
}

impl Feedback {
    pub fn push(&mut self, replay: Replay) {
        if self.replays.len() >= MAX_REPLAY_COUNT {
            self.replays.pop_front();
        }
        self.replays.push_back(replay);
    }

    pub fn compute_track_record(&self, risk: Risk, is_killed: impl Fn(&Replay) -> bool) -> TrackRecord {
        let get_verdict = |replay: &&Replay| match *replay.verdict.get_or_init(|| (risk, is_killed(replay))) {
            (cached_risk, verdict) if cached_risk == risk => verdict,
            _ => is_killed(replay),
        };
        TrackRecord { run_count: self.replays.len(), kill_count: self.replays.iter().filter(get_verdict).count() }
    }
}

impl TrackRecord {
    /// Returns the factor on the risk: below 1 after more kills than `risk` allows, and above 1 after fewer.
    pub(crate) fn compute_risk_factor(self, risk: Risk) -> f64 {
        let allowed_count = self.run_count as f64 * risk.as_fraction();
        ((allowed_count + PRIOR_KILL_COUNT) / (self.kill_count as f64 + PRIOR_KILL_COUNT)).min(MAX_RISK_FACTOR)
    }
}
