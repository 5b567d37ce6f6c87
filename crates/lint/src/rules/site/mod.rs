//! Rules for site policy, and for whether the request fits the site's nodes.

mod array_limit;
mod fits_no_node;
mod forbidden_option;
mod gpu_share;
mod memory_adds_cpus;
mod needs_review;
mod option_value;
mod plain_directive;
mod plain_file;
mod policy_limit;
mod queue_limit;
mod required_option;
mod single_use;
mod unknown_feature;
mod unknown_queue;

use jobsize_core::site::{Placement, Policy, Resource};
use jobsize_script::{Script, Span};

use crate::{Context, Rule};

pub const RULES: &[Rule] = &[
    fits_no_node::RULE,
    queue_limit::RULE,
    array_limit::RULE,
    unknown_queue::RULE,
    unknown_feature::RULE,
    gpu_share::RULE,
    memory_adds_cpus::RULE,
    forbidden_option::RULE,
    required_option::RULE,
    option_value::RULE,
    policy_limit::RULE,
    needs_review::RULE,
    single_use::RULE,
    plain_directive::RULE,
    plain_file::RULE,
];

fn get_policy<'a>(context: &Context<'a>) -> &'a Policy {
    context.site.select_policy(&context.script.request)
}

/// Returns whether the script parsed without errors and targets this site's regular queues.
fn is_checkable_at_site(context: &Context) -> bool {
    let is_same_scheduler_family =
        context.site.dialect.is_none_or(|site_dialect| site_dialect.is_same_family(context.script.dialect));
    let is_other_cluster = context
        .script
        .get_value("clusters")
        .or(context.script.get_value("cluster"))
        .is_some_and(|name| !context.site.is_cluster(name));
    is_same_scheduler_family
        && !is_other_cluster
        && context.script.get_directive("reservation").is_none()
        && !context.is_rejected()
}

fn compute_placement<'a>(context: &Context<'a>) -> Option<Placement<'a>> {
    (!context.site.origins.is_empty() && is_checkable_at_site(context))
        .then(|| context.site.compute_placement(&context.script.request))
}

/// Returns the span of the first option of `names` that appears in `script`.
fn find_option_span(script: &Script, names: &[&str]) -> Option<Span> {
    names.iter().find_map(|name| script.get_directive(name)?.span.clone())
}

/// Returns the span of the directive that most directly sets `resource`.
fn find_resource_span(script: &Script, resource: Resource) -> Option<Span> {
    let names: &[&str] = match resource {
        Resource::Time | Resource::NodeTime => &["time", "walltime"],
        Resource::Memory => &["mem", "mem-per-cpu", "mem-per-gpu", "pmem", "select"],
        Resource::Cpus => &["cpus-per-task", "cpus-per-gpu", "ntasks-per-node", "ntasks", "ncpus", "select", "nodes"],
        Resource::Nodes => &["select", "nodes", "ntasks"],
        Resource::Gpus => &["gpus", "gres", "gpus-per-node", "gpus-per-task", "ngpus", "select", "nodes"],
    };
    find_option_span(script, names)
}

/// Formats the option `name` in the syntax of the script's dialect.
fn format_option_name(script: &Script, name: &str) -> String {
    format!("{}{name}", script.dialect.syntax().resource_prefix)
}

/// Formats the name of the site's policy for a message.
fn format_policy_name(context: &Context) -> String {
    if context.site.name.is_empty() {
        "the site's policy".to_owned()
    } else {
        format!("the policy of {}", context.site.name)
    }
}
