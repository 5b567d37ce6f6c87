//! Colours, line wrapping, and formatting of numbers and findings. Control characters are escaped here.

use anstyle::{Ansi256Color, AnsiColor, Color, Style};
use jobsize_core::text::{escape_control_characters, escape_multiline_text};
use jobsize_core::{Finding, Severity};

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const RED: Style = AnsiColor::Red.on_default();
pub const YELLOW: Style = AnsiColor::Yellow.on_default();
pub const ORANGE: Style = Color::Ansi256(Ansi256Color(208)).on_default();
pub const GREEN: Style = AnsiColor::Green.on_default();
pub const CYAN: Style = AnsiColor::Cyan.on_default();

/// The placeholder for an unknown value.
pub const UNKNOWN_PLACEHOLDER: &str = "-";

/// Longer lines of text are hard to read, regardless of the terminal width.
const MAX_LINE_WIDTH: usize = 100;

/// Returns `text` as one line in `style`, with control characters escaped.
pub fn apply_style(style: Style, text: &str) -> String {
    format!("{style}{}{style:#}", escape_control_characters(text))
}

/// Wraps `text` to newline-terminated lines of at most `width` columns. Paths and options are never split.
pub fn wrap_text(text: &str, width: usize, indent: &str) -> String {
    wrap_with_hanging_indent(text, width, indent, indent)
}

/// Wraps like [`wrap_text`], but starts the first line with `first_indent`, which may be a styled label.
pub fn wrap_with_hanging_indent(text: &str, width: usize, first_indent: &str, subsequent_indent: &str) -> String {
    let options =
        build_wrap_options(width.min(MAX_LINE_WIDTH)).initial_indent(first_indent).subsequent_indent(subsequent_indent);
    textwrap::fill(&escape_multiline_text(text), options) + "\n"
}

pub(crate) fn build_wrap_options<'a>(width: usize) -> textwrap::Options<'a> {
    textwrap::Options::new(width)
        .break_words(false)
        .word_separator(textwrap::WordSeparator::AsciiSpace)
        .word_splitter(textwrap::WordSplitter::NoHyphenation)
        .wrap_algorithm(textwrap::WrapAlgorithm::FirstFit)
}

pub fn get_severity_style(severity: Severity) -> Style {
    match severity {
        Severity::Error => RED,
        Severity::Warning => YELLOW,
        Severity::Note => CYAN,
    }
    .bold()
}

/// Renders the message of `finding`, followed by its help text.
pub fn render_finding(finding: &Finding, width: usize) -> String {
    let label = apply_style(get_severity_style(finding.severity), &format!("{}:", finding.severity.as_str())) + " ";
    let mut text = wrap_with_hanging_indent(&finding.message, width, &label, "  ");
    if let Some(help) = &finding.help {
        text += &wrap_with_hanging_indent(help, width, &format!("  {} ", apply_style(BOLD, "try:")), "  ");
    }
    text
}

/// Renders each of `findings` after an empty line.
pub fn render_findings<'a>(findings: impl IntoIterator<Item = &'a Finding>, width: usize) -> String {
    findings.into_iter().map(|finding| format!("\n{}", render_finding(finding, width))).collect()
}

/// Formats `count` with thousands separators: "1,234,567".
pub fn format_thousands(count: u64) -> String {
    let digits = count.to_string();
    let mut text = String::new();
    for (index, digit) in digits.chars().enumerate() {
        if index > 0 && (digits.len() - index).is_multiple_of(3) {
            text.push(',');
        }
        text.push(digit);
    }
    text
}

/// Formats `value`, such as core-hours, with only its significant decimals: "0.04", "7.5", "1,250".
pub fn format_amount(value: f64) -> String {
    match value {
        ..=0.0 => "0".into(),
        ..0.005 => "<0.01".into(),
        ..0.995 => format!("{value:.2}"),
        ..99.95 => format!("{value:.1}"),
        _ => format_thousands(value.round() as u64),
    }
}

/// Formats `unix_seconds` as local time, to the minute.
pub fn format_date(unix_seconds: i64) -> String {
    let local =
        jiff::Timestamp::from_second(unix_seconds).map(|time| time.to_zoned_datetime(jiff::tz::TimeZone::system()));
    local.map_or_else(|_| UNKNOWN_PLACEHOLDER.into(), |time| time.strftime("%Y-%m-%d %H:%M").to_string())
}

#[cfg(test)]
pub(crate) fn strip_styles(text: &str) -> String {
    let mut fragments = text.split('\x1b');
    let first = fragments.next().unwrap_or_default();
    fragments.fold(first.to_owned(), |plain, fragment| plain + fragment.split_once('m').unwrap().1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finding_wraps_without_splitting_options() {
        let warning =
            Finding::new_warning("x", "job \x1b[2J held four cores").with_help("ask for --cpus-per-task=1 next");
        assert_eq!(
            strip_styles(&render_finding(&warning, 28)),
            "warning: job \\u{1b}[2J held\n  four cores\n  try: ask for\n  --cpus-per-task=1 next\n"
        );
    }

    #[test]
    fn format_amount_keeps_significant_digits() {
        let formatted = [0.0, 0.001, 0.04, 7.46, 99.96, 1_234_567.4].map(format_amount);
        assert_eq!(formatted, ["0", "<0.01", "0.04", "7.5", "100", "1,234,567"]);
    }
}
