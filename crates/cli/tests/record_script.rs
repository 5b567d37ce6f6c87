//! Tests `jobsize record` without a command inside a script, both standalone and in a job with a stub scheduler.

mod recorder;
mod support;

use jobsize_core::job::Caveat;
use jobsize_core::{Bytes, Dialect, Seconds, State};
use jobsize_script::Script;
use recorder::*;
use support::{CommandOutput, Sandbox};

fn run_script(sandbox: &Sandbox, script: &str, variables: &[(&str, &str)]) -> CommandOutput {
    CommandOutput::from_command(
        build_bash_command(sandbox.write_file("job.sh", script), &["job.sh"]).envs(variables.iter().copied()),
    )
}

#[test]
fn remaining_script_is_recorded_with_exit_code() {
    let sandbox = create_workload_sandbox();
    let script =
        "set -e\njobsize record 2>&1 | cat\njobsize record\n./work brief 150 &\nwait\n./work spike 300\nexit 4\n";
    let outcome = run_script(&sandbox, script, &[("JOBSIZE_INPUT_BYTES", "77")]).assert_exit_code(4);
    assert_eq!(
        outcome.assert_output_contains("(job.sh) failed with exit status 4").stderr.matches("jobsize:").count(),
        1
    );
    let job = load_single_recording(&sandbox).job;
    assert_cpu_time(&job, &sandbox);
    assert_peak_memory(&job, 300);
    let submission = job.submission.unwrap();
    assert_eq!(submission.work_digest, Some(Script::parse(script, None).get_body().work_digest));
    assert_eq!(submission.script_path.as_deref(), sandbox.resolve_path("job.sh").to_str());
    assert_eq!(submission.input_bytes, Some(Bytes(77)));
}

#[test]
fn summary_is_logged_before_shell_exits() {
    let sandbox = Sandbox::new();
    run_shell(sandbox.write_file("job.sh", "jobsize record\n"), "bash job.sh 2>log; cat log")
        .assert_output_contains("(job.sh) completed");
}

#[test]
fn traced_shell_handles_trap_stop_and_term_signals() {
    let sandbox = Sandbox::new();
    let script = "jobsize record\ntrap 'echo trapped' USR1\nkill -USR1 $$\n\
        (sleep 1; echo stopped; while kill -CONT $$; do sleep 0.2; done 2>/dev/null) &\n\
        kill -STOP $$\necho continued\nkill $!\nkill -TERM $$\nsleep 5\n";
    let outcome = run_script(&sandbox, script, &[])
        .assert_output_contains("trapped stopped continued")
        .assert_output_contains("was cancelled");
    assert_eq!((outcome.exit_code, load_single_recording(&sandbox).job.signal), (None, Some(15)));
}

#[test]
fn script_ending_in_exec_is_recorded_without_ptrace() {
    let sandbox = create_workload_sandbox();
    let script = "jobsize record\ngrep TracerPid /proc/$$/status\nexec ./work hold 100 sleep 1500\n";
    run_script(&sandbox, script, &[])
        .assert_exit_code(0)
        .assert_output_contains("TracerPid: 0")
        .assert_output_contains("jobsize:");
    assert_peak_memory(&load_single_recording(&sandbox).job, 100);
    assert_eq!(load_single_recording(&sandbox).job.state, State::Completed);
}

#[test]
fn array_task_records_daemon_without_scheduler_query() {
    let sandbox = create_workload_sandbox();
    for command in ["squeue", "sacct", "scontrol", "srun"] {
        sandbox.install_stub(command, "touch asked");
    }
    let task_variables = [("SLURM_JOB_ID", "9000019"), ("SLURM_ARRAY_JOB_ID", "9000014"), ("SLURM_ARRAY_TASK_ID", "5")];
    let script = "#!/bin/bash\n#SBATCH -t 10 --mem=1G\njobsize record\n./work daemon 0 hold 200 sleep 2000 meet 2\n./work meet 2\n";
    run_script(&sandbox, script, &task_variables).assert_exit_code(0).assert_output_contains("of 00:10:00");
    let job = load_single_recording(&sandbox).job;
    assert_eq!((job.id.as_str(), job.requested.mem_bytes), ("9000014_5", Some(Bytes::GIB)));
    assert_peak_memory(&job, 200);
    assert!(!sandbox.resolve_path("asked").exists());
}

