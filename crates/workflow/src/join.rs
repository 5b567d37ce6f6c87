//! Joins the engines' records with the scheduler's, and recognizes a workflow's jobs by their names.

use std::collections::BTreeSet;

use jobsize_advise::workflow::{Engine, JobName, Task, Workflow};
use jobsize_core::job::Caveat;
use jobsize_core::usage::Bound;
use jobsize_core::{Bytes, Job, State, Text};
use jobsize_sched::{Error, Result};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::records::{DERIVED_ID_PREFIX, Record, Records, fill_missing_values};
use crate::snakemake;

/// A log's times may be in another zone than the scheduler's.
const MAX_ZONE_OFFSET_SECONDS: u64 = 26 * 3600;
const MAX_SUBMIT_DELAY_SECONDS: u64 = 120;
/// A scheduler's records have no runs, so a new one is taken to start after this long without a job.
const MIN_RUN_GAP_SECONDS: i64 = 600;
/// In a job that completed, a peak this close to the limit is file cache.
const CACHE_FULL_FRACTION: f64 = 0.95;

/// The jobs of some runs, split by whether they are a workflow's tasks.
pub struct JoinedRuns {
    pub workflow: Option<Workflow>,
    pub other_jobs: Vec<Job>,
}

fn strip_server(id: &str) -> &str {
    id.split('.').next().unwrap_or(id)
}

impl Records {
    /// Retains the scheduler's `job` if a task has its ID, and otherwise returns it. All workflow files must have been read.
    pub fn claim_job(&mut self, job: Job) -> Option<Job> {
        if self.records.is_empty() && self.efficiency_jobs.is_empty() || !self.has_native_id(&job) {
            return Some(job);
        }
        self.scheduler_jobs.push(job);
        None
    }

    fn has_native_id(&mut self, job: &Job) -> bool {
        let indices = self.index_native_ids();
        [&*job.id, &*job.raw_id].iter().any(|id| indices.contains_key(strip_server(id)))
    }

    fn index_native_ids(&mut self) -> &FxHashMap<Text, Vec<usize>> {
        if self.indices_by_native_id.is_none() {
            self.merge_hashless_records();
            snakemake::attach_benchmarks(self);
            let mut indices = FxHashMap::<Text, Vec<usize>>::default();
            for (index, record) in self.records.iter().enumerate().filter(|(_, record)| !record.native_id.is_empty()) {
                indices.entry(strip_server(&record.native_id).into()).or_default().push(index);
            }
            for job in std::mem::take(&mut self.efficiency_jobs) {
                self.add_efficiency_job(job, &mut indices);
            }
            self.indices_by_native_id = Some(indices);
        }
        self.indices_by_native_id.get_or_insert_default()
    }

    /// Merges the records from a trace that has no `hash` column into those of the same job from other files.
    fn merge_hashless_records(&mut self) {
        let is_hashless =
            |record: &Record| record.task.job.id.starts_with(DERIVED_ID_PREFIX) && !record.native_id.is_empty();
        if self.engines != [Engine::Nextflow] || !self.records.iter().any(is_hashless) {
            return;
        }
        let get_key =
            |record: &Record| (record.native_id.clone(), record.task.job.name.clone(), record.task.tag.clone());
        let hashless: Vec<Record> = self.records.extract_if(.., |record| is_hashless(record)).collect();
        let indices: FxHashMap<_, usize> = self.records.iter().map(get_key).zip(0..).collect();
        for mut record in hashless {
            match indices.get(&get_key(&record)) {
                Some(&index) => {
                    record.task.job.id = self.records[index].task.job.id.clone();
                    self.records[index].merge(record);
                }
                None => self.records.push(record),
            }
        }
    }

    fn add_efficiency_job(&mut self, job: Job, indices: &mut FxHashMap<Text, Vec<usize>>) {
        let native_id = Text::from(job.id.as_str());
        let mut task = to_task(job);
        task.memory_overhead = snakemake::MEMORY_OVERHEAD;
        match indices.get(&native_id).and_then(|indices| indices.last()) {
            Some(&index) => {
                let logged = &mut self.records[index].task;
                logged.job.used.elapsed = logged.job.used.elapsed.max(task.job.used.elapsed);
                // The benchmark's peak stays, since the report's may be from few polls. The overhead covers any excess.
                let peaks = task.job.used.get_peak_memory().zip(logged.job.used.get_peak_memory());
                logged.memory_overhead = task.memory_overhead.max(peaks.map_or(Bytes(0), |(polled, own)| polled - own));
                fill_missing_values(&mut logged.job, task.job);
            }
            None => {
                indices.insert(native_id.clone(), vec![self.records.len()]);
                self.records.push(Record { task, native_id, ..Record::default() });
            }
        }
    }

