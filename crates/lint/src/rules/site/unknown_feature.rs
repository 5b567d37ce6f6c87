use std::collections::BTreeSet;

use jobsize_core::Dialect;
use jobsize_core::text::format_list;

use super::{find_option_span, is_checkable_at_site};
use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "unknown-feature",
    summary: "No known node has this feature",
    explanation: "Slurm refuses a constraint that names a feature which no node has, and Torque leaves the job waiting. A \
        profile may list only some features, so this is a warning.",
    example: None,
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let site = context.site;
    let has_named_features = match context.script.dialect {
        Dialect::Slurm | Dialect::Torque => true,
        Dialect::Pbs => false,
    };
    if site.nodes.is_empty() || site.unlisted_nodes || !has_named_features || !is_checkable_at_site(context) {
        return Vec::new();
    }
    let requested_features = context.script.request.parts.iter().flat_map(|part| &part.features);
    let is_gpu = |name: &&str| site.scheduler.gpu_properties.iter().any(|property| property == *name);
    let build_diagnostic = |name: &str| {
        let known_features: BTreeSet<_> = site.nodes.iter().flat_map(|node| &node.features).collect();
        let help = if known_features.is_empty() {
            "Remove it.".to_owned()
        } else {
            format!("The known features are {}.", format_list(known_features, 8))
        };
        let span = find_option_span(context.script, &["constraint", "nodes"]);
        RULE.build_warning(span, format!("no node that jobsize knows here has the feature `{name}`")).with_help(help)
    };
    requested_features
        .flat_map(|expression| site.find_unknown_features(expression))
        .filter(|name| !is_gpu(name))
        .take(1)
        .map(build_diagnostic)
        .collect()
}
