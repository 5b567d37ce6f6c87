//! Converts between a per-node memory requirement and the value in the script: per node, CPU, GPU or job.

use jobsize_core::job::Caveat;
use jobsize_core::request::MemoryRequest::{self, All, PerCpu, PerGpu, PerNode, Total};
use jobsize_core::{Bytes, Dialect, Job, RequestPart};

use crate::sizing::evidence::ClassifiedRun;
use crate::sizing::headroom::{add_memory_headroom, compute_memory_factor, round_memory};
use crate::sizing::{SizingContext, measurements, task_distribution};

/// Sizes the memory value of a request, such as memory per CPU, for the advised `part`.
pub(super) struct MemorySizer<'a> {
    pub context: &'a SizingContext<'a>,
    pub part: &'a RequestPart,
    pub request_kind: MemoryRequest,
    /// The value that preserves the current total.
    pub current_value: Option<Bytes>,
    /// `current_value` before rounding, for use in arithmetic.
    pub unrounded_value: Option<Bytes>,
    pub current_total: Option<Bytes>,
}

/// Returns the part's current memory allocation, including the site default and memory allocated per hardware thread.
pub(in crate::sizing) fn get_current_total(context: &SizingContext) -> Option<Bytes> {
    let part = context.get_part();
    let is_single_part = context.input.request.parts.len() == 1;
    let mut comparable_jobs = context
        .evidence
        .runs
        .iter()
        .rev()
        .map(|run| run.job)
        .filter(|job| is_single_part || job.get_component_index().is_some());
    let has_same_cpus = |job: &&Job| job.specified_cpus.or(job.requested.cpus) == Some(part.cpus);
    match part.memory {
        Some(PerCpu(per_cpu)) => comparable_jobs
            .filter(has_same_cpus)
            .find_map(|job| {
                job.requested.mem_bytes.filter(|&allocated| Some(allocated) == job.requested.cpus.map(|n| per_cpu * n))
            })
            .or(part.compute_total_memory()),
        Some(All) => comparable_jobs.find_map(|job| job.requested.mem_bytes),
        Some(_) => part.compute_total_memory(),
        None => context
            .bounds
            .granted
            .mem_bytes
            .filter(|_| is_single_part)
            .or_else(|| comparable_jobs.find_map(|job| job.requested.mem_bytes)),
    }
}

impl<'a> MemorySizer<'a> {
    pub fn new(context: &'a SizingContext<'a>, advised: &'a RequestPart) -> Self {
        let current = context.get_part();
        let is_per_cpu = context.bounds.memory_per_cpu_only || current.nodes.is_none() && current.tasks > 1;
        let request_kind = current.memory.unwrap_or(match context.input.request.dialect {
            Dialect::Slurm if is_per_cpu => PerCpu(Bytes(0)),
            Dialect::Torque => Total(Bytes(0)),
            Dialect::Slurm | Dialect::Pbs => PerNode(Bytes(0)),
        });
        let mut sizer = Self {
            context,
            part: advised,
            request_kind,
            current_value: None,
            unrounded_value: None,
            current_total: get_current_total(context),
        };
        let literal_value = match current.memory {
            Some(PerNode(value) | Total(value)) => Some(value),
            Some(PerCpu(value)) if advised.get_cpus_per_task() == current.get_cpus_per_task() => Some(value),
            Some(PerGpu(value)) if advised.gpus == current.gpus => Some(value),
            _ => None,
        };
        sizer.unrounded_value = literal_value.or(sizer.current_total.map(|total| total / sizer.get_unit_count()));
        sizer.current_value = literal_value.or(sizer.unrounded_value.map(|value| sizer.round_value(value)));
        sizer
    }

    pub fn to_request(&self, value: Bytes) -> MemoryRequest {
        match self.request_kind {
            PerCpu(_) => PerCpu(value),
            PerGpu(_) => PerGpu(value),
            Total(_) => Total(value),
            PerNode(_) | All => PerNode(value),
        }
    }

