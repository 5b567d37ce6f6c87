//! The tables of sacct and sstat: parsable with any delimiter, or fixed-width.

mod aggregator;
mod field;
mod header;
mod layout;
mod row;

use std::collections::VecDeque;

pub(super) use aggregator::LiveSteps;
use aggregator::RowAggregator;
use bstr::ByteSlice;
use field::Field;
use layout::{Cells, Layout, MAX_EXTRA_DELIMITER_COUNT};
use row::ParseError;

use crate::clock::Clock;
use crate::{Input, Result, Sink};

/// Maximum number of lines that one row's free text may span.
const MAX_LINES_PER_ROW: usize = 1000;

#[derive(Clone, Debug)]
pub struct Table {
    fields: Vec<Field>,
    /// Column index of each field; `usize::MAX` if the field is absent.
    column_indices: [usize; Field::COUNT],
    layout: Layout,
    /// Number of lines up to and including the header.
    header_line_count: u64,
}

impl Table {
    fn new(fields: Vec<Field>, layout: Layout) -> Self {
        let mut column_indices = [usize::MAX; Field::COUNT];
        fields.iter().enumerate().rev().for_each(|(index, &field)| column_indices[field as usize] = index);
        Self { fields, column_indices, layout, header_line_count: 0 }
    }

    /// Creates the table for a `sacct -p --noheader` query with the fields `names`.
    pub(super) fn from_query_fields(names: &[&str], delimiter: &str) -> Self {
        let layout = Layout::Delimited { delimiter: delimiter.to_owned(), trailing: true };
        Self::new(names.iter().map(|name| Field::from_heading(name)).collect(), layout)
    }

    fn has_column(&self, field: Field) -> bool {
        self.column_indices[field as usize] < self.fields.len()
    }

    pub fn read_jobs(self, input: &mut Input, sink: &mut Sink) -> Result<()> {
        self.read_with_live_steps(LiveSteps::default(), input, sink)
    }

    pub(super) fn read_with_live_steps(self, live_steps: LiveSteps, input: &mut Input, sink: &mut Sink) -> Result<()> {
        let mut reader = TableReader {
            table: self,
            aggregator: RowAggregator::default(),
            cells: Cells::default(),
            clock: Clock::with_local_zone(),
            fragments: VecDeque::new(),
        };
        reader.aggregator.live_steps = live_steps;
        let mut line = Vec::new();
        while input.read_next_line(&mut line)? {
            if input.line_number() > reader.table.header_line_count {
                reader.process_line(&line, input.line_number(), sink)?;
                if input.is_line_unterminated() && reader.table.may_have_truncated_size(&line) {
                    reader.aggregator.record_skipped_line(&line.to_str_lossy());
                    sink.add_warning(
                        "the last line may be truncated in the middle of a size, so that memory is a lower bound",
                    );
                }
            }
        }
        reader.discard_fragments(reader.fragments.len(), sink);
        reader.aggregator.flush_job(sink)
    }

    /// Returns whether `line` may end inside a size: `8123456K` truncated anywhere parses as a small number of bytes.
    fn may_have_truncated_size(&self, line: &[u8]) -> bool {
        use Field::{MaxRss, MeanRss, UsageMax, UsageMean, UsageTotal};
        matches!(self.fields.last(), Some(MaxRss | MeanRss | UsageMax | UsageMean | UsageTotal))
            && line.last().is_some_and(u8::is_ascii_digit)
    }

    /// Parses the sstat rows in `text`.
    pub(super) fn parse_live_steps(&self, text: &[u8]) -> LiveSteps {
        let (mut steps, mut cells, clock) = (LiveSteps::default(), Cells::default(), Clock::with_local_zone());
        for line in text.lines() {
            if let Ok((id, step)) =
                row::parse_row(self, line, &mut cells, &clock).and_then(|row| Ok((row.id, row.read_step()?)))
            {
                steps.entry(id.into()).or_default().push(step);
            }
        }
        steps
    }
}

