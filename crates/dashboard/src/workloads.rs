//! Groups a page's jobs into workloads, and builds the detail view of each.

use std::borrow::Cow;
use std::rc::Rc;

use jobsize_advise::audit::{Auditor, RankBy, Workload};
use jobsize_advise::summary::WorkloadKey;
use jobsize_core::text::escape_control_characters;
use jobsize_core::{Job, Site};
use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::advice::{AdviceView, Adviser};
use crate::audit::MetricsView;
use crate::larger_runs::LargestRuns;

/// A workload that has several jobs, or something to give back.
pub struct WorkloadGroup<'a> {
    key: WorkloadKey,
    /// In order of time.
    pub jobs: Vec<&'a Job>,
    audit: Option<Workload>,
}

pub struct Workloads<'a> {
    pub groups: Vec<WorkloadGroup<'a>>,
    /// For each job of the page: the index of its group, and the runs that bear on its request.
    pub memberships: Vec<Option<(usize, LargestRuns<'a>)>>,
}

#[derive(Serialize)]
pub struct WorkloadRow {
    name: String,
    user: String,
    /// `None` if it has nothing to give back.
    #[serde(rename = "now")]
    metrics: Option<MetricsView>,
    patterns: Vec<jobsize_advise::audit::Pattern>,
}

#[derive(Serialize)]
pub struct WorkloadDetail<'a> {
    issues: Vec<&'a str>,
    /// The job for whose request `advice` is.
    #[serde(rename = "job")]
    job_id: Option<Cow<'a, str>>,
    #[serde(rename = "next")]
    advice: Option<Rc<AdviceView>>,
}

impl<'a> Workloads<'a> {
    pub fn from_jobs(jobs: &'a [Job], site: &Site) -> Self {
        let mut auditor = Auditor::new(site, None);
        jobs.iter().for_each(|job| auditor.add(job.clone()));
        let get_key =
            |workload: &Workload| WorkloadKey { user: workload.user.clone(), name: workload.entry.name.clone() };
        let audited = auditor.finish(RankBy::All).workloads.into_iter();
        let mut audits: FxHashMap<_, _> = audited.map(|workload| (get_key(&workload), workload)).collect();
        let mut keys: Vec<_> = jobs.iter().map(WorkloadKey::from_job).zip(jobs).zip(0..).collect();
        keys.sort_by(|((a_key, a), _), ((b_key, b), _)| (a_key, get_time(a)).cmp(&(b_key, get_time(b))));
        let (mut groups, mut memberships) = (Vec::new(), vec![None; jobs.len()]);
        for members in keys.chunk_by(|a, b| a.0.0 == b.0.0) {
            let key = members[0].0.0.clone();
            let audit = audits.remove(&key);
            if members.len() > 1 || audit.is_some() {
                let jobs: Vec<&Job> = members.iter().map(|((_, job), _)| *job).collect();
                for ((_, job_index), largest_runs) in members.iter().zip(LargestRuns::collect(&jobs)) {
                    memberships[*job_index] = Some((groups.len(), largest_runs));
                }
                groups.push(WorkloadGroup { key, jobs, audit });
            }
        }
        Self { groups, memberships }
    }
}

fn get_time(job: &Job) -> Option<i64> {
    job.submitted.or(job.started)
}

impl WorkloadGroup<'_> {
    pub fn build_row(&self) -> WorkloadRow {
        let [name, user] = [&self.key.name, &self.key.user].map(|text| escape_control_characters(text).into());
        let entry = self.audit.as_ref().map(|workload| &workload.entry);
        let patterns = entry.map(|entry| entry.patterns.clone()).unwrap_or_default();
        WorkloadRow { name, user, metrics: entry.map(|entry| MetricsView::from_metrics(&entry.metrics)), patterns }
    }

    /// `index` is that of this group. `is_sized` selects the jobs that have a script of their own.
    pub fn build_detail(
        &self,
        index: usize,
        adviser: &mut Adviser,
        is_sized: impl Fn(&Job) -> bool,
    ) -> WorkloadDetail<'_> {
        let newest = self.jobs.iter().rfind(|job| job.state.has_ended() && is_sized(job));
        WorkloadDetail {
            issues: self.audit.iter().flat_map(|workload| &workload.issues).map(|issue| &*issue.message).collect(),
            job_id: newest.map(|job| escape_control_characters(&job.id)),
            advice: newest.and_then(|job| adviser.advise_workload(job, index, &self.jobs)),
        }
    }
}
