//! Result types of `compute_advice`.

use std::cmp::Ordering;

use jobsize_core::request::MemoryRequest;
use jobsize_core::{Finding, JobId, Request, RequestPart, Resources, Seconds};
use serde::Serialize;

use super::reason::Reason;

#[derive(Clone, Debug, PartialEq)]
pub struct Recommendation {
    /// In the form that the current request has.
    pub request: Request,
    /// One for each resource of each part, and one for time. A second for time raises PBS's `cput`.
    pub decisions: Vec<Decision>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Decision {
    pub resource: SizedResource,
    /// The index of the request's part; 0 for time.
    pub part: usize,
    pub action: Action,
    pub reason: Reason,
}

impl Decision {
    pub(super) fn for_time(current: Option<Seconds>, advised: Option<Seconds>, reason: Reason) -> Self {
        let action = if current.is_none() && advised.is_some() {
            Action::Specify
        } else {
            Action::from_change(current, advised)
        };
        Self { resource: SizedResource::Time, part: 0, action, reason }
    }

    /// `reasons` are in the order of `SizedResource::PER_PART`.
    pub(super) fn for_part(
        part: usize,
        current: &RequestPart,
        advised: &RequestPart,
        reasons: [Reason; 4],
    ) -> impl Iterator<Item = Self> + use<> {
        let memory = match (current.memory, advised.memory) {
            (before, after) if before == after => Action::Keep,
            (None, _) => Action::Specify,
            (Some(MemoryRequest::All), _) => Action::Lower,
            _ if advised.compute_total_memory() < current.compute_total_memory() => Action::Lower,
            _ => Action::Raise,
        };
        let nodes = Action::from_change(current.nodes, advised.nodes);
        let actions = [
            nodes,
            Action::from_change(current.gpus, advised.gpus),
            Action::from_change(current.cpus, advised.cpus),
            memory,
        ];
        let rows = SizedResource::PER_PART.into_iter().zip(actions).zip(reasons);
        rows.map(move |((resource, action), reason)| Self { resource, part, action, reason })
    }
}

impl Action {
    fn from_change<T: Ord>(before: T, after: T) -> Self {
        match after.cmp(&before) {
            Ordering::Less => Self::Lower,
            Ordering::Equal => Self::Keep,
            Ordering::Greater => Self::Raise,
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Advice {
    pub current: Resources,
    pub advised: Resources,
    /// The advised request, in the form that the script uses.
    #[serde(skip)]
    pub request: Request,
    #[serde(skip)]
    pub(super) has_study: bool,
    pub lines: Vec<AdviceLine>,
    pub runs: Vec<RunClassification>,
    pub saving: Option<Saving>,
    pub findings: Vec<Finding>,
}

/// The requested, used and advised values of one resource, with the reason.
#[derive(Clone, Debug, Serialize)]
pub struct AdviceLine {
    pub resource: SizedResource,
    /// Zero-based part index, for a request with several parts.
    #[serde(rename = "part")]
    pub part_index: Option<usize>,
    #[serde(rename = "asked")]
    pub requested: String,
    pub used: Option<String>,
    #[serde(rename = "verdict")]
    pub action: Action,
    #[serde(rename = "next")]
    pub advised: String,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum SizedResource {
    Time,
    Nodes,
    Gpus,
    Cpus,
    Memory,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Keep,
    Lower,
    Raise,
    /// The request relies on a default, and the advice sets an explicit value.
    #[serde(rename = "state")]
    Specify,
}

#[derive(Clone, Debug, Serialize)]
pub struct RunClassification {
    pub id: JobId,
    pub role: RunRole,
    #[serde(rename = "why")]
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum RunRole {
    /// Completed the same workload, so it can reduce the request.
    Representative,
    /// Killed at a limit, so it raises that limit.
    Killed,
    /// May have run a different workload, so it is only an input to the estimator.
    Similar,
    /// Cannot reduce the request, but its usage is a lower bound on any reduction.
    #[serde(rename = "set-aside")]
    Excluded,
}

/// The cost of one run of the measured duration, in the site's billing units.
#[derive(Clone, Debug, Serialize)]
pub struct Saving {
    pub unit: String,
    pub before: f64,
    pub after: f64,
}

impl SizedResource {
    pub(super) const PER_PART: [Self; 4] = [Self::Nodes, Self::Gpus, Self::Cpus, Self::Memory];

    pub fn get_label(self) -> &'static str {
        match self {
            Self::Time => "time",
            Self::Nodes => "nodes",
            Self::Gpus => "GPUs",
            Self::Cpus => "CPUs",
            Self::Memory => "memory",
        }
    }
}

impl Advice {
    /// Returns whether the script has neither a usable run nor a study.
    pub fn lacks_evidence(&self) -> bool {
        !self.has_study && self.runs.iter().all(|run| run.role == RunRole::Excluded)
    }

    pub fn count_used_runs(&self) -> usize {
        self.runs.iter().filter(|run| run.role != RunRole::Excluded).count()
    }

    pub fn has_changes(&self) -> bool {
        self.lines.iter().any(|line| line.action != Action::Keep)
    }
}

/// A rule's result for one resource.
pub(super) struct Choice<T> {
    /// `None` retains the requested value.
    pub new_value: Option<T>,
    pub reason: Reason,
}

impl<T> Choice<T> {
    pub fn keep(reason: Reason) -> Self {
        Self { new_value: None, reason }
    }

    pub fn set(new_value: T, reason: Reason) -> Self {
        Self { new_value: Some(new_value), reason }
    }
}
