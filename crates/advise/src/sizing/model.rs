//! Sizes from runs that are only similar, and decides which outliers among many runs a request may exclude.

use jobsize_core::{Job, JobId, State, Text};
use jobsize_model::{Estimator, MatchLevel, Resource, Run, Submission};

use super::advice::RunRole;
use super::evidence::{ClassifiedRun, count_submissions, is_short_run};
use super::reason::{Qualifier, Reason};
use super::run::{RunMatch, to_model_run, to_model_submission};
use super::{MIN_AGREEING_RUN_COUNT, SizingContext, SizingInput};

/// Excluding outliers is a risk, which is taken only if the need falls below this fraction.
const MAX_COVERED_FRACTION: f64 = 0.5;

/// The estimators for one user. A caller that sizes many jobs in time order trains them incrementally.
pub struct Estimators {
    memory: Estimator,
    walltime: Estimator,
    /// The runs that count towards sizing a script from other jobs.
    run_count: usize,
}

impl Default for Estimators {
    fn default() -> Self {
        Self { memory: Estimator::new(Resource::Memory), walltime: Estimator::new(Resource::Walltime), run_count: 0 }
    }
}

impl Estimators {
    /// Adds `job`. Jobs must come in the order in which they ended.
    pub fn learn(&mut self, job: &Job, site: &jobsize_core::Site) {
        if let Some((submission, started)) = to_active_job(job) {
            self.iter_mut().for_each(|estimator| estimator.remove_active_job(&submission, started));
        }
        if let Some(run) = to_training_run(job) {
            self.iter_mut().for_each(|estimator| estimator.add_run(0, &run));
            self.run_count += usize::from(!is_short_success(job, site));
        }
    }

    /// Notes that `job` is running, until [`Self::learn`] adds it.
    pub fn start(&mut self, job: &Job) {
        if let Some((submission, started)) = to_active_job(job) {
            self.iter_mut().for_each(|estimator| estimator.add_active_job(&submission, started));
        }
    }

    fn iter_mut(&mut self) -> impl Iterator<Item = &mut Estimator> {
        [&mut self.memory, &mut self.walltime].into_iter()
    }
}

/// Returns the submission of `job` and its start time.
fn to_active_job(job: &Job) -> Option<(Submission<'_>, i64)> {
    Some((Submission { user: "", ..to_model_submission(job) }, job.started?))
}

/// Returns whether `job` completed too soon to be told from a crash. It shapes an estimate, but cannot justify one.
fn is_short_success(job: &Job, site: &jobsize_core::Site) -> bool {
    job.state == State::Completed && is_short_run(job, None, site)
}

fn to_training_run(job: &Job) -> Option<Run<'_>> {
    let run = to_model_run(job)?;
    Some(Run { job: Submission { user: "", ..run.job }, ..run })
}

/// Returns a whole-job amount from runs that share the job's name or shape.
pub(super) fn estimate_from_similar_runs(context: &SizingContext, resource: Resource) -> Option<(u64, Reason)> {
    let SizingContext { input, evidence, bounds, .. } = context;
    let latest_name = evidence.iter_by_role(RunRole::Similar).next_back().map(|run| run.job);
    // If the script's own runs cannot reduce the request, the user's other jobs must not reduce it either.
    if latest_name.is_none() && !evidence.runs.is_empty() {
        return None;
    }
    let next = Submission {
        user: "",
        name: input.request.name.as_ref().or(latest_name.map(|job| &job.name)).map_or("", Text::as_str),
        submitted: input.now,
        cpus: input.request.compute_totals().cpus.map(u64::from),
        mem_bytes: bounds.granted.mem_bytes.map(|bytes| bytes.0),
        seconds: bounds.granted.seconds.map(|seconds| seconds.0),
        input_bytes: input.input_bytes.map(|bytes| bytes.0),
    };
    // For a script with no runs, other jobs are used only if there are at least 1 / risk of them.
    let has_enough = |run_count: usize| latest_name.is_some() || run_count as f64 * input.risk.as_fraction() >= 1.0;
    // An unrelated job can match this name only if the script's own runs were excluded.
    let is_usable = |estimator: &Estimator| latest_name.is_some() || !estimator.knows_name(&next);
    if let Some(Estimators { memory, walltime, run_count }) = input.estimators {
        let estimator = if resource == Resource::Memory { memory } else { walltime };
        let amount = (has_enough(*run_count) && is_usable(estimator))
            .then(|| estimator.estimate_amount(&next, input.risk))??;
        return Some((amount, Reason::EstimatedByCaller));
    }
    let runs = list_training_runs(context, latest_name);
    let mut estimator = Estimator::new(resource);
    runs.iter().enumerate().for_each(|(run_index, (_, run))| estimator.add_run(run_index, run));
    let running = input.runs.iter().filter(|run| run.job.state == State::Running);
    for (submission, started) in running.filter_map(|run| to_active_job(&run.job)) {
        estimator.add_active_job(&submission, started);
    }
    let run_count = runs.iter().filter(|(job, _)| job.is_some_and(|job| !is_short_success(job, input.site))).count();
    let estimate = (has_enough(run_count) && is_usable(&estimator))
        .then(|| estimator.estimate_with_evidence(&next, input.risk))??;
    let killed_tags = estimate.would_have_killed.iter().filter(|_| estimate.match_level <= MatchLevel::NameStem);
    let killed_ids: Vec<JobId> = killed_tags.filter_map(|&run_index| Some(runs[run_index].0?.id.clone())).collect();
    let (amount, reason) = (estimate.amount, Reason::Estimated(resource, Box::new(estimate)));
    Some((amount, if killed_ids.is_empty() { reason } else { reason.qualify(Qualifier::WouldHaveKilled(killed_ids)) }))
}

