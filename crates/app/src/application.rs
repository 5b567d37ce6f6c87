//! The application's dependencies. Nothing is looked up until it is needed.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context as _, Result};
use jobsize_core::Site;
use jobsize_core::work::Salt;
use jobsize_sched::Scheduler;

use crate::{Config, Directories, Event, EventSink};

pub struct Application {
    pub config: Config,
    scheduler: OnceLock<Option<Box<dyn Scheduler>>>,
    clock: Box<dyn Fn() -> i64 + Send + Sync>,
    events: Box<dyn EventSink>,
    site: OnceLock<Site>,
    salt: OnceLock<Salt>,
    has_missing_jobs: AtomicBool,
    /// A history that can't be written is reported once, however many writes fail.
    pub(crate) has_reported_unsaved_jobs: AtomicBool,
}

impl Application {
    /// Uses the system clock, and the scheduler whose commands are on the `PATH`.
    pub fn new(config: Config, events: impl EventSink + 'static) -> Self {
        let (scheduler, site, salt, has_missing_jobs, has_reported_unsaved_jobs) = Default::default();
        let (clock, events) = (Box::new(|| jiff::Timestamp::now().as_second()), Box::new(events));
        Self { config, scheduler, clock, events, site, salt, has_missing_jobs, has_reported_unsaved_jobs }
    }

    pub fn with_scheduler(self, scheduler: Option<Box<dyn Scheduler>>) -> Self {
        Self { scheduler: scheduler.into(), ..self }
    }

    /// `clock` returns Unix seconds.
    pub fn with_clock(self, clock: impl Fn() -> i64 + Send + Sync + 'static) -> Self {
        Self { clock: Box::new(clock), ..self }
    }

    pub fn get_scheduler(&self) -> Option<&dyn Scheduler> {
        self.scheduler.get_or_init(jobsize_sched::detect_scheduler).as_deref()
    }

    /// Returns Unix seconds.
    pub fn get_unix_time(&self) -> i64 {
        (self.clock)()
    }

    pub fn get_variable(&self, name: &str) -> Option<&str> {
        self.config.variables.get(name).map(String::as_str)
    }

    pub fn get_user_name(&self) -> Option<&str> {
        self.get_variable("USER").or(self.get_variable("LOGNAME"))
    }

    pub fn is_inside_job(&self) -> bool {
        jobsize_core::Dialect::ALL.iter().any(|dialect| self.get_variable(dialect.syntax().job_id_variable).is_some())
    }

    pub(crate) fn get_executable(&self) -> Result<&Path> {
        self.config.executable.as_deref().context("could not determine where jobsize is installed")
    }

    pub fn get_site(&self) -> Result<&Site> {
        if let Some(site) = self.site.get() {
            return Ok(site);
        }
        let site = crate::sites::load_site(self)?;
        Ok(self.site.get_or_init(|| site))
    }

    pub fn get_salt(&self) -> Salt {
        *self.salt.get_or_init(|| crate::work::load_salt(self.get_data_directory().ok().as_deref()))
    }

    fn get_directories(&self) -> Result<&Directories> {
        self.config.directories.as_ref().context("found no home directory; set JOBSIZE_HOME")
    }

    pub fn get_data_directory(&self) -> Result<PathBuf> {
        Ok(self.get_directories()?.data.clone())
    }

    pub fn get_config_directory(&self) -> Result<PathBuf> {
        Ok(self.get_directories()?.config.clone())
    }

    pub fn get_cache_directory(&self) -> Result<PathBuf> {
        Ok(self.get_directories()?.cache.clone())
    }

    pub(crate) fn emit(&self, event: Event) {
        self.events.emit(event);
    }

    pub(crate) fn emit_note(&self, message: &str) {
        self.emit(Event::Note(message));
    }

    pub(crate) fn emit_warning(&self, message: &str) {
        self.emit(Event::Warning(message));
    }

    /// Runs `work` between a `Started` and a `Finished` event.
    pub fn with_progress<T>(&self, message: &str, work: impl FnOnce() -> T) -> T {
        self.emit(Event::Started(message));
        let result = work();
        self.emit(Event::Finished);
        result
    }

    /// Prints `message` as a warning and marks the job set as incomplete, so that advice reduces no request.
    pub(crate) fn warn_missing_jobs(&self, message: &str) {
        self.has_missing_jobs.store(true, Ordering::Relaxed);
        self.emit_warning(message);
    }

    /// Warns that a scheduler query failed with `error`. The job set is marked incomplete unless the cluster has no
    /// accounting.
    pub(crate) fn warn_scheduler_failure(&self, consequence: &str, error: &anyhow::Error) {
        let message = format!("{consequence}: {error:#}");
        match error.downcast_ref().is_some_and(jobsize_sched::Error::is_accounting_absent) {
            true => self.emit_warning(&message),
            false => self.warn_missing_jobs(&message),
        }
    }

    pub fn has_missing_jobs(&self) -> bool {
        self.has_missing_jobs.load(Ordering::Relaxed)
    }
}
