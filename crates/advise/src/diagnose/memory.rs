//! Rules for memory that is growing, near its limit or unused.
//!
//! # Findings: Memory
//!
//! - `memory-unused`: It completed with `unused_memory` and a fifth of its request above the fullest node's peak plus a
//!   quarter. A warning under `low_memory_use`.
//! - `memory-near-limit`: It used 90% of its memory, and is still running or the figure has no file cache in it.
//! - `memory-may-be-cache`, `memory-over-limit`: It completed at or over its limit, by a figure that may hold cache or
//!   count shared pages twice.
//! - `memory-growing`: The recorded peak rose in each quarter of the run's later half, and at that rate reaches the
//!   limit within the time left or, for an ended job, within as long again.
//! - `needs-cache`: It kept re-reading files.

use jobsize_core::job::Caveat;
use jobsize_core::usage::MemoryMetric;
use jobsize_core::{Finding, State};

use super::{ADVISE_COMMAND, DiagnosisContext, build_waste_finding, predicates};
use crate::summary::format_percent;

pub(super) fn check_memory_growth(context: &DiagnosisContext) -> Option<Finding> {
    let job = context.job;
    let growth = context.series_summary.as_ref()?.memory_growth?;
    let elapsed = job.used.elapsed.unwrap_or_default();
    let remaining_time = job.requested.seconds.map_or(elapsed * 10, |limit| limit - elapsed);
    let (rate, unit) =
        if elapsed.as_hours() < 1.0 { (growth.per_hour / 60, "a minute") } else { (growth.per_hour, "an hour") };
    let (last_peak, limit, time_to_limit) = (growth.last_peak, growth.limit, growth.time_to_limit.format_duration());
    let (message, help) = match job.state {
        State::Running if growth.time_to_limit < remaining_time => (
            format!(
                "Memory is at {last_peak} and rising by {rate} {unit}. At that rate it reaches its {limit} in {time_to_limit}."
            ),
            "Have the job save its state now if it can, and submit it again with more memory.",
        ),
        State::OutOfMemory => (
            format!("Memory rose steadily, by {rate} {unit}, until the kill. More memory may only put the kill off."),
            "Look for a leak, such as results or tensors kept from every step.",
        ),
        state if state != State::Running && growth.time_to_limit <= elapsed => (
            format!(
                "Memory was still rising by {rate} {unit} at the end. Another {time_to_limit} would have reached {limit}."
            ),
            "Look for a leak before a longer run, or raise memory along with time.",
        ),
        _ => return None,
    };
    Some(Finding::new_warning("memory-growing", message).with_help(help))
}

pub(super) fn check_near_memory_limit(context: &DiagnosisContext) -> Option<Finding> {
    let job = context.job;
    let (memory, limit) = (job.used.memory?, job.requested.mem_bytes?);
    let fraction = context.efficiency.memory?.value;
    if fraction < 0.9 || !matches!(job.state, State::Completed | State::Running) {
        return None;
    }
    let peak_text = format!("Memory reached {} of {limit} ({})", memory.peak.value, format_percent(fraction));
    let help = "Don't raise it for this alone. `jobsize record` in the script measures the real need.";
    Some(match (memory.metric, job.state) {
        (MemoryMetric::Unknown | MemoryMetric::WithCache, State::Completed) => Finding::new_note(
            "memory-may-be-cache",
            format!("{peak_text} and the job still finished. The figure may include file cache, which is given back."),
        )
        .with_help(help),
        (MemoryMetric::Rss, State::Completed) if fraction > 1.0 => Finding::new_note(
            "memory-over-limit",
            format!("{peak_text} with no kill. Shared pages may be counted twice, or the limit is not enforced."),
        )
        .with_help(help),
        (metric, State::Running) => {
            let may_include_cache = matches!(metric, MemoryMetric::Unknown | MemoryMetric::WithCache);
            let message =
                format!("{peak_text}.{}", if may_include_cache { " Some of that may be file cache." } else { "" });
            Finding::new_warning("memory-near-limit", message).with_help("Have the job save its state now if it can.")
        }
        _ => Finding::new_warning("memory-near-limit", format!("{peak_text}. A slightly larger run would be killed."))
            .with_help(format!("Give it more room: {ADVISE_COMMAND} works out how much.")),
    })
}

pub(super) fn check_cache_dependence(context: &DiagnosisContext) -> Option<Finding> {
    context.job.has_caveat(Caveat::NeedsCache).then(|| {
        Finding::new_note(
            "needs-cache",
            "The job kept re-reading files, so it uses spare memory as cache to stay fast.",
        )
    })
}

pub(super) fn check_unused_memory(context: &DiagnosisContext) -> Option<Finding> {
    let (job, site, thresholds) = (context.job, context.site, &context.site.thresholds);
    let (memory, limit) = (job.used.memory?, job.requested.mem_bytes?);
    let fraction = context.efficiency.memory?.get_reliable_value()?;
    let is_exempt = predicates::has_gpu_headroom(job, site)
        || predicates::allocates_whole_nodes(job, site)
        || job.has_caveat(Caveat::NeedsCache);
    // Every node has the same limit, so the per-node maximum determines the requirement.
    let node_count = job.requested.nodes.unwrap_or(1);
    let required = memory.max_per_node * node_count;
    let excess = limit - required.times(1.25);
    if job.state != State::Completed
        || is_exempt
        || fraction >= site.get_target()
        || excess < thresholds.unused_memory.max(limit / 5)
    {
        return None;
    }
    let message = format!(
        "Memory peaked at {} of the {limit} held ({}). Nobody else could use the rest.",
        memory.peak.value,
        format_percent(fraction)
    );
    Some(
        build_waste_finding(fraction, thresholds.low_memory_use, "memory-unused", message)
            .with_help(format!("{ADVISE_COMMAND} lowers it and leaves room.")),
    )
}