#[test]
fn sequential_recordings_merge_into_one_job() {
    let sandbox = create_workload_sandbox();
    let script = "jobsize record -- ./work hold 200 burn 1500\njobsize record -- ./work hold 100 burn 1500\n";
    run_script(&sandbox, script, &[("SLURM_JOB_ID", "9000020")]).assert_exit_code(0);
    let job = load_single_recording(&sandbox).job;
    assert_peak_memory(&job, 200);
    assert_cpu_time(&job, &sandbox);
    assert!(job.has_caveat(Caveat::StatusAssumed), "the script could have failed afterwards");
}

#[test]
fn oom_in_shared_log_applies_only_to_matching_job() {
    for (id, state) in [("9000021", State::OutOfMemory), ("9000022", State::Completed)] {
        let sandbox = Sandbox::new();
        let oom_message = "slurmstepd: error: Detected 1 oom_kill event in StepId=9000021.0.";
        sandbox.write_file("job.sh", format!("jobsize record -- sh -c 'sleep 1; echo {oom_message} >&2'\n"));
        run_shell(&sandbox, &format!("SLURM_JOB_ID={id} bash job.sh 2>log")).assert_exit_code(0);
        assert_eq!(load_single_recording(&sandbox).job.state, state);
    }
}

#[test]
fn old_slurm_version_skips_recorder_step() {
    let sandbox = Sandbox::new();
    sandbox.install_stub("srun", "[ $1 = --version ] && echo slurm 21.08.8 || touch started");
    let job_variables = [("SLURM_JOB_NODELIST", "n[1-2]"), ("SLURM_JOB_NUM_NODES", "2"), ("SLURMD_NODENAME", "n1")];
    run_script(&sandbox, "jobsize record\n", &[&job_variables[..], &[("SLURM_JOB_ID", "9000023")]].concat())
        .assert_output_contains("some were not recorded");
    assert!(
        load_single_recording(&sandbox).job.has_caveat(Caveat::Untracked) && !sandbox.resolve_path("started").exists()
    );
}

#[test]
fn pbs_and_torque_record_remote_nodes_via_pbsdsh() {
    for (dialect, version, options) in [(Dialect::Pbs, "", "-n 2 --"), (Dialect::Torque, "TORQUE-6.1", "-h b")] {
        let sandbox = Sandbox::new();
        sandbox
            .write_file("nodes", "a\na\nb\n")
            .install_stub("pbsdsh", &format!("line=\"$*\"; exec ${{line#{options} }}"));
        let script = "#PBS -l walltime=00:10:00\njobsize record --output run.jsonl\n\
            until compgen -G '.jobsize/data/recordings/*.nodes/b' >/dev/null; do sleep 0.2; done\n";
        let id = format!("9000024.{dialect:?}");
        run_script(&sandbox, script, &[("PBS_JOBID", &id), ("PBS_NODEFILE", "nodes"), ("PBS_VERSION", version)])
            .assert_exit_code(0);
        let job = read_recording_file(&sandbox, "run.jsonl").job;
        assert_eq!((job.dialect, job.state, job.requested.seconds), (dialect, State::Completed, Some(Seconds(600))));
        assert_eq!(job.series.unwrap().nodes.iter().map(|node| node.host.as_str()).collect::<Vec<_>>(), ["a", "b"]);
        assert_eq!(sandbox.resolve_path(".jobsize/data/recordings").read_dir().unwrap().count(), 1);
    }
}
