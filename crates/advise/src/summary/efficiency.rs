//! The fraction of its request that one job used.

use jobsize_core::usage::Bound;
use jobsize_core::{CpuTime, Job};
use serde::Serialize;

/// Ratios of used to allocated resources. A field is `None` if either value is unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Efficiency {
    pub time: Option<UsageRatio>,
    /// Relative to the usable CPUs, which exclude unrequested hardware threads.
    pub cpu: Option<UsageRatio>,
    pub memory: Option<UsageRatio>,
    /// Mean utilization over the measured GPUs.
    pub gpu: Option<UsageRatio>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct UsageRatio {
    /// 1.0 means that the entire request was used.
    pub value: f64,
    pub bound: Bound,
}

/// A gauge's colour.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ColorBand {
    Red,
    Yellow,
    Orange,
    Green,
}

impl Efficiency {
    pub fn from_job(job: &Job) -> Self {
        let (used, allocated) = (&job.used, &job.requested);
        let compute_time_ratio =
            || Some(UsageRatio { value: used.elapsed?.share_of(allocated.seconds?)?, bound: Bound::Exact });
        let compute_cpu_ratio = || {
            let allocated_cpu_time = CpuTime::from(used.elapsed?) * job.get_usable_cpus()?;
            Some(UsageRatio { value: used.cpu?.value.share_of(allocated_cpu_time)?, bound: used.cpu?.bound })
        };
        let compute_memory_ratio = || {
            let peak = used.memory?.peak;
            Some(UsageRatio { value: peak.value.share_of(allocated.mem_bytes?)?, bound: peak.bound })
        };
        let gpu = || {
            let bound = if used.gpus.iter().any(|gpu| gpu.utilization_is_peak) { Bound::AtMost } else { Bound::Exact };
            Some(UsageRatio { value: used.compute_gpu_utilization()?, bound })
        };
        Self { time: compute_time_ratio(), cpu: compute_cpu_ratio(), memory: compute_memory_ratio(), gpu: gpu() }
    }
}

impl UsageRatio {
    /// Returns `value`, or `None` if it is a lower bound, which does not determine the unused amount.
    pub fn get_reliable_value(self) -> Option<f64> {
        (self.bound != Bound::AtLeast).then_some(self.value)
    }
}

impl ColorBand {
    pub fn from_ratio(ratio: f64) -> Self {
        match ratio {
            ..0.3 => Self::Red,
            ..0.6 => Self::Yellow,
            ..0.9 => Self::Orange,
            _ => Self::Green,
        }
    }
}
