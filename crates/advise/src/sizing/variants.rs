//! Decides whether runs of the same script on other work support a reduction, and with how much more headroom.

use jobsize_core::request::iter_array_indices;
use jobsize_core::work::WorkField;
use jobsize_core::{Job, State};
use rustc_hash::FxHashSet;

use super::SizingInput;
use super::advice::RunRole;
use super::evidence::{ClassifiedRun, count_submissions};
use super::projection::{self, Sample};
use super::reason::Reason;
use super::run::{RunMatch, get_input_bytes};
use super::scale::{Scale, ScaleCause};

/// The fewest runs of other work whose spread supports a reduction.
pub const MIN_AGREEING_RUN_COUNT: usize = 3;
/// An array is as good as measured if this many of its tasks are, and at most a fifth is not.
const MIN_MEASURED_TASK_COUNT: u64 = 10;
/// Differences below these amounts are noise.
const TIME_NOISE_SECONDS: f64 = 60.0;
const MEMORY_NOISE_BYTES: f64 = (128 << 20) as f64;

/// Makes the finished variants in `runs` representative, unless a run of the same work has finished or they are too few.
pub(super) fn promote_variants(input: &SizingInput, runs: &mut [ClassifiedRun]) {
    let has_same_work_run = runs.iter().any(|run| run.role == RunRole::Representative);
    for run in runs.iter_mut().filter(|_| has_same_work_run) {
        let (RunMatch::Variant(field) | RunMatch::Changed(field)) = run.run_match else { continue };
        if !matches!(field, WorkField::Arguments | WorkField::Variables | WorkField::Directory) {
            continue;
        }
        // An edited script also serves the other arguments, whereas options serve one submission.
        run.is_same_workload |= !input.is_for_one_submission;
        if input.is_for_one_submission && run.role == RunRole::Killed && !run.is_same_workload {
            (run.role, run.reason) = (RunRole::Excluded, describe_difference(field).into());
        }
    }
    let count_variants = |runs: &[ClassifiedRun]| {
        count_submissions(runs.iter().filter(|run| run.is_finished_variant).map(|run| run.job))
    };
    let has_several = count_variants(runs) >= MIN_AGREEING_RUN_COUNT;
    let is_resized = |run: &ClassifiedRun| run.run_match == RunMatch::Variant(WorkField::InputSize);
    let is_usable = |run: &ClassifiedRun| run.is_finished_variant && (has_several || is_resized(run));
    let usable: Vec<&ClassifiedRun> = runs.iter().filter(|run| is_usable(run)).collect();
    if has_same_work_run || usable.is_empty() {
        return;
    }
    let is_other_work = !usable.iter().all(|run| is_resized(run));
    let scale = compute_scale(input, usable.iter().map(|run| run.job), is_other_work);
    for run in runs {
        match (scale, is_usable(run)) {
            (Some(scale), true) => {
                (run.role, run.scale, run.is_same_workload) = (RunRole::Representative, scale, true);
            }
            (None, true) => run.reason = "had a smaller input than the next run; --work FACTOR would scale it".into(),
            (_, false) => run.is_same_workload |= scale.is_some() && matches!(run.run_match, RunMatch::Variant(_)),
        }
    }
}

