//! Validates and parses the values of sbatch options.

use jobsize_core::request::Array;
use jobsize_core::{Bytes, Dialect, Seconds};

use super::{gpus, keywords};
use crate::{Directive, ParseError, ParseErrorKind};

const SIGNALS: &str = "HUP INT QUIT ABRT KILL ALRM TERM CHLD USR1 USR2 URG CONT STOP TSTP TTIN TTOU XCPU \
    ILL TRAP IOT FPE SEGV PIPE STKFLT XFSZ VTALRM PROF WINCH IO POLL PWR SYS BUS";
const MAIL_TYPES: &str = "NONE BEGIN END FAIL REQUEUE ALL INVALID_DEPEND STAGE_OUT TIME_LIMIT TIME_LIMIT_90 \
    TIME_LIMIT_80 TIME_LIMIT_50 ARRAY_TASKS";
const DISTRIBUTIONS: &str = "* block cyclic fcyclic arbitrary hostfile plane pack nopack unknown";

pub fn validate_value(directive: &Directive) -> Option<ParseError> {
    let value = directive.value.as_ref()?;
    let text = value.text.as_str();
    let is_one_of = |words: &str, text: &str| words.split(' ').any(|word| word.eq_ignore_ascii_case(text));
    let mut kind = ParseErrorKind::InvalidValue;
    let (is_valid, expected) = match &*directive.name {
        "mem" | "mem-per-cpu" | "mem-per-gpu" | "tmp" => {
            kind = ParseErrorKind::InvalidSize;
            (Bytes::parse(text, Dialect::Slurm).is_some(), "a whole number with K, M, G or T")
        }
        "time" | "time-min" => {
            kind = ParseErrorKind::InvalidTime;
            (is_unlimited(text) || parse_time(text).is_some(), "minutes, HH:MM:SS or D-HH:MM:SS")
        }
        "cpus-per-task" | "cpus-per-gpu" | "ntasks" | "ntasks-per-node" | "ntasks-per-core" | "ntasks-per-socket"
        | "ntasks-per-gpu" | "threads-per-core" | "cores-per-socket" | "sockets-per-node" | "mincpus" => (
            value.parse_count().is_some_and(|count| (1..=i32::MAX as u32).contains(&count)),
            "a whole number from 1 up",
        ),
        "nodes" => (parse_node_range(text).is_some(), "a count, or a range such as 2-4"),
        "gres" | "gpus" | "gpus-per-node" | "gpus-per-task" | "gpus-per-socket" => {
            let syntax = if directive.name == "gres" { "NAME[:TYPE]:COUNT" } else { "[TYPE:]COUNT" };
            (gpus::is_well_formed(directive), syntax)
        }
        "array" => (parse_array(text).is_some(), "indices such as 0-9, 1,3,5 or 0-99:2%10"),
        "signal" => (parse_signal_lead_time(text).is_some(), "[B:]SIGNAL[@SECONDS]"),
        "mail-type" => {
            (text.split(',').any(|item| is_one_of(MAIL_TYPES, item)), "NONE, BEGIN, END, FAIL, ALL and the like")
        }
        "-m" => (text.to_ascii_lowercase().contains(['a', 'b', 'e', 'n']), "n, or letters out of a, b and e"),
        "hint" => (
            text.split(',').all(|item| is_one_of("compute_bound memory_bound multithread nomultithread", item)),
            "compute_bound, memory_bound, multithread or nomultithread",
        ),
        "exclusive" => {
            (is_one_of("exclusive allocation oversubscribe user mcs topo", text), "no value, or user, mcs or topo")
        }
        "open-mode" => (text.starts_with(['a', 'A', 't', 'T']), "append or truncate"),
        "kill-on-invalid-dep" => (is_one_of("yes no", text), "yes or no"),
        "wait-all-nodes" => (is_one_of("0 1", text), "0 or 1"),
        "distribution" => {
            let is_distribution =
                |item: &str| DISTRIBUTIONS.split(' ').any(|distribution| distribution.starts_with(item));
            let lowercase = text.to_ascii_lowercase();
            let is_valid = lowercase.split([':', ',']).all(|item| item.starts_with("plane=") || is_distribution(item));
            (is_valid, "block, cyclic, plane=N or arbitrary")
        }
        "core-spec" | "thread-spec" => (value.parse_count().is_some(), "a whole number"),
        "begin" | "deadline" => (is_timestamp(text), "a time such as 16:00, now+1hour or 2030-01-20T12:00"),
        "dependency" => {
            (text.split([',', '?']).all(is_dependency), "singleton, or a kind and job ids, as in afterok:123")
        }
        "extra-node-info" => (parse_node_info(text).is_some(), "SOCKETS[:CORES[:THREADS]]"),
        _ => return keywords::validate_keywords(directive),
    };
    (!is_valid).then(|| ParseError::from_invalid_value(kind, &directive.raw_name, value, expected))
}

