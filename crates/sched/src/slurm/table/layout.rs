//! Splits a table line into cells.

use std::ops::Range;

use bstr::ByteSlice;
use rustc_hash::FxHashSet;

use super::field::Field;

/// Maximum number of delimiters inside one row's free text.
pub const MAX_EXTRA_DELIMITER_COUNT: usize = 256;
const DEFAULT_ID_WIDTH: usize = 12;

#[derive(Clone, Debug)]
pub enum Layout {
    /// `trailing` is for `sacct -p`, which also ends each row with the delimiter.
    Delimited { delimiter: String, trailing: bool },
    /// The byte range of each column; sacct pads by bytes.
    Fixed(Vec<Range<usize>>),
}

/// Cell buffer, reused across rows.
#[derive(Default)]
pub struct Cells {
    pub text: String,
    pub spans: Vec<Range<usize>>,
}

impl Cells {
    fn push(&mut self, cell: &[u8]) {
        let start = self.text.len();
        self.text.push_str(&cell.to_str_lossy());
        self.spans.push(start..self.text.len());
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.spans.iter().map(|span| self.text[span.clone()].trim_ascii())
    }
}

impl Layout {
    /// Creates a fixed-width layout from the `line` of dashes under the header.
    pub fn from_separator_line(line: &[u8]) -> Option<Self> {
        let boundaries: Vec<usize> = (0..=line.len())
            .filter(|&offset| (line.get(offset) == Some(&b'-')) != (offset > 0 && line[offset - 1] == b'-'))
            .collect();
        let is_separator = boundaries.len() >= 4 && line.iter().all(|c| b"- ".contains(c));
        is_separator.then(|| Self::Fixed(boundaries.chunks(2).map(|bounds| bounds[0]..bounds[1]).collect()))
    }

    /// Creates a fixed-width layout from a header `line` with no dashes under it. sacct aligns each heading with the
    /// end of its column, except that of the job ID.
    pub fn from_heading_line(line: &[u8]) -> Option<Self> {
        let is_end = |&offset: &usize| line[offset - 1] != b' ' && line.get(offset).is_none_or(|&byte| byte == b' ');
        let mut end_offsets: Vec<usize> = (1..=line.len()).filter(is_end).collect();
        if line.starts_with(b"JobID ") && line.get(5..=DEFAULT_ID_WIDTH)?.trim().is_empty() {
            end_offsets[0] = DEFAULT_ID_WIDTH;
        }
        let start_offsets = std::iter::once(0).chain(end_offsets.iter().map(|end| end + 1));
        Some(Self::Fixed(start_offsets.zip(&end_offsets).map(|(start, &end)| start..end).collect()))
    }

    /// Returns the size of `line` and the size of a complete row: in delimiters, or in bytes for a fixed-width layout.
    pub fn measure_completeness(&self, line: &[u8], column_count: usize) -> (usize, usize) {
        match self {
            Self::Delimited { delimiter, trailing } => {
                (line.find_iter(delimiter).count(), column_count - usize::from(!trailing))
            }
            Self::Fixed(spans) => (line.len() + 1, spans.last().map_or(0, |last| last.end)),
        }
    }

    /// Splits `line` at every delimiter or column boundary. Returns false if it is not aligned with the columns.
    pub fn split_cells(&self, line: &[u8], cells: &mut Cells) -> bool {
        cells.text.clear();
        cells.spans.clear();
        match self {
            Self::Fixed(spans) => {
                spans.iter().for_each(|span| cells.push(&line[span.start.min(line.len())..span.end.min(line.len())]));
                spans.iter().all(|span| line.get(span.end).is_none_or(|separator| *separator == b' '))
            }
            Self::Delimited { delimiter, .. } => {
                match delimiter.as_bytes() {
                    &[byte] if line.starts_with(b"\"") || byte != b'|' && line.contains_str([byte, b'"']) => {
                        split_quoted(line, byte, cells)
                    }
                    _ => split_unquoted(line, delimiter, cells),
                }
                true
            }
        }
    }

    /// Splits `line` into exactly one cell for each of `fields`. Returns false if that is impossible.
    pub fn split_into_fields(&self, line: &[u8], fields: &[Field], cells: &mut Cells) -> bool {
        if !self.split_cells(line, cells) {
            return false;
        }
        let Self::Delimited { delimiter, trailing } = self else { return true };
        if *trailing && cells.spans.pop().is_some_and(|last| !last.is_empty()) {
            return false;
        }
        match cells.spans.len().checked_sub(fields.len()) {
            Some(0) => true,
            Some(1..=MAX_EXTRA_DELIMITER_COUNT) => merge_extra_cells(fields, delimiter == ",", cells),
            _ => false,
        }
    }
}

