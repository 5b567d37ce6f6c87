//! Rules for a run's outcome: kills, failures and interruptions.
//!
//! # Findings: How it ended
//!
//! - `out-of-memory`, `timeout`, `scratch-limit`: It was killed at a limit, even inside a job that exited 0.
//! - `gpu-out-of-memory`: Its log shows that it ran out of VRAM.
//! - `maybe-out-of-memory`: A segfault, bus error or SIGKILL with 85% of its memory in use.
//! - `failed`, `cancelled`, `preempted`, `node-failure`, `requeued`: It stopped early, so it does not show what the
//!   work needs.

use jobsize_core::job::Caveat;
use jobsize_core::usage::MemoryMetric;
use jobsize_core::{Finding, Severity, State};

use super::{ADVISE_COMMAND, DiagnosisContext, predicates};
use crate::summary::format_percent;

const SIGBUS: u8 = 7;
const SIGKILL: u8 = 9;
const SIGSEGV: u8 = 11;

pub(super) fn check_out_of_memory(context: &DiagnosisContext) -> Option<Finding> {
    let job = context.job;
    if job.state != State::OutOfMemory {
        return None;
    }
    let limit = job.requested.mem_bytes.map_or("its memory limit".into(), |limit| format!("its limit of {limit}"));
    if job.has_caveat(Caveat::AllocationFailed) {
        let message = format!("The job's log says that a program could not allocate memory, with {limit}.");
        let help =
            format!("Ask for more memory, and raise any heap size in the script: {ADVISE_COMMAND} says how much.");
        return Some(Finding::new(Severity::Error, "out-of-memory", message).with_help(help));
    }
    let mut message = if job.has_caveat(Caveat::UnreportedKill) {
        format!("The job, or a part of it, was killed at {limit}, though the scheduler's state does not say so.")
    } else {
        format!("The job was killed at {limit}.")
    };
    message += match context.efficiency.memory {
        Some(ratio) if ratio.value < 0.9 => " The recorded peak is lower because it missed the last rise.",
        _ => " It needs more than that; the record cannot say how much more.",
    };
    if job.exit_code == Some(0) && job.has_caveat(Caveat::UnreportedKill) {
        message += " A script can go on after such a kill and exit 0, so check its results.";
    }
    let finding = Finding::new(Severity::Error, "out-of-memory", message);
    Some(finding.with_help(format!("Ask for more memory: {ADVISE_COMMAND} raises it and lowers nothing.")))
}

pub(super) fn check_timeout(context: &DiagnosisContext) -> Option<Finding> {
    let job = context.job;
    if job.state != State::Timeout {
        return None;
    }
    if job.has_caveat(Caveat::CpuTimeLimit) {
        let finding = Finding::new(Severity::Error, "timeout", "The job was killed at its limit on CPU time.");
        return Some(finding.with_help("Raise or remove the `cput` limit; more wall time will not help."));
    }
    let limit = job.requested.seconds.map_or(String::new(), |limit| format!(" of {}", limit.format_duration()));
    let mut message = format!("The job was killed at its time limit{limit}, before it had finished.");
    if job.has_caveat(Caveat::UnreportedKill) {
        message += " The scheduler's state does not say so.";
    }
    let may_be_hung = predicates::get_reliable_busy_cores(job).is_some_and(|busy_cores| busy_cores < 0.02)
        && predicates::count_allocated_gpus(job) == 0;
    let help = if may_be_hung {
        format!("It used almost no CPU, so check its log for a hang first. {ADVISE_COMMAND} raises the time.")
    } else {
        format!("Ask for more time: {ADVISE_COMMAND} raises it and lowers nothing.")
    };
    Some(Finding::new(Severity::Error, "timeout", message).with_help(help))
}

pub(super) fn check_failure(context: &DiagnosisContext) -> Option<Finding> {
    let job = context.job;
    if job.state != State::Failed {
        return None;
    }
    if job.has_caveat(Caveat::ScratchLimit) {
        let finding =
            Finding::new(Severity::Error, "scratch-limit", "The job was killed at its limit on local disk (jobfs).");
        return Some(finding.with_help("Ask for more with `-l jobfs=`, which is divided over the job's nodes."));
    }
    if job.has_caveat(Caveat::GpuOutOfMemory) {
        let finding = Finding::new(Severity::Error, "gpu-out-of-memory", "The job's log says that GPU memory ran out.");
        return Some(
            finding.with_help("Use a smaller batch or model, or a GPU with more memory. Host memory won't help."),
        );
    }
    let outcome_text = match (predicates::get_signal(job), job.exit_code) {
        (None, _) if job.has_caveat(Caveat::HiddenCrash) => "exited with 0, but its log shows a crash".into(),
        (Some(SIGSEGV), _) => "ended with a segmentation fault".into(),
        (Some(SIGBUS), _) => "ended with a bus error".into(),
        (Some(signal), _) => format!("was ended by signal {signal}"),
        (None, Some(code)) if code != 0 => format!("failed with exit status {code}"),
        (None, _) => "failed".into(),
    };
    let elapsed_text = job.used.elapsed.map_or(String::new(), |elapsed| match elapsed.0 {
        0 => " at once".into(),
        _ => format!(" after {}", elapsed.format_duration()),
    });
    if let Some(fraction) = predicates::compute_memory_fraction(job).filter(|_| predicates::exceeded_memory_limit(job))
    {
        let includes_cache = job.used.memory.is_some_and(|memory| memory.metric == MemoryMetric::WithCache);
        let message = format!(
            "The job {outcome_text}{elapsed_text}, with {} of its memory in use{}. It may have run short of memory.",
            format_percent(fraction),
            if includes_cache { ", file cache included" } else { "" }
        );
        let finding = Finding::new(Severity::Error, "maybe-out-of-memory", message);
        return Some(finding.with_help("Run it once with more memory before you look for a bug."));
    }
    let help = match (predicates::get_signal(job), job.exit_code) {
        (Some(SIGKILL), _) => "Read the end of the job's log. A memory kill looks like this, and polls can miss it.",
        (_, Some(127)) => "A command was not found. Check the modules and PATH, and read the job's log.",
        _ => "Read the end of the job's log and fix the cause. Keep the request as it is.",
    };
    let message = format!("The job {outcome_text}{elapsed_text}. A failed run does not show what the work needs.");
    Some(Finding::new(Severity::Error, "failed", message).with_help(help))
}

pub(super) fn check_interruption(context: &DiagnosisContext) -> Option<Finding> {
    let has_run = context.job.used.elapsed.is_some_and(|elapsed| elapsed.0 > 0);
    let (rule, description) = match context.job.state {
        State::Cancelled if has_run => ("cancelled", "The job was cancelled"),
        State::Preempted => ("preempted", "The job had to make way for another"),
        State::NodeFailure => ("node-failure", "A node failed under the job"),
        State::Requeued => ("requeued", "This run was put back in the queue"),
        _ => return None,
    };
    let finding =
        Finding::new_note(rule, format!("{description} before it had finished, so the whole work may need more."));
    let is_external_cause = matches!(context.job.state, State::Preempted | State::NodeFailure);
    Some(if is_external_cause { finding.with_help("Submit it again with the same request.") } else { finding })
}
