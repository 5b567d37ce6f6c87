//! Tests `jobsize watch` with a qstat stub and a synthetic recording.

mod support;

use std::fs;
use std::process::{Command, Stdio};
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::json;
use support::{BINARY_PATH, GIB, Sandbox, wait_until};

const RUNNING_JOB_RECORD: &str = "Job Id: 7.head
    Job_Name = train
    job_state = R
    resources_used.cput = 00:10:00
    resources_used.mem = 3984588kb
    resources_used.walltime = 00:10:00
    Resource_List.mem = 4gb
    Resource_List.ncpus = 1
    Resource_List.walltime = 01:00:00
";

fn create_sandbox_with_qstat() -> Sandbox {
    let sandbox = Sandbox::new();
    let qstat = r#"[ "$1" = --version ] && echo "pbs_version = 23" && exit; echo "$*" >> calls; cat running"#;
    sandbox.write_file("running", RUNNING_JOB_RECORD).install_stub("qstat", qstat);
    sandbox
}

/// Returns a recording of job 7 after 100 s, with an idle GPU and memory rising towards its 4 GiB limit.
fn build_live_recording() -> String {
    let started = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() - 100;
    let requested = json!({"nodes": 1, "cpus": 1, "gpus": 1, "mem_bytes": 4 * GIB, "seconds": 3600});
    let node = json!({"host": "n1", "started": started, "cpu_source": "cgroup", "memory_source": "cgroup", "pid": 1,
        "gpus": [{"uuid": "GPU-1", "model": "A100"}]});
    let build_bucket = |step: u64| {
        let resident_bytes = step * GIB / 5;
        json!({"bucket": {"host": "n1", "from": step * 10 - 10, "to": step * 10,
            "values": {"busy_cores": [1, 1, 1], "memory": [resident_bytes, resident_bytes, resident_bytes]}, "gpus": [{"gpu_busy": [0, 0, 0]}],
            "totals": {"cpu": step * 10, "peak": resident_bytes, "largest": resident_bytes, "gpus": [{"busy": 0}]}}})
    };
    let job = json!({"job": {"id": "7.head", "started": started, "requested": requested, "hosts": 1}});
    let lines =
        [json!({"jobsize_recording": 1}), job, json!({"node": node})].into_iter().chain((1..=10).map(build_bucket));
    lines.map(|line| format!("{line}\n")).collect()
}

/// Starts `jobsize watch` for `job` on a pseudo-terminal, with output written to the file `screen`. SIGINT is reset,
/// because tests started in the background inherit it as ignored.
fn spawn_watch_on_terminal(sandbox: &Sandbox, job: &str) -> std::process::Child {
    let jobsize_command = sandbox.build_command(&[]);
    let mut command = Command::new("/usr/bin/script");
    command
        .args([
            "-qefc",
            &format!("exec /usr/bin/env --default-signal=INT {BINARY_PATH} --site none watch {job}"),
            "/dev/null",
        ])
        .current_dir(sandbox.resolve_path(""))
        .env_clear();
    command.envs(jobsize_command.get_envs().filter_map(|(name, value)| Some((name, value?)))).env("NO_COLOR", "1");
    command.stdin(Stdio::piped()).stdout(fs::File::create(sandbox.resolve_path("screen")).unwrap()).spawn().unwrap()
}

fn count_frames(sandbox: &Sandbox) -> usize {
    String::from_utf8_lossy(&fs::read(sandbox.resolve_path("screen")).unwrap()).matches("\x1b[H").count()
}

#[test]
fn piped_output_prints_one_snapshot_with_warnings() {
    create_sandbox_with_qstat()
        .run_jobsize(&["watch", "7"])
        .assert_exit_code(0)
        .assert_output_contains("min left")
        .assert_output_contains("from the scheduler")
        .assert_output_contains("3.8 GiB of 4 GiB (95%)");
}

#[test]
fn live_recording_avoids_scheduler_query() {
    let sandbox = create_sandbox_with_qstat();
    sandbox.write_file(".jobsize/data/recordings/7.head@@0@a.jsonl", build_live_recording());
    let outcome = sandbox
        .run_jobsize(&["watch", "7", "--site", "none"])
        .assert_exit_code(0)
        .assert_output_contains("from its recording");
    outcome.assert_output_contains("reaches its 4 GiB in 1 min 40 s").assert_output_contains("GPU did no work so far");
    assert!(!sandbox.resolve_path("calls").exists());
}

#[test]
fn multiple_frames_poll_scheduler_once() {
    let sandbox = create_sandbox_with_qstat();
    let mut watch_process = spawn_watch_on_terminal(&sandbox, "7");
    wait_until("three frames are drawn", || count_frames(&sandbox) >= 3);
    std::io::Write::write_all(watch_process.stdin.as_mut().unwrap(), b"\x03").unwrap();
    wait_until("watch exits on Ctrl-C", || watch_process.try_wait().unwrap().is_some());
    assert_eq!(sandbox.read_file("calls").lines().count(), 1);
}

#[test]
fn watch_prints_report_when_job_ends() {
    let sandbox = Sandbox::new();
    sandbox.write_file("run.jsonl", build_live_recording());
    let mut watch_process = spawn_watch_on_terminal(&sandbox, "run.jsonl");
    wait_until("a frame is drawn", || count_frames(&sandbox) >= 1);
    let end = json!({"end": {"state": "failed", "exit_code": 3, "assumed": false}});
    let mut journal = fs::File::options().append(true).open(sandbox.resolve_path("run.jsonl")).unwrap();
    std::io::Write::write_all(&mut journal, format!("{end}\n").as_bytes()).unwrap();
    wait_until("watch ends", || watch_process.try_wait().unwrap().is_some());
    assert!(watch_process.wait().unwrap().success() && sandbox.read_file("screen").contains("exit status 3"));
}

#[test]
fn missing_job_reports_error() {
    Sandbox::new().run_jobsize(&["watch"]).assert_exit_code(2).assert_output_contains("no live recording");
    let sandbox = Sandbox::new();
    sandbox
        .write_file("notes.txt", "hello\n")
        .run_jobsize(&["watch", "notes.txt"])
        .assert_exit_code(2)
        .assert_output_contains("notes.txt");
}
