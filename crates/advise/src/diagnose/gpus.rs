//! Rules for GPU jobs, in which the GPU is the scarce resource and host cores and memory support it.
//!
//! # Findings: GPUs
//!
//! - `idle-gpus`: A GPU's mean use was under `idle_gpu`. In a recording, it also never reached 10%.
//! - `gpu-waiting`: Between its first and last work, no kernel ran for 30% of the run. It names the cause: CPUs 85%
//!   saturated; blocked on I/O 25% of the time; every process busy, so too few loader workers; or processes asleep, as
//!   for network I/O. A pause for a checkpoint looks the same.
//! - `gpu-underused`: With no series, the GPUs in use were under 50% busy. A warning under `low_gpu_use`.
//! - `past-gpu-share`: It held more CPUs or memory than its GPUs' share of the node, and used less than the target.
//! - `gpu-peak-only`, `gpu-not-measured`: The record has only a peak, or lacks some GPUs.

use jobsize_core::job::Caveat;
use jobsize_core::series::Metric;
use jobsize_core::text::format_count;
use jobsize_core::{Finding, Severity, State};

use super::{
    ADVISE_COMMAND, Bottleneck, DiagnosisContext, HostActivity, RECORD_HELP, build_waste_finding, gpu_load, predicates,
    time,
};
use crate::summary::{UsageRatio, format_percent};

const MORE_CPUS_HELP: &str =
    "Ask for more CPUs and give the data loader more workers, or preprocess the input once beforehand.";

fn count_idle_gpus(context: &DiagnosisContext) -> u32 {
    match &context.series_summary {
        Some(summary) if summary.measured_gpu_count > 0 => summary.idle_gpu_count,
        _ => predicates::count_idle_gpus(context.job, context.site),
    }
}

pub(super) fn check_idle_gpus(context: &DiagnosisContext) -> Option<Finding> {
    let (idle_count, allocated) = (count_idle_gpus(context), predicates::count_allocated_gpus(context.job));
    let measured_count = count_measured_gpus(context);
    let period_text = match context.series_summary.as_ref() {
        _ if context.job.state == State::Running => "so far",
        Some(summary) if !summary.covers_job => "while recorded",
        _ => "from start to end",
    };
    let (message, help): (String, String) = match (idle_count, allocated.saturating_sub(idle_count)) {
        (0, _) => return None,
        _ if measured_count < allocated => (
            format!("Of {} measured, {idle_count} did no work {period_text}.", format_count(measured_count, "GPU")),
            "Check that the program uses every GPU of a node.".into(),
        ),
        (_, 0) => (
            format!(
                "The job's {} did no work {period_text}.",
                if idle_count == 1 { "GPU".into() } else { format_count(idle_count, "GPU") }
            ),
            "Check that the program was built for GPUs and finds one. If it needs none, ask for none.".into(),
        ),
        (_, active_count) => (
            format!("Only {active_count} of {allocated} GPUs did any work; {idle_count} stood idle {period_text}."),
            format!("Ask for {}, or start the program in its multi-GPU mode.", format_count(active_count, "GPU")),
        ),
    };
    Some(Finding::new_warning("idle-gpus", message).with_help(help))
}

/// Returns the one cause that held the GPUs back most. Running out of GPU memory, and using none, have their own rules.
pub(super) fn diagnose_gpus(context: &DiagnosisContext) -> Option<Finding> {
    let job = context.job;
    if job.used.gpus.is_empty() || job.has_caveat(Caveat::GpuOutOfMemory) {
        return None;
    }
    // A log without timestamps has no duration to be judged by.
    let is_evaluable = job.used.elapsed.is_none() || predicates::is_evaluable(job, context.site);
    gpu_load::check_hang(context).or_else(|| {
        let is_warning = |finding: &Finding| finding.severity == Severity::Warning;
        let has_long_startup = time::check_long_startup(context).as_ref().is_some_and(is_warning);
        let causes = [time::check_gpu_idle_tail, check_gpu_wait, gpu_load::check_load];
        let findings =
            causes.into_iter().filter(|_| is_evaluable && !has_long_startup).filter_map(|check| check(context));
        findings.min_by_key(|finding| finding.severity)
    })
}

fn count_measured_gpus(context: &DiagnosisContext) -> u32 {
    context.job.used.gpus.iter().filter(|gpu| gpu.utilization.is_some()).count() as u32
}

fn check_gpu_wait(context: &DiagnosisContext) -> Option<Finding> {
    let Some(summary) = context.series_summary.as_ref().filter(|summary| summary.measured_gpu_count > 0) else {
        return check_low_utilization(context);
    };
    let wait_fraction = summary.get_gpu_wait_fraction()?;
    let (evidence, help) = describe_bottleneck(summary.gpu_phases?.host_activity);
    let message = format!(
        "Between its first work and its last, the GPU spent {} of the run waiting for input or for the CPUs. \
         {evidence} Another GPU would wait too.",
        format_percent(wait_fraction)
    );
    let make_finding = if wait_fraction >= 0.4 { Finding::new_warning } else { Finding::new_note };
    Some(make_finding("gpu-waiting", message).with_help(help))
}

