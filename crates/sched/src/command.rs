//! Runs a scheduler command without a shell, with drained pipes and an inactivity timeout.

use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, sync_channel};
use std::time::Duration;
use std::{env, fs, thread};

use rustix::event::{PollFd, PollFlags, poll};
use wait_timeout::ChildExt;

use crate::{Error, Result};

/// The programs under whose names jobsize may be installed.
pub const SUBMIT_PROGRAMS: [&str; 2] = ["sbatch", "qsub"];
const MAX_WRAPPER_BYTES: u64 = 4096;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const CHUNK_BYTES: usize = 1 << 16;
const PIPE_CAPACITY_BYTES: usize = 1 << 19;
const READ_BATCH_DELAY: Duration = Duration::from_millis(1);
/// Limit on buffered output. Streamed output has no limit.
const MAX_OUTPUT_BYTES: u64 = 256 << 20;

/// Environment variables with these prefixes change the output format or job selection of the query commands.
const FORMAT_VARIABLE_PREFIXES: [&str; 10] = [
    "SACCT_FORMAT",
    "SSTAT_",
    "SQUEUE_",
    "SINFO_",
    "SCANCEL_",
    "SCONTROL_",
    "SLURM_TIME_FORMAT",
    "SLURM_BITSTR_LEN",
    "SLURM_JSON",
    "SLURM_YAML",
];

const CONNECTION_ERROR_PATTERNS: [&str; 8] = [
    "could not establish a configuration source",
    "unable to process configuration file",
    "unable to contact slurm controller",
    "problem talking to the database",
    "connection refused",
    "cannot connect to",
    "pbsconf error",
    "unknown host",
];

pub struct SchedulerCommand {
    program: String,
    command: Command,
    timeout: Duration,
    input: Option<Vec<u8>>,
}

/// Exit status and standard error of a command.
pub struct CommandStatus {
    pub program: String,
    pub success: bool,
    pub stderr: String,
}

static FINISHED_COMMAND_COUNT: AtomicUsize = AtomicUsize::new(0);

/// Returns how many commands have finished in this process, which tells a slow scheduler from a hung one.
pub fn count_finished_commands() -> usize {
    FINISHED_COMMAND_COUNT.load(Ordering::Relaxed)
}

/// Returns whether `program` is on the `PATH`.
pub fn is_on_path(program: &str) -> bool {
    find_path_index(program).is_some()
}

/// Returns the zero-based index of the `PATH` directory that contains `program`.
pub fn find_path_index(program: &str) -> Option<usize> {
    locate_program(program).map(|(index, _)| index)
}

/// Searches `PATH`, then `PBS_O_PATH`, for `program`. A PBS job starts with a minimal `PATH` that often lacks qstat.
fn locate_program(program: &str) -> Option<(usize, PathBuf)> {
    let is_executable = |file: &Path| file.metadata().is_ok_and(|m| m.is_file() && m.permissions().mode() & 0o111 != 0);
    let search_paths = ["PATH", "PBS_O_PATH"].map(env::var_os);
    let candidates = search_paths.iter().flatten().flat_map(env::split_paths).map(|directory| directory.join(program));
    let mut files = candidates.enumerate().filter(|(_, file)| is_executable(file));
    files.find(|(_, file)| !SUBMIT_PROGRAMS.contains(&program) || !is_jobsize(file))
}

/// Returns whether `file` is jobsize under another name, or a script that calls it.
fn is_jobsize(file: &Path) -> bool {
    let length = file.metadata().map_or(0, |metadata| metadata.len());
    let calls_jobsize = || {
        let text = String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned();
        let is_call = |line: &str| {
            let words: Vec<&str> = line.split([' ', '"', '\'']).filter(|word| !word.is_empty()).collect();
            let is_jobsize_word = |word: &str| word.rsplit('/').next() == Some("jobsize");
            !line.starts_with('#')
                && words.windows(2).any(|pair| is_jobsize_word(pair[0]) && SUBMIT_PROGRAMS.contains(&pair[1]))
        };
        text.lines().any(is_call)
    };
    fs::metadata("/proc/self/exe").is_ok_and(|own| own.len() == length)
        || file.canonicalize().is_ok_and(|target| target.ends_with("jobsize"))
        || length <= MAX_WRAPPER_BYTES && calls_jobsize()
}

