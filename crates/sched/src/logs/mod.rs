//! Extracts limit kills and programs' failures from a job's log.

mod excerpt;
mod failures;
mod python;

use bstr::ByteSlice;
pub use excerpt::build_excerpt;
pub use failures::{Failure, LogContext, find_failure};
use jobsize_core::State;

/// Scheduler messages for a job killed at a limit: two substrings of one line, so that program output does not match.
const KILL_PATTERNS: [(&str, &str, State); 13] = [
    ("cgroup/OOM", "Killed", State::OutOfMemory),
    ("has exceeded memory allocation", "Job", State::OutOfMemory),
    ("DUE TO TIME LIMIT", "CANCELLED AT", State::Timeout),
    ("job killed: walltime", "PBS:", State::Timeout),
    ("job killed: cput", "PBS:", State::Timeout),
    ("job killed: mem", "PBS:", State::OutOfMemory),
    ("job killed: vmem", "PBS:", State::OutOfMemory),
    ("job killed: pvmem", "PBS:", State::OutOfMemory),
    ("Cgroup mem", "limit exceeded", State::OutOfMemory),
    ("oom-kill event", "Detected", State::OutOfMemory),
    ("oom_kill event", "Detected", State::OutOfMemory),
    ("exceeded memory limit", "being killed", State::OutOfMemory),
    ("Exceeded job memory limit", "error", State::OutOfMemory),
];

/// Returns the state for the limit kill reported in `log`. Out-of-memory takes precedence, because a job that lost a
/// process may then hang until its time limit.
pub fn find_limit_kill(log: &[u8]) -> Option<State> {
    let get_line_at = |offset: usize| log[log[..offset].rfind_byte(b'\n').map_or(0, |end| end + 1)..].lines().next();
    let has_matching_line = |pattern: &str, context_pattern: &str| {
        log.find_iter(pattern).filter_map(get_line_at).any(|line| line.contains_str(context_pattern))
    };
    KILL_PATTERNS
        .iter()
        .filter(|(pattern, context_pattern, _)| has_matching_line(pattern, context_pattern))
        .map(|entry| entry.2)
        .max()
}
