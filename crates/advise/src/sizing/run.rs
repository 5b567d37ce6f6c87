//! Candidate runs for sizing: a job with its attempts merged, and how it matches the script.

use std::borrow::Cow;

use jobsize_core::job::Caveat;
use jobsize_core::usage::{Bound, Memory};
use jobsize_core::work::WorkField;
use jobsize_core::{Bytes, Job, Resources, Seconds, State};
use jobsize_model::{Outcome, Run, Submission};
use rustc_hash::FxHashMap;

use crate::diagnose::predicates::{exceeded_memory_limit, exceeded_time_limit};

/// A requeued job is resubmitted as soon as an attempt ends, whereas a job ID is reused much later.
const REQUEUE_GAP_SECONDS: i64 = 600;
const AT_LIMIT_FRACTION: f64 = 0.99;
/// Schedulers enforce time limits only periodically.
const KILL_DELAY: Seconds = Seconds(300);

/// How a run was matched to the script.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunMatch {
    /// Specified explicitly by the user.
    Named,
    SameScript,
    /// Has the script's job name or path, but its commands are not recorded.
    Similar,
    /// Ran another script with a similar name. Used only while this script has no runs of its own.
    Sibling,
    /// Did other work with this script, of a kind that several runs sample. The value names what differs most.
    Variant(WorkField),
    /// Did other work with this script, which says nothing of the next run's.
    Changed(WorkField),
    /// Another job of the same user.
    Unrelated,
}

#[derive(Clone, Debug)]
pub struct Candidate<'a> {
    pub job: Cow<'a, Job>,
    pub run_match: RunMatch,
}

impl<'a> Candidate<'a> {
    pub fn new(job: &'a Job, run_match: RunMatch) -> Self {
        Self { job: Cow::Borrowed(job), run_match }
    }

    /// Copies from `requested` the limits that the record omits, as a log summary does. A run with no exit status that
    /// reached one of them is marked as killed.
    pub(super) fn fill_missing_limits(&mut self, requested: &Resources) {
        let recorded = self.job.requested;
        if self.job.get_component_index().is_some()
            || recorded.seconds.is_some() && recorded.mem_bytes.is_some() && recorded.cpus.is_some()
        {
            return;
        }
        let job = self.job.to_mut();
        let (elapsed, peak) = (job.used.elapsed, job.used.get_peak_memory());
        // A limit that the run exceeded substantially cannot have applied to it.
        let time =
            requested.seconds.filter(|&limit| elapsed.is_none_or(|elapsed| elapsed <= limit.times(1.05) + KILL_DELAY));
        let time = time.filter(|&limit| job.state != State::Timeout || elapsed.is_none_or(|elapsed| elapsed >= limit));
        let memory =
            requested.mem_bytes.filter(|&limit| job.state == State::OutOfMemory || peak <= Some(limit.times(1.05)));
        job.requested = Resources {
            seconds: recorded.seconds.or(time),
            mem_bytes: recorded.mem_bytes.or(memory),
            cpus: recorded.cpus.or(requested.cpus),
            ..recorded
        };
        if job.state == State::Completed && job.has_caveat(Caveat::StatusAssumed) {
            if recorded.seconds.is_none() && time.is_some() && elapsed >= time {
                job.state = State::Timeout;
            } else if recorded.mem_bytes.is_none()
                && memory.is_some_and(|limit| peak >= Some(limit.times(AT_LIMIT_FRACTION)))
            {
                job.state = State::OutOfMemory;
            }
        }
    }

    /// Replaces the specified CPU count with the allocated count, since Slurm's value omits CPUs requested per node or
    /// per GPU.
    pub(super) fn use_allocated_cpu_count(&mut self) {
        if self.job.specified_cpus.is_some() && self.job.specified_cpus < self.job.requested.cpus {
            self.job.to_mut().specified_cpus = self.job.requested.cpus;
        }
    }

    /// Applies `requested`, the script's request at the time this run was previously classified.
    pub fn apply_known_request(&mut self, requested: &Resources) {
        self.fill_missing_limits(requested);
        // Per-CPU memory is allocated per hardware thread, so a kill is evaluated against the requested amount, not the
        // allocated one.
        let allocated = self.job.requested;
        let is_doubled = allocated.cpus == requested.cpus.map(|cpus| cpus.saturating_mul(2))
            && allocated.mem_bytes == requested.mem_bytes.map(|bytes| bytes * 2);
        if is_doubled && exceeded_memory_limit(&self.job) {
            self.job.to_mut().requested.mem_bytes = requested.mem_bytes;
        }
    }
}

