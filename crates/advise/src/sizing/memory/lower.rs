//! Memory reductions, their lower bounds and the conditions that block them.

use jobsize_core::job::Caveat;
use jobsize_core::request::MemoryRequest::{All, PerCpu, PerNode};
use jobsize_core::usage::{self, Source};
use jobsize_core::{Bytes, Dialect};

use super::DEFAULT_HEADROOM_FACTOR;
use super::sizer::{MemorySizer, round_memory_down};
use crate::sizing::advice::{Choice, RunRole};
use crate::sizing::evidence::ClassifiedRun;
use crate::sizing::headroom::{MIN_MEMORY_HEADROOM, add_memory_headroom};
use crate::sizing::reason::{Headroom, PeakScope, Qualifier, Reason};
use crate::sizing::run::to_model_run;
use crate::sizing::{SizingContext, apply_lower_bounds, cpus, measurements, model, task_distribution};

const MAX_REDUCED_MEMORY_RATIO: f64 = 0.85;
const VIRTUAL_MEMORY_HEADROOM_FACTOR: f64 = 1.1;
const MIN_MEMORY_SAVING: Bytes = Bytes(256 << 20);
/// Host memory for a GPU's libraries and transfer buffers, which RSS polling underreports.
const MIN_MEMORY_PER_GPU: Bytes = Bytes(2 << 30);

