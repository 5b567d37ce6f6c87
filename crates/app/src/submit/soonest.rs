//! Estimates where a job would finish first. It submits nothing.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use jobsize_advise::sizing::{self, Advice, RunRole};
use jobsize_advise::summary::{StartOption, rank_options};
use jobsize_core::site::{Alternative, TimedRun};
use jobsize_core::{Dialect, Job, Request};
use jobsize_sched::probe::{DryRunResult, run_sbatch_test_only};
use jobsize_script::{Script, build_queue_args};

use super::SubmissionPlan;
use crate::Application;
use crate::evidence::{Evidence, Options, ScriptlessAdvice};
use crate::scripts::build_submission;
use crate::sites::live;

/// The most alternatives that are compared, each with one call of `sbatch --test-only`.
const MAX_OPTION_COUNT: usize = 12;
/// The newest runs from which the run time is estimated.
const MAX_RUN_COUNT: usize = 50;

pub struct Comparison {
    /// Soonest first.
    pub options: Vec<StartOption>,
    pub dialect: Dialect,
    /// The Unix time of the estimates.
    pub now: i64,
}

/// A job as it would be submitted.
struct Target<'a> {
    /// Parsed with `options`.
    script: &'a Script,
    options: &'a [String],
    request: &'a Request,
    jobs: Vec<&'a Job>,
    time_factor: f64,
}

/// Returns the newest of `jobs` that did the work on which `advice` rests.
fn select_timed_jobs<'a>(jobs: impl Iterator<Item = &'a Job>, advice: &Advice) -> Vec<&'a Job> {
    let representative = advice.runs.iter().rev().filter(|run| run.role == RunRole::Representative);
    let ids: Vec<_> = representative.take(MAX_RUN_COUNT).map(|run| &run.id).collect();
    jobs.filter(|job| ids.contains(&&job.id)).collect()
}

fn get_time_factor(options: &Options) -> f64 {
    options.work.unwrap_or(1.0) * options.time_factor.unwrap_or(1.0)
}

impl Application {
    /// Compares the ways to submit the script of `evidence` with `advice`, which `is_written` into it or not.
    pub fn compare_script_starts(
        &self,
        evidence: &Evidence,
        advice: &Advice,
        options: &Options,
        is_written: bool,
    ) -> Result<Comparison> {
        let (old, edited) = (&evidence.script, sizing::apply_advice(&evidence.script, advice).ok());
        let script = edited.as_ref().filter(|_| is_written).unwrap_or(old);
        let script = Script::parse_with_submission(script.bytes(), Some(old.dialect), build_submission(self, &[]));
        // No flag can lower a thread count in the script's body along with the CPUs.
        let get_counts =
            |script: &Script| Vec::from_iter(script.get_body().thread_counts.iter().map(|count| count.value));
        let fits_flags = !is_written && edited.is_some_and(|edited| get_counts(&edited) == get_counts(old));
        let advised =
            Request { queue: script.request.queue.clone(), qos: script.request.qos.clone(), ..advice.request.clone() };
        self.compare_starts(Target {
            script: &script,
            options: &[],
            request: if fits_flags { &advised } else { &script.request },
            jobs: select_timed_jobs(evidence.runs.iter().map(|run| &*run.job), advice),
            time_factor: get_time_factor(options),
        })
    }

    /// Like [`Self::compare_script_starts`], for jobs that have no script. Each option's flags state the whole request.
    pub fn compare_scriptless_starts(&self, result: &ScriptlessAdvice, options: &Options) -> Result<Comparison> {
        let request = &result.advice.request;
        let mut words: Vec<String> = result.flags.iter().flat_map(|flag| flag.split(' ')).map(str::to_owned).collect();
        words.extend(request.queue.iter().flat_map(|queue| build_queue_args(request.dialect, queue)));
        let script =
            Script::parse_with_submission("#!/bin/sh\n", Some(request.dialect), build_submission(self, &words));
        let mut comparison = self.compare_starts(Target {
            script: &script,
            options: &words,
            request: &script.request,
            jobs: select_timed_jobs(result.jobs.iter(), &result.advice),
            time_factor: get_time_factor(options),
        })?;
        for option in &mut comparison.options {
            let get_name = |flag: &str| flag.split('=').next().unwrap_or_default().to_owned();
            let is_retained = |flag: &&String| option.flags.iter().all(|new| get_name(new) != get_name(flag));
            option.flags = result.flags.iter().filter(is_retained).chain(&option.flags).cloned().collect();
        }
        Ok(comparison)
    }

