//! Classifies each run by the role that it may have in sizing.

use std::borrow::Cow;

use jobsize_core::job::Caveat;
use jobsize_core::site::GpuModel;
use jobsize_core::text::format_count;
use jobsize_core::work::{WorkField, compute_input_ratio};
use jobsize_core::{Dialect, Job, RequestPart, Seconds, Site, State};
use rustc_hash::FxHashSet;

use super::SizingInput;
use super::advice::{RunClassification, RunRole};
use super::bounds::get_min_polled_duration;
use super::reason::Reason;
use super::run::{Candidate, RunMatch, get_input_bytes};
use super::scale::{Scale, ScaleCause};
use super::variants::{self, describe_difference};
use super::window::OmittedRun;
use crate::diagnose::predicates::{self, exceeded_cpu_time_limit, exceeded_memory_limit, exceeded_time_limit};

/// A run this many times shorter than the median may have resumed from a checkpoint or crashed silently.
const SHORT_OUTLIER_RATIO: u32 = 5;
/// A run that ends within three polls, with a time limit over this multiple of its duration, is indistinguishable from
/// a crash.
const SHORT_RUN_LIMIT_RATIO: u32 = 100;
/// A run of a known workload with a clean exit status is excluded only if it is shorter than this.
const MIN_TRUSTED_DURATION: Seconds = Seconds(15);
/// If this many submissions finished, and all were short, the work is short.
const MIN_SHORT_SUBMISSION_COUNT: usize = 10;
/// A kill is ignored once this many later submissions have completed within the same limit.
pub const KILL_OVERRIDE_RUN_COUNT: usize = 3;

#[derive(Clone)]
pub(super) struct ClassifiedRun<'a> {
    pub job: &'a Job,
    pub role: RunRole,
    /// Whether the run had the script's current workload.
    pub is_same_workload: bool,
    pub run_match: RunMatch,
    pub scale: Scale,
    /// Whether it would be representative, but for doing other work.
    pub is_finished_variant: bool,
    /// Whether its commands, arguments or variables are known to differ.
    pub ran_other_work: bool,
    /// Whether it finished this work, but in far less time than the others.
    is_far_shorter: bool,
    pub reason: Cow<'static, str>,
}

/// The classified runs of a request, oldest first.
pub(super) struct Evidence<'a> {
    pub runs: Vec<ClassifiedRun<'a>>,
    /// Why nothing may be reduced, whatever the runs used.
    blocker: Option<Reason>,
    omitted: &'a [OmittedRun],
    /// A run that is shorter than this is excluded.
    min_elapsed: Seconds,
}

impl<'a> Evidence<'a> {
    pub fn from_candidates(input: &SizingInput<'a>, candidates: &'a [Candidate]) -> Self {
        let run_count = candidates.len() + input.omitted.len();
        let is_always_short = is_always_short(input, candidates);
        let mut runs: Vec<_> =
            candidates.iter().map(|run| classify_run(input, run, run_count, is_always_short)).collect();
        variants::promote_variants(input, &mut runs);
        variants::retain_earlier_usage(&mut runs, input.programs.is_some_and(|programs| programs.may_resume));
        let array_blocker = variants::check_array_coverage(input, &mut runs);
        // Omitted runs have the same match as the others.
        let is_same_work = candidates.first().is_some_and(|run| run.run_match == RunMatch::Named);
        let omitted = if is_same_work { input.omitted } else { &[] };
        let min_elapsed = exclude_short_outliers(&mut runs, omitted);
        let blocker = input.is_incomplete.then_some(Reason::IncompleteEvidence).or(array_blocker);
        Self { runs, blocker, omitted, min_elapsed }
    }

    /// Returns the omitted runs that would be among `finished`.
    pub fn list_omitted(&self) -> impl Iterator<Item = &'a OmittedRun> + Clone + use<'a> {
        let min_elapsed = self.min_elapsed;
        self.omitted.iter().filter(move |run| run.is_finished() && run.get_elapsed() >= min_elapsed)
    }

