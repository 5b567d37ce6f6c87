//! Logs written by `nvidia-smi --query-gpu=... --format=csv`.

use jobsize_core::table::{RowSyntax, TableRow, find_header, read_rows};

use super::columns::{self, ColumnIndices};
use super::log::{Log, Sample};
use crate::Error;

/// The number of leading rows searched for a header, or used to infer the columns if there is none.
const SNIFF_ROW_COUNT: usize = 200;

pub fn matches_format(prefix: &[u8]) -> bool {
    detect_layout(prefix).is_some()
}

fn split_cells(record: &csv::ByteRecord) -> Vec<&str> {
    record.iter().map(|cell| str::from_utf8(cell).unwrap_or_default().trim().trim_matches('"')).collect()
}

fn detect_layout(text: &[u8]) -> Option<(u8, ColumnIndices)> {
    let layouts = [b',', b';', b'\t', b'|'].into_iter().filter_map(|delimiter| {
        let parse_header = |row: &TableRow| ColumnIndices::from_header(&split_cells(&row.cells));
        let header_layout = find_header(text, &[delimiter], RowSyntax::Csv, SNIFF_ROW_COUNT, parse_header);
        let infer = || {
            let first_records: Vec<_> = read_rows(text, delimiter, RowSyntax::Csv).take(SNIFF_ROW_COUNT).collect();
            let mut rows: Vec<_> = first_records.iter().map(|row| split_cells(&row.cells)).collect();
            rows.retain(|row| row.iter().any(|cell| columns::parse_timestamp(cell).is_some()));
            let is_inferable =
                |row: &Vec<&str>| row.iter().any(|cell| cell.contains('/') && columns::parse_timestamp(cell).is_some());
            rows.first().filter(|row| is_inferable(row)).map(Vec::len).zip(ColumnIndices::infer_from_rows(&rows))
        };
        let header_layout = header_layout.map(|(row, columns)| (row.cells.len(), columns));
        header_layout.or_else(infer).map(|(column_count, columns)| (column_count, delimiter, columns))
    });
    layouts.rev().max_by_key(|&(column_count, ..)| column_count).map(|(_, delimiter, columns)| (delimiter, columns))
}

pub fn parse_log(text: &[u8]) -> Result<Log, Error> {
    let message = "found no utilization.gpu, memory.used or power.draw column; log with --format=csv, which names them";
    let (delimiter, columns) = detect_layout(text).ok_or_else(|| Error::Smi(message.into()))?;
    // If the logging process was killed, the last line can be truncated within a number.
    let last_line_offset = text.iter().rposition(|&c| c == b'\n').map_or(0, |end| end as u64);
    let (mut log, mut column_count, mut record) = (Log::default(), 0, csv::ByteRecord::new());
    let mut reader = csv::ReaderBuilder::new().has_headers(false).flexible(true).delimiter(delimiter).from_reader(text);
    while reader.read_byte_record(&mut record).map_err(|error| Error::Smi(error.to_string()))? {
        let row = split_cells(&record);
        let get_number = |index: Option<usize>| columns::parse_cell(&row, index?);
        let get_text = |index: Option<usize>| index.and_then(|index| row.get(index).copied()).unwrap_or_default();
        let [used, free, total] = [columns.memory_used, columns.memory_free, columns.memory_total]
            .map(|index| Some(get_number(index)? * columns.get_memory_unit_mib(get_text(index))));
        let device = [get_text(columns.host), get_text(columns.device)].concat();
        let sample = Sample {
            timestamp: columns::parse_timestamp(get_text(columns.timestamp)),
            device: &device,
            model: get_text(columns.name),
            utilization_percent: get_number(columns.utilization),
            used_mib: used.or_else(|| Some((total? - free?).max(0.0))),
            total_mib: total.or_else(|| Some(used? + free?)),
            watts: get_number(columns.power),
            watts_limit: get_number(columns.power_limit),
            ..Sample::default()
        };
        let is_truncated =
            row.len() < column_count && record.position().is_some_and(|index| index.byte() >= last_line_offset);
        let has_value = sample.utilization_percent.or(sample.used_mib).or(sample.watts).is_some();
        if is_truncated || sample.timestamp.is_none() && !has_value {
            continue;
        }
        if sample.timestamp.is_none() && columns.timestamp.is_some() {
            let (line, timestamp) = (record.position().map_or(0, csv::Position::line), get_text(columns.timestamp));
            let example = "write it as nvidia-smi does: 2025/06/13 00:27:52.195";
            return Err(Error::Smi(format!("line {line} has the timestamp {timestamp:?}; {example}")));
        }
        column_count = row.len();
        log.push_sample(sample)?;
    }
    Ok(log)
}
