//! Tests how `advise` matches records to a script, and its output after an edit.

mod support;

use std::time::{SystemTime, UNIX_EPOCH};

use support::Sandbox;

const JOB_SCRIPT: &str = "#!/bin/bash\n#SBATCH -J fit\n#SBATCH -c 8\n#SBATCH --mem=32G\n#SBATCH -t 12:00:00\n./run\n";

/// Creates a sandbox with the script and a record of a one-hour, one-core job that ended `age_seconds` ago. Both files
/// have the same modification time.
fn create_sandbox_with_record(age_seconds: u64) -> Sandbox {
    let end = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() - age_seconds;
    let start = end - 3600;
    let sandbox = Sandbox::new();
    sandbox.write_file("job.sh", JOB_SCRIPT);
    let record = format!(
        "JobID|JobName|State|Submit|Start|End|Elapsed|AllocCPUS|TotalCPU\n\
         7|fit|COMPLETED|{start}|{start}|{end}|01:00:00|8|01:00:00\n"
    );
    sandbox.write_file("runs.txt", &record);
    let modified = std::fs::metadata(sandbox.resolve_path("job.sh")).unwrap().modified().unwrap();
    std::fs::File::open(sandbox.resolve_path("runs.txt")).unwrap().set_modified(modified).unwrap();
    sandbox
}

#[test]
fn script_edited_at_job_end_is_not_treated_as_copy() {
    let get_run_role = |age_seconds| {
        create_sandbox_with_record(age_seconds).run_jobsize(&["advise", "job.sh", "--json"]).parse_json()["runs"][0]["role"].clone()
    };
    assert_eq!([get_run_role(0), get_run_role(86_400)], ["similar", "representative"]);
}

/// Slurm 22.05 records `#PBS -l ncpus=2` as one requested CPU and two allocated CPUs.
#[test]
fn per_node_cpus_are_not_treated_as_hardware_threads() {
    let advice = |directive: &str| {
        let sandbox = Sandbox::new();
        let record = "JobID|State|Elapsed|ReqCPUS|AllocCPUS|TotalCPU\n7|COMPLETED|01:00:00|1|2|01:00:00\n";
        sandbox.write_file("job.sh", format!("#!/bin/bash\n{directive}\n./run\n")).write_file("runs.txt", record);
        sandbox.run_json(&["advise", "job.sh", "runs.txt"])
    };
    assert!(advice("#SBATCH -c 1")["findings"].to_string().contains("hardware threads"));
    for directive in ["#PBS -l ncpus=2", "#SBATCH --mincpus=2"] {
        let advice = advice(directive);
        assert!(!advice["findings"].to_string().contains("was given") && advice["advised"]["cpus"] == 1, "{advice}");
    }
}

#[test]
fn cpu_time_limit_scales_with_work_only_if_set() {
    let run_advise = |resources: &str, status: i32, options: &[&str]| {
        let sandbox = Sandbox::new();
        let record = format!(
            "Job Id: 7.head\n    job_state = F\n    Exit_status = {status}\n    resources_used.walltime = 01:00:00\n    \
             resources_used.cput = 01:00:00\n\n"
        );
        sandbox.write_file("job.pbs", format!("#PBS -l {resources}\n./run\n")).write_file("runs.txt", record);
        let output =
            sandbox.run_jobsize(&[&["advise", "job.pbs", "runs.txt", "--write"], options].concat()).assert_exit_code(0);
        (sandbox.read_file("job.pbs").split_whitespace().nth(2).unwrap().to_owned(), output)
    };
    assert_eq!(run_advise("walltime=2:00:00,cput=9:00:00", 0, &[]).0, "walltime=2:00:00,cput=9:00:00");
    assert_eq!(run_advise("walltime=2:00:00,cput=2:00:00", 0, &["--work", "2"]).0, "walltime=3:30:00,cput=3:00:00");
    let (resources, output) = run_advise("walltime=2:00:00", -28, &[]);
    assert_eq!(resources, "walltime=2:00:00");
    output.assert_output_contains("killed at a limit on CPU time, but the script sets none");
}

#[test]
fn undo_command_is_not_wrapped() {
    let sandbox = create_sandbox_with_record(0);
    let name = format!("{}.sh", "long".repeat(30));
    sandbox.write_file(&name, JOB_SCRIPT);
    let stdout = sandbox.run_jobsize(&["advise", &name, "runs.txt", "--write"]).stdout;
    assert!(stdout.lines().any(|line| line.contains("cp ") && line.ends_with(&name)), "{stdout}");
}

#[test]
fn runs_without_script_give_flags() {
    let sandbox = create_sandbox_with_record(0);
    let (without_script, with_script) =
        (sandbox.run_json(&["advise", "runs.txt"]), sandbox.run_json(&["advise", "job.sh", "runs.txt"]));
    let flags: Vec<&str> =
        without_script["flags"].as_array().unwrap().iter().map(|flag| flag.as_str().unwrap()).collect();
    sandbox.write_file("pasted.sh", format!("#!/bin/bash\n#SBATCH {}\n./run\n", flags.join(" ")));
    let pasted = &sandbox.run_json(&["check", "pasted.sh"])["scripts"][0]["requested"];
    for key in ["cpus", "seconds"] {
        assert_eq!(
            (&pasted[key], &without_script["advised"][key]),
            (&with_script["advised"][key], &pasted[key]),
            "{key}"
        );
    }
    assert_ne!(without_script["advised"], without_script["current"]);
    sandbox
        .run_jobsize(&["advise", "runs.txt", "--write"])
        .assert_exit_code(2)
        .assert_output_contains("needs a script");
    sandbox.run_jobsize(&["advise", "runs.txt", "job.sh"]).assert_exit_code(2).assert_output_contains("comes first");
    sandbox.write_file("bare.sh", "./run\n").run_jobsize(&["advise", "bare.sh"]).assert_exit_code(0);
}

#[test]
fn each_of_several_scripts_is_edited() {
    let sandbox = create_sandbox_with_record(0);
    for directory in ["a", "b"] {
        sandbox
            .write_file(&format!("{directory}/job.sh"), JOB_SCRIPT)
            .write_file(&format!("{directory}/runs.txt"), sandbox.read_file("runs.txt"));
    }
    let output = sandbox.run_json(&["advise", "a/job.sh", "b/job.sh", "--work", "1", "--write"]);
    assert_eq!([&output["scripts"][0]["written"], &output["scripts"][1]["written"]], [true, true]);
    assert!(
        sandbox.read_file("a/job.sh") != JOB_SCRIPT && sandbox.read_file("a/job.sh") == sandbox.read_file("b/job.sh")
    );
}

#[test]
fn command_line_options_are_reported_as_overrides() {
    let sandbox = create_sandbox_with_record(0);
    sandbox
        .write_file("runs.txt", "JobID|State|Elapsed|SubmitLine\n7|COMPLETED|01:00:00|sbatch --mem=4G job.sh s3cret\n");
    let output = sandbox.run_jobsize(&["advise", "job.sh", "runs.txt"]).assert_output_contains("overrides: --mem=4G");
    assert!(!output.stdout.contains("s3cret"), "{output:?}");
}
