//! Builds a Slurm job from the fields of a summary.

use std::cell::OnceCell;

use jobsize_core::job::Caveat;
use jobsize_core::site::SummaryField as Field;
use jobsize_core::usage::{Bound, GpuUsage, Measurement, Memory, MemoryMetric, Source};
use jobsize_core::{Bytes, Job, Resources, Seconds, State};

use super::fields::{Summary, parse_time};
use super::gpu_tables::GpuTables;
use crate::clock::Clock;
use crate::logs::find_limit_kill;
use crate::normalize::MAX_GPU_COUNT;
use crate::slurm::values::{self, parse_count};
use crate::{Result, Sink};

/// Parses the values of a summary, and retains the first error.
struct FieldParser<'a> {
    summary: &'a Summary<'a>,
    error: OnceCell<String>,
}

/// Parses a size such as `2.10 GB (estimated maximum)`.
fn parse_size(text: &str) -> Option<Bytes> {
    values::parse_used_size(text.split('(').next()?.trim())
}

fn parse_duration(text: &str) -> Option<Seconds> {
    parse_time(text).map(|time| Seconds(time.0 / 1000))
}

fn parse_fraction(percent: &str) -> Option<f64> {
    Some(percent.trim_end_matches('%').trim().parse::<f64>().ok().filter(|value| *value >= 0.0)? / 100.0)
}

impl FieldParser<'_> {
    fn iter_parsed<T>(&self, field: Field, parse: impl Fn(&str) -> Option<T>) -> impl Iterator<Item = Option<T>> {
        self.summary.iter_values(field).map(move |(label, value)| {
            parse(value).or_else(|| {
                self.error.get_or_init(|| format!("{label} cannot be \"{value}\""));
                None
            })
        })
    }

    fn parse_value<T>(&self, field: Field, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
        self.iter_parsed(field, parse).next()?
    }

    fn read_job(&self) -> Job {
        let get_text = |field| self.summary.get_text(field).unwrap_or_default();
        let parse_id =
            |field| self.parse_value(field, |text| Some(values::parse_job_id(text.split(' ').next()?)?.0.to_owned()));
        let (id, array_id) = (parse_id(Field::Id).unwrap_or_default(), parse_id(Field::ArrayId));
        let clock = Clock::with_local_zone();
        let mut job = Job {
            id: array_id.as_deref().unwrap_or(&id).into(),
            raw_id: if array_id.is_some() { &*id } else { "" }.into(),
            cluster: get_text(Field::Cluster).into(),
            name: get_text(Field::Name).into(),
            user: get_text(Field::User).split('/').next().unwrap_or_default().into(),
            account: get_text(Field::Account).into(),
            queue: get_text(Field::Queue).into(),
            gpu_type: get_text(Field::GpuType).into(),
            submitted: clock.parse(get_text(Field::Submitted)),
            started: clock.parse(get_text(Field::Started)),
            state: self
                .parse_value(Field::State, |text| values::parse_state(text.trim_start_matches(['[', '\''])))
                .unwrap_or_default(),
            exit_code: self.parse_value(Field::ExitCode, |text| text.split([' ', ':']).next()?.parse().ok()),
            tasks: self.parse_value(Field::Tasks, parse_count),
            requested: self.read_request(),
            ..Job::default()
        };
        job.used.elapsed = self.parse_value(Field::Elapsed, parse_duration);
        let sum_node_times = || self.iter_parsed(Field::NodeCpuTime, parse_time).flatten().reduce(|a, b| a + b);
        let cpu_time = self.parse_value(Field::CpuTime, parse_time).or_else(sum_node_times);
        job.used.cpu = cpu_time.map(|time| Measurement::new_exact(time, Source::Summary));
        job.used.memory = self.read_memory();
        job.used.gpus = self.read_gpus(job.requested.gpus);
        job.requested.gpus = job.requested.gpus.or(Some(job.used.gpus.len() as u32).filter(|&count| count > 0));
        job
    }

    fn read_request(&self) -> Resources {
        let cpus = self.parse_value(Field::Cpus, parse_count);
        let nodes = self.parse_value(Field::Nodes, parse_count).or(cpus.filter(|&cpus| cpus == 1));
        let cpus_per_node = self.parse_value(Field::CpusPerNode, parse_count);
        Resources {
            nodes,
            cpus: cpus.or(cpus_per_node.zip(nodes).map(|(cpus, nodes)| cpus.saturating_mul(nodes))),
            gpus: self.parse_value(Field::Gpus, parse_count),
            mem_bytes: self.parse_value(Field::MemoryLimit, parse_size),
            seconds: self.parse_value(Field::TimeLimit, parse_duration),
        }
    }

    fn read_memory(&self) -> Option<Memory> {
        let iter_sizes = |field| self.iter_parsed(field, parse_size).flatten();
        // Steps may have run at once.
        let sum_parts = || iter_sizes(Field::NodeMemory).chain(iter_sizes(Field::StepMemory)).reduce(|a, b| a + b);
        let peak = self.parse_value(Field::Memory, parse_size).or_else(sum_parts)?;
        let memory = Memory::from_total(Measurement::new_exact(peak, Source::Summary), MemoryMetric::Unknown);
        let max_per_node = iter_sizes(Field::NodeMemory).max().unwrap_or(peak);
        Some(Memory { max_per_node: max_per_node + self.summary.format.memory_rounding.unwrap_or_default(), ..memory })
    }

    fn read_gpus(&self, gpu_count: Option<u32>) -> Vec<GpuUsage> {
        let mut tables = GpuTables::default();
        self.summary.lines.iter().for_each(|line| tables.read_line(line));
        let mut sizes = self.iter_parsed(Field::DeviceMemory, parse_size);
        let build_usage =
            |utilization| GpuUsage { utilization, mem_bytes: sizes.next().flatten(), ..GpuUsage::default() };
        let mut gpus = tables.into_usage();
        gpus.extend(self.iter_parsed(Field::DevicePercent, parse_fraction).map(build_usage));
        let (utilization, memory) =
            (self.parse_value(Field::GpuPercent, parse_fraction), self.parse_value(Field::GpuMemory, parse_size));
        match gpu_count.filter(|_| gpus.is_empty() && (utilization > Some(0.0) || memory > Some(Bytes(0)))) {
            Some(count @ 1..=MAX_GPU_COUNT) => {
                let per_gpu = GpuUsage {
                    utilization: utilization.map(|total| (total / f64::from(count)).min(1.0)),
                    utilization_is_peak: true,
                    averaged: count > 1,
                    mem_bytes: memory.map(|total| total / count),
                    ..GpuUsage::default()
                };
                vec![per_gpu; count as usize]
            }
            _ => gpus,
        }
    }
}

