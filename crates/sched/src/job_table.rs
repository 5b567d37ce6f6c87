//! Generic job table with one job per row, in bytes and seconds: the import format for records from any other source.

use std::borrow::Cow;
use std::io::Read;

use bstr::ByteSlice;
use csv::{ByteRecord, ReaderBuilder};
use jobsize_core::job::Caveat;
use jobsize_core::table::{RowSyntax, find_header};
use jobsize_core::usage::{Measurement, Memory, MemoryMetric, Source};
use jobsize_core::{Bytes, CpuTime, Job, Resources, Seconds, State};

use crate::clock::Clock;
use crate::slurm::values;
use crate::{Error, Input, Result, Sink};

const COLUMNS: [&str; 14] = [
    "job_id",
    "user",
    "name",
    "submit",
    "start",
    "end",
    "cpus",
    "state",
    "cpu_seconds",
    "input_bytes",
    "req_mem_bytes",
    "req_seconds",
    "peak_mem_bytes",
    "elapsed_seconds",
];
/// Number of trailing `COLUMNS` that no other format has.
const DISTINCTIVE_COLUMN_COUNT: usize = 4;
const MAX_PREAMBLE_LINE_COUNT: usize = 30;
/// A larger value is not Unix seconds; it may be milliseconds.
const MAX_UNIX_SECONDS: f64 = 1e11;

pub struct JobTable {
    /// Byte offset of the first row after the header.
    data_offset: usize,
    delimiter: u8,
    column_count: usize,
    column_indices: [Option<usize>; COLUMNS.len()],
}

impl JobTable {
    /// Returns the table whose header is in `head`, if any.
    pub fn detect(head: &[u8]) -> Option<Self> {
        let (_, table) = find_header(head, b",;\t|", RowSyntax::Lines(b"\r\n"), MAX_PREAMBLE_LINE_COUNT, |row| {
            let mut headings: Vec<&[u8]> = row.cells.iter().collect();
            // Trailing control characters, including tab delimiters, are not part of the header.
            while row.delimiter == b'\t' && headings.pop_if(|cell| cell.iter().all(u8::is_ascii_control)).is_some() {}
            headings.last_mut().into_iter().for_each(|cell| *cell = cell.trim_end_with(char::is_control));
            let column_indices =
                COLUMNS.map(|column| headings.iter().position(|heading| matches_heading(heading, column)));
            let has_distinctive_column =
                column_indices.iter().rev().take(DISTINCTIVE_COLUMN_COUNT).any(Option::is_some);
            has_distinctive_column.then_some(Self {
                data_offset: row.span.end,
                delimiter: row.delimiter,
                column_count: headings.len(),
                column_indices,
            })
        })?;
        Some(table)
    }

    pub fn read_jobs(&self, input: &mut Input, sink: &mut Sink) -> Result<()> {
        if self.column_indices[0].is_none() {
            return Err(Error::InvalidData(
                "the table has no job_id column; add one with a unique ID for each job".to_owned(),
            ));
        }
        let header_line_count = input.head()[..self.data_offset].find_iter("\n").count() as u64;
        input.read_exact(&mut vec![0; self.data_offset])?;
        let mut rows =
            ReaderBuilder::new().has_headers(false).flexible(true).delimiter(self.delimiter).from_reader(input);
        let (clock, mut cells) = (Clock::with_local_zone(), ByteRecord::new());
        while rows.read_byte_record(&mut cells).map_err(|error| Error::InvalidData(error.to_string()))? {
            let row = Row { table: self, cells: &cells, clock: &clock };
            if row.is_non_data_row() {
                continue;
            }
            match row.parse_job() {
                Ok(job) => sink.push_job(job)?,
                Err(cause) => sink.report_unreadable(
                    header_line_count + cells.position().map_or(0, |position| position.line()),
                    cause,
                ),
            }
        }
        Ok(())
    }
}

/// Returns whether `heading` equals `column`, ignoring case, quotes and word separators.
fn matches_heading(heading: &[u8], column: &str) -> bool {
    let letters = heading.iter().filter(|byte| !b" _-\"".contains(byte)).map(u8::to_ascii_lowercase);
    letters.eq(column.bytes().filter(|&byte| byte != b'_'))
}

struct Row<'a> {
    table: &'a JobTable,
    cells: &'a ByteRecord,
    clock: &'a Clock,
}

