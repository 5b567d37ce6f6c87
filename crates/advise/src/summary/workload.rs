//! Groups jobs into workloads: one user's jobs whose names differ only in their numbers, or in a workflow task's tag.

use jobsize_core::{Job, Text};

use crate::workflow::JobName;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WorkloadKey {
    pub user: Text,
    /// `align_#` for `align_17`.
    pub name: Text,
}

impl WorkloadKey {
    pub fn from_job(job: &Job) -> Self {
        let name = match JobName::parse(&job.name).filter(|name| !name.tag.is_empty()) {
            Some(name) => name.mask_tag(),
            None => jobsize_model::compute_name_stem(&job.name).into(),
        };
        Self { user: job.user.clone(), name }
    }
}
