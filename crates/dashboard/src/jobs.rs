//! Builds the views for a set of jobs: the overview, and a detail page for each job, array and workload.

use jobsize_advise::diagnose::diagnose_job;
use jobsize_advise::summary::ArraySummary;
use jobsize_core::text::escape_control_characters;
use jobsize_core::{Finding, Job, Site};
use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::advice::{AdviceView, Adviser, OUTLIERS_RULE};
use crate::compression::{Batch, BatchCompressor};
use crate::detail::{ArrayDetail, JobDetail, Owner};
use crate::reconcile::{reconcile_findings, remove_repeated_findings};
use crate::row::{JobRow, RuleTable};
use crate::series::PointBudget;
use crate::workflow::{WorkflowContent, WorkflowView};
use crate::workloads::{WorkloadRow, Workloads};

#[derive(Clone, Copy)]
pub struct JobsContent<'a> {
    pub jobs: &'a [Job],
    /// Array tasks that are not shown, but that their array's request must cover.
    pub hidden_tasks: &'a [Job],
    /// Whether `jobs` and `hidden_tasks` have every task of their arrays.
    pub has_all_tasks: bool,
    /// The number of older jobs that exceeded the page's job limit.
    pub omitted_job_count: u64,
    pub workflow: Option<&'a WorkflowContent>,
    /// Whether the latest refresh failed.
    pub is_stale: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct JobsView<'a> {
    rows: Vec<JobRow<'a>>,
    rules: RuleTable,
    /// The job number of each array.
    arrays: Vec<String>,
    workloads: Vec<WorkloadRow>,
    workflow: Option<WorkflowView<'a>>,
    #[serde(rename = "leftOut")]
    omitted_job_count: u64,
    #[serde(rename = "stale")]
    is_stale: bool,
    /// A page for each row, then one for each workload, then one for each array.
    details: Vec<Batch>,
}

/// The tasks, components or attempts of one job number.
#[derive(Default)]
struct Submission<'a> {
    jobs: Vec<&'a Job>,
    hidden_count: usize,
    array_index: Option<usize>,
}

struct Array<'a> {
    submission: &'a Submission<'a>,
    summary: ArraySummary,
    advice: Option<AdviceView>,
}

