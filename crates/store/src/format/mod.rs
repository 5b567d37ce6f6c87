//! The binary format of a history file, as specified in docs/development/formats.md.
//!
//! Values are serialized positionally with postcard, from types private to this module, so renaming a field elsewhere
//! has no effect. Any change to these types requires a new `VERSION`, a reader for the old one, and a new fixture.
//! An optional addition needs none of that: it goes into `sections`.

mod job;
mod reader;
mod sections;
mod series;
mod writer;

use jobsize_core::Job;
use serde::{Deserialize, Serialize};

pub use reader::{EncodedRecord, Segment};
pub use writer::SegmentWriter;

use crate::Window;

/// Version 2 appends `sections` to a record.
pub const VERSION: u32 = 2;
pub const EXTENSION: &str = ".jobs";
pub const TEMPORARY_PREFIX: &str = ".new-";
/// Followed by two copies of the version, so that a corrupt byte is not misread as a newer version.
const MAGIC: &[u8; 8] = b"JOBSIZEH";
const HEADER_BYTES: u64 = 16;
/// Records per compressed page. Small, so that reading one job or name is cheap.
const PAGE_RECORDS: usize = 128;

/// The byte range of a zstd frame. Each frame has a checksum.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Span {
    offset: u64,
    length: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Footer {
    pub blocks: Vec<Block>,
    #[serde(rename = "notes")]
    pub metadata: SegmentMetadata,
}

/// Metadata stored in the same file as the jobs, so that both are published atomically.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SegmentMetadata {
    /// The history files whose entire content this segment contains.
    #[serde(rename = "replaces")]
    pub replaced_files: Vec<String>,
    /// The recordings imported into this segment.
    pub recordings: Vec<JournalFingerprint>,
    #[serde(rename = "synced")]
    pub synced_windows: Vec<Window>,
}

/// The name of one of a run's journals, and their total length. It changes on every append.
pub type JournalFingerprint = (String, u64);

/// The records of a key range, sorted by user and name so that equal values share pages.
#[derive(Serialize, Deserialize)]
pub struct Block {
    #[serde(rename = "records")]
    pub record_count: u32,
    pub first_key: u64,
    pub last_key: u64,
    /// The minimum and maximum raw ID in `Index::aliases`.
    #[serde(rename = "aliases")]
    pub alias_range: Option<(u64, u64)>,
    #[serde(rename = "latest")]
    pub latest_time: i64,
    pub has_unfinished: bool,
    index: Span,
    pages: Vec<Span>,
}

/// Describes the contents of a block, without its records.
#[derive(Default, Serialize, Deserialize)]
pub struct Index<'a> {
    /// Run-length encoding: a user, a job name, and the number of consecutive records that have them.
    #[serde(borrow)]
    pub runs: Vec<(&'a str, &'a str, u32)>,
    /// The key of each record, as an offset from `Block::first_key`.
    pub keys: Vec<u64>,
    /// A raw id, and the key of its record.
    pub aliases: Vec<(u64, u64)>,
    /// The keys of the records that `Block::latest_time` does not bound: they have not ended, or have no timestamps.
    #[serde(rename = "unfinished")]
    pub unfinished_keys: Vec<u64>,
}

/// Returns the key common to all records of a job, from any source: the job number in `id`, or a hash if it has none.
pub fn compute_key(id: &str) -> u64 {
    let digit_count = id.bytes().take_while(u8::is_ascii_digit).count();
    let hash_text = |text: &str| twox_hash::XxHash64::oneshot(0, text.as_bytes()) | 1 << 63;
    id[..digit_count].parse().unwrap_or_else(|_| hash_text(if digit_count == 0 { id } else { &id[..digit_count] }))
}

/// Returns the latest of the submit, start and end times of `job`.
pub fn get_latest_time(job: &Job) -> i64 {
    job.ended.max(job.started).max(job.submitted).unwrap_or(i64::MIN)
}

/// Assigns stable numeric codes to the variants of an enum. Adding a variant without a code is a compile error.
macro_rules! impl_enum_code {
    ($type:ident { $($variant:ident = $code:literal),* $(,)? }) => {
        impl super::EnumCode for $type {
            fn to_code(self) -> u8 {
                match self { $(Self::$variant => $code),* }
            }

            fn from_code(code: u8) -> Option<Self> {
                match code { $($code => Some(Self::$variant),)* _ => None }
            }
        }
    };
}
use impl_enum_code;

trait EnumCode: Sized {
    fn to_code(self) -> u8;
    fn from_code(code: u8) -> Option<Self>;
}
