//! Parses measurements from a handwritten or exported table in which one column heading names the axis.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use jobsize_core::table::{RowSyntax, TableRow, find_header, read_rows};
use jobsize_core::{Bytes, Seconds};

use super::axis::{Axis, AxisValue};
use super::report::Sample;

const DELIMITERS: [u8; 5] = [b';', b'\t', b',', b'|', b' '];
const MAX_HEADER_BYTES: usize = 64 << 10;
const MAX_TITLE_ROW_COUNT: usize = 20;
const MAX_ROW_COUNT: usize = 10_000;
const MAX_AXIS_COUNT: usize = 32;
/// Size headings that more often denote a row or replicate index.
const AMBIGUOUS_SIZE_HEADINGS: [&str; 4] = ["n", "row", "sample", "input"];
const SUMMARY_LABELS: [&str; 9] =
    ["total", "grand total", "subtotal", "sum", "mean", "average", "avg", "median", "overall"];
/// No job's peak is below this many bytes, so a smaller unitless number must be in another unit.
const MIN_UNITLESS_BYTES: f64 = 1e5;
const BYTE_PREFIX_EXPONENTS: [(&str, i32); 4] = [("k", 1), ("m", 2), ("g", 3), ("t", 4)];

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct TableError {
    line: u64,
    problem: String,
}

#[derive(Clone, Copy, PartialEq)]
enum ColumnKind {
    /// The value is the number of seconds per unit.
    Time(f64),
    Rate,
    /// The value is the number of bytes per unit, if the heading specifies a unit.
    Memory(Option<f64>),
    State,
    ExitCode,
    Other,
}

/// The axis, the samples of the finished rows, and the line numbers of the rows with no result.
pub type Table = (Axis, Vec<Sample>, Vec<u64>);

pub fn read_table(text: &str) -> Option<Result<Table, TableError>> {
    let (header, rows, delimiter) = find_table(text, true).or_else(|| find_table(text, false))?;
    let table = choose_axis(&header, &rows)
        .and_then(|(column_index, axis)| parse_samples(&rows, column_index, axis, &header.columns, delimiter));
    Some(table)
}

/// Returns whether the first column of `text` names an axis. Any other table may be scheduler output, which also has
/// CPU and time columns.
pub fn has_leading_axis(text: &str) -> bool {
    find_table(text, true).is_some()
}

struct Header {
    /// The index, axis and heading of each column that could be the axis. Never empty.
    axes: Vec<(usize, Axis, String)>,
    has_leading_axis: bool,
    columns: Vec<ColumnKind>,
}

/// Returns the header found in `text`, the rows after it and their delimiter.
fn find_table(text: &str, requires_leading_axis: bool) -> Option<(Header, Vec<Row>, u8)> {
    DELIMITERS.into_iter().find_map(|delimiter| {
        let parse_matching_header =
            |cells: &[String]| parse_header(cells).filter(|header| header.has_leading_axis || !requires_leading_axis);
        let parse_header =
            |row: &TableRow| (row.span.len() <= MAX_HEADER_BYTES).then(|| parse_matching_header(&decode_cells(row)))?;
        let (header_row, mut table_header) =
            find_header(text.as_bytes(), &[delimiter], RowSyntax::Csv, MAX_TITLE_ROW_COUNT, parse_header)?;
        let rows = read_rows(text.as_bytes(), delimiter, RowSyntax::Csv)
            .skip_while(|row| row.span.start < header_row.span.end)
            .map(|row| (row.line_number, decode_cells(&row)));
        let mut data_rows = Vec::new();
        for (line, cells) in rows.filter(|(_, cells)| !cells.concat().chars().all(|c| "-:= ".contains(c))) {
            match parse_matching_header(&cells) {
                _ if cells[0].starts_with('#') && !is_formula_error(&cells[0]) => {}
                _ if is_summary_row(&cells) => {}
                // The previous match was a title, such as "Time against threads".
                Some(header) if data_rows.is_empty() => table_header = header,
                Some(_) => {}
                None if data_rows.len() > MAX_ROW_COUNT => break,
                None => data_rows.push((line, cells)),
            }
        }
        Some((table_header, data_rows, delimiter))
    })
}

fn decode_cells(row: &TableRow) -> Vec<String> {
    // Skip empty cells caused by space alignment or by a leading `|`.
    let cells = row.cells.iter().map(|cell| String::from_utf8_lossy(cell).trim().to_owned());
    let cells = cells.skip_while(|cell| row.delimiter == b'|' && cell.is_empty());
    cells.filter(|cell| row.delimiter != b' ' || !cell.is_empty()).collect()
}

