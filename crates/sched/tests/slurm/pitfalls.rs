//! Tests records that other tools have parsed incorrectly.

use std::io::Write;

use base64::Engine;
use jobsize_core::job::Caveat;
use jobsize_core::usage::{Bound, Source};
use jobsize_core::{Bytes, Job, Seconds, State};

use crate::{assert_peak_mib, read_jobs, read_single_job};

#[test]
fn step_memory_sums_all_tasks() {
    let job = read_single_job("JobID|ReqMem|NTasks|MaxRSS|TRESUsageInTot\n1|10G|||\n1.0||4|2G|mem=7G\n");
    assert_peak_mib(&job, 7168..=7168);
    assert_peak_mib(&read_single_job("JobID|NTasks|MaxRSS\n1||\n1.0|4|2G\n"), 8192..=8192);
}

#[test]
fn sequential_steps_are_not_summed() {
    assert_peak_mib(
        &read_single_job("JobID|NTasks|MaxRSS\n1||\n1.batch|1|5M\n1.0|1|20G\n1.1|1|21G\n"),
        21_509..=21_509,
    );
}

#[test]
fn legacy_reqmem_is_per_node_or_per_cpu() {
    let parse_allocated_memory = |requested: &str| {
        read_single_job(format!("JobID|NNodes|AllocCPUS|ReqMem\n1|2|10|{requested}\n")).requested.mem_bytes
    };
    let to_gib = |count| Some(Bytes::GIB * count);
    assert_eq!(
        ["5G", "5Gn", "5Gc", "2.50G", "0n", "16?"].map(parse_allocated_memory),
        [to_gib(5), to_gib(10), to_gib(50), Some(Bytes(2560 << 20)), None, None]
    );
}

#[test]
fn unset_reqmem_is_unknown() {
    let job = read_single_job("JobID|State|ReqMem\n1|COMPLETED|18446744073709551616.00M\n");
    assert_eq!((job.state, job.requested.mem_bytes), (State::Completed, None));
}

#[test]
fn disabled_usage_accounting_yields_no_usage() {
    let job = read_single_job(
        "JobID|State|Elapsed|TotalCPU|MaxRSS\n1|COMPLETED|01:00:00|00:00:00|\n1.batch|COMPLETED|01:00:00|00:00:00|0\n1.extern|COMPLETED|01:00:00|00:00:00|12K\n",
    );
    assert_eq!((job.used.elapsed, job.used.cpu, job.used.memory), (Some(Seconds::HOUR), None, None));
}

#[test]
fn impossible_cpu_time_is_discarded() {
    let job = read_single_job("JobID|AllocCPUS|Elapsed|TotalCPU\n1|2|01:00:00|1-00:00:00\n");
    assert!(job.used.cpu.is_none() && job.has_caveat(Caveat::ImpossibleCpu));
}

#[test]
fn dominant_failed_step_overrides_exit_zero() {
    let get_exit_status = |step_time: &str| {
        let job = read_single_job(format!(
            "JobID|State|ExitCode|Elapsed\n1|COMPLETED|0:0|00:04:00\n1.0|FAILED|3:0|{step_time}\n"
        ));
        (job.state, job.exit_code)
    };
    assert_eq!(
        [get_exit_status("00:03:47"), get_exit_status("00:00:02")],
        [(State::Failed, Some(3)), (State::Completed, Some(0))]
    );
}

#[test]
fn long_job_with_short_steps_is_undersampled() {
    let steps: String = (0..50).map(|step| format!("1.{step}|00:00:12|1|\n")).collect();
    let job = read_single_job(format!("JobID|Elapsed|NTasks|MaxRSS\n1|00:10:00||\n1.batch|00:10:00|1|12M\n{steps}"));
    assert!(job.has_caveat(Caveat::FewPolls) && job.used.memory.unwrap().peak.bound == Bound::AtLeast);
}

#[test]
fn uneven_task_distribution_raises_max_per_node() {
    let get_max_per_node = |first_node_cpus: u32| {
        let rows = format!("1|2|8||\n1.batch|1|{first_node_cpus}|1|0\n1.0|2|8|8|1G\n");
        read_single_job(format!("JobID|NNodes|AllocCPUS|NTasks|MaxRSS\n{rows}")).used.memory.unwrap().max_per_node
    };
    assert_eq!([get_max_per_node(4), get_max_per_node(1)], [Bytes::GIB * 4, Bytes::GIB * 7]);
}

#[test]
fn recorder_step_is_excluded() {
    let job = read_single_job(
        "JobID|JobName|State|NTasks|MaxRSS\n1|a|COMPLETED||\n1.batch|batch|COMPLETED|1|1G\n1.0|jobsize-record|CANCELLED|8|4M\n",
    );
    assert_eq!((job.tasks, job.used.get_peak_memory()), (None, Some(Bytes::GIB)));
}

