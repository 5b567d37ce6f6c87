//! The samples of a GPU log in any format, and their conversion to a job.

use std::sync::Arc;

use jiff::civil::DateTime;
use jobsize_core::series::{GpuSeries, Metric, NodeSeries};
use jobsize_core::usage::{GpuUsage, Measurement, Source};
use jobsize_core::{Bytes, Job, Seconds, Series};

use crate::Error;
use crate::format::Values;
use crate::format::bucket::{self, Accumulator};

const MAX_GPU_COUNT: usize = 64;
const MAX_BUCKET_COUNT: usize = 4000;
const METRICS: [Metric; 8] = [
    Metric::GpuBusy,
    Metric::GpuMemory,
    Metric::GpuPower,
    Metric::GpuPowerFraction,
    Metric::GpuSmActivity,
    Metric::GpuOccupancy,
    Metric::GpuTensor,
    Metric::GpuDramActivity,
];

/// One GPU at one poll, as a log gives it.
#[derive(Default)]
pub struct Sample<'a> {
    pub timestamp: Option<DateTime>,
    /// Empty if the log does not identify its GPUs.
    pub device: &'a str,
    pub model: &'a str,
    pub utilization_percent: Option<f64>,
    pub used_mib: Option<f64>,
    pub total_mib: Option<f64>,
    pub watts: Option<f64>,
    pub watts_limit: Option<f64>,
    /// SM activity, occupancy, tensor activity and DRAM activity, each from 0 to 1.
    pub counters: [Option<f64>; 4],
}

pub struct Row {
    /// Seconds since the first row, or the row's index if the log has no timestamps.
    pub time: f64,
    pub gpu_index: usize,
    /// In the order of `METRICS`.
    pub values: [Option<f32>; METRICS.len()],
}

#[derive(Default)]
pub struct Log {
    pub start: Option<DateTime>,
    /// Whether the timestamps are times of day, so that the date of `start` is arbitrary.
    pub lacks_date: bool,
    pub devices: Vec<GpuSeries>,
    pub rows: Vec<Row>,
}

impl Row {
    pub fn get_value(&self, metric: Metric) -> Option<f64> {
        self.values[METRICS.iter().position(|&other| other == metric)?].map(f64::from)
    }
}

impl Log {
    pub fn push_sample(&mut self, sample: Sample) -> Result<(), Error> {
        let keep_fraction = |value: Option<f64>| value.filter(|value| (0.0..=1.0).contains(value));
        let [sm_activity, occupancy, tensor, dram] = sample.counters.map(keep_fraction);
        let values = [
            keep_fraction(sample.utilization_percent.map(|percent| percent / 100.0)),
            sample.used_mib.map(|mib| mib * Bytes::MIB.0 as f64),
            sample.watts,
            sample.watts.zip(sample.watts_limit.filter(|&limit| limit > 0.0)).map(|(watts, limit)| watts / limit),
            sm_activity,
            occupancy,
            tensor,
            dram,
        ];
        let time = match sample.timestamp {
            Some(timestamp) => timestamp.duration_since(*self.start.get_or_insert(timestamp)).as_secs_f64(),
            None => self.rows.len() as f64,
        };
        let gpu_index = match self.devices.iter().position(|device| device.uuid == sample.device) {
            Some(index) => index,
            None => self.add_device(GpuSeries {
                uuid: sample.device.into(),
                model: sample.model.into(),
                memory_total: sample.total_mib.map(|mib| Bytes::MIB.times(mib)),
                ..GpuSeries::default()
            })?,
        };
        self.rows.push(Row { time, gpu_index, values: values.map(|value| value.map(|value| value as f32)) });
        Ok(())
    }

    /// Returns the index of `gpu`.
    pub fn add_device(&mut self, gpu: GpuSeries) -> Result<usize, Error> {
        if self.devices.len() == MAX_GPU_COUNT {
            let message = format!("the log appears to contain over {MAX_GPU_COUNT} GPUs; log one node, with `index`");
            return Err(Error::Smi(message));
        }
        self.devices.push(gpu);
        Ok(self.devices.len() - 1)
    }