/// Whether a spreadsheet wrote `cell` for a formula that failed, as in `#DIV/0!`.
fn is_formula_error(cell: &str) -> bool {
    let has_error_form =
        cell.starts_with('#') && cell.ends_with(['!', '?']) && !cell.contains(|c: char| c.is_lowercase() || c == ' ');
    has_error_form || cell == "#N/A" || cell.starts_with("Err:")
}

fn is_summary_row(cells: &[String]) -> bool {
    let label = cells.iter().find(|cell| !cell.is_empty()).map_or(String::new(), |cell| cell.to_lowercase());
    SUMMARY_LABELS.contains(&label.trim_matches(|c: char| !c.is_alphanumeric()).trim_end_matches('s'))
}

fn parse_header(cells: &[String]) -> Option<Header> {
    let normalize_heading = |cell: &str| cell.to_lowercase().replace(|c: char| !c.is_alphabetic(), "");
    let parse_axis = |(index, cell): (usize, &String)| {
        let heading = normalize_heading(cell.split(['(', '[']).next()?);
        Some((index, Axis::from_heading(&heading)?, heading))
    };
    let axes: Vec<_> = cells.iter().enumerate().filter_map(parse_axis).collect();
    let has_leading_axis = cells.iter().position(|cell| !cell.is_empty()) == Some(axes.first()?.0);
    let mut columns: Vec<ColumnKind> =
        cells.iter().map(|cell| classify_column(&normalize_heading(cell), cell)).collect();
    axes.iter().for_each(|&(index, ..)| columns[index] = ColumnKind::Other);
    let has_results = columns.iter().any(|column| matches!(column, ColumnKind::Time(_) | ColumnKind::Rate));
    has_results.then_some(Header { axes, has_leading_axis, columns })
}

/// Selects the candidate axis column with the most distinct values. Fails unless its values determine those of the
/// other candidates.
fn choose_axis(header: &Header, rows: &[Row]) -> Result<(usize, Axis), TableError> {
    let cells = |column_index: usize| {
        rows.iter().map(move |(line, cells)| (*line, cells.get(column_index).map_or("", String::as_str)))
    };
    let count_distinct =
        |column_index: usize| cells(column_index).map(|(_, cell)| cell.to_lowercase()).collect::<BTreeSet<_>>().len();
    let rank = |(column_index, axis, heading): &(usize, Axis, String)| {
        let has_numbers = cells(*column_index).any(|(_, cell)| cell.starts_with(|c: char| c.is_ascii_digit()));
        let is_varying = count_distinct(*column_index) > 1 && (has_numbers || !axis.is_numeric());
        let is_unambiguous =
            *axis != Axis::NodeType && !AMBIGUOUS_SIZE_HEADINGS.contains(&heading.trim_end_matches('s'));
        (is_varying, is_unambiguous, *axis == Axis::NodeType, count_distinct(*column_index), Reverse(*column_index))
    };
    let mut axes: Vec<_> = header.axes.iter().take(MAX_AXIS_COUNT).map(|column| (rank(column), column)).collect();
    axes.sort_by_key(|(rank, _)| Reverse(*rank));
    let (column_index, axis, heading) = axes[0].1;
    for (_, (other_index, _, other_heading)) in
        axes[1..].iter().filter(|((is_varying, is_unambiguous, ..), _)| *is_varying && *is_unambiguous)
    {
        let mut first_values = BTreeMap::new();
        let mut pairs = cells(*column_index).zip(cells(*other_index));
        if let Some(((line, _), _)) = pairs.find(|((_, axis_cell), (_, other_cell))| {
            first_values.entry(*axis_cell).or_insert(*other_cell) != other_cell
        }) {
            let message = format!("`{heading}` and `{other_heading}` both vary; make a table for each value of one");
            return Err(TableError { line, problem: message });
        }
    }
    Ok((*column_index, *axis))
}

fn classify_column(normalized: &str, raw_heading: &str) -> ColumnKind {
    let strip_any_prefix = |prefixes: &[&str]| prefixes.iter().find_map(|prefix| normalized.strip_prefix(prefix));
    let unit = strip_any_prefix(&[
        "elapsedtime",
        "elapsed",
        "walltime",
        "wallclock",
        "runtime",
        "duration",
        "real",
        "time",
        "",
    ])
    .unwrap_or(normalized);
    let memory_suffix =
        strip_any_prefix(&["peakmemory", "maxmemory", "peakmem", "memory", "maxrss", "mem", "ram", "rss"]);
    match unit.strip_prefix("in").unwrap_or(unit) {
        _ if strip_any_prefix(&["throughput", "rate"]).is_some()
            || normalized.contains("persec")
            || raw_heading.trim_end_matches([')', ']']).ends_with("/s") =>
        {
            ColumnKind::Rate
        }
        _ if let Some(unit) = memory_suffix => {
            ColumnKind::Memory(parse_byte_unit(unit.strip_prefix("in").unwrap_or(unit)))
        }
        _ if ["state", "status"].contains(&normalized) => ColumnKind::State,
        _ if ["exitcode", "exitstatus", "exit", "returncode", "rc"].contains(&normalized) => ColumnKind::ExitCode,
        _ if normalized.is_empty() => ColumnKind::Other,
        "m" if normalized == "m" => ColumnKind::Other,
        "" | "hhmmss" => ColumnKind::Time(1.0),
        unit => parse_time_unit(unit).map_or(ColumnKind::Other, ColumnKind::Time),
    }
}

