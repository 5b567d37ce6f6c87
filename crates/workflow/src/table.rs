//! The header and cells of the engines' tables, and the numbers in them.

use std::borrow::Cow;

use bstr::ByteSlice;
use jobsize_core::table::{RowSyntax, find_header, read_rows};
use jobsize_sched::{Error, Input, Result};

const MAX_PREAMBLE_LINE_COUNT: usize = 60;
const DELIMITERS: &[u8] = b"\t,;|";
const GROUP_SEPARATORS: [char; 6] = ['.', ',', ' ', '\'', '\u{a0}', '\u{202f}'];

pub struct Header {
    /// In lower case, with `_` between words.
    pub columns: Vec<String>,
    pub delimiter: u8,
    line_number: u64,
}

impl Header {
    /// Returns the first row of `head` whose columns satisfy `is_header`.
    pub fn find(head: &[u8], is_header: fn(&Self) -> bool) -> Option<Self> {
        let normalize =
            |cell: &[u8]| cell.to_str_lossy().trim().trim_matches('"').to_lowercase().replace([' ', '-'], "_");
        let header = find_header(head, DELIMITERS, RowSyntax::Lines(b"\n"), MAX_PREAMBLE_LINE_COUNT, |row| {
            let columns = (2..200).contains(&row.cells.len()).then(|| row.cells.iter().map(normalize).collect())?;
            Some(Self { columns, delimiter: row.delimiter, line_number: row.line_number }).filter(is_header)
        });
        header.map(|(_, header)| header)
    }

    /// Like [`Self::find`], but advances `input` to the first row.
    pub fn read(input: &mut Input, is_header: fn(&Self) -> bool) -> Result<Self> {
        let header = Self::find(input.head(), is_header).ok_or(Error::UnknownFormat)?;
        let mut line = Vec::new();
        while input.line_number() < header.line_number && input.read_next_line(&mut line)? {}
        Ok(header)
    }

    pub fn find_column(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| iter_letters(column).eq(iter_letters(name)))
    }

    /// Counts the space-separated `names` that are columns.
    pub fn count_columns(&self, names: &str) -> usize {
        names.split(' ').filter(|name| self.find_column(name).is_some()).count()
    }

    /// Splits `row` into cells. Quotes count only if that gives one cell for each column, as in a spreadsheet's file.
    pub fn split_row<'a>(&self, row: &'a str) -> Vec<Cow<'a, str>> {
        if row.contains('"')
            && let Some(quoted) = read_rows(row.as_bytes(), self.delimiter, RowSyntax::Csv).next()
            && quoted.cells.len() == self.columns.len()
            && quoted.span.end == row.len()
        {
            return quoted.cells.iter().map(|cell| cell.to_str_lossy().into_owned().into()).collect();
        }
        let mut cells = Vec::with_capacity(self.columns.len());
        cells.extend(row.as_bytes().split(|&byte| byte == self.delimiter).scan(0, |start, cell| {
            *start += cell.len() + 1;
            Some(Cow::Borrowed(&row[*start - cell.len() - 1..*start - 1]))
        }));
        cells
    }

    /// Returns whether `cells` are blank, a spreadsheet's totals, or the header again as in concatenated files.
    pub fn is_non_data_row(&self, cells: &[Cow<str>]) -> bool {
        let is_heading = |(cell, column): (&Cow<str>, &String)| cell.trim().eq_ignore_ascii_case(column);
        cells.iter().all(|cell| !cell.contains(char::is_alphanumeric))
            || ["total", "totals", "sum"]
                .iter()
                .any(|label| cells[0].eq_ignore_ascii_case(label) && !self.is_name_first())
            || cells.len() > 1 && cells.iter().zip(&self.columns).take(2).all(is_heading)
    }

    fn is_name_first(&self) -> bool {
        ["name", "process", "tag"].contains(&&*self.columns[0])
    }

    /// Passes each row of `input` to `read_row` as a lookup by column name, and each failure to `report_error`.
    pub fn for_each_row(
        &self,
        input: &mut Input,
        mut read_row: impl FnMut(&dyn Fn(&str) -> String) -> Result<(), String>,
        mut report_error: impl FnMut(u64, String),
    ) -> Result<()> {
        let mut line = Vec::new();
        while input.read_next_line(&mut line)? {
            let text = line.to_str_lossy();
            let cells = self.split_row(&text);
            let get_cell =
                |name: &str| self.find_column(name).map_or(String::new(), |index| cells[index].trim().to_owned());
            let result = match self.check_cell_count(&cells) {
                _ if self.is_non_data_row(&cells) => Ok(()),
                Ok(()) => read_row(&get_cell),
                error => error,
            };
            result.unwrap_or_else(|cause| report_error(input.line_number(), cause));
        }
        Ok(())
    }

    pub fn check_cell_count(&self, cells: &[Cow<str>]) -> Result<(), String> {
        match cells.get(self.columns.len()..) {
            Some(extra_cells) if extra_cells.iter().all(|cell| cell.trim().is_empty()) => Ok(()),
            _ => Err(format!("the row has {} cells where the header has {}", cells.len(), self.columns.len())),
        }
    }
}

fn iter_letters(heading: &str) -> impl Iterator<Item = u8> {
    heading.bytes().filter(|&byte| byte != b'_')
}

pub fn is_missing(text: &str) -> bool {
    text.len() <= 4
        && ["", "-", "na", "n/a", "nan", "null", "none"].iter().any(|marker| marker.eq_ignore_ascii_case(text))
}

/// Parses `text`, the value of `column`, with `parse`. A missing value is `None`.
pub fn parse_cell<T>(column: &str, text: &str, parse: impl FnOnce(&str) -> Option<T>) -> Result<Option<T>, String> {
    match is_missing(text) {
        true => Ok(None),
        false => parse(text).map(Some).ok_or_else(|| format!("{column} cannot be \"{text}\"")),
    }
}

/// Parses a non-negative number whose last `.` or `,` is its decimal separator.
pub fn parse_decimal(text: &str) -> Option<f64> {
    let number = text.parse().ok().or_else(|| {
        let (integer, fraction) = text.rsplit_once(['.', ','])?;
        format!("{}.{fraction}", integer.replace(GROUP_SEPARATORS, "")).parse().ok()
    });
    number.filter(|number: &f64| (0.0..1e19).contains(number))
}

/// Parses a whole number whose digits may be in groups of three.
pub fn parse_integer(text: &str) -> Option<u64> {
    text.parse().ok().or_else(|| {
        let groups: Vec<&str> = text.split(GROUP_SEPARATORS).collect();
        let is_grouped = groups[0].len() <= 3 && groups[1..].iter().all(|group| group.len() == 3);
        if is_grouped { groups.concat().parse().ok() } else { parse_decimal(text).map(|number| number.ceil() as u64) }
    })
}

pub fn parse_count(text: &str) -> Option<u32> {
    parse_integer(text)?.try_into().ok()
}
