//! Tests `watch`, `report` and `audit` on real Slurm jobs.

mod support;

use support::{Cluster, MIB, wait_until};

#[test]
#[ignore = "needs the test cluster"]
fn job_appears_in_watch_then_report_and_audit() {
    let cluster = Cluster::new();
    // dd's buffer stays resident while the pipe is unread.
    let allocation_command = "dd if=/dev/zero bs=200M count=1 | until [ -e done ]; do sleep 1; done";
    cluster
        .write_file("job.sh", &format!("#!/bin/bash\n#SBATCH -J watched -c 2 --mem=1G -t 10\n{allocation_command}\n"));
    let id = cluster.submit_job("job.sh");
    let watch_result = || cluster.run_shell(&format!("jobsize watch {id} --json"));
    wait_until("watch reports at least 200 MiB", || {
        let watch_result = watch_result();
        watch_result.exit_code == Some(0)
            && watch_result.parse_json()["jobs"][0]["used"]["mem_bytes"].as_u64() >= Some(200 * MIB)
    });
    let job = &watch_result().parse_json()["jobs"][0];
    assert_eq!((&job["state"], &job["requested"]["mem_bytes"]), (&"running".into(), &(1024 * MIB).into()));
    assert!(job["used"]["mem_bytes"].as_u64() < Some(240 * MIB), "{job}");
    cluster.run_shell("jobsize watch").assert_exit_code(0).assert_output_contains(&id).assert_output_contains("left");

    cluster.write_file("done", "");
    assert_eq!(cluster.wait_for_job(&id), ["COMPLETED"]);
    // For a job this short, accounting can store the end state before the request.
    wait_until("accounting has the request", || {
        cluster.run_shell(&format!("sacct -nXP -o ReqMem -j {id}")).stdout.trim() == "1G"
    });
    cluster
        .run_shell(&format!("jobsize watch {id}"))
        .assert_exit_code(0)
        .assert_output_contains("(watched): completed");
    cluster.run_shell("jobsize report --name watched").assert_exit_code(0).assert_output_contains(&id);
    let audit = cluster.run_shell("jobsize audit --name watched --json").assert_exit_code(0).parse_json();
    assert!(audit["total"]["held"]["core_hours"].as_f64() > Some(0.0), "{audit}");
}
