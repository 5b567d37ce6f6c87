//! Builds the advice lines: each decision with the requested and used values.

use jobsize_core::request::MemoryRequest;
use jobsize_core::usage::Bound;
use jobsize_core::{Bytes, Job, Request, RequestPart, Seconds, State};

use super::advice::{Action, AdviceLine, Decision, RunRole, SizedResource};
use super::{SizingContext, memory, time};
use crate::summary::format_percent;

/// Returns the jobs whose usage is displayed: the finished and killed runs, else the similar runs, else the excluded
/// runs.
fn select_displayed_jobs<'a>(context: &SizingContext<'a>) -> Vec<&'a Job> {
    let filter_by_roles = |roles: &[RunRole]| -> Vec<&Job> {
        context.evidence.runs.iter().filter(|run| roles.contains(&run.role)).map(|run| run.job).collect()
    };
    let tiers: [&[RunRole]; 3] =
        [&[RunRole::Representative, RunRole::Killed], &[RunRole::Similar], &[RunRole::Excluded]];
    tiers.into_iter().map(filter_by_roles).find(|jobs| !jobs.is_empty()).unwrap_or_default()
}

fn format_lower_bound(is_lower_bound: bool, value: impl std::fmt::Display) -> String {
    format!("{}{value}", if is_lower_bound { "≥ " } else { "" })
}

fn format_default(amount: Option<impl std::fmt::Display>) -> String {
    amount.map_or("default".to_owned(), |amount| format!("default ({amount})"))
}

/// Returns the lines in the order in which they are shown. `next` is the advised request.
pub(super) fn build_lines(whole: &SizingContext, advised: &Request, decisions: &[Decision]) -> Vec<AdviceLine> {
    let mut times = decisions.iter().filter(|decision| decision.resource == SizedResource::Time);
    let mut lines = Vec::from_iter(times.next().map(|decision| build_time_line(whole, advised.walltime, decision)));
    if let Some((decision, limit)) = times.next().zip(advised.cpu_time) {
        lines = lines
            .into_iter()
            .map(|line| merge_cpu_time_line(whole, line, limit, decision.reason.to_string()))
            .collect();
    }
    for decision in decisions.iter().filter(|decision| decision.resource != SizedResource::Time) {
        let own = whole.select_part(decision.part);
        lines.extend(build_part_lines(own.as_ref().unwrap_or(whole), &advised.parts[decision.part], decision));
    }
    lines
}

fn build_time_line(context: &SizingContext, advised: Option<Seconds>, decision: &Decision) -> AdviceLine {
    let requested = context.input.request.walltime;
    let max_elapsed = select_displayed_jobs(context)
        .into_iter()
        .filter_map(|job| Some((job.used.elapsed?, job.state != State::Completed)))
        .max();
    let format_limit = |limit: Option<Seconds>| {
        limit.map_or_else(|| format_default(time::get_current_limit(context)), |limit| limit.to_string())
    };
    AdviceLine {
        resource: SizedResource::Time,
        part_index: None,
        requested: format_limit(requested),
        used: max_elapsed.map(|(elapsed, is_unfinished)| format_lower_bound(is_unfinished, elapsed)),
        action: decision.action,
        advised: format_limit(advised),
        reason: decision.reason.to_string(),
    }
}

/// Merges the `advised` CPU time limit into `time_line`, since both limits are displayed on one line.
fn merge_cpu_time_line(context: &SizingContext, time_line: AdviceLine, advised: Seconds, reason: String) -> AdviceLine {
    let requested = format!("cput {}", context.input.request.cpu_time.unwrap_or_default());
    let used = select_displayed_jobs(context).into_iter().filter_map(|job| job.used.cpu).max_by_key(|cpu| cpu.value);
    let used = used.map(|cpu| format_lower_bound(cpu.bound == Bound::AtLeast, Seconds(cpu.value.as_seconds() as u64)));
    match time_line.action {
        Action::Keep => AdviceLine {
            requested,
            used,
            action: Action::Raise,
            advised: format!("cput {advised}"),
            reason,
            ..time_line
        },
        _ => AdviceLine {
            requested: format!("{}, {requested}", time_line.requested),
            advised: format!("{}, cput {advised}", time_line.advised),
            reason: format!("{}; {reason}", time_line.reason),
            ..time_line
        },
    }
}

