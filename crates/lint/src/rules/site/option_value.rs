use jobsize_core::Text;
use jobsize_core::request::MemoryRequest;
use jobsize_core::site::{OptionRule, Policy};
use jobsize_script::Directive;

use super::{format_option_name, format_policy_name, get_policy};
use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "option-value",
    summary: "The site's policy does not allow this value",
    explanation: "A profile can list the values that an option may or may not have, the pieces that it must contain (such \
        as `%j` in a log name), or a pattern for its spelling.",
    example: None,
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let policy = get_policy(context);
    let build_diagnostic = |directive: &Directive| {
        let rule = policy.options.get(&directive.name);
        let requirement = rule
            .and_then(|rule| check_option_value(rule, directive.get_value_text()))
            .or_else(|| check_memory_step(context, policy, directive))?;
        let message = format!(
            "{} wants `{}` {requirement}",
            format_policy_name(context),
            format_option_name(context.script, &directive.name)
        );
        let diagnostic = RULE.build_error(directive.get_value_span().or(directive.span.clone()), message);
        Some(match rule.and_then(|rule| rule.help.as_ref()) {
            Some(help) => diagnostic.with_help(help.as_str()),
            None => diagnostic,
        })
    };
    context.script.directives.iter().filter(|directive| directive.is_effective).filter_map(build_diagnostic).collect()
}

/// Returns the requirement of `rule` that `value` violates, as a phrase that follows the option name.
fn check_option_value(rule: &OptionRule, value: &str) -> Option<String> {
    let join_quoted =
        |items: &[Text], separator| items.iter().map(|item| format!("`{item}`")).collect::<Vec<_>>().join(separator);
    if !rule.one_of.is_empty() && !rule.one_of.iter().any(|allowed| allowed == value) {
        Some(format!("to be {}, not `{value}`", join_quoted(&rule.one_of, " or ")))
    } else if value.split(',').any(|item| rule.none_of.iter().any(|forbidden| forbidden == item)) {
        Some(format!("not to be {}", join_quoted(&rule.none_of, " or ")))
    } else if !rule.contains.iter().all(|substring| value.contains(substring.as_str())) {
        Some(format!("to contain {}", join_quoted(&rule.contains, " and ")))
    } else {
        rule.pattern
            .as_ref()
            .filter(|pattern| !pattern.matches(value))
            .map(|_| format!("spelt otherwise than `{value}`"))
    }
}

fn check_memory_step(context: &Context, policy: &Policy, directive: &Directive) -> Option<String> {
    let step = policy.memory_per_cpu_step.filter(|_| directive.name == "mem-per-cpu")?;
    let MemoryRequest::PerCpu(memory_per_cpu) = context.script.request.parts.get(directive.part_index)?.memory? else {
        return None;
    };
    (memory_per_cpu.round_up(step) != memory_per_cpu).then(|| format!("to be a multiple of {step}"))
}
