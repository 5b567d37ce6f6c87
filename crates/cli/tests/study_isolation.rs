//! Tests that a study cannot modify the original files, and that a local trial emulates a batch job.

mod support;

use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::{Command, Stdio};

use support::{CommandOutput, RECORD_CALL_SCRIPT, Sandbox, wait_until};

const LOCAL_STUDY_COMMAND: &str = "study run job.sh --local --cpus 1,2 --yes --name s";

/// Creates a sandbox whose submit directory is `project`, with `body` as the commands of `job.sh`.
fn create_project(body: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write_file("project/job.sh", format!("#!/bin/bash\n{body}\n"));
    sandbox
}

fn build_command(sandbox: &Sandbox, line: &str) -> Command {
    let arguments = shlex::split(line).unwrap();
    let mut command = sandbox.build_command(&arguments.iter().map(String::as_str).collect::<Vec<_>>());
    let search_path = format!("{}:/usr/bin:/bin", sandbox.resolve_path("bin").display());
    command.current_dir(sandbox.resolve_path("project")).env("PATH", search_path).env("JOBSIZE_SITE", "none");
    command.env("JOBSIZE_SCHEDULER", if sandbox.resolve_path("bin/sbatch").exists() { "slurm" } else { "none" });
    command
}

fn run_command_line(sandbox: &Sandbox, line: &str) -> CommandOutput {
    CommandOutput::from_command(&mut build_command(sandbox, line))
}

fn read_logs(sandbox: &Sandbox) -> [String; 2] {
    let read_first_line =
        |trial| sandbox.read_file(&format!("project/jobsize-studies/s/{trial}/log")).lines().next().unwrap().to_owned();
    ["01-1", "02-2"].map(read_first_line)
}

/// Installs stubs that number jobs from 41, save each call in the sandbox root, and list every job as queued.
fn install_slurm_stubs(sandbox: &Sandbox) {
    let record_job = r#"sed -n "s/^--job-name=/$((40 + n)) /p" call.$n >>queue; echo $((40 + n))"#;
    sandbox
        .install_stub("sbatch", &format!("{RECORD_CALL_SCRIPT}; {record_job}"))
        .install_stub("squeue", "cat ~/queue");
    sandbox.install_stub("scancel", "echo \"$@\" >~/cancelled");
    sandbox
        .install_stub("sacct", "echo 'sacct: error: Problem talking to the database: Connection refused' >&2; exit 1");
}

#[test]
fn trials_leave_original_files_unchanged() {
    let sandbox = create_project(
        "echo $JOBSIZE_TRIAL_DIR; cat input.txt ../data/ref.fa.fai || exit\n\
         for f in results/out.txt $SLURM_SUBMIT_DIR/hard linked/out.txt self/out.txt dangling; do echo trial >$f; done\n\
         W=scratch/$SLURM_JOB_ID; mkdir -p $W; rm -rf $W scratch/other old.txt\n\
         head ../data/ref.fa",
    );
    let original_files = [
        "project/results/out.txt",
        "project/scratch/other/state",
        "project/old.txt",
        "elsewhere/out.txt",
        "elsewhere/hard",
    ];
    original_files.iter().for_each(|name| _ = sandbox.write_file(name, "real"));
    sandbox
        .write_file("project/input.txt", "input\n")
        .write_file("data/ref.fa", "")
        .write_file("data/ref.fa.fai", "index\n");
    std::fs::hard_link(sandbox.resolve_path("elsewhere/hard"), sandbox.resolve_path("project/hard")).unwrap();
    for (link, target) in [("linked", "elsewhere"), ("self", "project/results"), ("dangling", "elsewhere/new")] {
        symlink(sandbox.resolve_path(target), sandbox.resolve_path("project").join(link)).unwrap();
    }
    run_command_line(&sandbox, LOCAL_STUDY_COMMAND)
        .assert_exit_code(0)
        .assert_output_contains("its own copy of this directory")
        .assert_output_contains("speedup");
    original_files.iter().for_each(|name| assert_eq!(sandbox.read_file(name), "real", "{name}"));
    assert!(!sandbox.resolve_path("elsewhere/new").exists());
    assert!(sandbox.read_file("project/jobsize-studies/s/02-2/log").contains("input\nindex\n"));

    let copy = sandbox.resolve_path("project/jobsize-studies/s/02-2/work");
    assert_eq!(std::fs::read_to_string(copy.join("project/results/out.txt")).unwrap(), "trial\n");
    assert!(!copy.join("project/input.txt").exists() && !copy.join("data").exists());
}

