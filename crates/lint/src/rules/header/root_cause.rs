//! Assigns each parse error to the rule for its root cause, since one typo can produce several misleading errors.

use jobsize_core::Dialect;
use jobsize_script::{Line, ParseError, ParseErrorKind, Script, Span, sbatch_options};

use crate::{Context, Diagnostic, Rule};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RootCause {
    ByteOrderMark,
    TypographicCharacter,
    TrailingComment,
    SingleDash,
    MisplacedEquals,
    Placeholder,
    Variable,
    Direct(ParseErrorKind),
}

fn classify_error(script: &Script, error: &ParseError) -> RootCause {
    let direct_cause = RootCause::Direct(error.kind);
    let Some(span) = &error.span else { return direct_cause };
    let line = script.get_line_at(span.start);
    let options = strip_comment(&line);
    match error.kind {
        ParseErrorKind::MissingShebang if line.text.starts_with('\u{feff}') => RootCause::ByteOrderMark,
        ParseErrorKind::MissingShebang | ParseErrorKind::CrlfLineEndings | ParseErrorKind::Conflict => direct_cause,
        _ if !script.dialect.syntax().allows_trailing_comment && span.start >= options.get_span().end => {
            RootCause::TrailingComment
        }
        _ if options.text.contains(is_typographic) => RootCause::TypographicCharacter,
        _ if script.dialect == Dialect::Slurm && find_single_dash_option(&options).is_some() => RootCause::SingleDash,
        _ if find_misplaced_equals(&options, script.dialect).is_some() => RootCause::MisplacedEquals,
        ParseErrorKind::UnknownOption | ParseErrorKind::AmbiguousOption => direct_cause,
        _ if find_placeholder(&options).is_some() => RootCause::Placeholder,
        _ if error.word.contains(['$', '`']) => RootCause::Variable,
        _ => direct_cause,
    }
}

/// Whether `next` follows `previous` on one line, and is equal in all that [`classify_error`] reads.
fn has_same_cause(script: &Script, previous: &ParseError, next: &ParseError) -> bool {
    let has_variable = |error: &ParseError| error.word.contains(['$', '`']);
    let spans = previous.span.as_ref().zip(next.span.as_ref());
    let separator_span = spans.and_then(|(previous, next)| script.text().get(previous.start..=next.start));
    previous.kind == next.kind
        && has_variable(previous) == has_variable(next)
        && separator_span.is_some_and(|separator_span| !separator_span.contains(['\n', '#']))
}

/// Returns the parse errors whose root cause is `cause`, at most one per line.
pub fn filter_errors_by_cause<'a>(context: &Context<'a>, cause: RootCause) -> Vec<&'a ParseError> {
    let mut errors: Vec<_> = context.list_parse_errors().collect();
    // Finding a cause reads the whole line, and one long line can have a thousand errors.
    errors.dedup_by(|next, previous| has_same_cause(context.script, previous, next));
    errors.retain(|error| classify_error(context.script, error) == cause);
    errors.dedup_by_key(|error| {
        error.span.as_ref().map(|span| context.script.get_line_at(span.start).start).ok_or(&error.message)
    });
    errors
}

/// Reports the parse errors and warnings of `kind` with the parser's message. `annotate` can extend each error.
pub fn report_errors_of_kind(
    rule: &Rule,
    context: &Context,
    kind: ParseErrorKind,
    annotate: impl Fn(&ParseError, Diagnostic) -> Diagnostic,
) -> Vec<Diagnostic> {
    let build_diagnostic = |error: &ParseError| annotate(error, rule.build_error(error.span.clone(), &error.message));
    let parse_warnings = context.script.warnings.iter().filter(|warning| warning.kind == kind);
    let warnings = parse_warnings.map(|warning| rule.build_warning(warning.span.clone(), &warning.message));
    filter_errors_by_cause(context, RootCause::Direct(kind)).into_iter().map(build_diagnostic).chain(warnings).collect()
}

/// Returns the directive lines that the scheduler parses in `script`, without trailing comments.
pub fn list_directive_lines(script: &Script) -> impl Iterator<Item = Line<'_>> {
    let is_directive = |line: &Line| match script.dialect {
        Dialect::Slurm => line.text.starts_with("#SBATCH") || line.text.starts_with("#PBS"),
        Dialect::Pbs | Dialect::Torque => line.text.trim_ascii_start().starts_with("#PBS"),
    };
    script
        .lines()
        .take_while(|line| line.start < script.header_end())
        .filter(is_directive)
        .map(|line| strip_comment(&line))
}

fn strip_comment<'a>(line: &Line<'a>) -> Line<'a> {
    Line { text: &line.text[..find_comment_start(line).unwrap_or(line.text.len())], ..*line }
}

