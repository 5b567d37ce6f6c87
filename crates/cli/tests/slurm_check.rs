//! Compares `check` with the real sbatch on generated headers.

mod support;

use std::collections::HashMap;

use serde_json::Value;
use support::Cluster;

/// Directives for one resource, by category: valid, fixable by `--fix`, and not fixable.
type DirectiveVariants = [&'static [&'static str]; 3];

const TIME_VARIANTS: DirectiveVariants = [
    &["-t 5", "--time=1:30", "--time 0-1", "-t1:00:01", "--time='0-0:45'", "-t 9 -t 7", "--time=0:90:00 # why"],
    &["--time=90m", "-time=5", "--time = 20", "\u{2013}t 5", "--time=0:01:00:00"],
    &["--time=1.5", "-t 1:", "--tim=5", "-t $T", "--time=<hh:mm>"],
];
const MEMORY_VARIANTS: DirectiveVariants = [
    &["--mem=1G", "--mem 1500K", "--mem=\"300mb\"", "--mem-per-cpu=200", "--mem-per-c 1g", "--mem=2G#x"],
    &["--mem=1.5G", "--mem=1GiB", "-mem=1G", "--mem_per_cpu=100M", "--mem=\u{201c}1G\u{201d}"],
    &["--mem=1G --mem-per-cpu=1G", "--mem=1,000", "--mem=1 G", "--mem-per-gpu=1G --mem=1G", "--mem='1G"],
];
const SHAPE_VARIANTS: DirectiveVariants = [
    &["-c 2", "-n 2 -c2", "-N 2", "-N2 --ntasks-per-node=3", "--tasks-per-node 2 -c 2", "-N 2 -n 1", "-N1 --mincpus=3"],
    &["-c=2", "-nodes=2", "--Ntasks 2"],
    &["-c 0", "-n 1k", "-N 2-1", "--cpus=2", "-c 2 4"],
];
const OTHER_VARIANTS: DirectiveVariants = [
    &["-J 'a b'", "--mail-type=END,FAIL", "--gres=gpu:1", "--gpus-per-node=2", "--signal=B:USR1@30", "--requeue"],
    &["-job-name=x", "-J=x"],
    &["-J a b", "--mail-type=DONE", "--signal=NONE", "--gres=gpu:", "--bogus", "--gpus-per-socket=1", "--hold=1"],
];

/// Writes `script_count` scripts, each sampled from the first `category_count` categories of each resource.
fn generate_scripts(cluster: &Cluster, script_count: usize, category_count: usize) {
    let mut rng = fastrand::Rng::with_seed(4);
    for index in 0..script_count {
        let mut lines = [TIME_VARIANTS, MEMORY_VARIANTS, SHAPE_VARIANTS, OTHER_VARIANTS].map(|variants| {
            let category_index = if rng.u8(..4) == 0 { rng.usize(1..category_count) } else { 0 };
            rng.choice(variants[category_index]).unwrap().to_string()
        });
        rng.shuffle(&mut lines);
        let separators = ["", "", "\n", "# a comment\n", "##SBATCH -c 99\n"];
        let header: String =
            lines.iter().map(|line| format!("{}#SBATCH {line}\n", rng.choice(separators).unwrap())).collect();
        let script = format!("#!/bin/bash\n{header}true\n");
        cluster
            .sandbox
            .write_file(&format!("{index}.sh"), if rng.u8(..20) == 0 { script.replace('\n', "\r\n") } else { script });
    }
    cluster.write_file("generated", "");
}

fn run_check(cluster: &Cluster, line: &str) -> Vec<Value> {
    cluster.run_shell(line).parse_json()["scripts"].as_array().unwrap().clone()
}

#[test]
#[ignore = "needs the test cluster"]
fn acceptance_and_totals_match_sbatch() {
    let cluster = Cluster::new();
    generate_scripts(&cluster, 150, 3);
    // A held job exposes Slurm's interpretation of the request without running.
    let submit_command = "for f in *.sh; do if id=$(sbatch --parsable --hold $f); \
                  then echo $f $(scontrol -o show job $id); scancel $id; fi; done";
    let scontrol_output = cluster.run_shell(submit_command).stdout;
    let jobs: HashMap<&str, &str> = scontrol_output.lines().filter_map(|line| line.split_once(' ')).collect();
    assert!((40..140).contains(&jobs.len()), "{} of 150 were accepted", jobs.len());

    for script in run_check(&cluster, "jobsize check --json *.sh") {
        let path = script["path"].as_str().unwrap();
        let text = cluster.sandbox.read_file(path);
        assert_eq!(script["refused"], !jobs.contains_key(path), "{text}");
        let Some(job) = jobs.get(path) else { continue };
        let get_field = |name: &str| job.split([' ', ',']).find_map(|item| item.strip_prefix(name)?.strip_prefix('='));
        let parse_number =
            |name| get_field(name).map_or(0, |value| value.split('-').next().unwrap().parse::<u64>().unwrap());
        let parse_size = |name| Some(jobsize_core::Bytes::parse(get_field(name)?, jobsize_core::Dialect::Slurm)?.0);
        let cpus = parse_number("NumCPUs").max(parse_number("MinCPUsNode") * parse_number("node"));
        let memory = parse_size("MinMemoryNode")
            .map(|unit_bytes| unit_bytes * parse_number("node"))
            .or(parse_size("MinMemoryCPU").map(|unit_bytes| unit_bytes * cpus));
        let seconds = jobsize_core::Seconds::parse_slurm(get_field("TimeLimit").unwrap()).unwrap().0;
        let actual = ["cpus", "gpus", "mem_bytes", "seconds"].map(|name| script["requested"][name].as_u64());
        assert_eq!(actual, [Some(cpus), Some(parse_number("gres/gpu")), memory, Some(seconds)], "{text}\n{job}");
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn sbatch_accepts_every_fixed_script() {
    let cluster = Cluster::new();
    generate_scripts(&cluster, 100, 2);
    let fixed = run_check(&cluster, "jobsize check --json --fix *.sh");
    assert!(fixed.iter().filter(|script| script["fixed"] != serde_json::json!([])).count() > 40);
    let rejected = cluster.run_shell("for f in *.sh; do sbatch --test-only $f || cat $f; done").assert_exit_code(0);
    assert_eq!(rejected.stdout, "", "{}", rejected.stderr);
}

#[test]
#[ignore = "needs the test cluster"]
fn test_only_reports_result_without_submitting() {
    let cluster = Cluster::new();
    let name = cluster.sandbox.resolve_path("").file_name().unwrap().to_str().unwrap().to_owned();
    cluster.write_file("job.sh", &format!("#!/bin/bash\n#SBATCH -J {name} -c 2 -t 5\ntrue\n"));
    cluster
        .run_shell("jobsize check job.sh --test-only")
        .assert_exit_code(0)
        .assert_output_contains("Slurm takes it, and expects to start it");
    cluster
        .run_shell("jobsize check job.sh --test-only -- -A nosuch")
        .assert_exit_code(1)
        .assert_output_contains("Invalid account");
    assert_eq!(cluster.run_shell(&format!("squeue -h -t all -n {name}")).assert_exit_code(0).stdout, "");
}
