//! The jobs that are still running, whose time so far is a lower bound.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::{Submission, compute_name_stem};

/// The running jobs that share a job's name stem.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct ActivePeers {
    /// These two cover those that have its request too.
    pub count: usize,
    pub max_elapsed_seconds: u64,
    pub max_stem_elapsed_seconds: u64,
}

/// Never empty.
#[derive(Debug, Default)]
struct Group {
    count: usize,
    /// The number of jobs for each start time.
    starts: BTreeMap<i64, usize>,
}

type GroupsByShape = FxHashMap<[Option<u64>; 3], Group>;

#[derive(Debug, Default)]
pub(crate) struct ActiveJobs {
    stems: FxHashMap<Box<str>, GroupsByShape>,
}

impl ActiveJobs {
    pub fn insert(&mut self, job: &Submission, started: i64) {
        let groups = self.stems.entry(compute_name_stem(job.name).into()).or_default();
        let group = groups.entry(job.get_shape()).or_default();
        group.count += 1;
        *group.starts.entry(started).or_default() += 1;
    }

    pub fn remove(&mut self, job: &Submission, started: i64) {
        let Some(groups) = self.stems.get_mut(&*compute_name_stem(job.name)) else { return };
        let Some(group) = groups.get_mut(&job.get_shape()) else { return };
        let Some(count) = group.starts.get_mut(&started) else { return };
        (group.count, *count) = (group.count - 1, *count - 1);
        if group.count == 0 {
            groups.remove(&job.get_shape());
        } else if *count == 0 {
            group.starts.remove(&started);
        }
    }

    pub fn find_peers(&self, job: &Submission) -> ActivePeers {
        let Some(groups) = self.stems.get(&*compute_name_stem(job.name)) else { return ActivePeers::default() };
        let compute_elapsed = |group: &Group| {
            group.starts.keys().next().map_or(0, |&start| job.submitted.saturating_sub(start).max(0) as u64)
        };
        let own_group = groups.get(&job.get_shape());
        ActivePeers {
            count: own_group.map_or(0, |group| group.count),
            max_elapsed_seconds: own_group.map_or(0, compute_elapsed),
            max_stem_elapsed_seconds: groups.values().map(compute_elapsed).max().unwrap_or(0),
        }
    }
}
