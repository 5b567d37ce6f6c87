use jobsize_script::body::Command;

use super::predicates::list_work_commands;
use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "missing-wait",
    summary: "Work in the background that the job does not wait for",
    explanation: "The job ends with its script, and the scheduler then kills what still runs. A script that goes on \
        with other work, sleeps or waits is passed over.",
    example: Some(("./align a &\n./align b &", "./align a &\n./align b &\nwait")),
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let body = context.script.get_body();
    let last = list_work_commands(context.script).next_back().filter(|command| command.is_background);
    // A function's commands run where it is called, which is unknown here.
    let may_wait = ["wait", "sleep", "fg"].iter().any(|word| body.uses_variable(word)) || body.contains_text("()");
    let build_diagnostic = |command: &Command| {
        let message = format!("the job ends at once, which kills `{}` in the background", command.get_program());
        RULE.build_warning(command.span.clone(), message).with_help("Add the line `wait` after it.")
    };
    last.filter(|_| !may_wait).map(build_diagnostic).into_iter().collect()
}