    fn compare_starts(&self, Target { script, options, request, jobs, time_factor }: Target) -> Result<Comparison> {
        let dialect = self.require_scheduler()?.dialect();
        ensure!(script.dialect.is_same_family(dialect), "the job is not for this cluster's scheduler");
        let is_heterogeneous = dialect == Dialect::Slurm && request.parts.len() > 1;
        ensure!(
            !is_heterogeneous,
            "the components of a heterogeneous job have separate queues, which are not compared"
        );
        ensure!(
            script.get_directive("clusters").is_none(),
            "only this cluster's queues are known, not those of --clusters"
        );
        let probe_result = live::probe_and_cache_site(self)?;
        let site = live::resolve_probed_site(self, &probe_result)?;
        let runs: Vec<TimedRun> = jobs.iter().filter_map(|job| TimedRun::from_job(job, time_factor, &site)).collect();
        let statuses = probe_result.list_queue_statuses(request, self.get_user_name());
        let (nodes, now) = (live::attach_node_types(&probe_result, &site), self.get_unix_time());
        let (mut results, mut rejection) = (Vec::new(), None);
        let is_free =
            |alternative: &Alternative| site.compute_free_capacity(&alternative.request, &nodes).is_sufficient;
        let mut alternatives = site.list_alternatives(request, &statuses, &runs);
        // The request's own comes first, and then those that are likeliest to be chosen.
        alternatives[1..].sort_by_cached_key(|alternative| (!is_free(alternative), !alternative.drawbacks.is_empty()));
        for (index, alternative) in alternatives.iter().enumerate().take(MAX_OPTION_COUNT) {
            let Ok(mut arguments) = script.build_submit_args(&alternative.request) else { continue };
            if let Some(queue) =
                alternative.request.queue.as_ref().or(alternative.queue.as_ref().filter(|_| dialect == Dialect::Slurm))
                && alternative.request.queue == script.request.queue
            {
                arguments.extend(build_queue_args(dialect, queue));
            }
            let starts = match dialect {
                // Slurm may accept, and estimate, a job that its partition's limits will never let start.
                _ if !alternative.is_possible => None,
                Dialect::Slurm => {
                    match run_sbatch_test_only(script.bytes(), &[options, &arguments].concat(), Path::new("."))? {
                        DryRunResult::Accepted { start, .. } => start,
                        DryRunResult::Rejected { reason } => {
                            rejection.get_or_insert(reason);
                            continue;
                        }
                    }
                }
                Dialect::Pbs | Dialect::Torque => is_free(alternative).then_some(now),
            };
            results.push(StartOption::new(alternative, arguments, starts, now, index == 0));
        }
        if results.is_empty() {
            bail!("no queue takes the job: {}", rejection.as_deref().unwrap_or("`jobsize check` says why"));
        }
        rank_options(&mut results);
        Ok(Comparison { options: results, dialect, now })
    }
}

impl SubmissionPlan<'_> {
    /// Compares the ways to submit this job with `request`, which is its own or that of `advice`.
    pub fn compare_starts(&self, request: &Request, evidence: &Evidence, advice: &Advice) -> Result<Comparison> {
        let jobs = select_timed_jobs(evidence.runs.iter().map(|run| &*run.job), advice);
        self.app.compare_starts(Target {
            script: &self.script,
            options: &self.values.options,
            request,
            jobs,
            time_factor: 1.0,
        })
    }
}
