//! The JSON representation of a job in `report --json` and `history export --json`.

use jobsize_core::columns::{Column, serialize_extra_columns};
use jobsize_core::job::Caveat;
use jobsize_core::log::LogExcerpt;
use jobsize_core::usage::{Bound, GpuUsage, MemoryMetric, Source};
use jobsize_core::{Bytes, CpuTime, Dialect, Finding, Job, Resources, Seconds, Site, State};
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use super::{Efficiency, Graph, build_graphs};
use crate::diagnose::{WaitExplanation, diagnose_job, diagnose_log, explain_wait};

#[derive(Debug, Serialize)]
pub struct JobView<'a> {
    id: &'a str,
    name: Option<&'a str>,
    user: Option<&'a str>,
    account: Option<&'a str>,
    queue: Option<&'a str>,
    cluster: Option<&'a str>,
    dialect: Dialect,
    state: State,
    exit_code: Option<i32>,
    signal: Option<u8>,
    submitted: Option<i64>,
    started: Option<i64>,
    ended: Option<i64>,
    requested: Resources,
    #[serde(rename = "asked_cpus")]
    specified_cpus: Option<u32>,
    #[serde(rename = "tasks")]
    task_count: Option<u32>,
    billing: Option<u64>,
    gpu_type: Option<&'a str>,
    node_list: Option<&'a str>,
    used: UsageView<'a>,
    efficiency: Efficiency,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    series: Vec<Graph<'a>>,
    caveats: &'a [Caveat],
    findings: Vec<Finding>,
    #[serde(skip_serializing_if = "Option::is_none")]
    waiting: Option<WaitExplanation<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    log: Option<LogExcerpt>,
    #[serde(flatten, serialize_with = "serialize_report_columns")]
    extra_columns: &'a Job,
}

fn serialize_report_columns<S: Serializer>(job: &Job, serializer: S) -> Result<S::Ok, S::Error> {
    let mut map = serializer.serialize_map(None)?;
    serialize_extra_columns(&mut map, job, Column::fits_report)?;
    map.end()
}

#[derive(Debug, Serialize)]
struct UsageView<'a> {
    seconds: Option<Seconds>,
    cpu_seconds: Option<CpuTime>,
    cpu_source: Option<Source>,
    cpu_bound: Option<Bound>,
    mem_bytes: Option<Bytes>,
    mem_source: Option<Source>,
    mem_bound: Option<Bound>,
    #[serde(rename = "mem_basis")]
    mem_metric: Option<MemoryMetric>,
    #[serde(rename = "mem_fullest_node_bytes")]
    mem_max_per_node_bytes: Option<Bytes>,
    mem_largest_task_bytes: Option<Bytes>,
    #[serde(rename = "mem_ceiling_bytes")]
    mem_upper_bound_bytes: Option<Bytes>,
    gpus: &'a [GpuUsage],
}

impl<'a> JobView<'a> {
    /// For an export, whose `series` key holds the series itself.
    pub fn without_graphs(self) -> Self {
        Self { series: Vec::new(), ..self }
    }

    /// Adds the excerpt of a failed job's log, and its findings. An export has neither.
    pub fn with_log(mut self, log: Option<LogExcerpt>) -> Self {
        self.findings.extend(log.iter().flat_map(diagnose_log));
        self.findings.sort_by_key(|finding| finding.severity);
        Self { log, ..self }
    }

    pub fn new(job: &'a Job, site: &Site) -> Self {
        let to_non_empty = |text: &'a str| (!text.is_empty()).then_some(text);
        let (cpu, memory) = (job.used.cpu, job.used.memory);
        Self {
            id: &job.id,
            name: to_non_empty(&job.name),
            user: to_non_empty(&job.user),
            account: to_non_empty(&job.account),
            queue: to_non_empty(&job.queue),
            cluster: to_non_empty(&job.cluster),
            dialect: job.dialect,
            state: job.state,
            exit_code: job.exit_code,
            signal: job.signal,
            submitted: job.submitted,
            started: job.started,
            ended: job.ended,
            requested: job.requested,
            specified_cpus: job.specified_cpus,
            task_count: job.tasks,
            billing: job.billing,
            gpu_type: to_non_empty(&job.gpu_type),
            node_list: to_non_empty(&job.node_list),
            used: UsageView {
                seconds: job.used.elapsed,
                cpu_seconds: cpu.map(|cpu| cpu.value),
                cpu_source: cpu.map(|cpu| cpu.source),
                cpu_bound: cpu.map(|cpu| cpu.bound),
                mem_bytes: job.used.get_peak_memory(),
                mem_source: memory.map(|memory| memory.peak.source),
                mem_bound: memory.map(|memory| memory.peak.bound),
                mem_metric: memory.map(|memory| memory.metric),
                mem_max_per_node_bytes: memory.map(|memory| memory.max_per_node),
                mem_largest_task_bytes: memory.and_then(|memory| memory.max_per_task),
                mem_upper_bound_bytes: memory.and_then(|memory| memory.upper_bound),
                gpus: &job.used.gpus,
            },
            efficiency: Efficiency::from_job(job),
            series: build_graphs(job),
            caveats: &job.caveats,
            findings: diagnose_job(job, site),
            waiting: explain_wait(job, site),
            log: None,
            extra_columns: job,
        }
    }
}
