//! Reads benchmark files, and assigns each to its job in a log or else to a rule.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use bstr::ByteSlice;
use jobsize_advise::workflow::{StepTraits, Task};
use jobsize_core::usage::{Measurement, Memory, MemoryMetric, Source};
use jobsize_core::{Bytes, CpuTime, Job, Seconds, State};
use jobsize_sched::{Input, Result, Sink};
use regex_lite::Regex;
use rustc_hash::FxHashMap;
use serde_json::{Map, Value};

use super::MEMORY_OVERHEAD;
use super::resources::apply_resources;
use crate::records::{Record, Records, derive_id, fill_missing_values};
use crate::table::{Header, parse_cell, parse_count, parse_decimal};

/// An entry of a JSON object or a Python dictionary whose value is a number.
static ENTRY_PATTERN: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(\w*)['"]: ?(\d[\d.eE+-]*)"#).expect("a valid pattern"));

pub struct Benchmark {
    pub path: PathBuf,
    /// One for each repetition. Their names are empty unless the benchmark is extended.
    pub jobs: Vec<Job>,
    pub traits: StepTraits,
}

pub fn is_header(header: &Header) -> bool {
    header.count_columns("s h:m:s max_rss max_vms max_pss mean_load") > 2 || header.count_columns("s h:m:s") == 2
}

pub fn is_json(head: &[u8]) -> bool {
    let first_line = head.trim_ascii_start().lines().next().unwrap_or_default();
    first_line.starts_with(b"{") && ["\"h:m:s\"", "\"max_rss\""].iter().all(|key| first_line.contains_str(key))
}

pub fn read_benchmark(input: &mut Input, path: &Path, records: &mut Records, sink: &mut Sink) -> Result<()> {
    let mut benchmark = Benchmark { path: path.to_owned(), jobs: Vec::new(), traits: StepTraits::default() };
    if is_json(input.head()) {
        let mut line = Vec::new();
        while input.read_next_line(&mut line)? {
            let read_object = |object: Map<String, Value>| {
                let format_value = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
                benchmark.add_row(&|key| object.get(key).map(format_value).unwrap_or_default())
            };
            let result = serde_json::from_slice(&line).map_err(|error| error.to_string()).and_then(read_object);
            if let Some(cause) = result.err().filter(|_| !line.trim_ascii().is_empty()) {
                sink.report_unreadable(input.line_number(), cause);
            }
        }
    } else {
        let report_error = |line_number, cause| sink.report_unreadable(line_number, cause);
        Header::read(input, is_header)?.for_each_row(input, |get_cell| benchmark.add_row(get_cell), report_error)?;
    }
    sink.stats.job_count += benchmark.jobs.len() as u64;
    records.benchmarks.extend((!benchmark.jobs.is_empty()).then_some(benchmark));
    Ok(())
}

fn list_entries(dictionary: &str) -> Vec<(&str, &str)> {
    ENTRY_PATTERN.captures_iter(dictionary).map(|entry| entry.extract().1.into()).collect()
}

impl Benchmark {
    fn add_row(&mut self, get_cell: &dyn Fn(&str) -> String) -> Result<(), String> {
        let parse_number = |column| parse_cell(column, &get_cell(column), parse_decimal);
        let seconds = parse_number("s")?.ok_or("the row has no run time in column s")?;
        // Snakemake writes a benchmark only when its job succeeds.
        let mut job = Job { name: get_cell("rule_name").into(), state: State::Completed, ..Job::default() };
        job.used.elapsed = Some(Seconds(seconds.ceil() as u64));
        let cpu_seconds =
            parse_number("cpu_time")?.or(parse_number("mean_load")?.map(|percent| percent / 100.0 * seconds));
        job.used.cpu = (cpu_seconds.filter(|&seconds| seconds > 0.0))
            .map(|seconds| Measurement::new_exact(CpuTime::from(seconds), Source::Sampled));
        // A site may enforce either figure, and they are sampled at different moments.
        let peak = [parse_number("max_rss")?, parse_number("max_pss")?].into_iter().flatten().fold(0.0, f64::max);
        let peak = Measurement::new_exact(Bytes::MIB.times(peak), Source::Sampled);
        job.used.memory = (peak.value.0 > 0).then(|| Memory::from_total(peak, MemoryMetric::Rss));
        let (resources, input_sizes) = (get_cell("resources"), get_cell("input_size_mb"));
        let resources = list_entries(&resources);
        let get_resource = |name: &str| resources.iter().find(|entry| entry.0 == name).map(|entry| entry.1.to_owned());
        apply_resources(&mut job, parse_count(&get_cell("threads")), get_resource, &mut self.traits);
        let input_mebibytes = list_entries(&input_sizes).into_iter().filter_map(|entry| parse_decimal(entry.1));
        if let Some(total) = input_mebibytes.reduce(|a, b| a + b) {
            job.submission_mut().input_bytes = Some(Bytes::MIB.times(total));
        }
        self.jobs.push(job);
        Ok(())
    }
}

/// Moves each benchmark into the newest logged job that wrote its path. The others become tasks of their own.
pub fn attach_benchmarks(records: &mut Records) {
    records.list_logged_runs();
    let mut indices: FxHashMap<PathBuf, usize> = FxHashMap::default();
    for run in &records.logged_runs {
        for (rule, has_unstarted_jobs) in &run.has_unstarted_jobs {
            records.traits.entry(rule.clone()).or_default().has_unstarted_tasks = *has_unstarted_jobs;
        }
        let paths = run.files.iter().filter_map(|files| Some((files.benchmark.as_ref()?, files.record_index)));
        indices.extend(paths.map(|(path, index)| (path.trim_start_matches("./").into(), index)));
    }
    for Benchmark { path, jobs, traits } in std::mem::take(&mut records.benchmarks) {
        let mut suffixes = std::iter::successors(Some(path.components()), |components| {
            let mut rest = components.clone();
            rest.next().map(|_| rest)
        });
        match suffixes.find_map(|suffix| indices.get(suffix.as_path())) {
            Some(&index) => attach_jobs(&mut records.records[index].task, jobs),
            None => add_unlogged_jobs(records, &path, jobs, &traits),
        }
    }
}

/// Gives `task` the usage of `jobs`, which are the repetitions that it ran one after another.
fn attach_jobs(task: &mut Task, mut jobs: Vec<Job>) {
    let used = &mut task.job.used;
    used.elapsed = used.elapsed.max(Some(jobs.iter().filter_map(|job| job.used.elapsed).sum()));
    used.memory = jobs.iter().filter_map(|job| job.used.memory).max_by_key(|memory| memory.peak.value);
    used.cpu = jobs.iter().filter_map(|job| job.used.cpu).reduce(|a, b| Measurement { value: a.value + b.value, ..a });
    task.memory_overhead = MEMORY_OVERHEAD;
    fill_missing_values(&mut task.job, jobs.swap_remove(0));
}

fn add_unlogged_jobs(records: &mut Records, path: &Path, jobs: Vec<Job>, file_traits: &StepTraits) {
    let repeat_count = jobs.len() as u32;
    for (index, mut job) in jobs.into_iter().enumerate() {
        let has_inferred_name = job.name.is_empty();
        if has_inferred_name {
            job.name = super::rule_names::infer_rule_name(path);
        }
        let traits = records.get_traits_mut(&job.name);
        traits.repeat_count = traits.repeat_count.max(repeat_count);
        traits.has_inferred_name |= has_inferred_name;
        traits.has_memory_per_cpu |= file_traits.has_memory_per_cpu;
        traits.has_cpus_per_task |= file_traits.has_cpus_per_task;
        let file_name: Vec<_> = path.components().rev().take(2).collect();
        job.id = derive_id((file_name, index, job.used.elapsed, job.used.get_peak_memory()));
        let tag = job.id.as_str().into();
        let task = Task { job, tag, memory_overhead: MEMORY_OVERHEAD, ..Task::default() };
        records.insert(Record { task, ..Record::default() });
    }
}
