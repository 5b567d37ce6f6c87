//! The waste patterns that an audit reports, and their detection for a group.

use jobsize_core::{Bytes, Job, Resources, Site, Text};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::group::RequestGroup;
use super::{AuditMetrics, sizing};
use crate::diagnose::{SmallerGpu, predicates};

/// A kind of resource waste. Variants are in descending order of impact on other users.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Pattern {
    IdleGpus,
    StrandedGpus,
    IdleNodes,
    Serial,
    IdleCores,
    LargeMemory,
    UnusedMemory,
    LargeGpu,
    Fragmented,
    RepeatedKills,
    #[serde(rename = "tiny-jobs")]
    ShortJobs,
    InflatedTime,
}

impl Pattern {
    pub(super) const ALL: [Self; 12] = [
        Self::IdleGpus,
        Self::StrandedGpus,
        Self::IdleNodes,
        Self::Serial,
        Self::IdleCores,
        Self::LargeMemory,
        Self::UnusedMemory,
        Self::LargeGpu,
        Self::Fragmented,
        Self::RepeatedKills,
        Self::ShortJobs,
        Self::InflatedTime,
    ];

    /// Returns the name used in JSON output.
    pub fn get_name(self) -> &'static str {
        self.get_name_and_description().0
    }

    pub fn get_description(self) -> &'static str {
        self.get_name_and_description().1
    }

    fn get_name_and_description(self) -> (&'static str, &'static str) {
        match self {
            Self::IdleGpus => ("idle-gpus", "GPUs that did no work"),
            Self::StrandedGpus => ("stranded-gpus", "other GPUs left without cores or memory"),
            Self::IdleNodes => ("idle-nodes", "nodes with no measured work"),
            Self::Serial => ("serial", "one busy core of many"),
            Self::IdleCores => ("idle-cores", "far more CPUs than were busy"),
            Self::LargeMemory => ("large-memory", "large-memory nodes that were not needed"),
            Self::UnusedMemory => ("unused-memory", "far more memory than the peak"),
            Self::LargeGpu => ("large-gpu", "a smaller card or slice would do"),
            Self::Fragmented => ("fragmented", "spread thinly over many nodes"),
            Self::RepeatedKills => ("repeated-kills", "killed at a limit again and again"),
            Self::ShortJobs => ("tiny-jobs", "floods of very short jobs"),
            Self::InflatedTime => ("inflated-time", "time limits far above the longest run"),
        }
    }
}

/// The CPUs, GPUs and memory of one node.
#[derive(Clone, Copy)]
struct NodeSize(u32, u32, Bytes);

/// Assumed lower bound on the size of a node that runs multi-node jobs.
const MIN_NODE_SIZE: NodeSize = NodeSize(16, 1, Bytes(32 << 30));

/// The maximum per-node allocation observed in each queue, which is a lower bound on its largest node.
#[derive(Default)]
pub(super) struct NodeSizes(FxHashMap<Text, NodeSize>);

impl NodeSizes {
    pub fn observe_job(&mut self, job: &Job) {
        let (allocated, Some(node_count @ 1..)) = (job.requested, job.requested.nodes) else { return };
        let size = self.0.entry(job.queue.clone()).or_insert(MIN_NODE_SIZE);
        size.0 = size.0.max(allocated.cpus.unwrap_or(0) / node_count);
        size.1 = size.1.max(allocated.gpus.unwrap_or(0) / node_count);
        size.2 = size.2.max(allocated.mem_bytes.unwrap_or_default() / node_count);
    }

    fn compute_min_node_count(&self, queue: &str, required: &Resources, site: &Site) -> Option<u32> {
        let observed = *self.0.get(queue)?;
        let gpus = required.gpus.unwrap_or(0);
        let iter_node_types = || site.nodes.iter().filter(|node| node.gpus.is_empty() == (gpus == 0));
        let node_cpus = observed.0.max(iter_node_types().filter_map(|node| node.count_cpus()).min().unwrap_or(0));
        let node_gpus = observed.1.max(iter_node_types().filter_map(|node| node.count_gpus()).min().unwrap_or(0));
        let node_memory = observed.2.max(iter_node_types().filter_map(|node| node.memory).min().unwrap_or_default());
        let nodes_for_memory = required.mem_bytes.unwrap_or_default().0.div_ceil(node_memory.0).try_into().ok()?;
        Some(required.cpus?.div_ceil(node_cpus).max(gpus.div_ceil(node_gpus)).max(nodes_for_memory).max(1))
    }
}

/// A group with its advised request and detected patterns.
pub(super) struct GroupResult {
    pub group: RequestGroup,
    pub advised: Resources,
    /// The largest peak on a node that the advised request covers, and the number of runs above it.
    pub covered_peak: (Bytes, u64),
    pub metrics: AuditMetrics,
    /// Excludes repeated kills and short jobs, which are counted per workload.
    pub patterns: Vec<Pattern>,
    pub stranded_gpus: u32,
    pub min_node_count: u32,
    pub smaller_gpu: Option<SmallerGpu>,
}

