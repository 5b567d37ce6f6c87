//! The serialized representation of a job.

use jobsize_core::job::{Caveat, Submission};
use jobsize_core::usage::{Bound, GpuUsage, Measurement, Memory, MemoryMetric, Source, Usage};
use jobsize_core::{Bytes, CpuTime, Dialect, Job, Resources, Seconds, State};
use serde::{Deserialize, Serialize};

use super::{EnumCode, Span, impl_enum_code};

impl_enum_code!(Dialect { Slurm = 0, Pbs = 1, Torque = 2 });
impl_enum_code!(Bound { Exact = 0, AtLeast = 1, AtMost = 2 });
impl_enum_code!(Source { Snapshot = 0, Summary = 1, Accounting = 2, Monitoring = 3, Sampled = 4, Cgroup = 5 });
impl_enum_code!(MemoryMetric { Unknown = 0, Rss = 1, Pss = 2, AnonShmem = 3, WithCache = 4 });
impl_enum_code!(State {
    Unknown = 0, Pending = 1, Running = 2, Requeued = 3, Completed = 4, Failed = 5, Cancelled = 6, Preempted = 7,
    NodeFailure = 8, Timeout = 9, OutOfMemory = 10,
});
impl_enum_code!(Caveat {
    StatusAssumed = 0, SavedByJob = 1, UnreportedKill = 2, FewPolls = 3, ImpossibleCpu = 4, Untracked = 5,
    EarlierAttemptsMissing = 6, CpuTimeLimit = 7, WholeNodes = 8, NeedsCache = 9, HiddenCrash = 10,
    AllocationFailed = 11, GpuOutOfMemory = 12, SharedGpu = 13, ScratchLimit = 14,
});

#[derive(Serialize, Deserialize)]
pub struct StoredJob<'a> {
    /// The span of the series and its node count. The first field, so that it can be decoded on its own.
    pub series: Option<(Span, u16)>,
    id: &'a str,
    raw_id: &'a str,
    cluster: &'a str,
    dialect: u8,
    name: &'a str,
    user: &'a str,
    account: &'a str,
    queue: &'a str,
    submitted: Option<i64>,
    started: Option<i64>,
    ended: Option<i64>,
    state: u8,
    exit_code: Option<i32>,
    signal: Option<u8>,
    nodes: Option<u32>,
    cpus: Option<u32>,
    gpus: Option<u32>,
    memory_limit: Option<u64>,
    time_limit: Option<u64>,
    #[serde(rename = "asked_cpus")]
    specified_cpus: Option<u32>,
    tasks: Option<u32>,
    billing: Option<u64>,
    gpu_type: &'a str,
    node_list: &'a str,
    elapsed: Option<u64>,
    cpu_milliseconds: Option<StoredMeasurement>,
    memory: Option<StoredMemory>,
    #[serde(rename = "gpu_use")]
    gpu_usage: Vec<StoredGpu<'a>>,
    caveats: Vec<u8>,
    submission: Option<StoredSubmission<'a>>,
}

/// A value, its bound and its source.
#[derive(Serialize, Deserialize)]
struct StoredMeasurement(u64, u8, u8);

#[derive(Serialize, Deserialize)]
struct StoredMemory {
    peak: StoredMeasurement,
    #[serde(rename = "fullest_node")]
    max_per_node: u64,
    largest_task: Option<u64>,
    #[serde(rename = "ceiling")]
    upper_bound: Option<u64>,
    #[serde(rename = "basis")]
    metric: u8,
}

#[derive(Serialize, Deserialize)]
struct StoredGpu<'a> {
    #[serde(rename = "busy")]
    utilization: Option<f64>,
    #[serde(rename = "busy_is_peak")]
    utilization_is_peak: bool,
    averaged: bool,
    memory: Option<u64>,
    memory_total: Option<u64>,
    #[serde(borrow)]
    model: Option<&'a str>,
}

#[derive(Serialize, Deserialize)]
struct StoredSubmission<'a> {
    #[serde(borrow)]
    work_dir: Option<&'a str>,
    command_line: Option<&'a str>,
    script_path: Option<&'a str>,
    work_digest: Option<u64>,
    input_bytes: Option<u64>,
    stdout_path: Option<&'a str>,
    stderr_path: Option<&'a str>,
}

impl<'a> StoredJob<'a> {
    pub fn new(job: &'a Job, series: Option<(Span, u16)>) -> Self {
        let Job {
            id,
            raw_id,
            cluster,
            dialect,
            name,
            user,
            account,
            queue,
            submitted,
            started,
            ended,
            state,
            exit_code,
            signal,
            requested: Resources { nodes, cpus, gpus, mem_bytes, seconds },
            specified_cpus,
            request_spec: _,
            tasks,
            billing,
            gpu_type,
            node_list,
            used: Usage { elapsed, cpu, memory, gpus: gpu_usage, commands: _ },
            caveats,
            submission,
            series: _,
            summary: _,
            waiting: _,
        } = job;
        Self {
            series,
            id,
            raw_id,
            cluster,
            dialect: dialect.to_code(),
            name,
            user,
            account,
            queue,
            submitted: *submitted,
            started: *started,
            ended: *ended,
            state: state.to_code(),
            exit_code: *exit_code,
            signal: *signal,
            nodes: *nodes,
            cpus: *cpus,
            gpus: *gpus,
            memory_limit: mem_bytes.map(|bytes| bytes.0),
            time_limit: seconds.map(|seconds| seconds.0),
            specified_cpus: *specified_cpus,
            tasks: *tasks,
            billing: *billing,
            gpu_type,
            node_list,
            elapsed: elapsed.map(|seconds| seconds.0),
            cpu_milliseconds: cpu.map(|cpu| StoredMeasurement::new(cpu, |time| time.0)),
            memory: memory.map(StoredMemory::new),
            gpu_usage: gpu_usage.iter().map(StoredGpu::new).collect(),
            caveats: caveats.iter().map(|caveat| caveat.to_code()).collect(),
            submission: submission.as_deref().map(StoredSubmission::new),
        }
    }

