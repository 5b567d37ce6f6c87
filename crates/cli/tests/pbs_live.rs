//! Tests the PBS and Torque clients against stubs that reproduce the output of the real commands.

mod support;

use std::process::Command;

use jobsize_core::Dialect;
use jobsize_sched::pbs;
use jobsize_sched::submission::SubmitCommand;
use support::{CommandOutput, Sandbox, get_fixture_path};

/// Prints the captured record of each ID. With -E, OpenPBS reports no error for an unknown ID once it has found another
/// ID.
const QSTAT_STUB: &str = r#"
for id in "$@"; do
  case $id in
    -*) ;;
    *) awk -v RS= -v ORS='\n\n' -v id="Job Id: ${id%%.*}" \
         'BEGIN { sub(/\[\]$/, "[", id); if (id !~ /\[$/) id = id "." } index($0, id) == 1 { print; found = 1 }
          END { exit !found }' "$RECORDS" && continue
       [[ " $* " == *" -E "* ]] || { echo "qstat: Unknown Job Id $id.pbshead" >&2; status=153; } ;;
  esac
done
exit ${status:-0}"#;

/// Creates a sandbox whose qstat stub runs `prelude` before its default output. Every call except `--version` is
/// logged.
fn create_pbs_sandbox(prelude: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let environment_setup = format!("export LC_ALL=C; RECORDS='{}'", get_fixture_path("pbs/qstat-xft.txt"));
    let version_handler = r#"[ "$1" = --version ] && { echo "pbs_version = 23.06.06"; exit; }"#;
    sandbox.install_stub(
        "qstat",
        &format!("{environment_setup}\n{version_handler}\necho qstat \"$@\" >>~/calls\n{prelude}\n{QSTAT_STUB}"),
    );
    sandbox
}

fn run_report(sandbox: &Sandbox, args: &[&str]) -> CommandOutput {
    CommandOutput::from_command(
        sandbox.build_command(&[&["report", "--json", "--site", "none"], args].concat()).env("USER", "user1"),
    )
}

fn get_sorted_job_ids(outcome: CommandOutput) -> Vec<String> {
    let report_json = outcome.assert_exit_code(0).parse_json();
    let get_short_id = |job: &serde_json::Value| job["id"].as_str().unwrap().split('.').next().unwrap().to_owned();
    let mut job_ids: Vec<String> = report_json["jobs"].as_array().unwrap().iter().map(get_short_id).collect();
    job_ids.sort();
    job_ids
}

#[test]
fn multiple_ids_use_one_qstat_call() {
    let sandbox = create_pbs_sandbox("");
    assert_eq!(get_sorted_job_ids(run_report(&sandbox, &["1", "12.pbshead", "10[3]"])), ["1", "10[3]", "12"]);
    assert_eq!(sandbox.read_file("calls"), "qstat -f -t -x -w -E 1 12.pbshead 10[3]\n");
}

#[test]
fn array_id_expands_to_subjobs() {
    assert_eq!(
        get_sorted_job_ids(run_report(&create_pbs_sandbox(""), &["10", "2"])),
        ["10[1]", "10[2]", "10[3]", "10[4]", "2"]
    );
}

#[test]
fn omitted_id_is_queried_again() {
    let first_id_only_script = r#"[[ " $* " == *" -E "* ]] && set -- 1"#;
    assert_eq!(
        get_sorted_job_ids(run_report(&create_pbs_sandbox(first_id_only_script), &["1", "2", "4"])),
        ["1", "2", "4"]
    );
    run_report(&create_pbs_sandbox("set -- 1"), &["1", "2"])
        .assert_exit_code(2)
        .assert_output_contains("qstat left out job 2");
}

#[test]
fn older_qstat_is_retried_without_new_options() {
    let rejection_script =
        r#"[[ " $* " == *" -w "* ]] && { printf 'qstat: conflicting options.\nusage:\n' >&2; exit 2; }"#;
    assert_eq!(get_sorted_job_ids(run_report(&create_pbs_sandbox(rejection_script), &["1"])), ["1"]);
}

#[test]
fn disabled_history_returns_only_active_jobs() {
    let history_disabled_script =
        r#"[[ " $* " == *" -x "* ]] && { echo "qstat: PBS is not configured to maintain job history" >&2; exit 0; }"#;
    assert_eq!(get_sorted_job_ids(run_report(&create_pbs_sandbox(history_disabled_script), &["1"])), ["1"]);
    run_report(&create_pbs_sandbox(history_disabled_script), &["999"])
        .assert_exit_code(2)
        .assert_output_contains("job history is off")
        .assert_output_contains("resource_usage_");
}

#[test]
fn qstat_failure_is_not_treated_as_empty_result() {
    let server_down_script = "echo 'qstat: cannot connect to server pbshead (errno=15010)' >&2; exit 255";
    run_report(&create_pbs_sandbox(server_down_script), &["1"])
        .assert_exit_code(2)
        .assert_output_contains("found no cluster");
    run_report(&create_pbs_sandbox("head -c 900 $RECORDS; exit 1"), &["1"])
        .assert_exit_code(2)
        .assert_output_contains("qstat failed");
    run_report(&create_pbs_sandbox("echo Welcome to the cluster; exit 0"), &["1"])
        .assert_exit_code(2)
        .assert_output_contains("qstat left out job 1");
}

