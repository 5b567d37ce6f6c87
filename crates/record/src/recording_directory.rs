//! The directory of recordings that are not yet imported into the history.
//!
//! A journal is named `ID@CLUSTER@ATTEMPT@UNIQUE.jsonl`, so a lookup by job ID opens no other job's file.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufReader, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use jobsize_core::Job;

use crate::Error;
use crate::format::{self, JobMetadata, Recording};

/// The journals of one run of one job.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    /// The job ID, sanitized for use in a file name.
    pub id: String,
    pub paths: Vec<PathBuf>,
}

pub fn get_path(data_dir: &Path) -> PathBuf {
    data_dir.join("recordings")
}

/// Returns every run under `data_dir`, or an empty list if the directory does not exist.
pub fn list_entries(data_dir: &Path) -> io::Result<Vec<Entry>> {
    let files = match fs::read_dir(get_path(data_dir)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        files => files?,
    };
    let mut runs: BTreeMap<String, Vec<PathBuf>> = BTreeMap::new();
    for file in files {
        let journal_path = file?.path();
        let name = journal_path.file_name().and_then(|name| name.to_str()?.strip_suffix(".jsonl")?.rsplit_once('@'));
        if let Some((run, _)) = name {
            runs.entry(run.to_owned()).or_default().push(journal_path);
        }
    }
    let to_entry =
        |(run, paths): (String, _)| Entry { id: run.split('@').next().unwrap_or_default().to_owned(), paths };
    Ok(runs.into_iter().map(to_entry).collect())
}

/// Returns the runs that match `id`. `14` matches every task of array 14, and `10[3]` matches `10[3].server`.
pub fn find_entries(data_dir: &Path, id: &str) -> io::Result<Vec<Entry>> {
    let mut entries = list_entries(data_dir)?;
    entries.retain(|entry| entry.matches_job_id(id));
    Ok(entries)
}

impl Entry {
    pub fn matches_job_id(&self, id: &str) -> bool {
        let id = sanitize_file_name(id);
        let array_id = id.split_once("[]").map_or(&*id, |(number, _)| number);
        Job { id: self.id.as_str().into(), ..Job::default() }.get_number() == array_id
            || self.id.strip_prefix(&id).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    }

    /// Parses and merges the journals. Returns [`Error::Empty`] until the recorder has written its first sample.
    pub fn read(&self) -> Result<Recording, Error> {
        let mut journals = Vec::new();
        for journal_path in &self.paths {
            journals.extend(format::journal::read_journals(BufReader::new(File::open(journal_path)?))?);
        }
        format::merge_journals(journals)?.pop().ok_or(Error::Empty)
    }

    /// Returns the latest modification time of the journals.
    pub fn get_modified_time(&self) -> io::Result<SystemTime> {
        self.paths.iter().try_fold(SystemTime::UNIX_EPOCH, |latest, journal_path| {
            Ok(latest.max(fs::metadata(journal_path)?.modified()?))
        })
    }

    /// Deletes the journals and their parts directories.
    pub fn remove(&self) -> io::Result<()> {
        let ignore_not_found = |result: io::Result<()>| match result {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            result => result,
        };
        self.paths.iter().try_for_each(|journal_path| {
            ignore_not_found(fs::remove_dir_all(get_parts_directory(journal_path)))?;
            ignore_not_found(fs::remove_file(journal_path))
        })
    }
}

/// Returns the directory where other nodes write their lines for `journal` if the scheduler cannot pipe them back.
pub(crate) fn get_parts_directory(journal: &Path) -> PathBuf {
    journal.with_extension("nodes")
}

pub(crate) fn generate_journal_path(data_dir: &Path, metadata: &JobMetadata) -> PathBuf {
    let (id, cluster) = (sanitize_file_name(&metadata.id), sanitize_file_name(&metadata.cluster));
    get_path(data_dir).join(format!(
        "{id}@{cluster}@{}@{:012x}.jsonl",
        metadata.attempt,
        crate::generate_random_id() >> 16
    ))
}

/// Returns the `--output` path for `component_index` of a heterogeneous job: `run.jsonl`, then `run+1.jsonl`.
pub fn get_component_output_path(output: &Path, component_index: usize) -> PathBuf {
    if component_index == 0 {
        return output.to_owned();
    }
    let mut name = output.file_stem().unwrap_or_default().to_owned();
    name.push(format!("+{component_index}"));
    output.with_file_name(name).with_added_extension(output.extension().unwrap_or_default())
}

pub(crate) fn sanitize_file_name(text: &str) -> String {
    let sanitize_char = |c: char| if c.is_ascii_alphanumeric() || "_+-.[]".contains(c) { c } else { '-' };
    text.chars().take(80).map(sanitize_char).collect()
}
