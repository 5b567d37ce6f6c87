//! Computes the advice for one step: its first attempt, its saving, and what a config must set.

use jobsize_core::{Bytes, Job, Resources, Seconds, State};
use jobsize_script::Pins;

use super::attempts::StepAttempts;
use super::progress::{AttemptStatus, StepProgress};
use super::schedule::{build_schedule, list_tier_sizes, select_tiers};
use super::sizer::{SizedRequest, StepSizer, add_job_overhead};
use super::{Overrides, StepAdvice, StepReasons, StepTraits, StepUsage, Task, WorkflowOptions, heap};
use crate::sizing::{Reason, get_input_bytes};

/// The first attempt of a step.
struct FirstAttempt {
    /// For a task like the largest seen.
    request: Resources,
    reasons: StepReasons,
    memory_tiers: Vec<(Bytes, Bytes)>,
    time_tiers: Vec<(Bytes, Seconds)>,
}

pub(super) fn advise_step(
    tasks: &mut [Task],
    progress: &StepProgress,
    traits: StepTraits,
    options: &WorkflowOptions,
) -> StepAdvice {
    let used = StepUsage {
        busy_cores: tasks.iter().filter_map(|task| task.job.used.compute_busy_cores()).reduce(f64::max),
        mem_bytes: tasks.iter().filter_map(|task| task.job.used.get_peak_memory()).max(),
        seconds: tasks.iter().filter_map(|task| task.job.used.elapsed).max(),
    };
    let hours: Vec<f64> = tasks.iter().map(|task| task.job.used.elapsed.unwrap_or_default().as_hours()).collect();
    add_job_overhead(tasks, &traits);
    let attempts = StepAttempts { tasks, statuses: &progress.attempts };
    let (name, current) = (&tasks[0].job.name, attempts.compute_max_request(|status| status.is_in_latest_run));
    let is_unfinished = progress.attempts.iter().any(AttemptStatus::is_outstanding)
        || progress.is_blocked_upstream
        || traits.has_unstarted_tasks;
    let is_incomplete = options.is_incomplete || is_unfinished && options.work_factor.is_none();
    let (pins, pin_reason) = choose_pins(&attempts, &current, &used);
    let template = &tasks[tasks.len() - 1].job;
    let mut sizer = StepSizer { options: WorkflowOptions { is_incomplete, ..*options }, template, current, pins };
    let mut first = size_first_attempt(&attempts, &sizer, |reason| match reason {
        Reason::IncompleteEvidence if is_unfinished => "the latest run did not finish this step".to_owned(),
        Reason::Pinned => pin_reason.to_owned(),
        reason => reason.to_string(),
    });

    let sum_hours = |get_amount: &dyn Fn(&Job) -> Option<f64>| -> Option<f64> {
        let completed = tasks.iter().zip(&hours).filter(|(task, _)| task.job.state == State::Completed);
        completed.filter_map(|(task, hours)| Some(get_amount(&task.job)? * hours)).reduce(|a, b| a + b)
    };
    let get_current_gib = |job: &Job| Some(job.requested.mem_bytes?.min(current.mem_bytes?).as_gib());
    let mut saved_gib_hours = sum_hours(&|job| Some(get_current_gib(job)? - first.get_memory(job)?.as_gib()));
    let may_retain_memory = first.request.mem_bytes <= current.mem_bytes;
    let completed = attempts.iter_first_attempts(|_| true).filter(|task| task.job.state == State::Completed);
    let follows_request = may_retain_memory && heap::follows_request(name, &traits, completed);
    // One amount for all tasks can reserve more than the workflow's own amount for each.
    let has_smaller_requests =
        may_retain_memory && saved_gib_hours < Some(0.0) && attempts.has_varying(|request| request.mem_bytes);
    if follows_request || has_smaller_requests {
        (first.request.mem_bytes, first.memory_tiers, saved_gib_hours) = (current.mem_bytes, Vec::new(), Some(0.0));
        first.reasons.memory = match follows_request {
            true => "the peak follows the request, as a Java heap does".to_owned(),
            false => "the workflow sets it for each task, and reserves less that way".to_owned(),
        };
        sizer.pins.memory |= has_smaller_requests;
    }
    let advised = first.request;
    StepAdvice {
        name: name.clone(),
        task_count: attempts.count_tasks(),
        attempt_count: tasks.len(),
        current,
        used,
        advised,
        reserved_gib_hours: sum_hours(&get_current_gib),
        saved_gib_hours,
        saved_core_hours: sum_hours(&|_| Some(f64::from(current.cpus?) - f64::from(advised.cpus?))),
        is_unfinished,
        follows_request,
        overrides: build_overrides(&first, &attempts.compute_max_request(|_| true), &sizer, &traits),
        reasons: first.reasons,
        traits,
    }
}

