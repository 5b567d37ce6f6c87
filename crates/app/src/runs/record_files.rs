//! Reads the files and directories named by RUN arguments.

use std::fs::{self, File};
use std::io::{self, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use jobsize_core::{Bytes, Job};
use jobsize_sched::{Error, Input, ReadStats, Sink, pbs};
use jobsize_store::exchange;
use jobsize_workflow::Records;

use super::log_failures;
use super::log_files::LogName;
use super::workflow_files::{self, WorkflowReader};
use super::{JobVisitor, Progress, lookup, warn_unreadable_records};
use crate::Application;

const MAX_DIRECTORY_DEPTH: usize = 8;
const MAX_FILE_COUNT: usize = 200_000;
/// Stands for the size of a pipe, which is read last.
const STREAM_SIZE: Bytes = Bytes(u64::MAX);

pub struct RecordFiles<'a> {
    app: &'a Application,
    files: Vec<RecordFile>,
    directories: Vec<PathBuf>,
    has_workflow_files: bool,
}

struct RecordFile {
    path: PathBuf,
    size: Bytes,
    /// Whether the user named the file, as opposed to its directory.
    is_explicit: bool,
    /// Set for a pipe once its format has been inspected, since it cannot be opened again.
    stream: Option<Input<'static>>,
}

impl<'a> RecordFiles<'a> {
    pub fn new(app: &'a Application) -> Self {
        Self { app, files: Vec::new(), directories: Vec::new(), has_workflow_files: false }
    }

    pub fn add_path(&mut self, path: &Path) -> Result<()> {
        match fs::metadata(path).ok().filter(|_| path != "-") {
            Some(metadata) if metadata.is_dir() => {
                self.directories.push(path.to_owned());
                self.add_directory(path, MAX_DIRECTORY_DEPTH, false)
                    .with_context(|| format!("could not read {}", path.display()))
            }
            metadata => {
                let size = metadata.filter(fs::Metadata::is_file).map_or(STREAM_SIZE, |metadata| Bytes(metadata.len()));
                self.files.push(RecordFile { path: path.to_owned(), size, is_explicit: true, stream: None });
                Ok(())
            }
        }
    }

    fn add_directory(&mut self, directory: &Path, remaining_depth: usize, is_in_workflow: bool) -> Result<()> {
        let is_workflow_root = workflow_files::is_workflow_directory(directory);
        if is_workflow_root {
            workflow_files::list_engine_logs(directory).into_iter().for_each(|path| self.add_found_file(path));
        }
        for entry in fs::read_dir(directory)? {
            let entry = entry?;
            let path = entry.path();
            ensure!(
                self.files.len() < MAX_FILE_COUNT,
                "it holds over {MAX_FILE_COUNT} files, which is the limit; name the files"
            );
            if entry.file_name().as_encoded_bytes().starts_with(b".")
                || is_workflow_root && workflow_files::is_work_directory(&path)
            {
                continue;
            }
            if entry.file_type()?.is_dir() && remaining_depth > 0 {
                match self.add_directory(&path, remaining_depth - 1, is_in_workflow || is_workflow_root) {
                    Err(error) if error.is::<io::Error>() => {
                        self.app.warn_missing_jobs(&format!("skipped {}: {error}", path.display()))
                    }
                    result => result?,
                }
            } else if !(is_in_workflow || is_workflow_root) || workflow_files::may_be_record(&path, is_workflow_root) {
                self.add_found_file(path);
            }
        }
        Ok(())
    }

    fn add_found_file(&mut self, path: PathBuf) {
        if let Some(metadata) = fs::metadata(&path).ok().filter(fs::Metadata::is_file) {
            self.files.push(RecordFile { path, size: Bytes(metadata.len()), is_explicit: false, stream: None });
        }
    }

