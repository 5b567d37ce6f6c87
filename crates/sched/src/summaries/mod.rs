//! The one reader for the summaries that sites append to a job's log. Their labels, units and layouts are data.

mod fields;
mod gpu_tables;
mod slurm;

use std::cell::OnceCell;

use bstr::ByteSlice;
pub(crate) use fields::{Summary, parse_time};
use jobsize_core::Dialect;
use jobsize_core::site::{Pattern, SummaryFormat, get_summary_formats};
use regex_lite::Regex;

use crate::pbs::JobAssembler;
use crate::{Input, Result, Sink};

const MAX_SUMMARY_LINE_COUNT: usize = 300;
const MAX_LINE_BYTES: usize = 1000;
/// A scheduler's message on a kill contains one of these. Other lines of a log are not retained.
const KILL_WORDS: [&str; 3] = ["kill", "time limit", "exceed"];
const MAX_KILL_MESSAGE_BYTES: usize = 16 << 10;
/// Every built-in format starts with one of these, so that other files need not load the formats.
const BUILT_IN_START_WORDS: [&str; 4] = ["job id", "pbs job ", "resource usage", "wallclock"];

/// A format whose expressions are compiled on first use.
struct CompiledFormat<'a> {
    format: &'a SummaryFormat,
    start: String,
    start_regex: OnceCell<Option<Regex>>,
    regexes: OnceCell<Vec<Regex>>,
}

fn compile_pattern(pattern: &Pattern) -> Option<Regex> {
    pattern.compile(true).ok()
}

impl CompiledFormat<'_> {
    fn get_start_regex(&self) -> Option<&Regex> {
        self.start_regex.get_or_init(|| self.format.start_pattern.as_ref().and_then(compile_pattern)).as_ref()
    }

    fn iter_regexes(&self) -> impl Iterator<Item = &Regex> {
        self.regexes.get_or_init(|| self.format.patterns.iter().filter_map(compile_pattern).collect()).iter()
    }
}

/// Scans a log for summaries, line by line.
pub(crate) struct Scanner<'a> {
    formats: Vec<CompiledFormat<'a>>,
    /// The index of its format, and the summary so far.
    current: Option<(usize, Summary<'a>)>,
    kill_messages: String,
    has_log_text: bool,
}

