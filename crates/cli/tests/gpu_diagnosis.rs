//! Replays invented NVML traces through `record`, and checks the diagnosis that `report` gives.

mod recorder;
mod support;

use recorder::*;
use support::Sandbox;

/// Utilization, SM activity, occupancy, tensor and DRAM activity, watts and GiB of VRAM.
const TRAINING: &str = "99 88 45 30 55 620 40";
const IDLE: &str = "0 0 0 0 0 75 40";
const DIAGNOSES: [&str; 7] = [
    "gpu-compute-bound",
    "gpu-memory-bound",
    "gpu-nearly-empty",
    "gpu-waiting",
    "gpu-stopped",
    "gpu-hang",
    "gpu-out-of-memory",
];

/// Records `command` as job 9000040 while GPU 0 replays `trace`, and returns the rule and text of each finding.
fn diagnose_trace(trace: &str, command: &str) -> Vec<(String, String)> {
    let sandbox = Sandbox::new();
    compile_c_source(&sandbox, "nvml.c", "libnvidia-ml.so.1", &["-shared", "-fPIC"]);
    sandbox.write_file("trace", trace);
    let variables = "LD_LIBRARY_PATH=$PWD TRACE=trace CUDA_VISIBLE_DEVICES=GPU-aaaa SLURM_GPUS_ON_NODE=1 \
        SLURM_JOB_ID=9000040 SLURM_JOB_CPUS_PER_NODE=4 SLURM_SUBMIT_DIR=$PWD";
    let record = format!("{variables} jobsize record --interval 0.25 --output run.jsonl -- sh -c '{command}'");
    run_shell(&sandbox, &format!("{record} >slurm-9000040.out 2>&1"));
    let report = sandbox.run_jobsize(&["report", "run.jsonl", "--json"]).parse_json();
    let findings = report["jobs"][0]["findings"].as_array().unwrap().iter();
    findings.map(|finding| (finding["rule"].as_str().unwrap().into(), finding.to_string())).collect()
}

#[track_caller]
fn assert_diagnosis(trace: &str, command: &str, expected_rule: &str, expected_text: &str) {
    let findings = diagnose_trace(trace, command);
    let diagnoses: Vec<_> = findings.iter().filter(|(rule, _)| DIAGNOSES.contains(&&**rule)).collect();
    let is_expected = matches!(diagnoses[..], [(rule, text)] if rule == expected_rule && text.contains(expected_text));
    assert!(is_expected, "{findings:#?}");
}

#[test]
fn training_is_compute_bound() {
    assert_diagnosis(&format!("0 {TRAINING}"), "sleep 5", "gpu-compute-bound", "88% SM activity");
}

#[test]
fn streaming_kernel_is_memory_bound() {
    assert_diagnosis("0 100 99 90 0 90 480 40", "sleep 5", "gpu-memory-bound", "90% of its memory bandwidth");
}

#[test]
fn single_block_is_nearly_empty() {
    assert_diagnosis("0 100 1 0 0 0 120 1", "sleep 5", "gpu-nearly-empty", "100% utilization, 1% SM activity");
}

#[test]
fn low_utilization_with_sleeping_host_is_waiting() {
    assert_diagnosis("0 30 26 14 9 16 250 40", "sleep 5", "gpu-waiting", "More CPUs alone will not help");
}

#[test]
fn cpu_phase_after_training_is_reported() {
    assert_diagnosis(&format!("0 {TRAINING}\n3 {IDLE}"), "sleep 15", "gpu-stopped", "job without a GPU");
}

#[test]
fn spinning_after_training_is_hang() {
    assert_diagnosis(&format!("0 {TRAINING}\n3 100 12 2 0 0 130 40"), "sleep 9", "gpu-hang", "130 W, against 620 W");
}

#[test]
fn cuda_error_in_log_is_out_of_gpu_memory() {
    let command = "sleep 4; echo torch.OutOfMemoryError: CUDA out of memory.; exit 1";
    assert_diagnosis(&format!("0 {TRAINING}"), command, "gpu-out-of-memory", "Host memory");
}

#[test]
fn only_vram_taken_in_one_step_is_preallocated() {
    let is_preallocated = |trace| diagnose_trace(trace, "sleep 6").iter().any(|(rule, _)| rule == "vram-preallocated");
    assert!(is_preallocated("0 0 0 0 0 0 75 0\n1 99 88 45 30 55 620 61"));
    assert!(!is_preallocated("0 99 88 45 30 55 620 30\n3 99 88 45 30 55 620 61"));
}
