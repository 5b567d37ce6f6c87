//! Fault injection tests. No failure may corrupt a script, a history or an output file.

mod stress;
mod support;

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use stress::{
    FailureCollector, JOB_SCRIPT, RECORD_COMMANDS, SACCT_HEADER, SCRIPT_COMMANDS, build_shell_command, create_project,
    format_oversized_run, split_arguments,
};
use support::{CommandOutput, Sandbox, wait_until};

const EDIT_COMMAND: &str = "advise job.sh runs --write --site none";
/// Resets SIGINT, which a shell sets to ignored in background jobs, possibly including this test process.
const RESET_SIGINT_WRAPPER: &str = r#"exec /usr/bin/env --default-signal=INT "$@""#;
/// HTML content, because `dashboard` overwrites only HTML files.
const EXISTING_OUTPUT: &str = "<!doctype html><title>Old</title>";
/// Each writes the file `out.csv`.
const OUTPUT_COMMANDS: [&str; 4] = [
    "history export -o out.csv --force",
    "dashboard runs -o out.csv --force",
    "backtest runs --resource memory --requests out.csv --force",
    "site detect -o out.csv --force",
];

fn create_project_with_history() -> Sandbox {
    let sandbox = create_project();
    sandbox.run_jobsize(&split_arguments("history import runs")).assert_exit_code(0);
    sandbox
}

fn count_stored_jobs(sandbox: &Sandbox) -> usize {
    let export = sandbox.run_jobsize(&split_arguments("history export --site none")).assert_exit_code(0);
    assert!(!export.stderr.contains("warning"), "{export:?}");
    export.stdout.lines().count() - 1
}

fn get_edited_script(script: &str) -> String {
    let sandbox = create_project();
    sandbox.write_file("job.sh", script).run_jobsize(&split_arguments(EDIT_COMMAND)).assert_exit_code(0);
    assert_ne!(sandbox.read_file("job.sh"), script);
    sandbox.read_file("job.sh")
}

fn count_temporary_files(sandbox: &Sandbox) -> usize {
    let names = fs::read_dir(sandbox.resolve_path("")).unwrap().map(|entry| entry.unwrap().file_name());
    names.filter(|name| name != ".jobsize" && name.to_string_lossy().starts_with('.')).count()
}

/// Returns whether `process` has an unnamed or temporary file open in `directory`.
fn is_staging(process: &Child, directory: &Path) -> bool {
    let descriptors = fs::read_dir(format!("/proc/{}/fd", process.id())).into_iter().flatten().flatten();
    descriptors.filter_map(|file| fs::read_link(file.path()).ok()).any(|path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        path.parent() == Some(directory) && name.starts_with(['#', '.']) && name != ".jobsize"
    })
}

const SLURM_PROGRAMS: &[&str] = &["sacct", "squeue", "sstat", "sbatch", "scontrol", "sacctmgr"];
const PBS_PROGRAMS: &[&str] = &["qstat", "qselect", "qsub", "pbsnodes"];
/// The body of a faulty scheduler program, and the text that must follow the program's name in the error.
const SCHEDULER_FAULTS: [(&str, &str); 3] = [
    ("exec sleep 600", "gave no answer for 1 s"),
    ("echo 'the server is down' >&2; exit 1", "failed: the server is down"),
    ("printf 'Job Id: 7.h\\n    job_st'; kill -9 $$", "failed: it exited unsuccessfully"),
];

/// Runs `command_line` in a new project whose only scheduler programs are `programs`, each running `body`.
fn run_with_scheduler(programs: &[&str], body: &str, command_line: &str) -> CommandOutput {
    let sandbox = create_project();
    fs::remove_dir_all(sandbox.resolve_path("bin")).unwrap();
    if programs == PBS_PROGRAMS && command_line.starts_with("submit") {
        sandbox.write_file("job.sh", "#!/bin/bash\n#PBS -l select=1:mem=1gb,walltime=1:00:00\ntrue\n");
    }
    programs.iter().fold(&sandbox, |sandbox, program| sandbox.install_stub(program, body));
    CommandOutput::from_command(sandbox.build_command(&split_arguments(command_line)).env("JOBSIZE_TIMEOUT", "1"))
}