/// Returns whether the similar runs are too few for their spread to support a reduction.
pub(super) fn has_too_few_similar_runs(context: &SizingContext) -> bool {
    let similar = || context.evidence.iter_by_role(RunRole::Similar).map(|run| run.job);
    let omitted_count = context.input.omitted.iter().filter(|run| run.is_finished() && !run.is_short).count();
    similar().next().is_some()
        && count_submissions(similar().filter(|job| job.state == State::Completed)) + omitted_count
            < MIN_AGREEING_RUN_COUNT
}

/// In order of end time. An omitted run has no job, and takes its name and request from `latest`.
fn list_training_runs<'a>(
    context: &SizingContext<'a>,
    latest_name: Option<&'a Job>,
) -> Vec<(Option<&'a Job>, Run<'a>)> {
    let SizingContext { input, evidence, .. } = context;
    let unrelated = input.runs.iter().filter(|run| run.run_match == RunMatch::Unrelated).map(|run| &*run.job);
    let related = evidence.runs.iter().filter(|run| !run.ran_other_work).map(|run| run.job);
    let jobs = unrelated.chain(related);
    let mut runs: Vec<_> = jobs.filter_map(|job| Some((Some(job), to_training_run(job)?))).collect();
    if let Some(template) = latest_name.and_then(to_training_run) {
        runs.extend(input.omitted.iter().map(|run| (None, run.to_model_run(template.job))));
    }
    runs.sort_by_key(|(_, run)| (run.ended, run.job.submitted));
    runs
}

/// Returns the need that covers all but the fraction `input.risk` of `needs`, where that is far below the largest.
/// An array's request covers every task.
pub(super) fn find_covered_need(context: &SizingContext, needs: impl Iterator<Item = u64>) -> Option<u64> {
    let run_count = context.evidence.runs.len() + context.input.omitted.len();
    if (run_count as f64) * context.input.risk.as_fraction() < 1.0 || context.is_array() {
        return None;
    }
    let finished = || context.evidence.iter_finished().map(|run| run.job);
    let mut needs: Vec<u64> = needs.collect();
    let excluded_count = (needs.len() as f64 * context.input.risk.as_fraction()) as usize;
    if excluded_count == 0 || count_submissions(finished()) < finished().count() {
        return None;
    }
    let (excluded, &mut covered_need, _) = needs.select_nth_unstable_by(excluded_count, |a, b| b.cmp(a));
    excluded
        .iter()
        .any(|&required| (covered_need as f64) < required as f64 * MAX_COVERED_FRACTION)
        .then_some(covered_need)
}

/// Adds to `reason` the runs that the request would have killed, if there are any.
pub(super) fn name_outliers<'a, 'b: 'a>(
    input: &SizingInput,
    reason: Reason,
    killed: impl Iterator<Item = &'a ClassifiedRun<'b>>,
) -> Reason {
    let ids: Vec<JobId> = killed.map(|run| run.job.id.clone()).collect();
    if ids.is_empty() { reason } else { reason.qualify(Qualifier::OutliersExcluded(input.risk, ids)) }
}
