use jobsize_core::site::{PartPlacement, PlacementError, Resource};

use super::{compute_placement, find_option_span, find_resource_span};
use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "fits-no-node",
    summary: "No node can hold the request",
    explanation: "The job would be refused or would wait for ever. The rule speaks only where the profile or the \
        scheduler lists every node type.",
    example: None,
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let fits = compute_placement(context).map(|placement| placement.parts).unwrap_or_default();
    fits.iter().filter(|fit| fit.is_impossible).take(1).map(|fit| build_diagnostic(context, fit)).collect()
}

fn build_diagnostic(context: &Context, fit: &PartPlacement) -> Diagnostic {
    let span = match fit.find_closest_errors().first().map(|(_, placement_error)| placement_error) {
        Some(PlacementError::Cpus { .. }) => find_resource_span(context.script, Resource::Cpus),
        Some(PlacementError::Memory { .. }) => find_resource_span(context.script, Resource::Memory),
        Some(PlacementError::Nodes { .. }) => find_resource_span(context.script, Resource::Nodes),
        Some(PlacementError::Gpus { .. } | PlacementError::NoSuchGpu(_)) => {
            find_resource_span(context.script, Resource::Gpus)
        }
        Some(PlacementError::OtherQueue) => find_option_span(context.script, &["partition", "queue"]),
        _ => find_option_span(context.script, &["constraint", "select", "nodes"]),
    };
    RULE.build_error(span, format!("the request fits no node: {}", fit.format_failure_reason()))
        .with_help("`jobsize site show` lists the node types.")
}
