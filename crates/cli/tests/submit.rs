//! Tests the arguments and scripts that `submit` passes to sbatch and qsub stubs.

mod support;

use support::{RECORD_CALL_SCRIPT, Sandbox};

fn create_slurm_sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox
        .install_stub("sbatch", &format!("[[ $1 == --help ]] && exit\n{RECORD_CALL_SCRIPT}; echo $((40 + n))"))
        .install_stub("sacct", "exit 1");
    sandbox
}

/// Creates PBS stubs for array 41: tasks 1, 2 and 5 ran out of memory, task 3 timed out, and task 4 completed.
fn create_pbs_sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    let format_task_record = |(index, status)| {
        format!(
            "Job Id: 41[{index}].head\n    Job_Name = work\n    job_state = X\n    Exit_status = {status}\n    \
             Resource_List.select = 1:ncpus=2:mem=4gb\n    Resource_List.mem = 4gb\n    Resource_List.ncpus = 2\n    \
             Resource_List.walltime = 01:00:00\n    resources_used.walltime = 00:59:00\n    resources_used.mem = 1gb\n\n"
        )
    };
    sandbox.write_file("records", [(1, -27), (2, -27), (3, -29), (4, 0), (5, -27)].map(format_task_record).concat());
    sandbox
        .install_stub("qstat", "case $* in *version*) echo 'pbs_version = 23.06';; *41*) cat records;; esac")
        .install_stub("qselect", "");
    sandbox.install_stub("qsub", &format!("{RECORD_CALL_SCRIPT}; echo \"$((40 + n))[].head\""));
    sandbox
}

#[test]
fn script_is_submitted_by_path_with_recorder_hook() {
    let sandbox = create_slurm_sandbox();
    sandbox.install_stub("sbatch", &format!("[[ $1 == --help ]] && exit\n{RECORD_CALL_SCRIPT}; cp $BASH_ENV hook; echo 'mind the quota' >&2; echo 41; echo 1500 hours remain"));
    sandbox.write_file("my job.sh", "#!/bin/bash\n#SBATCH -t 10\n./run\n").write_file("in.dat", "12345");
    let output = sandbox
        .run_jobsize(&["submit", "my job.sh", "$(x)", "--input", "in.dat", "--site", "none", "--", "-p", "gpu"])
        .assert_exit_code(0)
        .assert_output_contains("mind the quota");
    assert_eq!(
        (&*output.stdout, &*sandbox.read_file("call.1")),
        ("Submitted batch job 41\n", "-p\ngpu\nmy job.sh\n$(x)\n")
    );
    assert!(sandbox.read_file("hook").contains("JOBSIZE_INPUT_BYTES=5"));
}

#[test]
fn option_that_script_also_takes_is_rejected() {
    let sandbox = create_slurm_sandbox();
    sandbox
        .write_file("job.sh", "#!/bin/bash\ncase $1 in --force) ./run -f;; esac\n")
        .write_file("all.sh", "#!/bin/bash\n./run \"$@\"\n");
    for arguments in [&["submit", "job.sh", "--force"][..], &["submit", "all.sh", "--input", "job.sh"]] {
        sandbox.run_jobsize(arguments).assert_exit_code(2).assert_output_contains("jobsize sbatch");
    }
    assert!(!sandbox.resolve_path("call.1").exists());
    sandbox.run_jobsize(&["submit", "--force", "job.sh", "--apply"]).assert_exit_code(0);
}

#[test]
fn job_is_found_after_ambiguous_failure() {
    let sandbox = create_slurm_sandbox();
    let sbatch = format!(
        "[[ $1 == --help ]] && exit\n{RECORD_CALL_SCRIPT}; echo 'Socket timed out on send/recv operation' >&2; exit 1"
    );
    sandbox
        .install_stub("sbatch", &sbatch)
        .install_stub("squeue", "[[ $* == *%V* ]] && echo 9 1 job.sh && echo 77 $(date +%s) job.sh");
    let output =
        sandbox.write_file("job.sh", "#!/bin/bash\n./run\n").run_jobsize(&["submit", "job.sh", "--site", "none"]);
    assert_eq!(
        (&*output.assert_exit_code(0).stdout, sandbox.resolve_path("call.2").exists()),
        ("Submitted batch job 77\n", false)
    );
}

#[test]
fn lint_error_or_dry_run_skips_submission() {
    let sandbox = create_slurm_sandbox();
    sandbox
        .write_file("bad.sh", "#!/bin/bash\n#SBATCH --mem=2.5G\n./run\n")
        .write_file("job.sh", "#!/bin/bash\n#SBATCH -t 10\n./run\n");
    sandbox.run_jobsize(&["submit", "bad.sh"]).assert_exit_code(1).assert_output_contains("nothing was submitted");
    sandbox.run_jobsize(&["submit", "job.sh", "--dry-run"]).assert_exit_code(0);
    assert!(!sandbox.resolve_path("call.1").exists());
    Sandbox::new()
        .run_jobsize(&["submit", "job.sh"])
        .assert_exit_code(2)
        .assert_output_contains("neither sbatch nor qsub");
}

