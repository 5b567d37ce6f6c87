//! Result types of an audit.

use std::collections::BTreeMap;

use jobsize_core::{JobId, Resources, Text};
use serde::ser::SerializeStruct;
use serde::{Serialize, Serializer};

use super::Pattern;
use crate::sizing::AdviceLine;
use crate::summary::ResourceHours;

/// The result of an audit. Every list is sorted by descending reclaimable resources.
#[derive(Clone, Debug, Serialize)]
pub struct Audit {
    pub period: Option<Period>,
    /// The site's name for its billing units, in the plural.
    pub billing_unit: String,
    /// Whether the number of distinct requests exceeded the memory bound, so that some were evaluated on a subset of
    /// their runs.
    #[serde(rename = "approximate")]
    pub is_approximate: bool,
    pub total: AuditEntry,
    pub users: Vec<AuditEntry>,
    pub accounts: Vec<AuditEntry>,
    pub queues: Vec<AuditEntry>,
    /// Workloads with reclaimable resources or issues: the top 1,000, plus the top 5 of each user.
    pub workloads: Vec<Workload>,
    pub patterns: Vec<PatternTotal>,
}

/// An inclusive range of Unix timestamps, in seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Period {
    pub since: i64,
    pub until: i64,
}

#[derive(Clone, Debug, Serialize)]
pub struct AuditEntry {
    /// Empty if the records omit it.
    pub name: Text,
    #[serde(flatten)]
    pub metrics: AuditMetrics,
    /// `None` if there were no jobs in the previous period.
    pub previous: Option<AuditMetrics>,
    /// Sorted by descending job count.
    pub patterns: Vec<Pattern>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct AuditMetrics {
    pub job_count: u64,
    pub allocated: ResourceHours,
    /// The portion of `allocated` in runs that could be evaluated.
    pub measured: ResourceHours,
    /// The resource-hours that advice, including headroom, would have freed in the completed runs.
    pub reclaimable: ResourceHours,
    /// Summed over the jobs with a known cost.
    pub allocated_billing: Option<f64>,
    pub reclaimable_billing: Option<f64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Workload {
    pub user: Text,
    /// Of the request with the most reclaimable resources.
    pub account: Text,
    pub queue: Text,
    #[serde(flatten)]
    pub entry: AuditEntry,
    pub issues: Vec<Issue>,
    /// Applies to the request with the most reclaimable resources.
    pub change: Option<RequestChange>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Issue {
    pub pattern: Pattern,
    /// A description of the pattern, with the measured values.
    pub message: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct RequestChange {
    /// The number of jobs with this request.
    #[serde(rename = "jobs")]
    pub job_count: u64,
    #[serde(rename = "example")]
    pub example_job_id: JobId,
    /// The number of those jobs, at most 1%, whose memory peak exceeds the one that `advised` is sized for.
    #[serde(rename = "larger_runs")]
    pub larger_run_count: u64,
    pub current: Resources,
    pub advised: Resources,
    pub reasons: Vec<AdviceLine>,
    /// Replacement directives for the script. Empty if the request cannot be inferred from the records.
    #[serde(rename = "lines")]
    pub directives: Vec<String>,
    /// An assumption about the script on which `directives` depend.
    pub note: Option<&'static str>,
}

#[derive(Clone, Debug, Serialize)]
pub struct PatternTotal {
    pub pattern: Pattern,
    #[serde(rename = "jobs")]
    pub job_count: u64,
    #[serde(rename = "users")]
    pub user_count: u64,
}

/// The metric that entries are ranked by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RankBy {
    /// Cores, memory and GPUs combined by [`ResourceHours::to_core_hour_equivalent`].
    #[default]
    All,
    Cores,
    Memory,
    Gpus,
    Billing,
}

impl Period {
    /// Returns the period of the same length that ends immediately before `self.since`.
    pub fn get_previous(self) -> Self {
        let until = self.since.saturating_sub(1);
        Self { since: until.saturating_sub(self.until.saturating_sub(self.since)), until }
    }

    pub(super) fn contains(self, time: i64) -> bool {
        (self.since..=self.until).contains(&time)
    }
}

impl Serialize for AuditMetrics {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let reclaimable = ["core_hours", "gib_hours", "gpu_hours"].into_iter().zip(self.get_known_reclaimable());
        let mut fields = serializer.serialize_struct("Figures", 6)?;
        fields.serialize_field("jobs", &self.job_count)?;
        fields.serialize_field("held", &self.allocated)?;
        fields.serialize_field("measured", &self.measured)?;
        fields.serialize_field("returnable", &reclaimable.collect::<BTreeMap<_, _>>())?;
        fields.serialize_field("held_billing", &self.allocated_billing)?;
        fields.serialize_field("returnable_billing", &self.reclaimable_billing)?;
        fields.end()
    }
}

impl AuditMetrics {
    /// Returns the reclaimable core-hours, GiB-hours and GPU-hours. An element is `None` if the resource was allocated
    /// but never measured.
    pub fn get_known_reclaimable(&self) -> [Option<f64>; 3] {
        let [allocated, measured, reclaimable] =
            [self.allocated, self.measured, self.reclaimable].map(ResourceHours::to_array);
        std::array::from_fn(|index| (measured[index] > 0.0 || allocated[index] == 0.0).then_some(reclaimable[index]))
    }

    /// Returns `reclaimable / allocated`, weighted by [`ResourceHours::to_core_hour_equivalent`]. `None` if nothing was
    /// measured.
    pub fn compute_reclaimable_fraction(&self) -> Option<f64> {
        (self.measured.to_core_hour_equivalent() > 0.0 && self.allocated.to_core_hour_equivalent() > 0.0)
            .then(|| self.reclaimable.to_core_hour_equivalent() / self.allocated.to_core_hour_equivalent())
    }

    pub(super) fn get_score(&self, rank: RankBy) -> f64 {
        match rank {
            RankBy::All => self.reclaimable.to_core_hour_equivalent(),
            RankBy::Cores => self.reclaimable.core_hours,
            RankBy::Memory => self.reclaimable.gib_hours,
            RankBy::Gpus => self.reclaimable.gpu_hours,
            RankBy::Billing => self.reclaimable_billing.unwrap_or(0.0),
        }
    }

    pub(super) fn add(&mut self, other: &Self) {
        let add_optional = |a: Option<f64>, b: Option<f64>| a.into_iter().chain(b).reduce(|a, b| a + b);
        self.job_count += other.job_count;
        self.allocated += other.allocated;
        self.measured += other.measured;
        self.reclaimable += other.reclaimable;
        self.allocated_billing = add_optional(self.allocated_billing, other.allocated_billing);
        self.reclaimable_billing = add_optional(self.reclaimable_billing, other.reclaimable_billing);
    }
}
