//! Converts the fields of a Nextflow trace record, raw or formatted, to a task.

use jobsize_advise::workflow::Task;
use jobsize_core::job::Caveat;
use jobsize_core::usage::{Measurement, Memory, MemoryMetric, Source};
use jobsize_core::{Bytes, CpuTime, Job, Resources, Seconds, State};
use jobsize_sched::Sink;
use jobsize_sched::clock::Clock;
use rustc_hash::FxHashMap;

use crate::command::analyze_command;
use crate::records::{Record, Records, compute_digest, derive_id};
use crate::table::{is_missing, parse_cell, parse_count, parse_decimal, parse_integer};

/// A task that failed this close to its limit timed out. Slurm sends Nextflow's warning signal up to 90 s early.
const TIMEOUT_MARGIN: Seconds = Seconds(90);

macro_rules! define_fields {
    ($($field:ident: $name:literal,)+) => {
        #[derive(Clone, Copy)]
        pub enum Field { $($field,)+ }

        /// In the order of [`Field`].
        pub const FIELD_NAMES: &[&str] = &[$($name,)+];
    };
}

define_fields! {
    Hash: "hash",
    NativeId: "native_id",
    Process: "process",
    Tag: "tag",
    Name: "name",
    Status: "status",
    Exit: "exit",
    Attempt: "attempt",
    Cpus: "cpus",
    Memory: "memory",
    Time: "time",
    Queue: "queue",
    Submit: "submit",
    Start: "start",
    Complete: "complete",
    Duration: "duration",
    Realtime: "realtime",
    CpuPercent: "%cpu",
    Rss: "rss",
    PeakRss: "peak_rss",
    Script: "script",
    ErrorAction: "error_action",
}

/// The text of each [`Field`]; empty if the record lacks it.
pub struct Fields<'a>([&'a str; FIELD_NAMES.len()]);

/// Adds the records of one file.
pub struct TaskReader {
    clock: Clock,
    /// For records with no hash, how often each has occurred.
    occurrence_counts: FxHashMap<u64, u32>,
}

impl<'a> Fields<'a> {
    /// `get_text` returns the text for an index in `FIELD_NAMES`.
    pub fn from_fn(get_text: impl Fn(usize) -> Option<&'a str>) -> Self {
        Self(std::array::from_fn(|index| {
            get_text(index).map(str::trim_ascii).filter(|text| *text != "-").unwrap_or("")
        }))
    }

    fn get_text(&self, field: Field) -> &'a str {
        self.0[field as usize]
    }

    fn parse<T>(&self, field: Field, parse: impl FnOnce(&str) -> Option<T>) -> Result<Option<T>, String> {
        parse_cell(FIELD_NAMES[field as usize], self.get_text(field), parse)
    }
}

/// Splits `PROCESS (tag)`.
pub fn split_name(name: &str) -> (&str, &str) {
    let (process, tag) = name.split_once('(').unwrap_or((name, ""));
    (process.trim_end(), tag.strip_suffix(')').unwrap_or(tag))
}

impl TaskReader {
    pub fn new() -> Self {
        Self { clock: Clock::with_local_zone(), occurrence_counts: FxHashMap::default() }
    }

    pub fn add_task(&mut self, fields: &Fields, records: &mut Records, sink: &mut Sink) -> Result<(), String> {
        let mut record = self.parse_record(fields, sink)?;
        let Task { job, tag, run_index, attempt, .. } = &mut record.task;
        *run_index = records.run_index;
        if job.id.is_empty() {
            let (submit, peak) = (fields.get_text(Field::Submit), fields.get_text(Field::PeakRss));
            let identity = compute_digest((&job.name, tag, &record.native_id, attempt, submit, peak, job.used.elapsed));
            let count = self.occurrence_counts.entry(identity).or_default();
            *count += 1;
            job.id = derive_id((identity, count));
        }
        let script = fields.get_text(Field::Script);
        if !script.is_empty() {
            analyze_command(script, &job.requested, records.get_traits_mut(&job.name));
        }
        if fields.get_text(Field::ErrorAction).eq_ignore_ascii_case("ignore") {
            records.get_traits_mut(&job.name).ignores_errors = true;
        }
        records.insert(record);
        sink.stats.job_count += 1;
        Ok(())
    }

