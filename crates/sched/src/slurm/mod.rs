//! Slurm support: parsers for sacct and sstat output, and the scheduler client.

pub(crate) mod embedded_tables;
mod jobstats;
mod json;
mod limits;
mod live;
mod memory;
mod pending;
mod record;
mod table;
pub(crate) mod values;

use jobsize_core::{Bytes, CpuTime, Job, Seconds, State, Text};
pub use live::detect_scheduler;
pub use table::Table;
use values::{RequestedMemory, Tres};

use crate::Reader;

#[derive(Debug, Default)]
pub struct Record {
    /// Readers set `used.elapsed` and the non-TRES columns of `requested`. The rest is derived from the fields below.
    pub job: Job,
    pub allocated: Tres,
    pub requested: Tres,
    pub requested_memory: Option<RequestedMemory>,
    /// sacct's own sum over the steps that have ended.
    pub total_cpu_time: Option<CpuTime>,
    pub admin_comment: String,
    pub steps: Vec<Step>,
    pub has_missing_steps: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Step {
    /// `batch`, `extern`, `interactive` or a number.
    pub name: Text,
    pub state: State,
    pub exit_code: Option<i32>,
    pub signal: Option<u8>,
    pub started: Option<i64>,
    pub ended: Option<i64>,
    pub elapsed: Option<Seconds>,
    pub nodes: Option<u32>,
    pub node_list: Text,
    pub tasks: Option<u32>,
    pub cpus: Option<u32>,
    pub memory_limit: Option<Bytes>,
    /// The maximum of the polled CPU time and the kernel's value at exit.
    pub cpu_time: Option<CpuTime>,
    pub max_task_memory: Option<Bytes>,
    pub mean_task_memory: Option<Bytes>,
    pub total_task_memory: Option<Bytes>,
    /// Summed over tasks and GPUs.
    pub gpu_utilization_percent: Option<u64>,
    pub gpu_memory: Option<Bytes>,
}

impl Step {
    /// Returns whether srun started the step. The other steps span the whole job.
    pub fn is_srun_step(&self) -> bool {
        !matches!(self.name.as_bytes().first(), Some(b'b' | b'e' | b'i'))
    }

    pub fn is_extern(&self) -> bool {
        self.name.starts_with('e')
    }
}

/// Returns the reader for the format of `prefix`. Tables are detected separately.
pub fn detect_reader(prefix: &[u8]) -> Option<Reader> {
    if json::matches_format(prefix) {
        Some(json::read_documents)
    } else {
        jobstats::matches_format(prefix).then_some(jobstats::read_jobs)
    }
}
