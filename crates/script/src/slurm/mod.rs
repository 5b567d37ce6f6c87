//! Parses a script as sbatch does.

pub mod edit;
mod gpus;
mod keywords;
pub mod options;
mod resolve;
mod translate;
pub mod values;

use std::collections::HashSet;

use jobsize_core::Request;

use crate::directive::Header;
use crate::word::WordBuilder;
use crate::{Directive, Line, Origin, ParseErrorKind, Submission, Word, lines};
use options::GRAMMAR;

const MEMORY_OPTIONS: [&str; 3] = ["mem", "mem-per-cpu", "mem-per-gpu"];

/// Slurm's limit on the number of components in a heterogeneous job.
const MAX_PART_COUNT: usize = 128;

pub fn parse_header(text: &str, submission: &Submission) -> (Header, Request) {
    let mut header = Header::default();
    validate_file(text, &mut header);
    scan_directives(text, &mut header);
    parse_environment(&submission.environment, &mut header);
    let words = submission.to_words();
    if let Some(unexpected_word) = parse_command_line(&words, &mut header).first() {
        header.add_error(
            ParseErrorKind::UnexpectedWord,
            unexpected_word,
            format!("`{}` is not an option of sbatch", unexpected_word.text),
        );
    }
    if !header.directives.iter().any(|directive| directive.name == "ignore-pbs") {
        translate::translate_directives(text, &mut header);
    }
    header.directives.sort_by_key(|directive| directive.origin);
    disable_superseded(&mut header.directives);
    let iter_effective = || header.directives.iter().filter(|directive| directive.is_effective);
    header.errors.extend(iter_effective().filter_map(values::validate_value));
    header.warnings.extend(iter_effective().filter_map(keywords::find_keyword_warning));
    mark_overridden(&mut header.directives);
    let request = resolve::resolve_request(&mut header);
    (header, request)
}

/// Adds a directive to every job component for each variable in `environment` that sbatch reads.
fn parse_environment(environment: &[(String, String)], header: &mut Header) {
    for (variable, name) in options::ENVIRONMENT_VARIABLES {
        let Some((_, value)) = environment.iter().find(|(variable_name, _)| variable_name == variable) else {
            continue;
        };
        let value = Some(Word::from_external(value.as_str())).filter(|value| !value.text.is_empty());
        let directive = Directive::new(name, Word::from_external(variable), value, Origin::Environment);
        header
            .directives
            .extend((0..header.part_end_offsets.len()).map(|part_index| Directive { part_index, ..directive.clone() }));
    }
}

/// Parses the options in `words` into `header`, and returns the script path and its arguments.
pub fn parse_command_line<'a>(mut words: &'a [Word], header: &mut Header) -> &'a [Word] {
    for part_index in 0..MAX_PART_COUNT {
        let first_index = header.directives.len();
        words = GRAMMAR.parse_leading_options(words, header);
        header.directives[first_index..].iter_mut().for_each(|directive| directive.part_index = part_index);
        match words {
            [separator, rest @ ..] if separator.text == ":" => words = rest,
            _ => break,
        }
    }
    words
}

fn validate_file(text: &str, header: &mut Header) {
    if text.trim_ascii().is_empty() {
        header.add_error_at(ParseErrorKind::NotAScript, None, "the script is empty");
    } else if text.contains('\0') {
        header.add_error_at(ParseErrorKind::NotAScript, None, "this is not a plain text script: it contains NUL bytes");
    } else if !text.starts_with("#!") {
        let message = "sbatch refuses a script whose first two bytes are not `#!`";
        header.add_error_at(ParseErrorKind::MissingShebang, Some(lines::get_line_at(text, 0).get_span()), message);
    }
    header.check_line_endings(text, "sbatch");
}

fn scan_directives(text: &str, header: &mut Header) {
    let mut parts = vec![Vec::new()];
    header.part_end_offsets = vec![lines::find_shebang_end(text)];
    header.end_offset = text.len();
    for line in lines::split_lines(text) {
        // The byte-order mark is already a parse error; skipping it recovers the intended request.
        let bom_length = if line.start == 0 && line.text.starts_with('\u{feff}') { 3 } else { 0 };
        let line = Line { text: &line.text[bom_length..], start: line.start + bom_length, ..line };
        if !line.is_blank_or_comment() {
            header.end_offset = line.start;
            break;
        }
        let Some(prefix) = ["#SBATCH", "#SLURM"].into_iter().find(|prefix| line.text.starts_with(prefix)) else {
            continue;
        };
        let mut words = split_words(&line, prefix.len(), header);
        if let Some(index) = words.iter().position(|word| is_part_separator(word) || word.text.is_empty()) {
            if index == 0 && is_part_separator(&words[0]) && parts.len() < MAX_PART_COUNT {
                parts.push(Vec::new());
                header.part_end_offsets.push(0);
            }
            words.truncate(index);
        }
        let part_index = parts.len() - 1;
        parts[part_index].extend(words);
        header.part_end_offsets[part_index] = line.next_start;
    }
    for (part_index, words) in parts.iter().enumerate() {
        let first_index = header.directives.len();
        GRAMMAR.parse_all_options(words, Origin::Script, header);
        header.directives[first_index..].iter_mut().for_each(|directive| directive.part_index = part_index);
    }
}

