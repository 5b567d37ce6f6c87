//! Sizes each step of a Nextflow or Snakemake workflow from its tasks. docs/reference/workflows.md specifies the rules.
//!
//! This module selects the evidence. Every amount comes from [`crate::sizing::recommend_request`].

mod attempts;
mod findings;
mod heap;
mod job_name;
mod progress;
mod schedule;
mod sizer;
mod step;

use std::collections::{BTreeMap, BTreeSet};

use derive_more::Display;
pub use job_name::JobName;
use jobsize_core::{Bytes, Finding, Job, Resources, Seconds, Site, Text};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Engine {
    Nextflow,
    Snakemake,
}

/// One attempt of a task. `job.name` is the name of its step.
#[derive(Clone, Debug, Default)]
pub struct Task {
    pub job: Job,
    /// Distinguishes the tasks of a step: Nextflow's tag, or Snakemake's wildcard values.
    pub tag: Text,
    /// Identifies the run of the workflow. 0 if the source does not show it.
    pub run_index: u32,
    /// From 1.
    pub attempt: Option<u32>,
    /// The memory of the engine's own processes, which the limit covers and the measured peak does not.
    pub memory_overhead: Bytes,
}

/// What the records show about a step, other than its tasks' usage.
#[derive(Clone, Debug, Default)]
pub struct StepTraits {
    /// Whether a command is given most of the memory request as a heap or buffer. `None` if no command is known.
    pub has_derived_heap: Option<bool>,
    /// The largest `-Xmx` that does not follow the request.
    pub fixed_heap: Option<Bytes>,
    /// Whether the last run that planned tasks of this step started only some of them.
    pub has_unstarted_tasks: bool,
    /// The number of times that one job repeats a task's command, for a benchmark.
    pub repeat_count: u32,
    pub ignores_errors: bool,
    /// Whether the step sets Snakemake's `mem_mb_per_cpu`, which overrides `mem_mb`.
    pub has_memory_per_cpu: bool,
    /// Whether the step sets Snakemake's `cpus_per_task`, which overrides `threads`.
    pub has_cpus_per_task: bool,
    /// Whether the name comes from a job name, in which Nextflow replaces `:` by `_`, or from a benchmark's path.
    pub has_inferred_name: bool,
}

#[derive(Clone, Debug)]
pub struct Workflow {
    pub engine: Engine,
    pub tasks: Vec<Task>,
    pub traits: BTreeMap<Text, StepTraits>,
}

/// The fields have the meanings of those of [`crate::sizing::SizingInput`].
#[derive(Clone, Copy)]
pub struct WorkflowOptions<'a> {
    pub site: &'a Site,
    pub work_factor: Option<f64>,
    pub time_factor: Option<f64>,
    pub is_incomplete: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct WorkflowAdvice {
    pub engine: Engine,
    /// Largest saving first.
    pub steps: Vec<StepAdvice>,
    pub findings: Vec<Finding>,
}

#[derive(Clone, Debug, Serialize)]
pub struct StepAdvice {
    pub name: Text,
    #[serde(rename = "tasks")]
    pub task_count: usize,
    #[serde(rename = "attempts")]
    pub attempt_count: usize,
    /// The largest first attempt in the step's latest run.
    pub current: Resources,
    pub used: StepUsage,
    /// The first attempt of a task like the largest seen.
    pub advised: Resources,
    pub reasons: StepReasons,
    /// The GiB-hours that the completed tasks reserved at the current request.
    pub reserved_gib_hours: Option<f64>,
    /// Negative for a raise.
    pub saved_gib_hours: Option<f64>,
    pub saved_core_hours: Option<f64>,
    /// Whether the latest run left a task unfinished.
    #[serde(rename = "unfinished")]
    pub is_unfinished: bool,
    /// Whether the memory is retained because the peak follows the request.
    pub follows_request: bool,
    #[serde(skip)]
    pub overrides: Overrides,
    #[serde(skip)]
    pub traits: StepTraits,
}

