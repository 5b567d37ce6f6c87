//! Logs written by `nvidia-smi dmon` and `dcgmi dmon`: a `#` line of column names above rows of numbers.

use bstr::ByteSlice;
use jiff::civil::{Date, Time, date};

use super::columns::parse_number;
use super::log::{Log, Sample};
use crate::Error;

/// The names of a value's columns, each with the factor that converts it to the unit of [`Sample`].
type ColumnNames = &'static [(&'static str, f64)];

const UTILIZATION: ColumnNames = &[("sm", 1.0), ("gputl", 1.0), ("gract", 100.0)];
const USED_MEMORY: ColumnNames = &[("fb", 1.0), ("fbusd", 1.0)];
const TOTAL_MEMORY: ColumnNames = &[("fbttl", 1.0)];
const POWER: ColumnNames = &[("pwr", 1.0), ("power", 1.0)];
/// nvidia-smi prints these in percent, and dcgmi as fractions.
const COUNTERS: [ColumnNames; 4] = [
    &[("smutil", 0.01), ("smact", 1.0)],
    &[("smocc", 1.0)],
    &[("mmaact", 0.01), ("tenso", 1.0)],
    &[("dram", 0.01), ("drama", 1.0)],
];

struct Header {
    /// In lower case.
    names: Vec<String>,
    is_dcgm: bool,
}

fn split_words(line: &str) -> Vec<&str> {
    line.split([' ', '\t', ',', ';']).filter(|word| !word.is_empty()).collect()
}

impl Header {
    fn parse(line: &str) -> Option<Self> {
        let names = split_words(line.trim().strip_prefix('#')?).into_iter().map(str::to_ascii_lowercase).collect();
        let mut header = Self { names, is_dcgm: false };
        header.is_dcgm = header.find_column("entity") == Some(0);
        let known_names = [UTILIZATION, USED_MEMORY, POWER].into_iter().chain(COUNTERS).flatten();
        let has_metric = known_names.into_iter().any(|(name, _)| header.find_column(name).is_some());
        // `nvidia-smi pmon` has a row for each process instead.
        let is_smi = header.find_column("gpu").is_some_and(|index| index <= 2) && header.find_column("pid").is_none();
        (has_metric && (header.is_dcgm || is_smi)).then_some(header)
    }

    fn find_column(&self, name: &str) -> Option<usize> {
        self.names.iter().position(|other| other == name)
    }

    /// Returns the cells of `line` and the name of its GPU, or `None` if it is not a complete row.
    fn split_row<'a>(&self, line: &'a str) -> Option<(Vec<&'a str>, String)> {
        let mut cells = split_words(line);
        // An entity is two words, such as `GPU 0` or `GPU-I 3`.
        let kind = if self.is_dcgm { cells.drain(..cells.len().min(1)).next()? } else { "" };
        let index = cells.get(self.find_column("gpu").unwrap_or(0))?.parse::<u16>().ok()?;
        (cells.len() == self.names.len()).then(|| (cells, format!("{kind}{index}")))
    }
}

pub fn matches_format(prefix: &[u8]) -> bool {
    let mut lines = prefix.lines().filter_map(|line| line.to_str().ok());
    lines.find_map(Header::parse).is_some_and(|header| lines.take(3).any(|line| header.split_row(line).is_some()))
}

pub fn parse_log(text: &[u8]) -> Result<Log, Error> {
    let (mut log, mut header) = (Log::default(), None);
    for line in text.lines().filter_map(|line| line.to_str().ok()) {
        header = Header::parse(line).or(header);
        let Some((header, (cells, device))) = header.as_ref().and_then(|it| Some((it, it.split_row(line)?))) else {
            continue;
        };
        let get_cell = |name| header.find_column(name).map(|index| cells[index]);
        let get_number = |names: ColumnNames| {
            names.iter().find_map(|&(name, factor)| {
                // The two tools give these two names different units.
                let is_percent = !header.is_dcgm && matches!(name, "gract" | "smocc");
                Some(parse_number(get_cell(name)?)? * if is_percent { factor / 100.0 } else { factor })
            })
        };
        let day = get_cell("date").and_then(|text| Date::strptime("%Y%m%d", text).ok());
        let time = get_cell("time").and_then(|text| text.parse::<Time>().ok());
        log.lacks_date = day.is_none();
        log.push_sample(Sample {
            timestamp: time.map(|time| day.unwrap_or(date(2000, 1, 1)).to_datetime(time)),
            device: &device,
            utilization_percent: get_number(UTILIZATION),
            used_mib: get_number(USED_MEMORY),
            total_mib: get_number(TOTAL_MEMORY),
            watts: get_number(POWER),
            counters: COUNTERS.map(get_number),
            ..Sample::default()
        })?;
    }
    Ok(log)
}
