use jobsize_core::site::LimitViolation;

use super::{compute_placement, find_resource_span};
use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "queue-limit",
    summary: "The request is outside the limits of its queue",
    explanation: "The limits of the queue, the QOS, the account and the site all count. A job that names no queue is \
        followed through the routing queues, and the message names the queue that comes closest.",
    example: None,
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let mut violations = compute_placement(context).map(|placement| placement.violations).unwrap_or_default();
    violations.sort_by_key(|violation| (violation.resource, violation.limit));
    violations.dedup_by_key(|violation| violation.resource);
    let build_diagnostic = |violation: &LimitViolation| {
        let limit = violation.resource.format_amount(violation.limit);
        let help = format!("Ask for at {} {limit}.", if violation.is_above_limit() { "most" } else { "least" });
        RULE.build_error(find_resource_span(context.script, violation.resource), violation.to_string()).with_help(help)
    };
    violations.iter().map(build_diagnostic).collect()
}
