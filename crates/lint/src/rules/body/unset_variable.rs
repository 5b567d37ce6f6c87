use jobsize_core::text::format_list;
use jobsize_core::{Dialect, Severity};

use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "unset-variable",
    summary: "A variable that nothing sets",
    explanation: "A PBS job sees only the variables that `-v` names, and so does a Slurm job with an `--export` list \
        that lacks `ALL`. Only lower-case names are checked, since profiles and modules set upper-case \
        ones, and none in a script that uses `-V`, `source` or `eval`. With no `-v` at all it is \
        reported only with `--pedantic`, since variables are often given at submission.",
    example: Some((
        "#PBS -v steps=10\ncd \"$PBS_O_WORKDIR\"\n./run \"$steps\" \"$input\"",
        "#PBS -v steps=10,input=a.dat\ncd \"$PBS_O_WORKDIR\"\n./run \"$steps\" \"$input\"",
    )),
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let (script, body) = (context.script, context.script.get_body());
    let option = script.dialect.syntax().export_option;
    let inherits_environment = match script.dialect {
        Dialect::Slurm => {
            script.get_value("export").is_none_or(|list| list.split(',').any(|item| item.eq_ignore_ascii_case("all")))
        }
        Dialect::Pbs | Dialect::Torque => script.get_directive("-V").is_some(),
    };
    let has_dynamic_assignments = body.filter_by_program(&["source", ".", "let"]).next().is_some()
        || body.contains_text("eval ")
        || body.contains_text("printf -v");
    if inherits_environment || has_dynamic_assignments || script.get_line_at(0).text.contains("csh") {
        return Vec::new();
    }
    let exported = script.list_exported_variables();
    let guarded_names =
        body.expansions.iter().filter(|expansion| expansion.is_guarded).map(|expansion| &expansion.name);
    let mut defined_names: std::collections::HashSet<&String> = exported
        .iter()
        .map(|(name, _)| name)
        .chain(body.assignments.iter().map(|assignment| &assignment.name))
        .chain(guarded_names)
        .collect();
    let unset_expansions: Vec<_> = body
        .expansions
        .iter()
        .filter(|expansion| {
            expansion.name.starts_with(|c: char| c.is_ascii_lowercase()) && defined_names.insert(&expansion.name)
        })
        .collect();
    let Some(first_unset) = unset_expansions.first() else { return Vec::new() };
    let names = format_list(unset_expansions.iter().map(|expansion| format!("`${}`", expansion.name)), 4);
    let severity = if exported.is_empty() { Severity::Note } else { Severity::Warning };
    let diagnostic = RULE.build_diagnostic(
        severity,
        first_unset.span.clone(),
        format!("neither the script nor `{option}` sets {names}"),
    );
    let help = format!("Set it in the script, or submit with `{option} {}=VALUE`.", first_unset.name);
    vec![diagnostic.with_help(help).with_optional(exported.is_empty())]
}
