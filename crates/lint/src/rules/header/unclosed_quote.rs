use jobsize_script::ParseErrorKind;

use super::root_cause::report_errors_of_kind;
use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "unclosed-quote",
    summary: "A quote that is never closed",
    explanation: "Quotes must close on the line of the directive. An apostrophe counts as a quote.",
    example: Some(("#SBATCH --job-name=Ada's", "#SBATCH --job-name=\"Ada's\"")),
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    report_errors_of_kind(&RULE, context, ParseErrorKind::UnclosedQuote, |_, diagnostic| {
        diagnostic.with_help("Close it, or take it out.")
    })
}