impl MemorySizer<'_> {
    pub(super) fn find_reduction_blocker(&self) -> Option<Reason> {
        if self.context.allocates_whole_nodes() {
            return Some(Reason::WholeNodes);
        }
        if self.context.uses_unrequested_cpus() {
            return Some(Reason::MemoryProvidesCpus);
        }
        if let Some(allocated) = cpus::find_smaller_saturated_count(&self.context.evidence, self.part) {
            return Some(Reason::MeasuredOnFewerCpus(allocated));
        }
        let is_single_step_summary = |run: &ClassifiedRun| {
            run.job.dialect == Dialect::Slurm
                && run.job.used.memory.is_some_and(|memory| memory.peak.source == Source::Summary)
        };
        if self.context.constraints.has_launcher
            && self.context.constraints.has_concurrent_commands
            && self.context.evidence.iter_finished().any(is_single_step_summary)
        {
            return Some(Reason::OnlyOneStepMeasured);
        }
        if let Some(reason) = self.context.constraints.explain_unbounded_heap() {
            return Some(reason);
        }
        let includes_shm_files = |run: &ClassifiedRun| {
            run.job.used.memory.is_some_and(|memory| {
                memory.metric == usage::MemoryMetric::WithCache || memory.peak.source == Source::Cgroup
            })
        };
        if self.context.constraints.uses_shm && !self.context.evidence.iter_same_workload().any(includes_shm_files) {
            return Some(Reason::SharedMemoryFiles);
        }
        let gpu_share = self.context.bounds.gpu_share.as_ref()?;
        let allowed = gpu_share.memory? * self.part.gpus;
        (self.current_total? <= allowed)
            .then(|| Reason::MemoryWithinGpuShare(gpu_share.describe_share(self.part.gpus), allowed))
    }

    pub(super) fn compute_target(&self) -> Result<(Bytes, Reason), Reason> {
        let SizingContext { input, evidence, .. } = self.context;
        let measured = || evidence.iter_finished().filter(|run| run.has_reliable_peak());
        let unmeasured = || evidence.iter_finished().filter(|run| !run.has_reliable_peak());
        let longest_measured = measured().filter_map(ClassifiedRun::scale_elapsed).max();
        if longest_measured
            .is_none_or(|max_elapsed| unmeasured().any(|run| run.scale_elapsed() > Some(max_elapsed * 2)))
        {
            return Err(match unmeasured().find(|run| run.job.used.memory.is_some()) {
                Some(run) if run.job.has_caveat(Caveat::FewPolls) => Reason::TooFewPolls,
                Some(_) => Reason::LowerBound,
                None => Reason::NotMeasured,
            });
        }
        if measured().any(|run| {
            run.job.has_caveat(Caveat::NeedsCache)
                && run.job.used.memory.is_some_and(|memory| memory.upper_bound.is_none())
        }) {
            return Err(Reason::NeedsFileCache);
        }
        let factor = self.compute_headroom_factor();
        let get_peak = |run: &ClassifiedRun| to_model_run(run.job)?.peak_mem_bytes;
        let peaks = measured().filter_map(get_peak).chain(evidence.list_omitted().filter_map(|run| run.get_peak()));
        let covered_peak = model::find_covered_need(self.context, peaks);
        // An excluded outlier counts as if it had used the covered peak.
        let compute_value = |run: &ClassifiedRun| {
            let scale =
                covered_peak.and_then(|covered| Some((covered as f64 / get_peak(run)? as f64).min(1.0))).unwrap_or(1.0);
            self.compute_required_value(run.job, |required| {
                add_memory_headroom(required.times(scale * run.scale.memory), factor)
            })
        };
        let largest = measured().filter_map(|run| Some((compute_value(run)?, run))).max_by_key(|pair| pair.0);
        let (value, run) = largest.ok_or(Reason::NotMeasured)?;
        let value = self.round_value(value);
        let scope = match run.job.used.memory {
            Some(_) if run.job.has_caveat(Caveat::NeedsCache) => PeakScope::WithFileCache,
            _ if matches!(self.request_kind, PerNode(_) | All)
                && task_distribution::may_be_uneven(self.context, self.part) =>
            {
                PeakScope::UnevenPlacement
            }
            Some(memory) if self.get_node_count() > 1 => PeakScope::LargestNode(memory.max_per_node),
            _ if self.part.nodes.is_none() && self.part.tasks > 1 => PeakScope::AnyPlacement,
            _ if let Some(bytes) =
                measurements::get_active_cache(run.job).filter(|&bytes| bytes >= Bytes::MIB * 32) =>
            {
                PeakScope::WithActiveFiles(bytes)
            }
            Some(memory) if memory.metric == usage::MemoryMetric::Rss && memory.peak.source == Source::Sampled => {
                PeakScope::SummedRss
            }
            _ => PeakScope::Job,
        };
        let killed = measured().filter(|run| {
            covered_peak.is_some() && self.compute_required_value(run.job, |required| required) > Some(value)
        });
        let scale =
            run.scale.cause.filter(|_| run.scale.memory != 1.0).map(|cause| Qualifier::Scaled(run.scale.memory, cause));
        let scaled_peak = run.job.used.memory.map_or(Bytes(0), |memory| memory.max_per_node.times(run.scale.memory));
        let headroom = match scaled_peak.times(factor - 1.0) < MIN_MEMORY_HEADROOM {
            true => Headroom::Fixed(MIN_MEMORY_HEADROOM),
            false => Headroom::Factor(factor),
        };
        Ok((value, model::name_outliers(input, Reason::MemoryPeak { scope, scale, headroom }, killed)))
    }

    fn compute_lower_bounds(&self) -> [Option<(Bytes, Reason)>; 5] {
        let SizingContext { evidence, constraints, bounds, .. } = self.context;
        let heap = constraints
            .compute_reserved_memory(self.part, self.current_total.map(|total| total / self.get_node_count()))
            .map(|(heap, text)| {
                (
                    self.convert_per_node_amount(add_memory_headroom(heap, DEFAULT_HEADROOM_FACTOR)),
                    Reason::ScriptSetting(text.to_owned()),
                )
            });
        let observed_heap = constraints.observed_heap.map(|heap| {
            (
                self.convert_per_node_amount(add_memory_headroom(heap, DEFAULT_HEADROOM_FACTOR)),
                Reason::ObservedHeap(heap),
            )
        });
        let heap = heap.into_iter().chain(observed_heap).max_by_key(|(value, _)| *value);
        let is_partial = |run: &&ClassifiedRun| run.role != RunRole::Representative || !run.has_reliable_peak();
        let partial = evidence.iter_same_workload().filter(is_partial).chain(evidence.find_extrapolated_run());
        let observed_bound = partial
            .filter_map(|run| Some((self.compute_padded_value(run, DEFAULT_HEADROOM_FACTOR)?, run.job)))
            .max_by_key(|pair| pair.0);
        let observed_bound = observed_bound.map(|(value, job)| (value, Reason::MemoryAlreadyUsed(job.id.clone())));
        let included_bound = bounds
            .get_included_memory(self.part)
            .max(bounds.limits.min_memory.filter(|_| self.context.input.request.parts.len() == 1))
            .map(|total| (total / self.get_unit_count(), Reason::IncludedMemory));
        [
            heap.map(|(value, reason)| (self.round_value(value), reason)),
            observed_bound.map(|(value, reason)| (self.round_value(value), reason)),
            (self.part.gpus > 0).then(|| {
                let value = self.round_value(MIN_MEMORY_PER_GPU * self.part.gpus / self.get_unit_count());
                (value, Reason::GpuHostMemory)
            }),
            self.compute_virtual_memory_bound(),
            included_bound.map(|(value, reason)| (round_memory_down(value), reason)),
        ]
    }

    /// Torque enforces `pmem`, and `mem` on one node, as a limit on allocated rather than resident memory.
    fn compute_virtual_memory_bound(&self) -> Option<(Bytes, Reason)> {
        let is_enforced = self.get_node_count() == 1 || matches!(self.request_kind, PerCpu(_));
        let runs =
            self.context.evidence.iter_same_workload().filter(|run| is_enforced && run.job.dialect == Dialect::Torque);
        let size = runs.filter_map(|run| Some(run.job.used.memory?.upper_bound?.times(run.scale.memory))).max()?;
        Some((
            self.round_value(size.times(VIRTUAL_MEMORY_HEADROOM_FACTOR) / self.get_unit_count()),
            Reason::VirtualMemory(size),
        ))
    }

    pub(super) fn lower_memory(&self, target: (Bytes, Reason)) -> Choice<Bytes> {
        let measured_target = target.0;
        let (target, reason) = apply_lower_bounds(self.apply_derived_limits(target), self.compute_lower_bounds());
        let is_unspecified = self.context.get_part().memory.is_none();
        match self.current_value {
            _ if is_unspecified && self.is_default_sufficient() => Choice::keep(Reason::DefaultSuffices),
            // An unknown cluster may well have a default, which is too small or a whole node.
            None if self.context.input.site.nodes.is_empty() => Choice::set(target, reason),
            None => Choice::keep(Reason::NoMemoryLimit),
            Some(current)
                if target <= current.times(MAX_REDUCED_MEMORY_RATIO)
                    && (current - target) * self.get_unit_count() >= MIN_MEMORY_SAVING =>
            {
                Choice::set(target, reason)
            }
            Some(_) if target > measured_target => Choice::keep(reason),
            Some(current)
                if let Some(reason) =
                    self.context.evidence.explain_scale(|scale| scale.memory).filter(|_| target >= current) =>
            {
                Choice::keep(reason)
            }
            Some(_) if self.context.evidence.iter_finished().any(|run| self.includes_cache(run.job)) => {
                Choice::keep(Reason::IncludesCache)
            }
            Some(_) if self.context.has_aggregate_usage() => Choice::keep(Reason::ChunksIndistinct),
            Some(current) => {
                Choice::keep(if target >= current { Reason::AboutRight } else { Reason::ReductionTooSmall })
            }
        }
    }

    /// Returns whether the site's default memory per CPU covers the runs at the advised CPU count.
    pub(super) fn is_default_sufficient(&self) -> bool {
        let default = self.context.bounds.default_memory_per_cpu.map(|per_cpu| per_cpu * self.part.cpus);
        let target = self.compute_target().ok().map(|target| {
            let [heap, observed_bound, ..] = self.compute_lower_bounds();
            apply_lower_bounds(self.apply_derived_limits(target), [heap, observed_bound]).0 * self.get_unit_count()
        });
        default.zip(target).is_some_and(|(default, target)| target <= default)
    }
}
