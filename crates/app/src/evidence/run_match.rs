//! Decides whether a job is a run of the script, before their work is compared.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use jobsize_advise::sizing::RunMatch;
use jobsize_advise::work::{NextWork, parse_submit_line};
use jobsize_core::job_id::Origin;
use jobsize_core::{Job, Text};
use jobsize_model::compute_name_stem;
use jobsize_script::Script;

use super::edits::EditRecord;

/// Files whose modification times differ by at most this were copied together, so the times do not indicate an edit.
const COPY_MTIME_TOLERANCE_SECONDS: i64 = 2;
/// Maximum delay between a job's end and the scheduler's delivery of its log.
const MAX_LOG_DELAY_SECONDS: u64 = 300;

/// The script that runs are matched against.
pub struct TargetScript<'a> {
    /// `None` for a wrapped command, or a script on standard input.
    pub path: Option<&'a Path>,
    /// The job name that the scheduler assigns to the script.
    pub name: Text,
    stem: String,
    pub canonical_path: Option<PathBuf>,
    pub script: &'a Script,
    unchanged_since: Option<i64>,
}

/// Where a job's script was, relative to the target.
#[derive(Clone, Copy, PartialEq)]
pub enum ScriptLocation {
    SameFile,
    SameDirectory,
    OtherDirectory,
    Unknown,
}

impl<'a> TargetScript<'a> {
    pub fn new(path: Option<&'a Path>, script: &'a Script, edits: &[EditRecord]) -> Self {
        let name = script.request.name.clone().unwrap_or_else(|| match path {
            Some(path) => path.file_name().unwrap_or_default().to_string_lossy().into(),
            None => script.get_default_name().into(),
        });
        Self {
            path,
            stem: compute_name_stem(&name).into_owned(),
            name,
            canonical_path: path.map(|path| fs::canonicalize(path).unwrap_or_else(|_| path.to_owned())),
            script,
            unchanged_since: path.and_then(|path| get_unchanged_since(path, script, edits)),
        }
    }

    /// Returns whether `name` matches the job name, ignoring digits and sacct's truncation with `+`.
    pub fn has_name(&self, name: &str) -> bool {
        compute_name_stem(name) == self.stem
            || name.strip_suffix('+').is_some_and(|prefix| self.name.starts_with(prefix))
    }

    pub fn is_candidate_run(&self, job: &Job) -> bool {
        let has_file_name = |submission: &jobsize_core::job::Submission| {
            let name = self.path?.file_name()?.to_str()?;
            // Parsing a command line is slow, and most do not have the name at all.
            let is_mentioned = [&submission.script_path, &submission.command_line]
                .into_iter()
                .flatten()
                .any(|text| text.contains(name));
            Some(is_mentioned && get_script_path(job)?.ends_with(name))
        };
        let has_commands = |submission: &jobsize_core::job::Submission| {
            submission.work_digest == Some(self.script.get_body().work_digest)
        };
        self.has_name(&job.name)
            || job
                .submission
                .as_deref()
                .is_some_and(|submission| has_file_name(submission) == Some(true) || has_commands(submission))
    }

    /// Returns whether `job` has another name, and neither its script path nor its commands link it to this script.
    pub fn is_foreign(&self, job: &Job) -> bool {
        // A recording made outside a job is named after its program.
        let is_own_command = job.id.get_origin() == Origin::Local && self.script.get_body().uses_variable(&job.name);
        !(job.name.is_empty() || self.is_candidate_run(job) || is_own_command)
    }

    /// Locates the script of `job`. `has_adjacent_record` is whether a log or record of it is beside the target.
    pub fn locate_script(&self, job: &Job, has_adjacent_record: bool) -> ScriptLocation {
        let work_dir = job.submission.as_ref().and_then(|submission| submission.work_dir.as_deref()).map(Path::new);
        let own_directory = self.canonical_path.as_deref().and_then(Path::parent);
        let is_own_directory = |directory: &Path| {
            Some(directory) == own_directory || std::env::current_dir().is_ok_and(|current| current == directory)
        };
        if let Some(executed_path) = resolve_script_path(job).filter(|_| self.path.is_some()) {
            return match executed_path {
                path if Some(&path) == self.canonical_path.as_ref() => ScriptLocation::SameFile,
                path if path.parent() == own_directory => ScriptLocation::SameDirectory,
                _ => ScriptLocation::OtherDirectory,
            };
        }
        let has_exact_name = self.path.is_some() && (job.name == self.name || job.name.is_empty());
        match work_dir.and_then(|directory| fs::canonicalize(directory).ok()) {
            Some(directory) if !is_own_directory(&directory) => ScriptLocation::OtherDirectory,
            None if !has_adjacent_record && work_dir.is_some() => ScriptLocation::OtherDirectory,
            None if !has_adjacent_record => ScriptLocation::Unknown,
            _ if has_exact_name => ScriptLocation::SameFile,
            _ => ScriptLocation::SameDirectory,
        }
    }

