//! Rules for what a busy GPU really did: utilization reads 100% for one tiny kernel, and for a hung collective.
//!
//! # Findings: What a busy GPU did
//!
//! - `gpu-hang`: After real work, 90% utilization at under half the earlier power and 35% of the limit, while no other
//!   GPU works. It must last 10 minutes or a quarter of the run; `watch` shows it after 2 minutes. A timeout after it
//!   raises nothing.
//! - `gpu-nearly-empty`: At least 70% utilization, with SM activity under 35% of it. Without SM activity, power under
//!   30% of the limit.
//! - `gpu-memory-bound`: 60% of the VRAM bandwidth, with tensor cores under 15%.
//! - `gpu-compute-bound`: Busy, and neither nearly empty nor memory-bound.
//! - `gpu-loaded`: No SM activity was measured, but power was at 60% of the limit.

use jobsize_core::summary::GpuLoad;
use jobsize_core::{Finding, State};

use super::{DiagnosisContext, format_duration, predicates};
use crate::summary::format_percent;

/// Below this SM activity in busy time, most of the GPU had no work.
const MAX_EMPTY_SM_ACTIVITY: f64 = 0.35;
/// Without SM activity, the power tells the two extremes apart.
const MAX_EMPTY_POWER_FRACTION: f64 = 0.3;
const MIN_LOADED_POWER_FRACTION: f64 = 0.6;
const MIN_BUSY_UTILIZATION: f64 = 0.7;
/// VRAM bandwidth limits a program from this DRAM activity, unless the tensor cores are this active too.
const MIN_MEMORY_BOUND_DRAM_ACTIVITY: f64 = 0.6;
const MIN_COMPUTE_BOUND_TENSOR_ACTIVITY: f64 = 0.15;

pub(super) fn check_hang(context: &DiagnosisContext) -> Option<Finding> {
    let stall = predicates::find_gpu_hang(context.job)?;
    let load_text = match stall.watts {
        Some((watts, max_watts)) => format!("drew only {watts:.0} W, against {max_watts:.0} W while it worked"),
        None => "had almost no SM activity".into(),
    };
    let message = format!(
        "For the last {} the GPU showed full utilization but {load_text}. The job {} probably hung, as when ranks wait \
         for one that died.",
        format_duration(stall.seconds),
        if context.job.state == State::Running { "has" } else { "had" },
    );
    let help = match context.job.state {
        State::Running => {
            "If its log has stopped too, cancel it. Run it again with NCCL_DEBUG=INFO to see where it stops."
        }
        _ => "Read each rank's last log lines, or run it again with NCCL_DEBUG=INFO. More time will not help.",
    };
    Some(Finding::new_warning("gpu-hang", message).with_help(help))
}

/// Returns what limited GPUs that were busy, where their counters or their power show it.
pub(super) fn check_load(context: &DiagnosisContext) -> Option<Finding> {
    let stored_load = context.series_summary.as_ref().and_then(|summary| summary.gpu_load);
    let load = stored_load.or_else(|| GpuLoad::from_usage(&context.job.used.gpus))?;
    let evidence = describe_load(&load);
    let build_empty_finding = |qualifier| {
        let message =
            format!("The GPU was busy but {qualifier}nearly empty: {evidence}. Its kernels are too small for it.");
        Finding::new_warning("gpu-nearly-empty", message)
            .with_help("Use larger batches, or run several such programs on one GPU. A second GPU will not help.")
    };
    let [sm_activity, dram_activity, tensor_activity] =
        [load.sm_activity, load.dram_activity, load.tensor_activity].map(|activity| load.scale_to_busy_time(activity));
    let uses_tensor_cores = tensor_activity >= Some(MIN_COMPUTE_BOUND_TENSOR_ACTIVITY);
    Some(match (sm_activity, load.power_fraction) {
        _ if load.utilization < MIN_BUSY_UTILIZATION => return None,
        (Some(..MAX_EMPTY_SM_ACTIVITY), _) => build_empty_finding(""),
        (Some(_), _) if dram_activity >= Some(MIN_MEMORY_BOUND_DRAM_ACTIVITY) && !uses_tensor_cores => {
            Finding::new_note("gpu-memory-bound", format!("The GPU was memory-bound: {evidence}."))
                .with_help("Lower precision, fused kernels or a card with more memory bandwidth would make it faster.")
        }
        (Some(_), _) => Finding::new_note("gpu-compute-bound", format!("The GPU was compute-bound: {evidence}."))
            .with_help(match tensor_activity {
                Some(..0.01) => "Mixed precision would use its idle tensor cores, if the program allows it.",
                _ => "It is well used. `jobsize study run` shows whether more GPUs, or a faster model, pay off.",
            }),
        (None, Some(..MAX_EMPTY_POWER_FRACTION)) => build_empty_finding("probably "),
        (None, Some(MIN_LOADED_POWER_FRACTION..)) => {
            Finding::new_note("gpu-loaded", format!("The GPU did real work: {evidence}."))
                .with_help("`jobsize study run` shows whether more GPUs, or a faster model, pay off.")
        }
        (None, _) => return None,
    })
}

fn describe_load(load: &GpuLoad) -> String {
    let values = [
        (Some(load.utilization), "utilization"),
        (load.sm_activity, "SM activity"),
        (load.occupancy, "occupancy"),
        (load.tensor_activity, "tensor activity"),
        (load.dram_activity, "of its memory bandwidth"),
        (load.power_fraction, "of its power limit"),
    ];
    let texts = values.into_iter().filter_map(|(value, label)| Some(format!("{} {label}", format_percent(value?))));
    texts.collect::<Vec<_>>().join(", ")
}
