//! Rules for GPU memory that is nearly full, or so underused that a smaller GPU suffices.
//!
//! # Findings: VRAM
//!
//! - `vram-nearly-full`: VRAM reached 90%.
//! - `vram-preallocated`: VRAM went in one step to about 75% of the card, or over 87%, and stayed. It then shows no
//!   need.
//! - `smaller-gpu`: Peak VRAM and SM activity, each plus a quarter, fit a card or MIG slice of about half the size or
//!   less. It gives lines to paste if the site has one. Without SM activity, it only suggests a trial, below 50%
//!   utilization.

use jobsize_core::site::GpuModel;
use jobsize_core::summary::GpuLoad;
use jobsize_core::usage::GpuUsage;
use jobsize_core::{Bytes, Dialect, Finding, Job, Site, State};

use super::{DiagnosisContext, predicates};
use crate::summary::format_percent;

const VRAM_HEADROOM_FACTOR: f64 = 1.25;
/// At a higher load the job requires the GPU's throughput, regardless of its VRAM usage.
const MAX_DOWNSIZE_LOAD: f64 = 0.5;
const SM_ACTIVITY_HEADROOM_FACTOR: f64 = 1.25;

fn get_gpu_model<'a>(job: &'a Job, gpu: &'a GpuUsage) -> &'a str {
    gpu.model.as_deref().unwrap_or(&job.gpu_type)
}

fn get_vram_capacity(job: &Job, gpu: &GpuUsage, site: &Site) -> Option<Bytes> {
    let iter_site_gpus =
        || site.nodes.iter().flat_map(|node| &node.gpus).filter(|site_gpu| site_gpu.has_name(get_gpu_model(job, gpu)));
    (gpu.mem_total_bytes)
        .or_else(|| iter_site_gpus().filter_map(|site_gpu| site_gpu.get_vram()).max())
        .or_else(|| GpuModel::get_vram_by_name(get_gpu_model(job, gpu)))
}

pub(super) fn check_vram_near_limit(context: &DiagnosisContext) -> Option<Finding> {
    let gpu = context.job.used.gpus.iter().max_by_key(|gpu| gpu.mem_bytes)?;
    let (used, total) = (gpu.mem_bytes?, get_vram_capacity(context.job, gpu, context.site)?);
    let is_preallocated = context.series_summary.as_ref().is_some_and(|summary| summary.has_preallocated_vram);
    if is_preallocated && context.job.state != State::Failed {
        let message = format!(
            "VRAM went to {used} of {total} in one step and stayed there, as when JAX, TensorFlow or vLLM preallocates \
             it. That does not show how much is needed."
        );
        let help = "To measure the need, run once with XLA_PYTHON_CLIENT_PREALLOCATE=false or \
            TF_FORCE_GPU_ALLOW_GROWTH=true, or lower vLLM's --gpu-memory-utilization.";
        return Some(Finding::new_note("vram-preallocated", message).with_help(help));
    }
    let fraction = used.share_of(total).filter(|&fraction| fraction >= 0.9)?;
    let message = format!(
        "VRAM reached {used} of {total} ({}). TensorFlow, JAX and vLLM take most of a card in advance, \
         so it may be held and not needed.",
        format_percent(fraction)
    );
    let help = "If the program runs out, use smaller batches or a larger card. More system memory will not help.";
    let make_finding = if context.job.state == State::Failed { Finding::new_warning } else { Finding::new_note };
    Some(make_finding("vram-nearly-full", message).with_help(help))
}

/// A smaller GPU model or MIG slice that fits the job's workload.
#[derive(Clone, Debug, PartialEq)]
pub struct SmallerGpu {
    pub name: String,
    pub vram: Bytes,
    /// Whether the site profile lists it. If not, it is a MIG slice of the job's GPU, which the site may not offer.
    pub is_offered: bool,
}

