//! Detects a table's columns and layout.

use bstr::ByteSlice;
use jobsize_core::table::{RowSyntax, find_header};

use super::field::Field;
use super::layout::{Cells, Layout};
use super::{Table, row};
use crate::clock::Clock;
use crate::slurm::values;
use crate::{Error, Result};

/// Allows for a prompt or a title. A table further into a job's log is ignored.
const MAX_PREAMBLE_LINE_COUNT: usize = 30;
const MAX_COLUMN_COUNT: usize = 400;

impl Table {
    /// Returns the table that begins in `head`, if any. `columns` replaces a missing header.
    pub fn detect(head: &[u8], columns: Option<&str>) -> Result<Option<Self>> {
        // sacct's delimiter can be any string, so `from_header` infers it from the unsplit line.
        let header = find_header(head, b"\n", RowSyntax::Lines(b"\n"), MAX_PREAMBLE_LINE_COUNT, |row| {
            let mut lines = head[row.span.start..].lines();
            Self::from_header(lines.next()?, lines.next())
        });
        if let Some((row, table)) = header {
            return match table.has_column(Field::Id) || table.has_column(Field::RawId) {
                true => Ok(Some(Self { header_line_count: row.line_number, ..table })),
                false => {
                    Err(Error::InvalidData("the table has no JobID column; add JobID to sacct's --format".to_owned()))
                }
            };
        }
        let lines: Vec<&[u8]> = head.lines().take(MAX_PREAMBLE_LINE_COUNT).collect();
        let is_headerless = lines.iter().any(|line| is_probable_sacct_row(line));
        let inferred_table = columns.and_then(|columns| Self::from_rows(&lines, columns));
        match (inferred_table, columns) {
            (None, None) if is_headerless => Err(Error::InvalidData(
                "the input looks like sacct output with no header; name its columns with --columns JobID,State,..."
                    .to_owned(),
            )),
            (None, Some(_)) if is_headerless => Err(Error::InvalidData(
                "the rows do not fit --columns; give the full list that was passed to `sacct -P --format`, with JobID"
                    .to_owned(),
            )),
            (inferred_table, _) => Ok(inferred_table),
        }
    }

    pub(super) fn from_header(line: &[u8], next_line: Option<&[u8]>) -> Option<Self> {
        // Other programs print lists of jobs too, but without sacct's names for usage.
        let is_usage_header = || {
            line.trim_ascii_start().starts_with(b"JobID ")
                && ["MaxRSS", "TotalCPU"].iter().any(|heading| line.contains_str(heading))
        };
        let is_aligned = |layout: &Layout| next_line.is_some_and(|row| layout.split_cells(row, &mut Cells::default()));
        let mut layout = next_line
            .and_then(Layout::from_separator_line)
            .or_else(|| detect_header_delimiter(line))
            .or_else(|| is_usage_header().then(|| Layout::from_heading_line(line))?.filter(is_aligned))?;
        let mut cells = Cells::default();
        layout.split_cells(line, &mut cells);
        if let Layout::Delimited { trailing, .. } = &mut layout {
            *trailing = cells.spans.pop_if(|last| last.start == last.end).is_some();
        }
        let fields: Vec<Field> = cells.iter().map(Field::from_heading).collect();
        let known_field_count = fields.iter().filter(|&&field| field != Field::Other).count();
        let has_valid_headings =
            cells.iter().all(|cell| cell.bytes().all(|c| c.is_ascii_alphanumeric() || b"_ :".contains(&c)));
        // The tables of squeue and qstat have a job id and a user too, but no usage.
        let is_queue_listing = cells.iter().any(|cell| matches!(cell, "ST" | "S" | "NAME" | "TIME" | "NODES"));
        let has_id_column = fields.contains(&Field::Id) || fields.contains(&Field::RawId);
        let has_usage_column =
            fields.iter().any(|field| matches!(field, Field::MaxRss | Field::TotalCpu | Field::RequestedMemory));
        (has_valid_headings
            && !is_queue_listing
            && known_field_count >= 2
            && (has_id_column || has_usage_column)
            && fields.len() <= MAX_COLUMN_COUNT)
            .then(|| Self::new(fields, layout))
    }

    /// Tries each punctuation character in `lines` as the delimiter, and selects the one that parses the most rows.
    fn from_rows(lines: &[&[u8]], columns: &str) -> Option<Self> {
        let fields: Vec<Field> = columns.split([',', '|']).take(MAX_COLUMN_COUNT).map(Field::from_format).collect();
        let text = lines.join(&b'\n').to_str_lossy().into_owned();
        let mut delimiter_candidates: Vec<char> =
            text.chars().filter(|c| !c.is_alphanumeric() && !" \n:.-_=/".contains(*c)).collect();
        delimiter_candidates.sort_unstable();
        delimiter_candidates.dedup();
        let (clock, mut cells) = (Clock::with_local_zone(), Cells::default());
        let tables = delimiter_candidates.into_iter().take(40).flat_map(|delimiter_char| {
            let delimiter = extend_delimiter(&text, delimiter_char);
            [false, true]
                .map(|trailing| Self::new(fields.clone(), Layout::Delimited { delimiter: delimiter.clone(), trailing }))
        });
        let mut score_table = |table: &Self| {
            let is_exact_match = |line: &&&[u8]| matches!(table.layout.measure_completeness(line, fields.len()), (actual, expected) if actual == expected);
            let parsed_lines = lines.iter().filter(|line| row::parse_row(table, line, &mut cells, &clock).is_ok());
            parsed_lines.map(|line| 1 + usize::from(is_exact_match(&line))).sum::<usize>()
        };
        let (score, table) = tables.map(|table| (score_table(&table), table)).max_by_key(|(score, _)| *score)?;
        (score > 0).then_some(table)
    }
}

/// Returns a delimited layout that uses the text between the first two column names in `line`.
fn detect_header_delimiter(line: &[u8]) -> Option<Layout> {
    let line = line.to_str().ok()?.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || " \"".contains(c));
    let delimiter = line.split(|c: char| c.is_ascii_alphanumeric() || " \"".contains(c)).next()?;
    (!delimiter.is_empty()).then(|| Layout::Delimited { delimiter: delimiter.to_owned(), trailing: false })
}

/// Extends `delimiter_char` with the characters that always follow it in `text`, as in `|#`.
fn extend_delimiter(text: &str, delimiter_char: char) -> String {
    let mut delimiter = delimiter_char.to_string();
    while let Some(next_char) = text.split_once(&delimiter).and_then(|(_, remainder)| remainder.chars().next()) {
        let extended = format!("{delimiter}{next_char}");
        if next_char.is_alphanumeric()
            || delimiter.len() > 8
            || text.matches(&extended).count() < text.matches(&delimiter).count()
        {
            break;
        }
        delimiter = extended;
    }
    delimiter
}

/// Returns whether `line` has delimited cells with a job ID and either a Slurm state or a `.batch` step.
fn is_probable_sacct_row(line: &[u8]) -> bool {
    let text = line.to_str_lossy();
    let cells: Vec<&str> = text.split(|c: char| matches!(c, '|' | ';') || c.is_control() || !c.is_ascii()).collect();
    let is_state = |cell: &str| {
        cell.starts_with(|c: char| c.is_ascii_uppercase()) && values::parse_state(cell) > Some(Default::default())
    };
    let is_slurm_specific = |cell: &&str| is_state(cell) || cell.ends_with(".batch");
    cells.len() > 2
        && cells.iter().any(is_slurm_specific)
        && cells.iter().any(|cell| values::parse_job_id(cell.trim_start_matches('#')).is_some())
}
