//! `jobsize record` without a command: forks a supervisor that monitors the calling script until it exits.
//!
//! A scheduler kills all remaining processes as soon as the script's shell exits. The supervisor therefore traces the
//! shell, which stops it at exit until the summary is written and exposes its exit status.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use super::{Message, Recorder, detach_streams};
use crate::Error;
use crate::plan::{Host, Options, Plan};
use crate::procfs::{self, Stat};
use crate::sys::{self, Signals, Tracee};

const STARTUP_TIMEOUT: Duration = Duration::from_secs(2);

/// Forks the supervisor and returns once it is attached. The calling process must be single-threaded.
pub fn follow_script(options: Options, host: impl Host) -> Result<(), Error> {
    let has_output = options.output.is_some();
    let Some((plan, shell_pid)) = Plan::from_parent_script(options)? else {
        if has_output {
            host.warn("this job is being recorded already, so --output was not written");
        }
        return Ok(());
    };
    let signals = Signals::block();
    let (mut ready_receiver, ready_sender) = UnixStream::pair()?;
    sys::fork_process(move || {
        // The supervisor has its own session and is not the script's child, so the script's `wait` and `kill 0` do not
        // affect it.
        let _ = rustix::process::setsid();
        detach_streams();
        redirect_stderr_to_shell_log(shell_pid);
        let stat = Stat::open(shell_pid);
        let can_trace =
            procfs::is_shell(shell_pid) && plan.script.as_ref().is_some_and(|script| has_no_exec_command(&script.path));
        let tracee = can_trace.then(|| Tracee::seize(shell_pid)).and_then(Result::ok);
        drop(ready_sender);
        let Ok(mut recorder) = Recorder::start(plan, signals, host) else { return };
        recorder.send_message(&Message::Started);
        match tracee.and_then(|tracee| trace_until_exit(tracee, shell_pid, &mut recorder)) {
            Some(stopped_tracee) => recorder.finish(stopped_tracee.get_exit_status(), true),
            None => recorder.finish(stat.and_then(|stat| wait_for_exit(shell_pid, &stat)), false),
        }
    })?;
    ready_receiver.set_read_timeout(Some(STARTUP_TIMEOUT))?;
    let _ = ready_receiver.read(&mut [0]);
    Ok(())
}

/// Redirects stderr to that of `shell_pid` if it is a different pipe. Keeping that pipe open, as in `jobsize record
/// 2>&1 | tee`, would block the script.
fn redirect_stderr_to_shell_log(shell_pid: u32) {
    let is_pipe = fs::metadata("/proc/self/fd/2").is_ok_and(|stream| stream.file_type().is_fifo());
    let shell_stderr = format!("/proc/{shell_pid}/fd/2");
    if is_pipe && fs::read_link(&shell_stderr).ok() != fs::read_link("/proc/self/fd/2").ok() {
        let open = |path: &str| File::options().append(true).custom_flags(libc::O_NONBLOCK).open(path);
        let _ = open(&shell_stderr).or_else(|_| open("/dev/null")).map(rustix::stdio::dup2_stderr);
    }
}

/// Returns whether `script` never runs `exec PROGRAM`. A set-uid program loses its privileges if a traced process execs
/// it.
fn has_no_exec_command(script: &Path) -> bool {
    let is_exec_command = |command: &str| {
        let mut tokens = command.split_whitespace().skip_while(|token| matches!(*token, "then" | "else" | "do" | "{"));
        tokens.next() == Some("exec") && tokens.next().is_some_and(|token| !token.contains(['<', '>']))
    };
    let mut text = Vec::new();
    let read_result = File::open(script).and_then(|file| file.take(4 << 20).read_to_end(&mut text));
    read_result.is_ok() && !String::from_utf8_lossy(&text).split(['\n', ';', '&', '|', ')']).any(is_exec_command)
}

/// Forwards every signal until `tracee` stops at exit. Returns `None` if the shell calls exec or exits without
/// stopping.
fn trace_until_exit(tracee: Tracee, shell_pid: u32, recorder: &mut Recorder) -> Option<Tracee> {
    loop {
        let stop = sys::wait_for_pid(shell_pid).filter(|stop| libc::WIFSTOPPED(stop.status))?;
        recorder.report_exited_process(stop.max_rss_bytes);
        match (stop.status >> 16, libc::WSTOPSIG(stop.status)) {
            (libc::PTRACE_EVENT_EXIT, _) => return Some(tracee),
            (libc::PTRACE_EVENT_EXEC, _) => return None,
            (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => tracee.resume(0),
            (libc::PTRACE_EVENT_STOP, _) => tracee.resume_in_group_stop(),
            (_, signal) => {
                tracee.resume(signal);
                if signal == libc::SIGTERM {
                    recorder.send_message(&Message::SigtermReceived);
                }
            }
        }
    }
}

/// Waits for `pid` to exit. Returns its wait status, or `None` if the scheduler reaps it first.
fn wait_for_exit(pid: u32, stat: &File) -> Option<i32> {
    // Kernels before 5.3 do not support pidfd.
    if let Some(pidfd) = Pid::from_raw(pid as i32).and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok()) {
        let _ = poll(&mut [PollFd::new(&pidfd, PollFlags::IN)], None);
    }
    while !Stat::read(stat)?.has_exited() {
        std::thread::sleep(Duration::from_millis(200));
    }
    procfs::read_exit_status(stat)
}