    /// Returns up to `max_count` scheduler's IDs of tasks that lack a request or a measurement, newest first.
    pub fn list_incomplete_ids(&mut self, max_count: usize) -> Vec<String> {
        self.index_native_ids();
        let claimed_ids: BTreeSet<&str> = self.scheduler_jobs.iter().map(|job| strip_server(&job.id)).collect();
        let is_snakemake = self.engines == [Engine::Snakemake];
        let is_incomplete = |Record { task: Task { job, .. }, native_id, .. }: &&Record| {
            (is_snakemake || job.requested.mem_bytes.is_none())
                && native_id.starts_with(|c: char| c.is_ascii_digit())
                && !claimed_ids.contains(strip_server(native_id))
        };
        let mut records: Vec<&Record> = self.records.iter().filter(is_incomplete).collect();
        records.sort_by_key(|record| std::cmp::Reverse(record.task.job.submitted));
        records.iter().take(max_count).map(|record| record.native_id.to_string()).collect()
    }

    /// Joins the tasks with the claimed jobs, and returns the claimed jobs that match no task.
    /// A job of `looked_up_jobs` that matches none is discarded, since its ID may have been a process ID.
    pub fn join_jobs(&mut self, looked_up_jobs: Vec<Job>) -> Vec<Job> {
        self.index_native_ids();
        let claimed_jobs = jobsize_core::merge::merge_jobs(std::mem::take(&mut self.scheduler_jobs));
        let unmatched_jobs = claimed_jobs.into_iter().filter_map(|job| self.join_job(job)).collect();
        looked_up_jobs.into_iter().for_each(|job| drop(self.join_job(job)));
        unmatched_jobs
    }

    /// Returns `job` if it matches no task.
    fn join_job(&mut self, job: Job) -> Option<Job> {
        let is_snakemake = self.engines == [Engine::Snakemake];
        let find_indices = |id: &str| self.indices_by_native_id.as_ref()?.get(strip_server(id));
        let indices = find_indices(&job.id).or_else(|| find_indices(&job.raw_id)).into_iter().flatten();
        // An attempt that the scheduler requeued is followed by another under the same ID.
        let mut indices = indices.filter(|_| job.state != State::Requeued);
        let Some(&index) = indices.find(|&&index| is_same_attempt(&self.records[index].task, &job, is_snakemake))
        else {
            return Some(job);
        };
        join_scheduler_job(&mut self.records[index].task, job);
        None
    }

    /// Removes the tasks that `accepts` rejects. It must follow [`Self::join_jobs`].
    pub fn retain_tasks(&mut self, accepts: impl Fn(&Job) -> bool) {
        self.records.retain(|record| accepts(&record.task.job));
    }

    pub fn iter_jobs(&self) -> impl Iterator<Item = &Job> {
        self.records.iter().map(|record| &record.task.job)
    }

    /// Returns each task as a job.
    pub fn into_jobs(self) -> impl Iterator<Item = Job> {
        self.records.into_iter().map(|record| record.task.job)
    }

