//! Samples NVIDIA GPUs and MIG instances through NVML. A failed call yields `None` for that metric.

use std::time::{Duration, Instant};

use jobsize_core::Bytes;
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::enums::gpm::GpmMetricId::{
    AnyTensorUtil, DramBwUtil, GraphicsUtil, PcieRxPerSec, PcieTxPerSec, SmOccupancy, SmUtil,
};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::gpm::{GpmSample, gpm_metrics_get};
use nvml_wrapper::{Device, Nvml};
use rustc_hash::FxHashSet;

use super::{DeviceSets, GpuDevice, GpuSelection, Sample, select_devices};
use crate::format::Gpu;
use crate::sys;

/// NVML requires GPM samples to be more than 100 ms apart.
const MIN_GPM_INTERVAL: Duration = Duration::from_millis(200);

struct NvidiaDevice<'a> {
    nvml: &'a Nvml,
    device: Device<'a>,
    /// For a MIG instance: the parent device and the GPU instance ID.
    mig_parent: Option<(Device<'a>, u32)>,
    is_mig_instance: bool,
    /// Hopper and later GPUs provide GPM activity counters between two samples.
    supports_gpm: bool,
    last_sample: Option<(Instant, GpmSample<'a>)>,
    /// The fraction of the last span in which anything ran, followed by `COUNTER_METRICS`.
    activity: [Option<f64>; 6],
    watts_limit: Option<f64>,
    /// The driver's time of the newest per-process sample, in microseconds.
    last_process_timestamp: u64,
}

pub fn find_devices<'a>(nvml: &'a Nvml, selection: &GpuSelection) -> DeviceSets<'a> {
    let wrap_device = |device| Box::new(NvidiaDevice::new(nvml, device)) as Box<dyn GpuDevice + 'a>;
    let names = selection.nvidia.as_deref();
    if let Some(names) = names.filter(|names| names.iter().all(|name| name.parse::<usize>().is_err())) {
        let by_uuid: Result<Vec<_>, _> = names.iter().map(|name| nvml.device_by_uuid(name.as_str())).collect();
        if by_uuid.is_ok() || names.iter().any(|name| name.starts_with("MIG-")) {
            return (by_uuid.into_iter().flatten().map(wrap_device).collect(), Vec::new());
        }
    }
    let accessible = (0..nvml.device_count().unwrap_or(0).min(64))
        .filter_map(|index| Some((index as usize, wrap_device(nvml.device_by_index(index).ok()?))));
    select_devices(accessible.collect(), names, selection.count)
}

impl<'a> NvidiaDevice<'a> {
    fn new(nvml: &'a Nvml, device: Device<'a>) -> Self {
        let is_mig_instance = device.mig_is_mig_device_handle().unwrap_or(false);
        let mig_parent =
            is_mig_instance.then(|| device.mig_parent_device().ok().zip(sys::get_gpu_instance_id(&device))).flatten();
        let supports_gpm =
            mig_parent.as_ref().map_or(&device, |(physical_gpu, _)| physical_gpu).gpm_support().unwrap_or(false);
        let watts_limit = device
            .enforced_power_limit()
            .ok()
            .filter(|&limit| limit > 0)
            .map(|milliwatts| f64::from(milliwatts) / 1000.0);
        Self {
            watts_limit,
            nvml,
            device,
            mig_parent,
            is_mig_instance,
            supports_gpm,
            last_sample: None,
            activity: [None; 6],
            last_process_timestamp: 0,
        }
    }

    /// Returns the used and total memory in bytes.
    fn read_memory(&self) -> Option<(u64, u64)> {
        let memory = self.device.memory_info().ok().map(|memory| (memory.used, memory.total));
        memory.or_else(|| sys::get_legacy_memory_info(&self.device))
    }

