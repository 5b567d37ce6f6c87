//! Finds and reads the files of Nextflow and Snakemake runs.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use jobsize_core::Bytes;
use jobsize_sched::{Input, Sink};
use jobsize_workflow::snakemake::RuleNames;
use jobsize_workflow::{Format, Records, detect_format};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{LogName, resolve_poll_interval, warn_unreadable_records};
use crate::{Application, files};

const WORKFLOW_MARKERS: [&str; 8] = [
    ".snakemake",
    "Snakefile",
    "workflow/Snakefile",
    ".nextflow",
    ".nextflow.log",
    "main.nf",
    "nextflow.config",
    "results/pipeline_info",
];
const SNAKEFILE_PATTERNS: [&str; 6] =
    ["[Ss]nakefile", "*.smk", "rules/*.smk", "workflow/[Ss]nakefile", "workflow/*.smk", "workflow/rules/*.smk"];
const RECORD_EXTENSIONS: [&str; 11] =
    ["txt", "tsv", "csv", "psv", "html", "json", "jsonl", "log", "xml", "sacct", "seff"];
/// Inspecting more input files would overload a shared file system.
const MAX_MEASURED_INPUT_COUNT: usize = 20_000;

/// A file in a workflow's format that could not be read.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct InvalidFile(String);

pub fn is_workflow_directory(directory: &Path) -> bool {
    WORKFLOW_MARKERS.iter().any(|name| directory.join(name).exists())
}

/// Returns whether `path` is a workflow's directory or one of its records, without reading all of it.
pub fn is_workflow_run(path: &Path) -> bool {
    let is_record = || open_input(path).is_some_and(|input| detect_format(input.head()).is_some());
    if path.is_dir() { is_workflow_directory(path) || path.ends_with("pipeline_info") } else { is_record() }
}

fn open_input(path: &Path) -> Option<Input<'static>> {
    Input::new(File::open(Some(path).filter(|path| path.is_file())?).ok()?).ok()
}

fn list_matches(directory: &Path, patterns: &[&str]) -> Vec<PathBuf> {
    let prefix = PathBuf::from(glob::Pattern::escape(&directory.to_string_lossy()));
    let matches = patterns.iter().filter_map(|pattern| glob::glob(&prefix.join(pattern).to_string_lossy()).ok());
    matches.flatten().flatten().collect()
}

/// Returns the engines' own logs in `directory`, which are hidden files.
pub(super) fn list_engine_logs(directory: &Path) -> Vec<PathBuf> {
    list_matches(directory, &[".snakemake/log/*.log", ".nextflow.log*"])
}

/// Returns whether `path` is where Nextflow keeps a directory for each task.
pub(super) fn is_work_directory(path: &Path) -> bool {
    path.ends_with("work") && !list_matches(path, &["[0-9a-f][0-9a-f]"]).is_empty()
}

/// Returns whether the file `path` in a workflow's directory is worth opening. Most such files are data.
pub(super) fn may_be_record(path: &Path, is_top_level: bool) -> bool {
    let text = path.to_string_lossy();
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    match name.rsplit_once('.') {
        Some((_, "gz" | "bam")) => ["trace", "report", "sacct"].iter().any(|word| name.contains(word)),
        Some((_, extension)) if RECORD_EXTENSIONS.contains(&extension) => true,
        _ => is_top_level || text.contains("bench") || LogName::from_path(path).is_some(),
    }
}

pub(super) struct WorkflowReader<'a> {
    app: &'a Application,
    records: Records,
    /// The device and inode of each file that was read.
    file_ids: FxHashSet<(u64, u64)>,
    task_count: u64,
    /// Why a file that the user named has no tasks.
    empty_file_cause: Option<String>,
}

impl<'a> WorkflowReader<'a> {
    pub fn new(app: &'a Application) -> Self {
        Self { app, records: Records::default(), file_ids: FxHashSet::default(), task_count: 0, empty_file_cause: None }
    }

    /// Reads `input` if it is a workflow's file, and returns whether it is.
    pub fn read_file(&mut self, path: &Path, input: &mut Input, is_explicit: bool, is_stream: bool) -> Result<bool> {
        let Some(format) = detect_format(input.head()) else { return Ok(false) };
        // The log of a job that runs Snakemake has the same text, and stands for that job.
        let is_job_log = || LogName::from_path(path).is_some_and(|log| log.is_default_pattern) || has_job_summary(path);
        let has_log_name = path.to_string_lossy().contains(".snakemake");
        if format == Format::SnakemakeLog && !has_log_name && !is_stream && (!is_explicit || is_job_log()) {
            return Ok(false);
        }
        if fs::metadata(path).is_ok_and(|metadata| !self.file_ids.insert((metadata.dev(), metadata.ino()))) {
            return Ok(true);
        }
        let poll_interval =
            if format == Format::SnakemakeEfficiencyReport { resolve_poll_interval(self.app)? } else { None };
        let stats = self.records.read_file(format, path, input, poll_interval);
        let stats = stats.map_err(|error| InvalidFile(error.to_string()))?;
        if stats.job_count == 0 && stats.unreadable_count > 0 {
            bail!(InvalidFile(format!("no row is valid\n  {}", stats.error_examples.join("\n  "))));
        }
        warn_unreadable_records(self.app, &path.display().to_string(), &stats);
        self.task_count += stats.job_count;
        if is_explicit && format == Format::NextflowReport && !stats.warnings.is_empty() {
            self.empty_file_cause = Some(format!("{} lists no tasks", path.display()));
        }
        Ok(true)
    }

    /// Completes the records from the files that they name, and from the Snakefiles in `directories`.
    pub fn finish(mut self, directories: &[PathBuf], has_other_files: bool) -> Result<Records> {
        if let Some(cause) = self.empty_file_cause.take().filter(|_| self.task_count == 0 && !has_other_files) {
            return Err(anyhow!(cause));
        }
        for path in self.records.list_benchmark_paths().collect::<FxHashSet<_>>() {
            if let Some(Err(error)) = open_input(&path).map(|mut input| self.read_file(&path, &mut input, false, false))
            {
                self.app.warn_missing_jobs(&format!("skipped {}: {error}", path.display()));
            }
        }
        if self.records.has_unnamed_benchmarks() {
            let mut rule_names = RuleNames::default();
            let roots = directories.iter().flat_map(|directory| directory.ancestors().take(2)).chain([Path::new(".")]);
            for path in roots.flat_map(|root| list_matches(root, &SNAKEFILE_PATTERNS)).collect::<FxHashSet<_>>() {
                rule_names.add_snakefile(&String::from_utf8_lossy(&files::read_small_file(&path).unwrap_or_default()));
            }
            self.records.name_benchmarks(&rule_names);
        }
        let mut inputs: FxHashMap<PathBuf, Option<(Bytes, i64)>> = FxHashMap::default();
        self.records.measure_inputs(|path, start_time| {
            let is_within_limit = inputs.len() < MAX_MEASURED_INPUT_COUNT;
            let inspect = || fs::metadata(path).ok().map(|metadata| (Bytes(metadata.len()), metadata.mtime()));
            let (size, change_time) =
                (*inputs.entry(path.to_owned()).or_insert_with(|| is_within_limit.then(inspect)?))?;
            (change_time <= start_time).then_some(size)
        });
        Ok(self.records)
    }
}

fn has_job_summary(path: &Path) -> bool {
    let mut ignore_job = |_| Ok(());
    let mut sink = Sink::new(None, &mut ignore_job);
    open_input(path).is_some_and(|input| jobsize_sched::read_jobs(input, None, &mut sink).is_ok())
        && sink.stats.job_count > 0
}
