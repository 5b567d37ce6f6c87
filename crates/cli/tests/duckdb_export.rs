//! Runs the query of docs/reference/history.md over real exports.

mod support;

use std::process::Command;

use serde_json::json;
use support::{CommandOutput, GIB, Sandbox, get_repository_root};

#[test]
#[ignore = "needs a Python with duckdb at JOBSIZE_TEST_PYTHON"]
fn documented_query_finds_unused_memory() {
    let docs = std::fs::read_to_string(get_repository_root().join("docs/reference/history.md")).unwrap();
    let query = docs.split_once("```sql").unwrap().1.split_once("```").unwrap().0;
    let mut table = "id,user,state,started,ended,used_seconds,mem_bytes,used_mem_bytes,mem_bound\n".to_owned();
    for (id, user, state, ended, hours, allocated, used, bound) in [
        (1, "ana", "completed", "01-20", 2, 16, 4, "exact"),
        (2, "ana", "completed", "02-03", 1, 8, 2, "exact"),
        (3, "bo", "completed", "01-25", 10, 64, 1, "exact"),
        (4, "bo", "failed", "01-26", 10, 64, 1, "exact"),
        (5, "cy", "completed", "01-27", 10, 64, 1, "at-least"),
    ] {
        let (seconds, allocated, used) = (hours * 3600, allocated * GIB, used * GIB);
        table += &format!(
            "{id},{user},{state},2026-01-19T00:00Z,2026-{ended}T23:30Z,{seconds},{allocated},{used},{bound}\n"
        );
    }
    let sandbox = Sandbox::new();
    sandbox.write_file("table.csv", table).run_jobsize(&["history", "import", "table.csv"]).assert_exit_code(0);
    sandbox
        .run_jobsize(&["history", "export", "--until", "2026-01-31", "-o", "jobs-01.parquet"])
        .assert_exit_code(0)
        .assert_output_contains("5 jobs");
    sandbox
        .run_jobsize(&["history", "export", "--since", "2026-02-01", "-o", "jobs-02.parquet"])
        .assert_exit_code(0)
        .assert_output_contains("1 job");

    let mut python = Command::new(std::env::var("JOBSIZE_TEST_PYTHON").expect("set JOBSIZE_TEST_PYTHON"));
    python.args(["-c", "import duckdb, json, sys; print(json.dumps(duckdb.sql(sys.argv[1]).fetchall()))", query]);
    let rows = CommandOutput::from_command(python.current_dir(sandbox.resolve_path("")).env("TZ", "Pacific/Auckland"))
        .assert_exit_code(0)
        .parse_json();
    assert_eq!(rows, json!([["bo", 1, 630.0, "2026-01-25"], ["ana", 2, 30.0, "2026-02-03"]]));

    // DuckDB uses Snappy compression by default.
    let mut python = Command::new(python.get_program());
    python.args(["-c", "import duckdb; duckdb.sql(\"COPY (FROM 'jobs-01.parquet') TO 'copy.parquet'\")"]);
    CommandOutput::from_command(python.current_dir(sandbox.resolve_path(""))).assert_exit_code(0);
    assert_eq!(sandbox.run_json(&["report", "copy.parquet"]), sandbox.run_json(&["report", "jobs-01.parquet"]));
}
