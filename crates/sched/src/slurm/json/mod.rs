//! `sacct --json` of every version, read one job at a time.

mod cursor;
mod lenient;
mod schema;

use bstr::ByteSlice;
use cursor::Cursor;
use serde::de::IgnoredAny;

use super::Record;
use crate::{Error, Input, Result, Sink};

pub fn matches_format(prefix: &[u8]) -> bool {
    let contains = |key: &str| prefix.contains_str(key);
    let starts_object = prefix.lines().take(10).any(|line| line.trim_ascii_start().starts_with(b"{"));
    // squeue's JSON has the same top-level structure, with different job fields.
    starts_object
        && contains("\"jobs\"")
        && (contains("\"submission\"")
            || contains("\"meta\"") && !contains("\"job_state\"") && !contains("\"accrue_time\""))
}

#[derive(serde::Deserialize)]
struct SlurmError {
    description: Option<String>,
    error: Option<String>,
}

/// Reads the jobs of one or more concatenated JSON documents from `input` into `sink`.
pub fn read_documents(input: &mut Input, sink: &mut Sink) -> Result<()> {
    let (mut cursor, mut record) = (Cursor::new(input), Record::default());
    while cursor.skip_to_object()? {
        while cursor.advance_to_next_item(b'}')? {
            let key: String = cursor.read_value()?.map_err(Error::InvalidData)?;
            cursor.expect_byte(b':')?;
            match &*key {
                "jobs" => read_jobs(&mut cursor, &mut record, sink)?,
                "errors" => {
                    let errors: Vec<SlurmError> = cursor.read_value()?.unwrap_or_default();
                    let message =
                        errors.into_iter().filter_map(|slurm_error| slurm_error.description.or(slurm_error.error));
                    message.for_each(|message| {
                        sink.report_unreadable(0, format_args!("Slurm wrote an error in place of jobs: {message}"))
                    });
                }
                _ => drop(cursor.read_value::<IgnoredAny>()?),
            }
        }
    }
    Ok(())
}

fn read_jobs(cursor: &mut Cursor, record: &mut Record, sink: &mut Sink) -> Result<()> {
    cursor.expect_byte(b'[')?;
    let mut job_number = 0u64;
    while cursor.advance_to_next_item(b']')? {
        job_number += 1;
        match cursor.read_value::<schema::JobJson>()? {
            Ok(job) if !job.has_id() => {
                sink.report_unreadable(0, format_args!("job {job_number} of the list has no job_id"))
            }
            Ok(job) => {
                job.fill_record(record);
                record.emit_job(sink)?;
            }
            Err(cause) => sink.report_unreadable(0, format_args!("job {job_number} of the list: {cause}")),
        }
    }
    Ok(())
}
