//! Lower bounds from programs, steps and processes that are limited to a fraction of the job's memory.

use jobsize_core::request::MemoryRequest::{PerCpu, PerGpu};
use jobsize_core::usage::Source;
use jobsize_core::{Bytes, Dialect};
use jobsize_script::body::ResourceUnit;

use super::sizer::MemorySizer;
use crate::sizing::apply_lower_bounds;
use crate::sizing::evidence::ClassifiedRun;
use crate::sizing::headroom::add_memory_headroom;
use crate::sizing::reason::Reason;

impl MemorySizer<'_> {
    /// Returns the lower bound for steps that use a subset of the job. Slurm limits a step to the memory of its own
    /// CPUs or GPUs, even if the rest is unused.
    fn compute_step_lower_bound(&self) -> Option<(Bytes, Reason)> {
        let current_part = self.context.get_part();
        let cpus = self.context.constraints.find_min_step_cpus(current_part)?;
        let (current, specified_units) = match current_part.memory {
            Some(PerGpu(per_unit)) => (per_unit, 1),
            Some(PerCpu(per_unit)) => (per_unit, cpus),
            None if matches!(self.request_kind, PerCpu(_)) => (self.current_total? / current_part.cpus, cpus),
            _ => return None,
        };
        let per_unit = |run: &ClassifiedRun| {
            let memory = run.job.used.memory?;
            // A recording reports the largest process, but a task may consist of several processes.
            let task_peak =
                memory.max_per_task.filter(|_| memory.peak.source < Source::Sampled).unwrap_or(memory.max_per_node);
            let unit_count = specified_units.max(task_peak.0.div_ceil(current.0.max(1)).try_into().unwrap_or(u32::MAX));
            Some(add_memory_headroom(task_peak.times(run.scale.memory), self.compute_headroom_factor()) / unit_count)
        };
        let value = self.context.evidence.iter_same_workload().filter_map(per_unit).max()?;
        Some((self.round_value(value), Reason::PartialStep))
    }

    /// Returns the lower bound for PBS's `pmem`, which also limits each process. A job whose peak was within it may
    /// have been a single process.
    fn compute_process_lower_bound(&self) -> Option<(Bytes, Reason)> {
        let (Some(PerCpu(current)), Dialect::Pbs | Dialect::Torque) =
            (self.context.get_part().memory, self.context.input.request.dialect)
        else {
            return None;
        };
        let largest = |run: &ClassifiedRun| {
            let memory = run.job.used.memory?;
            let largest = memory.max_per_task.unwrap_or(memory.max_per_node);
            (largest <= current)
                .then(|| add_memory_headroom(largest.times(run.scale.memory), self.compute_headroom_factor()))
        };
        let value = self.context.evidence.iter_same_workload().filter_map(largest).max()?;
        Some((self.round_value(value), Reason::PerProcessLimit))
    }

    /// Raises `target` so that any program or step limited to a fraction of the request still has enough memory.
    pub(super) fn apply_derived_limits(&self, target: (Bytes, Reason)) -> (Bytes, Reason) {
        let mib_per_node = (target.0 * self.get_unit_count() / self.get_node_count()).0 as f64 / Bytes::MIB.0 as f64;
        let lower_bounds = self.context.constraints.iter_derived_limits(ResourceUnit::Mebibytes).map(|derived_limit| {
            let value = self.round_value(
                self.convert_per_node_amount(Bytes::MIB.times(derived_limit.compute_required_request(mib_per_node))),
            );
            Some((value, Reason::MemoryFraction(derived_limit.display_text.clone())))
        });
        apply_lower_bounds(
            target,
            lower_bounds.chain([self.compute_step_lower_bound(), self.compute_process_lower_bound()]),
        )
    }
}
