//! Maps the columns of an nvidia-smi log to metrics.

use jiff::civil::DateTime;

#[derive(Clone, Copy, Debug, Default)]
pub struct ColumnIndices {
    pub timestamp: Option<usize>,
    /// The column that identifies the GPU: a UUID, a bus address, a serial number or an index.
    pub device: Option<usize>,
    /// A column that users add to a log of several nodes.
    pub host: Option<usize>,
    pub name: Option<usize>,
    pub utilization: Option<usize>,
    pub memory_used: Option<usize>,
    pub memory_free: Option<usize>,
    pub memory_total: Option<usize>,
    pub power: Option<usize>,
    pub power_limit: Option<usize>,
    /// Whether the header gives memory in GiB, not in nvidia-smi's MiB.
    has_gib_header: bool,
}

impl ColumnIndices {
    /// Returns `None` unless `row` is a header with at least one metric column.
    pub fn from_header(row: &[&str]) -> Option<Self> {
        let find = |names: &[&str]| {
            let matches_name =
                |text: &str, name| text.split('[').next().unwrap_or(text).trim().eq_ignore_ascii_case(name);
            names.iter().find_map(|name| row.iter().position(|text| matches_name(text, name)))
        };
        let columns = Self {
            timestamp: find(&["timestamp"]),
            device: find(&["uuid", "gpu_uuid", "index", "pci.bus_id", "gpu_bus_id", "serial"]),
            host: find(&["hostname", "host", "node"]),
            name: find(&["name", "gpu_name"]),
            utilization: find(&["utilization.gpu"]),
            memory_used: find(&["memory.used"]),
            memory_free: find(&["memory.free"]),
            memory_total: find(&["memory.total"]),
            power: find(&["power.draw", "power.draw.average", "power.draw.instant"]),
            power_limit: find(&["enforced.power.limit", "power.limit"]),
            has_gib_header: row
                .iter()
                .any(|text| text.to_ascii_lowercase().starts_with("memory.") && has_gib_unit(text)),
        };
        columns.utilization.or(columns.memory_used).or(columns.power).map(|_| columns)
    }

    /// Returns the MiB in one unit of the memory value in `cell`.
    pub fn get_memory_unit_mib(&self, cell: &str) -> f64 {
        if has_gib_unit(cell) || self.has_gib_header && !cell.ends_with('B') { 1024.0 } else { 1.0 }
    }

    /// Infers the columns of a headerless log from the units in `rows`. Uses the first `%` and `W` columns, which
    /// matches the usual query order.
    pub fn infer_from_rows(rows: &[Vec<&str>]) -> Option<Self> {
        let first = rows.first()?;
        let find = |predicate: fn(&str) -> bool| first.iter().position(|text| predicate(text));
        let find_by_unit = |unit| {
            (0..first.len()).filter(move |&index| first[index].ends_with(unit) && parse_number(first[index]).is_some())
        };
        let first_metric_index = ["%", "MiB", " W"].into_iter().flat_map(find_by_unit).min()?;
        let mut columns = Self {
            timestamp: Some(find(|text| parse_timestamp(text).is_some())?),
            device: find(|text| text.starts_with("GPU-") || text.starts_with("0000") && text.contains(':')),
            name: find(|text| ["NVIDIA", "Tesla", "Quadro", "GeForce"].iter().any(|brand| text.starts_with(brand))),
            utilization: find_by_unit("%").next(),
            power: find_by_unit(" W").next(),
            ..Self::default()
        };
        let values = |index: usize| rows.iter().filter_map(move |row| parse_number(row.get(index)?));
        // Temperatures are also unitless integers, but are never below 16.
        let is_index = |&index: &usize| first[index].parse::<u8>().is_ok() && values(index).all(|value| value < 16.0);
        columns.device = columns.device.or((0..first_metric_index).find(is_index));

        let max_value = |index: usize| values(index).fold(0.0, f64::max);
        let memory_columns: Vec<usize> = find_by_unit("MiB").collect();
        let is_total = |&&index: &&usize| {
            let is_max_in_row =
                |row: &Vec<&str>| memory_columns.iter().all(|&other| parse_cell(row, other) <= parse_cell(row, index));
            memory_columns.len() > 1
                && values(index).all(|value| value == max_value(index))
                && rows.iter().all(is_max_in_row)
        };
        columns.memory_total = memory_columns.iter().find(is_total).copied();
        let mut remaining: Vec<usize> =
            memory_columns.iter().copied().filter(|&index| Some(index) != columns.memory_total).collect();
        // Assume that used precedes free, unless the values of an initially idle GPU indicate the reverse.
        let starts_idle = columns.utilization.and_then(|index| parse_cell(first, index)) == Some(0.0);
        if starts_idle
            && remaining.len() == 2
            && parse_cell(first, remaining[0]) > parse_cell(first, remaining[1]).map(|other| other * 20.0)
        {
            remaining.reverse();
        }
        (columns.memory_used, columns.memory_free) = (remaining.first().copied(), remaining.get(1).copied());
        Some(columns)
    }
}

fn has_gib_unit(text: &str) -> bool {
    let text = text.trim_end_matches(']').as_bytes();
    [&b"gib"[..], b"gb"].iter().any(|unit| text[text.len().saturating_sub(unit.len())..].eq_ignore_ascii_case(unit))
}

pub fn parse_cell(row: &[&str], index: usize) -> Option<f64> {
    parse_number(row.get(index)?)
}

/// Parses `text` as a number with an optional unit. Returns `None` for placeholders such as `[N/A]`.
pub fn parse_number(text: &str) -> Option<f64> {
    let digits = text.trim_end_matches(['%', 'G', 'M', 'i', 'B', 'W', ' ']);
    // nvidia-smi prints at most two decimals, so a comma before three digits is a spreadsheet's thousands separator.
    let get_comma_replacement = || if digits.rsplit(',').next().is_some_and(|last| last.len() >= 3) { "" } else { "." };
    let value = digits.parse().or_else(|_| digits.replace(',', get_comma_replacement()).parse()).ok();
    value.filter(|value| (0.0..1e12).contains(value))
}

/// Parses `text` in the format `2025/06/13 00:27:52.195`, with slashes or dashes. A spreadsheet may have dropped the
/// seconds and leading zeros.
pub fn parse_timestamp(text: &str) -> Option<DateTime> {
    let starts_with_year = text.len() > 10 && text.as_bytes()[..4].iter().all(u8::is_ascii_digit);
    let text = starts_with_year.then(|| text.replace('/', "-"))?;
    let parse_unpadded = |format| DateTime::strptime(format, &text).ok();
    text.parse().ok().or_else(|| ["%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d %H:%M"].into_iter().find_map(parse_unpadded))
}
