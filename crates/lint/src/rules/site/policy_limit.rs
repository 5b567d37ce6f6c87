use jobsize_core::request::MemoryRequest;
use jobsize_core::site::{LimitViolation, Resource};

use super::{find_resource_span, format_policy_name, get_policy};
use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "policy-limit",
    summary: "The request is outside the limits of the site's policy",
    explanation: "The limits are on the job's totals: memory is the CPUs times the memory for each CPU. The scheduler \
        itself may accept the job.",
    example: None,
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let request = context.site.normalize_request(&context.script.request);
    let build_diagnostic = |violation: &LimitViolation| {
        let diagnostic =
            RULE.build_error(find_resource_span(context.script, violation.resource), violation.to_string());
        match (&request.parts[..], violation.resource) {
            ([part], Resource::Memory) => match part.memory {
                Some(MemoryRequest::PerCpu(memory_per_cpu)) => {
                    diagnostic.with_help(format!("The total is {} CPUs times {memory_per_cpu}.", part.cpus))
                }
                _ => diagnostic,
            },
            _ => diagnostic,
        }
    };
    get_policy(context)
        .limits
        .find_violations(&request.compute_totals(), format_policy_name(context))
        .iter()
        .map(build_diagnostic)
        .collect()
}
