//! Recovers all that a killed job was submitted with, since its stored attempt holds no values.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context as _, Result, bail, ensure};
use jobsize_advise::work::parse_submit_line;
use jobsize_core::text::format_list;
use jobsize_core::work::is_redacted;
use jobsize_core::{Dialect, Job};
use jobsize_sched::Scheduler;
use jobsize_script::{Script, Submission, SubmitLine};

use super::{retry_job, typed};
use crate::copy::{Attempt, SubmitValues};
use crate::work::{Invocation, JobVariables, WorkInspector};
use crate::{Application, files, runs};

const RESUBMIT_HINT: &str = "use `jobsize advise --write` and submit it again";

impl Attempt {
    pub(super) fn parse_script(&self, dialect: Dialect) -> Script {
        let parse = |bytes: Vec<u8>| {
            Script::parse_with_submission(bytes, Some(dialect), Submission::with_options(&self.values.options))
        };
        let script = parse(if self.script.is_empty() { b"#!/bin/sh\n".to_vec() } else { self.script.clone() });
        match script.get_value("wrap").filter(|_| self.script.is_empty()) {
            Some(command) => parse(typed::format_wrapped_script(command)),
            None => script,
        }
    }
}

/// Returns the attempt of `job` with its values. A retry job `is_unattended`, and has the first attempt's variables.
pub(super) fn recover_attempt(
    app: &Application,
    scheduler: &dyn Scheduler,
    job: &Job,
    is_unattended: bool,
) -> Result<Attempt> {
    let mut attempt = match Attempt::load_for_job(app, job)? {
        Some(attempt) => attempt,
        None => reconstruct_attempt(app, scheduler, job)?,
    };
    if let Some(values) = retry_job::read_values(app).filter(|_| is_unattended) {
        attempt.values = values;
    } else if attempt.is_redacted {
        let line = fetch_submit_line(app, scheduler, job)?;
        let mut words = line.arguments.iter().map(String::as_str);
        let arguments =
            attempt.argument_word_counts.iter().map(|&count| words.by_ref().take(count).collect::<Vec<_>>().join(" "));
        attempt.values = SubmitValues { arguments: arguments.collect(), options: line.options };
        let digest = attempt.submission.work.as_ref().and_then(|work| work.arguments.as_ref());
        let has_same_arguments =
            digest.is_none_or(|digest| *digest == app.get_salt().digest_value(&attempt.values.arguments.join(" ")));
        ensure!(
            has_same_arguments && words.next().is_none(),
            "the record of job {} lost the quotes of its arguments; {RESUBMIT_HINT}",
            job.id
        );
    }
    attempt.is_redacted = false;
    let script = attempt.parse_script(job.dialect);
    ensure!(
        is_unattended || script.errors.is_empty(),
        "the record of job {} lost the quotes of its options; {RESUBMIT_HINT}",
        job.id
    );
    if !is_unattended {
        ensure_same_variables(app, &attempt, &script, job)?;
    }
    Ok(attempt)
}

/// Fails if the caller's shell would give the retry other variables than `job` had, or may do so.
fn ensure_same_variables(app: &Application, attempt: &Attempt, script: &Script, job: &Job) -> Result<()> {
    let variables = JobVariables::from_submission(script, &app.config.variables, true);
    let invocation = Invocation {
        script,
        directory: &attempt.submit_directory,
        arguments: &attempt.values.arguments,
        variables,
        started: None,
    };
    let next = WorkInspector::new(app.get_salt(), Vec::new()).inspect(&invocation).next;
    let first =
        attempt.submission.work.as_ref().or(job.submission.as_ref().and_then(|submission| submission.work.as_ref()));
    let differs = |name: &&jobsize_core::Text| match first.and_then(|first| first.variables.get(*name)) {
        Some(value) => *value != next.identity.variables[*name],
        None => next.unknown_variables.contains(*name),
    };
    let names: Vec<_> = next.identity.variables.keys().filter(differs).collect();
    ensure!(
        names.is_empty(),
        "set {} as for job {}, and try again; jobsize keeps no variable's value",
        format_list(names, 5),
        job.id
    );
    Ok(())
}

/// Returns the command line of `job` from the scheduler, since the history has only digests of its values.
fn fetch_submit_line(app: &Application, scheduler: &dyn Scheduler, job: &Job) -> Result<SubmitLine> {
    let has_values = |job: &&Job| {
        job.submission
            .as_ref()
            .and_then(|submission| submission.command_line.as_deref())
            .is_some_and(|line| !is_redacted(line))
    };
    let fetched =
        if has_values(&job) { Vec::new() } else { runs::fetch_jobs(app, scheduler, vec![job.id.to_string()])? };
    let line = [job].into_iter().chain(fetched.iter().rev()).find(has_values).and_then(parse_submit_line);
    let line = line
        .with_context(|| format!("the record of job {} doesn't say how it was submitted; {RESUBMIT_HINT}", job.id))?;
    ensure!(
        job.dialect != Dialect::Slurm || !line.options.iter().any(|word| word.starts_with("--wr")),
        "the record of job {} lost the quotes of its --wrap; submit it again with `jobsize sbatch --apply`",
        job.id
    );
    Ok(line)
}

/// Reconstructs the attempt of a `job` submitted without jobsize, from the scheduler's record.
fn reconstruct_attempt(app: &Application, scheduler: &dyn Scheduler, job: &Job) -> Result<Attempt> {
    let line = fetch_submit_line(app, scheduler, job)?;
    let Some(submit_directory) =
        job.submission.as_ref().and_then(|submission| submission.work_dir.as_deref()).map(Path::new)
    else {
        bail!("the record of job {} doesn't say where it was submitted; {RESUBMIT_HINT}", job.id);
    };
    let path = line.script.as_ref().map(|path| submit_directory.join(path));
    let script = match (scheduler.fetch_script(job.get_number())?, &path) {
        (Some(stored), _) => stored,
        (None, Some(path)) => {
            let modified = std::fs::metadata(path).map(|metadata| metadata.mtime()).ok();
            ensure!(
                modified <= job.submitted,
                "{} has changed since job {}, and the scheduler kept no copy",
                path.display(),
                job.id
            );
            files::read_small_file(path)?
        }
        (None, None) => bail!("the scheduler kept no copy of the script of job {}", job.id),
    };
    let mut attempt = Attempt::new(
        script,
        SubmitValues { options: line.options, arguments: line.arguments },
        submit_directory.into(),
    );
    (attempt.submission.script_path, attempt.cluster) =
        (path.map(|path| path.to_string_lossy().into()), job.cluster.to_string());
    attempt.submitted_at = job.submitted.unwrap_or(app.get_unix_time());
    Ok(attempt)
}
