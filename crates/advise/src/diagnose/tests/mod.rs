//! Diagnosis tests on synthetic jobs with known expected findings.

mod accounting;
mod recorded;

use jobsize_core::usage::{GpuUsage, Measurement, Memory, MemoryMetric, Source};
use jobsize_core::{Bytes, CpuTime, Finding, Job, Resources, Seconds, Site, State};

use super::diagnose_job;

/// Returns a single-node job that completed after one hour of a two-hour limit, with `busy_cores` and `peak_gib` as its
/// usage.
pub(crate) fn make_job(cpus: u32, busy_cores: f64, limit_gib: u32, peak_gib: f64) -> Job {
    let requested = Resources {
        nodes: Some(1),
        cpus: Some(cpus),
        gpus: Some(0),
        mem_bytes: Some(Bytes::GIB * limit_gib),
        seconds: Some(Seconds::HOUR * 2),
    };
    let mut job =
        Job { id: "1".into(), state: State::Completed, requested, specified_cpus: Some(cpus), ..Job::default() };
    job.used.elapsed = Some(Seconds::HOUR);
    job.used.cpu = Some(Measurement::new_exact(CpuTime::from(busy_cores * 3600.0), Source::Accounting));
    job.used.memory = Some(Memory::from_total(
        Measurement::new_exact(Bytes::GIB.times(peak_gib), Source::Accounting),
        MemoryMetric::Unknown,
    ));
    job
}

/// Adds one 80 GiB H100 to `job` for each mean in `utilization`.
pub(crate) fn with_gpus(mut job: Job, utilization: &[f64], vram_gib: u32) -> Job {
    job.requested.gpus = Some(utilization.len() as u32);
    job.gpu_type = "H100".into();
    let make_gpu = |&utilization| GpuUsage {
        utilization: Some(utilization),
        mem_bytes: Some(Bytes::GIB * vram_gib),
        mem_total_bytes: Some(Bytes::GIB * 80),
        ..GpuUsage::default()
    };
    job.used.gpus = utilization.iter().map(make_gpu).collect();
    job
}

/// Returns a site whose nodes have 168 cores, 960 GiB and four H100s, so one GPU share is 42 cores and 240 GiB.
pub(crate) fn make_gpu_site() -> Site {
    let gpus = vec![jobsize_core::site::Gpu { model: Some("H100".into()), count: Some(4), ..Default::default() }];
    let node =
        jobsize_core::site::NodeType { cores: Some(168), memory: Some(Bytes::GIB * 960), gpus, ..Default::default() };
    Site { nodes: vec![node], ..Site::default() }
}

fn get_rule_ids_on_site(job: &Job, site: &Site) -> Vec<&'static str> {
    diagnose_job(job, site).iter().map(|finding| finding.rule).collect()
}

fn get_rule_ids(job: &Job) -> Vec<&'static str> {
    get_rule_ids_on_site(job, &Site::default())
}

/// Returns the message and help of the finding for `rule`. Panics if there is none.
#[track_caller]
fn get_finding_text(job: &Job, rule: &str) -> String {
    let matching = diagnose_job(job, &Site::default()).into_iter().find(|finding| finding.rule == rule);
    let Some(Finding { message, help, .. }) = matching else { panic!("no {rule} in {:?}", get_rule_ids(job)) };
    format!("{message} {}", help.unwrap_or_default())
}
