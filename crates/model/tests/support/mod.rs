//! Synthetic runs with known usage.
#![allow(dead_code, reason = "each test file uses a part of this")]

use jobsize_model::{Estimate, Estimator, Outcome, Resource, Risk, Run, Submission};

pub const GIB: u64 = 1 << 30;
pub const HOUR: u64 = 3600;

/// Returns a submission called `name` that requests 4 cores, 64 GiB and 24 hours.
pub fn build_job(name: &str) -> Submission<'_> {
    let (cpus, mem_bytes, seconds) = (Some(4), Some(64 * GIB), Some(24 * HOUR));
    Submission { user: "ada", name, submitted: 2_000_000_000, cpus, mem_bytes, seconds, input_bytes: None }
}

/// Returns a finished run of `job`, submitted two days after run `index - 1`.
pub fn build_run(job: Submission, index: usize, gib: f64, hours: f64) -> Run {
    let (submitted, elapsed) = (index as i64 * 2 * 86_400, (hours * HOUR as f64) as u64);
    Run {
        job: Submission { submitted, ..job },
        ended: submitted + elapsed as i64,
        outcome: Outcome::Finished,
        elapsed_seconds: Some(elapsed),
        peak_mem_bytes: Some((gib * GIB as f64) as u64),
    }
}

/// Returns `count` runs of `job` that use 95% to 100% of 4 GiB and one hour.
pub fn build_stable_runs(job: Submission, count: usize) -> Vec<Run> {
    let usage_fraction = |index: usize| 1.0 - (index * 7 % 11) as f64 / 200.0;
    (0..count).map(|index| build_run(job, index, 4.0 * usage_fraction(index), usage_fraction(index))).collect()
}

/// Returns a log-normal factor with a median of 1 and a log standard deviation of `sigma`.
pub fn sample_noise(random: &mut fastrand::Rng, sigma: f64) -> f64 {
    let normal = (0..12).map(|_| random.f64()).sum::<f64>() - 6.0;
    (sigma * normal).exp()
}

pub fn estimate_request(resource: Resource, runs: &[Run], job: &Submission) -> Option<Estimate> {
    let mut estimator = Estimator::new(resource);
    runs.iter().enumerate().for_each(|(tag, run)| estimator.add_run(tag, run));
    estimator.estimate_with_evidence(job, Risk::default())
}