#[test]
fn site_profile_limits_retry_count() {
    let sandbox = create_slurm_sandbox();
    sandbox.write_file("site.toml", "[caps]\nretries = 1\n").write_file("job.sh", "#!/bin/bash\n./run\n");
    sandbox
        .run_jobsize(&["submit", "job.sh", "--retry", "2", "--site", "site.toml"])
        .assert_exit_code(2)
        .assert_output_contains("--retry 1 at most");
}

#[test]
fn pbs_retry_groups_tasks_and_raises_exceeded_limit() {
    let sandbox = create_pbs_sandbox();
    let header = "#PBS -N work\n#PBS -J 1-5\n#PBS -o ^array_index^.log\n#PBS -l select=1:ncpus=2:mem=4gb\n#PBS -l walltime=01:00:00";
    sandbox.write_file("job.pbs", format!("#!/bin/bash\n{header}\ncd $PBS_O_WORKDIR\n./run $PBS_ARRAY_INDEX\n"));
    assert_eq!(
        sandbox.run_jobsize(&["submit", "job.pbs", "--no-record", "--site", "none"]).assert_exit_code(0).stdout,
        "41[].head\n"
    );
    sandbox.run_jobsize(&["submit", "--retry-job", "41[].head", "--site", "none"]).assert_exit_code(0);
    let read_call_options = |call| sandbox.read_file(call).split("\n/").next().unwrap().replace('\n', " ");
    let log = "-o ^array_index^.log.retry1";
    assert_eq!(read_call_options("call.2"), format!("-l walltime=02:00:00 {log} -J 3-4:2"));
    assert_eq!(read_call_options("call.3"), format!("-l select=1:ncpus=2:mem=8gb {log} -J 1-2"));
    assert_eq!(read_call_options("call.4"), format!("-l select=1:ncpus=2:mem=8gb {log} -J 5-6:2"));
    assert!(!sandbox.resolve_path("call.5").exists());
}

#[test]
fn torque_retry_raises_virtual_memory_and_drops_dependencies() {
    let sandbox = Sandbox::new();
    let record = "<Data><Job><Job_Id>41.head</Job_Id><Job_Name>work</Job_Name><job_state>C</job_state>\
        <exit_status>-10</exit_status><Resource_List><vmem>16gb</vmem></Resource_List>\
        <resources_used><mem>1gb</mem><walltime>00:10:00</walltime></resources_used></Job></Data>";
    sandbox
        .write_file("records", record)
        .write_file("job.pbs", "#!/bin/bash\n#PBS -N work\n#PBS -l vmem=16gb\n#PBS -W depend=afterok:7\n./run\n")
        .install_stub("qstat", "case $* in *version*) echo 'Version: 6.1.3' >&2;; *41*) cat records;; esac")
        .install_stub("qselect", "")
        .install_stub("qsub", &format!("{RECORD_CALL_SCRIPT}; echo $((40 + n)).head"));
    sandbox
        .run_jobsize(&["submit", "job.pbs", "--no-record", "--site", "none", "--", "-W", "depend=afterok:8"])
        .assert_exit_code(0);
    sandbox.run_jobsize(&["submit", "--retry-job", "41.head", "--site", "none"]).assert_exit_code(0);
    let sent = sandbox.read_file("call.2");
    assert!(sent.starts_with("-l\nvmem=32768mb\n") && sent.contains("./run") && !sent.contains("depend"), "{sent}");
}

#[test]
fn overrides_include_user_options_but_not_retry_options() {
    let get_overrides_message = |user_options: &[&str]| {
        let sandbox = create_pbs_sandbox();
        sandbox
            .write_file("job.pbs", "#!/bin/bash\n#PBS -N work\n#PBS -J 1-5\n#PBS -l select=1:ncpus=2:mem=4gb\n./run\n");
        sandbox
            .run_jobsize(&[&["submit", "job.pbs", "--site", "none", "--"], user_options].concat())
            .assert_exit_code(0);
        sandbox.run_jobsize(&["submit", "--retry-job", "41[].head", "--site", "none"]).assert_exit_code(0);
        let format_record = |call: u32| {
            let options = sandbox.read_file(&format!("call.{call}")).split("#!").next().unwrap().replace('\n', " ");
            format!(
                "Job Id: 4{call}[3].head\n    Job_Name = work\n    job_state = X\n    Exit_status = 0\n    \
                 resources_used.walltime = 00:59:00\n    Submit_arguments = {options}\n\n"
            )
        };
        assert!(format_record(2).contains("2:00:00"));
        sandbox.write_file("runs", format_record(1) + &format_record(2));
        let findings = sandbox.run_json(&["advise", "job.pbs", "runs", "--site", "none"])["findings"].clone();
        let overrides_finding = findings.as_array().unwrap().iter().find(|finding| finding["rule"] == "overrides");
        overrides_finding.map(|finding| finding["message"].as_str().unwrap().to_owned())
    };
    assert_eq!(get_overrides_message(&[]), None);
    assert_eq!(
        get_overrides_message(&["-l", "walltime=1:00:00"]).unwrap(),
        "Job 41 was submitted with overrides: walltime=1:00:00."
    );
}

