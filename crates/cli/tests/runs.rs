//! Tests RUN arguments: files, directories, logs, and a Slurm stub with injected failures.

mod support;

use serde_json::Value;
use support::{CommandOutput, Sandbox, get_fixture_path};

const PBS_JOB_SUMMARY: &str =
    "done\n\nPBS Job 7.head\nCPU time  : 00:06:00\nWall time : 00:06:07\nMem usage : 1313588kb\n";
const SACCT_DUMP: &str = "JobID|JobName|User|State|Start|End|Elapsed
1|fit-a|ann|COMPLETED|2026-03-01T10:00:00|2026-03-01T11:00:00|01:00:00
2|plot|bob|TIMEOUT|2026-07-01T12:00:00|2026-07-01T13:00:00|01:00:00
";

fn get_column(report: &Value, key: &str) -> Vec<String> {
    report["jobs"].as_array().unwrap().iter().map(|job| job[key].as_str().unwrap().to_owned()).collect()
}

#[test]
fn filters_select_matching_jobs() {
    let sandbox = Sandbox::new();
    sandbox.write_file("dump", SACCT_DUMP);
    let get_filtered_ids = |filter: &str| get_column(&sandbox.run_json(&["report", "dump", filter]), "id");
    assert_eq!(["--until=2026-03-01", "--user=ann", "--name=fit*"].map(get_filtered_ids), [["1"]; 3]);
    assert_eq!(["--since=2026-03-02", "--state=TIMEOUT,oom"].map(get_filtered_ids), [["2"]; 2]);
    sandbox
        .run_jobsize(&["report", "dump", "--since=soon"])
        .assert_exit_code(2)
        .assert_output_contains("year-month-day");
}

#[test]
fn timestamp_uses_utc_offset_of_its_date() {
    let sandbox = Sandbox::new();
    sandbox.write_file("dump", SACCT_DUMP);
    let mut command = sandbox.build_command(&[
        "report",
        "dump",
        "--until=2026-07-01T10:00:00Z",
        "--since=2026-07-01T10:59:00Z",
        "--json",
    ]);
    assert_eq!(
        get_column(&CommandOutput::from_command(command.env("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")).parse_json(), "id"),
        ["2"]
    );
}

#[test]
fn non_record_file_fails_unless_found_in_directory() {
    let sandbox = Sandbox::new();
    sandbox
        .write_file("a/notes.txt", "hello\n")
        .write_file("a/b/dump", SACCT_DUMP)
        .write_file("a/copy", SACCT_DUMP)
        .write_file("c/notes.txt", "hello\n");
    sandbox
        .run_jobsize(&["report", "a/notes.txt"])
        .assert_exit_code(2)
        .assert_output_contains("a/notes.txt")
        .assert_output_contains("not a job record");
    sandbox.run_jobsize(&["report", "missing.txt"]).assert_exit_code(2).assert_output_contains("no file missing.txt");
    sandbox.run_jobsize(&["report", "c"]).assert_exit_code(2).assert_output_contains("no job records in c");
    sandbox.run_jobsize(&["report", "123"]).assert_exit_code(2).assert_output_contains("no sacct or qstat");
    assert_eq!(get_column(&sandbox.run_json(&["report", "a"]), "id"), ["1", "2"]);
}

#[test]
fn empty_file_is_reported() {
    Sandbox::new()
        .write_file("dump", "")
        .run_jobsize(&["report", "dump"])
        .assert_exit_code(0)
        .assert_output_contains("dump is empty");
}

#[test]
fn stdin_is_read_and_invalid_rows_are_reported() {
    let sandbox = Sandbox::new();
    sandbox.write_file("dump", format!("{SACCT_DUMP}3|half"));
    let mut command = sandbox.build_command(&["report", "-", "--json"]);
    let outcome =
        CommandOutput::from_command(command.stdin(std::fs::File::open(sandbox.resolve_path("dump")).unwrap()))
            .assert_exit_code(0);
    assert_eq!(
        get_column(
            &outcome.assert_output_contains("left out 1 record").assert_output_contains("line 4").parse_json(),
            "id"
        ),
        ["1", "2"]
    );
}

