//! Computes the next request from a request and its runs. docs/reference/advise.md specifies the rules.
//!
//! An incorrect reduction kills a job, so the current value is retained whenever the data is inconclusive.

mod advice;
mod arrays;
mod bounds;
mod constraints;
mod cpu_time;
mod cpus;
mod evidence;
mod headroom;
mod lines;
mod measurements;
mod memory;
mod model;
mod nodes_gpus;
mod notes;
mod projection;
mod reason;
mod run;
mod scale;
mod task_distribution;
mod time;
mod trial;
mod variants;
mod window;

pub use advice::{
    Action, Advice, AdviceLine, Decision, Recommendation, RunClassification, RunRole, Saving, SizedResource,
};
use bounds::SiteBounds;
use constraints::ScriptConstraints;
use evidence::Evidence;
pub(crate) use evidence::{KILL_OVERRIDE_RUN_COUNT, is_short_run};
use jobsize_core::{Bytes, Request, RequestPart, Site, State};
use jobsize_model::Risk;
use jobsize_script::program::ProgramTraits;
use jobsize_script::{EditError, Pins, Script};
pub use model::Estimators;
pub(crate) use nodes_gpus::scale_to_nodes;
pub use reason::{Headroom, PeakScope, Qualifier, Reason};
pub(crate) use run::get_input_bytes;
pub use run::{Candidate, RunMatch, to_model_run};
pub use scale::ScaleCause;
pub use trial::{Trial, size_from_trial};
pub use variants::MIN_AGREEING_RUN_COUNT;
pub use window::{OmittedRun, RunWindow};

use crate::diagnose::predicates;

/// All inputs to [`compute_advice`].
#[derive(Clone, Copy)]
pub struct SizingInput<'a> {
    pub request: &'a Request,
    /// The source of `request`. Its body sets lower bounds, and its comments pin directives.
    pub script: Option<&'a Script>,
    pub runs: &'a [Candidate<'a>],
    pub site: &'a Site,
    /// Ratio of the next run's workload to that of `runs`.
    pub work_factor: Option<f64>,
    /// Ratio of the next run's duration to that of `runs`, at the same size.
    pub time_factor: Option<f64>,
    pub input_bytes: Option<Bytes>,
    /// What the script's programs do with their allocation. Without it, only the script's own text is analyzed.
    pub programs: Option<&'a ProgramTraits>,
    /// A state that is the job's normal end, besides any that `script` declares.
    pub expected_state: Option<State>,
    /// Whether the advice applies to one submission, rather than to every later use of the script.
    pub is_for_one_submission: bool,
    pub risk: Risk,
    /// Unix seconds.
    pub now: i64,
    /// Whether a thread count in the script's body may change along with the CPUs.
    pub may_edit_body: bool,
    /// Resources pinned by the caller, in addition to those pinned in `script`.
    pub pins: Pins,
    pub study_result: Option<&'a StudyResult>,
    /// Whether a source of runs could not be read in full, so that a larger run may be missing.
    pub is_incomplete: bool,
    /// Further runs of the same kind as `runs`, which a [`RunWindow`] reduced to a few numbers.
    pub omitted: &'a [OmittedRun],
    /// Trained on the user's history. Without them, the sizer trains its own on `runs`.
    pub estimators: Option<&'a Estimators>,
}

/// A study's recommendation for one resource count of the script.
pub struct StudyResult {
    pub resource: SizedResource,
    /// The script's request at the recommended point, with the corresponding time limit.
    pub request: Request,
    pub reason: String,
}