impl GroupResult {
    pub fn from_group(group: RequestGroup, site: &Site, node_sizes: &NodeSizes) -> Self {
        let (job, thresholds) = (group.window.get_example(), &site.thresholds);
        let (current_request, next_request) = sizing::size_group(&group, site);
        let (current, advised) =
            (job.requested, sizing::compute_advised_totals(&group, &current_request, &next_request, site));
        let (allocated_gpus, node_count) = (predicates::count_allocated_gpus(job), group.get_node_count());
        let cpus = job.get_usable_cpus().unwrap_or(0);
        let get_memory_per_node = |resources: &Resources| Some(resources.mem_bytes? / resources.nodes.unwrap_or(1));
        let excess_memory = current.mem_bytes.unwrap_or_default() - advised.mem_bytes.unwrap_or_default();

        let stranded_gpus =
            count_stranded_gpus(job, &current, site).saturating_sub(count_stranded_gpus(job, &advised, site));
        let min_node_count = node_sizes.compute_min_node_count(
            &job.queue,
            &Resources { cpus: current.cpus, gpus: current.gpus, ..advised },
            site,
        );
        let min_node_count = min_node_count.unwrap_or(node_count);
        let vram = group.max_vram.filter(|_| group.completed_count > 0 && group.max_active_gpus > 0);
        let smaller_gpu = vram.and_then(|peak| SmallerGpu::find(job, peak, group.max_gpu_utilization, site));
        let has_idle_nodes = group.has_idle_nodes() || group.untracked_count * 2 > group.job_count;
        let is_serial = allocated_gpus == 0 && cpus >= thresholds.serial_cpus.max(2) && group.is_serial();
        let is_large_memory = group.memory.run_count > 0
            && group.oom_kill_count == 0
            && allocated_gpus == 0
            && get_memory_per_node(&current) >= Some(thresholds.large_memory)
            && get_memory_per_node(&advised) < Some(thresholds.large_memory);
        let covered_peak =
            group.window.split_peaks(get_memory_per_node(&advised).filter(|_| advised.mem_bytes < current.mem_bytes));
        let has_low_memory_usage = get_memory_per_node(&current)
            .is_some_and(|allocated| covered_peak.0 < allocated.times(thresholds.low_memory_use));
        let is_time_inflated = current.seconds.is_some_and(|limit| {
            group.max_elapsed < limit.times(thresholds.low_time_use)
                && limit - group.max_elapsed >= thresholds.unused_time
        });
        let is_fragmented =
            min_node_count < node_count && f64::from(min_node_count) <= thresholds.node_fill * f64::from(node_count);
        let matches = [
            (Pattern::IdleGpus, group.gpu.run_count > 0 && group.max_active_gpus < allocated_gpus),
            (Pattern::StrandedGpus, stranded_gpus > 0),
            (Pattern::IdleNodes, has_idle_nodes),
            (Pattern::Serial, is_serial),
            (
                Pattern::IdleCores,
                !is_serial
                    && !has_idle_nodes
                    && advised.cpus < current.cpus
                    && group.max_busy_cores < thresholds.low_cpu_use * f64::from(cpus),
            ),
            (Pattern::LargeMemory, is_large_memory),
            (
                Pattern::UnusedMemory,
                !is_large_memory && has_low_memory_usage && excess_memory >= thresholds.unused_memory,
            ),
            (Pattern::LargeGpu, smaller_gpu.is_some()),
            (Pattern::Fragmented, !has_idle_nodes && !group.has_whole_nodes && is_fragmented),
            (Pattern::InflatedTime, is_time_inflated && advised.seconds < current.seconds),
        ];
        let patterns = matches.into_iter().filter_map(|(pattern, matches)| matches.then_some(pattern)).collect();
        let metrics = sizing::compute_metrics(&group, &advised, site);
        Self { group, advised, covered_peak, metrics, patterns, stranded_gpus, min_node_count, smaller_gpu }
    }
}

/// Counts the GPUs that `request` does not allocate, but whose share of cores or memory it occupies.
fn count_stranded_gpus(job: &Job, request: &Resources, site: &Site) -> u32 {
    let Some((cpus, memory)) = predicates::compute_gpu_share(job, site) else { return 0 };
    let cpu_ratio = f64::from(request.cpus.unwrap_or(0)) / f64::from(cpus.max(1));
    let memory_ratio =
        request.mem_bytes.zip(memory).and_then(|(allocated, share_memory)| allocated.share_of(share_memory));
    let gpus = predicates::count_allocated_gpus(job);
    ((cpu_ratio.max(memory_ratio.unwrap_or(0.0)) * f64::from(gpus)).round() as u32).saturating_sub(gpus)
}
