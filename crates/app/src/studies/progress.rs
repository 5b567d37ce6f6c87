//! Updates a study's trial stages from the scheduler.

use std::time::Duration;

use anyhow::{Context as _, Result};
use jobsize_advise::study::build_sample;
use jobsize_core::{Job, State};
use jobsize_sched::queue;

use super::{Stage, Study, Trial};
use crate::Application;
use crate::runs;

/// Maximum time for an orphaned sbatch or qsub process to reach the scheduler.
const MAX_SUBMIT_LATENCY_SECONDS: i64 = 5;

impl Study {
    /// Reads the outcomes of the study's jobs in one query, and saves them unless another command holds the study lock.
    pub fn refresh(&mut self, app: &Application) -> Result<()> {
        let lock = super::try_lock_study(&self.directory)?;
        *self = Self::read(&self.directory)?.context("the study was deleted")?;
        if self.update_trial_stages(app)? && lock.is_some() {
            self.save().unwrap_or_else(|error| app.emit_warning(&format!("{error:#}")));
        }
        Ok(())
    }

    /// Updates each submitted trial from its job, and returns whether any stage changed.
    pub fn update_trial_stages(&mut self, app: &Application) -> Result<bool> {
        let unfinished_trials = self.trials.iter().filter(|trial| !trial.has_ended());
        let ids: Vec<String> = unfinished_trials.filter_map(|trial| trial.get_job_id().map(str::to_owned)).collect();
        if ids.is_empty() {
            return Ok(false);
        }
        let jobs = runs::fetch_current_jobs(app, &ids)?;
        let mut has_changed = false;
        for trial in &mut self.trials {
            let Stage::Submitted { job_name, id, .. } = trial.stage.clone() else { continue };
            // The name guards against a reused job ID.
            let Some(job) = jobs.iter().rfind(|job: &&Job| job.matches_id(&id) && job.name == job_name) else {
                continue;
            };
            let stage = match job.state {
                State::Requeued | State::Unknown => continue,
                state if state.has_ended() => Stage::Ended {
                    id: Some(id),
                    state,
                    sample: build_sample(job, self.axis, Some(&trial.value), app.get_site()?),
                },
                state => Stage::Submitted { job_name, id, state },
            };
            has_changed |= stage != trial.stage;
            trial.stage = stage;
        }
        Ok(has_changed)
    }

    /// Cancels the queued trials of the study that `name` selects. Returns it, and the number of jobs cancelled.
    pub fn cancel_study(app: &Application, name: Option<&str>) -> Result<(Self, usize)> {
        let directory = Study::select_unambiguous(app, name)?.directory;
        let _lock =
            super::try_lock_study(&directory)?.context("a `study run` of this study is in progress; stop it first")?;
        let mut study = Study::read(&directory)?.context("the study was deleted")?;
        study.wait_for_submissions(app);
        let mut ids = Vec::new();
        if study.trials.iter().any(|trial| !trial.has_ended() && trial.stage != Stage::Planned) {
            // Only the controller is queried, since accounting may be down. A trial that has left the queue keeps its stage.
            let scheduler = app.get_scheduler().context("found no scheduler to cancel the jobs on")?;
            let queued = jobsize_sched::queue::list_active_jobs(scheduler)?;
            // Cancel in reverse order, so that no trial starts because its predecessor was cancelled.
            for trial in study.trials.iter_mut().rev() {
                let Some(id) = trial.find_job(&queued) else { continue };
                ids.push(id.to_owned());
                trial.stage = Stage::Ended { id: Some(id.to_owned()), state: State::Cancelled, sample: None };
            }
            scheduler.cancel_jobs(&ids)?;
        }
        study.save()?;
        Ok((study, ids.len()))
    }

    /// Waits until any interrupted submission has reached the scheduler.
    pub fn wait_for_submissions(&self, app: &Application) {
        let get_time = |trial: &Trial| {
            if let Stage::Submitting { submitted_at, .. } = trial.stage { Some(submitted_at) } else { None }
        };
        if let Some(latest) = self.trials.iter().filter_map(get_time).max() {
            let remaining_seconds =
                (latest + MAX_SUBMIT_LATENCY_SECONDS - app.get_unix_time()).clamp(0, MAX_SUBMIT_LATENCY_SECONDS);
            std::thread::sleep(Duration::from_secs(remaining_seconds as u64));
        }
    }

    /// Determines whether the scheduler accepted each job whose submission was interrupted.
    pub fn resolve_interrupted_trials(&mut self, app: &Application) -> Result<()> {
        self.wait_for_submissions(app);
        for trial in &mut self.trials {
            let Stage::Submitting { job_name, submitted_at } = trial.stage.clone() else { continue };
            let scheduler = app.get_scheduler().context("found no scheduler to query for an interrupted submission")?;
            let id = queue::find_job_id_by_name(scheduler, &job_name, submitted_at)
                .with_context(|| format!("could not determine whether trial {} was submitted", trial.name))?;
            trial.stage = id.map_or(Stage::Planned, |id| Stage::Submitted { job_name, id, state: State::Pending });
        }
        Ok(())
    }
}
