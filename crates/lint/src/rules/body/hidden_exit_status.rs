use super::predicates::{is_strict_shell, list_work_commands};
use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "hidden-exit-status",
    summary: "A last command that hides a failure",
    explanation: "A job's state comes from its last command. If that is `echo` or `rm`, a crashed run is recorded as \
        a success, and its low usage looks like waste. Scripts with `set -e`, a trap, `||` or `$?` are \
        passed over. Only with `--pedantic`.",
    example: Some(("./simulate\necho done", "set -e\n./simulate\necho done")),
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let script = context.script;
    let last_command = script.get_body().commands.iter().rfind(|command| !command.is_nested);
    let Some((last_command, main_command)) =
        last_command.zip(list_work_commands(script).rfind(|command| !command.is_nested && !command.is_background))
    else {
        return Vec::new();
    };
    // A bare `exit` propagates the last exit status.
    let propagates_status = last_command.get_program() == "exit" && last_command.words.len() == 1
        || matches!(last_command.get_program(), "wait" | "source" | ".");
    let is_final = list_work_commands(script).all(|command| command.span.start < last_command.span.end);
    if !last_command.is_utility()
        || last_command.pipeline_id == main_command.pipeline_id
        || propagates_status
        || !is_final
        || is_strict_shell(script)
    {
        return Vec::new();
    }
    let message = format!(
        "the job ends with `{}`, so it counts as a success even if the work before it fails",
        last_command.get_program()
    );
    let help = if script.get_line_at(0).text.contains("csh") {
        "Add `-e` to the `#!` line."
    } else {
        "Put `set -e` below the directives."
    };
    vec![RULE.build_note(last_command.words[0].span.clone(), message).with_help(help).with_optional(true)]
}
