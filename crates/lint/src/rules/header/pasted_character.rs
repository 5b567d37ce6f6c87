use jobsize_core::Severity;
use jobsize_script::{Edit, Line, Span};

use super::root_cause::{RootCause, filter_errors_by_cause, is_typographic, list_directive_lines};
use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "pasted-character",
    summary: "A typographic dash, quote or space",
    explanation: "Word processors and web pages turn `--` into a dash, curl quotes and put in spaces that \
        do not break. The scheduler knows none of these. `--fix` writes the plain characters.",
    example: Some(("#SBATCH –mem=4G", "#SBATCH --mem=4G")),
    check_script,
};

/// Further characters are replaced in the next fix pass.
const MAX_EDITS_PER_LINE: usize = 20;

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let script = context.script;
    let errors = filter_errors_by_cause(context, RootCause::TypographicCharacter);
    let error_line_offsets: Vec<usize> =
        errors.iter().filter_map(|error| Some(script.get_line_at(error.span.as_ref()?.start).start)).collect();
    let build_diagnostic = |line: Line| {
        let is_rejected = error_line_offsets.contains(&line.start);
        // In a name that the scheduler accepts, a typographic dash or apostrophe may be intentional.
        let is_invalid =
            |c: char| is_typographic(c) && (is_rejected || matches!(c, '\u{201c}' | '\u{201d}') || c.is_whitespace());
        let (index, c) = line.text.char_indices().find(|(_, c)| is_invalid(*c))?;
        let (span, replacement) = get_ascii_replacement(&line, index, c);
        let message = format!("U+{:04X} is a typographic character, where `{replacement}` belongs", u32::from(c));
        let severity = if is_rejected { Severity::Error } else { Severity::Warning };
        let replacements = line
            .text
            .char_indices()
            .filter(|(_, c)| is_invalid(*c))
            .take(MAX_EDITS_PER_LINE)
            .map(|(index, c)| get_ascii_replacement(&line, index, c));
        Some(
            RULE.build_diagnostic(severity, span, message)
                .with_fix(replacements.map(|(span, replacement)| Edit::replace(span, replacement))),
        )
    };
    list_directive_lines(script).filter_map(build_diagnostic).collect()
}

fn get_ascii_replacement(line: &Line, index: usize, c: char) -> (Span, &'static str) {
    let char_span = line.start + index..line.start + index + c.len_utf8();
    let is_dash = |c: char| matches!(c, '-' | '\u{2010}'..='\u{2015}' | '\u{2212}');
    let (before, name) = (line.text[..index].trim_end_matches(is_dash), line.text[index..].trim_start_matches(is_dash));
    match c {
        '\u{200b}' => (char_span, ""),
        '\u{2018}' | '\u{2019}' => (char_span, "'"),
        '\u{201c}' | '\u{201d}' => (char_span, "\""),
        _ if c.is_whitespace() => (char_span, " "),
        _ if !before.ends_with(char::is_whitespace) => (char_span, "-"),
        _ => {
            let is_long_option =
                line.text.starts_with("#SBATCH") && name.bytes().take_while(u8::is_ascii_alphabetic).count() > 1;
            (line.start + before.len()..line.get_span().end - name.len(), if is_long_option { "--" } else { "-" })
        }
    }
}
