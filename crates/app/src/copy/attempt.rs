//! A stored submission attempt: what a retry resubmits, and what work the job was given. It holds no values.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use jobsize_core::job::Submission;
use jobsize_core::job_id::get_submission_id;
use jobsize_core::{Dialect, Job, JobId};
use jobsize_script::SubmitLine;
use serde::{Deserialize, Serialize};

use crate::Application;
use crate::files;

const FORMAT_VERSION: u32 = 2;
/// Exceeds any job's queue time plus run time.
const RETENTION_SECONDS: i64 = 90 * 86_400;
/// A requeue resets a job's submit time. A larger difference than this means that the job ID was reused.
const MAX_SUBMIT_TIME_SKEW_SECONDS: i64 = 30 * 86_400;

/// The words of a submission, which may hold secrets.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SubmitValues {
    pub options: Vec<String>,
    pub arguments: Vec<String>,
}

/// Serialized as one line of JSON followed by the script.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Attempt {
    #[serde(rename = "format")]
    pub format_version: u32,
    /// Empty for a wrapped command.
    #[serde(skip)]
    pub script: Vec<u8>,
    #[serde(flatten)]
    pub values: SubmitValues,
    /// Whether `values` lacks the arguments, and the options that export variables or wrap a command.
    #[serde(rename = "redacted")]
    pub is_redacted: bool,
    /// The number of words in each argument. A scheduler's record loses their quotes.
    #[serde(rename = "argument_words")]
    pub argument_word_counts: Vec<usize>,
    /// The number of trailing options that were generated from advice.
    #[serde(rename = "advised")]
    pub advised_option_count: usize,
    #[serde(rename = "dir")]
    pub submit_directory: PathBuf,
    /// The script's path and work.
    pub submission: Submission,
    #[serde(rename = "record")]
    pub is_recorded: bool,
    /// Empty if unknown.
    pub cluster: String,
    /// Unix seconds.
    #[serde(rename = "submitted")]
    pub submitted_at: i64,
    /// 0 for the initial submission.
    #[serde(rename = "number")]
    pub attempt_number: u32,
    #[serde(rename = "retries_left")]
    pub remaining_retries: u32,
    /// The job that waits to retry this one.
    #[serde(rename = "retry_job")]
    pub watcher_id: Option<String>,
    #[serde(rename = "retried_as")]
    pub retry_job_ids: Vec<String>,
    /// The file that it was loaded from.
    #[serde(skip)]
    path: Option<PathBuf>,
}

impl Attempt {
    pub fn new(script: Vec<u8>, values: SubmitValues, submit_directory: PathBuf) -> Self {
        Self { format_version: FORMAT_VERSION, script, values, submit_directory, ..Self::default() }
    }

    /// Returns the attempt that follows this one, with the same request so far.
    pub fn to_next_attempt(&self) -> Self {
        let attempt_number = self.attempt_number + 1;
        Self { attempt_number, retry_job_ids: Vec::new(), watcher_id: None, path: None, ..self.clone() }
    }

    /// Stores the attempt of job `id`, without its values.
    pub fn save(&self, app: &Application, id: &str) -> Result<()> {
        let path = self.path.clone().map_or_else(|| get_attempt_path(app, id, &self.cluster), Ok)?;
        files::create_dir(path.parent().unwrap_or(&path))?;
        self.write_redacted(&path)
    }

    fn write_redacted(&self, path: &Path) -> Result<()> {
        let options = &self.values.options;
        let kept_options = remove_sensitive_options(options);
        let word_counts = self.values.arguments.iter().map(|argument| argument.split_ascii_whitespace().count());
        let stored = Self {
            format_version: FORMAT_VERSION,
            is_redacted: self.is_redacted || kept_options.len() < options.len() || !self.values.arguments.is_empty(),
            argument_word_counts: if self.is_redacted {
                self.argument_word_counts.clone()
            } else {
                word_counts.collect()
            },
            values: SubmitValues { options: kept_options, arguments: Vec::new() },
            ..self.clone()
        };
        files::write_unsynced(path, &[&serde_json::to_vec(&stored)?[..], b"\n", &self.script].concat())
    }

    /// Returns the options that hold no values.
    pub fn list_public_options(&self) -> Vec<String> {
        remove_sensitive_options(&self.values.options)
    }

    /// Returns the sizing options that the user passed and that took effect. A retry has none.
    pub fn list_user_overrides(&self, dialect: Dialect) -> Vec<String> {
        let options = if self.attempt_number > 0 { &[] } else { &self.values.options[..] };
        let user_options = &options[..options.len().saturating_sub(self.advised_option_count)];
        SubmitLine::from_words(user_options.iter().map(String::as_str), dialect).overrides
    }

