//! Validates the values and combinations that qsub rejects at every site.

use jobsize_core::request::Array;
use jobsize_core::{Bytes, Dialect, Seconds};

use super::chunk::{Chunk, NODES_KEYS, SELECT_KEYS};
use super::flags::get_qsub;
use crate::{Directive, ParseError, ParseErrorKind, Word, slurm};

const MAX_JOB_NAME_LENGTH: usize = 236;

pub fn find_errors(directives: &[Directive], dialect: Dialect) -> Vec<ParseError> {
    let mut errors = Vec::new();
    let effective_directives = directives.iter().filter(|directive| directive.is_effective);
    for (directive, value) in effective_directives.filter_map(|directive| Some((directive, directive.value.as_ref()?)))
    {
        match &*directive.name {
            name @ ("select" | "nodes" | "-L") => {
                errors.extend(
                    Chunk::parse_list(name, value).iter().filter_map(|chunk| validate_chunk(chunk, value, dialect)),
                );
            }
            name => errors.extend(validate_value(name, &directive.raw_name, value, dialect)),
        }
    }
    if get_qsub(dialect).is_strict {
        errors.extend(find_conflicts(directives));
    }
    errors
}

/// Returns the conflicts that Torque's source code rejects. They are only warnings because the Torque `dialect` is
/// often inferred, and sites patch its qsub.
pub fn find_warnings(directives: &[Directive], dialect: Dialect) -> Vec<ParseError> {
    let get_directive =
        |name: &str| directives.iter().find(|directive| directive.is_effective && directive.name == name);
    let pairs = [("nodes", "ncpus"), ("-L", "nodes"), ("-L", "mem"), ("-L", "pmem"), ("-L", "vmem"), ("-L", "pvmem")];
    let build_conflict = |(first, second)| {
        let (first, second) = get_directive(first).zip(get_directive(second)).filter(|_| dialect == Dialect::Torque)?;
        Some(ParseError::from_conflict(
            second,
            format!("Torque's qsub refuses `{}` beside `{}`", second.format_option(), first.format_option()),
        ))
    };
    pairs.into_iter().filter_map(build_conflict).collect()
}

fn validate_value(name: &str, raw_name: &Word, value: &Word, dialect: Dialect) -> Option<ParseError> {
    let (text, is_pbs) = (value.text.as_str(), get_qsub(dialect).is_strict);
    let has_only_chars = |letters: &str| text.chars().all(|c| letters.contains(c));
    let mut kind = ParseErrorKind::InvalidValue;
    let (is_valid, expected) = match name {
        "mem" | "vmem" | "pmem" | "pvmem" | "memory" => {
            kind = ParseErrorKind::InvalidSize;
            (Bytes::parse(text, dialect).is_some(), "a whole number with kb, mb, gb or tb")
        }
        "walltime" | "cput" | "pcput" | "min_walltime" | "max_walltime" => {
            kind = ParseErrorKind::InvalidTime;
            (Seconds::parse(text, dialect).is_some(), "HH:MM:SS")
        }
        "ncpus" | "ngpus" | "mpiprocs" | "ompthreads" | "ppn" | "gpus" => {
            (value.parse_count().is_some(), "a whole number")
        }
        "array" if is_pbs => {
            (parse_array(text, dialect).is_some(), "one range of two or more indices, such as 1-10 or 0-99:2%5")
        }
        "array" => (parse_array(text, dialect).is_some(), "indices such as 1-10 or 1,3,5-9%2"),
        "place" if is_pbs => (is_placement(text), "free, pack, scatter or vscatter, then :excl, :exclhost or :shared"),
        "job-name" if is_pbs => {
            let has_valid_chars = text.bytes().all(|c| c.is_ascii_alphanumeric() || b"_-+.".contains(&c));
            (has_valid_chars && text.len() <= MAX_JOB_NAME_LENGTH, "up to 236 letters, digits and _ - + .")
        }
        "-j" => (matches!(text, "oe" | "eo" | "n"), "oe, eo or n"),
        "-m" if is_pbs => (text == "n" || has_only_chars("abej"), "n, or letters out of a, b, e and j"),
        "-k" if is_pbs => (text == "n" || has_only_chars("oed"), "n, or letters out of o, e and d"),
        "-r" => (matches!(text, "y" | "n"), "y or n"),
        "-p" => {
            (text.parse().is_ok_and(|priority: i32| (-1024..1024).contains(&priority)), "a number from -1024 to 1023")
        }
        "-a" => (has_only_chars("0123456789."), "a time as [[[[CC]YY]MM]DD]hhmm[.SS]"),
        _ => return None,
    };
    (!is_valid).then(|| ParseError::from_invalid_value(kind, raw_name, value, expected))
}

