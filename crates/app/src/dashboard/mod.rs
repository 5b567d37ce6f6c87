//! The dashboard's jobs: stored records, merged with the live state of unfinished jobs.

mod live;
mod records;

use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use jobsize_dashboard::{JobsContent, PageContent, serialize_page_data};
use live::LiveJobs;
use records::PageRecords;

use crate::Application;
use crate::runs::Filter;
use crate::watch::{JobMonitor, get_poll_interval};

pub struct JobFeed<'a> {
    app: &'a Application,
    runs: &'a [String],
    filter: &'a Filter,
    records: PageRecords,
    loaded_at: Instant,
    poll_interval: Duration,
    /// The modification time of each RUN that is a file.
    modification_times: Vec<Option<SystemTime>>,
    monitor: Option<JobMonitor<'a>>,
    live_jobs: LiveJobs,
    reload_error: Option<String>,
}

impl<'a> JobFeed<'a> {
    pub fn open(app: &'a Application, runs: &'a [String], filter: &'a Filter) -> Result<Self> {
        let modification_times = read_modification_times(runs);
        let records = PageRecords::load(app, runs, filter)?;
        if records.omitted_count > 0 {
            let job_count = records.jobs.len();
            app.emit_note(&format!(
                "the page has the newest {job_count} jobs; use --since or --name, or --audit for all"
            ));
        }
        let id_lists = runs.iter().zip(&modification_times).filter(|(run, time)| time.is_none() && *run != "-");
        let ids: Vec<String> = id_lists.flat_map(|(run, _)| run.split(',')).map(str::to_owned).collect();
        let should_monitor = runs.is_empty() || !ids.is_empty() && records.has_unfinished_job();
        let mut feed = Self {
            app,
            runs,
            filter,
            records,
            loaded_at: Instant::now(),
            poll_interval: get_poll_interval(app)?,
            modification_times,
            // This fails when there is no scheduler and no live recording. Loading has reported any other error.
            monitor: should_monitor.then(|| JobMonitor::open(&ids, app).ok()).flatten(),
            live_jobs: LiveJobs::default(),
            reload_error: None,
        };
        feed.update_live_jobs();
        Ok(feed)
    }

    /// Updates the jobs, and returns whether the page changes.
    pub fn refresh(&mut self) -> bool {
        let had_warning = self.get_warning().is_some();
        self.monitor.iter_mut().for_each(JobMonitor::refresh);
        let has_new_records = self.reload_if_due();
        self.update_live_jobs() || has_new_records || had_warning != self.get_warning().is_some()
    }

    /// Returns whether the records have changed.
    fn reload_if_due(&mut self) -> bool {
        let modification_times = read_modification_times(self.runs);
        let has_ids = modification_times.iter().any(Option::is_none);
        let may_change = self.runs.is_empty() || has_ids && self.records.has_unfinished_job();
        let is_due = modification_times != self.modification_times
            || may_change && self.loaded_at.elapsed() >= self.poll_interval;
        if !is_due || self.runs.iter().any(|run| run == "-") {
            return false;
        }
        (self.loaded_at, self.modification_times) = (Instant::now(), modification_times);
        if self.runs.is_empty() && self.monitor.is_none() {
            self.monitor = JobMonitor::open(&[], self.app).ok();
        }
        let loaded = PageRecords::load(self.app, self.runs, self.filter);
        self.reload_error = loaded.as_ref().err().map(|error| format!("These values may be old: {error:#}"));
        loaded.is_ok_and(|records| std::mem::replace(&mut self.records, records).jobs != self.records.jobs)
    }

    fn update_live_jobs(&mut self) -> bool {
        let Some(monitor) = &self.monitor else { return false };
        let snapshots = monitor.collect_snapshots();
        let observed = snapshots.iter().map(|snapshot| snapshot.job).chain(monitor.iter_ended_jobs());
        self.live_jobs.update(observed, Instant::now(), self.poll_interval)
    }

    /// Returns the reason why the data may be stale. It may contain paths.
    pub fn get_warning(&self) -> Option<&str> {
        self.reload_error.as_deref().or_else(|| self.monitor.as_ref()?.warning())
    }

    /// Returns the page's data, and the number of its jobs.
    pub fn serialize_page_data(&self) -> Result<(String, usize)> {
        let PageRecords { jobs, hidden_tasks, has_all_tasks, omitted_count, workflow } = &self.records;
        let jobs = self.live_jobs.merge_with(jobs, self.filter);
        let content = PageContent::Jobs(JobsContent {
            jobs: &jobs,
            hidden_tasks,
            has_all_tasks: *has_all_tasks,
            omitted_job_count: *omitted_count,
            workflow: workflow.as_ref(),
            is_stale: self.get_warning().is_some(),
        });
        Ok((serialize_page_data(content, self.app.get_site()?, self.app.get_unix_time()), jobs.len()))
    }
}

fn read_modification_times(runs: &[String]) -> Vec<Option<SystemTime>> {
    let get_latest_mtime = |run: &String| {
        let entries = walkdir::WalkDir::new(run).max_depth(1).follow_links(true).into_iter().flatten();
        entries.filter_map(|entry| entry.metadata().ok()?.modified().ok()).max()
    };
    runs.iter().map(get_latest_mtime).collect()
}
