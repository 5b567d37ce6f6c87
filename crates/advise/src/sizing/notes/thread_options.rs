//! Reports a threaded program that ran on one core because the script gives it no thread count.

use jobsize_core::text::format_count;
use jobsize_core::threaded_programs::ThreadedProgram;
use jobsize_core::{Dialect, Finding};

use crate::diagnose::{describe_command, predicates};
use crate::sizing::SizingContext;

/// Such a program may have a helper thread for I/O.
const MAX_BUSY_CORES: f64 = 1.3;
/// Threads would save little in a command that takes less than this fraction of the job.
const MIN_TIME_FRACTION: f64 = 0.1;

pub(super) fn check_thread_option(context: &SizingContext) -> Option<Finding> {
    let (script, job) = (context.input.script?, context.evidence.iter_finished().next_back()?.job);
    let body = script.get_body();
    let cpu_count = job.get_usable_cpus()? / job.tasks.unwrap_or(1).max(1);
    if cpu_count < 2 || body.has_concurrent_commands() {
        return None;
    }
    let has_lines = job.used.commands.iter().any(|command| command.line.is_some());
    let min_seconds = job.used.elapsed?.0 as f64 * MIN_TIME_FRACTION;
    let candidates = body.commands.iter().filter_map(|command| {
        let (program, arguments) = command.get_wrapped_invocation().split_first()?;
        let (name, arguments) = (program.get_base_name(), Vec::from_iter(arguments.iter().map(|word| &*word.text)));
        let threaded = ThreadedProgram::find_without_option(name, &arguments)?;
        let line = script.lines().take_while(|line| line.start <= command.span.start).count() as u32;
        // Without a recording, only a job that was serial throughout shows it.
        let (seconds, busy_cores) = match has_lines {
            true => {
                let on_line = || job.used.commands.iter().filter(|usage| usage.line == Some(line));
                let usage = on_line()
                    .find(|usage| usage.program == name)
                    .or(on_line().next().filter(|_| on_line().count() == 1))?;
                (usage.seconds, usage.compute_busy_cores()?)
            }
            false => (min_seconds, predicates::get_reliable_busy_cores(job)?),
        };
        let name = if threaded.has_subcommands() { format!("{name} {}", arguments[0]) } else { name.to_owned() };
        (seconds >= min_seconds && busy_cores <= MAX_BUSY_CORES).then_some((seconds, line, name, threaded))
    });
    let (_, line, name, threaded) = candidates.min_by(|a, b| b.0.total_cmp(&a.0))?;
    let option = threaded.format_option(&format!("${}", script.dialect.syntax().cpu_count_variable));
    let message = format!(
        "{} ran on one core of {cpu_count}, since it was given no thread count. To use the others, add `{option}`.",
        describe_command(Some(line), &name)
    );
    let is_variable_set = script.dialect != Dialect::Slurm || script.get_directive("cpus-per-task").is_some();
    let request = if is_variable_set {
        format!("keep {}", format_count(cpu_count, "CPU"))
    } else {
        format!("ask for --cpus-per-task={cpu_count}")
    };
    let help = format!("With that option, {request} and advise again after a run. Without it, one CPU does as well.");
    Some(Finding::new_warning("no-thread-option", message).with_help(help))
}
