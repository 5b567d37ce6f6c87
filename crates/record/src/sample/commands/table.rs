//! The usage of each command on one node, in a table of bounded size.

use jobsize_core::commands::CommandPattern;
use jobsize_core::usage::CommandUsage;
use jobsize_core::{Bytes, Text};

use super::super::Process;
use super::super::process_counter::ProcessCounter;
use super::tasks::TaskInspector;
use crate::format::bucket::round_to_thousandths;
use crate::format::{NodeCommand, OVERFLOW_PROGRAM};
use crate::procfs;

const MAX_ENTRY_COUNT: usize = 100;
/// The processes of a command that are inspected: the oldest ones.
const MAX_INSPECTED_PROCESS_COUNT: usize = 8;
const MAX_DESCRIPTOR_COUNT: usize = 128;
const GPU_CHECK_INTERVAL_SECONDS: f64 = 5.0;

/// The node's values at one sample.
pub struct Tick {
    pub now: f64,
    /// Since the previous sample.
    pub seconds: f64,
    pub memory_bytes: u64,
    pub peak_bytes: u64,
    /// Summed over GPUs, since the previous sample.
    pub gpu_seconds: Option<f64>,
}

#[derive(PartialEq)]
pub enum CommandKey {
    Pattern(usize),
    /// A program with no known line, and the daemon that started it.
    Program(Text, Option<u32>),
}

/// A command's processes in the present sample.
#[derive(Default)]
struct Activity {
    pids: Vec<u32>,
    /// Instances ran since the previous sample, whether or not one runs now.
    is_repeating: bool,
    /// The age of the oldest process, if the command was not running at the previous sample.
    age_seconds: f64,
    private_bytes: u64,
    shared_bytes: u64,
    max_process_peak_bytes: u64,
    task_hashes: Vec<u64>,
}

struct Entry {
    key: CommandKey,
    command: NodeCommand,
    cpu_counter: ProcessCounter,
    activity: Activity,
    was_running: bool,
    /// The CPU ticks and memory of the process after which the command is named.
    name_rank: (u64, u64),
    tasks: TaskInspector,
    has_gpu_open: bool,
    /// It ran while a GPU was busy, and may or may not have been the cause.
    is_gpu_use_unknown: bool,
}

#[derive(Default)]
pub struct CommandTable {
    entries: Vec<Entry>,
    overflow: Option<NodeCommand>,
    next_gpu_check_time: f64,
}

impl Entry {
    fn to_command(&self) -> NodeCommand {
        let mut command = self.command.clone();
        let usage = &mut command.usage;
        usage.seconds = round_to_thousandths(usage.seconds);
        usage.cpu_seconds = Some(procfs::convert_ticks_to_seconds(self.cpu_counter.total));
        usage.gpu_seconds = usage.gpu_seconds.filter(|_| !self.is_gpu_use_unknown).map(round_to_thousandths);
        usage.identical_tasks = self.tasks.count_identical_tasks();
        command
    }

    fn is_running(&self) -> bool {
        self.activity.is_repeating || !self.activity.pids.is_empty()
    }
}

impl CommandTable {
    pub fn find_entry(&self, key: &CommandKey) -> Option<usize> {
        self.entries.iter().position(|entry| entry.key == *key)
    }

    pub fn mark_repeating(&mut self, index: usize, tick: &Tick) {
        let Entry { activity, was_running, command, .. } = &mut self.entries[index];
        activity.is_repeating = true;
        // An entry that is new in this sample started at a known time.
        if !*was_running && command.usage.mem_bytes.is_some() {
            activity.age_seconds = tick.seconds;
        }
    }

