//! End-to-end tests on a real Slurm cluster, as an unprivileged user: submit, advise, edit, resubmit.

mod support;

use serde_json::Value;
use support::{Cluster, EXCEED_200M_COMMAND, GIB, MIB};

fn run_job(cluster: &Cluster, options: &str) -> Vec<String> {
    cluster.wait_for_job(&cluster.submit_job(&format!("{options} job.sh")))
}

fn run_advise(cluster: &Cluster, options: &str) -> Value {
    cluster.run_shell(&format!("jobsize advise job.sh --json {options}")).assert_exit_code(0).parse_json()
}

fn get_advised_memory(advice: &Value) -> u64 {
    advice["advised"]["mem_bytes"].as_u64().unwrap()
}

#[test]
#[ignore = "needs the test cluster"]
fn oversized_job_completes_after_reduction() {
    let cluster =
        Cluster::with_job("#SBATCH -c 8\n#SBATCH --mem=32G\n#SBATCH -t 4:00:00\n./work mem 1200 cpu 1 sleep 6");
    assert_eq!(run_job(&cluster, ""), ["COMPLETED"]);
    let advice = run_advise(&cluster, "--write");
    assert_eq!(advice["runs"][0]["role"], "representative", "{advice}");
    assert_eq!(advice["advised"]["cpus"], 1);
    assert_eq!(advice["advised"]["seconds"], 300);
    assert!((2 * GIB..=4 * GIB).contains(&get_advised_memory(&advice)), "{advice}");
    assert_eq!(run_job(&cluster, ""), ["COMPLETED"]);
    assert_eq!(run_advise(&cluster, "--write")["written"], false);
}

#[test]
#[ignore = "needs the test cluster"]
fn oom_job_completes_after_memory_increase() {
    let cluster = Cluster::with_job(&format!("#SBATCH --mem=200M\n#SBATCH -t 10\n{EXCEED_200M_COMMAND}"));
    assert_ne!(run_job(&cluster, ""), ["COMPLETED"]);
    let advice = run_advise(&cluster, "--write");
    assert!((400 * MIB..GIB).contains(&get_advised_memory(&advice)), "{advice}");
    assert_eq!(advice["advised"]["seconds"], 600);
    assert_eq!(run_job(&cluster, ""), ["COMPLETED"]);
}

#[test]
#[ignore = "needs the test cluster"]
fn advised_memory_covers_all_tasks_on_node() {
    let cluster = Cluster::with_job("#SBATCH -N 1 -n 4\n#SBATCH --mem=64G\n#SBATCH -t 10\nsrun ./work mem 300 sleep 8");
    assert_eq!(run_job(&cluster, ""), ["COMPLETED"]);
    let advice = run_advise(&cluster, "--write");
    assert_eq!(advice["advised"]["cpus"], 4);
    assert!((2 * GIB..=16 * GIB).contains(&get_advised_memory(&advice)), "{advice}");
    assert_eq!(run_job(&cluster, ""), ["COMPLETED"]);
}

#[test]
#[ignore = "needs the test cluster"]
fn array_is_sized_for_largest_task() {
    let body = "./work mem $((SLURM_ARRAY_TASK_ID == 3 ? 900 : 50)) sleep 6";
    let cluster = Cluster::with_job(&format!("#SBATCH --array=0-5\n#SBATCH --mem=32G\n#SBATCH -t 10\n{body}"));
    assert_eq!(run_job(&cluster, ""), ["COMPLETED"; 6]);
    let advice = run_advise(&cluster, "--write");
    assert!((2 * GIB..=4 * GIB).contains(&get_advised_memory(&advice)), "{advice}");
    assert!(advice["findings"].to_string().contains("_3 ("), "{advice}");
    assert_eq!(run_job(&cluster, ""), ["COMPLETED"; 6]);
}

#[test]
#[ignore = "needs the test cluster"]
fn overrides_are_reported_and_edits_prevent_reduction() {
    let cluster = Cluster::with_job("#SBATCH --mem=32G\n#SBATCH -t 60\n./work mem 50 sleep 5");
    assert_eq!(run_job(&cluster, "--mem=8G"), ["COMPLETED"]);
    cluster
        .run_shell("jobsize advise job.sh")
        .assert_exit_code(0)
        .assert_output_contains("submitted with overrides: --mem=8G");
    cluster.write_file("job.sh", &cluster.sandbox.read_file("job.sh").replace("mem 50", "mem 9000"));
    let advice = run_advise(&cluster, "");
    assert_eq!(advice["advised"], advice["current"]);
    assert_eq!(advice["runs"][0]["why"], "ran with other commands");
}

#[test]
#[ignore = "needs the test cluster"]
fn advised_memory_covers_single_task_step() {
    let header = "#SBATCH -N 1 -n 8\n#SBATCH --mem-per-cpu=4G\n#SBATCH -t 10";
    let cluster = Cluster::with_job(&format!("{header}\nsrun -n 1 --exact ./work mem 600 sleep 8"));
    assert_eq!(run_job(&cluster, ""), ["COMPLETED"]);
    let advice = run_advise(&cluster, "--write");
    assert!((8 * 700 * MIB..=8 * GIB).contains(&get_advised_memory(&advice)), "{advice}");
    assert_eq!(run_job(&cluster, ""), ["COMPLETED"]);
    // 250M per CPU totals three times the job's peak, but is below the peak of the single-CPU step.
    assert_ne!(run_job(&cluster, "--mem-per-cpu=250M"), ["COMPLETED"]);
}
