//! Reads the parts of a history file that a query needs, and verifies their checksums.

use std::cell::RefCell;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::SystemTime;

use jobsize_core::Job;
use serde::Deserialize;
use zstd::bulk::Decompressor;

use super::job::StoredJob;
use super::sections::Sections;
use super::series::StoredSeries;
use super::{Block, Footer, HEADER_BYTES, Index, MAGIC, PAGE_RECORDS, Span, VERSION};
use crate::{Error, Result};

/// A smaller file is loaded into memory and closed, so that thousands of uncompacted files cannot exhaust file
/// descriptors.
const MIN_KEEP_OPEN_BYTES: u64 = 128 << 10;
/// A frame that declares a larger size is treated as corrupt.
const MAX_FRAME_BYTES: u64 = 1 << 30;

thread_local!(static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default());

pub struct Segment {
    pub name: String,
    pub path: PathBuf,
    pub modified_time: SystemTime,
    pub footer: Footer,
    pub length: u64,
    content: Content,
}

enum Content {
    File(File),
    Buffer(Vec<u8>),
}

pub struct EncodedRecord {
    pub key: u64,
    page: Rc<Vec<u8>>,
    byte_range: Range<usize>,
}

impl Segment {
    pub fn open(path: PathBuf, name: String) -> Result<Self> {
        let open = || {
            let file = File::open(&path)?;
            let metadata = file.metadata()?;
            if metadata.len() >= MIN_KEEP_OPEN_BYTES {
                return Ok((Content::File(file), metadata.len(), metadata.modified()?));
            }
            let mut bytes = vec![0; metadata.len() as usize];
            file.read_exact_at(&mut bytes, 0)?;
            Ok((Content::Buffer(bytes), metadata.len(), metadata.modified()?))
        };
        let (content, length, modified_time) = open().map_err(Error::map_read_error(&path))?;
        let mut segment = Self { name, path, modified_time, footer: Footer::default(), length, content };
        segment.check_version()?;
        segment.footer = segment.read_footer()?;
        Ok(segment)
    }

    pub fn count_records(&self) -> usize {
        self.footer.blocks.iter().map(|block| block.record_count as usize).sum()
    }

    pub fn with_index<T>(&self, block: &Block, callback: impl FnOnce(&Index) -> T) -> Result<T> {
        Ok(callback(&self.parse(&self.read_frame(block.index)?)?))
    }

    /// Returns the records of `block` whose keys satisfy `is_selected`, in descending key order.
    pub fn find_records(&self, block: &Block, is_selected: impl Fn(u64) -> bool) -> Result<Vec<EncodedRecord>> {
        let keys: Vec<u64> =
            self.with_index(block, |index| index.keys.iter().map(|key| key.wrapping_add(block.first_key)).collect())?;
        let mut matches = Vec::new();
        for (keys, &span) in keys.chunks(PAGE_RECORDS).zip(&block.pages) {
            if !keys.iter().any(|&key| is_selected(key)) {
                continue;
            }
            let page = Rc::new(self.read_frame(span)?);
            let records: Vec<&[u8]> = self.parse(&page)?;
            for (&key, record) in keys.iter().zip(records).filter(|(key, _)| is_selected(**key)) {
                let start = record.as_ptr().addr() - page.as_ptr().addr();
                matches.push(EncodedRecord { key, page: page.clone(), byte_range: start..start + record.len() });
            }
        }
        matches.sort_by_key(|record| record.key);
        matches.reverse();
        Ok(matches)
    }

    /// Without `with_series`, a recorded job has its summary in place of its series.
    pub fn decode_job(&self, record: &EncodedRecord, with_series: bool) -> Result<Job> {
        let (stored, sections): (StoredJob, _) =
            postcard::take_from_bytes(record.as_bytes()).map_err(|_| self.create_corrupt_error())?;
        let mut job = stored.decode().ok_or_else(|| self.create_corrupt_error())?;
        if !sections.is_empty() {
            serde_json::from_slice::<Sections>(sections).map_err(|_| self.create_corrupt_error())?.apply_to(&mut job);
        }
        // Version 1 stored no summary.
        if let Some((span, _)) = stored.series.filter(|_| with_series || job.summary.is_none()) {
            let series = self.parse::<StoredSeries>(&self.read_frame(span)?)?.decode();
            (job.series, job.summary) = (Some(Arc::new(series)), None);
        }
        if !with_series {
            job.drop_series();
        }
        Ok(job)
    }

    /// Checks every checksum in the file.
    pub fn verify(&self) -> Result<()> {
        for block in &self.footer.blocks {
            for record in self.find_records(block, |_| true)? {
                self.parse::<Option<Span>>(record.as_bytes())?.map(|series| self.read_frame(series)).transpose()?;
            }
        }
        Ok(())
    }

    fn check_version(&self) -> Result<()> {
        let header = self.read_bytes(Span { offset: 0, length: HEADER_BYTES })?;
        let versions = header.strip_prefix(MAGIC).map(|rest| rest.as_chunks().0);
        match versions {
            Some(&[version, version_copy]) if version == version_copy => match u32::from_le_bytes(version) {
                0 => Err(self.create_corrupt_error()),
                1..=VERSION => Ok(()),
                version => Err(Error::NewerVersion { path: self.path.clone(), version, max_version: VERSION }),
            },
            _ => Err(self.create_corrupt_error()),
        }
    }

    fn read_footer(&self) -> Result<Footer> {
        let end = self.length.saturating_sub(8);
        let length =
            self.read_bytes(Span { offset: end, length: 8 })?.try_into().map_err(|_| self.create_corrupt_error())?;
        let length = u64::from_le_bytes(length);
        let offset = end.checked_sub(length).ok_or_else(|| self.create_corrupt_error())?;
        self.parse(&self.read_frame(Span { offset, length })?)
    }

    fn read_frame(&self, span: Span) -> Result<Vec<u8>> {
        let frame = self.read_bytes(span)?;
        let size =
            zstd::zstd_safe::get_frame_content_size(&frame).ok().flatten().filter(|&size| size <= MAX_FRAME_BYTES);
        size.and_then(|size| DECOMPRESSOR.with_borrow_mut(|zstd| zstd.decompress(&frame, size as usize).ok()))
            .ok_or_else(|| self.create_corrupt_error())
    }

    fn read_bytes(&self, Span { offset, length }: Span) -> Result<Vec<u8>> {
        if offset.saturating_add(length) > self.length {
            return Err(self.create_corrupt_error());
        }
        match &self.content {
            Content::Buffer(bytes) => Ok(bytes[offset as usize..][..length as usize].to_vec()),
            Content::File(file) => {
                let mut bytes = vec![0; length as usize];
                file.read_exact_at(&mut bytes, offset).map_err(Error::map_read_error(&self.path))?;
                Ok(bytes)
            }
        }
    }

    fn parse<'a, T: Deserialize<'a>>(&self, bytes: &'a [u8]) -> Result<T> {
        postcard::from_bytes(bytes).map_err(|_| self.create_corrupt_error())
    }

    fn create_corrupt_error(&self) -> Error {
        Error::Corrupt { path: self.path.clone() }
    }
}

impl EncodedRecord {
    fn as_bytes(&self) -> &[u8] {
        &self.page[self.byte_range.clone()]
    }
}