    pub fn build_job(&self, name: &str) -> Job {
        let node = self.build_series();
        let mut job = Job { id: name.into(), name: name.into(), ..Job::default() };
        job.used.gpus = node.gpus.iter().map(|gpu| compute_gpu_usage(&node, gpu)).collect();
        job.used.gpus.retain(|gpu| gpu.utilization.is_some() || gpu.mem_bytes.is_some() || !gpu.metrics.is_empty());
        if self.start.is_some() {
            job.started = (!self.lacks_date).then_some(node.started as i64);
            job.used.elapsed = Some(Seconds(node.get_duration().round() as u64));
            job.series = Some(Arc::new(Series { nodes: vec![node] }));
        }
        job
    }

    /// Builds the time series. Each poll covers the interval until the next one, unless logging was paused.
    fn build_series(&self) -> NodeSeries {
        let start = self.start.and_then(|start| jiff::tz::TimeZone::system().to_timestamp(start).ok());
        let started = start.map_or(0.0, |start| start.as_duration().as_secs_f64());
        let mut node = NodeSeries { started, gpus: self.devices.clone(), ..NodeSeries::default() };
        let polls: Vec<&[Row]> = self.rows.chunk_by(|previous, row| row.gpu_index > previous.gpu_index).collect();
        let intervals = compute_poll_intervals(&polls);
        let median_interval =
            Some(compute_quantile(intervals.clone(), 0.5)).filter(|&interval| interval > 0.0).unwrap_or(1.0);
        let polls_per_bucket = polls.len().div_ceil(MAX_BUCKET_COUNT);
        let (mut accumulators, mut now) = (vec![Accumulator::default(); self.devices.len()], 0.0);
        for (poll_index, poll) in polls.iter().enumerate() {
            // Local time moves backward when daylight saving time ends, and a time of day at midnight.
            let interval =
                intervals.get(poll_index).copied().filter(|&interval| interval >= 0.0).unwrap_or(median_interval);
            let is_paused = interval > (10.0 * median_interval).max(60.0);
            let seconds = if is_paused { median_interval } else { interval };
            for row in *poll {
                for (metric, value) in METRICS.into_iter().zip(row.values) {
                    value.inspect(|&value| accumulators[row.gpu_index].add_sample(metric, value.into(), seconds));
                }
                if let Some(watts) = row.get_value(Metric::GpuPower).filter(|_| self.start.is_some()) {
                    *node.gpus[row.gpu_index].energy_joules.get_or_insert(0.0) += watts * seconds;
                }
            }
            if is_paused || (poll_index + 1) % polls_per_bucket == 0 || poll_index + 1 == polls.len() {
                let gpus: Vec<_> =
                    accumulators.iter_mut().map(|accumulator| std::mem::take(accumulator).to_values()).collect();
                bucket::append_bucket(&mut node, now + seconds, &Values::default(), &gpus);
            }
            now += interval;
            if is_paused {
                bucket::append_bucket(&mut node, now, &Values::default(), &[]);
            }
        }
        node
    }
}

/// Returns the seconds from each poll to the next. Polls with one rounded timestamp divide the time until the next one.
fn compute_poll_intervals(polls: &[&[Row]]) -> Vec<f64> {
    let groups: Vec<&[&[Row]]> = polls.chunk_by(|a, b| a[0].time == b[0].time).collect();
    let divide_interval = |pair: &[&[&[Row]]]| {
        std::iter::repeat_n((pair[1][0][0].time - pair[0][0][0].time) / pair[0].len() as f64, pair[0].len())
    };
    groups.windows(2).flat_map(divide_interval).collect()
}

pub fn compute_quantile(mut values: Vec<f64>, fraction: f64) -> f64 {
    let index = (values.len() as f64 * fraction) as usize;
    if index < values.len() { *values.select_nth_unstable_by(index, f64::total_cmp).1 } else { 0.0 }
}

fn compute_gpu_usage(node: &NodeSeries, gpu: &GpuSeries) -> GpuUsage {
    let summarize_metric = |metric| node.summarise_track(gpu.tracks.get(&metric)?);
    let compute_mean = |metric| Some(bucket::round_to_thousandths(summarize_metric(metric)?.mean));
    let build_entry = |&metric| Some((metric, Measurement::new_exact(compute_mean(metric)?, Source::Monitoring)));
    GpuUsage {
        utilization: compute_mean(Metric::GpuBusy),
        mem_bytes: summarize_metric(Metric::GpuMemory).map(|memory| Bytes(memory.max as u64)),
        mem_total_bytes: gpu.memory_total,
        model: Some(gpu.model.clone()).filter(|model| !model.is_empty()),
        metrics: METRICS[2..].iter().filter_map(build_entry).collect(),
        ..GpuUsage::default()
    }
}
