//! Writes a history file under a temporary name, and publishes it with an atomic rename.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use jobsize_core::{Job, Text};
use serde::Serialize;
use tempfile::TempPath;
use zstd::bulk::Compressor;

use super::job::StoredJob;
use super::sections::Sections;
use super::series::StoredSeries;
use super::{
    Block, EXTENSION, Footer, HEADER_BYTES, Index, MAGIC, PAGE_RECORDS, SegmentMetadata, Span, TEMPORARY_PREFIX,
    VERSION, compute_key, get_latest_time,
};
use crate::{Error, Result};

const BLOCK_RECORDS: usize = 8192;

/// Accepts jobs in any order, but reads are fastest if keys ascend. Dropping the writer deletes its temporary file.
pub struct SegmentWriter {
    directory: PathBuf,
    name: String,
    temporary_path: TempPath,
    frame_writer: FrameWriter,
    blocks: Vec<Block>,
    pending_records: Vec<PendingRecord>,
    encoded: Vec<u8>,
}

/// A record of the block that has not been written yet.
struct PendingRecord {
    user: Text,
    name: Text,
    key: u64,
    alias: Option<u64>,
    latest_time: i64,
    has_ended: bool,
    byte_range: Range<usize>,
}

struct FrameWriter {
    output: BufWriter<File>,
    offset: u64,
    compressor: Compressor<'static>,
}

impl SegmentWriter {
    pub fn create(directory: &Path) -> Result<Self> {
        let create = || {
            fs::DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
            let random_id = getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?;
            let name = format!("{}-{random_id:016x}{EXTENSION}", jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.6f"));
            let (file, temporary_path) =
                tempfile::Builder::new().prefix(TEMPORARY_PREFIX).tempfile_in(directory)?.into_parts();
            let mut output = BufWriter::with_capacity(1 << 16, file);
            output.write_all(&[MAGIC.as_slice(), &VERSION.to_le_bytes(), &VERSION.to_le_bytes()].concat())?;
            let mut compressor = Compressor::new(1)?;
            compressor.include_checksum(true)?;
            let frame_writer = FrameWriter { output, offset: HEADER_BYTES, compressor };
            let directory = directory.to_owned();
            Ok(Self {
                directory,
                name,
                temporary_path,
                frame_writer,
                blocks: Vec::new(),
                pending_records: Vec::new(),
                encoded: Vec::new(),
            })
        };
        create().map_err(Error::map_write_error(directory))
    }

    pub fn push(&mut self, job: &Job) -> Result<()> {
        self.encode_job(job).map_err(Error::map_write_error(&self.directory))
    }

    /// Syncs and renames the file. On success, the jobs are durable and visible to all readers.
    pub fn publish(self, metadata: SegmentMetadata) -> Result<()> {
        let directory = self.directory.clone();
        self.finish(metadata).map_err(Error::map_write_error(&directory))
    }

    fn encode_job(&mut self, job: &Job) -> io::Result<()> {
        let series = match job.series.as_deref() {
            Some(series) => Some((
                self.frame_writer.write_frame(&StoredSeries::new(series))?,
                series.nodes.len().try_into().unwrap_or(u16::MAX),
            )),
            None => None,
        };
        let start = self.encoded.len();
        let encoded = std::mem::take(&mut self.encoded);
        self.encoded = postcard::to_extend(&StoredJob::new(job, series), encoded).map_err(io::Error::other)?;
        if let Some(sections) = Sections::from_job(job) {
            serde_json::to_writer(&mut self.encoded, &sections)?;
        }
        self.pending_records.push(PendingRecord {
            user: job.user.clone(),
            name: job.name.clone(),
            key: compute_key(&job.id),
            alias: (!job.raw_id.is_empty()).then(|| compute_key(&job.raw_id)),
            latest_time: get_latest_time(job),
            has_ended: job.state.has_ended() && get_latest_time(job) > i64::MIN,
            byte_range: start..self.encoded.len(),
        });
        if self.pending_records.len() == BLOCK_RECORDS { self.write_block() } else { Ok(()) }
    }

    fn write_block(&mut self) -> io::Result<()> {
        let Some((first_key, last_key)) = find_min_max(self.pending_records.iter().map(|record| record.key)) else {
            return Ok(());
        };
        let mut records: Vec<&PendingRecord> = self.pending_records.iter().collect();
        records.sort_by_key(|record| (&record.user, &record.name));
        let index = Index {
            runs: records
                .chunk_by(|a, b| a.user == b.user && a.name == b.name)
                .map(|run| (run[0].user.as_str(), run[0].name.as_str(), run.len() as u32))
                .collect(),
            keys: records.iter().map(|record| record.key - first_key).collect(),
            aliases: records.iter().filter_map(|record| Some((record.alias?, record.key))).collect(),
            unfinished_keys: records.iter().filter(|record| !record.has_ended).map(|record| record.key).collect(),
        };
        let mut pages = Vec::new();
        for page in records.chunks(PAGE_RECORDS) {
            let page: Vec<_> = page.iter().map(|record| RawBytes(&self.encoded[record.byte_range.clone()])).collect();
            pages.push(self.frame_writer.write_frame(&page)?);
        }
        self.blocks.push(Block {
            record_count: records.len() as u32,
            first_key,
            last_key,
            alias_range: find_min_max(index.aliases.iter().map(|alias| alias.0)),
            latest_time: records.iter().fold(i64::MIN, |latest, record| latest.max(record.latest_time)),
            has_unfinished: !index.unfinished_keys.is_empty(),
            index: self.frame_writer.write_frame(&index)?,
            pages,
        });
        self.pending_records.clear();
        self.encoded.clear();
        Ok(())
    }

    fn finish(mut self, metadata: SegmentMetadata) -> io::Result<()> {
        self.write_block()?;
        let footer = self.frame_writer.write_frame(&Footer { blocks: self.blocks, metadata })?;
        self.frame_writer.output.write_all(&footer.length.to_le_bytes())?;
        // NFS reports an exceeded quota only on flush.
        self.frame_writer.output.into_inner()?.sync_all()?;
        self.temporary_path.persist(self.directory.join(&self.name))?;
        // Some network file systems cannot sync a directory; their renames are durable without it.
        let _ = File::open(&self.directory).and_then(|directory| directory.sync_all());
        Ok(())
    }
}

impl FrameWriter {
    fn write_frame(&mut self, value: &impl Serialize) -> io::Result<Span> {
        let frame = self.compressor.compress(&postcard::to_stdvec(value).map_err(io::Error::other)?)?;
        self.output.write_all(&frame)?;
        let span = Span { offset: self.offset, length: frame.len() as u64 };
        self.offset += span.length;
        Ok(span)
    }
}

/// Serializes a slice with one copy, where serde's default would serialize each byte separately.
struct RawBytes<'a>(&'a [u8]);

impl Serialize for RawBytes<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0)
    }
}

fn find_min_max(values: impl Iterator<Item = u64>) -> Option<(u64, u64)> {
    values.map(|value| (value, value)).reduce(|(min, max), (value, _)| (min.min(value), max.max(value)))
}
