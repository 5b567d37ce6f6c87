//! Tests that no command overwrites or deletes user data by default.

mod support;

use std::process::{Command, Stdio};

use support::{BINARY_PATH, CommandOutput, Sandbox, get_repository_root};

const JOB_SCRIPT: &str = "#!/bin/bash\n#SBATCH -J kmers\n#SBATCH --mem=64G\n#SBATCH -t 48:00:00\n./run\n";

/// Creates a sandbox with `jobs.csv` (300 jobs) and `sacct.txt` (one job named `kmers`).
fn create_sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    for (name, source) in [("jobs.csv", "invented-jobs.csv"), ("sacct.txt", "kmers/sacct.txt")] {
        sandbox.write_file(name, std::fs::read(get_repository_root().join("examples").join(source)).unwrap());
    }
    sandbox
}

fn run_command_line(sandbox: &Sandbox, line: &str) -> CommandOutput {
    sandbox.run_jobsize(&line.split(' ').collect::<Vec<_>>())
}

#[test]
fn only_unmodified_output_is_replaced_without_force() {
    for (line, path) in [
        ("history export -o out.csv", "out.csv"),
        ("history export -o out.json", "out.json"),
        ("history export -o out.parquet", "out.parquet"),
        ("dashboard jobs.csv -o index.html", "index.html"),
        ("backtest jobs.csv --resource memory --requests out.csv", "out.csv"),
        ("audit sacct.csv --notes notes", "notes/u1.txt"),
    ] {
        let sandbox = create_sandbox();
        let wasteful_jobs = (1..=30).map(|id| format!("{id}|u1|a|COMPLETED|16|64G|10:00:00|10:00:00|1G|2-00:00:00\n"));
        let header = "JobID|User|JobName|State|AllocCPUS|ReqMem|Elapsed|TotalCPU|MaxRSS|Timelimit\n";
        sandbox.write_file("sacct.csv", header.to_owned() + &wasteful_jobs.collect::<String>());
        run_command_line(&sandbox, "history import jobs.csv").assert_exit_code(0);
        sandbox.write_file(path, "job_id,request\nmy own text\n");
        run_command_line(&sandbox, line).assert_exit_code(2).assert_output_contains("--force");
        assert_eq!(sandbox.read_file(path), "job_id,request\nmy own text\n", "{line}");

        run_command_line(&sandbox, &format!("{line} --force")).assert_exit_code(0);
        run_command_line(&sandbox, line).assert_exit_code(0);
        let edited = [std::fs::read(sandbox.resolve_path(path)).unwrap(), b"my edit\n".to_vec()].concat();
        sandbox.write_file(path, &edited);
        run_command_line(&sandbox, line)
            .assert_exit_code(2)
            .assert_output_contains("has changed since jobsize wrote it");
        assert_eq!(std::fs::read(sandbox.resolve_path(path)).unwrap(), edited, "{line}");
    }
}

#[test]
fn output_of_different_type_is_not_replaced() {
    let sandbox = create_sandbox();
    run_command_line(&sandbox, "history import jobs.csv").assert_exit_code(0);
    run_command_line(&sandbox, "history export -o backup.csv").assert_exit_code(0);
    run_command_line(&sandbox, "backtest --resource memory --requests backup.csv")
        .assert_exit_code(2)
        .assert_output_contains("--force");
    run_command_line(&sandbox, "dashboard -o backup.csv").assert_exit_code(2).assert_output_contains("--force");
    sandbox.write_file("man/jobsize.1", "my page");
    run_command_line(&sandbox, "completions --man man").assert_exit_code(2).assert_output_contains("--force");
    run_command_line(&sandbox, "completions --man man --force").assert_exit_code(0);
    run_command_line(&sandbox, "completions --man man").assert_exit_code(0);
}

