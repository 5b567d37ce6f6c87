use jobsize_script::{Edit, ParseErrorKind};

use super::root_cause::report_errors_of_kind;
use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "missing-shebang",
    summary: "No `#!` line at the very top",
    explanation: "sbatch wants the first two bytes of a script to be `#!`. `--fix` moves a `#!` line up past blank \
        lines and comments. It does not guess the interpreter of a script that has none.",
    example: None,
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let script = context.script;
    let mut header = script.lines().take_while(|line| line.start < script.header_end());
    let shebang = header.find(|line| {
        line.text.trim_ascii_start().strip_prefix("#!").is_some_and(|rest| rest.trim_start().starts_with('/'))
    });
    report_errors_of_kind(&RULE, context, ParseErrorKind::MissingShebang, |_, diagnostic| {
        let Some(line) = shebang else { return diagnostic.with_help("Make `#!/bin/bash` the first line.") };
        let (start, bytes) = (line.start + line.get_indent_width(), script.bytes());
        let preceding_bytes = if bytes[..start].trim_ascii().is_empty() { &[] } else { &bytes[..line.start] };
        let reordered_bytes = [bytes[start..line.next_start].trim_ascii_end(), b"\n", preceding_bytes].concat();
        diagnostic
            .with_help("Move the `#!` line to the very top.")
            .with_fix([Edit::replace(0..line.next_start, reordered_bytes)])
    })
}
