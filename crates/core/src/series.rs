//! Usage time series, in buckets that store a minimum, mean and maximum.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer, Serialize};

use crate::{Bytes, Text};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Series {
    pub nodes: Vec<NodeSeries>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeSeries {
    pub host: Text,
    /// Unix seconds at which the first bucket begins.
    pub started: f64,
    /// The end of each bucket, in seconds since `started`. Buckets differ in width.
    #[serde(rename = "ends")]
    pub bucket_ends: Vec<f64>,
    pub cpus: Option<u32>,
    pub memory_limit: Option<Bytes>,
    #[serde(deserialize_with = "deserialize_known_metrics")]
    pub tracks: Tracks,
    pub gpus: Vec<GpuSeries>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GpuSeries {
    pub uuid: Text,
    pub model: Text,
    pub memory_total: Option<Bytes>,
    pub energy_joules: Option<f64>,
    #[serde(deserialize_with = "deserialize_known_metrics")]
    pub tracks: Tracks,
}

/// A metric that could not be measured is absent.
pub type Tracks = BTreeMap<Metric, Track>;

/// One entry for each bucket of the node; `None` where there was no sample.
pub type Track = Vec<Option<BucketStats>>;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "[f32; 3]", into = "[f32; 3]")]
pub struct BucketStats {
    pub min: f32,
    pub mean: f32,
    pub max: f32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    BusyCores,
    Processes,
    Threads,
    RunnableThreads,
    /// Bytes of required memory, excluding file cache.
    Memory,
    /// Bytes of file cache.
    Cache,
    /// Bytes of file cache that is mapped or read repeatedly. It is part of `Cache`.
    ActiveCache,
    /// Bytes read per second.
    Read,
    /// Bytes written per second.
    Written,
    /// Fraction of the time in which some task waited for I/O, 0 to 1.
    IoWait,
    /// GPU utilization, 0 to 1.
    GpuBusy,
    /// Tensor core utilization, 0 to 1.
    GpuTensor,
    /// Bytes of VRAM.
    GpuMemory,
    /// Watts.
    GpuPower,
    /// The fraction of the GPU's multiprocessors that had work, 0 to 1.
    GpuSmActivity,
    /// The fraction of the warp slots that were in use, 0 to 1.
    GpuOccupancy,
    /// The fraction of the VRAM bandwidth that was in use, 0 to 1.
    GpuDramActivity,
    /// Bytes a second over PCIe, in both directions.
    GpuPcie,
    /// Power over the GPU's limit, 0 to 1.
    GpuPowerFraction,
}

/// Deserializes a map by metric, skipping the metrics that only a later release knows.
pub fn deserialize_known_metrics<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<BTreeMap<Metric, T>, D::Error> {
    struct MapVisitor<T>(BTreeMap<Metric, T>);

    impl<'de, T: Deserialize<'de>> serde::de::Visitor<'de> for MapVisitor<T> {
        type Value = BTreeMap<Metric, T>;

        fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
            formatter.write_str("a map by metric name")
        }

        fn visit_map<A: serde::de::MapAccess<'de>>(mut self, mut map: A) -> Result<Self::Value, A::Error> {
            while let Some(name) = map.next_key::<Text>()? {
                match Metric::deserialize(serde::de::value::StrDeserializer::<serde::de::value::Error>::new(&name)) {
                    Ok(metric) => _ = self.0.insert(metric, map.next_value()?),
                    Err(_) => _ = map.next_value::<IgnoredAny>()?,
                }
            }
            Ok(self.0)
        }
    }
    deserializer.deserialize_map(MapVisitor(BTreeMap::new()))
}

/// Summary statistics of a track. `mean` is weighted by time.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Summary {
    pub mean: f64,
    pub max: f64,
    pub last: f64,
}

/// One value and its time interval, in seconds since `NodeSeries::started`.
#[derive(Clone, Copy, Debug)]
pub struct Bucket {
    pub start: f64,
    pub end: f64,
    pub value: BucketStats,
}

impl Bucket {
    pub fn get_duration(&self) -> f64 {
        self.end - self.start
    }
}

impl NodeSeries {
    pub fn get_duration(&self) -> f64 {
        self.bucket_ends.last().copied().unwrap_or(0.0)
    }

    /// Returns the non-empty buckets of `track`, which belongs to this node or one of its GPUs.
    pub fn iter_buckets<'a>(&'a self, track: &'a Track) -> impl Iterator<Item = Bucket> + 'a {
        let starts = [0.0].into_iter().chain(self.bucket_ends.iter().copied());
        starts
            .zip(&self.bucket_ends)
            .zip(track)
            .filter_map(|((start, &end), value)| Some(Bucket { start, end, value: (*value)? }))
    }

    pub fn summarise_track(&self, track: &Track) -> Option<Summary> {
        let (mut weighted_sum, mut total_duration, mut max, mut last) = (0.0, 0.0, f32::MIN, None);
        for bucket in self.iter_buckets(track) {
            weighted_sum += f64::from(bucket.value.mean) * bucket.get_duration();
            total_duration += bucket.get_duration();
            max = max.max(bucket.value.max);
            last = Some(f64::from(bucket.value.mean));
        }
        last.map(|last| Summary {
            mean: if total_duration > 0.0 { weighted_sum / total_duration } else { last },
            max: max.into(),
            last,
        })
    }

    pub fn summarise_metric(&self, metric: Metric) -> Option<Summary> {
        self.summarise_track(self.tracks.get(&metric)?)
    }
}

impl From<f32> for BucketStats {
    fn from(value: f32) -> Self {
        Self { min: value, mean: value, max: value }
    }
}

impl From<[f32; 3]> for BucketStats {
    fn from([min, mean, max]: [f32; 3]) -> Self {
        Self { min, mean, max }
    }
}

impl From<BucketStats> for [f32; 3] {
    fn from(stats: BucketStats) -> Self {
        [stats.min, stats.mean, stats.max]
    }
}