    /// Returns the job without its series, or `None` if an enum code is unknown.
    pub fn decode(&self) -> Option<Job> {
        Some(Job {
            id: self.id.into(),
            raw_id: self.raw_id.into(),
            cluster: self.cluster.into(),
            dialect: Dialect::from_code(self.dialect)?,
            name: self.name.into(),
            user: self.user.into(),
            account: self.account.into(),
            queue: self.queue.into(),
            submitted: self.submitted,
            started: self.started,
            ended: self.ended,
            state: State::from_code(self.state)?,
            exit_code: self.exit_code,
            signal: self.signal,
            requested: Resources {
                nodes: self.nodes,
                cpus: self.cpus,
                gpus: self.gpus,
                mem_bytes: self.memory_limit.map(Bytes),
                seconds: self.time_limit.map(Seconds),
            },
            specified_cpus: self.specified_cpus,
            request_spec: Default::default(),
            tasks: self.tasks,
            billing: self.billing,
            gpu_type: self.gpu_type.into(),
            node_list: self.node_list.into(),
            used: Usage {
                elapsed: self.elapsed.map(Seconds),
                cpu: if let Some(cpu) = &self.cpu_milliseconds { Some(cpu.decode(CpuTime)?) } else { None },
                memory: if let Some(memory) = &self.memory { Some(memory.decode()?) } else { None },
                gpus: self.gpu_usage.iter().map(StoredGpu::decode).collect(),
                commands: Vec::new(),
            },
            caveats: self.caveats.iter().filter_map(|&code| Caveat::from_code(code)).collect(),
            submission: self.submission.as_ref().map(|submission| Box::new(submission.decode())),
            series: None,
            summary: None,
            waiting: None,
        })
    }
}

impl StoredMeasurement {
    fn new<T>(Measurement { value, bound, source }: Measurement<T>, to_u64: fn(T) -> u64) -> Self {
        Self(to_u64(value), bound.to_code(), source.to_code())
    }

    fn decode<T>(&self, from_u64: fn(u64) -> T) -> Option<Measurement<T>> {
        Some(Measurement {
            value: from_u64(self.0),
            bound: Bound::from_code(self.1)?,
            source: Source::from_code(self.2)?,
        })
    }
}

impl StoredMemory {
    fn new(Memory { peak, max_per_node, max_per_task: largest_task, upper_bound, metric }: Memory) -> Self {
        Self {
            peak: StoredMeasurement::new(peak, |bytes| bytes.0),
            max_per_node: max_per_node.0,
            largest_task: largest_task.map(|bytes| bytes.0),
            upper_bound: upper_bound.map(|bytes| bytes.0),
            metric: metric.to_code(),
        }
    }

    fn decode(&self) -> Option<Memory> {
        Some(Memory {
            peak: self.peak.decode(Bytes)?,
            max_per_node: Bytes(self.max_per_node),
            max_per_task: self.largest_task.map(Bytes),
            upper_bound: self.upper_bound.map(Bytes),
            metric: MemoryMetric::from_code(self.metric)?,
        })
    }
}

impl<'a> StoredGpu<'a> {
    fn new(
        GpuUsage { utilization, utilization_is_peak, averaged, mem_bytes, mem_total_bytes, model, metrics: _ }: &'a GpuUsage,
    ) -> Self {
        Self {
            utilization: *utilization,
            utilization_is_peak: *utilization_is_peak,
            averaged: *averaged,
            memory: mem_bytes.map(|bytes| bytes.0),
            memory_total: mem_total_bytes.map(|bytes| bytes.0),
            model: model.as_deref(),
        }
    }

    fn decode(&self) -> GpuUsage {
        GpuUsage {
            utilization: self.utilization,
            utilization_is_peak: self.utilization_is_peak,
            averaged: self.averaged,
            mem_bytes: self.memory.map(Bytes),
            mem_total_bytes: self.memory_total.map(Bytes),
            model: self.model.map(Into::into),
            ..GpuUsage::default()
        }
    }
}

impl<'a> StoredSubmission<'a> {
    fn new(submission: &'a Submission) -> Self {
        let Submission {
            work_dir,
            command_line,
            script_path,
            work_digest,
            input_bytes,
            work: _,
            stdout_path,
            stderr_path,
        } = submission;
        Self {
            work_dir: work_dir.as_deref(),
            command_line: command_line.as_deref(),
            script_path: script_path.as_deref(),
            work_digest: *work_digest,
            input_bytes: input_bytes.map(|bytes| bytes.0),
            stdout_path: stdout_path.as_deref(),
            stderr_path: stderr_path.as_deref(),
        }
    }

    fn decode(&self) -> Submission {
        Submission {
            work_dir: self.work_dir.map(Into::into),
            command_line: self.command_line.map(Into::into),
            script_path: self.script_path.map(Into::into),
            work_digest: self.work_digest,
            input_bytes: self.input_bytes.map(Bytes),
            work: None,
            stdout_path: self.stdout_path.map(Into::into),
            stderr_path: self.stderr_path.map(Into::into),
        }
    }
}