    /// Returns `finished` and the runs that were only too short. No count may fall below what any of them used.
    pub fn list_completed(&self) -> impl Iterator<Item = &ClassifiedRun<'a>> + Clone {
        self.runs.iter().filter(|run| run.role == RunRole::Representative || run.is_far_shorter)
    }

    /// Returns the runs that measured component `part_index` of a heterogeneous job.
    pub fn select_part(&self, part_index: usize) -> Self {
        let is_part_run =
            |run: &&ClassifiedRun| run.job.get_component_index().is_none_or(|component| component == part_index);
        Self { runs: self.runs.iter().filter(is_part_run).cloned().collect(), blocker: self.blocker.clone(), ..*self }
    }

    pub fn iter_by_role(&self, role: RunRole) -> impl DoubleEndedIterator<Item = &ClassifiedRun<'a>> + Clone {
        self.runs.iter().filter(move |run| run.role == role)
    }

    pub fn iter_finished(&self) -> impl DoubleEndedIterator<Item = &ClassifiedRun<'a>> + Clone {
        self.iter_by_role(RunRole::Representative)
    }

    /// Returns the runs of the current workload, in any state. The usage of each is a lower bound on the requirement.
    pub fn iter_same_workload(&self) -> impl DoubleEndedIterator<Item = &ClassifiedRun<'a>> + Clone {
        self.runs.iter().filter(|run| run.is_same_workload)
    }

    /// Returns the completed jobs that were submitted after `earlier`.
    pub fn iter_completed_after(&self, earlier: &Job) -> impl Iterator<Item = &'a Job> {
        let later = self.runs.iter().rev().take_while(move |run| run.job.get_number() != earlier.get_number());
        later
            .filter(|run| matches!(run.role, RunRole::Representative | RunRole::Similar) || run.is_far_shorter)
            .map(|run| run.job)
    }

    /// Returns the run killed at the highest limit, and that limit, ignoring limits that later runs completed within.
    /// Any later runs clear the kill of a run that is only similar, which the estimator still weighs.
    pub fn find_max_limit_kill<T: Ord + Copy>(
        &self,
        is_killed: impl Fn(&ClassifiedRun) -> bool,
        get_limit: impl Fn(&Job) -> Option<T>,
    ) -> Option<(&ClassifiedRun<'a>, T)> {
        let mut kills: Vec<_> = self.iter_by_role(RunRole::Killed).filter(|run| is_killed(run)).collect();
        kills.sort_by_key(|run| get_limit(run.job));
        kills.dedup_by_key(|run| (run.job.get_number(), get_limit(run.job)));
        kills.into_iter().rev().filter_map(|run| Some((run, get_limit(run.job)?))).find(|(run, kill_limit)| {
            let completed_within_limit = self.iter_completed_after(run.job).filter(|job| {
                !run.is_same_workload || get_limit(job).is_some_and(|job_limit| job_limit <= *kill_limit)
            });
            count_submissions(completed_within_limit) < KILL_OVERRIDE_RUN_COUNT
        })
    }

    /// Returns the reason why no resource may be reduced yet, if any.
    pub fn find_reduction_blocker(&self) -> Option<Reason> {
        if self.blocker == Some(Reason::IncompleteEvidence) {
            return self.blocker.clone();
        }
        if let Some(kill) = self.iter_by_role(RunRole::Killed).next_back()
            && self.iter_completed_after(kill.job).next().is_none()
        {
            return Some(Reason::UnresolvedKill(kill.job.id.clone()));
        }
        let iter_active =
            || self.iter_same_workload().filter(|run| matches!(run.job.state, State::Pending | State::Running));
        let active_numbers: FxHashSet<&str> = iter_active().map(|run| run.job.get_number()).collect();
        let has_only_active_arrays = self.iter_finished().next().is_some()
            && self.iter_finished().all(|run| active_numbers.contains(run.job.get_number()));
        has_only_active_arrays.then_some(Reason::ArrayUnfinished).or_else(|| self.blocker.clone())
    }

    /// Returns the similar run with the largest input, if the next run's input is larger.
    pub fn find_extrapolated_run(&self) -> Option<&ClassifiedRun<'a>> {
        self.iter_by_role(RunRole::Similar)
            .max_by_key(|run| get_input_bytes(run.job))
            .filter(|run| run.scale.time > 1.0)
    }

    /// Returns the reason for keeping a request that only the scale read by `get_factor` justifies.
    pub fn explain_scale(&self, get_factor: fn(&Scale) -> f64) -> Option<Reason> {
        let scale = self.iter_finished().map(|run| run.scale).max_by(|a, b| get_factor(a).total_cmp(&get_factor(b)))?;
        Some(Reason::MayNeedAll(get_factor(&scale), scale.cause?)).filter(|_| get_factor(&scale) > 1.0)
    }

    pub fn list_classifications(&self) -> Vec<RunClassification> {
        self.runs
            .iter()
            .map(|run| RunClassification { id: run.job.id.clone(), role: run.role, reason: run.reason.to_string() })
            .collect()
    }
}

