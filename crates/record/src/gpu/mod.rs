//! Samples the job's GPUs. Drivers can hang, so sampling runs on a separate thread with a short timeout.

mod amd;
mod nvidia;

use std::path::Path;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use jobsize_core::Bytes;
use jobsize_core::series::Metric;
use rustc_hash::FxHashSet;

use crate::format::bucket::{Accumulator, round_to_thousandths};
use crate::format::{Gpu, GpuTotals};

const DRIVER_TIMEOUT: Duration = Duration::from_millis(150);
/// What a GPU's performance counters give.
const COUNTER_METRICS: [Metric; 5] =
    [Metric::GpuTensor, Metric::GpuSmActivity, Metric::GpuOccupancy, Metric::GpuDramActivity, Metric::GpuPcie];

/// The GPUs that the environment assigns to the job on this node.
#[derive(Clone, Debug, Default)]
pub struct GpuSelection {
    /// Indices or UUIDs of NVIDIA and AMD devices. `None` if no variable lists them.
    pub nvidia: Option<Vec<String>>,
    pub amd: Option<Vec<String>>,
    pub count: Option<u32>,
    /// Whether other jobs use the same GPUs, through shards or MPS.
    pub is_shared: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Sample {
    utilization: Option<f64>,
    /// In the order of `COUNTER_METRICS`.
    counters: [Option<f64>; COUNTER_METRICS.len()],
    memory_bytes: Option<u64>,
    watts: Option<f64>,
    watts_limit: Option<f64>,
    /// Cumulative energy, from an arbitrary time before the job.
    joules: Option<f64>,
}

trait GpuDevice {
    fn read_metadata(&self) -> Gpu;
    fn take_sample(&mut self) -> Sample;
    /// Returns the PID of each compute process on this device, with its VRAM in bytes if that is known.
    fn list_processes(&self) -> Vec<(u32, Option<u64>)>;

    /// Returns the summed utilization of `_pids` since the last call, if the driver has it for each process.
    fn measure_process_utilization(&mut self, _pids: &FxHashSet<u32>) -> Option<f64> {
        None
    }
}

/// The assigned devices, and the candidates that become assigned once a job process uses them.
type DeviceSets<'a> = (Vec<Box<dyn GpuDevice + 'a>>, Vec<Box<dyn GpuDevice + 'a>>);

/// Selects devices by `names` or `count` from `accessible`, which pairs each device with its driver index.
fn select_devices<'a>(
    accessible: Vec<(usize, Box<dyn GpuDevice + 'a>)>,
    names: Option<&[String]>,
    count: Option<u32>,
) -> DeviceSets<'a> {
    let indices = names.filter(|names| names.iter().all(|name| name.parse::<usize>().is_ok()));
    // If the scheduler hides other jobs' devices, its indices may differ from the driver's.
    let selects_all =
        count == Some(accessible.len() as u32) || indices.is_some_and(|names| names.len() == accessible.len());
    let (mut assigned, mut candidates) = DeviceSets::default();
    for (index, device) in accessible {
        let is_named = |name: &String| {
            *name == index.to_string() || name.len() > 4 && device.read_metadata().uuid.starts_with(name)
        };
        match names {
            _ if selects_all => assigned.push(device),
            Some(names) if names.iter().any(is_named) => assigned.push(device),
            Some(_) => {}
            None => candidates.push(device),
        }
    }
    (assigned, candidates)
}

fn run_sampling_loop(
    selection: &GpuSelection,
    requests: &Receiver<FxHashSet<u32>>,
    replies: &Sender<Vec<(Gpu, Sample)>>,
) {
    let may_be_assigned = |names: &Option<Vec<String>>| names.as_ref().is_none_or(|names| !names.is_empty());
    let nvml = may_be_assigned(&selection.nvidia).then(nvml_wrapper::Nvml::init).and_then(Result::ok);
    let (mut assigned, mut candidates) =
        nvml.as_ref().map(|nvml| nvidia::find_devices(nvml, selection)).unwrap_or_default();
    if assigned.is_empty() && candidates.is_empty() && may_be_assigned(&selection.amd) {
        (assigned, candidates) = amd::find_devices(Path::new("/"), selection);
    }
    let mut metadata = Vec::new();
    while let Some(pids) = requests.recv().ok().filter(|_| assigned.len() + candidates.len() > 0) {
        assigned.extend(
            candidates.extract_if(.., |device| device.list_processes().iter().any(|(pid, _)| pids.contains(pid))),
        );
        metadata.extend(assigned[metadata.len()..].iter().map(|device| device.read_metadata()));
        let _ = replies.send(
            metadata
                .iter()
                .cloned()
                .zip(assigned.iter_mut().map(|device| sample_job_usage(&mut **device, &pids, selection.is_shared)))
                .collect(),
        );
    }
}

