//! End-to-end tests of `jobsize report`.

mod support;

use std::fmt::Write;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use support::{CommandOutput, Sandbox, get_fixture_path, get_repository_root};

const SACCT_HEADER: &str = "JobID|JobName|State|Start|Elapsed|Timelimit|AllocCPUS|ReqMem|TotalCPU|MaxRSS\n";

/// Returns the sacct rows of a job that requested one CPU, 4 GiB and three hours, including its batch step.
fn format_job_record(id: &str, name: &str, state: &str, minutes: u32, peak_mib: u32) -> String {
    let (start, time) = ("2026-03-02T10:00:00", format!("{:02}:{:02}:00", minutes / 60, minutes % 60));
    format!(
        "{id}|{name}|{state}|{start}|{time}|03:00:00|1|4G|{time}|\n{id}.batch|batch|{state}|{start}|{time}||1||{time}|{peak_mib}M\n"
    )
}

fn create_sandbox_with_records(records: impl IntoIterator<Item = String>) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write_file("jobs.txt", SACCT_HEADER.to_owned() + &records.into_iter().collect::<String>());
    sandbox
}

fn create_sandbox_with_jobs(job_count: u32) -> Sandbox {
    create_sandbox_with_records(
        (1..=job_count).map(|n| format_job_record(&n.to_string(), "run", "COMPLETED", 10 + n % 100, 100)),
    )
}

fn get_example_path() -> String {
    get_repository_root().join("examples/report/jobs.txt").to_str().unwrap().into()
}

#[test]
fn single_job_shows_gauges_target_and_advice() {
    let outcome = Sandbox::new().run_jobsize(&["report", &get_example_path(), "--name", "fit_1"]).assert_exit_code(0);
    outcome
        .assert_output_contains("6% 1.0 of 16 busy")
        .assert_output_contains("8.2 GiB of 64 GiB")
        .assert_output_contains("target of 80%")
        .assert_output_contains("serial program");
}

#[test]
fn step_oom_is_reported_despite_exit_code_0() {
    let fixture_path = get_fixture_path("slurm/cgroup-v1-1s/sacct-P.txt");
    Sandbox::new()
        .run_jobsize(&["report", &fixture_path, "--name", "oom-step-masked"])
        .assert_output_contains("out of memory")
        .assert_output_contains("check its results");
}

#[test]
fn heterogeneous_job_shows_each_component() {
    let outcome =
        Sandbox::new().run_jobsize(&["report", &get_fixture_path("slurm/linux-1s/sacct-P.txt"), "--name", "het"]);
    outcome
        .assert_output_contains("Job 48+0")
        .assert_output_contains("Job 48+1")
        .assert_output_contains("of 500 MiB")
        .assert_output_contains("2 components");
}

#[test]
fn array_report_lists_outliers_and_tasks_to_retry() {
    let format_task_record = |n: u32| match n {
        3 | 7 | 8 => format_job_record(&format!("9_{n}"), "a", "OUT_OF_MEMORY", 10, 100),
        40 | 41 => format_job_record(&format!("9_{n}"), "a", "COMPLETED", 120, 100),
        _ => format_job_record(&format!("9_{n}"), "a", "COMPLETED", 10, 100),
    };
    let sandbox = create_sandbox_with_records((1..=100).map(format_task_record));
    let outcome = sandbox
        .run_jobsize(&["report", "jobs.txt"])
        .assert_output_contains("--array=3,7-8")
        .assert_output_contains("9_40 (2 h), 9_41 (2 h)");
    assert!(!outcome.stdout.contains("Nobody else"), "memory is reported as unused although tasks ran out of memory");
    let array = &sandbox.run_json(&["report", "jobs.txt"])["array"];
    assert_eq!(
        (&array["distributions"][0]["median"], &array["distributions"][0]["max"]),
        (&600.0.into(), &7200.0.into())
    );
    sandbox.run_jobsize(&["report", "jobs.txt", "--all"]).assert_output_contains("9_100");
}

#[test]
fn large_array_collapses_to_one_row() {
    let format_task_record =
        |n| format_job_record(&format!("9_{n}"), "a", if n == 5 { "TIMEOUT" } else { "COMPLETED" }, 10, 100);
    let sandbox = create_sandbox_with_records((1..=2000).map(format_task_record).chain([format_job_record(
        "8",
        "b",
        "COMPLETED",
        10,
        100,
    )]));
    let outcome = sandbox
        .run_jobsize(&["report", "jobs.txt"])
        .assert_output_contains("9 ×2000 a 1 timeout")
        .assert_output_contains("8 b completed");
    assert_eq!(outcome.stderr, "");
}

#[test]
fn totals_exclude_unmeasured_usage() {
    let sandbox = create_sandbox_with_records([
        format_job_record("1", "a", "COMPLETED", 120, 1024),
        format_job_record("2", "b", "OUT_OF_MEMORY", 60, 1024),
    ]);
    let memory = &sandbox.run_json(&["report", "jobs.txt"])["totals"]["gib_hours"];
    assert_eq!([&memory["held"], &memory["measured"], &memory["unused"]], [12.0, 8.0, 6.0]);
}

#[test]
fn long_table_is_truncated_but_totals_and_csv_are_not() {
    let sandbox = create_sandbox_with_jobs(2500);
    let outcome = sandbox
        .run_jobsize(&["report", "jobs.txt"])
        .assert_output_contains("newest 1,000 of 2,500")
        .assert_output_contains("2,500 jobs: 2,500 completed");
    assert!(outcome.stdout.lines().count() < 1020 && outcome.stdout.contains("\n2500 "));
    assert_eq!(sandbox.run_jobsize(&["report", "jobs.txt", "--csv"]).stdout.lines().count(), 2501);
}

