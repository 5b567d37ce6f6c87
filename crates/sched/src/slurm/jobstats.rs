//! The summary that jobstats stores in a job's AdminComment: `JS1:` followed by base64-encoded gzipped JSON.

use std::collections::BTreeMap;
use std::io::Read;

use base64::Engine;
use bstr::ByteSlice;
use jobsize_core::job::Caveat;
use jobsize_core::usage::{GpuUsage, Measurement, Memory, MemoryMetric, Source};
use jobsize_core::{Bytes, CpuTime, Job, Seconds, State};
use serde::Deserialize;

use crate::{Error, Input, Result, Sink};

const COMMENT_PREFIX: &str = "JS1:";
/// Enough for tens of thousands of nodes.
const MAX_JSON_BYTES: u64 = 16 << 20;

#[derive(Deserialize)]
struct Summary {
    /// Wall seconds.
    total_time: Option<f64>,
    nodes: BTreeMap<String, Node>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Node {
    cpus: Option<f64>,
    /// CPU seconds.
    total_time: Option<f64>,
    total_memory: Option<f64>,
    used_memory: Option<f64>,
    gpu_total_memory: BTreeMap<String, Option<f64>>,
    gpu_used_memory: BTreeMap<String, Option<f64>>,
    gpu_utilization: BTreeMap<String, Option<f64>>,
}

/// Copies the metrics in `comment` to `job`, leaving the others unchanged. Returns false if the summary is corrupt.
pub fn apply_comment(comment: &str, job: &mut Job) -> bool {
    match comment.strip_prefix(COMMENT_PREFIX) {
        None | Some("Short" | "None") => true,
        Some(encoded) => {
            encoded.ends_with('+') && encoded.len() < 64
                || decode_summary(encoded).map(|summary| summary.apply_to_job(job)).is_some()
        }
    }
}

/// Returns whether `prefix` is a standalone summary, encoded or as plain JSON.
pub fn matches_format(prefix: &[u8]) -> bool {
    let text = prefix.trim_ascii();
    let is_plain_json =
        text.starts_with(b"{") && ["\"nodes\"", "\"total_time\""].iter().all(|key| text.contains_str(key));
    is_plain_json || text.starts_with(COMMENT_PREFIX.as_bytes()) && !text.contains(&b'|')
}

pub fn read_jobs(input: &mut Input, sink: &mut Sink) -> Result<()> {
    let mut bytes = Vec::new();
    input.take(MAX_JSON_BYTES).read_to_end(&mut bytes)?;
    let summary = match bytes.to_str_lossy().trim().strip_prefix(COMMENT_PREFIX) {
        Some(encoded) => decode_summary(encoded),
        None => serde_json::from_slice(&bytes).ok(),
    };
    let summary = summary
        .ok_or_else(|| Error::InvalidData("the jobstats summary is corrupt or contains no metrics".to_owned()))?;
    let mut job = Job { state: State::Completed, caveats: vec![Caveat::StatusAssumed], ..Job::default() };
    summary.apply_to_job(&mut job);
    sink.push_job(job)
}

fn decode_summary(encoded: &str) -> Option<Summary> {
    let compressed =
        base64::engine::general_purpose::STANDARD.decode(encoded.split_whitespace().collect::<String>()).ok()?;
    let mut json = Vec::new();
    flate2::read::GzDecoder::new(&compressed[..]).take(MAX_JSON_BYTES).read_to_end(&mut json).ok()?;
    serde_json::from_slice(&json).ok()
}

impl Summary {
    /// Sums `get_metric` over the nodes. Returns `None` unless every node has a value and the sum is positive.
    fn sum_over_nodes(&self, get_metric: fn(&Node) -> Option<f64>) -> Option<f64> {
        self.nodes.values().map(get_metric).sum::<Option<f64>>().filter(|&total| total > 0.0)
    }

    fn apply_to_job(&self, job: &mut Job) {
        let to_bytes = |amount: f64| Bytes(amount as u64);
        let (allocated, used) = (&mut job.requested, &mut job.used);
        let node_count = u32::try_from(self.nodes.len()).ok().filter(|&node_count| node_count > 0);
        allocated.nodes = allocated.nodes.or(node_count);
        allocated.cpus = allocated.cpus.or(self.sum_over_nodes(|node| node.cpus).map(|cpus| cpus as u32));
        allocated.mem_bytes = allocated.mem_bytes.or(self.sum_over_nodes(|node| node.total_memory).map(to_bytes));
        used.elapsed = used.elapsed.or(self.total_time.filter(|&time| time > 0.0).map(|time| Seconds(time as u64)));
        let gpus: Vec<GpuUsage> = self.nodes.values().flat_map(Node::collect_gpu_usage).collect();
        if !gpus.is_empty() {
            allocated.gpus = allocated.gpus.or(gpus.len().try_into().ok());
            used.gpus = gpus;
        }
        if node_count < allocated.nodes {
            return;
        }
        let cpu = self
            .sum_over_nodes(|node| node.total_time)
            .map(|seconds| Measurement::new_exact(CpuTime::from(seconds), Source::Monitoring));
        used.cpu = cpu.or(used.cpu);
        if let Some(total) = self.sum_over_nodes(|node| node.used_memory) {
            let max_node_memory = self.nodes.values().filter_map(|node| node.used_memory).fold(0.0, f64::max);
            let memory = Memory::from_total(
                Measurement::new_exact(to_bytes(total), Source::Monitoring),
                MemoryMetric::AnonShmem,
            );
            used.memory = Some(Memory { max_per_node: to_bytes(max_node_memory), ..memory });
            job.caveats.retain(|caveat| !matches!(caveat, Caveat::Untracked | Caveat::FewPolls));
        }
    }
}

impl Node {
    fn collect_gpu_usage(&self) -> Vec<GpuUsage> {
        let maps = [&self.gpu_utilization, &self.gpu_used_memory, &self.gpu_total_memory];
        let gpu_ids: std::collections::BTreeSet<&String> = maps.into_iter().flat_map(BTreeMap::keys).collect();
        let build_gpu_usage = |gpu_id: &String| {
            let [utilization, used, total] = maps.map(|map| map.get(gpu_id).copied().flatten());
            GpuUsage {
                utilization: utilization.map(|percent| (percent / 100.0).clamp(0.0, 1.0)),
                mem_bytes: used.map(|bytes| Bytes(bytes as u64)),
                mem_total_bytes: total.map(|bytes| Bytes(bytes as u64)),
                ..GpuUsage::default()
            }
        };
        gpu_ids.into_iter().map(build_gpu_usage).collect()
    }
}