fn build_gpu_job(allocated_tres: &str, used_tres: &str) -> Job {
    read_single_job(format!(
        "JobID|ReqTRES|AllocTRES|TRESUsageInTot\n1|cpu=1|{allocated_tres}|\n1.batch|||mem=1G,{used_tres}\n"
    ))
}

#[test]
fn gpu_usage_is_averaged_and_zero_is_unknown() {
    let job = build_gpu_job("gres/gpu:a100=2,gres/gpu=2,gres/gpumem=0", "gres/gpumem=8G,gres/gpuutil=170");
    assert_eq!(
        (job.requested.gpus, job.used.compute_gpu_utilization(), job.used.gpus[1].mem_bytes),
        (Some(2), Some(0.85), Some(Bytes::GIB * 4))
    );
    assert!(job.used.gpus[0].utilization_is_peak);
    let mig_job = build_gpu_job("gres/gpu:1g.10gb=1", "gres/gpumem=0,gres/gpuutil=0");
    assert_eq!((mig_job.requested.gpus, mig_job.used.gpus.len()), (Some(1), 0));
    let exclusive_job = build_gpu_job("cpu=64,gres/gpu=4", "");
    assert!(exclusive_job.requested.gpus == Some(4) && exclusive_job.has_caveat(Caveat::WholeNodes));
}

#[test]
fn zero_utilization_on_multiple_gpus_is_unknown() {
    let get_utilization =
        |allocated_tres| build_gpu_job(allocated_tres, "gres/gpumem=8G,gres/gpuutil=0").used.compute_gpu_utilization();
    assert_eq!([get_utilization("gres/gpu=1"), get_utilization("gres/gpu=2")], [Some(0.0), None]);
}

fn build_job_with_jobstats(json: &str) -> Job {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(json.as_bytes()).unwrap();
    build_job_with_comment(&format!(
        "JS1:{}",
        base64::engine::general_purpose::STANDARD.encode(encoder.finish().unwrap())
    ))
}

fn build_job_with_comment(comment: &str) -> Job {
    read_single_job(format!(
        "JobID|AdminComment|Elapsed|TotalCPU|MaxRSS\n1|{comment}|01:00:00|50:00.000|\n1.batch||01:00:00|50:00.000|9G\n"
    ))
}