    /// Returns the index of the entry for `key`, or `None` if the table is full of running commands.
    pub fn find_or_insert(
        &mut self,
        key: CommandKey,
        program: &Text,
        pattern: Option<&CommandPattern>,
        is_launched: bool,
        tick: &Tick,
    ) -> Option<usize> {
        if let Some(index) = self.find_entry(&key) {
            return Some(index);
        }
        let usage = CommandUsage {
            program: program.clone(),
            line: pattern.map(|pattern| pattern.line),
            index: pattern.and_then(|pattern| pattern.index),
            ..CommandUsage::default()
        };
        let now = round_to_thousandths(tick.now);
        let command = NodeCommand { usage, from: now, to: now, is_launched };
        let (cpu_counter, activity, was_running, name_rank, tasks, has_gpu_open, is_gpu_use_unknown) =
            Default::default();
        let entry = Entry {
            key,
            command,
            cpu_counter,
            activity,
            was_running,
            name_rank,
            tasks,
            has_gpu_open,
            is_gpu_use_unknown,
        };
        if self.entries.len() < MAX_ENTRY_COUNT {
            self.entries.push(entry);
            return Some(self.entries.len() - 1);
        }
        let index = self.find_least_significant(tick)?;
        let evicted = std::mem::replace(&mut self.entries[index], entry).to_command().usage;
        let sum = &mut self.overflow.get_or_insert_default().usage;
        sum.program = OVERFLOW_PROGRAM.into();
        sum.seconds = round_to_thousandths(sum.seconds + evicted.seconds);
        sum.cpu_seconds =
            Some(round_to_thousandths(sum.cpu_seconds.unwrap_or(0.0) + evicted.cpu_seconds.unwrap_or(0.0)));
        sum.mem_bytes = sum.mem_bytes.max(evicted.mem_bytes);
        Some(index)
    }

    /// Returns the entry with the smallest fraction of the job's time and peak, among those that are not running.
    fn find_least_significant(&self, tick: &Tick) -> Option<usize> {
        let compute_fraction = |usage: &CommandUsage| {
            (usage.seconds / tick.now).max(usage.mem_bytes.unwrap_or_default().0 as f64 / tick.peak_bytes.max(1) as f64)
        };
        let is_unused = |entry: &Entry| !entry.is_running() && !entry.was_running;
        let unused = self.entries.iter().enumerate().filter(|(_, entry)| is_unused(entry));
        let fractions = unused.map(|(index, entry)| (index, compute_fraction(&entry.command.usage)));
        fractions.min_by(|a, b| a.1.total_cmp(&b.1)).map(|(index, _)| index)
    }

    pub fn get_cpu_counter(&mut self, index: usize) -> &mut ProcessCounter {
        &mut self.entries[index].cpu_counter
    }

    /// Adds `process` to the present sample. `program` is given for a process after which a command may be named.
    pub fn add_process(&mut self, index: usize, process: &Process, program: Option<&Text>, task_hash: Option<u64>) {
        let Entry { activity, command, name_rank, was_running, .. } = &mut self.entries[index];
        if process.stat.has_exited() {
            return;
        }
        if !*was_running {
            activity.age_seconds = activity.age_seconds.max(process.stat.get_age_seconds());
        }
        let memory = process.memory;
        activity.pids.extend((activity.pids.len() < MAX_INSPECTED_PROCESS_COUNT).then_some(process.pid));
        activity.private_bytes += memory.non_file_bytes.saturating_sub(process.shared_bytes);
        activity.shared_bytes = activity.shared_bytes.max(process.shared_bytes);
        activity.max_process_peak_bytes =
            activity.max_process_peak_bytes.max(memory.peak_rss_bytes.saturating_sub(memory.file_bytes));
        activity.task_hashes.extend(task_hash);
        let rank = (process.stat.cpu_ticks + process.stat.reaped_cpu_ticks, memory.non_file_bytes);
        if let Some(program) = program.filter(|_| rank > *name_rank) {
            (command.usage.program, *name_rank) = (program.clone(), rank);
        }
    }

