//! Metrics derived from a recording, used by the diagnosis rules and by sizing.

mod gpu_load;
mod growth;
mod phases;

pub use gpu_load::{GpuLoad, GpuStall};
pub use growth::MemoryGrowth;
pub use phases::{Bottleneck, GpuPhases, HostActivity};
use serde::{Deserialize, Serialize};

use crate::series::{Bucket, BucketStats, GpuSeries, Metric, NodeSeries};
use crate::{Bytes, Job, Text};

/// The mean of a wider bucket can mask bursts.
const MAX_FINE_BUCKET_SECONDS: f64 = 10.0;
/// CPU time has a 10 ms resolution, so one busy core can measure 1.2 over 0.1 s.
const MIN_STABLE_BUCKET_SECONDS: f64 = 0.95;
/// The fraction of CPU time that may be spent above the sustained peak.
const TRANSIENT_WORK_FRACTION: f64 = 0.05;
/// The fraction of a node's CPUs in use at which it counts as saturated.
pub const SATURATION_FRACTION: f64 = 0.85;
/// Mean GPU utilization below this is only driver initialization.
pub const IDLE_GPU_UTILIZATION: f64 = 0.01;
const MAX_CPUS_PER_NODE: usize = 4096;

/// The history stores it beside the series, so that sizing never loads one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SeriesSummary {
    pub node_count: usize,
    /// Seconds recorded on the node that has the fewest, and on the one that has the most.
    pub duration_range: (f64, f64),
    /// Element `i` is the seconds added by limiting each node to `i + 1` CPUs. Past the end, none are.
    pub throttling_delays: Vec<f32>,
    /// Whether every node was recorded for nearly the entire run. If not, this summary must not reduce a request.
    #[serde(skip)]
    pub covers_job: bool,
    /// The busy cores at or below which 95% of the CPU time was spent, summed over nodes.
    pub sustained_cores: Option<f64>,
    /// The maximum of `sustained_cores` over single nodes.
    pub max_node_sustained_cores: Option<f64>,
    /// Set if a node's CPUs were saturated, with excess runnable threads, for at least half of the run.
    pub oversubscription: Option<Oversubscription>,
    /// Mean runnable threads on a node where they were at least twice the busy cores while CPUs were idle. The busy
    /// cores then underestimate the program's parallelism.
    pub throttled_threads: Option<f64>,
    /// The number of GPUs with a utilization measurement.
    pub measured_gpu_count: u32,
    /// The number of measured GPUs that were idle for the entire run.
    pub idle_gpu_count: u32,
    /// Nodes that were idle for the entire run while another node was active.
    pub idle_nodes: Vec<Text>,
    /// Phase durations of the active GPUs.
    pub gpu_phases: Option<GpuPhases>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_load: Option<GpuLoad>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_stall: Option<GpuStall>,
    /// Whether a GPU's VRAM was taken as a framework takes it in advance, so that it shows no need.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_preallocated_vram: bool,
    /// Seconds until the busy cores first exceeded half of the sustained cores.
    pub cpu_startup_seconds: Option<f64>,
    /// Growth on the node with the shortest time to its memory limit.
    pub memory_growth: Option<MemoryGrowth>,
    /// The peak of `Metric::ActiveCache` on any node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub active_cache_bytes: Option<Bytes>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Oversubscription {
    /// The fraction of the run that was oversubscribed.
    pub time_fraction: f64,
    /// Mean runnable threads on the node while oversubscribed.
    pub runnable_threads: f64,
    /// The node's CPU count.
    pub cpu_count: u32,
}

impl SeriesSummary {
    /// Summarizes the series of `job` if it is loaded, or else returns its stored summary.
    pub fn from_series_or_stored(job: &Job) -> Option<Self> {
        Self::from_series(job).or_else(|| job.summary.as_deref().cloned())
    }

