//! The recorder process: converts supervisor messages and signals into events for the leader.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{Sender, channel};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;

use super::{Message, leader};
use crate::plan::{Host, Plan};
use crate::session::Event;
use crate::sys::{self, Signals};

pub fn run_recorder(plan: &Plan, supervisor_pid: u32, socket: UnixStream, signals: Signals, host: impl Host) {
    let _ = rustix::thread::set_name(c"job-recorder");
    // Leaked, so that the supervisor sees EOF on the socket only when this process exits.
    let socket: &'static UnixStream = Box::leak(Box::new(socket));
    let Some(Message::Started) = receive_message(socket) else { return };
    let (events, receiver) = channel();
    let listener_sender = events.clone();
    sys::limit_malloc_arenas();
    crate::spawn_thread(move || {
        forward_events(signals, socket, &listener_sender);
        let _ = listener_sender.send(Event::Stop);
    });
    leader::run_leader(plan, supervisor_pid, signals, host, events, &receiver);
}

/// Returns the next message from `socket`, or `None` if the supervisor has exited.
fn receive_message(mut socket: &UnixStream) -> Option<Message> {
    let mut packet = [0; 256];
    let length = socket.read(&mut packet).ok()?;
    serde_json::from_slice(&packet[..length]).ok()
}

/// Forwards messages from `socket` to `events` until the supervisor exits, and reports each received signal to the
/// supervisor.
fn forward_events(signals: Signals, mut socket: &UnixStream, events: &Sender<Event>) -> Option<()> {
    let signal_fd = signals.create_signalfd().ok()?;
    loop {
        let mut poll_fds = [PollFd::new(&signal_fd, PollFlags::IN), PollFd::new(socket, PollFlags::IN)];
        retry_on_intr(|| poll(&mut poll_fds, None)).ok()?;
        let event = if poll_fds[0].revents().is_empty() {
            match receive_message(socket)? {
                Message::Started => continue,
                Message::SigtermReceived => Event::SigtermReceived,
                Message::ProcessExited(max_rss_bytes) => Event::ProcessExited(max_rss_bytes),
                Message::JobEnded { status, is_exit_blocked } => Event::JobEnded { status, is_exit_blocked },
            }
        } else {
            let signal = signals.wait();
            if !matches!(signal, libc::SIGPIPE | libc::SIGXFSZ) {
                let _ = socket.write(&[signal as u8]);
            }
            if signal != libc::SIGTERM {
                continue;
            }
            Event::SigtermReceived
        };
        events.send(event).ok()?;
    }
}
