//! A cluster's configuration, and how a request resolves on it.
//! The default is an unknown site: every query returns `None` or leaves the request unchanged.

mod alternatives;
mod billing;
mod constraint;
mod detection;
mod gpu_share;
mod gpus;
mod grant;
mod hardware;
mod inventory;
mod jobs;
mod limits;
mod placement;
mod placement_error;
mod policy;
mod profile;
mod quantity;
mod settings;
mod summaries;
mod validation;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use alternatives::{Alternative, Drawback, QueueStatus, TimedRun};
pub use billing::Cost;
pub use gpu_share::GpuShare;
pub use gpus::{GpuModel, get_gpu_models};
pub use grant::{Adjustment, ResourceGrant};
pub use hardware::{Gpu, NodeType, is_gpu_type_resource};
pub use inventory::{FreeCapacity, Node, derive_node_types, format_host_list};
pub use limits::{Bounds, LimitViolation, Limits, MemoryRules, Queue, Resource};
pub use placement::{NodeAssignment, PartPlacement, Placement};
pub use placement_error::PlacementError;
pub use policy::{OptionRule, Pattern, Policy};
pub use profile::{BUILT_IN_PROFILES, Profile, ProfileError};
pub use settings::{Accounting, Billing, BillingRule, CommandLimits, Lesson, SchedulerMetadata, Sizing, Thresholds};
pub use summaries::{SummaryField, SummaryFormat, get_summary_formats};

use crate::{Dialect, Text};

/// The fields are the keys of a profile; docs/reference/sites.md describes them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Site {
    /// The name that people are shown.
    pub name: Text,
    pub description: Option<Text>,
    /// The profile that this one builds on: a name, or a path from this file.
    pub extends: Option<Text>,
    /// `slurm`, `pbs` or `torque`.
    pub dialect: Option<Dialect>,
    /// The scheduler's names for this cluster: Slurm's `ClusterName`, or the PBS server.
    pub clusters: Vec<Text>,
    /// For a built-in profile: whether a record that names one of `clusters` selects it.
    pub select_by_records: bool,
    /// A link to the site's own guide.
    pub guide: Option<Text>,
    /// The fraction of a request that should be used; 0.8 by default.
    #[serde(deserialize_with = "quantity::deserialize_fraction")]
    pub target: Option<f64>,
    /// The cluster has node types beyond `nodes`, so a request that fits none of them may still run.
    pub unlisted_nodes: bool,
    /// The cluster has queues beyond `queues`.
    pub unlisted_queues: bool,
    pub scheduler: SchedulerMetadata,
    pub accounting: Accounting,
    pub memory: MemoryRules,
    /// Units per hour for each resource.
    pub billing: Option<Billing>,
    /// Limits on the totals of every job.
    pub limits: Limits,
    pub qos: BTreeMap<Text, Limits>,
    pub accounts: BTreeMap<Text, Limits>,
    pub policy: Policy,
    pub sizing: Sizing,
    /// The values at which `report` and `audit` give a finding.
    pub thresholds: Thresholds,
    /// Limits on what jobsize itself does.
    #[serde(rename = "caps")]
    pub command_limits: CommandLimits,
    pub nodes: Vec<NodeType>,
    pub queues: Vec<Queue>,
    /// The site's own pages for `jobsize learn`.
    pub lessons: Vec<Lesson>,
    /// Layouts of the summary that the site appends to a job's log.
    pub summaries: Vec<SummaryFormat>,
    /// For each dotted key that is set, the profile that set it.
    #[serde(skip)]
    pub origins: BTreeMap<String, Text>,
}

impl Site {
    /// Returns the site's target utilization, as a fraction of the request.
    pub fn get_target(&self) -> f64 {
        self.target.unwrap_or(0.8)
    }

    pub fn find_queue(&self, name: &str) -> Option<&Queue> {
        self.queues.iter().find(|queue| queue.name == name)
    }

    /// Returns whether `name` matches an entry of `clusters`, ignoring case and domain.
    pub fn is_cluster(&self, name: &str) -> bool {
        let strip_domain = |name: &str| name.split('.').next().unwrap_or(name).to_ascii_lowercase();
        self.clusters.iter().any(|cluster| strip_domain(cluster) == strip_domain(name))
    }
}
