//! Builds the detail views of a job and of an array.

use std::borrow::Cow;

use jobsize_advise::diagnose::find_gpu_diagnosis;
use jobsize_advise::summary::{ArraySummary, Distribution, Gauge, Outlier, TaskFinding, build_gauges};
use jobsize_core::text::escape_control_characters;
use jobsize_core::{Finding, Job, Resources, Seconds, Site};
use jobsize_render::report::format_efficiency;
use serde::Serialize;

use crate::advice::{AdviceView, SplitView};
use crate::row::Rating;
use crate::series::{self, PointBudget, RecordingView};

#[derive(Serialize)]
pub struct JobDetail<'a> {
    account: Cow<'a, str>,
    hosts: Cow<'a, str>,
    #[serde(rename = "waited")]
    queue_wait: Option<String>,
    #[serde(rename = "exit")]
    exit_code: Option<i32>,
    owner: Owner,
    request: Vec<(&'static str, String)>,
    gauges: Vec<GaugeView>,
    findings: Vec<Finding>,
    #[serde(rename = "next")]
    advice: Option<AdviceView>,
    #[serde(rename = "recorded")]
    recording: Option<RecordingView<'a>>,
    /// Whether the job has a recording, which may be missing from a page of very many.
    #[serde(rename = "hasRecording")]
    has_recording: bool,
    #[serde(rename = "gpuDiagnosis")]
    gpu_diagnosis: Option<Finding>,
}

/// What sets a job's request.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Owner {
    Job,
    Array,
    Workflow,
}

#[derive(Serialize)]
struct GaugeView {
    /// The formatted percentage, such as "72%" or "≥5%".
    text: String,
    rating: Option<Rating>,
    #[serde(flatten)]
    gauge: Gauge,
}

impl<'a> JobDetail<'a> {
    pub fn from_job(
        job: &'a Job,
        findings: Vec<Finding>,
        owner: Owner,
        advice: Option<AdviceView>,
        point_budget: PointBudget,
        site: &Site,
    ) -> Self {
        let wait_seconds = job.started.zip(job.submitted).and_then(|(start, submit)| start.checked_sub(submit));
        let build_view = |mut gauge: Gauge| {
            // Three decimals are enough to draw the gauge. Full precision would take a third of the file size.
            let text = format_efficiency(gauge.ratio);
            gauge.ratio.iter_mut().for_each(|fraction| fraction.value = (fraction.value * 1000.0).round() / 1000.0);
            GaugeView { text, rating: Rating::from_band(job, gauge.resource, gauge.band), gauge }
        };
        Self {
            account: escape_control_characters(&job.account),
            hosts: escape_control_characters(&job.node_list),
            queue_wait: wait_seconds.and_then(|wait| wait.try_into().ok()).map(|wait| Seconds(wait).format_duration()),
            exit_code: job.exit_code.filter(|&code| code != 0),
            owner,
            request: format_request(&job.requested, &job.gpu_type),
            gauges: build_gauges(job, site).into_iter().map(build_view).collect(),
            advice,
            has_recording: job.count_recorded_nodes().is_some(),
            gpu_diagnosis: job.series.as_ref().and_then(|_| find_gpu_diagnosis(&findings)).cloned(),
            findings,
            recording: series::build_recording_view(job, point_budget),
        }
    }
}

fn format_request(requested: &Resources, gpu_type: &str) -> Vec<(&'static str, String)> {
    let gpus = requested
        .gpus
        .filter(|&gpus| gpus > 0)
        .map(|gpus| format!("{gpus} {}", escape_control_characters(gpu_type)).trim_end().to_owned());
    let parts = [
        ("Time limit", requested.seconds.map(Seconds::format_duration)),
        ("Nodes", requested.nodes.map(|nodes| nodes.to_string())),
        ("CPUs", requested.cpus.map(|cpus| cpus.to_string())),
        ("Memory", requested.mem_bytes.map(|bytes| bytes.to_string())),
        ("GPUs", gpus),
    ];
    parts.into_iter().filter_map(|(label, value)| Some((label, value?))).collect()
}

#[derive(Serialize)]
pub struct ArrayDetail<'a> {
    request: Vec<(&'static str, String)>,
    distributions: Vec<DistributionView<'a>>,
    outliers: &'a [Outlier],
    findings: &'a [Finding],
    #[serde(rename = "shared")]
    shared_findings: &'a [TaskFinding],
    #[serde(rename = "next")]
    advice: Option<AdviceView>,
    split: Option<SplitView>,
    /// The number of tasks that count here, but are not on the page.
    #[serde(rename = "hidden")]
    hidden_task_count: usize,
}

#[derive(Serialize)]
struct DistributionView<'a> {
    /// The min, median, 90th percentile, max and limit.
    #[serde(rename = "figures")]
    formatted_values: [Option<String>; 5],
    #[serde(flatten)]
    distribution: &'a Distribution,
}

impl<'a> ArrayDetail<'a> {
    pub fn from_summary(
        summary: &'a ArraySummary,
        hidden_task_count: usize,
        advice: Option<AdviceView>,
        split: Option<SplitView>,
    ) -> Self {
        let build_view = |distribution: &'a Distribution| {
            let values = [
                Some(distribution.min),
                Some(distribution.median),
                Some(distribution.p90),
                Some(distribution.max),
                distribution.limit,
            ];
            DistributionView {
                formatted_values: values.map(|value| Some(distribution.resource.format_value(value?))),
                distribution,
            }
        };
        Self {
            request: format_request(&summary.requested, ""),
            distributions: summary.distributions.iter().map(build_view).collect(),
            outliers: &summary.outliers,
            findings: &summary.findings,
            shared_findings: &summary.task_findings,
            advice,
            split,
            hidden_task_count,
        }
    }
}
