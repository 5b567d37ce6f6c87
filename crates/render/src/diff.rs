//! Renders the diff of a script edit.

use anstyle::Style;
use jobsize_core::text::escape_multiline_text;
use similar::{ChangeTag, TextDiff};

use crate::style::{BOLD, CYAN, GREEN, PLAIN, RED};

/// Renders only the lines removed from `old` and added in `new`, prefixed with `-` and `+`.
pub fn render_changed_lines(old: &[u8], new: &[u8]) -> String {
    let (old, new) = (String::from_utf8_lossy(old), String::from_utf8_lossy(new));
    let diff = TextDiff::from_lines(&*old, &*new);
    let changes = diff.iter_all_changes().filter(|change| change.tag() != ChangeTag::Equal);
    changes
        .map(|change| style_diff_line(&format!("{}{}", change.tag(), change.value().trim_end_matches(['\r', '\n']))))
        .collect()
}

/// Renders a unified diff from `old` to `new`, with `path` in the header and context lines around each change.
pub fn render_unified_diff(path: &str, old: &[u8], new: &[u8]) -> String {
    let (old, new) = (String::from_utf8_lossy(old), String::from_utf8_lossy(new));
    let diff = TextDiff::from_lines(&*old, &*new).unified_diff().header(path, path).to_string();
    diff.split_terminator('\n').map(style_diff_line).collect()
}

fn style_diff_line(line: &str) -> String {
    let prefix_styles = [("--- ", BOLD), ("+++ ", BOLD), ("@@", CYAN), ("-", RED), ("+", GREEN)];
    let style: Style =
        prefix_styles.into_iter().find(|(prefix, _)| line.starts_with(prefix)).map_or(PLAIN, |(_, style)| style);
    format!("{style}{}{style:#}\n", escape_multiline_text(line))
}