fn parse_time_unit(unit: &str) -> Option<f64> {
    match unit {
        "ms" => Some(0.001),
        "s" | "sec" | "secs" | "second" | "seconds" => Some(1.0),
        "m" | "min" | "mins" | "minutes" => Some(60.0),
        "h" | "hr" | "hrs" | "hours" => Some(3600.0),
        _ => None,
    }
}

fn parse_byte_unit(unit: &str) -> Option<f64> {
    let match_prefix = |&(prefix, exponent): &(&str, i32)| {
        matches!(unit.strip_prefix(prefix)?, "" | "b" | "ib").then(|| 1024f64.powi(exponent))
    };
    BYTE_PREFIX_EXPONENTS.iter().find_map(match_prefix).or(matches!(unit, "b" | "bytes").then_some(1.0))
}

type Row = (u64, Vec<String>);

fn parse_samples(
    rows: &[Row],
    column_index: usize,
    axis: Axis,
    columns: &[ColumnKind],
    delimiter: u8,
) -> Result<Table, TableError> {
    let number_format = NumberFormat::from_rows(rows, delimiter);
    let has_times = columns.iter().any(|column| matches!(column, ColumnKind::Time(_)));
    let (mut samples, mut skipped_lines) = (Vec::new(), Vec::new());
    let mut canonical_labels = BTreeMap::new();
    for (index, (line, cells)) in rows.iter().enumerate() {
        let make_error = |message: String| TableError { line: *line, problem: message };
        if index == MAX_ROW_COUNT {
            return Err(make_error(format!("a table may have {MAX_ROW_COUNT} rows at most")));
        }
        if cells.iter().skip(columns.len()).any(|cell| !cell.is_empty()) {
            return Err(make_error(
                "this row has more cells than the header; is there a comma inside a number?".to_owned(),
            ));
        }
        let label = cells.get(column_index).map_or("", String::as_str);
        if is_formula_error(label) {
            skipped_lines.push(*line);
            continue;
        }
        let label = *canonical_labels.entry(label.to_lowercase()).or_insert(label);
        let mut sample = Sample::new(parse_axis_value(axis, label, number_format).map_err(make_error)?);
        let mut is_finished = true;
        for (column, cell) in columns.iter().zip(cells) {
            let lowercase_cell = cell.to_lowercase();
            match column {
                ColumnKind::State => {
                    is_finished &= ["", "0", "completed", "complete", "ok", "done", "success", "finished"]
                        .contains(&&*lowercase_cell)
                }
                // Slurm writes a code and a signal, as `0:0`.
                ColumnKind::ExitCode => is_finished &= lowercase_cell.chars().all(|c| "0:.,".contains(c)),
                _ if is_formula_error(cell) => {}
                _ if ["", "-", "na", "n/a", "#n/a", "nan", "null", "failed", "timeout", "oom"]
                    .contains(&&*lowercase_cell) => {}
                ColumnKind::Time(unit) if sample.seconds.is_none() => {
                    sample.seconds = Some(parse_time(&lowercase_cell, *unit, number_format).map_err(make_error)?)
                }
                // Total run times take precedence over rates.
                ColumnKind::Rate if !has_times => {
                    sample.rate = Some(number_format.parse_amount(&lowercase_cell).map_err(make_error)?.0)
                }
                ColumnKind::Memory(unit) => {
                    sample.mem_bytes = Some(parse_memory(&lowercase_cell, *unit, number_format).map_err(make_error)?)
                }
                _ => {}
            }
        }
        if is_finished && sample.get_relative_duration().is_some() {
            samples.push(sample)
        } else {
            skipped_lines.push(*line)
        }
    }
    Ok((axis, samples, skipped_lines))
}

fn parse_axis_value(axis: Axis, cell: &str, number_format: NumberFormat) -> Result<AxisValue, String> {
    let name = AxisValue::Name(cell.to_owned());
    if !axis.is_numeric() {
        let is_valid = !cell.is_empty() && (axis != Axis::Split || name.parse_split().is_some());
        return if is_valid { Ok(name) } else { Err(format!("`{cell}` is not a valid {}", axis.get_name())) };
    }
    let cell = cell.to_lowercase();
    match number_format.parse_amount(&cell)? {
        (number, "") if axis == Axis::Size || number.fract() == 0.0 => Ok(AxisValue::Number(number)),
        _ => Err(format!("`{cell}` is no plain number of {}", axis.get_name())),
    }
}