#[test]
fn required_scheduler_failure_returns_error() {
    for (body, message) in SCHEDULER_FAULTS {
        for (command_line, slurm_program, pbs_program) in [
            ("report 7", "sacct", "qstat"),
            ("watch --once", "squeue", "qselect"),
            ("history sync", "sacct", "qselect"),
            ("nodes", "scontrol", "qstat"),
            ("submit job.sh", "sbatch", "qsub"),
        ] {
            for (programs, program) in [(SLURM_PROGRAMS, slurm_program), (PBS_PROGRAMS, pbs_program)] {
                let outcome = run_with_scheduler(programs, body, command_line).assert_exit_code(2);
                let is_expected =
                    |line: &str| line.starts_with("error: ") && line.contains(&format!("{program} {message}"));
                assert!(
                    outcome.stdout.is_empty() && outcome.stderr.lines().any(is_expected),
                    "{command_line}: {outcome:?}"
                );
            }
        }
        // `check` reports sbatch's own refusal as a finding, and the lack of an answer as an error.
        let (exit_code, message) = if body.contains(">&2") { (1, "the server is down") } else { (2, message) };
        run_with_scheduler(SLURM_PROGRAMS, body, "check job.sh --test-only")
            .assert_exit_code(exit_code)
            .assert_output_contains(message);
        run_with_scheduler(PBS_PROGRAMS, body, "check job.sh --test-only")
            .assert_exit_code(2)
            .assert_output_contains("could not run sbatch");
    }
}

#[test]
fn optional_scheduler_failure_is_ignored() {
    for (command_line, message) in [
        ("report runs", "job.sh completed"),
        ("check job.sh", "No problems found"),
        ("advise job.sh runs", "from 3 runs"),
    ] {
        let expected = run_with_scheduler(&[], "", command_line).assert_exit_code(0).assert_output_contains(message);
        for (body, _) in SCHEDULER_FAULTS {
            for programs in [SLURM_PROGRAMS, PBS_PROGRAMS] {
                let actual = run_with_scheduler(programs, body, command_line).assert_exit_code(0);
                assert_eq!((&*actual.stdout, &*actual.stderr), (&*expected.stdout, ""), "{programs:?}: {body}");
            }
        }
    }
}

#[test]
fn full_disk_leaves_files_unchanged() {
    let sandbox = create_project_with_history();
    sandbox.write_file("out.csv", EXISTING_OUTPUT).write_file("bad.sh", JOB_SCRIPT.replace("64G", "2.5G"));
    sandbox.write_file("more", format!("{SACCT_HEADER}{}", format_oversized_run(9, "a")));
    for line in
        OUTPUT_COMMANDS.iter().chain(&[EDIT_COMMAND, "check bad.sh --fix", "history import more", "history prune 1"])
    {
        // A file size limit makes writes fail as on a full disk.
        CommandOutput::from_command(&mut build_shell_command(
            &sandbox,
            r#"trap '' XFSZ; ulimit -f 0; exec "$@""#,
            &split_arguments(line),
        ))
        .assert_exit_code(2)
        .assert_output_contains("too large");
        assert_eq!(
            (sandbox.read_file("out.csv"), sandbox.read_file("job.sh")),
            (EXISTING_OUTPUT.into(), JOB_SCRIPT.into()),
            "{line}"
        );
        assert!(sandbox.read_file("bad.sh").ends_with("./run\n") && count_temporary_files(&sandbox) == 0, "{line}");
    }
    assert_eq!(count_stored_jobs(&sandbox), 3);
}

#[test]
fn unwritable_backup_directory_blocks_only_edits() {
    let sandbox = create_project();
    sandbox.write_file(".jobsize", "not a directory");
    sandbox
        .run_jobsize(&split_arguments(EDIT_COMMAND))
        .assert_exit_code(2)
        .assert_output_contains("could not edit job.sh");
    assert_eq!((sandbox.read_file("job.sh"), count_temporary_files(&sandbox)), (JOB_SCRIPT.into(), 0));
    for line in ["check job.sh", "advise job.sh runs", "report runs", "nodes", "record /bin/true"] {
        sandbox.run_jobsize(&split_arguments(line)).assert_exit_code(0);
    }
    sandbox.run_jobsize(&["submit", "job.sh"]).assert_exit_code(0).assert_output_contains("Submitted batch job 41");
}

