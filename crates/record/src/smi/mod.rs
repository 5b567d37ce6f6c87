//! GPU logs written by `nvidia-smi` and `dcgmi`.

mod columns;
mod devices;
mod dmon;
mod log;
mod query;
mod table;

use jobsize_core::Job;

use crate::Error;
use crate::format::strip_bom;

/// Every format but repeated tables is recognized from this many bytes.
const HEADER_BYTE_COUNT: usize = 4096;

/// Returns whether a file that starts with `prefix` is a GPU log.
pub fn is_smi_log(prefix: &[u8]) -> bool {
    let start = strip_bom(&prefix[..prefix.len().min(HEADER_BYTE_COUNT)]);
    dmon::matches_format(start) || query::matches_format(start) || table::matches_format(prefix)
}

/// Parses `text` into a job called `name`, which has only a duration and GPU metrics.
pub fn parse_log(text: &[u8], name: &str) -> Result<Job, Error> {
    let text = strip_bom(text);
    let start = &text[..text.len().min(HEADER_BYTE_COUNT)];
    let mut log = match () {
        () if dmon::matches_format(start) => dmon::parse_log(text)?,
        () if !query::matches_format(start) && table::matches_format(text) => table::parse_log(text)?,
        () => query::parse_log(text)?,
    };
    if log.rows.iter().all(|row| row.values.iter().all(Option::is_none)) {
        return Err(Error::Smi(
            "the log contains no samples; a MIG slice reports none, so use `jobsize record`".into(),
        ));
    }
    devices::separate_devices(&mut log)?;
    Ok(log.build_job(name))
}
