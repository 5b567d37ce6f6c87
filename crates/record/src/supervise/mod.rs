//! Supervises the recorded command or script and reports its exit.
//!
//! The supervisor writes no files and calls no drivers. A second process, the recorder, does both, and can hang or
//! crash without affecting the job.

mod follow;
mod leader;
mod recorder;
mod wrap;

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

pub use follow::follow_script;
use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};
use serde::{Deserialize, Serialize};
pub use wrap::wrap_command;

use crate::plan::{Host, Plan};
use crate::sys::{self, Signals};

/// Maximum time by which the recorder may delay the end of a job.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(8);

/// A message from the supervisor to the recorder, one per packet. The recorder sends back one byte for each signal that
/// it receives.
#[derive(Serialize, Deserialize)]
enum Message {
    /// Always sent first. Not sent if the command fails to start.
    Started,
    #[serde(rename = "Warned")]
    SigtermReceived,
    #[serde(rename = "Finished")]
    ProcessExited(u64),
    #[serde(rename = "Ended")]
    JobEnded {
        status: Option<i32>,
        #[serde(rename = "held")]
        is_exit_blocked: bool,
    },
}

struct Recorder {
    /// `None` once it has been reaped.
    pid: Option<u32>,
    socket: UnixStream,
    max_rss_bytes: u64,
    /// Signals that the recorder has received and the supervisor has not yet handled.
    received_signals: Vec<i32>,
}

impl Recorder {
    fn start(plan: Plan, signals: Signals, host: impl Host) -> io::Result<Self> {
        let (socket, child_socket) =
            socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        let (socket, child_socket) = (UnixStream::from(socket), UnixStream::from(child_socket));
        socket.set_write_timeout(Some(Duration::from_millis(100)))?;
        let (supervisor_pid, mut socket) = (std::process::id(), Some(socket));
        let pid = sys::fork_process(|| {
            socket = None;
            detach_streams();
            recorder::run_recorder(&plan, supervisor_pid, child_socket, signals.unblock_sigchld(), host);
        })?;
        Ok(Self {
            pid: Some(pid),
            socket: socket.ok_or(io::ErrorKind::NotConnected)?,
            max_rss_bytes: 0,
            received_signals: Vec::new(),
        })
    }

    fn send_message(&mut self, message: &Message) {
        // A send error means that the recorder has exited, and is ignored.
        let _ = serde_json::to_vec(message).map(|text| self.socket.write_all(&text));
    }

    fn report_exited_process(&mut self, max_rss_bytes: u64) {
        if max_rss_bytes > self.max_rss_bytes {
            self.max_rss_bytes = max_rss_bytes;
            self.send_message(&Message::ProcessExited(max_rss_bytes));
        }
    }

    /// Waits until `deadline` for the recorder to report a signal. Returns `Ok(None)` if it has exited.
    fn receive_signal(&mut self, deadline: Instant) -> io::Result<Option<i32>> {
        let timeout = deadline.saturating_duration_since(Instant::now()).max(Duration::from_millis(1));
        self.socket.set_read_timeout(Some(timeout))?;
        let mut signal = [0];
        Ok((self.socket.read(&mut signal)? > 0).then_some(signal[0].into()))
    }

    fn finish(mut self, status: Option<i32>, is_exit_blocked: bool) {
        self.send_message(&Message::JobEnded { status, is_exit_blocked });
        let deadline = Instant::now() + SHUTDOWN_TIMEOUT;
        let has_exited = loop {
            match self.receive_signal(deadline) {
                Ok(Some(_)) if Instant::now() < deadline => {}
                result => break matches!(result, Ok(None)),
            }
        };
        match self.pid {
            Some(pid) if has_exited => _ = sys::wait_for_pid(pid),
            Some(pid) => sys::send_signal(pid, libc::SIGKILL),
            None => {}
        }
    }
}

/// Redirects stdin and stdout to /dev/null, so that pipes reach EOF when the job closes them. Stderr stays open for the
/// summary.
fn detach_streams() {
    if let Ok(null) = File::options().read(true).write(true).open("/dev/null") {
        let _ = (rustix::stdio::dup2_stdin(&null), rustix::stdio::dup2_stdout(&null));
    }
    sys::close_inherited_fds();
}
