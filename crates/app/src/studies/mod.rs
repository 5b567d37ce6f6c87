//! Study storage: one directory per study, symlinked from the data directory so that any command can find it.

pub mod edit;
mod hazards;
pub mod isolation;
mod launch;
mod local;
mod local_environment;
mod options;
pub mod plan;
mod progress;
mod source;
mod submission;
pub mod supervisor;
mod workspace;

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use jobsize_advise::study::{Axis, AxisValue, Sample};
use jobsize_core::{Dialect, State};
pub use launch::PreparedStudy;
pub use options::StudyOptions;
use serde::{Deserialize, Serialize};
pub use source::{MeasurementSource, find_study_advice};

use crate::Application;
use crate::files;

pub const FORMAT_VERSION: u32 = 1;
const STUDY_FILE: &str = "study.json";
/// Relative to the submit directory.
pub const STUDIES_DIRECTORY: &str = "jobsize-studies";
pub const LOG_FILE: &str = "log";

#[derive(Serialize, Deserialize)]
pub struct Study {
    #[serde(rename = "format")]
    pub format_version: u32,
    #[serde(skip)]
    pub directory: PathBuf,
    /// A hash of all inputs that determine the trials. An equal digest resumes the same study.
    pub plan_digest: u64,
    pub script: PathBuf,
    pub work_digest: u64,
    /// `None` if the script got no arguments.
    pub arguments_digest: Option<String>,
    pub work_dir: PathBuf,
    pub axis: Axis,
    /// `None` for trials on this machine.
    pub scheduler: Option<Dialect>,
    /// Unix seconds.
    #[serde(rename = "created")]
    pub created_at: i64,
    pub trials: Vec<Trial>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Trial {
    /// The name of the trial's directory.
    pub name: String,
    pub value: AxisValue,
    #[serde(flatten)]
    pub stage: Stage,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "stage", rename_all = "lowercase")]
pub enum Stage {
    Planned,
    /// Saved before the submit command runs, so the scheduler may or may not have accepted the job.
    Submitting {
        job_name: String,
        #[serde(rename = "at")]
        submitted_at: i64,
    },
    Submitted {
        job_name: String,
        id: String,
        state: State,
    },
    /// Only a completed trial has a sample.
    Ended {
        id: Option<String>,
        state: State,
        sample: Option<Sample>,
    },
}

impl Trial {
    pub fn get_state_name(&self) -> &'static str {
        match &self.stage {
            Stage::Planned => "planned",
            Stage::Submitting { .. } => "interrupted",
            Stage::Submitted { state, .. } | Stage::Ended { state, .. } => state.as_str(),
        }
    }

    pub fn get_job_id(&self) -> Option<&str> {
        match &self.stage {
            Stage::Submitted { id, .. } | Stage::Ended { id: Some(id), .. } => Some(id),
            _ => None,
        }
    }

    /// Returns the ID of the trial's job among `queued` IDs and names. The name guards against a reused ID.
    pub fn find_job<'a>(&self, queued: &'a [(String, String)]) -> Option<&'a str> {
        let (Stage::Submitting { job_name, .. } | Stage::Submitted { job_name, .. }) = &self.stage else { return None };
        let job = queued
            .iter()
            .find(|(id, name)| name == job_name && self.get_job_id().is_none_or(|trial_job_id| trial_job_id == id));
        job.map(|(id, _)| id.as_str())
    }

    pub fn get_sample(&self) -> Option<&Sample> {
        if let Stage::Ended { sample, .. } = &self.stage { sample.as_ref() } else { None }
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.stage, Stage::Ended { .. })
    }
}

impl Study {
    pub fn get_name(&self) -> String {
        self.directory.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn get_trial_directory(&self, trial: &Trial) -> PathBuf {
        self.directory.join(&trial.name)
    }

    /// Returns an empty directory for the trial at `trial_index`. An earlier attempt's directory is renamed, so that
    /// nothing resumes from it.
    pub fn reset_trial_directory(&self, trial_index: usize) -> Result<PathBuf> {
        let directory = self.get_trial_directory(&self.trials[trial_index]);
        workspace::remove_unchanged_files(&directory);
        if directory.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
            let unused_path =
                (1..).map(|number| directory.with_added_extension(format!("try{number}"))).find(|path| !path.exists());
            fs::rename(&directory, unused_path.unwrap_or_default())
                .with_context(|| format!("could not rename {}", directory.display()))?;
        }
        files::create_dir(&directory)?;
        Ok(directory)
    }

    /// Reads the study in `directory`, or returns `None` if it has no study file.
    pub fn read(directory: &Path) -> Result<Option<Self>> {
        let file = directory.join(STUDY_FILE);
        if !file.is_file() {
            return Ok(None);
        }
        let describe_corruption = || format!("{} is damaged", file.display());
        let json: serde_json::Value =
            serde_json::from_slice(&files::read_small_file(&file)?).with_context(describe_corruption)?;
        ensure!(
            json["format"].as_u64() <= Some(FORMAT_VERSION.into()),
            "{} was written by a newer jobsize",
            file.display()
        );
        Ok(Some(Self {
            directory: fs::canonicalize(directory)?,
            ..serde_json::from_value(json).with_context(describe_corruption)?
        }))
    }

