//! Determines a job's final state. PBS and Torque interpret the same exit status differently.

use bstr::ByteSlice;
use jobsize_core::job::Caveat;
use jobsize_core::{Dialect, Job, State};

use super::attributes::{Attributes, Field};
use super::values::{parse_count, parse_duration, parse_signed, parse_size};
use crate::logs::find_limit_kill;

const SIGKILL: u8 = 9;
const SIGTERM: u8 = 15;
const SUBSTATE_DELETED: u32 = 91;
const SUBSTATE_SUCCEEDED: u32 = 92;
const SUBSTATE_FAILED: u32 = 93;

/// The kernel kills at the limit, but the last poll precedes the kill and reads slightly less.
const NEAR_MEMORY_LIMIT_FRACTION: f64 = 0.9;
const AT_MEMORY_LIMIT_FRACTION: f64 = 0.99;

/// A limit that the scheduler enforces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Limit {
    Walltime,
    CpuTime,
    Memory,
}

impl Limit {
    /// Returns the exceeded limit that the scheduler reports in the job log `text`.
    pub fn from_log(text: &[u8]) -> Option<Self> {
        find_limit_kill(text).map(|state| match state {
            State::OutOfMemory => Self::Memory,
            _ if text.contains_str("job killed: cput") => Self::CpuTime,
            _ => Self::Walltime,
        })
    }

    fn from_comment(comment: &[u8]) -> Option<Self> {
        match comment.rsplit_once_str("exceeded resource ") {
            Some((_, b"walltime")) => Some(Self::Walltime),
            Some((_, b"cput")) => Some(Self::CpuTime),
            Some((_, b"mem" | b"vmem")) => Some(Self::Memory),
            _ => Self::from_log(comment),
        }
    }

    pub fn mark_exceeded(self, job: &mut Job) {
        job.state = if self == Self::Memory { State::OutOfMemory } else { State::Timeout };
        if self == Self::CpuTime {
            job.add_caveat(Caveat::CpuTimeLimit);
        }
    }
}

/// Sets the state of a finished `job`. `deleted` is true if its deletion is known to have been requested.
pub(super) fn set_final_state(attributes: &Attributes, deleted: bool, job: &mut Job) {
    let substate = attributes.parse_value(Field::Substate, parse_count).filter(|_| job.dialect == Dialect::Pbs);
    let comment = attributes.get_bytes(Field::Comment);
    let deleted = deleted || substate == Some(SUBSTATE_DELETED);
    // An array parent's exit status is that of the subjob that ended last.
    let status = attributes.parse_value(Field::ExitStatus, parse_signed).filter(|_| !is_array_parent(&job.id));
    let Some(status) = status else {
        match substate {
            _ if deleted => job.state = State::Cancelled,
            Some(SUBSTATE_SUCCEEDED) => job.state = State::Completed,
            Some(SUBSTATE_FAILED) => job.state = State::Failed,
            // qstat reports an exit status for every job that ran, so this record is truncated.
            _ if job.used.elapsed.is_some() => job.state = State::Unknown,
            _ if job.started.is_none() && !is_array_parent(&job.id) => job.state = State::Cancelled,
            _ => job.state = State::Unknown,
        }
        return;
    };
    job.exit_code = Some(status);
    job.signal = match status {
        129..=159 | 257..=320 => Some((status % 128) as u8),
        _ => None,
    };
    let status_limit = find_limit_from_status(job.dialect, status);
    if let Some(limit) = status_limit.or_else(|| Limit::from_comment(comment.filter(|_| status != 0)?)) {
        // If no chunk specifies memory, the exceeded limit was the queue's.
        if limit == Limit::Memory && job.requested.mem_bytes.is_none() {
            job.requested.mem_bytes = attributes.parse_value(Field::Memory, parse_size);
        }
        return limit.mark_exceeded(job);
    }
    if let Some(limit) = infer_limit_from_usage(attributes, status, deleted, job) {
        job.add_caveat(Caveat::UnreportedKill);
        return limit.mark_exceeded(job);
    }
    job.state = match (job.dialect, status) {
        // A script that traps the signal can exit 0 without completing.
        _ if deleted => State::Cancelled,
        (_, 0) => State::Completed,
        (Dialect::Pbs, -11 | -15 | -18) => State::Requeued,
        (Dialect::Pbs, -12) => State::Preempted,
        (Dialect::Pbs, -14 | -20) | (_, -6..=-4) => State::NodeFailure,
        (_, 271) => State::Cancelled,
        (_, 143) if substate.is_none() => State::Cancelled,
        _ => State::Failed,
    };
}

