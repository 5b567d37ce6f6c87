//! Updates a directive's comment that restates its value, as in `--mem=8G  # 8 GB`.

use std::sync::LazyLock;

use jobsize_core::{Bytes, Dialect, Seconds};
use regex_lite::Regex;

use crate::{Directive, Edit, Script};

/// A longer comment, or one with these words, says something else about the number.
const MAX_COMMENT_WORD_COUNT: usize = 6;
const OTHER_MEANING_WORDS: [&str; 9] = ["was", "has", "had", "max", "maximum", "least", "default", "e.g.", "not"];
const COUNTED_WORDS: [&str; 7] = ["core", "cpu", "gpu", "node", "proc", "task", "thread"];

static QUANTITY_PATTERN: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\b(\d[\d:.-]*)( ?)([A-Za-z]*)\b").expect("a valid pattern"));

/// Returns the edits of `new` that make its comments follow the values that differ from those in `old`.
pub fn list_comment_edits(old: &Script, new: &Script) -> Vec<Edit> {
    let find_edit = |directive: &Directive| {
        let is_same = |other: &&Directive| {
            other.is_effective && (&other.name, other.part_index) == (&directive.name, directive.part_index)
        };
        let (old_value, new_value) =
            (old.directives.iter().find(is_same)?.get_value_text(), directive.get_value_text());
        let end = directive.span.as_ref().filter(|_| old_value != new_value)?.end;
        let rest = new.text().get(end..new.get_line_at(end).get_span().end)?;
        let (start, comment) = rest.find(" #").or(rest.find("\t#")).map(|offset| (end + offset, &rest[offset..]))?;
        let words = || comment.split([' ', '\t', '#', '(']).filter(|word| !word.is_empty());
        if words().count() > MAX_COMMENT_WORD_COUNT
            || words().any(|word| OTHER_MEANING_WORDS.contains(&&*word.to_lowercase()))
        {
            return None;
        }
        QUANTITY_PATTERN.captures_iter(comment).find_map(|captures| {
            let (_, [number, space, unit]) = captures.extract();
            let (number, unit) = restate(&directive.name, (old_value, new_value), (number, unit), new.dialect)?;
            let range = captures.get(0)?.range();
            Some(Edit::replace(start + range.start..start + range.end, format!("{number}{space}{unit}")))
        })
    };
    new.directives.iter().filter(|directive| directive.is_effective).filter_map(find_edit).collect()
}

/// Returns the new number and unit, if `number` and `unit` state the old value of the option `name`.
fn restate(
    name: &str,
    (old_value, new_value): (&str, &str),
    (number, unit): (&str, &str),
    dialect: Dialect,
) -> Option<(String, String)> {
    if name.contains("mem") {
        let (old_size, new_size) = Bytes::parse(old_value, dialect).zip(Bytes::parse(new_value, dialect))?;
        let exponent = "kmgt".find(unit.chars().next()?.to_ascii_lowercase()).filter(|_| unit.len() <= 3)?;
        let (size, letter) =
            if new_size.0.is_multiple_of(Bytes::GIB.0) { (Bytes::GIB, "G") } else { (Bytes::MIB, "M") };
        let letter = if unit.starts_with(char::is_lowercase) { letter.to_lowercase() } else { letter.to_owned() };
        let is_restated = Bytes(1 << (10 * (exponent + 1))).times(number.parse().ok()?) == old_size;
        return is_restated.then(|| ((new_size.0 / size.0).to_string(), letter + &unit[1..]));
    }
    if !name.ends_with("time") || number == old_value && number.contains(':') {
        let is_count = unit.is_empty() || COUNTED_WORDS.iter().any(|word| unit.to_lowercase().starts_with(word));
        return (number == old_value && (is_count || number.contains(':')))
            .then(|| (new_value.to_owned(), unit.to_owned()));
    }
    let (old_time, new_time) = Seconds::parse(old_value, dialect).zip(Seconds::parse(new_value, dialect))?;
    let units = [("day", Seconds::DAY), ("hour", Seconds::HOUR), ("minute", Seconds::MINUTE)];
    let stem = unit.to_lowercase().trim_end_matches('s').replace("hr", "h");
    let (_, old_unit) = units.iter().find(|(word, _)| !stem.is_empty() && word.starts_with(&stem))?;
    let (word, new_unit) = units.iter().find(|(_, unit)| new_time.0.is_multiple_of(unit.0))?;
    let count = new_time.0 / new_unit.0;
    let word =
        if unit.len() == 1 { word[..1].to_owned() } else { format!("{word}{}", if count == 1 { "" } else { "s" }) };
    (old_unit.times(number.parse().ok()?) == old_time).then(|| (count.to_string(), word))
}