/// Returns a command that runs the scheduler's own `program`, with the caller's environment.
pub fn build_command(program: &str) -> Command {
    let needs_search = SUBMIT_PROGRAMS.contains(&program) || env::var_os("PBS_O_PATH").is_some();
    let mut command = match needs_search.then(|| locate_program(program)) {
        Some(Some((_, file))) => Command::new(std::path::absolute(&file).unwrap_or(file)),
        // The `PATH` has at most jobsize under this name, so the command must fail as a missing one does.
        Some(None) => Command::new(Path::new("/nonexistent").join(program)),
        None => Command::new(program),
    };
    command.arg0(program);
    command
}

impl SchedulerCommand {
    /// Creates a query command, with the user's format variables removed from its environment.
    pub fn new(program: &str) -> Self {
        let mut command = Self::for_submission(program);
        for (name, _) in env::vars_os() {
            if FORMAT_VARIABLE_PREFIXES.iter().any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes())) {
                command.command.env_remove(name);
            }
        }
        command
    }

    /// Creates a command with an unmodified environment, because a submitted job inherits it.
    pub fn for_submission(program: &str) -> Self {
        Self { program: program.to_owned(), command: build_command(program), timeout: DEFAULT_TIMEOUT, input: None }
    }

    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn env_remove(mut self, name: &str) -> Self {
        self.command.env_remove(name);
        self
    }

    pub fn current_dir(mut self, directory: &Path) -> Self {
        self.command.current_dir(directory);
        self
    }

    pub fn stdin(self, bytes: &[u8]) -> Self {
        Self { input: Some(bytes.to_vec()), ..self }
    }

    /// Sets the inactivity `timeout`: the maximum time without output. `JOBSIZE_TIMEOUT` overrides it.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Runs the command and returns its standard output. Fails on a nonzero exit status.
    pub fn read_stdout(self) -> Result<String> {
        let (stdout, mut command_status) = self.capture_output()?;
        // squeue exits with 0 when the controller does not answer.
        command_status.success &= !(stdout.is_empty() && command_status.stderr.contains("timed out"));
        command_status.check_success().map(|()| String::from_utf8_lossy(&stdout).into_owned())
    }

    /// Runs the command and returns its standard output and status. A nonzero exit status is not an error.
    pub fn capture_output(self) -> Result<(Vec<u8>, CommandStatus)> {
        self.stream_stdout(|stdout| {
            let mut bytes = Vec::new();
            if stdout.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes)? as u64 == MAX_OUTPUT_BYTES {
                return Err(Error::InvalidData(format!(
                    "the command output is over the limit of {} MiB",
                    MAX_OUTPUT_BYTES >> 20
                )));
            }
            Ok(bytes)
        })
    }

    /// Streams standard output to `consume`. The caller checks the exit status with [`CommandStatus::check_success`].
    pub fn stream_stdout<T>(mut self, consume: impl FnOnce(&mut dyn Read) -> Result<T>) -> Result<(T, CommandStatus)> {
        let program = self.program;
        let timeout_override = env::var("JOBSIZE_TIMEOUT").ok().and_then(|seconds| seconds.parse::<u32>().ok());
        let timeout = timeout_override.map_or(self.timeout, |seconds| Duration::from_secs(seconds.max(1).into()));
        let stdin = if self.input.is_some() { Stdio::piped() } else { Stdio::null() };
        let spawned = self.command.stdin(stdin).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = ChildGuard(spawned.map_err(|cause| Error::Spawn { program: program.clone(), cause })?);
        if let Some((mut stdin, input)) = child.0.stdin.take().zip(self.input) {
            // Write errors are ignored: a command that closes stdin early reports the failure in its exit status.
            thread::spawn(move || stdin.write_all(&input));
        }
        let stderr = spawn_stderr_reader(child.0.stderr.take().expect("piped above"));
        let mut stdout = TimeoutPipe::new(child.0.stdout.take().expect("piped above"), timeout);

        let consumed =
            consume(&mut stdout).and_then(|value| Ok(io::copy(&mut stdout, &mut io::sink()).map(|_| value)?));
        let timeout_error = || Error::Timeout { program: program.clone(), seconds: timeout.as_secs() };
        if stdout.timed_out {
            return Err(timeout_error());
        }
        let consumed = match consumed {
            Err(error) if !stdout.at_eof => return Err(error),
            consumed => consumed,
        };
        let status = child.0.wait_timeout(timeout)?.ok_or_else(timeout_error)?;
        let stderr = stderr.recv_timeout(Duration::from_secs(2)).unwrap_or_default();
        FINISHED_COMMAND_COUNT.fetch_add(1, Ordering::Relaxed);
        let command_status = CommandStatus { program, success: status.success(), stderr };
        match consumed {
            Ok(value) => Ok((value, command_status)),
            // Prefer the command's own error, which explains malformed output better than the parse error.
            Err(error) => command_status.check_success().and(Err(error)),
        }
    }
}

