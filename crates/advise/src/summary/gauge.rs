//! Gauges of used versus allocated amounts, for each resource of one job.

use jobsize_core::job::Caveat;
use jobsize_core::series::Metric;
use jobsize_core::text::format_count;
use jobsize_core::usage::{Bound, GpuUsage};
use jobsize_core::{Job, Site, State};
use serde::Serialize;

use super::{ColorBand, Efficiency, UsageRatio};
use crate::diagnose::predicates;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Resource {
    Time,
    Cpu,
    Memory,
    Gpu,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Gauge {
    pub resource: Resource,
    /// For example "memory" or "GPU 1".
    pub label: String,
    #[serde(rename = "share")]
    pub ratio: Option<UsageRatio>,
    /// `None` if `ratio` is not rated: for time, a lower bound, a very short run, or a GPU job's cores and memory.
    pub band: Option<ColorBand>,
    /// The site's target ratio. `None` for time, whole-node memory, and host resources that only support a GPU.
    pub target: Option<f64>,
    /// For example "6.2 GiB of 32 GiB".
    pub detail: String,
}

/// A job with more GPUs than this has one combined gauge.
const MAX_GPU_GAUGE_COUNT: usize = 8;

pub fn build_gauges(job: &Job, site: &Site) -> Vec<Gauge> {
    let efficiency = Efficiency::from_job(job);
    let make_gauge = |resource, label: &str, ratio, detail: Option<String>| {
        let (band, is_targeted) =
            (ColorBand::classify_usage(job, site, resource, ratio), has_target(job, site, resource));
        Some(Gauge {
            resource,
            label: label.into(),
            ratio,
            band,
            target: is_targeted.then(|| site.get_target()),
            detail: detail?,
        })
    };
    let mut gauges = vec![
        make_gauge(Resource::Time, "time", efficiency.time.filter(|_| has_run(job)), format_time_detail(job)),
        make_gauge(Resource::Cpu, "CPUs", efficiency.cpu, format_cpu_detail(job)),
        make_gauge(Resource::Memory, "memory", efficiency.memory, format_memory_detail(job)),
    ];
    let (measured_gpus, allocated_gpus) = (&job.used.gpus, predicates::count_allocated_gpus(job));
    let has_per_gpu_gauges =
        (2..=MAX_GPU_GAUGE_COUNT).contains(&measured_gpus.len()) && !measured_gpus.iter().any(|gpu| gpu.averaged);
    if has_per_gpu_gauges {
        gauges.extend(measured_gpus.iter().enumerate().map(|(index, gpu)| {
            let ratio =
                gpu.utilization.zip(efficiency.gpu).map(|(value, mean_ratio)| UsageRatio { value, ..mean_ratio });
            make_gauge(Resource::Gpu, &format!("GPU {index}"), ratio, Some(format_gpu_detail(job, Some(gpu), 1)))
        }));
    } else if allocated_gpus > 0 {
        let max_memory_gpu = measured_gpus.iter().max_by_key(|gpu| gpu.mem_bytes);
        gauges.push(make_gauge(
            Resource::Gpu,
            "GPU",
            efficiency.gpu,
            Some(format_gpu_detail(job, max_memory_gpu, allocated_gpus)),
        ));
    }
    gauges.into_iter().flatten().collect()
}

impl Efficiency {
    pub fn get_ratio(&self, resource: Resource) -> Option<UsageRatio> {
        match resource {
            Resource::Time => self.time,
            Resource::Cpu => self.cpu,
            Resource::Memory => self.memory,
            Resource::Gpu => self.gpu,
        }
    }
}

impl ColorBand {
    /// Returns the colour band for the usage `ratio` of `resource`, or `None` if the ratio is not rated.
    pub fn classify_usage(job: &Job, site: &Site, resource: Resource, ratio: Option<UsageRatio>) -> Option<Self> {
        if is_limit_exceeded(job, resource) {
            return Some(ColorBand::Red);
        }
        let band = ColorBand::from_ratio(ratio?.get_reliable_value()?);
        // Utilization is no verdict on a GPU that one small kernel keeps busy.
        let has_low_sm_activity = |gpu: &GpuUsage| {
            gpu.metrics
                .get(&Metric::GpuSmActivity)
                .is_some_and(|activity| Self::from_ratio(activity.value) == Self::Red)
        };
        let is_misleading = resource == Resource::Gpu
            && matches!(band, Self::Orange | Self::Green)
            && job.used.gpus.iter().any(has_low_sm_activity);
        (has_target(job, site, resource) && predicates::is_evaluable(job, site) && !is_misleading).then_some(band)
    }
}

/// Returns whether `job` was killed at its limit on `resource`.
pub fn is_limit_exceeded(job: &Job, resource: Resource) -> bool {
    match resource {
        Resource::Time => predicates::exceeded_time_limit(job),
        Resource::Memory => job.state == State::OutOfMemory,
        Resource::Cpu | Resource::Gpu => false,
    }
}

fn has_target(job: &Job, site: &Site, resource: Resource) -> bool {
    let is_gpu_job = predicates::has_gpu_headroom(job, site);
    match resource {
        Resource::Time => false,
        Resource::Cpu => !is_gpu_job || predicates::find_gpu_share_excess(job, site).cpus.is_some(),
        Resource::Memory if is_gpu_job => predicates::find_gpu_share_excess(job, site).memory.is_some(),
        Resource::Memory => !predicates::allocates_whole_nodes(job, site),
        Resource::Gpu => true,
    }
}

fn format_with_bound(bound: Bound, value: impl std::fmt::Display) -> String {
    match bound {
        Bound::Exact => value.to_string(),
        Bound::AtLeast => format!("at least {value}"),
        Bound::AtMost => format!("at most {value}"),
    }
}

fn format_usage(job: &Job, used: Option<String>, allocated: Option<String>) -> Option<String> {
    match (used, allocated) {
        (Some(used), Some(allocated)) => Some(format!("{used} of {allocated}")),
        (Some(used), None) => Some(used),
        (None, Some(allocated)) if has_run(job) => Some(format!("{allocated} held, use not measured")),
        (None, Some(allocated)) => Some(format!("{allocated} asked for")),
        (None, None) => None,
    }
}

fn has_run(job: &Job) -> bool {
    job.state == State::Completed || job.used.elapsed.is_some_and(|elapsed| elapsed.0 > 0)
}

fn format_time_detail(job: &Job) -> Option<String> {
    let used = job.used.elapsed.filter(|_| has_run(job)).map(|elapsed| elapsed.format_duration());
    format_usage(job, used, job.requested.seconds.map(|limit| limit.format_duration()))
}

fn format_cpu_detail(job: &Job) -> Option<String> {
    let allocated = job.get_usable_cpus();
    let Some((busy, cpu)) = job.used.compute_busy_cores().zip(job.used.cpu) else {
        let omitted_detail = allocated
            .filter(|_| job.has_caveat(Caveat::ImpossibleCpu))
            .map(|cpu_count| format!("{cpu_count} held, use left out"));
        return omitted_detail.or_else(|| format_usage(job, None, allocated.map(|cpu_count| cpu_count.to_string())));
    };
    let busy = format_with_bound(cpu.bound, if busy < 0.095 { format!("{busy:.2}") } else { format!("{busy:.1}") });
    let nodes = job.requested.nodes.filter(|&nodes| nodes > 1).map(|nodes| format!(", on {nodes} nodes"));
    Some(
        format_usage(job, Some(busy), allocated.map(|cpu_count| cpu_count.to_string()))?
            + " busy"
            + &nodes.unwrap_or_default(),
    )
}

fn format_memory_detail(job: &Job) -> Option<String> {
    let used = job.used.memory.map(|memory| format_with_bound(memory.peak.bound, memory.peak.value));
    let detail = format_usage(job, used, job.requested.mem_bytes.map(|limit| limit.to_string()))?;
    Some(match job.used.memory {
        Some(memory) if job.requested.nodes > Some(1) && memory.max_per_node < memory.peak.value => {
            format!("{detail}, up to {} on a node", memory.max_per_node)
        }
        _ => detail,
    })
}

fn format_gpu_detail(job: &Job, gpu: Option<&GpuUsage>, gpu_count: u32) -> String {
    let model = gpu.and_then(|gpu| gpu.model.as_deref()).unwrap_or(&job.gpu_type);
    let description = match (gpu_count, model) {
        (_, "") => format_count(gpu_count, "GPU"),
        (1, _) => model.into(),
        _ => format!("{gpu_count} × {model}"),
    };
    let vram = gpu.and_then(|gpu| {
        let total = gpu.mem_total_bytes.map(|total| format!(" of {total}")).unwrap_or_default();
        Some(format!(", VRAM {}{total}", gpu.mem_bytes?))
    });
    let description = if gpu.is_some_and(|gpu| gpu.utilization.is_some()) {
        Some(description)
    } else {
        format_usage(job, None, Some(description))
    };
    description.unwrap_or_default() + &vram.unwrap_or_default()
}
