//! Attributes each process to the command of the script that started it.

mod table;
mod tasks;

use std::hash::{DefaultHasher, Hash, Hasher};

use jobsize_core::Text;
use jobsize_core::commands::{self, CommandPattern, get_base_name, locate_command};
use rustc_hash::FxHashMap;
pub use table::Tick;
use table::{CommandKey, CommandTable};

use super::Process;
use super::process_counter::ProcessCounter;
use crate::format::NodeCommand;
use crate::procfs::{self, Stat};

/// The resolution of a process's start time.
const START_TOLERANCE_SECONDS: f64 = 0.02;

#[derive(Default)]
pub struct ScriptCommands {
    pub patterns: Vec<CommandPattern>,
    /// `None` if the script, if there is one, is the recorded command itself.
    pub shell_pid: Option<u32>,
}

/// What a process is to the script. An index refers to the `CommandTable`.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// The script's shell, a subshell, or an ancestor.
    Shell,
    /// A launcher, wrapper or other shell, whose children are the programs that matter.
    Wrapper { index: Option<usize>, is_launcher: bool },
    /// A program, or one of its descendants.
    Member(usize),
}

impl Role {
    fn get_index(self) -> Option<usize> {
        match self {
            Self::Shell => None,
            Self::Wrapper { index, .. } => index,
            Self::Member(index) => Some(index),
        }
    }
}

struct TrackedProcess {
    role: Role,
    /// As of the last sample.
    stat: Stat,
    /// For a launcher's task, a hash of its arguments and its parent.
    task_hash: Option<u64>,
    /// The name of a program that a wrapper or the shell started.
    program: Option<Text>,
    /// False if its role is to be found again at the next sample.
    is_classified: bool,
    is_present: bool,
}

pub struct CommandTracker {
    /// `None` until the script has been parsed.
    script: Option<ScriptCommands>,
    root_pid: Option<u32>,
    supervisor_pid: Option<u32>,
    processes: FxHashMap<u32, TrackedProcess>,
    table: CommandTable,
    /// CPU time that reached the shell from its children, but was in no sample.
    unobserved_cpu: ProcessCounter,
    /// The pattern that was located last, if it is the only workload of its statement.
    sole_pattern_index: Option<usize>,
}

impl CommandTracker {
    pub fn new(root_pid: Option<u32>, supervisor_pid: Option<u32>) -> Self {
        let (script, processes, table, unobserved_cpu) = Default::default();
        Self { script, root_pid, supervisor_pid, processes, table, unobserved_cpu, sole_pattern_index: None }
    }

    pub fn set_script(&mut self, script: ScriptCommands) {
        self.script = Some(script);
    }

    pub fn list_commands(&self) -> Vec<NodeCommand> {
        self.table.list_commands()
    }

    /// `processes` are ordered parents first.
    pub fn add_sample(&mut self, processes: &[Process], tick: &Tick) {
        if self.script.is_none() {
            return;
        }
        self.processes.values_mut().for_each(|tracked| tracked.is_present = false);
        for process in processes {
            self.update_process(process, tick);
        }
        let mut ended_indices = Vec::new();
        let exited: Vec<_> = self.processes.extract_if(|_, tracked| !tracked.is_present).collect();
        for (_, TrackedProcess { role, stat, .. }) in &exited {
            let find_exited_parent =
                || exited.iter().find(|(pid, _)| *pid == stat.parent_pid).map(|(_, parent)| parent);
            let Some(parent) = self.processes.get(&stat.parent_pid).or_else(find_exited_parent) else { continue };
            let ticks = stat.cpu_ticks + stat.reaped_cpu_ticks;
            match parent.role.get_index() {
                // The time of a parent that has exited too went on to the shell.
                Some(index) if parent.is_present => self.table.get_cpu_counter(index).add_exited_usage(ticks),
                _ => {
                    self.unobserved_cpu.add_exited_usage(ticks);
                    ended_indices.extend(role.get_index());
                }
            }
        }
        // A command's last interval shows only in the shell that reaps it.
        self.unobserved_cpu.finalize_tick();
        let unobserved_ticks = std::mem::take(&mut self.unobserved_cpu.total);
        if let Some(index) = (unobserved_ticks > 0).then(|| self.find_repeating_command()).flatten() {
            self.table.mark_repeating(index, tick);
            ended_indices.extend(ended_indices.is_empty().then_some(index));
        }
        for &index in &ended_indices {
            self.table.get_cpu_counter(index).add_usage(unobserved_ticks / ended_indices.len() as u64);
        }
        self.table.finalize_tick(tick);
    }

    /// Returns the entry of the command that the shell is still repeating, whose instances may all miss the samples.
    fn find_repeating_command(&self) -> Option<usize> {
        let (script, pattern_index) = (self.script.as_ref()?, self.sole_pattern_index?);
        let index = self.table.find_entry(&CommandKey::Pattern(pattern_index))?;
        (procfs::read_script_offset(script.shell_pid?)? == script.patterns[pattern_index].read_offset).then_some(index)
    }

