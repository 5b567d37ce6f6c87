//! Tests `jobsize record` in real Slurm jobs.

mod recorder;
mod support;

use std::sync::Mutex;

use jobsize_core::job::Caveat;
use jobsize_core::job::RECORDER_STEP;
use jobsize_core::series::Metric;
use jobsize_core::{Bytes, Job, Resources, Seconds, State};
use jobsize_record::{ExceededLimit, Status};
use recorder::*;
use support::{Cluster, wait_until};

const TWO_NODE_OPTIONS: &str = "-N2 -n2 -p cpu --mem=1G";
/// Serializes GPU tests: some stub GPUs are faulty, and a job is allocated those while another job occupies the first
/// ones.
static GPU_TEST_LOCK: Mutex<()> = Mutex::new(());

/// Runs a job with `options` and `body` to completion, and returns the cluster and the job ID.
fn run_job(options: &str, body: &str) -> (Cluster, String) {
    let cluster = Cluster::new();
    compile_c_source(&cluster.sandbox, "work.c", "work", &[]);
    cluster.write_file("job.sh", &format!("#!/bin/bash\n#SBATCH -t 9 -o log\n{body}\n"));
    let id = cluster.submit_job(&format!("{options} job.sh"));
    cluster.wait_for_job(&id);
    wait_until("the recorder has exited", || {
        load_recordings(&cluster.sandbox).iter().all(|recording| recording.status != Status::Live)
    });
    (cluster, id)
}

fn get_node_peaks_mib(job: &Job) -> Vec<f64> {
    let nodes = &job.series.as_ref().unwrap().nodes;
    nodes.iter().map(|node| node.summarise_metric(Metric::Memory).unwrap().max / Bytes::MIB.0 as f64).collect()
}

#[test]
#[ignore = "needs the test cluster"]
fn script_mode_records_all_steps_on_two_nodes() {
    let steps = "srun bash -c './work hold $((600 - SLURM_NODEID * 300)) burn 2000 meet 2 sleep 3000' &\nwait\n\
        srun --exact -n2 --immediate=60 true";
    let (cluster, id) =
        run_job(&format!("{TWO_NODE_OPTIONS} -t 8"), &format!("set -e\njobsize record -o run.jsonl\n{steps}"));
    let job = read_recording_file(&cluster.sandbox, "run.jsonl").job;
    assert_eq!(job, load_single_recording(&cluster.sandbox).job);
    assert_eq!(
        (job.id.as_str(), job.state, job.exit_code, &job.caveats[..]),
        (&*id, State::Completed, Some(0), &[][..])
    );
    let (mem_bytes, seconds) = (Some(Bytes::GIB * 2), Some(Seconds(480)));
    assert_eq!(job.requested, Resources { nodes: Some(2), cpus: Some(2), gpus: Some(0), mem_bytes, seconds });
    assert_cpu_time(&job, &cluster.sandbox);
    assert_peak_memory(&job, 900);
    get_node_peaks_mib(&job).into_iter().zip([600.0, 300.0]).for_each(|(peak, expected)| assert_near(peak, expected));
    assert_eq!(job.submission.unwrap().script_path.as_deref(), cluster.sandbox.resolve_path("job.sh").to_str());
    assert!(cluster.sandbox.read_file("log").starts_with(&format!("jobsize: {id} (job.sh) completed")));
    cluster
        .run_shell("cat log")
        .assert_output_contains("of 00:08:00")
        .assert_output_contains("peak of 1 GiB, on the fullest of 2 nodes");
    cluster
        .run_shell(&format!("sacct -nP -o JobName,State -j {id}"))
        .assert_output_contains(&format!("{RECORDER_STEP}|COMPLETED"));

    let report = cluster.run_shell(&format!("jobsize report --json {id}")).assert_exit_code(0).parse_json();
    assert_eq!(report["jobs"].as_array().unwrap().len(), 1, "the recording and the accounting record are one job");
    assert_eq!(report["jobs"][0]["used"]["mem_bytes"], job.used.get_peak_memory().unwrap().0);
}

