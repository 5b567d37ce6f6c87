//! A job's resource request, in the form that the user specified.

use serde::{Deserialize, Serialize};

use crate::{Bytes, Dialect, Seconds, Text};

/// Totals for the job, or for one task of an array. `None` means unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Resources {
    pub nodes: Option<u32>,
    pub cpus: Option<u32>,
    pub gpus: Option<u32>,
    pub mem_bytes: Option<Bytes>,
    pub seconds: Option<Seconds>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Request {
    pub dialect: Dialect,
    /// One for each Slurm heterogeneous component, or each term of a PBS `select` or `nodes`. Never empty.
    pub parts: Vec<RequestPart>,
    /// One for each part of a Slurm script; otherwise empty. An edit can change a layout only by setting a previously
    /// unset `tasks_per_node`.
    pub layouts: Vec<Layout>,
    /// `None` if the request uses the queue's default or specifies no limit.
    pub walltime: Option<Seconds>,
    /// PBS's `cput`: a limit on the job's total CPU time.
    pub cpu_time: Option<Seconds>,
    pub name: Option<Text>,
    pub queue: Option<Text>,
    pub account: Option<Text>,
    pub qos: Option<Text>,
    pub array: Option<Array>,
    pub exclusive: bool,
    /// Whether each CPU is a full core, if specified by `--hint=nomultithread` or `--threads-per-core`.
    pub one_thread_per_core: Option<bool>,
}

/// A group of nodes with the same requirements. Counts are totals over the part.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RequestPart {
    /// Nodes, or PBS chunks. `None` if the scheduler chooses the task distribution.
    pub nodes: Option<u32>,
    /// Slurm tasks or PBS `mpiprocs`; otherwise one for each node or chunk, so Torque's `ppn` counts as CPUs of one task.
    pub tasks: u32,
    pub cpus: u32,
    pub gpus: u32,
    pub gpu_type: Option<Text>,
    pub memory: Option<MemoryRequest>,
    /// Node constraints: a Slurm constraint expression, Torque properties or PBS `key=value` pairs.
    pub features: Vec<Text>,
}

/// Constraints on how Slurm distributes a part over nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    /// The minimum on every node of the job; 0 if unspecified.
    pub tasks_per_node: u32,
    pub cpus_per_node: u32,
    pub gpus_per_node: u32,
    /// The minimum and maximum node count, if the request specifies a range.
    pub node_range: Option<(u32, u32)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryRequest {
    /// Per node, or per PBS chunk.
    PerNode(Bytes),
    PerCpu(Bytes),
    PerGpu(Bytes),
    /// The total of the part.
    Total(Bytes),
    /// All the memory of each node.
    All,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Array {
    /// As written, such as `0-99:2%5`.
    pub spec: Text,
    pub tasks: u64,
    /// The lowest and highest index that run.
    pub first: u32,
    pub last: u32,
    /// 1 for a list of several ranges.
    pub step: u32,
    pub max_concurrent_tasks: Option<u32>,
}

/// Returns the indices in an array's `spec`, such as `0-99:2,120%5`. A malformed range yields `u64::MAX`.
pub fn iter_array_indices(spec: &str) -> impl Iterator<Item = u64> {
    spec.split('%').next().unwrap_or_default().split(',').flat_map(|range| {
        let (range, step) = range.split_once(':').unwrap_or((range, "1"));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let parse_index = |text: &str| text.trim().parse::<u64>().ok();
        let (first, last) = parse_index(first).zip(parse_index(last)).unwrap_or((u64::MAX, u64::MAX));
        (first..=last).step_by(step.parse().unwrap_or(1).max(1))
    })
}

impl RequestPart {
    pub fn get_cpus_per_task(&self) -> u32 {
        self.cpus.div_ceil(self.tasks.max(1))
    }

    /// Returns the part's total memory. Per-node memory with no node count is counted once, which is the minimum
    /// allocation.
    pub fn compute_total_memory(&self) -> Option<Bytes> {
        match self.memory? {
            MemoryRequest::PerNode(bytes) => Some(bytes * self.nodes.unwrap_or(1)),
            MemoryRequest::PerCpu(bytes) => Some(bytes * self.cpus),
            MemoryRequest::PerGpu(bytes) => Some(bytes * self.gpus),
            MemoryRequest::Total(bytes) => Some(bytes),
            MemoryRequest::All => None,
        }
    }
}

impl Layout {
    /// Returns the minimum resources of `part` on any one node, capped by its totals because advice may have reduced
    /// them.
    pub fn compute_per_node_minimum(&self, part: &RequestPart) -> RequestPart {
        let per_node = |total: u32| total / part.nodes.unwrap_or(1).max(1);
        let tasks = self.tasks_per_node.min(per_node(part.tasks)).max(1);
        let cpus =
            (part.cpus / part.tasks.max(1)).saturating_mul(tasks).max(self.cpus_per_node.min(per_node(part.cpus)));
        let gpus = self.gpus_per_node.min(per_node(part.gpus)).max(part.gpus.min(1));
        let memory = part.memory.filter(|memory| !matches!(memory, MemoryRequest::Total(_)));
        RequestPart { nodes: Some(1), tasks, cpus, gpus, memory, ..part.clone() }
    }
}

impl Request {
    /// Returns the totals specified by the request, before a site's defaults and rounding.
    pub fn compute_totals(&self) -> Resources {
        let sum = |count: fn(&RequestPart) -> Option<u32>| {
            self.parts.iter().try_fold(0u32, |total, part| Some(total.saturating_add(count(part)?)))
        };
        Resources {
            nodes: sum(|part| part.nodes),
            cpus: sum(|part| Some(part.cpus)),
            gpus: sum(|part| Some(part.gpus)),
            mem_bytes: self.parts.iter().filter_map(RequestPart::compute_total_memory).reduce(|a, b| a + b),
            seconds: self.walltime,
        }
    }
}
