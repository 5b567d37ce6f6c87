//! Lenient parser for `qstat -f -F json`. Released versions write `inf`, `007`, `1.`, `\,` and raw bytes, for which a
//! strict JSON parser would reject the whole document.

use std::borrow::Cow;

use bstr::ByteSlice;

use super::attributes::{Attributes, Field, Group};
use super::records::JobAssembler;
use super::sliding_buffer::SlidingBuffer;
use crate::{Input, Result};

/// Maximum number of bytes after a token that can affect how it is parsed.
const LOOKAHEAD_BYTES: usize = 1024;

pub(super) fn matches_format(prefix: &[u8]) -> bool {
    let has_jobs = prefix.contains_str("\"Jobs\"") && prefix.contains_str("\"job_state\"");
    let is_empty = || {
        prefix.contains_str("\"pbs_server\"")
            && prefix.find_iter("{").count() == 1 + prefix.find_iter("\"Jobs\"").count()
    };
    has_jobs || is_empty()
}

enum Token<'a> {
    /// The start of an object or array, with its key.
    Open(&'a [u8]),
    Close,
    Member(&'a [u8], &'a [u8]),
    Other,
}

/// The kind of object nested directly inside a job.
#[derive(Clone, Copy)]
enum NestedObject {
    Group(Group),
    Variables,
    Ignored,
}

struct DocumentParser {
    attributes: Attributes,
    depth: u64,
    /// The depth inside `"Jobs"`.
    jobs_depth: Option<u64>,
    nested_object: NestedObject,
}

pub(super) fn read_jobs(input: &mut Input, records: &mut JobAssembler) -> Result<()> {
    let mut window = SlidingBuffer::new(input);
    let mut parser = DocumentParser {
        attributes: Attributes::new(),
        depth: 0,
        jobs_depth: None,
        nested_object: NestedObject::Ignored,
    };
    while !(window.at_eof && window.as_slice().is_empty()) {
        let view = window.as_slice();
        let (token, length) = if parser.depth == 0 { find_document_start(view) } else { scan_token(view) };
        if length + LOOKAHEAD_BYTES > view.len() && !window.at_eof {
            window.grow()?;
            continue;
        }
        parser.consume_token(token, records)?;
        window.advance(length);
    }
    if parser.jobs_depth.is_some() {
        let id = parser.attributes.get_text(Field::Id).unwrap_or_default();
        records.sink.report_unreadable(0, format_args!("the JSON is truncated at job {id}"));
    }
    Ok(())
}

impl DocumentParser {
    fn consume_token(&mut self, token: Token, records: &mut JobAssembler) -> Result<()> {
        let level = self.jobs_depth.map(|jobs_depth| self.depth - jobs_depth);
        match (token, level) {
            (Token::Open(key), _) => {
                self.depth += 1;
                self.open_container(key, level);
            }
            (Token::Close, _) => {
                self.depth = self.depth.saturating_sub(1);
                match level {
                    Some(0) => self.jobs_depth = None,
                    Some(1) => records.push_qstat_record(&self.attributes, 0)?,
                    _ => {}
                }
            }
            (Token::Member(b"Variable_List", value), Some(1)) => {
                self.attributes.set_work_dir_from(&unescape_json(value))
            }
            (Token::Member(key, value), Some(1)) => self.set_attribute(Group::Job, key, value),
            (Token::Member(key, value), Some(2)) => match self.nested_object {
                NestedObject::Group(group) => self.set_attribute(group, key, value),
                NestedObject::Variables if key == b"PBS_O_WORKDIR" => {
                    self.attributes.set(Field::WorkDir, &unescape_json(value))
                }
                // Older versions merge the variable that follows an empty one into the empty one's value.
                NestedObject::Variables if value.starts_with(b",") => {
                    self.attributes.set_work_dir_from(&unescape_json(value))
                }
                NestedObject::Variables | NestedObject::Ignored => {}
            },
            _ => {}
        }
        Ok(())
    }

    fn open_container(&mut self, key: &[u8], level: Option<u64>) {
        match (level, key) {
            (None, b"Jobs") => self.jobs_depth = Some(self.depth),
            (Some(0), id) => {
                self.attributes.clear();
                self.attributes.has_pbs_attribute = true;
                self.attributes.set(Field::Id, &unescape_json(id));
            }
            (Some(1), b"Variable_List") => self.nested_object = NestedObject::Variables,
            (Some(1), name) => {
                self.nested_object = Group::from_name(name).map_or(NestedObject::Ignored, NestedObject::Group)
            }
            _ => {}
        }
    }

