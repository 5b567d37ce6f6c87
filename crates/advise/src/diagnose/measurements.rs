//! Rules for measurements that are missing, partial or impossible.
//!
//! # Findings: What the record can't tell
//!
//! - `not-measured`, `few-polls`, `untracked`, `partial-record`: A reading is missing or covers only a part.
//! - `impossible-reading`: The record has more CPU time than the job's CPUs can give.
//! - `too-short`: It completed in under `shortest_judged`, or 3 s if recorded, so its use is not judged.

use jobsize_core::job::Caveat;
use jobsize_core::{Finding, State};

use super::{DiagnosisContext, RECORD_HELP};

pub(super) fn check_impossible_cpu_time(context: &DiagnosisContext) -> Option<Finding> {
    context.job.has_caveat(Caveat::ImpossibleCpu).then(|| {
        let message = "The record shows more CPU time than the job's CPUs can give, so that figure is left out. \
                       Either the accounting is wrong, or the job ran on cores that it had not asked for.";
        Finding::new_warning("impossible-reading", message).with_help(format!("{RECORD_HELP} to see which."))
    })
}

pub(super) fn check_untracked_processes(context: &DiagnosisContext) -> Option<Finding> {
    context.job.has_caveat(Caveat::Untracked).then(|| {
        let message = "The scheduler seems not to have measured all of the job's ranks or nodes, \
                       so the CPU and memory figures are lower bounds.";
        let help = format!("{RECORD_HELP}, or start the ranks through the scheduler (srun, or an MPI built for it).");
        Finding::new_warning("untracked", message).with_help(help)
    })
}

pub(super) fn check_missing_measurements(context: &DiagnosisContext) -> Option<Finding> {
    let job = context.job;
    let has_run = job.used.elapsed.is_some_and(|elapsed| elapsed.0 > 0) || job.state == State::Completed;
    if !has_run || !job.state.has_ended() || job.count_recorded_nodes().is_some() {
        return None;
    }
    let is_cpu_missing = job.used.cpu.is_none() && !job.has_caveat(Caveat::ImpossibleCpu);
    let (rule, message) = match job.used.memory {
        None if job.has_caveat(Caveat::FewPolls) => {
            ("few-polls", "The job ended before the scheduler had measured its memory.")
        }
        None if is_cpu_missing => ("not-measured", "CPU and memory use were not measured, or are not in this record."),
        None => ("not-measured", "Memory use was not measured, or is not in this record."),
        Some(_) if job.has_caveat(Caveat::FewPolls) && job.state != State::OutOfMemory => {
            ("few-polls", "The run was too short for the scheduler's polls, so its memory figure is a lower bound.")
        }
        Some(_) if is_cpu_missing => ("not-measured", "CPU use was not measured, or is not in this record."),
        Some(_) => return None,
    };
    Some(Finding::new_note(rule, message).with_help(format!("{RECORD_HELP} to measure the next run.")))
}

pub(super) fn check_partial_record(context: &DiagnosisContext) -> Option<Finding> {
    let job = context.job;
    let is_partial =
        context.series_summary.as_ref().is_some_and(|summary| !summary.covers_job) && job.state != State::Running;
    let gaps = [
        (job.has_caveat(Caveat::SavedByJob), "The job saved this record itself, so its last moments are missing."),
        (
            job.has_caveat(Caveat::StatusAssumed) && job.state != State::Unknown,
            "The record has no exit status, so the state is assumed.",
        ),
        (
            job.has_caveat(Caveat::EarlierAttemptsMissing),
            "The job ran more than once, and this covers the last run only.",
        ),
        (is_partial, "The recording covers only some of the job's time or nodes."),
    ];
    let sentences: Vec<&str> = gaps.into_iter().filter(|gap| gap.0).map(|gap| gap.1).collect();
    (!sentences.is_empty()).then(|| Finding::new_note("partial-record", sentences.join(" ")))
}

pub(super) fn check_short_run(context: &DiagnosisContext) -> Option<Finding> {
    let elapsed = context.job.used.elapsed.filter(|_| context.job.state == State::Completed)?;
    let message = format!(
        "The run took {}, which is too short to judge how well it used its request.",
        elapsed.format_duration()
    );
    let help = "Size it from a typical run of about ten minutes. If this is the real work, put many in one job.";
    Some(Finding::new_note("too-short", message).with_help(help))
}
