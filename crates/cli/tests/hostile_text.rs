//! Tests that names, paths and comments cannot inject shell commands, options, directives or terminal escape sequences.

mod stress;
mod support;

use std::fs;
use std::process::Command;

use stress::{
    FailureCollector, JOB_SCRIPT, RECORD_COMMANDS, SACCT_HEADER, SCRIPT_COMMANDS, create_project, format_oversized_run,
    split_arguments,
};
use support::{CommandOutput, Sandbox, get_repository_root};

/// Sets the window title, conceals subsequent text, rings the bell, and applies a right-to-left override.
const TERMINAL_ESCAPES: &str = "a\x1b]0;t\x07\x1b[8m\u{9b}2J\u{202e}z";
/// Creates the file `ran` if a shell evaluates it, quoted or unquoted.
const SHELL_INJECTION: &str = "$(>ran)`>ran`;>ran;'$(>ran)'\"$(>ran)\"";

/// Runs jobsize with `args` and records unescaped output in `failures`. Color is forced, because escapes are stripped
/// on a pipe.
fn check_output_escaped(sandbox: &Sandbox, args: &[&str], failures: &mut FailureCollector) -> CommandOutput {
    let output =
        CommandOutput::from_command(sandbox.build_command(args).env("CLICOLOR_FORCE", "1").env("COLUMNS", "300"));
    // Machine-readable output is escaped only when stdout is a terminal.
    let stdout = if args.contains(&"--json") || args.contains(&"detect") {
        output.stdout.replace(['\u{9b}', '\u{202e}'], "")
    } else {
        output.stdout.clone()
    };
    let combined_output = stdout + &output.stderr;
    let unescaped_line = combined_output.lines().find(|line| {
        ["\x1b]", "\x07", "\x1b[8m", "\u{9b}", "\u{202e}"].iter().any(|escape_sequence| line.contains(escape_sequence))
    });
    failures.check_condition(
        unescaped_line.is_none() && matches!(output.exit_code, Some(0..=2)),
        &format!("{args:?}"),
        &(output.exit_code, unescaped_line),
    );
    failures.check_condition(!sandbox.resolve_path("ran").exists(), &format!("{args:?} ran a shell"), &output);
    output
}

fn check_all_formats(sandbox: &Sandbox, lines: &[&str], replacement: (&str, &str), failures: &mut FailureCollector) {
    for line in lines {
        let args: Vec<&str> = split_arguments(line)
            .into_iter()
            .map(|word| if word == replacement.0 { replacement.1 } else { word })
            .collect();
        for format in [&[][..], &["--csv"]] {
            check_output_escaped(sandbox, &[format, &args].concat(), failures);
        }
    }
}

#[test]
fn untrusted_record_text_is_escaped() {
    let text = format!("{TERMINAL_ESCAPES}{SHELL_INJECTION}");
    let to_json_string = |text: &str| serde_json::to_string(text).unwrap();
    let recording =
        fs::read_to_string(get_repository_root().join("crates/record/tests/data/two-nodes-v1.jsonl")).unwrap();
    let names = ["\"train\"", "\"alice\"", "\"demo\"", "\"n1\"", "\"NVIDIA H100\"", "\"14_5\"", "\"n[1-2]\""];
    let pbs_keys = ["Job_Name", "queue", "project", "Job_Owner", "comment", "exec_host", "Resource_List.gpu_id"];
    let pbs: String = pbs_keys.map(|key| format!("    {key} = {text}\n")).concat();
    let mut failures = FailureCollector::default();
    for records in [
        format!("{SACCT_HEADER}{}", format_oversized_run(1, &text)),
        format!("{SACCT_HEADER}{}{}", format_oversized_run(1, &text), format_oversized_run(2, &format!("b{text}"))),
        format!("JobID|State|NodeList|AllocTRES|WorkDir\n1|FAILED|{text}|gres/gpu:{text}=1|{text}\n2|{text}|||\n"),
        format!("Job Id: 1.{text}\n    job_state = F\n    Exit_status = -27\n{pbs}\n"),
        names.iter().fold(recording, |recording, name| recording.replace(name, &to_json_string(&text))),
        format!(
            "timestamp, name, utilization.gpu [%]\n2025/06/13 10:00:00, {text}, 1\n2025/06/13 10:00:09, {text}, 1\n"
        ),
        format!("node_type,seconds\n{TERMINAL_ESCAPES},10\nb{TERMINAL_ESCAPES},20\n"),
        format!("id,state,used_seconds\n{text},completed,1\n2,{text},1\n"),
    ] {
        let sandbox = create_project();
        sandbox.write_file("runs", records);
        check_all_formats(&sandbox, RECORD_COMMANDS, ("", ""), &mut failures);
        let follow_up_commands =
            ["watch runs --once", "history", "history export", "history prune --all -n", "audit runs --notes notes"];
        check_all_formats(&sandbox, &follow_up_commands, ("", ""), &mut failures);
        for note in fs::read_dir(sandbox.resolve_path("notes")).into_iter().flatten() {
            let note = fs::read_to_string(note.unwrap().path()).unwrap();
            failures.check_condition(!note.contains(['\x1b', '\u{202e}']), "a note", &note);
        }
    }
    failures.assert_empty();
}

