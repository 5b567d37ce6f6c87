//! The interface to a live scheduler.

use jobsize_core::{Dialect, Job};

use crate::{Result, Sink};

pub trait Scheduler: Send + Sync {
    fn dialect(&self) -> Dialect;

    /// Sends the finished, running and pending jobs that match `query` to `sink`, in a few batched calls. An unknown ID
    /// is not an error. A window query may return extra jobs, which the caller filters.
    fn query_jobs(&self, query: &Query, sink: &mut Sink) -> Result<()>;

    /// Sends the current user's running jobs to `sink`, with their usage so far. A non-empty `ids` restricts the jobs.
    fn query_running_jobs(&self, ids: &[String], sink: &mut Sink) -> Result<()>;

    /// Returns the current user's jobs that ended so recently that `query_jobs` may not have them yet. Only their ID,
    /// name and script path are set.
    fn list_just_ended_jobs(&self) -> Vec<Job> {
        Vec::new()
    }

    /// Returns the pending jobs among `ids`, or else the current user's, each with why it waits. The limits that hold
    /// them take further queries, which are made only if a job waits at one.
    fn query_pending_jobs(&self, _ids: &[String]) -> Result<Vec<Job>> {
        Ok(Vec::new())
    }

    /// Returns the submitted script of job `id`, if the scheduler stores it.
    fn fetch_script(&self, id: &str) -> Result<Option<Vec<u8>>>;

    /// Returns the words after the options that submit `script`, or standard input, with `arguments`.
    fn build_script_words(&self, script: Option<&str>, arguments: &[String]) -> Result<Vec<String>>;

    fn cancel_jobs(&self, ids: &[String]) -> Result<()>;
}

#[derive(Clone, Debug)]
pub enum Query {
    /// The ID of an array or heterogeneous job selects all its components. Each ID begins with a digit.
    Ids(Vec<String>),
    WindowQuery(WindowQuery),
}

/// Selects jobs that were pending or running between two Unix times.
#[derive(Clone, Debug)]
pub struct WindowQuery {
    pub users: UserFilter,
    pub since: i64,
    /// `None` means the current time.
    pub until: Option<i64>,
    /// A job's exact name.
    pub name: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum UserFilter {
    Current,
    Named(Vec<String>),
    All,
}