#[test]
fn submitted_copy_v1_loads_and_newer_version_is_rejected() {
    let saved = std::fs::read_to_string(support::get_fixture_path("formats/submitted-1")).unwrap();
    let run_retry = |saved: String| {
        let sandbox = create_pbs_sandbox();
        sandbox.write_file(
            ".jobsize/data/submitted/41",
            saved.replace("/home/alice/run", sandbox.resolve_path("").to_str().unwrap()),
        );
        (sandbox.run_jobsize(&["submit", "--retry-job", "41[].head", "--site", "none"]), sandbox)
    };
    let (output, sandbox) = run_retry(saved.clone());
    output.assert_exit_code(0);
    let (_, script) = saved.split_once('\n').unwrap();
    assert_eq!(sandbox.read_file("call.1"), format!("-q\nlong\n-l\nwalltime=02:00:00\n-J\n3-4:2\n{script}"));
    let (output, sandbox) = run_retry(saved.replace("\"format\":1", "\"format\":3"));
    output.assert_exit_code(2).assert_output_contains("newer jobsize");
    assert!(!sandbox.resolve_path("call.1").exists());
}

#[test]
fn retry_waits_for_complete_accounting_record() {
    let sandbox = create_slurm_sandbox();
    sandbox.write_file("job.sh", "#!/bin/bash\n#SBATCH -t 10 --mem=200M\n./run\n");
    sandbox.run_jobsize(&["submit", "job.sh", "--site", "none"]).assert_exit_code(0);
    // The first sacct response has the job's end state, but neither its limits nor its OOM kill.
    let sacct = r#"[[ $1 == --helpformat ]] && exec echo JobID State Timelimit
        for word; do case $word in --delimiter=*) mark=${word#*=};; --format=*) names=${word#*=};; esac; done
        declare -A row=([JobID]=41 [State]=FAILED)
        [[ -e asked ]] && row=([JobID]=41 [State]=OUT_OF_MEMORY [Timelimit]=00:10:00)
        touch asked; for name in ${names//,/ }; do printf %s "${row[$name]}$mark"; done; echo"#;
    sandbox.install_stub("sacct", sacct).install_stub("squeue", "");
    sandbox
        .run_jobsize(&["submit", "--retry-job", "41", "--unattended", "--site", "none"])
        .assert_exit_code(0)
        .assert_output_contains("retrying with memory");
    assert!(sandbox.read_file("call.2").contains("--mem=400M\n"));
}

#[test]
fn cpu_time_kill_raises_cpu_time_limit() {
    let sandbox = create_pbs_sandbox();
    let script = "#!/bin/bash\n#PBS -l select=1:mem=4gb\n#PBS -l walltime=04:00:00,cput=01:00:00,pcput=1800\n./run\n";
    let record = "Job Id: 41.head\n    Job_Name = job.pbs\n    job_state = F\n    Exit_status = -28\n    \
                  Resource_List.walltime = 04:00:00\n    resources_used.walltime = 01:01:00\n    \
                  resources_used.cput = 01:00:00\n    resources_used.mem = 1gb\n\n";
    sandbox
        .write_file("job.pbs", script)
        .write_file("records", record)
        .run_jobsize(&["submit", "job.pbs", "--site", "none"])
        .assert_exit_code(0);
    sandbox
        .run_jobsize(&["submit", "--retry-job", "41.head", "--site", "none"])
        .assert_exit_code(0)
        .assert_output_contains("cput 02:00:00");
    assert!(
        sandbox.read_file("call.2").contains("-l\ncput=02:00:00\n-l\npcput=3600\n"),
        "{}",
        sandbox.read_file("call.2")
    );

    let advise_arguments = ["advise", "job.pbs", "records", "--write", "--site", "none"];
    assert_eq!(sandbox.run_json(&advise_arguments)["runs"][0]["role"], "killed");
    assert_eq!(sandbox.read_file("job.pbs"), script.replace("cput=01:00:00,pcput=1800", "cput=02:00:00,pcput=3600"));
    assert_eq!(sandbox.run_json(&advise_arguments)["written"], false);
}

#[test]
fn retry_jobs_are_hidden_unless_selected() {
    let sandbox = Sandbox::new();
    sandbox.write_file(
        "jobs.txt",
        "JobID|JobName|State|Elapsed\n1|work|COMPLETED|00:10:00\n2|jobsize-retry|COMPLETED|00:00:03\n",
    );
    sandbox.run_jobsize(&["history", "import", "jobs.txt"]).assert_exit_code(0);
    let get_job_ids = |args: &[&str]| {
        Vec::from_iter(sandbox.run_json(args)["jobs"].as_array().unwrap().iter().map(|job| job["id"].clone()))
    };
    assert_eq!(get_job_ids(&["report"]), ["1"]);
    assert_eq!(get_job_ids(&["report", "--name", "jobsize-retry"]), ["2"]);
    assert_eq!(get_job_ids(&["report", "2"]), ["2"]);
    assert_eq!(get_job_ids(&["history", "export"]).len(), 2);
}

#[test]
fn unwritable_data_directory_suggests_jobsize_home() {
    let sandbox = create_slurm_sandbox();
    sandbox.write_file("job.sh", "#!/bin/bash\n#SBATCH -t 10\n./run\n").write_file(".jobsize/data", "in the way");
    sandbox
        .run_jobsize(&["study", "run", "job.sh", "--cpus", "1,2", "--yes", "--accept-overwrite-risk"])
        .assert_exit_code(2)
        .assert_output_contains("set JOBSIZE_HOME");
    assert!(!sandbox.resolve_path("call.1").exists());
}

#[test]
fn job_missing_from_sacct_is_found_via_squeue() {
    let sandbox = create_slurm_sandbox();
    sandbox.install_stub("sacct", "[[ $1 == --helpformat ]] && echo JobID State; true").install_stub(
        "squeue",
        "[[ $* == *%T* ]] && printf '%s\\n' '41_[1-3] PENDING my job' '42 RUNNING other'; true",
    );
    for command in ["report", "watch"] {
        let jobs = sandbox.run_json(&[command, "41", "--site", "none"])["jobs"].clone();
        assert_eq!(jobs.as_array().unwrap().len(), 1);
        assert_eq!([&jobs[0]["id"], &jobs[0]["name"], &jobs[0]["state"]], ["41_[1-3]", "my job", "pending"]);
    }
    sandbox
        .run_jobsize(&["report", "43", "--site", "none"])
        .assert_exit_code(2)
        .assert_output_contains("found no file or job 43");
}

#[test]
fn blocking_and_test_only_options_are_rejected() {
    let cases: [(Sandbox, &[&str], &str); 4] = [
        (create_slurm_sandbox(), &["-W"], "waits for the job"),
        (create_slurm_sandbox(), &["--test-only"], "jobsize check --test-only"),
        (create_pbs_sandbox(), &["-W", "umask=022,block=True"], "waits for the job"),
        (create_pbs_sandbox(), &["-I"], "waits for the job"),
    ];
    for (sandbox, options, expected_error) in cases {
        sandbox.write_file("job.sh", "#!/bin/bash\n./run\n");
        sandbox
            .run_jobsize(&[&["submit", "job.sh", "--site", "none", "--"], options].concat())
            .assert_exit_code(2)
            .assert_output_contains(expected_error);
        assert!(!sandbox.resolve_path("call.1").exists());
    }
}

#[test]
fn pbs_job_resolves_qstat_via_pbs_o_path() {
    let sandbox = create_pbs_sandbox();
    let mut command = sandbox.build_command(&["report", "41[4].head", "--site", "none"]);
    support::CommandOutput::from_command(command.env("PATH", sandbox.resolve_path("none"))).assert_exit_code(2);
    support::CommandOutput::from_command(command.env("PBS_O_PATH", sandbox.resolve_path("bin")))
        .assert_exit_code(0)
        .assert_output_contains("completed");
}

#[test]
fn pbs_job_ignores_slurm_commands() {
    let sandbox = create_pbs_sandbox();
    sandbox.install_stub("sbatch", "exit 1").install_stub("sacct", "exit 1");
    let mut command = sandbox.build_command(&["report", "41[4].head", "--site", "none"]);
    support::CommandOutput::from_command(command.env_remove("JOBSIZE_SCHEDULER")).assert_exit_code(2);
    support::CommandOutput::from_command(command.env("PBS_JOBID", "7.head"))
        .assert_exit_code(0)
        .assert_output_contains("completed");
}