fn is_part_separator(word: &Word) -> bool {
    word.get_raw_span() == word.get_span()
        && ["hetjob", "packjob"].iter().any(|name| word.text.eq_ignore_ascii_case(name))
}

fn split_words(line: &Line, prefix_length: usize, header: &mut Header) -> Vec<Word> {
    let mut words = WordBuilder::default();
    let (mut quote, mut escaped) = (None, false);
    let mut end = line.get_span().end;
    for (offset, c) in line.text.char_indices().skip(prefix_length).map(|(offset, c)| (line.start + offset, c)) {
        let is_literal = std::mem::take(&mut escaped);
        match (quote, c) {
            (None, _) if c.is_ascii_whitespace() => words.end_word(offset),
            _ if is_literal => words.push_char(c, offset),
            (_, '\\') => {
                escaped = true;
                words.begin_word(offset);
            }
            (Some((open_quote, _)), _) if c == open_quote => quote = None,
            (None, '"' | '\'') => {
                quote = Some((c, offset));
                words.begin_word(offset);
            }
            (None, '#') => {
                end = offset;
                break;
            }
            _ => words.push_char(c, offset),
        }
    }
    words.end_word(end);
    if let Some((open_quote, offset)) = quote {
        header.add_error_at(
            ParseErrorKind::UnclosedQuote,
            Some(offset..end),
            format!("this {open_quote} is never closed"),
        );
    }
    words.words.retain(|word| {
        let starts_with_colon = word.text.starts_with(':') && word.get_raw_span() == word.get_span();
        if starts_with_colon {
            header.add_error(ParseErrorKind::UnexpectedWord, word, "sbatch refuses a word that starts with `:`".into());
        }
        !starts_with_colon
    });
    words.words
}

/// Disables the `directives` that sbatch ignores: a hint when a more specific option is set, and an environment
/// variable when a mutually exclusive option is set.
fn disable_superseded(directives: &mut [Directive]) {
    let get_key = |directive: &Directive| (directive.part_index, directive.name.clone());
    let explicit_options: HashSet<_> =
        directives.iter().filter(|d| d.origin != Origin::Environment).map(get_key).collect();
    for directive in directives {
        let superseding_options: &[&str] = match (&*directive.name, directive.origin) {
            ("hint", _) => &["threads-per-core", "ntasks-per-core", "extra-node-info"],
            ("cpus-per-gpu", Origin::Environment) => &["cpus-per-task"],
            (name, Origin::Environment) if MEMORY_OPTIONS.contains(&name) => &MEMORY_OPTIONS,
            _ => &[],
        };
        let is_superseding = |other_name: &&str| {
            directive.name != *other_name && explicit_options.contains(&(directive.part_index, (*other_name).into()))
        };
        directive.is_effective &= !superseding_options.iter().any(is_superseding);
    }
}

/// Marks overridden `directives`, which are sorted by increasing precedence. The last one with each name is effective.
fn mark_overridden(directives: &mut [Directive]) {
    // Each `#PBS -v` appends to the exported variables, whereas `--export` replaces them.
    let are_exports_cumulative =
        directives.iter().rfind(|d| d.name == "export").is_some_and(|d| d.origin == Origin::Translated);
    let mut visited = HashSet::new();
    for directive in directives.iter_mut().rev().filter(|directive| directive.is_effective) {
        let is_first_occurrence = visited.insert((directive.part_index, directive.name.clone()));
        let is_cumulative =
            directive.name == "export" && directive.origin != Origin::Environment && are_exports_cumulative;
        directive.is_effective = is_first_occurrence || is_cumulative || directive.name == "plugin";
        if directive.origin == Origin::Translated && directive.raw_name.text == "ppn" {
            // sbatch converts `ppn` to a task count.
            visited.insert((directive.part_index, "ntasks".into()));
        }
    }
}
