//! Tests the Slurm readers on records captured from a real cluster and on synthetic records in other sites' formats.

mod formats;
mod ground_truth;
mod pitfalls;

use std::ops::RangeInclusive;

use jobsize_core::{Job, Seconds};
use jobsize_sched::{Input, ReadStats, Result, Sink};

fn try_read_jobs(bytes: &[u8], columns: Option<&str>, poll_seconds: u64) -> Result<(Vec<Job>, ReadStats)> {
    let mut jobs = Vec::new();
    let mut on_job = |job| {
        jobs.push(job);
        Ok(())
    };
    let mut sink = Sink::new(Some(Seconds(poll_seconds)), &mut on_job);
    jobsize_sched::read_jobs(Input::new(bytes)?, columns, &mut sink)?;
    let stats = sink.stats;
    Ok((jobs, stats))
}

#[track_caller]
fn read_jobs(bytes: impl AsRef<[u8]>, poll_seconds: u64) -> Vec<Job> {
    let (jobs, stats) = try_read_jobs(bytes.as_ref(), None, poll_seconds).unwrap();
    assert_eq!(stats.unreadable_count, 0, "{:?}", stats.error_examples);
    jobs
}

#[track_caller]
fn read_single_job(text: impl AsRef<[u8]>) -> Job {
    let [job] = read_jobs(text, 30).try_into().unwrap();
    job
}

fn load_fixture(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/../../tests/data/slurm/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

#[track_caller]
fn find_job<'a>(jobs: &'a [Job], id: &str) -> &'a Job {
    jobs.iter().rfind(|job| job.id == id).unwrap_or_else(|| panic!("no job {id}"))
}

#[track_caller]
fn assert_peak_mib(job: &Job, expected_range: RangeInclusive<u64>) {
    let peak = job.used.get_peak_memory().map(|peak| peak.0 >> 20);
    assert!(
        peak.is_some_and(|peak| expected_range.contains(&peak)),
        "job {}: {peak:?} MiB is not in {expected_range:?}",
        job.id
    );
}