#[test]
fn pbs_summary_infers_name_and_state_from_log_files() {
    let sandbox = Sandbox::new();
    sandbox.write_file("fit.o7", format!("{}{PBS_JOB_SUMMARY}", "step\n".repeat(100_000)));
    let report = sandbox.run_json(&["report", "fit.o7"]);
    assert_eq!([get_column(&report, "name"), get_column(&report, "state")], [["fit"], ["completed"]]);
    sandbox.write_file("fit.e7", "=>> PBS: job killed: mem 9kb exceeded limit 8kb\n");
    assert_eq!(get_column(&sandbox.run_json(&["report", "fit.o7"]), "state"), ["out-of-memory"]);
    assert_eq!(get_column(&sandbox.run_json(&["report", "."]), "state"), ["out-of-memory"]);
}

#[test]
fn slurm_log_resolves_to_job() {
    let sandbox = Sandbox::new();
    sandbox.write_file(
        "slurm-8.out",
        "slurmstepd: error: *** JOB 8 ON n1 CANCELLED AT 2026-03-01T10:00:00 DUE TO TIME LIMIT ***\n",
    );
    assert_eq!(get_column(&sandbox.run_json(&["report", "slurm-8.out"]), "state"), ["timeout"]);
    sandbox
        .write_file("slurm-9.out", "hello\n")
        .run_jobsize(&["report", "slurm-9.out"])
        .assert_exit_code(2)
        .assert_output_contains("knows job 9");
}

#[test]
fn advise_uses_only_matching_logs_in_script_directory() {
    let sandbox = Sandbox::new();
    sandbox.write_file(
        "job.pbs",
        "#!/bin/bash\n#PBS -N fit\n#PBS -l select=1:ncpus=1:mem=32gb\n#PBS -l walltime=04:00:00\n./fit\n",
    );
    sandbox
        .write_file("fit.o7", PBS_JOB_SUMMARY)
        .write_file("other.o8", PBS_JOB_SUMMARY.replace("7.head", "8.head").replace("1313588", "30000000"));
    assert_eq!(sandbox.run_json(&["advise", "job.pbs"])["advised"]["mem_bytes"], 2 * support::GIB);
}

#[test]
fn large_overlapping_dumps_are_deduplicated() {
    let sandbox = Sandbox::new();
    let format_dump = |ids: std::ops::Range<u32>, last_job_state: &str| {
        let rows: String = ids.map(|id| format!("{id}|COMPLETED|1772000000\n")).collect();
        format!("JobID|State|Submit\n{rows}99999|{last_job_state}|1772000000\n")
    };
    sandbox
        .write_file("monday", format_dump(1..11_000, "RUNNING"))
        .write_file("tuesday", format_dump(10_000..22_001, "FAILED"));
    let rows = sandbox.run_jobsize(&["report", "--csv", "monday", "tuesday"]).assert_exit_code(0).stdout;
    assert_eq!((rows.lines().count(), rows.contains("running")), (1 + 22_001, false));
}

/// Creates a sandbox whose sacct stub logs each query, runs `prelude`, and prints one job with the requested columns.
fn create_slurm_sandbox(prelude: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let helpformat_path = get_fixture_path("slurm/linux-1s/sacct-helpformat.txt");
    let script = format!(
        r#"fields() {{ sed 's/Reserved/Planned/; s/SubmitLine//' {helpformat_path}; }}
[ "$1" = --helpformat ] && fields && exit
[ -z "$SACCT_FORMAT" ] && [ "$SLURM_TIME_FORMAT" = %s ] || exit 9
echo "$*" >> calls
for word; do case $word in --delimiter=*|--format=*|--starttime=*|--endtime=*) word=${{word#--}}; declare "$word";; esac; done
{prelude}
row() {{
  for field in ${{format//,/ }}; do
    fields | grep -qw "$field" || {{ echo "sacct: error: Invalid field requested: $field" >&2; exit 1; }}
    case $field in JobID) v=$1;; JobName) v=$'a|b\n\x1f7|x';; State) v=COMPLETED;; ReqMem|MaxRSS) v=1G;; NTasks) v=1;; Submit|Start) v=$(date -d 'yesterday 00:00' +%s);; End) v=$(date -d 'yesterday 01:00' +%s);; *) v=;; esac
    printf %s "$v$delimiter"
  done
  echo
}}
row 7
eval "$after""#
    );
    sandbox.install_stub("sacct", &script);
    sandbox
}

fn run_report(sandbox: &Sandbox, args: &[&str]) -> CommandOutput {
    let mut command = sandbox.build_command(&[&["report", "--json", "--site=none"], args].concat());
    CommandOutput::from_command(command.env("SACCT_FORMAT", "JobID").env("SLURM_TIME_FORMAT", "relative"))
}