#[test]
fn jobstats_overrides_sacct_per_field() {
    let node = r#""total_time": 1800, "gpu_utilization": {"0": 92, "3": 0}, "gpu_used_memory": {"0": 5}"#;
    let full = build_job_with_jobstats(&format!(
        r#"{{"total_time": 3600, "nodes": {{"a": {{"used_memory": 1073741824, {node}}}}}}}"#
    ));
    assert_eq!((full.used.get_peak_memory(), full.used.compute_busy_cores()), (Some(Bytes::GIB), Some(0.5)));
    assert_eq!(full.used.gpus.iter().map(|gpu| gpu.utilization).collect::<Vec<_>>(), [Some(0.92), Some(0.0)]);
    let partial = build_job_with_jobstats(&format!(r#"{{"total_time": 0, "nodes": {{"a": {{{node}}}}}}}"#));
    assert_eq!(
        (partial.used.get_peak_memory(), partial.used.cpu.unwrap().source),
        (Some(Bytes::GIB * 9), Source::Monitoring)
    );
    for comment in ["JS1:Short", "JS1:None", "JS1:damaged"] {
        assert_eq!(build_job_with_comment(comment).used, build_job_with_comment("").used);
    }
}

#[test]
fn free_text_may_contain_delimiters_and_newlines() {
    let jobs = read_jobs(
        "JobID|JobName|State|Comment|Elapsed|SubmitLine\n1|a|b\n\nc|FAILED|x|y|00:00:05|sbatch --wrap a | b\nsecond line\n2|z|COMPLETED||00:00:06|sbatch\n",
        1,
    );
    let actual: Vec<_> = jobs.iter().map(|job| (job.name.as_str(), job.state, job.used.elapsed.unwrap().0)).collect();
    assert_eq!(actual, [("a|b\n\nc", State::Failed, 5), ("z", State::Completed, 6)]);
}

#[test]
fn json_versions_parse_identically() {
    let parse_job = |fields: &str| {
        read_single_job(format!(r#"{{"meta": {{}}, "jobs": [{{"job_id": 15, {fields}}}], "errors": []}}"#))
    };
    let old = parse_job(
        r#""state": {"current": "TIMEOUT"}, "time": {"limit": 90}, "array": {"job_id": 14, "task_id": 0}, "nodes": "n[1-2]",
        "steps": [{"step": {"id": 0}, "tasks": {"count": 2}, "tres": {"requested": {"total": [{"type": "mem", "count": 4096}]}}}]"#,
    );
    let new = parse_job(
        r#""state": {"current": ["TIMEOUT", "REQUEUE_FED"]}, "time": {"limit": {"set": true, "infinite": false, "number": 90}},
        "array": {"job_id": 14, "task_id": {"set": true, "number": 0}}, "nodes": {"count": 2, "range": "n[1-2]"},
        "steps": [{"step": {"id": "15.0"}, "tasks": {"count": 2}, "tres": {"requested": {"total": [{"type": "mem", "count": 4096}]}}}]"#,
    );
    assert_eq!(old, new);
    assert_eq!(
        (&*new.id, new.state, new.requested.seconds, new.used.get_peak_memory()),
        ("14_0", State::Timeout, Some(Seconds(5400)), Some(Bytes(4096)))
    );
    assert_eq!(
        parse_job(r#""time": {"limit": {"set": false, "infinite": true, "number": 7}}"#).requested.seconds,
        None
    );
}

#[test]
fn patched_seff_output_is_parsed() {
    let job = read_single_job(
        "Cluster: big\nJob ID: 7\nState: ['COMPLETED']\nCores: 2\nTasks: 1\nNodes: 1\n\
        Job Wall-time:   10.0%  00:06:00 of 01:00:00 time limit\nCPU Efficiency:  50.0%  00:06:00 of 00:12:00 core-walltime\n\
        Mem Efficiency:  25.0%  1.00 GB of 4.00 GB\n",
    );
    assert_eq!(
        (job.state, job.requested.seconds, job.used.compute_busy_cores()),
        (State::Completed, Some(Seconds::HOUR), Some(1.0))
    );
    assert_eq!(
        (job.used.memory.unwrap().peak.get_reliable_value(), job.requested.mem_bytes),
        (Some(Bytes::GIB), Some(Bytes::GIB * 4))
    );
}

#[test]
fn truncated_input_never_lowers_reliable_peak() {
    let rows = "JobID|State|Elapsed|NTasks|MaxRSS\n1|COMPLETED|01:00:00||\n1.batch|COMPLETED|01:00:00|1|8123456K\n";
    let qstat_output = "Job Id: 1.a\n    job_state = F\n    Exit_status = 0\n    resources_used.mem = 8123456kb\n";
    let summary = "PBS Job 41.head\nCPU time  : 00:06:00\nWall time : 00:06:07\nMem usage : 8123456kb\n";
    for text in [rows, qstat_output, summary] {
        let peak = |end: usize| {
            let (jobs, _) = crate::try_read_jobs(&text.as_bytes()[..end], None, 30).ok()?;
            jobs.first()?.used.memory?.peak.get_reliable_value()
        };
        let peaks: Vec<_> = (0..=text.len()).filter_map(peak).collect();
        assert!(peaks.len() > 1 && peaks.iter().all(|&peak| peak == Bytes::KIB * 8_123_456), "{peaks:?} in {text}");
    }
}

fn read_gpu_step(gres: &str, total: &str, maximum: &str) -> jobsize_core::usage::GpuUsage {
    let header = "JobID|State|Elapsed|AllocTRES|NTasks|TRESUsageInTot|TRESUsageInMax";
    let rows = format!("7|RUNNING|01:00:00|cpu=4,{gres}|||\n7.batch|RUNNING|01:00:00||1|{total}|{maximum}");
    read_single_job(format!("{header}\n{rows}\n")).used.gpus.pop().unwrap_or_default()
}

#[test]
fn gpu_peak_overrides_last_poll() {
    let gpu = read_gpu_step("gres/gpu=1", "gres/gpumem=1M,gres/gpuutil=0", "gres/gpumem=2M,gres/gpuutil=100");
    assert_eq!((gpu.utilization, gpu.mem_bytes.map(|bytes| bytes.0)), (Some(1.0), Some(2 << 20)));
}

#[test]
fn missing_and_placeholder_gpu_values_are_unknown() {
    assert_eq!(read_gpu_step("gres/gpu=1", "gres/gpumem=900M", "").utilization, None);
    assert_eq!(read_gpu_step("gres/gpu=1", "gres/gpumem=18446744073709551615,gres/gpuutil=9", "").mem_bytes, None);
}

#[test]
fn amd_gpuutil_is_occupancy() {
    let gpu = read_gpu_step("gres/gpu:mi250x=2", "gres/gpumem=900M,gres/gpuutil=12", "");
    let occupancy = gpu.metrics[&jobsize_core::series::Metric::GpuOccupancy].value;
    assert_eq!((gpu.utilization, occupancy), (None, 0.12));
}
