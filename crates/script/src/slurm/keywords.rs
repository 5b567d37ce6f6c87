//! Validates `--cpu-freq`, `--mem-bind` and `--gres-flags`, which gain keywords with each Slurm release.
//!
//! Invalid syntax or a misspelled keyword is an error. Any other unknown keyword is a warning.

use crate::{Directive, ParseError, ParseErrorKind, Word};

const GRES_FLAGS: &str = "enforce-binding disable-binding one-task-per-sharing multiple-tasks-per-sharing";
const BINDINGS: &str = "local none prefer quiet rank sort nosort verbose help no p q v";
const BINDINGS_WITH_LIST: [&str; 4] = ["map_mem", "mapmem", "mask_mem", "maskmem"];
const FREQUENCY_KEYWORDS: &str =
    "low medium high highm1 conservative ondemand performance powersave schedutil userspace";
/// sbatch matches these keywords by prefix only.
const FREQUENCY_PREFIXES: [&str; 3] = ["lo", "med", "hi"];
const GOVERNOR_PREFIXES: [&str; 6] = ["co", "onde", "perf", "pow", "sche", "user"];

/// The unknown keywords of a value, and the list of valid ones. `Err` describes the expected syntax.
type UnknownKeywordsResult = Result<(Vec<Word>, &'static str), &'static str>;

pub fn validate_keywords(directive: &Directive) -> Option<ParseError> {
    let value = directive.value.as_ref()?;
    let build_error = |word: &Word, expected: &str| {
        ParseError::from_invalid_value(ParseErrorKind::InvalidValue, &directive.raw_name, word, expected)
    };
    match find_unknown_keywords(&directive.name, value)? {
        Err(syntax) => Some(build_error(value, syntax)),
        Ok((words, keywords)) => words.iter().find_map(|word| match word.find_typo_correction(keywords) {
            Some(correction) => Some(build_error(word, &format!("`{correction}`"))),
            None => (!is_plausible_keyword(word))
                .then(|| build_error(word, &format!("a word such as {}", format_examples(keywords)))),
        }),
    }
}

pub fn find_keyword_warning(directive: &Directive) -> Option<ParseError> {
    let value = directive.value.as_ref()?;
    let (words, keywords) = find_unknown_keywords(&directive.name, value)?.ok()?;
    if directive.name == "cpu-freq" && split_frequency_fields(value).iter().flatten().any(has_unit) {
        let message = format!("`--cpu-freq` is in kHz with no unit; Slurm misreads `{}`, or refuses it", value.text);
        return Some(ParseError::from_word(ParseErrorKind::InvalidValue, value, message));
    }
    let word = words.first().filter(|_| validate_keywords(directive).is_none())?;
    let (option, example_keywords) = (&directive.raw_name.text, format_examples(keywords));
    let message =
        format!("up to Slurm 26.05, `{option}` has no `{}`; it takes words such as {example_keywords}", word.text);
    Some(ParseError::from_word(ParseErrorKind::InvalidValue, word, message))
}

fn is_plausible_keyword(word: &Word) -> bool {
    word.text.starts_with(|c: char| c.is_ascii_alphabetic())
}

fn format_examples(keywords: &str) -> String {
    keywords.split(' ').take(2).collect::<Vec<_>>().join(" and ")
}

fn find_unknown_keywords(option: &str, value: &Word) -> Option<UnknownKeywordsResult> {
    match option {
        "cpu-freq" => Some(find_unknown_frequencies(value)),
        "mem-bind" => Some(find_unknown_bindings(value)),
        "gres-flags" => Some(find_unknown_gres_flags(value)),
        _ => None,
    }
}

fn is_listed_keyword(word: &Word, keywords: &str) -> bool {
    keywords.split(' ').any(|name| word.text.eq_ignore_ascii_case(name))
}

fn has_any_prefix(word: &Word, prefixes: &[&str]) -> bool {
    prefixes
        .iter()
        .any(|prefix| word.text.get(..prefix.len()).is_some_and(|word_prefix| word_prefix.eq_ignore_ascii_case(prefix)))
}

fn find_unknown_gres_flags(value: &Word) -> UnknownKeywordsResult {
    let mut flags = value.split(b',');
    let has_flag = |name| flags.iter().any(|flag| is_listed_keyword(flag, name));
    if has_flag("enforce-binding") && has_flag("disable-binding") {
        return Err("only one of enforce-binding and disable-binding");
    }
    flags.retain(|flag| !flag.text.is_empty() && !is_listed_keyword(flag, GRES_FLAGS));
    Ok((flags, GRES_FLAGS))
}

fn find_unknown_bindings(value: &Word) -> UnknownKeywordsResult {
    let (mut unknown_words, mut is_in_list) = (Vec::new(), false);
    for item in value.split(b',').iter().flat_map(|item| item.split(b';')) {
        if has_any_prefix(&item, &BINDINGS_WITH_LIST) {
            item.split_once(&[':', '=']).1.filter(|list| !list.text.is_empty()).ok_or("a list, as in map_mem:0,1")?;
            is_in_list = true;
        } else if !(is_listed_keyword(&item, BINDINGS)
            || is_in_list && item.text.starts_with(|c: char| c.is_ascii_hexdigit()))
        {
            unknown_words.push(item);
        }
    }
    Ok((unknown_words, BINDINGS))
}

/// Splits `value` into the fields of `first[-last][:governor]`.
fn split_frequency_fields(value: &Word) -> [Option<Word>; 3] {
    let (range, governor) = value.split_once(&[':']);
    let (first, last) = range.split_once(&['-']);
    [Some(first), last, governor]
}

/// Returns whether `frequency` has a unit, as in `2.4GHz`. Older releases parse only the leading digits.
fn has_unit(frequency: &Word) -> bool {
    frequency.text.starts_with(|c| matches!(c, '1'..='9')) && frequency.parse_count().is_none()
}

/// Does not check which governors are valid with a range, since that depends on the release and the site.
fn find_unknown_frequencies(value: &Word) -> UnknownKeywordsResult {
    let fields = split_frequency_fields(value);
    let [first, last, governor] = fields.each_ref().map(Option::as_ref);
    let is_governor = |word: &Word| has_any_prefix(word, &GOVERNOR_PREFIXES);
    let is_frequency =
        |word: &Word| has_any_prefix(word, &FREQUENCY_PREFIXES) || word.parse_count() > Some(0) || has_unit(word);
    let parse_kilohertz = |word: &Word| word.parse_count().filter(|count| *count > 0);
    let iter_fields = || fields.iter().flatten();
    if first.is_some_and(is_governor) && governor.is_some()
        || last.is_some_and(is_governor)
        || governor.is_some_and(is_frequency)
        || iter_fields().any(|word| !is_frequency(word) && !is_plausible_keyword(word))
    {
        return Err("kHz, low, medium, high or a governor, or a range such as 1800000-2400000:ondemand");
    }
    if first.and_then(parse_kilohertz).zip(last.and_then(parse_kilohertz)).is_some_and(|(first, last)| first > last) {
        return Err("a range that starts with its lower end");
    }
    Ok((iter_fields().filter(|word| !is_frequency(word) && !is_governor(word)).cloned().collect(), FREQUENCY_KEYWORDS))
}