impl<'a> JobsView<'a> {
    pub fn from_content(content: JobsContent<'a>, site: &'a Site, now: i64) -> Self {
        let JobsContent { jobs, omitted_job_count, workflow, is_stale, .. } = content;
        let (workloads, mut adviser) = (Workloads::from_jobs(jobs, site), Adviser::new(site, now));
        let (mut submissions, submission_indices) = group_by_submission(jobs, content.hidden_tasks);
        let mut summaries = Vec::new();
        for submission in &mut submissions {
            let summary = ArraySummary::from_tasks(submission.jobs.iter().copied(), site);
            submission.array_index = summary.is_some().then_some(summaries.len());
            summaries.extend(summary);
        }
        let is_sized = |job: &Job| workflow.is_none_or(|workflow| !workflow.has_task(job));
        let arrays: Vec<Array> =
            (submissions.iter().filter(|submission| submission.array_index.is_some()).zip(summaries))
                .map(|(submission, summary)| {
                    let advice = adviser.advise_submission(&submission.jobs, !content.has_all_tasks);
                    Array { submission, summary, advice }
                })
                .collect();

        let (mut rows, mut rules) = (Vec::with_capacity(jobs.len()), RuleTable::default());
        let (mut details, point_budget) = (BatchCompressor::default(), PointBudget::from_jobs(jobs));
        for ((job, &submission_index), membership) in jobs.iter().zip(&submission_indices).zip(&workloads.memberships) {
            let (mut findings, submission) = (diagnose_job(job, site), &submissions[submission_index]);
            let (owner, advice) = match submission.array_index.map(|index| &arrays[index]) {
                _ if !is_sized(job) => (Owner::Workflow, None),
                Some(array) => {
                    findings.extend(array.find_outlier_finding(job));
                    array.advice.iter().for_each(|advice| reconcile_findings(&mut findings, advice));
                    (Owner::Array, None)
                }
                None if job.get_array_index().is_some() => (Owner::Array, None),
                None => {
                    let own = adviser.advise_submission(&submission.jobs, false);
                    let warning = own.as_ref().zip(*membership).and_then(|(own, (index, largest_runs))| {
                        Some((largest_runs.check_request(job, &own.advised)?, index))
                    });
                    let advice = match warning.filter(|_| job.get_component_index().is_none()) {
                        Some((warning, index)) => {
                            findings.insert(0, warning);
                            findings.sort_by_key(|finding| finding.severity);
                            adviser.advise_workload(job, index, &workloads.groups[index].jobs).as_deref().cloned()
                        }
                        None => own,
                    };
                    advice.iter().for_each(|advice| reconcile_findings(&mut findings, advice));
                    (Owner::Job, advice.map(|advice| remove_repeated_findings(advice, &findings)))
                }
            };
            let links = [submission.array_index, membership.map(|(index, _)| index)];
            rows.push(JobRow::from_job(job, &findings, links, &mut rules, site));
            details.add_item(&JobDetail::from_job(job, findings, owner, advice, point_budget, site));
        }
        for (index, group) in workloads.groups.iter().enumerate() {
            details.add_item(&group.build_detail(index, &mut adviser, is_sized));
        }
        let array_ids =
            arrays.iter().map(|array| escape_control_characters(array.submission.jobs[0].get_number()).into_owned());
        let array_ids = array_ids.collect();
        arrays.into_iter().for_each(|array| array.add_detail(&mut details, &adviser));
        Self {
            rows,
            rules,
            arrays: array_ids,
            workloads: workloads.groups.iter().map(|group| group.build_row()).collect(),
            workflow: workflow.map(WorkflowContent::build_view),
            omitted_job_count,
            is_stale,
            details: details.finish(),
        }
    }
}

impl Array<'_> {
    fn find_outlier_finding(&self, task: &Job) -> Option<Finding> {
        self.summary.outliers.iter().find(|outlier| outlier.id == task.id)?;
        self.summary.findings.iter().find(|finding| finding.rule == OUTLIERS_RULE).cloned()
    }

    fn add_detail(self, details: &mut BatchCompressor, adviser: &Adviser) {
        let Self { submission, mut summary, advice } = self;
        let split = advice.as_ref().and_then(|advice| adviser.advise_split(&submission.jobs, &summary, advice));
        if let Some(advice) = &advice {
            let task_findings = summary.task_findings.iter_mut().map(|shared| &mut shared.finding);
            reconcile_findings(summary.findings.iter_mut().chain(task_findings), advice);
        }
        let advice = advice.map(|advice| remove_repeated_findings(advice, &summary.findings));
        details.add_item(&ArrayDetail::from_summary(&summary, submission.hidden_count, advice, split));
    }
}

/// Groups `jobs` by submission, and adds the `hidden_tasks` of those. Also returns the index of each job's group.
fn group_by_submission<'a>(jobs: &'a [Job], hidden_tasks: &'a [Job]) -> (Vec<Submission<'a>>, Vec<usize>) {
    // Job numbers are reused. Components can have different names, but tasks and attempts share one name.
    let get_key = |job: &'a Job| {
        (&job.cluster, job.get_number(), &job.user, if job.get_component_index().is_some() { "" } else { &job.name })
    };
    let (mut submissions, mut indices) = (Vec::<Submission>::new(), FxHashMap::default());
    let index_by_job = jobs.iter().map(|job| {
        let index = *indices.entry(get_key(job)).or_insert(submissions.len());
        submissions.resize_with(submissions.len().max(index + 1), Submission::default);
        submissions[index].jobs.push(job);
        index
    });
    let index_by_job = index_by_job.collect();
    for task in hidden_tasks {
        if let Some(&index) = indices.get(&get_key(task)) {
            submissions[index].jobs.push(task);
            submissions[index].hidden_count += 1;
        }
    }
    (submissions, index_by_job)
}