    /// Summarizes the recording of `job`. Returns `None` if it has none.
    pub fn from_job(job: &Job) -> Option<Self> {
        let summary = Self::from_series_or_stored(job)?;
        // The job's size and length may come from a record that was merged in after the summary was stored.
        let elapsed = job.used.elapsed.map_or(0.0, |elapsed| elapsed.0 as f64);
        let covers_job = summary.node_count >= job.requested.nodes.unwrap_or(1) as usize
            && summary.duration_range.0 >= (0.9 * elapsed).min(elapsed - 3.0);
        Some(Self { covers_job, ..summary })
    }

    /// Summarizes `job.series`, leaving `covers_job` unset.
    pub fn from_series(job: &Job) -> Option<Self> {
        let nodes = &job.series.as_ref().filter(|series| !series.nodes.is_empty())?.nodes;
        let sustained: Vec<f64> = nodes.iter().filter_map(compute_sustained_cores).collect();
        let gpus = || nodes.iter().flat_map(|node| node.gpus.iter().filter_map(|gpu| is_gpu_idle(node, gpu)));
        let idle_nodes: Vec<Text> = nodes.iter().filter(|node| is_node_idle(node)).map(|n| n.host.clone()).collect();
        let durations = || nodes.iter().map(NodeSeries::get_duration);
        let growths = nodes.iter().filter_map(|node| MemoryGrowth::from_node(node, get_node_memory_limit(job, node)?));
        Some(Self {
            covers_job: false,
            node_count: nodes.len(),
            duration_range: (durations().fold(f64::MAX, f64::min), durations().fold(0.0, f64::max)),
            throttling_delays: compute_throttling_delays(nodes),
            sustained_cores: sustained.iter().copied().reduce(|a, b| a + b),
            max_node_sustained_cores: sustained.iter().copied().reduce(f64::max),
            oversubscription: (nodes
                .iter()
                .filter_map(|node| detect_oversubscription(node, get_node_cpu_count(job, node)?)))
            .max_by(|a, b| a.runnable_threads.total_cmp(&b.runnable_threads)),
            throttled_threads: nodes
                .iter()
                .filter_map(|node| detect_throttled_threads(node, get_node_cpu_count(job, node)?))
                .reduce(f64::max),
            measured_gpu_count: gpus().count() as u32,
            idle_gpu_count: gpus().filter(|&is_idle| is_idle).count() as u32,
            idle_nodes: if idle_nodes.len() < nodes.len() { idle_nodes } else { Vec::new() },
            gpu_phases: GpuPhases::from_nodes(job, nodes),
            gpu_load: GpuLoad::from_nodes(nodes),
            gpu_stall: GpuStall::from_nodes(nodes),
            has_preallocated_vram: gpu_load::has_preallocated_vram(nodes),
            cpu_startup_seconds: nodes.iter().filter_map(compute_cpu_startup_seconds).reduce(f64::min),
            active_cache_bytes: nodes
                .iter()
                .filter_map(|node| Some(Bytes(node.summarise_metric(Metric::ActiveCache)?.max as u64)))
                .max(),
            memory_growth: growths.min_by_key(|growth| growth.time_to_limit),
        })
    }

    /// Returns the fraction of the run that the GPUs waited, if it is at least 0.3, which rules out adding a GPU.
    pub fn get_gpu_wait_fraction(&self) -> Option<f64> {
        self.gpu_phases.map(|phases| phases.wait_fraction).filter(|&fraction| fraction >= 0.3)
    }
}

pub(super) fn iter_buckets(node: &NodeSeries, metric: Metric) -> impl Iterator<Item = Bucket> {
    node.tracks.get(&metric).into_iter().flat_map(|track| node.iter_buckets(track))
}

/// Returns the mean of `metric` in the bucket at `index`.
pub(super) fn get_bucket_mean(node: &NodeSeries, metric: Metric, index: usize) -> Option<f64> {
    Some((*node.tracks.get(&metric)?.get(index)?)?.mean.into())
}

