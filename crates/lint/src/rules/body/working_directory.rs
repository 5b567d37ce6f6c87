use jobsize_core::{Dialect, Severity};

use super::predicates::list_work_commands;
use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "working-directory",
    summary: "A PBS job that stays in the home directory",
    explanation: "A PBS or Torque job starts in the home directory, not where it was submitted. Scripts with any `cd`, \
        with `-l wd` or with Torque's `-d` or `-w` are passed over. It is a warning when a command names a \
        path such as `./run`, and otherwise a note.",
    example: Some(("#PBS -l walltime=01:00:00\n./run", "#PBS -l walltime=01:00:00\ncd \"$PBS_O_WORKDIR\"\n./run")),
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let (script, body) = (context.script, context.script.get_body());
    let changes_directory =
        body.uses_variable("PBS_O_WORKDIR") || body.filter_by_program(&["cd", "pushd", "source", "."]).next().is_some();
    let starts_in_home = match script.dialect {
        Dialect::Slurm => false,
        Dialect::Pbs | Dialect::Torque => true,
    };
    if !starts_in_home || changes_directory || script.get_directive("wd").or(script.get_directive("chdir")).is_some() {
        return Vec::new();
    }
    let iter_resolved_words =
        || list_work_commands(script).flat_map(|command| &command.words).filter(|word| word.is_resolved);
    let explicit_path = iter_resolved_words().find(|word| word.text.starts_with("./") || word.text.starts_with("../"));
    let is_file = |text: &str| {
        text.starts_with(char::is_alphabetic) && text.contains('.') && !text.contains([' ', ':', '=', '('])
    };
    let probable_path = iter_resolved_words().skip(1).find(|word| is_file(&word.text));
    let relative_path =
        explicit_path.map(|word| (word, Severity::Warning)).or(probable_path.map(|word| (word, Severity::Note)));
    let diagnostic = relative_path.map(|(word, severity)| {
        let message = format!("the job starts in your home directory, so `{}` is looked for there", word.text);
        RULE.build_diagnostic(severity, word.span.clone(), message).with_help("Put `cd \"$PBS_O_WORKDIR\"` before it.")
    });
    diagnostic.into_iter().collect()
}
