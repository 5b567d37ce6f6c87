//! Tests fetching records from a real Slurm cluster as an unprivileged user.

mod support;

use jobsize_sched::submission::SubmitCommand;
use serde_json::Value;
use support::{Cluster, MIB, wait_until};

/// Returns a command that keeps `size_mib` MiB resident for `seconds`: dd fills its buffer, then blocks on a reader
/// that only sleeps.
fn format_allocation_command(size_mib: u64, seconds: u64) -> String {
    format!("dd if=/dev/zero bs={size_mib}M count=1 iflag=fullblock status=none | sleep {seconds}")
}

fn fetch_jobs(cluster: &Cluster, args: &str) -> Vec<Value> {
    let format_variables = "SACCT_FORMAT=JobName SLURM_TIME_FORMAT=relative SQUEUE_FORMAT=%i TZ=Pacific/Kiritimati";
    cluster.run_shell(&format!("{format_variables} jobsize report --json {args}")).assert_exit_code(0).parse_json()["jobs"]
        .as_array()
        .unwrap()
        .clone()
}

fn get_used_memory_mib(job: &Value) -> u64 {
    job["used"]["mem_bytes"].as_u64().unwrap_or(0) / MIB
}

#[test]
#[ignore = "needs the test cluster"]
fn task_memory_is_summed_and_special_name_is_preserved() {
    let cluster = Cluster::new();
    cluster.write_file(
        "job.sh",
        &format!("#!/bin/bash\n#SBATCH -N1 -n2 --mem=1G -t5\nsrun bash -c '{}'\n", format_allocation_command(100, 12)),
    );
    let id = cluster.submit_job("-J $'a|b,\\n模拟' job.sh");
    cluster.wait_for_job(&id);
    let [job] = fetch_jobs(&cluster, &id).try_into().unwrap();
    assert_eq!((&job["name"], &job["state"]), (&"a|b,\n模拟".into(), &"completed".into()));
    assert!((200..250).contains(&get_used_memory_mib(&job)), "{job}");
    assert!(!job["findings"].to_string().contains("poll"), "the cluster polls every second: {job}");
    for args in [format!("slurm-{id}.out"), "--since 1h --name 'a|b*'".to_owned()] {
        assert!(
            fetch_jobs(&cluster, &args)
                .iter()
                .any(|candidate| candidate["id"] == *id && candidate["used"] == job["used"])
        );
    }
    let history_report = cluster
        .run_shell(&format!("JOBSIZE_SCHEDULER=none jobsize report --json {id}"))
        .assert_exit_code(0)
        .parse_json();
    assert_eq!(history_report["jobs"][0]["used"], job["used"]);
}

#[test]
#[ignore = "needs the test cluster"]
fn oom_in_one_array_task_is_detected() {
    let cluster = Cluster::new();
    let step = format_allocation_command(400, 15);
    cluster.write_file(
        "job.sh",
        &format!(
            "#!/bin/bash\n#SBATCH -a 1-2 --mem=100M -t5\n((SLURM_ARRAY_TASK_ID == 2)) && srun bash -c '{step}'\ntrue\n"
        ),
    );
    let id = cluster.submit_job("job.sh");
    wait_until("both tasks end", || cluster.wait_for_job(&id).len() == 2);
    assert_eq!(fetch_jobs(&cluster, &format!("{id}_1")).len(), 1);
    assert_eq!(
        fetch_jobs(&cluster, &id).iter().map(|job| job["state"].clone()).collect::<Vec<_>>(),
        ["completed", "out-of-memory"]
    );
}

#[test]
#[ignore = "needs the test cluster"]
fn running_job_reports_usage_then_final_state() {
    let cluster = Cluster::new();
    cluster.write_file(
        "job.sh",
        &format!("#!/bin/bash\n#SBATCH -a 3 --mem=500M -t5\n{}\n", format_allocation_command(150, 240)),
    );
    let id = cluster.submit_job("job.sh");
    wait_until("accounting has the job", || {
        cluster.run_shell(&format!("sacct -nX -j {id}")).stdout.contains("RUNNING")
    });
    wait_until("the reported memory reaches 150 MiB", || {
        fetch_jobs(&cluster, &id).iter().any(|job| job["state"] == "running" && get_used_memory_mib(job) >= 150)
    });
    cluster.run_shell(&format!("scancel {id}")).assert_exit_code(0);
    cluster.wait_for_job(&id);
    let [job] = fetch_jobs(&cluster, &id).try_into().unwrap();
    assert_eq!(job["state"], "cancelled");
}

#[test]
#[ignore = "needs the test cluster"]
fn unconfigured_client_reports_no_cluster() {
    let cluster = Cluster::new();
    cluster.write_file("empty.conf", "");
    let outcome = cluster.run_shell("SLURM_CONF=$PWD/empty.conf jobsize report 1").assert_exit_code(2);
    outcome.assert_output_contains("found no cluster");
}

#[test]
#[ignore = "needs the test cluster"]
fn script_is_submitted_retrieved_and_cancelled() {
    let (cluster, scheduler) = (Cluster::new(), jobsize_sched::detect_scheduler().unwrap());
    let text = b"#!/bin/bash\n#SBATCH --mem=10M -t1\necho \"$1\"\n\n";
    let words = [vec!["--hold".to_owned()], scheduler.build_script_words(None, &["a b".to_owned()]).unwrap()].concat();
    let (input, directory) = (Some(text.to_vec()), Some(cluster.sandbox.resolve_path("")));
    let id =
        SubmitCommand { input, directory, ..SubmitCommand::new(scheduler.dialect(), words) }.submit().unwrap().0.id;
    let stored = scheduler.fetch_script(&id);
    scheduler.cancel_jobs(std::slice::from_ref(&id)).unwrap();
    assert_eq!(stored.unwrap().as_deref(), Some(&text[..]));
    assert!(cluster.wait_for_job(&id)[0].starts_with("CANCELLED"));
    assert_eq!(scheduler.fetch_script(&id).unwrap().as_deref(), Some(&text[..]));
}
