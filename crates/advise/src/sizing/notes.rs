//! Findings that accompany the advised values.

mod thread_options;

use jobsize_core::job::Caveat;
use jobsize_core::text::format_list;
use jobsize_core::{Bytes, Finding, Job, Request, RequestPart, Seconds, State};

use super::advice::{RunRole, Saving};
use super::evidence::{count_submissions, is_short_run};
use super::headroom::{MIN_TIME_HEADROOM, round_memory};
use super::{MIN_AGREEING_RUN_COUNT, SizingContext, arrays, time};
use crate::diagnose::diagnose_job;
use crate::diagnose::predicates::exceeded_cpu_time_limit;

/// IDs of the diagnosis rules that the advice lines already address.
const RULES_COVERED_BY_ADVICE: &[&str] = &[
    "cancelled",
    "failed",
    "few-polls",
    "idle-cores",
    "maybe-out-of-memory",
    "memory-near-limit",
    "memory-unused",
    "out-of-memory",
    "past-gpu-share",
    "serial",
    "time-near-limit",
    "time-unused",
    "timeout",
    "too-short",
    "whole-nodes",
];

pub(super) fn collect_findings(context: &SizingContext, advised: &Request) -> Vec<Finding> {
    let reduces_time = advised.walltime.is_some_and(|advised_limit| {
        context.input.request.walltime.is_none_or(|current_limit| advised_limit < current_limit)
    });
    let is_long = time::estimate_duration(context) >= Some(MIN_TIME_HEADROOM);
    let sizing_findings = [
        check_missing_runs(context, advised),
        check_cpu_time_limit(context),
        check_only_similar_runs(context),
        check_max_time(context),
        check_repeated_state(context),
        check_java_heap(context),
        check_assumed_status(context),
        check_short_runs(context).filter(|_| reduces_time),
        check_unmeasured_node_types(context, advised).filter(|_| reduces_time && is_long),
        check_tasks_without_launcher(context),
        thread_options::check_thread_option(context),
        arrays::check_partial_measurement(context)
            .filter(|_| advised != context.input.request && context.evidence.find_reduction_blocker().is_none()),
        arrays::check_outliers(context, advised),
    ];
    let mut findings: Vec<Finding> =
        sizing_findings.into_iter().flatten().chain(diagnose_latest_run(context)).collect();
    findings.sort_by_key(|finding| finding.severity);
    findings
}

/// Returns the `report` findings for the latest usable run, except those that the advice already covers.
fn diagnose_latest_run(context: &SizingContext) -> Vec<Finding> {
    let usable_runs =
        context.evidence.runs.iter().rev().filter(|run| matches!(run.role, RunRole::Representative | RunRole::Killed));
    let latest_number = usable_runs.clone().next().map(|run| run.job.get_number());
    let latest_jobs = usable_runs.map(|run| run.job).filter(|job| Some(job.get_number()) == latest_number);
    let Some(job) = latest_jobs.max_by_key(|job| job.used.get_peak_memory()) else { return Vec::new() };
    // A kill after a reduction is no sign of a leak.
    let follows_reduction = job.state == State::OutOfMemory
        && context.evidence.iter_finished().any(|run| run.job.requested.mem_bytes > job.requested.mem_bytes);
    let is_not_redundant = |finding: &Finding| match finding.rule {
        "partial-record" => !job.has_caveat(Caveat::StatusAssumed),
        "memory-growing" => !follows_reduction,
        "extra-cpus" => !context.input.request.exclusive,
        rule => !RULES_COVERED_BY_ADVICE.contains(&rule),
    };
    diagnose_job(job, context.input.site).into_iter().filter(is_not_redundant).collect()
}

const MEASUREMENT_HELP: &str = "Run it once, or a representative test of about ten minutes, with a generous request. \
    `jobsize sbatch` and `jobsize qsub` record it, as does a line `jobsize record`. Then advise again; --work FACTOR \
    scales a test up to the full work.";

fn check_missing_runs(context: &SizingContext, advised: &Request) -> Option<Finding> {
    let runs = &context.evidence.runs;
    if context.input.study_result.is_some() || runs.iter().any(|run| run.role != RunRole::Excluded) {
        return None;
    }
    let (message, help) = match runs.last() {
        None if advised != context.input.request => {
            ("No run of this script was found; the advice rests on your other jobs.", MEASUREMENT_HELP)
        }
        None => ("No run of this script was found, so there is nothing to size it from.", MEASUREMENT_HELP),
        Some(run) => match run.job.state {
            State::Pending | State::Running => ("No run has finished yet.", "Advise again when one has."),
            State::Failed if run.job.has_caveat(Caveat::GpuOutOfMemory) => (
                "The last run ran out of GPU memory, which more host memory does not cure.",
                "Use a smaller batch or model, or ask for a GPU with more memory.",
            ),
            State::Timeout => (
                "The last run probably hung before it reached its time limit.",
                "`jobsize report` shows when. Fix the cause, and run it again with the same request.",
            ),
            State::Failed => (
                "The last run failed, which says nothing of what the work needs.",
                "Read its log, fix the cause and run it again with the same request.",
            ),
            State::Completed if run.ran_other_work || !run.is_same_workload => (
                "No run is known to have done the work that the script does now.",
                "One run of this work would size it, as would three of different work that agree. `jobsize sbatch` \
                 knows a job's arguments and variables. If the work is the same, name a run or pass --work 1.",
            ),
            _ => ("None of these runs shows what the work needs.", MEASUREMENT_HELP),
        },
    };
    Some(Finding::new_note("no-runs", message).with_help(help))
}

