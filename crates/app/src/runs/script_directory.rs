//! Finds a script's runs in the logs and record files of its directory.

use std::cmp::Reverse;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use jobsize_core::Job;
use jobsize_core::job_id::get_submission_id;
use jobsize_model::compute_name_stem;
use rustc_hash::FxHashMap;

use super::log_failures;
use super::log_files::LogName;
use super::lookup;
use super::record_files::read_file;
use crate::Application;

pub(super) const MAX_DIRECTORY_ENTRY_COUNT: usize = 500_000;
/// The logs with the highest job IDs are read.
pub(super) const MAX_LOG_COUNT: usize = 300;
const MAX_RECORD_FILE_COUNT: usize = 30;
const MAX_RECORD_FILE_BYTES: u64 = 2 << 20;
const RECORD_EXTENSIONS: [&str; 8] = ["txt", "json", "jsonl", "csv", "psv", "xml", "sacct", "seff"];

#[derive(Default)]
pub struct AdjacentRuns {
    pub jobs: Vec<Job>,
    pub gpu_logs: Vec<Job>,
    /// The modification time of each job number's file, in Unix seconds.
    mtimes: FxHashMap<String, i64>,
}

impl AdjacentRuns {
    pub fn get_record_mtime(&self, job: &Job) -> Option<i64> {
        self.mtimes.get(job.get_number()).or(self.mtimes.get(&*job.raw_id)).copied()
    }
}

/// Returns the jobs that match `job_name` in the directory of `script`. The ID of a log is looked up unless it `is_known`.
/// The user did not name these files, so unreadable ones are skipped without a warning.
pub fn find_adjacent_runs(
    app: &Application,
    script: &Path,
    parsed_script: &jobsize_script::Script,
    job_name: &str,
    is_known: impl Fn(&str) -> bool,
) -> Result<AdjacentRuns> {
    let stem = compute_name_stem(job_name);
    let matches_job_name = |name: &str| !name.is_empty() && (name == job_name || compute_name_stem(name) == stem);
    let (mut jobs, mut ids, mut mtimes) = (Vec::new(), Vec::new(), FxHashMap::default());
    let mut gpu_logs = Vec::new();
    let directory = script.parent().filter(|directory| *directory != "").unwrap_or(Path::new("."));
    for (path, log) in list_candidate_files(directory, matches_job_name) {
        let is_within_size_limit = |metadata: &fs::Metadata| {
            metadata.len() <= MAX_RECORD_FILE_BYTES
                || log.is_some() && path.extension().is_none_or(|extension| extension != "gz")
        };
        let Some(metadata) =
            fs::metadata(&path).ok().filter(|metadata| metadata.is_file() && is_within_size_limit(metadata))
        else {
            continue;
        };
        let first_new_index = jobs.len();
        let _ = read_file(app, &path, &mut |job| {
            match super::gpu_logs::is_gpu_log(&job) {
                true => gpu_logs.push(job),
                false => jobs.extend(matches_job_name(&job.name).then_some(job)),
            }
            Ok(())
        });
        if let Some(log) = log {
            if jobs.len() == first_new_index && log.is_default_pattern && matches_job_name(&log.job_name) {
                jobs.extend(log_failures::read_killed_job(&path, &log));
            }
            mtimes.insert(get_submission_id(&log.id).to_owned(), metadata.mtime());
            ids.push(log.id);
        }
        mtimes.extend(jobs[first_new_index..].iter().map(|job| (job.get_number().to_owned(), metadata.mtime())));
    }
    ids.dedup();
    ids.retain(|id| !is_known(id));
    let mut known_jobs = lookup::find_jobs_by_id(app, &ids)?;
    let numbers: rustc_hash::FxHashSet<&str> = jobs.iter().chain(&known_jobs).map(Job::get_number).collect();
    let has_record = |number: &str| is_known(number) || numbers.contains(number);
    for (job, mtime) in super::output_logs::read_output_logs(app, directory, parsed_script, job_name, has_record) {
        match mtime {
            Some(mtime) => mtimes.insert(job.get_number().to_owned(), mtime),
            // A log that any script may have written must not tie its job to this one.
            None => mtimes.remove(job.get_number()),
        };
        jobs.push(job);
    }
    known_jobs.retain(|job| matches_job_name(&job.name));
    jobs.extend(known_jobs);
    jobs.iter_mut().for_each(Job::drop_series);
    Ok(AdjacentRuns { jobs, gpu_logs, mtimes })
}

/// Selects files in `directory` by name only, since a `stat` of every file is slow on a shared file system.
fn list_candidate_files(directory: &Path, matches_job_name: impl Fn(&str) -> bool) -> Vec<(PathBuf, Option<LogName>)> {
    let (mut logs, mut records) = (Vec::new(), Vec::new());
    for entry in fs::read_dir(directory).into_iter().flatten().flatten().take(MAX_DIRECTORY_ENTRY_COUNT) {
        let Ok(name) = entry.file_name().into_string() else { continue };
        let number = |id: &str| get_submission_id(id).parse::<u64>().unwrap_or(0);
        match (name.strip_prefix("resource_usage_").map(number), LogName::from_path(Path::new(&name))) {
            (Some(number), _) => logs.push((number, name, None)),
            (_, Some(log)) if log.job_name.is_empty() || matches_job_name(&log.job_name) => {
                logs.push((number(&log.id), name, Some(log)))
            }
            (_, None) if name.rsplit_once('.').is_some_and(|(_, extension)| RECORD_EXTENSIONS.contains(&extension)) => {
                records.push(name)
            }
            _ => {}
        }
    }
    logs.sort_unstable_by(|a, b| (b.0, &b.1).cmp(&(a.0, &a.1)));
    let has_record_keyword = |name: &str| {
        ["sacct", "seff", "qstat", "run", "job", "record", "gpu", "smi"].iter().any(|word| name.contains(word))
    };
    records.sort_by_cached_key(|name| (!has_record_keyword(name), Reverse(name.clone())));
    let logs = logs.into_iter().take(MAX_LOG_COUNT).map(|(_, name, log)| (name, log));
    let records = records.into_iter().take(MAX_RECORD_FILE_COUNT).map(|name| (name, None));
    records.chain(logs).map(|(name, log)| (directory.join(name), log)).collect()
}
