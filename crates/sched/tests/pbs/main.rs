//! Tests the PBS and Torque readers on captured jobs with known usage and on synthetic edge cases.

mod accounting;
mod exit_status;
mod formats;
mod ground_truth;
mod mutations;
mod summaries;
mod torque;

use std::path::Path;

use jobsize_core::Job;
use jobsize_sched::{Input, ReadStats, Result, Sink};

fn load_fixture(name: &str) -> Vec<u8> {
    std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/data").join(name)).unwrap()
}

fn try_read_jobs(bytes: &[u8]) -> Result<(Vec<Job>, ReadStats)> {
    let mut jobs = Vec::new();
    let mut on_job = |job| {
        jobs.push(job);
        Ok(())
    };
    let mut sink = Sink::new(None, &mut on_job);
    jobsize_sched::read_jobs(Input::new(bytes)?, None, &mut sink)?;
    let stats = sink.stats;
    Ok((jobs, stats))
}

/// Parses the jobs in `bytes`, and asserts that no record is unreadable.
#[track_caller]
fn read_jobs(bytes: impl AsRef<[u8]>) -> Vec<Job> {
    let (jobs, stats) = try_read_jobs(bytes.as_ref()).unwrap();
    assert_eq!(stats.unreadable_count, 0, "{stats:?}");
    jobs
}

#[track_caller]
fn read_single_job(bytes: impl AsRef<[u8]>) -> Job {
    let [job] = read_jobs(bytes).try_into().unwrap();
    job
}

/// Returns the last run of the job whose ID, without the server suffix, is `id`.
#[track_caller]
fn find_job<'a>(jobs: &'a [Job], id: &str) -> &'a Job {
    jobs.iter().rfind(|job| job.id.split('.').next() == Some(id)).unwrap_or_else(|| panic!("no job {id}"))
}

/// Builds a job from `attributes`, a semicolon-separated list of `key = value` pairs.
#[track_caller]
fn build_qstat_job(attributes: &str) -> Job {
    read_single_job(format!("Job Id: 7.head\n    {}\n", attributes.replace("; ", "\n    ")))
}