impl<'a> SizingInput<'a> {
    pub fn new(request: &'a Request, runs: &'a [Candidate<'a>], site: &'a Site) -> Self {
        let (script, work_factor, input_bytes, study_result) = (None, None, None, None);
        Self {
            request,
            script,
            runs,
            site,
            work_factor,
            time_factor: None,
            input_bytes,
            programs: None,
            expected_state: None,
            is_for_one_submission: false,
            risk: Risk::default(),
            now: 0,
            may_edit_body: false,
            pins: Pins::default(),
            study_result,
            is_incomplete: false,
            omitted: &[],
            estimators: None,
        }
    }

    pub fn for_script(script: &'a Script, runs: &'a [Candidate<'a>], site: &'a Site) -> Self {
        Self { script: Some(script), may_edit_body: true, ..Self::new(&script.request, runs, site) }
    }

    /// Returns whether the user has stated how the next run's work relates to that of the runs.
    fn is_work_confirmed(&self) -> bool {
        self.work_factor.or(self.time_factor).is_some()
    }

    fn get_expected_state(&self) -> Option<State> {
        self.expected_state.or_else(|| self.script?.find_expected_state())
    }
}

/// The state that the rules read while sizing one part of the request.
struct SizingContext<'a> {
    input: &'a SizingInput<'a>,
    part_index: usize,
    evidence: Evidence<'a>,
    constraints: &'a ScriptConstraints<'a>,
    bounds: &'a SiteBounds<'a>,
}

/// Returns the next request for `input`. Every amount that jobsize advises comes from here.
pub fn recommend_request(input: &SizingInput) -> Recommendation {
    evaluate(input, |_, recommendation| recommendation)
}

/// Returns what [`recommend_request`] does, with the evidence and findings that people read beside it.
pub fn compute_advice(input: &SizingInput) -> Advice {
    evaluate(input, |context, recommendation| {
        let interpreted = input.site.normalize_request(&recommendation.request);
        Advice {
            current: context.input.request.compute_totals(),
            advised: interpreted.compute_totals(),
            runs: context.evidence.list_classifications(),
            saving: notes::compute_saving(context, &interpreted),
            findings: notes::collect_findings(context, &interpreted),
            has_study: input.study_result.is_some(),
            lines: lines::build_lines(context, &interpreted, &recommendation.decisions),
            request: recommendation.request,
        }
    })
}

/// Classifies the runs, sizes the request, and passes both to `conclude`.
fn evaluate<T>(written: &SizingInput, conclude: impl FnOnce(&SizingContext, Recommendation) -> T) -> T {
    // At some sites a node property requests a GPU. It is sized as a GPU and written back as a property.
    let meant = written.site.normalize_request(written.request);
    let own_traits = written.script.filter(|_| written.programs.is_none()).map(ProgramTraits::from_script);
    let input = &SizingInput { request: &meant, programs: written.programs.or(own_traits.as_ref()), ..*written };
    let is_own_run = |run: &&Candidate| !matches!(run.run_match, RunMatch::Unrelated | RunMatch::Sibling);
    let has_own_run = input.runs.iter().any(|run| is_own_run(&run) && run.job.state.has_ended());
    let related = input.runs.iter().filter(|run| is_own_run(run) || run.run_match == RunMatch::Sibling && !has_own_run);
    let mut runs = run::sort_and_merge_attempts(related.map(|run| Candidate::new(&run.job, run.run_match)));
    let asked = input.request.compute_totals();
    runs.iter_mut().for_each(|run| run.fill_missing_limits(&asked));
    if input
        .script
        .is_some_and(|script| script.get_directive("mincpus").or(script.get_directive("cpus-per-gpu")).is_some())
    {
        runs.iter_mut().for_each(Candidate::use_allocated_cpu_count);
    }
    measurements::adjust_measurements(input, &mut runs);
    let evidence = Evidence::from_candidates(input, &runs);
    let (constraints, bounds) = (ScriptConstraints::from_input(input, &evidence), SiteBounds::from_input(input));
    let job_context = SizingContext { input, part_index: 0, evidence, constraints: &constraints, bounds: &bounds };
    let mut recommendation =
        match input.study_result.filter(|study_result| study_result.request.parts != written.request.parts) {
            Some(study_result) if !constraints.pins.has_any() && constraints.find_cpu_count_dependence().is_none() => {
                follow_study(input.request, study_result)
            }
            _ => size_request(&job_context),
        };
    for ((next, meant), written) in
        recommendation.request.parts.iter_mut().zip(&meant.parts).zip(&written.request.parts)
    {
        if meant.gpus != written.gpus {
            next.gpus = written.gpus;
        }
    }
    conclude(&job_context, recommendation)
}

/// A study moves its own count, and the rest follows from it.
fn follow_study(current: &Request, study_result: &StudyResult) -> Recommendation {
    let get_reason = |resource| match resource == study_result.resource {
        true => Reason::StudyResult(study_result.reason.clone()),
        false => Reason::SameAsTrial,
    };
    let mut decisions = vec![Decision::for_time(current.walltime, study_result.request.walltime, Reason::SameAsTrial)];
    for (index, (old, next)) in current.parts.iter().zip(&study_result.request.parts).enumerate() {
        decisions.extend(Decision::for_part(index, old, next, SizedResource::PER_PART.map(get_reason)));
    }
    Recommendation { request: study_result.request.clone(), decisions }
}

fn size_request(job_context: &SizingContext) -> Recommendation {
    let mut request = job_context.input.request.clone();
    let mut decisions = Vec::with_capacity(5);
    for (part_index, part) in request.parts.iter_mut().enumerate() {
        let own = job_context.select_part(part_index);
        let context = own.as_ref().unwrap_or(job_context);
        let nodes = nodes_gpus::choose_nodes(context);
        if let Some(count) = nodes.new_value {
            *part = nodes_gpus::scale_to_nodes(part, count);
        }
        let gpus = nodes_gpus::choose_gpus(context);
        part.gpus = gpus.new_value.unwrap_or(part.gpus);
        // Memory can set a lower bound on the CPU count, so it is sized before the CPUs and again for the final count.
        let compute_memory = || {
            let min_cpu_part = RequestPart { cpus: part.tasks, ..part.clone() };
            RequestPart {
                memory: memory::choose_memory(context, &min_cpu_part).new_value.or(part.memory),
                ..min_cpu_part
            }
            .compute_total_memory()
        };
        let cpus = cpus::choose_cpus(context, part, compute_memory);
        part.cpus = cpus.new_value.unwrap_or(part.cpus);
        let mut memory = memory::choose_memory(context, part);
        part.memory = memory.new_value.or(part.memory);
        if let Some((tasks, layout)) =
            task_distribution::choose_tasks_per_node(context, part).zip(request.layouts.get_mut(part_index))
        {
            layout.tasks_per_node = tasks;
            memory.reason = memory.reason.qualify(Qualifier::TasksPerNode(tasks));
        }
        decisions.extend(Decision::for_part(
            part_index,
            context.get_part(),
            part,
            [nodes.reason, gpus.reason, cpus.reason, memory.reason],
        ));
    }
    let time = time::choose_time_limit(job_context, &request);
    request.walltime = time.new_value.or(request.walltime);
    decisions.push(Decision::for_time(job_context.input.request.walltime, request.walltime, time.reason));
    if let Some((limit, reason)) = cpu_time::raise_cpu_time_limit(job_context) {
        request.cpu_time = Some(limit);
        decisions.push(Decision { resource: SizedResource::Time, part: 0, action: Action::Raise, reason });
    }
    Recommendation { request, decisions }
}

/// Returns `script` with the request from `advice`, and with any thread count that tracks the CPU count updated.
pub fn apply_advice(script: &Script, advice: &Advice) -> Result<Script, EditError> {
    let edited = script.edit(&advice.request)?;
    let get_cpus_per_task = |request: &Request| request.parts.first().map_or(1, RequestPart::get_cpus_per_task);
    let (before, after) = (get_cpus_per_task(&script.request), get_cpus_per_task(&advice.request));
    Ok(if after < before { edited.with_threads(before, after).ok() } else { None }.unwrap_or(edited))
}

impl SizingContext<'_> {
    /// Returns `None` where `self` serves as it is: for the first part of a job with no components.
    fn select_part(&self, part_index: usize) -> Option<Self> {
        let differs = part_index > 0 || self.evidence.runs.iter().any(|run| run.job.get_component_index().is_some());
        differs.then(|| Self { part_index, evidence: self.evidence.select_part(part_index), ..*self })
    }

