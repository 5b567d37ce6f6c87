//! Turns an attempt into the scheduler's command line, submits it, and stores it.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use jobsize_core::{Dialect, Job, Text};
use jobsize_sched::queue;
use jobsize_sched::submission::{JobReceipt, SubmitCommand, is_ambiguous_failure};
use jobsize_script::Script;

use super::recorder_hook::{self, HOOK_VARIABLE, Hook};
use super::retry_job;
use crate::Application;
use crate::copy::Attempt;

/// The delays between the searches for a job whose submission may have succeeded. A stalled query waits too.
const SEARCH_DELAYS_SECONDS: [u64; 4] = [1, 2, 2, 2];
/// The scheduler's clock may be this far behind.
const CLOCK_TOLERANCE_SECONDS: i64 = 3;

/// An attempt with all that its command line needs.
pub struct PreparedAttempt {
    pub attempt: Attempt,
    /// Options of this submission alone, which a retry computes anew.
    pub(super) added_options: Vec<String>,
    command: SubmitCommand,
    script_words: Vec<String>,
    job_name: Text,
}

impl PreparedAttempt {
    /// `script` is parsed with the attempt's options. `input` is the script, if it goes to standard input.
    pub(super) fn new(
        app: &Application,
        mut attempt: Attempt,
        script: &Script,
        script_words: Vec<String>,
        input: Option<Vec<u8>>,
    ) -> Result<Self> {
        let mut command = SubmitCommand { input, ..SubmitCommand::new(script.dialect, [""; 0]) };
        command.variables.push((retry_job::VALUES_VARIABLE, None));
        command.directory = Some(attempt.submit_directory.clone()).filter(|_| attempt.attempt_number > 0);
        let mut added_options = Vec::new();
        if attempt.is_recorded
            && !script.get_body().has_recorder
            && recorder_hook::explain_unrecordable(app, script).is_none()
        {
            match recorder_hook::install_hook(app, script, attempt.submission.input_bytes) {
                Ok(Hook::Variable(value)) => command.variables.push((HOOK_VARIABLE, Some(value))),
                Ok(Hook::QsubList(list)) => added_options.extend(["-v".to_owned(), list]),
                Err(error) => app.emit_warning(&format!("the job runs unrecorded: {error:#}")),
            }
        }
        if attempt.cluster.is_empty() && script.dialect == Dialect::Slurm {
            attempt.cluster = crate::sites::get_local_cluster(app).unwrap_or_default();
        }
        let file_name =
            attempt.submission.script_path.as_deref().and_then(|path| Path::new(path).file_name()?.to_str());
        let job_name =
            script.request.name.clone().unwrap_or_else(|| file_name.unwrap_or(script.get_default_name()).into());
        Ok(Self { attempt, added_options, command, script_words, job_name })
    }

    pub fn add_advised_options(&mut self, options: Vec<String>) {
        self.attempt.advised_option_count = options.len();
        self.attempt.values.options.extend(options);
    }

    pub fn build_command(&self) -> SubmitCommand {
        let words = self.attempt.values.options.iter().chain(&self.added_options).chain(&self.script_words);
        SubmitCommand { words: words.map(Into::into).collect(), ..self.command.clone() }
    }

    /// Submits the attempt, and passes the scheduler's warnings on. Errors after the submission are only warnings, so
    /// that the ID is always returned.
    pub fn submit(&mut self, app: &Application) -> Result<JobReceipt> {
        let start_time = app.get_unix_time();
        let receipt = match self.build_command().submit() {
            Ok((receipt, notices)) => {
                notices.lines().filter(|line| !line.trim().is_empty()).for_each(|line| app.emit_note(line));
                receipt
            }
            Err(error) if is_ambiguous_failure(&error) => self.find_queued_job(app, start_time).ok_or_else(|| {
                anyhow::Error::from(error).context(
                    "the job was not found in the queue, but may still appear; look before you submit it again",
                )
            })?,
            Err(error) => return Err(error.into()),
        };
        self.finish(app, &receipt);
        Ok(receipt)
    }

    /// Stores the attempt of the job that `receipt` names, and submits its retry job.
    pub fn finish(&mut self, app: &Application, receipt: &JobReceipt) {
        let (attempt, id) = (&mut self.attempt, &receipt.id);
        attempt.submitted_at = app.get_unix_time();
        attempt.cluster = receipt.cluster.clone().unwrap_or(std::mem::take(&mut attempt.cluster));
        let result = attempt.save(app, id).and_then(|()| {
            if attempt.remaining_retries > 0 {
                attempt.watcher_id = Some(retry_job::submit_retry_job(app, self.command.dialect, attempt, receipt)?);
                attempt.save(app, id)?;
            }
            Ok(())
        });
        if let Err(error) = result {
            let is_unwatched = attempt.remaining_retries > 0 && attempt.watcher_id.is_none();
            let consequence = if is_unwatched { "won't be retried by itself" } else { "its copy was not kept" };
            app.emit_warning(&format!("job {id} is submitted, but {consequence}: {error:#}"));
        }
    }

    /// Looks for a job of this name, submitted since `start_time`, that no stored attempt accounts for.
    pub fn find_queued_job(&self, app: &Application, start_time: i64) -> Option<JobReceipt> {
        let mut answer_count = 0;
        for delay in SEARCH_DELAYS_SECONDS {
            std::thread::sleep(Duration::from_secs(delay));
            let Ok(ids) =
                queue::list_submitted_since(app.get_scheduler()?, &self.job_name, start_time - CLOCK_TOLERANCE_SECONDS)
            else {
                continue;
            };
            let is_new = |id: &String| {
                let job = Job {
                    id: id.as_str().into(),
                    cluster: self.attempt.cluster.as_str().into(),
                    submitted: Some(start_time),
                    ..Job::default()
                };
                Attempt::load_for_job(app, &job).is_ok_and(|attempt| attempt.is_none())
            };
            if let Some(id) = ids.into_iter().rfind(is_new) {
                return Some(JobReceipt { id, cluster: None });
            }
            // A controller that has just recovered may answer the query before it takes the job.
            answer_count += 1;
            if answer_count == 2 {
                break;
            }
        }
        None
    }
}
