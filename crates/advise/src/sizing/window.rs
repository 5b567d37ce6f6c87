//! Any number of runs of one request, reduced to those that decide its size.

use std::cmp::Reverse;

use jobsize_core::usage::{Bound, MemoryMetric, Source};
use jobsize_core::{Bytes, Job, Request, Seconds, Site, State};
use jobsize_model::{Outcome, Run, Submission};
use jobsize_script::Pins;
use rustc_hash::FxHashSet;

use super::evidence::{KILL_OVERRIDE_RUN_COUNT, is_short_run};
use super::run::{Candidate, RunMatch, to_model_run};
use super::{Advice, Recommendation, SizingInput, compute_advice, memory, recommend_request};
use crate::diagnose::predicates;
use crate::work::WorkSet;

/// Pruning starts when this many runs have arrived since the last time.
const PRUNE_INTERVAL: usize = 8;

/// Gives the sizer's answer for all inserted runs, whatever their order, while holding few of them whole.
///
/// The sizer takes maxima over runs of one class, looks at the newest, and counts the rest.
#[derive(Default)]
pub struct RunWindow {
    retained: Vec<Job>,
    omitted: Vec<OmittedRun>,
    /// The length of `retained` after the last pruning.
    pruned_length: usize,
    work: WorkSet,
}

/// What the sizer still counts of a run that others dominate.
#[derive(Clone, Copy, Debug)]
pub struct OmittedRun {
    submitted: i64,
    turnaround_seconds: u32,
    elapsed_seconds: u32,
    /// As the model sees it; 0 if unknown.
    peak_bytes: u64,
    outcome: Outcome,
    pub(super) is_short: bool,
}

/// Runs of one class are equivalent for the sizer, except in their amounts.
#[derive(PartialEq)]
struct RunClass<'a> {
    state: State,
    outcome: Outcome,
    caveats: &'a [jobsize_core::job::Caveat],
    tasks: Option<u32>,
    cpu_bound: Option<Bound>,
    memory: Option<(Bound, Source, MemoryMetric)>,
    idle_gpu_count: u32,
    node_speed: Option<f64>,
    flags: [bool; 4],
}

impl OmittedRun {
    fn new(run: &Run, is_short: bool) -> Self {
        Self {
            submitted: run.job.submitted,
            turnaround_seconds: run.ended.saturating_sub(run.job.submitted).clamp(0, u32::MAX.into()) as u32,
            elapsed_seconds: run.elapsed_seconds.unwrap_or(0).try_into().unwrap_or(u32::MAX),
            peak_bytes: run.peak_mem_bytes.unwrap_or(0),
            outcome: run.outcome,
            is_short,
        }
    }

    pub(super) fn is_finished(&self) -> bool {
        self.outcome == Outcome::Finished
    }

    pub(super) fn get_elapsed(&self) -> Seconds {
        Seconds(self.elapsed_seconds.into())
    }

    /// Returns the peak on the largest node, times the node count.
    pub(super) fn get_peak(&self) -> Option<u64> {
        (self.peak_bytes > 0).then_some(self.peak_bytes)
    }

    pub(super) fn to_model_run<'a>(self, template: Submission<'a>) -> Run<'a> {
        Run {
            job: Submission { submitted: self.submitted, ..template },
            ended: self.submitted.saturating_add(self.turnaround_seconds.into()),
            outcome: self.outcome,
            elapsed_seconds: Some(self.elapsed_seconds.into()),
            peak_mem_bytes: self.get_peak(),
        }
    }
}

impl RunWindow {
    pub fn insert(&mut self, mut job: Job, site: &Site) {
        self.work.insert(&job);
        job.drop_series();
        job.submission = None;
        // Most requests have one run, and a job is large.
        if self.retained.len() == self.retained.capacity() {
            self.retained.reserve_exact(self.retained.len().clamp(1, PRUNE_INTERVAL));
        }
        self.retained.push(job);
        if self.retained.len() >= self.pruned_length + PRUNE_INTERVAL.max(self.pruned_length / 2) {
            self.prune(site);
        }
    }

    /// Returns one of the runs. Panics if none was inserted.
    pub fn get_example(&self) -> &Job {
        &self.retained[0]
    }

    /// Returns the largest peak on a node that is within `limit`, and the number of runs that went above it.
    pub fn split_peaks(&self, limit: Option<Bytes>) -> (Bytes, u64) {
        let node_count = self.get_example().requested.nodes.unwrap_or(1).max(1);
        let retained = self.retained.iter().filter_map(|job| Some(job.used.memory?.max_per_node));
        let peaks = retained.chain(self.omitted.iter().map(|run| Bytes(run.peak_bytes) / node_count));
        peaks.fold((Bytes(0), 0), |(largest, count), peak| match limit.is_some_and(|limit| peak > limit) {
            true => (largest, count + 1),
            false => (largest.max(peak), count),
        })
    }

    /// Sizes `request` as `advise` does when it is given these runs. Runs of several kinds of work are only similar.
    pub fn recommend_request(&self, request: &Request, site: &Site, now: i64) -> Recommendation {
        self.call_sizer(request, site, now, recommend_request)
    }

