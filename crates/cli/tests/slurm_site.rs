//! Tests site detection, placement and `nodes` against a real Slurm cluster.

mod support;

use jobsize_core::Site;
use jobsize_core::site::{Adjustment, NodeAssignment, NodeType};
use jobsize_sched::probe::{DryRunResult, run_sbatch_test_only};
use jobsize_script::Script;
use serde_json::{Value, json};
use support::{Cluster, GIB, wait_until};

fn find_by_name<'a>(list: &'a Value, name: &str) -> &'a Value {
    list.as_array().unwrap().iter().find(|entry| entry["name"] == name).unwrap_or_else(|| panic!("no {name} in {list}"))
}

fn build_script(options: &str) -> String {
    format!("#!/bin/bash\n#SBATCH {options}\nsleep 300\n")
}

#[test]
#[ignore = "needs the test cluster"]
fn cluster_is_auto_detected_and_profile_round_trips() {
    let cluster = Cluster::new();
    let live = cluster.run_shell("jobsize site show --json").assert_exit_code(0).parse_json();
    assert_eq!((&live["name"], &live["origins"]["nodes"]), (&json!("testbed"), &json!("live")));
    let node_types = &live["node_types"];
    assert_eq!(node_types.as_array().unwrap().len(), 5);
    assert_eq!(
        (&find_by_name(node_types, "40core")["count"], &find_by_name(node_types, "40core")["cpus"]),
        (&json!(2), &json!(40))
    );
    assert_eq!(
        (&find_by_name(node_types, "smt")["cores"], &find_by_name(node_types, "smt")["cpus"]),
        (&json!(32), &json!(64))
    );
    assert_eq!(
        find_by_name(node_types, "h100")["gpus"],
        json!([{"model": "h100", "count": 4, "vram_bytes": 80 * GIB}])
    );
    assert_eq!(find_by_name(&live["queues"], "debug")["max"]["seconds"], 1800);
    assert_eq!(live["profile"]["billing"]["memory_gib"], 0.25);
    assert_eq!(
        live["profile"]["accounting"],
        json!({"memory_basis": "rss", "poll_interval": "1s", "gathers_usage": true, "exact_peaks": null})
    );

    cluster.run_shell("jobsize site detect --output here.toml").assert_exit_code(0);
    let saved = cluster.run_shell("PATH=$PWD/bin jobsize site show here.toml --json").assert_exit_code(0).parse_json();
    assert_eq!((&saved["node_types"], &saved["queues"]), (node_types, &live["queues"]));
}

/// Returns whether a memory cap adds CPUs to `assignment`. `--test-only` omits those CPUs, so
/// `check_predicts_allocation_and_billing` covers them with real jobs.
fn is_capped(assignment: &NodeAssignment) -> bool {
    assignment.grant.adjustments.iter().any(|adjustment| matches!(adjustment, Adjustment::MemoryCap { .. }))
}

