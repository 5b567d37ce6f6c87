//! Runs a real Snakemake workflow on the test cluster, sizes it, and runs it again.

mod support;

use support::{Cluster, wait_until};

const SNAKEFILE: &str = r#"
rule all:
    input: expand("out/{sample}.txt", sample=["a", "b", "c"]), "out/index"

rule align:
    input: "reads/{sample}.txt"
    output: "out/{sample}.txt"
    benchmark: "benchmarks/{sample}.tsv"
    threads: 4
    resources: mem_mb=16000, runtime=120
    shell: "./work mem $(( $(wc -c <{input}) / 10000 )) sleep 3; cksum <{input} >{output}"

rule index:
    output: "out/index"
    resources: mem="8 GB", runtime="1h"
    shell: "./work $(cat index-arguments); echo done >{output}"
"#;

const PROFILE: &str = "\
# The cluster's settings.
executor: slurm
jobs: 8
slurm-init-seconds-before-status-checks: 2
seconds-between-status-checks: 1
set-resources:
  index:
    constraint: skylake
";

struct Attempt {
    rule: String,
    state: String,
    mebibytes: u64,
    seconds: u64,
    node: String,
}

/// Runs Snakemake with `arguments`, and returns the jobs that it submitted, as Slurm accounts for them.
fn run_snakemake(cluster: &Cluster, arguments: &str) -> Vec<Attempt> {
    let snakemake = std::env::var("JOBSIZE_TEST_SNAKEMAKE").expect("set JOBSIZE_TEST_SNAKEMAKE to the program's path");
    let log = cluster.run_shell(&format!("HOME=$PWD {snakemake} {arguments} 2>&1")).assert_exit_code(0).stdout;
    let ids = log.split("submitted with SLURM jobid ").skip(1).map(|rest| rest.split(' ').next().unwrap());
    let query_attempt = |id: &str| {
        let state = cluster.wait_for_job(id).remove(0);
        let mut row = String::new();
        wait_until("the comment is stored", || {
            row = cluster
                .run_shell(&format!("sacct -XnP --units M -o Comment,ReqMem,ElapsedRaw,NodeList -j {id}"))
                .stdout;
            row.starts_with("rule_")
        });
        let cells: Vec<&str> = row.trim().split('|').collect();
        let mebibytes = cells[1].trim_end_matches('M').parse::<f64>().unwrap() as u64;
        Attempt { rule: cells[0].into(), state, mebibytes, seconds: cells[2].parse().unwrap(), node: cells[3].into() }
    };
    ids.map(query_attempt).collect()
}

#[test]
#[ignore = "needs the test cluster and Snakemake"]
fn sized_workflow_has_same_outputs_reserves_less_and_recovers_by_retry() {
    let cluster = Cluster::new();
    cluster.build_workload().write_file("Snakefile", SNAKEFILE).write_file("index-arguments", "mem 50 sleep 3");
    cluster.write_file("profiles/default/config.yaml", PROFILE);
    // The executor removes the SLURM_* variables before it calls srun, and this cluster has no default configuration.
    let slurm_conf = std::env::var("SLURM_CONF").unwrap();
    cluster.sandbox.install_stub("srun", &format!("SLURM_CONF={slurm_conf} exec srun \"$@\""));
    for (sample, size) in [("a", 1_000_000), ("b", 2_000_000), ("c", 4_000_000)] {
        cluster.write_file(&format!("reads/{sample}.txt"), &sample.repeat(size));
    }
    let read_outputs = || cluster.run_shell("tail out/*").assert_exit_code(0).stdout;
    let sum_reserved = |attempts: &[Attempt]| attempts.iter().map(|job| job.mebibytes * job.seconds).sum::<u64>();

    let original = run_snakemake(&cluster, "");
    let expected_outputs = read_outputs();
    cluster
        .run_shell("jobsize advise --output profiles/default/config.yaml")
        .assert_exit_code(0)
        .assert_output_contains("4 tasks in 2 steps");
    assert!(cluster.sandbox.read_file("profiles/default/config.yaml").starts_with("# The cluster's settings."));
    assert!(run_snakemake(&cluster, "").is_empty(), "the new resources reran a job");

    cluster.run_shell("rm -r out").assert_exit_code(0);
    let sized = run_snakemake(&cluster, "");
    assert_eq!(read_outputs(), expected_outputs);
    assert_eq!(sized.iter().map(|job| &*job.state).collect::<Vec<_>>(), ["COMPLETED"; 4]);
    let (before, after) = (sum_reserved(&original), sum_reserved(&sized));
    println!("reserved {after} MiB-seconds instead of {before}");
    assert!(after * 3 < before);
    let find_job = |rule: &str| sized.iter().find(|job| job.rule == rule).unwrap();
    assert!(find_job("rule_align_wildcards_a").mebibytes < find_job("rule_align_wildcards_c").mebibytes);
    assert!(find_job("rule_index").node.starts_with("sky"));

    cluster.write_file("index-arguments", &format!("mem {} sleep 8", find_job("rule_index").mebibytes));
    let grown = run_snakemake(&cluster, "--force out/index");
    assert!(grown.len() > 1 && grown[0].state != "COMPLETED" && grown[1].mebibytes > grown[0].mebibytes);
    assert_eq!(read_outputs(), expected_outputs);
}