#[test]
fn sacct_probes_fields_preserves_names_and_caches_job() {
    let sandbox = create_slurm_sandbox("");
    for _ in 0..2 {
        assert_eq!(
            get_column(&run_report(&sandbox, &["7"]).assert_exit_code(0).parse_json(), "name"),
            ["a|b\n\u{1f}7|x"]
        );
    }
    assert_eq!(sandbox.read_file("calls").lines().count(), 1);
    run_report(&sandbox, &["8"]).assert_exit_code(2).assert_output_contains("no file or job 8");
}

#[test]
fn job_id_queries_are_batched() {
    let sandbox = create_slurm_sandbox("");
    let ids: Vec<String> = (1..=5000).map(|id| id.to_string()).collect();
    run_report(&sandbox, &[&ids.join(",")]).assert_exit_code(0).assert_output_contains("and 4994 more");
    assert_eq!(sandbox.read_file("calls").lines().count(), 3);
}

#[test]
fn query_range_limit_splits_time_window() {
    let sandbox = create_slurm_sandbox(
        r#"if (( $(date -d $endtime +%s) - $(date -d $starttime +%s) > 7 * 86400 )); then
  echo 'sacct: error: Too wide of a date range in query' >&2; exit 1
fi
echo $starttime $endtime >> answered"#,
    );
    assert_eq!(get_column(&run_report(&sandbox, &["--since=20d"]).assert_exit_code(0).parse_json(), "id"), ["7"]);
    let query_log = sandbox.read_file("answered");
    let timestamps: Vec<&str> = query_log.split_whitespace().collect();
    assert!(timestamps.len() == 6 && timestamps[1] == timestamps[2] && timestamps[3] == timestamps[4], "{query_log}");
}

#[test]
fn scheduler_timeout_or_failure_reports_cause() {
    let hanging_sandbox = create_slurm_sandbox("exec sleep 100");
    CommandOutput::from_command(
        hanging_sandbox.build_command(&["report", "7", "--site=none"]).env("JOBSIZE_TIMEOUT", "3"),
    )
    .assert_exit_code(2)
    .assert_output_contains("gave no answer for 3 s");
    let unconfigured_sandbox =
        create_slurm_sandbox("echo 'sacct: fatal: Could not establish a configuration source' >&2; exit 1");
    run_report(&unconfigured_sandbox, &[])
        .assert_exit_code(2)
        .assert_output_contains("no cluster")
        .assert_output_contains("login node");
    let accounting_disabled_sandbox = create_slurm_sandbox("echo 'Slurm accounting storage is disabled' >&2; exit 1");
    run_report(&accounting_disabled_sandbox, &["7"]).assert_exit_code(2).assert_output_contains("storage is disabled");
}

#[test]
fn truncated_sacct_output_is_detected() {
    let crashing_sandbox = create_slurm_sandbox("after='row 8 | head -c 20; exit 1'");
    run_report(&crashing_sandbox, &["7", "8"]).assert_exit_code(2).assert_output_contains("sacct failed");
    let truncating_sandbox = create_slurm_sandbox("after='row 8 | head -c 20'");
    assert_eq!(
        get_column(
            &run_report(&truncating_sandbox, &["7", "8"])
                .assert_exit_code(0)
                .assert_output_contains("could not be read")
                .parse_json(),
            "id"
        ),
        ["7"]
    );
}

#[test]
fn unwritable_history_prints_warning() {
    let sandbox = create_slurm_sandbox("");
    std::fs::create_dir(sandbox.resolve_path(".jobsize")).unwrap();
    std::os::unix::fs::symlink("nowhere/at/all", sandbox.resolve_path(".jobsize/data")).unwrap();
    for args in [&["7"][..], &[]] {
        assert_eq!(
            get_column(
                &run_report(&sandbox, args)
                    .assert_exit_code(0)
                    .assert_output_contains("not kept in the history")
                    .parse_json(),
                "id"
            ),
            ["7"]
        );
    }
}

#[test]
fn compressed_export_is_read() {
    let sandbox = Sandbox::new();
    sandbox.write_file("jobs.txt", "JobID|State|Start|End\n7|COMPLETED|2026-03-01T09:00:00|2026-03-01T10:00:00\n");
    sandbox.write_file("export.csv", &sandbox.run_jobsize(&["report", "jobs.txt", "--csv"]).stdout);
    assert!(std::process::Command::new("gzip").arg(sandbox.resolve_path("export.csv")).status().unwrap().success());
    let report = sandbox.run_jobsize(&["report", "export.csv.gz", "--json"]).parse_json();
    assert_eq!(report["jobs"][0]["used"]["seconds"], 3600, "derived from the start and the end");
}