    fn get_part(&self) -> &RequestPart {
        &self.input.request.parts[self.part_index]
    }

    /// Returns whether the request has several PBS chunk types whose usage is recorded only in aggregate.
    fn has_aggregate_usage(&self) -> bool {
        self.input.request.parts.len() > 1
            && self.evidence.runs.iter().all(|run| run.job.get_component_index().is_none())
    }

    fn allocates_whole_nodes(&self) -> bool {
        self.input.request.exclusive
            || self
                .evidence
                .iter_finished()
                .next_back()
                .is_some_and(|run| predicates::allocates_whole_nodes(run.job, self.input.site))
    }

    /// Returns whether a run used unrequested CPUs that were allocated with its memory or node, as they will be again.
    fn uses_unrequested_cpus(&self) -> bool {
        let specified_cpus = self.get_part().cpus;
        self.evidence.iter_finished().any(|run| {
            // A summary has only the allocated count, which many sites raise to a GPU's share.
            run.job
                .specified_cpus
                .map_or(self.get_part().gpus > 0 && run.job.dialect == jobsize_core::Dialect::Slurm, |cpus| {
                    cpus == specified_cpus
                })
                && run.job.requested.cpus.is_some_and(|allocated| {
                    allocated > specified_cpus && allocated != specified_cpus.saturating_mul(2)
                })
                && run
                    .job
                    .used
                    .compute_busy_cores()
                    .is_some_and(|busy_cores| headroom::size_cpus(busy_cores, 0) > specified_cpus)
        })
    }

