//! Stores any number of jobs in bounded memory, skipping those that do not change the history.

use jobsize_core::Job;
use jobsize_core::merge::JobKey;

use crate::format::{SegmentMetadata, compute_key};
use crate::scan::{KeyFilter, merge_records};
use crate::{History, Result, Snapshot, Window};

const JOBS_PER_FILE: usize = 1 << 16;

/// A batch of writes. Jobs are guaranteed to be stored only after `finish` returns.
pub struct Update<'a> {
    history: &'a History,
    baseline: Option<Snapshot>,
    pending_jobs: Vec<Job>,
    counts: UpdateCounts,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct UpdateCounts {
    pub added: usize,
    pub updated: usize,
    pub unchanged: usize,
}

impl History {
    pub fn begin_update(&self) -> Update<'_> {
        Update { history: self, baseline: None, pending_jobs: Vec::new(), counts: UpdateCounts::default() }
    }
}

impl Update<'_> {
    /// Snapshots the history now, so that a job counts as added even if another writer stores it before `finish`.
    pub fn with_current_baseline(self) -> Result<Self> {
        Ok(Self { baseline: Some(self.history.open()?), ..self })
    }

    /// Buffers `job`. After an error the jobs stay buffered, for `finish` to retry or `into_unsaved` to return.
    pub fn push(&mut self, job: Job) -> Result<()> {
        self.pending_jobs.push(self.history.redact_job(job));
        if self.pending_jobs.len() == JOBS_PER_FILE { self.flush(Vec::new()) } else { Ok(()) }
    }

    /// Stores the buffered jobs. `synced` lists the windows whose jobs have all been pushed.
    pub fn finish(&mut self, synced: Vec<Window>) -> Result<UpdateCounts> {
        self.flush(synced)?;
        Ok(self.counts)
    }

    pub fn into_unsaved(self) -> Vec<Job> {
        self.pending_jobs
    }

    fn flush(&mut self, synced: Vec<Window>) -> Result<()> {
        self.pending_jobs.sort_by_cached_key(|job| compute_key(&job.id));
        let snapshot = self.baseline.take().map_or_else(|| self.history.open(), Ok)?;
        let keys = KeyFilter::from_keys(self.pending_jobs.iter().map(|job| compute_key(&job.id)));
        let mut stored = snapshot.iter_records(&keys, true).peekable();
        let (mut counts, mut changed_jobs) = (self.counts, Vec::new());
        for incoming in self.pending_jobs.chunk_by(|a, b| compute_key(&a.id) == compute_key(&b.id)) {
            let existing = stored.next_if(|existing| compute_key(&existing[0].id) == compute_key(&incoming[0].id));
            changed_jobs.extend(counts.count_changes(existing.unwrap_or_default(), incoming));
        }
        if !changed_jobs.is_empty() || !synced.is_empty() {
            self.history.publish_segment(
                changed_jobs,
                SegmentMetadata { synced_windows: synced, ..SegmentMetadata::default() },
            )?;
        }
        self.counts = counts;
        self.pending_jobs.clear();
        Ok(())
    }
}

impl UpdateCounts {
    /// Compares the `existing` and `incoming` records of one key, updates the counts, and returns the records that
    /// change a job.
    fn count_changes<'a>(&mut self, existing: Vec<Job>, incoming: &'a [Job]) -> Vec<&'a Job> {
        if let ([], [job]) = (&existing[..], incoming) {
            self.added += 1;
            return vec![job];
        }
        let incoming_count = merge_records(incoming.to_vec()).len();
        let before = merge_records(existing.clone());
        // Merged jobs are sorted by `Key`.
        let is_stored = |job: &Job| {
            let key = JobKey::from_job(job);
            before[before.partition_point(|stored_job| JobKey::from_job(stored_job) < key)..]
                .iter()
                .take_while(|stored_job| JobKey::from_job(stored_job) == key)
                .any(|stored_job| stored_job == job)
        };
        let new_records: Vec<&Job> = incoming.iter().filter(|job| !is_stored(job)).collect();
        let after = merge_records(existing.into_iter().chain(new_records.iter().copied().cloned()).collect());
        let changed_count = after.iter().filter(|job| !is_stored(job)).count().min(incoming_count);
        let added_count = after.len().saturating_sub(before.len()).min(changed_count);
        self.added += added_count;
        self.updated += changed_count - added_count;
        self.unchanged += incoming_count - changed_count;
        if changed_count > 0 { new_records } else { Vec::new() }
    }
}
