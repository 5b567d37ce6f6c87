//! Parses a script as qsub does in PBS Professional, OpenPBS or Torque.

mod attributes;
pub mod chunk;
pub mod edit;
mod flags;
mod resolve;
mod values;

use std::collections::HashSet;

pub use flags::get_directive_flag;
use jobsize_core::{Dialect, Request};

use crate::directive::Header;
use crate::word::WordBuilder;
use crate::{Directive, Origin, ParseErrorKind, Span, Submission, Word, lines};
use flags::{Qsub, get_qsub};

pub fn parse_header(text: &str, dialect: Dialect, submission: &Submission) -> (Header, Request) {
    let mut command_line = Header::default();
    let words = submission.to_words();
    if let Some(unexpected_word) = parse_command_line(&words, dialect, &mut command_line).first() {
        command_line.add_error(
            ParseErrorKind::UnexpectedWord,
            unexpected_word,
            format!("`{}` is not an option of qsub", unexpected_word.text),
        );
    }
    let prefix = command_line
        .directives
        .iter()
        .rfind(|directive| directive.name == "-C")
        .map_or("#PBS", Directive::get_value_text);
    let mut header = Header::default();
    header.check_line_endings(text, "qsub");
    scan_directives(text, prefix, dialect, &mut header);
    header.directives.append(&mut command_line.directives);
    header.errors.append(&mut command_line.errors);
    mark_overridden(&mut header.directives, dialect);
    header.errors.extend(values::find_errors(&header.directives, dialect));
    attributes::validate_attributes(dialect, &mut header);
    header.warnings.extend(values::find_warnings(&header.directives, dialect));
    let request = resolve::resolve_request(&header.directives, dialect);
    (header, request)
}

/// Parses the options in `words` into `header`, and returns the script path and its arguments.
pub fn parse_command_line<'a>(words: &'a [Word], dialect: Dialect, header: &mut Header) -> &'a [Word] {
    let positional_args = flags::get_grammar(dialect).parse_leading_options(words, header);
    split_resource_lists(header, dialect);
    positional_args
}

fn scan_directives(text: &str, prefix: &str, dialect: Dialect, header: &mut Header) {
    header.part_end_offsets = vec![lines::find_shebang_end(text)];
    header.end_offset = text.len();
    let mut lines = lines::split_lines(text);
    while let Some(mut line) = lines.next() {
        if prefix.is_empty() || !line.text.trim_ascii_start().starts_with(prefix) {
            if line.is_blank_or_comment() || line.text.starts_with(':') {
                continue;
            }
            header.end_offset = line.start;
            break;
        }
        let start = line.start + line.get_indent_width() + prefix.len();
        while let Some(next) = line.text.ends_with('\\').then(|| lines.next()).flatten() {
            line = next;
        }
        let words = split_words(text, start..line.get_span().end, header);
        let previous_error_count = header.errors.len();
        flags::get_grammar(dialect).parse_all_options(&words, Origin::Script, header);
        if !get_qsub(dialect).is_strict {
            let errors = header.errors.split_off(previous_error_count);
            header.errors.extend(errors.into_iter().filter(|error| error.kind != ParseErrorKind::UnexpectedWord));
        }
        header.part_end_offsets[0] = line.next_start;
    }
    split_resource_lists(header, dialect);
}

fn split_words(text: &str, span: Span, header: &mut Header) -> Vec<Word> {
    let mut words = WordBuilder::default();
    let (mut quote, mut escaped) = (None, false);
    // Lines are joined before word splitting, so a backslash also continues a line inside quotes.
    for (offset, c) in text[span.clone()].char_indices().map(|(offset, c)| (span.start + offset, c)) {
        match (quote, c) {
            _ if is_line_continuation(text, offset) => {}
            _ if std::mem::take(&mut escaped) => words.push_char(c, offset),
            (None, '\\') => escaped = true,
            (None, _) if c.is_ascii_whitespace() => words.end_word(offset),
            (Some((open_quote, _)), _) if c == open_quote => quote = None,
            (None, '"' | '\'') => {
                quote = Some((c, offset));
                words.begin_word(offset);
            }
            _ => words.push_char(c, offset),
        }
    }
    words.end_word(span.end);
    if let Some((open_quote, offset)) = quote {
        header.add_error_at(
            ParseErrorKind::UnclosedQuote,
            Some(offset..span.end),
            format!("this {open_quote} is never closed"),
        );
    }
    words.words
}

/// Returns whether the byte at `offset` in `text` is part of a line terminator or the backslash before one.
fn is_line_continuation(text: &str, offset: usize) -> bool {
    let positional_args = text[offset..].strip_prefix('\\').unwrap_or(&text[offset..]);
    positional_args.starts_with('\n') || positional_args.starts_with("\r\n")
}

/// Splits each `-l` list in `header` into one directive per item.
fn split_resource_lists(header: &mut Header, dialect: Dialect) {
    for directive in std::mem::take(&mut header.directives) {
        let (Some(list), "-l") = (&directive.value, &*directive.name) else {
            header.directives.push(directive);
            continue;
        };
        for item in list.split(b',') {
            let (key, value) = item.trim().split_once(&['=']);
            if !key.text.is_empty() {
                let value = value.filter(|value| !value.text.is_empty());
                let span = Some(list).filter(|list| list.text == item.text).and(directive.span.as_ref());
                let mut resource = Directive::new(key.text.to_ascii_lowercase(), key, value, directive.origin);
                // Extend the span over a closing quote that opened after the key.
                if let (Some(resource_span), Some(directive_span)) = (&mut resource.span, span) {
                    resource_span.end = resource_span.end.max(directive_span.end);
                }
                header.directives.push(resource);
            } else if get_qsub(dialect).is_strict {
                header.add_error(ParseErrorKind::InvalidValue, list, "this `-l` list has an empty item".into());
            }
        }
    }
}

/// Marks overridden `directives`. The command line overrides the script. For a resource in a PBS script the first
/// occurrence is effective; otherwise the last is.
fn mark_overridden(directives: &mut [Directive], dialect: Dialect) {
    let Qsub { first_resource_wins, .. } = get_qsub(dialect);
    let uses_first_occurrence = |d: &Directive| first_resource_wins && d.origin == Origin::Script && d.is_resource();
    let (first_precedence, last_precedence): (Vec<_>, Vec<_>) =
        directives.iter_mut().partition(|directive| uses_first_occurrence(directive));
    let mut visited = HashSet::new();
    for directive in last_precedence.into_iter().rev().chain(first_precedence) {
        let is_cumulative = matches!(&*directive.name, "-W" | "-L");
        directive.is_effective = visited.insert(directive.name.clone()) || is_cumulative;
    }
}
