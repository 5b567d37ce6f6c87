//! PBS Professional, OpenPBS and Torque. Each format is parsed into `Attributes`, which `JobAssembler` converts to a
//! job.

mod accounting;
mod allocation;
mod attributes;
mod exit_status;
mod json;
mod live;
mod pending;
mod records;
mod sliding_buffer;
mod submission;
mod summary;
mod text;
mod torque_xml;
mod usage;
mod values;

pub(crate) use attributes::{Attributes, Group};
pub use exit_status::apply_file_name_hint;
pub use live::detect_scheduler;
pub(crate) use live::is_job_id;
pub(crate) use records::JobAssembler;
pub(crate) use sliding_buffer::SlidingBuffer;
pub(crate) use summary::{emit_summary_job, has_summary_usage};

use crate::{Error, Input, Reader, Result, Sink};

type FormatReader = fn(&mut Input, &mut JobAssembler) -> Result<()>;

/// Returns the reader for the format of `prefix`: the first 64 KiB of the input or, as a fallback, the last.
pub fn detect_reader(prefix: &[u8]) -> Option<Reader> {
    detect_format(prefix).map(|_| read_jobs as Reader)
}

fn read_jobs(input: &mut Input, sink: &mut Sink) -> Result<()> {
    let mut records = JobAssembler::new(sink);
    detect_format(input.head()).ok_or(Error::UnknownFormat)?(input, &mut records)?;
    records.finish()
}

fn detect_format(prefix: &[u8]) -> Option<FormatReader> {
    if accounting::matches_format(prefix) {
        Some(accounting::read_jobs)
    } else if text::matches_format(prefix) {
        Some(text::read_jobs)
    } else if json::matches_format(prefix) {
        Some(json::read_jobs)
    } else {
        torque_xml::matches_format(prefix).then_some(torque_xml::read_jobs)
    }
}