impl CommandStatus {
    pub fn check_success(&self) -> Result<()> {
        if self.success {
            return Ok(());
        }
        let program = self.program.clone();
        let is_connection_error =
            |line: &&str| CONNECTION_ERROR_PATTERNS.iter().any(|pattern| line.to_lowercase().contains(pattern));
        Err(match (self.stderr.lines().rfind(is_connection_error), self.stderr.trim()) {
            (Some(line), _) => Error::ClusterUnreachable { program, stderr: line.trim().to_owned() },
            (None, "") => {
                Error::CommandFailed { program, stderr: "it exited unsuccessfully with no error message".to_owned() }
            }
            (None, stderr) => Error::CommandFailed { program, stderr: stderr.to_owned() },
        })
    }
}

/// Kills and reaps the child process on drop.
struct ChildGuard(Child);

impl Drop for ChildGuard {
    fn drop(&mut self) {
        // Both calls fail only if the child has already exited.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn spawn_stderr_reader(mut stderr: impl Read + Send + 'static) -> Receiver<String> {
    let (sender, receiver) = sync_channel(1);
    thread::spawn(move || {
        let mut captured = Vec::new();
        let _ = (&mut stderr).take(CHUNK_BYTES as u64).read_to_end(&mut captured);
        let _ = io::copy(&mut stderr, &mut io::sink());
        sender.send(String::from_utf8_lossy(&captured).into_owned())
    });
    receiver
}

/// Pipe with a read timeout, so that a wrapper's child processes cannot block the reader by keeping it open.
struct TimeoutPipe {
    source: ChildStdout,
    timeout: Duration,
    /// Total bytes read, and bytes returned by the last read.
    read_byte_counts: (usize, usize),
    timed_out: bool,
    at_eof: bool,
}

impl TimeoutPipe {
    fn new(source: ChildStdout, timeout: Duration) -> Self {
        let _ = rustix::pipe::fcntl_setpipe_size(&source, PIPE_CAPACITY_BYTES);
        Self { source, timeout, read_byte_counts: (0, 0), timed_out: false, at_eof: false }
    }
}

impl Read for TimeoutPipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (total_bytes, last_read_bytes) = self.read_byte_counts;
        // Batch the reads: waking the reader for every line of a large output would slow the command down.
        if total_bytes > CHUNK_BYTES && (1..buffer.len()).contains(&last_read_bytes) {
            thread::sleep(READ_BATCH_DELAY);
        }
        let timeout = self.timeout.try_into().ok();
        let poll_readable = || poll(&mut [PollFd::new(&self.source, PollFlags::IN)], timeout.as_ref());
        self.timed_out = self.timed_out || rustix::io::retry_on_intr(poll_readable)? == 0;
        if self.timed_out {
            return Err(io::ErrorKind::TimedOut.into());
        }
        let length = self.source.read(buffer)?;
        self.read_byte_counts = (total_bytes + length, length);
        self.at_eof |= length == 0 && !buffer.is_empty();
        Ok(length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_shell_command(script: &str) -> SchedulerCommand {
        SchedulerCommand::new("sh").args(["-c", script])
    }

    #[test]
    fn large_stdin_and_output_do_not_deadlock() {
        let input = vec![b'x'; 1 << 20];
        let (stdout, command_status) =
            build_shell_command("head -c 500000 /dev/zero >&2; cat").stdin(&input).capture_output().unwrap();
        assert!(command_status.success && stdout == input);
    }

    #[test]
    fn idle_command_times_out() {
        let result = build_shell_command("echo half; exec sleep 60").timeout(Duration::from_millis(200)).read_stdout();
        assert!(matches!(result, Err(Error::Timeout { .. })));
    }

    #[test]
    fn errors_include_cause() {
        let get_error_message = |script| build_shell_command(script).read_stdout().unwrap_err().to_string();
        assert_eq!(get_error_message("echo no such job >&2; exit 1"), "sh failed: no such job");
        assert!(get_error_message("echo Unable to contact slurm controller >&2; exit 1").contains("found no cluster"));
        assert!(matches!(SchedulerCommand::new("/no/such/program").read_stdout(), Err(Error::Spawn { .. })));
    }
}
