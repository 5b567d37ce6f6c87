//! Computes the next request for a job, an array or a workload from its records alone.

use std::rc::Rc;

use jobsize_advise::sizing::{Advice, AdviceLine, Candidate, RunMatch, RunWindow, SizingInput, compute_advice};
use jobsize_advise::summary::{ArraySummary, Directives, build_directives, format_index_ranges, infer_request};
use jobsize_core::text::format_count;
use jobsize_core::{Dialect, Finding, Job, Request, Resources, Site, Text};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

/// More attempts or components than this indicate reused job numbers or corrupt records.
const MAX_JOBS_PER_SUBMISSION: usize = 64;
pub const OUTLIERS_RULE: &str = "array-outliers";

#[derive(Clone, Serialize)]
pub struct AdviceView {
    pub lines: Vec<AdviceLine>,
    /// Replacements for the script's directives.
    directives: Vec<String>,
    note: Option<&'static str>,
    /// The runs that the advice is based on, such as "12 tasks".
    pub basis: String,
    pub findings: Vec<Finding>,
    #[serde(skip)]
    pub advised: Resources,
}

/// The request for an array's tasks other than its outliers.
#[derive(Serialize)]
pub struct SplitView {
    #[serde(flatten)]
    advice: AdviceView,
    #[serde(rename = "outliers")]
    outlier_indices: String,
}

/// The index of a workload, and the fields of a job from which its request is inferred.
type WorkloadRequestKey = (usize, Resources, Option<u32>, Text, Text);

pub struct Adviser<'a> {
    site: &'a Site,
    now: i64,
    windows: FxHashMap<usize, RunWindow>,
    workload_advice: FxHashMap<WorkloadRequestKey, Option<Rc<AdviceView>>>,
}

impl<'a> Adviser<'a> {
    pub fn new(site: &'a Site, now: i64) -> Self {
        Self { site, now, windows: FxHashMap::default(), workload_advice: FxHashMap::default() }
    }

    /// Returns advice for `jobs`, the tasks, components or attempts of one submission. Returns `None` if every run is
    /// excluded or the request is unknown. With `is_incomplete`, a larger task may be missing.
    pub fn advise_submission(&self, jobs: &[&Job], is_incomplete: bool) -> Option<AdviceView> {
        let last_job = *jobs.last()?;
        let is_array = last_job.get_array_index().is_some();
        let request = self.reconstruct_request(jobs).filter(|_| is_array || jobs.len() <= MAX_JOBS_PER_SUBMISSION)?;
        let runs: Vec<Candidate> = jobs.iter().map(|job| Candidate::new(job, RunMatch::Named)).collect();
        let input = SizingInput { now: self.now, is_incomplete, ..SizingInput::new(&request, &runs, self.site) };
        let advice = compute_advice(&input);
        let basis = format_count(advice.count_used_runs(), if is_array { "task" } else { "run" });
        build_view(last_job, &request, advice, basis)
    }

    /// Returns advice for the request of `job` from all of `workload_jobs`, the jobs of workload `workload_index`.
    pub fn advise_workload(
        &mut self,
        job: &Job,
        workload_index: usize,
        workload_jobs: &[&Job],
    ) -> Option<Rc<AdviceView>> {
        let key = (workload_index, job.requested, job.tasks, job.request_spec.clone(), job.queue.clone());
        if let Some(advice) = self.workload_advice.get(&key) {
            return advice.clone();
        }
        let request = self.reconstruct_request(&[job])?;
        let window = self.windows.entry(workload_index).or_insert_with(|| {
            let mut window = RunWindow::default();
            workload_jobs.iter().for_each(|&job| window.insert(job.clone(), self.site));
            window
        });
        let advice = window.compute_advice(&request, self.site, self.now, Default::default());
        let basis = format!("the {} of its workload", format_count(workload_jobs.len(), "job"));
        let view = build_view(job, &request, advice, basis).map(Rc::new);
        self.workload_advice.insert(key, view.clone());
        view
    }

    /// Returns the request for `tasks` without their outliers, if `advice` for all of them proposes such a split.
    pub fn advise_split(&self, tasks: &[&Job], summary: &ArraySummary, advice: &AdviceView) -> Option<SplitView> {
        advice.findings.iter().find(|finding| finding.rule == OUTLIERS_RULE)?.help.as_ref()?;
        let outlier_ids: FxHashSet<_> = summary.outliers.iter().map(|outlier| &outlier.id).collect();
        let (outliers, typical): (Vec<&Job>, Vec<&Job>) = tasks.iter().partition(|task| outlier_ids.contains(&task.id));
        let format_indices = |tasks: &[&Job]| {
            let indices: std::collections::BTreeSet<u64> =
                tasks.iter().filter_map(|task| task.get_array_index()).collect();
            format_index_ranges(&Vec::from_iter(indices))
        };
        let mut advice = AdviceView { findings: Vec::new(), ..self.advise_submission(&typical, false)? };
        let array_option = match tasks[0].dialect {
            Dialect::Slurm => Some("#SBATCH --array="),
            Dialect::Torque => Some("#PBS -t "),
            // `-J` takes a single range.
            Dialect::Pbs => None,
        };
        advice.directives.splice(..0, array_option.map(|option| option.to_owned() + &format_indices(&typical)));
        Some(SplitView { advice, outlier_indices: format_indices(&outliers) })
    }

    fn reconstruct_request(&self, submission_jobs: &[&Job]) -> Option<Request> {
        let last_job = *submission_jobs.last().filter(|job| job.requested.cpus.is_some())?;
        let mut request =
            infer_request(last_job, submission_jobs.iter().filter_map(|job| job.tasks).max().unwrap_or(1), self.site);
        if let Some(max_component_index) = submission_jobs.iter().filter_map(|job| job.get_component_index()).max() {
            let build_part = |index| {
                let job = submission_jobs.iter().rfind(|job| job.get_component_index() == Some(index))?;
                infer_request(job, job.tasks.unwrap_or(1), self.site).parts.pop()
            };
            request.parts = (0..=max_component_index).map(build_part).collect::<Option<_>>()?;
        }
        Some(request)
    }
}

/// Returns `None` if `advice`, for the `request` of `job`, rests on no run.
fn build_view(job: &Job, request: &Request, mut advice: Advice, basis: String) -> Option<AdviceView> {
    if advice.lacks_evidence() {
        return None;
    }
    let Directives { lines: directives, note } = build_directives(job, request, &advice.request);
    // A record does not show whether the script constrains the node type.
    advice.findings.retain(|finding| finding.rule != "node-types");
    Some(AdviceView {
        lines: advice.lines,
        directives,
        note,
        basis,
        findings: advice.findings,
        advised: advice.advised,
    })
}
