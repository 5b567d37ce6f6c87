//! The sink that receives the jobs, parse errors and warnings of every reader.

use std::fmt::Display;
use std::io;

use jobsize_core::site::SummaryFormat;
use jobsize_core::{Job, JobId, Seconds};
use rustc_hash::FxHashSet;

use crate::normalize::{is_undersampled, normalize_job};
use crate::{Error, Input, Result};

/// Streams all the jobs of one format.
pub type Reader = fn(&mut Input, &mut Sink) -> Result<()>;

const MAX_ERROR_EXAMPLE_COUNT: usize = 3;

pub struct Sink<'a> {
    on_job: &'a mut dyn FnMut(Job) -> io::Result<()>,
    poll_interval: PollInterval<'a>,
    /// ID and submit time of each emitted run. Set once a query has to be split into overlapping windows.
    emitted_runs: Option<FxHashSet<(JobId, Option<i64>)>>,
    pub stats: ReadStats,
    /// The site's own formats, which take precedence over the built-in ones.
    pub summary_formats: &'a [SummaryFormat],
}

#[derive(Clone, Copy)]
enum PollInterval<'a> {
    Fixed(Option<Seconds>),
    Lazy(&'a dyn Fn() -> Option<Seconds>),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ReadStats {
    pub job_count: u64,
    pub unreadable_count: u64,
    /// The first few parse errors, each with its line number and cause.
    pub error_examples: Vec<String>,
    pub warnings: Vec<&'static str>,
}

impl<'a> Sink<'a> {
    /// Creates a sink. `poll_interval` is the site's memory sampling interval; `None` selects Slurm's default of 30 s.
    pub fn new(poll_interval: Option<Seconds>, on_job: &'a mut dyn FnMut(Job) -> io::Result<()>) -> Self {
        Self {
            on_job,
            poll_interval: PollInterval::Fixed(poll_interval),
            emitted_runs: None,
            stats: ReadStats::default(),
            summary_formats: &[],
        }
    }

    /// Creates a sink that does not call `poll_interval` until the first job arrives.
    pub fn with_lazy_poll_interval(
        poll_interval: &'a dyn Fn() -> Option<Seconds>,
        on_job: &'a mut dyn FnMut(Job) -> io::Result<()>,
    ) -> Self {
        Self { poll_interval: PollInterval::Lazy(poll_interval), ..Self::new(None, on_job) }
    }

    fn resolve_poll_interval(&self) -> Seconds {
        let poll_interval = match self.poll_interval {
            PollInterval::Fixed(poll_interval) => poll_interval,
            PollInterval::Lazy(get_interval) => get_interval(),
        };
        poll_interval.unwrap_or(Seconds(30))
    }

    /// Returns the jobs that `produce_jobs` emits, normalized with this sink's poll interval, without forwarding them.
    pub fn collect_jobs(&self, produce_jobs: impl FnOnce(&mut Sink) -> Result<()>) -> Result<Vec<Job>> {
        let mut jobs = Vec::new();
        produce_jobs(&mut Sink::new(Some(self.resolve_poll_interval()), &mut |job| {
            jobs.push(job);
            Ok(())
        }))?;
        Ok(jobs)
    }

    /// Returns whether a run of duration `elapsed` has too few polls to be measured.
    pub fn is_undersampled(&self, elapsed: Seconds) -> bool {
        is_undersampled(elapsed, self.resolve_poll_interval())
    }

    pub fn enable_deduplication(&mut self) {
        self.emitted_runs.get_or_insert_default();
    }

    /// Adds `warning` unless it is already present. A warning does not imply that a record was dropped.
    pub fn add_warning(&mut self, warning: &'static str) {
        if !self.stats.warnings.contains(&warning) {
            self.stats.warnings.push(warning);
        }
    }

    /// Applies the scheduler-independent normalization to `job` and passes it to the callback.
    pub fn push_job(&mut self, mut job: Job) -> Result<()> {
        if self.emitted_runs.as_mut().is_some_and(|emitted_runs| !emitted_runs.insert((job.id.clone(), job.submitted)))
        {
            return Ok(());
        }
        normalize_job(&mut job, self.resolve_poll_interval());
        self.stats.job_count += 1;
        (self.on_job)(job).map_err(Error::Sink)
    }

    /// Counts a record that failed to parse. `line_number` is one-based; 0 means unknown.
    pub fn report_unreadable(&mut self, line_number: u64, cause: impl Display) {
        self.stats.unreadable_count += 1;
        if self.stats.error_examples.len() < MAX_ERROR_EXAMPLE_COUNT {
            let cause: String = cause.to_string().chars().take(200).collect();
            self.stats.error_examples.push(if line_number == 0 {
                cause
            } else {
                format!("line {line_number}: {cause}")
            });
        }
    }
}
