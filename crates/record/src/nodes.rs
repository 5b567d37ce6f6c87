//! Records a job's other nodes. Each sends its lines to the first node, which writes a single journal.
//!
//! `srun` pipes a task's output back. `pbsdsh` does not, so PBS nodes write to files next to the journal.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::Duration;

use jobsize_core::Dialect;
use jobsize_core::job::RECORDER_STEP;

use crate::allocation::{Allocation, NodeAllocation};
use crate::format::Line;
use crate::journal_writer::JournalWriter;
use crate::plan::{Options, Plan};
use crate::recording_directory;
use crate::session::{Event, Session};
use crate::sys::{self, Signals};
use crate::writer::Target;

const FIRST_NODE_VARIABLE: &str = "JOBSIZE_FIRST_NODE";
/// Each node requires one `pbsdsh` process on the first node.
const MAX_PBS_NODE_COUNT: usize = 64;
const POLL_INTERVAL: Duration = Duration::from_secs(10);

/// Runs the recorder on a non-leader node. Under PBS, `host_and_path` gives its host name and output file.
pub fn record_other_node(options: Options, host_and_path: Option<(String, PathBuf)>) {
    if std::env::var_os(FIRST_NODE_VARIABLE)
        .is_some_and(|first_node| Some(first_node) == std::env::var_os("SLURMD_NODENAME"))
    {
        return;
    }
    let signals = Signals::block();
    sys::limit_malloc_arenas();
    let (host, output_path) = host_and_path.unzip();
    let Some(plan) = Plan::from_other_node(options, host) else { return };
    let (events, receiver) = channel();
    let is_piped = output_path.is_none();
    let target =
        output_path.map_or_else(|| Target::Pipe(format!("{:016x}", crate::generate_random_id())), Target::Journal);
    let signal_sender = events.clone();
    crate::spawn_thread(move || {
        loop {
            // Slurm's SIGTERM is only a warning, and the job can continue. Under Slurm, EOF on stdin stops the
            // recorder.
            let event = if is_piped { Event::SigtermReceived } else { Event::Stop };
            if signals.wait() == libc::SIGTERM && signal_sender.send(event).is_err() {
                break;
            }
        }
    });
    if is_piped {
        crate::spawn_thread(move || {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            let _ = events.send(Event::Stop);
        });
    }
    Session::new(&plan, None, JournalWriter::new([target])).run_as_worker(&receiver);
}

/// Starts a recorder on each other node. Dropping a returned sender stops the recorders of one component, and
/// `Event::NodesDone` is sent after their last line.
pub fn start_node_recorders(plan: &Plan, signals: Signals, events: &Sender<Event>) -> Vec<Sender<()>> {
    let jobs = plan
        .allocation
        .iter()
        .filter(|job| !job.in_step)
        .flat_map(|job| [job].into_iter().chain(&job.other_components));
    jobs.filter_map(|job| start_component_recorders(job.clone(), plan, signals, events.clone())).collect()
}

fn start_component_recorders(
    job: Allocation,
    plan: &Plan,
    signals: Signals,
    events: Sender<Event>,
) -> Option<Sender<()>> {
    let other_nodes: Vec<NodeAllocation> =
        job.node_allocations.iter().filter(|node| Some(&node.host) != job.host.as_ref()).cloned().collect();
    if other_nodes.is_empty() {
        return None;
    }
    let mut recorder_command =
        vec![std::env::current_exe().ok()?.into_os_string(), "record".into(), "--other-node".into()];
    recorder_command.extend(plan.options.interval.map(|seconds| format!("--interval={seconds}").into()));
    let parts_directory = plan.journal_path.as_deref().map(recording_directory::get_parts_directory);
    let (stop_sender, stop_receiver) = channel();
    crate::spawn_thread(move || {
        let launch = |command: &mut Command| {
            signals.restore_for_command(command).stderr(Stdio::null()).process_group(0).spawn().ok()
        };
        match (job.metadata.dialect, parts_directory) {
            (Dialect::Slurm, _) if supports_step_overlap(signals) => {
                if let Some(child) = launch(build_srun_command(&job).args(&recorder_command)) {
                    relay_pipe(child, stop_receiver, &events);
                }
            }
            (Dialect::Pbs | Dialect::Torque, Some(parts_directory)) => {
                let launch_on_node = |node: &NodeAllocation| {
                    let part_path = parts_directory.join(recording_directory::sanitize_file_name(&node.host));
                    launch(
                        build_pbsdsh_command(job.metadata.dialect, node)?
                            .args(&recorder_command)
                            .arg(&node.host)
                            .arg(part_path),
                    )
                };
                relay_files(
                    other_nodes.iter().take(MAX_PBS_NODE_COUNT).filter_map(launch_on_node).collect(),
                    &parts_directory,
                    &stop_receiver,
                    &events,
                );
            }
            (Dialect::Slurm, _) | (Dialect::Pbs | Dialect::Torque, None) => {}
        }
        let _ = events.send(Event::NodesDone);
    });
    Some(stop_sender)
}

/// Returns whether Slurm is 22.05 or later. In earlier versions, an `--overlap` step blocks the job's own steps from
/// using its CPUs.
fn supports_step_overlap(signals: Signals) -> bool {
    let stdout =
        signals.restore_for_command(Command::new("srun").arg("--version")).output().map(|output| output.stdout);
    let stdout = String::from_utf8_lossy(&stdout.unwrap_or_default()).into_owned();
    stdout.split_whitespace().find_map(|token| token.split_once('.')?.0.parse::<u32>().ok()) >= Some(22)
}

