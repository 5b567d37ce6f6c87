//! Export and import of jobs as one flat table, which other tools can read.

mod from_csv;
mod from_json;
mod from_parquet;
mod to_json;
mod to_parquet;

use std::fs::File;
use std::io::{self, Read, Seek};

use jobsize_core::Job;

pub use jobsize_core::columns::{COLUMNS, Cell, Column, ColumnType};
pub use to_json::JsonExtras;
pub use to_parquet::ParquetWriter;

/// Incremented when the meaning of a column changes, but not when a column is added.
pub const VERSION: u32 = 1;
/// The key under which JSON and Parquet exports store `VERSION`.
pub const VERSION_KEY: &str = "jobsize_export";
const PARQUET_MAGIC: &[u8] = b"PAR1";
const PREFIX_BYTE_COUNT: usize = 8192;

#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    #[error("job {row}: {value:?} is not a valid `{column}`{}", get_format_hint(column))]
    InvalidValue { row: usize, column: &'static str, value: String },
    #[error("job {row} has no `id`")]
    MissingId { row: usize },
    #[error("the file has export format {0}, and this jobsize reads up to format {VERSION}; upgrade jobsize")]
    NewerVersion(u32),
    #[error("the file is not a table from `jobsize history export`: {0}")]
    InvalidSchema(String),
    #[error("jobsize reads Parquet only with zstd, Snappy or no compression; save it that way, or as CSV")]
    UnsupportedCompression,
    #[error("the file is corrupt; export it again")]
    Corrupt,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Csv(#[from] csv::Error),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error(transparent)]
    Parquet(#[from] parquet::errors::ParquetError),
}

/// Returns whether [`read_export`] reads a file that starts with `prefix`.
pub fn is_export(prefix: &[u8]) -> bool {
    let text = strip_bom(&prefix[..prefix.len().min(PREFIX_BYTE_COUNT)]);
    prefix.starts_with(PARQUET_MAGIC) || from_json::is_json_export(text) || from_csv::find_header(text).is_some()
}

fn strip_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text)
}

/// Calls `visit` for each job in a `file` written by `history export` or `report`. Returns `false` for any other file,
/// without calling `visit`.
pub fn read_export<E: From<ImportError>>(mut file: File, visit: impl FnMut(Job) -> Result<(), E>) -> Result<bool, E> {
    let mut prefix = Vec::new();
    file.by_ref().take(PREFIX_BYTE_COUNT as u64).read_to_end(&mut prefix).map_err(ImportError::from)?;
    let text = strip_bom(&prefix);
    let mut seek_to = |offset: usize| file.seek(io::SeekFrom::Start((prefix.len() - text.len() + offset) as u64));
    if prefix.starts_with(PARQUET_MAGIC) {
        from_parquet::read_jobs(file, visit)?;
    } else if from_json::is_json_export(text) {
        seek_to(0).map_err(ImportError::from)?;
        from_json::read_jobs(file, visit)?;
    } else if let Some((offset, separator)) = from_csv::find_header(text) {
        seek_to(offset).map_err(ImportError::from)?;
        from_csv::read_jobs(file, separator, visit)?;
    } else {
        return Ok(false);
    }
    Ok(true)
}

/// Returns whether `file`, which starts with `prefix`, has the version key of a JSON or Parquet export. CSV has none.
pub fn has_version_marker(file: File, prefix: &[u8]) -> bool {
    prefix.starts_with(format!("{{\"{VERSION_KEY}\":").as_bytes()) || from_parquet::has_version_marker(file)
}

/// Builds a job from `cells`, which must be in the order of `COLUMNS`. `row` is the 1-based row number for errors.
fn build_job<'a>(row: usize, cells: impl Iterator<Item = (&'static Column, Cell<'a>)>) -> Result<Job, ImportError> {
    let mut job = Job::default();
    for (column, cell) in cells.filter(|(_, cell)| *cell != Cell::Null) {
        (column.set)(&mut job, &cell).ok_or_else(|| {
            let value = cell.to_string().chars().take(60).collect();
            ImportError::InvalidValue { row, column: column.name, value }
        })?;
    }
    if job.id.is_empty() { Err(ImportError::MissingId { row }) } else { Ok(job) }
}

fn get_format_hint(column: &str) -> &'static str {
    match COLUMNS.iter().find(|candidate| candidate.name == column).map(|candidate| candidate.kind) {
        Some(ColumnType::Time) => "; write times with their zone, as 2026-03-01T09:30:00Z",
        Some(ColumnType::Integer) => "; write integers in full, with no separator, unit or exponent",
        Some(ColumnType::Real) => "; write a plain number, as 1234.5",
        _ => "",
    }
}

fn check_version(version: u32) -> Result<(), ImportError> {
    if version > VERSION { Err(ImportError::NewerVersion(version)) } else { Ok(()) }
}
