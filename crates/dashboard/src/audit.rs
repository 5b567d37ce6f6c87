//! Builds the audit view.

use std::borrow::Cow;

use jobsize_advise::audit::{Audit, AuditEntry, AuditMetrics, Pattern, Period, Workload};
use jobsize_advise::sizing::AdviceLine;
use jobsize_core::text::{escape_control_characters, format_count};
use jobsize_render::audit::collect_resource_totals;
use serde::Serialize;

const MAX_ENTRY_COUNT: usize = 5000;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AuditView<'a> {
    period: Option<Period>,
    billing_unit: &'a str,
    #[serde(rename = "approximate")]
    is_approximate: bool,
    total: EntryView,
    users: Vec<EntryView>,
    accounts: Vec<EntryView>,
    queues: Vec<EntryView>,
    workloads: Vec<WorkloadView<'a>>,
    /// Each tuple is the pattern, its description, its job count and its user count.
    patterns: Vec<(Pattern, &'static str, u64, u64)>,
}

#[derive(Serialize)]
struct EntryView {
    name: String,
    #[serde(rename = "now")]
    current: MetricsView,
    #[serde(rename = "before")]
    previous: Option<MetricsView>,
    patterns: Vec<Pattern>,
}

#[derive(Serialize)]
struct WorkloadView<'a> {
    #[serde(flatten)]
    entry: EntryView,
    user: Cow<'a, str>,
    account: Cow<'a, str>,
    queue: Cow<'a, str>,
    issues: Vec<&'a str>,
    #[serde(rename = "next")]
    change: Option<ChangeView<'a>>,
}

#[derive(Serialize)]
struct ChangeView<'a> {
    lines: &'a [AdviceLine],
    directives: &'a [String],
    note: Option<&'static str>,
    /// Describes the jobs that `directives` apply to.
    basis: String,
}

#[derive(Serialize)]
pub struct MetricsView {
    #[serde(rename = "jobs")]
    job_count: u64,
    /// Core-hours, GiB-hours, GPU-hours and billing units, each as (allocated, reclaimable).
    #[serde(rename = "measures")]
    resource_hours: [Option<(f64, Option<f64>)>; 4],
    #[serde(rename = "share")]
    reclaimable_fraction: Option<f64>,
    /// The reclaimable resources combined into one sort key.
    #[serde(rename = "weight")]
    ranking_score: f64,
}

impl<'a> AuditView<'a> {
    pub fn from_audit(audit: &'a Audit) -> Self {
        let build_views =
            |entries: &[AuditEntry]| entries.iter().take(MAX_ENTRY_COUNT).map(EntryView::from_entry).collect();
        Self {
            period: audit.period,
            billing_unit: &audit.billing_unit,
            is_approximate: audit.is_approximate,
            total: EntryView::from_entry(&audit.total),
            users: build_views(&audit.users),
            accounts: build_views(&audit.accounts),
            queues: build_views(&audit.queues),
            workloads: audit.workloads.iter().take(MAX_ENTRY_COUNT).map(WorkloadView::from_workload).collect(),
            patterns: audit
                .patterns
                .iter()
                .map(|stats| (stats.pattern, stats.pattern.get_description(), stats.job_count, stats.user_count))
                .collect(),
        }
    }
}

impl MetricsView {
    pub fn from_metrics(metrics: &AuditMetrics) -> Self {
        Self {
            job_count: metrics.job_count,
            resource_hours: collect_resource_totals(metrics),
            reclaimable_fraction: metrics.compute_reclaimable_fraction(),
            ranking_score: metrics.reclaimable.to_core_hour_equivalent(),
        }
    }
}

impl EntryView {
    fn from_entry(entry: &AuditEntry) -> Self {
        Self {
            name: escape_control_characters(&entry.name).into(),
            current: MetricsView::from_metrics(&entry.metrics),
            previous: entry.previous.as_ref().map(MetricsView::from_metrics),
            patterns: entry.patterns.clone(),
        }
    }
}

impl<'a> WorkloadView<'a> {
    fn from_workload(workload: &'a Workload) -> Self {
        let change = workload.change.as_ref().map(|change| {
            let larger_runs_note = match change.larger_run_count {
                0 => String::new(),
                run_count => format!(" {} needed more memory than this gives.", format_count(run_count, "run")),
            };
            let (job_count, id) = (format_count(change.job_count, "job"), &change.example_job_id);
            let basis = format!("For the request of {job_count}, such as job {id}.{larger_runs_note}");
            ChangeView { lines: &change.reasons, directives: &change.directives, note: change.note, basis }
        });
        let [user, account, queue] =
            [&workload.user, &workload.account, &workload.queue].map(|text| escape_control_characters(text));
        let issues = workload.issues.iter().map(|issue| &*issue.message).collect();
        Self { entry: EntryView::from_entry(&workload.entry), user, account, queue, issues, change }
    }
}