/// Returns a sample of `device`. If it `is_shared`, the card's values include other jobs, so only those of `pids` count.
fn sample_job_usage(device: &mut dyn GpuDevice, pids: &FxHashSet<u32>, is_shared: bool) -> Sample {
    if !is_shared {
        return device.take_sample();
    }
    let own_processes = device.list_processes().into_iter().filter(|(pid, _)| pids.contains(pid));
    let own_memory: Vec<Option<u64>> = own_processes.map(|(_, bytes)| bytes).collect();
    // In a container the driver may report other PIDs, so finding none does not show that the GPU is unused.
    match own_memory.is_empty() {
        true => Sample::default(),
        false => Sample {
            memory_bytes: own_memory.into_iter().sum(),
            utilization: device.measure_process_utilization(pids),
            ..Sample::default()
        },
    }
}

/// Cumulative statistics of one GPU.
#[derive(Default)]
pub struct GpuStats {
    pub gpu: Gpu,
    pub accumulator: Accumulator,
    pub totals: GpuTotals,
    /// The seconds covered by utilization samples, and the utilization-weighted sum of those seconds.
    utilization_sums: (f64, f64),
    joules: f64,
    last_energy_counter: Option<f64>,
}

impl GpuStats {
    fn add_sample(&mut self, sample: Sample, seconds: f64) {
        let values = [
            (Metric::GpuBusy, sample.utilization),
            (Metric::GpuMemory, sample.memory_bytes.map(|bytes| bytes as f64)),
            (Metric::GpuPower, sample.watts),
            (Metric::GpuPowerFraction, sample.watts.zip(sample.watts_limit).map(|(watts, limit)| watts / limit)),
        ];
        for (metric, value) in values.into_iter().chain(COUNTER_METRICS.into_iter().zip(sample.counters)) {
            value.inspect(|&value| self.accumulator.add_sample(metric, value, seconds));
        }
        if let Some(utilization) = sample.utilization.filter(|_| seconds > 0.0) {
            self.utilization_sums =
                (self.utilization_sums.0 + seconds, self.utilization_sums.1 + utilization * seconds);
            self.totals.utilization =
                Some(round_to_thousandths(self.utilization_sums.1 / self.utilization_sums.0) as f32);
        }
        self.totals.peak_memory = self.totals.peak_memory.max(sample.memory_bytes.map(Bytes));
        let energy_delta = sample.joules.zip(std::mem::replace(&mut self.last_energy_counter, sample.joules));
        let energy_delta = energy_delta.map(|(current, previous)| current - previous).filter(|&joules| joules >= 0.0);
        if let Some(joules) = energy_delta.or(sample.watts.map(|watts| watts * seconds)) {
            self.joules += joules;
            self.totals.joules = Some(self.joules.round() as f32);
        }
    }
}

pub struct GpuSampler {
    requests: Sender<FxHashSet<u32>>,
    replies: Receiver<Vec<(Gpu, Sample)>>,
    is_reply_pending: bool,
    pub stats: Vec<GpuStats>,
}

impl GpuSampler {
    pub fn start(selection: GpuSelection) -> Self {
        let ((requests, request_receiver), (reply_sender, replies)) = (channel(), channel());
        crate::spawn_thread(move || run_sampling_loop(&selection, &request_receiver, &reply_sender));
        Self { requests, replies, is_reply_pending: false, stats: Vec::new() }
    }

    /// Adds a sample that covers the last `seconds`, unless the driver exceeds `DRIVER_TIMEOUT`.
    pub fn take_sample(&mut self, pids: &FxHashSet<u32>, seconds: f64) {
        let reply = match self.is_reply_pending {
            true => self.replies.try_recv().ok(),
            false => {
                self.requests.send(pids.clone()).ok().and_then(|()| self.replies.recv_timeout(DRIVER_TIMEOUT).ok())
            }
        };
        self.is_reply_pending = reply.is_none();
        for (index, (gpu, sample)) in reply.into_iter().flatten().enumerate() {
            if index == self.stats.len() {
                self.stats.push(GpuStats { gpu, ..GpuStats::default() });
            }
            self.stats[index].add_sample(sample, seconds);
        }
    }
}
