use std::collections::HashSet;

use jobsize_script::Directive;

use super::{format_option_name, format_policy_name, get_policy};
use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "single-use",
    summary: "The site's policy allows each option once",
    explanation: "The scheduler takes one of the values and drops the others in silence, so a reader can mistake what was \
        asked.",
    example: None,
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    if !get_policy(context).forbid_duplicates {
        return Vec::new();
    }
    let mut visited = HashSet::new();
    let duplicates =
        context.script.directives.iter().filter(|d| d.span.is_some() && !visited.insert((d.part_index, &d.name)));
    let build_diagnostic = |directive: &Directive| {
        let message = format!(
            "{} allows `{}` only once",
            format_policy_name(context),
            format_option_name(context.script, &directive.name)
        );
        RULE.build_error(directive.span.clone(), message).with_help("Keep the one that you mean.")
    };
    duplicates.map(build_diagnostic).collect()
}
