//! Reads a Snakemake log: each job's rule, request, scheduler's ID and outcome.

use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use jiff::civil::DateTime;
use jobsize_advise::workflow::Task;
use jobsize_core::{Seconds, State, Text};
use jobsize_sched::clock::Clock;
use jobsize_sched::{Input, Result, Sink};
use rustc_hash::FxHashMap;

use super::resources::{apply_resources, format_tag};
use crate::command::analyze_command;
use crate::records::{Record, Records, derive_id};

const MARKERS: [&str; 5] =
    ["Building DAG of jobs", "Job counts:", "Job stats:", "Provided cores:", "Provided cluster nodes:"];

/// What a log says about its run, beside the tasks.
#[derive(Default)]
pub struct LoggedRun {
    pub log_path: PathBuf,
    /// The values of `--profile`.
    pub profiles: Vec<String>,
    pub workflow_profile: Option<String>,
    pub(crate) start_time: Option<i64>,
    /// For each rule that had jobs planned, whether some never started.
    pub(crate) has_unstarted_jobs: Vec<(Text, bool)>,
    pub(crate) files: Vec<JobFiles>,
}

/// The paths of a completed job, relative to the run's working directory.
pub(crate) struct JobFiles {
    pub record_index: usize,
    pub benchmark: Option<String>,
    /// Separated by `, `.
    pub inputs: String,
}

#[derive(Default)]
struct LoggedJob {
    record: Record,
    /// The indented `key: value` lines of the job's description.
    properties: Vec<(Text, String)>,
    is_local: bool,
    command: String,
}

#[derive(Default)]
enum Section {
    #[default]
    Other,
    PlannedCounts,
    Description,
    /// The text after a description, which has the job's command if Snakemake prints commands.
    Command,
    Error {
        rule: Text,
        state: State,
    },
}

#[derive(Default)]
struct Parser {
    run: LoggedRun,
    jobs: Vec<LoggedJob>,
    /// The index in `jobs` of the latest attempt, for each of Snakemake's job numbers.
    indices: FxHashMap<u64, usize>,
    planned_counts: Vec<(Text, usize)>,
    section: Section,
    time: Option<i64>,
    has_executed: bool,
    is_dry_run: bool,
}

pub fn matches_format(head: &[u8]) -> bool {
    head.lines().take(200).any(|line| MARKERS.iter().any(|marker| line.starts_with_str(marker)))
}

pub fn read_log(input: &mut Input, path: &Path, records: &mut Records, sink: &mut Sink) -> Result<()> {
    let (mut parser, mut line, clock) = (Parser::default(), Vec::new(), Clock::with_local_zone());
    while input.read_next_line(&mut line)? {
        parser.parse_line(&line.to_str_lossy(), &clock);
    }
    let Parser { mut run, jobs, planned_counts, has_executed, is_dry_run, .. } = parser;
    if is_dry_run || !has_executed {
        return Ok(());
    }
    let mut started_counts: FxHashMap<Text, usize> = FxHashMap::default();
    // A local job with no output only collects targets, as `rule all` does.
    let is_task =
        |job: &LoggedJob| !job.is_local || job.get_property("output").or(job.get_property("benchmark")).is_some();
    for mut job in jobs {
        let Task { job: record_job, attempt, .. } = &job.record.task;
        *started_counts.entry(record_job.name.clone()).or_default() += usize::from(*attempt == Some(1));
        if !is_task(&job) || record_job.name.is_empty() && job.record.native_id.is_empty() {
            continue;
        }
        job.apply_properties(records);
        let (benchmark, inputs) =
            (job.get_property("benchmark").map(str::to_owned), job.get_property("input").map(str::to_owned));
        let is_completed = job.record.task.job.state == State::Completed;
        let record_index = records.insert(job.record);
        run.files.extend(is_completed.then(|| JobFiles {
            record_index,
            benchmark,
            inputs: inputs.unwrap_or_default(),
        }));
        sink.stats.job_count += 1;
    }
    let compare_counts =
        |(rule, count): (Text, usize)| (rule.clone(), started_counts.get(&rule).unwrap_or(&0) < &count);
    run.has_unstarted_jobs = planned_counts.into_iter().map(compare_counts).collect();
    records.logged_runs.push(LoggedRun { log_path: path.to_owned(), ..run });
    Ok(())
}

