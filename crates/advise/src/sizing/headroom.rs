//! Adds headroom to measured usage, and rounds the result.

use jobsize_core::{Bytes, Seconds, Site};

/// The memory limit also covers the scheduler's step daemon and the shell.
pub const MIN_MEMORY_HEADROOM: Bytes = Bytes(128 << 20);
const SMALL_MEMORY_STEP: Bytes = Bytes(100 << 20);
const MAX_FINE_MEMORY: Bytes = Bytes(16 << 30);
const LOW_HEADROOM_RUN_COUNT: usize = 10;
/// Startup on a slow file system takes minutes, regardless of the job's duration.
pub const MIN_TIME_HEADROOM: Seconds = Seconds(120);
/// CPU overhead of shells and monitors, ignored when rounding up.
const OVERHEAD_CORES: f64 = 0.05;

/// Returns the multiplier for a memory peak: 1.25, or 1.2 from `LOW_HEADROOM_RUN_COUNT` runs, unless `site` requires
/// more.
pub fn compute_memory_factor(run_count: usize, site: &Site) -> f64 {
    1.0 + f64::max(
        if run_count < LOW_HEADROOM_RUN_COUNT { 0.25 } else { 0.2 },
        site.sizing.memory_headroom.unwrap_or(0.0),
    )
}

pub fn add_memory_headroom(required: Bytes, factor: f64) -> Bytes {
    required.times(factor).max(required + MIN_MEMORY_HEADROOM)
}

/// Rounds `value` up to a multiple of 100 MiB, or of 1 GiB once it reaches 1 GiB.
pub fn round_memory(value: Bytes) -> Bytes {
    let fine_rounded = value.round_up(SMALL_MEMORY_STEP).max(SMALL_MEMORY_STEP);
    if fine_rounded < Bytes::GIB { fine_rounded } else { value.round_up(Bytes::GIB) }
}

/// Rounds an estimate from many runs, whose margin is already chosen, up by a few percent at most.
pub fn round_memory_estimate(value: Bytes) -> Bytes {
    match value {
        _ if value > MAX_FINE_MEMORY => value.round_up(Bytes::GIB),
        _ => value.round_up(SMALL_MEMORY_STEP / 2).max(SMALL_MEMORY_STEP),
    }
}

/// Returns `busy_cores` rounded up, with headroom for data loading if `gpu_count` is nonzero.
pub fn size_cpus(busy_cores: f64, gpu_count: u32) -> u32 {
    match gpu_count {
        0 => ((busy_cores - OVERHEAD_CORES).ceil() as u32).max(1),
        _ => ((busy_cores * 1.25).ceil() as u32).saturating_add(1).max(gpu_count.saturating_mul(2)),
    }
}

/// Returns the multiplier for `max_elapsed`: about 2 for one short run, approaching 1.25 for long or many runs.
pub fn compute_time_factor(max_elapsed: Seconds, consistent_run_count: u64, site: &Site) -> f64 {
    let headroom = 0.25 + 0.75 / (1.0 + max_elapsed.as_hours() / 4.0) / (consistent_run_count.max(1) as f64).sqrt();
    1.0 + headroom.max(site.sizing.time_headroom.unwrap_or(0.0))
}

pub fn size_time(max_elapsed: Seconds, consistent_run_count: u64, site: &Site) -> Seconds {
    max_elapsed.times(compute_time_factor(max_elapsed, consistent_run_count, site)).max(max_elapsed + MIN_TIME_HEADROOM)
}

/// Rounds `duration` up to a step that grows with it, from 5 minutes to 12 hours.
pub fn round_time(duration: Seconds) -> Seconds {
    let step_minutes = match duration.0.div_ceil(60) {
        ..=60 => 5,
        61..=180 => 15,
        181..=480 => 30,
        481..=1440 => 60,
        1441..=4320 => 120,
        _ => 720,
    };
    duration.round_up(Seconds::MINUTE * step_minutes)
}
