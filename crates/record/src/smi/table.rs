//! Logs of the tables that `nvidia-smi` prints by default, as with `nvidia-smi -l 60`.

use bstr::ByteSlice;
use jiff::civil::DateTime;

use super::columns::parse_number;
use super::log::{Log, Sample};
use crate::Error;

const TITLE: &str = "| NVIDIA-SMI ";
/// Many scripts print a table before and after their work, when the GPUs are idle. That is no measurement.
const MIN_TABLE_COUNT: usize = 3;
/// Holds `MIN_TABLE_COUNT` tables of 16 GPUs.
const SNIFF_BYTE_COUNT: usize = 1 << 16;

/// Returns whether `prefix` has several tables, and fewer other lines than theirs.
pub fn matches_format(prefix: &[u8]) -> bool {
    let prefix = &prefix[..prefix.len().min(SNIFF_BYTE_COUNT)];
    let lines = || prefix.lines().map(<[u8]>::trim_ascii).filter(|line| !line.is_empty());
    prefix.find_iter(TITLE).count() >= MIN_TABLE_COUNT
        && 2 * lines().filter(|line| b"|+".contains(&line[0])).count() > lines().count()
}

pub fn parse_log(text: &[u8]) -> Result<Log, Error> {
    let (mut log, mut latest_date, mut timestamp, mut device) = (Log::default(), None, None, None);
    for line in text.lines().filter_map(|line| Some(line.to_str().ok()?.trim())) {
        if line.starts_with(TITLE) {
            // All tables or none have a time, so that rows are never a mixture of seconds and indices.
            timestamp = latest_date.filter(|_| log.rows.is_empty() || log.start.is_some());
        }
        let cells = line.strip_prefix('|').and_then(|line| line.strip_suffix('|'));
        let cells: Vec<&str> = cells.into_iter().flat_map(|cells| cells.split('|').map(str::trim)).collect();
        match (&cells[..], device.take()) {
            ([], _) => latest_date = parse_date(line).or(latest_date),
            (&[power, memory, utilization], Some((device, model))) if memory.contains('/') => {
                let ((watts, watts_limit), (used_mib, total_mib)) = (parse_ratio(power), parse_ratio(memory));
                let utilization_percent = utilization.split_whitespace().next().and_then(parse_number);
                let metrics = Sample { watts, watts_limit, used_mib, total_mib, ..Sample::default() };
                log.push_sample(Sample { timestamp, device, model, utilization_percent, ..metrics })?;
            }
            (&[name, bus, _], _) => device = parse_device(name, bus),
            _ => {}
        }
    }
    Ok(log)
}

/// Parses `Wed Mar  4 09:00:00 2026`.
fn parse_date(line: &str) -> Option<DateTime> {
    let words: Vec<&str> = line.split_whitespace().skip(1).take(5).collect();
    (words.len() == 4).then(|| DateTime::strptime("%b %d %H:%M:%S %Y", words.join(" ")).ok())?
}

/// Returns the bus address and the model from cells such as `0  NVIDIA L40S  On` and `00000000:21:00.0 Off`.
fn parse_device<'a>(name: &'a str, bus: &'a str) -> Option<(&'a str, &'a str)> {
    let (index, rest) = name.split_once(' ')?;
    let address =
        bus.split_whitespace().next().filter(|address| address.contains(':') && index.parse::<u8>().is_ok())?;
    Some((address, rest.rsplit_once(' ')?.0.trim().trim_end_matches("...")))
}

/// Parses the two numbers around the last ` / ` of `cell`, as in `N/A 55C P0 240W / 350W`.
fn parse_ratio(cell: &str) -> (Option<f64>, Option<f64>) {
    let (left, right) = cell.rsplit_once(" / ").unwrap_or_default();
    (left.split_whitespace().next_back().and_then(parse_number), parse_number(right.trim()))
}