#[test]
fn empty_result_does_not_replace_backup() {
    for name in ["backup.parquet", "backup.json", "backup.csv"] {
        let sandbox = create_sandbox();
        let export = format!("history export -o {name}");
        run_command_line(&sandbox, &export).assert_exit_code(0);
        run_command_line(&sandbox, &export).assert_exit_code(0);
        run_command_line(&sandbox, "history import jobs.csv").assert_exit_code(0);
        run_command_line(&sandbox, &export).assert_exit_code(0);
        let backup = std::fs::read(sandbox.resolve_path(name)).unwrap();
        run_command_line(&sandbox, "history prune --all").assert_exit_code(0);
        run_command_line(&sandbox, &export).assert_exit_code(2).assert_output_contains("would become an empty");
        std::fs::remove_dir_all(sandbox.resolve_path(".jobsize")).unwrap();
        run_command_line(&sandbox, &export).assert_exit_code(2).assert_output_contains("--force");
        assert_eq!(std::fs::read(sandbox.resolve_path(name)).unwrap(), backup, "{name}");
    }
}

#[test]
fn input_is_not_replaced_even_with_force() {
    let sandbox = create_sandbox();
    sandbox.write_file("train.sh", "echo trained\n");
    std::fs::hard_link(sandbox.resolve_path("jobs.csv"), sandbox.resolve_path("link.csv")).unwrap();
    for line in [
        "record -o train.sh -- /bin/sh train.sh",
        "record --force -o ./train.sh -- /bin/sh train.sh",
        "dashboard jobs.csv --force -o link.csv",
        "backtest jobs.csv --resource memory --force --requests jobs.csv",
    ] {
        run_command_line(&sandbox, line).assert_exit_code(2).assert_output_contains("is an input of this command");
    }
    assert_eq!(sandbox.read_file("train.sh"), "echo trained\n");
}

#[test]
fn record_overwrites_only_recording_files() {
    let sandbox = Sandbox::new();
    sandbox
        .write_file("notes.txt", "mine")
        .write_file("job.sh", format!("set -e\n{BINARY_PATH} record -o notes.txt\necho finished\n"));
    run_command_line(&sandbox, "record -o notes.txt -- /bin/true")
        .assert_exit_code(2)
        .assert_output_contains("--force");
    let mut job = Command::new("/bin/bash");
    job.arg("job.sh")
        .current_dir(sandbox.resolve_path(""))
        .env_clear()
        .env("JOBSIZE_HOME", sandbox.resolve_path(".jobsize"));
    CommandOutput::from_command(&mut job)
        .assert_exit_code(0)
        .assert_output_contains("finished")
        .assert_output_contains("was not replaced");
    assert_eq!(sandbox.read_file("notes.txt"), "mine");

    run_command_line(&sandbox, "record -o run.jsonl -- /bin/true").assert_exit_code(0);
    let first_recording = sandbox.read_file("run.jsonl");
    run_command_line(&sandbox, "record -o run.jsonl -- /no/such/program").assert_exit_code(127);
    assert_eq!(sandbox.read_file("run.jsonl"), first_recording);
    run_command_line(&sandbox, "record -o run.jsonl -- /bin/true").assert_exit_code(0);
    assert_ne!(sandbox.read_file("run.jsonl"), first_recording);
}

#[test]
fn prune_rejects_ambiguous_selection_and_shows_cutoff() {
    let sandbox = create_sandbox();
    run_command_line(&sandbox, "history import jobs.csv").assert_exit_code(0);
    for selection in ["--until 6M", "--until 6m", "--since now-6M"] {
        run_command_line(&sandbox, &format!("history prune {selection}"))
            .assert_exit_code(2)
            .assert_output_contains("write 6min or 6mo");
    }
    run_command_line(&sandbox, "report --since 6M").assert_exit_code(2).assert_output_contains("minutes or months");
    sandbox
        .run_jobsize(&["history", "prune", "--user", ""])
        .assert_exit_code(2)
        .assert_output_contains("can't be empty");
    run_command_line(&sandbox, "history prune --until 6000mo")
        .assert_exit_code(0)
        .assert_output_contains("nothing was deleted");
    run_command_line(&sandbox, "history prune --until 2099-01-02")
        .assert_exit_code(0)
        .assert_output_contains("Deleted 300 jobs that began by 2099-01-02 23:59");
}

