//! sacct's fixed-width tables inside a job's log, where an epilogue may print several with different columns.

use bstr::ByteSlice;
use jobsize_core::State;
use jobsize_core::job::Caveat;

use super::{Table, values};
use crate::{Error, Input, Result, Sink};

/// Returns one parsable table with the columns of all the tables in `text`, joined by their first column, the job ID.
fn join_tables(text: &[u8]) -> Option<String> {
    let text = text.to_str_lossy();
    let lines: Vec<&str> = text.lines().collect();
    let (mut headings, mut rows) = (Vec::<&str>::new(), Vec::<Vec<&str>>::new());
    let is_separator = |line: &str| line.starts_with("--") && line.trim_matches(['-', ' ']).is_empty();
    let is_header = |&index: &usize| lines[index].trim_start().starts_with("JobID") && is_separator(lines[index + 1]);
    for start in (0..lines.len().saturating_sub(1)).filter(is_header) {
        let widths = lines[start + 1].split(' ').filter(|dashes| !dashes.is_empty()).map(str::len);
        let spans: Vec<_> =
            widths.scan(0, |offset, width| Some(std::mem::replace(offset, *offset + width + 1)..*offset)).collect();
        let split_cells = |index: usize| -> Vec<&str> {
            let get_cell =
                |span: &std::ops::Range<usize>| lines[index].get(span.start..span.end.min(lines[index].len()));
            spans.iter().map(|span| get_cell(span).unwrap_or_default().trim()).collect()
        };
        let columns: Vec<usize> =
            split_cells(start).into_iter().map(|heading| find_or_push(&mut headings, heading)).collect();
        for cells in
            (start + 2..lines.len()).map(split_cells).take_while(|cells| values::parse_job_id(cells[0]).is_some())
        {
            let index = rows.iter().position(|row| row[0] == cells[0]).unwrap_or(rows.len());
            rows.resize(rows.len().max(index + 1), Vec::new());
            rows[index].resize(headings.len(), "");
            columns.iter().zip(cells).for_each(|(&column, cell)| rows[index][column] = cell);
        }
    }
    rows.iter_mut().for_each(|row| row.resize(headings.len(), ""));
    (!rows.is_empty()).then(|| std::iter::once(&headings).chain(&rows).map(|row| row.join("|") + "\n").collect())
}

fn find_or_push<'a>(items: &mut Vec<&'a str>, item: &'a str) -> usize {
    items.iter().position(|other| *other == item).unwrap_or_else(|| {
        items.push(item);
        items.len() - 1
    })
}

pub fn matches_format(prefix: &[u8]) -> bool {
    prefix.contains_str("JobID") && join_tables(prefix).is_some()
}

/// Returns whether `prefix` has tables with different columns, which only this reader joins.
pub fn has_several_layouts(prefix: &[u8]) -> bool {
    let is_header = |line: &&[u8]| line.trim_ascii_start().starts_with(b"JobID ");
    let mut headers = prefix.lines().filter(is_header);
    headers.next().is_some_and(|first| headers.any(|other| other != first))
}

pub fn read_jobs(input: &mut Input, sink: &mut Sink) -> Result<()> {
    let text = join_tables(input.head()).ok_or(Error::UnknownFormat)?;
    let table = Table::detect(text.as_bytes(), None)?.ok_or(Error::UnknownFormat)?;
    for mut job in sink.collect_jobs(|sink| table.read_jobs(&mut Input::new(text.as_bytes())?, sink))? {
        match (job.state, job.exit_code) {
            (State::Unknown, Some(1..)) => job.state = State::Failed,
            // The table was printed before the job had a final state.
            (State::Unknown | State::Running, _) => job.add_caveat(Caveat::SavedByJob),
            _ => {}
        }
        sink.push_job(job)?;
    }
    Ok(())
}