impl SmallerGpu {
    /// Returns the smallest GPU that fits `peak` plus headroom and has at most about half the VRAM of the GPU of `job`.
    /// `load` is the fraction of that GPU's compute units which the job needs.
    pub fn find(job: &Job, peak: Bytes, load: f64, site: &Site) -> Option<Self> {
        let gpu = job.used.gpus.first().filter(|_| load < MAX_DOWNSIZE_LOAD)?;
        // One program cannot use several slices.
        let allows_slice = predicates::count_allocated_gpus(job) == 1;
        let total = get_vram_capacity(job, gpu, site)?;
        // A slice's fraction of the compute units is approximately its fraction of the memory.
        let is_suitable = |name: &str, vram: Bytes| {
            let is_fast_enough = !GpuModel::is_slice(name)
                || allows_slice && vram.share_of(total).is_some_and(|fraction| fraction >= load);
            is_fast_enough && peak.times(VRAM_HEADROOM_FACTOR) <= vram && vram <= total.times(0.55)
        };
        let find_smallest = |candidates: &mut dyn Iterator<Item = (&str, Bytes)>, is_offered| {
            let (name, vram) =
                candidates.filter(|&(name, vram)| is_suitable(name, vram)).min_by_key(|gpu_model| gpu_model.1)?;
            Some(Self { name: name.into(), vram, is_offered })
        };
        let site_gpus = site.nodes.iter().flat_map(|node| &node.gpus);
        find_smallest(
            &mut site_gpus.filter_map(|site_gpu| Some((site_gpu.model.as_deref()?, site_gpu.get_vram()?))),
            true,
        )
        .or_else(|| {
            let matching_models = GpuModel::find_matching(get_gpu_model(job, gpu));
            let gpu_model =
                matching_models.into_iter().min_by_key(|gpu_model| gpu_model.get_vram().0.abs_diff(total.0))?;
            find_smallest(&mut gpu_model.iter_slices(), false)
        })
    }
}

pub(super) fn check_oversized_gpu(context: &DiagnosisContext) -> Option<Finding> {
    let job = context.job;
    let is_partial = context.series_summary.as_ref().is_some_and(|summary| !summary.covers_job);
    // An averaged value masks the per-GPU maximum, and only a completed run has a final peak.
    let is_averaged = job.used.gpus.len() > 1 && job.used.gpus.iter().any(|gpu| gpu.averaged);
    if is_partial
        || is_averaged
        || job.state != State::Completed
        || predicates::count_idle_gpus(job, context.site) >= predicates::count_allocated_gpus(job)
    {
        return None;
    }
    let peak = job.used.gpus.iter().map(|gpu| gpu.mem_bytes).try_fold(Bytes(0), |max, used| Some(max.max(used?)))?;
    let load = context
        .series_summary
        .as_ref()
        .and_then(|summary| summary.gpu_load)
        .or_else(|| GpuLoad::from_usage(&job.used.gpus));
    let sm_activity = load.and_then(|load| load.scale_to_busy_time(load.sm_activity));
    let utilization = job.used.gpus.iter().filter_map(|gpu| gpu.utilization).reduce(f64::max)?;
    let required_load = sm_activity.map_or(utilization, |activity| activity * SM_ACTIVITY_HEADROOM_FACTOR);
    let SmallerGpu { name, vram, is_offered } = SmallerGpu::find(job, peak, required_load, context.site)?;
    let vram_text =
        format!("VRAM peaked at {peak} of {}", get_vram_capacity(job, job.used.gpus.first()?, context.site)?);
    let message = match sm_activity.map(format_percent) {
        Some(activity) => {
            format!("{vram_text}, and SM activity was {activity} while it was busy. A smaller GPU would do.")
        }
        None => format!(
            "{vram_text}, with the GPU {} busy. A smaller one may do, but SM activity was not measured.",
            format_percent(utilization)
        ),
    };
    let help = match (is_offered, sm_activity) {
        (true, Some(_)) => {
            format!("Replace the GPU request for {name} ({vram}): {}", format_gpu_request(job, &name, context.site))
        }
        (true, None) => format!("Time one run on {name} ({vram})."),
        (false, _) => format!("If the site offers MIG slices, time one run on {name}."),
    };
    Some(Finding::new_note("smaller-gpu", message).with_help(help))
}

/// Returns the directives that give `job` as many GPUs of the site's `model` as it had.
fn format_gpu_request(job: &Job, model: &str, site: &Site) -> String {
    let count = predicates::count_allocated_gpus(job).div_ceil(job.requested.nodes.unwrap_or(1).max(1));
    let node = site.nodes.iter().find(|node| node.find_matching_gpus(Some(model)).next().is_some());
    let queue = node
        .and_then(|node| node.partition.as_ref().or(node.queues.first().filter(|_| !node.queues.contains(&job.queue))));
    let request = match job.dialect {
        Dialect::Slurm => format!("`#SBATCH --gres=gpu:{model}:{count}`"),
        Dialect::Pbs | Dialect::Torque => {
            let selector = node.and_then(|node| node.constraint.as_deref()).unwrap_or(model);
            let resource = if job.dialect == Dialect::Pbs { "ngpus" } else { "gpus" };
            format!("`:{resource}={count}:{selector}` in each chunk")
        }
    };
    let queue_option = if job.dialect == Dialect::Slurm { "#SBATCH --partition=" } else { "#PBS -q " };
    queue.map_or(request.clone(), |queue| format!("{request}, and `{queue_option}{queue}`"))
}
