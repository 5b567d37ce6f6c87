use jobsize_script::{Directive, ParseErrorKind};

use super::root_cause::report_errors_of_kind;
use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "missing-value",
    summary: "An option without its value",
    explanation: "sbatch joins all directives into one list, so an option with no value takes the option on the next \
        line for its value, and that option is lost.",
    example: Some(("#SBATCH --job-name\n#SBATCH --mem=4G", "#SBATCH --job-name=fit\n#SBATCH --mem=4G")),
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let check_consumed_option = |directive: &Directive| {
        let (span, value) = (directive.raw_name.get_span()?, directive.get_value_span()?);
        let is_option =
            directive.get_value_text().strip_prefix('-')?.starts_with(|c: char| c == '-' || c.is_alphabetic());
        let message =
            format!("`{}` has no value, so it swallows `{}`", directive.raw_name.text, directive.get_value_text());
        (is_option && context.script.get_line_at(span.start).next_start <= value.start)
            .then(|| RULE.build_error(span, message))
    };
    let mut reported = report_errors_of_kind(&RULE, context, ParseErrorKind::MissingValue, |_, reported| reported);
    reported.extend(context.script.directives.iter().filter_map(check_consumed_option));
    reported.into_iter().map(|reported| reported.with_help("Give it a value, or remove it.")).collect()
}
