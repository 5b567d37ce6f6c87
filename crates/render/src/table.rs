//! A table that fits arbitrary text into a maximum width.

use std::borrow::Cow;
use std::fmt::Write;

use anstyle::Style;
use jobsize_core::text::{Text, escape_control_characters};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::style::{BOLD, PLAIN, UNKNOWN_PLACEHOLDER, build_wrap_options};

const COLUMN_SEPARATOR: &str = "  ";
const MIN_TRUNCATED_WIDTH: usize = 10;
const MIN_WRAPPED_WIDTH: usize = 20;

/// By default, a column is always visible and never truncated.
#[derive(Clone)]
pub struct Column {
    title: String,
    is_right_aligned: bool,
    overflow: Overflow,
    priority: Option<u8>,
    max_width: usize,
    has_values: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Overflow {
    Never,
    Truncate,
    Wrap,
}

impl Column {
    pub fn new_left_aligned(title: &str) -> Self {
        let title = escape_control_characters(title).into_owned();
        Self {
            max_width: title.width(),
            title,
            is_right_aligned: false,
            overflow: Overflow::Never,
            priority: None,
            has_values: false,
        }
    }

    pub fn new_right_aligned(title: &str) -> Self {
        Self { is_right_aligned: true, ..Self::new_left_aligned(title) }
    }

    /// Truncates long cells in the middle, because the names of related runs usually differ at the end.
    pub fn with_truncation(self) -> Self {
        Self { overflow: Overflow::Truncate, ..self }
    }

    /// Wraps long cells over multiple lines.
    pub fn with_wrapping(self) -> Self {
        Self { overflow: Overflow::Wrap, ..self }
    }

    /// Makes the column optional: it is hidden if all its cells are empty or unknown, or if the table is too wide,
    /// lowest `priority` first.
    pub fn with_priority(self, priority: u8) -> Self {
        Self { priority: Some(priority), ..self }
    }

    fn get_min_width(&self) -> usize {
        match self.overflow {
            Overflow::Never => usize::MAX,
            Overflow::Truncate => MIN_TRUNCATED_WIDTH.max(self.title.width()),
            Overflow::Wrap => MIN_WRAPPED_WIDTH.max(self.title.width()),
        }
    }
}

/// Plain text and its style. Do not pass styled text: its escape sequences would be escaped.
#[derive(Clone, Default)]
pub struct Cell {
    text: Text,
    style: Style,
}

impl Cell {
    pub fn new_styled(text: impl AsRef<str>, style: Style) -> Self {
        Self { text: escape_control_characters(text.as_ref()).into(), style }
    }

    /// Returns a cell with `value`, or with `UNKNOWN_PLACEHOLDER` if it is `None`.
    pub fn from_option(value: Option<impl ToString>) -> Self {
        value.map_or_else(|| UNKNOWN_PLACEHOLDER.into(), |value| value.to_string().into())
    }
}

impl<T: AsRef<str>> From<T> for Cell {
    fn from(text: T) -> Self {
        Self::new_styled(text, PLAIN)
    }
}

/// The header line is omitted if all column titles are empty.
pub struct Table {
    columns: Vec<Column>,
    rows: Vec<Vec<Cell>>,
    indent: usize,
}

impl Table {
    pub fn new(columns: impl IntoIterator<Item = Column>) -> Self {
        Self { columns: columns.into_iter().collect(), rows: Vec::new(), indent: 0 }
    }

    pub fn with_indent(self, indent: usize) -> Self {
        Self { indent, ..self }
    }

    /// Appends a row of `cells`. Missing cells are empty.
    pub fn add_row(&mut self, cells: impl IntoIterator<Item = impl Into<Cell>>) {
        let mut row: Vec<Cell> = cells.into_iter().map(Into::into).collect();
        row.resize_with(self.columns.len(), Cell::default);
        for (column, Cell { text, .. }) in self.columns.iter_mut().zip(&row) {
            column.max_width = column.max_width.max(text.width());
            column.has_values = column.has_values || !["", UNKNOWN_PLACEHOLDER].contains(&text.as_str());
        }
        self.rows.push(row);
    }

    /// Renders the table. The result exceeds `width` only if the required columns cannot fit.
    pub fn render(&self, width: usize) -> String {
        let layout = self.compute_layout(width.saturating_sub(self.indent));
        let mut text = String::new();
        if self.columns.iter().any(|column| !column.title.is_empty()) {
            let titles: Vec<Cell> = self.columns.iter().map(|column| Cell::new_styled(&column.title, BOLD)).collect();
            self.write_row(&mut text, &titles, &layout);
        }
        for row in &self.rows {
            self.write_row(&mut text, row, &layout);
        }
        text
    }

