//! A short summary of how a request resolves on one site.

use jobsize_core::request::MemoryRequest;
use jobsize_core::site::{Adjustment, Cost, NodeType, Placement};
use jobsize_core::text::{format_count, format_list};
use jobsize_core::{Bytes, Dialect, Request, Resources, Site};
use serde::Serialize;

use super::format_gpu_share;
use crate::style::{DIM, apply_style, format_amount, wrap_with_hanging_indent};

#[derive(Serialize)]
pub struct RequestSummary<'a> {
    site: Option<&'a str>,
    /// A total that depends on the node type is the minimum over the types.
    granted: Resources,
    /// VRAM per GPU.
    vram_bytes: Option<Bytes>,
    queues: Vec<&'a str>,
    /// `None` if the site's node data is insufficient.
    fits: Option<bool>,
    node_types: Vec<NodeTypeSummary<'a>>,
    gpu_share: Option<GpuShareSummary>,
    cost: Option<Cost<'a>>,
    /// The labels and sentences of the text output.
    lines: Vec<LabelledLine>,
}

#[derive(Serialize)]
struct NodeTypeSummary<'a> {
    name: &'a str,
    constraint: Option<&'a str>,
    partition: Option<&'a str>,
}

#[derive(Serialize)]
struct GpuShareSummary {
    cpus: u32,
    mem_bytes: Option<Bytes>,
    stranded_gpus: u32,
}

#[derive(Serialize)]
struct LabelledLine {
    label: &'static str,
    text: String,
}

impl<'a> RequestSummary<'a> {
    pub fn new(site: &'a Site, request: &Request) -> Self {
        let request = &site.normalize_request(request);
        let placement = site.compute_placement(request);
        let (types, share, cost, vram) = (
            placement.collect_node_types(),
            site.compute_gpu_share(request),
            site.compute_request_cost(request),
            site.get_min_vram(request),
        );
        let queues: Vec<&str> = placement.queues.iter().map(|queue| queue.name.as_str()).collect();
        let possible = placement.is_possible();
        let share_line = share.map(|share| {
            let stranded =
                format!("; this leaves {} with too little to run", format_count(share.stranded_gpus, "other GPU"));
            let stranded = if share.stranded_gpus > 0 { &stranded } else { "" };
            format!(
                "{} for each GPU on {} nodes{stranded}",
                format_gpu_share((share.cpus, share.memory)),
                share.node.name
            )
        });
        let lines = [
            ("totals", Some(format_totals(request, &placement.granted, vram))),
            ("given", format_adjustments(&placement)),
            ("queue", (!queues.is_empty() && possible).then(|| queues.join(" or "))),
            ("runs on", format_node_types(site, request, &placement)),
            ("GPU share", share_line),
            ("cost", cost.filter(|_| possible).map(|cost| format_cost(cost, request, &placement.granted))),
        ];
        let summarise_node_type = |node: &&'a NodeType| NodeTypeSummary {
            name: &node.name,
            constraint: node.constraint.as_deref(),
            partition: node.partition.as_deref(),
        };
        let all_parts_assigned = placement.parts.iter().all(|part_placement| !part_placement.assignments.is_empty());
        Self {
            site: Some(site.name.as_str()).filter(|name| !name.is_empty()),
            granted: placement.granted,
            vram_bytes: vram,
            queues,
            fits: (all_parts_assigned || !possible).then_some(possible),
            node_types: types.iter().map(summarise_node_type).collect(),
            gpu_share: share.map(|share| GpuShareSummary {
                cpus: share.cpus,
                mem_bytes: share.memory,
                stranded_gpus: share.stranded_gpus,
            }),
            cost,
            lines: lines.into_iter().filter_map(|(label, text)| Some(LabelledLine { label, text: text? })).collect(),
        }
    }

    /// Renders `lines`, indented and with no heading.
    pub fn render_text(&self, width: usize) -> String {
        let format_line = |line: &LabelledLine| {
            wrap_with_hanging_indent(
                &line.text,
                width,
                &format!("  {}  ", apply_style(DIM, &format!("{:9}", line.label))),
                &" ".repeat(13),
            )
        };
        self.lines.iter().map(format_line).collect()
    }
}

