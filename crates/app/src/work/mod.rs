//! Identifies the work of a submission: its commands, arguments and variables, and the files that it reads.

mod files;
mod inputs;
mod salt;
mod variables;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::ops::RangeInclusive;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use files::FileScanner;
use inputs::InputFinder;
use jobsize_advise::work::NextWork;
use jobsize_core::work::{FileState, Salt, WorkIdentity};
use jobsize_core::{Dialect, Text};
use jobsize_script::Script;
use jobsize_script::program::ProgramTraits;
pub use salt::load_salt;
pub use variables::JobVariables;

/// One submission of a script, past or future.
pub struct Invocation<'a> {
    pub script: &'a Script,
    /// The absolute directory from which relative paths start.
    pub directory: &'a Path,
    pub arguments: &'a [String],
    pub variables: JobVariables<'a>,
    /// For a past run, when it started, in Unix seconds. A file that has changed since then gets no version.
    pub started: Option<i64>,
}

pub struct Work {
    /// `unknown_variables` lists the unset variables that have no default, and `directories` is empty.
    pub next: NextWork,
    pub programs: ProgramTraits,
    pub requires_arguments: bool,
}

/// Inspects invocations. It remembers what it has read of the file system.
pub struct WorkInspector {
    salt: Salt,
    scanner: FileScanner,
}

impl WorkInspector {
    /// A file that changed within one of `run_periods` is taken to be an output.
    pub fn new(salt: Salt, run_periods: Vec<RangeInclusive<i64>>) -> Self {
        Self { salt, scanner: FileScanner::new(salt, run_periods) }
    }

    pub fn inspect(&mut self, invocation: &Invocation) -> Work {
        let body = invocation.script.get_body();
        let is_scanned = invocation.started.is_none() || !self.scanner.is_exhausted();
        let inputs = InputFinder::find_inputs(invocation, &mut self.scanner);
        let (trace, programs) = (inputs.trace, inputs.programs);
        let reads = trace.variable_reads.iter().filter(|(_, offset)| !body.is_logging_at(*offset));
        let names = reads.map(|(name, _)| name).chain(&programs.variables).filter(|name| !variables::is_ambient(name));
        let names: BTreeSet<&String> =
            names.chain(invocation.variables.exported.iter().map(|(name, _)| name)).collect();
        let digest_variable =
            |name: &&String| Some((Text::from(*name), self.salt.digest_value(invocation.variables.get_value(name)?)));
        let is_missing = |name: &&&String| {
            trace.inherited_variables.contains_key(**name) && invocation.variables.get_value(name) == Some("")
        };
        let (mut files, mut change_times) = (BTreeMap::new(), BTreeMap::new());
        for (path, entry) in inputs.files {
            let key = self.scanner.compute_key(&path, invocation.directory);
            let is_newer =
                entry.change_time.zip(invocation.started).is_some_and(|(changed, started)| changed > started);
            if entry.change_time.is_some() || invocation.started.is_none() {
                files.insert(
                    key.clone(),
                    FileState { version: entry.state.version.filter(|_| !is_newer), ..entry.state },
                );
                change_times.insert(key, entry.change_time);
            }
        }
        let identity = WorkIdentity {
            commands: Some(body.command_digest),
            programs: Some(body.program_digest),
            arguments: Some(self.salt.digest_value(&invocation.arguments.join(" "))),
            variables: names.iter().filter_map(digest_variable).collect(),
            files: is_scanned.then_some(files),
            is_resumed: inputs.checkpoints.iter().any(|path| existed_at(path, invocation.started)),
        };
        let next = NextWork {
            work_digest: Some(body.work_digest),
            unknown_variables: names.iter().filter(is_missing).map(|name| Text::from(*name)).collect(),
            directories: Vec::new(),
            is_array: invocation.script.request.array.is_some(),
            identity,
            change_times,
        };
        Work { next, programs, requires_arguments: trace.requires_arguments }
    }

    /// Adds `paths`, which a job that started at `started` in `directory` had open, to its `identity`.
    pub fn add_opened_files<'a>(
        &mut self,
        identity: &mut WorkIdentity,
        paths: impl Iterator<Item = &'a PathBuf>,
        directory: &Path,
        started: i64,
    ) {
        for path in paths.filter(|path| path.is_file() && inputs::may_be_input(path, directory)) {
            let key = self.scanner.compute_key(path, directory);
            let is_older = |entry: &files::FileEntry| entry.change_time.is_some_and(|time| time <= started);
            if let Some((files, entry)) = identity.files.as_mut().zip(self.scanner.scan_path(path).filter(is_older)) {
                files.entry(key).or_insert(FileState { is_opened: true, ..entry.state });
            }
        }
    }

    /// Adds to `next` the present state of the files that `run` had open, if it had the same arguments and variables.
    pub fn add_files_opened_by(&mut self, next: &mut NextWork, run: &WorkIdentity, directory: &Path) {
        let is_same_invocation = (run.commands, &run.arguments, &run.variables)
            == (next.identity.commands, &next.identity.arguments, &next.identity.variables);
        let Some(files) = next.identity.files.as_mut().filter(|_| is_same_invocation) else { return };
        for (key, file) in run.files.iter().flatten().filter(|(_, file)| file.is_opened) {
            if files.contains_key(key) {
                continue;
            }
            let entry = self.scanner.resolve_key(key, directory).and_then(|path| self.scanner.scan_path(&path));
            // A file elsewhere may be visible only on the compute nodes.
            if entry.is_some() || key.starts_with('/') {
                files.insert(key.clone(), entry.as_ref().map_or(*file, |entry| entry.state));
                next.change_times.insert(key.clone(), entry.and_then(|entry| entry.change_time));
            }
        }
    }
}

/// Returns the directory from which the relative paths of `script` start, if it is submitted from `submit_directory`.
pub fn resolve_start_directory(script: &Script, submit_directory: &Path) -> PathBuf {
    let directive = match script.dialect {
        Dialect::Slurm => script.get_value("chdir"),
        Dialect::Pbs | Dialect::Torque => None,
    };
    // Slurm's record has the directory after `--chdir`, and a recording has the one before.
    let directory = match directive.filter(|path| !submit_directory.ends_with(path)) {
        Some(path) => submit_directory.join(path),
        None => submit_directory.to_owned(),
    };
    directory.canonicalize().unwrap_or(directory)
}

/// Returns whether the file `path` exists and, for a past run, was created before it `started`.
fn existed_at(path: &Path, started: Option<i64>) -> bool {
    fs::metadata(path).is_ok_and(|metadata| {
        let created = metadata.created().ok().and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
        let created = created.map_or(metadata.mtime(), |time| metadata.mtime().min(time.as_secs() as i64));
        metadata.is_file() && started.is_none_or(|started| created <= started)
    })
}