pub(super) fn emit_job(summary: &Summary, sink: &mut Sink) -> Result<()> {
    let parser = FieldParser { summary, error: OnceCell::new() };
    let mut job = parser.read_job();
    let lacks_state = job.state == State::Unknown && job.used.elapsed.is_none();
    if let Some(error) = parser.error.into_inner().or(lacks_state.then(|| "the summary has no state".into())) {
        sink.report_unreadable(summary.start_line, error);
        return Ok(());
    }
    match (job.state, job.exit_code) {
        (State::Unknown, Some(0)) => crate::normalize::assume_finished(&mut job),
        (State::Unknown, Some(_)) => job.state = State::Failed,
        (State::Running, _) => {
            job.used.cpu.iter_mut().for_each(|cpu| (cpu.source, cpu.bound) = (Source::Snapshot, Bound::AtLeast));
            job.used.memory.iter_mut().for_each(|memory| memory.peak.source = Source::Snapshot);
            job.add_caveat(Caveat::StatusAssumed);
            if summary.follows_log_text {
                job.add_caveat(Caveat::SavedByJob);
            }
        }
        _ => {}
    }
    // A failed job with exit code 0 was killed; usage above the memory limit identifies an out-of-memory kill.
    let exceeds_limit =
        job.requested.mem_bytes.is_some_and(|limit| limit.0 > 0 && job.used.get_peak_memory() > Some(limit));
    let is_oom_kill = exceeds_limit && job.state == State::Failed && job.exit_code == Some(0);
    if let Some(state) = find_limit_kill(summary.kill_messages.as_bytes()).or(is_oom_kill.then_some(State::OutOfMemory))
    {
        job.record_kill(state);
    }
    if summary.format.memory_of_one_step && job.requested.cpus > Some(1) && job.used.memory.is_some() {
        sink.add_warning(
            "seff shows the memory of one step, so steps that ran at once used more; `sacct -P` shows them all",
        );
    }
    sink.push_job(job)
}
