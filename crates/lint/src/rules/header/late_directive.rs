use jobsize_core::Severity;
use jobsize_script::{Edit, Line, Script};

use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "late-directive",
    summary: "A directive after the first command",
    explanation: "The scheduler stops reading directives at the first line that is neither blank nor a comment, even \
        `set -e` or `X=1`, and drops the rest without a word. Directives inside a here-document are left \
        alone. `--fix` moves the directives up if only set-up commands come before them and they clash \
        with nothing.",
    example: Some(("set -e\n#SBATCH --mem=8G", "#SBATCH --mem=8G\nset -e")),
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let script = context.script;
    let prefix = script.dialect.syntax().directive_prefix;
    let is_late = |line: &Line| {
        let options = line.text.trim_ascii_start().strip_prefix(prefix).map(str::trim_ascii_start);
        line.start > script.header_end()
            && options.is_some_and(|options| options.starts_with('-') || options == "hetjob")
            && script.get_body().is_comment(line.start + line.get_indent_width())
    };
    let late_lines: Vec<Line> = script.lines().filter(is_late).collect();
    let (Some(first), Some(last)) = (late_lines.first(), late_lines.last()) else { return Vec::new() };
    if script.text().starts_with('\u{feff}') {
        return Vec::new();
    }
    let command_line_number = script.text()[..script.header_end()].matches('\n').count() + 1;
    let subject = match late_lines.len() - 1 {
        0 => "this directive is".to_owned(),
        extra_count => format!("this directive and {extra_count} more are"),
    };
    // In another language, these lines may be inside a string literal.
    let is_shell = script.get_body().is_shell;
    let severity = if is_shell { Severity::Error } else { Severity::Warning };
    let diagnostic = RULE.build_diagnostic(
        severity,
        first.get_span(),
        format!("{subject} ignored: reading stopped at the command on line {command_line_number}"),
    );

    let lines: Vec<&[u8]> = late_lines.iter().map(|line| script.bytes()[line.get_span()].trim_ascii_start()).collect();
    let insertion = script.build_insertion(script.request.parts.len() - 1, &lines.join(&b'\n'));
    let edits: Vec<Edit> =
        late_lines.iter().map(|line| Edit::delete(line.get_full_span())).chain([insertion]).collect();
    let mut preceding_commands = script.get_body().commands.iter().filter(|command| command.span.start < last.start);
    let has_only_setup_commands =
        preceding_commands.all(|command| command.is_utility() && !command.is_nested && command.get_program() != "exit");
    let count_conflicts =
        |script: &Script| script.errors.len() + script.directives.iter().filter(|d| !d.is_effective).count();
    let is_fix_safe = is_shell
        && has_only_setup_commands
        && count_conflicts(&script.with_edits(edits.clone())) <= count_conflicts(script);
    vec![
        diagnostic
            .with_help(format!("Put every {prefix} line above line {command_line_number}."))
            .with_fix(edits.into_iter().filter(|_| is_fix_safe)),
    ]
}
