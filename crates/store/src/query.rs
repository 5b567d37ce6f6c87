//! Job queries. The indexes yield candidate keys; all records of each key are merged and then filtered.

use std::cmp::Reverse;

use jobsize_core::{Job, State};
use rustc_hash::FxHashSet;

use crate::Snapshot;
use crate::format::{Block, Index, Segment, compute_key, get_latest_time};
use crate::scan::{KeyFilter, Scan, iter_blocks, merge_records};

/// The default matches every job and omits series. Every filter except `predicate` uses the indexes.
#[derive(Clone, Copy, Default)]
pub struct Query<'a> {
    /// Matches jobs by the job number or raw ID of any of these: `14_5` matches all of array 14, which `predicate` can
    /// narrow.
    pub ids: &'a [&'a str],
    pub user: Option<&'a str>,
    pub name_filter: Option<&'a dyn Fn(&str) -> bool>,
    /// Excludes jobs that ended before this Unix time. A job without timestamps is never excluded.
    pub since: Option<i64>,
    pub include_series: bool,
    pub predicate: Option<&'a dyn Fn(&Job) -> bool>,
}

/// A query with its IDs converted to keys.
pub(crate) struct PreparedQuery<'a> {
    query: &'a Query<'a>,
    id_keys: KeyFilter,
}

impl<'a> PreparedQuery<'a> {
    pub(crate) fn new(query: &'a Query<'a>) -> Self {
        let id_keys = if query.ids.is_empty() {
            KeyFilter::All
        } else {
            KeyFilter::from_keys(query.ids.iter().map(|id| compute_key(id)))
        };
        Self { query, id_keys }
    }

    pub(crate) fn matches(&self, job: &Job) -> bool {
        let Query { ids, user, name_filter: name, since, predicate, .. } = self.query;
        let matches_id = |id: &str| !id.is_empty() && self.matches_key(compute_key(id));
        (ids.is_empty() || matches_id(&job.id) || matches_id(&job.raw_id))
            && user.is_none_or(|user| job.user == user)
            && name.is_none_or(|matches| matches(&job.name))
            && since.is_none_or(|since| get_latest_end_time(job).is_none_or(|end| end >= since))
            && predicate.is_none_or(|predicate| predicate(job))
    }

    fn matches_key(&self, key: u64) -> bool {
        self.id_keys.has_key_in_range(key, key)
    }

    fn may_match_block(&self, block: &Block) -> bool {
        let has_id = self.id_keys.has_key_in_range(block.first_key, block.last_key)
            || block.alias_range.is_some_and(|(first, last)| self.id_keys.has_key_in_range(first, last));
        has_id && self.query.since.is_none_or(|since| block.has_unfinished || block.latest_time >= since)
    }

    fn add_candidates(&self, block: &Block, index: &Index, candidate_keys: &mut Vec<u64>) {
        let mut keys = index.keys.iter().map(|key| key.wrapping_add(block.first_key));
        if !self.query.ids.is_empty() {
            candidate_keys.extend(keys.filter(|&key| self.matches_key(key)));
            candidate_keys.extend(index.aliases.iter().filter(|alias| self.matches_key(alias.0)).map(|alias| alias.1));
            return;
        }
        if self.query.since.is_some_and(|since| block.latest_time < since) {
            candidate_keys.extend_from_slice(&index.unfinished_keys);
            return;
        }
        for &(user, name, count) in &index.runs {
            let run = keys.by_ref().take(count as usize);
            if self.may_match_user_and_name(user, name) { candidate_keys.extend(run) } else { run.for_each(drop) }
        }
    }

    /// A job's `user` and `name` may come from different records, so a partial match makes the key a candidate.
    fn may_match_user_and_name(&self, user: &str, name: &str) -> bool {
        match (self.query.user, self.query.name_filter) {
            (Some(query_user), Some(matches)) => (user == query_user || user.is_empty()) && matches(name),
            (Some(query_user), None) => user == query_user,
            (None, matches) => matches.is_none_or(|matches| matches(name)),
        }
    }
}

/// Returns an upper bound on the end time of `job`. For a running job, that is its start time plus its time limit.
fn get_latest_end_time(job: &Job) -> Option<i64> {
    match job.state {
        State::Pending => None,
        State::Running => job.started?.checked_add_unsigned(job.requested.seconds?.0),
        _ => Some(get_latest_time(job)).filter(|&time| time > i64::MIN),
    }
}

