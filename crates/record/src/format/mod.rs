//! The recording format: JSON lines, as specified in docs/development/formats.md.

pub(crate) mod bucket;
mod commands;
mod job;
pub(crate) mod journal;

use std::collections::BTreeMap;
use std::io::BufRead;

use jobsize_core::JobId;
use jobsize_core::job::Submission;
use jobsize_core::job_id::Origin;
use jobsize_core::series::{BucketStats, Metric, deserialize_known_metrics};
use jobsize_core::usage::{CommandUsage, Source};
use jobsize_core::{Bytes, Dialect, Job, Resources, State, Text};
use serde::{Deserialize, Serialize};

use crate::Error;

pub const VERSION: u32 = 1;

/// One run of one job, merged from all its journals.
#[derive(Clone, Debug, PartialEq)]
pub struct Recording {
    pub job: Job,
    pub status: Status,
    /// Unix time of the last sample, in seconds.
    pub updated_at: i64,
    /// The limit that the job exceeded, if any, even if the job then continued.
    pub exceeded_limit: Option<ExceededLimit>,
    /// The number of unparsable lines, excluding a truncated last line.
    pub corrupt_line_count: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    Finished,
    /// The recorder wrote no final end line: it was killed, or its writes failed.
    Dead,
    Live,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ExceededLimit {
    Time,
    Memory,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Line {
    JobsizeRecording(u32),
    Job(Box<JobMetadata>),
    Node(Node),
    Bucket(Bucket),
    #[serde(rename = "end")]
    Outcome(Outcome),
}

impl Line {
    pub fn get_host(&self) -> Option<&str> {
        match self {
            Self::Node(Node { host, .. }) | Self::Bucket(Bucket { host, .. }) => Some(host),
            _ => None,
        }
    }

    /// Returns whether a later line will replace this one, which is therefore overwritten in place.
    pub fn is_replaceable(&self) -> bool {
        match self {
            Self::Bucket(bucket) => bucket.is_open,
            Self::Node(node) => !node.commands.is_empty(),
            _ => false,
        }
    }
}

/// The attributes of a job other than its resource usage. An empty string means unknown.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobMetadata {
    pub id: JobId,
    pub raw_id: Text,
    /// Distinguishes the attempts of a requeued job.
    pub attempt: u64,
    pub cluster: Text,
    pub dialect: Dialect,
    pub name: Text,
    pub user: Text,
    pub account: Text,
    pub queue: Text,
    pub submitted: Option<i64>,
    /// The job's start time, which can be much earlier than the recorder's.
    pub started: Option<f64>,
    pub requested: Resources,
    #[serde(rename = "asked_cpus")]
    pub specified_cpus: Option<u32>,
    pub tasks: Option<u32>,
    pub node_list: Text,
    /// The number of hosts to record. Several PBS chunks can share one host.
    #[serde(rename = "hosts")]
    pub host_count: u32,
    pub submission: Submission,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub commands: Vec<CommandUsage>,
}

impl JobMetadata {
    /// Returns whether the run is not a scheduler job.
    pub fn is_local(&self) -> bool {
        self.id.get_origin() == Origin::Local
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Node {
    pub host: Text,
    pub started: f64,
    pub cpus: Option<u32>,
    pub memory_limit: Option<Bytes>,
    pub cpu_source: Source,
    pub memory_source: Source,
    /// Together with `pid`, lets a reader on the same host detect immediately that the recorder has exited.
    #[serde(rename = "machine")]
    pub machine_id: Option<String>,
    pub pid: u32,
    #[serde(default)]
    pub gpus: Vec<Gpu>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub commands: Vec<NodeCommand>,
}

/// What one command has used on one node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct NodeCommand {
    #[serde(flatten)]
    pub usage: CommandUsage,
    /// The first and last samples in which it ran, in seconds since the node's start.
    pub from: f64,
    pub to: f64,
    /// It has a launcher, or was started by one.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[serde(rename = "launched")]
    pub is_launched: bool,
}

/// The `program` of the entry that sums the commands for which a node's table has no slot.
pub(crate) const OVERFLOW_PROGRAM: &str = "(other)";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Gpu {
    pub uuid: Text,
    pub model: Text,
    pub memory_total: Option<Bytes>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Values(#[serde(deserialize_with = "deserialize_known_metrics")] pub BTreeMap<Metric, BucketStats>);

impl std::ops::Deref for Values {
    type Target = BTreeMap<Metric, BucketStats>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// Times are seconds since the node's start. A later bucket with the same `from` replaces an earlier one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Bucket {
    pub host: Text,
    pub from: f64,
    pub to: f64,
    /// The bucket is incomplete, and a later line will replace it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[serde(rename = "open")]
    pub is_open: bool,
    pub values: Values,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<Values>,
    pub totals: Totals,
}

/// Cumulative values for the node, up to the end of a bucket.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Totals {
    #[serde(rename = "cpu")]
    pub cpu_seconds: f64,
    #[serde(rename = "peak")]
    pub peak_memory: Bytes,
    /// `peak_memory` may count some shared pages more than once.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[serde(rename = "peak_is_upper")]
    pub peak_is_upper_bound: bool,
    #[serde(rename = "largest")]
    pub max_process_memory: Bytes,
    /// `srun` ran, but its tasks were not observed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[serde(rename = "steps_unseen")]
    pub has_unobserved_steps: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(rename = "ceiling")]
    pub upper_bound: Option<Bytes>,
    /// The peak of the sum of the processes' RSS. Only measured without a cgroup.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(rename = "rss")]
    pub summed_rss: Option<Bytes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oom_kills: Option<u64>,
    /// Page cache that was evicted and then read again.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(rename = "reread")]
    pub refaulted_bytes: Option<Bytes>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<GpuTotals>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct GpuTotals {
    #[serde(rename = "busy")]
    pub utilization: Option<f32>,
    #[serde(rename = "peak")]
    pub peak_memory: Option<Bytes>,
    pub joules: Option<f32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Outcome {
    pub state: State,
    pub exit_code: Option<i32>,
    pub signal: Option<u8>,
    #[serde(rename = "shortage")]
    pub exceeded_limit: Option<ExceededLimit>,
    /// `state` is not derived from the job's exit status: that was unavailable, or the script continued.
    #[serde(rename = "assumed")]
    pub is_assumed: bool,
    /// Written on SIGTERM. It applies only if the recorder writes no later end line.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[serde(rename = "open")]
    pub is_provisional: bool,
}

impl Outcome {
    /// Returns the outcome for another component. All components end with the script, but only accounting has their
    /// individual states.
    pub fn to_component_outcome(self) -> Self {
        match self.exceeded_limit {
            Some(ExceededLimit::Memory) => {
                Self { state: State::Failed, exceeded_limit: None, is_assumed: true, ..self }
            }
            _ => Self { is_assumed: self.state != State::Unknown, ..self },
        }
    }
}

/// Returns whether a file that starts with `prefix` is a recording.
pub fn is_recording(prefix: &[u8]) -> bool {
    let rest = strip_bom(prefix).trim_ascii_start().strip_prefix(b"{");
    rest.is_some_and(|rest| rest.trim_ascii_start().starts_with(b"\"jobsize_recording\""))
}

/// Parses one or more concatenated recordings from `input`. Each may be finished, live or truncated.
pub fn read_recordings(input: impl BufRead) -> Result<Vec<Recording>, Error> {
    merge_journals(journal::read_journals(input)?)
}

/// Groups `journals` by run, and builds one recording for each run.
pub(crate) fn merge_journals(journals: Vec<journal::Journal>) -> Result<Vec<Recording>, Error> {
    let mut runs: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for journal in journals {
        let JobMetadata { cluster, id, attempt, .. } = &journal.metadata;
        runs.entry((cluster.clone(), id.clone(), *attempt)).or_default().push(journal);
    }
    let now = crate::get_unix_time();
    let recordings: Vec<_> = runs.values().filter_map(|journals| job::build_recording(journals, now)).collect();
    if recordings.is_empty() { Err(Error::Empty) } else { Ok(recordings) }
}

pub(crate) fn strip_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}