impl LoggedJob {
    fn get_property(&self, key: &str) -> Option<&str> {
        self.properties.iter().find(|(name, _)| name == key).map(|(_, value)| &**value)
    }

    fn apply_properties(&mut self, records: &mut Records) {
        let mut task = std::mem::take(&mut self.record.task);
        let iter_pairs =
            |key| self.get_property(key).unwrap_or_default().split(", ").filter_map(|pair| pair.split_once('='));
        let get_resource =
            |name: &str| iter_pairs("resources").find(|pair| pair.0 == name).map(|pair| pair.1.to_owned());
        // A description omits a thread count of 1. A rule's `message:` replaces the whole description.
        let threads =
            self.get_property("jobid").and(self.get_property("threads").map_or(Some(1), |text| text.parse().ok()));
        let traits = records.get_traits_mut(&task.job.name);
        apply_resources(&mut task.job, threads, get_resource, traits);
        if !self.command.is_empty() {
            let was_known = traits.has_derived_heap.is_some();
            analyze_command(&self.command, &task.job.requested, traits);
            // Other text than a command can follow a description, so it shows only the presence of a heap.
            traits.has_derived_heap.take_if(|is_derived| !was_known && !*is_derived);
        }
        if self.get_property("wildcards").is_some() {
            task.tag = format_tag(iter_pairs("wildcards").map(|pair| pair.1));
        }
        task.job.id = match &*self.record.native_id {
            "" => derive_id((&task.job.name, &self.properties, &task.tag, task.job.submitted, task.attempt)),
            native_id => native_id.into(),
        };
        // The times of a cluster job include its wait in the queue.
        if self.record.native_id.is_empty() {
            task.job.started = task.job.submitted;
            task.job.used.elapsed =
                task.job.started.zip(task.job.ended).map(|(start, end)| Seconds(end.abs_diff(start)));
        }
        self.record.task = Task { run_index: records.run_index, ..task };
    }
}

