//! Accumulates the tasks of all files, with one record for each attempt.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::hash::{Hash, Hasher};

use jobsize_advise::workflow::{Engine, StepTraits, Task};
use jobsize_core::job::Caveat;
use jobsize_core::{Job, JobId, Resources, State, Text};
use rustc_hash::FxHashMap;
use twox_hash::XxHash64;

use crate::Format;
use crate::snakemake::{Benchmark, LoggedRun};

#[derive(Default)]
pub struct Records {
    pub(crate) engines: Vec<Engine>,
    pub(crate) records: Vec<Record>,
    /// The index in `records` for the digest of each ID and step. Where Nextflow's short hashes collide, the native ID counts too.
    indices: FxHashMap<u64, usize>,
    pub(crate) traits: BTreeMap<Text, StepTraits>,
    /// The number of the file that is being read, from 1.
    pub(crate) run_index: u32,
    pub(crate) logged_runs: Vec<LoggedRun>,
    pub(crate) benchmarks: Vec<Benchmark>,
    pub(crate) efficiency_jobs: Vec<Job>,
    pub(crate) scheduler_jobs: Vec<Job>,
    /// The indices in `records` for each scheduler's job ID without its server name.
    pub(crate) indices_by_native_id: Option<FxHashMap<Text, Vec<usize>>>,
}

#[derive(Clone, Default)]
pub(crate) struct Record {
    pub task: Task,
    /// The ID in the scheduler. Nextflow's local executor puts a process ID here.
    pub native_id: Text,
    /// Whether the values are in bytes and milliseconds, rather than rounded.
    pub is_raw: bool,
    pub is_cached: bool,
}

pub(crate) fn compute_digest(value: impl Hash) -> u64 {
    let mut hasher = XxHash64::with_seed(0);
    value.hash(&mut hasher);
    hasher.finish()
}

pub(crate) const DERIVED_ID_PREFIX: &str = "task-";

/// Returns an ID for a task whose records have none. It reveals no path or sample name.
pub(crate) fn derive_id(identity: impl Hash) -> JobId {
    format!("{DERIVED_ID_PREFIX}{:012x}", compute_digest(identity) >> 16).into()
}

impl Records {
    /// Returns whether no workflow's file has been read.
    pub fn is_empty(&self) -> bool {
        self.engines.is_empty()
    }

    pub(crate) fn start_file(&mut self, format: Format) {
        self.run_index += 1;
        self.add_engine(match format {
            Format::NextflowTrace | Format::NextflowReport | Format::NextflowLog => Engine::Nextflow,
            _ => Engine::Snakemake,
        });
    }

    pub(crate) fn add_engine(&mut self, engine: Engine) {
        if !self.engines.contains(&engine) {
            self.engines.push(engine);
        }
    }

    pub(crate) fn get_traits_mut(&mut self, step: &Text) -> &mut StepTraits {
        self.traits.entry(step.clone()).or_default()
    }

    /// Adds `record`, or merges it into an earlier one of the same attempt. Returns its index.
    pub(crate) fn insert(&mut self, record: Record) -> usize {
        let mut key = compute_digest((&record.task.job.id, &record.task.job.name));
        let is_other_job = |other: &Record| !other.native_id.is_empty() && other.native_id != record.native_id;
        if !record.native_id.is_empty()
            && self.indices.get(&key).is_some_and(|&index| is_other_job(&self.records[index]))
        {
            key = compute_digest((key, &record.native_id));
        }
        match self.indices.entry(key) {
            Entry::Occupied(entry) => {
                self.records[*entry.get()].merge(record);
                *entry.get()
            }
            Entry::Vacant(entry) => {
                self.records.push(record);
                *entry.insert(self.records.len() - 1)
            }
        }
    }
}

impl Record {
    /// Merges `other`, a record of the same attempt by the same engine.
    pub fn merge(&mut self, mut other: Self) {
        // A resumed run repeats its cached tasks, which belong to the run that executed them.
        let run_index = if self.is_cached { other.task.run_index } else { self.task.run_index };
        let is_cached = self.is_cached && other.is_cached;
        let get_rank = |record: &Self| (record.is_raw, record.task.job.submitted.is_some());
        if get_rank(&other) > get_rank(self) {
            std::mem::swap(self, &mut other);
        }
        if self.native_id.is_empty() {
            self.native_id = other.native_id;
        }
        fill_missing_values(&mut self.task.job, other.task.job);
        self.task.attempt = self.task.attempt.or(other.task.attempt);
        (self.task.run_index, self.is_cached) = (run_index, is_cached);
    }
}

/// Copies from `other`, a record of the same attempt, the values that `job` lacks.
pub(crate) fn fill_missing_values(job: &mut Job, other: Job) {
    let has_status = |job: &Job| job.state.has_ended() && !job.has_caveat(Caveat::StatusAssumed);
    let is_more_specific = job.state == State::Failed && other.state.is_kill_at_limit();
    if is_more_specific || !has_status(job) && (has_status(&other) || job.state == State::Unknown) {
        job.state = other.state;
        job.caveats.retain(|&caveat| caveat != Caveat::StatusAssumed);
        other.has_caveat(Caveat::StatusAssumed).then(|| job.add_caveat(Caveat::StatusAssumed));
    }
    if job.used.memory.is_none() && other.has_caveat(Caveat::FewPolls) {
        job.add_caveat(Caveat::FewPolls);
    }
    let (own, requested) = (job.requested, other.requested);
    job.requested = Resources {
        nodes: own.nodes.or(requested.nodes),
        cpus: own.cpus.or(requested.cpus),
        gpus: own.gpus.max(requested.gpus),
        mem_bytes: own.mem_bytes.or(requested.mem_bytes),
        seconds: own.seconds.or(requested.seconds),
    };
    job.submitted = job.submitted.or(other.submitted);
    job.started = job.started.or(other.started);
    job.ended = job.ended.or(other.ended);
    job.exit_code = job.exit_code.or(other.exit_code);
    job.tasks = job.tasks.max(other.tasks);
    job.used.elapsed = job.used.elapsed.or(other.used.elapsed);
    job.used.cpu = job.used.cpu.or(other.used.cpu);
    job.used.memory = job.used.memory.or(other.used.memory);
    if job.queue.is_empty() {
        job.queue = other.queue;
    }
    if let Some(input_bytes) = other.submission.and_then(|submission| submission.input_bytes) {
        job.submission_mut().input_bytes.get_or_insert(input_bytes);
    }
}
