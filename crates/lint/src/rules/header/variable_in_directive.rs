use jobsize_core::Dialect;
use jobsize_script::{Directive, Span};

use super::root_cause::{RootCause, filter_errors_by_cause, find_placeholder};
use crate::suggest::find_closest_name;
use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "variable-in-directive",
    summary: "A variable or `~` in a directive",
    explanation: "No shell reads the directives, so `$HOME`, `$(date)` and `~` stay as they are written. Torque does \
        expand variables in paths, so there only a misspelt one is reported.",
    example: Some(("#SBATCH --output=$HOME/run-$SLURM_JOB_ID.log", "#SBATCH --output=run-%j.log")),
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let script = context.script;
    let errors = filter_errors_by_cause(context, RootCause::Variable);
    let get_line_offset = |span: &Option<Span>| span.as_ref().map(|span| script.get_line_at(span.start).start);
    let error_line_offsets: Vec<_> = errors.iter().map(|error| get_line_offset(&error.span)).collect();
    let error_diagnostics = errors.iter().map(|error| {
        RULE.build_error(
            error.span.clone(),
            format!("`{}` is not expanded in a directive, so it is refused", error.word),
        )
        .with_help(COMMAND_LINE_HELP)
    });
    let accepted_directives =
        script.directives.iter().filter(|d| d.is_effective && !error_line_offsets.contains(&get_line_offset(&d.span)));
    let accepted_directives = accepted_directives
        .filter(|d| d.span.as_ref().is_some_and(|span| find_placeholder(&script.get_line_at(span.start)).is_none()));
    // With no site and no syntax that only PBS has, the script may be for Torque.
    let may_be_torque = script.dialect == Dialect::Pbs
        && context.site.dialect.is_none()
        && ["select", "ncpus", "array"].iter().all(|name| script.get_directive(name).is_none());
    let warnings = accepted_directives.filter_map(|directive| {
        let is_optional = may_be_torque && directive.get_value_text().contains("PBS_JOBID");
        Some(check_unexpanded_value(directive, script.dialect)?.with_optional(is_optional))
    });
    error_diagnostics.chain(warnings).collect()
}

const COMMAND_LINE_HELP: &str =
    "Write the value out, or give this option on the command line, where the shell expands it.";

fn check_unexpanded_value(directive: &Directive, dialect: Dialect) -> Option<Diagnostic> {
    let (text, is_log) = (directive.get_value_text(), matches!(&*directive.name, "output" | "error"));
    let is_path = is_log || matches!(&*directive.name, "chdir" | "input");
    if is_path && dialect == Dialect::Torque {
        return check_torque_path(directive);
    }
    if !(text.contains(['$', '`']) || is_path && text.starts_with('~')) {
        return None;
    }
    let help = match dialect {
        Dialect::Slurm if is_log => {
            "Write the path out; %j is the job id, %x its name, %u the user, %a the array index."
        }
        _ => COMMAND_LINE_HELP,
    };
    Some(
        RULE.build_warning(
            directive.get_value_span(),
            format!("`{text}` is not expanded in a directive, and is used as written"),
        )
        .with_help(help),
    )
}

fn check_torque_path(directive: &Directive) -> Option<Diagnostic> {
    const VARIABLES: [&str; 8] = [
        "PBS_JOBID",
        "PBS_JOBNAME",
        "PBS_ARRAYID",
        "PBS_QUEUE",
        "PBS_O_WORKDIR",
        "PBS_O_HOME",
        "PBS_O_HOST",
        "PBS_O_LOGNAME",
    ];
    let mut names =
        directive.get_value_text().split('$').skip(1).filter_map(|rest| {
            rest.trim_start_matches('{').split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next()
        });
    names.find_map(|name| {
        let expected = find_closest_name(name, VARIABLES).filter(|_| !VARIABLES.contains(&name))?;
        let diagnostic = RULE.build_warning(directive.get_value_span(), format!("Torque does not set `${name}`"));
        Some(diagnostic.with_help(format!("Write `${{{expected}}}`.")))
    })
}