/// Checks only the prefix of `text`; sbatch validates the rest of Slurm's date grammar.
fn is_timestamp(text: &str) -> bool {
    let words = ["now", "today", "tomorrow", "midnight", "noon", "elevenses", "fika", "teatime", "uts"];
    let lowercase = text.trim().to_ascii_lowercase();
    lowercase.starts_with(|c: char| c.is_ascii_digit() || c == '+')
        || words.iter().any(|word| lowercase.starts_with(word))
}

fn is_dependency(text: &str) -> bool {
    let is_id = |id: &str| id.starts_with(|c: char| c.is_ascii_digit());
    match text.split_once(':') {
        Some((_, ids)) => ids.split(':').all(is_id),
        None => text.is_empty() || is_id(text) || text.eq_ignore_ascii_case("singleton"),
    }
}

fn is_unlimited(text: &str) -> bool {
    text.strip_prefix('-').is_some_and(|number| number.parse::<u32>().is_ok())
        || ["infinite", "unlimited"].iter().any(|word| text.eq_ignore_ascii_case(word))
}

pub fn parse_time(text: &str) -> Option<Seconds> {
    Seconds::parse(text, Dialect::Slurm)
}

/// Parses `text` into the minimum and maximum node count.
pub fn parse_node_range(text: &str) -> Option<(u32, u32)> {
    let parse_count = |text: &str| u32::try_from(gpus::parse_scaled_count(text)?).ok();
    let mut bounds = text.split(',').map(|item| {
        let (range, step) = item.split_once(':').unwrap_or((item, "1"));
        parse_count(step)?;
        let (min, max) = range.split_once('-').unwrap_or((range, range));
        parse_count(if min.is_empty() { "1" } else { min }).zip(parse_count(max)).filter(|(min, max)| min <= max)
    });
    bounds.try_fold((u32::MAX, 0), |range, item| item.map(|(min, max)| (range.0.min(min), range.1.max(max))))
}

/// Parses the socket, core and thread counts of `-B`. A `*` field is `None`.
pub fn parse_node_info(text: &str) -> Option<[Option<u32>; 3]> {
    let mut counts = [None; 3];
    for (count, field) in counts.iter_mut().zip(text.split(':')).filter(|(_, field)| !["", "*"].contains(field)) {
        *count = Some(parse_node_range(field)?.0).filter(|count| *count > 0);
    }
    Some(counts)
}

/// Parses an array specification in Slurm or Torque syntax.
pub fn parse_array(text: &str) -> Option<Array> {
    let (list, concurrency_limit) = text.split_once('%').unwrap_or((text, "0"));
    let mut parsed = Array { spec: text.into(), first: u32::MAX, step: 1, ..Array::default() };
    for item in list.trim_start_matches('[').trim_end_matches([']', ',']).split(',') {
        let (range, step) = item.split_once(':').unwrap_or((item, "1"));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last, step): (u32, u32, u32) = (first.parse().ok()?, last.parse().ok()?, step.parse().ok()?);
        let step_count = last.checked_sub(first)?.checked_div(step)?;
        parsed.step = if parsed.tasks == 0 { step } else { 1 };
        parsed.tasks = parsed.tasks.saturating_add(u64::from(step_count) + 1);
        (parsed.first, parsed.last) = (parsed.first.min(first), parsed.last.max(first + step_count * step));
    }
    Some(Array {
        max_concurrent_tasks: concurrency_limit.parse().ok().filter(|concurrency_limit| *concurrency_limit > 0),
        ..parsed
    })
}

/// Parses a `--signal` value, and returns how long before the time limit the signal is sent.
pub fn parse_signal_lead_time(text: &str) -> Option<Seconds> {
    let text = text.to_ascii_uppercase();
    // The colon after the targets is optional.
    let rest = text.trim_start_matches(['B', 'R']);
    let rest = rest.strip_prefix(':').unwrap_or(rest);
    let (signal, lead_time) = rest.split_once('@').unwrap_or((rest, "60"));
    let is_signal_name = SIGNALS.split(' ').any(|name| name == signal.trim_start_matches("SIG"));
    let is_valid = is_signal_name || signal.parse::<u16>().is_ok_and(|number| number > 0);
    let lead_time: u16 = if lead_time.is_empty() { 0 } else { lead_time.parse().ok()? };
    is_valid.then_some(Seconds(lead_time.into()))
}
