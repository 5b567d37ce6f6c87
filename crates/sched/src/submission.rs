//! Runs sbatch or qsub on a complete command line, and reads the job's ID from its output.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use jobsize_core::Dialect;

use crate::command::{SchedulerCommand, build_command};
use crate::{Error, Result};

const SUBMIT_TIMEOUT: Duration = Duration::from_secs(120);
/// Failures after which the scheduler may have queued the job all the same.
const AMBIGUOUS_MESSAGES: [&str; 5] =
    ["timed out", "zero bytes", "connection reset", "end of file", "communication failure"];

#[derive(Clone, Debug)]
pub struct SubmitCommand {
    pub dialect: Dialect,
    pub words: Vec<OsString>,
    /// Replaces the caller's standard input.
    pub input: Option<Vec<u8>>,
    /// Changes to the caller's environment. `None` removes a variable.
    pub variables: Vec<(&'static str, Option<String>)>,
    /// `None` is the caller's.
    pub directory: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct JobReceipt {
    pub id: String,
    /// The cluster that took the job, if the output names it.
    pub cluster: Option<String>,
}

impl SubmitCommand {
    pub fn new(dialect: Dialect, words: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        let words = words.into_iter().map(Into::into).collect();
        Self { dialect, words, input: None, variables: Vec::new(), directory: None }
    }

    /// Submits the job. Returns its receipt, and the warnings and notices that came with it.
    pub fn submit(&self) -> Result<(JobReceipt, String)> {
        let mut command =
            SchedulerCommand::for_submission(self.get_program()).timeout(SUBMIT_TIMEOUT).args(&self.words);
        for (name, value) in &self.variables {
            command = match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        command = self.directory.iter().fold(command, |command, directory| command.current_dir(directory));
        command = self.input.iter().fold(command, |command, input| command.stdin(input));
        let (stdout, status) = command.capture_output()?;
        status.check_success()?;
        let stdout = String::from_utf8_lossy(&stdout);
        let receipt = parse_receipt(&stdout, self.dialect).ok_or_else(|| {
            Error::InvalidData(format!("{} gave no job id; its output was: {}", self.get_program(), stdout.trim()))
        })?;
        let notices = stdout.lines().filter(|line| parse_receipt(line, self.dialect).as_ref() != Some(&receipt));
        Ok((receipt.clone(), status.stderr.lines().chain(notices).collect::<Vec<_>>().join("\n")))
    }

    /// Runs the command on the caller's own streams, for as long as it takes. Returns its exit status as a shell
    /// reports it, and the receipt that it printed.
    pub fn run_attached(&self) -> Result<(u8, Option<JobReceipt>)> {
        let mut command = self.to_command();
        command.stdin(if self.input.is_some() { Stdio::piped() } else { Stdio::inherit() }).stdout(Stdio::piped());
        let mut child = command.spawn().map_err(|cause| self.to_spawn_error(cause))?;
        let (stdin, mut stdout) = (child.stdin.take(), child.stdout.take().expect("piped above"));
        let mut copier = StdoutCopier(Vec::new());
        std::thread::scope(|scope| {
            if let Some((mut stdin, input)) = stdin.zip(self.input.as_ref()) {
                // A command that closes its input early reports the failure in its exit status.
                scope.spawn(move || stdin.write_all(input));
            }
            io::copy(&mut stdout, &mut copier)
        })?;
        let status = child.wait()?;
        let exit_code = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1);
        Ok((exit_code as u8, parse_receipt(&String::from_utf8_lossy(&copier.0), self.dialect)))
    }

    /// Replaces this process by the command, so that it gets the terminal and the signals. Where `input` has to be
    /// written, it runs the command instead and returns its exit status.
    pub fn exec(&self) -> Result<u8> {
        match self.input {
            Some(_) => Ok(self.run_attached()?.0),
            None => Err(self.to_spawn_error(self.to_command().exec())),
        }
    }

    fn get_program(&self) -> &'static str {
        match self.dialect {
            Dialect::Slurm => "sbatch",
            Dialect::Pbs | Dialect::Torque => "qsub",
        }
    }

    fn to_spawn_error(&self, cause: io::Error) -> Error {
        Error::Spawn { program: self.get_program().into(), cause }
    }

    fn to_command(&self) -> Command {
        let mut command = build_command(self.get_program());
        command.args(&self.words);
        self.directory.iter().for_each(|directory| _ = command.current_dir(directory));
        for (name, value) in &self.variables {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        command
    }
}

/// Keeps what it passes on to standard output. The job is submitted even if nobody reads that.
struct StdoutCopier(Vec<u8>);

impl Write for StdoutCopier {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let _ = io::stdout().write_all(bytes).and_then(|()| io::stdout().flush());
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Finds the job's ID in `output`, around which a site's wrapper or hook may print notices.
pub fn parse_receipt(output: &str, dialect: Dialect) -> Option<JobReceipt> {
    let build_receipt = |line: &str, separator: &str| {
        let (id, cluster) =
            line.split_once(separator).map_or((line, None), |(id, cluster)| (id, Some(cluster.to_owned())));
        id.parse::<u64>().is_ok().then(|| JobReceipt { id: id.to_owned(), cluster })
    };
    let mut lines = output.lines().map(str::trim);
    match dialect {
        Dialect::Slurm => (lines.clone())
            .find_map(|line| build_receipt(line.strip_prefix("Submitted batch job ")?, " on cluster "))
            .or_else(|| lines.find_map(|line| build_receipt(line, ";"))),
        Dialect::Pbs | Dialect::Torque => {
            lines.rfind(|line| crate::pbs::is_job_id(line)).map(|id| JobReceipt { id: id.to_owned(), cluster: None })
        }
    }
}

/// Returns whether the job may have been queued although its submission failed with `error`.
pub fn is_ambiguous_failure(error: &Error) -> bool {
    match error {
        Error::Timeout { .. } => true,
        Error::CommandFailed { stderr, .. } | Error::ClusterUnreachable { stderr, .. } => {
            AMBIGUOUS_MESSAGES.iter().any(|message| stderr.to_lowercase().contains(message))
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn notices_are_not_taken_for_job_id() {
        let parse = |output| parse_receipt(output, Dialect::Slurm).map(|receipt| (receipt.id, receipt.cluster));
        assert_eq!(parse("41\n1500 core-hours remain\n"), Some(("41".into(), None)));
        assert_eq!(parse("7\nSubmitted batch job 41 on cluster b\n"), Some(("41".into(), Some("b".into()))));
        assert_eq!(parse("welcome\n41;b\n"), Some(("41".into(), Some("b".into()))));
        assert_eq!(parse("1500 core-hours remain"), None);
    }
}