    /// Returns how `job` matches if it is no run of this script or a copy, and `None` if their work is to be compared.
    pub fn match_other_script(&self, job: &Job, location: ScriptLocation, next: &NextWork) -> Option<RunMatch> {
        let programs = job.submission.as_ref().and_then(|submission| submission.work.as_ref()?.programs);
        let has_name = self.has_name(&job.name);
        Some(match (location, next.has_same_commands(job)) {
            (ScriptLocation::SameFile, _) | (_, Some(true)) => return None,
            // Scripts that are generated from a template differ in their words only.
            (ScriptLocation::SameDirectory, Some(false)) if has_name && programs == next.identity.programs => {
                return None;
            }
            // Unrelated commands share the default name.
            _ if !has_name || self.path.is_none() && self.script.request.name.is_none() => RunMatch::Unrelated,
            (ScriptLocation::OtherDirectory, _) => RunMatch::Unrelated,
            (ScriptLocation::Unknown, None) => RunMatch::Similar,
            (ScriptLocation::SameDirectory, None) if get_script_path(job).is_none() => RunMatch::Similar,
            _ => RunMatch::Sibling,
        })
    }

    /// Returns whether the script's commands were last modified by the time that `job` was submitted.
    pub fn is_unchanged_since_run(&self, job: &Job, record_mtime: Option<i64>) -> bool {
        let Some(since) = self.unchanged_since else { return false };
        let is_copied_together = |copy_time: i64| (copy_time - since).abs() <= COPY_MTIME_TOLERANCE_SECONDS;
        job.submitted.or(estimate_start_time(job, record_mtime)).is_some_and(|time| since <= time)
            || find_copy_time(job, record_mtime).is_some_and(is_copied_together)
    }
}

fn estimate_start_time(job: &Job, record_mtime: Option<i64>) -> Option<i64> {
    job.started.or(job.submitted).or_else(|| record_mtime?.checked_sub_unsigned(job.used.elapsed?.0))
}

/// Returns `record_mtime` unless the record was written at the job's end, and is therefore no copy.
fn find_copy_time(job: &Job, record_mtime: Option<i64>) -> Option<i64> {
    let end_time = job.ended.or_else(|| job.started?.checked_add_unsigned(job.used.elapsed?.0));
    record_mtime
        .filter(|&record_mtime| end_time.is_none_or(|end_time| record_mtime.abs_diff(end_time) > MAX_LOG_DELAY_SECONDS))
}

/// Returns the latest time at which a file can have changed and still be what `job` read. If the job's directory is
/// not on this machine, the files were copied together with its record.
pub fn find_input_time(job: &Job, record_mtime: Option<i64>, has_directory: bool) -> Option<i64> {
    let copy_time = find_copy_time(job, record_mtime).filter(|_| !has_directory);
    estimate_start_time(job, record_mtime).max(copy_time.map(|time| time + COPY_MTIME_TOLERANCE_SECONDS))
}

fn get_script_path(job: &Job) -> Option<PathBuf> {
    let stored_path = job.submission.as_ref()?.script_path.clone();
    stored_path.or_else(|| parse_submit_line(job)?.script).filter(|path| !path.starts_with("/dev/")).map(PathBuf::from)
}

/// Returns the canonical path of the script that `job` ran, if a file is still there.
pub fn resolve_script_path(job: &Job) -> Option<PathBuf> {
    let work_dir = job.submission.as_ref()?.work_dir.as_deref().unwrap_or_default();
    fs::canonicalize(Path::new(work_dir).join(get_script_path(job)?)).ok()
}

/// Returns the last known modification time of the commands of `script`, ignoring jobsize's own `edits`.
pub fn get_unchanged_since(path: &Path, script: &Script, edits: &[EditRecord]) -> Option<i64> {
    let last_edit = edits.last().filter(|edit| edit.work_digest == script.get_body().work_digest);
    last_edit.map_or_else(|| Some(fs::metadata(path).ok()?.mtime()), |edit| edit.unchanged_since)
}
