//! Node types and their GPUs.

use serde::{Deserialize, Serialize};

use super::{Billing, gpus, quantity};
use crate::{Bytes, Dialect, Text};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NodeType {
    pub name: Text,
    pub count: Option<u32>,
    /// The nodes' names, as a Slurm host list.
    pub hosts: Option<Text>,
    pub cores: Option<u32>,
    /// How many of the scheduler's CPUs one core is.
    pub threads_per_core: Option<u32>,
    /// Allocatable memory, which is less than the installed memory.
    #[serde(default, with = "quantity")]
    pub memory: Option<Bytes>,
    /// The default and maximum memory per CPU, if they depend on the node type.
    #[serde(default, with = "quantity")]
    pub memory_per_cpu: Option<Bytes>,
    #[serde(default)]
    pub gpus: Vec<Gpu>,
    /// Slurm features, Torque properties or PBS `key=value` pairs. `key=*` matches any value.
    #[serde(default)]
    pub features: Vec<Text>,
    /// A queue that some type lists uses only the types that list it.
    #[serde(default)]
    pub queues: Vec<Text>,
    /// The selector for this type: the value of `--constraint`, a Torque property or a PBS `key=value`.
    pub constraint: Option<Text>,
    /// The queue to specify together with `constraint`.
    pub partition: Option<Text>,
    /// Speed of one core, relative to the site's other types.
    #[serde(default, deserialize_with = "quantity::deserialize_weight")]
    pub speed: Option<f64>,
    /// Whether this type runs only jobs that request a GPU.
    #[serde(default)]
    pub gpu_jobs_only: bool,
    /// Whether this type runs only jobs that fit no other type.
    #[serde(default)]
    #[serde(rename = "last_resort")]
    pub is_fallback: bool,
    /// Whether this type runs only jobs submitted to one of its `queues`.
    #[serde(default)]
    pub needs_queue: bool,
    /// Replaces the queue's and the site's.
    pub billing: Option<Billing>,
}

/// The GPUs of one model in one node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Gpu {
    /// The model name used in requests.
    pub model: Option<Text>,
    pub count: Option<u32>,
    /// VRAM per GPU. Without it, a built-in table of models gives the VRAM, unless the model has several sizes.
    #[serde(default, with = "quantity")]
    pub memory: Option<Bytes>,
    /// Other names that a request may use.
    #[serde(default)]
    pub aliases: Vec<Text>,
}

impl Gpu {
    pub fn has_name(&self, name: &str) -> bool {
        self.model.iter().chain(&self.aliases).any(|alias| alias.eq_ignore_ascii_case(name))
    }

    /// Returns `memory` from the profile, or else the VRAM in the built-in model table.
    pub fn get_vram(&self) -> Option<Bytes> {
        self.memory.or_else(|| gpus::GpuModel::get_vram_by_name(self.model.as_ref()?))
    }
}

impl NodeType {
    pub fn get_threads_per_core(&self) -> u32 {
        self.threads_per_core.unwrap_or(1).max(1)
    }

    /// Returns the number of scheduler CPUs: cores times threads per core.
    pub fn count_cpus(&self) -> Option<u32> {
        Some(self.cores?.saturating_mul(self.get_threads_per_core()))
    }

    /// Returns the GPU count: 0 for a node without GPUs, `None` if the count is unknown.
    pub fn count_gpus(&self) -> Option<u32> {
        self.count_matching_gpus(None)
    }

    pub fn count_matching_gpus(&self, model: Option<&str>) -> Option<u32> {
        self.find_matching_gpus(model).try_fold(0u32, |sum, gpu| Some(sum.saturating_add(gpu.count?)))
    }

    pub fn find_matching_gpus<'a>(&'a self, model: Option<&str>) -> impl Iterator<Item = &'a Gpu> {
        self.gpus.iter().filter(move |gpu| model.is_none_or(|model| is_wildcard(model) || gpu.has_name(model)))
    }

    /// Returns the `dialect` syntax that selects this type: sbatch options, or a PBS chunk suffix and a queue.
    pub fn format_selector(&self, dialect: Dialect) -> Option<String> {
        let (feature, queue) = match dialect {
            Dialect::Slurm => ("--constraint=", "--partition="),
            Dialect::Pbs | Dialect::Torque => (":", "-q "),
        };
        let options = [(feature, &self.constraint), (queue, &self.partition)].into_iter();
        options
            .filter_map(|(option, value)| Some(format!("{option}{}", value.as_ref()?)))
            .reduce(|a, b| format!("{a} {b}"))
    }

    pub fn has_feature(&self, feature: &str) -> bool {
        self.features.iter().any(|node_feature| node_feature.eq_ignore_ascii_case(feature))
    }
}

/// Returns whether `value` is `any`, which PBS sites commonly use as a wildcard.
pub(super) fn is_wildcard(value: &str) -> bool {
    value.eq_ignore_ascii_case("any")
}

/// Returns whether PBS sites use `resource` for the GPU model.
pub fn is_gpu_type_resource(resource: &[u8]) -> bool {
    matches!(resource, b"gpu_id" | b"gpu_type" | b"gpu_model" | b"gputype")
}