/// Returns the resources that one value in a config cannot safely replace, and the reason.
fn choose_pins(attempts: &StepAttempts, current: &Resources, used: &StepUsage) -> (Pins, &'static str) {
    let default_pins = Pins { gpus: true, ..Pins::default() };
    let cpu_pins = Pins { cpus: true, ..default_pins };
    if attempts.tasks.iter().any(|task| task.job.requested.nodes.max(task.job.tasks) > Some(1)) {
        (Pins { memory: true, ..cpu_pins }, "the step has several ranks or nodes")
    } else if attempts.has_varying(|request| request.cpus) {
        (cpu_pins, "the workflow sets them for each task")
    } else if current.mem_bytes.is_none() && used.mem_bytes.is_none() {
        (cpu_pins, "the memory is unknown, and may be a default for each CPU")
    } else {
        (default_pins, "")
    }
}

fn size_first_attempt(
    attempts: &StepAttempts,
    sizer: &StepSizer,
    format_reason: impl Fn(Reason) -> String,
) -> FirstAttempt {
    let (unkilled, with_kills) = attempts.select_evidence();
    let size_request = |input_bytes| {
        let mut sized = sizer.size_request(&unkilled, input_bytes);
        with_kills.iter().for_each(|jobs| sized.raise_to(sizer.size_request(jobs, input_bytes)));
        sized
    };
    let SizedRequest { cpus, memory, time } = size_request(None);
    let may_scale = !sizer.options.is_incomplete && sizer.options.work_factor.is_none();
    let tier_sizes = if may_scale { list_tier_sizes(attempts.tasks) } else { Vec::new() };
    let tiers: Vec<_> = tier_sizes.into_iter().map(|size| (size, size_request(Some(size)))).collect();
    let largest_input = attempts.tasks.iter().filter_map(|task| get_input_bytes(&task.job)).max().unwrap_or_default();
    FirstAttempt {
        request: Resources { cpus: cpus.0, mem_bytes: memory.0, seconds: time.0, ..sizer.current },
        memory_tiers: select_tiers(&tiers, largest_input, memory.0, |sized| sized.memory.0),
        time_tiers: select_tiers(&tiers, largest_input, time.0, |sized| sized.time.0),
        reasons: StepReasons {
            cpus: format_reason(cpus.1),
            memory: format_reason(memory.1),
            time: format_reason(time.1),
        },
    }
}

impl FirstAttempt {
    /// Returns the memory for a task with the input of `job`.
    fn get_memory(&self, job: &Job) -> Option<Bytes> {
        let tier = self.memory_tiers.iter().find(|(size, _)| Some(*size) >= get_input_bytes(job));
        tier.map(|tier| tier.1).or(self.request.mem_bytes)
    }
}

/// `original` is the largest first attempt of any run.
fn build_overrides(first: &FirstAttempt, original: &Resources, sizer: &StepSizer, traits: &StepTraits) -> Overrides {
    let (advised, current) = (first.request, sizer.current);
    // A current amount below an earlier run's may come from a config, which the new config replaces.
    let baseline = if sizer.options.is_incomplete { current } else { *original };
    let cpus = advised.cpus.filter(|_| !sizer.pins.cpus && [current.cpus, baseline.cpus] != [advised.cpus; 2]);
    let sets_memory = !sizer.pins.memory && [current.mem_bytes, baseline.mem_bytes] != [advised.mem_bytes; 2]
        || !first.memory_tiers.is_empty()
        || traits.has_memory_per_cpu && cpus.is_some();
    let sets_time = [current.seconds, baseline.seconds] != [advised.seconds; 2] || !first.time_tiers.is_empty();
    let escalate_memory =
        |limit| sizer.size_retry(Resources { mem_bytes: Some(limit), ..advised }, State::OutOfMemory).memory.0;
    let escalate_time = |limit| sizer.size_retry(Resources { seconds: Some(limit), ..advised }, State::Timeout).time.0;
    Overrides {
        cpus,
        memory: (advised.mem_bytes.filter(|_| sets_memory))
            .map(|amount| build_schedule(amount, original.mem_bytes, first.memory_tiers.clone(), escalate_memory)),
        time: (advised.seconds.filter(|_| sets_time))
            .map(|amount| build_schedule(amount, original.seconds, first.time_tiers.clone(), escalate_time)),
    }
}