struct TableReader {
    table: Table,
    aggregator: RowAggregator,
    cells: Cells,
    clock: Clock,
    /// Lines that are not a valid row alone, but may form one with the following lines.
    fragments: VecDeque<RowFragment>,
}

struct RowFragment {
    line: Vec<u8>,
    line_number: u64,
    size: usize,
    error: ParseError,
}

impl TableReader {
    fn process_line(&mut self, line: &[u8], line_number: u64, sink: &mut Sink) -> Result<()> {
        if self.fragments.is_empty() {
            let Err(error) = self.try_add_row(line, sink)? else { return Ok(()) };
            return self.buffer_fragment(line, line_number, error, sink);
        }
        match row::parse_row(&self.table, line, &mut self.cells, &self.clock) {
            Ok(_) => {
                self.discard_fragments(self.fragments.len(), sink);
                self.process_line(line, line_number, sink)
            }
            Err(error) => self.buffer_fragment(line, line_number, error, sink),
        }
    }

    fn try_add_row(&mut self, line: &[u8], sink: &mut Sink) -> Result<Result<(), ParseError>> {
        match row::parse_row(&self.table, line, &mut self.cells, &self.clock) {
            Ok(row) => self.aggregator.add_row(&row, sink),
            Err(error) => Ok(Err(error)),
        }
    }

    fn buffer_fragment(&mut self, line: &[u8], line_number: u64, error: ParseError, sink: &mut Sink) -> Result<()> {
        // Each of several concatenated dumps has its own header.
        let fixed_width_table =
            self.fragments.back().and_then(|previous| Table::from_header(&previous.line, Some(line)));
        if let Some(table) =
            fixed_width_table.inspect(|_| drop(self.fragments.pop_back())).or_else(|| Table::from_header(line, None))
        {
            self.discard_fragments(self.fragments.len(), sink);
            self.table = table;
            return Ok(());
        }
        let (size, row_size) = self.table.layout.measure_completeness(line, self.table.fields.len());
        self.fragments.push_back(RowFragment { line: line.to_vec(), line_number, size, error });
        if size > 0 {
            self.join_fragments(row_size, sink)?;
        }
        self.discard_fragments(self.fragments.len().saturating_sub(MAX_LINES_PER_ROW), sink);
        Ok(())
    }

    /// Joins buffered fragments, ending with the newest, into a row whose job name or command line contains line
    /// breaks.
    fn join_fragments(&mut self, row_size: usize, sink: &mut Sink) -> Result<()> {
        let (mut size, mut attempt_count) = (0, 0);
        for start_index in (0..self.fragments.len()).rev() {
            let fragment_size = self.fragments[start_index].size;
            size += fragment_size;
            let is_newest = start_index + 1 == self.fragments.len();
            if fragment_size >= row_size && !is_newest
                || size > row_size + MAX_EXTRA_DELIMITER_COUNT
                || attempt_count > 8
            {
                break;
            }
            if size >= row_size && !is_newest {
                attempt_count += 1;
                let joined = bstr::join("\n", self.fragments.range(start_index..).map(|fragment| &fragment.line));
                if self.try_add_row(&joined, sink)?.is_ok() {
                    self.fragments.truncate(start_index);
                    self.discard_fragments(start_index, sink);
                    break;
                }
            }
        }
        Ok(())
    }

    fn discard_fragments(&mut self, count: usize, sink: &mut Sink) {
        let ends_in_free_text = self.table.fields.last().is_some_and(|last| last.is_free_text())
            && matches!(self.table.layout, Layout::Delimited { trailing: false, .. });
        for fragment in self.fragments.drain(..count) {
            let text = fragment.line.to_str_lossy();
            let is_rest_of_last_field = ends_in_free_text
                && (fragment.size == 0 || fragment.size < 3 && !text.starts_with(|c: char| c.is_ascii_digit()));
            if text.contains(char::is_alphanumeric) && !is_rest_of_last_field {
                self.aggregator.record_skipped_line(&text);
                sink.report_unreadable(fragment.line_number, fragment.error);
            }
        }
    }
}
