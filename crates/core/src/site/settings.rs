//! Profile sections that other commands read without further processing.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::quantity;
use crate::usage::MemoryMetric;
use crate::{Bytes, Seconds, Text};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SchedulerMetadata {
    /// As the scheduler prints it: `22.05.8`.
    pub version: Option<Text>,
    /// Long options that the site's plugins add to sbatch, without their dashes.
    pub extra_options: Vec<Text>,
    /// Torque node properties that request one GPU per node.
    pub gpu_properties: Vec<Text>,
    /// The exit status with which this site ends a job that ran out of memory.
    pub memory_kill_exit_code: Option<i32>,
    /// The maximum number of tasks in an array. Slurm's highest index is one less.
    pub max_array_size: Option<u64>,
    /// A requested CPU is a full core, unless the job requests hardware threads.
    pub one_thread_per_core: bool,
    /// A plugin or hook may select the queue, so the default queue is only an initial assumption.
    pub chooses_queue: bool,
}

impl SchedulerMetadata {
    /// Returns the major and minor numbers of `version`: `(22, 5)`.
    pub fn parse_release(&self) -> Option<(u32, u32)> {
        let mut numbers = self.version.as_ref()?.split('.').map(str::parse);
        Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
    }
}

/// How the scheduler measures memory.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Accounting {
    /// What the scheduler's memory figure counts: `rss`, `pss`, `anon-shmem` or `with-cache`.
    #[serde(rename = "memory_basis")]
    pub memory_metric: Option<MemoryMetric>,
    /// The time between the scheduler's measurements of a job.
    #[serde(with = "quantity")]
    pub poll_interval: Option<Seconds>,
    /// False when the scheduler measures no CPU time or memory at all.
    pub gathers_usage: Option<bool>,
    /// Whether the memory figure is the kernel's own peak, so that it does not depend on polls.
    pub exact_peaks: Option<bool>,
}

impl Accounting {
    /// Returns the longest memory spike that the scheduler can miss, if known.
    pub fn get_peak_resolution(&self) -> Option<Seconds> {
        if self.exact_peaks == Some(true) { Some(Seconds(0)) } else { self.poll_interval }
    }

    pub fn get_memory_metric(&self) -> MemoryMetric {
        self.memory_metric.unwrap_or(MemoryMetric::Unknown)
    }
}

/// The site's sizing preferences.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Sizing {
    /// Whether to reduce a GPU job's CPUs and memory even when they are within one GPU share.
    pub trim_inside_gpu_share: bool,
    /// The minimum headroom, as a fraction of the peak: 0.2 adds 20%.
    #[serde(deserialize_with = "quantity::deserialize_weight")]
    #[serde(rename = "memory_room")]
    pub memory_headroom: Option<f64>,
    /// The same, for time.
    #[serde(deserialize_with = "quantity::deserialize_weight")]
    #[serde(rename = "time_room")]
    pub time_headroom: Option<f64>,
}

/// Limits on the scheduler load that jobsize generates. `None` uses the command's default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CommandLimits {
    /// The minimum interval between polls of the scheduler.
    #[serde(with = "quantity")]
    pub poll_interval: Option<Seconds>,
    /// The maximum of `--retry`.
    pub retries: Option<u32>,
    /// The maximum number of trials in a study.
    pub study_jobs: Option<u32>,
    /// The maximum cost of a study's time limits.
    pub study_cpu_hours: Option<u32>,
    /// The same, for a GPU job.
    pub study_gpu_hours: Option<u32>,
}

/// The thresholds at which a diagnosis or an audit reports a finding. Fractions range from 0 to 1.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Thresholds {
    /// Shorter runs are not evaluated for efficiency.
    #[serde(with = "quantity")]
    #[serde(rename = "shortest_judged")]
    pub min_evaluated_duration: Seconds,
    /// A GPU with utilization below this fraction is idle.
    #[serde(deserialize_with = "quantity::deserialize_fraction")]
    pub idle_gpu: f64,
    /// GPU utilization below this fraction gets a warning.
    #[serde(deserialize_with = "quantity::deserialize_fraction")]
    pub low_gpu_use: f64,
    /// CPU use below this fraction gets a warning.
    #[serde(deserialize_with = "quantity::deserialize_fraction")]
    pub low_cpu_use: f64,
    /// The minimum CPU count at which a job with one busy core is reported.
    pub serial_cpus: u32,
    /// A peak below this fraction of the request gets a warning.
    #[serde(deserialize_with = "quantity::deserialize_fraction")]
    pub low_memory_use: f64,
    /// The minimum unused memory that is reported.
    #[serde(with = "quantity")]
    pub unused_memory: Bytes,
    /// A time limit is excessive when runs use less than this fraction of it.
    #[serde(deserialize_with = "quantity::deserialize_fraction")]
    pub low_time_use: f64,
    /// The minimum unused time that is reported.
    #[serde(with = "quantity")]
    pub unused_time: Seconds,
    /// The minimum number of kills of one workload at a limit that is reported as a pattern.
    pub repeated_kills: u32,
    /// Jobs shorter than this should be merged when there are at least `tiny_job_count` of them.
    #[serde(with = "quantity")]
    #[serde(rename = "tiny_job")]
    pub short_job_duration: Seconds,
    #[serde(rename = "tiny_job_count")]
    pub short_job_count: u32,
    /// The per-node memory request at which a job occupies scarce large-memory nodes.
    #[serde(with = "quantity")]
    pub large_memory: Bytes,
    /// A multi-node job is fragmented when it is allocated less than this fraction of each node.
    #[serde(deserialize_with = "quantity::deserialize_fraction")]
    pub node_fill: f64,
}

impl Default for Thresholds {
    fn default() -> Self {
        Self {
            min_evaluated_duration: Seconds::MINUTE,
            idle_gpu: 0.01,
            low_gpu_use: 0.3,
            low_cpu_use: 0.5,
            serial_cpus: 2,
            low_memory_use: 0.4,
            unused_memory: Bytes::GIB,
            low_time_use: 0.2,
            unused_time: Seconds::MINUTE * 30,
            repeated_kills: 3,
            short_job_duration: Seconds::MINUTE * 5,
            short_job_count: 100,
            large_memory: Bytes::GIB * 256,
            node_fill: 0.5,
        }
    }
}

/// A site's own page for `jobsize learn`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lesson {
    pub title: Text,
    pub text: String,
    pub link: Option<Text>,
}

/// Billing units per hour of allocation of each resource.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Billing {
    /// The site's name for its billing unit, in the plural.
    pub unit: Option<Text>,
    /// `sum`; `max`, which bills the dearest resource; or `max-plus-gpus`.
    pub rule: BillingRule,
    /// The weight of each allocated scheduler CPU.
    #[serde(deserialize_with = "quantity::deserialize_weight")]
    pub cpu: f64,
    #[serde(deserialize_with = "quantity::deserialize_weight")]
    pub memory_gib: f64,
    #[serde(deserialize_with = "quantity::deserialize_weight")]
    pub node: f64,
    /// The weight of a GPU whose model is not in `gpu_models`. Without one, such a job's cost is unknown.
    #[serde(deserialize_with = "quantity::deserialize_weight")]
    pub gpu: Option<f64>,
    /// Weights by model, as in `{ h100 = 40 }`.
    pub gpu_models: BTreeMap<Text, f64>,
    /// Whether the hourly sum is truncated to an integer, as in Slurm.
    pub truncate: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum BillingRule {
    #[default]
    Sum,
    /// Only the resource with the highest cost is billed.
    Max,
    /// The maximum of the CPU, memory and node costs, plus the GPU cost.
    MaxPlusGpus,
}
