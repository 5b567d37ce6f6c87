//! Findings about a workflow as a whole.

use std::collections::BTreeSet;

use jobsize_core::text::{format_count, format_list};
use jobsize_core::{Bytes, Finding};

use super::{Engine, StepAdvice};

const MAX_LISTED_STEP_COUNT: usize = 4;

pub(super) fn collect_findings(engine: Engine, steps: &[StepAdvice]) -> Vec<Finding> {
    let describe_steps = |accepts: &dyn Fn(&StepAdvice) -> bool| {
        let names: Vec<&str> =
            steps.iter().filter(|step| accepts(step)).filter_map(|step| step.name.rsplit(':').next()).collect();
        (!names.is_empty())
            .then(|| format!("{} ({})", format_count(names.len(), "step"), format_list(&names, MAX_LISTED_STEP_COUNT)))
    };
    let (request_help, usage_help, name_help) = match engine {
        Engine::Nextflow => (
            "Add the run's HTML report (execution_report_*.html, from -with-report), or a trace whose trace.fields \
             include cpus, memory, time and attempt.",
            "Tasks that end within a second have no peak. For others, add the run's trace (-with-trace).",
            "Add the run's trace or .nextflow.log for the exact names.",
        ),
        Engine::Snakemake => (
            "Add the run's log from .snakemake/log or its sacct records, or run with --benchmark-extended.",
            "Add the run's sacct records or its --slurm-efficiency-report file, or give the rules a `benchmark:`.",
            "Check that they are the rules' names, or run jobsize in the workflow's directory.",
        ),
    };
    let has_usage = |step: &StepAdvice| step.used.mem_bytes.is_some();
    let unfinished = describe_steps(&|step| step.is_unfinished).map(|steps| {
        Finding::new_warning("unfinished-steps", format!("The latest run did not finish {steps}.")).with_help(
            "Those are not lowered until a run finishes them, or --work 1 says that the finished tasks are typical.",
        )
    });
    let missing_requests = describe_steps(&|step| has_usage(step) && step.current.mem_bytes.is_none()).map(|steps| {
        let message = format!(
            "The records have no memory request for {steps}, so the saving is unknown and retries may stop short of it."
        );
        Finding::new_note("no-requests", message).with_help(request_help)
    });
    let missing_usage = describe_steps(&|step| !has_usage(step) && !step.is_unfinished).map(|steps| {
        Finding::new_note("no-usage", format!("The records have no peak memory for {steps}.")).with_help(usage_help)
    });
    // The table shows no reasons, so a large request that stays needs one here.
    let is_retained = |step: &StepAdvice| {
        let is_mostly_unused = has_usage(step) && step.used.mem_bytes.map(|peak| peak * 2) < step.current.mem_bytes;
        let is_notable = step.follows_request || is_mostly_unused && step.current.mem_bytes > Some(Bytes::GIB);
        is_notable && step.advised.mem_bytes == step.current.mem_bytes && !step.is_unfinished
    };
    let reasons: BTreeSet<&str> =
        steps.iter().filter(|step| is_retained(step)).map(|step| &*step.reasons.memory).collect();
    let retained = reasons.into_iter().filter_map(|reason| {
        let steps = describe_steps(&|step| is_retained(step) && step.reasons.memory == reason)?;
        Some(Finding::new_note("memory-kept", format!("The memory of {steps} stays: {reason}.")))
    });
    let inferred_names = describe_steps(&|step| step.traits.has_inferred_name).map(|steps| {
        Finding::new_note("inferred-names", format!("The names of {steps} come from job or file names."))
            .with_help(name_help)
    });
    [unfinished, missing_requests, missing_usage, inferred_names].into_iter().flatten().chain(retained).collect()
}
