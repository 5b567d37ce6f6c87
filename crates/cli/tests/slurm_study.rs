//! Tests studies on a real Slurm cluster, as an unprivileged user. The scripts simulate work with `sleep`.

mod support;

use serde_json::Value;
use support::{Cluster, wait_until};

fn fetch_trials(cluster: &Cluster) -> Vec<Value> {
    cluster.run_shell("jobsize study status --json").assert_exit_code(0).parse_json()["trials"]
        .as_array()
        .unwrap()
        .clone()
}

fn wait_for_study_report(cluster: &Cluster, options: &str) -> Value {
    fetch_trials(cluster).iter().for_each(|trial| drop(cluster.wait_for_job(trial["id"].as_str().unwrap())));
    wait_until("the study ends", || fetch_trials(cluster).iter().all(|trial| trial["state"] == "completed"));
    cluster.run_shell(&format!("jobsize study report --json {options}")).assert_exit_code(0).parse_json()
}

#[test]
#[ignore = "needs the test cluster"]
fn cpu_study_resumes_without_duplicates_and_writes_request() {
    // Two CPUs remain the recommendation even if that trial is delayed by 15 s.
    let workload = "sleep $((OMP_NUM_THREADS == 1 ? 50 : OMP_NUM_THREADS == 2 ? 16 : 34))";
    let body = format!("echo $SLURM_CPUS_PER_TASK >\"$JOBSIZE_TRIAL_DIR/cpus\"\n{workload}");
    let cluster = Cluster::with_job(&format!("#SBATCH -c 8\n#SBATCH --mem-per-cpu=256M\n#SBATCH -t 60\n{body}"));
    // jobsize is killed after Slurm accepts the second job, before it reads the job ID.
    let sbatch = "#!/bin/bash\n/usr/bin/sbatch \"$@\"\n[[ $1 == --help ]] || echo >>$JOBSIZE_HOME/../calls\n[[ $(wc -l <$JOBSIZE_HOME/../calls) != 2 ]] || kill -9 $PPID\n";
    cluster.write_file("bin/sbatch", sbatch).run_shell("chmod +x bin/sbatch").assert_exit_code(0);
    let study_command = "jobsize study run job.sh --cpus 1,2,8 --yes --name s";
    assert_ne!(cluster.run_shell(study_command).exit_code, Some(0));
    assert_eq!(fetch_trials(&cluster)[1]["state"], "interrupted");
    cluster.run_shell(study_command).assert_exit_code(0).assert_output_contains("1 trial left of 3");
    cluster.run_shell(study_command).assert_exit_code(0);
    assert_eq!(cluster.sandbox.read_file("calls").lines().count(), 3);

    assert_eq!(wait_for_study_report(&cluster, "")["recommended"], 2);
    assert_eq!(cluster.sandbox.read_file("jobsize-studies/s/02-2/cpus"), "2\n");
    assert_eq!(
        cluster.run_shell("jobsize advise job.sh --json").assert_exit_code(0).parse_json()["advised"]["cpus"],
        2
    );
    wait_for_study_report(&cluster, "--write");
    assert!(
        cluster.sandbox.read_file("job.sh").contains("#SBATCH -c 2\n#SBATCH --mem-per-cpu=100M\n#SBATCH -t 5\n"),
        "{}",
        cluster.sandbox.read_file("job.sh")
    );
}

#[test]
#[ignore = "needs the test cluster"]
fn size_study_predicts_full_size_runtime() {
    let cluster = Cluster::with_job("#SBATCH -t 10\ncd \"$JOBSIZE_TRIAL_DIR\"\nsleep $((5 + JOBSIZE_SIZE))");
    cluster.run_shell("jobsize study run job.sh --size 5,10,20,40 --yes").assert_exit_code(0);
    let study_report = wait_for_study_report(&cluster, "--predict 160");
    let (mut table, mut has_no_delays) = ("size,seconds\n".to_owned(), true);
    for (point, size) in study_report["points"].as_array().unwrap().iter().zip([5.0, 10.0, 20.0, 40.0]) {
        let seconds = point["seconds"].as_f64().unwrap();
        assert!(point["value"].as_f64() == Some(size) && seconds >= 4.0 + size, "{point}");
        has_no_delays &= seconds <= 6.0 + size;
        table += &format!("{size},{seconds:.6}\n");
    }
    // System load adds seconds to a trial, so the prediction is compared with one computed from the measured times.
    let table_output =
        cluster.write_file("times.csv", &table).run_shell("jobsize study report times.csv --predict 160 --json");
    let [predicted, expected] = [study_report, table_output.assert_exit_code(0).parse_json()]
        .map(|report_json| report_json["predicted"]["seconds"].as_f64().unwrap());
    assert!((predicted / expected - 1.0).abs() < 0.01, "{predicted} from\n{table}");
    assert!(!has_no_delays || (110.0..250.0).contains(&predicted), "{predicted} from\n{table}");
}

