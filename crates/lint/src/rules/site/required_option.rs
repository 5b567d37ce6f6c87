use jobsize_core::Text;
use jobsize_core::site::OptionRule;

use super::{format_option_name, format_policy_name, get_policy};
use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "required-option",
    summary: "The site's policy wants this option stated",
    explanation: "A profile can require options, such as the account or the time limit, so that no job runs on a default.",
    example: None,
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let policy = get_policy(context);
    // The diagnostic for a forbidden `--mem` already suggests `--mem-per-cpu`.
    let is_already_reported = |name: &Text| {
        name == "mem-per-cpu" && context.script.get_directive("mem").is_some() && policy.is_forbidden("mem")
    };
    let build_diagnostic = |(name, rule): (&Text, &OptionRule)| {
        let option = format_option_name(context.script, name);
        let help = match (rule.one_of.first(), &rule.help) {
            (Some(value), _) => format!("Add `{option}={value}`."),
            (None, Some(help)) => format!("Add it. {help}"),
            (None, None) => "Add it.".to_owned(),
        };
        RULE.build_error(None, format!("{} requires `{option}`", format_policy_name(context))).with_help(help)
    };
    let missing_options =
        policy.options.iter().filter(|(name, rule)| rule.required && context.script.get_directive(name).is_none());
    missing_options.filter(|(name, _)| !is_already_reported(name)).map(build_diagnostic).collect()
}
