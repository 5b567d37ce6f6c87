//! Generates the rule reference from the rule definitions.

use crate::Rule;
use crate::rules::RULE_GROUPS;

const INTRODUCTION: &str = "# Rules

The rules of [`jobsize check`](check.md). `jobsize check --explain RULE` prints one of them. This page is generated
from `crates/lint/src/rules`; to renew it, run `UPDATE_DOCS=1 cargo test -p jobsize-lint`.
";

/// Returns the contents of docs/reference/rules.md.
pub fn render_page() -> String {
    let render_group = |(title, rules): &(&str, &[Rule])| {
        let render_row = |rule: &Rule| format!("| [`{0}`](#{0}) | {1} |\n", rule.name, rule.summary);
        let rows: String = rules.iter().map(render_row).collect();
        let entries: String = rules.iter().map(render_entry).collect();
        format!("\n## {title}\n\n| Rule | Finds |\n|---|---|\n{rows}{entries}")
    };
    INTRODUCTION.to_owned() + &RULE_GROUPS.iter().map(render_group).collect::<String>()
}

fn render_entry(rule: &Rule) -> String {
    let render_example =
        |(invalid, corrected)| format!("\n```sh\n{invalid}\n```\n\nWrite instead:\n\n```sh\n{corrected}\n```\n");
    format!("\n### {}\n\n{}\n{}", rule.name, rule.explanation, rule.example.map(render_example).unwrap_or_default())
}
