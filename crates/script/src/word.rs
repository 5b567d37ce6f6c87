//! An unquoted word, as the scheduler parses it, with the source offset of each byte.

use jobsize_core::Text;

use crate::Span;

#[derive(Clone, Debug)]
pub struct Word {
    pub text: Text,
    location: SourceLocation,
}

#[derive(Clone, Debug)]
enum SourceLocation {
    /// From the command line or an environment variable.
    External,
    /// The text appears verbatim in the script, starting at this offset.
    Contiguous(usize),
    /// Quotes or escapes were removed. Stores the offset of each byte and the span including the quotes.
    Discontiguous(Vec<usize>, Span),
}

impl Word {
    pub(crate) fn from_external(text: impl Into<Text>) -> Self {
        Self { text: text.into(), location: SourceLocation::External }
    }

    /// Creates a word with one entry of `offsets` per byte of `text`. `raw_span` includes the quotes.
    pub(crate) fn from_offsets(text: &str, offsets: &[usize], raw_span: Span) -> Self {
        let is_contiguous = raw_span.len() == text.len();
        let location = if is_contiguous {
            SourceLocation::Contiguous(raw_span.start)
        } else {
            SourceLocation::Discontiguous(offsets.to_vec(), raw_span)
        };
        Self { text: text.into(), location }
    }

    /// Returns the span of the text in the script, excluding quotes, or `None` for an external word.
    pub fn get_span(&self) -> Option<Span> {
        match &self.location {
            SourceLocation::External => None,
            SourceLocation::Contiguous(start) => Some(*start..start + self.text.len()),
            SourceLocation::Discontiguous(offsets, raw_span) => match (offsets.first(), offsets.last()) {
                (Some(first), Some(last)) => Some(*first..last + 1),
                _ => Some(raw_span.end..raw_span.end),
            },
        }
    }

    /// Returns the span including quotes.
    pub(crate) fn get_raw_span(&self) -> Option<Span> {
        match &self.location {
            SourceLocation::Discontiguous(_, raw_span) => Some(raw_span.clone()),
            _ => self.get_span(),
        }
    }

    pub(crate) fn slice(&self, range: Span) -> Self {
        let location = match &self.location {
            SourceLocation::External => SourceLocation::External,
            SourceLocation::Contiguous(start) => SourceLocation::Contiguous(start + range.start),
            SourceLocation::Discontiguous(offsets, raw_span) => {
                let get_offset = |index: usize| offsets.get(index).copied().unwrap_or(raw_span.end);
                let end = if range.is_empty() { get_offset(range.start) } else { get_offset(range.end - 1) + 1 };
                SourceLocation::Discontiguous(offsets[range.clone()].to_vec(), get_offset(range.start)..end)
            }
        };
        Self { text: self.text[range].into(), location }
    }

    pub(crate) fn slice_from(&self, start: usize) -> Self {
        self.slice(start..self.text.len())
    }

    pub(crate) fn trim(&self) -> Self {
        let start = self.text.len() - self.text.trim_ascii_start().len();
        self.slice(start..start + self.text.trim_ascii().len())
    }

    /// Splits at the first occurrence of any of `separators`, which must be ASCII.
    pub(crate) fn split_once(&self, separators: &[char]) -> (Self, Option<Self>) {
        match self.text.find(separators) {
            Some(index) => (self.slice(0..index), Some(self.slice_from(index + 1))),
            None => (self.clone(), None),
        }
    }

    /// Splits at each `separator` outside the quotes that remain in the text.
    pub(crate) fn split(&self, separator: u8) -> Vec<Self> {
        let (mut fields, mut start, mut quote) = (Vec::new(), 0, None);
        for (index, byte) in self.text.bytes().enumerate() {
            match quote {
                Some(open_quote) if byte == open_quote => quote = None,
                None if matches!(byte, b'"' | b'\'') => quote = Some(byte),
                None if byte == separator => fields.push(self.slice(std::mem::replace(&mut start, index + 1)..index)),
                _ => {}
            }
        }
        fields.push(self.slice_from(start));
        fields
    }

    /// Returns the entry of the space-separated `candidates` that the word most likely misspells.
    pub(crate) fn find_typo_correction(&self, candidates: &'static str) -> Option<&'static str> {
        let lowercase = Some(&self.text).filter(|text| text.len() < 64)?.to_ascii_lowercase();
        let compute_edit_distance = |name: &str| strsim::osa_distance(&lowercase, name);
        candidates
            .split(' ')
            .filter(|name| name.len() > 3 && compute_edit_distance(name) <= 1 + name.len() / 10)
            .min_by_key(|name| compute_edit_distance(name))
    }

    /// Parses the text as an unsigned integer with an optional plus sign.
    pub fn parse_count(&self) -> Option<u32> {
        self.text.parse().ok()
    }
}

/// Builds the words of a line, one character at a time.
#[derive(Default)]
pub(crate) struct WordBuilder {
    pub words: Vec<Word>,
    text: String,
    offsets: Vec<usize>,
    start: Option<usize>,
}

impl WordBuilder {
    /// Starts a word at `offset` without adding text, for an opening quote or a backslash.
    pub fn begin_word(&mut self, offset: usize) {
        self.start.get_or_insert(offset);
    }

    pub fn push_char(&mut self, c: char, offset: usize) {
        self.begin_word(offset);
        self.text.push(c);
        self.offsets.extend(offset..offset + c.len_utf8());
    }

    pub fn end_word(&mut self, end: usize) {
        if let Some(start) = self.start.take() {
            self.words.push(Word::from_offsets(&self.text, &self.offsets, start..end));
            self.text.clear();
            self.offsets.clear();
        }
    }
}
