//! Parses words into options with getopt semantics, which sbatch and qsub both use.

use crate::directive::Header;
use crate::{Directive, Origin, ParseErrorKind, Word};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arity {
    NoValue,
    Required,
    /// The value must be attached to the option.
    Optional,
}

pub type OptionSpec = (&'static str, Arity);

pub struct Grammar {
    pub command: &'static str,
    pub find_short_option: fn(char) -> Option<OptionSpec>,
    /// Returns every long option that a name may abbreviate.
    pub find_long_options: fn(&str) -> Vec<OptionSpec>,
}

type WordIter<'a> = std::iter::Peekable<std::slice::Iter<'a, Word>>;

impl Grammar {
    /// Parses `words` as a script's options. Any non-option word is a parse error.
    pub fn parse_all_options(&self, words: &[Word], origin: Origin, header: &mut Header) {
        let mut remaining_words = words.iter().peekable();
        let mut is_past_options = false;
        while let Some(word) = remaining_words.next() {
            if word.text == "--" && !is_past_options {
                is_past_options = true;
            } else if is_past_options || !is_option(word) {
                let message = format!("{} refuses `{}`, which is not an option or a value", self.command, word.text);
                header.add_error(ParseErrorKind::UnexpectedWord, word, message);
            } else if !self.parse_option(word, &mut remaining_words, origin, header) && !word.text.contains('=') {
                // The word after an unknown option is most likely its value.
                let value = remaining_words.next_if(|next| !is_option(next));
                if let (Some(value), Some(unknown_directive)) = (value, header.directives.pop()) {
                    let unknown_directive =
                        Directive::new(unknown_directive.name, unknown_directive.raw_name, Some(value.clone()), origin);
                    header.directives.push(unknown_directive);
                }
            }
        }
    }

    /// Parses `words` up to the first non-option word, and returns the remaining words.
    pub fn parse_leading_options<'a>(&self, words: &'a [Word], header: &mut Header) -> &'a [Word] {
        let mut remaining_words = words.iter().peekable();
        while let Some(word) = remaining_words.next_if(|word| is_option(word)).filter(|word| word.text != "--") {
            self.parse_option(word, &mut remaining_words, Origin::CommandLine, header);
        }
        &words[words.len() - remaining_words.len()..]
    }

    /// Adds at least one directive to `header`, and returns whether the option in `word` is recognized.
    fn parse_option(&self, word: &Word, remaining_words: &mut WordIter, origin: Origin, header: &mut Header) -> bool {
        if word.text.starts_with("--") {
            let (raw_name, attached_value) = word.split_once(&['=']);
            return match (self.find_long_options)(&raw_name.text[2..])[..] {
                [spec] => self.accept_option(spec, word, raw_name, attached_value, remaining_words, origin, header),
                ref candidates => self.reject_option(raw_name, attached_value, candidates, origin, header),
            };
        }
        for (index, letter) in word.text.char_indices().skip(1) {
            let end = index + letter.len_utf8();
            let raw_name = if index == 1 { word.slice(0..end) } else { Word::from_external(format!("-{letter}")) };
            match (self.find_short_option)(letter) {
                Some(spec @ (_, Arity::NoValue)) => {
                    self.accept_option(spec, word, raw_name, None, remaining_words, origin, header)
                }
                Some(spec) => {
                    let attached_value = (end < word.text.len()).then(|| word.slice_from(end));
                    return self.accept_option(spec, word, raw_name, attached_value, remaining_words, origin, header);
                }
                None => {
                    let (raw_name, attached_value) = word.split_once(&['=']);
                    return self.reject_option(raw_name, attached_value, &[], origin, header);
                }
            };
        }
        true
    }

    #[expect(clippy::too_many_arguments, reason = "the components of one option")]
    fn accept_option(
        &self,
        (name, arity): OptionSpec,
        word: &Word,
        raw_name: Word,
        attached_value: Option<Word>,
        remaining_words: &mut WordIter,
        origin: Origin,
        header: &mut Header,
    ) -> bool {
        let separate_value =
            if arity == Arity::Required && attached_value.is_none() { remaining_words.next() } else { None };
        let value = attached_value.or_else(|| separate_value.cloned());
        match (arity, &value) {
            (Arity::Required, None) => {
                header.add_error(ParseErrorKind::MissingValue, word, format!("`{}` needs a value", raw_name.text));
            }
            (Arity::NoValue, Some(value)) => {
                header.add_error(ParseErrorKind::InvalidValue, value, format!("`{}` takes no value", raw_name.text));
            }
            _ => {}
        }
        let span = word
            .get_raw_span()
            .zip(separate_value.unwrap_or(word).get_raw_span())
            .map(|(first, last)| first.start..last.end);
        header.directives.push(Directive { span, ..Directive::new(name, raw_name, value, origin) });
        true
    }

    fn reject_option(
        &self,
        raw_name: Word,
        value: Option<Word>,
        candidates: &[OptionSpec],
        origin: Origin,
        header: &mut Header,
    ) -> bool {
        if candidates.is_empty() {
            let message = format!("{} has no option `{}`", self.command, raw_name.text);
            header.add_error(ParseErrorKind::UnknownOption, &raw_name, message);
        } else {
            let names = jobsize_core::text::format_list(candidates.iter().map(|(name, _)| format!("--{name}")), 6);
            let message = format!("`{}` is short for several options: {names}", raw_name.text);
            header.add_error(ParseErrorKind::AmbiguousOption, &raw_name, message);
        }
        // A rejected name must never match a valid one, such as `-mem` for `mem`.
        let long_name = raw_name.text.strip_prefix("--").filter(|_| self.command == "sbatch");
        header.directives.push(Directive::new(long_name.unwrap_or(&raw_name.text), raw_name.clone(), value, origin));
        false
    }
}

fn is_option(word: &Word) -> bool {
    word.text.len() > 1 && word.text.starts_with('-')
}
