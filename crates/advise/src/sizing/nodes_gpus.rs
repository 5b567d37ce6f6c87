//! Sizes the node and GPU counts. They affect the computation, so only those idle throughout every run are removed.

use jobsize_core::usage::Source;
use jobsize_core::{Dialect, Job, RequestPart};

use super::SizingContext;
use super::advice::{Choice, SizedResource};
use super::reason::Reason;
use crate::diagnose::{SeriesSummary, predicates};

const MAX_UNTHREADED_NODE_FRACTION: f64 = 0.9;

pub(super) fn choose_nodes(context: &SizingContext) -> Choice<u32> {
    let part = context.get_part();
    if context.constraints.pins.cpus {
        return Choice::keep(Reason::Pinned);
    }
    if let Some(reason) = context.get_study_reason(SizedResource::Nodes) {
        return Choice::keep(reason);
    }
    let idle_count = |job: &Job| {
        SeriesSummary::from_job(job)
            .filter(|summary| summary.covers_job)
            .map_or(0, |summary| summary.idle_nodes.len() as u32)
    };
    let node_count = part.nodes.unwrap_or(1).max(1);
    let is_evenly_divided = [part.tasks, part.cpus, part.gpus].iter().all(|count| count.is_multiple_of(node_count));
    match (compute_min_idle_count(context, idle_count), context.constraints.ranks) {
        (idle_count @ 1.., None)
            if is_evenly_divided && idle_count < node_count && !context.constraints.has_launcher =>
        {
            Choice::set(node_count - idle_count, Reason::Idle(idle_count, "node"))
        }
        (1.., _) => Choice::keep(Reason::LauncherUsesIdleNodes),
        _ if node_count > 1 && is_evenly_divided && uses_only_first_node(context) => Choice::set(1, Reason::NoLauncher),
        _ => Choice::keep(Reason::NeedsStudy),
    }
}

/// Returns whether neither the script nor accounting shows work beyond the first node.
fn uses_only_first_node(context: &SizingContext) -> bool {
    let Some(script) = context.input.script.filter(|script| script.dialect == Dialect::Slurm) else { return false };
    let (body, part) = (script.get_body(), context.get_part());
    // A program that starts its own ranks over ssh fills the first node too, but is not given a thread count.
    let max_fraction = if body.thread_counts.is_empty() { MAX_UNTHREADED_NODE_FRACTION } else { 1.05 };
    let max_busy_cores = max_fraction * f64::from(part.cpus / part.nodes.unwrap_or(1));
    let is_batch_only = |job: &Job| {
        job.tasks.is_none()
            && job.used.memory.is_some_and(|memory| memory.peak.source == Source::Accounting)
            && job
                .used
                .compute_busy_cores()
                .is_some_and(|cores| (super::MAX_IDLE_BUSY_CORES..=max_busy_cores).contains(&cores))
    };
    body.is_shell && !body.may_use_other_nodes() && compute_min_idle_count(context, |job| is_batch_only(job).into()) > 0
}

/// Returns `part` with the same per-node resources on `node_count` nodes.
pub(crate) fn scale_to_nodes(part: &RequestPart, node_count: u32) -> RequestPart {
    let scale_count = |count: u32| (count / part.nodes.unwrap_or(1).max(1)).saturating_mul(node_count);
    RequestPart {
        nodes: Some(node_count),
        tasks: scale_count(part.tasks),
        cpus: scale_count(part.cpus),
        gpus: scale_count(part.gpus),
        ..part.clone()
    }
}

pub(super) fn choose_gpus(context: &SizingContext) -> Choice<u32> {
    let part = context.get_part();
    if context.constraints.pins.gpus {
        return Choice::keep(Reason::Pinned);
    }
    if let Some(reason) = context.get_study_reason(SizedResource::Gpus) {
        return Choice::keep(reason);
    }
    let count_surplus_gpus = |job: &Job| job.requested.gpus.unwrap_or(0).saturating_sub(part.gpus);
    let idle_count =
        |job: &Job| predicates::count_idle_gpus(job, context.input.site).saturating_sub(count_surplus_gpus(job));
    let is_single_task = part.tasks == 1 && part.nodes.is_none_or(|node_count| node_count == 1);
    match (compute_min_idle_count(context, idle_count), context.constraints.gpus) {
        (0, _) => Choice::keep(describe_gpu_usage(context)),
        (idle_count, _) if idle_count >= part.gpus => Choice::keep(Reason::GpusNeverUsed),
        (idle_count, Some(count)) if count.value > part.gpus - idle_count => {
            Choice::keep(Reason::HardCodedGpus(idle_count, count.display_text.clone()))
        }
        (idle_count, _) if !is_single_task => Choice::keep(Reason::GpusBoundToTasks(idle_count)),
        (idle_count, _) => Choice::set(part.gpus - idle_count, Reason::Idle(idle_count, "GPU")),
    }
}

fn compute_min_idle_count(context: &SizingContext, count_idle: impl Fn(&Job) -> u32) -> u32 {
    let count = context.evidence.list_completed().map(|run| count_idle(run.job)).min().unwrap_or(0);
    if count > 0 && context.evidence.find_reduction_blocker().is_none() && !context.has_aggregate_usage() {
        count
    } else {
        0
    }
}

fn describe_gpu_usage(context: &SizingContext) -> Reason {
    let iter_gpus = || context.evidence.iter_finished().flat_map(|run| &run.job.used.gpus);
    let vram = iter_gpus().filter_map(|gpu| Some((gpu.mem_bytes?, gpu.mem_total_bytes))).max();
    match (vram, context.get_part().gpus) {
        (Some((peak, total)), _) => Reason::VramPeak(peak, total),
        _ if context.evidence.iter_finished().next().is_none() => context.explain_missing_evidence(),
        _ if iter_gpus().next().is_none() => Reason::NotMeasured,
        (_, 1) => Reason::GpuInUse,
        _ => Reason::NeedsStudy,
    }
}
