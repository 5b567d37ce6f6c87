//! What the GPUs did while their utilization counted them as busy.

use serde::{Deserialize, Serialize};

use super::phases::{MIN_ACTIVE_UTILIZATION, WeightedMean};
use crate::series::{BucketStats, GpuSeries, Metric, NodeSeries};
use crate::usage::GpuUsage;

/// A GPU that spins in a collective reports at least this utilization.
const MIN_STALLED_UTILIZATION: f64 = 0.9;
/// A bucket did real work if its load is above this fraction of the GPU's highest load.
const MIN_WORKING_LOAD_RATIO: f64 = 0.5;
/// The most of its power limit, and of its VRAM bandwidth, that a spinning GPU uses.
const MAX_STALLED_POWER_FRACTION: f64 = 0.35;
const MAX_STALLED_DRAM_ACTIVITY: f64 = 0.05;
/// The fractions of a card that frameworks take by default, with their contexts: JAX, then vLLM and TensorFlow.
const PREALLOCATED_FRACTIONS: [(f64, f64); 2] = [(0.74, 0.79), (0.87, 1.0)];

/// Means from one GPU's first work to its last, each from 0 to 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuLoad {
    pub utilization: f64,
    pub sm_activity: Option<f64>,
    pub occupancy: Option<f64>,
    pub tensor_activity: Option<f64>,
    pub dram_activity: Option<f64>,
    pub power_fraction: Option<f64>,
}

/// Full utilization at a low load, after the last real work of any GPU.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuStall {
    pub seconds: f64,
    /// The power during the stall and the highest power before it. `None` on a MIG slice.
    pub watts: Option<(f64, f64)>,
}

/// The buckets of one GPU.
#[derive(Clone, Copy)]
struct Timeline<'a> {
    node: &'a NodeSeries,
    gpu: &'a GpuSeries,
}

fn iter_timelines(nodes: &[NodeSeries]) -> impl Iterator<Item = Timeline<'_>> {
    nodes.iter().flat_map(|node| node.gpus.iter().map(move |gpu| Timeline { node, gpu }))
}

impl Timeline<'_> {
    fn get_stats(self, metric: Metric, index: usize) -> Option<BucketStats> {
        *self.gpu.tracks.get(&metric)?.get(index)?
    }

    fn get_mean(self, metric: Metric, index: usize) -> Option<f64> {
        Some(self.get_stats(metric, index)?.mean.into())
    }

    fn get_duration(self, index: usize) -> f64 {
        self.node.bucket_ends[index] - index.checked_sub(1).map_or(0.0, |previous| self.node.bucket_ends[previous])
    }

    fn compute_mean(self, metric: Metric, indices: impl Iterator<Item = usize>) -> Option<f64> {
        let mut mean = WeightedMean::default();
        indices.for_each(|index| mean.add(self.get_mean(metric, index), self.get_duration(index)));
        mean.compute_mean()
    }

    fn iter_active_indices(self) -> impl DoubleEndedIterator<Item = usize> + Clone {
        (0..self.node.bucket_ends.len()).filter(move |&index| {
            self.get_stats(Metric::GpuBusy, index).is_some_and(|stats| stats.max >= MIN_ACTIVE_UTILIZATION)
        })
    }

    /// Returns the seconds since this GPU's last real work, and its stall in that time.
    fn find_stall(self) -> Option<(f64, GpuStall)> {
        let has_power = self.gpu.tracks.contains_key(&Metric::GpuPower);
        let get_load = |index| self.get_mean(if has_power { Metric::GpuPower } else { Metric::GpuSmActivity }, index);
        let max_load = self.iter_active_indices().filter_map(get_load).reduce(f64::max)?;
        let is_working = |&index: &usize| get_load(index) > Some(max_load * MIN_WORKING_LOAD_RATIO);
        let last_work = self.iter_active_indices().rfind(is_working)?;
        let stalled = (last_work + 1..self.node.bucket_ends.len()).filter(|&index| {
            self.get_mean(Metric::GpuBusy, index) >= Some(MIN_STALLED_UTILIZATION)
                && get_load(index).is_some()
                && self.get_mean(Metric::GpuPowerFraction, index) <= Some(MAX_STALLED_POWER_FRACTION)
                && self.get_mean(Metric::GpuDramActivity, index) <= Some(MAX_STALLED_DRAM_ACTIVITY)
        });
        let watts = self.compute_mean(Metric::GpuPower, stalled.clone()).map(|watts| (watts, max_load));
        let stall = GpuStall { seconds: stalled.map(|index| self.get_duration(index)).sum(), watts };
        Some((self.node.get_duration() - self.node.bucket_ends[last_work], stall))
    }

    /// Returns whether a framework's default fraction of the VRAM was taken in one step, and then never changed.
    fn has_preallocated_vram(self) -> Option<bool> {
        let track = self.gpu.tracks.get(&Metric::GpuMemory)?;
        let peak = self.node.summarise_track(track)?.max;
        let fraction = peak / self.gpu.memory_total?.0 as f64;
        let count_buckets = |low: f64, high: f64| {
            let peaks = self.node.iter_buckets(track).map(|bucket| f64::from(bucket.value.max) / peak);
            peaks.filter(|ratio| (low..=high).contains(ratio)).count()
        };
        let is_default_fraction = PREALLOCATED_FRACTIONS.iter().any(|&(low, high)| (low..=high).contains(&fraction));
        Some(is_default_fraction && count_buckets(0.1, 0.98) == 0 && count_buckets(0.98, 1.0) >= 3)
    }
}

