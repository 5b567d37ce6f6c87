//! `jobsize record -- COMMAND`: runs a command under a transparent wrapper.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use super::{Message, Recorder, detach_streams};
use crate::plan::{Host, Options, Plan};
use crate::procfs::Stat;
use crate::sys::{self, Signals};

/// Maximum delay before the recorder also receives a signal sent to all processes.
const SIGNAL_DELIVERY_TIMEOUT: Duration = Duration::from_millis(200);

/// Runs `program` and returns its exit code, or terminates with the signal that killed it. Returns an error only if
/// `program` cannot start. The calling process must be single-threaded.
pub fn wrap_command(
    program: &Path,
    arguments: &[OsString],
    options: Options,
    host: impl Host + Clone,
) -> io::Result<u8> {
    let mut command = Command::new(program);
    command.args(arguments);
    let Some(plan) = Plan::from_command(options, program) else { return Err(command.exec()) };
    let signals = Signals::block();
    signals.restore_for_command(&mut command).envs(plan.tag_variable.clone());
    let mut recorder = match Recorder::start(plan, signals, host.clone()) {
        Ok(recorder) => recorder,
        Err(error) => {
            host.warn(&format!("could not start the recorder, so the command runs unrecorded: {error}"));
            return Err(command.exec());
        }
    };
    // Daemons that the command starts are reparented to this process, so they are still sampled.
    let _ = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));
    let child_pid = command.spawn()?.id();
    recorder.send_message(&Message::Started);
    detach_streams();
    let status = supervise_child(child_pid, signals, &mut recorder);
    if recorder.pid.is_none() {
        host.warn("the recorder stopped early, so the recording is incomplete");
    }
    recorder.finish(Some(status), true);
    let status = ExitStatus::from_raw(status);
    match status.signal() {
        Some(signal) => sys::terminate_with_signal(signal),
        None => Ok(status.code().unwrap_or(1) as u8),
    }
}

fn supervise_child(child_pid: u32, signals: Signals, recorder: &mut Recorder) -> i32 {
    loop {
        let signal = signals.wait();
        if signal == libc::SIGTERM {
            recorder.send_message(&Message::SigtermReceived);
        }
        if !matches!(signal, libc::SIGCHLD | libc::SIGPIPE) && !has_child_received_signal(child_pid, signal, recorder) {
            sys::send_signal(child_pid, signal);
        }
        let mut status = None;
        while let Some(exited) = sys::reap_child() {
            if recorder.pid.take_if(|&mut pid| pid == exited.pid).is_none() {
                recorder.report_exited_process(exited.max_rss_bytes);
            }
            status = status.or((exited.pid == child_pid).then_some(exited.status));
        }
        if let Some(status) = status {
            return status;
        }
    }
}

/// Returns whether `child_pid` already received `signal`. A terminal or scheduler signals the entire process group,
/// which includes the recorder. Forwarding a duplicate SIGINT or SIGTERM could interrupt a checkpoint.
fn has_child_received_signal(child_pid: u32, signal: i32, recorder: &mut Recorder) -> bool {
    let deadline = Instant::now() + SIGNAL_DELIVERY_TIMEOUT;
    if !recorder.received_signals.contains(&signal) {
        while let Ok(Some(received)) = recorder.receive_signal(deadline) {
            recorder.received_signals.push(received);
            if received == signal {
                break;
            }
        }
    }
    let recorder_received = recorder.received_signals.extract_if(.., |received| *received == signal).count() > 0;
    let get_process_group = |pid| Stat::from_pid(pid).map(|stat| stat.process_group);
    recorder_received && get_process_group(child_pid) == get_process_group(std::process::id())
}
