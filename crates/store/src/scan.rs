//! A k-way merge of segments in key order, which loads only the blocks that cover the current key.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

use jobsize_core::Job;

use crate::Error;
use crate::format::{Block, EncodedRecord, Segment, compute_key};

pub enum KeyFilter {
    All,
    /// Sorted and deduplicated.
    Only(Vec<u64>),
}

impl KeyFilter {
    pub fn from_keys(keys: impl IntoIterator<Item = u64>) -> Self {
        let mut keys: Vec<u64> = keys.into_iter().collect();
        keys.sort_unstable();
        keys.dedup();
        Self::Only(keys)
    }

    fn get_range(&self, first: u64, last: u64) -> Option<&[u64]> {
        let Self::Only(keys) = self else { return None };
        let rest = &keys[keys.partition_point(|&key| key < first)..];
        Some(&rest[..rest.partition_point(|&key| key <= last)])
    }

    pub fn has_key_in_range(&self, first: u64, last: u64) -> bool {
        self.get_range(first, last).is_none_or(|keys| !keys.is_empty())
    }
}

/// An error includes its segment, and the scan can continue after it.
type ScanResult<'a, T> = Result<T, (&'a Segment, Error)>;

/// Yields the unmerged records of each key as one group.
pub struct Scan<'a> {
    keys: &'a KeyFilter,
    with_series: bool,
    /// Sorted by `first_key`, descending.
    pending_blocks: Vec<(&'a Segment, &'a Block)>,
    cursors: BinaryHeap<Cursor<'a>>,
    unsaved_jobs: &'a [Job],
    /// The key being collected, and its records so far.
    current_key: Option<u64>,
    current_records: Vec<Job>,
}

struct Cursor<'a> {
    segment: &'a Segment,
    /// Breaks ties, so that the scan order is deterministic.
    rank: usize,
    /// Never empty. The next record is the last element.
    records: Vec<EncodedRecord>,
}

impl<'a> Scan<'a> {
    pub fn new(
        segments: impl IntoIterator<Item = &'a Segment>,
        unsaved_jobs: &'a [Job],
        keys: &'a KeyFilter,
        with_series: bool,
    ) -> Self {
        let mut pending_blocks: Vec<_> =
            iter_blocks(segments).filter(|(_, block)| keys.has_key_in_range(block.first_key, block.last_key)).collect();
        pending_blocks.sort_by_key(|(_, block)| block.first_key);
        pending_blocks.reverse();
        Self {
            keys,
            with_series,
            pending_blocks,
            cursors: BinaryHeap::new(),
            unsaved_jobs,
            current_key: None,
            current_records: Vec::new(),
        }
    }

    /// Opens each block that may contain the minimum key, and returns that key.
    fn find_min_key(&mut self) -> ScanResult<'a, Option<u64>> {
        loop {
            let unsaved_key = self.unsaved_jobs.first().map(|job| compute_key(&job.id));
            let min_key = self.cursors.peek().map(Cursor::peek_key).into_iter().chain(unsaved_key).min();
            let next_block =
                self.pending_blocks.pop_if(|(_, block)| min_key.is_none_or(|min_key| block.first_key <= min_key));
            let Some((segment, block)) = next_block else { return Ok(min_key) };
            let keys = self.keys.get_range(block.first_key, block.last_key);
            let is_selected = |key| keys.is_none_or(|keys| keys.binary_search(&key).is_ok());
            let records = segment.find_records(block, is_selected).map_err(|error| (segment, error))?;
            if !records.is_empty() {
                self.cursors.push(Cursor { segment, rank: usize::MAX - self.pending_blocks.len(), records });
            }
        }
    }

    fn collect_records(&mut self, key: u64) -> ScanResult<'a, ()> {
        while let Some(mut cursor) = self.cursors.peek_mut().filter(|cursor| cursor.peek_key() == key) {
            let (segment, record) = (cursor.segment, cursor.records.pop());
            if cursor.records.is_empty() {
                PeekMut::pop(cursor);
            }
            if let Some(record) = record {
                self.current_records
                    .push(segment.decode_job(&record, self.with_series).map_err(|error| (segment, error))?);
            }
        }
        let (matching, rest) =
            self.unsaved_jobs.split_at(self.unsaved_jobs.iter().take_while(|job| compute_key(&job.id) == key).count());
        self.unsaved_jobs = rest;
        if !matching.is_empty() && self.keys.has_key_in_range(key, key) {
            self.current_records.extend_from_slice(matching);
        }
        Ok(())
    }

    fn read_next_group(&mut self) -> ScanResult<'a, Option<Vec<Job>>> {
        loop {
            if self.current_key.is_none() {
                self.current_key = self.find_min_key()?;
            }
            let Some(key) = self.current_key else { return Ok(None) };
            // Most keys have one record, and `Job` is large, so avoid overallocating.
            self.current_records.reserve_exact(1);
            self.collect_records(key)?;
            self.current_key = None;
            if !self.current_records.is_empty() {
                return Ok(Some(std::mem::take(&mut self.current_records)));
            }
        }
    }
}

impl<'a> Iterator for Scan<'a> {
    type Item = ScanResult<'a, Vec<Job>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read_next_group().transpose()
    }
}

pub fn iter_blocks<'a>(
    segments: impl IntoIterator<Item = &'a Segment>,
) -> impl Iterator<Item = (&'a Segment, &'a Block)> {
    segments.into_iter().flat_map(|segment| segment.footer.blocks.iter().map(move |block| (segment, block)))
}

/// Merges `records` into one job per run.
pub fn merge_records(records: Vec<Job>) -> Vec<Job> {
    if records.len() == 1 { records } else { jobsize_core::merge::merge_jobs(records) }
}

impl Cursor<'_> {
    fn peek_key(&self) -> u64 {
        self.records.last().map_or(u64::MAX, |record| record.key)
    }
}

impl Ord for Cursor<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        Reverse((self.peek_key(), self.rank)).cmp(&Reverse((other.peek_key(), other.rank)))
    }
}

impl PartialOrd for Cursor<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Cursor<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Cursor<'_> {}