impl ClassifiedRun<'_> {
    /// Returns the elapsed time multiplied by its scale, as an upper bound for the next run.
    pub fn scale_elapsed(&self) -> Option<Seconds> {
        Some(self.job.used.elapsed?.times(self.scale.time))
    }

    /// Returns whether the memory peak is a measurement rather than a lower bound.
    pub fn has_reliable_peak(&self) -> bool {
        self.job.used.memory.is_some_and(|memory| memory.peak.get_reliable_value().is_some())
    }

    /// Returns whether this is component 0, which represents the run because all components of a heterogeneous job run
    /// concurrently.
    pub fn is_first_component(&self) -> bool {
        self.job.get_component_index().is_none_or(|component| component == 0)
    }
}

/// Counts the distinct submissions in `jobs`. An array or a heterogeneous job counts once.
pub(super) fn count_submissions<'a>(jobs: impl Iterator<Item = &'a Job>) -> usize {
    jobs.map(Job::get_number).collect::<FxHashSet<_>>().len()
}

fn classify_run<'a>(
    input: &SizingInput,
    run: &'a Candidate,
    candidate_count: usize,
    is_always_short: bool,
) -> ClassifiedRun<'a> {
    let job: &Job = &run.job;
    let input_ratio = compute_input_ratio(get_input_bytes(job), input.input_bytes);
    let run_match = match run.run_match {
        RunMatch::SameScript if input_ratio.is_some() => RunMatch::Variant(WorkField::InputSize),
        // Short runs alone justify no estimate, so their spread decides.
        RunMatch::Similar if is_always_short => RunMatch::Variant(WorkField::Parameters),
        run_match => run_match,
    };
    let is_user_confirmed = run_match == RunMatch::Named || input.is_work_confirmed() && run_match != RunMatch::Sibling;
    let is_same_workload = is_user_confirmed || run_match == RunMatch::SameScript;
    let is_too_short = !is_always_short && is_too_short(input, run, candidate_count);
    let mut is_finished_variant = false;
    let (role, reason): (_, Cow<'static, str>) = match run_match {
        RunMatch::Sibling if job.state.is_kill_at_limit() => {
            (RunRole::Similar, "another script with a like name".into())
        }
        _ if job.state == State::Timeout && predicates::find_gpu_hang(job).is_some() => {
            (RunRole::Excluded, "probably hung, so its timeout shows no need of more time".into())
        }
        _ if let Some(reason) = explain_kill(job) => (RunRole::Killed, reason.into()),
        _ if let Some(reason) = explain_unfinished(job) => (RunRole::Excluded, reason.into()),
        // The model can learn from a peak alone.
        _ if job.used.elapsed.is_none() && (is_user_confirmed || run_match != RunMatch::Similar) => {
            (RunRole::Excluded, "the record has no run time".into())
        }
        RunMatch::Changed(field) if !is_user_confirmed => (RunRole::Excluded, describe_difference(field).into()),
        _ if let Some(reason) = explain_layout_mismatch(input, job) => (RunRole::Excluded, reason.into()),
        _ if is_too_short && job.has_caveat(Caveat::StatusAssumed) => {
            (RunRole::Excluded, "over too soon to tell from a crash, with no exit status".into())
        }
        _ if is_too_short => (RunRole::Excluded, "over too soon to tell from a crash or a smoke test".into()),
        RunMatch::Named => (RunRole::Representative, "named by you".into()),
        RunMatch::SameScript => (RunRole::Representative, "ran this script".into()),
        _ if is_user_confirmed => (RunRole::Representative, "scaled by the factor that you gave".into()),
        RunMatch::Variant(field) => {
            is_finished_variant = true;
            (RunRole::Excluded, describe_difference(field).into())
        }
        RunMatch::Sibling => (RunRole::Similar, "another script with a like name".into()),
        _ => (RunRole::Similar, "nothing shows that it ran the same commands and arguments".into()),
    };
    let is_other_work = matches!(run_match, RunMatch::Changed(_) | RunMatch::Variant(_)) && !is_user_confirmed;
    let scale = match (input.work_factor, input_ratio.filter(|_| !is_other_work)) {
        (Some(factor), _) => Scale::from_work_factor(factor, ScaleCause::UserFactor),
        (None, Some(ratio)) => Scale::from_work_factor(ratio.max(1.0), ScaleCause::InputSize(ratio)),
        (None, None) => Scale::IDENTITY,
    };
    ClassifiedRun {
        job,
        role,
        is_same_workload,
        run_match,
        scale: scale.with_time_factor(input.time_factor.unwrap_or(1.0)),
        is_finished_variant,
        ran_other_work: is_other_work && role == RunRole::Excluded && job.state == State::Completed,
        is_far_shorter: false,
        reason,
    }
}

