//! Tests on real Slurm which line used what, why a job waits or failed, and where it would finish first.
//!
//! Only the test of waiting uses the `gpu` partition, since a pending job delays Slurm's estimates in its partition.

mod support;

use std::process::Command;

use serde_json::Value;
use support::{Cluster, CommandOutput, MIB, wait_until};

/// Cancels the jobs of one name when a test ends, and removes the QOS of that name.
struct Cleanup(String);

impl Drop for Cleanup {
    fn drop(&mut self) {
        let line = "scancel --name $0; for _ in {1..20}; do [[ $(sacctmgr -n show qos $0) ]] || break; \
                    sacctmgr -i delete qos $0 || sleep 1; done";
        let _ = Command::new("bash").args(["-c", line, &self.0]).output();
    }
}

fn report_job(cluster: &Cluster, id: &str) -> Value {
    cluster.run_shell(&format!("jobsize report {id} --json")).assert_exit_code(0).parse_json()["jobs"][0].take()
}

fn run_job(cluster: &Cluster, expected_state: &str) -> Value {
    let id = cluster.submit_job("job.sh");
    assert_eq!(cluster.wait_for_job(&id), [expected_state]);
    report_job(cluster, &id)
}

fn find_message<'a>(result: &'a Value, rule: &str) -> Option<&'a str> {
    result["findings"].as_array().unwrap().iter().find(|finding| finding["rule"] == rule)?["message"].as_str()
}

fn wait_until_running(cluster: &Cluster, id: &str) {
    wait_until("the job runs", || cluster.run_shell(&format!("squeue -h -o %T -j {id}")).stdout.trim() == "RUNNING");
}

#[test]
#[ignore = "needs the test cluster"]
fn peak_and_longest_stage_map_to_their_lines() {
    let cluster = Cluster::with_job(
        "#SBATCH -p cpu -C 48core -c 4 --mem=2G -t 10\njobsize record --interval 0.2\n\
         ./work mem 40 sleep 2 | cat\nsrun ./work mem 400 sleep 2\n./bwa mem 20 cpu 1 sleep 12",
    );
    cluster.run_shell("cp work bwa").assert_exit_code(0);
    let job = run_job(&cluster, "COMPLETED");
    let find_max = |key: &str| {
        let commands = job["commands"].as_array().unwrap().iter();
        commands.max_by(|a, b| a[key].as_f64().partial_cmp(&b[key].as_f64()).unwrap()).unwrap()
    };
    let (largest, longest) = (find_max("mem_bytes"), find_max("seconds"));
    assert_eq!((&largest["line"], &largest["program"]), (&6.into(), &"work".into()), "{job}");
    assert_eq!((&longest["line"], &longest["program"]), (&7.into(), &"bwa".into()), "{job}");
    assert!((400 * MIB..440 * MIB).contains(&largest["mem_bytes"].as_u64().unwrap()), "{job}");

    // Advice follows the lines when the header grows.
    cluster.run_shell("sed -i '2i #SBATCH --mail-type=NONE' job.sh").assert_exit_code(0);
    let advice = cluster.run_shell("jobsize advise job.sh --json").assert_exit_code(0).parse_json();
    assert!(
        find_message(&advice, "short-memory-peak").is_some_and(|text| text.starts_with("Line 7 (`work`)")),
        "{advice}"
    );
    let message = find_message(&advice, "no-thread-option").unwrap_or_default();
    assert!(message.starts_with("Line 8 (`bwa mem`)") && message.contains("-t $SLURM_CPUS_PER_TASK"), "{advice}");
    assert_eq!(advice["advised"]["cpus"], 1);
}

