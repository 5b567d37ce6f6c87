//! Tests `--soonest` against stubs of Slurm, and against the captured state of a PBS server.

mod support;

use serde_json::Value;
use support::{CommandOutput, RECORD_CALL_SCRIPT, Sandbox, get_fixture_path};

const NODES: &str = "\
NodeName=a1 Arch=aarch64 CPUTot=32 RealMemory=64000 State=IDLE Partitions=arm
NodeName=n1 Arch=x86_64 CPUTot=32 RealMemory=64000 State=ALLOCATED Partitions=main,PARTITIONS
NodeName=g1 CPUTot=32 RealMemory=64000 State=IDLE Gres=gpu:v100:4 Partitions=gpu
NodeName=g2 CPUTot=32 RealMemory=64000 State=IDLE Gres=gpu:h100:4 Partitions=gpu
NodeName=g3 CPUTot=32 RealMemory=64000 State=IDLE Gres=gpu:a40:4 Partitions=gpu
NodeName=g4 CPUTot=32 RealMemory=64000 State=IDLE Gres=gpu:mi250:4 Partitions=gpu";

/// Creates a cluster with the full default partition `main`, a `gpu` partition whose A40s are in use, and the idle
/// `partitions`, each a name and its settings.
fn create_slurm_sandbox(partitions: &[(&str, &str)], directives: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let defaults = "DefaultTime=02:00:00 MaxTime=1-00:00:00 State=UP";
    let all = [("main", "Default=YES"), ("gpu", "")].into_iter().chain(partitions.iter().copied());
    let records: String = all.map(|(name, settings)| format!("PartitionName={name} {settings} {defaults}\n")).collect();
    let names: Vec<&str> = partitions.iter().map(|(name, _)| *name).collect();
    let sbatch = format!(
        r#"[[ $1 == --help ]] && exit
        [[ $1 == --test-only ]] || {{ {RECORD_CALL_SCRIPT}; echo Submitted batch job 4; exit; }}
        echo "$*" >>~/trials; words="$*"; cat >/dev/null
        [[ $words == *=closed* ]] && {{ echo 'sbatch: error: allocation failure: Access denied' >&2; exit 1; }}
        delay=9000; [[ $words == *=main* || $words == *=gpu && $words != *[hv]100* ]] || delay=0
        echo "sbatch: Job 9 to start at $(($(date +%s) + delay)) using 1 processors on nodes n1 in partition x" >&2"#
    );
    sandbox
        .install_stub("sbatch", &sbatch)
        .install_stub("scontrol", r#"[[ ${@: -1} == config ]] && echo ClusterName = lab || cat ~/"${@: -1}""#)
        .install_stub("sacctmgr", "[[ $* == *withassoc* ]] && echo 'lab|lab||normal'; true")
        .install_stub("sacct", "[[ $1 == --helpformat ]] && echo JobID State; true")
        .write_file("partitions", records)
        .write_file("nodes", NODES.replace("PARTITIONS", &names.join(",")))
        .write_file("job.sh", format!("#!/bin/bash\n#SBATCH {directives}\ntrue\n"));
    sandbox
}

fn run_as_user(sandbox: &Sandbox, args: &[&str]) -> CommandOutput {
    CommandOutput::from_command(sandbox.build_command(args).env("USER", "user1")).assert_exit_code(0)
}

/// Returns each option as its flags, its drawbacks, and `*` if it is chosen.
fn list_options(sandbox: &Sandbox) -> Vec<String> {
    let advice = run_as_user(sandbox, &["advise", "job.sh", "--soonest", "--json"]).parse_json();
    let describe_option = |option: &Value| {
        let words = ["flags", "drawbacks"].iter().flat_map(|key| option[key].as_array().unwrap());
        words.filter_map(Value::as_str).chain((option["chosen"] == true).then_some("*")).collect::<Vec<_>>().join(" ")
    };
    advice["options"].as_array().unwrap().iter().map(describe_option).collect()
}

#[test]
fn unusable_queues_are_left_out_and_time_is_preserved() {
    let partitions = [
        ("short", "MaxTime=00:30:00"),
        ("down", "State=DOWN"),
        ("private", "AllowAccounts=other"),
        ("closed", ""),
        ("lean", "DefMemPerCPU=100"),
        ("idle", "AllowAccounts=lab DefaultTime=00:10:00"),
    ];
    let sandbox = create_slurm_sandbox(&partitions, "-c 2");
    sandbox.write_file("partitions", sandbox.read_file("partitions").replace("State=UP", "State=UP DefMemPerCPU=1000"));
    assert_eq!(list_options(&sandbox), ["--time=02:00:00 --partition=idle *", "--partition=main"]);
    assert!(!sandbox.resolve_path("call.1").exists(), "a job was submitted");
    run_as_user(&sandbox, &["advise", "job.sh", "--soonest"]).assert_output_contains("These are estimates");
    run_as_user(&sandbox, &["sbatch", "--soonest", "job.sh", "a"]).assert_output_contains("estimated to start now");
    assert_eq!(sandbox.read_file("call.1"), "--time=02:00:00\n--partition=idle\njob.sh\na\n");
}

#[test]
fn preemptible_or_dearer_queue_is_listed_but_never_chosen() {
    let sandbox =
        create_slurm_sandbox(&[("low", "PreemptMode=REQUEUE"), ("premium", "TRESBillingWeights=CPU=3")], "-t 60");
    assert_eq!(
        list_options(&sandbox),
        ["--partition=low preemptible", "--partition=premium dearer", "--partition=main *"]
    );
    run_as_user(&sandbox, &["sbatch", "--soonest", "job.sh"]).assert_output_contains("is not chosen: preemptible");
    assert_eq!(sandbox.read_file("call.1"), "job.sh\n");
}

#[test]
fn other_gpu_model_gets_more_time_and_smaller_one_is_never_chosen() {
    let sandbox = create_slurm_sandbox(&[], "-t 60 -p gpu --gres=gpu:a40:1");
    assert_eq!(
        list_options(&sandbox),
        [
            "--time=120 --gres=gpu:h100:1 --partition=gpu *",
            "--time=120 --gres=gpu:v100:1 --partition=gpu smaller-gpu",
            "--partition=gpu"
        ]
    );
}

#[test]
fn other_architecture_is_listed_but_never_chosen() {
    let sandbox = create_slurm_sandbox(&[("arm", "")], "-t 60");
    assert_eq!(list_options(&sandbox), ["--partition=arm other-node-type", "--partition=main *"]);
}

#[test]
fn trial_count_is_bounded() {
    let names: Vec<String> = (0..60).map(|index| format!("p{index}")).collect();
    let sandbox = create_slurm_sandbox(&Vec::from_iter(names.iter().map(|name| (&**name, ""))), "-t 60");
    assert_eq!((list_options(&sandbox).len(), sandbox.read_file("trials").lines().count()), (12, 12));
}

#[test]
fn pbs_uses_nodes_that_are_free_now() {
    let sandbox = Sandbox::new();
    let qstat = format!(
        "[[ $1 == --version ]] && echo pbs_version = 23 || [[ $1 != -[QB]f ]] || cat {}$1.txt",
        get_fixture_path("pbs/qstat")
    );
    sandbox.install_stub("qstat", &qstat).install_stub("qselect", "true");
    // Three of the four H100s are in use, and none of the A100s.
    sandbox.install_stub("pbsnodes", &format!("cat {}", get_fixture_path("pbs/live/pbsnodes-a.txt")));
    sandbox.write_file("job.sh", "#PBS -l select=1:ncpus=4:ngpus=2:gpu_id=H100,walltime=1:00:00\ntrue\n");
    let options = run_as_user(&sandbox, &["advise", "job.sh", "--soonest", "--json"]).parse_json()["options"].take();
    for option in options.as_array().unwrap() {
        let is_free = option["flags"].to_string().contains("gpu_id=A100");
        assert_eq!((option["starts"].is_i64(), option["ends"].is_i64()), (is_free, is_free), "{options}");
    }
    assert_eq!((options[0]["starts"].is_i64(), &options[0]["drawbacks"]), (true, &serde_json::json!(["smaller-gpu"])));
}
