use jobsize_core::site::LimitViolation;

use super::{find_resource_span, format_policy_name, get_policy};
use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "needs-review",
    summary: "The request needs someone's approval",
    explanation: "A profile can name sizes past which a request should be reviewed, such as a second GPU. Once it is \
        approved, silence the rule in the script.",
    example: None,
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let policy = get_policy(context);
    let build_diagnostic = |violation: &LimitViolation| {
        let (requested, limit) =
            (violation.resource.format_amount(violation.requested), violation.resource.format_amount(violation.limit));
        let message =
            format!("the job asks for {requested}, and {} wants a review past {limit}", format_policy_name(context));
        let reviewer = policy.reviewer.as_deref().unwrap_or("the site's support");
        RULE.build_warning(find_resource_span(context.script, violation.resource), message)
            .with_help(format!("Show {reviewer} the measurements first."))
    };
    policy
        .review
        .find_violations(&context.site.normalize_request(&context.script.request).compute_totals(), "")
        .iter()
        .map(build_diagnostic)
        .collect()
}