fn format_totals(request: &Request, granted: &Resources, vram: Option<Bytes>) -> String {
    let arithmetic = match &request.parts[..] {
        [part] if part.compute_total_memory() == granted.mem_bytes => match (part.memory, part.nodes) {
            (Some(MemoryRequest::PerCpu(unit_memory)), _) if part.cpus > 1 => {
                format!(" ({} x {unit_memory})", part.cpus)
            }
            (Some(MemoryRequest::PerGpu(unit_memory)), _) if part.gpus > 1 => {
                format!(" ({} x {unit_memory})", part.gpus)
            }
            (Some(MemoryRequest::PerNode(unit_memory)), Some(nodes @ 2..)) => format!(" ({nodes} x {unit_memory})"),
            (Some(MemoryRequest::PerNode(_)), None) => " on each node".to_owned(),
            _ => String::new(),
        },
        _ => String::new(),
    };
    let vram = vram.map(|vram| format!(" (VRAM apart: {vram} a GPU)")).unwrap_or_default();
    let node_noun = match request.dialect {
        Dialect::Pbs => "chunk",
        Dialect::Slurm | Dialect::Torque => "node",
    };
    let fragments = [
        granted.nodes.filter(|nodes| *nodes > 1).map(|nodes| format_count(nodes, node_noun)),
        granted.cpus.map(|cpus| format_count(cpus, "CPU")),
        granted.mem_bytes.map(|memory| format!("{memory}{arithmetic}")),
        granted.gpus.filter(|gpus| *gpus > 0).map(|gpus| format_count(gpus, "GPU") + &vram),
        granted.seconds.map(|time| {
            time.format_duration() + if request.walltime.is_none() { " (the queue's default)" } else { "" }
        }),
    ];
    let array = request.array.as_ref().map(|array| format!(", for each of {}", format_count(array.tasks, "task")));
    fragments.into_iter().flatten().collect::<Vec<_>>().join(", ") + &array.unwrap_or_default()
}

fn format_adjustments(placement: &Placement) -> Option<String> {
    let mut descriptions: Vec<String> = Vec::new();
    for adjustment in placement.parts.iter().flat_map(|part_placement| &part_placement.grant.adjustments) {
        let text = match adjustment {
            Adjustment::DefaultMemory(MemoryRequest::PerCpu(unit_memory)) => {
                format!("the default memory, {unit_memory} for each CPU")
            }
            Adjustment::DefaultMemory(MemoryRequest::PerGpu(unit_memory)) => {
                format!("the default memory, {unit_memory} for each GPU")
            }
            Adjustment::DefaultMemory(_) => "the default memory".to_owned(),
            Adjustment::MemoryCap { per_cpu, requested, allocated } => {
                format!("{allocated} CPUs for the {requested} asked, as memory is capped at {per_cpu} for each")
            }
            Adjustment::WholeCores { threads } => format!("whole cores, each counted as {threads} CPUs"),
            Adjustment::WholeNodes => "whole nodes, with all their CPUs and GPUs".to_owned(),
        };
        if !descriptions.contains(&text) {
            descriptions.push(text);
        }
    }
    (!descriptions.is_empty()).then(|| descriptions.join("; "))
}

fn format_node_types(site: &Site, request: &Request, placement: &Placement) -> Option<String> {
    if let Some(part_placement) = placement.parts.iter().find(|part_placement| part_placement.is_impossible) {
        return Some(format!("no node: {}", part_placement.format_failure_reason()));
    }
    let types =
        Some(placement.collect_node_types()).filter(|types| !types.is_empty() && placement.violations.is_empty())?;
    let format_name = |node: &&NodeType| match node
        .constraint
        .as_ref()
        .filter(|constraint| types.len() > 1 && **constraint != node.name)
    {
        Some(constraint) => format!("{} ({constraint})", node.name),
        None => node.name.to_string(),
    };
    let mut text = format_list(types.iter().map(format_name), 6);
    let requests_gpus = request.compute_totals().gpus > Some(0);
    let is_unconstrained = request.parts.iter().any(|part| part.gpu_type.is_none() && part.features.is_empty());
    if site.unlisted_nodes && is_unconstrained {
        text += ", or a type that the profile does not list";
    }
    // Nodes that differ only in memory run a job at the same speed.
    let has_different_speed = |a: &NodeType, b: &NodeType| match a.speed.zip(b.speed) {
        _ if requests_gpus && a.gpus.iter().map(|gpu| &gpu.model).ne(b.gpus.iter().map(|gpu| &gpu.model)) => true,
        Some((a, b)) => a.max(b) > 1.1 * a.min(b),
        None => (a.cores, a.get_threads_per_core()) != (b.cores, b.get_threads_per_core()),
    };
    if placement.parts.iter().any(|part_placement| {
        part_placement
            .assignments
            .iter()
            .any(|other| has_different_speed(part_placement.assignments[0].node, other.node))
    }) {
        let selector = types.iter().find_map(|node| node.format_selector(request.dialect));
        text += ". They differ, so timings may too";
        text +=
            &selector.map(|selector| format!("; to compare runs, name one, as with {selector}")).unwrap_or_default();
    }
    Some(text)
}

fn format_cost(cost: Cost, request: &Request, granted: &Resources) -> String {
    let format_range =
        |hours: f64| match (format_amount(cost.per_hour * hours), format_amount(cost.max_per_hour * hours)) {
            (min_cost, max_cost) if min_cost == max_cost => min_cost,
            (min_cost, max_cost) => format!("{min_cost} to {max_cost}"),
        };
    let tasks = request.array.as_ref().map_or(1, |array| array.tasks);
    let subject_phrase = if tasks > 1 { "every task runs" } else { "it runs" };
    let total_cost = granted
        .seconds
        .map(|time| format!("; {} if {subject_phrase} to the limit", format_range(time.as_hours() * tasks as f64)));
    format!("{} {} an hour{}", format_range(1.0), cost.unit, total_cost.unwrap_or_default())
}
