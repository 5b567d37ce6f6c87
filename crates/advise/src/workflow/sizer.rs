//! Presents a step's tasks to the sizer.

use jobsize_core::request::Array;
use jobsize_core::usage::CommandUsage;
use jobsize_core::work::WorkField;
use jobsize_core::{Bytes, Job, Request, Resources, Seconds, Site, State};
use jobsize_script::Pins;

use super::{StepTraits, Task, WorkflowOptions};
use crate::sizing::{Action, Candidate, Reason, RunMatch, SizedResource, SizingInput, recommend_request};
use crate::summary::infer_request;

/// A job also stages files and starts a container, and Nextflow stops a task this long before its limit.
const MIN_JOB_DURATION: Seconds = Seconds(30);

/// An amount, or `None` if it is unknown and stays so, with the sizer's reason.
pub(super) type SizedAmount<T> = (Option<T>, Reason);

pub(super) struct SizedRequest {
    pub cpus: SizedAmount<u32>,
    pub memory: SizedAmount<Bytes>,
    pub time: SizedAmount<Seconds>,
}

#[derive(Clone, Copy)]
pub(super) struct StepSizer<'a> {
    pub options: WorkflowOptions<'a>,
    /// Supplies the queue, GPUs and nodes.
    pub template: &'a Job,
    pub current: Resources,
    pub pins: Pins,
}

/// Converts the usage of each of `tasks` from that of its command to that of its job.
pub(super) fn add_job_overhead(tasks: &mut [Task], traits: &StepTraits) {
    for Task { job, memory_overhead, .. } in tasks.iter_mut() {
        if let Some(memory) = &mut job.used.memory {
            memory.peak.value = memory.peak.value + *memory_overhead;
            memory.max_per_node = memory.max_per_node + *memory_overhead;
        }
        if let Some(elapsed) = job.used.elapsed.as_mut().filter(|_| job.state == State::Completed) {
            let duration = (*elapsed * traits.repeat_count.max(1)).max(MIN_JOB_DURATION);
            // The number of busy cores stays as it was measured.
            let factor = duration.share_of(*elapsed).unwrap_or(1.0);
            job.used.cpu.iter_mut().for_each(|cpu| cpu.value = cpu.value.times(factor));
            *elapsed = duration;
        }
    }
    let last_completed = tasks.iter_mut().rfind(|task| task.job.state == State::Completed);
    if let Some((task, heap)) = last_completed.zip(traits.fixed_heap) {
        let java = CommandUsage { program: "java".into(), heap_bytes: Some(heap), ..CommandUsage::default() };
        task.job.used.commands.push(java);
    }
}

impl SizedRequest {
    /// Takes each amount of `other` that is larger.
    pub fn raise_to(&mut self, other: Self) {
        fn raise<T: Ord>(own: &mut SizedAmount<T>, other: SizedAmount<T>) {
            if other.0 > own.0 || own.1 == Reason::NoRuns && other.0 == own.0 {
                *own = other;
            }
        }
        raise(&mut self.cpus, other.cpus);
        raise(&mut self.memory, other.memory);
        raise(&mut self.time, other.time);
    }
}

impl StepSizer<'_> {
    /// Returns a request that covers all of `jobs` or, given `input_bytes`, a task whose input has that size.
    pub fn size_request(&self, jobs: &[&Job], input_bytes: Option<Bytes>) -> SizedRequest {
        let mut sized = self.call_sizer(self.options.site, jobs, input_bytes);
        // The sizer retains a site's sufficient default, but an unknown request may well be another amount.
        if (sized.memory.0.is_none() || sized.time.0.is_none()) && !self.options.site.nodes.is_empty() {
            let fallback = self.call_sizer(&Site::default(), jobs, input_bytes);
            sized.memory = if sized.memory.0.is_some() { sized.memory } else { fallback.memory };
            sized.time = if sized.time.0.is_some() { sized.time } else { fallback.time };
        }
        sized
    }

    /// Returns the request for the retry of a job that had `killed_request` and ended in `state`.
    pub fn size_retry(&self, killed_request: Resources, state: State) -> SizedRequest {
        let job = Job { state, requested: killed_request, ..Job::default() };
        let options = WorkflowOptions { work_factor: None, time_factor: None, ..self.options };
        Self { current: killed_request, options, ..*self }.call_sizer(options.site, &[&job], None)
    }

    fn call_sizer(&self, site: &Site, jobs: &[&Job], input_bytes: Option<Bytes>) -> SizedRequest {
        let Self { options, template, current, .. } = *self;
        // The sizer only lowers a CPU count, so an unknown one starts well above the busy cores.
        let cpus = current.cpus.unwrap_or_else(|| {
            let busy_cores = jobs.iter().filter_map(|job| job.used.compute_busy_cores()).fold(1.0, f64::max);
            (busy_cores.ceil() as u32).saturating_mul(2)
        });
        let job =
            Job { requested: Resources { cpus: Some(cpus), ..current }, specified_cpus: None, ..template.clone() };
        // As in an array, one request must cover every task, so the sizer excludes no outlier.
        let request = Request { array: Some(Array::default()), ..infer_request(&job, job.tasks.unwrap_or(1), site) };
        let run_match = input_bytes.map_or(RunMatch::Named, |_| RunMatch::Variant(WorkField::InputSize));
        let runs: Vec<Candidate> = jobs.iter().map(|job| Candidate::new(job, run_match)).collect();
        let recommendation = recommend_request(&SizingInput {
            work_factor: options.work_factor,
            time_factor: options.time_factor,
            is_incomplete: options.is_incomplete,
            input_bytes,
            pins: self.pins,
            ..SizingInput::new(&request, &runs, site)
        });
        let advised = recommendation.request.compute_totals();
        let get_decision = |resource| {
            let decision = recommendation.decisions.iter().find(|decision| decision.resource == resource);
            decision
                .map_or((true, Reason::NoRuns), |decision| (decision.action == Action::Keep, decision.reason.clone()))
        };
        fn select<T>((is_kept, reason): (bool, Reason), current: Option<T>, advised: Option<T>) -> SizedAmount<T> {
            (if is_kept { current } else { advised }, reason)
        }
        SizedRequest {
            cpus: select(get_decision(SizedResource::Cpus), current.cpus, advised.cpus),
            memory: select(get_decision(SizedResource::Memory), current.mem_bytes, advised.mem_bytes),
            time: select(get_decision(SizedResource::Time), current.seconds, advised.seconds),
        }
    }
}
