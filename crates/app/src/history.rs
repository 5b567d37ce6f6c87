//! History access for commands. A failed history write produces a warning and never fails the command.

use std::fs;
use std::hash::BuildHasher;
use std::path::PathBuf;
use std::sync::LazyLock;

use anyhow::Result;
use jobsize_core::Job;
use jobsize_sched::{self as sched, Scheduler, UserFilter};
use jobsize_store::{Error, History, Snapshot, Update, UpdateCounts, Window};
use rustc_hash::{FxBuildHasher, FxHashSet};

use crate::Application;
use crate::runs;

/// Maximum delay between a job's end and its accounting record. This trailing interval is always fetched again.
const ACCOUNTING_LAG_SECONDS: i64 = 600;
/// A job pending or running for longer is no longer queried by ID, because the scheduler has purged it.
const MAX_UNFINISHED_AGE_SECONDS: i64 = 30 * 86_400;
const MAX_CLOCK_ERROR_SECONDS: i64 = 86_400;
const MAX_SYNC_AGE_SECONDS: i64 = 5;

/// A queryable snapshot of the history. On drop, it warns about each unreadable file.
pub struct HistorySnapshot<'a>(Snapshot, &'a Application);

impl std::ops::Deref for HistorySnapshot<'_> {
    type Target = Snapshot;

    fn deref(&self) -> &Snapshot {
        &self.0
    }
}

impl HistorySnapshot<'_> {
    /// Adds `jobs` to query results without storing them.
    pub fn with_jobs(mut self, jobs: Vec<Job>) -> Self {
        self.0.include_unsaved_jobs(jobs);
        self
    }
}

impl Drop for HistorySnapshot<'_> {
    fn drop(&mut self) {
        for error in self.0.take_read_errors() {
            let cause = anyhow::Error::from(error);
            self.1.warn_missing_jobs(&format!(
                "{cause:#}, so jobs may be missing; restore it from a backup, or move it away"
            ));
        }
    }
}

pub fn locate_history(app: &Application) -> Result<History> {
    let data_directory = app.get_data_directory()?;
    let history = History::new(&data_directory);
    let salt = LazyLock::new(move || crate::work::load_salt(Some(&data_directory)));
    Ok(history.with_redaction(move |line, dialect| jobsize_script::redact_command_line(line, dialect, &salt)))
}

/// Opens a snapshot of all stored and recorded jobs.
pub fn open_history(app: &Application) -> Result<HistorySnapshot<'_>> {
    crate::cleanup::clean_if_due(app);
    let mut snapshot = locate_history(app)?.open()?;
    // A write failure during maintenance loses no data; the work is deferred until disk space is available.
    for outcome in [snapshot.run_maintenance(), snapshot.import_recordings()] {
        if !matches!(outcome, Err(Error::Write { .. })) {
            outcome.unwrap_or_else(|error| app.emit_warning(&format!("{:#}", anyhow::Error::from(error))));
        }
    }
    Ok(HistorySnapshot(snapshot, app))
}

/// Stores `jobs`, which were fetched from the scheduler.
pub fn save_jobs(app: &Application, jobs: &[Job]) {
    let write_jobs = || -> Result<UpdateCounts> {
        let history = locate_history(app)?;
        let mut update = history.begin_update();
        jobs.iter().try_for_each(|job| update.push(job.clone()))?;
        Ok(update.finish(Vec::new())?)
    };
    if !jobs.is_empty()
        && let Err(error) = write_jobs()
    {
        warn_unsaved(app, &error);
    }
}

/// Prints `error` as a warning at most once per command, however many writes fail.
pub fn warn_unsaved(app: &Application, error: &anyhow::Error) {
    if !app.has_reported_unsaved_jobs.swap(true, std::sync::atomic::Ordering::Relaxed) {
        app.emit_warning(&format!("these jobs were not kept in the history: {error:#}\n  {}", crate::MOVE_HOME));
    }
}

pub struct SyncResult {
    pub save_result: Result<UpdateCounts>,
    /// Jobs that were fetched but could not be stored. Pass them to `HistorySnapshot::with_jobs`.
    pub unsaved_jobs: Vec<Job>,
}

/// Fetches the ranges of `window` that were not fetched before, and the stored jobs that were unfinished.
/// Fails if the scheduler query fails or the history is unreadable. `window.name` is ignored.
pub fn sync_history(app: &Application, scheduler: &dyn Scheduler, window: &sched::WindowQuery) -> Result<SyncResult> {
    let history = locate_history(app)?;
    let snapshot = history.open()?;
    let mut fetcher = JobFetcher {
        app,
        scheduler,
        update: history.begin_update(),
        fetched_numbers: FxHashSet::default(),
        latest_time: i64::MIN,
    };
    let (start_time, mut synced_windows) = (app.get_unix_time(), Vec::new());
    let user = match &window.users {
        UserFilter::Current => Some(String::new()),
        UserFilter::Named(names) => Some(names.join(",")),
        UserFilter::All => None,
    };
    let window_end = window.until.map_or(i64::MAX, |until| if until < start_time { until } else { i64::MAX });
    for gap in snapshot.find_gaps(&Window {
        cluster: build_cluster_key(app, scheduler),
        user,
        from: window.since,
        to: window_end,
    }) {
        let until = Some(gap.to).filter(|&window_end| window_end < start_time);
        let gap_window = sched::WindowQuery { users: window.users.clone(), since: gap.from, until, name: None };
        let is_complete = fetcher.fetch_jobs(&sched::Query::WindowQuery(gap_window), |_| true)?;
        // This machine's clock may be ahead of the scheduler's, whose time only its records show.
        let scheduler_time = fetcher.latest_time.max(start_time - MAX_CLOCK_ERROR_SECONDS).min(start_time);
        let finalized_window = Window { to: gap.to.min(scheduler_time - ACCOUNTING_LAG_SECONDS), ..gap };
        synced_windows.extend(
            Some(finalized_window)
                .filter(|finalized_window| is_complete && finalized_window.from < finalized_window.to),
        );
    }
    if let Err(error) = fetcher.refresh_unfinished_jobs(&snapshot, start_time) {
        app.warn_scheduler_failure("could not ask about jobs that had not ended", &error);
    }
    let save_result = fetcher.update.finish(synced_windows).map_err(anyhow::Error::from);
    Ok(SyncResult { save_result, unsaved_jobs: fetcher.update.into_unsaved() })
}