#[test]
fn trials_do_not_share_checkpoints() {
    let sandbox = create_project("if [ -e checkpoint ]; then echo resumed; else echo fresh; fi; touch checkpoint");
    run_command_line(&sandbox, LOCAL_STUDY_COMMAND).assert_exit_code(0);
    assert_eq!(read_logs(&sandbox), ["fresh", "fresh"]);
}

#[test]
fn copy_preserves_modification_times_and_modes() {
    let sandbox = create_project("stat -c '%Y %a' tool");
    sandbox.write_file("project/tool", "");
    CommandOutput::from_command(
        Command::new("sh")
            .args(["-c", "chmod 750 tool; touch -d @1000 tool"])
            .current_dir(sandbox.resolve_path("project")),
    )
    .assert_exit_code(0);
    run_command_line(&sandbox, LOCAL_STUDY_COMMAND).assert_exit_code(0);
    assert_eq!(read_logs(&sandbox), ["1000 750", "1000 750"]);
}

#[test]
fn unprotected_path_requires_confirmation_and_reports_line() {
    for (body, expected) in [
        ("echo $JOBSIZE_TRIAL_DIR\necho trial > ~/real.txt", "job.sh, line 3: writes /"),
        ("rm -f ../real.txt", "line 2: deletes ../real.txt"),
        ("true\n\ncd $HOME/project", "line 4: changes to /"),
        ("#SBATCH --chdir=..\ntrue", "line 2: the job starts in /"),
        ("./sim $HOME/new.dat", "line 2: may write /"),
        ("python train.py settings.yaml", "line 2: settings.yaml may write /"),
        ("sbatch job.sh", "line 2: submits another job"),
        ("git checkout .", "line 2: changes the git repository"),
    ] {
        let sandbox = create_project(body);
        sandbox.write_file("real.txt", "real").write_file("project/settings.yaml", "epochs: 3\noutput_dir: ~/runs/a\n");
        run_command_line(&sandbox, LOCAL_STUDY_COMMAND)
            .assert_exit_code(2)
            .assert_output_contains(expected)
            .assert_output_contains("--accept-overwrite-risk");
        assert!(
            sandbox.read_file("real.txt") == "real" && !sandbox.resolve_path("project/jobsize-studies").exists(),
            "{body}"
        );
    }
}

#[test]
fn accepted_risk_still_protects_submit_directory() {
    let sandbox = create_project("echo trial >>~/shared.txt; echo trial >real.txt");
    sandbox.write_file("project/real.txt", "real");
    run_command_line(&sandbox, &format!("{LOCAL_STUDY_COMMAND} --accept-overwrite-risk")).assert_exit_code(0);
    assert_eq!([sandbox.read_file("shared.txt"), sandbox.read_file("project/real.txt")], ["trial\ntrial\n", "real"]);
}

#[test]
fn directory_over_copy_limit_requires_confirmation() {
    let sandbox = create_project("echo $PWD");
    std::fs::File::create(sandbox.resolve_path("project/large")).unwrap().set_len(3 << 30).unwrap();
    run_command_line(&sandbox, LOCAL_STUDY_COMMAND)
        .assert_exit_code(2)
        .assert_output_contains("pass 2 GiB")
        .assert_output_contains("--accept-overwrite-risk");
    let plan = run_command_line(&sandbox, "study run job.sh --local --cpus 1,2 --dry-run --json --copy-limit 1K")
        .assert_exit_code(0)
        .parse_json();
    assert_eq!((&plan["plan"]["copy_bytes"], &plan["plan"]["one_at_a_time"]), (&().into(), &true.into()));
    run_command_line(&sandbox, &format!("{LOCAL_STUDY_COMMAND} --accept-overwrite-risk")).assert_exit_code(0);
    assert!(read_logs(&sandbox).iter().all(|directory| Path::new(directory) == sandbox.resolve_path("project")));
}

