//! Validates a script with `sbatch --test-only`, which submits nothing.

use std::path::Path;

use jobsize_core::Text;
use serde::Serialize;

use crate::command::SchedulerCommand;
use crate::submission::is_ambiguous_failure;
use crate::{Error, Result};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "verdict", rename_all = "kebab-case")]
pub enum DryRunResult {
    /// `start` is Slurm's estimate, in Unix seconds.
    Accepted { start: Option<i64>, cpus: Option<u32>, nodes: Option<Text>, partition: Option<Text> },
    #[serde(rename = "refused")]
    Rejected { reason: String },
}

pub fn run_sbatch_test_only(script: &[u8], options: &[String], work_dir: &Path) -> Result<DryRunResult> {
    // `--test-only` goes first, so that an option with a missing value cannot consume it and cause a real submission.
    let command = SchedulerCommand::for_submission("sbatch").arg("--test-only").args(options);
    let (_, command_status) =
        command.env("SLURM_TIME_FORMAT", "%s").current_dir(work_dir).stdin(script).capture_output()?;
    match command_status.check_success() {
        Ok(()) => Ok(parse_acceptance(&command_status.stderr)),
        Err(error) if is_ambiguous_failure(&error) || command_status.stderr.trim().is_empty() => Err(error),
        Err(Error::CommandFailed { stderr, .. }) => {
            let lines = stderr.lines().map(|line| line.trim_start_matches("sbatch: ").trim_start_matches("error: "));
            Ok(DryRunResult::Rejected { reason: lines.collect::<Vec<_>>().join("; ") })
        }
        Err(other) => Err(other),
    }
}

fn parse_acceptance(stderr: &str) -> DryRunResult {
    // Site-specific messages may precede the result line.
    let line = stderr.lines().rfind(|line| line.contains(" to start at ")).unwrap_or_default();
    let get_token_after = |marker: &str| line.split_once(marker)?.1.split_whitespace().next();
    DryRunResult::Accepted {
        start: get_token_after(" to start at ").and_then(|time| time.parse().ok()),
        cpus: get_token_after(" using ").and_then(|count| count.parse().ok()),
        nodes: get_token_after(" on nodes ").map(Text::from),
        partition: get_token_after(" in partition ").map(Text::from),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_and_new_message_formats_parse_identically() {
        let expected = DryRunResult::Accepted {
            start: Some(17),
            cpus: Some(4),
            nodes: Some("n[1-2]".into()),
            partition: Some("cpu".into()),
        };
        for infix in ["", " a", " on cluster c1 a"] {
            let stderr = format!(
                "sbatch: using account x\nsbatch: Job 9 to start at 17{infix} using 4 processors on nodes n[1-2] in partition cpu\n"
            );
            assert_eq!(parse_acceptance(&stderr), expected);
        }
    }
}
