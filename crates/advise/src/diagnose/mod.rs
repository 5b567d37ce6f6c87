//! What held a run back, with the evidence and the first thing to try.
//!
//! `predicates` reads any job; the other files are rules.

mod commands;
mod cpus;
mod gpu_load;
mod gpus;
mod log;
mod measurements;
mod memory;
mod outcome;
pub mod predicates;
mod time;
mod vram;
mod waiting;

#[cfg(test)]
pub(crate) mod tests;

pub use commands::{describe_command, find_duplicate_tasks};
pub use jobsize_core::summary::{
    Bottleneck, GpuPhases, HostActivity, MemoryGrowth, Oversubscription, SeriesSummary, get_node_cpu_count,
    get_node_memory_limit,
};
use jobsize_core::{Finding, Job, Seconds, Site};
pub use log::diagnose_log;
pub use vram::SmallerGpu;
pub use waiting::{WaitExplanation, explain_wait};

use crate::summary::Efficiency;

/// The input to every rule.
struct DiagnosisContext<'a> {
    job: &'a Job,
    site: &'a Site,
    efficiency: Efficiency,
    series_summary: Option<SeriesSummary>,
}

type Rule = fn(&DiagnosisContext) -> Option<Finding>;

/// Rules that apply to a run of any duration.
const GENERAL_RULES: &[Rule] = &[
    waiting::check_waiting,
    outcome::check_out_of_memory,
    outcome::check_timeout,
    outcome::check_failure,
    outcome::check_interruption,
    memory::check_memory_growth,
    memory::check_near_memory_limit,
    memory::check_cache_dependence,
    time::check_near_time_limit,
    vram::check_vram_near_limit,
    gpus::diagnose_gpus,
    cpus::check_extra_cpus,
    measurements::check_impossible_cpu_time,
    measurements::check_untracked_processes,
    measurements::check_missing_measurements,
    measurements::check_partial_record,
];

/// Rules that evaluate utilization of the request, which a very short run cannot measure.
const UTILIZATION_RULES: &[Rule] = &[
    gpus::check_idle_gpus,
    gpus::check_gpu_share_excess,
    gpus::check_unmeasured_gpus,
    vram::check_oversized_gpu,
    commands::check_duplicate_tasks,
    commands::check_short_memory_peak,
    cpus::check_idle_nodes,
    cpus::check_oversubscription,
    cpus::check_idle_cores,
    time::check_long_startup,
    memory::check_unused_memory,
    time::check_unused_time,
];

/// Returns the findings for `job`, most severe first.
pub fn diagnose_job(job: &Job, site: &Site) -> Vec<Finding> {
    let context = DiagnosisContext {
        job,
        site,
        efficiency: Efficiency::from_job(job),
        series_summary: SeriesSummary::from_job(job),
    };
    let utilization_rules: &[Rule] =
        if predicates::is_evaluable(job, site) { UTILIZATION_RULES } else { &[measurements::check_short_run] };
    let mut findings: Vec<Finding> =
        GENERAL_RULES.iter().chain(utilization_rules).filter_map(|rule| rule(&context)).collect();
    findings.sort_by_key(|finding| finding.severity);
    findings
}

/// Returns the first of `findings` that says what a job's GPUs did.
pub fn find_gpu_diagnosis(findings: &[Finding]) -> Option<&Finding> {
    let is_diagnosis = |rule: &str| rule.starts_with("gpu-") || matches!(rule, "idle-gpus" | "long-start-up");
    findings.iter().find(|finding| is_diagnosis(finding.rule))
}

const ADVISE_COMMAND: &str = "`jobsize advise SCRIPT`";
const RECORD_HELP: &str = "Add the line `jobsize record` near the top of the script";

impl DiagnosisContext<'_> {
    /// Returns the summary only if it covers the entire job, since a partial recording cannot prove that a resource was
    /// unused.
    fn get_complete_summary(&self) -> Option<&SeriesSummary> {
        self.series_summary.as_ref().filter(|summary| summary.covers_job)
    }
}

/// Returns a warning if `fraction` is below `low_threshold`, else a note.
fn build_waste_finding(fraction: f64, low_threshold: f64, rule: &'static str, message: String) -> Finding {
    if fraction < low_threshold { Finding::new_warning(rule, message) } else { Finding::new_note(rule, message) }
}

fn format_duration(seconds: f64) -> String {
    Seconds(seconds.round() as u64).format_duration()
}
