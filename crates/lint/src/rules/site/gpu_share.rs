use jobsize_core::Severity;
use jobsize_core::site::Resource;
use jobsize_core::text::format_count;

use super::{compute_placement, find_resource_span};
use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "gpu-share",
    summary: "The job takes more of a node than its GPUs' share",
    explanation: "A node's CPUs and memory are there to feed its GPUs. A job that takes more than its GPUs' share leaves \
        the others with too little to run. It is a warning when at least one GPU is left so, and otherwise a \
        note.",
    example: None,
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    check_gpu_share(context).into_iter().collect()
}

fn check_gpu_share(context: &Context) -> Option<Diagnostic> {
    let request = context.site.normalize_request(&context.script.request);
    let part = request.parts.iter().find(|part| part.gpus > 0)?;
    let placement = compute_placement(context).filter(|placement| placement.is_possible())?;
    let share = context.site.compute_gpu_share(&request)?;
    let (cpus, memory) =
        (share.cpus.saturating_mul(part.gpus), share.memory.map(|memory_per_gpu| memory_per_gpu * part.gpus));
    let excess_memory = part.compute_total_memory().zip(memory).filter(|(requested, share)| requested > share);
    let (resource, requested, allowed) = match excess_memory {
        _ if part.cpus > cpus => (Resource::Cpus, format_count(part.cpus, "CPU"), format_count(cpus, "CPU")),
        Some((requested, share)) => (Resource::Memory, requested.to_string(), share.to_string()),
        None if share.stranded_gpus > 0 && request.exclusive => {
            (Resource::Cpus, "whole nodes".to_owned(), format_count(cpus, "CPU"))
        }
        None if share.stranded_gpus > 0 => {
            (Resource::Memory, placement.granted.mem_bytes?.to_string(), memory?.to_string())
        }
        None => return None,
    };
    let mut message = format!(
        "the job takes {requested}, and the share of {} on {} is {allowed}",
        format_count(part.gpus, "GPU"),
        share.node.name
    );
    if share.stranded_gpus > 0 {
        message += &format!(", so it strands {}", format_count(share.stranded_gpus, "other GPU"));
    }
    let severity = if share.stranded_gpus > 0 { Severity::Warning } else { Severity::Note };
    let help = format!("Ask for at most {allowed}, unless runs show that it needs more.");
    Some(RULE.build_diagnostic(severity, find_resource_span(context.script, resource), message).with_help(help))
}