#[test]
fn untrusted_script_text_and_name_are_escaped() {
    let mut failures = FailureCollector::default();
    let commands = [SCRIPT_COMMANDS, &["check job.sh --fix", "advise job.sh runs --write", "submit job.sh"]].concat();
    let name = format!("{TERMINAL_ESCAPES}{SHELL_INJECTION}");
    for script in [
        JOB_SCRIPT.replace("=64G", &format!("=64G -J '{TERMINAL_ESCAPES}' # {name}")),
        JOB_SCRIPT
            .replace("=64G", &format!("=2.5G --{TERMINAL_ESCAPES} -p '{TERMINAL_ESCAPES}' -o '{TERMINAL_ESCAPES}/x'")),
        JOB_SCRIPT.replace(
            "=64G",
            &format!("=64G -C '{TERMINAL_ESCAPES}' --gres='gpu:{TERMINAL_ESCAPES}:1' -A '{TERMINAL_ESCAPES}'"),
        ),
        format!(
            "#!{name}\n#PBS -l select=1:x={TERMINAL_ESCAPES} -q {TERMINAL_ESCAPES}\n# jobsize: ignore {name}\n{name}\n"
        ),
    ] {
        let sandbox = create_project();
        sandbox.write_file(&name, script);
        check_all_formats(&sandbox, &commands, ("job.sh", &name), &mut failures);
        check_output_escaped(&sandbox, &["check", "--github", &name], &mut failures);
    }
    failures.assert_empty();
}

#[test]
fn untrusted_profile_and_scheduler_text_is_escaped() {
    let (sandbox, mut failures) = (create_project(), FailureCollector::default());
    let text = serde_json::to_string(TERMINAL_ESCAPES).unwrap();
    let profile = format!(
        "name = {text}\ndescription = {text}\nguide = {text}\ndefault_queue = {text}\n[[nodes]]\nname = {text}\ncores = 4\n\
         features = [{text}]\n[[queues]]\nname = {text}\n"
    );
    sandbox.write_file("site.toml", profile).write_file("bad.toml", format!("{TERMINAL_ESCAPES} = 1"));
    for name in ["slurm/scontrol-node", "slurm/scontrol-partition", "slurm/scontrol-config"] {
        let scontrol_output = sandbox.read_file(name);
        let injected_output = ["Name=", "Features=", "Partitions=", "gpu:", "ClusterName             = "]
            .iter()
            .fold(scontrol_output, |scontrol_output, key| {
                scontrol_output.replace(key, &format!("{key}{TERMINAL_ESCAPES}"))
            });
        sandbox.write_file(name, injected_output);
    }
    let commands =
        [SCRIPT_COMMANDS, &["site", "site list", "site detect", "nodes", "nodes --by-node", "audit runs"]].concat();
    check_all_formats(&sandbox, &commands, ("", ""), &mut failures);
    for line in commands {
        for site in ["site.toml", "bad.toml"] {
            check_output_escaped(&sandbox, &[&["--site", site], &split_arguments(line)[..]].concat(), &mut failures);
        }
    }
    let failing_stub = format!("[[ $1 == --help* ]] && echo JobID && exit; echo '{TERMINAL_ESCAPES}' >&2; exit 1");
    sandbox
        .install_stub("sbatch", &failing_stub)
        .install_stub("sacct", &failing_stub)
        .install_stub("squeue", &failing_stub);
    let scheduler_commands = ["submit job.sh", "check job.sh --test-only", "report", "watch --once", "history sync"];
    check_all_formats(&sandbox, &scheduler_commands, ("", ""), &mut failures);
    failures.assert_empty();
}

#[test]
fn untrusted_arguments_are_escaped() {
    let (sandbox, mut failures) = (create_project(), FailureCollector::default());
    let lines = [
        "report X",
        "report --name X",
        "report --user X",
        "watch X",
        "check X",
        "check job.sh -- X",
        "site show X",
        "history prune X",
        "history export -o X --format csv",
        "submit --retry-job X",
        "study status X",
        "study run job.sh --node-type X --dry-run",
        "record --name X /bin/true",
    ];
    check_all_formats(&sandbox, &lines, ("X", &format!("{TERMINAL_ESCAPES}{SHELL_INJECTION}")), &mut failures);
    failures.assert_empty();
}

