//! The sampling loop of one node, which converts samples into journal lines.

use std::path::Path;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use jobsize_core::Bytes;
use jobsize_core::series::Metric;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::allocation::ENVIRONMENT;
use crate::format::bucket::{Accumulator, round_to_thousandths};
use crate::format::{Bucket, Line, Node, Totals};
use crate::gpu::GpuSampler;
use crate::journal_writer::JournalWriter;
use crate::plan::Plan;
use crate::sample::Sampler;
use crate::sample::cgroup::Cgroup;
use crate::sample::commands::{CommandTracker, ScriptCommands, Tick};
use crate::sample::discovery::{ProcessDiscovery, ProcessMatcher};
use crate::sample::interval::IntervalController;
use crate::sample::observer::Observations;
use crate::{JobMetadata, procfs, sys};

/// Bucket width as a fraction of the elapsed time. This gives about 2,500 buckets for 30 days.
const BUCKET_WIDTH_FRACTION: f64 = 1.0 / 200.0;
const MIN_BUCKET_SECONDS: f64 = 0.09;
/// Maximum interval between saves. Lines from other nodes are delayed by both their own save and the first node's.
const SAVE_INTERVAL_SECONDS: f64 = 30.0;
const SEND_INTERVAL_SECONDS: f64 = 10.0;
const MIN_SAVE_INTERVAL_SECONDS: f64 = 5.0;
const GRACE_PERIOD_SECONDS: f64 = 120.0;
/// After this time, the pages of the startup code are no longer needed and are evicted.
const STARTUP_SECONDS: f64 = 20.0;
pub const FINAL_WRITE_TIMEOUT: Duration = Duration::from_secs(3);

pub enum Event {
    /// SIGKILL may follow.
    SigtermReceived,
    /// The peak RSS of any exited process, in bytes.
    ProcessExited(u64),
    /// `is_exit_blocked` is false if the scheduler may kill the recorder at any time.
    JobEnded {
        status: Option<i32>,
        is_exit_blocked: bool,
    },
    Stop,
    /// The session has flushed its lines.
    Saved,
    MetadataUpdated {
        metadata: Box<JobMetadata>,
        is_final: bool,
    },
    LineRelayed(Line),
    ProcessesObserved(Observations),
    ScriptParsed(ScriptCommands),
    NodesDone,
}

pub struct Session {
    start_time: Instant,
    node: Node,
    sampler: Sampler,
    gpus: GpuSampler,
    pub command_tracker: CommandTracker,
    interval_controller: IntervalController,
    accumulator: Accumulator,
    /// The start time of the open bucket, and the time of the last sample.
    bucket_range: (f64, f64),
    next_sample_time: f64,
    next_save_time: f64,
    saved_peak: Bytes,
    save_interval_seconds: f64,
    /// The time of the most recent SIGTERM.
    sigterm_time: Option<f64>,
    /// New observations that have not been returned as an event.
    observations: Option<Observations>,
    pub journal_writer: JournalWriter,
}

impl Session {
    pub fn new(plan: &Plan, supervisor_pid: Option<u32>, journal_writer: JournalWriter) -> Self {
        // Raise the descriptor limit, because each process's stat file stays open.
        let maximum = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
        let job = plan.allocation.as_ref();
        let cgroup = job.and_then(|job| {
            // Depending on the Slurm version, a component's cgroup is named after its own job ID or the first
            // component's.
            [&*job.metadata.raw_id, &job.id]
                .into_iter()
                .filter(|id| !id.is_empty())
                .find_map(|id| Cgroup::find(Path::new("/"), id))
        });
        let matcher = match (&cgroup, job) {
            (Some(cgroup), _) => ProcessMatcher::Cgroup(cgroup.path.clone()),
            (None, Some(job)) => ProcessMatcher::Variables(job.marker_variables.clone()),
            (None, None) => ProcessMatcher::None,
        };
        let host = job.and_then(|job| job.host.clone()).unwrap_or_else(procfs::get_host_name);
        let memory_limit = cgroup.as_ref().and_then(Cgroup::read_memory_limit).map(Bytes);
        let mut sampler =
            Sampler::new(ProcessDiscovery::new(plan.root_pid, matcher), supervisor_pid, cgroup, plan.prior_usage);
        sampler.is_standalone = job.is_none();
        sampler.includes_other_component = job.is_some_and(|job| job.shares_this_node);
        sampler.task_matcher =
            plan.tag_variable.clone().map(|(name, id)| ProcessMatcher::Variables(vec![(name, Some(id))]));
        let [cpu_source, memory_source] = sampler.get_sources();
        let node = Node {
            host: host.into(),
            started: round_to_thousandths(plan.start_time.1),
            cpus: None,
            memory_limit,
            cpu_source,
            memory_source,
            machine_id: procfs::read_machine_id(),
            pid: std::process::id(),
            gpus: Vec::new(),
            commands: Vec::new(),
        };
        Self {
            start_time: plan.start_time.0,
            node,
            sampler,
            gpus: GpuSampler::start(ENVIRONMENT.read_gpu_selection()),
            command_tracker: CommandTracker::new(plan.root_pid, supervisor_pid),
            interval_controller: IntervalController::new(plan.options.interval),
            accumulator: Accumulator::default(),
            bucket_range: (0.0, 0.0),
            next_sample_time: 0.0,
            next_save_time: 0.0,
            saved_peak: Bytes(0),
            save_interval_seconds: SAVE_INTERVAL_SECONDS,
            sigterm_time: None,
            observations: None,
            journal_writer,
        }
    }