fn explain_kill(job: &Job) -> Option<&'static str> {
    Some(match job.state {
        _ if exceeded_time_limit(job) => "ran out of time",
        _ if exceeded_cpu_time_limit(job) => "ran out of CPU time",
        State::OutOfMemory if job.has_caveat(Caveat::AllocationFailed) => "its log says that memory ran out",
        State::OutOfMemory if job.has_caveat(Caveat::StatusAssumed) => {
            "reached its memory limit, and has no exit status to show that it finished"
        }
        State::OutOfMemory => "ran out of memory",
        _ if exceeded_memory_limit(job) => "crashed with its memory nearly full",
        _ => return None,
    })
}

/// Returns whether so many submissions of the script were short, and none was not, that the work itself must be.
fn is_always_short(input: &SizingInput, candidates: &[Candidate]) -> bool {
    let is_own_run = |run: &&Candidate| !matches!(run.run_match, RunMatch::Sibling | RunMatch::Changed(_));
    let ended = || candidates.iter().filter(is_own_run).map(|run| &*run.job).filter(|job| job.state.has_ended());
    let is_short_success = |job: &Job| {
        job.state == State::Completed
            && !job.has_caveat(Caveat::StatusAssumed)
            && is_short_run(job, input.request.walltime, input.site)
    };
    candidates.len() + input.omitted.len() >= MIN_SHORT_SUBMISSION_COUNT
        && ended().all(is_short_success)
        && input.omitted.iter().all(|run| run.is_short)
        && count_submissions(ended()) + input.omitted.len() >= MIN_SHORT_SUBMISSION_COUNT
}

fn explain_unfinished(job: &Job) -> Option<&'static str> {
    Some(match job.state {
        State::Completed if job.has_caveat(Caveat::EarlierAttemptsMissing) => {
            "was rerun, and the record has only its last leg"
        }
        State::Completed => return None,
        State::Pending => "has not started",
        State::Running => "still running",
        State::Cancelled => "cancelled",
        State::Failed if job.has_caveat(Caveat::GpuOutOfMemory) => "its log says that GPU memory ran out",
        State::Failed if job.has_caveat(Caveat::HiddenCrash) => "exited with 0, but its log shows a crash",
        State::Failed => "failed",
        State::Unknown => "the record does not say how it ended",
        _ => "stopped before it finished",
    })
}