fn get_marker_path(app: &Application, name: &str) -> Option<PathBuf> {
    let key = FxBuildHasher.hash_one(build_cluster_key(app, app.get_scheduler()?));
    Some(app.get_cache_directory().ok()?.join(format!("{name}-{key:016x}")))
}

/// Stores the current time under `name`. A failure only causes another query.
fn write_marker(app: &Application, name: &str) {
    if let Some(path) = get_marker_path(app, name) {
        let _ = path.parent().map(crate::files::create_dir);
        let _ = crate::files::write_unsynced(&path, app.get_unix_time().to_string().as_bytes());
    }
}

fn is_marker_fresh(app: &Application, name: &str, max_age_seconds: i64) -> bool {
    let time = get_marker_path(app, name).and_then(|path| fs::read_to_string(path).ok()?.parse::<i64>().ok());
    time.is_some_and(|time| (0..=max_age_seconds).contains(&app.get_unix_time().saturating_sub(time)))
}

pub(crate) fn mark_synced(app: &Application) {
    write_marker(app, "synced");
}

/// Returns whether the user's jobs were synced so recently that a loop of submissions need not ask again.
pub(crate) fn is_recently_synced(app: &Application) -> bool {
    is_marker_fresh(app, "synced", MAX_SYNC_AGE_SECONDS)
}

/// Notes that the scheduler's records were too slow, so that a loop of submissions waits for them only once a minute.
pub fn mark_unresponsive(app: &Application) {
    write_marker(app, "unresponsive");
}

pub fn is_unresponsive(app: &Application) -> bool {
    is_marker_fresh(app, "unresponsive", 60) && !is_recently_synced(app)
}

/// Returns a cluster key without querying the scheduler, since clusters can share a home directory. It combines the
/// host name with the variables that select a cluster, so each login node fetches a time range once.
fn build_cluster_key(app: &Application, scheduler: &dyn Scheduler) -> String {
    let mut key = format!("{:?} on {}", scheduler.dialect(), app.config.host_name);
    for variable in ["SLURM_CONF", "SLURM_CLUSTERS", "PBS_CONF_FILE", "PBS_DEFAULT", "PBS_SERVER"] {
        key.extend(app.get_variable(variable).map(|value| format!(" {value}")));
    }
    key
}

struct JobFetcher<'a> {
    app: &'a Application,
    scheduler: &'a dyn Scheduler,
    update: Update<'a>,
    fetched_numbers: FxHashSet<u64>,
    /// The latest submit or end time among the fetched jobs.
    latest_time: i64,
}

impl JobFetcher<'_> {
    /// Runs `query` and stores the jobs that satisfy `should_store`. Returns whether every record was readable.
    fn fetch_jobs(&mut self, query: &sched::Query, should_store: impl Fn(&Job) -> bool) -> Result<bool> {
        let mut receive_job = |job: Job| {
            self.fetched_numbers.extend(job.get_number().parse::<u64>());
            self.latest_time = self.latest_time.max(job.ended.or(job.submitted).unwrap_or(i64::MIN));
            if should_store(&job) {
                // `finish` encounters the same error and reports it.
                let _ = self.update.push(job);
            }
            Ok(())
        };
        runs::query_scheduler(self.app, &mut receive_job, |sink| self.scheduler.query_jobs(query, sink))
    }

    /// Queries by ID the unfinished jobs in `snapshot` that no window query has just returned.
    fn refresh_unfinished_jobs(&mut self, snapshot: &Snapshot, now: i64) -> Result<()> {
        let is_unfetched =
            |job: &Job| job.get_number().parse().is_ok_and(|number| !self.fetched_numbers.contains(&number));
        let is_recent =
            |job: &Job| job.started.or(job.submitted).is_none_or(|time| time > now - MAX_UNFINISHED_AGE_SECONDS);
        let mut stale_jobs = snapshot.find_unfinished_jobs();
        stale_jobs.retain(|job| job.dialect == self.scheduler.dialect() && is_recent(job) && is_unfetched(job));
        // Strip the server name, so that an imported job cannot direct qstat to another cluster.
        let mut ids: Vec<String> =
            stale_jobs.iter().filter_map(|job| job.id.split(['.', '_', '+']).next()).map(Into::into).collect();
        ids.dedup();
        // A job ID from another cluster can match a different user's job on this cluster.
        let users: FxHashSet<&str> = stale_jobs.iter().map(|job| job.user.as_str()).collect();
        let should_store = |job: &Job| users.contains("") || users.contains(&*job.user);
        if ids.is_empty() { Ok(()) } else { self.fetch_jobs(&sched::Query::Ids(ids), should_store).map(drop) }
    }
}
