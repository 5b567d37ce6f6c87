//! Determines the final job state, and whether the job exceeded its time or memory limit.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use jobsize_core::{Seconds, State};

use crate::ExceededLimit;
use crate::format::Outcome;

const STDERR_PATH: &str = "/proc/self/fd/2";
const LOG_TAIL_BYTES: u64 = 64 << 10;
/// Offsets from the time limit at which a scheduler kills a job. Schedulers check the limit only periodically.
const TIMEOUT_WINDOW_SECONDS: std::ops::Range<f64> = -5.0..180.0;

#[derive(Clone, Copy, Default)]
pub struct ExitInfo {
    pub has_exited: bool,
    /// `None` if the status could not be observed.
    pub wait_status: Option<i32>,
    pub received_sigterm: bool,
    /// The state reported in the job's log.
    pub logged_state: Option<State>,
    pub elapsed_seconds: f64,
    pub time_limit: Option<Seconds>,
    /// `wait_status` belongs to one command of a job that may continue.
    pub is_partial: bool,
}

impl ExitInfo {
    pub fn to_outcome(self) -> Outcome {
        let status = self.wait_status.map(ExitStatus::from_raw);
        let (exit_code, signal) =
            (status.and_then(|exit_status| exit_status.code()), status.and_then(|exit_status| exit_status.signal()));
        let at_limit = self
            .time_limit
            .is_some_and(|limit| TIMEOUT_WINDOW_SECONDS.contains(&(self.elapsed_seconds - limit.0 as f64)));
        let killed = matches!(signal.or(exit_code.map(|code| code - 128)), Some(libc::SIGTERM | libc::SIGKILL));
        // A step can exceed its own time limit while the job continues.
        let job_continued = exit_code.is_some() && !self.received_sigterm && !at_limit;
        let logged_state = self.logged_state.filter(|&state| state != State::Timeout || !job_continued);
        let state = match logged_state {
            Some(state) => state,
            None if at_limit && (killed || self.received_sigterm) => State::Timeout,
            None if matches!(signal, Some(libc::SIGTERM | libc::SIGINT))
                || self.received_sigterm && exit_code != Some(0) =>
            {
                State::Cancelled
            }
            // A program that checkpoints on SIGTERM exits with 0, but has not completed.
            None if self.received_sigterm || !self.has_exited => State::Unknown,
            None if status.is_none_or(|status| status.success()) => State::Completed,
            None => State::Failed,
        };
        let exceeded_limit = match state {
            State::Timeout => Some(ExceededLimit::Time),
            State::OutOfMemory => Some(ExceededLimit::Memory),
            _ => None,
        };
        let is_assumed = state != State::Unknown && logged_state.is_none() && (self.is_partial || status.is_none());
        Outcome {
            state,
            exit_code,
            signal: signal.map(|signal| signal as u8),
            exceeded_limit,
            is_assumed,
            is_provisional: false,
        }
    }
}

/// Returns the size of the job's log in bytes, or `None` if stderr is not a regular file.
pub fn get_log_length() -> Option<u64> {
    fs::metadata(STDERR_PATH).ok().filter(fs::Metadata::is_file).map(|log| log.len())
}

/// Returns the tail of the log after byte `offset`, excluding Slurm messages about jobs other than `job_id`.
pub fn read_log_since(offset: u64, job_id: &str) -> Option<Vec<u8>> {
    let length = get_log_length()?;
    let start = offset.max(length.saturating_sub(LOG_TAIL_BYTES));
    let mut tail = vec![0; length.saturating_sub(start) as usize];
    File::open(STDERR_PATH).ok()?.read_exact_at(&mut tail, start).ok()?;
    let is_own_job = |line: &&str| {
        let suffixes = ["JOB ", "STEP ", "StepId=", "Job "].iter().filter_map(|label| Some(line.split_once(label)?.1));
        let mut ids =
            suffixes.filter_map(|rest| rest.split(|c: char| !c.is_ascii_digit()).next()).filter(|id| !id.is_empty());
        ids.next().is_none_or(|id| job_id.split(|c: char| !c.is_ascii_digit()).next() == Some(id))
    };
    Some(String::from_utf8_lossy(&tail).split_inclusive('\n').filter(is_own_job).collect::<String>().into_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sigterm_is_timeout_only_at_time_limit() {
        let get_state = |status, received_sigterm, elapsed| {
            ExitInfo {
                has_exited: true,
                wait_status: status,
                received_sigterm,
                elapsed_seconds: elapsed,
                time_limit: Some(Seconds(600)),
                ..ExitInfo::default()
            }
            .to_outcome()
            .state
        };
        assert_eq!(get_state(Some(libc::SIGTERM), true, 620.0), State::Timeout);
        assert_eq!(get_state(Some(0), true, 620.0), State::Timeout, "exit code 0 after a checkpoint on SIGTERM");
        assert_eq!(get_state(Some(libc::SIGTERM), true, 300.0), State::Cancelled);
        assert_eq!(get_state(Some(0), true, 300.0), State::Unknown);
        assert_eq!(get_state(Some(0), false, 599.0), State::Completed);
        assert_eq!(get_state(Some(3 << 8), false, 599.0), State::Failed);
    }

    #[test]
    fn step_timeout_is_not_job_timeout() {
        let exit_info = ExitInfo { has_exited: true, logged_state: Some(State::Timeout), ..ExitInfo::default() };
        assert_eq!(ExitInfo { wait_status: Some(0), ..exit_info }.to_outcome().state, State::Completed);
        assert_eq!(ExitInfo { wait_status: Some(libc::SIGTERM), ..exit_info }.to_outcome().state, State::Timeout);
    }
}
