//! Tests `study run` locally and against sbatch and qsub stubs.

mod support;

use support::{CommandOutput, RECORD_CALL_SCRIPT, Sandbox};

const TRIAL_DIRECTORY_SCRIPT: &str = "#!/bin/bash\n#SBATCH -c 4 --mem-per-cpu=1G -t 60\n./run \"$JOBSIZE_TRIAL_DIR\"\n";

/// Divides 1.2 CPU seconds among `OMP_NUM_THREADS` threads, and prints the number of cores in the affinity mask.
const THREADED_PROGRAM_SOURCE: &str = r#"
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
static int threads;
static void *work(void *none) {
    struct timespec used;
    do clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used); while (used.tv_sec + used.tv_nsec / 1e9 < 1.2 / threads);
    return none;
}
int main(void) {
    pthread_t ids[64];
    cpu_set_t cores;
    threads = atoi(getenv("OMP_NUM_THREADS"));
    for (int i = 0; i < threads; i++) pthread_create(&ids[i], 0, work, 0);
    for (int i = 0; i < threads; i++) pthread_join(ids[i], 0);
    sched_getaffinity(0, sizeof cores, &cores);
    printf("%d threads on %d cores: %d items/s\n", threads, CPU_COUNT(&cores), 90 + 10 * threads);
}
"#;

fn run_without_scheduler(sandbox: &Sandbox, line: &str) -> CommandOutput {
    CommandOutput::from_command(
        sandbox
            .build_command(&shlex::split(line).unwrap().iter().map(String::as_str).collect::<Vec<_>>())
            .env("PATH", "/usr/bin:/bin")
            .env("JOBSIZE_SCHEDULER", "none"),
    )
}

fn create_slurm_sandbox(script: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox
        .write_file("job.sh", script)
        .install_stub("sbatch", &format!("{RECORD_CALL_SCRIPT}; echo $((40 + n))"))
        .install_stub("sacct", "exit 1");
    sandbox
}

fn run_study(sandbox: &Sandbox, options: &str) -> CommandOutput {
    sandbox.run_jobsize(&format!("study run job.sh --site none {options}").split(' ').collect::<Vec<_>>())
}

#[test]
fn local_study_pins_cores_and_times_threaded_program() {
    let sandbox = Sandbox::new();
    sandbox.write_file("threads.c", THREADED_PROGRAM_SOURCE).write_file(
        "job.sh",
        "#!/bin/bash\n#SBATCH -c 16\n#SBATCH -t 60\n./threads | tee \"$JOBSIZE_TRIAL_DIR/result\"\n",
    );
    CommandOutput::from_command(
        std::process::Command::new("cc")
            .args(["-pthread", "-o", "threads", "threads.c"])
            .current_dir(sandbox.resolve_path("")),
    )
    .assert_exit_code(0);
    run_without_scheduler(&sandbox, "study run job.sh --local --cpus 1,2 --yes --name t")
        .assert_exit_code(0)
        .assert_output_contains("speedup");
    assert!(sandbox.read_file("jobsize-studies/t/01-1/result").starts_with("1 threads on 1 cores"));
    assert!(sandbox.read_file("jobsize-studies/t/02-2/result").starts_with("2 threads on 2 cores"));
    let points = &sandbox.run_json(&["study", "report", "t"])["points"];
    assert!(points[0]["seconds"].as_f64() >= Some(1.2) && points[1]["seconds"].as_f64() >= Some(0.6), "{points}");

    let rate_report = sandbox.run_json(&["study", "report", "--rate", r"(\d+) items/s", "--write"]);
    assert_eq!((&rate_report["by_rate"], &rate_report["recommended"]), (&true.into(), &1.into()));
    assert!(sandbox.read_file("job.sh").contains("#SBATCH -c 1\n"));
}

#[test]
fn failed_trial_is_reported_and_excluded() {
    let sandbox = Sandbox::new();
    sandbox.write_file("job.sh", "#!/bin/sh\ncd \"$JOBSIZE_TRIAL_DIR\" && [ \"$ROWS\" != 20 ]\n");
    run_without_scheduler(&sandbox, "study run job.sh --local --size 10,20,30 --size-variable ROWS --yes")
        .assert_exit_code(0)
        .assert_output_contains("Left out: 02-20 (failed)");
    assert_eq!(sandbox.run_json(&["study", "report"])["points"].as_array().unwrap().len(), 2);
}

#[test]
fn unconfirmed_or_over_budget_study_is_not_submitted() {
    let sandbox = create_slurm_sandbox(TRIAL_DIRECTORY_SCRIPT);
    run_study(&sandbox, "--cpus 1,2,4 --dry-run")
        .assert_exit_code(0)
        .assert_output_contains("3 trials, at most 7.0 core-hours");
    run_study(&sandbox, "--cpus 1,2,4").assert_exit_code(2).assert_output_contains("--yes");
    run_study(&sandbox, "--cpus 1,2,4 --yes --budget 6")
        .assert_exit_code(2)
        .assert_output_contains("over --budget of 6");
    run_study(&sandbox, "--size 1,2 --yes").assert_exit_code(2).assert_output_contains("never uses $JOBSIZE_SIZE");
    run_study(&sandbox, "--cpus 1,2 --yes -- -c 8").assert_exit_code(2).assert_output_contains("would override");
    assert!(!sandbox.resolve_path("call.1").exists() && !sandbox.resolve_path("jobsize-studies").exists());
}

