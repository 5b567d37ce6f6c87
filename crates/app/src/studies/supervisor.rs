//! The supervisor process, which runs one local trial and terminates all its processes as a scheduler would.
//!
//! Its standard input is a pipe from `study run`. The pipe closes however that process ends, even by `SIGKILL`.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use jobsize_core::State;
use rustix::process::{Pid, Signal, WaitOptions};

/// The time between `SIGTERM` and `SIGKILL`.
const GRACE_PERIOD: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

enum Event {
    Locked(File),
    Exited(io::Result<ExitStatus>),
    StudyEnded,
}

/// Runs `words` while holding `lock_path`, and then removes `scratch`. Returns the trial's state and elapsed seconds.
/// The trial's own output goes to standard error.
pub fn run_supervisor(
    lock_path: &Path,
    scratch: &Path,
    timeout_seconds: Option<u64>,
    words: &[OsString],
) -> Result<(State, f64)> {
    let outcome = supervise_trial(lock_path, timeout_seconds, words);
    terminate_descendants();
    let _ = fs::remove_dir_all(scratch);
    let (state, seconds, _lock) = outcome?;
    Ok((state, seconds))
}

fn supervise_trial(
    lock_path: &Path,
    timeout_seconds: Option<u64>,
    words: &[OsString],
) -> Result<(State, f64, Option<File>)> {
    // Orphans then become children of this process, where `terminate_descendants` finds them.
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    let (sender, events) = mpsc::channel();
    let send_from_thread = |wait: Box<dyn FnOnce() -> Event + Send>| {
        let sender = sender.clone();
        std::thread::spawn(move || _ = sender.send(wait()));
    };
    send_from_thread(Box::new(|| {
        let _ = io::stdin().read(&mut [0]);
        Event::StudyEnded
    }));
    let lock = File::options().write(true).open(lock_path)?;
    send_from_thread(Box::new(|| {
        // A file system without locks fails at once.
        let _ = lock.lock();
        Event::Locked(lock)
    }));
    let Event::Locked(lock) = events.recv()? else { return Ok((State::Cancelled, 0.0, None)) };

    let start = Instant::now();
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).stdin(Stdio::null()).stdout(io::stderr().as_fd().try_clone_to_owned()?);
    let mut child = command.spawn().context("could not start the trial")?;
    send_from_thread(Box::new(move || Event::Exited(child.wait())));
    let state = match events.recv_timeout(timeout_seconds.map_or(Duration::MAX, Duration::from_secs)) {
        Ok(Event::Exited(Ok(status))) if status.success() => State::Completed,
        Ok(Event::Exited(_)) => State::Failed,
        Ok(_) => State::Cancelled,
        Err(_) => State::Timeout,
    };
    Ok((state, start.elapsed().as_secs_f64(), Some(lock)))
}

fn terminate_descendants() {
    let signal_all = |signal| {
        let pids = jobsize_record::list_descendants(std::process::id()).into_iter();
        pids.filter_map(|pid| Pid::from_raw(pid as i32)).for_each(|pid| _ = rustix::process::kill_process(pid, signal));
    };
    signal_all(Signal::TERM);
    let start = Instant::now();
    // `wait` fails once no child remains. An unkillable process is abandoned after twice `GRACE_PERIOD`.
    while let Ok(reaped) = rustix::process::wait(WaitOptions::NOHANG)
        && start.elapsed() < GRACE_PERIOD * 2
    {
        if start.elapsed() > GRACE_PERIOD {
            signal_all(Signal::KILL);
        }
        if reaped.is_none() {
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}