/// Describes how the node, task or GPU layout of `job` differs from the request, if it does. These affect the
/// computation, so such a run is not comparable.
fn explain_layout_mismatch(input: &SizingInput, job: &Job) -> Option<String> {
    let parts: &[RequestPart] = match job.get_component_index() {
        Some(index) => input.request.parts.get(index..=index)?,
        None => &input.request.parts,
    };
    let run_gpu_model = job.used.gpus.iter().find_map(|gpu| gpu.model.as_deref()).unwrap_or(&job.gpu_type);
    let mut models = parts.iter().filter_map(|part| part.gpu_type.as_deref());
    if let Some(requested) = models
        .clone()
        .next()
        .filter(|_| models.all(|requested| GpuModel::are_different_models(requested, run_gpu_model)))
    {
        return Some(format!("ran on {run_gpu_model}, not the script's {requested}"));
    }
    let sum_parts = |get_count: fn(&RequestPart) -> Option<u32>| {
        parts.iter().try_fold(0u32, |sum, part| sum.checked_add(get_count(part)?))
    };
    let has_whole_nodes = input.request.exclusive || predicates::allocates_whole_nodes(job, input.site);
    // Accounting may not track GPUs, a step may use a subset of the tasks, and PBS may place several chunks on one
    // host.
    let gpus = job.requested.gpus.filter(|&gpus| gpus > 0 && !has_whole_nodes);
    // Idle GPUs did not affect the computation.
    let requested_gpus = sum_parts(|part| Some(part.gpus)).filter(|&requested| requested > 0);
    let gpus = gpus.filter(|&allocated| {
        requested_gpus.is_none_or(|requested| {
            !(allocated.saturating_sub(predicates::count_idle_gpus(job, input.site))..=allocated).contains(&requested)
        })
    });
    let nodes = match input.request.dialect {
        Dialect::Slurm | Dialect::Torque => job.requested.nodes,
        Dialect::Pbs => None,
    };
    let more_tasks = job.tasks.filter(|&tasks| sum_parts(|part| Some(part.cpus)).is_some_and(|cpus| tasks > cpus));
    let cpus = job.specified_cpus.or(job.requested.cpus);
    let fewer_tasks = cpus.filter(|&cpus| sum_parts(|part| Some(part.tasks)).is_some_and(|tasks| cpus < tasks));
    [
        (gpus, sum_parts(|part| Some(part.gpus)), "GPU"),
        (nodes, sum_parts(|part| part.nodes), "node"),
        (more_tasks.or(fewer_tasks.map(|cpus| job.tasks.unwrap_or(cpus))), sum_parts(|part| Some(part.tasks)), "task"),
    ]
    .into_iter()
    .find_map(|(actual, requested, noun)| {
        let (actual, requested) = (actual?, requested?);
        (actual != requested).then(|| format!("ran with {}, not the script's {requested}", format_count(actual, noun)))
    })
}

fn is_too_short(input: &SizingInput, run: &Candidate, candidate_count: usize) -> bool {
    let job = &run.job;
    let is_intentional =
        run.run_match == RunMatch::Named && (job.count_recorded_nodes().is_some() || candidate_count >= 3);
    let is_trusted = matches!(run.run_match, RunMatch::Named | RunMatch::SameScript | RunMatch::Variant(_))
        && !job.has_caveat(Caveat::StatusAssumed);
    !is_intentional
        && is_short_run(job, input.request.walltime, input.site)
        && (!is_trusted || job.used.elapsed < Some(MIN_TRUSTED_DURATION))
}

pub fn is_short_run(job: &Job, default_limit: Option<Seconds>, site: &Site) -> bool {
    let limit = job.requested.seconds.or(default_limit);
    let is_short =
        |(elapsed, limit)| elapsed < get_min_polled_duration(site) && elapsed * SHORT_RUN_LIMIT_RATIO < limit;
    job.used.elapsed.zip(limit).is_some_and(is_short)
}

/// Returns the elapsed time below which a run is excluded.
fn exclude_short_outliers(runs: &mut [ClassifiedRun], omitted: &[OmittedRun]) -> Seconds {
    // Runs of other work are expected to differ.
    let is_comparable = |run: &ClassifiedRun| run.role == RunRole::Representative && !run.is_finished_variant;
    let retained = runs.iter().filter(|run| is_comparable(run)).filter_map(ClassifiedRun::scale_elapsed);
    if retained.clone().nth(1).is_none() && omitted.is_empty() {
        return Seconds(0);
    }
    let mut times: Vec<Seconds> =
        retained.chain(omitted.iter().filter(|run| run.is_finished()).map(OmittedRun::get_elapsed)).collect();
    let middle = times.len() / 2;
    let median = if times.is_empty() { Seconds(0) } else { *times.select_nth_unstable(middle).1 };
    let min_elapsed = Seconds(median.0.div_ceil(SHORT_OUTLIER_RATIO.into()));
    for run in runs.iter_mut().filter(|run| is_comparable(run) && run.scale_elapsed() < Some(min_elapsed)) {
        (run.role, run.is_far_shorter) = (RunRole::Excluded, true);
        run.reason = "far shorter than the others, so it may have resumed or hidden a crash".into();
    }
    min_elapsed
}
