//! Slurm constraint expressions, Torque properties and PBS `key=value` selectors.

use super::hardware::is_wildcard;
use super::{NodeType, Site};

/// Exceeds any real expression. Beyond this depth, the remainder is not evaluated.
const MAX_NESTING_DEPTH: usize = 16;

impl Site {
    /// Returns whether `expression` can select a node of type `node`.
    /// A feature that no listed type has is treated as satisfied, because the feature list may be incomplete.
    pub(super) fn satisfies_constraint(&self, node: &NodeType, expression: &str) -> bool {
        if let Some((key, value)) = expression.split_once('=') {
            let defines_key = |node: &NodeType| {
                node.features.iter().any(|feature| feature.split_once('=').is_some_and(|feature| feature.0 == key))
            };
            // A numeric value may be a minimum, not a label.
            let is_label = !value.starts_with(|c: char| c.is_ascii_digit()) && !value.contains([',', '^']);
            let matches = node.has_feature(expression) || node.has_feature(&format!("{key}=*"));
            return !is_label || is_wildcard(value) || matches || !self.nodes.iter().any(defines_key);
        }
        let is_satisfied = |name: &str| node.has_feature(name) || !self.has_feature(name);
        // With counts, as in `[a*2&b*4]`, each term selects separate nodes.
        if expression.contains('*') {
            return !expression.contains('[') || parse_feature_names(expression).any(is_satisfied);
        }
        evaluate_expression(&mut { expression }, &is_satisfied, 0)
    }

    pub fn has_feature(&self, name: &str) -> bool {
        self.nodes.iter().any(|node| node.has_feature(name))
    }

    /// Returns the Slurm features or Torque properties in `expression` that no listed node type has.
    pub fn find_unknown_features<'a>(&self, expression: &'a str) -> impl Iterator<Item = &'a str> {
        parse_feature_names(expression).filter(|name| !expression.contains('=') && !self.has_feature(name))
    }
}

const DELIMITERS: [char; 8] = ['&', ',', '|', '(', ')', '[', ']', '!'];

fn parse_feature_names(expression: &str) -> impl Iterator<Item = &str> {
    expression
        .split(DELIMITERS)
        .filter_map(|term| term.split('*').next())
        .map(str::trim)
        .filter(|name| !name.is_empty())
}

/// Evaluates the expression in `rest`. In Slurm, `&` and `|` have equal precedence and are left-associative.
fn evaluate_expression(rest: &mut &str, is_satisfied: &dyn Fn(&str) -> bool, depth: usize) -> bool {
    let (mut value, mut is_or, mut negated) = (true, false, false);
    while let Some(next) = rest.chars().next() {
        let length = if DELIMITERS.contains(&next) { 1 } else { rest.find(DELIMITERS).unwrap_or(rest.len()) };
        let (token, remainder) = rest.split_at(length);
        *rest = remainder;
        let term = match next {
            ')' | ']' => break,
            '(' | '[' if depth == MAX_NESTING_DEPTH => return true,
            '(' | '[' => evaluate_expression(rest, is_satisfied, depth + 1),
            '&' | ',' | '|' | '!' => {
                (is_or, negated) = if next == '!' { (is_or, true) } else { (next == '|', false) };
                continue;
            }
            _ => is_satisfied(token.trim()),
        };
        // An unknown feature is treated as satisfied, so a negation cannot be evaluated.
        let term = term || negated;
        value = if is_or { value || term } else { value && term };
    }
    value
}
