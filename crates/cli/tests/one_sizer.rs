//! `advise`, `audit`, `backtest` and the dashboard give the same amounts for the same runs, in every file format.

#[path = "../../advise/tests/histories/mod.rs"]
mod histories;
mod page;
mod support;

use std::fs::File;

use jobsize_core::Job;
use jobsize_store::exchange::ParquetWriter;
use serde_json::Value;
use support::Sandbox;

/// Writes `jobs` as `{stem}.parquet`, and converts that to `{stem}.csv` and `{stem}.json` with `report`.
fn write_jobs(sandbox: &Sandbox, stem: &str, jobs: &[Job]) {
    let name = format!("{stem}.parquet");
    let mut writer = ParquetWriter::new(File::create(sandbox.resolve_path(&name)).unwrap()).unwrap();
    jobs.iter().for_each(|job| writer.push(job).unwrap());
    writer.finish().unwrap();
    for format in ["csv", "json"] {
        sandbox.write_file(
            &format!("{stem}.{format}"),
            sandbox.run_jobsize(&["report", &name, &format!("--{format}")]).assert_exit_code(0).stdout,
        );
    }
}

/// Returns the request of the last job in `file`.
fn run_backtest(sandbox: &Sandbox, file: &str, resource: &str) -> u64 {
    sandbox
        .run_jobsize(&["backtest", file, "--resource", resource, "--requests", "requests.csv", "--force"])
        .assert_exit_code(0);
    sandbox.read_file("requests.csv").trim_end().rsplit_once(',').unwrap().1.parse().unwrap()
}

fn list_amounts(advice: &Value) -> Vec<(&Value, &Value)> {
    advice["lines"].as_array().unwrap().iter().map(|line| (&line["resource"], &line["next"])).collect()
}

#[test]
fn commands_agree_on_mixed_histories() {
    let (mut change_count, mut page_count) = (0, 0);
    for seed in 0..24 {
        let (sandbox, mut jobs) = (Sandbox::new(), histories::generate_history(&mut fastrand::Rng::with_seed(seed)));
        jobs.truncate(40);
        jobs.iter_mut().for_each(|job| job.submission_mut().work_digest = Some(7));
        let next_job = Job { id: "999".into(), submitted: Some(9_000_000), ended: Some(9_100_000), ..jobs[0].clone() };
        // The dashboard sizes one submission at a time.
        let is_array = seed % 2 == 0 && jobs.len() > 1;
        jobs.iter_mut().filter(|_| is_array).for_each(|job| job.id = format!("5_{}", job.id).into());
        write_jobs(&sandbox, "runs", &jobs);
        write_jobs(&sandbox, "replay", &[&jobs[..], &[next_job]].concat());
        let gpus = if jobs[0].requested.gpus == Some(2) { "--gpus=2" } else { "" };
        sandbox.write_file(
            "job.sh",
            format!("#!/bin/bash\n#SBATCH -J fit -N 1 -c 16 --mem=64G -t 24:00:00 {gpus}\n./fit\n"),
        );
        let expected = sandbox.run_json(&["advise", "job.sh", "runs.parquet"]);
        change_count += usize::from(expected["advised"] != expected["current"]);
        for format in ["parquet", "csv", "json"] {
            let (runs, replay, label) =
                (format!("runs.{format}"), format!("replay.{format}"), format!("seed {seed}, {format}"));
            assert_eq!(sandbox.run_json(&["advise", "job.sh", &runs])["advised"], expected["advised"], "{label}");
            let audit = sandbox.run_json(&["audit", &runs]);
            let audited = audit["workloads"][0]["change"].get("advised").unwrap_or(&expected["current"]);
            assert_eq!(audited, &expected["advised"], "{label}");
            for (resource, key) in [("memory", "mem_bytes"), ("walltime", "seconds")] {
                assert_eq!(run_backtest(&sandbox, &replay, resource), expected["advised"][key], "{label}");
            }
            sandbox.run_jobsize(&["dashboard", &runs, "-o", "page.html"]).assert_exit_code(0);
            let details = page::decode_page_data(&sandbox.read_file("page.html")).1;
            let advice = details.last().unwrap().get("next").filter(|advice| !advice.is_null());
            if let Some(advice) = advice.filter(|_| is_array || jobs.len() == 1) {
                assert_eq!(list_amounts(advice), list_amounts(&expected), "{label}");
                page_count += 1;
            }
        }
    }
    assert!(change_count >= 15 && page_count >= 30, "{change_count} changes, {page_count} pages");
}