/// Returns the CPUs of `job` on `node`. A single-node job's own count takes precedence, since the recorder reports the
/// whole node when cores are unconstrained.
pub fn get_node_cpu_count(job: &Job, node: &NodeSeries) -> Option<u32> {
    let get_even_split = || Some(job.get_usable_cpus()?.div_ceil(job.requested.nodes?.max(1)));
    match job.requested.nodes {
        None | Some(1) => job.get_usable_cpus().or(node.cpus),
        _ => node.cpus.or_else(get_even_split),
    }
}

pub fn get_node_memory_limit(job: &Job, node: &NodeSeries) -> Option<Bytes> {
    node.memory_limit.or_else(|| Some(job.requested.mem_bytes? / job.requested.nodes.unwrap_or(1)))
}

/// Assumes that the work of each bucket was done at that bucket's highest rate.
fn compute_throttling_delays(nodes: &[NodeSeries]) -> Vec<f32> {
    let mut delays: Vec<f32> = Vec::new();
    for node in nodes {
        // By the highest CPU count that throttles a bucket: its CPU time, and its time at its highest rate.
        let mut levels: Vec<(f64, f64)> = Vec::new();
        for bucket in iter_buckets(node, Metric::BusyCores).filter(|bucket| bucket.value.max > 1.0) {
            let (peak, cpu_time) = (f64::from(bucket.value.max), bucket.get_duration() * f64::from(bucket.value.mean));
            let index = (peak.ceil() as usize).min(MAX_CPUS_PER_NODE) - 2;
            levels.resize(levels.len().max(index + 1), (0.0, 0.0));
            levels[index] = (levels[index].0 + cpu_time, levels[index].1 + cpu_time / peak);
        }
        delays.resize(delays.len().max(levels.len()), 0.0);
        let (mut cpu_time, mut unthrottled_time) = (0.0, 0.0);
        for (index, level) in levels.iter().enumerate().rev() {
            (cpu_time, unthrottled_time) = (cpu_time + level.0, unthrottled_time + level.1);
            delays[index] = delays[index].max((cpu_time / (index + 1) as f64 - unthrottled_time) as f32);
        }
    }
    delays
}

fn compute_sustained_cores(node: &NodeSeries) -> Option<f64> {
    // Pairs of busy cores and the CPU seconds spent at that level.
    let mut levels: Vec<(f64, f64)> = Vec::new();
    for bucket in merge_narrow_cpu_buckets(node) {
        let [min, mean, max] = <[f32; 3]>::from(bucket.value).map(f64::from);
        if bucket.get_duration() <= MAX_FINE_BUCKET_SECONDS || max <= min {
            levels.push((mean, mean * bucket.get_duration()));
        } else {
            // Assume the worst case consistent with the bucket: usage is always at its minimum or its maximum.
            let seconds_at_max = ((mean - min) / (max - min)).clamp(0.0, 1.0) * bucket.get_duration();
            levels.extend([(max, max * seconds_at_max), (min, min * (bucket.get_duration() - seconds_at_max))]);
        }
    }
    levels.sort_by(|a, b| b.0.total_cmp(&a.0));
    let mut transient_budget = TRANSIENT_WORK_FRACTION * levels.iter().map(|level| level.1).sum::<f64>();
    let sustained = levels.iter().find(|(_, cpu_seconds)| {
        transient_budget -= cpu_seconds;
        transient_budget <= 0.0
    });
    sustained.map(|level| level.0)
}

