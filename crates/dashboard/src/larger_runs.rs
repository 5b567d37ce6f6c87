//! Finds the runs of a job's workload that a request sized from that job alone would not have held.

use jobsize_advise::diagnose::predicates::exceeded_limit;
use jobsize_core::{Finding, Job, Resources};
use rustc_hash::FxHashMap;

pub const LARGER_RUNS_RULE: &str = "larger-runs";

/// The runs that used the most time, memory and cores, each with that amount.
#[derive(Clone, Copy, Default)]
pub struct LargestRuns<'a>([Option<(f64, &'a Job)>; 3]);

impl<'a> LargestRuns<'a> {
    fn from_job(job: &'a Job) -> Self {
        let (elapsed, peak) = (job.used.elapsed, job.used.get_peak_memory());
        let amounts =
            [elapsed.map(|time| time.0 as f64), peak.map(|size| size.0 as f64), job.used.compute_busy_cores()];
        Self(amounts.map(|amount| Some((amount?, job))))
    }

    fn merge(self, other: Self) -> Self {
        let get_amount = |run: Option<(f64, &Job)>| run.map(|(amount, _)| amount);
        Self(std::array::from_fn(|index| {
            if get_amount(other.0[index]) > get_amount(self.0[index]) { other.0[index] } else { self.0[index] }
        }))
    }

    /// Returns for each of `workload_jobs`, which are in order of time, the largest of the runs that bear on its
    /// request: the later ones, those with the same request, and those that were killed.
    pub fn collect(workload_jobs: &[&'a Job]) -> Vec<Self> {
        let (mut by_request, mut killed) = (FxHashMap::<Resources, Self>::default(), Self::default());
        for job in workload_jobs {
            let largest = by_request.entry(job.requested).or_default();
            *largest = largest.merge(Self::from_job(job));
            killed = if exceeded_limit(job) { killed.merge(Self::from_job(job)) } else { killed };
        }
        let mut later = killed;
        let mut largest_runs: Vec<Self> = (workload_jobs.iter().rev())
            .map(|job| {
                later = later.merge(Self::from_job(job));
                later.merge(by_request[&job.requested])
            })
            .collect();
        largest_runs.reverse();
        largest_runs
    }

    /// Returns a warning if a run of another submission than that of `job` exceeded `advised`.
    pub fn check_request(self, job: &Job, advised: &Resources) -> Option<Finding> {
        // A job keeps its CPUs fully busy without needing more, so they count only where they are lowered.
        let cpus = advised.cpus.filter(|_| advised.cpus < job.get_usable_cpus()).map(|count| f64::from(count) + 0.5);
        let limits = [advised.seconds.map(|time| time.0 as f64), advised.mem_bytes.map(|size| size.0 as f64), cpus];
        let describe = |index: usize| {
            let (amount, run) = self.0[index].filter(|(_, run)| run.get_number() != job.get_number())?;
            limits[index].filter(|&limit| amount > limit)?;
            Some(match index {
                0 => format!("job {} ran for {}", run.id, run.used.elapsed?.format_duration()),
                1 => format!("job {} used {} of memory", run.id, run.used.get_peak_memory()?),
                _ => format!("job {} kept {amount:.1} cores busy", run.id),
            })
        };
        let examples: Vec<String> = (0..limits.len()).filter_map(describe).collect();
        (!examples.is_empty()).then(|| {
            let message = format!("Other jobs with a like name needed more: {}.", examples.join(", and "));
            Finding::new_warning(LARGER_RUNS_RULE, message).with_help(format!(
                "This request covers them too. For this run alone: `jobsize advise SCRIPT {}`.",
                job.get_number()
            ))
        })
    }
}
