//! Renders the findings of `check` as text, JSON and GitHub annotations.

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use jobsize_core::text::{escape_control_characters, format_count};
use jobsize_core::{Dialect, Finding, Severity, Site};
use jobsize_lint::{Diagnostic, Rule};
use jobsize_script::{Script, Span};
use serde::Serialize;

use crate::style::{self, BOLD, GREEN, RED, apply_style};

/// A finding with its source position. Lines and columns are 1-based and counted in characters.
#[derive(Serialize)]
pub struct LocatedFinding {
    #[serde(flatten)]
    pub finding: Finding,
    pub line: Option<usize>,
    pub column: Option<usize>,
    /// The exclusive end column, on the same line.
    pub end_column: Option<usize>,
    pub fixable: bool,
    #[serde(skip)]
    excerpt: Option<(String, Span)>,
}

/// Resolves the line and columns of each of `diagnostics`, which must be sorted by position in `script`.
pub fn locate_diagnostics(script: &Script, diagnostics: Vec<Diagnostic>) -> Vec<LocatedFinding> {
    let mut lines = script.lines().zip(1..).peekable();
    let to_located = |Diagnostic { finding, span, fix, .. }: Diagnostic| {
        let location = span.and_then(|span| {
            while lines
                .next_if(|(line, _)| line.next_start <= span.start && line.next_start < script.text().len())
                .is_some()
            {}
            let (line, number) = *lines.peek()?;
            let to_line_offset = |offset: usize| line.text.floor_char_boundary(offset.saturating_sub(line.start));
            Some((number, line.text, to_line_offset(span.start)..to_line_offset(span.end)))
        });
        let to_column = |text: &str, offset: usize| text[..offset].chars().count() + 1;
        LocatedFinding {
            finding,
            line: location.as_ref().map(|(number, ..)| *number),
            column: location.as_ref().map(|(_, text, span)| to_column(text, span.start)),
            end_column: location.as_ref().map(|(_, text, span)| to_column(text, span.end)),
            fixable: !fix.is_empty(),
            excerpt: location.map(|(_, text, span)| build_excerpt(text, span)),
        }
    };
    diagnostics.into_iter().map(to_located).collect()
}

/// Returns `line` with control characters escaped, and `span` mapped into the escaped text.
fn build_excerpt(line: &str, span: Span) -> (String, Span) {
    const MAX_EXCERPT_BYTES: usize = 2000;
    let end = line.floor_char_boundary(span.start + MAX_EXCERPT_BYTES);
    let escape = |text: &str| escape_control_characters(&text.replace('\t', "    ")).into_owned();
    let (prefix, highlighted) = (escape(&line[..span.start]), escape(&line[span.start..span.end.min(end)]));
    let escaped_span = prefix.len()..prefix.len() + highlighted.len();
    ([prefix, highlighted, escape(&line[span.end.min(end)..end])].concat(), escaped_span)
}

/// Renders `located` under its source line, followed by an empty line.
pub fn render_diagnostic(path: &str, located: &LocatedFinding, width: usize) -> String {
    let Finding { rule, severity, message, help } = &located.finding;
    let level = match severity {
        Severity::Error => Level::ERROR,
        Severity::Warning => Level::WARNING,
        Severity::Note => Level::NOTE,
    };
    let wrap_message = |text: &str, label_width: usize| {
        style::wrap_text(text, width.saturating_sub(label_width).max(30), "").trim_end().to_owned()
    };
    let title = level.primary_title(wrap_message(message, severity.as_str().len() + rule.len() + 4)).id(*rule);
    let path = escape_control_characters(path);
    let mut group = match located.excerpt.as_ref().zip(located.line) {
        Some(((text, span), line)) => {
            let annotation = AnnotationKind::Primary.span(span.clone());
            title.element(Snippet::source(text.as_str()).line_start(line).path(&*path).annotation(annotation))
        }
        None => title.element(annotate_snippets::Origin::path(&*path)),
    };
    let advice = [help.as_deref(), located.fixable.then_some("`--fix` mends this.")];
    let advice: Vec<&str> = advice.into_iter().flatten().collect();
    if !advice.is_empty() {
        group = group.element(Level::HELP.message(wrap_message(&advice.join(" "), 12)));
    }
    Renderer::styled().term_width(width).render(&[group]) + "\n\n"
}

