//! Why a pending job has not started, independent of the scheduler.

use serde::Serialize;

use crate::Text;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Waiting {
    pub cause: WaitCause,
    /// The scheduler's own words: Slurm's reason code, or PBS's comment.
    pub code: String,
    /// The scheduler's estimate of the start, in Unix seconds.
    pub starts: Option<i64>,
    /// The limit that holds the job, if the scheduler shows it.
    pub limit: Option<WaitLimit>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum WaitCause {
    /// The scheduler has not yet considered the job.
    #[default]
    Unevaluated,
    Resources,
    Priority,
    /// `conditions` are in the scheduler's syntax: `afterok:7`.
    Dependency {
        conditions: String,
        has_failed: bool,
    },
    UserHold,
    AdministratorHold,
    /// Held after the scheduler failed to launch it.
    LaunchFailure,
    BeginTime,
    /// An array's own limit on concurrent tasks.
    ArrayLimit,
    /// A limit of a QOS, an account, a queue or the server.
    Limit,
    NodesUnavailable,
    QueueStopped,
    Reservation,
    Licenses,
    /// No node or queue can ever satisfy the request.
    Unsatisfiable,
    /// The user may not use the job's account or QOS in its queue.
    NotPermitted,
    Other,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct WaitLimit {
    /// As in messages: "QOS long".
    pub owner: String,
    /// The scheduler's name for the limit: `MaxJobsPU`, `max_run`.
    pub name: Text,
    pub scope: LimitScope,
    /// `jobs`, `seconds`, `mem` in bytes, or the scheduler's name for a counted resource: `cpu`, `gres/gpu`.
    pub resource: Text,
    /// Whether the amounts are multiplied by minutes.
    pub is_in_minutes: bool,
    pub is_minimum: bool,
    pub value: u64,
    /// What the other jobs in `scope` use.
    pub used: Option<u64>,
    /// What the job would add.
    pub requested: Option<u64>,
}

/// What a limit applies to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum LimitScope {
    Job,
    Node,
    User,
    Account,
    /// All of the owner's jobs together.
    All,
}

impl WaitLimit {
    /// Returns whether the job would violate the limit even if no other job ran.
    pub fn is_unsatisfiable(&self) -> bool {
        self.requested.is_some_and(|amount| if self.is_minimum { amount < self.value } else { amount > self.value })
    }

    pub fn is_reached(&self) -> bool {
        self.is_unsatisfiable()
            || self.used.is_some_and(|used| used.saturating_add(self.requested.unwrap_or(1)) > self.value)
    }
}
