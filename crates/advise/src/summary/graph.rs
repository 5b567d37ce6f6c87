//! The time series of a recorded job, with labels and summary statistics for plotting.

use jobsize_core::series::{Metric, NodeSeries, Summary, Track};
use jobsize_core::{Bytes, Job};
use serde::Serialize;

use super::format_percent;
use crate::diagnose::{get_node_cpu_count, get_node_memory_limit};

#[derive(Clone, Debug, Serialize)]
pub struct Graph<'a> {
    pub host: &'a str,
    /// Index into the node's GPUs.
    #[serde(rename = "gpu")]
    pub gpu_index: Option<usize>,
    pub metric: Metric,
    /// The job's allocation, or the GPU's capacity.
    pub limit: Option<f64>,
    #[serde(flatten)]
    pub summary: Summary,
    #[serde(skip)]
    pub node: &'a NodeSeries,
    #[serde(skip)]
    pub track: &'a Track,
}

/// Returns the graphs of each node, followed by those of its GPUs. Empty if `job` has no recording.
pub fn build_graphs(job: &Job) -> Vec<Graph<'_>> {
    let mut graphs = Vec::new();
    for node in job.series.iter().flat_map(|series| &series.nodes) {
        let gpu_tracks = node.gpus.iter().enumerate().map(|(index, gpu)| (Some(index), &gpu.tracks, gpu.memory_total));
        for (gpu, tracks, vram) in [(None, &node.tracks, None)].into_iter().chain(gpu_tracks) {
            graphs.extend(tracks.iter().filter_map(|(&metric, track)| {
                let limit = match metric {
                    Metric::BusyCores => get_node_cpu_count(job, node).map(f64::from),
                    Metric::Memory => get_node_memory_limit(job, node).map(|limit| limit.0 as f64),
                    Metric::GpuMemory => vram.map(|total| total.0 as f64),
                    _ => (get_unit(metric) == MetricUnit::Fraction).then_some(1.0),
                };
                Some(Graph {
                    host: &node.host,
                    gpu_index: gpu,
                    metric,
                    limit,
                    summary: node.summarise_track(track)?,
                    node,
                    track,
                })
            }));
        }
    }
    graphs
}

impl Graph<'_> {
    /// Returns a label such as "busy cores" or "GPU 1 VRAM".
    pub fn format_label(&self) -> String {
        let metric_name = match self.metric {
            Metric::BusyCores => "busy cores",
            Metric::Processes => "processes",
            Metric::Threads => "threads",
            Metric::RunnableThreads => "runnable threads",
            Metric::Memory => "memory",
            Metric::Cache => "file cache",
            Metric::ActiveCache => "files in use",
            Metric::Read => "read",
            Metric::Written => "written",
            Metric::IoWait => "waiting for I/O",
            Metric::GpuBusy => "busy",
            Metric::GpuTensor => "tensor cores",
            Metric::GpuMemory => "VRAM",
            Metric::GpuPower => "power",
            Metric::GpuSmActivity => "SM activity",
            Metric::GpuOccupancy => "occupancy",
            Metric::GpuDramActivity => "VRAM bandwidth",
            Metric::GpuPcie => "PCIe",
            Metric::GpuPowerFraction => "of power limit",
        };
        match self.gpu_index {
            None => metric_name.into(),
            Some(_) if self.node.gpus.len() == 1 => format!("GPU {metric_name}"),
            Some(index) => format!("GPU {index} {metric_name}"),
        }
    }
}

#[derive(PartialEq)]
enum MetricUnit {
    Count,
    Bytes,
    BytesPerSecond,
    Fraction,
    Watts,
}

fn get_unit(metric: Metric) -> MetricUnit {
    match metric {
        Metric::BusyCores | Metric::Processes | Metric::Threads | Metric::RunnableThreads => MetricUnit::Count,
        Metric::Memory | Metric::Cache | Metric::ActiveCache | Metric::GpuMemory => MetricUnit::Bytes,
        Metric::Read | Metric::Written | Metric::GpuPcie => MetricUnit::BytesPerSecond,
        Metric::IoWait
        | Metric::GpuBusy
        | Metric::GpuTensor
        | Metric::GpuSmActivity
        | Metric::GpuOccupancy
        | Metric::GpuDramActivity
        | Metric::GpuPowerFraction => MetricUnit::Fraction,
        Metric::GpuPower => MetricUnit::Watts,
    }
}

/// Formats `value` with the unit of `metric`.
pub fn format_metric_value(metric: Metric, value: f64) -> String {
    match get_unit(metric) {
        MetricUnit::Count => ((value * 10.0).round() / 10.0).to_string(),
        MetricUnit::Bytes => Bytes(value as u64).to_string(),
        MetricUnit::BytesPerSecond => format!("{}/s", Bytes(value as u64)),
        MetricUnit::Fraction => format_percent(value),
        MetricUnit::Watts => format!("{value:.0} W"),
    }
}