    pub fn finalize_tick(&mut self, tick: &Tick) {
        self.attribute_gpu_use(tick);
        // A start time is exact. A command that has ended is taken to have run until the next one started.
        let started_seconds = self.entries.iter().map(|entry| entry.activity.age_seconds).fold(0.0, f64::max);
        for entry in &mut self.entries {
            entry.cpu_counter.finalize_tick();
            let (is_running, activity) = (entry.is_running(), std::mem::take(&mut entry.activity));
            if is_running {
                entry.command.to = round_to_thousandths(tick.now);
            }
            entry.command.usage.seconds += match (std::mem::replace(&mut entry.was_running, is_running), is_running) {
                (true, true) => tick.seconds,
                (true, false) => (tick.seconds - started_seconds).max(0.0),
                (false, _) => activity.age_seconds.min(tick.seconds),
            };
            if is_running {
                // With a cgroup, the sum counts shared pages once for each process.
                let bytes = (activity.private_bytes + activity.shared_bytes).min(tick.memory_bytes);
                let bytes = bytes.max(activity.max_process_peak_bytes.min(tick.peak_bytes));
                entry.command.usage.mem_bytes = entry.command.usage.mem_bytes.max(Some(Bytes(bytes)));
                entry.tasks.add_sample(&activity.task_hashes, &activity.pids, entry.command.usage.seconds);
            }
        }
    }

    /// Gives the GPU time of `tick` to the one running command or, of several, to the one that has a GPU open.
    fn attribute_gpu_use(&mut self, tick: &Tick) {
        let Some(gpu_seconds) = tick.gpu_seconds else { return };
        let mut running: Vec<&mut Entry> = self.entries.iter_mut().filter(|entry| entry.is_running()).collect();
        running.iter_mut().for_each(|entry| _ = entry.command.usage.gpu_seconds.get_or_insert(0.0));
        if gpu_seconds > 0.0 && running.len() > 1 {
            if tick.now >= self.next_gpu_check_time
                || !running.iter().any(|entry| entry.has_gpu_open || entry.is_gpu_use_unknown)
            {
                self.next_gpu_check_time = tick.now + GPU_CHECK_INTERVAL_SECONDS;
                running
                    .iter_mut()
                    .for_each(|entry| entry.has_gpu_open = entry.activity.pids.iter().any(|&pid| has_gpu_open(pid)));
            }
            if running.iter().any(|entry| entry.has_gpu_open) {
                running.retain(|entry| entry.has_gpu_open);
            }
        }
        match &mut running[..] {
            [entry] => entry.command.usage.gpu_seconds.iter_mut().for_each(|sum| *sum += gpu_seconds),
            entries => entries.iter_mut().for_each(|entry| entry.is_gpu_use_unknown |= gpu_seconds > 0.0),
        }
    }

    pub fn list_commands(&self) -> Vec<NodeCommand> {
        let measured = self.entries.iter().filter(|entry| entry.command.usage.mem_bytes.is_some());
        measured.map(Entry::to_command).chain(self.overflow.clone()).collect()
    }
}

fn has_gpu_open(pid: u32) -> bool {
    procfs::list_descriptor_targets(pid, MAX_DESCRIPTOR_COUNT)
        .any(|path| path.to_str().is_some_and(|path| path.starts_with("/dev/nvidia") || path == "/dev/kfd"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn table_stays_bounded_and_retains_largest_and_longest_commands() {
        let (mut table, mut generator) = (CommandTable::default(), fastrand::Rng::with_seed(19));
        let (mut now, mut total_seconds) = (0.0, 0.0);
        for number in 0..5000 {
            let seconds = if number == 700 { 3000.0 } else { 1.0 };
            let bytes = if number == 300 { 1 << 30 } else { generator.u64(1..1 << 20) };
            (now, total_seconds) = (now + seconds, total_seconds + seconds);
            let tick = Tick { now, seconds, memory_bytes: bytes, peak_bytes: 1 << 30, gpu_seconds: None };
            let name = Text::from(format!("program{number}"));
            let index =
                table.find_or_insert(CommandKey::Program(name.clone(), None), &name, None, false, &tick).unwrap();
            table.entries[index].activity =
                Activity { age_seconds: seconds, pids: vec![0], private_bytes: bytes, ..Activity::default() };
            table.finalize_tick(&tick);
        }
        let commands = table.list_commands();
        assert_eq!(commands.len(), MAX_ENTRY_COUNT + 1);
        assert_eq!(commands.iter().map(|command| command.usage.seconds).sum::<f64>(), total_seconds);
        for expected in ["program300", "program700", OVERFLOW_PROGRAM] {
            assert!(commands.iter().any(|command| command.usage.program == expected), "{expected}");
        }
    }
}
