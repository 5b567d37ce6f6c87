//! Allocated and unused resource-hours, summed over jobs.

use std::collections::BTreeMap;

use jobsize_core::{Job, State};
use serde::Serialize;

use super::{Efficiency, UsageRatio};
use crate::diagnose::predicates;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Totals {
    #[serde(rename = "jobs")]
    pub job_count: u64,
    #[serde(rename = "states")]
    pub state_counts: BTreeMap<State, u64>,
    pub core_hours: AllocationTotals,
    /// Usage is the peak multiplied by the full duration, since a smaller request would have been exceeded.
    pub gib_hours: AllocationTotals,
    pub gpu_hours: AllocationTotals,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct AllocationTotals {
    #[serde(rename = "held")]
    pub allocated: f64,
    /// The portion of `allocated` with known usage. Excludes lower bounds and missing measurements.
    pub measured: f64,
    /// The unused portion of `measured`. `None` if nothing was measured.
    pub unused: Option<f64>,
}

/// Allocated resources multiplied by time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct ResourceHours {
    pub core_hours: f64,
    pub gib_hours: f64,
    pub gpu_hours: f64,
}

impl ResourceHours {
    pub fn to_array(self) -> [f64; 3] {
        [self.core_hours, self.gib_hours, self.gpu_hours]
    }

    /// Returns a weighted sum in core-hours, for ranking. On a typical node, one core corresponds to 8 GiB and one GPU
    /// to 32 cores.
    pub fn to_core_hour_equivalent(&self) -> f64 {
        self.core_hours + self.gib_hours / 8.0 + self.gpu_hours * 32.0
    }
}

impl AllocationTotals {
    fn add(&mut self, allocated: Option<f64>, ratio: Option<UsageRatio>) {
        let Some(allocated) = allocated.filter(|&allocated| allocated > 0.0) else { return };
        self.allocated += allocated;
        if let Some(ratio) = ratio.and_then(UsageRatio::get_reliable_value) {
            self.measured += allocated;
            *self.unused.get_or_insert(0.0) += allocated * (1.0 - ratio).max(0.0);
        }
    }

    pub fn compute_unused_fraction(&self) -> Option<f64> {
        Some(self.unused? / self.measured)
    }
}

impl Totals {
    pub fn add(&mut self, job: &Job) {
        self.job_count += 1;
        *self.state_counts.entry(job.state).or_default() += 1;
        let Some(hours) = job.used.elapsed.map(|elapsed| elapsed.as_hours()) else { return };
        let efficiency = Efficiency::from_job(job);
        self.core_hours.add(job.requested.cpus.map(|cpus| f64::from(cpus) * hours), efficiency.cpu);
        self.gib_hours.add(job.requested.mem_bytes.map(|limit| limit.as_gib() * hours), efficiency.memory);
        let measured_gpu_count = job.used.gpus.iter().filter(|gpu| gpu.utilization.is_some()).count() as f64;
        self.gpu_hours.add(Some(measured_gpu_count * hours), efficiency.gpu);
        self.gpu_hours.add(Some((f64::from(predicates::count_allocated_gpus(job)) - measured_gpu_count) * hours), None);
    }

    /// Returns the unused portion of the measured resource-hours.
    pub fn get_unused_hours(&self) -> ResourceHours {
        let [core_hours, gib_hours, gpu_hours] =
            [self.core_hours, self.gib_hours, self.gpu_hours].map(|allocated| allocated.unused.unwrap_or(0.0));
        ResourceHours { core_hours, gib_hours, gpu_hours }
    }

    pub fn from_jobs<'a>(jobs: impl IntoIterator<Item = &'a Job>) -> Self {
        let mut totals = Self::default();
        jobs.into_iter().for_each(|job| totals.add(job));
        totals
    }
}

impl std::ops::AddAssign for ResourceHours {
    fn add_assign(&mut self, other: Self) {
        self.core_hours += other.core_hours;
        self.gib_hours += other.gib_hours;
        self.gpu_hours += other.gpu_hours;
    }
}
