//! A job's resource usage. A missing measurement is `None`, never zero.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::series::{Metric, deserialize_known_metrics};
use crate::{Bytes, CpuTime, Seconds, Text};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub elapsed: Option<Seconds>,
    pub cpu: Option<Measurement<CpuTime>>,
    pub memory: Option<Memory>,
    /// One entry for each GPU that has any measurement.
    pub gpus: Vec<GpuUsage>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub commands: Vec<CommandUsage>,
}

/// The `program` of a step that was too short for the recorder to be sure to sample it.
pub const SHORT_STEP_PROGRAM: &str = "srun";

/// What one program of a job used. Its arguments are never stored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CommandUsage {
    pub program: Text,
    /// In the user's script, from 1.
    pub line: Option<u32>,
    /// The command's index among the script's workload commands, which an edit to the header does not change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub index: Option<u32>,
    /// The time in which at least one instance ran.
    pub seconds: f64,
    /// The Unix times at which the first instance started and the last was seen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub period: Option<[f64; 2]>,
    pub cpu_seconds: Option<f64>,
    pub mem_bytes: Option<Bytes>,
    pub gpu_seconds: Option<f64>,
    /// The `-Xmx` with which a Java virtual machine was started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub heap_bytes: Option<Bytes>,
    /// The number of a launcher's tasks that had the same arguments and no means of dividing the work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub identical_tasks: Option<u32>,
}

impl CommandUsage {
    /// Returns whether the recorder followed the command. Other entries hold only a Java heap or a short step's peak.
    pub fn is_timed(&self) -> bool {
        self.cpu_seconds.is_some()
    }

    pub fn compute_busy_cores(&self) -> Option<f64> {
        self.cpu_seconds.filter(|_| self.seconds > 0.0).map(|cpu_seconds| cpu_seconds / self.seconds)
    }
}

/// Sorts `commands` in the order of the script, with those that have no line last.
pub fn sort_commands(commands: &mut [CommandUsage]) {
    commands.sort_by_cached_key(|command| {
        (command.line.is_none(), command.line, command.index, command.program.clone(), command.mem_bytes)
    });
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Measurement<T> {
    pub value: T,
    pub bound: Bound,
    pub source: Source,
}

/// How a measurement relates to the true value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Bound {
    /// As accurate as its source allows. A polled peak can still miss a spike between polls.
    Exact,
    /// A lower bound, due to too few polls, a kill or untracked ranks. It never justifies reducing a request.
    AtLeast,
    /// An upper bound: it sums peaks that may not have coincided, or includes file cache.
    AtMost,
}

/// The origin of a measurement, least trusted first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Source {
    /// The scheduler's last poll of a job that had not ended.
    Snapshot,
    /// Rounded, human-readable values from seff or the end of a job's log.
    Summary,
    Accounting,
    /// A site's monitoring, such as jobstats, or an nvidia-smi log.
    Monitoring,
    /// The recorder, following the process tree.
    Sampled,
    /// The recorder, reading the job's cgroup.
    Cgroup,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    /// The best estimate of the job's total peak memory.
    pub peak: Measurement<Bytes>,
    /// The maximum memory that any one node can have used, given the record. Per-node limits are sized from this.
    #[serde(rename = "fullest_node")]
    pub max_per_node: Bytes,
    #[serde(rename = "largest_task")]
    pub max_per_task: Option<Bytes>,
    /// An upper bound on `peak`, if known: the cgroup's own peak or, for `Pss`, the sum of the processes' RSS.
    #[serde(rename = "ceiling")]
    pub upper_bound: Option<Bytes>,
    #[serde(rename = "basis")]
    pub metric: MemoryMetric,
}

/// The kinds of memory that a measurement includes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum MemoryMetric {
    /// Depends on the site's settings, so it may include file cache or duplicated shared pages.
    Unknown,
    /// Shared pages count once for each process.
    Rss,
    Pss,
    /// All unreclaimable memory; excludes file cache.
    AnonShmem,
    WithCache,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GpuUsage {
    /// Mean fraction of the time in which a kernel ran, 0 to 1.
    #[serde(rename = "busy")]
    pub utilization: Option<f64>,
    /// `utilization` is a high-water mark, like Slurm's `gres/gpuutil`, so it is an upper bound on the mean.
    #[serde(rename = "busy_is_peak")]
    pub utilization_is_peak: bool,
    /// The measurements are a total over several GPUs, divided evenly.
    pub averaged: bool,
    /// Peak allocated VRAM.
    pub mem_bytes: Option<Bytes>,
    pub mem_total_bytes: Option<Bytes>,
    pub model: Option<Text>,
    /// Means over the run, each with its source and bound.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty", deserialize_with = "deserialize_known_metrics")]
    pub metrics: BTreeMap<Metric, Measurement<f64>>,
}

impl<T> Measurement<T> {
    pub fn new_exact(value: T, source: Source) -> Self {
        Self { value, bound: Bound::Exact, source }
    }

    /// Returns `value`, or `None` if it is only a lower bound.
    pub fn get_reliable_value(self) -> Option<T> {
        (self.bound != Bound::AtLeast).then_some(self.value)
    }
}

impl Memory {
    /// Creates a `Memory` from a `peak` with no per-node breakdown, so `max_per_node` equals the total.
    pub fn from_total(peak: Measurement<Bytes>, metric: MemoryMetric) -> Self {
        Self { peak, max_per_node: peak.value, max_per_task: None, upper_bound: None, metric }
    }
}

impl Usage {
    /// Returns the mean number of busy cores: CPU time divided by elapsed time.
    pub fn compute_busy_cores(&self) -> Option<f64> {
        self.cpu?.value.share_of(self.elapsed?.into())
    }

    pub fn get_peak_memory(&self) -> Option<Bytes> {
        self.memory.map(|memory| memory.peak.value)
    }

    /// Returns the mean utilization of the GPUs that have a measurement.
    pub fn compute_gpu_utilization(&self) -> Option<f64> {
        let (sum, count) = self
            .gpus
            .iter()
            .filter_map(|gpu| gpu.utilization)
            .fold((0.0, 0), |(s, n), utilization| (s + utilization, n + 1));
        (count > 0).then(|| sum / f64::from(count))
    }
}
