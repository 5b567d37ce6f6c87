//! End-to-end tests of `jobsize backtest`.

mod support;

use std::process::Command;

use serde_json::{Value, json};
use support::{GIB, Sandbox, get_repository_root};

const CSV_HEADER: &str =
    "job_id,user,name,submit,end,cpus,req_mem_bytes,req_seconds,peak_mem_bytes,elapsed_seconds,state\n";

/// Creates `job_count` jobs, two days apart, that request 64 GiB and 10 hours on 2 cores and use 4 GiB for one hour.
fn create_uniform_jobs_sandbox(job_count: u64) -> Sandbox {
    let format_row = |id: u64| {
        let submit = 1_700_000_000 + id * 172_800;
        format!("{id},ada,fit,{submit},{},2,{},36000,{},3600,COMPLETED\n", submit + 3600, 64 * GIB, 4 * GIB)
    };
    let sandbox = Sandbox::new();
    sandbox.write_file("jobs.csv", CSV_HEADER.to_owned() + &(1..=job_count).map(format_row).collect::<String>());
    sandbox
}

fn find_result<'a>(backtest: &'a Value, resource: &str, method: &str) -> &'a Value {
    let results = backtest["results"].as_array().unwrap();
    results.iter().find(|entry| entry["resource"] == resource && entry["method"] == method).unwrap()
}

fn get_waste(backtest: &Value, resource: &str, method: &str) -> f64 {
    (find_result(backtest, resource, method)["waste"].as_f64().unwrap() * 1000.0).round() / 1000.0
}

#[test]
fn waste_is_reported_with_baseline_methods() {
    let sandbox = create_uniform_jobs_sandbox(100);
    let backtest = sandbox.run_json(&["backtest", "jobs.csv"]);
    assert_eq!(get_waste(&backtest, "memory", "as-requested"), 100.0 * 60.0);
    assert_eq!(get_waste(&backtest, "walltime", "as-requested"), 100.0 * 9.0 * 2.0);
    assert_eq!(get_waste(&backtest, "memory", "largest-so-far"), 60.0 + 99.0);
    for resource in ["memory", "walltime"] {
        let jobsize_result = find_result(&backtest, resource, "jobsize");
        assert!(jobsize_result["relative_waste"].as_f64().unwrap() < 0.2, "{jobsize_result}");
        assert_eq!((&jobsize_result["jobs"], &jobsize_result["killed_jobs"]), (&json!(100), &json!(0)));
    }
    sandbox
        .run_jobsize(&["backtest", "jobs.csv"])
        .assert_exit_code(0)
        .assert_output_contains("as submitted 6,000 1.00 0 (0.0%) 0.0%")
        .assert_output_contains("at 1% risk");
    sandbox
        .run_jobsize(&["backtest", "jobs.csv", "--csv"])
        .assert_exit_code(0)
        .assert_output_contains("walltime,core-hours,as-requested,1,100,200,1800,0,1800,0,0,0");
}

#[test]
fn requests_converge_from_original_to_usage() {
    let sandbox = create_uniform_jobs_sandbox(100);
    sandbox
        .run_jobsize(&["backtest", "jobs.csv", "--resource", "Memory", "--requests", "asked.csv"])
        .assert_exit_code(0);
    let requests_csv = sandbox.read_file("asked.csv");
    let lines: Vec<&str> = requests_csv.lines().collect();
    assert_eq!((lines[0], lines[1], lines.len()), ("job_id,request", "1,68719476736", 101));
    let last_request_bytes: u64 = lines[100].strip_prefix("100,").unwrap().parse().unwrap();
    assert!((4 * GIB..=5 * GIB).contains(&last_request_bytes), "{last_request_bytes}");
}

#[test]
fn higher_risk_reduces_waste() {
    let example = get_repository_root().join("examples/invented-jobs.csv");
    let get_waste_at_risk = |risk| {
        get_waste(
            &Sandbox::new().run_json(&["backtest", example.to_str().unwrap(), "--risk", risk]),
            "walltime",
            "jobsize",
        )
    };
    assert!(get_waste_at_risk("5%") < get_waste_at_risk("0.005"));
}

