//! Imports the recorder's journals into the history, and deletes them once they are durably stored.

use std::fs;
use std::io::{self, ErrorKind};
use std::time::Duration;

use jobsize_core::Job;
use jobsize_core::job::Caveat;
use jobsize_core::merge::is_same_run;
use jobsize_record::recording_directory::{self, Entry};
use jobsize_record::{Recording, Status};
use rustc_hash::FxHashMap;

use crate::format::{JournalFingerprint, Segment, SegmentMetadata, compute_key};
use crate::history::get_age;
use crate::scan::KeyFilter;
use crate::{Error, Result, Snapshot};

/// The recorder of a suspended job also stops writing, so it is considered dead only after this timeout.
const INACTIVITY_TIMEOUT: Duration = Duration::from_secs(86_400);
/// Imported journals stay for the grace period, unless there are so many that they may exhaust a quota.
const MAX_RETAINED_JOURNAL_COUNT: usize = 200;

/// A recording that has not been imported into the history.
struct PendingRecording {
    fingerprint: JournalFingerprint,
    /// `None` if the recorder wrote no sample.
    recording: Option<Recording>,
    idle_time: Duration,
}

impl Snapshot {
    /// Makes all recordings visible to queries, and stores those whose jobs have ended. If storing fails, they remain
    /// visible and their journals are retained.
    pub fn import_recordings(&mut self) -> Result<()> {
        let pending = self.find_pending_recordings()?;
        let keys =
            KeyFilter::from_keys(pending.iter().filter_map(PendingRecording::get_job).map(|job| compute_key(&job.id)));
        let mut ended_jobs: FxHashMap<u64, Vec<Job>> = FxHashMap::default();
        for job in self.iter_records(&keys, false).flatten().filter(has_confirmed_end) {
            ended_jobs.entry(compute_key(&job.id)).or_default().push(job);
        }
        let has_ended = |job: &Job| {
            ended_jobs.get(&compute_key(&job.id)).into_iter().flatten().any(|other| is_same_run(job, other))
        };
        let store_result = self.store_recordings(pending.iter().filter(|candidate| {
            candidate.is_storable() && (candidate.is_final() || candidate.get_job().is_some_and(has_ended))
        }));
        self.include_unsaved_jobs(pending.into_iter().filter_map(|candidate| Some(candidate.recording?.job)));
        store_result
    }

    /// Stores every recording that is not being written, so that pruning applies to it.
    pub(crate) fn import_idle_recordings(&self) -> Result<()> {
        self.store_recordings(
            self.find_pending_recordings()?
                .iter()
                .filter(|candidate| candidate.is_storable() && (candidate.recording.is_some() || candidate.is_final())),
        )
    }

    pub(crate) fn delete_imported_journals(&self, grace_period: Duration) -> Result<()> {
        let segment_by_fingerprint =
            self.index_segments_by_fingerprint(|segment| get_age(segment.modified_time) >= grace_period);
        if segment_by_fingerprint.is_empty() {
            return Ok(());
        }
        let mut is_valid_by_name = FxHashMap::default();
        for entry in self.list_recording_entries()? {
            if let Some(segment) =
                compute_fingerprint(&entry).ok().and_then(|fingerprint| segment_by_fingerprint.get(&fingerprint))
                && *is_valid_by_name.entry(&segment.name).or_insert_with(|| self.is_segment_valid(segment))
            {
                entry.remove().map_err(Error::map_write_error(&entry.paths[0]))?;
            }
        }
        Ok(())
    }

    /// Deletes every journal that is not being written, whether or not it was imported.
    pub(crate) fn delete_idle_journals(&self) -> Result<()> {
        let is_idle = |entry: &Entry| !entry.read().is_ok_and(|recording| recording.status == Status::Live);
        let entries = self.list_recording_entries()?.into_iter().filter(is_idle);
        entries.into_iter().try_for_each(|entry| entry.remove().map_err(Error::map_write_error(&entry.paths[0])))
    }

    pub(crate) fn journal_exists(&self, (name, _): &JournalFingerprint) -> bool {
        recording_directory::get_path(&self.history.data_dir).join(name).exists()
    }