#[test]
fn read_only_script_or_directory_is_not_modified() {
    // Root bypasses file permissions unless it drops CAP_DAC_OVERRIDE.
    let unprivileged = r#"((EUID)) && exec "$@"; exec /usr/bin/setpriv --bounding-set=-dac_override "$@""#;
    for (name, mode) in [("work/job.sh", 0o444), ("work", 0o555)] {
        let sandbox = create_project();
        sandbox.write_file("work/job.sh", JOB_SCRIPT);
        fs::set_permissions(sandbox.resolve_path(name), Permissions::from_mode(mode)).unwrap();
        let line = EDIT_COMMAND.replace("job.sh", "work/job.sh");
        CommandOutput::from_command(&mut build_shell_command(&sandbox, unprivileged, &split_arguments(&line)))
            .assert_exit_code(2)
            .assert_output_contains("Permission denied");
        assert_eq!(sandbox.read_file("work/job.sh"), JOB_SCRIPT);
        fs::set_permissions(sandbox.resolve_path(name), Permissions::from_mode(0o700)).unwrap();
    }
}

/// Runs `line` and sends `signal` once it stages a file in `directory`. Returns false if the command exited first.
fn interrupt_write(sandbox: &Sandbox, line: &str, directory: &str, signal: Signal) -> bool {
    let mut command = build_shell_command(sandbox, RESET_SIGINT_WRAPPER, &split_arguments(line));
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    while !is_staging(&child, &sandbox.resolve_path(directory)) {
        if child.try_wait().unwrap().is_some() {
            return false;
        }
        std::thread::sleep(Duration::from_micros(200));
    }
    kill_process(Pid::from_child(&child), signal).unwrap();
    child.wait().unwrap().code().is_none()
}

#[test]
fn write_interrupted_by_signal_is_atomic() {
    let script = format!("{JOB_SCRIPT}# {}\n", "x".repeat(100_000));
    let edited_script = get_edited_script(&script);
    let many_records: String = (1..=3000).map(|id| format_oversized_run(id, "a")).collect();
    for signal in [Signal::INT, Signal::KILL] {
        let sandbox = create_project_with_history();
        sandbox.write_file("many", format!("{SACCT_HEADER}{many_records}"));
        let was_interrupted = (0..50).any(|_| {
            let was_interrupted = interrupt_write(sandbox.write_file("job.sh", &script), EDIT_COMMAND, "", signal);
            assert!([&script, &edited_script].contains(&&sandbox.read_file("job.sh")));
            was_interrupted
        });
        assert!(was_interrupted, "no signal arrived during the edit");

        interrupt_write(&sandbox, "history import many", ".jobsize/data/history", signal);
        assert!([3, 3000, 3003].contains(&count_stored_jobs(&sandbox)));
        sandbox.run_jobsize(&split_arguments("history import many")).assert_exit_code(0);
        let complete_export = sandbox.run_jobsize(&split_arguments("history export")).assert_exit_code(0).stdout;
        interrupt_write(sandbox.write_file("out.csv", EXISTING_OUTPUT), OUTPUT_COMMANDS[0], "", signal);
        assert!([EXISTING_OUTPUT, &complete_export].contains(&&*sandbox.read_file("out.csv")));
    }
}

#[test]
fn killed_edit_leaves_no_temporary_files() {
    for signal in [Signal::INT, Signal::KILL] {
        let sandbox = create_project();
        let resume_edit = start_blocked_edit(&sandbox, "pipe");
        // The edit locks the script, stages the new one, and then waits to read the old one again from this pipe.
        let lock = File::open(sandbox.resolve_path("job.sh")).unwrap();
        lock.lock().unwrap();
        let mut edit = resume_edit();
        let list_descriptors = || fs::read_dir(format!("/proc/{}/fd", edit.id())).unwrap().flatten();
        let is_script = |file: fs::DirEntry| fs::read_link(file.path()).is_ok_and(|path| path.ends_with("job.sh"));
        wait_until("the edit waits for the lock", || list_descriptors().any(is_script));
        fs::rename(sandbox.resolve_path("pipe"), sandbox.resolve_path("job.sh")).unwrap();
        drop(lock);
        wait_until("the new script is staged", || is_staging(&edit, &sandbox.resolve_path("")));
        kill_process_group(Pid::from_child(&edit), signal).unwrap();
        assert_eq!(edit.wait().unwrap().code(), None);
        assert_eq!(count_temporary_files(&sandbox), 0);
    }
}

