//! The job history: immutable files with no locks, so that it works on NFS and Lustre.
//!
//! A writer publishes a complete file under a new name. A reader merges the records of each job from all files.
//! Compaction publishes a file that lists the files it replaces, which are deleted only after a grace period. A race or
//! a crash can therefore duplicate a record, which merging deduplicates, but cannot lose one.

mod compact;
mod error;
pub mod exchange;
mod format;
mod history;
mod prune;
mod query;
mod recordings;
mod scan;
mod snapshot;
mod update;
mod windows;

pub use error::{Error, Result};
pub use history::History;
pub use query::Query;
pub use snapshot::Snapshot;
pub use update::{Update, UpdateCounts};
pub use windows::Window;
