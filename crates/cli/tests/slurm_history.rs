//! Tests `jobsize history sync` against a real Slurm cluster.

mod support;

use serde_json::Value;
use support::{Cluster, wait_until};

#[test]
#[ignore = "needs the test cluster"]
fn sync_stores_running_job_then_final_state() {
    let cluster = Cluster::new();
    let id = cluster.submit_job("-t 5 --mem 50M --wrap 'until [ -e stop ]; do sleep 1; done'");
    let sync_and_get_states = || -> Vec<Value> {
        cluster.run_shell("jobsize history sync --since 1h").assert_exit_code(0);
        let export = cluster.run_shell("jobsize history export --json").assert_exit_code(0).parse_json();
        export["jobs"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|job| job["id"] == *id)
            .map(|job| job["state"].clone())
            .collect()
    };
    wait_until("the job is stored as running", || sync_and_get_states() == ["running"]);
    cluster.write_file("stop", "").wait_for_job(&id);
    assert_eq!(sync_and_get_states(), ["completed"]);
}
