//! Downsamples a recording's time series to fit the page, preserving every peak.

use std::borrow::Cow;

use jobsize_advise::summary::{Graph, build_graphs, format_metric_value};
use jobsize_core::Job;
use jobsize_core::series::{Bucket, Metric};
use jobsize_core::text::escape_control_characters;
use jobsize_render::report::format_command_usage;
use serde::Serialize;

const MAX_NODE_COUNT: usize = 32;
/// Summed over all graphs of a page.
const MAX_POINTS_PER_PAGE: usize = 300_000;
const MIN_POINTS_PER_GRAPH: usize = 40;

/// The maximum number of points per graph.
#[derive(Clone, Copy)]
pub struct PointBudget(usize);

impl PointBudget {
    pub fn from_jobs(jobs: &[Job]) -> Self {
        let nodes = jobs.iter().flat_map(|job| &job.series).flat_map(|series| series.nodes.iter().take(MAX_NODE_COUNT));
        let track_counts =
            nodes.map(|node| node.tracks.len() + node.gpus.iter().map(|gpu| gpu.tracks.len()).sum::<usize>());
        Self((MAX_POINTS_PER_PAGE / track_counts.sum::<usize>().max(1)).max(MIN_POINTS_PER_GRAPH))
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RecordingView<'a> {
    nodes: Vec<NodeView<'a>>,
    #[serde(rename = "moreNodes")]
    omitted_node_count: usize,
    commands: Vec<CommandView<'a>>,
}

#[derive(Serialize)]
struct CommandView<'a> {
    line: Option<u32>,
    program: Cow<'a, str>,
    /// Unix times. `None` for a job that was stored without them.
    period: Option<[f64; 2]>,
    /// The time, busy cores, peak memory and busy GPUs.
    #[serde(rename = "figures")]
    formatted_usage: [Option<String>; 4],
}

#[derive(Serialize)]
struct NodeView<'a> {
    host: Cow<'a, str>,
    started: f64,
    duration: f64,
    #[serde(rename = "gpus")]
    gpu_models: Vec<Cow<'a, str>>,
    tracks: Vec<TrackView>,
}

#[derive(Serialize)]
struct TrackView {
    metric: Metric,
    gpu: Option<usize>,
    label: String,
    limit: Option<f64>,
    /// The mean, max and last value over the entire run.
    #[serde(rename = "figures")]
    formatted_stats: [String; 3],
    /// Each point is the start and end in seconds since the node's start, then the min, mean and max.
    points: Vec<[f32; 5]>,
}

pub fn build_recording_view(job: &Job, point_budget: PointBudget) -> Option<RecordingView<'_>> {
    let graphs = build_graphs(job);
    let mut by_node = graphs.chunk_by(|a, b| std::ptr::eq(a.node, b.node));
    let nodes: Vec<NodeView> = (by_node.by_ref().take(MAX_NODE_COUNT))
        .map(|graphs| NodeView {
            host: escape_control_characters(graphs[0].host),
            started: graphs[0].node.started,
            duration: graphs[0].node.get_duration(),
            gpu_models: graphs[0].node.gpus.iter().map(|gpu| escape_control_characters(&gpu.model)).collect(),
            tracks: graphs.iter().map(|graph| build_track_view(graph, point_budget)).collect(),
        })
        .collect();
    let commands = job.used.commands.iter().filter(|command| command.is_timed()).map(|command| CommandView {
        line: command.line,
        program: escape_control_characters(&command.program),
        period: command.period,
        formatted_usage: format_command_usage(command),
    });
    (!nodes.is_empty()).then(|| RecordingView {
        nodes,
        omitted_node_count: by_node.count(),
        commands: commands.collect(),
    })
}

fn build_track_view(graph: &Graph, point_budget: PointBudget) -> TrackView {
    let buckets: Vec<Bucket> = graph.node.iter_buckets(graph.track).collect();
    let min_width_seconds =
        if buckets.len() > point_budget.0 { graph.node.get_duration() / point_budget.0 as f64 } else { 0.0 };
    TrackView {
        metric: graph.metric,
        gpu: graph.gpu_index,
        label: graph.format_label(),
        limit: graph.limit,
        formatted_stats: [graph.summary.mean, graph.summary.max, graph.summary.last]
            .map(|value| format_metric_value(graph.metric, value)),
        points: (downsample_buckets(&buckets, min_width_seconds).iter())
            .map(|Bucket { start: from, end: to, value }| [*from as f32, *to as f32, value.min, value.mean, value.max])
            .collect(),
    }
}

/// Merges adjacent `buckets` until each spans at least `min_width_seconds`. Gaps between samples are preserved.
fn downsample_buckets(buckets: &[Bucket], min_width_seconds: f64) -> Vec<Bucket> {
    let mut downsampled: Vec<Bucket> = Vec::new();
    for bucket in buckets {
        match downsampled.last_mut() {
            Some(current) if current.end == bucket.start && current.get_duration() < min_width_seconds => {
                let weight = (bucket.get_duration() / (bucket.end - current.start).max(f64::MIN_POSITIVE)) as f32;
                current.value.mean += (bucket.value.mean - current.value.mean) * weight;
                current.value.min = current.value.min.min(bucket.value.min);
                current.value.max = current.value.max.max(bucket.value.max);
                current.end = bucket.end;
            }
            _ => downsampled.push(*bucket),
        }
    }
    downsampled
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn downsampling_preserves_peak_mean_and_gaps() {
        let create_bucket = |second: u32| {
            let value = if second == 777 { 9000.0 } else { (second % 10) as f32 };
            Bucket { start: second.into(), end: (second + 1).into(), value: value.into() }
        };
        let buckets: Vec<Bucket> = (0..1000).filter(|second| !(305..400).contains(second)).map(create_bucket).collect();
        let downsampled = downsample_buckets(&buckets, 25.0);
        let compute_area =
            |buckets: &[Bucket]| buckets.iter().map(|b| f64::from(b.value.mean) * b.get_duration()).sum::<f64>();
        assert!(downsampled.len() <= 40);
        assert_eq!(downsampled.iter().map(|bucket| bucket.value.max).reduce(f32::max), Some(9000.0));
        assert!((compute_area(&downsampled) - compute_area(&buckets)).abs() < 0.1);
        assert!(downsampled.iter().all(|bucket| bucket.end <= 305.0 || bucket.start >= 400.0));
    }
}
