//! Detects steady memory growth and estimates the time until the limit is reached.

use serde::{Deserialize, Serialize};

use crate::series::{Metric, NodeSeries};
use crate::{Bytes, Seconds};

use super::iter_buckets;

/// The second half of the run is split into this many segments, and the peak must increase between each pair.
const SEGMENT_COUNT: usize = 4;
/// Programs allocate memory at startup, so growth over a shorter run is inconclusive.
const MIN_RUN_SECONDS: f64 = 10.0;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct MemoryGrowth {
    pub per_hour: Bytes,
    pub last_peak: Bytes,
    pub limit: Bytes,
    /// Measured from the end of the recording.
    pub time_to_limit: Seconds,
}

impl MemoryGrowth {
    /// Detects growth on `node` by comparing segment peaks, so that a sawtooth, a single step or an early increase
    /// followed by a plateau is ignored.
    pub(super) fn from_node(node: &NodeSeries, limit: Bytes) -> Option<Self> {
        let start = iter_buckets(node, Metric::Memory).next()?.end;
        let end = iter_buckets(node, Metric::Memory).last()?.end;
        let half_duration = (end - start) / 2.0;
        if end - start < MIN_RUN_SECONDS {
            return None;
        }
        // The (time, peak) of each segment.
        let mut peaks: [Option<(f64, f64)>; SEGMENT_COUNT] = [None; SEGMENT_COUNT];
        for bucket in iter_buckets(node, Metric::Memory).filter(|bucket| bucket.end >= end - half_duration) {
            let segment_peak = &mut peaks
                [(((bucket.end - (end - half_duration)) / half_duration * SEGMENT_COUNT as f64) as usize)
                    .min(SEGMENT_COUNT - 1)];
            let bytes = f64::from(bucket.value.max);
            if segment_peak.is_none_or(|(_, peak)| bytes >= peak) {
                *segment_peak = Some((bucket.end, bytes));
            }
        }
        let peaks: Vec<(f64, f64)> = peaks.into_iter().flatten().collect();
        let [(from, first_peak), _, .., (to, last_peak)] = peaks[..] else { return None };
        let rate = (last_peak - first_peak) / (to - from);
        let is_steady = peaks.windows(2).all(|pair| (pair[1].1 - pair[0].1) / (pair[1].0 - pair[0].0) >= rate / 3.0);
        (is_steady && last_peak - first_peak >= 0.02 * limit.0 as f64 && rate > 0.0).then(|| Self {
            per_hour: Bytes((rate * 3600.0) as u64),
            last_peak: Bytes(last_peak as u64),
            limit,
            time_to_limit: Seconds(((limit.0 as f64 - last_peak) / rate) as u64),
        })
    }
}