    /// Loads the stored attempt of `job`, or returns `None` if jobsize did not submit it.
    pub fn load_for_job(app: &Application, job: &Job) -> Result<Option<Self>> {
        let paths = [get_attempt_path(app, &job.id, &job.cluster)?, get_attempt_path(app, job.get_number(), "")?];
        let Some(attempt) = paths.iter().find(|path| path.exists()).map(|path| Self::read(path)).transpose()? else {
            return Ok(None);
        };
        let has_same_time = job.submitted.is_none_or(|submit_time| {
            (-600..MAX_SUBMIT_TIME_SKEW_SECONDS).contains(&submit_time.saturating_sub(attempt.submitted_at))
        });
        // Without a cluster, the ID may be that of another one that shares the home directory.
        let is_identified = !attempt.cluster.is_empty()
            || job.id.get_server().is_some() && attempt.format_version > 1
            || job.submitted.is_none_or(|submit_time| submit_time.abs_diff(attempt.submitted_at) <= 600)
            || job
                .submission
                .as_ref()
                .and_then(|submission| submission.work_dir.as_deref())
                .is_some_and(|directory| attempt.submit_directory == Path::new(directory));
        Ok((has_same_time && is_identified).then_some(attempt))
    }

    fn read(path: &Path) -> Result<Self> {
        let bytes = files::read_small_file(path)?;
        let Some(header_end) = bytes.iter().position(|&byte| byte == b'\n') else {
            bail!("{} is corrupt", path.display())
        };
        let attempt: Self =
            serde_json::from_slice(&bytes[..header_end]).with_context(|| format!("{} is corrupt", path.display()))?;
        ensure!(attempt.format_version <= FORMAT_VERSION, "{} was written by a newer jobsize", path.display());
        Ok(Self { script: bytes[header_end + 1..].to_vec(), path: Some(path.to_owned()), ..attempt })
    }
}

/// Returns `options` without those that wrap a command, pass arguments or export a value.
fn remove_sensitive_options(options: &[String]) -> Vec<String> {
    let (mut kept, mut words) = (Vec::new(), options.iter().peekable());
    while let Some(word) = words.next() {
        let is_export = word.starts_with("--exp") && !word.starts_with("--export-") || word.starts_with("-v");
        let attached = if word.starts_with("--") {
            word.split_once('=').map(|(_, value)| value)
        } else {
            word.get(2..).filter(|value| !value.is_empty())
        };
        let is_assignment = |value: &str| value.contains('=') && !value.starts_with('-');
        let is_sensitive = word.starts_with("--wr")
            || word.starts_with("-F")
            || is_export && attached.or(words.peek().map(|next| next.as_str())).is_some_and(is_assignment);
        match is_sensitive {
            true => _ = words.next_if(|_| attached.is_none()),
            false => kept.push(word.clone()),
        }
    }
    kept
}

pub(crate) fn get_attempt_directory(app: &Application) -> Result<PathBuf> {
    Ok(app.get_data_directory()?.join("submitted"))
}

/// A PBS job's `id` names its server, which stands for the cluster.
fn get_attempt_path(app: &Application, id: &str, cluster: &str) -> Result<PathBuf> {
    let number: u64 = get_submission_id(id).parse().ok().with_context(|| format!("{id} is not a job id"))?;
    let id = JobId::from(id);
    let cluster = id.get_server().unwrap_or(cluster).split(['.', '/']).next().unwrap_or_default().to_lowercase();
    let name = if cluster.is_empty() { number.to_string() } else { format!("{number}@{cluster}") };
    Ok(get_attempt_directory(app)?.join(name))
}

/// Deletes the expired attempts, and removes the values from those of format 1 that no retry can need any more.
pub(crate) fn clean_attempts(app: &Application) -> Result<()> {
    for entry in fs::read_dir(get_attempt_directory(app)?).into_iter().flatten().flatten() {
        let (path, modified) = (entry.path(), std::os::unix::fs::MetadataExt::mtime(&entry.metadata()?));
        if app.get_unix_time() - modified > RETENTION_SECONDS {
            let _ = fs::remove_file(path);
        } else if !entry.file_name().as_encoded_bytes().contains(&b'@')
            && let Ok(attempt @ Attempt { format_version: 1, .. }) = Attempt::read(&path)
        {
            let is_recent = app.get_unix_time() - attempt.submitted_at < MAX_SUBMIT_TIME_SKEW_SECONDS;
            if attempt.remaining_retries == 0 || !attempt.retry_job_ids.is_empty() || !is_recent {
                attempt.write_redacted(&path)?;
            }
        }
    }
    Ok(())
}
