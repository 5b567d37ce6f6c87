//! Sizes the memory request, in the unit that the script uses: per node, CPU, GPU or job.

mod derived_limits;
mod lower;
mod raise;
mod sizer;

use std::cmp::Ordering;

use jobsize_core::request::MemoryRequest::{self, All, PerCpu, PerGpu};
use jobsize_core::{Bytes, Dialect, RequestPart};
use jobsize_model::Resource;
pub(super) use raise::AT_LIMIT_FRACTION;
use sizer::MemorySizer;
pub(super) use sizer::get_current_total;

use super::advice::Choice;
use super::headroom::round_memory_estimate;
use super::reason::Reason;
use super::{SizingContext, model};

/// Applied to lower bounds and to single measurements.
const DEFAULT_HEADROOM_FACTOR: f64 = 1.25;

/// Chooses the memory request. `advised` is the part with its advised CPUs, GPUs and nodes.
pub(super) fn choose_memory(context: &SizingContext, advised: &RequestPart) -> Choice<MemoryRequest> {
    let part = context.get_part();
    if context.constraints.pins.memory {
        return Choice::keep(Reason::Pinned);
    }
    let sizer = MemorySizer::new(context, advised);
    let decision = sizer.choose_value();
    if part.memory == Some(All) && (decision.new_value > sizer.current_value || sizer.current_value.is_none()) {
        return Choice::keep(Reason::AllNodeMemory);
    }
    let scales_with_counts = match part.memory {
        Some(PerCpu(_)) => advised.cpus != part.cpus,
        Some(PerGpu(_)) => advised.gpus != part.gpus,
        // Slurm's default is per CPU at most sites.
        None => {
            context.input.request.dialect == Dialect::Slurm
                && advised.cpus < part.cpus
                && !sizer.is_default_sufficient()
        }
        _ => false,
    };
    match (decision.new_value, sizer.current_value) {
        (Some(value), _) => Choice::set(sizer.to_request(value), decision.reason),
        (None, Some(value)) if scales_with_counts => {
            Choice::set(sizer.to_request(value), Reason::SameTotal(Box::new(decision.reason)))
        }
        _ => Choice::keep(decision.reason),
    }
}

impl MemorySizer<'_> {
    fn choose_value(&self) -> Choice<Bytes> {
        let SizingContext { input, evidence, .. } = self.context;
        if let Some(decision) = self
            .raise_after_oom_kill()
            .or_else(|| self.revert_memory_reduction())
            .or_else(|| self.revert_cache_reduction())
            .or_else(|| self.raise_for_larger_input())
            .or_else(|| self.raise_if_near_limit())
        {
            return decision;
        }
        if let Some(reason) = evidence
            .find_reduction_blocker()
            .or_else(|| self.context.explain_untracked_work())
            .or_else(|| self.find_reduction_blocker())
        {
            return Choice::keep(reason);
        }
        if evidence.iter_finished().next().is_some() {
            return self.compute_target().map_or_else(Choice::keep, |target| self.lower_memory(target));
        }
        match model::estimate_from_similar_runs(self.context, Resource::Memory) {
            // The estimator returns job totals, which cannot be converted to per-node values without a node count.
            Some((amount, reason))
                if input.request.parts.len() == 1 && (self.part.nodes.is_some() || self.part.tasks == 1) =>
            {
                let value = Bytes(amount) / self.get_unit_count();
                match self.current_total.map(|current| Bytes(amount).cmp(&current)) {
                    Some(Ordering::Greater) => self.raise_memory(value, reason),
                    _ if model::has_too_few_similar_runs(self.context) => Choice::keep(Reason::NoRunOfThisWork),
                    Some(Ordering::Equal) => Choice::keep(reason),
                    _ => self.lower_memory((self.round_to_site_step(round_memory_estimate(value)), reason)),
                }
            }
            _ => Choice::keep(self.context.explain_missing_evidence()),
        }
    }
}
