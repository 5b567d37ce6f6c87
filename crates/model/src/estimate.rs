//! The model's result and its explanation.

use serde::Serialize;

use crate::history::MatchGroup;
use crate::{Risk, TrackRecord};

/// A shorter track record says too little to be shown.
const MIN_SHOWN_REPLAY_COUNT: usize = 20;

/// The attributes that past runs have in common with the job being sized, closest match first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum MatchLevel {
    NameAndRequest,
    /// The name, ignoring its digits.
    NameStem,
    Request,
    User,
}

/// The reason for the amount. For all variants except the first two, the amount is the user's request.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    /// The amount minimises waste at the given risk.
    Sized,
    /// The last run was killed at this request.
    Killed,
    #[serde(rename = "no-safe-cut")]
    NoSafeReduction,
    NoneFinished,
    LargerInput,
    /// The request is already below the last run's.
    #[serde(rename = "cut-untried")]
    ReductionUntested,
}

/// The recommended request and its evidence.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Estimate {
    /// Bytes or seconds: the user's request, or else a multiple of 1 MiB or 1 minute.
    pub amount: u64,
    pub reason: Reason,
    pub risk: Risk,
    pub track_record: TrackRecord,
    /// The closest match level in the history. The following fields describe the runs at this level.
    #[serde(rename = "likeness")]
    pub match_level: MatchLevel,
    #[serde(rename = "runs")]
    pub run_count: usize,
    pub median: u64,
    #[serde(rename = "largest")]
    pub maximum: u64,
    /// The tags of the runs that `amount` would have killed, newest first.
    pub would_have_killed: Vec<usize>,
}

impl Estimate {
    pub(crate) fn new(
        amount: u64,
        reason: Reason,
        risk: Risk,
        track_record: TrackRecord,
        MatchGroup { match_level, runs, run_count }: MatchGroup,
    ) -> Option<Self> {
        let mut required_amounts: Vec<u64> = runs.iter().map(|past_run| past_run.required).collect();
        required_amounts.sort_unstable();
        let killed = runs
            .iter()
            .rev()
            .filter(|past_run| past_run.required > amount || past_run.killed && past_run.required == amount);
        Some(Self {
            amount,
            reason,
            risk,
            track_record,
            match_level,
            run_count,
            maximum: *required_amounts.last()?,
            median: required_amounts[required_amounts.len() / 2],
            would_have_killed: killed.map(|past_run| past_run.tag).collect(),
        })
    }

    /// Returns a one-line explanation, with each amount formatted by `format_amount`.
    pub fn format_explanation(&self, format_amount: impl Fn(u64) -> String) -> String {
        let runs = if self.run_count == 1 { "1 run".to_owned() } else { format!("{} runs", self.run_count) };
        let match_description = match self.match_level {
            MatchLevel::NameAndRequest => "with this name and request",
            MatchLevel::NameStem => "with a name like this",
            MatchLevel::Request => "with this request",
            MatchLevel::User => "of your other jobs",
        };
        let (median, maximum) = (format_amount(self.median), format_amount(self.maximum));
        let required = if median == maximum { maximum } else { format!("about {median}, at most {maximum}") };
        let observation = format!("{runs} {match_description} needed {required}");
        let TrackRecord { run_count, kill_count } = self.track_record;
        match self.reason {
            Reason::Sized if run_count >= MIN_SHOWN_REPLAY_COUNT => format!(
                "{observation}; sized for a risk of {}, which would have killed {kill_count} of your last {run_count} jobs",
                self.risk
            ),
            Reason::Sized => format!("{observation}; sized for a risk of {}", self.risk),
            Reason::NoSafeReduction => format!("{observation}; no cut is worth a risk of {}", self.risk),
            Reason::LargerInput => format!("{observation}, but on far smaller inputs"),
            Reason::ReductionUntested => format!("{observation}; the request has been cut since, so try that first"),
            Reason::NoneFinished => format!("no recent run {match_description} finished, so the need is unknown"),
            Reason::Killed => {
                format!("the last run {match_description} was killed at the limit, so half as much again")
            }
        }
    }
}
