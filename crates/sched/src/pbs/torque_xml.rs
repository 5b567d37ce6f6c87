//! Torque's `qstat -x`. Values are found by their closing tag, because Torque writes a job's variables with raw
//! control characters and, in older versions, a bare `&` or `<`, at which an XML parser must stop.

use bstr::ByteSlice;
use memchr::memmem::Finder;

use super::{Attributes, Group, JobAssembler, SlidingBuffer};
use crate::{Input, Result};

const JOB_START_TAG: &[u8] = b"<Job>";
const JOB_END_TAG: &[u8] = b"</Job>";

pub(crate) fn matches_format(prefix: &[u8]) -> bool {
    let is_empty = || {
        matches!(
            prefix.trim_ascii().rsplit_str("?>").next().map(<[u8]>::trim_ascii),
            Some(b"<Data></Data>" | b"<Data/>")
        )
    };
    prefix.contains_str(JOB_START_TAG) && prefix.contains_str("<Job_Id>") || is_empty()
}

pub(crate) fn read_jobs(input: &mut Input, records: &mut JobAssembler) -> Result<()> {
    let (start_finder, end_finder) = (Finder::new(JOB_START_TAG), Finder::new(JOB_END_TAG));
    let mut window = SlidingBuffer::new(input);
    let mut attributes = Attributes::new();
    loop {
        let view = window.as_slice();
        let start = start_finder.find(view);
        match start.and_then(|start| Some((start, start + end_finder.find(&view[start..])?))) {
            Some((start, end)) => {
                attributes.clear();
                attributes.has_torque_attribute = true;
                parse_attributes(&mut attributes, Group::Job, &view[start + JOB_START_TAG.len()..end]);
                records.push_qstat_record(&attributes, 0)?;
                window.advance(end + JOB_END_TAG.len());
            }
            None if window.at_eof => {
                start.inspect(|_| records.sink.report_unreadable(0, "the XML ends in the middle of a job"));
                return Ok(());
            }
            None => {
                window.advance(start.unwrap_or(view.len().saturating_sub(JOB_START_TAG.len())));
                window.grow()?;
            }
        }
    }
}

fn parse_attributes(attributes: &mut Attributes, group: Group, mut text: &[u8]) {
    while let Some((name, content, rest)) = parse_next_element(text) {
        text = rest;
        if let Some(field) = attributes.resolve_nested_field(group, name) {
            attributes.set(field, &unescape_xml(content));
        } else if let Some(nested_group) = Group::from_name(name).filter(|_| group == Group::Job) {
            parse_attributes(attributes, nested_group, content);
        } else if name == b"Variable_List" {
            attributes.set_work_dir_from(&unescape_xml(content));
        }
    }
}

/// Returns the name and content of the next element in `text`, and the remaining text.
fn parse_next_element(text: &[u8]) -> Option<(&[u8], &[u8], &[u8])> {
    let text = &text[text.iter().position(|&c| c == b'<')? + 1..];
    let (name, after_tag) = text.split_at(memchr::memchr(b'>', text)?);
    let after_tag = &after_tag[1..];
    if name.ends_with(b"/") {
        return Some((name, b"", after_tag));
    }
    memchr::memchr_iter(b'<', after_tag).find_map(|offset| {
        let rest = after_tag[offset + 1..].strip_prefix(b"/")?.strip_prefix(name)?.strip_prefix(b">")?;
        Some((name, &after_tag[..offset], rest))
    })
}

fn unescape_xml(text: &[u8]) -> std::borrow::Cow<'_, [u8]> {
    let unescaped = memchr::memchr(b'&', text)
        .and_then(|_| Some(quick_xml::escape::unescape(&text.to_str_lossy()).ok()?.into_owned()));
    unescaped.map_or(text.into(), |unescaped| unescaped.into_bytes().into())
}
