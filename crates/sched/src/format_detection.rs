//! Detects the input format from its content.

use bstr::ByteSlice;

use crate::job_table::JobTable;
use crate::slurm::{self, Table, embedded_tables};
use crate::{Error, Input, Reader, Result, Sink, pbs, summaries, unsupported};

/// Reads job records of any format from `input` into `sink`. `columns` names the fields of a headerless sacct dump.
pub fn read_jobs(input: Input, columns: Option<&str>, sink: &mut Sink) -> Result<()> {
    if let Some(sanitized) = input.is_fully_buffered().then(|| strip_paste_artifacts(input.head())).flatten() {
        return detect_format_and_read(Input::new(&sanitized[..])?, columns, sink);
    }
    detect_format_and_read(input, columns, sink)
}

/// Replaces no-break spaces (pasted from a web page or email) and removes ANSI color codes (from a terminal log).
/// Returns `None` if `text` has neither.
fn strip_paste_artifacts(text: &[u8]) -> Option<Vec<u8>> {
    const NO_BREAK_SPACE: &str = "\u{a0}";
    const ANSI_CSI: &[u8] = b"\x1b[";
    if !text.contains_str(NO_BREAK_SPACE) && !text.contains_str(ANSI_CSI) {
        return None;
    }
    let mut fragments = text.split_str(ANSI_CSI);
    let mut sanitized = fragments.next()?.to_vec();
    for fragment in fragments {
        match &fragment[fragment.iter().take_while(|byte| byte.is_ascii_digit() || **byte == b';').count()..] {
            [b'm' | b'K', rest @ ..] => sanitized.extend(rest),
            _ => sanitized.extend([ANSI_CSI, fragment].concat()),
        }
    }
    Some(sanitized.replace(NO_BREAK_SPACE, " "))
}

fn detect_format_and_read(mut input: Input, columns: Option<&str>, sink: &mut Sink) -> Result<()> {
    // Check for a table header first: free-text cells could match any other format.
    if let Some(table) = JobTable::detect(input.head()) {
        return table.read_jobs(&mut input, sink);
    }
    let is_short_log = input.is_fully_buffered() && embedded_tables::has_several_layouts(input.head());
    if is_short_log && embedded_tables::matches_format(input.head()) {
        return embedded_tables::read_jobs(&mut input, sink);
    }
    let detection_error = match Table::detect(input.head(), columns) {
        Ok(Some(table)) => return table.read_jobs(&mut input, sink),
        Ok(None) => unsupported::describe_input(input.head()).map_or(Error::UnknownFormat, Error::Unsupported),
        Err(error) => error,
    };
    if let Some(reader) = detect_reader(input.head(), sink) {
        return reader(&mut input, sink);
    }
    if input.is_fully_buffered() {
        // Torque prints nothing at all when it has no jobs.
        return if input.head().trim_ascii().is_empty() { Ok(()) } else { Err(detection_error) };
    }
    // A long log may end with a summary of its job.
    let tail = input.into_tail()?;
    detect_reader(&tail, sink).ok_or(detection_error)?(&mut Input::new(&tail[..])?, sink)
}

fn detect_reader(prefix: &[u8], sink: &Sink) -> Option<Reader> {
    slurm::detect_reader(prefix)
        .or_else(|| pbs::detect_reader(prefix))
        .or_else(|| summaries::matches_format(prefix, sink.summary_formats).then_some(summaries::read_jobs as Reader))
        .or_else(|| embedded_tables::matches_format(prefix).then_some(embedded_tables::read_jobs as Reader))
}
