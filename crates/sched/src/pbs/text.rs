//! Parses `qstat -f` text (wrapped, wide, dsv or pasted), and job logs that contain such records or usage summaries.

use bstr::ByteSlice;

use super::attributes::{Attributes, Field};
use super::records::JobAssembler;
use crate::summaries::{self, Scanner};
use crate::{Input, Result};

/// qstat wraps a value at about 79 columns.
const MIN_WRAPPED_LINE_LENGTH: usize = 70;
const MAX_VALUE_BYTES: usize = 16 << 20;

pub(super) fn matches_format(prefix: &[u8]) -> bool {
    let mut lines = prefix.lines().filter(|line| !line.trim_ascii().is_empty()).peekable();
    while let Some(line) = lines.next() {
        let Some(rest) = strip_job_id_heading(line) else { continue };
        if rest.contains_str("Job_Name=") || lines.peek().is_some_and(|next| split_key_value(next).is_some()) {
            return true;
        }
    }
    false
}

pub(super) fn read_jobs(input: &mut Input, records: &mut JobAssembler) -> Result<()> {
    let mut parser = RecordParser::new();
    // A `Job Id:` line here starts one of qstat's records.
    let formats = summaries::list_formats(records.sink.summary_formats).filter(|format| format.start != "job id");
    let mut scanner = Scanner::new(formats, input.head());
    let mut line = Vec::new();
    while input.read_next_line(&mut line)? {
        match strip_job_id_heading(&line).filter(|_| !scanner.expects_job_id()) {
            Some(_) if parser.is_inside_variables() => {
                let cause = "this `Job Id:` is inside a Variable_List; if it begins a job, put an empty line before it";
                records.sink.report_unreadable(input.line_number(), cause);
            }
            Some(rest) => {
                parser.finish_record(records)?;
                parser.begin_record(rest, input.line_number());
            }
            None if parser.consume_line(&line) => {}
            None => {
                let (is_start, ended) = scanner.consume_line(&line, input.line_number());
                summaries::emit_job(ended, records)?;
                if is_start {
                    parser.finish_record(records)?;
                }
            }
        }
    }
    parser.finish_record(records)?;
    summaries::emit_job(scanner.finish(), records)
}

/// Returns the text after `Job Id:` in `line`.
fn strip_job_id_heading(line: &[u8]) -> Option<&[u8]> {
    let (heading, rest) = line.trim_ascii_start().split_at_checked(7)?;
    let rest = heading.eq_ignore_ascii_case(b"Job Id:").then(|| rest.trim_ascii())?;
    rest.first()?.is_ascii_digit().then_some(rest)
}

fn split_key_value(line: &[u8]) -> Option<(&[u8], &[u8])> {
    let line = line.trim_ascii_start();
    let (key, rest) = line.split_at(memchr::memchr(b' ', line)?);
    let value = rest.strip_prefix(b" = ").or_else(|| (rest == b" =").then_some(b""))?;
    Some((key, value))
}

/// The value to which the next continuation line is appended.
#[derive(Clone, Copy, PartialEq)]
enum ValueTarget {
    Unset,
    Ignored,
    Field(Field),
    Variables,
}

struct RecordParser {
    attributes: Attributes,
    /// Line number of the current record's heading; 0 if no record is open.
    start_line: u64,
    value_target: ValueTarget,
    value: Vec<u8>,
    /// The whitespace before the record's first key.
    indent: Option<Vec<u8>>,
    previous_line_length: usize,
    past_variables: bool,
    /// A variable's value contained lines that look like attributes, and the value may not have ended.
    has_spurious_attributes: bool,
}

impl RecordParser {
    fn new() -> Self {
        let (attributes, value) = (Attributes::new(), Vec::new());
        Self {
            attributes,
            start_line: 0,
            value_target: ValueTarget::Unset,
            value,
            indent: None,
            previous_line_length: 0,
            past_variables: false,
            has_spurious_attributes: false,
        }
    }

    fn begin_record(&mut self, rest: &[u8], line_number: u64) {
        self.attributes.clear();
        (self.start_line, self.indent, self.past_variables, self.has_spurious_attributes) =
            (line_number, None, false, false);
        let id_length = rest.iter().take_while(|c| c.is_ascii_alphanumeric() || b"._-[]@".contains(c)).count();
        self.attributes.set(Field::Id, &rest[..id_length]);
        if let Some((&delimiter, fields)) = rest[id_length..].split_first() {
            self.parse_delimited_fields(fields, delimiter);
        }
    }