#[test]
fn name_cannot_inject_scheduler_option() {
    let sandbox = create_project();
    let logging_stub = r#"[[ $1 == --help* ]] && echo JobID && exit; printf '%s\n' "$@" >>asked"#;
    for program in ["sacct", "squeue", "sstat", "scancel"] {
        sandbox.install_stub(program, logging_stub);
    }
    sandbox.write_file("--evil", JOB_SCRIPT);
    for line in ["report -- --evil", "report --name=--evil", "report --user=--evil", "watch --once -- --evil"] {
        sandbox.run_jobsize(&split_arguments(line));
    }
    sandbox.run_jobsize(&["advise", "--", "--evil"]);
    sandbox.run_jobsize(&["submit", "./--evil"]).assert_exit_code(0);
    assert!(sandbox.read_file("asked").contains("--user=--evil") && !sandbox.read_file("asked").contains("\n--evil"));
    assert!(sandbox.read_file("options").contains("./--evil\0") && !sandbox.read_file("options").contains("\0--evil"));
}

#[test]
fn path_cannot_inject_command_or_directive() {
    let sandbox = create_project();
    let directory = format!("{SHELL_INJECTION} #SBATCH --evil");
    sandbox.write_file(&format!("{directory}/job.sh"), JOB_SCRIPT.replace("./run", ":"));
    let sbatch_stub = r#"[[ $1 == --help ]] && exit; n=$(ls ~ | grep -c ^sent); cat >~/sent$n; echo 4$n"#;
    sandbox.install_stub("sbatch", sbatch_stub);
    let mut submit = sandbox.build_command(&["submit", "job.sh", "--retry", "1", "--site", "none"]);
    submit
        .current_dir(sandbox.resolve_path(&directory))
        .env("JOBSIZE_HOME", sandbox.resolve_path(&directory))
        .env(SHELL_INJECTION, SHELL_INJECTION);
    CommandOutput::from_command(&mut submit).assert_exit_code(0);
    let submitted_file = "sent1";
    let script = jobsize_script::Script::parse(sandbox.read_file(submitted_file), None);
    assert!(script.errors.is_empty() && sandbox.read_file(submitted_file).contains("--evil"), "{}", script.text());
    let mut bash = Command::new("/bin/bash");
    bash.arg(submitted_file).current_dir(sandbox.resolve_path("")).env_clear().env("HOME", sandbox.resolve_path(""));
    CommandOutput::from_command(bash.env("PATH", "/usr/bin:/bin")).assert_exit_code(0);
    assert!(!sandbox.resolve_path("ran").exists());

    // sbatch would parse this line as a directive, although it is quoted and follows the first command.
    let mut submit =
        sandbox.build_command(&["submit", &format!("{directory}/job.sh"), "--retry", "1", "--site", "none"]);
    CommandOutput::from_command(submit.env("JOBSIZE_HOME", sandbox.resolve_path("a\n#PBS -q evil\n")))
        .assert_exit_code(0)
        .assert_output_contains("line break");
    assert!(sandbox.resolve_path("sent2").exists() && !sandbox.resolve_path("sent3").exists());
}

#[test]
fn terminal_json_is_escaped_and_round_trips() {
    let sandbox = create_project();
    let name = "é\x07\u{9b}2J\u{202e}";
    sandbox.write_file("runs", format!("{SACCT_HEADER}{}", format_oversized_run(1, name)));
    let terminal_wrapper = r#"exec /usr/bin/script -qec "${*@Q}" /dev/null"#;
    let output = CommandOutput::from_command(&mut stress::build_shell_command(
        &sandbox,
        terminal_wrapper,
        &split_arguments("report runs --json"),
    ))
    .assert_exit_code(0);
    assert!(!output.stdout.contains(['\u{9b}', '\u{202e}']) && output.stdout.contains('é'), "{output:?}");
    assert_eq!(output.parse_json()["jobs"][0]["name"], name);
}

#[test]
fn undo_command_is_shell_quoted() {
    for name in [SHELL_INJECTION, "-rf  x"] {
        let sandbox = create_project();
        let edit_arguments = if name == SHELL_INJECTION {
            vec!["check", "--fix", name]
        } else {
            vec!["advise", "--write", "--work=1", "--", name, "runs"]
        };
        let original_script =
            if name == SHELL_INJECTION { JOB_SCRIPT.replace("64G", "2.5G") } else { JOB_SCRIPT.to_owned() };
        let stdout = sandbox.write_file(name, &original_script).run_jobsize(&edit_arguments).stdout;
        assert_ne!(sandbox.read_file(name), original_script);
        let undo_command = stdout.split_once("To undo: ").unwrap().1.lines().next().unwrap();
        CommandOutput::from_command(
            Command::new("/bin/bash").args(["-c", undo_command]).current_dir(sandbox.resolve_path("")),
        )
        .assert_exit_code(0);
        assert!(sandbox.read_file(name) == original_script && !sandbox.resolve_path("ran").exists());
    }
}