/// Sorts `candidates` oldest first and merges the attempts of each requeued job into one run.
pub(super) fn sort_and_merge_attempts<'a>(candidates: impl Iterator<Item = Candidate<'a>>) -> Vec<Candidate<'a>> {
    let mut attempts: Vec<Candidate> = candidates.collect();
    if attempts.len() < 2 {
        return attempts;
    }
    let has_submit_times = attempts.iter().all(|attempt| attempt.job.submitted.is_some());
    attempts.sort_by_cached_key(|attempt| {
        (attempt.job.submitted.filter(|_| has_submit_times), attempt.job.get_number().parse::<u64>().ok())
    });
    let mut runs: Vec<Candidate> = Vec::with_capacity(attempts.len());
    let mut latest_index_by_id: FxHashMap<_, usize> = FxHashMap::default();
    for attempt in attempts {
        let index = latest_index_by_id.entry(attempt.job.id.clone()).or_insert(usize::MAX);
        match runs.get_mut(*index).filter(|earlier| is_continuation(&earlier.job, &attempt.job)) {
            Some(earlier) => earlier.job = Cow::Owned(merge_attempts(&earlier.job, attempt.job.into_owned())),
            None => {
                *index = runs.len();
                runs.push(attempt);
            }
        }
    }
    runs
}

fn is_continuation(earlier: &Job, later: &Job) -> bool {
    let was_requeued = earlier.state.is_interruption();
    let is_immediate =
        earlier.ended.zip(later.submitted).is_some_and(|(end, submitted)| submitted - end < REQUEUE_GAP_SECONDS);
    earlier.cluster == later.cluster && earlier.name == later.name && (was_requeued || is_immediate)
}

fn merge_attempts(earlier: &Job, mut later: Job) -> Job {
    let (earlier_usage, used) = (&earlier.used, &mut later.used);
    used.elapsed = [earlier_usage.elapsed, used.elapsed].into_iter().flatten().reduce(|a, b| a + b);
    if let (Some(cpu), Some(earlier_cpu)) = (&mut used.cpu, earlier_usage.cpu) {
        cpu.value = cpu.value + earlier_cpu.value;
    }
    if let (Some(memory), Some(earlier_memory)) = (&mut used.memory, earlier_usage.memory) {
        memory.peak.value = memory.peak.value.max(earlier_memory.peak.value);
        memory.max_per_node = memory.max_per_node.max(earlier_memory.max_per_node);
        memory.max_per_task = memory.max_per_task.max(earlier_memory.max_per_task);
        // If the last attempt only ran cleanup, its peak is a lower bound, so use the bound of the attempt with the
        // higher peak.
        if memory.peak.bound == Bound::AtLeast && memory.peak.value == earlier_memory.peak.value {
            memory.peak.bound = earlier_memory.peak.bound;
        }
    }
    later.caveats.retain(|&caveat| caveat != Caveat::EarlierAttemptsMissing);
    later
}

pub(crate) fn get_input_bytes(job: &Job) -> Option<Bytes> {
    job.submission.as_ref()?.input_bytes
}

pub(super) fn classify_outcome(job: &Job) -> Outcome {
    match job.state {
        State::Completed => Outcome::Finished,
        _ if exceeded_memory_limit(job) => Outcome::OutOfMemory,
        _ if exceeded_time_limit(job) => Outcome::Timeout,
        _ => Outcome::Stopped,
    }
}

/// Converts an ended `job` to an estimator training sample. Unreliable memory measurements are omitted.
pub fn to_model_run(job: &Job) -> Option<Run<'_>> {
    if !job.state.has_ended() {
        return None;
    }
    let elapsed = job.used.elapsed.map(|elapsed| elapsed.0);
    let is_unmeasured = job.has_caveat(Caveat::FewPolls) || job.has_caveat(Caveat::Untracked);
    let is_usable =
        |memory: &Memory| memory.peak.get_reliable_value().is_some() || job.state != State::Completed && !is_unmeasured;
    let node_count = job.requested.nodes.unwrap_or(1);
    Some(Run {
        job: to_model_submission(job),
        ended: job.ended.or(job.started.map(|start| start.saturating_add_unsigned(elapsed.unwrap_or(0)))).unwrap_or(0),
        outcome: classify_outcome(job),
        elapsed_seconds: elapsed,
        // Limits are enforced per node, so every node requires the per-node maximum.
        peak_mem_bytes: job.used.memory.filter(is_usable).map(|memory| (memory.max_per_node * node_count).0),
    })
}

pub(super) fn to_model_submission(job: &Job) -> Submission<'_> {
    Submission {
        user: &job.user,
        name: &job.name,
        submitted: job.submitted.or(job.started).unwrap_or(0),
        cpus: job.specified_cpus.or(job.requested.cpus).map(u64::from),
        mem_bytes: job.requested.mem_bytes.map(|bytes| bytes.0),
        seconds: job.requested.seconds.map(|seconds| seconds.0),
        input_bytes: get_input_bytes(job).map(|bytes| bytes.0),
    }
}