/// Starts an edit and returns once it has read the script and blocks on the FIFO `pipe`. The returned closure unblocks
/// it.
fn start_blocked_edit(sandbox: &Sandbox, pipe: &str) -> impl FnOnce() -> Child {
    CommandOutput::from_command(Command::new("mkfifo").arg(sandbox.resolve_path(pipe))).assert_exit_code(0);
    let mut edit =
        build_shell_command(sandbox, RESET_SIGINT_WRAPPER, &split_arguments(&EDIT_COMMAND.replace("runs", pipe)));
    let child = edit.process_group(0).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let (mut pipe, runs) = (File::create(sandbox.resolve_path(pipe)).unwrap(), sandbox.read_file("runs"));
    move || {
        pipe.write_all(runs.as_bytes()).unwrap();
        child
    }
}

#[test]
fn concurrently_modified_script_is_not_overwritten() {
    let sandbox = create_project();
    let resume_edit = start_blocked_edit(&sandbox, "pipe");
    let changed = JOB_SCRIPT.replace("./run", "./new");
    sandbox.write_file("job.sh", &changed);
    let output = resume_edit().wait_with_output().unwrap();
    assert!(output.status.code() == Some(2) && String::from_utf8_lossy(&output.stderr).contains("changed after"));
    assert_eq!((sandbox.read_file("job.sh"), count_temporary_files(&sandbox)), (changed, 0));
}

#[test]
fn exactly_one_concurrent_edit_succeeds() {
    for hard_link in [false, true] {
        let sandbox = create_project();
        if hard_link {
            fs::hard_link(sandbox.resolve_path("job.sh"), sandbox.resolve_path("twin.sh")).unwrap();
        }
        let children =
            ["a", "b", "c", "d"].map(|pipe| start_blocked_edit(&sandbox, pipe)).map(|resume_edit| resume_edit());
        let mut codes = children.map(|child| child.wait_with_output().unwrap().status.code().unwrap());
        codes.sort();
        assert_eq!((codes, sandbox.read_file("job.sh")), ([0, 2, 2, 2], get_edited_script(JOB_SCRIPT)));
    }
}

#[test]
fn edit_preserves_mode_and_links() {
    let edited_script = get_edited_script(JOB_SCRIPT);
    for hard_link in [false, true] {
        let sandbox = create_project();
        fs::rename(sandbox.resolve_path("job.sh"), sandbox.resolve_path("real.sh")).unwrap();
        fs::set_permissions(sandbox.resolve_path("real.sh"), Permissions::from_mode(0o751)).unwrap();
        symlink("real.sh", sandbox.resolve_path("job.sh")).unwrap();
        if hard_link {
            fs::hard_link(sandbox.resolve_path("real.sh"), sandbox.resolve_path("twin.sh")).unwrap();
        }
        let backup = sandbox.run_json(&split_arguments(EDIT_COMMAND))["backup"].as_str().unwrap().to_owned();
        let get_mode = |name: &str| fs::metadata(sandbox.resolve_path(name)).unwrap().mode() & 0o7777;
        assert!(sandbox.resolve_path("job.sh").is_symlink() && sandbox.read_file("real.sh") == edited_script);
        assert!(!hard_link || sandbox.read_file("twin.sh") == edited_script);
        assert_eq!(
            (get_mode("real.sh"), get_mode(&backup), sandbox.read_file(&backup)),
            (0o751, 0o600, JOB_SCRIPT.into())
        );
    }
}

#[test]
fn non_regular_output_file_is_rejected() {
    let sandbox = create_project_with_history();
    sandbox.write_file("directory.csv/kept", "").write_file("target", EXISTING_OUTPUT);
    symlink("target", sandbox.resolve_path("link.csv")).unwrap();
    CommandOutput::from_command(Command::new("mkfifo").arg(sandbox.resolve_path("pipe.csv"))).assert_exit_code(0);
    for line in OUTPUT_COMMANDS {
        for name in ["directory.csv", "link.csv", "pipe.csv"] {
            sandbox
                .run_jobsize(&split_arguments(&line.replace("out.csv", name)))
                .assert_exit_code(2)
                .assert_output_contains("not a regular file");
        }
        sandbox
            .run_jobsize(&split_arguments(&line.replace("out.csv", "absent/out.csv")))
            .assert_exit_code(2)
            .assert_output_contains("absent/out.csv");
        sandbox.write_file("out.csv", EXISTING_OUTPUT).run_jobsize(&split_arguments(line)).assert_exit_code(0);
        assert_eq!(fs::metadata(sandbox.resolve_path("out.csv")).unwrap().mode() & 0o077, 0, "{line}");
    }
    assert!(sandbox.resolve_path("link.csv").is_symlink() && sandbox.read_file("target") == EXISTING_OUTPUT);
    assert!(fs::metadata(sandbox.resolve_path("pipe.csv")).unwrap().file_type().is_fifo());
}