impl Row<'_> {
    /// Returns whether the row is empty, a repeated header or a spreadsheet's totals row.
    fn is_non_data_row(&self) -> bool {
        let (id, first_cell) = (self.get_text("job_id"), self.cells.get(0).unwrap_or_default());
        let is_label =
            |cell: &[u8]| ["job_id", "total", "totals", "sum"].iter().any(|label| matches_heading(cell, label));
        is_label(id.as_bytes())
            || id.is_empty() && (is_label(first_cell) || self.cells.as_slice().trim_ascii().is_empty())
    }

    fn parse_job(&self) -> Result<Job, String> {
        let has_extra_cells = self.cells.iter().skip(self.table.column_count).any(|cell| !cell.trim_ascii().is_empty());
        let last_column = self.table.column_indices.iter().flatten().max().copied().unwrap_or(0);
        if has_extra_cells || self.cells.len() <= last_column {
            return Err(format!(
                "the row has {} cells where the header has {}",
                self.cells.len(),
                self.table.column_count
            ));
        }
        let mut job = Job {
            id: self.get_non_null("job_id").ok_or("the row has no job_id")?.into(),
            user: self.get_text("user").into(),
            name: self.get_text("name").into(),
            submitted: self.parse_timestamp("submit")?,
            started: self.parse_timestamp("start")?,
            ended: self.parse_timestamp("end")?,
            requested: Resources {
                cpus: self.parse_integer("cpus")?.map(|cpus| cpus.try_into().unwrap_or(u32::MAX)),
                mem_bytes: self.parse_integer("req_mem_bytes")?.map(Bytes),
                seconds: self.parse_integer("req_seconds")?.map(Seconds),
                ..Resources::default()
            },
            ..Job::default()
        };
        // The table's values are trusted, so a short run's peak is not marked as a lower bound as a polled peak is.
        let to_memory =
            |peak| Memory::from_total(Measurement::new_exact(Bytes(peak), Source::Sampled), MemoryMetric::Unknown);
        job.used.memory = self.parse_integer("peak_mem_bytes")?.map(to_memory);
        job.used.elapsed = self.parse_integer("elapsed_seconds")?.map(Seconds);
        job.used.cpu =
            self.parse_number("cpu_seconds")?.map(|cpu| Measurement::new_exact(CpuTime::from(cpu), Source::Sampled));
        if let Some(input_bytes) = self.parse_integer("input_bytes")? {
            job.submission_mut().input_bytes = Some(Bytes(input_bytes));
        }
        job.state = match self.get_non_null("state") {
            Some(state_name) => {
                State::from_name(&state_name).or_else(|| values::parse_state(&state_name)).ok_or_else(|| {
                    format!("the state `{state_name}` is none of COMPLETED, FAILED, TIMEOUT, OUT_OF_MEMORY...")
                })?
            }
            None => {
                job.add_caveat(Caveat::StatusAssumed);
                State::Completed
            }
        };
        Ok(job)
    }

    fn get_text(&self, column: &str) -> Cow<'_, str> {
        let column_index =
            COLUMNS.iter().position(|&name| name == column).and_then(|index| self.table.column_indices[index]);
        column_index
            .and_then(|column_index| self.cells.get(column_index))
            .unwrap_or_default()
            .trim_ascii()
            .to_str_lossy()
    }

    fn get_non_null(&self, column: &str) -> Option<Cow<'_, str>> {
        let is_null =
            |text: &str| ["na", "nan", "null", "-", "-1"].iter().any(|marker| marker.eq_ignore_ascii_case(text));
        Some(self.get_text(column)).filter(|text| !values::is_absent(text) && !is_null(text))
    }

    fn parse_number(&self, column: &str) -> Result<Option<f64>, String> {
        let parse_cell = |text: Cow<str>| {
            parse_localized_number(&text, self.table.delimiter == b';')
                .ok_or_else(|| format!("{column} is `{text}`, not a plain number"))
        };
        self.get_non_null(column).map(parse_cell).transpose()
    }

    fn parse_integer(&self, column: &str) -> Result<Option<u64>, String> {
        Ok(self.parse_number(column)?.map(|value| value.ceil() as u64))
    }

    fn parse_timestamp(&self, column: &str) -> Result<Option<i64>, String> {
        let parse_cell = |text: Cow<str>| {
            let seconds =
                parse_localized_number(&text, self.table.delimiter == b';').filter(|&time| time < MAX_UNIX_SECONDS);
            let time = seconds.map(|seconds| seconds as i64).or_else(|| self.clock.parse(&text));
            time.ok_or_else(|| format!("{column} is `{text}`, neither Unix seconds nor a year-month-day time"))
        };
        self.get_non_null(column).map(parse_cell).transpose()
    }
}

