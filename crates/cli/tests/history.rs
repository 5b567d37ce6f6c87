//! Tests `jobsize history` with captured records and a stub scheduler.

mod support;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::{Value, json};
use support::{BINARY_PATH, CommandOutput, Sandbox, get_fixture_path, get_repository_root};

const JOBS_CSV: &str = "id,name,user,state,started,ended,used_seconds
1,fit,ana,completed,2025-01-10T00:00:00Z,2025-01-10T01:00:00Z,3600
14_5,=cmd,ana,failed,2026-02-01T00:00:00Z,2026-02-01T01:00:00Z,3600
14_50,fit,bo,completed,2026-02-01T00:00:00Z,2026-02-01T01:00:00Z,3600
140,undated,bo,completed,,,60
";

fn create_sandbox_with_history() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox
        .write_file("table.csv", JOBS_CSV)
        .run_jobsize(&["history", "import", "table.csv"])
        .assert_exit_code(0)
        .assert_output_contains("4 jobs added.");
    sandbox
}

fn export_stored_jobs(sandbox: &Sandbox) -> Vec<Value> {
    sandbox.run_json(&["history", "export"])["jobs"].as_array().unwrap().clone()
}

fn get_stored_ids(sandbox: &Sandbox) -> String {
    export_stored_jobs(sandbox).iter().map(|job| job["id"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

#[test]
fn export_matches_report_and_import_is_idempotent() {
    let (sandbox, log) = (Sandbox::new(), get_fixture_path("pbs/accounting-20270102.log"));
    let reported = sandbox.run_json(&["report", &log])["jobs"].as_array().unwrap().clone();
    assert_eq!(export_stored_jobs(&sandbox), [] as [Value; 0], "only `import` stores jobs from files");
    assert_eq!(sandbox.run_json(&["history", "import", &log])["added"], reported.len());
    assert_eq!(
        sandbox.run_json(&["history", "import", &log]),
        json!({"added": 0, "updated": 0, "unchanged": reported.len()})
    );
    let exported = export_stored_jobs(&sandbox);
    assert_eq!(exported.len(), reported.len());
    for reported in &reported {
        let exported =
            exported.iter().find(|job| job["id"] == reported["id"] && job["started"] == reported["started"]).unwrap();
        reported.as_object().unwrap().iter().for_each(|(key, value)| assert_eq!(&exported[key], value, "{key}"));
    }
}

#[test]
fn every_export_format_round_trips() {
    let sandbox = create_sandbox_with_history();
    let synthetic_fixture = get_repository_root().join("crates/store/tests/data/format-1.parquet");
    sandbox.run_jobsize(&["history", "import", synthetic_fixture.to_str().unwrap()]).assert_exit_code(0);
    for name in ["jobs.json", "jobs.CSV", "jobs.parquet"] {
        sandbox
            .run_jobsize(&["history", "export", "--output", name])
            .assert_exit_code(0)
            .assert_output_contains("wrote 40 jobs");
        assert_eq!(fs::metadata(sandbox.resolve_path(name)).unwrap().permissions().mode() & 0o777, 0o600);
        let other_sandbox = Sandbox::new();
        other_sandbox
            .run_jobsize(&["history", "import", sandbox.resolve_path(name).to_str().unwrap()])
            .assert_exit_code(0);
        // Parquet includes every field. CSV omits time series.
        let format = if name == "jobs.CSV" { "csv" } else { "parquet" };
        let run_export = |sandbox: &Sandbox| {
            sandbox.build_command(&["history", "export", "--format", format]).output().unwrap().stdout
        };
        assert!(run_export(&other_sandbox) == run_export(&sandbox), "{name}");
    }
    assert!(sandbox.read_file("jobs.CSV").contains("14_5,'=cmd,"));
}

#[test]
fn ambiguous_export_format_is_rejected() {
    let sandbox = create_sandbox_with_history();
    sandbox
        .run_jobsize(&["history", "export", "-o", "jobs.txt"])
        .assert_exit_code(2)
        .assert_output_contains(".json, .csv or .parquet");
    sandbox
        .run_jobsize(&["history", "export", "-o", "jobs.parquet", "--json"])
        .assert_exit_code(2)
        .assert_output_contains("another format");
    sandbox
        .run_jobsize(&["history", "export", "-o", "jobs.txt", "--format", "json", "--user", "bo"])
        .assert_exit_code(0)
        .assert_output_contains("2 jobs");
}

#[test]
fn prune_deletes_only_selected_jobs() {
    for (selection, expected_ids) in [
        ("14_5", "1 14_50 140"),
        ("14", "1 140"),
        ("14 --user bo", "1 14_5 140"),
        ("--until 2025-12-31", "14_5 14_50 140"),
        ("--since 2026-01-01", "1 140"),
        ("--name f* --state completed", "14_5 140"),
        ("999", "1 14_5 14_50 140"),
        ("--all", ""),
        ("--all --dry-run", "1 14_5 14_50 140"),
    ] {
        let sandbox = create_sandbox_with_history();
        sandbox.run_jobsize(&[vec!["history", "prune"], selection.split(' ').collect()].concat()).assert_exit_code(0);
        assert_eq!(get_stored_ids(&sandbox), expected_ids, "{selection}");
    }
    let sandbox = create_sandbox_with_history();
    sandbox.run_jobsize(&["history", "prune"]).assert_exit_code(2).assert_output_contains("say which jobs");
    sandbox
        .run_jobsize(&["history", "prune", "--all-users"])
        .assert_exit_code(2)
        .assert_output_contains("say which jobs");
    sandbox
        .run_jobsize(&["history", "prune", "-n", "14"])
        .assert_exit_code(0)
        .assert_output_contains("Would delete 2 jobs: 14_5, 14_50.");
    assert_eq!(get_stored_ids(&sandbox), "1 14_5 14_50 140");
}

#[test]
fn export_fails_on_corrupt_file_or_newer_format() {
    let sandbox = create_sandbox_with_history();
    sandbox.write_file(".jobsize/data/history/other.jobs", "not a history");
    sandbox
        .run_jobsize(&["history", "export"])
        .assert_exit_code(2)
        .assert_output_contains("other.jobs is corrupt")
        .assert_output_contains("undated");
    sandbox.write_file(".jobsize/data/history/other.jobs", b"JOBSIZEH\x07\0\0\0\x07\0\0\0");
    sandbox
        .run_jobsize(&["history", "export"])
        .assert_exit_code(2)
        .assert_output_contains("other.jobs has format 7")
        .assert_output_contains("upgrade jobsize");
}

#[test]
fn full_disk_preserves_history() {
    let sandbox = create_sandbox_with_history();
    sandbox.write_file("more.csv", "id,used_seconds\n900,5\n").write_file("old.csv", "kept");
    let run_with_full_disk = |args: &str| {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("trap '' XFSZ; ulimit -f 0; exec \"$0\" history {args}"), BINARY_PATH]);
        CommandOutput::from_command(
            shell.current_dir(sandbox.resolve_path("")).env("JOBSIZE_HOME", sandbox.resolve_path(".jobsize")),
        )
    };
    for args in ["import more.csv", "prune 14", "export -o old.csv --force"] {
        run_with_full_disk(args).assert_exit_code(2).assert_output_contains("could not write");
    }
    run_with_full_disk("export").assert_exit_code(0).assert_output_contains("undated");
    assert_eq!((get_stored_ids(&sandbox), sandbox.read_file("old.csv")), ("1 14_5 14_50 140".into(), "kept".into()));
    assert_eq!(fs::read_dir(sandbox.resolve_path(".jobsize/data/history")).unwrap().count(), 1);
}

#[test]
fn sync_without_scheduler_suggests_import() {
    Sandbox::new().run_jobsize(&["history", "sync"]).assert_exit_code(2).assert_output_contains("history import");
}

/// Creates a sandbox with a sacct stub that logs its queries and prints the file `window` or `by-id`.
fn create_sandbox_with_sacct() -> Sandbox {
    let sandbox = Sandbox::new();
    let body = r#"
        [[ $1 == --helpformat ]] && exec echo JobID User State Start End ElapsedRaw
        answer=window
        for word; do case $word in
            --delimiter=*) delimiter=${word#*=} ;;
            --starttime=*) date -ud "${word#*=}" +%s >> "$HOME/asked" ;;
            --jobs=*) answer=by-id; echo "${word#*=}" >> "$HOME/asked" ;;
        esac; done
        exec sed "s/$/|/; s/|/$delimiter/g" "$HOME/$answer""#;
    sandbox.install_stub("sacct", body).write_file("by-id", "");
    sandbox
}