    fn parse_record(&self, fields: &Fields, sink: &mut Sink) -> Result<Record, String> {
        let (process, tag) = match split_name(fields.get_text(Field::Name)) {
            ("", _) => (fields.get_text(Field::Process), fields.get_text(Field::Tag)),
            parts => parts,
        };
        if process.is_empty() {
            return Err("the row has no process name".to_owned());
        }
        let to_seconds = |milliseconds: u64| Seconds(milliseconds.div_ceil(1000));
        let mut parse_time = |field| {
            let time = fields.parse(field, |text| self.parse_timestamp(text));
            time.inspect_err(|_| sink.add_warning("time stamps that are not year-month-day are left out")).ok()?
        };
        let (submitted, started, ended) =
            (parse_time(Field::Submit), parse_time(Field::Start), parse_time(Field::Complete));
        let duration = fields.parse(Field::Duration, parse_milliseconds)?;
        let ended = ended.or_else(|| submitted?.checked_add_unsigned(duration?));
        // `duration` includes the wait in the queue, so it is the last resort.
        let run_time = fields
            .parse(Field::Realtime, parse_milliseconds)?
            .or_else(|| (ended? - started?).try_into().ok())
            .or(duration);
        let cpu_percent = fields.parse(Field::CpuPercent, |text| parse_decimal(text.trim_end_matches(['%', ' '])))?;
        let peak = fields.parse(Field::PeakRss, parse_size)?.or(fields.parse(Field::Rss, parse_size)?);
        let mut job = Job {
            id: fields.get_text(Field::Hash).into(),
            name: process.into(),
            queue: fields.get_text(Field::Queue).into(),
            submitted: submitted.map(|time| time.div_euclid(1000)),
            started: started.map(|time| time.div_euclid(1000)),
            ended: ended.map(|time| time.div_euclid(1000)),
            // The largest integer stands for a missing exit status.
            exit_code: fields
                .parse(Field::Exit, |text| text.strip_suffix(".0").unwrap_or(text).parse().ok())?
                .filter(|&code| code != i32::MAX),
            requested: Resources {
                cpus: fields.parse(Field::Cpus, parse_count)?.filter(|&count| count > 0),
                mem_bytes: fields.parse(Field::Memory, parse_size)?.filter(|size| size.0 > 0),
                seconds: fields.parse(Field::Time, parse_milliseconds)?.filter(|&time| time > 0).map(to_seconds),
                ..Resources::default()
            },
            ..Job::default()
        };
        job.used.elapsed = run_time.map(to_seconds);
        job.used.cpu = (run_time.filter(|&time| time > 0).zip(cpu_percent))
            .map(|(time, percent)| Measurement::new_exact(CpuTime(time).times(percent / 100.0), Source::Sampled));
        job.used.memory = (peak.filter(|peak| peak.0 > 0))
            .map(|peak| Memory::from_total(Measurement::new_exact(peak, Source::Sampled), MemoryMetric::Rss));
        let status = fields.get_text(Field::Status);
        job.state = classify_state(&job, status).ok_or_else(|| format!("status cannot be \"{status}\""))?;
        if is_missing(status) && job.exit_code.is_none() {
            job.add_caveat(Caveat::StatusAssumed);
        }
        job.mark_lower_bounds();
        Ok(Record {
            task: Task { job, tag: tag.into(), attempt: fields.parse(Field::Attempt, parse_count)?, ..Task::default() },
            native_id: fields.get_text(Field::NativeId).into(),
            is_raw: [Field::Submit, Field::Realtime]
                .into_iter()
                .any(|field| fields.get_text(field).parse::<u64>().is_ok()),
            is_cached: status.eq_ignore_ascii_case("cached"),
        })
    }