fn split_unquoted(line: &[u8], delimiter: &str, cells: &mut Cells) {
    cells.text.push_str(&line.to_str_lossy());
    let (text, mut start) = (cells.text.as_bytes(), 0);
    let [first, rest @ ..] = delimiter.as_bytes() else { return };
    for_each_byte_offset(text, *first, |offset| {
        if offset >= start && (rest.is_empty() || text[offset + 1..].starts_with(rest)) {
            cells.spans.push(start..offset);
            start = offset + delimiter.len();
        }
    });
    cells.spans.push(start..text.len());
}

/// Calls `on_match` with each offset of `byte` in `text`, scanning eight bytes at a time. Cells are so short that
/// calling `memchr` for each costs twice as much.
fn for_each_byte_offset(text: &[u8], byte: u8, mut on_match: impl FnMut(usize)) {
    const LOW_BITS: u64 = u64::from_ne_bytes([0x7f; 8]);
    let (words, rest) = text.as_chunks::<8>();
    for (index, word) in words.iter().enumerate() {
        let xor_bits = u64::from_le_bytes(*word) ^ u64::from_ne_bytes([byte; 8]);
        let mut match_mask = !(((xor_bits & LOW_BITS) + LOW_BITS) | xor_bits | LOW_BITS);
        while match_mask != 0 {
            on_match(index * 8 + match_mask.trailing_zeros() as usize / 8);
            match_mask &= match_mask - 1;
        }
    }
    (text.len() - rest.len()..text.len()).filter(|&offset| text[offset] == byte).for_each(on_match);
}

/// Splits a `line` with CSV quoting. sacct never quotes, but a spreadsheet export of its output does.
fn split_quoted(line: &[u8], delimiter: u8, cells: &mut Cells) {
    let mut reader = csv_core::ReaderBuilder::new().delimiter(delimiter).build();
    let (mut rest, mut cell) = (line, vec![0; line.len() + 1]);
    let mut length = 0;
    loop {
        let (result, bytes_read, bytes_written) = reader.read_field(rest, &mut cell[length..]);
        (rest, length) = (&rest[bytes_read..], length + bytes_written);
        match result {
            csv_core::ReadFieldResult::InputEmpty => {}
            csv_core::ReadFieldResult::Field { record_end: false } => cells.push(&cell[..std::mem::take(&mut length)]),
            _ => return cells.push(&cell[..length]),
        }
    }
}

/// Merges the `cells` that were split at delimiters inside free text, such that every other field is valid.
fn merge_extra_cells(fields: &[Field], merge_lists: bool, cells: &mut Cells) -> bool {
    let mut search = CellMergeSearch { fields, cells, merge_lists, visited: FxHashSet::default() };
    let Some(mut spans) = search.find_spans(0, 0) else { return false };
    spans.reverse();
    cells.spans = spans;
    true
}

struct CellMergeSearch<'a> {
    fields: &'a [Field],
    cells: &'a Cells,
    merge_lists: bool,
    visited: FxHashSet<(usize, usize)>,
}

impl CellMergeSearch<'_> {
    /// Returns the spans of the fields from `column_index` onward, in reverse order.
    fn find_spans(&mut self, column_index: usize, cell_index: usize) -> Option<Vec<Range<usize>>> {
        let spans = &self.cells.spans;
        let Some(&field) = self.fields.get(column_index) else { return (cell_index == spans.len()).then(Vec::new) };
        if !self.visited.insert((column_index, cell_index)) {
            return None;
        }
        let extra_cell_count = spans.len() - cell_index - (self.fields.len() - column_index);
        let max_merge_count =
            if field.is_free_text() || self.merge_lists && field.is_list() { extra_cell_count } else { 0 };
        // Try the longest span first, so that a list retains all its pairs.
        (cell_index..=cell_index + max_merge_count).rev().find_map(|last| {
            let span = spans[cell_index].start..spans[last].end;
            field.is_valid_value(self.cells.text[span.clone()].trim_ascii()).then_some(())?;
            let mut remaining_spans = self.find_spans(column_index + 1, last + 1)?;
            remaining_spans.push(span);
            Some(remaining_spans)
        })
    }
}