/// Reports a kill at the `cput` limit for which no higher limit can be computed.
fn check_cpu_time_limit(context: &SizingContext) -> Option<Finding> {
    let job = context.evidence.runs.last().map(|run| run.job).filter(|job| exceeded_cpu_time_limit(job))?;
    let (reason, help) = match (context.input.request.cpu_time, job.used.cpu) {
        (None, _) if context.input.script.is_none() => {
            ("its record doesn't show that limit", "Add `#PBS -l cput=` with a higher one.")
        }
        (None, _) => ("the script sets none", "If it is the queue's default, add `#PBS -l cput=` with a higher one."),
        (_, None) => ("its record doesn't say how much it had used", "Double the script's `cput`, or remove it."),
        _ => return None,
    };
    let message = format!("Job {} was killed at a limit on CPU time, but {reason}.", job.id);
    Some(Finding::new_warning("cpu-time-limit", message).with_help(help))
}

/// Reports work that is projected to take longer than any queue allows.
fn check_max_time(context: &SizingContext) -> Option<Finding> {
    let (duration, max_time) = time::estimate_duration(context).zip(context.bounds.limits.max_time)?;
    let segment_count = duration.0.div_ceil(max_time.times(time::NEAR_LIMIT_FRACTION).0.max(1));
    let message = format!(
        "The work would take about {}, and the limit here is {}.",
        duration.format_duration(),
        max_time.format_duration()
    );
    let help = format!("Checkpoint it, and run it as {segment_count} segments with `# jobsize: expect timeout`.");
    (duration > max_time).then(|| Finding::new_warning("exceeds-max-time", message).with_help(help))
}

/// Suggests declaring a state in which all of the latest submissions ended.
fn check_repeated_state(context: &SizingContext) -> Option<Finding> {
    let ended = || context.evidence.runs.iter().rev().map(|run| run.job).filter(|job| job.state.has_ended());
    let latest = ended().next().filter(|job| matches!(job.state, State::Timeout | State::Cancelled))?;
    let is_alike = |job: &&Job| job.state == latest.state && job.requested.seconds == latest.requested.seconds;
    let count = count_submissions(ended().take_while(is_alike));
    let state = latest.state.as_str();
    let declaration = match context.input.script {
        Some(_) => format!("add the line `# jobsize: expect {state}`"),
        None => format!("pass --expect {state}"),
    };
    (count >= MIN_AGREEING_RUN_COUNT).then(|| {
        Finding::new_note("repeated-ending", format!("The last {count} runs all ended as {state}."))
            .with_help(format!("If that is by design, as for checkpointed segments or workers, {declaration}."))
    })
}

/// Reports a fixed Java heap that was too small, or is far larger than the runs needed.
fn check_java_heap(context: &SizingContext) -> Option<Finding> {
    let reservations = &context.input.script?.get_body().reservations;
    let heap = reservations.iter().filter(|heap| heap.display_text.contains("-Xmx")).max_by_key(|heap| heap.bytes)?;
    let format_option = |bytes: Bytes| format!("-Xmx{}m", round_memory(bytes).0 / Bytes::MIB.0);
    let latest = context.evidence.runs.last()?.job;
    if latest.has_caveat(Caveat::AllocationFailed) {
        let message = format!(
            "Job {} could not allocate memory, and `{}` limits Java whatever the request.",
            latest.id, heap.display_text
        );
        let help = format!("Raise it too, to {}.", format_option(heap.bytes * 2));
        return Some(Finding::new_warning("heap-too-small", message).with_help(help));
    }
    let peaks = context
        .evidence
        .iter_finished()
        .map(|run| Some(run.job.used.memory?.peak.get_reliable_value()?.times(run.scale.memory)));
    let peak = peaks.collect::<Option<Vec<Bytes>>>()?.into_iter().max()?;
    (round_memory(peak * 2) * 2 <= heap.bytes && context.evidence.find_reduction_blocker().is_none()).then(|| {
        Finding::new_note(
            "heap-too-large",
            format!("`{}` holds the request up, but the job used only {peak}.", heap.display_text),
        )
        .with_help(format!(
            "Lower it to {}, about twice that, and advise again with --work 1.",
            format_option(peak * 2)
        ))
    })
}

