//! Validates a script with `sbatch --test-only`.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use jobsize_core::{Dialect, Finding, Severity};
use jobsize_lint::Diagnostic;
use jobsize_render::style;
use jobsize_sched::probe::{DryRunResult, run_sbatch_test_only};
use jobsize_script::Script;

pub fn run_test_only(script: &Script, name: &str, options: &[String]) -> Result<DryRunResult> {
    ensure!(
        script.dialect == Dialect::Slurm,
        "--test-only needs Slurm, as qsub has no trial run; leave it out for {name}"
    );
    run_sbatch_test_only(script.bytes(), options, Path::new(".")).context("--test-only could not ask Slurm")
}

pub fn to_rejection_diagnostic(result: &DryRunResult) -> Option<Diagnostic> {
    let DryRunResult::Rejected { reason } = result else { return None };
    let finding = Finding::new(Severity::Error, "test-only", format!("Slurm will not run this job: {reason}"));
    Some(Diagnostic { finding, span: None, fix: Vec::new(), is_optional: false })
}

pub fn format_start_estimate(result: &DryRunResult) -> Option<String> {
    match result {
        DryRunResult::Accepted { start: Some(start), nodes: Some(nodes), partition: Some(partition), .. } => {
            Some(format!(
                "Slurm takes it, and expects to start it by {} on {nodes} in {partition}.",
                style::format_date(*start)
            ))
        }
        DryRunResult::Accepted { .. } => Some("Slurm takes it.".to_owned()),
        DryRunResult::Rejected { .. } => None,
    }
}