    fn update_process(&mut self, process: &Process, tick: &Tick) {
        let stat = process.stat;
        let known = self.processes.remove(&process.pid).filter(|known| known.stat.start_ticks == stat.start_ticks);
        let previous = known.as_ref().map(|known| known.stat).unwrap_or_default();
        let mut tracked = match known {
            // A program may rename itself, but a shell or wrapper with a new name has run exec.
            Some(known)
                if matches!(known.role, Role::Member(_))
                    || known.is_classified && (previous.name, previous.is_forked) == (stat.name, stat.is_forked) =>
            {
                known
            }
            known => self.classify_process(process, known.map(|known| known.role), tick),
        };
        let reaped_ticks = stat.reaped_cpu_ticks.saturating_sub(previous.reaped_cpu_ticks);
        match tracked.role.get_index() {
            Some(index) => {
                let counter = self.table.get_cpu_counter(index);
                counter.add_usage(stat.cpu_ticks.saturating_sub(previous.cpu_ticks));
                counter.add_reaped_usage(reaped_ticks);
                self.table.add_process(index, process, tracked.program.as_ref(), tracked.task_hash);
            }
            None => self.unobserved_cpu.add_reaped_usage(reaped_ticks),
        }
        (tracked.stat, tracked.is_present) = (stat, true);
        self.processes.insert(process.pid, tracked);
    }

    /// `former_role` is the role of `process` before it ran exec.
    fn classify_process(&mut self, process: &Process, former_role: Option<Role>, tick: &Tick) -> TrackedProcess {
        let (pid, stat) = (process.pid, process.stat);
        let with_role =
            |role| TrackedProcess { role, stat, task_hash: None, program: None, is_classified: true, is_present: true };
        let parent_role = self.processes.get(&stat.parent_pid).map(|parent| parent.role);
        let Some(script) = self.script.as_mut() else { return with_role(Role::Shell) };
        let is_recorded_command = Some(stat.parent_pid) == self.supervisor_pid && !stat.is_forked;
        if is_recorded_command && !script.patterns.is_empty() {
            script.shell_pid.get_or_insert(pid);
        }
        let is_shell =
            [script.shell_pid, self.root_pid].contains(&Some(pid)) && (former_role.is_none() || procfs::is_shell(pid));
        match parent_role {
            _ if is_shell || Some(pid) == self.supervisor_pid || stat.get_name() == b"pbs_demux" => {
                return with_role(Role::Shell);
            }
            Some(role @ Role::Member(_)) => return with_role(role),
            Some(role) if stat.is_forked => return with_role(role),
            _ => {}
        }
        // The arguments are unreadable during exec and after exit.
        let Some(words) = procfs::read_strings(pid, "cmdline").filter(|words| !words.is_empty()) else {
            return TrackedProcess {
                is_classified: false,
                ..with_role(former_role.or(parent_role).unwrap_or(Role::Shell))
            };
        };
        let name = find_program_name(pid, &stat, &words);
        let has_no_parent = parent_role.is_none() && former_role != Some(Role::Shell);
        let outer_roles = [former_role, parent_role];
        let is_task = has_no_parent
            || outer_roles.iter().any(|role| matches!(role, Some(Role::Wrapper { is_launcher: true, .. })));
        let located_index = outer_roles.into_iter().flatten().find_map(Role::get_index).or_else(|| {
            let is_wrapped = matches!(parent_role, Some(Role::Wrapper { .. }));
            // The offset is this command's only if it started after the recorder, and the shell has not moved on.
            let is_running = || Stat::read(&process.file).is_some_and(|stat| !stat.has_exited());
            let is_new = stat.get_age_seconds() <= tick.now + START_TOLERANCE_SECONDS;
            let offset = script.shell_pid.filter(|_| is_new).and_then(procfs::read_script_offset);
            let is_current = !is_wrapped && (offset.is_none() || is_running());
            let pattern_index =
                locate_command(&script.patterns, &words, offset, has_no_parent).filter(|_| is_current)?;
            let pattern = &script.patterns[pattern_index];
            let is_rival = |(index, other): (usize, &CommandPattern)| {
                index != pattern_index && other.read_offset == pattern.read_offset && !other.needs_name_match
            };
            let is_sole = !pattern.may_run_later && !script.patterns.iter().enumerate().any(is_rival);
            self.sole_pattern_index = is_sole.then_some(pattern_index);
            self.table.find_or_insert(
                CommandKey::Pattern(pattern_index),
                &name,
                Some(pattern),
                pattern.has_launcher,
                tick,
            )
        });
        if commands::is_wrapper(&name) || commands::is_shell(&name) {
            return with_role(Role::Wrapper {
                index: located_index,
                is_launcher: is_task || commands::is_launcher(&name),
            });
        }
        // A node without the script tells steps apart by the daemon that started them.
        let key =
            CommandKey::Program(name.clone(), is_task.then_some(stat.parent_pid).filter(|_| self.root_pid.is_none()));
        let Some(index) = located_index.or_else(|| self.table.find_or_insert(key, &name, None, is_task, tick)) else {
            return with_role(Role::Shell);
        };
        let mut hasher = DefaultHasher::new();
        (stat.parent_pid, &words).hash(&mut hasher);
        TrackedProcess {
            task_hash: is_task.then(|| hasher.finish()),
            program: Some(name),
            ..with_role(Role::Member(index))
        }
    }
}

/// Returns the name of the program or script that `pid` runs. A process can put any text in its name and its `words`,
/// so they count only where they agree.
fn find_program_name(pid: u32, stat: &Stat, words: &[String]) -> Text {
    let short_name = stat.get_name();
    let is_named = |name: &&str| match short_name.len() {
        procfs::MAX_NAME_BYTES => name.as_bytes().starts_with(short_name),
        _ => name.as_bytes() == short_name,
    };
    let mut names = words.iter().take(3).map(|word| get_base_name(word)).filter(|name| !name.contains([' ', '=']));
    match names.find(is_named) {
        Some(name) => name.into(),
        None => procfs::read_executable_name(pid).map_or("unknown".into(), Text::from),
    }
}
