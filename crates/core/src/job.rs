//! The record of one run of one job, independent of its source.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::job_id::TaskId;
use crate::summary::SeriesSummary;
use crate::usage::{Bound, Source, Usage};
use crate::waiting::Waiting;
use crate::work::WorkIdentity;
use crate::{Bytes, Dialect, JobId, Resources, Series, Text};

/// The Slurm step in which jobsize records a job's other nodes. It is excluded from the job's workload.
pub const RECORDER_STEP: &str = "jobsize-record";

/// Each array task, heterogeneous component and attempt of a requeued job is a separate `Job`.
/// An empty string means unknown. Times are Unix seconds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Job {
    pub id: JobId,
    /// Slurm's own number for an array task or component, where it differs from `id`.
    pub raw_id: Text,
    pub cluster: Text,
    pub dialect: Dialect,
    pub name: Text,
    pub user: Text,
    pub account: Text,
    pub queue: Text,
    pub submitted: Option<i64>,
    pub started: Option<i64>,
    pub ended: Option<i64>,
    pub state: State,
    pub exit_code: Option<i32>,
    /// The signal that ended the job or one of its steps.
    pub signal: Option<u8>,
    /// The allocated resources or, if the job never started, the requested ones.
    pub requested: Resources,
    /// The CPU count in the request. SMT, a memory cap or whole-node allocation can make `requested.cpus` larger.
    #[serde(rename = "asked_cpus")]
    pub specified_cpus: Option<u32>,
    /// PBS's and Torque's own form of the request, as space-separated `-l` resources: `select=2:ncpus=4 cput=01:00:00`.
    #[serde(skip_serializing_if = "str::is_empty")]
    pub request_spec: Text,
    /// The maximum task count of any step, or the total of `mpiprocs`.
    pub tasks: Option<u32>,
    /// The scheduler's billing units per hour.
    pub billing: Option<u64>,
    pub gpu_type: Text,
    /// Node names, as a Slurm host list or separated by commas.
    pub node_list: Text,
    pub used: Usage,
    pub caveats: Vec<Caveat>,
    pub submission: Option<Box<Submission>>,
    pub series: Option<Arc<Series>>,
    /// Replaces `series` where that was not loaded. Read it through [`SeriesSummary::of`].
    pub summary: Option<Arc<SeriesSummary>>,
    /// Why a pending job has not started. It is soon out of date, so it is never stored.
    #[serde(skip)]
    pub waiting: Option<Box<Waiting>>,
}

/// The job's actual state, which can differ from the state that the scheduler reports.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    #[default]
    Unknown,
    Pending,
    Running,
    /// An attempt that was requeued.
    Requeued,
    Completed,
    Failed,
    Cancelled,
    Preempted,
    NodeFailure,
    Timeout,
    OutOfMemory,
}

/// A limitation on the accuracy or completeness of a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Caveat {
    /// The record has no exit status, so the state was inferred.
    StatusAssumed,
    /// The job saved the record itself, so its metrics are one poll interval old.
    SavedByJob,
    /// The scheduler's own state does not show the kill.
    #[serde(rename = "hidden-kill")]
    UnreportedKill,
    /// The run was too short for polled memory to be reliable.
    FewPolls,
    /// The CPU time exceeds the allocation's capacity, so the value was discarded.
    ImpossibleCpu,
    /// Some ranks or nodes were not measured.
    Untracked,
    /// The job ran more than once, and this record covers the last run only.
    #[serde(rename = "earlier-legs-missing")]
    EarlierAttemptsMissing,
    /// The job was killed at its limit on CPU time, not wall time.
    CpuTimeLimit,
    /// The job was allocated whole nodes.
    WholeNodes,
    /// The job repeatedly re-read files, so its performance depends on file cache in addition to its own memory.
    NeedsCache,
    /// The script exited with 0, but its log shows that a program crashed.
    HiddenCrash,
    /// A runtime such as Java or Python reported that it could not allocate host memory.
    AllocationFailed,
    /// A program ran out of GPU memory.
    GpuOutOfMemory,
    /// The job had shards or an MPS share of a GPU that other jobs use too.
    SharedGpu,
    /// The job was killed at its limit on node-local disk space.
    ScratchLimit,
}

/// Metadata that matches a run to its script and workload.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Submission {
    pub work_dir: Option<String>,
    /// The sbatch or qsub command line, with its quoting lost.
    pub command_line: Option<String>,
    pub script_path: Option<String>,
    /// A digest of the commands that the script ran.
    pub work_digest: Option<u64>,
    pub input_bytes: Option<Bytes>,
    /// What is known of the work beyond `command_line`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub work: Option<WorkIdentity>,
    pub stdout_path: Option<String>,
    pub stderr_path: Option<String>,
}

impl Submission {
    /// Removes what should not be passed around: the paths, the command line and the names of variables.
    pub fn remove_paths(&mut self) {
        self.work.iter_mut().for_each(|work| work.variables.clear());
        *self = Self {
            work_digest: self.work_digest,
            input_bytes: self.input_bytes,
            work: self.work.take(),
            ..Self::default()
        };
    }
}

