//! Finds the header row and the delimiter of a table that may start below title lines.

/// How text is split into rows and cells.
#[derive(Clone, Copy)]
pub enum RowSyntax {
    /// A row ends at any of these bytes. Quotes are ordinary bytes, so an unclosed one in a title affects no other row.
    Lines(&'static [u8]),
    /// Quoted cells may contain delimiters and line breaks. Blank lines are not rows.
    Csv,
}

pub struct TableRow {
    /// From 1. With `RowSyntax::Lines`, every terminator counts as a line break.
    pub line_number: u64,
    /// The row's byte range in the text, including its terminator.
    pub span: std::ops::Range<usize>,
    pub delimiter: u8,
    pub cells: csv::ByteRecord,
}

/// Returns the first of the first `max_rows` rows that `parse_header` accepts, with the parsed value.
/// If several `delimiters` match that row, the first of them wins.
pub fn find_header<T>(
    text: &[u8],
    delimiters: &[u8],
    syntax: RowSyntax,
    max_rows: usize,
    parse_header: impl Fn(&TableRow) -> Option<T>,
) -> Option<(TableRow, T)> {
    let headers = delimiters.iter().filter_map(|&delimiter| {
        read_rows(text, delimiter, syntax).take(max_rows).find_map(|row| parse_header(&row).map(|header| (row, header)))
    });
    headers.min_by_key(|(row, _)| row.span.start)
}

/// Splits `text` into rows as [`find_header`] does.
pub fn read_rows(text: &[u8], delimiter: u8, syntax: RowSyntax) -> Box<dyn Iterator<Item = TableRow> + '_> {
    let mut end = 0;
    let mut create_row = move |line_number, length: usize, cells| {
        end += length;
        TableRow { line_number, span: end - length..end, delimiter, cells }
    };
    match syntax {
        RowSyntax::Lines(terminators) => {
            let is_terminator = |byte: &u8| terminators.contains(byte);
            Box::new(text.split_inclusive(is_terminator).zip(1..).map(move |(line, line_number)| {
                let content = &line[..line.len() - usize::from(line.last().is_some_and(is_terminator))];
                let mut cells = csv::ByteRecord::with_capacity(line.len(), 4);
                cells.extend(content.split(|&byte| byte == delimiter));
                create_row(line_number, line.len(), cells)
            }))
        }
        RowSyntax::Csv => {
            let mut reader =
                csv::ReaderBuilder::new().has_headers(false).flexible(true).delimiter(delimiter).from_reader(text);
            Box::new(std::iter::from_fn(move || {
                let (start, mut cells) = (reader.position().clone(), csv::ByteRecord::new());
                let has_row = reader.read_byte_record(&mut cells).ok()?;
                has_row.then(|| create_row(start.line(), (reader.position().byte() - start.byte()) as usize, cells))
            }))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn find_header_returns_first_matching_row() {
        let find_id_header = |text: &str, syntax, max_rows| {
            let has_id = |row: &TableRow| row.cells.iter().any(|cell| cell == b"id").then_some(());
            find_header(text.as_bytes(), b",;", syntax, max_rows, has_id).map(|(row, ())| (row.span, row.delimiter))
        };
        let lines = RowSyntax::Lines(b"\n");
        assert_eq!(find_id_header("\"title\n\na;id\nid,b\n", lines, 3), Some((8..13, b';')));
        assert_eq!(find_id_header("\"title\n\na;id\nid,b\n", lines, 2), None);
        assert_eq!(find_id_header("id", lines, 1), Some((0..2, b',')));
        assert_eq!(find_id_header("title\n\"a\nb\";\"id\"\n", RowSyntax::Csv, 2), Some((6..17, b';')));
    }
}
