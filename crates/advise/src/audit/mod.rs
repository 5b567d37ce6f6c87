//! Ranks users, accounts, queues and workloads by the resources that advice would reclaim.
//!
//! Jobs stream into groups of one request (`group`). A group goes through the sizer (`sizing`), is searched for
//! patterns (`pattern`) and is added to the totals (`accumulator`). Only the listed workloads get explanations (`explain`).

mod accumulator;
mod change;
mod explain;
mod group;
mod pattern;
mod result;
mod sizing;
mod splits;
#[cfg(test)]
mod tests;

use accumulator::AuditAccumulator;
use group::{GroupKey, RequestGroup};
use indexmap::IndexMap;
use jobsize_core::{Job, Site};
use pattern::NodeSizes;
pub use pattern::Pattern;
pub use result::{Audit, AuditEntry, AuditMetrics, Issue, PatternTotal, Period, RankBy, RequestChange, Workload};
use rustc_hash::FxBuildHasher;

/// Bounds memory usage, at about 1 KiB per group. Above this count, the groups with the fewest jobs are flushed early.
const MAX_GROUP_COUNT: usize = 40_000;

/// Builds an [`Audit`]. Call `add` for every job of the period, and of the previous period for a comparison, then call
/// `finish`.
pub struct Auditor<'a> {
    site: &'a Site,
    period: Option<Period>,
    current: PeriodTotals,
    previous: PeriodTotals,
    node_sizes: NodeSizes,
}

#[derive(Default)]
struct PeriodTotals {
    /// Stored contiguously, since every flush iterates over all groups.
    groups: IndexMap<GroupKey, RequestGroup, FxBuildHasher>,
    accumulator: AuditAccumulator,
}

impl<'a> Auditor<'a> {
    /// Creates an auditor. If `period` is `None`, all jobs are included and there is no comparison.
    pub fn new(site: &'a Site, period: Option<Period>) -> Self {
        Self {
            site,
            period,
            current: PeriodTotals::default(),
            previous: PeriodTotals::default(),
            node_sizes: NodeSizes::default(),
        }
    }

    /// Adds `job` to the period in which it ended. A job that has not ended or has no timestamps is added to the
    /// current period.
    pub fn add(&mut self, job: Job) {
        let Some(elapsed) =
            job.used.elapsed.filter(|elapsed| elapsed.0 > 0 || job.state == jobsize_core::State::Completed)
        else {
            return;
        };
        let ended = job.ended.or(job.started.or(job.submitted).map(|start| start.saturating_add_unsigned(elapsed.0)));
        let period_totals = match self.period.zip(ended) {
            Some((period, ended)) if period.get_previous().contains(ended) => &mut self.previous,
            Some((period, ended)) if !period.contains(ended) => return,
            _ => &mut self.current,
        };
        let group = period_totals.groups.entry(GroupKey::from_job(&job)).or_insert_with(|| {
            self.node_sizes.observe_job(&job);
            RequestGroup::default()
        });
        group.add(job, self.site);
        if period_totals.groups.len() > MAX_GROUP_COUNT {
            let mut job_counts: Vec<u64> = period_totals.groups.values().map(|group| group.job_count).collect();
            let median = *job_counts.select_nth_unstable(MAX_GROUP_COUNT / 2).1;
            period_totals.accumulator.enable_split_tracking();
            period_totals.flush_groups(median, self.site, &self.node_sizes);
        }
    }

    pub fn finish(mut self, rank: RankBy) -> Audit {
        self.current.flush_groups(u64::MAX, self.site, &self.node_sizes);
        self.previous.flush_groups(u64::MAX, self.site, &self.node_sizes);
        self.current.accumulator.finish(&self.previous.accumulator, self.period, rank, self.site)
    }
}

impl PeriodTotals {
    fn flush_groups(&mut self, max_job_count: u64, site: &Site, node_sizes: &NodeSizes) {
        for (key, group) in self.groups.extract_if(.., |_, group| group.job_count <= max_job_count) {
            self.accumulator.add(key, pattern::GroupResult::from_group(group, site, node_sizes), site);
        }
    }
}
