use jobsize_core::{Bytes, Severity};

use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "heap-size",
    summary: "A heap or buffer that leaves no room",
    explanation: "A program that is told it may use more memory than the job has is killed when it tries. The Java \
        runtime needs about a tenth more than its heap. Heaps of one pipe, or in the background, add up; \
        those of commands that run in turn do not.",
    example: Some(("#SBATCH --mem=8G\njava -Xmx16g -jar tool.jar", "#SBATCH --mem=20G\njava -Xmx16g -jar tool.jar")),
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let script = context.script;
    let [part] = &script.request.parts[..] else { return Vec::new() };
    let nodes = part.nodes.unwrap_or(1).max(1);
    // With no node count, there may be one task per node, or the total memory may be on one node.
    let tasks = if part.nodes.is_some() { part.tasks.div_ceil(nodes) } else { 1 };
    let memory = part
        .compute_total_memory()
        .filter(|_| !script.request.exclusive || script.get_directive("mem").is_some())
        .map(|total| total / nodes);
    let Some(((required_memory, largest_reservation), memory)) =
        script.get_body().compute_min_memory(part.get_cpus_per_task(), tasks).zip(memory)
    else {
        return Vec::new();
    };
    let concurrency_suffix = if required_memory > largest_reservation.bytes { " with what runs beside it" } else { "" };
    let per_node_suffix = if nodes > 1 { " on each node" } else { "" };
    let message = format!(
        "`{}` may take {required_memory}{concurrency_suffix}, and the job has {memory}{per_node_suffix}",
        largest_reservation.display_text
    );
    let severity = match required_memory {
        _ if required_memory > memory => Severity::Warning,
        _ if required_memory > memory.times(0.92) && !largest_reservation.is_limit => Severity::Note,
        _ => return Vec::new(),
    };
    let recommended_memory = required_memory.times(1.15).round_up(Bytes::GIB);
    vec![
        RULE.build_diagnostic(severity, largest_reservation.span.clone(), message)
            .with_help(format!("Lower it, or ask for {recommended_memory}: the program needs room beside it.")),
    ]
}
