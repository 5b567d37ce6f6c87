//! Parses the server's accounting log, which has one line for each job lifecycle event.

use bstr::ByteSlice;
use jiff::civil::DateTime;
use jobsize_core::job::Caveat;
use jobsize_core::usage::Source;
use jobsize_core::{State, Text};
use rustc_hash::FxHashMap;

use super::attributes::{Attributes, Field};
use super::records::{JobAssembler, Stage};
use crate::{Input, Result};

/// `MM/DD/YYYY HH:MM:SS;TYPE;ID;TEXT`, perhaps after a file name that grep added.
struct Event<'a> {
    timestamp: &'a [u8],
    kind: u8,
    id: &'a [u8],
    text: &'a [u8],
}

impl<'a> Event<'a> {
    fn parse(line: &'a [u8]) -> Option<Self> {
        let (prefix, rest) = line.split_at(memchr::memchr(b';', line)?);
        let [b';', kind, b';', rest @ ..] = rest else { return None };
        let (id, text) = rest.split_at(memchr::memchr(b';', rest)?);
        let timestamp = &prefix[prefix.len().checked_sub(19)?..];
        let has_date = timestamp[2] == b'/' && timestamp[5] == b'/' && timestamp[16] == b':';
        (has_date && kind.is_ascii_alphabetic()).then_some(Self { timestamp, kind: *kind, id, text: &text[1..] })
    }
}

pub(super) fn matches_format(prefix: &[u8]) -> bool {
    prefix.lines().take(20).any(|line| Event::parse(line).is_some())
}

/// A job with no end event yet. Its text is stored unparsed, because nearly every job gets an end event that repeats
/// it.
#[derive(Default)]
struct ActiveJob {
    text: Vec<u8>,
    line_number: u64,
    running: bool,
    deleted_at: Option<DateTime>,
    has_earlier_attempts: bool,
}

struct LogParser {
    attributes: Attributes,
    active_jobs: FxHashMap<Text, ActiveJob>,
    buffer_pool: Vec<Vec<u8>>,
    /// ID hashes of recently ended jobs, indexed by slot. A deletion request can still follow the end event.
    recently_ended: Box<[u64; RECENT_JOB_SLOT_COUNT]>,
}

const RECENT_JOB_SLOT_COUNT: usize = 1024;

pub(super) fn read_jobs(input: &mut Input, records: &mut JobAssembler) -> Result<()> {
    let (attributes, active_jobs) = (Attributes::new(), FxHashMap::default());
    let mut parser = LogParser {
        attributes,
        active_jobs,
        buffer_pool: Vec::new(),
        recently_ended: Box::new([0; RECENT_JOB_SLOT_COUNT]),
    };
    let mut line = Vec::new();
    let mut has_seen_event = false;
    while input.read_next_line(&mut line)? {
        match Event::parse(&line) {
            Some(event) => {
                has_seen_event = true;
                parser.process_event(&event, input.line_number(), records)?;
            }
            // Skip titles and shell prompts.
            None if !has_seen_event || !line.contains(&b';') && !line.contains(&b'=') => {}
            None => {
                records.sink.report_unreadable(input.line_number(), "the line does not begin with `DATE TIME;TYPE;ID;`")
            }
        }
    }
    parser.finish(records)
}

