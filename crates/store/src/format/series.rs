//! The serialized representation of a series.

use jobsize_core::series::{BucketStats, GpuSeries, Metric, NodeSeries, Track, Tracks};
use jobsize_core::{Bytes, Series};
use serde::{Deserialize, Serialize};

use super::{EnumCode, impl_enum_code};

impl_enum_code!(Metric {
    BusyCores = 0, Processes = 1, Threads = 2, RunnableThreads = 3, Memory = 4, Cache = 5, Read = 6, Written = 7,
    IoWait = 8, GpuBusy = 9, GpuTensor = 10, GpuMemory = 11, GpuPower = 12, GpuSmActivity = 13,
    GpuOccupancy = 14, GpuDramActivity = 15, GpuPcie = 16, GpuPowerFraction = 17, ActiveCache = 18,
});

#[derive(Serialize, Deserialize)]
pub struct StoredSeries<'a>(#[serde(borrow)] Vec<StoredNode<'a>>);

#[derive(Serialize, Deserialize)]
struct StoredNode<'a> {
    host: &'a str,
    started: f64,
    ends: Vec<f64>,
    cpus: Option<u32>,
    memory_limit: Option<u64>,
    tracks: StoredTracks,
    gpus: Vec<StoredGpu<'a>>,
}

#[derive(Serialize, Deserialize)]
struct StoredGpu<'a> {
    uuid: &'a str,
    model: &'a str,
    memory_total: Option<u64>,
    energy_joules: Option<f64>,
    tracks: StoredTracks,
}

/// Each metric code, with the minimum, mean and maximum of each bucket.
type StoredTracks = Vec<(u8, Vec<Option<[f32; 3]>>)>;

impl<'a> StoredSeries<'a> {
    pub fn new(Series { nodes }: &'a Series) -> Self {
        Self(nodes.iter().map(StoredNode::new).collect())
    }

    pub fn decode(self) -> Series {
        Series { nodes: self.0.into_iter().map(StoredNode::decode).collect() }
    }
}

impl<'a> StoredNode<'a> {
    fn new(NodeSeries { host, started, bucket_ends: ends, cpus, memory_limit, tracks, gpus }: &'a NodeSeries) -> Self {
        Self {
            host,
            started: *started,
            ends: ends.clone(),
            cpus: *cpus,
            memory_limit: memory_limit.map(|bytes| bytes.0),
            tracks: encode_tracks(tracks),
            gpus: gpus.iter().map(StoredGpu::new).collect(),
        }
    }

    fn decode(self) -> NodeSeries {
        NodeSeries {
            host: self.host.into(),
            started: self.started,
            bucket_ends: self.ends,
            cpus: self.cpus,
            memory_limit: self.memory_limit.map(Bytes),
            tracks: decode_tracks(self.tracks),
            gpus: self.gpus.into_iter().map(StoredGpu::decode).collect(),
        }
    }
}

impl<'a> StoredGpu<'a> {
    fn new(GpuSeries { uuid, model, memory_total, energy_joules, tracks }: &'a GpuSeries) -> Self {
        Self {
            uuid,
            model,
            memory_total: memory_total.map(|bytes| bytes.0),
            energy_joules: *energy_joules,
            tracks: encode_tracks(tracks),
        }
    }

    fn decode(self) -> GpuSeries {
        GpuSeries {
            uuid: self.uuid.into(),
            model: self.model.into(),
            memory_total: self.memory_total.map(Bytes),
            energy_joules: self.energy_joules,
            tracks: decode_tracks(self.tracks),
        }
    }
}

fn encode_tracks(tracks: &Tracks) -> StoredTracks {
    let encode_buckets = |track: &Track| {
        track.iter().map(|bucket| bucket.map(|BucketStats { min, mean, max }| [min, mean, max])).collect()
    };
    tracks.iter().map(|(metric, track)| (metric.to_code(), encode_buckets(track))).collect()
}

fn decode_tracks(tracks: StoredTracks) -> Tracks {
    let decode_bucket = |[min, mean, max]: [f32; 3]| BucketStats { min, mean, max };
    tracks
        .into_iter()
        .filter_map(|(code, track)| {
            Some((Metric::from_code(code)?, track.into_iter().map(|bucket| bucket.map(decode_bucket)).collect()))
        })
        .collect()
}