/// Returns `None` for the nodes of a one-node job, and the GPUs of a job that has none.
fn build_part_lines(context: &SizingContext, advised: &RequestPart, decision: &Decision) -> Option<AdviceLine> {
    let (current, jobs) = (context.get_part(), select_displayed_jobs(context));
    let ([requested, advised], used) = match decision.resource {
        SizedResource::Nodes if current.nodes.max(advised.nodes) > Some(1) => {
            ([current, advised].map(|part| part.nodes.map_or("any".to_owned(), |nodes| nodes.to_string())), None)
        }
        SizedResource::Gpus if current.gpus > 0 => {
            let busy = jobs
                .iter()
                .filter_map(|job| Some((job.used.compute_gpu_utilization()?, job)))
                .max_by(|a, b| a.0.total_cmp(&b.0));
            let used = busy.map(|(busy, job)| {
                let is_peak = job.used.gpus.iter().any(|gpu| gpu.utilization_is_peak);
                format!("{} {}", format_percent(busy), if is_peak { "at peak" } else { "busy" })
            });
            let format_gpus = |part: &RequestPart| match part.gpu_type.as_deref().or(context.bounds.gpu_model) {
                Some(model) => format!("{} {model}", part.gpus),
                None => part.gpus.to_string(),
            };
            ([current, advised].map(format_gpus), used)
        }
        SizedResource::Cpus => {
            let busy = jobs
                .iter()
                .filter_map(|job| Some((job.used.compute_busy_cores()?, job.used.cpu?.bound == Bound::AtLeast)));
            let used = busy.max_by(|a, b| a.0.total_cmp(&b.0)).and_then(|(busy, is_lower_bound)| match busy {
                ..0.05 => (!is_lower_bound).then(|| "<0.1 busy".to_owned()),
                _ => Some(format_lower_bound(is_lower_bound, format!("{busy:.1} busy"))),
            });
            ([current, advised].map(format_cpus), used)
        }
        SizedResource::Memory => {
            let peak = jobs.iter().filter_map(|job| job.used.memory).max_by_key(|memory| memory.peak.value);
            let used = peak.map(|memory| format_lower_bound(memory.peak.bound == Bound::AtLeast, memory.peak.value));
            ([current, advised].map(|part| format_memory(part, memory::get_current_total(context))), used)
        }
        SizedResource::Time | SizedResource::Nodes | SizedResource::Gpus => return None,
    };
    let part = (context.input.request.parts.len() > 1).then_some(context.part_index);
    Some(AdviceLine {
        resource: decision.resource,
        part_index: part,
        requested,
        used,
        action: decision.action,
        advised,
        reason: decision.reason.to_string(),
    })
}

fn format_cpus(part: &RequestPart) -> String {
    match (part.tasks, part.get_cpus_per_task()) {
        (2.., cpus_per_task) => format!("{} × {cpus_per_task}", part.tasks),
        _ => part.cpus.to_string(),
    }
}

fn format_memory(part: &RequestPart, default: Option<Bytes>) -> String {
    let (count, per_unit) = match part.memory {
        None => return format_default(default),
        Some(MemoryRequest::All) => return "all".to_owned(),
        Some(MemoryRequest::PerNode(per_unit)) => (part.nodes.unwrap_or(1), per_unit),
        Some(MemoryRequest::PerCpu(per_unit)) => (part.cpus, per_unit),
        Some(MemoryRequest::PerGpu(per_unit)) => (part.gpus, per_unit),
        Some(MemoryRequest::Total(total)) => (1, total),
    };
    if count == 1 { per_unit.to_string() } else { format!("{count} × {per_unit}") }
}