#[test]
#[ignore = "needs the test cluster"]
fn placement_and_cpu_count_match_sbatch() {
    let cluster = Cluster::new();
    let site = Site::parse(&cluster.run_shell("jobsize site detect").assert_exit_code(0).stdout).unwrap();
    let placement_options = ["", "-p cpu", "-p gpu", "-p debug", "-C smt", "-C 40core", "-C 48core|h100", "-p cpu,gpu"];
    let shape_options = [
        "-c 1",
        "-c 3",
        "-c 44",
        "-c 100",
        "-c 200",
        "-n 130",
        "-N 1 -n 48",
        "-N 2 -n 80",
        "-N 3",
        "-N 7",
        "-c 3 --hint=nomultithread",
        "-c 2 --exclusive",
        "-c 2 --gpus=1",
        "--gres=gpu:3",
        "--gpus=rtx_4090:2",
        "-N 2 --gpus-per-node=2",
        "--gres=gpu:a100:1",
        "--gpus=6",
        "-n 2 -c 4",
    ];
    // Time limits are not varied: unless partition limits are enforced, sbatch accepts a job that stays pending
    // indefinitely.
    let memory_options =
        ["", "", "--mem=20G", "--mem=300G", "--mem=2T", "--mem-per-cpu=2G", "--mem-per-cpu=10G", "--mem=0"];
    let mut rng = fastrand::Rng::with_seed(4);
    let (mut accepted_count, mut mismatches) = (0, Vec::new());
    let iteration_count = 1200;
    for _ in 0..iteration_count {
        let options = [&placement_options[..], &shape_options, &memory_options]
            .map(|choices| *rng.choice(choices).unwrap())
            .join(" ");
        let text = build_script(&options);
        let placement = site.compute_placement(&Script::parse(text.as_str(), site.dialect).request);
        let sbatch_result = run_sbatch_test_only(text.as_bytes(), &[], &cluster.sandbox.resolve_path("")).unwrap();
        let is_consistent = match &sbatch_result {
            DryRunResult::Rejected { .. } => !placement.is_possible(),
            DryRunResult::Accepted { cpus, nodes: Some(host), partition, .. }
                if !host.contains([',', '[']) && !options.contains("cpu,gpu") =>
            {
                let has_host = |node: &NodeType| node.expand_host_names().iter().any(|host_name| host_name == host);
                let assignment = placement.parts[0].assignments.iter().find(|assignment| has_host(assignment.node));
                placement.is_possible()
                    && assignment.is_some_and(|candidate| {
                        (Some(candidate.grant.cpus) == *cpus || is_capped(candidate))
                            && candidate.queue.map(|q| &q.name) == partition.as_ref()
                    })
            }
            DryRunResult::Accepted { .. } => placement.is_possible(),
        };
        accepted_count += usize::from(matches!(sbatch_result, DryRunResult::Accepted { .. }));
        if !is_consistent {
            let cpus: Vec<_> = placement.parts[0]
                .assignments
                .iter()
                .map(|candidate| (&candidate.node.name, candidate.grant.cpus))
                .collect();
            mismatches
                .push(format!("{options}: sbatch {sbatch_result:?}; jobsize {} {cpus:?}", placement.is_possible()));
        }
    }
    assert!(mismatches.is_empty(), "{} of {iteration_count}:\n{}", mismatches.len(), mismatches.join("\n"));
    assert!(
        accepted_count > iteration_count / 5 && accepted_count < iteration_count * 4 / 5,
        "{accepted_count} were accepted"
    );
}

#[test]
#[ignore = "needs the test cluster"]
fn check_predicts_allocation_and_billing() {
    let cluster = Cluster::new();
    let requests = ["-p cpu --mem=16G", "-p cpu -n 2 --mem-per-cpu=10G", "-C smt -c 3", "--gpus=h100:1 -c 5 --mem=10G"];
    for options in requests {
        cluster.write_file("job.sh", &format!("#!/bin/bash\n#SBATCH {options} -t 5\ntrue\n"));
        let site_result = cluster.run_shell("jobsize check job.sh --json").assert_exit_code(0).parse_json()["scripts"]
            [0]["here"]
            .clone();
        let id = cluster.submit_job("job.sh");
        cluster.wait_for_job(&id);
        let allocated_tres = cluster.run_shell(&format!("sacct -nPX --noconvert -o AllocTRES -j {id}"));
        let (granted, cost) = (&site_result["granted"], site_result["cost"]["per_hour"].as_f64().unwrap());
        let mib = granted["mem_bytes"].as_u64().unwrap() >> 20;
        allocated_tres
            .assert_output_contains(&format!("billing={cost},cpu={},", granted["cpus"]))
            .assert_output_contains(&format!("mem={mib}M,"));
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn nodes_shows_allocation_of_running_job() {
    let cluster = Cluster::new();
    let blocking_script = build_script("--gpus=h100:1 -c 5 --mem=10G -t 5");
    cluster
        .write_file("held.sh", &blocking_script)
        .write_file("all.sh", &build_script("--gpus=h100:4 -t 5"))
        .write_file("huge.sh", &build_script("-c 500"));
    let id = cluster.submit_job("held.sh");
    wait_until("the job runs", || cluster.run_shell(&format!("squeue -h -j {id} -o %T")).stdout.contains("RUNNING"));
    let by_node = cluster.run_shell("jobsize nodes --by-node --json");
    let all_gpus_output = cluster.run_shell("jobsize nodes all.sh --json");
    cluster.run_shell(&format!("scancel {id}")).assert_exit_code(0);

    let by_node = by_node.assert_exit_code(0).parse_json();
    let node = find_by_name(&by_node["rows"], "gpu2");
    let get_count = |key: &str| node[key].as_u64().unwrap();
    assert!(
        get_count("cpus_used") >= 5 && get_count("gpus_used") >= 1 && get_count("mem_used_bytes") >= 10 * GIB,
        "{node}"
    );
    assert_eq!((get_count("cpus"), get_count("gpus"), get_count("gpu_share_cpus")), (168, 4, 42));
    assert_eq!(all_gpus_output.assert_exit_code(0).parse_json()["fits_now"], false);
    cluster
        .run_shell("jobsize nodes huge.sh")
        .assert_exit_code(0)
        .assert_output_contains("It fits no node, even an empty one: h100 has 168 CPUs");
}
