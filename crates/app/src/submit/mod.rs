//! Checks, sizes, records and submits a job.

mod attempt;
mod dependencies;
mod recorder_hook;
pub mod retry;
mod retry_job;
mod retry_source;
pub mod soonest;
mod torque_retry;
pub mod typed;

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
pub use attempt::PreparedAttempt;
use jobsize_advise::sizing::{Advice, SizingInput};
use jobsize_core::job::Submission;
use jobsize_core::{Dialect, Severity};
use jobsize_lint as lint;
use jobsize_sched::Scheduler;
use jobsize_script::{Origin, Pins, Script};

pub use crate::copy::{Attempt, SubmitValues};
use crate::evidence::{Evidence, Options};
use crate::machine::LocalMachine;
use crate::scripts::build_submission;
use crate::work::{Invocation, JobVariables, WorkInspector, resolve_start_directory};
use crate::{Application, copy, files};

/// A script with its command line, before anything is submitted.
#[derive(Clone)]
pub struct SubmissionPlan<'a> {
    app: &'a Application,
    /// `None` for a wrapped command, or a script on standard input.
    path: Option<PathBuf>,
    values: SubmitValues,
    /// The words that follow the options on the scheduler's command line.
    script_words: Vec<String>,
    pub script: Script,
}

impl Application {
    /// Returns the scheduler, or an error that says where to find one.
    pub fn require_scheduler(&self) -> Result<&dyn Scheduler> {
        self.get_scheduler().context("found neither sbatch nor qsub; run this on a cluster's login node")
    }

    pub fn ensure_retry_count(&self, retry_count: u32) -> Result<()> {
        let max_count = self.get_site()?.command_limits.retries.unwrap_or(u32::MAX);
        anyhow::ensure!(retry_count <= max_count, "this site allows --retry {max_count} at most");
        Ok(())
    }

    /// Reads the script at `path`. `options` are for the scheduler, and `arguments` for the script.
    pub fn prepare_submission(
        &self,
        path: &Path,
        options: &[String],
        arguments: &[String],
    ) -> Result<SubmissionPlan<'_>> {
        let scheduler = self.require_scheduler()?;
        let script = parse_submitted_script(self, copy::read_runnable_script(path)?, scheduler.dialect(), options)?;
        copy::ensure_nonblocking_submit(&script)?;
        // A pipe has been read by now, so the scheduler gets its content.
        let path = path
            .is_file()
            .then(|| if path.to_string_lossy().starts_with('-') { Path::new(".").join(path) } else { path.to_owned() });
        let path_text =
            path.as_deref().map(|path| path.to_str().context("the script's path is not UTF-8")).transpose()?;
        let script_words = scheduler.build_script_words(path_text, arguments)?;
        let values = SubmitValues { options: options.to_vec(), arguments: arguments.to_vec() };
        Ok(SubmissionPlan { app: self, path, values, script_words, script })
    }
}

impl SubmissionPlan<'_> {
    pub fn get_path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// Returns the errors and warnings of `check`, without its notes.
    pub fn check_script(&self) -> Result<Vec<lint::Diagnostic>> {
        let machine = LocalMachine::new(self.app, self.get_path().unwrap_or(Path::new("")), self.script.dialect);
        let ignored: Vec<String> =
            self.app.get_variable("JOBSIZE_IGNORE").unwrap_or_default().split(',').map(str::to_owned).collect();
        let mut diagnostics = lint::lint_script(&lint::Context {
            ignored_rules: &ignored,
            ..lint::Context::new(&self.script, self.app.get_site()?, &machine)
        });
        diagnostics.retain(|diagnostic| diagnostic.finding.severity != Severity::Note);
        Ok(diagnostics)
    }

    /// Sizes the job. With `pins_overrides`, what the command line or the environment sets stays as it is.
    pub fn recommend_request(&self, options: &Options, pins_overrides: bool) -> Result<Advice> {
        Ok(self.recommend_with_evidence(options, pins_overrides)?.1)
    }

    pub fn recommend_with_evidence(&self, options: &Options, pins_overrides: bool) -> Result<(Evidence, Advice)> {
        let (script, arguments) = (self.script.clone(), Some(&self.values.arguments[..]));
        let evidence = Evidence::collect(self.app, self.get_path(), script, &[], options, arguments)?;
        let advice = evidence.compute_advice(&SizingInput {
            pins: if pins_overrides { get_override_pins(&self.script) } else { Pins::default() },
            may_edit_body: false,
            is_for_one_submission: true,
            ..evidence.build_sizing_input(self.app, options)?
        });
        Ok((evidence, advice))
    }

    /// Returns why the job would run unrecorded, if it would.
    pub fn explain_unrecorded(&self) -> Option<&'static str> {
        recorder_hook::explain_unrecordable(self.app, &self.script).filter(|_| !self.script.get_body().has_recorder)
    }

    /// Returns the first attempt. `input` lists the paths of `--input`.
    pub fn build_attempt(&self, retry_count: u32, is_recorded: bool, input: &[PathBuf]) -> Result<PreparedAttempt> {
        let submit_directory = std::env::current_dir().context("could not determine the working directory")?;
        let invocation = Invocation {
            script: &self.script,
            directory: &resolve_start_directory(&self.script, &submit_directory),
            arguments: &self.values.arguments,
            variables: JobVariables::from_submission(&self.script, &self.app.config.variables, true),
            started: None,
        };
        let work = WorkInspector::new(self.app.get_salt(), Vec::new()).inspect(&invocation).next;
        let is_wrapped = self.script.dialect == Dialect::Slurm && self.script.get_directive("wrap").is_some();
        let bytes = if is_wrapped { Vec::new() } else { self.script.bytes().to_vec() };
        let mut attempt = Attempt::new(bytes, self.values.clone(), submit_directory);
        (attempt.remaining_retries, attempt.is_recorded) = (retry_count, is_recorded);
        attempt.submission = Submission {
            script_path: self.path.as_ref().map(|path| attempt.submit_directory.join(path).to_string_lossy().into()),
            work_digest: work.work_digest,
            input_bytes: files::compute_total_size(input)?,
            work: Some(work.identity),
            ..Submission::default()
        };
        let input = (self.path.is_none() && !is_wrapped).then(|| attempt.script.clone());
        let mut prepared = PreparedAttempt::new(self.app, attempt, &self.script, self.script_words.clone(), input)?;
        prepared.added_options.extend(dependencies::build_watcher_dependency(self.app, &self.script));
        Ok(prepared)
    }

    /// Returns the options that make the job's request that of `advice`.
    pub fn build_advised_options(&self, advice: &Advice) -> Result<Vec<String>> {
        self.script.build_submit_args(&advice.request).context("could not turn the advice into options")
    }
}

/// Fails unless the script is in the family of `dialect`, since its dialect chooses the program that submits it.
fn parse_submitted_script(app: &Application, bytes: Vec<u8>, dialect: Dialect, options: &[String]) -> Result<Script> {
    let script = Script::parse_with_submission(bytes, Some(dialect), build_submission(app, options));
    anyhow::ensure!(script.dialect.is_same_family(dialect), "the script has only #SBATCH lines, which qsub ignores");
    Ok(script)
}

/// Returns pins for the resources set on the command line or in the environment, so that advice does not change them.
fn get_override_pins(script: &Script) -> Pins {
    let overrides = script
        .directives
        .iter()
        .filter(|directive| matches!(directive.origin, Origin::CommandLine | Origin::Environment));
    overrides.map(Pins::from_directive).fold(Pins::default(), Pins::union)
}