/// Returns the busy-core buckets of `node`, merging those narrower than `MIN_STABLE_BUCKET_SECONDS` with adjacent ones.
fn merge_narrow_cpu_buckets(node: &NodeSeries) -> Vec<Bucket> {
    let mut merged: Vec<Bucket> = Vec::new();
    for next in iter_buckets(node, Metric::BusyCores) {
        let is_narrow =
            |last: &Bucket| last.get_duration().min(node.get_duration() - last.end) < MIN_STABLE_BUCKET_SECONDS;
        match merged.last_mut().filter(|last| last.end == next.start && is_narrow(last)) {
            Some(last) => {
                let wider = if last.get_duration() >= next.get_duration() { last.value } else { next.value };
                let cpu_seconds =
                    f64::from(last.value.mean) * last.get_duration() + f64::from(next.value.mean) * next.get_duration();
                last.end = next.end;
                last.value =
                    BucketStats { mean: (cpu_seconds / last.get_duration().max(f64::MIN_POSITIVE)) as f32, ..wider };
            }
            None => merged.push(next),
        }
    }
    merged
}

fn detect_oversubscription(node: &NodeSeries, cpu_count: u32) -> Option<Oversubscription> {
    let (mut total_seconds, mut thread_seconds, mut from) = (0.0, 0.0, 0.0);
    let cores = f64::from(cpu_count);
    for (index, &to) in node.bucket_ends.iter().enumerate() {
        let is_saturated = get_bucket_mean(node, Metric::BusyCores, index)
            .is_some_and(|busy_cores| busy_cores >= SATURATION_FRACTION * cores);
        let runnable = get_bucket_mean(node, Metric::RunnableThreads, index).unwrap_or(0.0);
        if is_saturated && runnable >= (1.25 * cores).max(cores + 0.9) {
            total_seconds += to - from;
            thread_seconds += runnable * (to - from);
        }
        from = to;
    }
    let time_fraction = total_seconds / node.get_duration();
    (time_fraction >= 0.5).then(|| Oversubscription {
        time_fraction,
        runnable_threads: thread_seconds / total_seconds,
        cpu_count,
    })
}

fn detect_throttled_threads(node: &NodeSeries, cpu_count: u32) -> Option<f64> {
    let (busy_cores, runnable) =
        (node.summarise_metric(Metric::BusyCores)?.mean, node.summarise_metric(Metric::RunnableThreads)?.mean);
    (runnable >= (2.0 * busy_cores).max(1.8) && busy_cores <= 0.6 * f64::from(cpu_count)).then_some(runnable)
}

/// Returns whether `gpu` was idle. `None` if utilization is unavailable, as on a MIG slice, or was sampled too
/// sparsely.
pub(super) fn is_gpu_idle(node: &NodeSeries, gpu: &GpuSeries) -> Option<bool> {
    let track = gpu.tracks.get(&Metric::GpuBusy)?;
    let utilization = node.summarise_track(track)?;
    let is_idle = utilization.mean < IDLE_GPU_UTILIZATION && utilization.max < 0.1;
    let sampled_seconds: f64 = node.iter_buckets(track).map(|bucket| bucket.get_duration()).sum();
    (!is_idle || sampled_seconds >= 0.8 * node.get_duration()).then_some(is_idle)
}

/// Returns whether `node` had no CPU work, resident data or active GPU.
fn is_node_idle(node: &NodeSeries) -> bool {
    let cpu_seconds: f64 =
        iter_buckets(node, Metric::BusyCores).map(|b| f64::from(b.value.mean) * b.get_duration()).sum();
    node.summarise_metric(Metric::BusyCores).is_some_and(|cores| cores.mean < 0.02 && cpu_seconds < 60.0)
        && node.summarise_metric(Metric::Memory).is_none_or(|memory| memory.max < (Bytes::MIB * 100).0 as f64)
        && node.gpus.iter().all(|gpu| is_gpu_idle(node, gpu) == Some(true))
}

fn compute_cpu_startup_seconds(node: &NodeSeries) -> Option<f64> {
    let active_threshold = compute_sustained_cores(node).filter(|&cores| cores >= 0.5)? / 2.0;
    iter_buckets(node, Metric::BusyCores)
        .find(|bucket| f64::from(bucket.value.max) > active_threshold)
        .map(|bucket| bucket.start)
}
