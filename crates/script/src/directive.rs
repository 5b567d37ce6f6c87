//! Job directives, and the parse errors for which a scheduler rejects a script.

use jobsize_core::Text;

use crate::{Span, Word};

/// The source of a directive, in sbatch's order of increasing precedence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    Script,
    /// A `#PBS` or `#BSUB` line that sbatch translates.
    Translated,
    Environment,
    CommandLine,
}

#[derive(Clone, Debug)]
pub struct Directive {
    /// Slurm: the long name without dashes. PBS: a `-l` resource in lower case; `job-name`, `queue`, `account`,
    /// `project`, `output`, `error`, `array`, `export` or `chdir`; or any other flag verbatim, such as `-m`.
    pub name: Text,
    /// The name as it appears in the source: `--time`, `-t`, `walltime`, `SBATCH_TIMELIMIT`.
    pub raw_name: Word,
    pub value: Option<Word>,
    /// Covers the name and the value. `None` if the directive is not in the script.
    pub span: Option<Span>,
    pub origin: Origin,
    /// The index of the heterogeneous job component.
    pub part_index: usize,
    /// False if another directive overrides it or the scheduler ignores it.
    pub is_effective: bool,
}

impl Directive {
    pub(crate) fn new(name: impl Into<Text>, raw_name: Word, value: Option<Word>, origin: Origin) -> Self {
        let spans = raw_name.get_raw_span().zip(value.as_ref().unwrap_or(&raw_name).get_raw_span());
        let span = spans.map(|(first, last)| first.start..last.end);
        Self { name: name.into(), raw_name, value, span, origin, part_index: 0, is_effective: true }
    }

    /// Returns the value, or an empty string for a flag.
    pub fn get_value_text(&self) -> &str {
        self.value.as_ref().map_or("", |value| &value.text)
    }

    pub fn get_value_span(&self) -> Option<Span> {
        self.value.as_ref()?.get_span()
    }

    /// Returns whether the directive is an item of a PBS `-l` list.
    pub fn is_resource(&self) -> bool {
        self.origin != Origin::Environment && !self.raw_name.text.starts_with('-')
    }

    /// Formats the name and value for a message.
    pub fn format_option(&self) -> String {
        let separator = if self.raw_name.text.len() == 2 && self.raw_name.text.starts_with('-') { ' ' } else { '=' };
        match &self.value {
            Some(value) => format!("{}{separator}{}", self.raw_name.text, value.text),
            None => self.raw_name.text.to_string(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParseErrorKind {
    /// The script is empty or contains a NUL byte.
    NotAScript,
    MissingShebang,
    CrlfLineEndings,
    UnclosedQuote,
    UnexpectedWord,
    /// A site plugin may still define the option.
    UnknownOption,
    AmbiguousOption,
    MissingValue,
    InvalidSize,
    InvalidTime,
    InvalidValue,
    Conflict,
}

#[derive(Clone, Debug)]
pub struct ParseError {
    pub kind: ParseErrorKind,
    pub span: Option<Span>,
    /// The offending word or value.
    pub word: Text,
    pub message: String,
}

/// Accumulates the results of parsing a script's header.
#[derive(Default)]
pub(crate) struct Header {
    pub directives: Vec<Directive>,
    pub errors: Vec<ParseError>,
    pub warnings: Vec<ParseError>,
    pub end_offset: usize,
    /// For each component, the offset at which to insert a new directive line.
    pub part_end_offsets: Vec<usize>,
}

impl Header {
    pub fn add_error(&mut self, kind: ParseErrorKind, word: &Word, message: String) {
        self.errors.push(ParseError::from_word(kind, word, message));
    }

    pub fn add_error_at(&mut self, kind: ParseErrorKind, span: Option<Span>, message: impl Into<String>) {
        self.errors.push(ParseError { kind, span, word: Text::default(), message: message.into() });
    }

    pub fn check_line_endings(&mut self, text: &str, command: &str) {
        if let Some(offset) = text.find("\r\n") {
            let message = format!("{command} refuses a script with Windows line ends (CR LF)");
            self.add_error_at(
                ParseErrorKind::CrlfLineEndings,
                Some(crate::lines::get_line_at(text, offset).get_span()),
                message,
            );
        }
    }
}

impl ParseError {
    pub(crate) fn from_word(kind: ParseErrorKind, word: &Word, message: String) -> Self {
        Self { kind, span: word.get_span(), word: word.text.clone(), message }
    }

    pub(crate) fn from_invalid_value(kind: ParseErrorKind, name: &Word, value: &Word, expected: &str) -> Self {
        match value.text.as_str() {
            "" => Self {
                span: name.get_span(),
                ..Self::from_word(kind, value, format!("`{}` needs {expected}", name.text))
            },
            text => Self::from_word(kind, value, format!("`{}` takes {expected}, not `{text}`", name.text)),
        }
    }

    pub(crate) fn from_conflict(directive: &Directive, message: String) -> Self {
        Self { kind: ParseErrorKind::Conflict, span: directive.span.clone(), word: directive.name.clone(), message }
    }
}