#[test]
#[ignore = "needs the test cluster"]
fn heterogeneous_components_are_recorded_separately() {
    let _lock_guard = GPU_TEST_LOCK.lock();
    let header = "#SBATCH -p cpu --mem=1G\n#SBATCH hetjob\n#SBATCH -p gpu -N2 --gres=gpu:1 --mem=500M";
    let (first_workload, second_workload) = ("./work hold 600 meet 3 sleep 3000", "./work hold 150 meet 3 sleep 3000");
    for body in [
        format!("jobsize record -o run.jsonl\nsrun {first_workload} : {second_workload}"),
        format!("srun jobsize record -- {first_workload} : jobsize record -- {second_workload}"),
    ] {
        let (cluster, id) = run_job("", &format!("{header}\n{body}"));
        let jobs: Vec<Job> = load_recordings(&cluster.sandbox).into_iter().map(|recording| recording.job).collect();
        let requested_memory: Vec<_> =
            jobs.iter().map(|job| (job.id.to_string(), job.requested.mem_bytes.unwrap())).collect();
        assert_eq!(
            requested_memory,
            [(format!("{id}+0"), Bytes::GIB), (format!("{id}+1"), Bytes::MIB * 1000)],
            "{body}"
        );
        assert_peak_memory(&jobs[0], 600);
        assert_peak_memory(&jobs[1], 300);
        cluster.run_shell("cat log").assert_output_contains(&format!("jobsize: {id}+1 (job.sh) completed"));
        if body.contains("run.jsonl") {
            assert_eq!(
                [
                    read_recording_file(&cluster.sandbox, "run.jsonl").job,
                    read_recording_file(&cluster.sandbox, "run+1.jsonl").job
                ],
                jobs[..]
            );
        }
        let report = cluster.run_shell(&format!("jobsize report --json {id}")).assert_exit_code(0).parse_json();
        assert_eq!(report["jobs"].as_array().unwrap().len(), 2);
        assert_eq!(report["jobs"][1]["used"]["mem_bytes"], jobs[1].used.get_peak_memory().unwrap().0);
        assert_eq!(report["jobs"][1]["requested"]["gpus"], 2);
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn srun_tasks_are_counted_once_for_any_wrapper_order() {
    for line in ["jobsize record -- srun", "srun jobsize record --", "jobsize record; srun jobsize record --"] {
        let (cluster, _) = run_job("-N2 -n4 -p cpu --mem=1G", &format!("{line} ./work hold 150 meet 4 sleep 3000"));
        let job = load_single_recording(&cluster.sandbox).job;
        assert!(!job.has_caveat(Caveat::Untracked), "{line}");
        assert_peak_memory(&job, 600);
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn shared_pages_spikes_and_daemons_are_measured_in_job() {
    let workload = "./work brief 200\n./work daemon 0 burn 1000 sleep 1500 meet 2\n./work meet 2\n\
        srun ./work hold 500 fork 8 sleep 3000";
    let (cluster, _) = run_job("--mem=8G", &format!("jobsize record\n{workload}"));
    assert_peak_memory(&load_single_recording(&cluster.sandbox).job, 500);
    assert_cpu_time(&load_single_recording(&cluster.sandbox).job, &cluster.sandbox);
    let (cluster, _) = run_job("--mem=2G", "jobsize record\nsrun ./work spike 1024 sleep 2000");
    assert_peak_memory(&load_single_recording(&cluster.sandbox).job, 1024);
}

#[test]
#[ignore = "needs the test cluster"]
fn remote_gpus_are_recorded_for_gpus_and_gres_options() {
    let _lock_guard = GPU_TEST_LOCK.lock();
    for (request, gpu_count) in [("--gpus=3", 3), ("--gres=gpu:1", 2)] {
        let cluster = Cluster::new();
        compile_c_source(&cluster.sandbox, "nvml.c", "libnvidia-ml.so.1", &["-shared", "-fPIC"]);
        let body = "export LD_LIBRARY_PATH=$PWD\njobsize record\nsleep 5\nsrun --immediate=60 true";
        cluster.write_file("job.sh", &format!("#!/bin/bash\n{body}\n"));
        assert_eq!(
            cluster.wait_for_job(&cluster.submit_job(&format!("-N2 -p gpu -t 9 {request} job.sh"))),
            ["COMPLETED"]
        );
        let job = load_single_recording(&cluster.sandbox).job;
        assert_eq!((job.used.gpus.len(), job.requested.gpus), (gpu_count, Some(gpu_count as u32)), "{request}");
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn standalone_srun_is_measured_or_marked_untracked() {
    for (export, peak) in [("ALL", Some(600)), ("NONE", None)] {
        let cluster = Cluster::new();
        compile_c_source(&cluster.sandbox, "work.c", "work", &[]);
        cluster
            .run_shell(&format!("jobsize record -- srun -t 9 --mem=1G --export={export} ./work hold 600 sleep 3000"))
            .assert_exit_code(0);
        let job = load_single_recording(&cluster.sandbox).job;
        match peak {
            Some(peak) => assert_peak_memory(&job, peak),
            None => assert!(
                job.has_caveat(Caveat::Untracked) && job.used.memory.unwrap().peak.get_reliable_value().is_none()
            ),
        }
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn timeout_kill_preserves_all_samples() {
    let (cluster, id) =
        run_job(&format!("{TWO_NODE_OPTIONS} -t 1"), "jobsize record\nsrun ./work hold 200 sleep 400000");
    let recording = load_single_recording(&cluster.sandbox);
    assert_eq!((recording.job.state, recording.exceeded_limit), (State::Timeout, Some(ExceededLimit::Time)));
    assert_peak_memory(&recording.job, 400);
    let end: f64 =
        cluster.run_shell(&format!("SLURM_TIME_FORMAT=%s sacct -nXP -o End -j {id}")).stdout.trim().parse().unwrap();
    for node in &recording.job.series.unwrap().nodes {
        assert!(node.started + node.get_duration() >= end, "{} stopped before the kill", node.host);
    }
    assert!(cluster.sandbox.read_file("log").contains("ran out of time"));
}

#[test]
#[ignore = "needs the test cluster"]
fn oom_kill_is_detected() {
    for line in ["jobsize record\n", "jobsize record\nsrun ", "jobsize record -- srun "] {
        let (cluster, _) = run_job("--mem=200M", &format!("{line}./work sleep 1500 hold 400 sleep 400000"));
        let recording = load_single_recording(&cluster.sandbox);
        assert_eq!(
            (recording.job.state, recording.exceeded_limit),
            (State::OutOfMemory, Some(ExceededLimit::Memory)),
            "{line}"
        );
        assert_eq!(recording.job.used.memory.unwrap().peak.get_reliable_value(), None);
    }
}
