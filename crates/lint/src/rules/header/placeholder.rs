use jobsize_core::Severity;
use jobsize_script::Line;

use super::root_cause::{RootCause, filter_errors_by_cause, find_placeholder, list_directive_lines};
use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "placeholder",
    summary: "Template text that was never filled in",
    explanation: "Text such as `<account>`, `[budget code]`, `{{mem}}` or `YOUR_EMAIL` comes from a guide or a \
        template. It is an error where the scheduler refuses the line, and otherwise a warning.",
    example: Some(("#SBATCH --account=<project>", "#SBATCH --account=chem042")),
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let script = context.script;
    let errors = filter_errors_by_cause(context, RootCause::Placeholder);
    let error_line_offsets: Vec<usize> =
        errors.iter().filter_map(|error| Some(script.get_line_at(error.span.as_ref()?.start).start)).collect();
    let build_diagnostic = |line: Line| {
        let span = find_placeholder(&line)?;
        let severity = if error_line_offsets.contains(&line.start) { Severity::Error } else { Severity::Warning };
        let message = format!("`{}` looks like a placeholder", &script.text()[span.clone()]);
        Some(RULE.build_diagnostic(severity, span, message).with_help("Put your own value in its place."))
    };
    list_directive_lines(script).filter_map(build_diagnostic).collect()
}
