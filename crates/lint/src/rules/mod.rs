//! One file for each rule.

mod body;
mod gpu;
mod header;
mod prerequisites;
pub mod site;

use crate::Rule;

pub const RULE_GROUPS: [(&str, &[Rule]); 5] = [
    ("Directives", header::RULES),
    ("Commands", body::RULES),
    ("GPU launchers", gpu::RULES),
    ("Files and programs", prerequisites::RULES),
    ("The site", site::RULES),
];

pub fn list_rules() -> impl Iterator<Item = &'static Rule> {
    RULE_GROUPS.into_iter().flat_map(|(_, rules)| rules)
}

pub(crate) const OTHER_SCHEDULER_RULE: &str = "other-scheduler";
