//! Describes a script's commands so that the recorder can tell which one started a process.

use jobsize_core::commands::{self, CommandPattern, strip_delimiters};

use super::digest::find_recorder_span;
use super::launch::get_launcher_options;
use super::{ADDED_LINE_MARKER, Arg, Command};
use crate::Script;

/// The characters that begin an expansion, and those that can end one.
const EXPANSION_STARTS: &str = "$`*?[{~\\(<";
const EXPANSION_ENDS: &str = "$`*?]}~\\)";

impl Script {
    /// Returns a pattern for each command of the body, in the same order.
    pub fn list_command_patterns(&self) -> Vec<CommandPattern> {
        let (body, text) = (self.get_body(), self.text());
        let own_lines = self.lines().filter(|line| !line.text.ends_with(ADDED_LINE_MARKER));
        let line_starts: Vec<usize> = own_lines.map(|line| line.start).collect();
        let mut next_index = 0..;
        let to_pattern = |(command, read_offset): (&Command, usize)| {
            let words = command.get_wrapped_invocation();
            let is_recorder = find_recorder_span(command, text).is_some() && words[0].get_base_name() == "jobsize";
            let is_logging = body.is_logging_at(command.span.start);
            let is_added = self.get_line_at(command.span.start).text.ends_with(ADDED_LINE_MARKER);
            let is_literal = !text[words[0].span.clone()].rsplit('/').next().unwrap_or_default().contains(['$', '`']);
            CommandPattern {
                line: line_starts.partition_point(|&start| start <= command.span.start) as u32,
                index: if is_recorder || is_logging || is_added { None } else { next_index.next() },
                program: is_literal.then(|| words[0].get_base_name().into()),
                fragments: list_literal_fragments(text, &words[1..], is_literal),
                read_offset,
                may_run_later: command.is_background || command.is_deferred,
                has_launcher: command.words.iter().any(|word| commands::is_launcher(word.get_base_name())),
                needs_name_match: is_recorder
                    || command.is_deferred
                    || command.is_utility() && !matches!(command.get_program(), "source" | "."),
            }
        };
        body.commands.iter().zip(self.list_read_offsets()).map(to_pattern).collect()
    }

    /// Returns how far bash has read when it runs each command: past the first line end that is outside a statement.
    fn list_read_offsets(&self) -> Vec<usize> {
        let (text, commands) = (self.text(), &self.get_body().commands);
        let (mut offsets, mut next) = (vec![0; commands.len()], (usize::MAX, 0));
        for (offset, command) in offsets.iter_mut().zip(commands).rev() {
            let last_byte = text.floor_char_boundary(command.statement.end.saturating_sub(1));
            let line_end = text[last_byte..].find('\n').map_or(text.len(), |length| last_byte + length + 1);
            *offset = if next.0 < line_end { next.1 } else { line_end };
            next = (command.statement.start, *offset);
        }
        offsets
    }
}

impl Command {
    /// Returns the program and its arguments, inside any launchers and wrappers. Never empty.
    pub fn get_wrapped_invocation(&self) -> &[Arg] {
        let mut words = &self.words[..];
        while commands::is_wrapper(words[0].get_base_name()) {
            let rest = &words[1..];
            let option_count = match words[0].get_base_name() {
                "jobsize" => rest.iter().position(|word| word.text == "--").map_or(rest.len(), |index| index + 1),
                name if commands::is_launcher(name) => get_launcher_options(rest).len(),
                // The image follows the subcommand and its options.
                "apptainer" | "singularity" => {
                    rest.iter().position(|word| word.text.ends_with(".sif")).map_or(rest.len(), |index| index + 1)
                }
                _ => {
                    let is_option = |word: &&Arg| {
                        word.text.starts_with(|c: char| c == '-' || c.is_ascii_digit()) || word.text.contains('=')
                    };
                    rest.iter().take_while(is_option).count()
                }
            };
            if option_count >= rest.len() {
                break;
            }
            words = &rest[option_count..];
        }
        words
    }
}

/// Splits the source of `arguments` at each expansion. Without `has_literal_start`, any text may come first.
fn list_literal_fragments(text: &str, arguments: &[Arg], has_literal_start: bool) -> Vec<String> {
    let (mut fragments, mut current) = (Vec::from_iter((!has_literal_start).then(String::new)), String::new());
    for source in arguments.iter().map(|word| &text[word.span.clone()]) {
        let Some(start) = source.find(|c| EXPANSION_STARTS.contains(c)) else {
            current += &strip_delimiters(source);
            continue;
        };
        fragments.push(current + &strip_delimiters(&source[..start]));
        // A variable's name ends at the first `/` or `.`, if not sooner.
        let tail = source.rfind(|c| EXPANSION_ENDS.contains(c)).map_or("", |end| &source[end..]);
        current = strip_delimiters(tail.find(['/', '.']).map_or("", |offset| &tail[offset..]));
    }
    fragments.push(current);
    fragments
}
