//! Tests why a job waits, why it failed, and what `check` finds missing, against stubs and captured output.

mod support;

use serde_json::{Value, json};
use support::{CommandOutput, Sandbox, get_fixture_path};

fn format_pbs_job(id: u32, state: &str, lines: &str) -> String {
    format!(
        "Job Id: {id}.pbshead\n    Job_Name = fit\n    Job_Owner = user1@pbshead\n    job_state = {state}\n    \
         queue = gpu_batch_exec\n    Resource_List.ncpus = 4\n    project = _pbs_project_default\n    {}\n\n",
        lines.replace('\n', "\n    ")
    )
}

/// Creates a sandbox whose qstat lists `jobs`, with the captured queues and server.
fn create_pbs_sandbox(jobs: &[String]) -> Sandbox {
    let sandbox = Sandbox::new();
    let qstat = format!(
        r#"echo "$@" >>~/calls
        case $1 in
          --version) echo pbs_version = 23.06.06 ;;
          -Qf | -Bf) cat {}$1.txt ;;
          *) for id; do [[ $id == -* ]] || awk -v RS= -v ORS='\n\n' "/^Job Id: ${{id%%.*}}\\./" ~/jobs; done ;;
        esac"#,
        get_fixture_path("pbs/qstat")
    );
    sandbox
        .install_stub("qstat", &qstat)
        .install_stub("qselect", "sed -n 's/^Job Id: //p' ~/jobs")
        .write_file("jobs", jobs.concat());
    sandbox
}

fn run_as_user(sandbox: &Sandbox, args: &[&str]) -> CommandOutput {
    CommandOutput::from_command(sandbox.build_command(&[&["--site", "none"], args].concat()).env("USER", "user1"))
        .assert_exit_code(0)
}

fn list_rules(job: &Value) -> Vec<&str> {
    job["findings"].as_array().unwrap().iter().map(|finding| finding["rule"].as_str().unwrap()).collect()
}

#[test]
fn captured_pbs_jobs_are_explained() {
    for name in ["pbs/live/qstat-ft.txt", "pbs/live/qstat-ft.json"] {
        let report = Sandbox::new().run_json(&["report", &get_fixture_path(name)]);
        let find_job = |id: &str| report["jobs"].as_array().unwrap().iter().find(|job| job["id"] == id).unwrap();
        assert_eq!(list_rules(find_job("15.pbshead")), ["held"]);
        assert_eq!(list_rules(find_job("16.pbshead")), ["never-starts"]);
        assert!(find_job("16.pbshead")["waiting"]["reason"].as_str().unwrap().contains("V100 != H100,A100"));
        assert_eq!(find_job("3.pbshead").get("waiting"), None);
    }
}

#[test]
fn live_pbs_jobs_get_cause_limit_and_start() {
    let over_limit = "comment = Not Running: would exceed queue gpu_batch_exec's per-user limit of resource ngpus";
    let sandbox = create_pbs_sandbox(&[
        format_pbs_job(1, "R", "Resource_List.ngpus = 30"),
        format_pbs_job(2, "Q", &format!("Resource_List.ngpus = 4\n{over_limit}")),
        format_pbs_job(3, "Q", &format!("Resource_List.ngpus = 40\n{over_limit}")),
        format_pbs_job(4, "H", "Hold_Types = s\ndepend = afterok:1.pbshead@pbshead,beforeok:9.pbshead@pbshead"),
        format_pbs_job(
            5,
            "Q",
            "comment = Not Running: Insufficient amount of resource: ncpus (R: 4 A: 0 T: 288)\nestimated.start_time = Sat Jan  2 14:00:00 2027",
        ),
        format_pbs_job(6, "W", "Execution_Time = Sat Jan  2 15:00:00 2027"),
    ]);
    let jobs = run_as_user(&sandbox, &["report", "--json", "2", "3", "4", "5", "6"]).parse_json()["jobs"].take();
    let rules: Vec<&str> = jobs.as_array().unwrap().iter().flat_map(list_rules).collect();
    assert_eq!(
        rules,
        ["waits-at-limit", "never-starts", "waits-for-dependency", "waits-for-resources", "waits-for-begin-time"]
    );
    assert_eq!([&jobs[3]["waiting"]["starts"], &jobs[4]["waiting"]["starts"]], [1_798_898_400, 1_798_902_000]);
    assert_eq!(sandbox.read_file("calls").matches("-Qf").count(), 1);
    run_as_user(&sandbox, &["watch", "2"])
        .assert_output_contains("queue gpu_batch_exec allows at most 32 GPUs for each user")
        .assert_output_contains("you have 30 GPUs; this job asks for 4 GPUs")
        .assert_output_contains("A request of up to 2 GPUs fits now");
    run_as_user(&sandbox, &["watch"]).assert_output_contains("job 1.pbshead to succeed");
    run_as_user(&sandbox, &["report", "5"]).assert_output_contains("estimated to start 2027-01-02 14:00");
}

