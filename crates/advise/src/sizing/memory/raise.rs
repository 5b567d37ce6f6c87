//! Rules that raise the memory request.

use jobsize_core::job::Caveat;
use jobsize_core::request::MemoryRequest::PerNode;
use jobsize_core::usage::{MemoryMetric, Source};
use jobsize_core::{Bytes, Job};

use super::DEFAULT_HEADROOM_FACTOR;
use super::sizer::{MemorySizer, round_memory_down};
use crate::diagnose::predicates::{compute_memory_fraction, exceeded_memory_limit};
use crate::sizing::advice::Choice;
use crate::sizing::cpus;
use crate::sizing::evidence::ClassifiedRun;
use crate::sizing::reason::{Qualifier, Reason};

const NEAR_LIMIT_FRACTION: f64 = 0.9;
/// At or above this fraction of the limit, a measurement that may include the page cache shows only that the cache was
/// full.
pub const AT_LIMIT_FRACTION: f64 = 0.95;

impl MemorySizer<'_> {
    pub(super) fn raise_after_oom_kill(&self) -> Option<Choice<Bytes>> {
        let evidence = &self.context.evidence;
        let job_total =
            self.context.input.request.compute_totals().mem_bytes.filter(|_| self.context.has_aggregate_usage());
        let current = job_total.or(self.current_total);
        let get_limit = |job: &Job| job.requested.mem_bytes.or(job.used.get_peak_memory());
        let (run, kill_limit) = evidence.find_max_limit_kill(|run| exceeded_memory_limit(run.job), get_limit)?;
        let has_peak_above_limit =
            |job: &Job| job.used.memory.is_some_and(|memory| memory.peak.get_reliable_value() >= Some(kill_limit));
        if evidence.iter_completed_after(run.job).any(has_peak_above_limit) {
            return None;
        }
        // With no node count, the script's total is a per-node amount.
        let is_per_node = self.part.nodes.is_none() && matches!(self.context.get_part().memory, Some(PerNode(_)));
        let kill_limit = if is_per_node { kill_limit / run.job.requested.nodes.unwrap_or(1) } else { kill_limit };
        let kill_reason = Reason::OutOfMemory(run.job.id.clone(), kill_limit);
        let target = match (current, self.unrounded_value) {
            (Some(current), _) if current >= kill_limit.times(1.5) => {
                return Some(Choice::keep(kill_reason.qualify(Qualifier::PeakUnknown)));
            }
            (Some(current), Some(value)) => value.times(2.0 * kill_limit.share_of(current)?),
            _ => kill_limit * 2 / self.get_unit_count(),
        };
        // A run that finished with more, yet measured less than this limit, shows that the measurement missed the peak.
        let hid_its_peak = |job: &&Job| {
            job.submitted < run.job.submitted
                && job.requested.mem_bytes > run.job.requested.mem_bytes
                && job.used.get_peak_memory() < run.job.requested.mem_bytes
        };
        let earlier_jobs =
            evidence.iter_finished().filter(|earlier| !earlier.is_finished_variant).map(|earlier| earlier.job);
        let earlier_limit =
            earlier_jobs.filter(hid_its_peak).filter_map(|job| Some((job.requested.mem_bytes?, &job.id))).min();
        if let Some((limit, id)) = earlier_limit.filter(|_| run.is_same_workload && !self.context.has_aggregate_usage())
            && limit / self.get_unit_count() >= target
        {
            let reason = kill_reason.qualify(Qualifier::UndoneReduction(id.clone(), limit));
            return Some(self.raise_memory(limit / self.get_unit_count(), reason));
        }
        // If the limit is enforced by polling, the observed peak may be far above it.
        match self
            .compute_padded_value(run, DEFAULT_HEADROOM_FACTOR)
            .filter(|&observed| observed > target && !self.context.has_aggregate_usage())
        {
            Some(observed) => Some(self.raise_memory(observed, kill_reason.qualify(Qualifier::ObservedAboveLimit))),
            None => Some(self.raise_memory(target, kill_reason.qualify(Qualifier::AtLeastDoubled))),
        }
    }

    pub(super) fn revert_memory_reduction(&self) -> Option<Choice<Bytes>> {
        let (allocated, reason) =
            cpus::find_gpu_utilization_regression(&self.context.evidence, |job| job.requested.mem_bytes)?;
        Some(match allocated > self.current_total? {
            true => self
                .raise_memory(allocated / self.get_unit_count(), reason.qualify(Qualifier::RestoredMemory(allocated))),
            false => Choice::keep(reason),
        })
    }

    /// Undoes a reduction after which the job re-read files that it had kept in cache.
    pub(super) fn revert_cache_reduction(&self) -> Option<Choice<Bytes>> {
        let iter_jobs = || self.context.evidence.iter_finished().map(|run| run.job);
        let needs_cache = |job: &&Job| job.has_caveat(Caveat::NeedsCache);
        let slowed = iter_jobs().filter(needs_cache).max_by_key(|job| job.requested.mem_bytes)?;
        let limits = iter_jobs().filter(|job| !needs_cache(job)).filter_map(|job| job.requested.mem_bytes);
        let limit = limits.filter(|&limit| Some(limit) > slowed.requested.mem_bytes).min()?;
        let reason = Reason::RereadFiles(slowed.id.clone());
        (self.current_total <= slowed.requested.mem_bytes)
            .then(|| self.raise_memory(limit / self.get_unit_count(), reason.qualify(Qualifier::RestoredMemory(limit))))
    }

    /// Raises the request if memory follows the input, and the next input is expected to come near the limit.
    pub(super) fn raise_for_larger_input(&self) -> Option<Choice<Bytes>> {
        let growing = self.context.evidence.iter_finished().filter(|run| run.scale.expected_memory > 1.0);
        let compute_expected =
            |run: &ClassifiedRun| self.compute_required_value(run.job, |peak| peak.times(run.scale.expected_memory));
        let expected = growing.filter_map(compute_expected).max()?;
        let (target, reason) = self.compute_target().ok()?;
        (expected > self.current_value?.times(NEAR_LIMIT_FRACTION)).then(|| self.raise_memory(target, reason))
    }

    /// Returns whether the scheduler's figure for `job` is known to include file cache.
    pub(super) fn includes_cache(&self, job: &Job) -> bool {
        let site_metric = self.context.input.site.accounting.get_memory_metric();
        job.used.memory.is_some_and(|memory| match memory.metric {
            MemoryMetric::Unknown => site_metric == MemoryMetric::WithCache,
            metric => metric == MemoryMetric::WithCache,
        })
    }

    /// Raises the request if a finished run's peak is near or above the script's current limit.
    pub(super) fn raise_if_near_limit(&self) -> Option<Choice<Bytes>> {
        let per_node = self.current_total.filter(|_| !self.context.has_aggregate_usage())? / self.get_node_count();
        let may_be_cache = |job: &Job| {
            let excludes_cache = job.used.memory.is_some_and(|memory| {
                memory.peak.source >= Source::Sampled
                    || matches!(memory.metric, MemoryMetric::Pss | MemoryMetric::AnonShmem)
            });
            let fraction = compute_memory_fraction(job).or_else(|| job.used.memory?.max_per_node.share_of(per_node));
            let is_within_current_limit =
                job.requested.mem_bytes.is_none_or(|job_limit| job_limit <= per_node * self.get_node_count());
            !excludes_cache
                && is_within_current_limit
                && (self.includes_cache(job) || fraction.is_some_and(|fraction| fraction >= AT_LIMIT_FRACTION))
        };
        // Use the per-node mean, since the per-node maximum is an upper bound.
        let get_mean_node_peak = |run: &ClassifiedRun| {
            Some(
                run.job.used.get_peak_memory()?.times(run.scale.memory.min(1.0))
                    / self.part.nodes.or(run.job.requested.nodes).unwrap_or(1),
            )
        };
        let run = self
            .context
            .evidence
            .list_completed()
            .filter(|run| !may_be_cache(run.job))
            .max_by_key(|run| get_mean_node_peak(run))?;
        let (peak, value) = (get_mean_node_peak(run)?, self.unrounded_value?);
        let is_distributed = self.part.nodes.is_none() && !matches!(self.request_kind, PerNode(_));
        let peak = if is_distributed { run.job.used.get_peak_memory()? } else { peak };
        let headroom_factor = self.compute_headroom_factor();
        let reason = Reason::MemoryNearLimit { id: run.job.id.clone(), peak, limit: per_node, factor: headroom_factor };
        (peak > per_node.times(NEAR_LIMIT_FRACTION))
            .then(|| self.raise_memory(value.times(headroom_factor * peak.share_of(per_node).unwrap_or(1.0)), reason))
    }

    pub(super) fn raise_memory(&self, target: Bytes, reason: Reason) -> Choice<Bytes> {
        let target = self.round_value(target);
        let Some(max_memory) = self.context.bounds.limits.max_memory else { return Choice::set(target, reason) };
        let max_value = round_memory_down(Bytes(max_memory.0 / u64::from(self.get_unit_count().max(1))));
        match self.current_value {
            _ if target <= max_value => Choice::set(target, reason),
            Some(current) if current >= max_value => Choice::keep(Reason::ExceedsMaxMemory(max_memory)),
            _ => Choice::set(max_value, reason.qualify(Qualifier::Capped)),
        }
    }
}
