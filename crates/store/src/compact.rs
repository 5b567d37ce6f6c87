//! Compaction: merges small segments, and deletes replaced ones.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::time::Duration;

use jobsize_core::Job;
use jobsize_core::merge::JobKey;

use crate::format::{Segment, SegmentMetadata, SegmentWriter, TEMPORARY_PREFIX};
use crate::history::{get_age, remove_if_exists};
use crate::scan::{KeyFilter, Scan, merge_records};
use crate::windows::coalesce_windows;
use crate::{Error, History, Result, Snapshot};

/// Larger files are not compacted, which bounds the delay that compaction adds to a query.
const SMALL_FILE_RECORDS: usize = 16_384;
const SMALL_FILE_BYTES: u64 = 2 << 20;
const MAX_SMALL_FILE_COUNT: usize = 8;
const LEASE_TTL: Duration = Duration::from_secs(300);
/// A temporary file that is unmodified for this long belongs to a killed writer.
const TEMPORARY_FILE_TTL: Duration = Duration::from_secs(86_400);

impl Snapshot {
    /// Deletes obsolete files and compacts small segments if needed. A failure loses no data.
    pub fn run_maintenance(&self) -> Result<()> {
        // Delete first, which may free space on a full disk.
        self.delete_obsolete_files(self.history.grace_period)?;
        let is_small =
            |segment: &&Segment| segment.count_records() < SMALL_FILE_RECORDS && segment.length < SMALL_FILE_BYTES;
        let mut small_segments: Vec<_> = self.segments.iter().filter(is_small).collect();
        if small_segments.len() <= MAX_SMALL_FILE_COUNT {
            return Ok(());
        }
        let Some(_lease) = Lease::try_acquire(&self.history)? else { return Ok(()) };
        small_segments.retain(|segment| self.is_segment_valid(segment));
        if small_segments.len() > MAX_SMALL_FILE_COUNT {
            self.rewrite_segments(&small_segments, drop_redundant_records)?;
        }
        Ok(())
    }

    /// Deletes the files that a still valid segment replaced at least `grace_period` ago.
    pub(crate) fn delete_obsolete_files(&self, grace_period: Duration) -> Result<()> {
        for segment in self.segments.iter().filter(|segment| get_age(segment.modified_time) >= grace_period) {
            // Only names from the directory listing are deleted, so a footer cannot refer to a path outside the
            // directory.
            let replaced: Vec<_> =
                segment.footer.metadata.replaced_files.iter().filter(|name| self.contains_file(name)).collect();
            if !replaced.is_empty() && self.is_segment_valid(segment) {
                replaced.iter().try_for_each(|name| remove_if_exists(&self.history.directory.join(name)))?;
            }
        }
        for name in self.file_names.iter().filter(|name| name.starts_with(TEMPORARY_PREFIX)) {
            let path = self.history.directory.join(name);
            if is_older_than(TEMPORARY_FILE_TTL, &path) {
                remove_if_exists(&path)?;
            }
        }
        self.delete_imported_journals(grace_period)
    }

    pub(crate) fn is_segment_valid(&self, segment: &Segment) -> bool {
        self.record_if_error(segment, segment.verify()).is_some()
    }

    /// Replaces `inputs` with one segment that contains the result of `select_records` for each key. Returns `false` if
    /// an input was deleted concurrently, because the new segment could restore pruned jobs.
    pub(crate) fn rewrite_segments(
        &self,
        inputs: &[&Segment],
        mut select_records: impl FnMut(Vec<Job>) -> Vec<Job>,
    ) -> Result<bool> {
        let mut writer = SegmentWriter::create(&self.history.directory)?;
        for records in Scan::new(inputs.iter().copied(), &[], &KeyFilter::All, true) {
            let jobs = select_records(records.map_err(|(_, error)| error)?);
            jobs.iter().try_for_each(|job| writer.push(job))?;
        }
        let mut metadata = SegmentMetadata::default();
        for input in inputs {
            let SegmentMetadata { replaced_files: replaces, recordings, synced_windows: synced } =
                input.footer.metadata.clone();
            metadata.replaced_files.extend(replaces.into_iter().filter(|name| self.contains_file(name)));
            metadata.replaced_files.push(input.name.clone());
            metadata.recordings.extend(recordings.into_iter().filter(|fingerprint| self.journal_exists(fingerprint)));
            metadata.synced_windows.extend(synced);
        }
        metadata.synced_windows = coalesce_windows(metadata.synced_windows);
        if inputs.iter().all(|input| input.path.exists()) { writer.publish(metadata).map(|()| true) } else { Ok(false) }
    }
}

/// Removes duplicate `records`, and superseded records of unfinished jobs. The rest are not merged, because a later
/// record can change which run an ambiguous record belongs to.
fn drop_redundant_records(mut records: Vec<Job>) -> Vec<Job> {
    records.sort_by_cached_key(JobKey::from_job);
    let mut retained = Vec::new();
    for same_id in records.chunk_by(|a, b| JobKey::from_job(a) == JobKey::from_job(b)) {
        let mut distinct: Vec<Job> = Vec::new();
        for record in same_id {
            if !distinct.contains(record) {
                distinct.push(record.clone());
            }
        }
        for index in (0..distinct.len()).rev() {
            if distinct.len() > 1 && !distinct[index].state.has_ended() {
                let remaining = [&distinct[..index], &distinct[index + 1..]].concat();
                if merge_records(remaining.clone()) == merge_records(distinct.clone()) {
                    distinct = remaining;
                }
            }
        }
        retained.append(&mut distinct);
    }
    retained
}

/// An advisory lock that avoids duplicate work. No data is lost if two processes acquire it.
pub(crate) struct Lease(PathBuf);

impl Lease {
    pub(crate) fn try_acquire(history: &History) -> Result<Option<Self>> {
        let path = history.directory.join(".lease");
        if is_older_than(LEASE_TTL, &path) {
            drop(Self(path.clone()));
        }
        match fs::DirBuilder::new().mode(0o700).create(&path) {
            Ok(()) => Ok(Some(Self(path))),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(None),
            Err(error) => Err(Error::map_write_error(&history.directory)(error)),
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        // If removal fails, the lease expires after `LEASE_TTL`.
        let _ = fs::remove_dir(&self.0);
    }
}

fn is_older_than(max_age: Duration, path: &std::path::Path) -> bool {
    fs::symlink_metadata(path)
        .and_then(|metadata| metadata.modified())
        .is_ok_and(|modified_time| get_age(modified_time) > max_age)
}