    fn set_attribute(&mut self, group: Group, key: &[u8], value: &[u8]) {
        if let Some(field) = self.attributes.resolve_nested_field(group, key) {
            self.attributes.set(field, &unescape_json(value));
        }
    }
}

/// Skips up to `LOOKAHEAD_BYTES` of non-JSON text, such as a prompt, a warning or a table.
fn find_document_start(text: &[u8]) -> (Token<'_>, usize) {
    let prefix = &text[..text.len().min(LOOKAHEAD_BYTES)];
    prefix.find_byte(b'{').map_or((Token::Other, prefix.len()), |offset| (Token::Open(b""), offset + 1))
}

/// Returns the next token in `text` and its end offset.
fn scan_token(text: &[u8]) -> (Token<'_>, usize) {
    let skip_separators =
        |position: usize| position + text[position..].iter().take_while(|&&c| c <= b' ' || c == b',').count();
    let start = skip_separators(0);
    let (key, after_key) = match text.get(start) {
        None => return (Token::Other, start),
        Some(b'{' | b'[') => return (Token::Open(b""), start + 1),
        Some(b'}' | b']') => return (Token::Close, start + 1),
        Some(b'"') => scan_string(text, start + 1, |_| true),
        Some(_) => return (Token::Other, start + 1),
    };
    let colon_index = skip_separators(after_key);
    if text.get(colon_index) != Some(&b':') {
        return (Token::Other, colon_index);
    }
    let start = skip_separators(colon_index + 1);
    let (value, end) = match text.get(start) {
        Some(b'{' | b'[') => return (Token::Open(key), start + 1),
        Some(b'"') => scan_string(text, start + 1, is_member_end),
        _ => {
            let end = start + text[start..].iter().take_while(|c| !matches!(c, b',' | b'}' | b'\n')).count();
            (Some(text[start..end].trim_ascii()).filter(|&literal| literal != b"null").unwrap_or_default(), end)
        }
    };
    (Token::Member(key, value), end)
}

/// Returns the string that begins at `start`, and its end offset. `is_closing_quote` receives the text after each
/// quote.
fn scan_string(text: &[u8], start: usize, is_closing_quote: impl Fn(&[u8]) -> bool) -> (&[u8], usize) {
    let mut position = start;
    while let Some(quote_index) = memchr::memchr(b'"', &text[position..]).map(|offset| position + offset) {
        let remainder = &text[quote_index + 1..];
        let is_escaped = text[position..quote_index].iter().rev().take_while(|&&c| c == b'\\').count() % 2 == 1;
        // A string contains no raw newline, so a quote before a newline closes it even after a trailing backslash.
        let ends_line = || matches!(remainder.strip_prefix(b",").unwrap_or(remainder), [b'\n' | b'\r', ..]);
        if ends_line() || !is_escaped && is_closing_quote(remainder) {
            return (&text[start..quote_index], quote_index + 1);
        }
        position = quote_index + 1;
    }
    (&text[start..], text.len())
}

/// Returns whether `remainder` starts the next member or closes the object, as opposed to continuing a value that has
/// an unescaped quote.
fn is_member_end(remainder: &[u8]) -> bool {
    match remainder[..remainder.len().min(LOOKAHEAD_BYTES)].trim_ascii_start() {
        [b',', next @ ..] => {
            next.trim_ascii_start().strip_prefix(b"\"").is_none_or(|key| {
                key.find_byte(b'"').is_none_or(|end| key[end + 1..].trim_ascii_start().starts_with(b":"))
            }) && matches!(next.trim_ascii_start(), [] | [b'"' | b'}', ..])
        }
        [b'}', next @ ..] => {
            matches!(next.trim_ascii_start(), [] | [b',' | b'}' | b']' | b'{', ..]) || next.starts_with(b"\n")
        }
        next => next.is_empty(),
    }
}

fn unescape_json(text: &[u8]) -> Cow<'_, [u8]> {
    if memchr::memchr(b'\\', text).is_none() {
        return Cow::Borrowed(text);
    }
    let quoted = [b"\"", text, b"\""].concat();
    match serde_json::from_str::<String>(&quoted.to_str_lossy()) {
        Ok(unescaped) => Cow::Owned(unescaped.into_bytes()),
        Err(_) => Cow::Owned(text.replace("\\,", ",").replace("\\'", "'").replace("\\\"", "\"")),
    }
}
