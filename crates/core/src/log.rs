//! The lines of a job's log that explain its failure. They are shown to the user, and never stored.

use serde::Serialize;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct LogExcerpt {
    pub path: String,
    /// In the order of the log, with control characters escaped.
    pub lines: Vec<String>,
    /// Each cause that the log shows, with the first line that shows it.
    #[serde(skip)]
    pub causes: Vec<(FailureCause, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureCause {
    CommandNotFound,
    /// An environment module, or a conda environment.
    ModuleNotFound,
    /// A language's package, or a shared library.
    PackageNotFound,
    MissingFile,
    PermissionDenied,
    DiskFull,
    HostMemory,
    GpuMemory,
}
