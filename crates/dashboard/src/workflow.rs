//! Builds the view of a Nextflow or Snakemake workflow.

use std::borrow::Cow;

use jobsize_advise::workflow::{Engine, JobName, StepAdvice, WorkflowAdvice};
use jobsize_core::text::escape_control_characters;
use jobsize_core::{Finding, Job, Seconds};
use jobsize_render::workflow::{format_heading, format_total_saving, shorten_name};
use serde::Serialize;

pub struct WorkflowContent {
    pub advice: WorkflowAdvice,
    /// `None` if no step changes.
    pub config: Option<String>,
}

#[derive(Serialize)]
pub struct WorkflowView<'a> {
    engine: Engine,
    heading: String,
    saving: Option<String>,
    steps: Vec<StepView<'a>>,
    findings: &'a [Finding],
    config: Option<&'a str>,
}

#[derive(Serialize)]
struct StepView<'a> {
    name: Cow<'a, str>,
    #[serde(rename = "tasks")]
    task_count: usize,
    #[serde(rename = "saved")]
    saved_gib_hours: Option<f64>,
    /// Memory, CPUs and time.
    resources: [ResourceView<'a>; 3],
}

#[derive(Serialize)]
struct ResourceView<'a> {
    /// Requested, used and advised.
    amounts: [Option<f64>; 3],
    texts: [Option<String>; 3],
    reason: &'a str,
}

impl WorkflowContent {
    /// Returns whether `job` is a task of the workflow, which its engine sizes.
    pub(crate) fn has_task(&self, job: &Job) -> bool {
        JobName::parse(&job.name).is_some() || self.advice.steps.iter().any(|step| step.name == job.name)
    }

    pub(crate) fn build_view(&self) -> WorkflowView<'_> {
        let Self { advice, config } = self;
        WorkflowView {
            engine: advice.engine,
            heading: format_heading(advice),
            saving: format_total_saving(advice),
            steps: advice.steps.iter().map(|step| build_step_view(step, &advice.steps)).collect(),
            findings: &advice.findings,
            config: config.as_deref(),
        }
    }
}

fn build_step_view<'a>(step: &'a StepAdvice, steps: &[StepAdvice]) -> StepView<'a> {
    let StepAdvice { current, used, advised, reasons, .. } = step;
    let sizes = [current.mem_bytes, used.mem_bytes, advised.mem_bytes];
    let times = [current.seconds, used.seconds, advised.seconds];
    let format_count = |count: Option<u32>| count.map(|count| count.to_string());
    let resources = [
        ResourceView {
            amounts: sizes.map(|size| Some(size?.0 as f64)),
            texts: sizes.map(|size| Some(size?.to_string())),
            reason: &reasons.memory,
        },
        ResourceView {
            amounts: [current.cpus.map(f64::from), used.busy_cores, advised.cpus.map(f64::from)],
            texts: [
                format_count(current.cpus),
                used.busy_cores.map(|cores| format!("{cores:.1}")),
                format_count(advised.cpus),
            ],
            reason: &reasons.cpus,
        },
        ResourceView {
            amounts: times.map(|time| Some(time?.0 as f64)),
            texts: times.map(|time| time.map(Seconds::format_duration)),
            reason: &reasons.time,
        },
    ];
    let name = escape_control_characters(shorten_name(step, steps));
    StepView { name, task_count: step.task_count, saved_gib_hours: step.saved_gib_hours, resources }
}