/// Returns the index in `line` of the first unquoted word that starts with `#`.
pub fn find_comment_start(line: &Line) -> Option<usize> {
    let (bytes, mut quote) = (line.text.as_bytes(), None);
    (line.get_indent_width() + 1..bytes.len()).find(|&index| {
        match (quote, bytes[index]) {
            (None, open @ (b'"' | b'\'')) => quote = Some(open),
            (Some(open), close) if open == close => quote = None,
            _ => {}
        }
        quote.is_none() && bytes[index] == b'#' && bytes[index - 1].is_ascii_whitespace()
    })
}

pub fn is_typographic(c: char) -> bool {
    matches!(c, '\u{2010}'..='\u{2015}' | '\u{2212}' | '\u{2018}' | '\u{2019}' | '\u{201c}' | '\u{201d}' | '\u{200b}')
        || c.is_whitespace() && !c.is_ascii()
}

/// Splits `line` on spaces and tabs only, and returns the words after the directive prefix.
fn split_option_words<'a>(line: &Line<'a>) -> impl Iterator<Item = (Span, &'a str)> + use<'a> {
    let spanned_words = line.text.split([' ', '\t']).scan(line.start, |next_offset, word| {
        let start = std::mem::replace(next_offset, *next_offset + word.len() + 1);
        Some((start..start + word.len(), word))
    });
    spanned_words.filter(|(_, word)| !word.is_empty()).skip(1).take_while(|(_, word)| !word.contains(['"', '\'']))
}

/// Returns the span of a long sbatch option with a single dash in `line`, such as `-mem=4G`.
pub fn find_single_dash_option(line: &Line) -> Option<Span> {
    split_option_words(line).filter(|_| line.text.starts_with("#SBATCH")).find_map(|(span, word)| {
        let name = word.strip_prefix('-')?.split('=').next()?;
        sbatch_options().any(|option_name| option_name == name).then_some(span.start..span.start + 1 + name.len())
    })
}

/// Returns the span and replacement of an `=` in `line` that has adjacent whitespace or follows a short option.
pub fn find_misplaced_equals(line: &Line, dialect: Dialect) -> Option<(Span, &'static str)> {
    let option_words: Vec<_> = split_option_words(line).collect();
    option_words.iter().enumerate().find_map(|(index, (span, word))| {
        let is_short = |word: &str| word.len() == 2 && word.starts_with('-');
        let (name, value) = word.split_once('=')?;
        let previous = index.checked_sub(1).map(|index| &option_words[index]).filter(|_| name.is_empty());
        let following =
            option_words.get(index + 1).filter(|(_, next_word)| value.is_empty() && !next_word.starts_with('-'));
        let name = previous.map_or(name, |(_, name)| name);
        let equals_offset = span.end - value.len() - 1;
        let separator_span = previous.map_or(equals_offset, |(span, _)| span.end)
            ..following.map_or(equals_offset + 1, |(span, _)| span.start);
        let is_name = !name.is_empty() && (dialect.syntax().resource_prefix.is_empty() || name.starts_with('-'));
        (is_name && (is_short(name) || separator_span.len() > 1))
            .then_some((separator_span, if is_short(name) { " " } else { "=" }))
    })
}

/// Returns the span of an unreplaced template placeholder in `line`.
pub fn find_placeholder(line: &Line) -> Option<Span> {
    let text = line.text;
    let bracketed_span = [("{{", "}}"), ("<", ">"), ("[", "]"), ("{", "}")].into_iter().find_map(|(open, close)| {
        let start = text.find(open)?;
        let inner = text[start + open.len()..].split_once(close)?.0;
        // Brackets also delimit host ranges and feature lists, and braces delimit variable names.
        let is_syntax = match open {
            "[" => !inner.contains(char::is_alphabetic) || inner.contains(['|', '&', '*']),
            _ => text[..start].ends_with('$') || inner.is_empty(),
        };
        (!is_syntax).then_some(start..start + open.len() + inner.len() + close.len())
    });
    let span = bracketed_span.or_else(|| {
        let lowercase = text.to_ascii_lowercase();
        let markers = ["xxx", "your_", "your-", "your.", "youremail", "yourproject", "changeme", "change_me"];
        let index = markers.into_iter().find_map(|marker| lowercase.find(marker))?;
        let is_delimiter = |c: char| c.is_ascii_whitespace() || matches!(c, '=' | '/' | ',' | ':');
        Some(
            text[..index].rfind(is_delimiter).map_or(0, |delimiter_index| delimiter_index + 1)
                ..text[index..].find(is_delimiter).map_or(text.len(), |end| index + end),
        )
    })?;
    Some(line.start + span.start..line.start + span.end)
}
