//! `jobsize sbatch` and `jobsize qsub` submit the job whatever happens to jobsize's own part.

mod support;

use std::fs;
use std::process::Command;

use support::{BINARY_PATH, CommandOutput, RECORD_CALL_SCRIPT, Sandbox};

const SCRIPT: &str = "#!/bin/bash\n#SBATCH -t 4:00:00 --mem=16G\n./run \"$1\"\n";

fn create_sandbox(sacct: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let sbatch = format!(
        "[[ $1 == --help ]] && exit\n{RECORD_CALL_SCRIPT}; echo 'sbatch: warning' >&2; echo Submitted batch job 4$n"
    );
    sandbox.install_stub("sbatch", &sbatch).install_stub("sacct", sacct).write_file("job.sh", SCRIPT);
    sandbox
}

#[track_caller]
fn assert_submitted_as_typed(sandbox: &Sandbox, output: CommandOutput, own_line_count: usize) {
    assert_eq!((output.exit_code, &*output.stdout), (Some(0), "Submitted batch job 41\n"), "{output:?}");
    assert_eq!(sandbox.read_file("call.1"), "-c2\njob.sh\n--apply\n");
    let (own_lines, others): (Vec<&str>, Vec<&str>) =
        output.stderr.lines().partition(|line| line.starts_with("jobsize: "));
    assert_eq!((own_lines.len(), others), (own_line_count, vec!["sbatch: warning"]), "{output:?}");
}

#[test]
fn failure_of_own_part_costs_one_line() {
    let working_sacct = "[[ $1 == --helpformat ]] && echo JobID State; true";
    for (sacct, file, content) in [
        ("exec sleep 30", "unused", String::new()),
        ("echo the database is down >&2; exit 1", "unused", String::new()),
        (working_sacct, ".jobsize/data", "not a directory".to_owned()),
        (working_sacct, ".jobsize/config/site.toml", "= not TOML".to_owned()),
        (working_sacct, "job.sh", format!("{SCRIPT}{}", "#\n".repeat(3 << 20))),
    ] {
        let sandbox = create_sandbox(sacct);
        let output = sandbox.write_file(file, content).run_jobsize(&["sbatch", "--apply", "-c2", "job.sh", "--apply"]);
        assert_submitted_as_typed(&sandbox, output, 1);
    }
}

#[test]
fn file_size_limit_does_not_stop_submission() {
    let sandbox = create_sandbox("true");
    sandbox.install_stub("sbatch", "[[ $1 == --help ]] || echo Submitted batch job 41");
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", "ulimit -f 0; exec \"$0\" sbatch job.sh", BINARY_PATH]).current_dir(sandbox.resolve_path(""));
    shell.env_clear().env("HOME", sandbox.resolve_path("")).env("PATH", sandbox.resolve_path("bin"));
    assert_eq!(CommandOutput::from_command(&mut shell).assert_exit_code(0).stdout, "Submitted batch job 41\n");
}

#[test]
fn installed_under_scheduler_name_it_does_not_call_itself() {
    for is_link in [true, false] {
        let sandbox = create_sandbox("[[ $1 == --helpformat ]] && echo JobID State; true");
        sandbox
            .install_stub("first/sbatch", &format!("PATH=$HOME/bin/first:$HOME/bin exec {BINARY_PATH} sbatch \"$@\""));
        let stand_in = sandbox.resolve_path("bin/first/sbatch");
        if is_link {
            fs::remove_file(&stand_in).and_then(|()| std::os::unix::fs::symlink(BINARY_PATH, &stand_in)).unwrap();
        }
        let mut command = Command::new(&stand_in);
        command
            .args(["-c2", "job.sh", "--apply"])
            .current_dir(sandbox.resolve_path(""))
            .env_clear()
            .stdin(std::process::Stdio::null());
        command
            .env("HOME", sandbox.resolve_path(""))
            .env("PATH", format!("{0}/first:{0}", sandbox.resolve_path("bin").display()));
        assert_submitted_as_typed(&sandbox, CommandOutput::from_command(&mut command), 0);
        assert!(sandbox.resolve_path(".local/share/jobsize/submitted/41").exists());
    }
}

#[test]
fn qsub_gets_its_words_and_keeps_its_status() {
    let sandbox = Sandbox::new();
    sandbox
        .install_stub("qstat", "exit 1")
        .install_stub("qsub", &format!("{RECORD_CALL_SCRIPT}; echo refused >&2; exit 159"));
    sandbox.write_file("job.pbs", "#!/bin/bash\n./run\n");
    for (index, words) in
        [&["-V", "-l", "select=1", "job.pbs"][..], &["--", "/bin/echo", "a b"], &["-I"], &["--version"]]
            .iter()
            .enumerate()
    {
        sandbox.run_jobsize(&[&["qsub"], *words].concat()).assert_exit_code(159).assert_output_contains("refused");
        assert_eq!(sandbox.read_file(&format!("call.{}", index + 1)), words.join("\n") + "\n");
    }
}

#[test]
fn values_are_neither_stored_nor_printed() {
    let sandbox = create_sandbox("true");
    let old_copy = r#"{"format":1,"options":["--export","A=s3cret"],"arguments":["s3cret"],"dir":"/","submitted":0,"number":0,"retries_left":0,"retried_as":[]}"#;
    sandbox.write_file(".jobsize/data/submitted/7", format!("{old_copy}\n{SCRIPT}"));
    sandbox
        .write_file("runs.txt", "JobID|State|SubmitLine\n8|COMPLETED|sbatch --export=A=s3cret job.sh --key s3cret\n");
    for arguments in [
        &["sbatch", "--retry", "1", "--export=ALL,A=s3cret", "job.sh", "--password=s3cret"][..],
        &["sbatch", "--wrap", "login s3cret"],
        &["submit", "--json", "job.sh", "s3cret", "--", "--export", "A=s3cret"],
        &["history", "import", "runs.txt"],
        &["history", "export", "--with-paths"],
    ] {
        let output = sandbox.run_jobsize(arguments).assert_exit_code(0);
        assert!(!output.stdout.contains("s3cret") && !output.stderr.contains("s3cret"), "{output:?}");
    }
    assert!(
        sandbox.read_file("call.1").contains("s3cret")
            && sandbox.read_file(".jobsize/data/submitted/7").ends_with(SCRIPT)
    );
    let mut grep = Command::new("grep");
    CommandOutput::from_command(grep.args(["-r", "s3cret"]).arg(sandbox.resolve_path(".jobsize"))).assert_exit_code(1);
}

#[test]
fn cluster_that_took_job_gets_retry_job_and_names_its_copy() {
    let sandbox = create_sandbox("true");
    sandbox.install_stub(
        "sbatch",
        &format!("[[ $1 == --help ]] && exit\n{RECORD_CALL_SCRIPT}; echo Submitted batch job 4$n on cluster b"),
    );
    sandbox.run_jobsize(&["sbatch", "--retry=1", "-M", "a,b", "job.sh"]).assert_exit_code(0);
    assert!(sandbox.read_file("call.2").contains("\n--clusters=b\n"));
    assert!(sandbox.resolve_path(".jobsize/data/submitted/41@b").exists());
}

#[test]
fn qsub_gets_slurm_script_as_typed() {
    let sandbox = create_sandbox("true");
    sandbox.install_stub("qsub", "echo \"7.server $*\"");
    let output = sandbox.run_jobsize(&["qsub", "job.sh"]).assert_exit_code(0).assert_output_contains("only #SBATCH");
    assert_eq!(output.stdout, "7.server job.sh\n");
}