/// Parses `text`, allowing thousands separators. With `decimal_comma` (semicolon-delimited tables), the comma is the
/// decimal separator and the dot may group digits.
fn parse_localized_number(text: &str, decimal_comma: bool) -> Option<f64> {
    if let Ok(integer_part) = text.parse::<u64>() {
        return Some(integer_part as f64);
    }
    let (decimal_separator, group_separator) = if decimal_comma { (',', '.') } else { ('.', ',') };
    let (integer_part, fraction) = text.split_once(decimal_separator).unwrap_or((text, ""));
    let groups: Vec<&str> = integer_part.split([group_separator, ' ', '\'', '\u{a0}', '\u{202f}']).collect();
    let is_grouped = groups.len() > 1 && groups[0].len() <= 3 && groups[1..].iter().all(|group| group.len() == 3);
    let normalized = if is_grouped { format!("{}.{fraction}", groups.concat()) } else { text.replace(',', ".") };
    normalized.parse().ok().filter(|value: &f64| value.is_finite() && *value >= 0.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    const VALID_TABLE: &str = "job_id,user,name,submit,end,cpus,req_mem_bytes,peak_mem_bytes,elapsed_seconds,state\n\
                         7,ada,\"fit, 1\",1700000000,1700000020,4,8589934592,1234567,20,COMPLETED\n\
                         8,ada,fit,1700000100,1700003700,,,,3600,TIMEOUT\n";

    fn read_table(text: &[u8]) -> (Vec<Job>, Vec<String>) {
        let mut jobs = Vec::new();
        let mut on_job = |job| {
            jobs.push(job);
            Ok(())
        };
        let mut sink = Sink::new(None, &mut on_job);
        let result = Input::new(text).and_then(|input| crate::read_jobs(input, None, &mut sink));
        let errors = sink.stats.error_examples.into_iter().chain(result.err().map(|error| error.to_string())).collect();
        (jobs, errors)
    }

    #[test]
    fn rows_parse_as_jobs_with_empty_cells_unknown() {
        let (jobs, errors) = read_table(VALID_TABLE.as_bytes());
        assert_eq!((jobs.len(), errors.len()), (2, 0));
        assert_eq!((&*jobs[0].name, jobs[0].ended, jobs[0].requested.cpus), ("fit, 1", Some(1_700_000_020), Some(4)));
        assert_eq!(jobs[0].used.memory.unwrap().peak.get_reliable_value(), Some(Bytes(1_234_567)));
        assert_eq!((jobs[1].state, jobs[1].requested.mem_bytes, jobs[1].used.memory), (State::Timeout, None, None));
    }

    #[test]
    fn spreadsheet_export_parses_identically() {
        let spreadsheet_export = "\u{feff}Jobs in November;;\r\n\r\n\
            User;Job ID;Name;Submit;End;CPUs;Req Mem Bytes;Peak Mem Bytes;Elapsed Seconds;State;Note\r\n\
            ada;7;fit, 1;2023-11-14T22:13:20Z;1700000020;4,0;8.589.934.592;1 234 567; 20 ;Completed;x\r\n\
            ;;;;;;;;;;\r\n\
            ada;8;fit;1700000100;1700003700;NA;-1;NaN;3.600;timeout\r\n\
            ;Total;;;;4;;;3620;\r\n";
        assert_eq!(read_table(VALID_TABLE.replace('\n', "\r").as_bytes()), read_table(VALID_TABLE.as_bytes()));
        assert_eq!(read_table(spreadsheet_export.as_bytes()), read_table(VALID_TABLE.as_bytes()));
    }

    #[test]
    fn invalid_row_is_reported_and_skipped() {
        for (invalid_value, cause) in [("8GB", "req_mem_bytes is `8GB`"), ("-5", "`-5`"), ("8,589", "11 cells")] {
            let (jobs, errors) = read_table(VALID_TABLE.replace("8589934592", invalid_value).as_bytes());
            assert_eq!(jobs.len(), 1);
            assert!(errors[0].starts_with("line 2: ") && errors[0].contains(cause), "{errors:?}");
        }
        assert!(read_table(VALID_TABLE.replace("job_id", "number").as_bytes()).1[0].contains("no job_id column"));
    }

    #[test]
    fn corrupt_byte_never_panics_or_adds_jobs() {
        for offset in 0..VALID_TABLE.len() {
            for byte in *b"\0\n\",;.-9e\xff" {
                let mut text = VALID_TABLE.as_bytes().to_vec();
                text[offset] = byte;
                assert!(read_table(&text).0.len() <= 2);
            }
        }
    }
}
