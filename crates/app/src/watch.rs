//! Updates the watched jobs from their recordings and from infrequent scheduler polls.

mod pending;

use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context as _, Result, ensure};
use jobsize_advise::summary::{JobSnapshot, PollHistory};
use jobsize_core::{Job, JobId, Seconds, State};
use jobsize_record::format::{Recording, Status};
use jobsize_record::recording_directory::{self, Entry};
use jobsize_sched::{Scheduler, Sink};
pub use pending::PendingJobs;
use rustc_hash::FxHashMap;

use crate::Application;
use crate::runs;

const MIN_POLL_INTERVAL: Duration = Duration::from_secs(60);
/// The recordings directory is often on a shared file system.
const LISTING_INTERVAL: Duration = Duration::from_secs(10);
/// A live recorder writes at least once a minute.
const RECORDING_STALE_TIMEOUT: Duration = Duration::from_secs(300);

pub struct JobMonitor<'a> {
    app: &'a Application,
    scheduler: Option<&'a dyn Scheduler>,
    ids: Vec<String>,
    explicit_recordings: Vec<WatchedRecording>,
    /// The live recordings in the user's data directory.
    discovered_recordings: Vec<WatchedRecording>,
    listed_at: Instant,
    polled_jobs: Vec<Job>,
    /// The times of the last scheduler query and of the last successful response.
    polled_at: Option<Instant>,
    last_response_at: Instant,
    poll_interval: Duration,
    polls: FxHashMap<JobId, PollHistory>,
    warning: Option<String>,
}

struct WatchedRecording {
    entry: Entry,
    last_read: Option<(SystemTime, Instant)>,
    recording: Option<Recording>,
}

impl WatchedRecording {
    fn new(entry: Entry) -> Self {
        Self { entry, last_read: None, recording: None }
    }

    /// Rereads the files when they change, and every `MIN_POLL_INTERVAL` regardless, to detect a killed recorder.
    fn refresh(&mut self) -> Result<(), jobsize_record::Error> {
        let modified = self.entry.get_modified_time()?;
        if self
            .last_read
            .is_none_or(|(last_modified, time)| last_modified != modified || time.elapsed() >= MIN_POLL_INTERVAL)
        {
            self.last_read = Some((modified, Instant::now()));
            self.recording = match self.entry.read() {
                Err(jobsize_record::Error::Empty) => None,
                recording => Some(recording?),
            };
        }
        Ok(())
    }

    fn is_live(&self) -> bool {
        self.recording.as_ref().is_some_and(|recording| recording.status == Status::Live)
    }
}

impl<'a> JobMonitor<'a> {
    /// Loads the initial state of `jobs`. Only this call can fail; later errors are displayed with the last values.
    pub fn open(jobs: &[String], app: &'a Application) -> Result<Self> {
        let (paths, ids): (Vec<&String>, Vec<&String>) = jobs.iter().partition(|job| Path::new(job).is_file());
        let mut files = Vec::new();
        for path in paths {
            let mut file = WatchedRecording::new(Entry { id: String::new(), paths: vec![path.into()] });
            file.refresh().with_context(|| format!("could not follow {path} as a recording"))?;
            ensure!(file.recording.is_some(), "{path} contains no sample yet; try again in a minute");
            files.push(file);
        }
        let mut monitor = Self {
            app,
            scheduler: app.get_scheduler(),
            ids: ids.into_iter().cloned().collect(),
            explicit_recordings: files,
            discovered_recordings: Vec::new(),
            listed_at: Instant::now(),
            polled_jobs: Vec::new(),
            polled_at: None,
            last_response_at: Instant::now(),
            poll_interval: get_poll_interval(app)?,
            polls: FxHashMap::default(),
            warning: None,
        };
        monitor.list_recordings()?;
        monitor.read_recordings();
        match monitor.poll_if_due() {
            Err(error) if monitor.ids.is_empty() && !monitor.discovered_recordings.is_empty() => {
                monitor.record_error(&error)
            }
            result => result?,
        }
        ensure!(
            monitor.scheduler.is_some() || !monitor.collect_snapshots().is_empty(),
            "found no live recording, and neither Slurm nor PBS on this machine; run this on the cluster"
        );
        Ok(monitor)
    }

    pub fn refresh(&mut self) {
        let listing_result = if self.listed_at.elapsed() >= LISTING_INTERVAL { self.list_recordings() } else { Ok(()) };
        self.read_recordings();
        if let Err(error) = self.poll_if_due().and(listing_result) {
            self.record_error(&error);
        }
    }

    fn record_error(&mut self, error: &anyhow::Error) {
        self.warning = Some(format!("These values may be old or incomplete: {error:#}"));
    }

    pub fn warning(&self) -> Option<&str> {
        self.warning.as_deref()
    }

    fn has_only_file_arguments(&self) -> bool {
        self.ids.is_empty() && !self.explicit_recordings.is_empty()
    }

    fn list_recordings(&mut self) -> Result<()> {
        self.listed_at = Instant::now();
        if self.has_only_file_arguments() {
            return Ok(());
        }
        let is_fresh = |entry: &Entry| {
            entry.get_modified_time().is_ok_and(|time| time.elapsed().unwrap_or_default() < RECORDING_STALE_TIMEOUT)
        };
        let is_selected = |entry: &Entry| self.ids.is_empty() || self.ids.iter().any(|id| entry.matches_job_id(id));
        let entries = recording_directory::list_entries(&self.app.get_data_directory()?)
            .context("could not list the recordings")?;
        let mut previous_recordings = std::mem::take(&mut self.discovered_recordings);
        for entry in entries.into_iter().filter(is_selected).filter(is_fresh) {
            let existing_index = previous_recordings.iter().position(|previous| previous.entry == entry);
            self.discovered_recordings.push(
                existing_index
                    .map_or_else(|| WatchedRecording::new(entry), |index| previous_recordings.swap_remove(index)),
            );
        }
        Ok(())
    }