#[test]
fn output_never_overwrites_input_records() {
    let sandbox = create_project();
    let original_records = sandbox.read_file("runs");
    for line in ["backtest runs --resource memory --requests ./runs", "dashboard runs -o ./runs"] {
        sandbox.run_jobsize(&split_arguments(line)).assert_exit_code(2);
        assert_eq!(sandbox.read_file("runs"), original_records);
    }
}

fn list_all_commands() -> impl Iterator<Item = String> {
    let other_commands =
        ["site", "site list", "site detect", "nodes", "history", "history export", "history sync", "watch --once"];
    let lines = SCRIPT_COMMANDS.iter().chain(RECORD_COMMANDS).copied().chain(other_commands).chain(["submit job.sh"]);
    let default_format_commands = lines.filter(|line| !line.contains("--json") && !line.contains("--diff"));
    let formats =
        default_format_commands.flat_map(|line| ["", "--json ", "--csv "].map(|format| format!("{format}{line}")));
    formats.chain(["--help", "completions bash", "check --explain", "dashboard runs -o -", "learn"].map(str::to_owned))
}

#[test]
fn broken_pipe_is_ignored_and_full_stdout_fails() {
    let (sandbox, mut failures) = (create_project_with_history(), FailureCollector::default());
    let create_closed_pipe = || std::io::pipe().unwrap().1;
    for line in list_all_commands() {
        let baseline = sandbox.run_jobsize(&split_arguments(&line));
        let output =
            CommandOutput::from_command(sandbox.build_command(&split_arguments(&line)).stdout(create_closed_pipe()));
        failures.check_condition(
            output.exit_code == baseline.exit_code && !output.stderr.contains("pipe"),
            &format!("{line} | true"),
            &output,
        );
        let output =
            CommandOutput::from_command(sandbox.build_command(&split_arguments(&line)).stderr(create_closed_pipe()));
        failures.check_condition(output.exit_code == baseline.exit_code, &format!("{line} 2>| true"), &output);
        let output = CommandOutput::from_command(
            sandbox.build_command(&split_arguments(&line)).stdout(File::create("/dev/full").unwrap()),
        );
        let expects_write_error = !baseline.stdout.is_empty() && line != "--help";
        failures.check_condition(
            !expects_write_error || output.exit_code == Some(2),
            &format!("{line} >/dev/full"),
            &output,
        );
    }
    sandbox.write_file("job.sh", JOB_SCRIPT.replace("64G", "2.5G"));
    let check_output =
        CommandOutput::from_command(sandbox.build_command(&["check", "job.sh"]).stdout(create_closed_pipe()));
    failures.check_condition(
        check_output.exit_code == Some(1),
        "expected exit code 1 from check with a closed stdout",
        &check_output,
    );
    failures.assert_empty();
}

#[test]
fn study_killed_during_submission_resumes() {
    let sandbox = create_project();
    sandbox.write_file("job.sh", JOB_SCRIPT.replace("./run", "./run $JOBSIZE_TRIAL_DIR"));
    let sbatch_stub =
        "cat >/dev/null; echo >>~/calls; n=$(wc -l <~/calls); ((n == 2)) && kill -9 $PPID && exit; echo 4$n";
    sandbox.install_stub("sbatch", sbatch_stub);
    let study_arguments = split_arguments("study run job.sh --cpus 1,2,4 --yes --site none");
    assert_eq!(sandbox.run_jobsize(&study_arguments).exit_code, None);
    let get_trial_ids = || {
        let status = sandbox.run_json(&split_arguments("study status --site none"));
        status["trials"]
            .as_array()
            .unwrap()
            .iter()
            .filter_map(|trial| trial["id"].as_str())
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(get_trial_ids(), "41");
    CommandOutput::from_command(&mut build_shell_command(
        &sandbox,
        r#"trap '' XFSZ; ulimit -f 0; exec "$@""#,
        &study_arguments,
    ))
    .assert_exit_code(2)
    .assert_output_contains("too large");
    assert_eq!(get_trial_ids(), "41");
    sandbox.run_jobsize(&study_arguments).assert_exit_code(0);
    assert_eq!(get_trial_ids(), "41 43 44");
}
