//! The summary that the recorder writes to the job's log.

use std::fmt::Display;

use jobsize_core::job::Caveat;
use jobsize_core::text::escape_control_characters;
use jobsize_core::usage::{Bound, GpuUsage};
use jobsize_core::{Job, State};

const MAX_LISTED_GPU_COUNT: usize = 8;

/// Formats the summary of `job`. `run` is the argument for `jobsize report`, if the recording was saved.
pub fn format_summary(job: &Job, run: Option<&str>) -> String {
    let (used, requested) = (&job.used, job.requested);
    let mut summary = format!(
        "jobsize: {} ({}) {}\n",
        escape_control_characters(&job.id),
        escape_control_characters(&job.name),
        describe_outcome(job)
    );
    let mut append_row = |label: &str, value: String| summary += &format!("  {label:<8}{value}\n");
    if let Some(elapsed) = used.elapsed {
        append_row("time", format!("{elapsed}{}", format_total_suffix(requested.seconds)));
    }
    if let Some((busy, cpu)) = used.compute_busy_cores().zip(used.cpu) {
        append_row(
            "CPUs",
            format!("{}{busy:.1} busy{}", format_bound_prefix(cpu.bound), format_total_suffix(requested.cpus)),
        );
    }
    if let Some(memory) = used.memory {
        let (limit, node_suffix) = match job.series.as_ref().map(|series| &series.nodes[..]).unwrap_or_default() {
            [first, rest @ ..] if !rest.is_empty() => {
                let limit =
                    first.memory_limit.filter(|_| rest.iter().all(|node| node.memory_limit == first.memory_limit));
                (limit, format!(", on the fullest of {} nodes", rest.len() + 1))
            }
            nodes => (nodes.first().and_then(|node| node.memory_limit).or(requested.mem_bytes), String::new()),
        };
        append_row(
            "memory",
            format!(
                "{}{} peak{}{node_suffix}",
                format_bound_prefix(memory.peak.bound),
                memory.max_per_node,
                format_total_suffix(limit)
            ),
        );
    }
    match used.compute_gpu_utilization().filter(|_| used.gpus.len() > MAX_LISTED_GPU_COUNT) {
        Some(busy) => append_row("GPUs", format!("{}, on average {:.0}% busy", used.gpus.len(), busy * 100.0)),
        None => used
            .gpus
            .iter()
            .take(MAX_LISTED_GPU_COUNT)
            .enumerate()
            .for_each(|(index, gpu_usage)| append_row(&format!("GPU {index}"), format_gpu_usage(gpu_usage))),
    }
    if job.has_caveat(Caveat::Untracked) {
        append_row("nodes", "some were not recorded".into());
    }
    if let Some(run) = run.and_then(|run| shlex::try_quote(run).ok()) {
        append_row("more", format!("jobsize report {}", escape_control_characters(&run)));
    }
    summary
}

fn describe_outcome(job: &Job) -> String {
    match (job.state, job.exit_code, job.signal) {
        (State::Timeout, ..) => "ran out of time".into(),
        (State::OutOfMemory, ..) => "ran out of memory".into(),
        (State::Cancelled, ..) => "was cancelled".into(),
        (State::Completed, Some(_), _) => "completed".into(),
        (State::Failed, Some(code), _) => format!("failed with exit status {code}"),
        (State::Failed, _, Some(signal)) => format!("was killed by signal {signal}"),
        _ => "ended".into(),
    }
}

fn format_gpu_usage(gpu_usage: &GpuUsage) -> String {
    let utilization = gpu_usage.utilization.map(|utilization| format!("{:.0}% busy", utilization * 100.0));
    let memory =
        gpu_usage.mem_bytes.map(|peak| format!("{peak} peak{}", format_total_suffix(gpu_usage.mem_total_bytes)));
    let model = gpu_usage.model.as_ref().map(|model| escape_control_characters(model).into_owned());
    [utilization, memory, model].into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn format_bound_prefix(bound: Bound) -> &'static str {
    match bound {
        Bound::Exact => "",
        Bound::AtLeast => "at least ",
        Bound::AtMost => "at most ",
    }
}

fn format_total_suffix(total: Option<impl Display>) -> String {
    total.map(|total| format!(" of {total}")).unwrap_or_default()
}
