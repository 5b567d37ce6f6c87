//! CSV output for spreadsheets and scripts. An unknown value is an empty cell, and text is never interpreted as a
//! formula.

use std::io::{self, Write};

use jobsize_core::columns::Cell;

const FLUSH_THRESHOLD_BYTES: usize = 1 << 16;

/// Add a row's cells in order, then call `end_row`. Most cells are numbers or empty, and skipping `csv::Writer`'s scan
/// of them saves a tenth of `report --csv`.
#[must_use = "rows are buffered until `finish`"]
pub struct Writer<W: Write> {
    out: W,
    /// Complete rows, then the current row's cells, each followed by a comma.
    buffer: Vec<u8>,
}

impl<W: Write> Writer<W> {
    pub fn new(out: W, header: &[&str]) -> io::Result<Self> {
        let mut writer = Self { out, buffer: Vec::new() };
        header.iter().fold(&mut writer, |writer, name| writer.push_text(name)).end_row()?;
        Ok(writer)
    }

    fn push_unquoted(&mut self, text: &str) -> &mut Self {
        self.buffer.extend_from_slice(text.as_bytes());
        self.buffer.push(b',');
        self
    }

    /// Appends `text`, prefixed with an apostrophe if a spreadsheet would evaluate it as a formula.
    pub fn push_text(&mut self, text: &str) -> &mut Self {
        let first = text.bytes().find(|&byte| byte != b' ');
        let is_formula = matches!(first, Some(b'=' | b'+' | b'-' | b'@' | b'\t' | b'\r' | b'\n'));
        if !is_formula && text.bytes().all(|byte| matches!(byte, b' '..=b'~') && byte != b',' && byte != b'"') {
            return self.push_unquoted(text);
        }
        let text = if is_formula { "'" } else { "" }.to_owned() + &escape_cell_text(text);
        if text.contains([',', '"', '\n', '\r']) {
            self.push_unquoted(&["\"", &text.replace('"', "\"\""), "\""].concat())
        } else {
            self.push_unquoted(&text)
        }
    }

    pub fn push_integer(&mut self, value: Option<impl itoa::Integer>) -> &mut Self {
        match value {
            Some(value) => self.push_unquoted(itoa::Buffer::new().format(value)),
            None => self.push_unquoted(""),
        }
    }

    /// Appends `value` rounded to four decimal places, with no trailing zeros.
    pub fn push_decimal(&mut self, value: Option<f64>) -> &mut Self {
        let Some(value) = value.filter(|value| value.is_finite()) else { return self.push_unquoted("") };
        // From 1e16 on, zmij would write an exponent.
        if value.abs() >= 1e15 {
            return self.push_unquoted(&format!("{value:.0}"));
        }
        // Adding 0.0 turns -0.0 into 0.0.
        let (rounded, mut digits) = ((value * 1e4).round() / 1e4 + 0.0, zmij::Buffer::new());
        let text = digits.format_finite(rounded);
        self.push_unquoted(text.strip_suffix(".0").unwrap_or(text))
    }

    /// Writes a `Cell::Time` as Unix seconds.
    pub fn write_cell(&mut self, cell: &Cell) -> &mut Self {
        match cell {
            Cell::Null => self.push_integer(None::<i64>),
            Cell::Integer(value) => self.push_integer(Some(*value)),
            Cell::Real(value) => self.push_decimal(Some(*value)),
            Cell::Time(time) => self.push_integer(Some(time.as_second())),
            Cell::Text(text) => self.push_text(text),
        }
    }

    pub fn end_row(&mut self) -> io::Result<()> {
        self.buffer.pop_if(|byte| *byte == b',');
        self.buffer.push(b'\n');
        if self.buffer.len() >= FLUSH_THRESHOLD_BYTES {
            self.out.write_all(&self.buffer)?;
            self.buffer.clear();
        }
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.out.write_all(&self.buffer)?;
        self.out.flush()
    }
}

/// Escapes control characters in `text`, because CSV is often printed to a terminal. Line breaks and tabs are
/// preserved, because CSV quoting supports them.
fn escape_cell_text(text: &str) -> String {
    jobsize_core::text::escape_multiline_text(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn format_cell(write_cell: impl FnOnce(&mut Writer<&mut Vec<u8>>)) -> String {
        let mut bytes = Vec::new();
        let mut writer = Writer::new(&mut bytes, &["a", "b"]).unwrap();
        write_cell(&mut writer);
        writer.push_integer(None::<u32>).end_row().unwrap();
        writer.finish().unwrap();
        String::from_utf8(bytes).unwrap().strip_prefix("a,b\n").unwrap().strip_suffix(",\n").unwrap().into()
    }

    #[test]
    fn text_cells_escape_formulas_and_control_characters() {
        for (text, expected) in [
            ("=1+1", "'=1+1"),
            (" @SUM(A1)", "' @SUM(A1)"),
            ("-x", "'-x"),
            ("a|b", "a|b"),
            ("my \"v2\", final", "\"my \"\"v2\"\", final\""),
            ("line1\nline2", "\"line1\nline2\""),
            ("é\x1b[2J", "é\\u{1b}[2J"),
        ] {
            assert_eq!(format_cell(|row| _ = row.push_text(text)), expected);
        }
    }

    #[test]
    fn csv_reader_parses_random_text_cells() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..500 {
            let characters =
                (0..random.usize(..6)).filter_map(|_| random.choice("a ,\"\n\té".chars().collect::<Vec<_>>()));
            let text: String = std::iter::once('x').chain(characters).collect();
            let row = format_cell(|row| _ = row.push_text(&text)) + ",end";
            let mut reader = csv::ReaderBuilder::new().has_headers(false).from_reader(row.as_bytes());
            assert_eq!(reader.records().next().unwrap().unwrap(), vec![&text, "end"]);
        }
    }

    #[test]
    fn decimal_cells_round_trip() {
        let format_decimal = |value| format_cell(|row| _ = row.push_decimal(Some(value)));
        assert_eq!(
            [0.0, 0.25, 20.0, -0.00001, -1.5, f64::NAN].map(format_decimal),
            ["0", "0.25", "20", "0", "-1.5", ""]
        );
        assert_eq!(
            [0.00005, 100.0, 9e14, 1e16].map(format_decimal),
            ["0.0001", "100", "900000000000000", "10000000000000000"]
        );
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..500 {
            let value = (random.f64() - 0.3) * 10f64.powi(random.i32(-5..22));
            let parsed: f64 = format_decimal(value).parse().unwrap();
            assert!((parsed - value).abs() <= 0.000_051 + value.abs() * 1e-15, "{value} became {parsed}");
        }
    }
}