/// Builds a step that spans every node, which is required to access all GPUs of `--gpus`. Its task on the first node
/// exits immediately.
fn build_srun_command(job: &Allocation) -> Command {
    let (mut command, node_count) = (Command::new("srun"), job.node_allocations.len());
    // srun reads these variables as options, but they apply only to the job's own steps.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        let is_preserved =
            ["SLURM_JOB_ID", "SLURM_GPUS", "SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTER_NAME"].contains(&&*text);
        if !is_preserved && (text.starts_with("SLURM_") || text.starts_with("SRUN_")) {
            command.env_remove(name);
        }
    }
    if job.component_index > 0 {
        command.arg(format!("--het-group={}", job.component_index)).env_remove("SLURM_GPUS");
        command.envs(
            std::env::var_os(format!("SLURM_GPUS_HET_GROUP_{}", job.component_index)).map(|gpus| ("SLURM_GPUS", gpus)),
        );
    }
    command.env(FIRST_NODE_VARIABLE, std::env::var_os("SLURMD_NODENAME").unwrap_or_default());
    command.args([
        format!("--job-name={RECORDER_STEP}"),
        format!("--nodes={node_count}"),
        format!("--ntasks={node_count}"),
    ]);
    command.args(["--overlap", "--ntasks-per-node=1", "--mem=0", "--mpi=none", "--cpu-bind=none", "--export=ALL"]);
    // On Slingshot, a step otherwise takes one of the few network slots that the job's own steps need.
    command.arg("--network=no_vni");
    command.args(["--kill-on-bad-exit=0", "--wait=0", "--quiet"]).stdin(Stdio::piped()).stdout(Stdio::piped());
    command
}

fn build_pbsdsh_command(dialect: Dialect, node: &NodeAllocation) -> Option<Command> {
    let mut command = Command::new("pbsdsh");
    match dialect {
        Dialect::Torque => command.args(["-h", &node.host]),
        Dialect::Pbs => command.args(["-n", &node.slot.to_string(), "--"]),
        Dialect::Slurm => return None,
    };
    command.stdin(Stdio::null()).stdout(Stdio::null());
    Some(command)
}

fn reassemble_lines(fragments: impl BufRead, mut on_line: impl FnMut(Line)) {
    let mut partial_lines: BTreeMap<Vec<u8>, Vec<u8>> = BTreeMap::new();
    for fragment in fragments.split(b'\n').map_while(Result::ok) {
        match fragment.split_at(fragment.iter().position(|&c| c == b' ').unwrap_or(0)) {
            (tag, [b' ', b'+', text @ ..]) => partial_lines.entry(tag.to_vec()).or_default().extend(text),
            (tag, [b' ', b'.', text @ ..]) => {
                let complete_line = [&partial_lines.remove(tag).unwrap_or_default(), text].concat();
                serde_json::from_slice(&complete_line).into_iter().for_each(&mut on_line);
            }
            _ => {}
        }
    }
}

fn relay_pipe(mut child: Child, stop_receiver: Receiver<()>, events: &Sender<Event>) {
    let input = child.stdin.take();
    crate::spawn_thread(move || {
        let _ = stop_receiver.recv();
        drop(input);
    });
    if let Some(output) = child.stdout.take() {
        reassemble_lines(BufReader::new(output), |line| _ = events.send(Event::LineRelayed(line)));
    }
    let _ = child.wait();
}

fn relay_files(
    mut launchers: Vec<Child>,
    parts_directory: &Path,
    stop_receiver: &Receiver<()>,
    events: &Sender<Event>,
) {
    let mut offsets = BTreeMap::new();
    let mut relay_all = || {
        for entry in fs::read_dir(parts_directory).into_iter().flatten().flatten() {
            let _ = relay_file(&entry.path(), offsets.entry(entry.file_name()).or_default(), events);
        }
    };
    while stop_receiver.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
        relay_all();
    }
    // pbsdsh forwards the signal to its task.
    launchers.iter().for_each(|launcher| sys::send_signal(launcher.id(), libc::SIGTERM));
    relay_all();
    launchers.iter_mut().for_each(|launcher| _ = launcher.wait());
    relay_all();
    let _ = fs::remove_dir_all(parts_directory);
}

/// Relays the lines of `path` from `offset`. Does not advance `offset` past a line that will be
/// overwritten.
fn relay_file(path: &Path, offset: &mut u64, events: &Sender<Event>) -> io::Result<()> {
    let mut file = File::open(path)?;
    file.seek(SeekFrom::Start(*offset))?;
    let mut is_final = true;
    for text in BufReader::new(file).split(b'\n') {
        let text = text?;
        let line: Line = serde_json::from_slice(&text)?;
        is_final &= !line.is_replaceable();
        let _ = events.send(Event::LineRelayed(line));
        if is_final {
            *offset += text.len() as u64 + 1;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::Bucket;
    use crate::writer::encode_fragments;

    #[test]
    fn interleaved_fragments_are_reassembled() {
        let lines =
            ["é", "b"].map(|letter| Line::Bucket(Bucket { host: letter.repeat(1000).into(), ..Bucket::default() }));
        let encode_line = |index: usize| {
            encode_fragments(&index.to_string(), (serde_json::to_string(&lines[index]).unwrap() + "\n").as_bytes())
        };
        let (first, second) = (encode_line(0), encode_line(1));
        let index = first.iter().position(|&c| c == b'\n').unwrap() + 1;
        assert!(index < 1024);
        let mut reassembled = Vec::new();
        let interleaved = [&first[..index], b"a prolog says hello\n\n", &second, &first[index..]].concat();
        reassemble_lines(&interleaved[..], |line| reassembled.insert(0, line));
        assert_eq!(reassembled, lines);
    }
}