#[test]
fn failed_job_quotes_its_log_in_report_alone() {
    let sandbox = Sandbox::new();
    let log =
        format!("\x1b]0;title\x07start\n{}fit: out/secret.h5: Disk quota exceeded \x1b[2J\n", "step\n".repeat(50_000));
    sandbox
        .write_file("runs/record.txt", format_pbs_job(7, "F", "Exit_status = 1\nresources_used.walltime = 00:05:00"));
    sandbox.write_file("runs/fit.e7", log).write_file("runs/fit.o7", "result 1\n");
    let output =
        sandbox.run_jobsize(&["report", "runs/record.txt"]).assert_output_contains("From its log, runs/fit.e7:");
    let output = output.assert_output_contains("A disk quota or file system is full");
    assert!(output.stdout.contains("exceeded \\u{1b}[2J") && !output.stdout.contains('\x1b'), "{output:?}");
    let job = &sandbox.run_json(&["report", "runs/record.txt"])["jobs"][0];
    assert_eq!((list_rules(job).contains(&"disk-full"), &job["log"]["path"]), (true, &json!("runs/fit.e7")));
    sandbox.run_jobsize(&["history", "import", "runs/record.txt"]).assert_exit_code(0);
    let export = sandbox.run_json(&["history", "export"]).to_string();
    assert!(export.contains("7.pbshead") && !export.contains("secret") && !export.contains("fit.e7"), "{export}");
}

#[test]
fn check_finds_missing_prerequisites_only_on_cluster() {
    let sandbox = Sandbox::new();
    sandbox
        .write_file("job.sh", "#!/bin/bash -e\n#SBATCH -t 5\ncd run\nfit <reads.fq >out/a.txt\ncd /tmp/node-local\n");
    let list_check_rules = || list_rules(&sandbox.run_json(&["check", "job.sh"])["scripts"][0]).join(" ");
    assert_eq!(list_check_rules(), "");
    sandbox.install_stub("sbatch", "true").install_stub("scontrol", "[[ $2 != config ]] || echo ClusterName = lab");
    assert_eq!(list_check_rules(), "missing-directory missing-command");
    sandbox.write_file("run/other", "");
    assert_eq!(list_check_rules(), "missing-command missing-input missing-directory");
    sandbox.write_file("run/reads.fq", "").write_file("run/out/other", "").install_stub("fit", "true");
    assert_eq!(list_check_rules(), "");
}

#[test]
fn accounting_alone_shows_missing_thread_option() {
    let sandbox = Sandbox::new();
    sandbox.write_file(
        "runs.txt",
        "JobID|JobName|State|Elapsed|AllocCPUS|TotalCPU\n7|job.sh|COMPLETED|02:00:00|16|01:59:00\n",
    );
    for (command, expected) in [
        ("bwa mem ref.fa a.fq", Some("Line 3 (`bwa mem`) ran on one core of 16")),
        ("srun julia fit.jl", Some("`--threads=$SLURM_CPUS_PER_TASK`")),
        ("bwa index ref.fa", None),
        ("bwa mem -t1 ref.fa a.fq", None),
    ] {
        sandbox.write_file("job.sh", format!("#!/bin/bash\n#SBATCH -c 16 -t 9:00:00\n{command}\n"));
        let advice = sandbox.run_json(&["advise", "job.sh", "runs.txt"]);
        let finding =
            advice["findings"].as_array().unwrap().iter().find(|finding| finding["rule"] == "no-thread-option");
        let message = finding.map(|finding| finding["message"].as_str().unwrap());
        assert_eq!(
            message.map(|message| expected.is_some_and(|text| message.contains(text))),
            expected.map(|_| true),
            "{advice}"
        );
        assert_eq!(advice["advised"]["cpus"], 1);
    }
}