impl LogParser {
    fn process_event(&mut self, event: &Event, line_number: u64, records: &mut JobAssembler) -> Result<()> {
        if !b"QSDARE".contains(&event.kind) {
            return Ok(());
        }
        let id = Text::from(event.id.to_str_lossy());
        let hash = std::hash::BuildHasher::hash_one(&rustc_hash::FxBuildHasher, event.id);
        let slot = hash as usize % RECENT_JOB_SLOT_COUNT;
        if event.kind == b'E' {
            self.recently_ended[slot] = hash;
            let active_job = self.active_jobs.remove(&id).unwrap_or_default();
            let stage = if active_job.deleted_at.is_some() { Stage::Deleted } else { Stage::Ended };
            self.emit_run(event, stage, active_job.has_earlier_attempts, line_number, records)?;
            self.buffer_pool.extend(Some(active_job.text).filter(|text| text.capacity() > 0));
            return Ok(());
        }
        let is_deletion = matches!(event.kind, b'D' | b'A');
        if is_deletion && self.recently_ended[slot] == hash {
            return Ok(());
        }
        let buffer_pool = &mut self.buffer_pool;
        let create_active_job = || ActiveJob {
            text: buffer_pool.pop().map(clear_buffer).unwrap_or_default(),
            line_number,
            ..ActiveJob::default()
        };
        let job = self.active_jobs.entry(id).or_insert_with(create_active_job);
        if is_deletion {
            job.deleted_at = DateTime::strptime("%m/%d/%Y %H:%M:%S", event.timestamp).ok();
            return Ok(());
        }
        job.text.clear();
        job.text.extend_from_slice(event.text);
        job.running = event.kind == b'S';
        job.deleted_at.take_if(|_| event.kind != b'R');
        if event.kind == b'R' && event.text.contains_str("resources_used.") {
            job.has_earlier_attempts = true;
            self.emit_run(event, Stage::Requeued, false, line_number, records)?;
        }
        Ok(())
    }

    fn emit_run(
        &mut self,
        event: &Event,
        stage: Stage,
        has_earlier_attempts: bool,
        line_number: u64,
        records: &mut JobAssembler,
    ) -> Result<()> {
        self.parse_attributes(event.id, event.text);
        if !self.attributes.contains(Field::ExitStatus) && !self.attributes.contains(Field::UsedWalltime)
            || event.id.is_empty()
        {
            records.sink.report_unreadable(
                line_number,
                format_args!("job {} has no Exit_status; the line may be truncated", event.id.as_bstr()),
            );
            return Ok(());
        }
        let mut job = records.build_job(&self.attributes, stage, Source::Accounting);
        job.caveats.retain(|&caveat| !has_earlier_attempts || caveat != Caveat::EarlierAttemptsMissing);
        records.push_job(job)
    }

    fn finish(mut self, records: &mut JobAssembler) -> Result<()> {
        let mut active_jobs: Vec<_> = std::mem::take(&mut self.active_jobs).into_iter().collect();
        active_jobs.sort_unstable_by_key(|(_, job)| job.line_number);
        for (id, active_job) in active_jobs {
            self.parse_attributes(id.as_bytes(), &active_job.text);
            let stage = if active_job.running { Stage::Running } else { Stage::Pending };
            let mut job = records.build_job(&self.attributes, stage, Source::Accounting);
            if let Some(deleted_at) = active_job.deleted_at {
                (job.state, job.ended) = (State::Cancelled, records.clock.to_unix_seconds(deleted_at));
            }
            records.push_job(job)?;
        }
        Ok(())
    }

    /// Parses `text` as space-separated `key=value` pairs. A value may be quoted with `"` or `'`; there are no escapes.
    fn parse_attributes(&mut self, id: &[u8], mut text: &[u8]) {
        self.attributes.clear();
        self.attributes.set(Field::Id, id);
        while let Some(offset) = memchr::memchr2(b'=', b' ', text) {
            let (key, rest) = (&text[..offset], &text[offset + 1..]);
            if text[offset] == b' ' {
                text = rest;
                continue;
            }
            let (terminator, rest) = match rest {
                [quote @ (b'"' | b'\''), quoted @ ..] if quoted.contains(quote) => (*quote, quoted),
                _ => (b' ', rest),
            };
            let end = memchr::memchr(terminator, rest).unwrap_or(rest.len());
            if let Some(field) = self.attributes.resolve_field(key) {
                self.attributes.set(field, &rest[..end]);
            }
            text = rest.get(end + 1..).unwrap_or_default();
        }
    }
}

fn clear_buffer(mut text: Vec<u8>) -> Vec<u8> {
    text.clear();
    text
}