#[test]
fn recent_job_queries_are_batched() {
    let print_jobs_script = r#"for id; do [[ $id == -* ]] || printf 'Job Id: %s\n    Job_Owner = user1@a\n    job_state = Q\n\n' $id; done; exit"#;
    let sandbox = create_pbs_sandbox(print_jobs_script);
    sandbox.install_stub(
        "qselect",
        r#"echo qselect "$@" >>~/calls; if [ $1 = -H ]; then seq -f %g.head 2000; else echo 2000.head; fi"#,
    );
    assert_eq!(get_sorted_job_ids(run_report(&sandbox, &[])).len(), 2000);
    let calls = sandbox.read_file("calls");
    assert!(calls.starts_with("qselect -u user1\nqselect -H -u user1 -tm.ge.20"), "{calls}");
    assert_eq!(calls.lines().count(), 7 + 2, "two more ask why jobs wait");
}

#[test]
fn torque_is_detected_by_version_and_queried_as_xml() {
    let sandbox = Sandbox::new();
    let version_handler = r#"[ "$1" = --version ] && { echo "Version: 6.1.3" >&2; exit; }"#;
    let response_script = format!(
        "cat '{}'; echo 'qstat: Unknown Job Id Error 9.head' >&2; exit 153",
        get_fixture_path("torque/qstat-x.xml")
    );
    sandbox.install_stub("qstat", &format!("{version_handler}\necho \"$@\" >>~/calls\n{response_script}"));
    sandbox.install_stub("qselect", "printf '%s.head\\n' 301 302 303 '304[]' 9");
    assert_eq!(get_sorted_job_ids(run_report(&sandbox, &["--since", "2023-01-01"])), ["301", "302", "303", "304[2]"]);
    assert!(sandbox.read_file("calls").starts_with("-f -t -x 301.head 302.head 303.head 304[].head 9.head\n"));
}

/// Re-runs the calling test in a child process that has the stubs on its `PATH`. Returns true only in that child.
fn enter_sandboxed_process(sandbox: impl FnOnce() -> Sandbox) -> bool {
    if std::env::var_os("INSIDE_SANDBOX").is_some() {
        return true;
    }
    let (sandbox, mut command) = (sandbox(), Command::new(std::env::current_exe().unwrap()));
    command.args(["--exact", std::thread::current().name().unwrap()]).current_dir(sandbox.resolve_path(""));
    command.env("INSIDE_SANDBOX", "1").env("PATH", sandbox.resolve_path("bin")).env("HOME", sandbox.resolve_path(""));
    CommandOutput::from_command(&mut command).assert_exit_code(0).assert_output_contains("1 passed");
    false
}

#[test]
fn submit_extracts_job_id_from_site_notices() {
    let sandbox = || {
        let sandbox = create_pbs_sandbox("");
        sandbox
            .install_stub("qsub", "{ printf '<%s>' \"$@\"; cat; } >calls; echo '2 notices'; echo '5[].head'; echo Bye");
        sandbox
    };
    if !enter_sandboxed_process(sandbox) {
        return;
    }
    let server = pbs::detect_scheduler().unwrap();
    let command =
        SubmitCommand { input: Some(b"true".into()), ..SubmitCommand::new(server.dialect(), ["-N", "a b;c"]) };
    assert_eq!((server.dialect(), &*command.submit().unwrap().0.id), (Dialect::Pbs, "5[].head"));
    assert_eq!(std::fs::read_to_string("calls").unwrap(), "<-N><a b;c>true");
    let error = server.build_script_words(None, &["a".to_owned()]).unwrap_err();
    assert!(error.to_string().contains("-v NAME=VALUE"), "{error}");
}

#[test]
fn qdel_receives_only_active_jobs() {
    let sandbox = || {
        let sandbox = create_pbs_sandbox(&format!("RECORDS='{}'", get_fixture_path("pbs/live/qstat-ft.txt")));
        let rejection_script = r#"[ "$1" = 3 ] && { echo "qdel: Unauthorized Request 3.pbshead" >&2; exit 159; }"#;
        sandbox.install_stub("qdel", &format!("{rejection_script}\necho \"$@\" >deleted"));
        sandbox
    };
    if !enter_sandboxed_process(sandbox) {
        return;
    }
    let cancel_jobs = |job_ids: &[&str]| {
        pbs::detect_scheduler().unwrap().cancel_jobs(&job_ids.iter().map(|&id| id.to_owned()).collect::<Vec<_>>())
    };
    cancel_jobs(&["1.pbshead", "999", "10"]).unwrap();
    cancel_jobs(&["999"]).unwrap();
    assert!(cancel_jobs(&["3"]).unwrap_err().to_string().contains("Unauthorized"));
    assert!(cancel_jobs(&["all"]).unwrap_err().to_string().contains("not a job id"));
    assert_eq!(std::fs::read_to_string("deleted").unwrap(), "1.pbshead 10[]\n");
}