/// Formats `located` as a workflow command, which GitHub displays beside the source line.
pub fn format_github_annotation(path: &str, located: &LocatedFinding) -> String {
    let escape_data = |text: &str| escape_control_characters(text).replace('%', "%25");
    let escape_property = |text: &str| escape_data(text).replace(':', "%3A").replace(',', "%2C");
    let Finding { rule, severity, message, help } = &located.finding;
    let level = if *severity == Severity::Note { "notice" } else { severity.as_str() };
    let position = match (located.line, located.column, located.end_column) {
        (Some(line), Some(column), Some(end)) => format!(",line={line},col={column},endColumn={end}"),
        _ => String::new(),
    };
    let help = help.as_deref().map(|help| format!("%0A{}", escape_data(help))).unwrap_or_default();
    format!("::{level} file={}{position},title=jobsize {rule}::{}{help}\n", escape_property(path), escape_data(message))
}

/// Renders a heading with `path`, the `dialect` used to parse the script, and the name of `site`.
pub fn render_heading(path: &str, dialect: Dialect, site: &Site) -> String {
    let scheduler = dialect.syntax().display_name;
    let site_suffix =
        if site.name.is_empty() { String::new() } else { format!(" on {}", escape_control_characters(&site.name)) };
    format!("{}: {scheduler} job{site_suffix}\n", apply_style(BOLD, path))
}

/// The total counts of scripts and findings in one invocation.
#[derive(Default)]
pub struct FindingCounts {
    pub script_count: usize,
    pub error_count: usize,
    pub warning_count: usize,
    pub note_count: usize,
    pub fixable_count: usize,
}

impl FindingCounts {
    pub fn add_findings(&mut self, findings: &[LocatedFinding]) {
        let count_severity = |severity| findings.iter().filter(|located| located.finding.severity == severity).count();
        self.script_count += 1;
        self.error_count += count_severity(Severity::Error);
        self.warning_count += count_severity(Severity::Warning);
        self.note_count += count_severity(Severity::Note);
        self.fixable_count += findings.iter().filter(|located| located.fixable).count();
    }

    pub fn render_summary(&self) -> String {
        let counts = [(self.error_count, "error"), (self.warning_count, "warning"), (self.note_count, "note")];
        let counts: Vec<String> =
            counts.into_iter().filter(|(count, _)| *count > 0).map(|(count, noun)| format_count(count, noun)).collect();
        let scope = if self.script_count == 1 {
            String::new()
        } else {
            format!(" in {}", format_count(self.script_count, "script"))
        };
        if counts.is_empty() {
            return apply_style(GREEN, &format!("No problems found{scope}.")) + "\n";
        }
        let fix_hint = if self.fixable_count > 0 {
            format!(" Run again with --fix to mend {}.", self.fixable_count)
        } else {
            String::new()
        };
        apply_style(if self.error_count > 0 { RED } else { BOLD }, &format!("Found {}{scope}.", counts.join(", ")))
            + &fix_hint
            + "\n"
    }
}

pub fn render_explanation(rule: &Rule, width: usize) -> String {
    let indent_lines = |lines: &str| lines.lines().map(|line| format!("    {line}\n")).collect::<String>();
    let example = rule.example.map(|(invalid, valid)| {
        format!("\nFor example:\n\n{}\nWrite instead:\n\n{}", indent_lines(invalid), indent_lines(valid))
    });
    let suppression_hint =
        format!("To silence it, put `# jobsize: ignore {0}` in the script, or pass `--ignore {0}`.", rule.name);
    format!(
        "{}: {}\n\n{}{}\n{}",
        apply_style(BOLD, rule.name),
        rule.summary,
        rule.explanation.lines().map(|line| style::wrap_text(line, width, "")).collect::<String>(),
        example.unwrap_or_default(),
        style::wrap_text(&suppression_hint, width, "")
    )
}