impl<'a> Scanner<'a> {
    /// Creates a scanner for those of `formats` whose markers are in `prefix`.
    pub fn new(formats: impl Iterator<Item = &'a SummaryFormat>, prefix: &[u8]) -> Self {
        let prefix = prefix.to_ascii_lowercase();
        let has_marker = |format: &&SummaryFormat| {
            format.markers.is_empty()
                || format.markers.iter().any(|marker| prefix.contains_str(marker.to_ascii_lowercase()))
        };
        let compile = |format: &'a SummaryFormat| CompiledFormat {
            format,
            start: format.start.to_ascii_lowercase().into(),
            start_regex: OnceCell::new(),
            regexes: OnceCell::new(),
        };
        let formats = formats.filter(has_marker).map(compile).collect();
        Self { formats, current: None, kill_messages: String::new(), has_log_text: false }
    }

    /// Returns whether a `Job Id:` line would belong to the current summary.
    pub fn expects_job_id(&self) -> bool {
        let has_id = |line: &String| line.to_ascii_lowercase().contains("job id");
        self.current.as_ref().is_some_and(|(_, summary)| {
            summary.format.labels.contains_key("job id") && !summary.lines.iter().any(has_id)
        })
    }

    /// Consumes `line`. Returns whether it starts a summary, and the summary that it ends.
    pub fn consume_line(&mut self, line: &[u8], line_number: u64) -> (bool, Option<Summary<'a>>) {
        let text = line[line.len().saturating_sub(MAX_LINE_BYTES)..].to_str_lossy();
        // A summary may be pasted as a comment, or quoted in a mail.
        let text = text.trim_start_matches(|c: char| c.is_whitespace() || "#>".contains(c)).trim_end();
        let lowercase = text.to_ascii_lowercase();
        let is_start = |compiled: &CompiledFormat| {
            lowercase.contains(&compiled.start)
                && compiled.get_start_regex().is_none_or(|regex| regex.is_match(&fields::collapse_whitespace(text)))
        };
        let is_inner_label = lowercase.starts_with("job id") && self.expects_job_id();
        let format_index = self.formats.iter().position(is_start).filter(|_| !is_inner_label);
        let is_full = self.current.as_ref().is_some_and(|(_, summary)| summary.lines.len() >= MAX_SUMMARY_LINE_COUNT);
        let ended = (format_index.is_some() || is_full).then(|| self.take_summary()).flatten();
        if let Some(index) = format_index {
            let kill_messages = std::mem::take(&mut self.kill_messages);
            self.current =
                Some((index, Summary::new(self.formats[index].format, line_number, kill_messages, self.has_log_text)));
        } else if self.kill_messages.len() < MAX_KILL_MESSAGE_BYTES
            && KILL_WORDS.iter().any(|word| lowercase.contains(word))
        {
            self.kill_messages.extend([text, "\n"]);
        }
        match &mut self.current {
            Some((_, summary)) => summary.lines.push(text.to_owned()),
            None => self.has_log_text |= !text.is_empty() && !lowercase.contains("seff"),
        }
        (format_index.is_some(), ended)
    }

    fn take_summary(&mut self) -> Option<Summary<'a>> {
        let (index, mut summary) = self.current.take()?;
        summary.read_fields(
            self.formats[index].get_start_regex(),
            &self.formats[index].iter_regexes().collect::<Vec<_>>(),
        );
        Some(summary)
    }

    /// Returns the last summary, to which any later kill message applies too.
    pub fn finish(mut self) -> Option<Summary<'a>> {
        let mut summary = self.take_summary()?;
        summary.kill_messages += &self.kill_messages;
        Some(summary)
    }
}

/// Returns `site_formats`, followed by the built-in ones.
pub(crate) fn list_formats(site_formats: &[SummaryFormat]) -> impl Iterator<Item = &SummaryFormat> {
    site_formats.iter().chain(get_summary_formats())
}

pub(crate) fn matches_format(prefix: &[u8], site_formats: &[SummaryFormat]) -> bool {
    let lowercase = prefix.to_ascii_lowercase();
    if site_formats.is_empty() && !BUILT_IN_START_WORDS.iter().any(|word| lowercase.contains_str(word)) {
        return false;
    }
    let mut scanner = Scanner::new(list_formats(site_formats), prefix);
    let is_record =
        |summary: Summary| summary.format.dialect == Dialect::Slurm || crate::pbs::has_summary_usage(&summary);
    prefix.lines().filter_map(|line| scanner.consume_line(line, 0).1).any(is_record)
        || scanner.finish().is_some_and(is_record)
}

pub(crate) fn read_jobs(input: &mut Input, sink: &mut Sink) -> Result<()> {
    let (mut scanner, mut line) = (Scanner::new(list_formats(sink.summary_formats), input.head()), Vec::new());
    let mut records = JobAssembler::new(sink);
    while input.read_next_line(&mut line)? {
        emit_job(scanner.consume_line(&line, input.line_number()).1, &mut records)?;
    }
    emit_job(scanner.finish(), &mut records)?;
    records.finish()
}

pub(crate) fn emit_job(summary: Option<Summary>, records: &mut JobAssembler) -> Result<()> {
    match summary {
        Some(summary) if summary.format.dialect == Dialect::Slurm => slurm::emit_job(&summary, records.sink),
        Some(summary) => crate::pbs::emit_summary_job(&summary, records),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_built_in_format_passes_the_prefilter() {
        for format in get_summary_formats() {
            assert!(BUILT_IN_START_WORDS.iter().any(|word| format.start.contains(word)), "{}", format.name);
        }
    }
}
