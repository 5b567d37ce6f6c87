//! Merges what each node's recorder saw of a job's commands.

use jobsize_core::commands::is_wrapper;
use jobsize_core::usage::{CommandUsage, sort_commands};

use super::bucket::round_to_thousandths;
use super::journal::NodeSegment;
use super::{NodeCommand, OVERFLOW_PROGRAM};

/// Covers the nodes' clock differences and sample intervals.
const TIME_TOLERANCE_SECONDS: f64 = 2.0;
/// Bounds the list for a job whose many nodes each ran other programs.
const MAX_COMMAND_COUNT: usize = 256;

/// Returns the job's commands. `java_heaps` has an entry for each heap size that a Java virtual machine had.
pub fn merge_commands(segments: &[&NodeSegment], java_heaps: &[CommandUsage]) -> Vec<CommandUsage> {
    let to_unix_time = |segment: &NodeSegment, command: &NodeCommand| NodeCommand {
        from: segment.node.started + command.from,
        to: segment.node.started + command.to,
        ..command.clone()
    };
    let mut all: Vec<(usize, NodeCommand)> = (segments.iter().enumerate())
        .flat_map(|(index, segment)| segment.node.commands.iter().map(move |one| (index, to_unix_time(segment, one))))
        .collect();
    // Only the node that runs the script knows lines, so its commands come first.
    all.sort_by_key(|(_, command)| command.usage.line.is_none());
    let mut merged: Vec<(Vec<usize>, NodeCommand)> = Vec::new();
    for (segment_index, command) in all {
        match find_launch(&merged, segment_index, &command) {
            Some(index) => {
                let (segment_indices, launch) = &mut merged[index];
                add_tasks(&mut launch.usage, &command.usage, segment_indices.contains(&segment_index));
                segment_indices.push(segment_index);
            }
            None if merged.len() < MAX_COMMAND_COUNT => merged.push((vec![segment_index], command)),
            None => {}
        }
    }
    let to_usage = |(_, NodeCommand { usage, from, to, .. })| {
        // `from` is the first sample that saw the command, which may be long after its start.
        let period = [from.min(to - usage.seconds), to].map(round_to_thousandths);
        CommandUsage { period: (usage.program != OVERFLOW_PROGRAM).then_some(period), ..usage }
    };
    let mut commands: Vec<CommandUsage> = merged.into_iter().map(to_usage).collect();
    commands.iter_mut().for_each(|command| _ = command.identical_tasks.take_if(|count| *count < 2));
    attach_java_heaps(&mut commands, java_heaps);
    sort_commands(&mut commands);
    commands
}

/// Returns the index of the one launch in `merged`, from another node, of which `tasks` can be a part.
fn find_launch(merged: &[(Vec<usize>, NodeCommand)], segment_index: usize, tasks: &NodeCommand) -> Option<usize> {
    let midpoint = tasks.from.midpoint(tasks.to);
    let is_candidate = |index: &usize| {
        let (segment_indices, launch) = &merged[*index];
        launch.is_launched
            && segment_indices[0] != segment_index
            && launch.from - TIME_TOLERANCE_SECONDS <= tasks.from
            && tasks.to <= launch.to + TIME_TOLERANCE_SECONDS
            && (launch.from..=launch.to).contains(&midpoint)
    };
    let mut candidates: Vec<usize> = (0..merged.len()).filter(is_candidate).collect();
    if candidates.len() > 1 {
        candidates.retain(|&index| merged[index].1.usage.program == tasks.usage.program);
    }
    candidates.first().copied().filter(|_| candidates.len() == 1 && tasks.is_launched && tasks.usage.line.is_none())
}

