//! Warns of options on earlier command lines that would override the advice in a script.

use jobsize_advise::sizing::{Candidate, RunMatch};
use jobsize_advise::work::parse_submit_line;
use jobsize_core::{Finding, Job};

use crate::Application;
use crate::copy::Attempt;

const MAX_INSPECTED_RUN_COUNT: usize = 50;

pub fn check_overrides(app: &Application, runs: &[Candidate]) -> Option<Finding> {
    let own_runs = runs.iter().rev().filter(|run| !matches!(run.run_match, RunMatch::Unrelated | RunMatch::Sibling));
    let mut overrides =
        own_runs.take(MAX_INSPECTED_RUN_COUNT).map(|run| (run.job.get_number(), list_user_overrides(app, &run.job)));
    let (id, options) = overrides.find(|(_, options)| !options.is_empty())?;
    let finding =
        Finding::new_warning("overrides", format!("Job {id} was submitted with overrides: {}.", options.join(" ")));
    Some(
        finding.with_help(
            "Options on the command line beat the script, so leave them out for this advice to take effect.",
        ),
    )
}

/// Returns the sizing options on the command line of `job`, excluding those that jobsize added for advice or retries.
fn list_user_overrides(app: &Application, job: &Job) -> Vec<String> {
    let overrides = parse_submit_line(job).map(|line| line.overrides).unwrap_or_default();
    match (!overrides.is_empty()).then(|| Attempt::load_for_job(app, job).ok()?).flatten() {
        Some(attempt) => attempt.list_user_overrides(job.dialect),
        None => overrides,
    }
}