    fn store_recordings<'a>(&self, pending: impl Iterator<Item = &'a PendingRecording> + Clone) -> Result<()> {
        let metadata = SegmentMetadata {
            recordings: pending.clone().map(|candidate| candidate.fingerprint.clone()).collect(),
            ..SegmentMetadata::default()
        };
        if metadata.recordings.is_empty() {
            return Ok(());
        }
        let is_large_batch = metadata.recordings.len() >= MAX_RETAINED_JOURNAL_COUNT;
        self.history.publish_segment(pending.filter_map(PendingRecording::get_job).collect(), metadata)?;
        if is_large_batch { self.history.open()?.delete_imported_journals(Duration::ZERO) } else { Ok(()) }
    }

    fn find_pending_recordings(&self) -> Result<Vec<PendingRecording>> {
        let segment_by_fingerprint = self.index_segments_by_fingerprint(|_| true);
        let mut pending = Vec::new();
        for entry in self.list_recording_entries()? {
            // Compute the fingerprint before reading, so that a line appended in between causes another import.
            let read_entry = || {
                let fingerprint = compute_fingerprint(&entry)?;
                if segment_by_fingerprint.contains_key(&fingerprint) {
                    return Ok(None);
                }
                let recording = match entry.read() {
                    Err(jobsize_record::Error::Empty) => None,
                    recording => Some(recording?),
                };
                Ok(Some(PendingRecording { fingerprint, recording, idle_time: get_age(entry.get_modified_time()?) }))
            };
            let path = entry.paths[0].clone();
            match read_entry() {
                Ok(None) => {}
                Ok(Some(pending_recording)) => {
                    if pending_recording.recording.as_ref().is_some_and(|recording| recording.corrupt_line_count > 0) {
                        self.record_read_error(path.clone(), Error::Corrupt { path });
                    }
                    pending.push(pending_recording);
                }
                Err(jobsize_record::Error::Io(error)) if error.kind() == ErrorKind::NotFound => {}
                Err(source) => self.record_read_error(path.clone(), Error::Recording { path, source }),
            }
        }
        Ok(pending)
    }

    fn index_segments_by_fingerprint(
        &self,
        predicate: impl Fn(&Segment) -> bool,
    ) -> FxHashMap<&JournalFingerprint, &Segment> {
        let segments = self.segments.iter().filter(|segment| predicate(segment));
        segments
            .flat_map(|segment| {
                segment.footer.metadata.recordings.iter().map(move |fingerprint| (fingerprint, segment))
            })
            .collect()
    }

    fn list_recording_entries(&self) -> Result<Vec<Entry>> {
        let data_dir = &self.history.data_dir;
        recording_directory::list_entries(data_dir)
            .map_err(Error::map_read_error(&recording_directory::get_path(data_dir)))
    }
}

impl PendingRecording {
    fn get_job(&self) -> Option<&Job> {
        self.recording.as_ref().map(|recording| &recording.job)
    }

    fn is_storable(&self) -> bool {
        self.recording
            .as_ref()
            .is_none_or(|recording| recording.status != Status::Live && recording.corrupt_line_count == 0)
    }

    /// Returns whether this run can produce no more journals. A script may record several commands in sequence.
    fn is_final(&self) -> bool {
        let Some(Recording { job, status, .. }) = &self.recording else { return self.idle_time > INACTIVITY_TIMEOUT };
        let time_limit = Duration::from_secs(job.requested.seconds.map_or(0, |time_limit| time_limit.0));
        match status {
            Status::Finished => has_confirmed_end(job) || self.idle_time >= time_limit,
            _ => self.idle_time > INACTIVITY_TIMEOUT,
        }
    }
}

fn has_confirmed_end(job: &Job) -> bool {
    job.state.has_ended() && !job.has_caveat(Caveat::StatusAssumed)
}

fn compute_fingerprint(entry: &Entry) -> io::Result<JournalFingerprint> {
    let name = entry.paths.iter().filter_map(|path| path.file_name()).max().unwrap_or_default();
    let length = entry.paths.iter().map(|path| Ok(fs::metadata(path)?.len())).sum::<io::Result<u64>>()?;
    Ok((name.to_string_lossy().into_owned(), length))
}
