//! Deletes the selected jobs from every segment that contains them.

use std::time::Duration;

use rustc_hash::FxHashSet;

use crate::compact::Lease;
use crate::format::{Segment, compute_key};
use crate::history::remove_if_exists;
use crate::query::PreparedQuery;
use crate::scan::{KeyFilter, Scan, merge_records};
use crate::{Error, History, Query, Result, Snapshot};

const MAX_LEASE_ATTEMPTS: u32 = 50;

impl History {
    /// Deletes the jobs that match `query`, and returns their count. Deletes nothing if a corrupt file would have to be
    /// rewritten.
    pub fn prune(&self, query: &Query) -> Result<usize> {
        // This may free the space that the rewrite needs.
        self.open()?.delete_obsolete_files(Duration::ZERO)?;
        self.open()?.import_idle_recordings()?;
        if self.open()?.segments.is_empty() {
            return Ok(0);
        }
        let _lease = self.wait_for_lease()?;
        let snapshot = self.open()?;
        let search = PreparedQuery::new(query);
        let (mut job_count, mut keys) = (0, FxHashSet::default());
        for job in snapshot.iter_matching_jobs(&search, &snapshot.find_candidate_keys(&search)) {
            job_count += 1;
            keys.insert(compute_key(&job.id));
        }
        if job_count == 0 {
            return Ok(0);
        }
        // Matching uses a job's merged records, so all segments that contain any of them are rewritten together.
        let inputs = snapshot.find_segments_with_keys(&KeyFilter::from_keys(keys.iter().copied()))?;
        snapshot.delete_obsolete_files(Duration::ZERO)?;
        let is_rewritten = snapshot.rewrite_segments(&inputs, |records| {
            if !keys.contains(&compute_key(&records[0].id)) {
                return records;
            }
            merge_records(records).into_iter().filter(|job| !search.matches(job)).collect()
        })?;
        if !is_rewritten {
            return Err(Error::Busy { path: self.directory.clone() });
        }
        self.open()?.delete_obsolete_files(Duration::ZERO)?;
        Ok(job_count)
    }

    /// Deletes every job without writing a file, as a full quota requires. It also forgets which times were synced.
    pub fn delete_all(&self) -> Result<()> {
        let snapshot = self.open()?;
        snapshot.delete_obsolete_files(Duration::ZERO)?;
        snapshot.delete_idle_journals()?;
        snapshot.segments.iter().try_for_each(|segment| remove_if_exists(&segment.path))
    }

    /// Redacts the command lines that were stored without it, and deletes the files that held them.
    pub fn redact_stored_jobs(&self) -> Result<()> {
        if self.open()?.segments.is_empty() {
            return Ok(());
        }
        let _lease = self.wait_for_lease()?;
        let snapshot = self.open()?;
        let needs_redaction = |segment: &&Segment| {
            let records = Scan::new([*segment], &[], &KeyFilter::All, false).map_while(|jobs| jobs.ok());
            records.flatten().any(|job| self.redact_job(job.clone()) != job) && snapshot.is_segment_valid(segment)
        };
        for segment in snapshot.segments.iter().filter(needs_redaction) {
            snapshot.rewrite_segments(&[segment], |jobs| jobs.into_iter().map(|job| self.redact_job(job)).collect())?;
        }
        self.open()?.delete_obsolete_files(Duration::ZERO)
    }

    fn wait_for_lease(&self) -> Result<Lease> {
        for _ in 0..MAX_LEASE_ATTEMPTS {
            match Lease::try_acquire(self)? {
                Some(lease) => return Ok(lease),
                None => std::thread::sleep(Duration::from_millis(100)),
            }
        }
        Err(Error::Busy { path: self.directory.clone() })
    }
}

impl Snapshot {
    fn find_segments_with_keys(&self, keys: &KeyFilter) -> Result<Vec<&Segment>> {
        let mut segments = Vec::new();
        for segment in &self.segments {
            for block in
                segment.footer.blocks.iter().filter(|block| keys.has_key_in_range(block.first_key, block.last_key))
            {
                let is_selected = |key: &u64| {
                    keys.has_key_in_range(key.wrapping_add(block.first_key), key.wrapping_add(block.first_key))
                };
                if segment.with_index(block, |index| index.keys.iter().any(is_selected))? {
                    segments.push(segment);
                    break;
                }
            }
        }
        Ok(segments)
    }
}