impl GpuLoad {
    /// Returns the load of the busiest GPU of `nodes`.
    pub(super) fn from_nodes(nodes: &[NodeSeries]) -> Option<Self> {
        Self::select_busiest(iter_timelines(nodes).filter_map(|timeline| {
            let active = timeline.iter_active_indices();
            let (first, last) = active.clone().next().zip(active.clone().next_back())?;
            Self::from_means(timeline.compute_mean(Metric::GpuBusy, first..=last)?, |metric| {
                timeline.compute_mean(metric, first..=last)
            })
            .into()
        }))
    }

    /// Returns the load of the busiest of `gpus`, for a record that has means but no series.
    pub fn from_usage(gpus: &[GpuUsage]) -> Option<Self> {
        Self::select_busiest(
            gpus.iter().filter(|gpu| !gpu.utilization_is_peak).filter_map(|gpu| {
                Some(Self::from_means(gpu.utilization?, |metric| Some(gpu.metrics.get(&metric)?.value)))
            }),
        )
    }

    fn from_means(utilization: f64, get_mean: impl Fn(Metric) -> Option<f64>) -> Self {
        Self {
            utilization,
            sm_activity: get_mean(Metric::GpuSmActivity),
            occupancy: get_mean(Metric::GpuOccupancy),
            tensor_activity: get_mean(Metric::GpuTensor),
            dram_activity: get_mean(Metric::GpuDramActivity),
            power_fraction: get_mean(Metric::GpuPowerFraction),
        }
    }

    fn select_busiest(loads: impl Iterator<Item = Self>) -> Option<Self> {
        let get_rank = |load: &Self| load.sm_activity.unwrap_or(load.utilization);
        loads.filter(|load| load.utilization > 0.0).max_by(|a, b| get_rank(a).total_cmp(&get_rank(b)))
    }

    /// Converts `activity`, a mean over all time, to a mean over the time in which a kernel ran.
    pub fn scale_to_busy_time(&self, activity: Option<f64>) -> Option<f64> {
        Some((activity? / self.utilization).min(1.0))
    }
}

impl GpuStall {
    pub(super) fn from_nodes(nodes: &[NodeSeries]) -> Option<Self> {
        let stalls: Vec<(f64, Self)> = iter_timelines(nodes).filter_map(Timeline::find_stall).collect();
        // A rank that waits for another one's work is not stalled.
        let seconds_since_work = stalls.iter().map(|(seconds, _)| *seconds).reduce(f64::min)?;
        let longest = stalls.iter().map(|(_, stall)| *stall).max_by(|a, b| a.seconds.total_cmp(&b.seconds))?;
        Some(Self { seconds: longest.seconds.min(seconds_since_work), ..longest }).filter(|stall| stall.seconds > 0.0)
    }
}

pub(super) fn has_preallocated_vram(nodes: &[NodeSeries]) -> bool {
    iter_timelines(nodes).any(|timeline| timeline.has_preallocated_vram() == Some(true))
}
