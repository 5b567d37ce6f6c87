//! Tells apart the GPUs of a log that does not identify them.

use jobsize_core::Bytes;
use jobsize_core::series::Metric;

use super::log::{Log, Row, compute_quantile};
use crate::Error;

const MAX_GPUS_PER_NODE: usize = 16;
/// A period must repeat this many times to be told from chance.
const MIN_PERIOD_COUNT: usize = 3;
/// Rows of one GPU differ by at most this fraction of what adjacent rows do.
const MAX_PERIODIC_DIFFERENCE_RATIO: f64 = 0.25;
/// Adjacent rows that differ by less are treated as one GPU's. 1 is the range of utilization, or 10 GiB.
const MIN_ADJACENT_DIFFERENCE: f64 = 0.1;
const SECONDS_PER_HOUR: f64 = 3600.0;

/// Assigns GPU indices if `log` has no device column, and rejects a log in which two GPUs have one index.
pub fn separate_devices(log: &mut Log) -> Result<(), Error> {
    let has_precise_times = log.start.is_some() && log.rows.windows(2).all(|pair| pair[0].time != pair[1].time)
        || log.start.is_some_and(|start| start.second() != 0 || log.rows.iter().any(|row| row.time % 60.0 != 0.0));
    if log.devices[0].uuid.is_empty() {
        match has_precise_times {
            true => assign_by_time(log)?,
            false => assign_by_period(log)?,
        }
    }
    let has_collision = |gpu_index| {
        let rows: Vec<&Row> = log.rows.iter().filter(|row| row.gpu_index == gpu_index).collect();
        !log.lacks_date && has_restarted_clock(&rows) || is_interleaved(&rows, has_precise_times)
    };
    match (0..log.devices.len()).find(|&index| has_collision(index)) {
        Some(index) => Err(Error::Smi(format!(
            "the rows of GPU {index} come from several GPUs, as when nodes share one log; write a file for each \
             node, or add `uuid` to --query-gpu"
        ))),
        None => Ok(()),
    }
}

/// The rows of one poll have nearly equal timestamps, and are in device order.
fn assign_by_time(log: &mut Log) -> Result<(), Error> {
    let intervals = log.rows.windows(2).map(|pair| pair[1].time - pair[0].time).collect();
    let same_poll_threshold = (compute_quantile(intervals, 0.95) / 4.0).min(0.25);
    for index in 1..log.rows.len() {
        if (0.0..=same_poll_threshold).contains(&(log.rows[index].time - log.rows[index - 1].time)) {
            log.rows[index].gpu_index = log.rows[index - 1].gpu_index + 1;
            if log.rows[index].gpu_index == log.devices.len() {
                log.add_device(log.devices[0].clone())?;
            }
        }
    }
    Ok(())
}

fn assign_by_period(log: &mut Log) -> Result<(), Error> {
    let period = find_period(&log.rows.iter().collect::<Vec<_>>(), &[Metric::GpuBusy, Metric::GpuMemory]).unwrap_or(1);
    for _ in 1..period {
        log.add_device(log.devices[0].clone())?;
    }
    log.rows.iter_mut().enumerate().for_each(|(index, row)| row.gpu_index = index % period);
    Ok(())
}

/// Returns the smallest lag at which `rows` agree in `metrics` far better than adjacent rows do.
fn find_period(rows: &[&Row], metrics: &[Metric]) -> Option<usize> {
    let compute_difference = |(a, b): (&&Row, &&Row)| -> f64 {
        let compute_term = |&metric| {
            let unit = if metric == Metric::GpuMemory { (Bytes::GIB * 10).0 as f64 } else { 1.0 };
            Some((a.get_value(metric)? - b.get_value(metric)?).abs() / unit)
        };
        metrics.iter().filter_map(compute_term).sum()
    };
    let compute_mean_difference =
        |lag: usize| rows.iter().zip(&rows[lag..]).map(compute_difference).sum::<f64>() / (rows.len() - lag) as f64;
    let max_period = MAX_GPUS_PER_NODE.min(rows.len() / MIN_PERIOD_COUNT);
    let adjacent = (max_period > 1).then(|| compute_mean_difference(1))?;
    (2..=max_period)
        .filter(|_| adjacent >= MIN_ADJACENT_DIFFERENCE)
        .find(|&lag| compute_mean_difference(lag) <= adjacent * MAX_PERIODIC_DIFFERENCE_RATIO)
}

/// Returns whether `rows` alternate between GPUs. One GPU's utilization may alternate too, but not its VRAM.
fn is_interleaved(rows: &[&Row], has_precise_times: bool) -> bool {
    let intervals: Vec<f64> = rows.windows(2).map(|pair| (pair[1].time - pair[0].time).abs()).collect();
    let is_uneven = || compute_quantile(intervals.clone(), 0.25) * 2.0 < compute_quantile(intervals.clone(), 0.75);
    let lacks_memory = rows[0].get_value(Metric::GpuMemory).is_none();
    find_period(rows, &[Metric::GpuMemory]).is_some()
        || find_period(rows, &[Metric::GpuBusy]).is_some_and(|period| {
            if has_precise_times { is_uneven() } else { lacks_memory && period == 2 && rows[0].time == rows[1].time }
        })
}

/// Returns whether the time returns to the start of `rows`, as in two logs of one period that were concatenated.
fn has_restarted_clock(rows: &[&Row]) -> bool {
    rows.windows(2).any(|pair| {
        let (rewind, span) = (pair[0].time - pair[1].time, pair[0].time - rows[0].time);
        let is_daylight_saving_change = (0.95..=1.0).contains(&(rewind / SECONDS_PER_HOUR)) && span > rewind * 1.1;
        span > 0.0 && rewind > span / 2.0 && !is_daylight_saving_change
    })
}