fn find_limit_from_status(dialect: Dialect, status: i32) -> Option<Limit> {
    match (dialect, status) {
        (Dialect::Torque, -10) | (Dialect::Pbs, -27 | -26) => Some(Limit::Memory),
        (Dialect::Torque, -11) | (Dialect::Pbs, -29) => Some(Limit::Walltime),
        (Dialect::Torque, -12) | (Dialect::Pbs, -28) => Some(Limit::CpuTime),
        _ => None,
    }
}

/// Infers the exceeded limit from usage. Older servers, cgroups and Torque's schedulers kill with a plain signal and
/// give no reason.
fn infer_limit_from_usage(attributes: &Attributes, status: i32, deleted: bool, job: &Job) -> Option<Limit> {
    if status == 0 && !deleted {
        return None;
    }
    let memory_fraction = compute_memory_fraction(job).unwrap_or(0.0);
    // Torque's schedulers enforce limits by deleting the job.
    let deleted_by_user = deleted && job.dialect == Dialect::Pbs;
    let cpu_limit = attributes.parse_value(Field::CpuTimeLimit, parse_duration).filter(|limit| limit.0 > 0);
    match job.signal {
        _ if has_reached_walltime(job) => Some(Limit::Walltime),
        _ if deleted_by_user => None,
        Some(SIGKILL) if memory_fraction >= NEAR_MEMORY_LIMIT_FRACTION => Some(Limit::Memory),
        Some(SIGTERM) if memory_fraction > 1.0 => Some(Limit::Memory),
        Some(_) if job.used.cpu.zip(cpu_limit).is_some_and(|(used, limit)| used.value >= limit.into()) => {
            Some(Limit::CpuTime)
        }
        _ => None,
    }
}

/// Marks a running `job` as finished if `file_name` matches `resource_usage_ID`. Scripts often save their own record
/// under that name in their last line; only the name distinguishes it from a mid-run snapshot.
pub fn apply_file_name_hint(file_name: &str, job: &mut Job) {
    let is_saved_by_job =
        file_name.to_ascii_lowercase().contains("resource_usage") && file_name.contains(job.get_number());
    if is_saved_by_job && job.dialect.is_same_family(Dialect::Pbs) && job.state == State::Running {
        // Before the first poll, every metric is zero.
        job.used.elapsed.take_if(|elapsed| elapsed.0 == 0);
        job.add_caveat(Caveat::SavedByJob);
        infer_final_state(job);
        job.mark_lower_bounds();
    }
}

/// Sets the state of a `job` with no exit status: completed, unless it reached a limit.
pub(super) fn infer_final_state(job: &mut Job) {
    job.add_caveat(Caveat::StatusAssumed);
    job.state = match compute_memory_fraction(job) {
        _ if has_reached_walltime(job) => State::Timeout,
        Some(AT_MEMORY_LIMIT_FRACTION..) => State::OutOfMemory,
        _ => State::Completed,
    };
}

fn has_reached_walltime(job: &Job) -> bool {
    job.used.elapsed.zip(job.requested.seconds).is_some_and(|(elapsed, limit)| elapsed >= limit)
}

fn compute_memory_fraction(job: &Job) -> Option<f64> {
    job.used.get_peak_memory()?.share_of(job.requested.mem_bytes?)
}

pub(super) fn is_array_parent(id: &str) -> bool {
    id.trim_start_matches(|c: char| c.is_ascii_digit()).starts_with("[]")
}
