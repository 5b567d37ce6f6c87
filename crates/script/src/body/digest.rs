//! Hashes a script's workload. Histories store the digest, so the algorithm must never change: 64-bit FNV-1a over each
//! word followed by a space, with a line feed after each non-blank line.

use super::Command;
use crate::program::is_program_name;
use crate::{Span, lines};

pub fn mask_spans(code: &mut [u8], spans: impl IntoIterator<Item = Span>) {
    for span in spans {
        code[span].fill(b' ');
    }
}

/// Returns the span of `jobsize record` in `command`: the words before the wrapped command, or else the entire line.
pub fn find_recorder_span(command: &Command, text: &str) -> Option<Span> {
    if command.is_utility() {
        return None;
    }
    let index =
        command.words.windows(2).position(|pair| pair[0].get_base_name() == "jobsize" && pair[1].text == "record")?;
    if let Some(separator_word) = command.words[index..].iter().find(|word| word.text == "--") {
        return Some(command.words[index].span.start..separator_word.span.end);
    }
    let end = lines::get_line_at(text, command.span.end).get_span().end.max(command.span.end);
    let has_next_command = [";", "&&"].iter().any(|separator| text[command.span.end..end].contains(separator));
    Some(command.span.start..if has_next_command { command.span.end } else { end })
}

/// Programs that print and change nothing, whatever their arguments.
const LOGGING_PROGRAMS: &str = "date df echo free hostname id jobstats ls lscpu nproc numactl printenv printf pwd qstat \
    sacct seff shopt squeue sstat tput type uname uptime which whoami";

/// Returns whether `command` only prints or sets shell options.
fn is_logging(command: &Command) -> bool {
    let arguments = || command.words[1..].iter().map(|word| word.text.as_str());
    match command.words[0].get_base_name() {
        "set" => arguments().all(|word| word.starts_with(['-', '+']) && word != "--" || is_shell_option(word)),
        "printf" => !arguments().any(|word| word == "-v"),
        "numactl" => arguments().all(|word| matches!(word, "-H" | "--hardware" | "-s" | "--show")),
        "env" | "nvidia-smi" => arguments().all(|word| word == "-L"),
        "module" | "conda" | "pip" | "scontrol" => matches!(arguments().next(), Some("list" | "show" | "info")),
        _ if command.words.len() == 2 && arguments().all(|word| word == "--version") => true,
        program => LOGGING_PROGRAMS.split_ascii_whitespace().any(|name| name == program),
    }
}

fn is_shell_option(word: &str) -> bool {
    ["errexit", "errtrace", "nounset", "pipefail", "verbose", "xtrace"].contains(&word)
}

/// Returns the spans of the statements in `uncaptured` that only log or set shell options, with any `;` after them.
pub fn find_logging_spans(commands: &[Command], uncaptured: Vec<(usize, Span)>, text: &str) -> Vec<Span> {
    let only_logs = |(index, span): &(usize, Span)| {
        commands[*index..].iter().take_while(|nested| nested.span.start < span.end).all(is_logging)
    };
    let include_separator = |(_, span): (usize, Span)| {
        let rest = text[span.end..].trim_start_matches([' ', '\t']);
        let has_separator = rest.starts_with(';') && !rest.starts_with(";;");
        span.start..if has_separator { text.len() - rest.len() + 1 } else { span.end }
    };
    uncaptured.into_iter().filter(only_logs).map(include_separator).collect()
}

/// Hashes the name of each workload program in `commands`, and the program file that an interpreter is given.
pub fn compute_program_digest(commands: &[Command]) -> u64 {
    let workload = commands.iter().filter(|command| !command.is_utility() && !is_logging(command));
    let names = workload.flat_map(|command| {
        let files = command.words.iter().map(|word| word.get_base_name()).filter(|name| is_program_name(name));
        [command.get_program()].into_iter().chain(files)
    });
    compute_digest(names.filter(|name| *name != "jobsize").collect::<Vec<_>>().join(" ").as_bytes())
}

pub fn compute_digest(code: &[u8]) -> u64 {
    let hash_byte = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
    let lines = code.split(|byte| *byte == b'\n').filter(|line| !line.trim_ascii().is_empty());
    lines.fold(0xcbf2_9ce4_8422_2325, |hash, line| {
        let words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        hash_byte(words.flat_map(|word| word.iter().chain(b" ")).fold(hash, hash_byte), &b'\n')
    })
}