#[test]
fn gzipped_table_matches_uncompressed_result() {
    let sandbox = create_uniform_jobs_sandbox(30);
    assert!(Command::new("gzip").arg("-k").arg(sandbox.resolve_path("jobs.csv")).status().unwrap().success());
    assert_eq!(sandbox.run_json(&["backtest", "jobs.csv.gz"]), sandbox.run_json(&["backtest", "jobs.csv"]));
}

#[test]
fn missing_run_argument_replays_history() {
    let sandbox = create_uniform_jobs_sandbox(30);
    sandbox.run_jobsize(&["backtest"]).assert_exit_code(2).assert_output_contains("history");
    sandbox.run_jobsize(&["history", "import", "jobs.csv"]).assert_exit_code(0);
    assert_eq!(sandbox.run_json(&["backtest", "--all-users"]), sandbox.run_json(&["backtest", "jobs.csv"]));
}

#[test]
fn peak_only_table_is_sized_after_minimum_run_count() {
    let rows: String = (1..=30).map(|id| format!("{id},{},{},{}\n", 2 * id, 2 * id + 1, 3 * GIB)).collect();
    let sandbox = Sandbox::new();
    sandbox.write_file("peaks.csv", format!("job_id,submit,end,peak_mem_bytes\n{rows}"));
    let backtest = sandbox.run_json(&["backtest", "peaks.csv", "--resource", "memory", "--requests", "asked.csv"]);
    assert_eq!(get_waste(&backtest, "memory", "as-requested"), 30.0);
    assert!(sandbox.read_file("asked.csv").starts_with("job_id,request\n11,"));
    sandbox
        .run_jobsize(&["backtest", "peaks.csv", "--resource", "walltime"])
        .assert_exit_code(2)
        .assert_output_contains("elapsed time");
}

#[test]
fn sacct_oom_record_uses_limit_as_required_memory() {
    let sandbox = Sandbox::new();
    sandbox.write_file(
        "sacct.txt",
        "JobID|JobName|State|Submit|End|Elapsed|Timelimit|AllocTRES|MaxRSS\n\
         1|fit|OUT_OF_MEMORY|2026-03-01T08:00:00|2026-03-01T09:00:00|01:00:00|04:00:00|cpu=1,mem=8G,node=1|\n\
         1.batch|batch|OUT_OF_MEMORY|2026-03-01T08:00:00|2026-03-01T09:00:00|01:00:00||cpu=1,mem=8G,node=1|3G\n\
         2|fit|COMPLETED|2026-03-02T08:00:00|2026-03-02T09:00:00|01:00:00|04:00:00|cpu=1,mem=8G,node=1|\n\
         2.batch|batch|COMPLETED|2026-03-02T08:00:00|2026-03-02T09:00:00|01:00:00||cpu=1,mem=8G,node=1|7G\n",
    );
    let backtest = sandbox.run_json(&["backtest", "sacct.txt", "--resource", "memory", "--requests", "asked.csv"]);
    assert_eq!(get_waste(&backtest, "memory", "as-requested"), 1.0);
    assert_eq!(find_result(&backtest, "memory", "jobsize")["jobs"], 2);
    assert_eq!(sandbox.read_file("asked.csv"), format!("job_id,request\n1,{}\n2,{}\n", 8 * GIB, 16 * GIB));
}

#[test]
fn invalid_input_is_rejected_with_reason() {
    let sandbox = create_uniform_jobs_sandbox(3);
    let records = sandbox.read_file("jobs.csv");
    sandbox.write_file("undated.txt", "JobID|State|Elapsed|Timelimit\n1|COMPLETED|01:00:00|04:00:00\n");
    sandbox.run_jobsize(&["backtest", "undated.txt"]).assert_exit_code(2).assert_output_contains("add Submit and End");
    sandbox
        .run_jobsize(&["backtest", "jobs.csv", "--requests", "asked.csv"])
        .assert_exit_code(2)
        .assert_output_contains("--resource");
    sandbox
        .run_jobsize(&["backtest", "jobs.csv", "--risk", "2"])
        .assert_exit_code(2)
        .assert_output_contains("write 0.02 or 2%");
    sandbox
        .run_jobsize(&["backtest", "jobs.csv", "--resource", "memory", "--requests", "./jobs.csv"])
        .assert_exit_code(2)
        .assert_output_contains("is an input");
    assert_eq!(sandbox.read_file("jobs.csv"), records);
}