    /// Reads and removes the files of workflow engines, whose tasks the other files' jobs may then join.
    pub fn read_workflow_files(&mut self) -> Result<Records> {
        let mut reader = WorkflowReader::new(self.app);
        self.files.sort_by(|a, b| a.path.cmp(&b.path));
        for mut file in std::mem::take(&mut self.files) {
            let is_stream = file.size == STREAM_SIZE;
            let outcome = open_stream(&file.path).and_then(|mut input| {
                let is_read = reader.read_file(&file.path, &mut input, file.is_explicit, is_stream)?;
                file.stream = is_stream.then_some(input);
                Ok(is_read)
            });
            match outcome {
                Ok(true) => {}
                Err(error) if is_stream || error.is::<workflow_files::InvalidFile>() => {
                    let source = describe_source(&file.path);
                    ensure!(!file.is_explicit, error.context(format!("could not read {source}")));
                    self.app.warn_missing_jobs(&format!("skipped {source}: {error:#}"));
                }
                // The general reader reports any other failure.
                _ => self.files.push(file),
            }
        }
        let records = reader.finish(&self.directories, self.files.iter().any(|file| file.is_explicit))?;
        self.has_workflow_files = !records.is_empty();
        Ok(records)
    }

    /// Passes every job to `visitor`. Small files are read first, so that a recording or summary is buffered before its
    /// job appears in a large dump.
    pub fn read_jobs(mut self, visitor: JobVisitor) -> Result<()> {
        self.files.sort_by(|a, b| (a.size, &a.path).cmp(&(b.size, &b.path)));
        let (mut logged_ids, mut job_count) = (Vec::new(), 0);
        let (progress, mut shown_warnings) = (Progress::new(self.app), rustc_hash::FxHashSet::default());
        for RecordFile { ref path, size, ref is_explicit, stream } in std::mem::take(&mut self.files) {
            let source = describe_source(path);
            let count_and_visit = &mut |job| {
                progress.count_job();
                visitor(job)
            };
            let outcome = match stream {
                Some(input) if path == "-" => read_input(self.app, input, "", count_and_visit),
                Some(input) => read_named_input(self.app, path, input, count_and_visit),
                None => read_file(self.app, path, count_and_visit),
            };
            let is_not_a_record = |error: &anyhow::Error| {
                matches!(error.downcast_ref(), Some(Error::UnknownFormat | Error::Unsupported(_)))
            };
            match (outcome, LogName::from_path(path).filter(|log| log.is_default_pattern)) {
                (Ok(stats), _) if *is_explicit && stats.job_count == 0 && stats.unreadable_count > 0 => {
                    bail!("could not read any record in {source}\n  {}", stats.error_examples.join("\n  "))
                }
                (Ok(mut stats), log) if stats.job_count > 0 || log.is_none() => {
                    stats.warnings.retain(|warning| shown_warnings.insert(*warning));
                    job_count += stats.job_count;
                    if *is_explicit && size.0 == 0 {
                        self.app.emit_note(&format!("{source} is empty"));
                    }
                    warn_unreadable_records(self.app, &source, &stats);
                }
                (Err(ref error), _) if let Some(Error::Sink(cause)) = error.downcast_ref() => {
                    return Err(io::Error::new(cause.kind(), cause.to_string()).into());
                }
                (outcome, Some(log)) if outcome.as_ref().err().is_none_or(is_not_a_record) => {
                    let killed_job = log_failures::read_killed_job(path, &log);
                    logged_ids.push((log.id, (*is_explicit && killed_job.is_none()).then_some(source)));
                    job_count += u64::from(killed_job.is_some());
                    killed_job.into_iter().try_for_each(&mut *visitor)?;
                }
                (Err(error), _) if *is_explicit => return Err(error.context(format!("could not read {source}"))),
                // A workflow's results include tables that resemble records.
                (Err(error), _) if !is_not_a_record(&error) && !self.has_workflow_files => {
                    self.app.warn_missing_jobs(&format!("skipped {source}: {error:#}"))
                }
                _ => {}
            }
        }
        drop(progress);
        self.look_up_logged_jobs(logged_ids, job_count, visitor)
    }