#[test]
#[ignore = "needs the test cluster"]
fn identical_tasks_on_two_nodes_are_duplicates() {
    for (command, is_duplicate) in
        [("./work cpu 1 sleep 4", true), ("sh -c './work cpu 1 sleep 4 mem $SLURM_PROCID'", false)]
    {
        let lines = format!(
            "#SBATCH -p cpu -w sky2,cas1 -N 2 --ntasks-per-node 2 --mem=1G -t 10\njobsize record --interval 0.2\nsrun {command}"
        );
        let cluster = Cluster::with_job(&lines);
        let job = run_job(&cluster, "COMPLETED");
        let message = find_message(&job, "duplicate-tasks");
        assert_eq!(
            message.map(|text| text.starts_with("Line 5 (`work`) ran as 4 duplicates")),
            is_duplicate.then_some(true),
            "{job}"
        );
        let advice = cluster.run_shell("jobsize advise job.sh").assert_exit_code(0);
        assert_eq!(advice.stdout.contains("4 duplicates of one serial program"), is_duplicate, "{advice:?}");
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn each_kind_of_pending_job_is_explained() {
    let cluster = Cluster::new();
    let name = Cleanup(cluster.get_unique_job_name());
    let setup = "sacctmgr -i add qos $0 MaxTRESPU=cpu=6 && sacctmgr -i modify user $SLURM_TESTBED_USER set qos+=$0";
    CommandOutput::from_command(Command::new("bash").args(["-c", setup, &name.0])).assert_exit_code(0);
    let common_options = format!("-J {} -p gpu -t 10 --wrap 'sleep 600'", name.0);
    let submit = |options: &str| cluster.submit_job(&format!("{common_options} {options}"));
    let qos = format!("-q {}", name.0);
    wait_until("the QOS applies", || {
        cluster.run_shell(&format!("sbatch --test-only {qos} --wrap true")).exit_code == Some(0)
    });
    let running = submit(&format!("{qos} -c 4 --gres=gpu:rtx_4090:2"));
    wait_until_running(&cluster, &running);
    let cases = [
        (submit("--gres=gpu:rtx_4090:1"), "waits-for-resources", "other jobs are using the resources".to_owned()),
        (submit(&format!("-d afterok:{running}")), "waits-for-dependency", format!("job {running} to succeed")),
        (
            submit(&format!("{qos} -c 4")),
            "waits-at-limit",
            "at most 6 CPUs for each user (the limit MaxTRESPU), and you have 4 CPUs".into(),
        ),
        (submit(&format!("{qos} -c 8")), "never-starts", "at most 6 CPUs for each user".into()),
        (submit("-t 3-0"), "never-starts", "partition gpu allows at most 2 d for one job".into()),
    ];
    for (id, rule, expected) in &cases {
        wait_until("Slurm has a reason", || {
            report_job(&cluster, id)["waiting"]["code"].as_str().is_some_and(|code| code != "None")
        });
        let job = report_job(&cluster, id);
        assert!(find_message(&job, rule).is_some_and(|text| text.contains(expected)), "{job}");
        cluster.run_shell(&format!("jobsize watch {id}")).assert_exit_code(0).assert_output_contains(expected);
    }
    let list = cluster.run_shell(&format!("jobsize report --json --name {}", name.0)).assert_exit_code(0).parse_json();
    for (id, ..) in &cases {
        let matches = list["jobs"].as_array().unwrap().iter().filter(|job| job["id"] == **id);
        assert_eq!(matches.map(|job| job["waiting"].is_object()).collect::<Vec<_>>(), [true], "job {id} in {list}");
    }
    wait_until("Slurm has an estimate", || report_job(&cluster, &cases[0].0)["waiting"]["starts"].is_i64());
    cluster.run_shell(&format!("scancel {} {} {running}", cases[0].0, cases[2].0)).assert_exit_code(0);
    wait_until("the dependency has failed", || report_job(&cluster, &cases[1].0)["waiting"]["never_starts"] == true);
}

#[test]
#[ignore = "needs the test cluster"]
fn missing_command_is_found_before_and_after_run() {
    let cluster = Cluster::with_job("#SBATCH -p cpu -C 48core -t 5 -e errors-%j.txt\nno-such-aligner a.fq");
    cluster.run_shell("jobsize check job.sh").assert_output_contains("`no-such-aligner` is not on your PATH");
    let job = run_job(&cluster, "FAILED");
    let message = find_message(&job, "command-not-found").unwrap_or_default();
    assert!(message.contains("/errors-") && message.ends_with("no-such-aligner: command not found"), "{job}");
}

#[test]
#[ignore = "needs the test cluster"]
fn soonest_leaves_full_queue_and_job_starts_at_once() {
    let cluster = Cluster::with_job("#SBATCH -p debug -c 2 --mem=1G -t 5\ntrue");
    let name = Cleanup(cluster.get_unique_job_name());
    let blocker = cluster.submit_job(&format!("-J {} -p debug -c 40 --mem=1G -t 20 --wrap 'sleep 600'", name.0));
    wait_until_running(&cluster, &blocker);
    let options =
        cluster.run_shell("jobsize advise job.sh --soonest --json").assert_exit_code(0).parse_json()["options"].take();
    let (first, last) = (&options[0], options.as_array().unwrap().last().unwrap());
    assert_eq!((&first["chosen"], &last["queue"]), (&true.into(), &"debug".into()), "{options}");
    assert!(last["starts"].as_i64().unwrap() - first["starts"].as_i64().unwrap() > 600, "{options}");
    assert_eq!(cluster.run_shell(&format!("squeue -h -t all -o %i -n {}", name.0)).stdout.trim(), blocker);

    let flags: Vec<&str> = first["flags"].as_array().unwrap().iter().filter_map(Value::as_str).collect();
    let applied = cluster.run_shell("jobsize sbatch --soonest --parsable job.sh").assert_exit_code(0);
    for id in [cluster.submit_job(&format!("{} job.sh", flags.join(" "))), applied.stdout.trim().to_owned()] {
        assert_eq!(cluster.wait_for_job(&id), ["COMPLETED"]);
    }
    assert_eq!(report_job(&cluster, &blocker)["state"], "running", "both jobs ran while `debug` was full");
}
