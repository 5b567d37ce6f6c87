//! Tests `jobsize record` against a stub of NVIDIA's NVML library.

mod recorder;
mod support;

use jobsize_core::series::Metric;
use jobsize_core::{Bytes, Job};
use recorder::*;
use support::{CommandOutput, Sandbox};

fn run_recorder(variables: &str) -> (CommandOutput, Sandbox) {
    let sandbox = Sandbox::new();
    compile_c_source(&sandbox, "nvml.c", "libnvidia-ml.so.1", &["-shared", "-fPIC"]);
    let command = "sh -c 'echo ${USER_PID:-$$} >gpu-user; sleep 3; echo done'";
    let outcome = run_shell(&sandbox, &format!("LD_LIBRARY_PATH=$PWD {variables} jobsize record -- {command}"));
    (outcome.assert_exit_code(0).assert_output_contains("done"), sandbox)
}

fn record_job(variables: &str) -> Job {
    load_single_recording(&run_recorder(variables).1).job
}

fn record_gpu_metrics(variables: &str) -> Vec<(Option<f64>, Option<f64>)> {
    record_job(variables).used.gpus.iter().map(|gpu| (gpu.utilization, gpu.mem_bytes.map(Bytes::as_gib))).collect()
}

const BUSY_GPU_METRICS: (Option<f64>, Option<f64>) = (Some(0.8), Some(10.0));
const IDLE_GPU_METRICS: (Option<f64>, Option<f64>) = (Some(0.0), Some(1.0));

#[test]
fn gpu_selected_by_uuid_reports_all_metrics() {
    for driver in ["new", "old-driver"] {
        let (outcome, sandbox) = run_recorder(&format!("STAND_IN={driver} CUDA_VISIBLE_DEVICES=GPU-aaaa"));
        outcome.assert_output_contains("GPU 0 80% busy, 10 GiB peak of 80 GiB, NVIDIA H100");
        let series = load_single_recording(&sandbox).job.series.unwrap();
        let (node, [gpu]) = (&series.nodes[0], &series.nodes[0].gpus[..]) else { panic!("{series:?}") };
        let get_max = |metric| node.summarise_track(&gpu.tracks[&metric]).unwrap().max as f32;
        assert_eq!(
            (gpu.uuid.as_str(), get_max(Metric::GpuTensor), get_max(Metric::GpuPower)),
            ("GPU-aaaa", 0.4, 300.0)
        );
        let seconds: f64 = node.iter_buckets(&gpu.tracks[&Metric::GpuPower]).map(|bucket| bucket.get_duration()).sum();
        assert_near(gpu.energy_joules.unwrap(), 300.0 * seconds);
    }
}

#[test]
fn gpus_of_other_jobs_are_excluded() {
    assert_eq!(record_gpu_metrics("CUDA_VISIBLE_DEVICES=1"), [IDLE_GPU_METRICS]);
    assert_eq!(record_gpu_metrics("CUDA_VISIBLE_DEVICES=GPU-bb"), [IDLE_GPU_METRICS]);
    assert_eq!(record_gpu_metrics("CUDA_VISIBLE_DEVICES="), []);
}

#[test]
fn unlisted_gpu_is_recorded_only_when_used() {
    assert_eq!(record_gpu_metrics(""), [BUSY_GPU_METRICS]);
    assert_eq!(record_gpu_metrics("STAND_IN=old-driver"), [BUSY_GPU_METRICS]);
    assert_eq!(record_gpu_metrics("USER_PID=1"), []);
}

#[test]
fn shard_job_reports_only_its_own_processes() {
    let variables = "SLURM_JOB_ID=9000031 SLURM_SHARDS_ON_NODE=2 CUDA_VISIBLE_DEVICES=0";
    assert_eq!(record_gpu_metrics(variables), [(Some(0.15), Some(Bytes::MIB.as_gib()))]);
    assert_eq!(record_gpu_metrics(&format!("{variables} USER_PID=1")), []);
}

#[test]
fn full_allocation_records_all_gpus_except_lost() {
    let job_variables = "SLURM_JOB_ID=9000030 SLURM_GPUS_ON_NODE=3 CUDA_VISIBLE_DEVICES=0";
    assert_eq!(record_gpu_metrics(job_variables), [BUSY_GPU_METRICS, IDLE_GPU_METRICS]);
}

#[test]
fn mig_slice_reports_only_per_slice_metrics() {
    let job = record_job("CUDA_VISIBLE_DEVICES=MIG-eeee,MIG-ffff");
    let metrics: Vec<_> =
        job.used.gpus.iter().map(|gpu| (gpu.utilization, gpu.mem_bytes, gpu.mem_total_bytes)).collect();
    let build_slice_metrics = |utilization, gib| (utilization, Some(Bytes::GIB * gib), Some(Bytes::GIB * 10));
    assert_eq!(metrics, [build_slice_metrics(Some(0.3), 3), build_slice_metrics(None, 2)]);
    assert_eq!(job.series.unwrap().nodes[0].gpus[0].energy_joules, None, "the card's power is shared");
}

#[test]
fn driver_failure_does_not_fail_job() {
    for failure_mode in ["no-driver", "hang"] {
        let job = record_job(&format!("STAND_IN={failure_mode} CUDA_VISIBLE_DEVICES=0"));
        assert_eq!((job.used.gpus.len(), job.exit_code), (0, Some(0)));
    }
    run_recorder("STAND_IN=crash CUDA_VISIBLE_DEVICES=0").0.assert_output_contains("the recorder stopped early");
}
