//! The history's location, and the write-only operations.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use jobsize_core::{Dialect, Job};

use crate::format::{SegmentMetadata, SegmentWriter, compute_key};
use crate::{Error, Result};

/// NFS clients cache a directory listing for up to a minute, and a reader may be slow.
const DEFAULT_GRACE_PERIOD: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub struct History {
    pub(crate) directory: PathBuf,
    pub(crate) data_dir: PathBuf,
    pub(crate) grace_period: Duration,
    redact_line: Option<LineRedactor>,
}

/// Returns a job's command line as it may be stored. It must be idempotent.
type LineRedactor = Arc<dyn Fn(&str, Dialect) -> String + Send + Sync>;

impl History {
    /// Creates a handle for the history in `data_dir`, without any I/O.
    pub fn new(data_dir: &Path) -> Self {
        let (directory, data_dir) = (data_dir.join("history"), data_dir.to_owned());
        Self { directory, data_dir, grace_period: DEFAULT_GRACE_PERIOD, redact_line: None }
    }

    /// Applies `redact_line` to each command line before it is stored.
    pub fn with_redaction(self, redact_line: impl Fn(&str, Dialect) -> String + Send + Sync + 'static) -> Self {
        Self { redact_line: Some(Arc::new(redact_line)), ..self }
    }

    pub(crate) fn redact_job(&self, mut job: Job) -> Job {
        let line = job.submission.as_mut().and_then(|submission| submission.command_line.as_mut());
        if let Some((line, redact_line)) = line.zip(self.redact_line.as_ref()) {
            *line = redact_line(line, job.dialect);
        }
        job
    }

    /// Sets how long a replaced file is retained before deletion.
    pub fn with_grace_period(self, grace_period: Duration) -> Self {
        Self { grace_period, ..self }
    }

    /// Stores `jobs` atomically in one new file. It reads no existing file, so concurrent calls are safe.
    pub fn add_jobs(&self, jobs: &[Job]) -> Result<()> {
        let redacted_jobs: Vec<Job> = jobs.iter().map(|job| self.redact_job(job.clone())).collect();
        self.publish_segment(redacted_jobs.iter().collect(), SegmentMetadata::default())
    }

    pub(crate) fn publish_segment(&self, mut jobs: Vec<&Job>, metadata: SegmentMetadata) -> Result<()> {
        jobs.sort_by_cached_key(|job| compute_key(&job.id));
        let mut writer = SegmentWriter::create(&self.directory)?;
        jobs.into_iter().try_for_each(|job| writer.push(job))?;
        writer.publish(metadata)
    }
}

/// Returns the sorted file names in `directory`, or an empty list if it does not exist.
pub(crate) fn list_file_names(directory: &Path) -> Result<Vec<String>> {
    let entries = match fs::read_dir(directory) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => return Ok(Vec::new()),
        entries => entries.map_err(Error::map_read_error(directory))?,
    };
    let mut names = Vec::new();
    for entry in entries {
        names.extend(entry.map_err(Error::map_read_error(directory))?.file_name().into_string());
    }
    names.sort();
    Ok(names)
}

/// Deletes `path`. Succeeds if another process has already deleted it.
pub(crate) fn remove_if_exists(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result.map_err(Error::map_write_error(path)),
    }
}

pub(crate) fn get_age(time: SystemTime) -> Duration {
    time.elapsed().unwrap_or_default()
}
