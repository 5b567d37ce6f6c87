//! Splits the run of each active GPU into phases: startup, compute, wait and idle tail.

use serde::{Deserialize, Serialize};

use crate::Job;
use crate::series::{Metric, NodeSeries};

use super::{SATURATION_FRACTION, get_bucket_mean, get_node_cpu_count, is_gpu_idle};

/// A bucket counts as active from this GPU utilization.
pub(super) const MIN_ACTIVE_UTILIZATION: f32 = 0.05;
/// The processes of a job that load no input, besides one for each GPU: its shell and a launcher.
const OVERHEAD_PROCESS_COUNT: f64 = 2.0;
/// The fraction of a core from which a loader worker counts as fully busy.
const MIN_BUSY_WORKER_CORES: f64 = 0.8;

/// Phase durations, averaged over the active GPUs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuPhases {
    /// Seconds before the first active bucket.
    pub startup_seconds: f64,
    /// Seconds after the last active bucket.
    pub idle_tail_seconds: f64,
    /// The fraction of the run, between startup and the idle tail, in which no kernel ran.
    pub wait_fraction: f64,
    /// Host activity while the GPUs waited. `None` if only the GPUs were recorded.
    pub host_activity: Option<HostActivity>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostActivity {
    pub busy_cores: f64,
    pub cpus: Option<u32>,
    /// The fraction of the wait time in which a task was blocked on I/O.
    pub io_wait: Option<f64>,
    /// An estimate of the processes that could load input.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worker_count: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bottleneck {
    Cpus,
    Io,
    /// Every process was busy, but there were too few to use the CPUs.
    Workers,
    /// The processes were asleep, as when they wait for the network.
    Unknown,
}

impl HostActivity {
    pub fn classify_bottleneck(self) -> Bottleneck {
        if self.cpus.is_some_and(|cpus| self.busy_cores >= SATURATION_FRACTION * f64::from(cpus)) {
            Bottleneck::Cpus
        } else if self.io_wait.is_some_and(|fraction| fraction >= 0.25) {
            Bottleneck::Io
        } else if self.worker_count.is_some_and(|count| self.busy_cores >= MIN_BUSY_WORKER_CORES * count) {
            Bottleneck::Workers
        } else {
            Bottleneck::Unknown
        }
    }
}

#[derive(Default)]
pub(super) struct WeightedMean {
    sum: f64,
    weight: f64,
}

impl WeightedMean {
    pub fn add(&mut self, value: Option<f64>, weight: f64) {
        if let Some(value) = value {
            self.sum += value * weight;
            self.weight += weight;
        }
    }

    pub fn compute_mean(&self) -> Option<f64> {
        (self.weight > 0.0).then(|| self.sum / self.weight)
    }
}

impl GpuPhases {
    pub(super) fn from_nodes(job: &Job, nodes: &[NodeSeries]) -> Option<Self> {
        let [mut startup_seconds, mut idle_tail_seconds, mut wait_fraction, mut cores, mut allocated_cpus, mut io]: [WeightedMean; 6] = Default::default();
        let mut workers = WeightedMean::default();
        for node in nodes.iter().filter(|node| node.get_duration() > 0.0) {
            let get_bucket_start =
                |index: usize| index.checked_sub(1).map_or(0.0, |previous_index| node.bucket_ends[previous_index]);
            for gpu in node.gpus.iter().filter(|gpu| is_gpu_idle(node, gpu) == Some(false)) {
                let track = gpu.tracks.get(&Metric::GpuBusy).into_iter().flatten().take(node.bucket_ends.len());
                let samples: Vec<_> = track.enumerate().filter_map(|(index, value)| Some((index, (*value)?))).collect();
                let first = samples.iter().position(|(_, value)| value.max >= MIN_ACTIVE_UTILIZATION).unwrap_or(0);
                let last = samples
                    .iter()
                    .rposition(|(_, value)| value.max >= MIN_ACTIVE_UTILIZATION)
                    .unwrap_or(samples.len() - 1);
                let mut wait_seconds = 0.0;
                for &(index, value) in &samples[first..=last] {
                    let idle_seconds =
                        (node.bucket_ends[index] - get_bucket_start(index)) * (1.0 - f64::from(value.mean)).max(0.0);
                    wait_seconds += idle_seconds;
                    cores.add(get_bucket_mean(node, Metric::BusyCores, index), idle_seconds);
                    allocated_cpus.add(get_node_cpu_count(job, node).map(f64::from), idle_seconds);
                    io.add(get_bucket_mean(node, Metric::IoWait, index), idle_seconds);
                    let count_workers = |count: f64| (count - OVERHEAD_PROCESS_COUNT - node.gpus.len() as f64).max(1.0);
                    workers.add(get_bucket_mean(node, Metric::Processes, index).map(count_workers), idle_seconds);
                }
                // Unsampled time is not counted as idle.
                startup_seconds.add(Some(get_bucket_start(samples[first].0) - get_bucket_start(samples[0].0)), 1.0);
                idle_tail_seconds
                    .add(Some(node.bucket_ends[samples[samples.len() - 1].0] - node.bucket_ends[samples[last].0]), 1.0);
                wait_fraction.add(Some(wait_seconds / node.get_duration()), 1.0);
            }
        }
        let cpus = allocated_cpus.compute_mean().map(|cpus| cpus.round() as u32);
        let host_activity = cores.compute_mean().map(|busy_cores| HostActivity {
            busy_cores,
            cpus,
            io_wait: io.compute_mean(),
            worker_count: workers.compute_mean(),
        });
        Some(Self {
            startup_seconds: startup_seconds.compute_mean()?,
            idle_tail_seconds: idle_tail_seconds.compute_mean()?,
            wait_fraction: wait_fraction.compute_mean()?,
            host_activity,
        })
    }
}
