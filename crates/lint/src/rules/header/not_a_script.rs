use jobsize_script::ParseErrorKind;

use super::root_cause::report_errors_of_kind;
use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "not-a-script",
    summary: "An empty or binary file",
    explanation: "sbatch refuses a file that is empty or holds a NUL byte. A script saved as UTF-16 is full of NUL \
        bytes.",
    example: None,
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    report_errors_of_kind(&RULE, context, ParseErrorKind::NotAScript, |_, diagnostic| match context.script.bytes() {
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => diagnostic.with_help("It looks like UTF-16. Save it as UTF-8."),
        _ => diagnostic,
    })
}
