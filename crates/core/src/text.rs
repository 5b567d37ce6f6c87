//! Escaping of user-supplied text, and formatting helpers shared by all messages.

use std::borrow::Cow;

/// Ids and names are short, so they are stored inline.
pub type Text = compact_str::CompactString;

/// Escapes the characters in `text` that could move a terminal's cursor, change its colour or reorder its text.
pub fn escape_control_characters(text: &str) -> Cow<'_, str> {
    if !text.chars().any(is_terminal_control) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if is_terminal_control(c) { escaped.extend(c.escape_default()) } else { escaped.push(c) }
    }
    Cow::Owned(escaped)
}

/// Applies [`escape_control_characters`] to `text`, but preserves line breaks and tabs.
pub fn escape_multiline_text(text: &str) -> String {
    let line = |line: &str| line.split('\t').map(escape_control_characters).collect::<Vec<_>>().join("\t");
    text.split('\n').map(line).collect::<Vec<_>>().join("\n")
}

fn is_terminal_control(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Formats `count` with `noun`, pluralized: "1 run", "3 runs".
pub fn format_count(count: impl TryInto<u64>, noun: &str) -> String {
    let count = count.try_into().unwrap_or(u64::MAX);
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Joins up to `max_item_count` of `items`: "a, b, c and 4 more".
pub fn format_list<T: AsRef<str>>(items: impl IntoIterator<Item = T>, max_item_count: usize) -> String {
    let mut items = items.into_iter();
    let displayed_items: Vec<String> =
        items.by_ref().take(max_item_count).map(|item| item.as_ref().to_owned()).collect();
    match items.count() {
        0 => displayed_items.join(", "),
        omitted_count => format!("{} and {omitted_count} more", displayed_items.join(", ")),
    }
}

/// Formats `ids` as in "job 7" or "jobs 7 and 8", so that an ID does not read as a count.
pub fn format_job_ids(ids: impl IntoIterator<Item = impl std::fmt::Display>, max_count: usize) -> String {
    let ids: Vec<String> = ids.into_iter().map(|id| id.to_string()).collect();
    format!("{} {}", if ids.len() == 1 { "job" } else { "jobs" }, format_list(&ids, max_count))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_control_characters_are_escaped() {
        assert_eq!(escape_control_characters("a\x1b[31m\nb\u{202e}"), "a\\u{1b}[31m\\nb\\u{202e}");
        assert_eq!(escape_control_characters("模拟-é"), "模拟-é");
        assert_eq!(escape_multiline_text("a\tb\r\nc"), "a\tb\\r\nc");
    }

    #[test]
    fn long_list_is_truncated() {
        assert_eq!(format_list(["a", "b", "c"], 2), "a, b and 1 more");
        assert_eq!(format_count(1, "run"), "1 run");
    }
}
