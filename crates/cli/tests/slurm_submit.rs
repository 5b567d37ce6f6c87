//! Tests `submit` on a real Slurm cluster, as an unprivileged user.

mod support;

use std::collections::BTreeSet;

use support::{Cluster, EXCEED_200M_COMMAND, wait_until};

fn run_submit(cluster: &Cluster, options: &str) -> String {
    let output = cluster.run_shell(&format!("jobsize submit {options}")).assert_exit_code(0);
    output.stdout.trim().strip_prefix("Submitted batch job ").unwrap().to_owned()
}

/// Waits until all jobs submitted from the test directory have ended, and returns the sacct `fields` of the script's
/// jobs.
fn wait_for_job_records(cluster: &Cluster, fields: &str) -> Vec<String> {
    let list_directory_jobs = |options: &str| {
        let queue = cluster.run_shell(&format!("squeue -h -o '%F %Z' {options}"));
        let directory_suffix = format!(" {}", cluster.sandbox.resolve_path("").canonicalize().unwrap().display());
        let ids = queue.stdout.lines().filter_map(|job| job.strip_suffix(&directory_suffix).map(str::to_owned));
        (queue.exit_code == Some(0)).then(|| ids.collect::<BTreeSet<_>>())
    };
    wait_until("the queue is empty", || list_directory_jobs("").is_some_and(|ids| ids.is_empty()));
    let ids = list_directory_jobs("-t all").unwrap();
    assert!(!ids.is_empty(), "the controller shows no job from this directory");
    ids.iter().for_each(|id| drop(cluster.wait_for_job(id)));
    let sacct_command =
        format!("sacct -XnP -S now-1hour -E now+1hour --name {} -o {fields}", cluster.get_unique_job_name());
    cluster.run_shell(&sacct_command).assert_exit_code(0).stdout.lines().map(str::to_owned).collect()
}

#[test]
#[ignore = "needs the test cluster"]
fn oom_job_is_retried_from_submitted_copy() {
    let cluster = Cluster::with_job(&format!(
        "#SBATCH --mem=200M\n#SBATCH -t 10\n#SBATCH -o same.log\necho \"attempt $1\"\n{EXCEED_200M_COMMAND}"
    ));
    let id = run_submit(&cluster, "job.sh 'a b' --retry 3 -- --hold");
    let dependent_id = cluster.submit_job(&format!("-d afterok:{id} --kill-on-invalid-dep=yes --wrap true"));
    cluster
        .write_file("job.sh", "#!/bin/bash\nexit 9\n")
        .run_shell(&format!("scontrol release {id}"))
        .assert_exit_code(0);
    assert_eq!(wait_for_job_records(&cluster, "State,Timelimit"), ["FAILED|00:10:00", "COMPLETED|00:10:00"]);
    assert_eq!(cluster.sandbox.read_file("same.log").matches("attempt a b\n").count(), 2);
    let log = cluster.sandbox.read_file(&format!("jobsize-retry-{id}.log"));
    assert!(log.contains("retrying with memory") && log.contains(&format!("{dependent_id} depended on")), "{log}");
    cluster
        .run_shell(&format!("jobsize submit --retry-job {id}"))
        .assert_exit_code(2)
        .assert_output_contains("already retried");
}

#[test]
#[ignore = "needs the test cluster"]
fn only_oom_array_tasks_are_retried() {
    let task_dispatch =
        format!("case $SLURM_ARRAY_TASK_ID in 0) exit 3;; 1|3) {EXCEED_200M_COMMAND};; *) sleep 5;; esac");
    let body = format!("echo \"of $SLURM_ARRAY_TASK_COUNT\"\n{task_dispatch}");
    let cluster = Cluster::with_job(&format!("#SBATCH --array=0-4\n#SBATCH --mem=200M\n#SBATCH -t 10\n{body}"));
    let id = run_submit(&cluster, "job.sh --retry 1");
    let mut retried: Vec<String> = wait_for_job_records(&cluster, "JobID,State")
        .into_iter()
        .filter(|row| !row.starts_with(&format!("{id}_")))
        .collect();
    retried.sort();
    let retry = retried[0].split('_').next().unwrap();
    assert_eq!(retried, [format!("{retry}_1|COMPLETED"), format!("{retry}_3|COMPLETED")]);
    assert!(cluster.sandbox.read_file(&format!("slurm-{retry}_3.out")).contains("of 5"));
}

#[test]
#[ignore = "needs the test cluster"]
fn failed_and_cancelled_jobs_are_not_retried() {
    let cluster = Cluster::with_job("#SBATCH --mem=200M\n#SBATCH -t 10\nexit 3");
    let failed_id = run_submit(&cluster, "job.sh --retry 2");
    let held_id = run_submit(&cluster, "job.sh --retry 2 -- --hold");
    cluster.run_shell(&format!("scancel {held_id}")).assert_exit_code(0);
    assert_eq!(cluster.wait_for_job(&failed_id), ["FAILED"]);
    assert!(cluster.wait_for_job(&held_id)[0].starts_with("CANCELLED"));
    let states = wait_for_job_records(&cluster, "State");
    assert_eq!(states.iter().filter(|state| !state.starts_with("CANCELLED")).collect::<Vec<_>>(), ["FAILED"]);
    cluster.run_shell("ls jobsize-retry-*").assert_exit_code(2);
    cluster
        .run_shell(&format!("jobsize submit --retry-job {failed_id}"))
        .assert_exit_code(2)
        .assert_output_contains("is failed");
}

#[test]
#[ignore = "needs the test cluster"]
fn sbatch_job_can_be_retried_manually() {
    let cluster = Cluster::with_job(&format!("#SBATCH -t 10\n{EXCEED_200M_COMMAND}"));
    let id = cluster.submit_job("--mem=200M job.sh");
    cluster.wait_for_job(&id);
    run_submit(&cluster, &format!("--retry-job {id}"));
    assert_eq!(wait_for_job_records(&cluster, "State"), ["FAILED", "COMPLETED"]);
}

#[test]
#[ignore = "needs the test cluster"]
fn advice_requires_apply_and_explicit_options_override() {
    let cluster = Cluster::with_job("#SBATCH -c 8\n#SBATCH --mem=16G\n#SBATCH -t 60\n./work mem 1100 sleep 5");
    let script = cluster.sandbox.read_file("job.sh");
    for options in ["job.sh", "job.sh", "job.sh --apply -- -t 30"] {
        cluster.wait_for_job(&run_submit(&cluster, options));
    }
    let rows = wait_for_job_records(&cluster, "ReqCPUS,ReqMem,Timelimit");
    assert_eq!(rows[..2], ["8|16G|01:00:00"; 2]);
    assert!(["1|2G|00:30:00", "1|3G|00:30:00"].contains(&&*rows[2]), "{rows:?}");
    assert_eq!(cluster.sandbox.read_file("job.sh"), script);
    let report = cluster
        .run_shell(&format!("jobsize report --json --name {}", cluster.get_unique_job_name()))
        .assert_exit_code(0);
    assert!(report.stdout.contains("sampled"), "{report:?}");
}
