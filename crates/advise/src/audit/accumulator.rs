//! Accumulates group results by user, account, queue and workload, and ranks them.

use std::cmp::{Ordering, Reverse};

use jobsize_core::{Job, Resources, Site, Text};
use rustc_hash::FxHashMap;

use super::group::GroupKey;
use super::pattern::GroupResult;
use super::splits::{CounterIndex, SplitTracker};
use super::{Audit, AuditEntry, AuditMetrics, Pattern, PatternTotal, Period, RankBy, Workload, change, explain};
use crate::summary::WorkloadKey;

/// Bounds memory usage when job names are unique. Above this count, the half with the least reclaimable resources is
/// evicted.
const MAX_WORKLOAD_COUNT: usize = 20_000;
const MAX_LISTED_WORKLOAD_COUNT: usize = 1000;
const MIN_LISTED_COUNT_PER_USER: usize = 5;

#[derive(Clone, Default)]
pub(super) struct AuditTotals {
    metrics: AuditMetrics,
    /// Job counts in the order of `Pattern::ALL`.
    pattern_job_counts: [u64; Pattern::ALL.len()],
    pub short_job_count: u64,
    pub timeout_count: u64,
    pub oom_kill_count: u64,
    pub killed_hours: f64,
    /// The highest memory and time limits at which a job was killed.
    pub kill_limits: Resources,
}

struct WorkloadTotals {
    totals: AuditTotals,
    /// The result of the request with the most reclaimable resources.
    top_result: GroupResult,
    counter_index: CounterIndex,
}

#[derive(Default)]
pub(super) struct AuditAccumulator {
    total: AuditTotals,
    users: FxHashMap<Text, AuditTotals>,
    accounts: FxHashMap<Text, AuditTotals>,
    queues: FxHashMap<Text, AuditTotals>,
    workloads: FxHashMap<WorkloadKey, Box<WorkloadTotals>>,
    /// Half the median weight at the last eviction. A new workload with a lower weight is not stored.
    min_weight: f64,
    splits: SplitTracker,
    is_approximate: bool,
}

impl AuditTotals {
    fn add(&mut self, result: &GroupResult, added_counts: &[u64; Pattern::ALL.len()]) {
        let group = &result.group;
        self.metrics.add(&result.metrics);
        self.pattern_job_counts.iter_mut().zip(added_counts).for_each(|(job_count, added)| *job_count += added);
        self.short_job_count += group.short_job_count;
        self.timeout_count += group.timeout_count;
        self.oom_kill_count += group.oom_kill_count;
        self.killed_hours += group.killed_hours;
        let (limits, requested) = (&mut self.kill_limits, group.window.get_example().requested);
        limits.mem_bytes = limits.mem_bytes.max(requested.mem_bytes.filter(|_| group.oom_kill_count > 0));
        limits.seconds = limits.seconds.max(requested.seconds.filter(|_| group.timeout_count > 0));
    }

    fn to_entry(&self, name: &Text, previous: Option<&Self>) -> AuditEntry {
        let mut patterns: Vec<Pattern> =
            Pattern::ALL.into_iter().filter(|&p| self.pattern_job_counts[p as usize] > 0).collect();
        patterns.sort_by_key(|&pattern| {
            (pattern == Pattern::InflatedTime, Reverse(self.pattern_job_counts[pattern as usize]))
        });
        let previous = previous.map(|totals| totals.metrics).filter(|metrics| metrics.job_count > 0);
        AuditEntry { name: name.clone(), metrics: self.metrics, previous, patterns }
    }

    fn compute_weight(&self) -> f64 {
        self.metrics.reclaimable.to_core_hour_equivalent() + self.killed_hours
    }
}

impl AuditAccumulator {
    /// Starts tracking the requests that are evaluated in more than one batch.
    pub fn enable_split_tracking(&mut self) {
        self.splits.enable();
        self.is_approximate = true;
    }

    pub fn add(&mut self, key: GroupKey, result: GroupResult, site: &Site) {
        let (counter_index, key) = (CounterIndex::from_key(&key), key.workload);
        self.splits.record_evaluation(counter_index);
        let (group, thresholds) = (&result.group, &site.thresholds);
        let mut added_counts = [0; Pattern::ALL.len()];
        result.patterns.iter().for_each(|&pattern| added_counts[pattern as usize] = group.job_count);
        // Repeated kills and short jobs have a count threshold. Earlier jobs are added once it is reached.
        let count_new_matches =
            |pattern: Pattern, previous: Option<(&AuditTotals, u64)>, added: u64, threshold: u32| {
                let total_count = added + previous.map_or(0, |(_, count)| count);
                if total_count >= threshold.into() {
                    total_count - previous.map_or(0, |(totals, _)| totals.pattern_job_counts[pattern as usize])
                } else {
                    0
                }
            };
        let workload = self.workloads.get(&key).map(|existing| &existing.totals);
        let kills = workload.map(|totals| (totals, totals.timeout_count + totals.oom_kill_count));
        added_counts[Pattern::RepeatedKills as usize] = count_new_matches(
            Pattern::RepeatedKills,
            kills,
            group.timeout_count + group.oom_kill_count,
            thresholds.repeated_kills,
        );
        let short_jobs = workload.map(|totals| (totals, totals.short_job_count));
        added_counts[Pattern::ShortJobs as usize] =
            count_new_matches(Pattern::ShortJobs, short_jobs, group.short_job_count, thresholds.short_job_count);

        self.total.add(&result, &added_counts);
        let job = group.window.get_example();
        for (totals_by_name, name) in
            [(&mut self.users, &job.user), (&mut self.accounts, &job.account), (&mut self.queues, &job.queue)]
        {
            totals_by_name.entry(name.clone()).or_default().add(&result, &added_counts);
        }
        if let Some(existing) = self.workloads.get_mut(&key) {
            existing.totals.add(&result, &added_counts);
            let rank_severity = |candidate: &GroupResult| {
                (
                    candidate.metrics.reclaimable.to_core_hour_equivalent(),
                    candidate.patterns.len(),
                    candidate.metrics.job_count,
                )
            };
            if rank_severity(&result) > rank_severity(&existing.top_result) {
                (existing.top_result, existing.counter_index) = (result, counter_index);
            }
        } else {
            let mut totals = AuditTotals::default();
            totals.add(&result, &added_counts);
            if totals.compute_weight() >= self.min_weight {
                self.workloads.insert(key, Box::new(WorkloadTotals { totals, top_result: result, counter_index }));
                self.evict_workloads();
            }
        }
    }

