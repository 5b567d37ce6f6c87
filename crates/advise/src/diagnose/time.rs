//! Rules for the time limit, long startups and idle tails.
//!
//! # Findings: Time
//!
//! - `time-near-limit`: It used 90% of its time.
//! - `time-unused`: It completed in under `low_time_use` of its limit, with `unused_time` to spare.
//! - `long-start-up`, `gpu-stopped`: In a recording, work began late or left the GPU early: by 30 minutes, or by a
//!   quarter of the run and 10 s.

use jobsize_core::{Finding, State};

use super::{ADVISE_COMMAND, DiagnosisContext, format_duration, predicates};
use crate::summary::format_percent;

pub(super) fn check_near_time_limit(context: &DiagnosisContext) -> Option<Finding> {
    let (limit, elapsed) = (context.job.requested.seconds?, context.job.used.elapsed?);
    let ratio = context.efficiency.time.filter(|ratio| ratio.value >= 0.9)?;
    let (message, help) = match context.job.state {
        State::Completed => (
            format!(
                "The run used {} of its {}. One a little slower would be killed.",
                format_percent(ratio.value),
                limit.format_duration()
            ),
            format!("Give it more room: {ADVISE_COMMAND} works out how much."),
        ),
        State::Running => (
            format!("Only {} of the job's {} remain.", (limit - elapsed).format_duration(), limit.format_duration()),
            "Have it save its state if it can. At most sites only staff can extend a running job.".into(),
        ),
        _ => return None,
    };
    Some(Finding::new_warning("time-near-limit", message).with_help(help))
}

pub(super) fn check_unused_time(context: &DiagnosisContext) -> Option<Finding> {
    let (limit, elapsed) = (context.job.requested.seconds?, context.job.used.elapsed?);
    let (fraction, thresholds) = (context.efficiency.time?.value, &context.site.thresholds);
    (context.job.state == State::Completed && fraction < thresholds.low_time_use && limit - elapsed >= thresholds.unused_time).then(|| {
        let message = format!(
            "The job asked for {} and took {}. A shorter limit fits more gaps in the queue, so it can start sooner.",
            limit.format_duration(),
            elapsed.format_duration()
        );
        Finding::new_note("time-unused", message).with_help(format!("{ADVISE_COMMAND} lowers it and leaves room."))
    })
}

/// Returns `pause_seconds` as a fraction of the run, if it is at least 30 minutes and 2%, or at least 10 seconds and
/// 25%.
fn get_long_pause_fraction(pause_seconds: f64, context: &DiagnosisContext) -> Option<f64> {
    let fraction = pause_seconds / context.job.used.elapsed?.0 as f64;
    (pause_seconds >= 1800.0 && fraction >= 0.02 || pause_seconds >= 10.0 && fraction >= 0.25)
        .then_some(fraction.min(1.0))
}

pub(super) fn check_long_startup(context: &DiagnosisContext) -> Option<Finding> {
    let summary = context.get_complete_summary()?;
    let (pause_seconds, event_text) = match summary.gpu_phases {
        Some(phases) => (phases.startup_seconds, "a GPU did any work"),
        None if predicates::count_allocated_gpus(context.job) == 0 => {
            (summary.cpu_startup_seconds?, "the job's cores got busy")
        }
        None => return None,
    };
    let fraction = get_long_pause_fraction(pause_seconds, context)?;
    let message = format!(
        "It took {} ({} of the run) before {event_text}.",
        format_duration(pause_seconds),
        format_percent(fraction)
    );
    let help = "Move downloads, installs, copying and preprocessing to a smaller job that runs first.";
    let gpu_fraction = if summary.gpu_phases.is_some() { fraction } else { 0.0 };
    Some(build_pause_finding(gpu_fraction, "long-start-up", message).with_help(help))
}

/// Returns a warning if a phase without GPU work held the GPU for `fraction` of the run, and that is much of it.
fn build_pause_finding(fraction: f64, rule: &'static str, message: String) -> Finding {
    super::build_waste_finding(1.0 - fraction, 0.5, rule, message)
}

pub(super) fn check_gpu_idle_tail(context: &DiagnosisContext) -> Option<Finding> {
    let pause_seconds = context.series_summary.as_ref()?.gpu_phases?.idle_tail_seconds;
    let fraction = get_long_pause_fraction(pause_seconds, context)?;
    Some(if context.job.state == State::Running {
        Finding::new_warning(
            "gpu-stopped",
            format!("No GPU work has been done for the last {}.", format_duration(pause_seconds)),
        )
        .with_help("Check the job's log for a hang, and cancel it if it is stuck.")
    } else {
        let message = format!(
            "No GPU work was done in the last {} ({} of the run).",
            format_duration(pause_seconds),
            format_percent(fraction)
        );
        build_pause_finding(fraction, "gpu-stopped", message).with_help("Move the last stage to a job without a GPU.")
    })
}