/// Runs `history sync` with `options`, and returns the start time or job IDs of each sacct call.
fn run_sync(sandbox: &Sandbox, options: &[&str], expected_exit_code: i32) -> Vec<i64> {
    sandbox
        .write_file("asked", "")
        .run_jobsize(&[&["history", "sync"], options].concat())
        .assert_exit_code(expected_exit_code);
    sandbox.read_file("asked").lines().map(|line| line.parse().unwrap()).collect()
}

#[test]
fn sync_queries_only_new_and_unfinished_jobs() {
    let (sandbox, now) = (create_sandbox_with_sacct(), jiff::Timestamp::now().as_second());
    let to_days_ago = |queries: Vec<i64>| queries.iter().map(|time| (now - time + 43_200) / 86_400).collect::<Vec<_>>();
    let start = now - 7200;
    sandbox.write_file("window", format!("1|ana|COMPLETED|{start}|{now}|7200\n2|ana|RUNNING|{start}|Unknown|7200\n"));
    assert_eq!(to_days_ago(run_sync(&sandbox, &["--since", "7d"], 0)), [7]);

    sandbox
        .write_file("window", "")
        .write_file("by-id", format!("2|ana|FAILED|{start}|{now}|7200\n2|stranger|FAILED|5|6|1\n"));
    let queries = run_sync(&sandbox, &["--since", "7d"], 0);
    assert!(queries.len() == 2 && queries[0] >= now - 600 && queries[1] == 2, "{queries:?}");
    assert_eq!(
        export_stored_jobs(&sandbox).iter().map(|job| &job["state"]).collect::<Vec<_>>(),
        ["completed", "failed"]
    );

    assert_eq!(to_days_ago(run_sync(&sandbox, &["--since", "30d"], 0)), [30, 0]);
    assert_eq!(to_days_ago(run_sync(&sandbox, &["--since", "30d", "--user", "bo"], 0)), [30]);
}

#[test]
fn failed_or_truncated_range_is_refetched() {
    let (sandbox, since) = (create_sandbox_with_sacct(), ["--since", "2026-01-01"]);
    assert_eq!(run_sync(&sandbox, &since, 2), [1_767_225_600]);
    sandbox.write_file("window", "1|ana|COMPLETED|1767225700|1767225760|60\n2|ana|COMP");
    assert_eq!(run_sync(&sandbox, &since, 0), [1_767_225_600]);
    sandbox.write_file("window", "");
    assert_eq!(run_sync(&sandbox, &since, 0), [1_767_225_600]);
    assert_ne!(run_sync(&sandbox, &since, 0), [1_767_225_600]);
}

#[test]
fn import_by_id_fetches_and_adds_job() {
    let sandbox = create_sandbox_with_sacct();
    sandbox.write_file("by-id", "7|ana|COMPLETED|1767225700|1767225760|60\n");
    sandbox.run_jobsize(&["history", "import", "7"]).assert_exit_code(0).assert_output_contains("1 job added.");
    assert_eq!(get_stored_ids(&sandbox), "7");
}