pub fn parse_array(text: &str, dialect: Dialect) -> Option<Array> {
    let range = text.split([':', '%']).next()?.split_once('-');
    let is_single_range = !text.contains([',', '[']) && range.is_some_and(|(first, last)| first != last);
    slurm::values::parse_array(text).filter(|_| is_single_range || get_qsub(dialect).allows_array_list)
}

fn is_placement(text: &str) -> bool {
    let count_matches =
        |words: &[&str]| text.split(':').filter(|item| words.contains(&&*item.to_ascii_lowercase())).count();
    let (arrangement_count, sharing_count) =
        (count_matches(&["free", "pack", "scatter", "vscatter"]), count_matches(&["excl", "exclhost", "shared"]));
    let group_count = text.split(':').filter(|item| item.starts_with("group=")).count();
    arrangement_count <= 1
        && sharing_count <= 1
        && arrangement_count + sharing_count + group_count == text.split(':').count()
}

fn validate_chunk(chunk: &Chunk, list: &Word, dialect: Dialect) -> Option<ParseError> {
    let build_error =
        |word: &Word, message: String| Some(ParseError::from_word(ParseErrorKind::InvalidValue, word, message));
    let is_strict = get_qsub(dialect).is_strict;
    if is_strict && (chunk.source.text.is_empty() || chunk.fields.iter().any(|field| field.key.text.is_empty())) {
        return build_error(list, format!("`{}` has an empty field: remove the extra `:` or `+`", list.text));
    }
    let is_valid_count = |count: &Word| count.parse_count().map_or(chunk.keys == NODES_KEYS, |count| count > 0);
    if let Some(count) = chunk.count.as_ref().filter(|count| !is_valid_count(count)) {
        return build_error(count, format!("a chunk starts with a count from 1 up, not `{}`", count.text));
    }
    let mut visited_keys = std::collections::HashSet::new();
    chunk.fields.iter().find_map(|field| match (&*field.key.text, &field.value) {
        (key @ ("walltime" | "cput" | "place" | "pmem"), _) if is_strict => {
            build_error(&field.key, format!("`{key}` is a job-wide resource: put a comma before it, not a colon"))
        }
        ("ppn", _) if !is_strict && chunk.requests_all_cpus() => None,
        ("ppn", Some(count)) if count.parse_count() == Some(0) => build_error(count, "`ppn` must be at least 1".into()),
        ("ppn", _) if chunk.keys == SELECT_KEYS => build_error(&field.key, "`select` takes `ncpus`, not `ppn`".into()),
        (key @ ("gpus" | "ngpus" | "mem"), _) if is_strict && chunk.keys == NODES_KEYS => build_error(
            &field.key,
            format!("PBS refuses `{key}` inside `nodes`: write `select=N:ncpus=C:mem=M:ngpus=G`"),
        ),
        (key, _) if is_strict && !visited_keys.insert(key) => {
            build_error(&field.key, format!("`{key}` is given twice in one chunk"))
        }
        (key, None) if is_strict && chunk.keys == SELECT_KEYS => {
            build_error(&field.key, format!("`{key}` needs `=` and a value"))
        }
        (key, value) => validate_value(key, &field.key, value.as_ref()?, dialect),
    })
}

fn find_conflicts(directives: &[Directive]) -> Vec<ParseError> {
    let get_directive =
        |name: &str| directives.iter().find(|directive| directive.is_effective && directive.name == name);
    let mut errors = Vec::new();
    if let Some(select_directive) = get_directive("select").or(get_directive("place")) {
        for job_wide_resource in
            ["mem", "vmem", "ncpus", "ngpus", "mpiprocs", "ompthreads", "nodes"].into_iter().filter_map(get_directive)
        {
            let message = format!(
                "qsub refuses `{}` beside `{}`: it belongs inside `select`",
                job_wide_resource.format_option(),
                select_directive.name
            );
            errors.push(ParseError::from_conflict(job_wide_resource, message));
        }
    }
    if let Some(place) = get_directive("place").filter(|_| get_directive("select").is_none() && errors.is_empty()) {
        errors.push(ParseError::from_conflict(place, "`place` needs `select`".into()));
    }
    if let Some(empty_select) = get_directive("select").filter(|select| select.value.is_none()) {
        errors.push(ParseError::from_word(
            ParseErrorKind::MissingValue,
            &empty_select.raw_name,
            "`select` needs a value".into(),
        ));
    }
    if let Some(mail) =
        get_directive("-m").filter(|mail| mail.get_value_text().contains('j') && get_directive("array").is_none())
    {
        errors.push(ParseError::from_conflict(mail, "mail option `j` is only for an array".into()));
    }
    if let Some(no_rerun) =
        get_directive("-r").filter(|rerun| rerun.get_value_text() == "n" && get_directive("array").is_some())
    {
        errors.push(ParseError::from_conflict(no_rerun, "an array must be rerunnable, so qsub refuses `-r n`".into()));
    }
    errors
}
