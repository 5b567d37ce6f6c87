//! A per-node memory request suffices only if Slurm distributes the tasks as before, which is not guaranteed.

use jobsize_core::RequestPart;
use jobsize_core::request::MemoryRequest::PerNode;

use super::SizingContext;

/// Per-node memory of this multiple of the job's peak suffices for any task distribution.
const SAFE_NODE_MEMORY_RATIO: f64 = 1.1;

fn is_unconstrained(context: &SizingContext) -> bool {
    context.input.script.is_some_and(|script| script.is_distribution_unconstrained(context.part_index))
}

fn compute_even_tasks_per_node(context: &SizingContext, part: &RequestPart) -> Option<u32> {
    let nodes = part.nodes.filter(|nodes| part.tasks.is_multiple_of(*nodes) && !context.constraints.pins.cpus)?;
    part.tasks.checked_div(nodes)
}

/// Returns whether one node may receive nearly all tasks of `part`, and no directive can prevent it.
pub(super) fn may_be_uneven(context: &SizingContext, part: &RequestPart) -> bool {
    is_unconstrained(context) && compute_even_tasks_per_node(context, part).is_none()
}

/// Returns the tasks per node to specify if `advised` reduces memory so that the entire job no longer fits on one node.
pub(super) fn choose_tasks_per_node(context: &SizingContext, advised: &RequestPart) -> Option<u32> {
    let Some(PerNode(memory_per_node)) = advised.memory else { return None };
    let tasks = compute_even_tasks_per_node(context, advised).filter(|_| is_unconstrained(context))?;
    let peak = context
        .evidence
        .iter_same_workload()
        .filter_map(|run| Some(run.job.used.get_peak_memory()?.times(run.scale.memory)))
        .max()?;
    let is_reduced = advised.compute_total_memory() < super::memory::get_current_total(context);
    (is_reduced && memory_per_node < peak.times(SAFE_NODE_MEMORY_RATIO)).then_some(tasks)
}
