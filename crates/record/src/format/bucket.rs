//! Aggregates samples into a bucket, and appends buckets to tracks.

use std::collections::BTreeMap;

use jobsize_core::series::{BucketStats, Metric, NodeSeries, Tracks};

use super::Values;

/// Time-weighted statistics of the samples in one bucket.
#[derive(Clone, Default)]
pub struct Accumulator(BTreeMap<Metric, MetricStats>);

#[derive(Clone, Copy)]
struct MetricStats {
    min: f64,
    max: f64,
    weighted_sum: f64,
    total_seconds: f64,
}

impl Accumulator {
    pub fn add_sample(&mut self, metric: Metric, value: f64, seconds: f64) {
        let stats = self.0.entry(metric).or_insert(MetricStats {
            min: value,
            max: value,
            weighted_sum: 0.0,
            total_seconds: 0.0,
        });
        *stats = MetricStats {
            min: stats.min.min(value),
            max: stats.max.max(value),
            weighted_sum: stats.weighted_sum + value * seconds,
            total_seconds: stats.total_seconds + seconds,
        };
    }

    /// Returns the integral of `metric` over the bucket's time.
    pub fn get_weighted_sum(&self, metric: Metric) -> Option<f64> {
        Some(self.0.get(&metric)?.weighted_sum)
    }

    pub fn to_values(&self) -> Values {
        let summarize = |stats: &MetricStats| {
            let mean = if stats.total_seconds > 0.0 { stats.weighted_sum / stats.total_seconds } else { stats.max };
            BucketStats::from([stats.min, mean, stats.max].map(|value| round_to_thousandths(value) as f32))
        };
        Values(self.0.iter().map(|(&metric, stats)| (metric, summarize(stats))).collect())
    }
}

/// Rounds `value` to three decimals. More digits are noise and increase the file size.
pub fn round_to_thousandths(value: f64) -> f64 {
    (value * 1000.0).round() / 1000.0
}

/// Appends a bucket that ends at `end_time` to `series`.
pub fn append_bucket(series: &mut NodeSeries, end_time: f64, values: &Values, gpus: &[Values]) {
    let index = series.bucket_ends.len();
    series.bucket_ends.push(end_time.max(series.get_duration()));
    append_values(&mut series.tracks, index, values);
    for (gpu_index, gpu) in series.gpus.iter_mut().enumerate() {
        append_values(&mut gpu.tracks, index, gpus.get(gpu_index).unwrap_or(&Values::default()));
    }
}

fn append_values(tracks: &mut Tracks, index: usize, Values(values): &Values) {
    for &metric in values.keys() {
        tracks.entry(metric).or_insert_with(|| vec![None; index]);
    }
    for (metric, track) in tracks {
        track.push(values.get(metric).copied());
    }
}
