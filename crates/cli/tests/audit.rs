//! End-to-end tests of `jobsize audit`.

mod support;

use std::fs;
use std::os::unix::fs::PermissionsExt;

use support::{GIB, Sandbox, get_repository_root};

fn create_example_sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write_file("jobs.txt", fs::read(get_repository_root().join("examples/report/jobs.txt")).unwrap());
    sandbox
}

#[test]
fn users_are_ranked_by_reclaimable_resources() {
    let sandbox = create_example_sandbox();
    let get_top_user =
        |options: &[&str]| sandbox.run_json(&[&["audit", "jobs.txt"], options].concat())["users"][0].clone();
    assert_eq!(get_top_user(&[])["name"], "user1");
    assert_eq!(
        get_top_user(&[])["returnable"]["core_hours"].as_f64().unwrap().round(),
        (15.0 * 395.0 / 60.0f64).round()
    );
    assert_eq!(get_top_user(&["--sort", "gpus"])["name"], "user3");
    assert_eq!(get_top_user(&["--sort", "gpus"])["returnable"]["gpu_hours"], 2.5);
}

#[test]
fn audit_recommendation_matches_advise() {
    let sandbox = create_example_sandbox();
    let audit_advice =
        sandbox.run_json(&["audit", "jobs.txt", "--user", "user1"])["workloads"][0]["change"]["advised"].clone();
    let records = sandbox.read_file("jobs.txt");
    sandbox.write_file("fit.txt", records.lines().take(5).map(|line| format!("{line}\n")).collect::<String>());
    sandbox.write_file("fit.sh", "#!/bin/sh\n#SBATCH -N 1 -c 16 --mem=64G -t 24:00:00\n./fit\n");
    let advised = &sandbox.run_json(&["advise", "fit.sh", "fit.txt"])["advised"];
    assert_eq!(advised["mem_bytes"], 12 * GIB);
    for resource in ["cpus", "mem_bytes", "seconds"] {
        assert_eq!(audit_advice[resource], advised[resource], "{resource}");
    }
}

#[test]
fn period_is_compared_with_previous_period() {
    let period = ["audit", "jobs.txt", "--since", "2026-03-02T15:00", "--until", "2026-03-03T15:00"];
    let total = &create_example_sandbox().run_json(&period)["total"];
    assert_eq!([&total["jobs"], &total["previous"]["jobs"]], [10, 8]);
    create_example_sandbox()
        .run_jobsize(&["audit", "jobs.txt", "--since", "2026-03-02", "--until", "2026-03-01"])
        .assert_exit_code(2)
        .assert_output_contains("--since");
}

#[test]
fn history_without_recent_jobs_is_fully_audited() {
    let sandbox = create_example_sandbox();
    sandbox.run_jobsize(&["history", "import", "jobs.txt"]).assert_exit_code(0);
    sandbox
        .run_jobsize(&["audit"])
        .assert_exit_code(0)
        .assert_output_contains("18 jobs of 3 users")
        .assert_output_contains("whole history");
}

#[test]
fn audit_of_only_own_jobs_says_so() {
    let sandbox = Sandbox::new();
    sandbox.write_file("jobs.txt", "JobID|User|State|Elapsed|AllocCPUS\n7|ann|COMPLETED|01:00:00|4\n");
    sandbox.run_jobsize(&["history", "import", "jobs.txt"]).assert_exit_code(0);
    let has_note = |user| {
        let output = sandbox.build_command(&["audit"]).env("USER", user).output().unwrap();
        String::from_utf8_lossy(&output.stderr).contains("PrivateData")
    };
    assert!(has_note("ann") && !has_note("bob"));
}

#[test]
fn csv_has_one_row_per_entry_without_totals() {
    let rows = create_example_sandbox().run_jobsize(&["audit", "jobs.txt", "--csv", "--by", "account"]).stdout;
    let names: Vec<_> = rows.lines().map(|row| row.split(',').nth(1).unwrap()).collect();
    assert_eq!(names, ["name", "stats", "vision", "bio"]);
}

#[test]
fn notes_contain_directives_and_only_recipient_jobs() {
    let sandbox = create_example_sandbox();
    sandbox
        .run_jobsize(&["audit", "jobs.txt", "--notes", "notes"])
        .assert_exit_code(0)
        .assert_output_contains("nothing was sent");
    let note = sandbox.read_file("notes/user1.txt");
    assert!(
        note.contains("    #SBATCH --cpus-per-task=1\n    #SBATCH --mem=12G\n") && !note.contains("evaluate"),
        "{note}"
    );
    assert_eq!(fs::metadata(sandbox.resolve_path("notes/user1.txt")).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(!sandbox.resolve_path("notes/user2.txt").exists());
}

#[test]
fn user_name_is_escaped_in_note_path() {
    let sandbox = create_example_sandbox();
    sandbox.write_file("jobs.txt", sandbox.read_file("jobs.txt").replace("user1", "../x"));
    sandbox.run_jobsize(&["audit", "jobs.txt", "--notes", "notes"]).assert_exit_code(0);
    assert!(sandbox.resolve_path("notes/%2E.%2Fx.txt").exists() && !sandbox.resolve_path("x.txt").exists());
}

#[test]
fn site_profile_sets_thresholds_and_memory_option() {
    let sandbox = create_example_sandbox();
    sandbox.write_file(
        "site.toml",
        "name = 'x'\n[thresholds]\nserial_cpus = 32\n[policy.options.mem]\nforbidden = true\n",
    );
    let workload = &sandbox.run_json(&["audit", "jobs.txt", "--site", "site.toml"])["workloads"][0];
    assert!(!workload["patterns"].as_array().unwrap().contains(&"serial".into()));
    assert!(workload["change"]["lines"].as_array().unwrap().contains(&"#SBATCH --mem-per-cpu=12G".into()));
}

#[test]
fn unmeasured_jobs_show_no_percentage() {
    let sandbox = Sandbox::new();
    sandbox.write_file("jobs.txt", "JobID|User|State|Elapsed|AllocCPUS\n1|ann|COMPLETED|02:00:00|8\n");
    let table = sandbox
        .run_jobsize(&["audit", "jobs.txt", "--by", "user"])
        .assert_exit_code(0)
        .assert_output_contains("not measured")
        .stdout;
    assert!(!table.contains("0%"), "{table}");
    sandbox.write_file("jobs.txt", "JobID|User|State|Elapsed\n1|ann|COMPLETED|02:00:00\n");
    sandbox
        .run_jobsize(&["audit", "jobs.txt"])
        .assert_exit_code(0)
        .assert_output_contains("None is known to have held");
}

#[test]
fn limit_that_killed_namesake_blocks_reduction() {
    let sandbox = Sandbox::new();
    let records = "job_id,name,submit,cpus,req_mem_bytes,req_seconds,peak_mem_bytes,elapsed_seconds,state\n\
        1,fit,1000,1,107374182400,360000,107374182400,3600,OUT_OF_MEMORY\n\
        2,fit,9000,1,268435456000,360000,2147483648,36000,COMPLETED\n";
    let audit = sandbox.write_file("jobs.csv", records).run_json(&["audit", "jobs.csv"]);
    let change = &audit["workloads"][0]["change"];
    assert_eq!(change["advised"]["mem_bytes"], change["current"]["mem_bytes"]);
    assert!(change["reasons"].to_string().contains("killed at 100 GiB"), "{change}");
}
