//! Reads a trace file. Nextflow quotes nothing, so a text field can contain delimiters and line breaks.

use std::borrow::Cow;

use bstr::ByteSlice;
use jobsize_sched::{Error, Input, Result, Sink};

use super::fields::{FIELD_NAMES, Fields, TaskReader};
use crate::Records;
use crate::table::Header;

const DISTINCTIVE_COLUMNS: &str = "task_id native_id realtime peak_rss peak_vmem rchar";
const COMMON_COLUMNS: &str = "hash name process tag status exit attempt %cpu duration";
const MULTILINE_COLUMNS: [&str; 2] = ["script", "env"];
/// The sets of columns that may have a row's extra delimiters. A tag also appears in the name.
const TEXT_COLUMN_SETS: [&[&str]; 7] =
    [&["script"], &["env"], &["tag", "name"], &["name"], &["tag"], &["queue"], &["module"]];

pub fn is_header(header: &Header) -> bool {
    let (distinctive_count, common_count) =
        (header.count_columns(DISTINCTIVE_COLUMNS), header.count_columns(COMMON_COLUMNS));
    let has_trace_columns = distinctive_count > 0 && distinctive_count + common_count > 1
        || header.count_columns("hash %cpu exit") > 0 && header.count_columns("name process") > 0 && common_count > 3;
    // The nf-co2footprint plugin writes a second table of the same tasks, in which `time` is no limit.
    has_trace_columns && header.count_columns("co2e energy_consumption") == 0
}

struct Trace<'a> {
    header: Header,
    /// The column of each field.
    field_indices: Vec<Option<usize>>,
    task_reader: TaskReader,
    records: &'a mut Records,
}

pub fn read_trace(input: &mut Input, records: &mut Records, sink: &mut Sink) -> Result<()> {
    let header = Header::read(input, is_header)?;
    if header.count_columns("name process") == 0 {
        return Err(Error::InvalidData("the trace has no name or process column; add one to trace.fields".to_owned()));
    }
    let multiline_index = MULTILINE_COLUMNS.iter().filter_map(|name| header.find_column(name)).min();
    let field_indices = FIELD_NAMES.iter().map(|name| header.find_column(name)).collect();
    let mut trace = Trace { header, field_indices, task_reader: TaskReader::new(), records };
    let (mut line, mut row, mut row_line_number, mut delimiter_count) = (Vec::new(), Vec::new(), 0, 0);
    while input.read_next_line(&mut line)? {
        let Some(multiline_index) = multiline_index else {
            trace.read_row(&line, input.line_number(), sink);
            continue;
        };
        if delimiter_count + 1 >= trace.header.columns.len() && trace.starts_row(&line, multiline_index) {
            trace.read_row(&row, row_line_number, sink);
            (row, delimiter_count) = (Vec::new(), 0);
        }
        match row.is_empty() {
            true => row_line_number = input.line_number(),
            false => row.push(b'\n'),
        }
        delimiter_count += line.iter().filter(|&&byte| byte == trace.header.delimiter).count();
        row.extend(&line);
    }
    trace.read_row(&row, row_line_number, sink);
    Ok(())
}

impl Trace<'_> {
    /// Returns whether `line` has plausible cells for all columns before `multiline_index`.
    fn starts_row(&self, line: &[u8], multiline_index: usize) -> bool {
        let cells: Vec<&[u8]> = line.split(|&byte| byte == self.header.delimiter).collect();
        let is_plausible = |(column, cell): (&String, &&[u8])| match &**column {
            "task_id" => !cell.is_empty() && cell.iter().all(u8::is_ascii_digit),
            "hash" => cell.get(2) == Some(&b'/'),
            _ => cell.first().is_none_or(|first| !first.is_ascii_whitespace()),
        };
        cells.len() > multiline_index
            && self.header.columns[..multiline_index.min(2)].iter().zip(&cells).all(is_plausible)
    }

    fn read_row(&mut self, row: &[u8], line_number: u64, sink: &mut Sink) {
        let row = row.to_str_lossy();
        let cells = self.header.split_row(&row);
        if self.header.is_non_data_row(&cells) {
            return;
        }
        let result = match self.header.check_cell_count(&cells) {
            Ok(()) => self.add_task(&cells, sink),
            Err(cause) => {
                let mut layouts = TEXT_COLUMN_SETS
                    .iter()
                    .filter_map(|names| self.rejoin_cells(&cells, names))
                    .collect::<Vec<_>>()
                    .into_iter();
                layouts.find_map(|cells| self.add_task(&cells, sink).ok()).ok_or(cause)
            }
        };
        result.unwrap_or_else(|cause| sink.report_unreadable(line_number, cause));
    }

    fn add_task(&mut self, cells: &[Cow<str>], sink: &mut Sink) -> Result<(), String> {
        let fields = Fields::from_fn(|field| Some(&*cells[self.field_indices[field]?]));
        self.task_reader.add_task(&fields, self.records, sink)
    }

    /// Returns one cell for each column, with the extra `cells` divided evenly among the columns `names`.
    fn rejoin_cells(&self, cells: &[Cow<str>], names: &[&str]) -> Option<Vec<Cow<'static, str>>> {
        let indices: Vec<usize> = names.iter().map(|name| self.header.find_column(name)).collect::<Option<_>>()?;
        let extra_count =
            cells.len().checked_sub(self.header.columns.len()).filter(|count| count % names.len() == 0)?;
        let (delimiter, mut rest) = (char::from(self.header.delimiter).to_string(), cells);
        let take_cell = |index| {
            let parts;
            (parts, rest) = rest.split_at(if indices.contains(&index) { 1 + extra_count / names.len() } else { 1 });
            parts.join(&delimiter).into()
        };
        Some((0..self.header.columns.len()).map(take_cell).collect())
    }
}
