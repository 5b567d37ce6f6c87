//! Nextflow's traces, HTML reports and logs, and its config.

mod config;
mod fields;
mod log;
mod report;
mod trace;

use bstr::ByteSlice;
pub use config::format_config;
pub(crate) use log::read_log;
pub(crate) use report::read_report;
pub(crate) use trace::read_trace;

use crate::Format;
use crate::table::Header;

pub(crate) fn detect_format(head: &[u8]) -> Option<Format> {
    if head.trim_ascii_start().starts_with(b"<") {
        let has_title = head.to_ascii_lowercase().contains_str("nextflow workflow report");
        (has_title || head.contains_str("window.data") && head.contains_str("\"trace\""))
            .then_some(Format::NextflowReport)
    } else if log::matches_format(head) {
        Some(Format::NextflowLog)
    } else {
        Header::find(head, trace::is_header).map(|_| Format::NextflowTrace)
    }
}