    /// Finds a study by `name`, which may also be a directory path.
    pub fn find(app: &Application, name: &str) -> Result<Option<Self>> {
        let path = Path::new(name);
        let path = if path.ends_with(STUDY_FILE) { path.with_file_name(".") } else { path.to_owned() };
        let candidates = [path, Path::new(STUDIES_DIRECTORY).join(name), get_index_directory(app)?.join(name)];
        candidates.iter().find_map(|directory| Self::read(directory).transpose()).transpose()
    }

    /// Returns the study `name`, else the newest in the working directory, else the newest overall.
    pub fn select_by_name_or_newest(app: &Application, name: Option<&str>) -> Result<Self> {
        match name {
            Some(name) => Self::find(app, name)?
                .with_context(|| format!("there is no study {name}; `jobsize study status --all` lists them")),
            None => {
                Self::list_candidates(app)?.pop().context("there is no study yet; start one with `jobsize study run`")
            }
        }
    }

    /// Like [`Study::select_by_name_or_newest`], for mutating commands: fails instead of selecting among other
    /// directories' studies.
    pub fn select_unambiguous(app: &Application, name: Option<&str>) -> Result<Self> {
        let study = Self::select_by_name_or_newest(app, name)?;
        ensure!(
            name.is_some()
                || !list_local(app)?.is_empty()
                || Self::list_all(app)?.iter().all(|other| other.work_dir == study.work_dir),
            "this directory has no study, and several others do; name one from `jobsize study status --all`"
        );
        Ok(study)
    }

    fn list_candidates(app: &Application) -> Result<Vec<Self>> {
        let local = list_local(app)?;
        let mut registered = Self::list_all(app)?;
        if local.is_empty() {
            return Ok(registered);
        }
        // The index orders studies that were started in the same second.
        registered.retain(|study| local.iter().any(|local_study| local_study.directory == study.directory));
        Ok(if registered.len() == local.len() { registered } else { local })
    }

    /// Returns all registered studies, oldest first. A study whose directory was deleted is omitted.
    pub fn list_all(app: &Application) -> Result<Vec<Self>> {
        Ok(read_studies(app, &get_index_directory(app)?))
    }

    /// Writes the study file, and removes the copied files of ended trials.
    pub fn save(&self) -> Result<()> {
        // Remove the copies first, since they may have exhausted the disk quota.
        let ended_trials = self.trials.iter().filter(|trial| trial.has_ended());
        ended_trials.for_each(|trial| workspace::remove_unchanged_files(&self.get_trial_directory(trial)));
        files::write_file_atomically(&self.directory.join(STUDY_FILE), |out| {
            Ok(serde_json::to_writer_pretty(out, self)?)
        })
    }

    /// Adds the study to the index, so that it can be found by name.
    pub fn register(&self, app: &Application) -> Result<()> {
        let index_directory = get_index_directory(app)?;
        files::create_dir(&index_directory)?;
        let link = index_directory.join(self.get_name());
        match fs::canonicalize(&link) {
            Ok(existing_directory) if existing_directory == self.directory => return Ok(()),
            Ok(existing_directory) => {
                bail!("a study named {} is in {}; choose another --name", self.get_name(), existing_directory.display())
            }
            Err(_) => drop(fs::remove_file(&link)),
        }
        std::os::unix::fs::symlink(&self.directory, &link)
            .with_context(|| format!("could not create {}", link.display()))
    }
}

/// Locks the study in `directory` for modification. Returns `None` if another command holds the lock; always succeeds
/// on a file system without locks.
pub fn try_lock_study(directory: &Path) -> Result<Option<File>> {
    let file = File::open(directory).with_context(|| format!("could not open {}", directory.display()))?;
    Ok((!matches!(file.try_lock(), Err(TryLockError::WouldBlock))).then_some(file))
}

fn get_index_directory(app: &Application) -> Result<PathBuf> {
    Ok(app.get_data_directory()?.join("studies"))
}

/// Reads the studies under `parent`, oldest first.
fn read_studies(app: &Application, parent: &Path) -> Vec<Study> {
    let mut entries: Vec<_> = fs::read_dir(parent).into_iter().flatten().flatten().collect();
    // This orders studies that were started in the same second.
    entries.sort_by_cached_key(|entry| entry.metadata().and_then(|entry| entry.modified()).ok());
    let read_entry = |entry: fs::DirEntry| {
        Study::read(&entry.path()).inspect_err(|error| app.emit_warning(&format!("{error:#}"))).ok()?
    };
    let mut studies: Vec<Study> = entries.into_iter().filter_map(read_entry).collect();
    studies.sort_by_key(|study| study.created_at);
    studies
}

/// Returns the study that contains the working directory, else those that were started in it.
fn list_local(app: &Application) -> Result<Vec<Study>> {
    let working_directory = std::env::current_dir().context("could not determine the working directory")?;
    let is_study = |directory: &&Path| directory.parent().is_some_and(|parent| parent.ends_with(STUDIES_DIRECTORY));
    match working_directory.ancestors().find(is_study) {
        Some(directory) => Ok(Vec::from_iter(Study::read(directory)?)),
        None => Ok(read_studies(app, &working_directory.join(STUDIES_DIRECTORY))),
    }
}

/// Returns a digest of `arguments`, so that argument lists can be compared without being stored.
pub fn digest_arguments(arguments: &[String]) -> Option<String> {
    (!arguments.is_empty()).then(|| {
        format!(
            "hidden-{:012x}",
            twox_hash::XxHash64::oneshot(0, arguments.join("\0").trim_matches(['"', '\'']).as_bytes()) >> 16
        )
    })
}