fn check_short_runs(context: &SizingContext) -> Option<Finding> {
    let longest = context.evidence.iter_finished().map(|run| run.job).max_by_key(|job| job.used.elapsed)?;
    let elapsed =
        longest.used.elapsed.filter(|_| is_short_run(longest, context.input.request.walltime, context.input.site))?;
    let message = format!(
        "Job {} took only {}, so it may have been a test or hidden a crash.",
        longest.id,
        elapsed.format_duration()
    );
    Some(Finding::new_warning("brief-run", message).with_help("Check in its log that it did all the work."))
}

fn check_only_similar_runs(context: &SizingContext) -> Option<Finding> {
    let latest = context.evidence.iter_by_role(RunRole::Similar).next_back()?;
    context.evidence.iter_finished().next().is_none().then(|| {
        Finding::new_note(
            "only-similar-runs",
            "These runs may have done other work than the script does now, so they count for less.",
        )
        .with_help(format!("If they did the same work, name them, as in `jobsize advise SCRIPT {}`.", latest.job.id))
    })
}

fn check_assumed_status(context: &SizingContext) -> Option<Finding> {
    let assumed = context.evidence.iter_finished().filter(|run| run.job.has_caveat(Caveat::StatusAssumed));
    let ids = format_list(assumed.map(|run| &run.job.id), 3);
    (!ids.is_empty()).then(|| {
        let message = format!("Assumed to have finished, with no exit status but no limit reached: {ids}.");
        Finding::new_note("assumed-finished", message)
    })
}

/// Reports eligible node types with no timed run. Types with a known speed are skipped, since the time limit accounts
/// for the slowest.
fn check_unmeasured_node_types(context: &SizingContext, advised: &Request) -> Option<Finding> {
    // A CPU job is placed on GPU nodes only when all other nodes are full.
    let has_gpus = advised.compute_totals().gpus > Some(0);
    let types: Vec<_> = context.bounds.node_types.iter().filter(|node| node.gpus.is_empty() != has_gpus).collect();
    let measured: Vec<_> =
        context.evidence.iter_finished().rev().take(20).map(|run| context.bounds.find_node_type(run.job)).collect();
    let unmeasured = types.iter().filter(|node| {
        node.speed.is_none() && !measured.iter().flatten().any(|measured_type| measured_type.name == node.name)
    });
    let unmeasured = format_list(unmeasured.map(|node| &node.name), 3);
    if types.len() < 2 || measured.is_empty() || unmeasured.is_empty() {
        return None;
    }
    let selector = measured[0].and_then(|node| node.format_selector(advised.dialect));
    let selector = selector.map_or(String::new(), |selector| format!(" ({selector})"));
    let message = format!("The job can land on node types that no run is known to have timed: {unmeasured}.");
    let help = format!("Name the type that it ran on{selector}, or compare them with `jobsize study run --node-type`.");
    Some(Finding::new_note("node-types", message).with_help(help))
}

fn check_tasks_without_launcher(context: &SizingContext) -> Option<Finding> {
    let [RequestPart { tasks: tasks @ 2.., cpus, .. }] = context.input.request.parts[..] else { return None };
    let busy_cores =
        context.evidence.iter_finished().filter_map(|run| run.job.used.compute_busy_cores()).reduce(f64::max)?;
    let lacks_launcher = context.input.script.is_some()
        && !context.constraints.has_launcher
        && !context.constraints.has_concurrent_commands
        && tasks == cpus;
    (lacks_launcher && busy_cores < f64::from(cpus) / 2.0).then(|| {
        Finding::new_warning(
            "tasks-as-threads",
            format!("The script asks for {tasks} tasks but has no launcher, and {busy_cores:.1} cores were busy."),
        )
        .with_help(
            "If the program starts no ranks of its own, ask for one task with several CPUs; those can then be sized.",
        )
    })
}

/// Returns the cost per run before and after the advice. Sites bill elapsed time, so a shorter limit reduces queue wait
/// but not cost.
pub(super) fn compute_saving(context: &SizingContext, advised: &Request) -> Option<Saving> {
    let iter_runs = || context.evidence.iter_finished().filter(|run| run.is_first_component());
    let total: Seconds = iter_runs().filter_map(|run| Some(run.job.used.elapsed?.times(run.scale.expected_time))).sum();
    let mean_elapsed = total / count_submissions(iter_runs().map(|run| run.job)) as u32;
    let (before, after) = (
        context.input.site.compute_request_cost(context.input.request)?,
        context.input.site.compute_request_cost(advised)?,
    );
    (mean_elapsed.0 > 0 && before.per_hour != after.per_hour).then(|| Saving {
        unit: before.unit.to_owned(),
        before: before.compute_total(mean_elapsed),
        after: after.compute_total(mean_elapsed),
    })
}
