//! Loads the stored jobs of a page, with what sizing them needs beyond the page's filter.

use anyhow::Result;
use jobsize_advise::workflow::{Engine, JobName, WorkflowOptions, advise_workflow};
use jobsize_core::Job;
use jobsize_core::merge::is_same_run;
use jobsize_dashboard::WorkflowContent;
use jobsize_workflow::{Records, nextflow, snakemake};
use rustc_hash::FxHashSet;

use crate::Application;
use crate::runs::{self, Filter, MAX_INSPECTED_JOB_COUNT};

const MAX_JOB_COUNT: usize = 50_000;
const MAX_HIDDEN_TASK_COUNT: usize = 100_000;

#[derive(Default)]
pub(super) struct PageRecords {
    pub jobs: Vec<Job>,
    /// Array tasks that the page does not show. One request must cover them too.
    pub hidden_tasks: Vec<Job>,
    /// False if `hidden_tasks` reached its limit.
    pub has_all_tasks: bool,
    /// The number of jobs older than the newest `MAX_JOB_COUNT`.
    pub omitted_count: u64,
    pub workflow: Option<WorkflowContent>,
}

impl PageRecords {
    pub fn load(app: &Application, runs: &[String], filter: &Filter) -> Result<Self> {
        // The period also bounds the scheduler's query, so tasks outside it are looked up by ID instead.
        let (since, until) = if runs.is_empty() { (filter.since, filter.until) } else { (None, None) };
        let read_filter = Filter { since, until, state: Vec::new(), ..filter.clone() };
        let (mut records, mut workflow_jobs) = (Self { has_all_tasks: true, ..Self::default() }, Vec::new());
        let tasks = runs::load_tasks(app, runs, &read_filter, |job| {
            workflow_jobs.extend(JobName::parse(&job.name).map(|_| job.clone()));
            records.add_job(job, filter);
        })?;
        tasks.iter_jobs().for_each(|job| records.add_job(job.clone(), filter));
        records.remove_oldest_jobs();
        let has_task_id =
            |run: &String| runs::is_job_id(run.split(',').next().unwrap_or(run)) && run.contains(['_', '[']);
        if since.or(until).is_some() || runs.iter().any(has_task_id) {
            records.look_up_hidden_tasks(app)?;
        }
        records.attach_series(app)?;
        records.workflow = size_workflow(app, tasks, workflow_jobs)?;
        Ok(records)
    }

    pub fn has_unfinished_job(&self) -> bool {
        self.jobs.iter().any(|job| !job.state.has_ended())
    }

    fn add_job(&mut self, job: Job, filter: &Filter) {
        if filter.accepts_job(&job) {
            self.jobs.push(job)
        } else {
            self.hide_job(job)
        }
        if self.jobs.len() >= 2 * MAX_JOB_COUNT {
            self.remove_oldest_jobs();
        }
    }

    fn hide_job(&mut self, mut job: Job) {
        if job.get_array_index().is_some() {
            job.drop_series();
            self.has_all_tasks &= self.hidden_tasks.len() < MAX_HIDDEN_TASK_COUNT;
            self.hidden_tasks.extend(self.has_all_tasks.then_some(job));
        }
    }

    fn remove_oldest_jobs(&mut self) {
        if let Some(excess_count @ 1..) = self.jobs.len().checked_sub(MAX_JOB_COUNT) {
            self.jobs.sort_by_cached_key(|job| (!job.state.has_ended(), job.started.or(job.submitted)));
            self.omitted_count += excess_count as u64;
            self.jobs.drain(..excess_count).collect::<Vec<_>>().into_iter().for_each(|job| self.hide_job(job));
        }
    }

    fn look_up_hidden_tasks(&mut self, app: &Application) -> Result<()> {
        let tasks = self.jobs.iter().filter(|job| job.get_array_index().is_some());
        let numbers: FxHashSet<String> = tasks.map(|task| task.get_number().to_owned()).collect();
        let known_ids: FxHashSet<_> = self.jobs.iter().chain(&self.hidden_tasks).map(|job| job.id.clone()).collect();
        let found = runs::find_jobs_by_id(app, &Vec::from_iter(numbers))?;
        found.into_iter().filter(|task| !known_ids.contains(&task.id)).for_each(|task| self.hide_job(task));
        Ok(())
    }

    /// Loads the series of the newest recorded jobs, which a query for many jobs omits.
    fn attach_series(&mut self, app: &Application) -> Result<()> {
        let mut recorded: Vec<&mut Job> =
            self.jobs.iter_mut().filter(|job| job.series.is_none() && job.summary.is_some()).collect();
        recorded.sort_by_key(|job| std::cmp::Reverse(job.started));
        recorded.truncate(MAX_INSPECTED_JOB_COUNT);
        let recordings = runs::load_recordings(app, &recorded.iter().map(|job| (*job).clone()).collect::<Vec<_>>())?;
        for job in recorded {
            let recording = recordings.iter().find(|recording| recording.id == job.id && is_same_run(recording, job));
            job.series = recording.and_then(|recording| recording.series.clone());
        }
        Ok(())
    }
}

/// Returns `None` unless `tasks` and `jobs` are of one workflow engine.
fn size_workflow(app: &Application, tasks: Records, jobs: Vec<Job>) -> Result<Option<WorkflowContent>> {
    let workflow = tasks.into_workflow(jobs).ok().and_then(|runs| runs.workflow);
    let Some(workflow) = workflow.filter(|workflow| !workflow.tasks.is_empty()) else { return Ok(None) };
    let (site, is_incomplete) = (app.get_site()?, app.has_missing_jobs());
    let advice =
        advise_workflow(workflow, &WorkflowOptions { site, work_factor: None, time_factor: None, is_incomplete });
    // The user's own profile is no base, since it may contain paths.
    let config = match advice.engine {
        Engine::Nextflow => nextflow::format_config(&advice.steps, ""),
        Engine::Snakemake => snakemake::format_profile(&advice.steps, "", &[])?,
    };
    Ok(Some(WorkflowContent { advice, config }))
}
