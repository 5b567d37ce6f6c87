//! Writes lines on a dedicated thread, so that an unresponsive mount does not block sampling.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, SyncSender, channel, sync_channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use jobsize_core::Text;

use crate::format::Line;
use crate::plan::Host;

/// Writing is aborted above this backlog, because the buffer counts toward the job's memory.
const MAX_BUFFER_BYTES: usize = 4 << 20;
const SYNC_INTERVAL: Duration = Duration::from_secs(20);
/// Slurm splits task output lines longer than 1,024 bytes.
const MAX_FRAGMENT_BYTES: usize = 800;

pub enum Target {
    /// A journal file. Its parent directory is created if missing.
    Journal(PathBuf),
    /// The host decides whether an existing file may be replaced.
    Output(PathBuf, Arc<dyn Host>),
    /// Standard output, split into fragments prefixed with this tag.
    Pipe(String),
}

/// Replaceable lines stay at the end of the file and are overwritten, so frequent flushes do not grow the file.
#[derive(Default)]
struct WriteBuffer {
    finalized: Vec<u8>,
    /// By whether the line is a bucket, and its host.
    replaceable: BTreeMap<(bool, Text), Vec<u8>>,
    has_overflowed: bool,
}

pub struct Writer {
    buffer: Arc<Mutex<WriteBuffer>>,
    wake_sender: Option<SyncSender<()>>,
    result_receiver: Receiver<io::Result<()>>,
    destination: String,
}

impl Writer {
    pub fn start_node_recorders(target: Target) -> Self {
        let destination = match &target {
            Target::Journal(path) => path.parent().unwrap_or(path).display().to_string(),
            Target::Output(path, _) => path.display().to_string(),
            Target::Pipe(_) => "the pipe".into(),
        };
        let ((wake_sender, wake_receiver), (result_sender, result_receiver)) = (sync_channel(1), channel());
        let buffer = Arc::<Mutex<WriteBuffer>>::default();
        let shared_buffer = Arc::clone(&buffer);
        crate::spawn_thread(move || _ = result_sender.send(run_write_loop(&target, &shared_buffer, &wake_receiver)));
        Self { buffer, wake_sender: Some(wake_sender), result_receiver, destination }
    }

    pub fn push(&self, line: &Line) {
        let Ok(mut text) = serde_json::to_vec(line) else { return };
        text.push(b'\n');
        let mut buffer = self.buffer.lock().unwrap_or_else(PoisonError::into_inner);
        buffer.has_overflowed |= buffer.finalized.len() > MAX_BUFFER_BYTES;
        let key = (matches!(line, Line::Bucket(_)), line.get_host().unwrap_or_default().into());
        match line {
            _ if buffer.has_overflowed => {}
            _ if line.is_replaceable() => _ = buffer.replaceable.insert(key, text),
            // An end line stays the file's last.
            Line::Outcome(_) => {
                let WriteBuffer { finalized, replaceable, .. } = &mut *buffer;
                finalized.extend(replaceable.extract_if(.., |(is_bucket, _), _| !is_bucket).flat_map(|(_, line)| line));
                finalized.extend(text);
            }
            _ => {
                buffer.replaceable.remove(&key);
                buffer.finalized.extend(text);
            }
        }
        if buffer.finalized.len() > MAX_BUFFER_BYTES / 16 {
            self.flush();
        }
    }

    pub fn flush(&self) {
        // A full channel means that a write is already pending.
        self.wake_sender.iter().for_each(|wake_sender| _ = wake_sender.try_send(()));
    }

    /// Starts the final write without waiting for it.
    pub fn close(&mut self) {
        self.flush();
        self.wake_sender = None;
    }

    /// Waits until `deadline` for the final write. Returns an error message on failure or timeout.
    pub fn wait(&self, deadline: Instant) -> Result<(), String> {
        let result = self.result_receiver.recv_timeout(deadline.saturating_duration_since(Instant::now()));
        let result = result.unwrap_or_else(|_| Err(io::Error::other("the write timed out")));
        result.map_err(|error| format!("could not save the recording in {}: {error}", self.destination))
    }
}

/// Writes `shared_buffer` to `target` on each wakeup. A failed write is retried on the next one, because disk space may
/// be freed.
fn run_write_loop(target: &Target, shared_buffer: &Mutex<WriteBuffer>, wake_receiver: &Receiver<()>) -> io::Result<()> {
    let (mut file, mut offset, mut last_sync, mut result) = (None::<File>, 0, Instant::now(), Ok(()));
    let mut length = 0;
    for () in wake_receiver {
        let (text, finalized_length) = {
            let buffer = shared_buffer.lock().unwrap_or_else(PoisonError::into_inner);
            if buffer.has_overflowed {
                return result.and(Err(io::Error::other("the write backlog exceeded 4 MiB")));
            }
            let replaceable = buffer.replaceable.values().flatten();
            (buffer.finalized.iter().chain(replaceable).copied().collect::<Vec<u8>>(), buffer.finalized.len())
        };
        let mut write_to_file = |path: &Path| {
            let file = match &file {
                Some(file) => file,
                None => &*file.insert(create_file(path, target)?),
            };
            let end = offset + text.len() as u64;
            length = end.max(length);
            file.write_all_at(&text, offset)?;
            if end < length {
                file.set_len(end)?;
                length = end;
            }
            if last_sync.elapsed() > SYNC_INTERVAL {
                last_sync = Instant::now();
                file.sync_data()?;
            }
            Ok(())
        };
        result = match target {
            Target::Journal(path) | Target::Output(path, _) => write_to_file(path),
            Target::Pipe(tag) => io::stdout().write_all(&encode_fragments(tag, &text)),
        };
        if result.is_ok() {
            offset += finalized_length as u64;
            shared_buffer.lock().unwrap_or_else(PoisonError::into_inner).finalized.drain(..finalized_length);
        }
    }
    // NFS reports a full quota only when the data reaches the server.
    result.and_then(|()| file.map_or(Ok(()), |file| file.sync_data()))
}

fn create_file(path: &Path, target: &Target) -> io::Result<File> {
    if let Target::Output(_, host) = target {
        host.check_output(path).map_err(io::Error::other)?;
        // If this fails, so does `create_new`.
        let _ = fs::remove_file(path);
    } else if let Some(directory) = path.parent() {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    }
    File::options().write(true).create_new(true).mode(0o600).open(path)
}

/// Splits `lines` into `TAG +start` and `TAG .end` fragments, which can be reassembled after interleaving with other
/// nodes' output.
pub fn encode_fragments(tag: &str, lines: &[u8]) -> Vec<u8> {
    let fragment = |fragment: &[u8]| match fragment.ends_with(b"\n") {
        true => [tag.as_bytes(), b" .", fragment].concat(),
        false => [tag.as_bytes(), b" +", fragment, b"\n"].concat(),
    };
    lines.split_inclusive(|&c| c == b'\n').flat_map(|line| line.chunks(MAX_FRAGMENT_BYTES)).flat_map(fragment).collect()
}