    /// Returns the tasks, with those of `jobs` that have a workflow's job names.
    pub fn into_workflow(mut self, jobs: Vec<Job>) -> Result<JoinedRuns> {
        let names: Vec<JobName> = jobs.iter().filter_map(|job| JobName::parse(&job.name)).collect();
        // A single name without a tag may be a user's own, such as that of the job that runs the engine.
        let has_workflow_names = names.iter().any(|name| !name.tag.is_empty() || name.step != names[0].step);
        if self.is_empty() && has_workflow_names {
            names.iter().for_each(|name| self.add_engine(name.engine));
        }
        let engine = match self.engines[..] {
            [] => return Ok(JoinedRuns { workflow: None, other_jobs: jobs }),
            [engine] => engine,
            _ => {
                return Err(Error::InvalidData(
                    "these are runs of both Nextflow and Snakemake; name those of one".into(),
                ));
            }
        };
        let (mut named_jobs, other_jobs): (Vec<Job>, _) =
            jobs.into_iter().partition(|job| JobName::parse(&job.name).is_some_and(|name| name.engine == engine));
        let steps: FxHashSet<&Text> = self.records.iter().map(|record| &record.task.job.name).collect();
        let full_names: FxHashMap<String, Text> =
            steps.into_iter().map(|step| (step.replace(':', "_"), step.clone())).collect();
        let mut tasks: Vec<Task> = self.records.into_iter().map(|record| record.task).collect();
        named_jobs.sort_by_key(|job| job.submitted);
        let (mut run_index, mut last_end_time) = (self.run_index + 1, None);
        for mut task in named_jobs.into_iter().map(to_task) {
            let idle_seconds =
                task.job.submitted.zip(last_end_time).map(|(start, end): (i64, i64)| start.saturating_sub(end));
            run_index += u32::from(idle_seconds > Some(MIN_RUN_GAP_SECONDS));
            last_end_time = last_end_time.max(task.job.ended);
            task.run_index = run_index;
            match full_names.get(&*task.job.name) {
                Some(name) => task.job.name = name.clone(),
                None => {
                    self.traits.entry(task.job.name.clone()).or_default().has_inferred_name = engine == Engine::Nextflow
                }
            }
            let command_line = task.job.submission.as_ref().and_then(|submission| submission.command_line.as_deref());
            if engine == Engine::Snakemake && command_line.is_some_and(|line| line.contains(" --mem-per-cpu")) {
                self.traits.entry(task.job.name.clone()).or_default().has_memory_per_cpu = true;
            }
            tasks.push(task);
        }
        if !tasks.is_empty() && tasks.iter().all(|task| task.job.name.is_empty()) {
            let cause = "the records name no rule; add the run's log from .snakemake/log";
            return Err(Error::InvalidData(cause.to_owned()));
        }
        tasks.retain(|task| !task.job.name.is_empty());
        Ok(JoinedRuns { workflow: Some(Workflow { engine, tasks, traits: self.traits }), other_jobs })
    }
}

/// Converts a job that is known only from the scheduler. Its step is empty unless its name is a workflow's.
fn to_task(mut job: Job) -> Task {
    let (step, tag) =
        JobName::parse(&job.name).map_or_else(Default::default, |name| (name.step.into(), name.tag.into()));
    job.name = step;
    Task { job, tag, ..Task::default() }
}

/// Returns whether `job`, which has the native ID of `task`, ran it. A scheduler reuses IDs, and other clusters and
/// local processes have the same ones.
fn is_same_attempt(task: &Task, job: &Job, is_snakemake: bool) -> bool {
    let delay = task.job.submitted.zip(job.submitted).map(|(a, b)| a.abs_diff(b));
    let is_same_step = match JobName::parse(&job.name) {
        Some(name) => task.job.name.is_empty() || task.job.name.replace(':', "_").starts_with(name.step),
        // sacct's fixed-width columns truncate names.
        None if is_snakemake || job.name.is_empty() || job.name.starts_with("nf-") => true,
        None => delay.is_some_and(|delay| delay <= MAX_SUBMIT_DELAY_SECONDS),
    };
    is_same_step && delay.is_none_or(|delay| delay <= MAX_ZONE_OFFSET_SECONDS)
}

/// Replaces the job of `task` by the scheduler's `job`, retaining the step's name and the larger measurements.
fn join_scheduler_job(task: &mut Task, job: Job) {
    let reported = std::mem::replace(&mut task.job, job);
    let job = &mut task.job;
    job.name = match JobName::parse(&job.name) {
        Some(name) if reported.name.is_empty() => name.step.into(),
        _ => reported.name.clone(),
    };
    // The engine also fails a task whose outputs are missing.
    if job.state == State::Completed && reported.state.has_ended() && !reported.has_caveat(Caveat::StatusAssumed) {
        job.state = reported.state;
    }
    if reported.used.cpu.map(|cpu| cpu.value) > job.used.cpu.map(|cpu| cpu.value) {
        job.used.cpu = reported.used.cpu;
    }
    let overhead = std::mem::take(&mut task.memory_overhead);
    if let Some(memory) = reported.used.memory {
        let accounted = job.used.memory.map(|memory| memory.peak);
        let accounted_peak = accounted.map_or(Bytes(0), |peak| peak.value);
        let is_cache = job.requested.mem_bytes.is_some_and(|limit| accounted_peak >= limit.times(CACHE_FULL_FRACTION))
            && job.state == State::Completed
            && memory.peak.bound == Bound::Exact;
        let is_reliable = accounted.is_some_and(|peak| peak.bound != Bound::AtLeast);
        if is_cache || accounted_peak < memory.peak.value || !is_reliable && memory.peak.bound == Bound::Exact {
            job.used.memory = Some(memory);
            job.caveats.retain(|&caveat| caveat != Caveat::FewPolls);
            task.memory_overhead = if is_cache { overhead } else { overhead.max(accounted_peak - memory.peak.value) };
        }
    }
    fill_missing_values(job, reported);
}