#[test]
fn shared_output_requires_flag_and_serializes_trials() {
    let sandbox = create_slurm_sandbox("#!/bin/bash\n#SBATCH -c 4 -t 60\nOMP_NUM_THREADS=4 ./run >/shared/out\n");
    run_study(&sandbox, "--cpus 1,2,4 --yes")
        .assert_exit_code(2)
        .assert_output_contains("--accept-overwrite-risk")
        .assert_output_contains("hard-codes `OMP_NUM_THREADS=4`");
    assert!(!sandbox.resolve_path("call.1").exists());
    run_study(&sandbox, "--cpus 1,2,4 --yes --accept-overwrite-risk").assert_exit_code(0);
    assert!(
        !sandbox.read_file("call.1").contains("--dependency")
            && sandbox.read_file("call.3").contains("--dependency=afterany:41:42\n")
    );
}

#[test]
fn pbs_trial_has_separate_request_directory_and_log() {
    let sandbox = Sandbox::new();
    sandbox.write_file(
        "job.sh",
        "#!/bin/bash\n#PBS -l select=1:ncpus=8:mem=8gb,walltime=1:00:00\n./run $JOBSIZE_TRIAL_DIR\n",
    );
    sandbox
        .install_stub("qsub", &format!("{RECORD_CALL_SCRIPT}; echo $n.head"))
        .install_stub("qstat", "echo 'pbs_version = 23.06'");
    run_study(&sandbox, "--cpus 2,8 --yes --name p").assert_exit_code(0).assert_output_contains("1.head");
    let call = sandbox.read_file("call.1");
    for expected in
        ["jobsize-studies/p/01-2/log\n", "select=1:ncpus=2:mem=8gb,", "OMP_NUM_THREADS=2;", "jobsize-studies/p/01-2;"]
    {
        assert!(call.contains(expected), "{expected} is not in {call}");
    }
}

#[test]
fn table_report_is_independent_of_column_order() {
    let sandbox = Sandbox::new();
    let run_report =
        |table: &str| sandbox.write_file("t.csv", table).run_jobsize(&["study", "report", "t.csv", "--json"]);
    let expected_report = run_report("cpus,seconds\n1,900\n2,500\n2,480\n4,400\n").assert_exit_code(0).parse_json();
    assert_eq!(expected_report["recommended"], 2);
    for table in [
        "seconds,cpus\n900,1\n500,2\n480,2\n400,4\n",
        "Run;Time (s);Cores\na;900;1\nb;500;2\nc;480;2\nd;400;4\n",
        "JobID,State,cpus,seconds\n7,COMPLETED,1,900\n8,COMPLETED,2,500\n9,COMPLETED,2,480\n10,COMPLETED,4,400\n",
        "nodes,sample,node,cpus,seconds\n1,1,a,1,900\n1,2,b,2,500\n1,3,c,2,480\n1,4,d,4,400\n",
        "nodes,cpus,seconds\n1,1,900\n1,2,500\n1,2,480\n2,4,400\n",
        "Time against threads\n\nrun  threads  time\na 1 900\nb 2 500\nc 2 480\nd 4 400\n",
    ] {
        assert_eq!(run_report(table).assert_exit_code(0).parse_json(), expected_report, "{table}");
    }
    run_report("size,cpus,seconds\n10,1,9\n10,2,5\n20,1,18\n")
        .assert_exit_code(2)
        .assert_output_contains("line 3: `size` and `cpus` both vary");
    // Step rows in sacct output are not counted as separate runs.
    let sacct =
        "JobID|State|NCPUS|Elapsed\n7|COMPLETED|1|00:15:00\n7.batch|COMPLETED|1|00:15:00\n8|COMPLETED|2|00:08:00\n";
    assert_eq!(run_report(sacct).assert_exit_code(0).parse_json()["points"][0]["runs"], 1);
}

#[test]
fn study_v1_loads_and_newer_version_is_rejected() {
    let sandbox = Sandbox::new();
    let saved = std::fs::read_to_string(support::get_fixture_path("formats/study-1.json")).unwrap();
    sandbox
        .write_file("old/study.json", &saved)
        .write_file("new/study.json", saved.replace("\"format\": 1", "\"format\": 2"));
    let report = sandbox.run_json(&["study", "report", "old"]);
    assert_eq!((&report["points"][1]["seconds"], &report["recommended"]), (&410.0.into(), &2.into()));
    sandbox.run_jobsize(&["study", "report", "new"]).assert_exit_code(2).assert_output_contains("newer jobsize");
}

#[test]
fn csv_lists_plan_and_studies_in_start_order() {
    let sandbox = create_slurm_sandbox(TRIAL_DIRECTORY_SCRIPT);
    assert_eq!(
        run_study(&sandbox, "--cpus 1,2 --dry-run --csv").assert_exit_code(0).stdout,
        "value,trials,nodes,cpus,gpus,mem_bytes,seconds\n1,1,1,1,0,4294967296,3600\n2,1,1,2,0,4294967296,3600\n"
    );
    let names = ["c", "a", "d", "b"];
    for name in names {
        run_study(&sandbox, &format!("--cpus 1,2 --yes --name {name}")).assert_exit_code(0);
    }
    let status_csv = sandbox.run_jobsize(&["study", "status", "--all", "--csv"]).assert_exit_code(0).stdout;
    assert!(status_csv.lines().skip(1).map(|row| &row[..1]).eq(names), "{status_csv}");
}

#[test]
fn all_trials_failing_reports_log_directory() {
    let sandbox = Sandbox::new();
    sandbox.write_file("job.sh", "#!/bin/sh\necho $JOBSIZE_SIZE $JOBSIZE_TRIAL_DIR; exit 3\n");
    run_without_scheduler(&sandbox, "study run job.sh --local --size 1,2 --yes")
        .assert_exit_code(2)
        .assert_output_contains("Their logs are in");
}