fn parse_time(cell: &str, unit: f64, number_format: NumberFormat) -> Result<f64, String> {
    match cell.matches(':').count() {
        0 if let Some(seconds) = parse_compound_duration(cell) => Ok(seconds),
        0 => match number_format.parse_amount(cell)? {
            (number, "") => Ok(number * unit),
            (number, suffix) => {
                parse_time_unit(suffix).map(|unit| number * unit).ok_or_else(|| format!("`{cell}` is not a time"))
            }
        },
        1 => Err(format!("`{cell}` could be hours or minutes; write seconds, or HH:MM:SS")),
        _ => {
            let (integer_text, fraction) = cell.split_once(['.', ',']).unwrap_or((cell, "0"));
            let parts = Seconds::parse_slurm(integer_text).zip(format!("0.{fraction}").parse::<f64>().ok());
            parts
                .map(|(integer_part, fraction)| integer_part.0 as f64 + fraction)
                .ok_or_else(|| format!("`{cell}` is not a time"))
        }
    }
}

/// Parses a duration of several units, such as `2m3.456s` from the shell's `time`, or `1h 5m`.
fn parse_compound_duration(cell: &str) -> Option<f64> {
    let has_inner_unit = cell.trim_end_matches(char::is_alphabetic).contains(char::is_alphabetic);
    let span = cell.parse::<jiff::Span>().ok().filter(|_| has_inner_unit)?;
    span.total(jiff::SpanTotal::from(jiff::Unit::Second).days_are_24_hours()).ok()
}

fn parse_memory(cell: &str, unit: Option<f64>, number_format: NumberFormat) -> Result<Bytes, String> {
    let (number, suffix) = number_format.parse_amount(cell)?;
    let unit = if suffix.is_empty() {
        unit.or((number >= MIN_UNITLESS_BYTES).then_some(1.0))
    } else {
        parse_byte_unit(suffix)
    };
    let unit =
        unit.ok_or_else(|| format!("the unit of memory `{cell}` is unclear; write 4G, or name the column memory_gib"))?;
    Ok(Bytes((number * unit) as u64))
}

/// The table's decimal separator, if it can be inferred from its numbers.
#[derive(Clone, Copy)]
struct NumberFormat(Option<char>);

impl NumberFormat {
    fn from_rows(rows: &[Row], delimiter: u8) -> Self {
        let infer_separator = |cell: &String| {
            let digits = cell.trim_end_matches(|c: char| !c.is_ascii_digit());
            let (integer_part, fraction) = digits.rsplit_once(['.', ','])?;
            let separator = digits[integer_part.len()..].chars().next()?;
            let is_numeric = digits.chars().all(|c| c.is_ascii_digit() || ".,".contains(c));
            let is_decimal = fraction.len() != 3
                || integer_part == "0"
                || integer_part.rsplit(['.', ',']).next()?.len() > 3
                || integer_part.contains(|c| c != separator && ".,".contains(c));
            match (is_numeric, is_decimal) {
                (true, true) => Some(separator),
                (true, false) if integer_part.contains(separator) => Some(if separator == '.' { ',' } else { '.' }),
                _ => None,
            }
        };
        let inferred = rows.iter().flat_map(|(_, cells)| cells).find_map(infer_separator);
        Self(inferred.or((delimiter != b';').then_some('.')))
    }

    /// Parses `cell` into a positive number and its unit suffix.
    fn parse_amount(self, cell: &str) -> Result<(f64, &str), String> {
        let end = cell.rfind(|c: char| c.is_ascii_digit()).map_or(0, |last| last + 1);
        let digits = cell[..end].replace([' ', '\u{a0}', '\u{202f}', '\'', '_'], "");
        let normalized = match self.0 {
            None if digits.contains(['.', ',']) => {
                return Err(format!(
                    "`{cell}` could have a decimal or a thousands separator; \
                     write it without either, or with other than three decimals"
                ));
            }
            Some(separator) => {
                let thousands_separator = if separator == '.' { ',' } else { '.' };
                let integer_part = digits.split(separator).next().unwrap_or("");
                if integer_part.split(thousands_separator).skip(1).any(|group| group.len() != 3)
                    || digits[integer_part.len()..].contains(thousands_separator)
                {
                    return Err(format!("`{cell}` uses a different decimal separator from the preceding rows"));
                }
                digits.replace(thousands_separator, "").replace(separator, ".")
            }
            None => digits,
        };
        let number = normalized.parse::<f64>().ok().filter(|number| (1e-9..=1e18).contains(number));
        number.map(|number| (number, cell[end..].trim())).ok_or_else(|| format!("`{cell}` is not a number above zero"))
    }
}
