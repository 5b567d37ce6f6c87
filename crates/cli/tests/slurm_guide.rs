//! Runs the commands of docs/guide.md that need a cluster.

mod support;

use std::fs;

use regex_lite::Regex;
use support::{Cluster, get_repository_root, wait_until};

/// Returns the lines of `output` that don't depend on the machine's load: the first, and those that change a directive.
/// Numbers and a study's suffix are masked.
fn extract_stable_lines(output: &str) -> Vec<String> {
    let number_pattern = Regex::new(r"-[0-9a-f]{4}\b|[0-9][0-9.:]*").unwrap();
    let directives = output.lines().filter(|line| line.get(1..).is_some_and(|rest| rest.starts_with("#SBATCH")));
    output.lines().take(1).chain(directives).map(|line| number_pattern.replace_all(line, "N").into_owned()).collect()
}

/// Waits for the jobs that were submitted from the directory of `cluster`.
fn wait_for_directory_jobs(cluster: &Cluster) {
    let list_ids = |options: &str| {
        let line = format!("squeue --me -h {options} -o '%A %Z' | grep -F \"$PWD\" | cut -d' ' -f1");
        cluster.run_shell(&line).stdout
    };
    wait_until("the jobs end", || list_ids("").is_empty());
    for id in list_ids("-t all").lines() {
        cluster.wait_for_job(id);
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn cluster_examples_of_guide_run() {
    let read_file = |path: &str| fs::read_to_string(get_repository_root().join(path)).unwrap();
    let cluster = Cluster::new();
    // Accounting must not offer the runs of an earlier test under the same job name.
    let prefix = cluster.get_unique_job_name();
    for path in ["kmers/count_kmers.py", "kmers/quick.sh", "kmers/tight.sh", "study/compress.sh"] {
        let script = read_file(&format!("examples/{path}")).replace("--job-name=", &format!("--job-name={prefix}"));
        cluster.write_file(path.split_once('/').unwrap().1, &script);
    }
    let id_pattern = Regex::new(r"Submitted batch job (\d+)").unwrap();
    // Each job ID in the guide, with the ID of the same job here.
    let mut job_ids: Vec<(String, String)> = Vec::new();
    let guide = read_file("docs/guide.md");
    for block in guide.split("```console cluster").skip(1) {
        wait_for_directory_jobs(&cluster);
        for example in block.split_once("```").unwrap().0.split("\n$ ").skip(1) {
            let (line, expected) = example.split_once('\n').unwrap();
            let line = match job_ids.iter().find(|(guide_id, _)| line.contains(guide_id)) {
                Some((guide_id, id)) => line.replace(guide_id, id),
                None => line.to_owned(),
            };
            // The streams stay apart, because `jobsize sbatch` is silent when they are one pipe.
            let run_example = || {
                let output = cluster.run_shell(&line).assert_exit_code(0);
                (output.stderr + &output.stdout).replace(&prefix, "")
            };
            if line.starts_with("jobsize watch") {
                wait_until("the job runs", || !run_example().contains("pending"));
            }
            let actual = run_example();
            assert_eq!(extract_stable_lines(&actual), extract_stable_lines(expected), "$ {line}\n{actual}");
            if let Some((guide_id, id)) = id_pattern.captures(expected).zip(id_pattern.captures(&actual)) {
                job_ids.push((guide_id[1].to_owned(), id[1].to_owned()));
            }
        }
    }
    // The run with the advice, and the retry.
    for guide_id in ["3494", "3497"] {
        let (_, id) = job_ids.iter().find(|(candidate, _)| candidate == guide_id).unwrap();
        assert_eq!(cluster.wait_for_job(id), ["COMPLETED"], "job {guide_id} of the guide");
    }
    cluster.run_shell("jobsize study report").assert_output_contains("speedup");
}
