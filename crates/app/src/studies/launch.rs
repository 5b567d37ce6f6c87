//! Plans a study or resumes a saved one, and starts the trials that remain.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use jobsize_core::{Dialect, Site, State};
use jobsize_script::{ParseErrorKind, Script};

use super::local;
use super::options::StudyOptions;
use super::plan::{Cost, Plan};
use super::submission::Submitter;
use crate::Application;
use crate::studies::{self, Stage, Study, Trial};
use crate::{copy, files};

/// A study whose remaining trials have not been started.
pub struct PreparedStudy<'a> {
    app: &'a Application,
    options: &'a StudyOptions,
    pub plan: Plan,
    pub study: Study,
    /// The script with the command line's options applied.
    submitted_script: Script,
    /// Held from the time that a saved study is read.
    lock: Option<File>,
}

impl Application {
    pub fn prepare_study<'a>(&'a self, options: &'a StudyOptions) -> Result<PreparedStudy<'a>> {
        let app = self;
        let scheduler = if options.local { None } else { app.get_scheduler() };
        ensure!(
            scheduler.is_some() || options.local || options.dry_run,
            "found neither sbatch nor qsub; --local runs the trials here"
        );
        let default_site = Site::default();
        let site = if options.local { &default_site } else { app.get_site()? };
        let dialect = scheduler.as_ref().map(|scheduler| scheduler.dialect());
        let script = Script::parse(copy::read_runnable_script(&options.script)?, dialect.or(site.dialect));
        let submitted_script = Script::parse_with_submission(
            script.bytes(),
            Some(script.dialect),
            crate::scripts::build_submission(app, &options.submit_args),
        );
        ensure!(
            options.local
                || submitted_script.request.parts == script.request.parts
                    && submitted_script.request.walltime == script.request.walltime,
            "an option after -- or an SBATCH_* variable would override the trials' requests; put it in the script"
        );
        if !options.local {
            copy::ensure_nonblocking_submit(&submitted_script)?;
            // The trials would be looked for, and cancelled, on this machine's cluster.
            ensure!(
                ["clusters", "cluster"].iter().all(|name| submitted_script.get_directive(name).is_none()),
                "a study can't follow trials that --clusters sends elsewhere; run it on that cluster's login node"
            );
        }
        if let Some(stray_word_error) = submitted_script
            .errors
            .iter()
            .find(|parse_error| parse_error.kind == ParseErrorKind::UnexpectedWord && parse_error.span.is_none())
        {
            bail!(
                "`{}` after -- is not an option of the scheduler; put the script's arguments right after its name",
                stray_word_error.word
            );
        }
        let work_dir = std::env::current_dir().context("could not determine the working directory")?;
        let plan = Plan::new(app, options, &script, &submitted_script, site, &work_dir)?;
        if options.local {
            local::validate_local_plan(app, options, &plan)?;
        }
        let mut study = create_study(app, options, &script, &plan, dialect, work_dir)?;
        let mut lock = None;
        if study.directory.is_dir() {
            lock = Some(acquire_study_lock(&study.directory)?);
            resume_study(app, &mut study)?;
        }
        Ok(PreparedStudy { app, options, plan, study, submitted_script, lock })
    }
}

impl PreparedStudy<'_> {
    fn list_planned_trials(&self) -> impl Iterator<Item = &Trial> {
        self.study.trials.iter().filter(|trial| trial.stage == Stage::Planned)
    }

    pub fn count_planned_trials(&self) -> usize {
        self.list_planned_trials().count()
    }

    /// Returns `None` if a trial has no time limit.
    pub fn compute_max_cost(&self) -> Option<Cost> {
        self.plan.compute_max_cost(self.list_planned_trials())
    }

    /// Fails if the trials could cost more than the budget or the site's cap.
    pub fn check_budget(&self) -> Result<()> {
        let no_site = Site::default();
        check_budget(
            self.options,
            if self.options.local { &no_site } else { self.app.get_site()? },
            self.compute_max_cost(),
        )
    }

    /// Submits the planned trials, or runs them on this machine. The caller has accepted the plan's risks.
    pub fn start_trials(self) -> Result<Study> {
        if self.count_planned_trials() == 0 {
            return Ok(self.study);
        }
        let Self { app, options, plan, mut study, submitted_script, lock } = self;
        let scheduler = app.get_scheduler().filter(|_| !options.local);
        ensure!(scheduler.is_some() || options.local, "found neither sbatch nor qsub");
        let submitter = scheduler
            .map(|scheduler| Submitter::new(app, scheduler, options, &plan, &study, &submitted_script))
            .transpose()?;
        files::create_dir(&study.directory)?;
        let _lock = lock.map_or_else(|| acquire_study_lock(&study.directory), Ok)?;
        ensure!(
            Study::read(&study.directory)?.is_none_or(|saved_study| saved_study.created_at == study.created_at),
            "another command has just started this study"
        );
        study.register(app)?;
        for index in 0..study.trials.len() {
            match (&study.trials[index].stage, &submitter) {
                (Stage::Planned, Some(submitter)) => submitter.submit_trial(&mut study, index)?,
                (Stage::Planned, None) => local::run_local_trial(app, options, &plan, &mut study, index)?,
                _ => {}
            }
        }
        Ok(study)
    }
}