/// Returns `None` if the next input is larger than all of `jobs`', and nothing shows how their need follows it.
fn compute_scale<'a>(
    input: &SizingInput,
    jobs: impl Iterator<Item = &'a Job> + Clone,
    is_other_work: bool,
) -> Option<Scale> {
    let next_size = input.input_bytes.map(|bytes| bytes.0 as f64);
    let project = |get_need: fn(&Job) -> Option<u64>, noise: f64| {
        let to_sample = |job: &Job| {
            Some(Sample { size: get_input_bytes(job).map(|bytes| bytes.0 as f64), need: get_need(job)? as f64 })
        };
        projection::project_need(
            &jobs.clone().filter_map(to_sample).collect::<Vec<_>>(),
            next_size,
            noise,
            is_other_work,
        )
    };
    let time = project(|job| Some(job.used.elapsed?.0), TIME_NOISE_SECONDS);
    let memory = project(|job| Some(job.used.memory?.max_per_node.0), MEMORY_NOISE_BYTES);
    if is_other_work && time.is_beyond_sizes && !time.follows_size && !memory.follows_size {
        return None;
    }
    let cause = match time.size_ratio {
        Some(ratio) if ratio > 1.0 || time.bound.min(memory.bound) < 1.0 => ScaleCause::InputSize(ratio),
        _ => ScaleCause::OtherWork,
    };
    Some(Scale {
        time: time.bound,
        memory: memory.bound,
        expected_time: time.expected,
        expected_memory: if memory.follows_size { memory.expected } else { 1.0 },
        cause: Some(cause),
    })
}

/// Returns why the tasks in `runs` do not stand for the requested array. If they do so only by their spread, it scales
/// them.
pub(super) fn check_array_coverage(input: &SizingInput, runs: &mut [ClassifiedRun]) -> Option<Reason> {
    let array = input.request.array.as_ref()?;
    let iter_finished = || runs.iter().filter(|run| run.role == RunRole::Representative);
    if iter_finished().any(|run| run.run_match == RunMatch::Named) || input.is_work_confirmed() {
        return None;
    }
    let measured: FxHashSet<u64> = iter_finished().filter_map(|run| run.job.get_array_index()).collect();
    let measured_count = measured.len() as u64;
    let covered_count = iter_array_indices(&array.spec).filter(|index| measured.contains(index)).count() as u64;
    let missing_count = array.tasks.saturating_sub(covered_count);
    if missing_count == 0 || iter_finished().next().is_none() {
        return None;
    }
    let is_other_range = covered_count == 0 && measured_count >= missing_count.max(MIN_AGREEING_RUN_COUNT as u64);
    if !is_other_range && (measured_count < MIN_MEASURED_TASK_COUNT || missing_count > measured_count / 4) {
        return Some(Reason::ArrayPartlyMeasured { measured_count: covered_count, task_count: array.tasks });
    }
    let scale = compute_scale(&SizingInput { input_bytes: None, ..*input }, iter_finished().map(|run| run.job), true)?;
    let unscaled = runs.iter_mut().filter(|run| run.role == RunRole::Representative && run.scale.cause.is_none());
    unscaled.for_each(|run| run.scale = scale);
    None
}

/// Makes lower bounds of the runs from before an edit, where later runs may have skipped what those did.
pub(super) fn retain_earlier_usage(runs: &mut [ClassifiedRun], may_resume: bool) {
    let mut later_submissions = FxHashSet::default();
    for run in runs.iter_mut().rev() {
        match run.run_match {
            _ if run.role == RunRole::Representative => _ = later_submissions.insert(run.job.get_number()),
            RunMatch::Changed(field) | RunMatch::Variant(field) if is_edit(field) => {
                let is_recent_part =
                    run.job.state != State::Completed && later_submissions.len() < MIN_AGREEING_RUN_COUNT;
                run.is_same_workload |= run.role == RunRole::Excluded && (may_resume || is_recent_part);
            }
            _ => {}
        }
    }
}

fn is_edit(field: WorkField) -> bool {
    matches!(field, WorkField::Commands | WorkField::Parameters | WorkField::Files | WorkField::Checkpoint)
}

pub(super) fn describe_difference(field: WorkField) -> &'static str {
    match field {
        WorkField::InputSize => "had an input of another size",
        WorkField::Checkpoint => "found a file that makes the script skip work",
        WorkField::Files => "read a file that has changed since",
        WorkField::Variables => "is not known to have had the next run's variables",
        WorkField::Arguments => "is not known to have had the next run's arguments",
        WorkField::Directory => "ran in another directory",
        WorkField::Parameters | WorkField::Commands => "ran with other commands",
    }
}