impl State {
    pub const ALL: [Self; 11] = [
        Self::Unknown,
        Self::Pending,
        Self::Running,
        Self::Requeued,
        Self::Completed,
        Self::Failed,
        Self::Cancelled,
        Self::Preempted,
        Self::NodeFailure,
        Self::Timeout,
        Self::OutOfMemory,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Unknown => "unknown",
            Self::Pending => "pending",
            Self::Running => "running",
            Self::Requeued => "requeued",
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
            Self::Preempted => "preempted",
            Self::NodeFailure => "node-failure",
            Self::Timeout => "timeout",
            Self::OutOfMemory => "out-of-memory",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|state| state.as_str() == name)
    }

    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Unknown | Self::Pending | Self::Running)
    }

    /// Whether the job stopped through an error or at a limit.
    pub fn has_failed(self) -> bool {
        self == Self::Failed || self.is_kill_at_limit()
    }

    /// Whether the scheduler may run the job again under the same ID.
    pub fn is_interruption(self) -> bool {
        matches!(self, Self::Requeued | Self::Preempted | Self::NodeFailure)
    }

    pub fn is_kill_at_limit(self) -> bool {
        matches!(self, Self::Timeout | Self::OutOfMemory)
    }
}

impl Job {
    pub fn has_caveat(&self, caveat: Caveat) -> bool {
        self.caveats.contains(&caveat)
    }

    pub fn add_caveat(&mut self, caveat: Caveat) {
        if let Err(index) = self.caveats.binary_search(&caveat) {
            self.caveats.insert(index, caveat);
        }
    }

    /// Returns the job number common to array tasks and components: `14` for `14_5`, `14+1`, `14[5].head` and
    /// `14-5.head`.
    pub fn get_number(&self) -> &str {
        self.id.get_submission_id()
    }

    /// Returns whether `id` refers to this job: `14` matches `14_5` and `14.server`, and `14[]` matches `14[5].server`;
    /// `14_5` does not match `14_50`.
    pub fn matches_id(&self, id: &str) -> bool {
        let has_id_prefix = |full_id: &str, prefix: &str| {
            full_id.strip_prefix(prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        let array_number = id.split_once("[]").map_or(id, |(number, _)| number);
        let has_longer_server_name = match self.dialect {
            Dialect::Slurm => false,
            Dialect::Pbs | Dialect::Torque => has_id_prefix(id, &self.id),
        };
        !id.is_empty()
            && (self.get_number() == array_number
                || self.raw_id == id
                || has_id_prefix(&self.id, id)
                || has_longer_server_name)
    }

    pub fn get_array_index(&self) -> Option<u64> {
        if let Some(TaskId::ArrayIndex(index)) = self.id.parse_task() { Some(index) } else { None }
    }

    /// Returns this job's component index in a Slurm heterogeneous job.
    pub fn get_component_index(&self) -> Option<usize> {
        if let Some(TaskId::Component(index)) = self.id.parse_task() { index.try_into().ok() } else { None }
    }

    /// Returns the number of CPUs that the job can use, excluding unrequested hardware threads allocated with its
    /// cores.
    pub fn get_usable_cpus(&self) -> Option<u32> {
        match (self.specified_cpus, self.requested.cpus) {
            (Some(specified), Some(allocated)) if allocated > specified && allocated <= specified.saturating_mul(2) => {
                Some(specified)
            }
            (specified, allocated) => allocated.or(specified),
        }
    }

    /// Applies `kill_state`, a kill at a limit that `self.state` may not show.
    pub fn record_kill(&mut self, kill_state: State) {
        // A job that lost a process to the memory limit may hang until it times out.
        if kill_state > self.state && self.state != State::Requeued {
            if self.has_caveat(Caveat::StatusAssumed) {
                self.caveats.retain(|&caveat| caveat != Caveat::StatusAssumed);
            } else {
                self.add_caveat(Caveat::UnreportedKill);
            }
            self.state = kill_state;
        }
        self.mark_lower_bounds();
    }

    /// Marks measurements as lower bounds if the job was killed or partly untracked.
    pub fn mark_lower_bounds(&mut self) {
        let (killed, untracked) = (self.state.is_kill_at_limit(), self.has_caveat(Caveat::Untracked));
        if let Some(memory) = self.used.memory.as_mut().filter(|_| killed || untracked) {
            memory.peak.bound = Bound::AtLeast;
        }
        // A scheduler omits the CPU time of child processes whose parent was killed before reaping them.
        if let Some(cpu) = self.used.cpu.as_mut().filter(|cpu| untracked || killed && cpu.source <= Source::Accounting)
        {
            cpu.bound = Bound::AtLeast;
        }
    }

    /// Returns the number of nodes in the job's series or its summary. `None` if it was not recorded.
    pub fn count_recorded_nodes(&self) -> Option<usize> {
        self.series
            .as_ref()
            .map(|series| series.nodes.len())
            .or(self.summary.as_ref().map(|summary| summary.node_count))
    }

    /// Replaces the series by its summary.
    pub fn drop_series(&mut self) {
        if self.series.is_some() {
            (self.summary, self.series) = (SeriesSummary::from_series(self).map(Arc::new), None);
        }
    }

    pub fn submission_mut(&mut self) -> &mut Submission {
        self.submission.get_or_insert_default()
    }
}
