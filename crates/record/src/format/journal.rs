//! The lines of one journal file, grouped by node.

use std::collections::BTreeMap;
use std::io::{BufRead, Read};

use jobsize_core::Text;

use super::{Bucket, JobMetadata, Line, Node, Outcome, VERSION, strip_bom};
use crate::Error;

const MAX_LINE_BYTES: u64 = 1 << 20;

#[derive(Clone, Default)]
pub struct Journal {
    pub metadata: JobMetadata,
    /// The node that wrote the file comes first.
    pub segments: Vec<NodeSegment>,
    pub outcome: Option<Outcome>,
    pub corrupt_line_count: usize,
    index_by_host: BTreeMap<Text, usize>,
}

/// The buckets that one recorder wrote for one node.
#[derive(Clone)]
pub struct NodeSegment {
    pub node: Node,
    pub buckets: Vec<Bucket>,
}

impl NodeSegment {
    pub fn get_duration(&self) -> f64 {
        self.buckets.last().map_or(0.0, |bucket| bucket.to)
    }

    pub fn get_end_time(&self) -> f64 {
        self.node.started + self.get_duration()
    }
}

impl Journal {
    /// Adds `line`, retaining only each node's last bucket, which contains its totals.
    pub fn add_line_without_history(&mut self, line: Line) {
        if let Line::Bucket(bucket) = &line
            && let Some(&index) = self.index_by_host.get(&bucket.host)
        {
            self.segments[index].buckets.clear();
        }
        self.add_line(line);
    }

    pub fn add_line(&mut self, line: Line) {
        match line {
            Line::JobsizeRecording(_) => {}
            Line::Job(metadata) => self.metadata = *metadata,
            Line::Outcome(outcome) => self.outcome = Some(outcome),
            Line::Node(node) => match self.index_by_host.get(&node.host) {
                Some(&index) => self.segments[index].node = node,
                None => {
                    self.index_by_host.insert(node.host.clone(), self.segments.len());
                    self.segments.push(NodeSegment { node, buckets: Vec::new() });
                }
            },
            Line::Bucket(bucket) => match self.index_by_host.get(&bucket.host) {
                Some(&index) if (0.0..=bucket.to).contains(&bucket.from) => {
                    let buckets = &mut self.segments[index].buckets;
                    if buckets.last().is_none_or(|last| last.to <= bucket.to && last.from <= bucket.from) {
                        buckets.pop_if(|last| last.from == bucket.from);
                        buckets.push(bucket);
                    }
                }
                _ => self.corrupt_line_count += 1,
            },
        }
    }
}

pub fn read_journals(mut input: impl BufRead) -> Result<Vec<Journal>, Error> {
    let (mut journals, mut text) = (Vec::<Journal>::new(), Vec::new());
    for line_number in 1.. {
        text.clear();
        match input.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut text)? as u64 {
            0 => break,
            MAX_LINE_BYTES => return Err(Error::LineTooLong(line_number)),
            _ if strip_bom(&text).trim_ascii().is_empty() => continue,
            _ => {}
        }
        match (serde_json::from_slice(strip_bom(&text)), journals.last_mut()) {
            (Ok(Line::JobsizeRecording(version)), _) if version > VERSION => return Err(Error::NewerVersion(version)),
            (Ok(Line::JobsizeRecording(_)), _) => journals.push(Journal::default()),
            (_, None) => return Err(Error::NotARecording),
            (Ok(line), Some(journal)) => journal.add_line(line),
            (Err(_), Some(journal)) => journal.corrupt_line_count += usize::from(text.ends_with(b"\n")),
        }
    }
    Ok(journals)
}
