//! Submits one trial to the scheduler.

use anyhow::{Context as _, Result, ensure};
use jobsize_core::{Dialect, State};
use jobsize_sched::submission::SubmitCommand;
use jobsize_sched::{Scheduler, queue};
use jobsize_script::Script;

use super::options::StudyOptions;
use super::plan::Plan;
use crate::Application;
use crate::copy;
use crate::studies::{LOG_FILE, Stage, Study, Trial};

pub struct Submitter<'a> {
    app: &'a Application,
    scheduler: &'a dyn Scheduler,
    options: &'a StudyOptions,
    plan: &'a Plan,
    /// The dependency from the script or the command line, which every trial inherits.
    dependency: Option<String>,
    /// The queued trials of the script's other studies, which sequential trials wait for too.
    other_trial_ids: Vec<String>,
}

/// Returns the dependency that the user gave, in the scheduler's syntax.
pub fn get_dependency(script: &Script) -> Option<String> {
    let from_attributes = || {
        let lists = script.directives.iter().rev().filter(|directive| directive.name == "-W");
        let list = lists.filter_map(|directive| directive.get_value_text().split_once("depend=")).next()?.1;
        Some(list.split(',').take_while(|item| !item.contains('=')).collect::<Vec<_>>().join(","))
    };
    script.get_value("dependency").map(str::to_owned).or_else(from_attributes).filter(|list| !list.is_empty())
}

impl<'a> Submitter<'a> {
    pub fn new(
        app: &'a Application,
        scheduler: &'a dyn Scheduler,
        options: &'a StudyOptions,
        plan: &'a Plan,
        study: &Study,
        submitted_script: &Script,
    ) -> Result<Self> {
        let dependency = get_dependency(submitted_script);
        ensure!(
            !plan.is_sequential || dependency.as_ref().is_none_or(|list| !list.contains('?')),
            "Slurm can't combine a dependency that has `?` with trials that run one at a time; use `,` instead"
        );
        let mut other_trial_ids = Vec::new();
        if plan.is_sequential {
            let other_studies = Study::list_all(app)?
                .into_iter()
                .filter(|other| other.script == study.script && other.directory != study.directory);
            let unfinished_trials: Vec<Trial> =
                other_studies.flat_map(|other| other.trials).filter(|trial| !trial.has_ended()).collect();
            if !unfinished_trials.is_empty() {
                let queued = queue::list_active_jobs(scheduler)?;
                other_trial_ids
                    .extend(unfinished_trials.iter().filter_map(|trial| trial.find_job(&queued)).map(str::to_owned));
            }
        }
        Ok(Self { app, scheduler, options, plan, dependency, other_trial_ids })
    }

    pub fn submit_trial(&self, study: &mut Study, index: usize) -> Result<()> {
        let paths = self.plan.isolation.prepare_trial(study.reset_trial_directory(index)?)?;
        // The recorder is inserted first, so that it reads the actual job name. A second recorder in the script exits.
        let script = self.plan.build_trial_script(&study.trials[index], &paths)?;
        let script = copy::insert_after_header(&script, &copy::build_recorder_command(self.app)?);
        // Torque limits names to 15 characters. The name is unique, so that an interrupted submission can be found by
        // it.
        let job_name = format!("study-{}", String::from_iter(std::iter::repeat_with(fastrand::lowercase).take(9)));
        let log = paths.trial_directory.join(LOG_FILE).to_string_lossy().into_owned();
        let start_directory = paths.start_directory.to_string_lossy();
        let dependency = self.build_dependency(study);
        let mut options = self.options.submit_args.clone();
        match self.scheduler.dialect() {
            Dialect::Slurm => {
                let log = log.replace('%', "%%");
                options.extend([format!("--job-name={job_name}"), format!("--output={log}"), format!("--error={log}")]);
                options.push(format!("--chdir={start_directory}"));
                options.extend(dependency.map(|list| format!("--dependency={list}")));
            }
            Dialect::Pbs | Dialect::Torque => {
                options.extend(["-N", &job_name, "-j", "oe", "-o", &log].map(str::to_owned));
                options.extend(dependency.into_iter().flat_map(|list| ["-W".to_owned(), format!("depend={list}")]));
            }
        }
        study.trials[index].stage =
            Stage::Submitting { job_name: job_name.clone(), submitted_at: self.app.get_unix_time() };
        study.save()?;
        options.extend(self.scheduler.build_script_words(None, &self.options.arguments)?);
        let command = SubmitCommand {
            input: Some(script.bytes().to_vec()),
            directory: Some(paths.submit_directory),
            ..SubmitCommand::new(self.scheduler.dialect(), options)
        };
        let (receipt, _) = command.submit().with_context(|| {
            format!("could not submit trial {}; the same command resumes from here", study.trials[index].name)
        })?;
        study.trials[index].stage = Stage::Submitted { job_name, id: receipt.id, state: State::Pending };
        study.save()
    }

    /// Returns the dependency list for the next trial of `study`. `None` leaves the user's dependency unchanged.
    fn build_dependency(&self, study: &Study) -> Option<String> {
        let study_job_ids = study
            .trials
            .iter()
            .filter(|trial| self.plan.is_sequential && !trial.has_ended())
            .filter_map(Trial::get_job_id);
        let ids: Vec<&str> = self.other_trial_ids.iter().map(String::as_str).chain(study_job_ids).collect();
        let user_prefix = self.dependency.as_ref().map_or(String::new(), |list| format!("{list},"));
        (!ids.is_empty()).then(|| format!("{user_prefix}afterany:{}", ids.join(":")))
    }
}
