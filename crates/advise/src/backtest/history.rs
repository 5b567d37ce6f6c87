//! What `advise` would have found in one user's history, updated as the replay advances.

use std::borrow::Cow;

use jobsize_core::{Job, Request, Resources, Site, State};
use jobsize_model::{Risk, compute_name_stem};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::sizing::{
    Candidate, Estimators, KILL_OVERRIDE_RUN_COUNT, RunMatch, SizingInput, get_input_bytes, is_short_run,
    recommend_request,
};
use crate::summary::infer_request;
use crate::work::{MAX_COMPARED_SUBMISSION_COUNT, NextWork};

/// Bounds the cost of a job whose earlier runs keep failing.
const MAX_RECENT_RUN_COUNT: usize = 64;

#[derive(Default)]
pub struct UserHistory<'a> {
    estimators: Estimators,
    workloads: FxHashMap<Cow<'a, str>, Workload<'a>>,
}

/// The runs of one name stem that the sizer reads directly. The estimators know the others.
#[derive(Default)]
struct Workload<'a> {
    /// In order of submission, from the completed run that would clear any earlier kill.
    recent: Vec<&'a Job>,
    largest_input: Option<&'a Job>,
    /// Runs whose commands are known, which may therefore be the same work as a later job.
    identified: Vec<&'a Job>,
}

fn get_digest(job: &Job) -> Option<u64> {
    job.submission.as_ref()?.work_digest
}

impl<'a> UserHistory<'a> {
    pub fn start(&mut self, job: &Job) {
        self.estimators.start(job);
    }

    pub fn insert(&mut self, job: &'a Job, site: &Site) {
        self.estimators.learn(job, site);
        let Workload { recent, largest_input, identified } =
            self.workloads.entry(compute_name_stem(&job.name)).or_default();
        if get_digest(job).is_some() {
            identified.drain(..identified.len().saturating_sub(MAX_COMPARED_SUBMISSION_COUNT - 1));
            identified.push(job);
            return;
        }
        let is_finished = |job: &Job| job.state == State::Completed && !is_short_run(job, None, site);
        if is_finished(job) && get_input_bytes(job) > largest_input.and_then(get_input_bytes) {
            *largest_input = Some(job);
        }
        recent.insert(recent.partition_point(|other| other.submitted <= job.submitted), job);
        // Only kills and finished runs bear on a similar job. Of a submission's finished tasks, one is enough.
        let (mut finished, mut index) = (FxHashSet::default(), recent.len());
        while index > 0 {
            index -= 1;
            let run = recent[index];
            let is_needed = finished.len() < KILL_OVERRIDE_RUN_COUNT
                && recent.len() - index <= MAX_RECENT_RUN_COUNT
                && match is_finished(run) {
                    true => finished.insert(run.get_number()),
                    false => index + 1 == recent.len() || crate::diagnose::predicates::exceeded_limit(run),
                };
            if !is_needed {
                recent.remove(index);
            }
        }
    }

    pub fn recommend_request(&self, job: &Job, site: &Site, risk: Risk) -> Resources {
        let mut runs = Vec::new();
        if let Some(workload) = self.workloads.get(&*compute_name_stem(&job.name)) {
            let largest_input =
                workload.largest_input.filter(|run| !workload.recent.iter().any(|other| std::ptr::eq(*other, *run)));
            runs.extend(largest_input.iter().chain(&workload.recent).map(|run| Candidate::new(run, RunMatch::Similar)));
            if !workload.identified.is_empty() {
                let matches = NextWork::from_job(job).compare_runs(&workload.identified).run_matches;
                runs.extend(
                    workload.identified.iter().zip(matches).map(|(run, run_match)| Candidate::new(run, run_match)),
                );
            }
        }
        let request = Request { name: Some(job.name.clone()), ..infer_request(job, job.tasks.unwrap_or(1), site) };
        let (estimators, now) = (Some(&self.estimators), job.submitted.or(job.started).unwrap_or(0));
        let input = SizingInput {
            is_for_one_submission: true,
            estimators,
            now,
            risk,
            input_bytes: get_input_bytes(job),
            ..SizingInput::new(&request, &runs, site)
        };
        let (current, next) = (request.compute_totals(), recommend_request(&input).request.compute_totals());
        // The implied request is rounded, so an amount that stays is the job's own.
        Resources {
            mem_bytes: if next.mem_bytes == current.mem_bytes { job.requested.mem_bytes } else { next.mem_bytes },
            ..next
        }
    }
}