#[test]
fn sort_is_applied_before_limit() {
    let top_jobs = create_sandbox_with_jobs(250).run_json(&["report", "jobs.txt", "--sort", "time", "--limit", "3"]);
    let ids: Vec<_> = top_jobs["jobs"].as_array().unwrap().iter().map(|job| &job["id"]).collect();
    assert_eq!(ids, ["99", "199", "98"]);
}

#[test]
fn every_view_fits_narrow_terminal() {
    let recording = get_repository_root().join("crates/record/tests/data/two-nodes-v1.jsonl");
    let views: [&[&str]; 4] = [
        &[&get_example_path()],
        &[&get_example_path(), "--name", "align"],
        &[&get_example_path(), "--name", "train"],
        &[recording.to_str().unwrap()],
    ];
    for (view, columns) in views.into_iter().flat_map(|view| [(view, 50), (view, 80)]) {
        let sandbox = Sandbox::new();
        let outcome = CommandOutput::from_command(
            sandbox.build_command(&[&["report"], view].concat()).env("COLUMNS", columns.to_string()),
        );
        assert!(
            outcome.assert_exit_code(0).stdout.lines().all(|line| line.chars().count() <= columns),
            "{view:?} in {columns}"
        );
    }
}

#[test]
fn job_names_are_escaped_in_terminal_and_csv() {
    let sandbox = create_sandbox_with_records([
        format_job_record("1", "=cmd()", "COMPLETED", 9, 9),
        format_job_record("2", "a\x1b[2Jb", "COMPLETED", 9, 9),
    ]);
    for view in [&["report", "jobs.txt"][..], &["report", "jobs.txt", "--name", "a*"], &["report", "jobs.txt", "--csv"]]
    {
        let outcome = CommandOutput::from_command(sandbox.build_command(view).env("CLICOLOR_FORCE", "1"))
            .assert_output_contains("a\\u{1b}[2Jb");
        assert!(!outcome.stdout.contains("\x1b[2J"));
    }
    sandbox.run_jobsize(&["report", "jobs.txt", "--csv"]).assert_output_contains("1,'=cmd(),");
}

#[test]
fn csv_preserves_pipe_and_newline_in_name() {
    let csv_output =
        Sandbox::new().run_jobsize(&["report", &get_fixture_path("slurm/linux-1s/sacct-P.txt"), "--csv"]).stdout;
    let rows: Vec<_> = csv::Reader::from_reader(csv_output.as_bytes()).into_records().map(Result::unwrap).collect();
    let get_job_name = |id: &str| &rows.iter().find(|row| &row[0] == id).unwrap()[1];
    assert_eq!([get_job_name("44"), get_job_name("47")], ["a|b", "line1\nline2"]);
}

#[test]
fn no_color_disables_color() {
    let sandbox = create_sandbox_with_jobs(2);
    let has_color = |no_color: &str| {
        let mut command = sandbox.build_command(&["report", "jobs.txt"]);
        CommandOutput::from_command(command.env("CLICOLOR_FORCE", "1").env("NO_COLOR", no_color))
            .stdout
            .contains('\x1b')
    };
    assert!(has_color("") && !has_color("1"));
}

#[test]
fn broken_pipe_exits_without_error() {
    let sandbox = create_sandbox_with_jobs(5000);
    for format in ["--all", "--csv", "--json"] {
        let mut command = sandbox.build_command(&["report", "jobs.txt", format]);
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
        let output = child.wait_with_output().unwrap();
        assert_eq!((output.status.code(), String::from_utf8_lossy(&output.stderr).as_ref()), (Some(0), ""), "{format}");
    }
}

#[test]
fn empty_result_is_valid_and_error_leaves_stdout_empty() {
    let sandbox = create_sandbox_with_jobs(2);
    assert_eq!(sandbox.run_json(&["report", "jobs.txt", "--name", "none"])["jobs"], serde_json::json!([]));
    assert_eq!(sandbox.run_jobsize(&["report", "jobs.txt", "--name", "none", "--csv"]).stdout.lines().count(), 1);
    sandbox.write_file("notes.txt", "not a record\n");
    for format in ["--csv", "--json"] {
        assert_eq!(sandbox.run_jobsize(&["report", "notes.txt", format]).assert_exit_code(2).stdout, "");
    }
}

#[test]
fn gpu_log_is_plotted_and_diagnosed() {
    let mut log = "timestamp, index, name, utilization.gpu [%], memory.used [MiB], memory.total [MiB]\n".to_owned();
    for second in 0..300 {
        for (gpu, utilization) in [(0, if second % 5 < 2 { 100 } else { 0 }), (1, 0)] {
            let time = format!("2026/03/02 10:{:02}:{:02}.000", second / 60, second % 60);
            writeln!(log, "{time}, {gpu}, NVIDIA A100, {utilization} %, 30000 MiB, 40960 MiB").unwrap();
        }
    }
    let sandbox = Sandbox::new();
    let outcome = sandbox.write_file("gpu.csv", log).run_jobsize(&["report", "gpu.csv"]).assert_exit_code(0);
    outcome
        .assert_output_contains("GPU 0 busy mean 40% max 100% last 0%")
        .assert_output_contains("1 of 2 GPUs")
        .assert_output_contains("waiting for input");
}
