//! Maps the commands of earlier runs to the lines that they are on now.

use std::cell::LazyCell;

use jobsize_advise::sizing::Candidate;
use jobsize_script::Script;

/// Updates the line of each command in `runs` for the present `script`, or clears it if the commands have changed.
pub fn update_command_lines(runs: &mut [Candidate], script: &Script) {
    let lines = LazyCell::new(|| {
        let patterns = script.list_command_patterns().into_iter();
        patterns.filter(|pattern| pattern.index.is_some()).map(|pattern| pattern.line).collect::<Vec<u32>>()
    });
    for run in runs.iter_mut().filter(|run| run.job.used.commands.iter().any(|command| command.line.is_some())) {
        let body = script.get_body();
        let has_same_commands = run.job.submission.as_ref().is_some_and(|submission| {
            submission.work_digest == Some(body.work_digest)
                || submission.work.as_ref().is_some_and(|work| work.commands == Some(body.command_digest))
        });
        for command in &mut run.job.to_mut().used.commands {
            command.line =
                command.index.filter(|_| has_same_commands).and_then(|index| lines.get(index as usize).copied());
        }
    }
}