fn describe_bottleneck(host_activity: Option<HostActivity>) -> (String, String) {
    let Some(activity) = host_activity else {
        return ("The CPUs and I/O were not recorded.".into(), format!("{RECORD_HELP} to see what it waits for."));
    };
    let cpu_suffix = activity.cpus.map_or(" cores".into(), |cpus| format!(" of {}", format_count(cpus, "CPU")));
    let busy_text = format!("{:.1}{cpu_suffix} busy", activity.busy_cores);
    let (evidence, help) = match activity.classify_bottleneck() {
        Bottleneck::Cpus => (format!("Meanwhile the CPUs were saturated ({busy_text})."), MORE_CPUS_HELP),
        Bottleneck::Workers => (
            format!("Its few processes were busy, but left CPUs idle ({busy_text}): too few loader workers."),
            "Give the data loader about one worker for each CPU. If it has no loader, use larger batches.",
        ),
        Bottleneck::Io => (
            format!(
                "Meanwhile the job was blocked on I/O {} of the time.",
                format_percent(activity.io_wait.unwrap_or(0.0))
            ),
            "Copy the input to the node's local disk first, and pack small files into larger ones.",
        ),
        Bottleneck::Unknown => (
            match activity.io_wait {
                Some(_) => format!("The CPUs were neither saturated ({busy_text}) nor blocked on I/O."),
                None => format!("The CPUs were not saturated ({busy_text}); waits for I/O could not be measured."),
            },
            "Its processes slept, as for I/O over a network. Copy the input to the node, or load it in more workers. \
             More CPUs alone will not help.",
        ),
    };
    (evidence, help.into())
}

/// Reports low utilization from accounting data, which has only a mean or a peak and cannot identify the cause.
fn check_low_utilization(context: &DiagnosisContext) -> Option<Finding> {
    let gpus = &context.job.used.gpus;
    let active_count = (gpus.len() as u32).checked_sub(count_idle_gpus(context)).filter(|&count| count > 0)?;
    let utilization = context.efficiency.gpu?.value * gpus.len() as f64 / f64::from(active_count);
    let low_threshold = context.site.thresholds.low_gpu_use;
    let is_peak = gpus.iter().any(|gpu| gpu.utilization_is_peak);
    if utilization >= low_threshold.max(predicates::MAX_STARVED_GPU_UTILIZATION) {
        let message = "This record has only the GPU's highest utilization, which one busy moment sets. It does not show \
            that the GPU was well used.";
        return is_peak
            .then(|| Finding::new_note("gpu-peak-only", message).with_help(format!("{RECORD_HELP} to measure it.")));
    }
    let qualifier = if is_peak { "at most" } else { "on average" };
    let mut message = match gpus.iter().any(|gpu| gpu.averaged) {
        true => {
            let total = utilization * f64::from(active_count);
            let min_active_count = (total.ceil() as u32).max(1);
            format!(
                "The record has only a sum over the {active_count} GPUs, {}. Each may have been {} busy {qualifier}, or \
                 {min_active_count} of them did all the work and the others stood idle.",
                format_percent(total),
                format_percent(utilization)
            )
        }
        false => {
            let subject_text = if active_count == 1 { "The GPU in use was" } else { "The GPUs in use were" };
            format!(
                "{subject_text} {} busy {qualifier}. More GPUs will not help until that rises.",
                format_percent(utilization)
            )
        }
    };
    let mut help = format!("{RECORD_HELP} to see what the GPU waits for.");
    if predicates::find_gpu_starvation(context.job).is_some() {
        message += " Every CPU of the job was saturated, which is the probable cause.";
        help = MORE_CPUS_HELP.into();
    }
    Some(build_waste_finding(utilization, low_threshold, "gpu-underused", message).with_help(help))
}

pub(super) fn check_gpu_share_excess(context: &DiagnosisContext) -> Option<Finding> {
    let mut excess = predicates::find_gpu_share_excess(context.job, context.site);
    // A resource with usage at or above the site's target is required, so it is not reported as excess.
    let is_required = |share: Option<UsageRatio>| share.is_some_and(|share| share.value >= context.site.get_target());
    excess.cpus.take_if(|_| is_required(context.efficiency.cpu));
    excess.memory.take_if(|_| is_required(context.efficiency.memory));
    if excess == predicates::GpuShareExcess::default() {
        return None;
    }
    let cpus = excess.cpus.map(|(allocated, share)| format!("{allocated} CPUs against a share of {share}"));
    let memory = excess.memory.map(|(allocated, share)| format!("{allocated} against a share of {share}"));
    let message = format!(
        "The job held more of the node than comes with its {}: {}. That can leave other GPUs unusable.",
        format_count(predicates::count_allocated_gpus(context.job), "GPU"),
        cpus.into_iter().chain(memory).collect::<Vec<_>>().join(", and ")
    );
    Some(
        Finding::new_warning("past-gpu-share", message)
            .with_help(format!("{ADVISE_COMMAND} trims them to use plus room.")),
    )
}

pub(super) fn check_unmeasured_gpus(context: &DiagnosisContext) -> Option<Finding> {
    let (allocated, measured_count) = (predicates::count_allocated_gpus(context.job), count_measured_gpus(context));
    if measured_count >= allocated || context.job.state == State::Running {
        return None;
    }
    let message = match measured_count {
        0 if let Some(occupancy) =
            context.job.used.gpus.first().and_then(|gpu| gpu.metrics.get(&Metric::GpuOccupancy)) =>
        {
            format!(
                "This record has only the occupancy of the GPUs' compute units, at most {}. Their busy time is unknown.",
                format_percent(occupancy.value)
            )
        }
        0 => "GPU use is not in this record: it is unknown, not idle.".into(),
        _ => format!(
            "Only {measured_count} of the job's {allocated} GPUs were measured. The use of the others is unknown."
        ),
    };
    let finding = Finding::new_note("gpu-not-measured", message);
    Some(match context.series_summary {
        Some(_) => finding,
        None => finding.with_help(format!("{RECORD_HELP} to measure it.")),
    })
}
