//! Adjusts the runs' measurements to what the site enforces and the script declares, before any rule reads them.

use jobsize_core::job::Caveat;
use jobsize_core::summary::SeriesSummary;
use jobsize_core::usage::{Bound, Memory, MemoryMetric};
use jobsize_core::{Job, Seconds, Site, State};

use super::SizingInput;
use super::run::{Candidate, RunMatch};
use crate::work::parse_submit_line;

/// On fewer CPUs, the whole work takes at least this fraction of its former time.
const MIN_RERUN_TIME_FRACTION: f64 = 0.7;
/// Below this multiple of the peak, summed RSS only adds shared libraries, which needs no explanation.
const MIN_NOTABLE_RSS_RATIO: f64 = 1.25;
const MIN_POLL_COUNT: u32 = 3;

pub(super) fn adjust_measurements(input: &SizingInput, runs: &mut [Candidate]) {
    let expected_state = input.get_expected_state();
    for run in runs.iter_mut() {
        if Some(run.job.state) == expected_state
            && !run.job.has_caveat(Caveat::CpuTimeLimit)
            && run.job.started.is_some()
        {
            run.job.to_mut().state = State::Completed;
            restore_memory_bound(run);
        }
        if run.job.has_caveat(Caveat::FewPolls) && run.job.state == State::Completed && was_polled_often(input, run) {
            run.job.to_mut().caveats.retain(|&caveat| caveat != Caveat::FewPolls);
            restore_memory_bound(run);
        }
        if let Some(enforced) = compute_enforced_memory(&run.job, input.site) {
            run.job.to_mut().used.memory = Some(enforced);
        }
    }
    drop_memory_of_larger_runs(input, runs);
}

fn restore_memory_bound(run: &mut Candidate) {
    if !run.job.has_caveat(Caveat::FewPolls) && !run.job.has_caveat(Caveat::Untracked) {
        run.job.to_mut().used.memory.iter_mut().for_each(|memory| memory.peak.bound = Bound::Exact);
    }
}

/// Returns whether `--acctg-freq` gave the run enough polls.
fn was_polled_often(input: &SizingInput, run: &Candidate) -> bool {
    let line_value = parse_submit_line(&run.job).and_then(|line| line.accounting_frequency);
    let script_value =
        input.script.filter(|_| run.run_match != RunMatch::Similar).and_then(|script| script.get_value("acctg-freq"));
    let parse_interval = |item: &str| item.trim_start_matches("task=").parse().ok().filter(|&seconds| seconds > 0);
    let interval = line_value.as_deref().or(script_value).and_then(|value| value.split(',').find_map(parse_interval));
    interval.is_some_and(|seconds| run.job.used.elapsed >= Some(Seconds(seconds) * MIN_POLL_COUNT))
}

/// Returns the summed RSS of a run that was recorded without a cgroup, if the site may enforce that instead of the peak.
fn compute_enforced_memory(job: &Job, site: &Site) -> Option<Memory> {
    let memory = job.used.memory.filter(|memory| memory.metric == MemoryMetric::Pss)?;
    let ignores_sharing =
        matches!(site.accounting.get_memory_metric(), MemoryMetric::AnonShmem | MemoryMetric::WithCache);
    // A site that does not count shared pages twice still counts what its own poll saw at a kill.
    let summed_rss = memory.upper_bound.filter(|_| !ignores_sharing || job.state == State::OutOfMemory)?;
    let ratio = summed_rss.share_of(memory.peak.value).filter(|&ratio| ratio > 1.0)?;
    let metric = if ratio >= MIN_NOTABLE_RSS_RATIO { MemoryMetric::Rss } else { memory.metric };
    let mut enforced = Memory { max_per_node: memory.max_per_node.times(ratio), metric, ..memory };
    enforced.peak.value = summed_rss;
    enforced.max_per_task = memory.max_per_task.map(|bytes| bytes.times(ratio));
    Some(enforced)
}

/// Returns the file cache that a recorded `job` was seen to use again and again, on its fullest node.
pub(super) fn get_active_cache(job: &Job) -> Option<jobsize_core::Bytes> {
    match &job.summary {
        Some(summary) => summary.active_cache_bytes,
        None => SeriesSummary::from_series(job)?.active_cache_bytes,
    }
}

/// Memory often follows the worker count, so runs on more CPUs no longer size it once the present count is measured.
fn drop_memory_of_larger_runs(input: &SizingInput, runs: &mut [Candidate]) {
    let cpus = input.request.compute_totals().cpus;
    let get_cpus = |run: &Candidate| run.job.specified_cpus.or(run.job.requested.cpus);
    let is_finished = |run: &Candidate| {
        run.job.state == State::Completed && matches!(run.run_match, RunMatch::Named | RunMatch::SameScript)
    };
    let is_larger = |run: &Candidate| is_finished(run) && get_cpus(run) > cpus;
    let Some(max_elapsed) = runs.iter().filter(|run| is_larger(run)).filter_map(|run| run.job.used.elapsed).max()
    else {
        return;
    };
    let is_present_run = |run: &Candidate| {
        is_finished(run)
            && get_cpus(run) == cpus
            && run.job.used.elapsed >= Some(max_elapsed.times(MIN_RERUN_TIME_FRACTION))
            && run.job.used.memory.is_some_and(|memory| memory.peak.get_reliable_value().is_some())
    };
    if input.request.array.is_none() && input.request.parts.len() == 1 && runs.iter().any(is_present_run) {
        runs.iter_mut().filter(|run| is_larger(run)).for_each(|run| run.job.to_mut().used.memory = None);
    }
}
