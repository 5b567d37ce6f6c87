//! Merges jobs on their way through, keeping only a fingerprint of each.

use std::hash::BuildHasher;
use std::io;

use jobsize_core::job::Caveat;
use jobsize_core::merge::{JobKey, is_same_run, merge_jobs};
use jobsize_core::usage::Source;
use jobsize_core::{Job, State};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::JobVisitor;

/// Buffers all jobs up to `max_buffered_jobs`. Beyond that, it buffers only partial records that a later record may
/// complete.
pub struct JobMerger<'a> {
    emit_job: JobVisitor<'a>,
    max_buffered_jobs: usize,
    buffered_jobs: Vec<Job>,
    pending_records: FxHashMap<JobKey, Vec<Job>>,
    /// Fingerprints of the runs that were passed on, since dumps of adjacent days overlap.
    emitted_runs: FxHashSet<u64>,
}

impl<'a> JobMerger<'a> {
    pub fn new(max_buffered_jobs: usize, emit_job: JobVisitor<'a>) -> Self {
        Self {
            emit_job,
            max_buffered_jobs,
            buffered_jobs: Vec::new(),
            pending_records: FxHashMap::default(),
            emitted_runs: FxHashSet::default(),
        }
    }

    pub fn add_job(&mut self, job: Job) -> io::Result<()> {
        if self.max_buffered_jobs == 0 {
            return self.stream_job(job);
        }
        self.buffered_jobs.push(job);
        if self.buffered_jobs.len() > self.max_buffered_jobs {
            self.max_buffered_jobs = 0;
            merge_jobs(std::mem::take(&mut self.buffered_jobs)).into_iter().try_for_each(|job| self.stream_job(job))?;
        }
        Ok(())
    }

    fn stream_job(&mut self, job: Job) -> io::Result<()> {
        let key = JobKey::from_job(&job);
        if !is_final(&job) {
            self.pending_records.entry(key).or_default().push(job);
            return Ok(());
        }
        if !self.emitted_runs.insert(compute_fingerprint(&key, &job)) {
            return Ok(());
        }
        let Some(pending_records) = self.pending_records.get_mut(&key) else { return (self.emit_job)(job) };
        let mut records: Vec<Job> = pending_records.extract_if(.., |record| is_same_run(record, &job)).collect();
        if pending_records.is_empty() {
            self.pending_records.remove(&key);
        }
        records.push(job);
        merge_jobs(records).into_iter().try_for_each(&mut self.emit_job)
    }

    /// Returns the jobs that have not been emitted, merged.
    pub fn into_buffered_jobs(mut self) -> io::Result<Vec<Job>> {
        for (key, records) in self.pending_records {
            for job in records {
                self.buffered_jobs
                    .extend((!self.emitted_runs.contains(&compute_fingerprint(&key, &job))).then_some(job));
            }
        }
        Ok(merge_jobs(self.buffered_jobs))
    }
}

/// Returns whether `job` is the scheduler's accounting record of a finished run.
fn is_final(job: &Job) -> bool {
    let is_accounted = job.used.cpu.is_none_or(|cpu| matches!(cpu.source, Source::Accounting | Source::Monitoring));
    is_accounted
        && job.count_recorded_nodes().is_none()
        && !job.has_caveat(Caveat::StatusAssumed)
        && !matches!(job.state, State::Pending | State::Running)
}

fn compute_fingerprint(key: &JobKey, job: &Job) -> u64 {
    // Earlier attempts can share a submit time with the last, and a dump may have no timestamps at all.
    let attempt = (job.state == State::Requeued || job.submitted.is_none()).then_some((job.started, job.used.elapsed));
    FxBuildHasher.hash_one((key, &job.cluster, job.submitted, attempt))
}
