//! Tests states and metrics that are derived from several attributes.

use jobsize_core::State::{self, Cancelled, Completed, Failed, NodeFailure, OutOfMemory, Requeued, Timeout};
use jobsize_core::job::Caveat;
use jobsize_core::{Bytes, Job};
use jobsize_sched::pbs::apply_file_name_hint;

use crate::{build_qstat_job, read_single_job};

const LIMITS: &str = "Resource_List.select = 1:ncpus=2:mem=10gb; Resource_List.walltime = 01:00:00";

fn build_job_with_usage(walltime: &str, memory: &str, extra_attributes: &str) -> Job {
    build_qstat_job(&format!(
        "{LIMITS}; resources_used.walltime = {walltime}; resources_used.mem = {memory}; {extra_attributes}"
    ))
}

#[test]
fn state_derives_from_exit_status_and_usage() {
    for (walltime, memory, extra_attributes, state) in [
        ("600", "1gb", "Exit_status = -11", Requeued),
        ("600", "1gb", "Exit_status = -10", Failed),
        ("600", "1gb", "Exit_status = -20", NodeFailure),
        ("600", "1gb", "Exit_status = 137", Failed),
        ("600", "9900mb", "Exit_status = 137", OutOfMemory),
        ("600", "9900mb", "Exit_status = 265", OutOfMemory),
        ("600", "9900mb", "Exit_status = 137; substate = 91", Cancelled),
        ("600", "10gb", "Exit_status = 0", Completed),
        ("600", "10gb", "Exit_status = 1", Failed),
        ("600", "1gb", "Exit_status = 1; comment = Cgroup mem limit exceeded", OutOfMemory),
        ("600", "1gb", "Exit_status = 143; substate = 91", Cancelled),
        ("600", "1gb", "Exit_status = 143; substate = 93", Failed),
        ("600", "1gb", "Exit_status = 0; substate = 91", Cancelled),
        // Older servers have no exit codes for limits.
        ("3630", "1gb", "Exit_status = 271", Timeout),
        ("600", "11gb", "Exit_status = 271", OutOfMemory),
        ("600", "1gb", "Exit_status = 271", Cancelled),
        ("3630", "1gb", "Exit_status = 0", Completed),
    ] {
        assert_eq!(
            build_job_with_usage(walltime, memory, &format!("job_state = F; {extra_attributes}")).state,
            state,
            "{walltime} {memory} {extra_attributes}"
        );
    }
    assert!(build_job_with_usage("3630", "1gb", "job_state = F; Exit_status = 271").has_caveat(Caveat::UnreportedKill));
}

#[test]
fn requeued_job_is_pending_despite_exit_status() {
    let job = build_job_with_usage("600", "1gb", "job_state = Q; Exit_status = -20");
    assert_eq!((job.state, job.exit_code, job.used.elapsed), (State::Pending, None, None));
}

#[test]
fn saved_record_at_limit_is_not_completed() {
    for (walltime, memory, state) in [("3600", "1gb", Timeout), ("600", "10gb", OutOfMemory), ("600", "9gb", Completed)]
    {
        let mut job = build_job_with_usage(walltime, memory, "job_state = R");
        apply_file_name_hint("resource_usage_7.head", &mut job);
        assert_eq!(job.state, state);
    }
}

#[test]
fn job_wide_memory_applies_if_allocated_or_exceeded() {
    let build_job = |extra_attributes: &str| {
        build_qstat_job(&format!(
            "job_state = F; Resource_List.select = 1:ncpus=1; Resource_List.mem = 4gb; {extra_attributes}"
        ))
    };
    assert_eq!(build_job("Exit_status = 0; exec_vnode = (a:ncpus=1)").requested.mem_bytes, None);
    assert_eq!(
        build_job("Exit_status = 0; exec_vnode = (a:ncpus=1:mem=2gb)").requested.mem_bytes,
        Some(Bytes::GIB * 2)
    );
    assert_eq!(build_job("Exit_status = -27").requested.mem_bytes, Some(Bytes::GIB * 4));
}

#[test]
fn max_per_node_is_capped_by_allocation() {
    let get_max_per_node_gib = |select: &str, used: &str| {
        let hosts = "exec_host = a/0*8+b/0*8+c/0*8+d/0*8; resources_used.walltime = 3600";
        let job = build_qstat_job(&format!(
            "job_state = F; Exit_status = 0; {hosts}; Resource_List.select = {select}; resources_used.mem = {used}"
        ));
        job.used.memory.unwrap().max_per_node.0 >> 30
    };
    assert_eq!(get_max_per_node_gib("4:mem=16gb", "6gb"), 6);
    assert_eq!(get_max_per_node_gib("4:mem=16gb", "40gb"), 16);
    assert_eq!(get_max_per_node_gib("1:mem=32gb+3:mem=4gb", "40gb"), 32);
    assert_eq!(get_max_per_node_gib("4:ncpus=8", "40gb"), 40);
}

#[test]
fn gpu_totals_are_divided_per_gpu() {
    let parse_gpu_usage = |count: u32, used: &str| {
        build_qstat_job(&format!(
            "job_state = F; Exit_status = 0; Resource_List.select = 1:ngpus={count}; resources_used.{used}"
        ))
        .used
        .gpus
    };
    let two_gpus = parse_gpu_usage(2, "gpu_util = 170; resources_used.gpu_mem = 8gb");
    assert_eq!(
        (two_gpus.len(), two_gpus[1].utilization, two_gpus[1].mem_bytes, two_gpus[1].averaged),
        (2, Some(0.85), Some(Bytes::GIB * 4), true)
    );
    assert_eq!(parse_gpu_usage(4, "gpupercent = 100")[0].utilization, Some(0.25));
    assert_eq!(parse_gpu_usage(1, "gpu_percent_avg = 72")[0].utilization, Some(0.72));
    assert!(parse_gpu_usage(2, "gpu_percent_avg = 72").is_empty() && parse_gpu_usage(0, "gpu_util = 0").is_empty());
}

#[test]
fn dates_use_server_time_zone() {
    let times = "ctime = Tue Jul  1 11:00:00 2025; obittime = Tue Jul  1 12:00:00 2025";
    let job = build_qstat_job(&format!("job_state = F; Exit_status = 0; {times}; history_timestamp = 1751364001"));
    assert_eq!((job.submitted, job.ended), (Some(1_751_360_400), Some(1_751_364_000)));
}

#[test]
fn deleted_pending_subjob_ignores_array_timestamps() {
    let inherited_attributes = "stime=1700000000|obittime=1700000500|substate=91|Exit_status=1";
    let job = read_single_job(format!("Job Id: 7[3].head|Job_Name=x|job_state=F|{inherited_attributes}\n"));
    assert_eq!((job.state, job.started, job.used.elapsed), (Cancelled, None, None));
}