/// Maxima over a step's attempts.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct StepUsage {
    pub busy_cores: Option<f64>,
    pub mem_bytes: Option<Bytes>,
    pub seconds: Option<Seconds>,
}

#[derive(Clone, Debug, Serialize)]
pub struct StepReasons {
    pub cpus: String,
    pub memory: String,
    pub time: String,
}

/// What a config sets for a step. `None` leaves the workflow's own value in force.
#[derive(Clone, Debug, Default)]
pub struct Overrides {
    pub cpus: Option<u32>,
    pub memory: Option<Schedule<Bytes>>,
    pub time: Option<Schedule<Seconds>>,
}

#[derive(Clone, Debug)]
pub struct Schedule<T> {
    /// The amount for each attempt, ascending. The last also applies to later attempts.
    pub attempts: Vec<T>,
    /// Input sizes, ascending, each with the first attempt's amount up to that size. Empty unless size predicts use.
    pub tiers: Vec<(Bytes, T)>,
}

/// Enough retries for the longest [`Schedule::attempts`].
pub const RETRY_COUNT: u32 = 3;

impl Overrides {
    pub fn is_empty(&self) -> bool {
        self.cpus.is_none() && self.memory.is_none() && self.time.is_none()
    }
}

pub fn advise_workflow(workflow: Workflow, options: &WorkflowOptions) -> WorkflowAdvice {
    let Workflow { engine, mut tasks, mut traits } = workflow;
    let step_names: FxHashSet<&Text> = tasks.iter().map(|task| &task.job.name).collect();
    let step_names: BTreeSet<Text> = step_names.into_iter().cloned().collect();
    let step_indices: FxHashMap<Text, usize> = step_names.into_iter().zip(0..).collect();
    // The key has the index of each task, so the large tasks are moved only once.
    tasks.sort_by_cached_key(|task| (step_indices[&task.job.name], task.job.submitted));
    let is_same_step = |a: &Task, b: &Task| a.job.name == b.job.name;
    let progress = progress::assess_steps(&tasks.chunk_by(is_same_step).collect::<Vec<_>>());
    let mut steps: Vec<StepAdvice> = (tasks.chunk_by_mut(is_same_step).zip(progress))
        .map(|(tasks, progress)| {
            let traits = traits.remove(&tasks[0].job.name).unwrap_or_default();
            step::advise_step(tasks, &progress, traits, options)
        })
        .collect();
    extend_retries(&mut steps, |step| {
        step.overrides.memory.as_mut().map(|schedule| (schedule, step.current.mem_bytes))
    });
    extend_retries(&mut steps, |step| step.overrides.time.as_mut().map(|schedule| (schedule, step.current.seconds)));
    let get_rank = |step: &StepAdvice| {
        let memory = step.used.mem_bytes.map(Bytes::as_gib);
        [step.saved_gib_hours, step.saved_core_hours, memory].map(Option::unwrap_or_default)
    };
    steps.sort_by(|a, b| get_rank(b).partial_cmp(&get_rank(a)).unwrap_or(std::cmp::Ordering::Equal));
    WorkflowAdvice { engine, findings: findings::collect_findings(engine, &steps), steps }
}

/// Adds a last retry to each step whose original request is unknown: the largest first attempt of any step.
/// `select` returns a step's schedule and its current request.
fn extend_retries<T: Ord + Copy>(
    steps: &mut [StepAdvice],
    select: impl Fn(&mut StepAdvice) -> Option<(&mut Schedule<T>, Option<T>)>,
) {
    let largest = steps.iter_mut().filter_map(&select).map(|(schedule, _)| schedule.attempts[0]).max();
    for (schedule, _) in steps.iter_mut().filter_map(&select).filter(|(_, current)| current.is_none()) {
        schedule.attempts.extend(largest.filter(|largest| Some(largest) > schedule.attempts.last()));
    }
}