impl Snapshot {
    /// Calls `visit` for each job that matches `query`, in order of job number.
    pub fn for_each<E>(&self, query: &Query, visit: impl FnMut(Job) -> Result<(), E>) -> Result<(), E> {
        let prepared = PreparedQuery::new(query);
        self.iter_matching_jobs(&prepared, &self.find_candidate_keys(&prepared)).try_for_each(visit)
    }

    /// Returns up to `max_count` jobs that match `query` with the latest end time, or else start time, oldest first.
    pub fn find_newest_jobs(&self, query: &Query, max_count: usize) -> Vec<Job> {
        let prepared = PreparedQuery::new(query);
        let mut unread_blocks: Vec<_> =
            iter_blocks(&self.segments).filter(|(_, block)| prepared.may_match_block(block)).collect();
        unread_blocks.sort_by_key(|(_, block)| block.latest_time);
        let (mut jobs, mut visited_keys) = (Vec::new(), FxHashSet::default());
        let mut candidates: Vec<u64> = self.unsaved_jobs.iter().map(|job| compute_key(&job.id)).collect();
        loop {
            while candidates.len() <= max_count.max(visited_keys.len() / 4)
                && let Some((segment, block)) = unread_blocks.pop()
            {
                self.add_candidates(&prepared, segment, block, &mut candidates);
            }
            let keys = KeyFilter::from_keys(candidates.drain(..).filter(|&key| visited_keys.insert(key)));
            jobs.extend(self.iter_matching_jobs(&prepared, &keys));
            jobs.sort_by_cached_key(|job| Reverse((get_latest_time(job), compute_key(&job.id), job.get_array_index())));
            jobs.truncate(max_count);
            let may_contain_newer = |block: &Block| {
                jobs.len() < max_count || jobs.last().is_some_and(|last| block.latest_time >= get_latest_time(last))
            };
            if !unread_blocks.last().is_some_and(|(_, block)| may_contain_newer(block)) {
                jobs.reverse();
                return jobs;
            }
        }
    }

    /// Returns the jobs whose last recorded state is pending or running.
    pub fn find_unfinished_jobs(&self) -> Vec<Job> {
        let mut keys = Vec::new();
        for (segment, block) in iter_blocks(&self.segments).filter(|(_, block)| block.has_unfinished) {
            self.record_if_error(
                segment,
                segment.with_index(block, |index| keys.extend_from_slice(&index.unfinished_keys)),
            );
        }
        let predicate = |job: &Job| matches!(job.state, State::Pending | State::Running);
        self.iter_matching_jobs(
            &PreparedQuery::new(&Query { predicate: Some(&predicate), ..Query::default() }),
            &KeyFilter::from_keys(keys),
        )
        .collect()
    }

    pub(crate) fn iter_matching_jobs<'a>(
        &'a self,
        prepared: &'a PreparedQuery<'a>,
        keys: &'a KeyFilter,
    ) -> impl Iterator<Item = Job> {
        self.iter_records(keys, prepared.query.include_series).flat_map(|records| {
            let mut jobs = merge_records(records);
            if !prepared.query.include_series {
                jobs.iter_mut().for_each(Job::drop_series);
            }
            jobs.retain(|job| prepared.matches(job));
            jobs
        })
    }

    pub(crate) fn find_candidate_keys(&self, prepared: &PreparedQuery) -> KeyFilter {
        let Query { ids, user, name_filter: name, since, .. } = prepared.query;
        if ids.is_empty()
            && user.is_none()
            && name.is_none()
            && since.is_none_or(|since| iter_blocks(&self.segments).all(|(_, block)| block.latest_time >= since))
        {
            return KeyFilter::All;
        }
        let mut keys: Vec<u64> = self.unsaved_jobs.iter().map(|job| compute_key(&job.id)).collect();
        for (segment, block) in iter_blocks(&self.segments).filter(|(_, block)| prepared.may_match_block(block)) {
            self.add_candidates(prepared, segment, block, &mut keys);
        }
        KeyFilter::from_keys(keys)
    }

    fn add_candidates(
        &self,
        prepared: &PreparedQuery,
        segment: &Segment,
        block: &Block,
        candidate_keys: &mut Vec<u64>,
    ) {
        self.record_if_error(
            segment,
            segment.with_index(block, |index| prepared.add_candidates(block, index, candidate_keys)),
        );
    }

    /// Yields the records of each of `keys`, skipping corrupt ones.
    pub(crate) fn iter_records<'a>(&'a self, keys: &'a KeyFilter, with_series: bool) -> impl Iterator<Item = Vec<Job>> {
        Scan::new(&self.segments, &self.unsaved_jobs, keys, with_series)
            .filter_map(|result| result.map_or_else(|(segment, error)| self.record_if_error(segment, Err(error)), Some))
    }
}
