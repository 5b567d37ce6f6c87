//! Sizes runs that have no script: a Nextflow or Snakemake workflow step by step, or other jobs as a whole.

mod config;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
pub use config::WrittenConfig;
use jobsize_advise::workflow::{WorkflowAdvice, WorkflowOptions, advise_workflow};
use jobsize_core::Finding;
use jobsize_core::text::{format_count, format_list};
use jobsize_workflow::JoinedRuns;

use crate::Application;
use crate::evidence::{Options, ScriptlessAdvice};
use crate::runs::{self, Filter, workflow_files};

pub const NO_RUN_HELP: &str = "Run Nextflow with -with-trace or -with-report, or run Snakemake, and then run `jobsize \
    advise` in that directory or on the run's files";

pub enum RunAdvice {
    Jobs(Box<ScriptlessAdvice>),
    Workflow(SizedWorkflow),
}

pub struct SizedWorkflow {
    pub advice: WorkflowAdvice,
    /// The workflow's directory, or else the current one.
    directory: PathBuf,
    /// The `--profile` and `--workflow-profile` of the latest Snakemake run.
    profiles: Vec<String>,
    workflow_profile: Option<String>,
}

impl Application {
    /// Sizes the jobs in `run_arguments`, or else in the history, that are called `name` if that is given.
    pub fn advise_runs(&self, run_arguments: &[String], name: Option<&str>, options: &Options) -> Result<RunAdvice> {
        let filter = Filter { name: name.map(Into::into), ..Filter::default() };
        let mut jobs = Vec::new();
        let mut records = runs::load_tasks(self, run_arguments, &filter, |mut job| {
            job.drop_series();
            jobs.push(job);
        })?;
        let latest_run = records.list_logged_runs().last();
        let named_directory =
            run_arguments.iter().map(Path::new).find(|path| workflow_files::is_workflow_directory(path));
        let directory = latest_run.and_then(|run| run.get_directory()).or(named_directory);
        let directory = directory.unwrap_or(Path::new("")).to_owned();
        let (profiles, workflow_profile) =
            latest_run.map(|run| (run.profiles.clone(), run.workflow_profile.clone())).unwrap_or_default();
        let JoinedRuns { workflow, other_jobs } = records.into_workflow(jobs)?;
        let Some(workflow) = workflow else {
            return Ok(RunAdvice::Jobs(Box::new(self.advise_jobs(other_jobs, run_arguments, name, options)?)));
        };
        ensure!(
            !workflow.tasks.is_empty(),
            "found no task{} that {} ran in {}. {NO_RUN_HELP}",
            name.map(|name| format!(" named {name}")).unwrap_or_default(),
            workflow.engine,
            format_list(run_arguments, 3)
        );
        ensure!(
            options.input.is_empty() && options.expected_state.is_none(),
            "--input and --expect do not apply to a workflow; --work FACTOR scales every step"
        );
        let workflow_options = WorkflowOptions {
            site: self.get_site()?,
            work_factor: options.work,
            time_factor: options.time_factor,
            is_incomplete: self.has_missing_jobs(),
        };
        let mut advice = advise_workflow(workflow, &workflow_options);
        if !other_jobs.is_empty() {
            let message =
                format!("Left out {} that the workflow did not submit.", format_count(other_jobs.len(), "job"));
            advice.findings.push(Finding::new_note("other-jobs", message).with_help("--name selects jobs by name."));
        }
        Ok(RunAdvice::Workflow(SizedWorkflow { advice, directory, profiles, workflow_profile }))
    }
}
