use jobsize_core::request::MemoryRequest;
use jobsize_core::{Bytes, Dialect};
use jobsize_script::{Directive, Edit};

use super::{format_option_name, format_policy_name, get_policy};
use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "forbidden-option",
    summary: "The site's policy forbids this option",
    explanation: "A profile can forbid an option, or allow only those that it lists. Where `--mem` is forbidden, `--fix` \
        writes the same memory as `--mem-per-cpu`, rounded up, if the CPUs on each node are certain.",
    example: None,
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let policy = get_policy(context);
    let build_diagnostic = |directive: &Directive| {
        let message = format!(
            "{} does not allow `{}`",
            format_policy_name(context),
            format_option_name(context.script, &directive.name)
        );
        let diagnostic = RULE.build_error(directive.span.clone(), message);
        match (
            convert_to_mem_per_cpu(context, directive),
            policy.options.get(&directive.name).and_then(|rule| rule.help.as_ref()),
        ) {
            (Some(option), _) => {
                let fix = directive.span.clone().map(|span| Edit::replace(span, option.as_str()));
                diagnostic.with_help(format!("Write `{option}`.")).with_fix(fix)
            }
            (None, Some(help)) => diagnostic.with_help(help.as_str()),
            (None, None) => diagnostic.with_help("Remove it."),
        }
    };
    context
        .script
        .directives
        .iter()
        .filter(|d| d.is_effective && policy.is_forbidden(&d.name))
        .map(build_diagnostic)
        .collect()
}

/// Returns the `--mem-per-cpu` option that allocates at least as much memory as the `--mem` in `directive`.
fn convert_to_mem_per_cpu(context: &Context, directive: &Directive) -> Option<String> {
    let (policy, request) = (get_policy(context), &context.script.request);
    let is_applicable =
        directive.name == "mem" && request.dialect == Dialect::Slurm && !policy.is_forbidden("mem-per-cpu");
    let part = request
        .parts
        .get(directive.part_index)
        .filter(|_| is_applicable && !request.exclusive && !context.is_rejected())?;
    let (MemoryRequest::PerNode(memory), nodes) = (part.memory?, part.nodes?) else { return None };
    let is_only_mem_option =
        context.script.directives.iter().filter(|d| d.name == "mem").count() == 1 && request.parts.len() == 1;
    let is_evenly_distributed = nodes == 1 || part.tasks == nodes || context.script.get_directive("ntasks").is_none();
    let memory_per_cpu =
        (memory / part.cpus.checked_div(nodes)?).round_up(policy.memory_per_cpu_step.unwrap_or(Bytes::MIB));
    (is_only_mem_option && is_evenly_distributed)
        .then(|| format!("--mem-per-cpu={}", memory_per_cpu.format_for_dialect(Dialect::Slurm)))
}