    /// Like [`Self::recommend_request`], with the lines and findings. It does not change the resources in `pins`.
    pub fn compute_advice(&self, request: &Request, site: &Site, now: i64, pins: Pins) -> Advice {
        self.call_sizer(request, site, now, |input| compute_advice(&SizingInput { pins, ..*input }))
    }

    fn call_sizer<T>(&self, request: &Request, site: &Site, now: i64, size: impl FnOnce(&SizingInput) -> T) -> T {
        let run_match = if self.work.is_mixed() { RunMatch::Similar } else { RunMatch::Named };
        let runs: Vec<Candidate> = self.retained.iter().map(|job| Candidate::new(job, run_match)).collect();
        size(&SizingInput { omitted: &self.omitted, now, ..SizingInput::new(request, &runs, site) })
    }

    fn prune(&mut self, site: &Site) {
        let jobs = &self.retained;
        let mut order: Vec<usize> = (0..jobs.len()).collect();
        order.sort_by_key(|&index| Reverse(jobs[index].submitted));
        let mut is_retained = vec![false; jobs.len()];
        let mut classes: Vec<(RunClass, Maxima, Vec<&str>)> = Vec::new();
        let requeued_ids: FxHashSet<_> =
            jobs.iter().filter(|job| job.state.is_interruption()).map(|job| &job.id).collect();
        for index in order {
            let job = &jobs[index];
            let is_attempt = requeued_ids.contains(&job.id);
            let Some(class) = classify_run(job, site).filter(|_| !is_attempt) else {
                is_retained[index] = true;
                continue;
            };
            let position = classes.iter().position(|(known, ..)| *known == class).unwrap_or_else(|| {
                classes.push((class, [(f64::MIN, index); AMOUNT_COUNT], Vec::new()));
                classes.len() - 1
            });
            let (_, maxima, newest_submissions) = &mut classes[position];
            for (maximum, amount) in maxima.iter_mut().zip(list_amounts(job)) {
                if amount > maximum.0 {
                    *maximum = (amount, index);
                }
            }
            let newest_count = if job.state == State::Completed { KILL_OVERRIDE_RUN_COUNT } else { 1 };
            if newest_submissions.len() < newest_count && !newest_submissions.contains(&job.get_number()) {
                newest_submissions.push(job.get_number());
                is_retained[index] = true;
            }
        }
        classes.iter().flat_map(|(_, maxima, _)| maxima).for_each(|&(_, index)| is_retained[index] = true);
        let mut flags = is_retained.into_iter();
        self.retained.retain(|job| {
            let is_retained = flags.next().unwrap_or(true);
            let omitted = (!is_retained).then(|| to_model_run(job)).flatten();
            let is_short = || job.state == State::Completed && is_short_run(job, None, site);
            self.omitted.extend(omitted.map(|run| OmittedRun::new(&run, is_short())));
            is_retained
        });
        self.pruned_length = self.retained.len();
    }
}

const AMOUNT_COUNT: usize = 6;

/// The maximum of each amount, with the index of its run.
type Maxima = [(f64, usize); AMOUNT_COUNT];

/// Returns the amounts whose maxima the sizer uses.
fn list_amounts(job: &Job) -> [f64; AMOUNT_COUNT] {
    let get_memory =
        |field: fn(jobsize_core::usage::Memory) -> Bytes| job.used.memory.map_or(0.0, |memory| field(memory).0 as f64);
    [
        job.used.elapsed.map_or(0.0, |elapsed| elapsed.0 as f64),
        job.used.cpu.map_or(0.0, |cpu| cpu.value.as_seconds()),
        job.used.compute_busy_cores().unwrap_or(0.0),
        get_memory(|memory| memory.peak.value),
        get_memory(|memory| memory.max_per_node),
        get_memory(|memory| memory.upper_bound.unwrap_or_default()),
    ]
}

/// Returns `None` for a run that must stay whole: one that is recorded, unfinished or a component.
fn classify_run<'a>(job: &'a Job, site: &Site) -> Option<RunClass<'a>> {
    if job.summary.is_some() || job.get_component_index().is_some() || !job.state.has_ended() {
        return None;
    }
    Some(RunClass {
        state: job.state,
        outcome: super::run::classify_outcome(job),
        caveats: &job.caveats,
        tasks: job.tasks,
        cpu_bound: job.used.cpu.map(|cpu| cpu.bound),
        memory: job.used.memory.map(|memory| (memory.peak.bound, memory.peak.source, memory.metric)),
        idle_gpu_count: predicates::count_idle_gpus(job, site),
        node_speed: site
            .nodes
            .iter()
            .any(|node| node.speed.is_some())
            .then(|| site.find_first_node_type(job)?.speed)
            .flatten(),
        flags: [
            job.get_array_index().is_some(),
            is_short_run(job, None, site),
            job.used.compute_busy_cores().is_some_and(predicates::is_one_core),
            predicates::compute_memory_fraction(job).is_some_and(|fraction| fraction >= memory::AT_LIMIT_FRACTION),
        ],
    })
}