fn acquire_study_lock(directory: &Path) -> Result<std::fs::File> {
    studies::try_lock_study(directory)?.context("another command is running this study")
}

fn create_study(
    app: &Application,
    options: &StudyOptions,
    script: &Script,
    plan: &Plan,
    scheduler: Option<Dialect>,
    work_dir: PathBuf,
) -> Result<Study> {
    let plan_digest = plan.compute_digest(options, &work_dir);
    let stem = options.script.file_stem().unwrap_or_default().to_string_lossy();
    let generated_name = format!("{stem}-{}-{:04x}", plan.axis.get_name().to_lowercase(), plan_digest >> 48);
    let name = options.name.clone().unwrap_or_else(|| {
        generated_name.replace(|c: char| !c.is_alphanumeric() && c != '_', "-").trim_start_matches('-').to_owned()
    });
    Ok(Study {
        format_version: studies::FORMAT_VERSION,
        directory: work_dir.join(studies::STUDIES_DIRECTORY).join(name),
        plan_digest,
        script: std::fs::canonicalize(&options.script)?,
        work_digest: script.get_body().work_digest,
        arguments_digest: studies::digest_arguments(&options.arguments),
        work_dir,
        axis: plan.axis,
        scheduler,
        created_at: app.get_unix_time(),
        trials: plan.build_trials(),
    })
}

/// Replaces `study` with its saved state, if any. A cancelled trial is planned again.
fn resume_study(app: &Application, study: &mut Study) -> Result<()> {
    let Some(saved_study) = Study::read(&study.directory)? else { return Ok(()) };
    ensure!(
        saved_study.plan_digest == study.plan_digest,
        "study {} has another plan or script; choose another --name",
        study.get_name()
    );
    *study = saved_study;
    study.resolve_interrupted_trials(app)?;
    study.update_trial_stages(app)?;
    study.save()?;
    for trial in
        study.trials.iter_mut().filter(|trial| matches!(trial.stage, Stage::Ended { state: State::Cancelled, .. }))
    {
        trial.stage = Stage::Planned;
    }
    Ok(())
}

fn check_budget(options: &StudyOptions, site: &Site, cost: Option<Cost>) -> Result<()> {
    let (core_hours, gpu_hours) = (cost.map(|cost| cost.core_hours), cost.map(|cost| cost.gpu_hours));
    let user_budget = if gpu_hours > Some(0.0) {
        (options.budget, gpu_hours, "GPU-hours", "--budget")
    } else {
        (options.budget, core_hours, "core-hours", "--budget")
    };
    let caps = [
        (site.command_limits.study_cpu_hours, core_hours, "core-hours"),
        (site.command_limits.study_gpu_hours, gpu_hours, "GPU-hours"),
    ];
    for (max_hours, cost, unit, limit_name) in caps
        .map(|(cap, cost, unit)| (cap.map(f64::from), cost, unit, "the site's cap"))
        .into_iter()
        .chain([user_budget])
    {
        let Some(max_hours) = max_hours else { continue };
        let cost =
            cost.with_context(|| format!("{limit_name} needs a time limit to hold the trials to; give --time"))?;
        ensure!(
            cost <= max_hours,
            "the trials could cost {} {unit}, over {limit_name} of {max_hours}; try fewer, or a shorter --time",
            (cost * 10.0).ceil() / 10.0
        );
    }
    Ok(())
}
