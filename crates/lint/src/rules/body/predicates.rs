//! Queries about a script's commands that several rules share.

use jobsize_script::body::{Command, Expansion};
use jobsize_script::{Body, Script};

/// Returns the commands of `script` that may run a workload.
pub fn list_work_commands(script: &Script) -> impl DoubleEndedIterator<Item = &Command> {
    let is_non_workload = |command: &Command| {
        command.get_program().starts_with(['#', '-'])
            || command.get_program() == "jobsize" && command.words.iter().all(|word| word.text != "--")
    };
    script.get_body().commands.iter().filter(move |command| !command.is_utility() && !is_non_workload(command))
}

/// Returns whether the shell exits on failure, or `script` checks exit statuses explicitly.
pub fn is_strict_shell(script: &Script) -> bool {
    let is_errexit_flag =
        |word: &str| word.starts_with('-') && !word.starts_with("--") && word.contains('e') || word == "errexit";
    let (body, first_line) = (script.get_body(), script.get_line_at(0).text);
    first_line.starts_with("#!") && first_line.split_ascii_whitespace().any(is_errexit_flag)
        || body
            .filter_by_program(&["set"])
            .any(|set_command| set_command.words.iter().any(|word| is_errexit_flag(&word.text)))
        || ["$?", "${?}", "$status", "PIPESTATUS", "||", "trap "].iter().any(|marker| body.contains_text(marker))
}

/// Returns the maximum CPU count per node of `script`, or `None` for an exclusive job.
pub fn compute_max_cpus_per_node(script: &Script) -> Option<u32> {
    let per_node_cpus = script.request.parts.iter().map(|part| part.cpus.div_ceil(part.nodes.unwrap_or(1).max(1)));
    per_node_cpus.max().filter(|_| !script.request.exclusive)
}

pub fn has_explicit_cpus(script: &Script) -> bool {
    let has_chunk_cpus =
        script.list_chunks().iter().any(|chunk| chunk.get_field("ncpus").or(chunk.get_field("ppn")).is_some());
    has_chunk_cpus || ["cpus-per-task", "ncpus"].iter().any(|name| script.get_directive(name).is_some())
}

/// Returns the first expansion of `name`, unless `body` sets it, tests a variable or gives it a default.
pub fn find_unguarded_use<'a>(body: &'a Body, name: &str) -> Option<&'a Expansion> {
    let is_tested = body.contains_text("-z ") || body.contains_text("-n \"$") || body.contains_text("-n $");
    let mut uses = body.expansions.iter().filter(|expansion| expansion.name == name);
    let is_set = body.assignments.iter().any(|assignment| assignment.name == name);
    uses.clone().next().filter(|_| !is_tested && !is_set && uses.all(|expansion| !expansion.is_guarded))
}
