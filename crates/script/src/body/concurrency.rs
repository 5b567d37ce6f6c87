//! Determines which commands run as several concurrent instances.

use super::expand::{find_flags, tokenize_words};
use super::{Body, Command, Launch};

/// Programs that run commands in a process pool.
pub const POOL_PROGRAMS: [&str; 2] = ["parallel", "xargs"];

impl Body {
    /// Returns whether any command runs in the background or in a process pool.
    pub fn has_concurrent_commands(&self) -> bool {
        self.commands.iter().any(|command| command.is_background)
            || self.filter_by_program(&POOL_PROGRAMS).next().is_some()
    }

    /// Returns the maximum number of concurrent instances of `command`, or `None` if it is determined at run time.
    pub(super) fn get_concurrency(&self, command: &Command) -> Option<u32> {
        match get_slot_count(command) {
            // The `&` may be on a call to the function that contains `command`.
            Some(1) if command.is_nested && self.has_nested_background_command => None,
            slot_count => slot_count,
        }
    }

    /// Returns the first pool program whose slot count depends on the CPU count or another run-time value.
    pub fn find_dynamic_pool(&self) -> Option<&str> {
        self.commands.iter().find(|command| get_slot_count(command).is_none()).map(Command::get_program)
    }

    /// Returns whether job steps run concurrently. Slurm serializes them if they exceed the allocation.
    pub fn has_concurrent_steps(&self) -> bool {
        let steps = self.launches.iter().filter(|launch| launch.program == "srun");
        let command = |launch: &Launch| &self.commands[launch.command_index];
        steps.clone().filter(|step| command(step).is_background).count() > 1
            || steps.map(command).any(|command| self.get_concurrency(command) != Some(1))
    }
}

impl Launch {
    /// Returns whether this is a job step that uses fewer than the job's `tasks` or `cpus_per_task`, and thus only part
    /// of its memory.
    pub fn is_narrower_than(&self, tasks: u32, cpus_per_task: u32) -> bool {
        let is_exact = self.options.iter().any(|option| matches!(option.as_str(), "--exact" | "--exclusive"));
        self.program == "srun"
            && (is_exact
                || self.ranks.as_ref().is_some_and(|ranks| ranks.value < tasks)
                || self.cpus.as_ref().is_some_and(|cpus| cpus.value < cpus_per_task))
    }
}

fn get_slot_count(command: &Command) -> Option<u32> {
    let (names, default) = match command.get_program() {
        "parallel" => (["-j", "--jobs"], None),
        "xargs" => (["-P", "--max-procs"], Some(1)),
        _ => return Some(1),
    };
    let words = tokenize_words(command.get_invocation());
    let jobs_flag = names.iter().find_map(|name| find_flags(&words, name).next());
    jobs_flag.map_or(default, |flag| flag.value.parse().ok().filter(|slot_count| *slot_count > 0))
}
