use jobsize_core::job::Caveat;
use jobsize_core::usage::Bound;

use super::*;

const NO_FINDINGS: [&str; 0] = [];

#[test]
fn well_sized_job_has_no_findings() {
    assert_eq!(get_rule_ids(&make_job(8, 7.6, 16, 12.0)), NO_FINDINGS);
}

#[test]
fn oversized_serial_job_reports_each_resource() {
    let mut job = make_job(4, 0.99, 64, 9.0);
    job.requested.seconds = Some(Seconds::DAY);
    assert_eq!(get_rule_ids(&job), ["serial", "memory-unused", "time-unused"]);
    job.used.elapsed = Some(Seconds(20));
    assert_eq!(get_rule_ids(&job), ["too-short"]);
}

#[test]
fn killed_job_reports_no_unused_resources() {
    let mut job = make_job(1, 1.0, 8, 3.0);
    job.requested.seconds = Some(Seconds::DAY);
    job.state = State::OutOfMemory;
    assert_eq!(get_rule_ids(&job), ["out-of-memory"]);
    assert!(get_finding_text(&job, "out-of-memory").contains("missed the last rise"));
    job.exit_code = Some(0);
    job.add_caveat(Caveat::UnreportedKill);
    assert!(get_finding_text(&job, "out-of-memory").contains("check its results"));
    job.state = State::Timeout;
    assert_eq!(get_rule_ids(&job), ["timeout"]);
    job.add_caveat(Caveat::CpuTimeLimit);
    assert!(get_finding_text(&job, "timeout").contains("cput"));
}

#[test]
fn segfault_suggests_oom_only_near_limit() {
    let make_crashed_job = |peak| Job { state: State::Failed, exit_code: Some(139), ..make_job(1, 1.0, 8, peak) };
    assert_eq!(get_rule_ids(&make_crashed_job(7.8)), ["maybe-out-of-memory"]);
    assert!(get_finding_text(&make_crashed_job(1.0), "failed").contains("Keep the request"));
}

#[test]
fn near_limit_finding_depends_on_memory_metric() {
    let mut job = make_job(1, 1.0, 15, 14.5);
    assert_eq!(get_rule_ids(&job), ["memory-may-be-cache"]);
    job.used.memory.as_mut().unwrap().metric = MemoryMetric::AnonShmem;
    assert_eq!(get_rule_ids(&job), ["memory-near-limit"]);
}

#[test]
fn lower_bounds_are_not_reported_as_low_usage() {
    let mut job = make_job(8, 1.0, 64, 1.0);
    job.used.memory.as_mut().unwrap().peak.bound = Bound::AtLeast;
    job.used.cpu.as_mut().unwrap().bound = Bound::AtLeast;
    job.add_caveat(Caveat::Untracked);
    assert_eq!(get_rule_ids(&job), ["untracked"]);
    (job.used.cpu, job.used.memory, job.caveats) = (None, None, Vec::new());
    assert_eq!(get_rule_ids(&job), ["not-measured"]);
    assert!(get_finding_text(&job, "not-measured").contains("jobsize record"));
}

#[test]
fn whole_node_job_reports_no_unused_memory() {
    let mut job = make_job(64, 63.5, 250, 10.0);
    assert_eq!(get_rule_ids(&job), ["memory-unused"]);
    job.add_caveat(Caveat::WholeNodes);
    assert_eq!(get_rule_ids(&job), NO_FINDINGS);
}

#[test]
fn unused_memory_is_based_on_per_node_max() {
    let mut job = make_job(2, 2.0, 200, 95.0);
    job.requested.nodes = Some(2);
    job.used.memory.as_mut().unwrap().max_per_node = Bytes::GIB * 90;
    assert_eq!(get_rule_ids(&job), NO_FINDINGS);
}

#[test]
fn unrequested_cpus_are_explained_not_idle() {
    let make_one_cpu_job = |allocated_cpus| Job { specified_cpus: Some(1), ..make_job(allocated_cpus, 1.0, 16, 13.0) };
    assert_eq!(get_rule_ids(&make_one_cpu_job(2)), ["smt"]);
    let no_smt_site = Site::parse("[[nodes]]\nname = 'n'\nhosts = 'n1'\nthreads_per_core = 1").unwrap();
    assert_eq!(
        get_rule_ids_on_site(&Job { node_list: "n1".into(), ..make_one_cpu_job(2) }, &no_smt_site),
        ["extra-cpus"]
    );
    assert_eq!(get_rule_ids(&make_one_cpu_job(4)), ["extra-cpus"]);
    let mut site = Site::default();
    site.memory.max_per_cpu = Some(Bytes::MIB * 4556);
    assert_eq!(get_rule_ids_on_site(&make_one_cpu_job(4), &site), ["memory-adds-cpus"]);
    assert_eq!(get_rule_ids(&Job { caveats: vec![Caveat::WholeNodes], ..make_one_cpu_job(40) }), ["whole-nodes"]);
}

#[test]
fn single_active_node_reports_idle_nodes() {
    let mut job = make_job(128, 31.5, 16, 13.0);
    job.requested.nodes = Some(4);
    assert_eq!(get_rule_ids(&job), ["idle-nodes"]);
}

#[test]
fn resources_within_gpu_share_are_not_reported() {
    let site = make_gpu_site();
    assert_eq!(get_rule_ids_on_site(&with_gpus(make_job(4, 1.0, 32, 6.2), &[0.72], 5), &site), NO_FINDINGS);
    assert_eq!(get_rule_ids_on_site(&with_gpus(make_job(32, 18.0, 600, 360.0), &[0.9], 60), &site), ["past-gpu-share"]);
    let mut strict_site = site;
    strict_site.sizing.trim_inside_gpu_share = true;
    assert_eq!(
        get_rule_ids_on_site(&with_gpus(make_job(4, 1.0, 32, 6.2), &[0.72], 5), &strict_site),
        ["idle-cores", "memory-unused"]
    );
}

#[test]
fn single_active_gpu_reports_idle_gpus() {
    let job = with_gpus(make_job(4, 1.0, 32, 6.0), &[0.92, 0.0, 0.0, 0.0], 40);
    assert_eq!(get_rule_ids(&job), ["idle-gpus"]);
    assert!(get_finding_text(&job, "idle-gpus").contains("1 of 4"));
}

#[test]
fn unmeasured_gpu_is_unknown_not_idle() {
    let mut job = make_job(4, 1.0, 32, 6.0);
    job.requested.gpus = Some(1);
    assert_eq!(get_rule_ids(&job), ["gpu-not-measured"]);
}

#[test]
fn smaller_gpu_requires_low_vram_and_utilization() {
    let make_gpu_job = |utilization, vram_gib| with_gpus(make_job(4, 1.0, 32, 6.0), &[utilization], vram_gib);
    assert!(get_finding_text(&make_gpu_job(0.1, 5), "smaller-gpu").contains("1g.10gb"));
    assert!(get_finding_text(&make_gpu_job(0.4, 5), "smaller-gpu").contains("3g.40gb"));
    assert_eq!(get_rule_ids(&make_gpu_job(0.1, 76)), ["gpu-underused", "vram-nearly-full"]);
    assert!(get_finding_text(&make_gpu_job(0.1, 76), "vram-nearly-full").contains("in advance"));
}