    pub fn run_as_worker(mut self, events: &Receiver<Event>) {
        self.save_interval_seconds = SEND_INTERVAL_SECONDS;
        self.command_tracker.set_script(ScriptCommands::default());
        self.write_node_metadata(|_| {});
        loop {
            match self.wait_for_event(events) {
                Event::SigtermReceived => self.start_grace_period(),
                Event::Saved | Event::ProcessesObserved(_) => {}
                _ => break,
            }
        }
        self.take_final_sample();
        self.journal_writer.close();
        self.journal_writer.wait_for_errors(Instant::now() + FINAL_WRITE_TIMEOUT);
    }

    pub fn write_node_metadata(&mut self, update: impl FnOnce(&mut Node)) {
        update(&mut self.node);
        self.journal_writer.write_line(Line::Node(self.node.clone()));
    }

    /// Samples until an event arrives on `events` or a save occurs.
    pub fn wait_for_event(&mut self, events: &Receiver<Event>) -> Event {
        loop {
            if let Some(observations) = self.observations.take() {
                return Event::ProcessesObserved(observations);
            }
            if self.get_elapsed_seconds() >= self.next_sample_time {
                let is_saved = self.sample_and_save();
                self.observations = self.sampler.observe_processes(self.bucket_range.1);
                if is_saved {
                    return Event::Saved;
                }
            }
            match events
                .recv_timeout(Duration::from_secs_f64((self.next_sample_time - self.get_elapsed_seconds()).max(0.0)))
            {
                Ok(event) => return event,
                Err(RecvTimeoutError::Disconnected) => return Event::Stop,
                Err(RecvTimeoutError::Timeout) => {}
            }
        }
    }

    pub fn add_exited_process(&mut self, max_rss_bytes: u64) {
        self.sampler.add_exited_process(max_rss_bytes, &mut self.accumulator);
    }

    /// Saves immediately, and then after every sample for `GRACE_PERIOD_SECONDS`.
    pub fn start_grace_period(&mut self) {
        (self.sigterm_time, self.next_save_time) = (Some(self.get_elapsed_seconds()), 0.0);
        self.sample_and_save();
    }

    pub fn take_final_sample(&mut self) {
        self.take_sample();
        self.write_bucket(false);
        self.write_commands();
    }

    fn write_commands(&mut self) {
        let commands = self.command_tracker.list_commands();
        if !commands.is_empty() {
            self.write_node_metadata(|node| node.commands = commands);
        }
    }

    /// Returns the GPU seconds of the open bucket, or `None` if no GPU reports its utilization.
    fn sum_gpu_seconds(&self) -> Option<f64> {
        self.gpus.stats.iter().filter_map(|gpu| gpu.accumulator.get_weighted_sum(Metric::GpuBusy)).reduce(|a, b| a + b)
    }

    fn get_elapsed_seconds(&self) -> f64 {
        self.start_time.elapsed().as_secs_f64()
    }

    /// Takes one sample, and returns whether the journal was saved.
    fn sample_and_save(&mut self) -> bool {
        let (previous_time, now) = (self.bucket_range.1, self.take_sample());
        self.next_sample_time =
            now + self.interval_controller.compute_interval(now, self.sampler.get_sampling_cpu_seconds());
        // An OOM kill is not preceded by SIGTERM, so save whenever the peak rises.
        let peak = self.sampler.totals.peak_memory;
        let near_limit = self.node.memory_limit.is_some_and(|limit| peak > limit.times(0.8));
        let is_peak_rising = peak > self.saved_peak.times(if near_limit { 1.02 } else { 1.25 });
        let in_grace_period = self.sigterm_time.is_some_and(|sigterm_time| now < sigterm_time + GRACE_PERIOD_SECONDS);
        let should_save = self.next_sample_time > self.next_save_time || is_peak_rising || in_grace_period;
        let is_full = is_bucket_full(self.bucket_range.0, now);
        if is_full || should_save {
            self.write_bucket(!is_full);
        }
        if should_save {
            self.write_commands();
            self.journal_writer.flush();
            self.saved_peak = peak;
            // Jitter prevents the tasks of a large array from writing simultaneously.
            self.next_save_time = now
                + (now * 2.0).max(MIN_SAVE_INTERVAL_SECONDS).min(self.save_interval_seconds)
                    * (0.8 + 0.4 * fastrand::f64());
        }
        if (previous_time..now).contains(&STARTUP_SECONDS) {
            sys::release_code_pages();
        }
        should_save
    }