    fn evict_workloads(&mut self) {
        if self.workloads.len() > MAX_WORKLOAD_COUNT {
            let mut weights: Vec<f64> =
                self.workloads.values().map(|existing| existing.totals.compute_weight()).collect();
            let median = *weights.select_nth_unstable_by(MAX_WORKLOAD_COUNT / 2, f64::total_cmp).1;
            self.workloads.retain(|_, existing| existing.totals.compute_weight() > median);
            (self.min_weight, self.is_approximate) = (median / 2.0, true);
        }
    }

    pub fn finish(self, previous: &Self, period: Option<Period>, rank: RankBy, site: &Site) -> Audit {
        let rank_entries = |totals_by_name: &FxHashMap<Text, AuditTotals>, previous: &FxHashMap<Text, AuditTotals>| {
            let mut entries: Vec<AuditEntry> =
                totals_by_name.iter().map(|(name, totals)| totals.to_entry(name, previous.get(name))).collect();
            entries.sort_by(|a, b| compare_by_rank(&a.metrics, &b.metrics, rank).then_with(|| a.name.cmp(&b.name)));
            entries
        };
        let to_pattern_total = |pattern: Pattern| {
            let users = self.users.values().filter(|user| user.pattern_job_counts[pattern as usize] > 0).count() as u64;
            (users > 0).then(|| PatternTotal {
                pattern,
                job_count: self.total.pattern_job_counts[pattern as usize],
                user_count: users,
            })
        };
        let unit = site.billing.as_ref().and_then(|billing| billing.unit.as_deref());
        Audit {
            period,
            billing_unit: unit.unwrap_or("billing units").into(),
            is_approximate: self.is_approximate,
            total: self.total.to_entry(&"all".into(), Some(&previous.total)),
            users: rank_entries(&self.users, &previous.users),
            accounts: rank_entries(&self.accounts, &previous.accounts),
            queues: rank_entries(&self.queues, &previous.queues),
            workloads: self.list_workloads(previous, rank, site),
            patterns: Pattern::ALL.into_iter().filter_map(to_pattern_total).collect(),
        }
    }

    fn list_workloads(&self, previous: &Self, rank: RankBy, site: &Site) -> Vec<Workload> {
        let is_notable = |WorkloadTotals { totals, top_result, .. }: &WorkloadTotals| {
            totals.metrics.reclaimable.to_core_hour_equivalent() > 0.0
                || totals.pattern_job_counts.iter().any(|&job_count| job_count > 0)
                || top_result.advised != top_result.group.window.get_example().requested
        };
        let mut candidates: Vec<_> = self.workloads.iter().filter(|(_, existing)| is_notable(existing)).collect();
        candidates
            .sort_by(|a, b| compare_by_rank(&a.1.totals.metrics, &b.1.totals.metrics, rank).then_with(|| a.0.cmp(b.0)));
        let mut count_by_user: FxHashMap<&Text, usize> = FxHashMap::default();
        let mut workloads = Vec::new();
        for (position, (key, existing)) in candidates.into_iter().enumerate() {
            let value = count_by_user.entry(&key.user).or_default();
            *value += 1;
            if position < MAX_LISTED_WORKLOAD_COUNT || *value <= MIN_LISTED_COUNT_PER_USER {
                let entry = existing.totals.to_entry(&key.name, previous.workloads.get(key).map(|old| &old.totals));
                // Runs in another batch of the same request may have required more resources.
                let is_complete = !self.splits.is_split(existing.counter_index);
                let WorkloadTotals { totals, top_result, .. } = &**existing;
                let change = change::build_change(top_result, totals, site).filter(|_| is_complete);
                let mut issues = explain::build_issues(top_result, totals, &entry.patterns, site);
                issues.retain(|issue| is_complete || !top_result.patterns.contains(&issue.pattern));
                let Job { account, queue, .. } = top_result.group.window.get_example();
                let (user, account, queue) = (key.user.clone(), account.clone(), queue.clone());
                workloads.push(Workload { user, account, queue, entry, issues, change });
            }
        }
        workloads
    }
}

fn compare_by_rank(a: &AuditMetrics, b: &AuditMetrics, rank: RankBy) -> Ordering {
    b.get_score(rank)
        .total_cmp(&a.get_score(rank))
        .then(b.allocated.to_core_hour_equivalent().total_cmp(&a.allocated.to_core_hour_equivalent()))
}