    /// Returns the index and width of each column to display within `available_width`.
    fn compute_layout(&self, available_width: usize) -> Vec<(usize, usize)> {
        let mut visible_columns: Vec<(usize, usize)> = (self.columns.iter().enumerate())
            .filter(|(_, column)| column.priority.is_none() || column.has_values)
            .map(|(index, column)| (index, column.max_width))
            .collect();
        let compute_total_width = |visible_columns: &[(usize, usize)], cap: usize| {
            let capped = |&(index, width): &(usize, usize)| width.min(cap.max(self.columns[index].get_min_width()));
            visible_columns.iter().map(capped).sum::<usize>()
                + COLUMN_SEPARATOR.len() * visible_columns.len().saturating_sub(1)
        };
        while compute_total_width(&visible_columns, 0) > available_width {
            let optional_columns =
                visible_columns.iter().filter_map(|&(index, _)| Some((self.columns[index].priority?, index)));
            let Some((_, dropped_index)) = optional_columns.min() else { break };
            visible_columns.retain(|&(index, _)| index != dropped_index);
        }
        let max_width = visible_columns.iter().map(|&(_, width)| width).max().unwrap_or(0).min(available_width);
        let cap = (0..=max_width)
            .rev()
            .find(|&cap| compute_total_width(&visible_columns, cap) <= available_width)
            .unwrap_or(0);
        visible_columns
            .into_iter()
            .map(|(index, width)| (index, width.min(cap.max(self.columns[index].get_min_width()))))
            .collect()
    }

    fn write_row(&self, text: &mut String, row: &[Cell], layout: &[(usize, usize)]) {
        let wrap_cell = |&(index, width): &(usize, usize)| match self.columns[index].overflow {
            Overflow::Wrap => textwrap::wrap(&row[index].text, build_wrap_options(width).break_words(true)),
            _ => Vec::new(),
        };
        let cells: Vec<_> = layout.iter().map(wrap_cell).collect();
        for line in 0..cells.iter().map(|lines| lines.len().max(1)).max().unwrap_or(0) {
            let mut pending_spaces = self.indent;
            for (&(index, width), lines) in layout.iter().zip(&cells) {
                let fragment = match lines.get(line) {
                    Some(fragment) => Cow::Borrowed(&**fragment),
                    None if line == 0 => truncate_middle(&row[index].text, width),
                    None => Cow::Borrowed(""),
                };
                let padding = width.saturating_sub(fragment.width());
                let left_padding = if self.columns[index].is_right_aligned { padding } else { 0 };
                pending_spaces += left_padding;
                if !fragment.is_empty() {
                    let style = row[index].style;
                    text.extend(std::iter::repeat_n(' ', std::mem::take(&mut pending_spaces)));
                    // Writing to a string cannot fail.
                    let _ = if style == PLAIN {
                        text.write_str(&fragment)
                    } else {
                        write!(text, "{style}{fragment}{style:#}")
                    };
                }
                pending_spaces += padding - left_padding + COLUMN_SEPARATOR.len();
            }
            text.push('\n');
        }
    }
}

/// Truncates already escaped `text` to at most `width` columns, replacing its middle with an ellipsis.
pub fn truncate_middle(text: &str, width: usize) -> Cow<'_, str> {
    if text.width() <= width {
        return text.into();
    }
    let measure_prefix = |characters: &mut dyn Iterator<Item = char>, mut remaining_width: usize| -> usize {
        let fits = |c: &char| {
            remaining_width
                .checked_sub(c.width().unwrap_or(0).max(1))
                .map(|remainder| remaining_width = remainder)
                .is_some()
        };
        characters.take_while(fits).map(char::len_utf8).sum()
    };
    let head_length = measure_prefix(&mut text.chars(), width - width / 3 - width.min(1));
    let tail_length = measure_prefix(&mut text[head_length..].chars().rev(), width / 3);
    format!("{}…{}", &text[..head_length], &text[text.len() - tail_length..]).into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::style::strip_styles;

    fn build_sample_table() -> Table {
        let mut table = Table::new([
            Column::new_left_aligned("ID"),
            Column::new_left_aligned("NAME").with_truncation(),
            Column::new_left_aligned("USER").with_priority(1),
            Column::new_right_aligned("GPU").with_priority(9),
            Column::new_right_aligned("CPUS"),
        ]);
        table.add_row(["1", "alignment_of_sample_17", "alice", "-", "4"]);
        table.add_row(["22", "模拟\n", "bob", "", "128"]);
        table
    }

    #[test]
    fn columns_align_and_empty_columns_are_hidden() {
        let expected = "ID  NAME                    USER   CPUS\n\
                        1   alignment_of_sample_17  alice     4\n\
                        22  模拟\\n                  bob     128\n";
        assert_eq!(strip_styles(&build_sample_table().render(80)), expected);
    }

    #[test]
    fn names_are_truncated_before_columns_are_dropped() {
        assert!(strip_styles(&build_sample_table().render(29)).contains("1   alignme…e_17  alice     4\n"));
        assert!(strip_styles(&build_sample_table().render(22)).contains("1   alignme…e_17     4\n"));
    }

    #[test]
    fn random_text_fits_width_and_is_escaped() {
        let mut random = fastrand::Rng::with_seed(1);
        let alphabet: Vec<char> = "ab -_/模🧪é\u{301}\u{fe0f}\u{200d}❤\n\t\x1b\u{202e}".chars().collect();
        for _ in 0..500 {
            let mut table = Table::new([
                Column::new_left_aligned("A").with_truncation(),
                Column::new_left_aligned("B").with_wrapping(),
            ])
            .with_indent(2);
            let mut text = || (0..random.usize(..70)).map(|_| *random.choice(&alphabet).unwrap()).collect::<String>();
            table.add_row([text(), text().replace('\u{fe0f}', "")]);
            let width = random.usize(34..100);
            for line in strip_styles(&table.render(width)).lines() {
                assert!(line.width() <= width && escape_control_characters(line) == line, "{line:?} in {width}");
            }
        }
    }
}
