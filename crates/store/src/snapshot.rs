//! A point-in-time view of the history's files.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::PathBuf;

use jobsize_core::Job;
use rustc_hash::FxHashSet;

use crate::format::{EXTENSION, Segment, compute_key};
use crate::history::list_file_names;
use crate::{Error, History, Result, Window};

/// Opening is retried when another process deletes a file after the directory is listed.
const MAX_OPEN_ATTEMPTS: usize = 50;

/// A view that is unaffected by later writes, compactions and prunes.
pub struct Snapshot {
    pub(crate) history: History,
    /// The segments that have not been replaced, oldest first.
    pub(crate) segments: Vec<Segment>,
    /// All file names in the directory, sorted.
    pub(crate) file_names: Vec<String>,
    /// Sorted by key.
    pub(crate) unsaved_jobs: Vec<Job>,
    read_errors: RefCell<BTreeMap<PathBuf, Error>>,
}

impl History {
    /// Opens a snapshot. Reads each file's footer, but no job records.
    pub fn open(&self) -> Result<Snapshot> {
        for _ in 0..MAX_OPEN_ATTEMPTS {
            match Snapshot::from_history(self) {
                Err(error) if error.is_file_deleted() => {}
                result => return result,
            }
        }
        Err(Error::Busy { path: self.directory.clone() })
    }
}

impl Snapshot {
    fn from_history(history: &History) -> Result<Self> {
        let file_names = list_file_names(&history.directory)?;
        let (mut segments, mut replaced, mut read_errors) = (Vec::new(), FxHashSet::default(), BTreeMap::new());
        // Newest first, so that most replaced files need not be opened.
        for name in file_names.iter().rev().filter(|name| name.ends_with(EXTENSION)) {
            if replaced.contains(name) {
                continue;
            }
            let path = history.directory.join(name);
            match Segment::open(path.clone(), name.clone()) {
                Ok(segment) => {
                    replaced.extend(segment.footer.metadata.replaced_files.iter().cloned());
                    segments.push(segment);
                }
                Err(error @ Error::NewerVersion { .. }) => return Err(error),
                Err(error) if error.is_file_deleted() && !path.is_symlink() => return Err(error),
                Err(error) => drop(read_errors.insert(path, error)),
            }
        }
        segments.retain(|segment| !replaced.contains(&segment.name));
        segments.reverse();
        Ok(Self {
            history: history.clone(),
            segments,
            file_names,
            unsaved_jobs: Vec::new(),
            read_errors: read_errors.into(),
        })
    }

    /// Makes `jobs` visible to queries without storing them. Used for live recordings and after a failed write.
    pub fn include_unsaved_jobs(&mut self, jobs: impl IntoIterator<Item = Job>) {
        self.unsaved_jobs.extend(jobs);
        self.unsaved_jobs.sort_by_cached_key(|job| compute_key(&job.id));
    }

    /// Returns the errors for files that were partly or entirely unreadable since the last call. Such files are never
    /// deleted.
    pub fn take_read_errors(&self) -> Vec<Error> {
        self.read_errors.take().into_values().collect()
    }

    /// Returns the parts of `window` that have not been synced.
    pub fn find_gaps(&self, window: &Window) -> Vec<Window> {
        window.find_gaps(self.segments.iter().flat_map(|segment| &segment.footer.metadata.synced_windows))
    }

    pub(crate) fn contains_file(&self, name: &String) -> bool {
        self.file_names.binary_search(name).is_ok()
    }

    /// Converts `result` to an `Option`, and records any error under the path of `segment`.
    pub(crate) fn record_if_error<T>(&self, segment: &Segment, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.record_read_error(segment.path.clone(), error)).ok()
    }

    pub(crate) fn record_read_error(&self, path: PathBuf, error: Error) {
        self.read_errors.borrow_mut().insert(path, error);
    }
}