/// Adds another node's `tasks` to `launch`. With `is_later_step`, that node's memory has been added before.
fn add_tasks(launch: &mut CommandUsage, tasks: &CommandUsage, is_later_step: bool) {
    let add = |a: Option<f64>, b: Option<f64>| [a, b].into_iter().flatten().reduce(|a, b| round_to_thousandths(a + b));
    (launch.cpu_seconds, launch.gpu_seconds) =
        (add(launch.cpu_seconds, tasks.cpu_seconds), add(launch.gpu_seconds, tasks.gpu_seconds));
    // The script's node may have run only the launcher.
    if is_wrapper(&launch.program) {
        launch.program = tasks.program.clone();
    }
    if is_later_step {
        launch.mem_bytes = launch.mem_bytes.max(tasks.mem_bytes);
    } else {
        launch.mem_bytes = [launch.mem_bytes, tasks.mem_bytes].into_iter().flatten().reduce(|a, b| a + b);
        launch.identical_tasks = launch.identical_tasks.zip(tasks.identical_tasks).map(|(a, b)| a.saturating_add(b));
    }
}

/// Gives each `java` in `commands` the heap whose peak is nearest to its own, and appends the remaining `heaps`.
fn attach_java_heaps(commands: &mut Vec<CommandUsage>, heaps: &[CommandUsage]) {
    let mut is_attached = vec![false; heaps.len()];
    for command in commands.iter_mut().filter(|command| command.program == "java") {
        let get_peak = |usage: &CommandUsage| usage.mem_bytes.unwrap_or_default().0;
        if let Some(index) = (0..heaps.len()).min_by_key(|&index| get_peak(&heaps[index]).abs_diff(get_peak(command))) {
            (command.heap_bytes, is_attached[index]) = (heaps[index].heap_bytes, true);
        }
    }
    commands
        .extend(heaps.iter().zip(is_attached).filter(|(_, is_attached)| !is_attached).map(|(heap, _)| heap.clone()));
}

#[cfg(test)]
mod tests {
    use jobsize_core::Bytes;

    use super::*;

    fn build_segment(commands: &[(&str, Option<u32>, f64, f64)]) -> NodeSegment {
        let node_line = include_str!("../../tests/data/two-nodes-v1.jsonl").lines().nth(2).unwrap();
        let Ok(super::super::Line::Node(mut node)) = serde_json::from_str(node_line) else { panic!("{node_line}") };
        node.commands.extend(commands.iter().map(|&(program, line, from, to)| {
            let (cpu_seconds, mem_bytes) = (Some(1.0), Some(Bytes(100)));
            let usage =
                CommandUsage { program: program.into(), line, cpu_seconds, mem_bytes, ..CommandUsage::default() };
            NodeCommand { usage, from, to, is_launched: true }
        }));
        NodeSegment { node, buckets: Vec::new() }
    }

    #[test]
    fn remote_tasks_join_only_launch_that_covers_them() {
        let first =
            build_segment(&[("srun", Some(3), 0.0, 10.0), ("fit", Some(5), 11.0, 50.0), ("fit", Some(6), 20.0, 60.0)]);
        let second =
            build_segment(&[("prepare", None, 0.5, 10.5), ("fit", None, 11.0, 19.0), ("fit", None, 31.0, 39.0)]);
        let commands = merge_commands(&[&second, &first], &[]);
        let rows: Vec<_> = commands.iter().map(|one| (&*one.program, one.line, one.mem_bytes.unwrap().0)).collect();
        assert_eq!(rows, [("prepare", Some(3), 200), ("fit", Some(5), 200), ("fit", Some(6), 100), ("fit", None, 100)]);
    }

    #[test]
    fn every_java_heap_is_retained_once() {
        let to_heap = |(peak, heap)| CommandUsage {
            program: "java".into(),
            mem_bytes: Some(Bytes(peak)),
            heap_bytes: Some(Bytes(heap)),
            ..CommandUsage::default()
        };
        let segment = build_segment(&[("java", Some(3), 0.0, 10.0)]);
        let commands = merge_commands(&[&segment], &[(900, 1000), (95, 200)].map(to_heap));
        let rows: Vec<_> = commands.iter().map(|command| (command.line, command.heap_bytes.unwrap().0)).collect();
        assert_eq!(rows, [(Some(3), 200), (None, 1000)]);
    }
}