#[test]
fn prune_prompts_on_terminal() {
    let sandbox = create_sandbox();
    run_command_line(&sandbox, "history import jobs.csv").assert_exit_code(0);
    for (answer, expected) in [("n", "nothing was deleted"), ("y", "Deleted 300 jobs")] {
        let mut terminal = Command::new("/bin/sh");
        terminal.args(["-c", &format!("echo {answer} | script -qc '{BINARY_PATH} history prune --all' /dev/null")]);
        CommandOutput::from_command(
            terminal.env("JOBSIZE_HOME", sandbox.resolve_path(".jobsize")).stdin(Stdio::null()),
        )
        .assert_output_contains("Delete 300 jobs")
        .assert_output_contains(expected);
    }
}

#[test]
fn incomplete_accounting_data_prevents_reduction() {
    for (sacct_error, exit_code, is_complete) in [
        ("Problem talking to the database: Connection refused", 1, false),
        ("slurmdbd: Query result exceeds size limit", 0, false),
        ("Slurm accounting storage is disabled", 1, true),
    ] {
        let sandbox = create_sandbox();
        sandbox.write_file("job.sh", JOB_SCRIPT);
        run_command_line(&sandbox, "history import sacct.txt").assert_exit_code(0);
        let failure = format!("echo 'sacct: error: {sacct_error}' >&2; exit {exit_code}");
        sandbox.install_stub("sacct", &format!("[[ $1 == --helpformat ]] && echo JobID State && exit; {failure}"));
        run_command_line(&sandbox, "advise job.sh --work 1 --write --site none").assert_exit_code(if is_complete {
            0
        } else {
            2
        });
        assert_eq!(sandbox.read_file("job.sh") != JOB_SCRIPT, is_complete, "{sacct_error}");
    }
}

#[test]
fn unreadable_record_prevents_reduction() {
    let sandbox = create_sandbox();
    sandbox
        .write_file("job.sh", JOB_SCRIPT)
        .write_file("torn.txt", sandbox.read_file("sacct.txt") + "3810|kmers|COMPL");
    run_command_line(&sandbox, "advise job.sh torn.txt --write")
        .assert_exit_code(2)
        .assert_output_contains("a larger run may be missing");
    assert_eq!(sandbox.read_file("job.sh"), JOB_SCRIPT);
}

#[test]
fn mismatched_job_name_requires_work_flag_to_write() {
    let (sandbox, script) = (create_sandbox(), JOB_SCRIPT.replace("kmers", "assembly"));
    sandbox.write_file("job.sh", &script);
    run_command_line(&sandbox, "advise job.sh sacct.txt")
        .assert_exit_code(0)
        .assert_output_contains("is named kmers, not assembly");
    run_command_line(&sandbox, "advise job.sh sacct.txt --write")
        .assert_exit_code(2)
        .assert_output_contains("--work 1");
    assert_eq!(sandbox.read_file("job.sh"), script);
    run_command_line(&sandbox, "advise job.sh sacct.txt --write --work 1").assert_exit_code(0);
    assert!(sandbox.read_file("job.sh").contains("--mem=5G"));
}

#[test]
fn conflicting_fix_is_not_applied() {
    for directives in [
        "#SBATCH --mem=1G\n  #SBATCH --mem=170G",
        "  #SBATCH --mem=170G\n#SBATCH --mem=1G",
        "  #SBATCH --mem=1G\n  #SBATCH --mem=170G",
        "#SBATCH -t 5\n#sbatch --time=2-0",
        "#SBATCH --mem=1G\n  #SBATCH --mem-per-cpu=170G",
        "#SBATCH -c 2\n#SBATCH --cpus_per_task=64",
        "#SBATCH --mem=1G\nset -e\n#SBATCH --mem=170G",
    ] {
        let sandbox = Sandbox::new();
        sandbox.write_file("job.sh", format!("#!/bin/bash\n #SBATCH -J a\n{directives}\n./run\n"));
        run_command_line(&sandbox, "check job.sh --fix --site none").assert_exit_code(1);
        assert_eq!(sandbox.read_file("job.sh"), format!("#!/bin/bash\n#SBATCH -J a\n{directives}\n./run\n"));
    }
}
