//! Determines the directory in which trials run, and the files that they could still overwrite.

use std::path::{Path, PathBuf};

use anyhow::Result;
use jobsize_core::Bytes;
use jobsize_core::text::format_count;
use jobsize_script::Script;
use serde::Serialize;

use super::options::StudyOptions;
use crate::Application;
use crate::studies::hazards::{self, Assessment};
use crate::studies::workspace::CopyPlan;

const MAX_LISTED_HAZARD_COUNT: usize = 5;

#[derive(Serialize)]
pub struct Isolation {
    /// The copy size per trial. `None` when trials run in the submit directory itself.
    pub copy_bytes: Option<Bytes>,
    /// A description of each way in which a trial could modify the original files.
    pub risks: Vec<String>,
    #[serde(skip)]
    copy_plan: Option<CopyPlan>,
    #[serde(skip)]
    submit_directory: PathBuf,
    #[serde(skip)]
    start_directory: PathBuf,
}

/// The directories of one trial: where it is submitted from, and where its script starts.
pub struct TrialPaths {
    pub trial_directory: PathBuf,
    pub submit_directory: PathBuf,
    pub start_directory: PathBuf,
}

impl Isolation {
    pub fn new(
        app: &Application,
        options: &StudyOptions,
        script: &Script,
        assessment: &Assessment,
        submit_directory: &Path,
        trial_count: usize,
    ) -> Self {
        let app_directories = [app.get_data_directory(), app.get_cache_directory()].into_iter().flatten();
        let excluded: Vec<PathBuf> = app_directories.filter_map(|directory| directory.canonicalize().ok()).collect();
        let scan = || {
            let plan = CopyPlan::scan(submit_directory, &assessment.outer_paths, &excluded, options.copy_limit)
                .map_err(|error| error.to_string())?;
            let required = plan.size * trial_count as u32;
            match rustix::fs::statvfs(submit_directory).map(|disk| Bytes(disk.f_bavail.saturating_mul(disk.f_frsize))) {
                Ok(free) if free < required => Err(format!("the copies need {required}, and {free} is free")),
                _ => Ok(plan),
            }
        };
        let copy_plan = if options.in_place { Err("--in-place was given".to_owned()) } else { scan() };
        let in_place_risk = copy_plan
            .as_ref()
            .err()
            .map(|cause| format!("trials run in {} itself: {cause}", submit_directory.display()));
        let lines = assessment
            .hazards
            .iter()
            .map(|(line, hazard)| format!("{}, line {line}: {hazard}", options.script.display()));
        let copy_plan = copy_plan.ok();
        Self {
            copy_bytes: copy_plan.as_ref().map(|plan| plan.size),
            risks: in_place_risk.into_iter().chain(lines).collect(),
            copy_plan,
            submit_directory: submit_directory.to_owned(),
            start_directory: hazards::get_start_directory(script, submit_directory),
        }
    }

    pub fn prepare_trial(&self, trial_directory: PathBuf) -> Result<TrialPaths> {
        let copy = self.copy_plan.as_ref().map(|plan| plan.create(&trial_directory)).transpose()?;
        let submit_directory = copy.unwrap_or_else(|| self.submit_directory.clone());
        let start_directory = submit_directory.join(&self.start_directory).components().collect();
        Ok(TrialPaths { trial_directory, submit_directory, start_directory })
    }

    pub fn describe_copies(&self, trial_count: usize) -> Option<String> {
        let size = self.copy_bytes?;
        Some(format!(
            "Each trial runs in its own copy of this directory: {size} each, at most {} of disk for {}. \
             A copy does not protect paths that a program picks elsewhere by itself.",
            size * trial_count as u32,
            format_count(trial_count, "trial")
        ))
    }

    pub fn describe_risks(&self) -> Option<String> {
        let omitted_count = self.risks.len().saturating_sub(MAX_LISTED_HAZARD_COUNT);
        let omitted = (omitted_count > 0).then(|| format!("and {omitted_count} more"));
        let lines: Vec<&str> =
            self.risks.iter().take(MAX_LISTED_HAZARD_COUNT).chain(&omitted).map(String::as_str).collect();
        (!lines.is_empty()).then(|| {
            format!(
                "a trial may overwrite real results, or resume from another trial's checkpoint:\n  {}\nTrials would run one at a time.",
                lines.join("\n  ")
            )
        })
    }
}
