//! Error types. Each message states the cause and the remedy.

use std::io;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("could not run {program}: {cause}")]
    Spawn { program: String, cause: io::Error },
    #[error(
        "{program} gave no answer for {seconds} s. The scheduler may be down, or out of this machine's reach; \
         set JOBSIZE_TIMEOUT to the seconds to wait if it is only slow"
    )]
    Timeout { program: String, seconds: u64 },
    #[error("{program} found no cluster to talk to ({stderr}). Run this on the cluster's login node")]
    ClusterUnreachable { program: String, stderr: String },
    #[error("{program} failed: {stderr}")]
    CommandFailed { program: String, stderr: String },
    #[error("it is not a job record that jobsize knows, such as the output of `sacct -P`, `seff` or `qstat -f`")]
    UnknownFormat,
    /// Like `UnknownFormat`, for input that resembles something known. The message says what to use instead.
    #[error("{0}")]
    Unsupported(&'static str),
    /// Unusable input or command output. The message gives the reason.
    #[error("{0}")]
    InvalidData(String),
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The job callback failed, for example on a closed pipe.
    #[error(transparent)]
    Sink(io::Error),
}

impl Error {
    /// Returns whether accounting is not installed or is disabled, as opposed to failing.
    pub fn is_accounting_absent(&self) -> bool {
        match self {
            Self::Spawn { cause, .. } => cause.kind() == io::ErrorKind::NotFound,
            Self::CommandFailed { stderr, .. } => stderr.contains("storage is disabled"),
            Self::ClusterUnreachable { stderr, .. } => {
                stderr.to_lowercase().contains("could not establish a configuration source")
            }
            _ => false,
        }
    }
}
