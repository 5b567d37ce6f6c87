use jobsize_core::Dialect;
use jobsize_script::{Directive, Edit, ParseError, Script};

use super::root_cause::{RootCause, filter_errors_by_cause, find_comment_start};
use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "trailing-comment",
    summary: "A comment after a directive",
    explanation: "The qsub of OpenPBS refuses a comment at the end of a directive; `--fix` moves it to a line of its \
        own. sbatch allows one, and starts it at any `#`, even in the middle of a name.",
    example: Some(("#PBS -l walltime=01:00:00 # an hour", "# an hour\n#PBS -l walltime=01:00:00")),
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let script = context.script;
    match script.dialect {
        Dialect::Slurm => {
            return script.directives.iter().filter_map(|directive| check_truncated_value(script, directive)).collect();
        }
        Dialect::Pbs | Dialect::Torque => {}
    }
    let build_diagnostic = |error: &ParseError| {
        let line = script.get_line_at(error.span.as_ref()?.start);
        let comment = line.start + find_comment_start(&line)?..line.get_span().end;
        let bytes = script.bytes();
        let escape_prefix: &[u8] = if bytes[comment.clone()].starts_with(b"#PBS") { b"#" } else { b"" };
        let lines =
            [escape_prefix, &bytes[comment.clone()], b"\n", bytes[line.start..comment.start].trim_ascii_end()].concat();
        let diagnostic = RULE.build_error(comment, "qsub refuses a comment at the end of a directive");
        Some(diagnostic.with_help("Put it on a line of its own.").with_fix([Edit::replace(line.get_span(), lines)]))
    };
    filter_errors_by_cause(context, RootCause::TrailingComment).into_iter().filter_map(build_diagnostic).collect()
}

fn check_truncated_value(script: &Script, directive: &Directive) -> Option<Diagnostic> {
    let end = directive.span.as_ref()?.end;
    let is_name = matches!(&*directive.name, "job-name" | "output" | "error" | "comment" | "chdir");
    let is_truncated = script.text()[end..].strip_prefix('#')?.starts_with(|c: char| c.is_alphanumeric());
    let message = format!("`#` starts a comment here, so sbatch reads only `{}`", directive.format_option());
    (is_name && is_truncated).then(|| RULE.build_warning(end..end + 1, message).with_help("Put the value in quotes."))
}
