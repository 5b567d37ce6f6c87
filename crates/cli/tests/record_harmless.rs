//! Tests that `jobsize record` does not affect the workload, and loses little data when it is killed.

mod recorder;
mod support;

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Stdio};

use jobsize_core::State;
use jobsize_core::usage::Bound;
use jobsize_record::Status;
use recorder::*;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use support::{Sandbox, wait_until};

/// Starts the recorder in a new process group, and waits until the workload reaches its `mark` step.
fn start_recorder(sandbox: &Sandbox, workload_arguments: &str) -> Child {
    let mut command = sandbox.build_command(&["record", "--", "./work"]);
    let child = command.args(workload_arguments.split(' ')).process_group(0).stderr(Stdio::null()).spawn().unwrap();
    wait_until("the workload has started", || {
        !read_logged_values(sandbox, "marks").is_empty() && !load_recordings(sandbox).is_empty()
    });
    child
}

#[test]
fn exit_code_and_file_descriptors_pass_through() {
    let sandbox = Sandbox::new();
    let line =
        "printf 'a\\0b' | jobsize record --name demo -- sh -c 'cat; echo own >&2; echo extra >&5; exit 7' 5>five";
    let outcome = run_shell(&sandbox, line)
        .assert_exit_code(7)
        .assert_output_contains("own jobsize: run-")
        .assert_output_contains("(demo) failed with exit status 7");
    assert_eq!((outcome.stdout.as_str(), sandbox.read_file("five").as_str()), ("a\0b", "extra\n"));
    let job = load_single_recording(&sandbox).job;
    assert_eq!((job.name.as_str(), job.state, job.exit_code), ("demo", State::Failed, Some(7)));
}

#[test]
fn command_inherits_signals_limits_and_environment() {
    let sandbox = Sandbox::new();
    let probe = "cat /proc/self/status /proc/self/limits | grep -E '^Sig(Blk|Ign)|^Max'; env -u _ -u JOBSIZE_RUN";
    let run_probe = |command_prefix: &str| {
        run_shell(&sandbox, &format!("trap '' HUP; {command_prefix} sh -c \"{probe}\"")).assert_exit_code(0).stdout
    };
    assert_eq!(run_probe("jobsize record --"), run_probe(""));
}

#[test]
fn command_inherits_terminal() {
    let sandbox = Sandbox::new();
    sandbox.write_file("inner", "test -t 0 && test -t 1 && read -r word </dev/tty && echo \"got $word\"");
    run_shell(&sandbox, "echo typed | script -qec 'jobsize record -- sh inner' /dev/null")
        .assert_exit_code(0)
        .assert_output_contains("got typed");
}

#[test]
fn exec_failure_returns_shell_exit_code() {
    let sandbox = Sandbox::new();
    sandbox
        .run_jobsize(&["record", "--", "absent"])
        .assert_exit_code(127)
        .assert_output_contains("could not run absent");
    sandbox.write_file("plain", "").run_jobsize(&["record", "--", "./plain"]).assert_exit_code(126);
    assert!(load_recordings(&sandbox).is_empty());
    sandbox.run_jobsize(&["record"]).assert_exit_code(2).assert_output_contains("jobsize record -- COMMAND");
    sandbox
        .run_jobsize(&["record", "--interval", "nan", "--", "/bin/true"])
        .assert_exit_code(2)
        .assert_output_contains("from 0.01 to 60");
}

#[test]
fn process_or_group_signal_is_delivered_once() {
    let sandbox = create_workload_sandbox();
    let mut child = start_recorder(&sandbox, "catch 10 catch 12 mark 1 meet 2");
    kill_process_group(Pid::from_child(&child), Signal::USR1).unwrap();
    kill_process(Pid::from_child(&child), Signal::USR2).unwrap();
    wait_until("the second signal arrives", || read_logged_values(&sandbox, "signals").contains(&12.0));
    run_shell(&sandbox, "./work meet 2").assert_exit_code(0);
    assert!(child.wait().unwrap().success());
    assert_eq!(read_logged_values(&sandbox, "signals"), [10.0, 12.0]);
}

#[test]
fn sigterm_flushes_recording_and_is_propagated() {
    let sandbox = create_workload_sandbox();
    let mut child = start_recorder(&sandbox, "burn 1000 hold 200 mark 1 sleep 400000");
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    assert_eq!(child.wait().unwrap().signal(), Some(15));
    let recording = load_single_recording(&sandbox);
    assert_eq!((recording.status, recording.job.state), (Status::Finished, State::Cancelled));
    assert_peak_memory(&recording.job, 200);
    assert!(recording.job.used.cpu.unwrap().value.as_seconds() > 0.95);
}

#[test]
fn sigkill_leaves_saved_peak_as_lower_bound() {
    let sandbox = create_workload_sandbox();
    let mut child = start_recorder(&sandbox, "hold 200 mark 1 sleep 400000");
    wait_until("the peak is saved", || {
        load_single_recording(&sandbox).job.used.get_peak_memory().unwrap().as_gib() > 0.19
    });
    assert_eq!(load_single_recording(&sandbox).status, Status::Live);
    kill_process_group(Pid::from_child(&child), Signal::KILL).unwrap();
    child.wait().unwrap();
    wait_until("the recording status is Dead", || load_single_recording(&sandbox).status == Status::Dead);
    assert_peak_memory(&load_single_recording(&sandbox).job, 200);
    assert_eq!(load_single_recording(&sandbox).job.used.memory.unwrap().peak.bound, Bound::AtLeast);
}

#[test]
fn full_disk_skips_recording_but_prints_summary() {
    let sandbox = Sandbox::new();
    let outcome = run_shell(&sandbox, "ulimit -f 0; jobsize record -- sh -c 'echo done; exit 3'");
    let outcome = outcome
        .assert_exit_code(3)
        .assert_output_contains("done")
        .assert_output_contains("memory")
        .assert_output_contains("could not save the recording in");
    assert!(!outcome.stderr.contains("jobsize report"));
}

#[test]
fn hung_mount_skips_recording() {
    let sandbox = Sandbox::new();
    compile_c_source(&sandbox, "hang.c", "hang.so", &["-shared", "-fPIC"]);
    let outcome = run_shell(&sandbox, "LD_PRELOAD=./hang.so jobsize record -- sh -c 'echo done; exit 3'");
    outcome.assert_exit_code(3).assert_output_contains("done").assert_output_contains("the write timed out");
}

#[test]
fn output_is_private_and_replaces_only_regular_file() {
    let sandbox = Sandbox::new();
    sandbox
        .write_file("run.jsonl", "old")
        .write_file("kept", "kept")
        .write_file("input/a", "12345")
        .write_file("input/b/c", "678");
    run_shell(&sandbox, "TOKEN=hidden jobsize record --force -o run.jsonl --input input -- true hidden")
        .assert_output_contains("report run.jsonl");
    assert_eq!(read_recording_file(&sandbox, "run.jsonl"), load_single_recording(&sandbox));
    assert_eq!(load_single_recording(&sandbox).job.submission.unwrap().input_bytes.unwrap().0, 8);
    assert_eq!(sandbox.resolve_path("run.jsonl").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(!sandbox.read_file("run.jsonl").contains("hidden"), "neither the environment nor the arguments are stored");
    run_shell(&sandbox, "ln -s kept link; jobsize record -o link -- true")
        .assert_exit_code(0)
        .assert_output_contains("not a regular file");
    assert_eq!(sandbox.read_file("link"), "kept");
}