    fn take_sample(&mut self) -> f64 {
        let now = self.get_elapsed_seconds();
        if self.sampler.take_sample(now, &mut self.accumulator) {
            self.interval_controller.reset_interval(now);
        }
        let (seconds, earlier_gpu_seconds) =
            (now - std::mem::replace(&mut self.bucket_range.1, now), self.sum_gpu_seconds());
        self.gpus.take_sample(self.sampler.pids(), seconds);
        let tick = Tick {
            now,
            seconds,
            memory_bytes: self.sampler.memory_bytes,
            peak_bytes: self.sampler.totals.peak_memory.0,
            gpu_seconds: self.sum_gpu_seconds().map(|sum| sum - earlier_gpu_seconds.unwrap_or(0.0)),
        };
        self.command_tracker.add_sample(self.sampler.get_processes(), &tick);
        if self.gpus.stats.len() > self.node.gpus.len() {
            let gpus = self.gpus.stats.iter().map(|meter| meter.gpu.clone()).collect();
            self.write_node_metadata(|node| node.gpus = gpus);
        }
        now
    }

    fn write_bucket(&mut self, is_open: bool) {
        let meters = &mut self.gpus.stats;
        let bucket = Bucket {
            host: self.node.host.clone(),
            from: round_to_thousandths(self.bucket_range.0),
            to: round_to_thousandths(self.bucket_range.1),
            is_open,
            values: self.accumulator.to_values(),
            gpus: meters.iter().map(|meter| meter.accumulator.to_values()).collect(),
            totals: Totals { gpus: meters.iter().map(|meter| meter.totals).collect(), ..self.sampler.totals.clone() },
        };
        if !is_open {
            (self.accumulator, self.bucket_range.0) = (Accumulator::default(), self.bucket_range.1);
            meters.iter_mut().for_each(|meter| meter.accumulator = Accumulator::default());
        }
        self.journal_writer.write_line(Line::Bucket(bucket));
    }
}

fn is_bucket_full(start: f64, end: f64) -> bool {
    end - start >= (start * BUCKET_WIDTH_FRACTION).max(MIN_BUCKET_SECONDS)
}

#[cfg(test)]
mod tests {
    use jobsize_core::series::Metric::*;

    use super::*;
    use crate::format::{GpuTotals, VERSION};
    use crate::writer::{Target, Writer};

    #[test]
    fn long_recording_fits_10_mb_and_preserves_peak() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("long.jsonl");
        let mut writer = Writer::start_node_recorders(Target::Journal(path.clone()));
        let node_line = include_str!("../tests/data/two-nodes-v1.jsonl").lines().nth(2).unwrap();
        [Line::JobsizeRecording(VERSION), serde_json::from_str(node_line).unwrap()]
            .iter()
            .for_each(|line| writer.push(line));
        let mut worst_case = Accumulator::default();
        for metric in [Cache, Read, Written, BusyCores, Processes, Threads, RunnableThreads, IoWait] {
            worst_case.add_sample(
                metric,
                if (Cache..=Written).contains(&metric) { 123_456_789_012.0 } else { 1234.567 },
                1.0,
            );
        }
        let mut gpu = Accumulator::default();
        for (metric, value) in [(GpuBusy, 0.123), (GpuTensor, 0.123), (GpuMemory, 81e9), (GpuPower, 654.321)] {
            gpu.add_sample(metric, value, 1.0);
        }
        let gpus =
            vec![GpuTotals { utilization: Some(0.123), peak_memory: Some(Bytes(81 << 30)), joules: Some(1e9) }; 8];
        let totals = Totals {
            cpu_seconds: 1e8,
            peak_memory: Bytes::TIB,
            max_process_memory: Bytes::TIB,
            gpus,
            ..Totals::default()
        };
        let (mut accumulator, mut start, mut end) = (worst_case.clone(), 0.0, 0.0);
        while end < 30.0 * 86_400.0 {
            let (interval, is_spike) = (
                if end < 30.0 {
                    0.1
                } else if end < 4000.0 {
                    1.0
                } else {
                    20.0
                },
                (2e6..2e6 + 20.0).contains(&end),
            );
            end += interval;
            accumulator.add_sample(Memory, if is_spike { 2f64.powi(40) } else { 123_456_789_012.0 }, interval);
            let is_full = is_bucket_full(start, end);
            if is_full || end > 2_590_000.0 {
                let (values, gpus, totals) = (accumulator.to_values(), vec![gpu.to_values(); 8], totals.clone());
                writer.push(&Line::Bucket(Bucket {
                    host: "n1".into(),
                    from: start,
                    to: end,
                    is_open: !is_full,
                    values,
                    gpus,
                    totals,
                }));
                writer.flush();
            }
            if is_full {
                (accumulator, start) = (worst_case.clone(), end);
            }
        }
        writer.close();
        writer.wait(Instant::now() + Duration::from_secs(120)).unwrap();

        let text = std::fs::read(path).unwrap();
        assert!(text.len() < 10_000_000, "{} bytes", text.len());
        let recording = crate::format::read_recordings(&text[..]).unwrap().remove(0);
        let node = &recording.job.series.unwrap().nodes[0];
        assert_eq!((node.get_duration(), recording.corrupt_line_count), (end, 0));
        assert_eq!(node.summarise_metric(Memory).unwrap().max, 2f64.powi(40));
    }
}