#[test]
#[ignore = "needs the test cluster"]
fn node_type_study_recommends_fastest_type() {
    let body = "cd \"$JOBSIZE_TRIAL_DIR\"\nif [[ $SLURMD_NODENAME == cas* ]]; then sleep 10; else sleep 45; fi";
    let cluster = Cluster::with_job(&format!("#SBATCH -p cpu\n#SBATCH -t 10\n{body}"));
    cluster
        .run_shell("jobsize study run job.sh --node-type --yes")
        .assert_exit_code(0)
        .assert_output_contains("6 trials");
    assert_eq!(wait_for_study_report(&cluster, "--write")["recommended"], "48core");
    assert!(cluster.sandbox.read_file("job.sh").contains("--constraint=48core"));
}

#[test]
#[ignore = "needs the test cluster"]
fn isolated_trials_measure_speedup_and_preserve_files() {
    let body = "cd $SLURM_SUBMIT_DIR; cat $SLURM_JOB_NAME.in || exit\n\
        [[ -e checkpoint ]] || sleep $((48 / SLURM_CPUS_PER_TASK))\n\
        touch checkpoint; echo trial >results/out.txt; rm -rf scratch/$SLURM_JOB_ID scratch/old";
    let cluster = Cluster::with_job(&format!("#SBATCH -w cas1 -c 8 --mem=200M -t 10\n{body}"));
    cluster.write_file("results/out.txt", "real").write_file("scratch/old/state", "real");
    cluster.write_file(&format!("{}.in", cluster.get_unique_job_name()), "input");
    let list_checksums =
        "find . -name .jobsize -prune -o -name jobsize-studies -prune -o -type f -exec md5sum {} + | sort";
    let checksums = cluster.run_shell(list_checksums).assert_exit_code(0).stdout;
    cluster.run_shell("jobsize study run job.sh --cpus 1,2,4 --yes --name s --copy-limit 1G").assert_exit_code(0);
    let study_report = wait_for_study_report(&cluster, "");
    for (point, expected) in study_report["points"].as_array().unwrap().iter().zip([48.0, 24.0, 12.0]) {
        // System load can only increase the elapsed time.
        assert!((expected - 1.0..expected + 10.0).contains(&point["seconds"].as_f64().unwrap()), "{study_report}");
    }
    assert!(
        study_report["findings"].as_array().unwrap().iter().any(|finding| finding["rule"] == "shared-node"),
        "{study_report}"
    );
    assert_eq!(cluster.run_shell(list_checksums).stdout, checksums);
    assert_eq!(cluster.run_shell("find jobsize-studies -name job.sh").assert_exit_code(0).stdout, "");
}

#[test]
#[ignore = "needs the test cluster"]
fn cancel_affects_only_study_jobs() {
    let cluster = Cluster::with_job("#SBATCH -t 10\ncd \"$JOBSIZE_TRIAL_DIR\"\nsleep 300");
    let unrelated_job_id = cluster.submit_job("--hold job.sh");
    cluster.run_shell("jobsize study run job.sh --cpus 1,2 --yes").assert_exit_code(0);
    cluster.run_shell("jobsize study cancel").assert_exit_code(0).assert_output_contains("Cancelled 2 jobs");
    for trial in fetch_trials(&cluster) {
        assert!(cluster.wait_for_job(trial["id"].as_str().unwrap())[0].starts_with("CANCELLED"));
    }
    cluster
        .run_shell(&format!("squeue -h -o %T -j {unrelated_job_id}; scancel {unrelated_job_id}"))
        .assert_exit_code(0)
        .assert_output_contains("PENDING");
}
