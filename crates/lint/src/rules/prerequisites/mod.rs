//! Rules for what a job needs and the cluster lacks. They run only on the cluster.

mod missing_command;
mod missing_directory;
mod missing_input;

use jobsize_script::body::prerequisites::{Prerequisite, PrerequisiteKind};

use crate::{Context, Rule};

pub const RULES: &[Rule] = &[missing_directory::RULE, missing_input::RULE, missing_command::RULE];

/// Returns the missing prerequisites of `kinds`, without those that are, or are inside, an earlier one.
fn find_missing(context: &Context, kinds: &[PrerequisiteKind]) -> Vec<Prerequisite> {
    let Some(home) = context.file_system.get_cluster_home() else { return Vec::new() };
    let mut missing: Vec<Prerequisite> = Vec::new();
    for prerequisite in context.script.list_prerequisites(home) {
        let is_reported = missing.iter().any(|earlier| prerequisite.path.starts_with(&earlier.path));
        if !is_reported
            && missing.len() < crate::MAX_DIAGNOSTICS_PER_RULE
            && context.file_system.is_prerequisite_missing(&prerequisite)
        {
            missing.push(prerequisite);
        }
    }
    missing.retain(|prerequisite| kinds.contains(&prerequisite.kind));
    missing
}