/// Parses the number at the start of `text`, and returns the rest.
fn split_number(text: &str) -> Option<(u64, &str)> {
    let (digits, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    Some((digits.parse().ok()?, rest))
}

/// Returns the job ID in a submit command's `output`, such as `Submitted batch job 7` or `7;cluster`.
fn find_native_id(output: &str) -> Option<&str> {
    let mut words = output.split([' ', '\'', '"', ';', '<', '>']).map(|word| word.trim_end_matches('.'));
    words.find(|word| word.starts_with(|c: char| c.is_ascii_digit()))
}

impl Parser {
    fn parse_line(&mut self, line: &str, clock: &Clock) {
        let text = line.trim();
        if let Some(stamp) = text.strip_prefix('[').and_then(|text| text.strip_suffix(']'))
            && let Ok(time) = DateTime::strptime("%a %b %e %H:%M:%S %Y", stamp)
        {
            (self.time, self.section) = (clock.to_unix_seconds(time), Section::Other);
            self.run.start_time = self.run.start_time.or(self.time);
        } else if self.parse_job_start(text).or_else(|| self.parse_job_event(text)).is_none() {
            self.parse_run_metadata(text);
            self.parse_section_line(line);
        }
    }

    fn parse_job_start(&mut self, text: &str) -> Option<()> {
        let mut job = LoggedJob { is_local: text.starts_with("local"), ..LoggedJob::default() };
        job.record.task.job.submitted = self.time;
        if let Some((number, message)) = text.strip_prefix("Job ").and_then(split_number) {
            job.record.task.tag = message.strip_prefix(": ")?.into();
            self.jobs.push(job);
            self.register_job(number);
            self.section = Section::Command;
            return Some(());
        }
        let (kind, rule) = text.trim_start_matches("local").strip_suffix(':')?.split_once(' ')?;
        if !matches!(kind, "rule" | "checkpoint") || rule.contains(' ') {
            return None;
        }
        // The error of a group lists its rules in the form of descriptions.
        if !matches!(self.section, Section::Error { .. }) {
            job.record.task.job.name = rule.into();
            self.jobs.push(job);
            self.section = Section::Description;
        }
        Some(())
    }

    /// Makes the last job the latest attempt of job `number`.
    fn register_job(&mut self, number: u64) {
        let index = self.jobs.len() - 1;
        let previous = self.indices.insert(number, index).map(|previous| &self.jobs[previous].record.task);
        let previous_attempt = previous.filter(|task| task.job.state != State::Completed).and_then(|task| task.attempt);
        self.jobs[index].record.task.attempt = Some(previous_attempt.unwrap_or(0) + 1);
    }

    fn get_record_mut(&mut self, number: u64) -> Option<&mut Record> {
        self.has_executed = true;
        Some(&mut self.jobs[*self.indices.get(&number)?].record)
    }

    fn end_job(&mut self, number: u64, state: State, rule: &str) -> Option<()> {
        let time = self.time;
        let job = &mut self.get_record_mut(number)?.task.job;
        (job.state, job.ended) = (if state == State::Failed { job.state.max(state) } else { state }, time);
        if job.name.is_empty() {
            job.name = rule.into();
        }
        Some(())
    }

    fn parse_job_event(&mut self, text: &str) -> Option<()> {
        let split_after =
            |prefixes: &[&str]| prefixes.iter().find_map(|prefix| split_number(text.strip_prefix(prefix)?));
        if let Some((number, rest)) = split_after(&["Finished job ", "Finished jobid: "]) {
            self.section = Section::Other;
            self.end_job(number, State::Completed, rest.strip_prefix(" (Rule: ").unwrap_or("").trim_end_matches(')'))
        } else if let Some((number, rest)) = split_after(&["Job ", "Submitted job ", "Submitted DRMAA job "]) {
            let (_, output) = rest.split_once(" jobid ")?;
            let record = self.get_record_mut(number)?;
            record.native_id = find_native_id(output)?.into();
            if let Some((_, path)) = output.split_once("/rule_").filter(|_| record.task.job.name.is_empty()) {
                record.task.job.name = path.split('/').next()?.into();
            }
            Some(())
        } else if let Some(rest) = text.strip_prefix("Submitted array job with Snakemake IDs ") {
            let (numbers, rest) = rest.split_once(" and SLURM job ID ")?;
            let (array_id, (first_index, _)) = (split_number(rest)?.0, split_number(rest.rsplit(' ').next()?)?);
            for (number, index) in numbers.split(',').zip(first_index..) {
                self.get_record_mut(number.parse().ok()?)?.native_id = format!("{array_id}_{index}").into();
            }
            Some(())
        } else if let Some((number, _)) = split_after(&["Trying to restart job "]) {
            self.section = Section::Other;
            self.end_job(number, State::Failed, "")
        } else {
            let subject = text.strip_prefix("Error in ")?;
            let rule = subject.strip_prefix("rule ").unwrap_or_default().trim_end_matches(':');
            self.section = Section::Error { rule: rule.into(), state: State::Failed };
            Some(())
        }
    }

    fn parse_run_metadata(&mut self, text: &str) {
        self.has_executed |= text.starts_with("Provided ");
        if text.ends_with("(100%) done") {
            // A checkpoint can reduce the planned jobs.
            self.planned_counts.iter_mut().for_each(|(_, count)| *count = 0);
        }
        self.is_dry_run |= text.starts_with("This was a dry-run");
        if matches!(text, "Job counts:" | "Job stats:") && self.planned_counts.is_empty() {
            self.section = Section::PlannedCounts;
        } else if text.starts_with("Command: ")
            || text.starts_with("Using profile")
            || text.starts_with("Using workflow")
        {
            let words: Vec<&str> = text.split([' ', '=']).collect();
            for triple in words.windows(3) {
                match (triple[0], triple[1]) {
                    (_, "--profile") | ("Using", "profile" | "profiles") => {
                        self.run.profiles.push(triple[2].to_owned())
                    }
                    (_, "--workflow-profile") | ("specific", "profile") => {
                        self.run.workflow_profile = Some(triple[2].to_owned())
                    }
                    _ => {}
                }
            }
        }
    }

    fn parse_section_line(&mut self, line: &str) {
        let is_indented = line.starts_with([' ', '\t']);
        let property = line.trim().split_once(": ").filter(|_| is_indented);
        match (&mut self.section, property) {
            (Section::PlannedCounts, _) => {
                let mut words = line.split_whitespace();
                match words.next().zip(words.next()) {
                    Some((rule, count)) if let Ok(count) = count.parse() => {
                        self.planned_counts.push((rule.into(), count))
                    }
                    Some((count, rule)) if let Ok(count) = count.parse() => {
                        self.planned_counts.push((rule.into(), count))
                    }
                    None => self.section = Section::Other,
                    _ => {}
                }
            }
            (Section::Description, Some((key, value))) => {
                if key != "reason" {
                    self.jobs
                        .last_mut()
                        .into_iter()
                        .for_each(|job| job.properties.push((key.into(), value.to_owned())));
                }
                value.parse().into_iter().filter(|_| key == "jobid").for_each(|number| self.register_job(number));
            }
            (Section::Description | Section::Command, _) => {
                self.section = Section::Command;
                self.jobs.last_mut().into_iter().for_each(|job| job.command.extend([line, " "]));
            }
            (Section::Error { state, .. }, Some(("message", message))) => {
                let states = [("'TIMEOUT'", State::Timeout), ("'OUT_OF_MEMORY'", State::OutOfMemory)];
                *state = states.into_iter().find(|(word, _)| message.contains(word)).map_or(*state, |(_, state)| state);
            }
            (Section::Error { rule, state }, Some(("jobid", number))) => {
                let (rule, state) = (rule.clone(), *state);
                number.parse().ok().and_then(|number| self.end_job(number, state, &rule));
            }
            (Section::Error { .. }, _) if !is_indented => self.section = Section::Other,
            _ => {}
        }
    }
}

impl LoggedRun {
    /// Returns the working directory, if the log is still in its `.snakemake/log`.
    pub fn get_directory(&self) -> Option<&Path> {
        let log_directory = self.log_path.parent().filter(|directory| directory.ends_with(".snakemake/log"))?;
        log_directory.parent()?.parent()
    }
}

impl Records {
    /// Returns the Snakemake runs, oldest first.
    pub fn list_logged_runs(&mut self) -> &[LoggedRun] {
        self.logged_runs.sort_by_key(|run| run.start_time);
        &self.logged_runs
    }

    /// Returns the paths of the benchmarks that the logs name.
    pub fn list_benchmark_paths(&self) -> impl Iterator<Item = PathBuf> {
        self.logged_runs.iter().flat_map(|run| {
            run.files.iter().filter_map(|files| Some(run.get_directory()?.join(files.benchmark.as_ref()?)))
        })
    }

    /// Sets the input size of each logged job. `get_size` returns a file's size, unless it changed after the given time.
    pub fn measure_inputs(&mut self, mut get_size: impl FnMut(&Path, i64) -> Option<jobsize_core::Bytes>) {
        for run in &self.logged_runs {
            for files in run.files.iter().filter(|files| !files.inputs.is_empty()) {
                let job = &mut self.records[files.record_index].task.job;
                let measure_file = |path| get_size(&run.get_directory()?.join(path), job.submitted?);
                if let Some(total) = files.inputs.split(", ").map(measure_file).sum() {
                    job.submission_mut().input_bytes = Some(total);
                }
            }
        }
    }
}