    /// Refreshes each recording. One that is deleted or unreadable is dropped, so its job is polled from the scheduler.
    fn read_recordings(&mut self) {
        self.discovered_recordings.retain_mut(|watched| watched.refresh().is_ok());
        self.explicit_recordings.retain_mut(|watched| watched.refresh().is_ok());
    }

    fn iter_live_recordings(&self) -> impl Iterator<Item = &WatchedRecording> {
        self.discovered_recordings.iter().filter(|watched| watched.is_live())
    }

    /// Returns the jobs whose recordings have just ended, which [`Self::collect_snapshots`] omits.
    pub fn iter_ended_jobs(&self) -> impl Iterator<Item = &Job> {
        let ended = self.discovered_recordings.iter().filter(|watched| !watched.is_live());
        ended.filter_map(|watched| Some(&watched.recording.as_ref()?.job))
    }

    fn poll_if_due(&mut self) -> Result<()> {
        let is_recorded = |id: &String| {
            self.iter_live_recordings()
                .any(|live| live.entry.id == *id || live.entry.matches_job_id(id) && !is_task_or_component(live))
        };
        let unrecorded_ids: Vec<String> = self.ids.iter().filter(|id| !is_recorded(id)).cloned().collect();
        if self.has_only_file_arguments() || !self.ids.is_empty() && unrecorded_ids.is_empty() {
            self.polled_jobs.clear();
            return Ok(());
        }
        if self.polled_at.is_some_and(|time| time.elapsed() < self.poll_interval) {
            return Ok(());
        }
        self.polled_at = Some(Instant::now());
        let mut jobs: Vec<Job> = Vec::new();
        if let Some(scheduler) = &self.scheduler {
            let mut receive_job = |job| {
                jobs.push(job);
                Ok(())
            };
            scheduler.query_running_jobs(
                &unrecorded_ids,
                &mut Sink::new(runs::resolve_poll_interval(self.app)?, &mut receive_job),
            )?;
        }
        // A job that ended during the poll is loaded in full, with its recording.
        jobs.retain(|job| job.state == State::Running);
        let is_running = |id: &String| jobs.iter().any(|job| job.matches_id(id));
        let not_running_ids: Vec<String> = unrecorded_ids.into_iter().filter(|id| !is_running(id)).collect();
        if !not_running_ids.is_empty() {
            jobs.extend(runs::load_jobs(self.app, &not_running_ids, &runs::Filter::default())?);
        }
        if self.ids.is_empty() || jobs.iter().any(PendingJobs::is_unexplained) {
            let pending = PendingJobs::query(self.app, &not_running_ids);
            match self.ids.is_empty() {
                true => jobs.extend(pending.0),
                false => jobs.iter_mut().for_each(|job| pending.explain_job(job)),
            }
        }
        self.polls.retain(|id, _| jobs.iter().any(|job| job.id == *id));
        for job in jobs.iter_mut().filter(|job| job.state == State::Running && job.series.is_none()) {
            self.polls.entry(job.id.clone()).or_default().record_poll(job);
        }
        (self.polled_jobs, self.last_response_at, self.warning) = (jobs, Instant::now(), None);
        Ok(())
    }

    /// Returns whether any job is pending or running. A named job with no snapshot is unfinished until the next poll
    /// returns its final state.
    pub fn has_unfinished_jobs(&self) -> bool {
        let observed = self.collect_snapshots();
        observed.iter().any(|observed| matches!(observed.job.state, State::Pending | State::Running))
            || self.polled_jobs.is_empty()
                && self.ids.iter().any(|id| !observed.iter().any(|observed| observed.job.matches_id(id)))
    }

    pub fn collect_snapshots(&self) -> Vec<JobSnapshot<'_>> {
        let now = self.app.get_unix_time();
        let recordings = self
            .explicit_recordings
            .iter()
            .chain(self.iter_live_recordings())
            .filter_map(|watched| watched.recording.as_ref());
        let age = |recording: &Recording| Seconds(now.saturating_sub(recording.updated_at).max(0) as u64);
        let mut observed: Vec<JobSnapshot> = recordings
            .map(|recording| JobSnapshot { job: &recording.job, age: age(recording), recorded: true })
            .collect();
        let recorded_count = observed.len();
        let age = Seconds(self.last_response_at.elapsed().as_secs());
        for job in &self.polled_jobs {
            if !observed[..recorded_count].iter().any(|snapshot| snapshot.job.id == job.id) {
                observed.push(JobSnapshot { job, age, recorded: false });
            }
        }
        observed
            .sort_by_key(|observed| (observed.job.get_number().parse::<u64>().ok(), observed.job.get_array_index()));
        observed
    }
}

/// Returns whether `watched` is an array task or a component, whose siblings may have no recording yet.
fn is_task_or_component(watched: &WatchedRecording) -> bool {
    watched.recording.as_ref().is_some_and(|recording| {
        recording.job.get_array_index().is_some() || recording.job.get_component_index().is_some()
    })
}

/// Returns the minimum time between two queries of the scheduler for the same jobs.
pub(crate) fn get_poll_interval(app: &Application) -> Result<Duration> {
    let site_interval = app.get_site()?.command_limits.poll_interval.unwrap_or_default();
    Ok(Duration::from_secs(site_interval.0).max(MIN_POLL_INTERVAL))
}