    /// Parses the `fields` of `qstat -F dsv`, which prints one job per line and escapes `delimiter` with a backslash.
    fn parse_delimited_fields(&mut self, fields: &[u8], delimiter: u8) {
        let mut start = 0;
        for end in memchr::memchr_iter(delimiter, fields).chain([fields.len()]) {
            let backslash_count = fields[start..end].iter().rev().take_while(|&&c| c == b'\\').count();
            if backslash_count % 2 == 1 && end < fields.len() {
                continue;
            }
            if let Some((key, value)) = fields[start..end].split_once_str("=") {
                self.start_value(key, value);
                if matches!(self.value_target, ValueTarget::Field(_)) && value.contains(&b'\\') {
                    self.value = value.replace([b'\\', delimiter], [delimiter]);
                }
            }
            start = end + 1;
        }
        self.end_value();
    }

    /// Returns whether the parser is inside `Variable_List`. A value can contain arbitrary lines, but qstat prints an
    /// empty line between jobs.
    fn is_inside_variables(&self) -> bool {
        self.start_line > 0
            && (self.value_target == ValueTarget::Variables || self.has_spurious_attributes)
            && self.previous_line_length > 0
    }

    /// Consumes `line`. Returns false if it is not part of the record.
    fn consume_line(&mut self, line: &[u8]) -> bool {
        let previous_line_length = std::mem::replace(&mut self.previous_line_length, line.len());
        if self.start_line == 0 {
            return false;
        }
        let text = line.trim_ascii_start();
        let line_indent = &line[..line.len() - text.len()];
        let indent = self.indent.as_deref().unwrap_or(line_indent);
        let is_tab_continuation = line.first() == Some(&b'\t') && indent.first() != Some(&b'\t');
        if let Some((key, value)) =
            split_key_value(text).filter(|_| !is_tab_continuation && (indent.is_empty() || !line_indent.is_empty()))
        {
            self.indent.get_or_insert_with(|| line_indent.to_vec());
            self.start_value(key, value);
        } else if self.value_target == ValueTarget::Unset {
            return false;
        } else if is_tab_continuation {
            self.extend_value(&line[1..]);
        } else if text.is_empty() {
            self.previous_line_length = 0;
            return false;
        } else if line_indent.len() > indent.len() {
            // In pasted text the tab becomes eight spaces. A ninth space belongs to the value.
            self.extend_value(if line_indent.len() == 9 { &line[8..] } else { text });
        } else if self.value_target == ValueTarget::Variables
            || indent.is_empty() && previous_line_length >= MIN_WRAPPED_LINE_LENGTH
        {
            self.extend_value(line);
            return self.value_target != ValueTarget::Variables;
        } else {
            self.end_value();
            return false;
        }
        true
    }

    fn start_value(&mut self, key: &[u8], value: &[u8]) {
        self.end_value();
        self.value_target = match self.attributes.resolve_field(key) {
            // Spurious attributes in a variable's value follow the real fields before `Variable_List`, and precede the
            // real fields after it.
            Some(field) if self.past_variables && !field.follows_variables() && self.attributes.contains(field) => {
                self.has_spurious_attributes = true;
                ValueTarget::Ignored
            }
            Some(field) => ValueTarget::Field(field),
            None if key == b"Variable_List" => ValueTarget::Variables,
            None => ValueTarget::Ignored,
        };
        self.past_variables |= self.value_target == ValueTarget::Variables;
        self.has_spurious_attributes &= !matches!(key, b"etime" | b"project" | b"euser");
        self.extend_value(value);
    }

    fn extend_value(&mut self, fragment: &[u8]) {
        if matches!(self.value_target, ValueTarget::Field(_) | ValueTarget::Variables)
            && self.value.len() < MAX_VALUE_BYTES
        {
            self.value.extend_from_slice(fragment);
        }
    }

    fn end_value(&mut self) {
        match std::mem::replace(&mut self.value_target, ValueTarget::Unset) {
            ValueTarget::Field(field) => self.attributes.set(field, &self.value),
            ValueTarget::Variables => self.attributes.set_work_dir_from(&self.value),
            ValueTarget::Unset | ValueTarget::Ignored => {}
        }
        self.value.clear();
    }

    fn finish_record(&mut self, records: &mut JobAssembler) -> Result<()> {
        self.end_value();
        match std::mem::take(&mut self.start_line) {
            0 => Ok(()),
            start_line => records.push_qstat_record(&self.attributes, start_line),
        }
    }
}
