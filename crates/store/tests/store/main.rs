//! Tests the history through its public API, on real files.

mod concurrency;
mod exchange;
mod failures;
mod format;
mod jobs;
mod prune;
mod queries;
mod recordings;

use std::convert::Infallible;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use jobsize_core::Job;
use jobsize_store::{History, Query, Snapshot};
use tempfile::TempDir;

struct TestStore {
    directory: TempDir,
    history: History,
}

impl TestStore {
    fn new() -> Self {
        let directory = TempDir::new().unwrap();
        Self { history: History::new(directory.path()), directory }
    }

    fn get_path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Returns the paths in `directory`, oldest first.
    fn list_files(&self, directory: &str) -> Vec<PathBuf> {
        let mut files: Vec<_> =
            fs::read_dir(self.get_path(directory)).unwrap().map(|entry| entry.unwrap().path()).collect();
        files.sort();
        files
    }

    /// Returns every job with its series, and asserts that no file is unreadable.
    fn load_jobs(&self) -> Vec<Job> {
        let snapshot = self.history.open().unwrap();
        let jobs = query_jobs(&snapshot, &Query { include_series: true, ..Query::default() });
        assert!(snapshot.take_read_errors().is_empty());
        jobs
    }

    /// Runs maintenance twice: to compact, and then with a zero grace period to delete the replaced files.
    fn compact_and_clean_up(&self) {
        self.history.open().unwrap().run_maintenance().unwrap();
        self.history.clone().with_grace_period(Duration::ZERO).open().unwrap().run_maintenance().unwrap();
    }
}

fn query_jobs(snapshot: &Snapshot, query: &Query) -> Vec<Job> {
    let mut jobs = Vec::new();
    let Ok(()) = snapshot.for_each(query, |job| {
        jobs.push(job);
        Ok::<_, Infallible>(())
    });
    jobs
}

fn get_ids(jobs: &[Job]) -> Vec<&str> {
    jobs.iter().map(|job| job.id.as_str()).collect()
}
