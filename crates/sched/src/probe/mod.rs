//! Probes a cluster's nodes, queues and settings through its scheduler.

mod access;
mod dry_run;
pub mod pbs;
pub mod slurm;

use std::time::Duration;

pub use dry_run::{DryRunResult, run_sbatch_test_only};
use jobsize_core::site::{Node, derive_node_types};
use jobsize_core::{Dialect, Site};

use crate::command::SchedulerCommand;
use crate::{Error, Result};

#[derive(Debug, Default)]
pub struct ProbeResult {
    pub site: Site,
    pub nodes: Vec<Node>,
    /// Errors of the commands that failed. A site may deny its users any of the commands.
    pub errors: Vec<Error>,
    queue_access: Vec<access::QueueAccess>,
}

impl ProbeResult {
    fn new(site: Site, nodes: Vec<Node>) -> Self {
        Self { site: Site { nodes: derive_node_types(&nodes), ..site }, nodes, ..Self::default() }
    }

    /// Returns whether a command timed out or could not connect, so that a retry might return more data.
    pub fn has_transient_error(&self) -> bool {
        self.errors.iter().any(|error| matches!(error, Error::Timeout { .. } | Error::ClusterUnreachable { .. }))
    }
}

/// Runs the probe commands concurrently, so the total time is at most about `timeout`. Fails only if no cluster, queue
/// or node was found.
pub fn probe_cluster(dialect: Dialect, timeout: Duration) -> Result<ProbeResult> {
    let survey_pbs = |node_command| {
        let ([server, queues, nodes], errors) = run_commands(pbs::get_probe_commands(node_command), timeout);
        (pbs::parse_outputs(dialect, &pbs::CommandOutputs { server, queues, nodes }), errors)
    };
    let (result, mut errors) = match dialect {
        Dialect::Slurm => {
            let ([config, partitions, nodes, qos, help], errors) = run_commands(slurm::PROBE_COMMANDS, timeout);
            (slurm::parse_outputs(&slurm::CommandOutputs { config, partitions, nodes, qos_table: qos, help }), errors)
        }
        Dialect::Pbs => survey_pbs(&["pbsnodes", "-av"]),
        Dialect::Torque => survey_pbs(&["pbsnodes", "-a"]),
    };
    if result.site.clusters.is_empty() && result.site.queues.is_empty() && result.nodes.is_empty() {
        let empty_result_error =
            || Error::InvalidData("the scheduler's output lists no cluster, queue or node".to_owned());
        return Err(if errors.is_empty() { empty_result_error() } else { errors.swap_remove(0) });
    }
    Ok(ProbeResult { errors, ..result })
}

/// Runs `commands` concurrently. A failed command yields empty output, because a partial node list would be mistaken
/// for a small cluster.
fn run_commands<const N: usize>(commands: [&[&str]; N], timeout: Duration) -> ([String; N], Vec<Error>) {
    let mut errors = Vec::new();
    let outputs = std::thread::scope(|scope| {
        let handles = commands.map(|argv| {
            scope.spawn(move || SchedulerCommand::new(argv[0]).args(&argv[1..]).timeout(timeout).read_stdout())
        });
        handles.map(|handle| {
            let output = handle.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            output.map_err(|error| errors.push(error)).unwrap_or_default()
        })
    });
    (outputs, errors)
}