#[test]
fn local_trial_honours_chdir() {
    for is_absolute in [false, true] {
        let sandbox = Sandbox::new();
        let directory = if is_absolute { sandbox.resolve_path("project/work") } else { "work".into() };
        let script = format!("#!/bin/bash\n#SBATCH --chdir={}\ncat name; echo trial >name\n", directory.display());
        sandbox
            .write_file("project/job.sh", script)
            .write_file("project/name", "outer\n")
            .write_file("project/work/name", "inner\n");
        run_command_line(&sandbox, LOCAL_STUDY_COMMAND).assert_exit_code(0);
        assert_eq!(read_logs(&sandbox), ["inner", "inner"]);
        assert_eq!([sandbox.read_file("project/name"), sandbox.read_file("project/work/name")], ["outer\n", "inner\n"]);
    }
}

#[test]
fn local_trial_has_scheduler_variables_and_arguments() {
    let sandbox = create_project(
        "#SBATCH -J water --mem=1G\nset -u\n\
         srun --mpi none -n1 echo $SLURM_JOB_ID $TMPDIR $SLURM_JOB_NAME $SLURM_MEM_PER_NODE $(wc -l <$PBS_NODEFILE) \"$@\"",
    );
    let mut command = build_command(&sandbox, &LOCAL_STUDY_COMMAND.replace("job.sh", "job.sh A 'b c'"));
    CommandOutput::from_command(command.env("SLURM_JOB_ID", "77")).assert_exit_code(0);
    let [first, second] = read_logs(&sandbox).map(|line| line.splitn(3, ' ').map(str::to_owned).collect::<Vec<_>>());
    assert!(first[0] != second[0] && first[0] != "77" && first[1] != second[1], "{first:?} {second:?}");
    assert_eq!(first[2], "water 1024 1 A b c");
    assert!(!Path::new(&first[1]).exists());
}

#[test]
fn unknown_scheduler_variable_rejects_local_study() {
    let sandbox = create_project("true\nrm -rf out/$SLURM_ARRAY_TASK_ID");
    run_command_line(&sandbox, LOCAL_STUDY_COMMAND)
        .assert_exit_code(2)
        .assert_output_contains("line 3 reads $SLURM_ARRAY_TASK_ID");
    CommandOutput::from_command(build_command(&sandbox, LOCAL_STUDY_COMMAND).env("SLURM_ARRAY_TASK_ID", "3"))
        .assert_exit_code(0);
}

#[test]
fn killing_study_terminates_local_trial() {
    for signal in ["-TERM", "-KILL"] {
        let sandbox = create_project("trap '' TERM\nsetsid sleep 600 &\necho $$ $!\nwait");
        let mut study = build_command(&sandbox, LOCAL_STUDY_COMMAND).stderr(Stdio::null()).spawn().unwrap();
        let log = sandbox.resolve_path("project/jobsize-studies/s/01-1/log");
        wait_until("the trial starts", || std::fs::read_to_string(&log).is_ok_and(|text| text.contains('\n')));
        let pids = std::fs::read_to_string(&log).unwrap();
        CommandOutput::from_command(Command::new("kill").args([signal, &study.id().to_string()])).assert_exit_code(0);
        study.wait().unwrap();
        wait_until("the trial ends", || pids.split_whitespace().all(|pid| !Path::new("/proc").join(pid).exists()));
    }
}

#[test]
fn local_trial_stops_at_time_limit() {
    let sandbox = create_project("#PBS -l select=1:ncpus=2\nsleep $((JOBSIZE_CPUS == 1 ? 600 : 0))");
    run_command_line(&sandbox, &format!("{LOCAL_STUDY_COMMAND} --time 3s"))
        .assert_exit_code(0)
        .assert_output_contains("01-1 (timeout)");
}