    fn measure_activity(&mut self) -> Option<[Option<f64>; 6]> {
        let sample = match &self.mig_parent {
            Some((physical_gpu, instance)) => physical_gpu.gpm_mig_sample(*instance),
            None => self.device.gpm_sample(),
        };
        let (_, previous) = self.last_sample.replace((Instant::now(), sample.ok()?))?;
        let metric_ids = [GraphicsUtil, AnyTensorUtil, SmUtil, SmOccupancy, DramBwUtil, PcieTxPerSec, PcieRxPerSec];
        let metrics = gpm_metrics_get(self.nvml, &previous, &self.last_sample.as_ref()?.1, &metric_ids).ok()?;
        let get_value = |index: usize| Some(metrics.get(index)?.as_ref().ok()?.value);
        let [busy, tensor, sm_activity, occupancy, dram] =
            [0, 1, 2, 3, 4].map(|index| convert_percent_to_fraction(get_value(index)?));
        // NVML gives MiB a second.
        let pcie = get_value(5).zip(get_value(6)).map(|(sent, received)| (sent + received) * Bytes::MIB.0 as f64);
        Some([busy, tensor, sm_activity, occupancy, dram, pcie.filter(|rate| rate.is_finite() && *rate >= 0.0)])
    }
}

fn convert_percent_to_fraction(percent: f64) -> Option<f64> {
    (0.0..=100.0).contains(&percent).then_some(percent / 100.0)
}

impl GpuDevice for NvidiaDevice<'_> {
    fn read_metadata(&self) -> Gpu {
        Gpu {
            uuid: self.device.uuid().unwrap_or_default().into(),
            model: self.device.name().unwrap_or_default().into(),
            memory_total: self.read_memory().map(|(_, total)| Bytes(total)),
        }
    }

    fn take_sample(&mut self) -> Sample {
        if self.supports_gpm
            && self.last_sample.as_ref().is_none_or(|(sample_time, _)| sample_time.elapsed() > MIN_GPM_INTERVAL)
        {
            self.activity = self.measure_activity().unwrap_or_default();
        }
        // Utilization and power are reported per physical GPU, which other jobs' MIG instances share.
        let physical_device = Some(&self.device).filter(|_| !self.is_mig_instance);
        Sample {
            utilization: physical_device
                .and_then(|physical_gpu| convert_percent_to_fraction(physical_gpu.utilization_rates().ok()?.gpu.into()))
                .or(self.activity[0]),
            counters: std::array::from_fn(|index| self.activity[index + 1]),
            watts_limit: self.watts_limit,
            memory_bytes: self.read_memory().map(|(used, _)| used),
            watts: physical_device
                .and_then(|physical_gpu| physical_gpu.power_usage().ok())
                .map(|milliwatts| f64::from(milliwatts) / 1000.0),
            joules: physical_device
                .and_then(|physical_gpu| physical_gpu.total_energy_consumption().ok())
                .map(|millijoules| millijoules as f64 / 1000.0),
        }
    }

    fn list_processes(&self) -> Vec<(u32, Option<u64>)> {
        // Drivers before 510 have only the second function.
        let processes = self.device.running_compute_processes().or_else(|_| self.device.running_compute_processes_v2());
        let get_bytes = |memory| if let UsedGpuMemory::Used(bytes) = memory { Some(bytes) } else { None };
        processes.into_iter().flatten().map(|process| (process.pid, get_bytes(process.used_gpu_memory))).collect()
    }

    fn measure_process_utilization(&mut self, pids: &FxHashSet<u32>) -> Option<f64> {
        let samples = match self.device.process_utilization_stats(self.last_process_timestamp) {
            Ok(samples) => samples,
            // The driver leaves out idle processes.
            Err(NvmlError::NotFound) => Vec::new(),
            Err(_) => return None,
        };
        self.last_process_timestamp =
            samples.iter().map(|sample| sample.timestamp).fold(self.last_process_timestamp, u64::max);
        let compute_mean = |pid: &u32| {
            let percents: Vec<u32> =
                samples.iter().filter(|sample| sample.pid == *pid).map(|sample| sample.sm_util).collect();
            percents.iter().copied().map(f64::from).sum::<f64>() / percents.len().max(1) as f64
        };
        Some((pids.iter().map(compute_mean).sum::<f64>() / 100.0).min(1.0))
    }
}
