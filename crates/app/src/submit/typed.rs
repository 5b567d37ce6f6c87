//! Interprets the words that a user typed for sbatch or qsub.

use std::io::{IsTerminal, Read};
use std::path::PathBuf;

use anyhow::Result;
use jobsize_core::Dialect;
use jobsize_script::{Script, Submission, SubmitLine};

use super::{SubmissionPlan, parse_submitted_script};
use crate::Application;
use crate::copy::{self, SubmitValues};
use crate::scripts;

/// Options with which no script is read, or no job is queued.
const INFORMATIONAL_OPTIONS: [&str; 6] = ["help", "usage", "version", "autocomplete", "test-only", "-I"];

/// A command line whose script jobsize can find without guessing.
#[derive(Clone)]
pub struct TypedSubmission {
    dialect: Dialect,
    values: SubmitValues,
    script_words: Vec<String>,
    source: ScriptSource,
}

#[derive(Clone)]
enum ScriptSource {
    File(PathBuf),
    Wrapped(String),
    Input(Vec<u8>),
}

impl TypedSubmission {
    /// Returns `None` if `words` are for the scheduler alone. It reads standard input if the script is there.
    pub fn parse(dialect: Dialect, words: &[String]) -> std::io::Result<Option<Self>> {
        let line = SubmitLine::from_words(words.iter().map(String::as_str), dialect);
        let has_separator = line.options.last().is_some_and(|word| word == "--");
        let options = &words[..line.options.len() - usize::from(has_separator)];
        let header = Script::parse_with_submission("#!/bin/sh\n", Some(dialect), Submission::with_options(options));
        let is_informational = |name: &&str| header.get_directive(name).is_some();
        // What follows qsub's `--` is a program, not a script.
        if INFORMATIONAL_OPTIONS.iter().any(is_informational) || has_separator && dialect != Dialect::Slurm {
            return Ok(None);
        }
        let script_words = words[options.len()..].to_vec();
        let source = match (header.get_value("wrap"), &line.script) {
            (Some(command), _) if script_words.is_empty() => ScriptSource::Wrapped(command.to_owned()),
            // A pipe can be read only once, and sbatch also searches the `PATH`.
            (None, Some(path)) if !path.starts_with("/dev/") && std::path::Path::new(path).is_file() => {
                ScriptSource::File(path.into())
            }
            (None, None) if header.errors.is_empty() && !std::io::stdin().is_terminal() => {
                let mut bytes = Vec::new();
                std::io::stdin().read_to_end(&mut bytes)?;
                ScriptSource::Input(bytes)
            }
            _ => return Ok(None),
        };
        // Torque's arguments are an option, and its options may follow the script.
        let arguments = match (&source, dialect) {
            (ScriptSource::File(_), Dialect::Slurm) => line.arguments,
            (_, Dialect::Pbs | Dialect::Torque) if script_words.len() > 1 => return Ok(None),
            _ => header.get_value("-F").and_then(shlex::split).unwrap_or_default(),
        };
        Ok(Some(Self { dialect, values: SubmitValues { options: options.to_vec(), arguments }, script_words, source }))
    }

    /// Returns what was read from standard input.
    pub fn get_input(&self) -> Option<Vec<u8>> {
        if let ScriptSource::Input(bytes) = &self.source { Some(bytes.clone()) } else { None }
    }

    pub fn into_plan(self, app: &Application) -> Result<SubmissionPlan<'_>> {
        let (bytes, path) = match self.source {
            ScriptSource::File(path) => (scripts::read_script(&path)?, Some(path)),
            ScriptSource::Wrapped(command) => (format_wrapped_script(&command), None),
            ScriptSource::Input(bytes) => (bytes, None),
        };
        // qsub is PBS's or Torque's.
        let site_dialect = app.get_site()?.dialect.filter(|dialect| dialect.is_same_family(self.dialect));
        let script = parse_submitted_script(app, bytes, site_dialect.unwrap_or(self.dialect), &self.values.options)?;
        Ok(SubmissionPlan { app, path, values: self.values, script_words: self.script_words, script })
    }
}

impl SubmissionPlan<'_> {
    /// Returns whether the scheduler's command waits for the job, or queues none.
    pub fn is_blocking(&self) -> bool {
        copy::find_blocking_directive(&self.script).or(self.script.get_directive("test-only")).is_some()
    }
}

/// Returns the script that sbatch makes of `--wrap=command`, apart from its comment.
pub(super) fn format_wrapped_script(command: &str) -> Vec<u8> {
    format!("#!/bin/sh\n{command}\n").into_bytes()
}