    /// Returns Unix milliseconds.
    fn parse_timestamp(&self, text: &str) -> Option<i64> {
        if let Some(milliseconds) = text.parse().ok().filter(|time| (0..1 << 47).contains(time)) {
            return Some(milliseconds);
        }
        let fraction = text.rsplit_once('.').filter(|(_, digits)| digits.len() == 3);
        let (text, milliseconds) =
            fraction.and_then(|(text, digits)| Some((text, digits.parse().ok()?))).unwrap_or((text, 0));
        self.clock.parse(text)?.checked_mul(1000)?.checked_add(milliseconds)
    }
}

/// Returns the state for Nextflow's `status`, or `None` if that is invalid.
pub fn classify_state(job: &Job, status: &str) -> Option<State> {
    let is_status = |names: &[&str]| names.iter().any(|name| name.eq_ignore_ascii_case(status));
    Some(match () {
        _ if is_status(&["completed", "cached"]) => State::Completed,
        _ if is_status(&["aborted"]) => State::Cancelled,
        _ if is_status(&["new", "submitted"]) => State::Pending,
        _ if is_status(&["running"]) => State::Running,
        _ if is_missing(status) && job.exit_code.is_none_or(|code| code == 0) => State::Completed,
        _ if is_missing(status) || is_status(&["failed", "retried"]) => classify_failure(job),
        _ => return None,
    })
}

fn classify_failure(job: &Job) -> State {
    let times = job.used.elapsed.zip(job.requested.seconds);
    let is_at_limit = times.is_some_and(|(elapsed, limit)| elapsed + TIMEOUT_MARGIN >= limit && elapsed * 2 >= limit);
    match job.exit_code {
        None | Some(128..) if is_at_limit => State::Timeout,
        // SIGUSR2, the warning of a time limit.
        Some(140) if times.is_none() => State::Timeout,
        // SIGKILL, and the SIGINT with which LSF enforces memory.
        Some(137 | 130) => State::OutOfMemory,
        _ => State::Failed,
    }
}

/// Splits `text` before its first letter, unless that is the exponent of a number.
fn split_unit(text: &str) -> (&str, &str) {
    let index = text.find(|c: char| c.is_ascii_alphabetic() && !c.eq_ignore_ascii_case(&'e')).unwrap_or(text.len());
    (text[..index].trim(), &text[index..])
}

/// Parses bytes, or `1.5 GB` in powers of 1024.
fn parse_size(text: &str) -> Option<Bytes> {
    let (number, unit) = split_unit(text);
    let power = match unit.as_bytes() {
        [] => return parse_integer(number).map(Bytes),
        [b'B' | b'b'] => 0,
        [prefix] | [prefix, b'B' | b'b'] | [prefix, b'i', b'B'] => {
            1 + "KMGTP".find(char::from(prefix.to_ascii_uppercase()))?
        }
        _ => return None,
    };
    Some(Bytes(1 << (10 * power)).times(parse_decimal(number)?))
}

/// Parses milliseconds, or `1d 2h 3m 4.5s`.
fn parse_milliseconds(text: &str) -> Option<u64> {
    if split_unit(text).1.is_empty() {
        return parse_integer(text);
    }
    let (mut total, mut rest) = (0.0, text);
    while !rest.is_empty() {
        let (number, tail) = split_unit(rest);
        let unit;
        (unit, rest) = tail.split_at(tail.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(tail.len()));
        let units = [("ms", 1.0), ("s", 1e3), ("m", 6e4), ("h", 3.6e6), ("d", 8.64e7)];
        total += parse_decimal(number)? * units.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit))?.1;
    }
    Some(total.round() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_and_durations_parse_raw_or_formatted() {
        for text in ["1.5 GB", "1,5 GB", "1536MB", "1610612736", "1,610,612,736", "1.610612736E+9"] {
            assert_eq!(parse_size(text), Some(Bytes(3 << 29)), "{text}");
        }
        for text in ["1d 2h 3m 4.5s", "26h3m4s 500ms", "93784500", "93.784.500"] {
            assert_eq!(parse_milliseconds(text), Some(93_784_500), "{text}");
        }
        assert_eq!((parse_size("1 XB"), parse_size("-1"), parse_milliseconds("5 weeks")), (None, None, None));
    }
}