    /// Looks up the jobs of logs that have no summary. `logs` pairs each job ID with the log's name if the lookup must
    /// succeed.
    fn look_up_logged_jobs(
        &self,
        logs: Vec<(String, Option<String>)>,
        read_job_count: u64,
        visitor: JobVisitor,
    ) -> Result<()> {
        let ids: Vec<String> = logs.iter().map(|(id, _)| id.clone()).collect();
        let jobs = lookup::find_jobs_by_id(self.app, &ids)?;
        for (id, log) in logs {
            if let Some(log) = log.filter(|_| !jobs.iter().any(|job| job.matches_id(&id))) {
                bail!("{log} has no summary of its job, and neither the history nor a scheduler here knows job {id}");
            }
        }
        if let Some(directory) =
            self.directories.first().filter(|_| jobs.is_empty() && read_job_count == 0 && !self.has_workflow_files)
        {
            bail!("found no job records in {}, down to {MAX_DIRECTORY_DEPTH} levels deep", directory.display());
        }
        Ok(jobs.into_iter().try_for_each(visitor)?)
    }
}

fn describe_source(path: &Path) -> String {
    if path == "-" { "standard input".to_owned() } else { path.display().to_string() }
}

fn open_stream(path: &Path) -> Result<Input<'static>> {
    Ok(if path == "-" { Input::new(io::stdin().lock()) } else { Input::new(File::open(path)?) }?)
}

/// Reads `path` in any supported format, detected by content, and passes each job to `visitor`.
pub fn read_file(app: &Application, path: &Path, visitor: JobVisitor) -> Result<ReadStats> {
    let mut file = File::open(path)?;
    if file.metadata()?.is_file() {
        if let Some(stats) = read_export(file.try_clone()?, visitor)? {
            return Ok(stats);
        }
        file.rewind()?;
    }
    read_named_input(app, path, Input::from_file(&file)?, visitor)
}

/// Completes each job of `input` from the name of its `path` and from the logs beside it.
fn read_named_input(app: &Application, path: &Path, input: Input, visitor: JobVisitor) -> Result<ReadStats> {
    let (name, log) = (path.file_name().unwrap_or_default().to_string_lossy(), LogName::from_path(path));
    let (mut remaining_log_scans, is_resource_usage_file) =
        (super::MAX_INSPECTED_JOB_COUNT, name.contains("resource_usage"));
    read_input(app, input, &name, &mut |mut job: Job| {
        if is_resource_usage_file {
            pbs::apply_file_name_hint(&name, &mut job);
        }
        if let Some(log) = log.as_ref().filter(|_| !super::gpu_logs::is_gpu_log(&job)) {
            log.fill_missing_fields(&mut job);
            if log.matches_job(&job) && !name.contains("seff") {
                jobsize_sched::finish_logged_job(&mut job);
            }
        }
        if job.id.is_empty() {
            job.id = name.as_ref().into();
        }
        if remaining_log_scans > 0 {
            remaining_log_scans -= 1;
            log_failures::check_adjacent_logs(path, log.as_ref(), &mut job);
        }
        visitor(job)
    })
}

/// Passes the jobs of `file` to `visitor` if it is one of jobsize's own exports.
fn read_export(file: File, visitor: JobVisitor) -> Result<Option<ReadStats>> {
    let mut job_count = 0;
    let count_and_visit = |job| {
        job_count += 1;
        anyhow::Ok(visitor(job).map_err(Error::Sink)?)
    };
    Ok(exchange::read_export(file, count_and_visit)?.then(|| ReadStats { job_count, ..ReadStats::default() }))
}

fn read_input(app: &Application, mut input: Input, name: &str, visitor: JobVisitor) -> Result<ReadStats> {
    // An export arrives here from a pipe or a compressed file, and its readers need to seek.
    if exchange::is_export(input.head()) {
        let mut file = tempfile::tempfile()?;
        io::copy(&mut input, &mut file)?;
        file.rewind()?;
        return Ok(read_export(file, visitor)?.ok_or(Error::UnknownFormat)?);
    }
    if jobsize_record::is_supported_format(input.head()) {
        let jobs = jobsize_record::read_jobs(input, name)?;
        let stats = ReadStats { job_count: jobs.len() as u64, ..ReadStats::default() };
        jobs.into_iter().try_for_each(visitor).map_err(Error::Sink)?;
        return Ok(stats);
    }
    let mut sink = Sink::new(super::resolve_poll_interval(app)?, visitor);
    sink.summary_formats = &app.get_site()?.summaries;
    jobsize_sched::read_jobs(input, app.config.columns.as_deref(), &mut sink)?;
    Ok(sink.stats)
}