    /// Returns the reason why the measurements may omit the script's workload, if any.
    fn explain_untracked_work(&self) -> Option<Reason> {
        let program = self.constraints.untracked_launcher?;
        let has_idle_run = self
            .evidence
            .iter_finished()
            .any(|run| run.job.used.compute_busy_cores().is_none_or(|busy_cores| busy_cores < MAX_IDLE_BUSY_CORES));
        has_idle_run.then(|| Reason::UntrackedLauncher(program.to_owned()))
    }

    fn is_array(&self) -> bool {
        self.input.request.array.is_some() || self.evidence.runs.iter().any(|run| run.job.get_array_index().is_some())
    }

    fn get_cpu_step(&self, part: &RequestPart) -> u32 {
        let step = self.input.script.map_or(part.tasks, |script| script.get_cpu_step(self.part_index));
        if part.cpus.is_multiple_of(step) { step } else { part.tasks }.max(1)
    }

    /// Returns the study's reason for retaining the count of `resource`, if a study covers it.
    fn get_study_reason(&self, resource: SizedResource) -> Option<Reason> {
        self.input
            .study_result
            .filter(|study_result| study_result.resource == resource)
            .map(|study_result| Reason::StudyResult(study_result.reason.clone()))
    }

    fn explain_missing_evidence(&self) -> Reason {
        match self.evidence.runs.iter().find(|run| run.role == RunRole::Similar || run.ran_other_work) {
            Some(_) => Reason::NoRunOfThisWork,
            None => Reason::NoRuns,
        }
    }
}

/// A run with fewer busy cores than this counts as idle.
const MAX_IDLE_BUSY_CORES: f64 = 0.25;

/// Returns the maximum of `target` and `lower_bounds`, with its reason.
fn apply_lower_bounds<T: Ord>(
    target: (T, Reason),
    lower_bounds: impl IntoIterator<Item = Option<(T, Reason)>>,
) -> (T, Reason) {
    lower_bounds
        .into_iter()
        .flatten()
        .fold(target, |max, lower_bound| if lower_bound.0 > max.0 { lower_bound } else { max })
}