    pub fn get_node_count(&self) -> u32 {
        self.part.nodes.unwrap_or(1).max(1)
    }

    /// Returns the multiplier from the request value to the part's total: the CPU, GPU or node count, or 1.
    pub fn get_unit_count(&self) -> u32 {
        match self.request_kind {
            PerCpu(_) => self.part.cpus,
            PerGpu(_) => self.part.gpus,
            Total(_) => 1,
            PerNode(_) | All => self.get_node_count(),
        }
    }

    /// Returns the request value that gives every node at least `amount`.
    pub fn convert_per_node_amount(&self, amount: Bytes) -> Bytes {
        match self.request_kind {
            Total(_) => amount * self.get_node_count(),
            _ => amount / (self.get_unit_count() / self.get_node_count()),
        }
    }

    pub fn round_value(&self, value: Bytes) -> Bytes {
        self.round_to_site_step(round_memory(value))
    }

    pub fn round_to_site_step(&self, value: Bytes) -> Bytes {
        self.context.bounds.memory_step.map_or(value, |step| value.round_up(step))
    }

    /// Returns the minimum request value that covers `job` for any task placement, with `add_headroom` applied per
    /// node.
    pub fn compute_required_value(&self, job: &Job, add_headroom: impl Fn(Bytes) -> Bytes) -> Option<Bytes> {
        let memory = job.used.memory?;
        let cache = memory.upper_bound.filter(|_| job.has_caveat(Caveat::NeedsCache)).unwrap_or_default();
        let active_cache = measurements::get_active_cache(job).unwrap_or_default();
        let (peak, max_per_node) =
            ((memory.peak.value + active_cache).max(cache), (memory.max_per_node + active_cache).max(cache));
        let run_node_count = job.requested.nodes.or(self.part.nodes).unwrap_or(1).max(1);
        Some(match (self.request_kind, self.part.nodes) {
            // Torque enforces the total on the entire job.
            (Total(_), _) if self.context.input.request.dialect == Dialect::Torque => add_headroom(peak),
            // With no node count, the tasks may all share one node or each have its own.
            (PerNode(_) | Total(_), None) => add_headroom(peak),
            (PerNode(_) | All, _) if task_distribution::may_be_uneven(self.context, self.part) => add_headroom(peak),
            (PerCpu(_) | PerGpu(_), None) => {
                let task_peak = memory.max_per_task.unwrap_or(max_per_node / (self.part.tasks / run_node_count));
                (add_headroom(task_peak) / (self.get_unit_count() / self.part.tasks.max(1)))
                    .max(add_headroom(max_per_node) / (self.get_unit_count() / run_node_count))
            }
            // With an uneven split, the scheduler may place fewer tasks on a node.
            (PerCpu(_), Some(nodes)) if !self.part.tasks.is_multiple_of(nodes.max(1)) => {
                add_headroom(max_per_node) / (self.part.tasks / nodes.max(1) * self.part.get_cpus_per_task())
            }
            _ => self.convert_per_node_amount(add_headroom(max_per_node)),
        })
    }

    /// Returns the multiplier for a measured peak. Array tasks vary, so their count does not reduce it.
    pub fn compute_headroom_factor(&self) -> f64 {
        let run_count = self.context.evidence.iter_finished().filter(|run| run.has_reliable_peak()).count()
            + self.context.evidence.list_omitted().filter(|run| run.get_peak().is_some()).count();
        compute_memory_factor(if self.context.is_array() { 1 } else { run_count }, self.context.input.site)
    }

    pub fn compute_padded_value(&self, run: &ClassifiedRun, headroom_factor: f64) -> Option<Bytes> {
        self.compute_required_value(run.job, |required| {
            add_memory_headroom(required.times(run.scale.memory), headroom_factor)
        })
    }
}

pub(super) fn round_memory_down(value: Bytes) -> Bytes {
    let step = if value >= Bytes::GIB { Bytes::GIB } else { Bytes::MIB };
    Bytes(value.0 - value.0 % step.0)
}
