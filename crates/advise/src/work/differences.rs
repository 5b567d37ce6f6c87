//! Lists the ways in which one run's work differs from the next submission's.

use std::hash::{BuildHasher, Hash};

use jobsize_core::work::{FileKind, WorkField, WorkIdentity, compute_input_ratio};
use jobsize_core::{Job, Text};
use rustc_hash::FxBuildHasher;

use super::NextWork;

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Difference {
    pub field: WorkField,
    /// The variable's name, or the file's key.
    key: Text,
    /// A hash of the run's value. `None` if that or the next value is unknown, so that they may be the same.
    pub value: Option<u64>,
}

impl Difference {
    fn new(field: WorkField, key: &str, value: impl Hash) -> Self {
        Self { field, key: key.into(), value: Some(FxBuildHasher.hash_one(value)) }
    }

    fn new_unverified(field: WorkField, key: &str) -> Self {
        Self { field, key: key.into(), value: None }
    }
}

/// Returns `None` if the commands of `job` are unknown. `run` is its identity.
pub(super) fn list_differences(next: &NextWork, job: &Job, run: &WorkIdentity) -> Option<Vec<Difference>> {
    let (mut differences, submission) = (Vec::new(), job.submission.as_deref()?);
    if !next.has_same_commands(job)? {
        let has_same_programs = run.programs.is_some() && run.programs == next.identity.programs;
        let field = if has_same_programs { WorkField::Parameters } else { WorkField::Commands };
        differences.push(Difference::new(field, "", run.commands));
    }
    let is_other_directory =
        |directory: &&String| !next.directories.is_empty() && !next.directories.contains(directory);
    let other_directory = submission.work_dir.as_ref().filter(is_other_directory);
    differences.extend(other_directory.map(|directory| Difference::new(WorkField::Directory, "", directory)));
    match (run.arguments.as_deref(), next.identity.arguments.as_deref()) {
        (Some(""), None) | (None, Some("")) => {}
        (Some(value), Some(next_value)) if value == next_value => {}
        (Some(value), Some(_)) => differences.push(Difference::new(WorkField::Arguments, "", value)),
        _ => differences.push(Difference::new_unverified(WorkField::Arguments, "")),
    }
    let run_only_names = run.variables.keys().filter(|name| !next.identity.variables.contains_key(*name));
    for name in next.identity.variables.keys().chain(run_only_names) {
        match run.variables.get(name) {
            Some(value) if value == next.identity.variables.get(name).map_or("", Text::as_str) => {}
            Some(value) if !next.unknown_variables.contains(name) => {
                differences.push(Difference::new(WorkField::Variables, name, value));
            }
            _ => differences.push(Difference::new_unverified(WorkField::Variables, name)),
        }
    }
    add_file_differences(next, job, run, &mut differences);
    if run.is_resumed {
        differences.push(Difference::new_unverified(WorkField::Checkpoint, ""));
    }
    Some(differences)
}

fn add_file_differences(next: &NextWork, job: &Job, run: &WorkIdentity, differences: &mut Vec<Difference>) {
    let Some((next_files, run_files)) = next.identity.files.as_ref().zip(run.files.as_ref()) else { return };
    // Other arguments name other files, which is no further difference.
    let names_same_files = differences.is_empty();
    let is_same_directory = differences.iter().all(|difference| difference.field != WorkField::Directory);
    for (key, next_file) in next_files {
        let Some(&Some(change_time)) = next.change_times.get(key) else { continue };
        if is_same_directory && job.started.or(job.submitted).is_some_and(|started| change_time <= started) {
            continue;
        }
        let Some(file) = run_files.get(key) else {
            differences.extend(names_same_files.then(|| Difference::new(WorkField::Files, key, ())));
            continue;
        };
        let is_resized = compute_input_ratio(Some(file.size), Some(next_file.size)).is_some();
        let field = match (file.kind, next_file.kind) {
            _ if file.version == next_file.version => continue,
            (FileKind::Data, FileKind::Data) if !is_resized && !is_same_directory => continue,
            // An array's total does not show how much one task's input grew.
            (FileKind::Data, FileKind::Data) if is_resized && file.version.is_some() && !next.is_array => {
                WorkField::InputSize
            }
            _ => WorkField::Files,
        };
        differences.push(Difference::new(field, key, file.version));
    }
    let deleted_files = run_files.iter().filter(|(key, _)| names_same_files && !next_files.contains_key(*key));
    differences.extend(deleted_files.map(|(key, file)| Difference::new(WorkField::Files, key, file.version)));
}
