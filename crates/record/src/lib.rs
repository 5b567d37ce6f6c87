//! The recorder, its file format, and nvidia-smi logs.

mod allocation;
pub mod format;
mod gpu;
mod journal_writer;
mod nodes;
mod outcome;
mod plan;
mod procfs;
pub mod recording_directory;
mod sample;
mod session;
pub mod smi;
mod supervise;
mod sys;
mod writer;

use std::io::{BufRead, Read};

pub use format::{ExceededLimit, JobMetadata, Recording, Status};
use jobsize_core::Job;
pub use nodes::record_other_node;
pub use plan::{Host, Options, ScriptProcess};
pub use procfs::list_descendants;
pub use sample::observer::Observations;
pub use supervise::{follow_script, wrap_command};
pub use sys::release_code_pages;

/// An nvidia-smi log is loaded into memory. This limit fits one month of one GPU, polled each second.
const MAX_LOG_BYTES: u64 = 256 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("this is not a recording: its first line has no \"jobsize_recording\" version")]
    NotARecording,
    #[error("the recording has format version {0}, which this jobsize cannot read; upgrade jobsize")]
    NewerVersion(u32),
    #[error("the recording ends before its first sample, so it contains no usage data")]
    Empty,
    #[error("line {0} of the recording is over the limit of 1 MiB, so the file is corrupt")]
    LineTooLong(usize),
    #[error("GPU log: {0}")]
    Smi(String),
    #[error("there is no job or script here to record; name a command: jobsize record -- COMMAND")]
    NothingToFollow,
}

/// Returns whether a file that starts with `prefix` is a recording or an nvidia-smi log.
pub fn is_supported_format(prefix: &[u8]) -> bool {
    format::is_recording(prefix) || smi::is_smi_log(prefix)
}

/// Parses `input` in a format that [`is_supported_format`] accepts. `name` is the job ID for a log, which has none.
pub fn read_jobs(mut input: impl BufRead, name: &str) -> Result<Vec<Job>, Error> {
    if format::is_recording(input.fill_buf()?) {
        return Ok(format::read_recordings(input)?.into_iter().map(|recording| recording.job).collect());
    }
    let mut text = Vec::new();
    if input.take(MAX_LOG_BYTES).read_to_end(&mut text)? as u64 == MAX_LOG_BYTES {
        return Err(Error::Smi(format!("the file is over the limit of {} MiB; split it", MAX_LOG_BYTES >> 20)));
    }
    Ok(vec![smi::parse_log(&text, name)?])
}

fn get_unix_time() -> f64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0.0, |time| time.as_secs_f64())
}

/// Runs `task` on a detached thread. If spawning fails, `task` is dropped, which disconnects its channels.
fn spawn_thread(task: impl FnOnce() + Send + 'static) {
    let _ = std::thread::Builder::new().spawn(task);
}

/// Uses an OS-provided seed, because array tasks on many nodes start at the same time.
fn generate_random_id() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ())
}
