use jobsize_script::body::Command;

use super::predicates::list_work_commands;
use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "array-index",
    summary: "An array and its index variable disagree",
    explanation: "The tasks of an array differ only by the index, so a script that never reads it does the same work \
        each time. It is a note, since a program can read the variable itself. An index with no array is \
        reported only with `--pedantic`, since the range can be given at submission.",
    example: Some((
        "#SBATCH --array=1-9\n./fit \"part$SLURM_ARRAY_JOB_ID\"",
        "#SBATCH --array=1-9\n./fit \"part$SLURM_ARRAY_TASK_ID\"",
    )),
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let (script, body) = (context.script, context.script.get_body());
    let (index_variable, option) = (script.dialect.syntax().array_index_variable, script.dialect.syntax().array_option);
    let may_read_environment = |command: &Command| {
        ["python", "R", "julia", "matlab", "perl"].iter().any(|name| command.get_program().starts_with(name))
    };
    let diagnostic = match script.get_directive("array") {
        Some(array) => {
            // Tasks that run one at a time may each resume from the checkpoint of the last.
            let is_sequential = script
                .request
                .array
                .as_ref()
                .is_some_and(|array| array.tasks == 1 || array.max_concurrent_tasks == Some(1));
            let is_undecidable = is_sequential
                || body.has_indirect_commands()
                || list_work_commands(script).any(may_read_environment)
                || list_work_commands(script).next().is_none();
            let is_read = [index_variable, "SLURM_ARRAY_TASK_ID", "PBS_ARRAY_INDEX", "PBS_ARRAYID"]
                .iter()
                .any(|name| body.uses_variable(name));
            let message = format!("the script never reads `${index_variable}`, so every task may do the same work");
            (!is_undecidable && !is_read)
                .then(|| RULE.build_note(array.span.clone(), message).with_help("Use it to choose each task's input."))
        }
        None if body.assignments.iter().any(|assignment| assignment.name == index_variable) => None,
        None => {
            let mut uses = body.expansions.iter().filter(|expansion| expansion.name == index_variable);
            let first_use = uses.clone().next().filter(|_| uses.all(|expansion| !expansion.is_guarded));
            let message = format!("`${index_variable}` is empty unless the job is an array");
            first_use.map(|expansion| {
                RULE.build_note(expansion.span.clone(), message)
                    .with_help(format!("Add `{option}`, here or when you submit."))
                    .with_optional(true)
            })
        }
    };
    diagnostic.into_iter().collect()
}
