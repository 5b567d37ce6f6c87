//! Reads the table from CSV, as exported or as saved by a spreadsheet.

use std::borrow::Cow;
use std::io::Read;

use jobsize_core::Job;
use jobsize_core::table::{self, RowSyntax};

use super::{COLUMNS, Cell, Column, ColumnType, ImportError, build_job};

/// Returns the byte offset of the header in `prefix`, and its separator.
pub fn find_header(prefix: &[u8]) -> Option<(usize, u8)> {
    let (row, ()) = table::find_header(prefix, b",;\t|", RowSyntax::Lines(b"\n"), usize::MAX, |row| {
        let has_column = |name| row.cells.iter().any(|header_cell| matches_column_name(header_cell, name));
        (has_column("id") && has_column("used_seconds")).then_some(())
    })?;
    Some((row.span.start, row.delimiter))
}

pub fn read_jobs<E: From<ImportError>>(
    input: impl Read,
    separator: u8,
    mut visit: impl FnMut(Job) -> Result<(), E>,
) -> Result<(), E> {
    let mut reader = csv::ReaderBuilder::new().delimiter(separator).flexible(true).from_reader(input);
    let header = reader.byte_headers().map_err(ImportError::from)?.clone();
    let column_index = |column: &'static Column| {
        Some((column, header.iter().position(|header_cell| matches_column_name(header_cell, column.name))?))
    };
    let column_indices: Vec<_> = COLUMNS.iter().filter_map(column_index).collect();
    // Whitespace is part of a value, unless the header shows that all cells are padded.
    let is_padded = header.iter().any(|header_cell| header_cell != header_cell.trim_ascii());
    let is_total =
        |record: &csv::ByteRecord| record.iter().next().is_some_and(|first| matches_column_name(first, "total"));
    let (mut record, mut row) = (csv::ByteRecord::new(), 0);
    while reader.read_byte_record(&mut record).map_err(ImportError::from)? {
        if record.as_slice().trim_ascii().is_empty() || record == header || is_total(&record) {
            continue;
        }
        if is_padded {
            record.trim();
        }
        row += 1;
        if record.len() != header.len() {
            let message = format!("job {row} has {} cells, and the header has {}", record.len(), header.len());
            return Err(ImportError::InvalidSchema(message).into());
        }
        visit(build_job(
            row,
            column_indices
                .iter()
                .map(|&(column, column_index)| (column, parse_cell(&record[column_index], column.kind, separator))),
        )?)?;
    }
    Ok(())
}

fn matches_column_name(header_cell: &[u8], name: &str) -> bool {
    let header_cell = header_cell.trim_ascii();
    header_cell
        .strip_prefix(b"\"")
        .and_then(|header_cell| header_cell.strip_suffix(b"\""))
        .unwrap_or(header_cell)
        .eq_ignore_ascii_case(name.as_bytes())
}

fn parse_cell(bytes: &[u8], kind: ColumnType, separator: u8) -> Cell<'_> {
    // Export prefixes an apostrophe to text that a spreadsheet would evaluate as a formula.
    let is_escaped_formula =
        |rest: &&[u8]| rest.iter().find(|&&byte| byte != b' ').is_some_and(|byte| b"=+-@\t\r\n".contains(byte));
    match String::from_utf8_lossy(bytes.strip_prefix(b"'").filter(is_escaped_formula).unwrap_or(bytes)) {
        text if text.is_empty() => Cell::Null,
        text if kind == ColumnType::Real && separator == b';' => Cell::Text(Cow::Owned(text.replace(',', "."))),
        text => Cell::Text(text),
    }
}