#[test]
fn sequential_trials_chain_user_and_study_dependencies() {
    let sandbox = create_project("#SBATCH -t 60\n./run > ~/out");
    install_slurm_stubs(&sandbox);
    let line = "study run job.sh --cpus 1,2 --yes --accept-overwrite-risk";
    run_command_line(&sandbox, &format!("{line} --name a -- --dependency=afterok:30")).assert_exit_code(0);
    run_command_line(&sandbox, &format!("{line} --name b")).assert_exit_code(0);
    let get_dependency = |number: u32| {
        let call = sandbox.read_file(&format!("call.{number}"));
        call.lines().filter_map(|line| line.strip_prefix("--dependency=")).next_back().unwrap().to_owned()
    };
    assert_eq!(
        [1, 2, 3, 4].map(get_dependency),
        ["afterok:30", "afterok:30,afterany:41", "afterany:41:42", "afterany:41:42:43"]
    );
}

#[test]
fn cancel_succeeds_without_accounting_database() {
    let sandbox = create_project("#SBATCH -t 60\n./run");
    install_slurm_stubs(&sandbox);
    run_command_line(&sandbox, "study run job.sh A --cpus 1,2 --yes --name s").assert_exit_code(0);
    assert!(
        sandbox.read_file("call.2").contains("/dev/stdin\nA\n")
            && !sandbox.read_file("call.2").contains("--dependency")
    );
    assert!(sandbox.resolve_path("project/jobsize-studies/s/01-1/work/project/job.sh").exists());
    run_command_line(&sandbox, "study cancel").assert_exit_code(0).assert_output_contains("Cancelled 2 jobs");
    assert_eq!(sandbox.read_file("cancelled"), "-- 42 41\n");
    assert!(!sandbox.resolve_path("project/jobsize-studies/s/01-1/work").exists());
    run_command_line(&sandbox, "study run job.sh --cpus 1,2 --yes -- A")
        .assert_exit_code(2)
        .assert_output_contains("right after its name");
}

#[test]
fn default_study_is_selected_by_working_directory() {
    let sandbox = create_project("true");
    sandbox.write_file("other/job.sh", "#!/bin/bash\ntrue\n");
    run_command_line(&sandbox, LOCAL_STUDY_COMMAND).assert_exit_code(0);
    let newer_study = LOCAL_STUDY_COMMAND.replace("--name s", "--name newer");
    CommandOutput::from_command(build_command(&sandbox, &newer_study).current_dir(sandbox.resolve_path("other")))
        .assert_exit_code(0);
    assert!(run_command_line(&sandbox, "study report").assert_exit_code(0).stdout.starts_with("Study s\n"));
    sandbox.run_jobsize(&["study", "report"]).assert_exit_code(0).assert_output_contains("Study newer");
    sandbox.run_jobsize(&["study", "cancel"]).assert_exit_code(2).assert_output_contains("name one");
    sandbox.run_jobsize(&["study", "report", "--write"]).assert_exit_code(2).assert_output_contains("name one");
}

#[test]
fn duration_metric_requires_lower_is_better() {
    let sandbox = create_project("t=$((JOBSIZE_CPUS == 1 ? 19 : 10)); sleep ${t:0:1}.${t:1}; echo Loop time of $t");
    run_command_line(&sandbox, LOCAL_STUDY_COMMAND).assert_exit_code(0);
    let report = "study report --rate 'Loop time of ([0-9.]+)'";
    run_command_line(&sandbox, report)
        .assert_exit_code(0)
        .assert_output_contains("No recommendation")
        .assert_output_contains("--lower-is-better");
    let report =
        run_command_line(&sandbox, &format!("{report} --lower-is-better --json")).assert_exit_code(0).parse_json();
    assert_eq!((&report["recommended"], report["points"][1]["rate"].as_f64()), (&2.into(), Some(10.0)));
}

#[test]
fn impossible_speedup_prevents_edit() {
    let sandbox = create_project("#SBATCH -c 8 -t 10:00:00\n./run");
    let script = sandbox.read_file("project/job.sh");
    sandbox.write_file("project/times.csv", "cpus,seconds\n1,40\n2,2\n4,2\n");
    let outcome = run_command_line(&sandbox, "study report times.csv --script job.sh --write");
    outcome.assert_exit_code(2).assert_output_contains("20.0 times as fast").assert_output_contains("was not edited");
    assert_eq!(sandbox.read_file("project/job.sh"), script);
}
