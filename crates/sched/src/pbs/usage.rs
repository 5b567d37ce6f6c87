//! Parses `resources_used` and marks which measurements are only bounds.

use jobsize_core::job::Caveat;
use jobsize_core::usage::{Bound, GpuUsage, Measurement, Memory, MemoryMetric, Source};
use jobsize_core::{Bytes, CpuTime, Job, Seconds};

use super::allocation::Hosts;
use super::attributes::{Attributes, Field};
use super::values::{parse_decimal, parse_duration, parse_size};
use crate::normalize::MAX_GPU_COUNT;

/// Other nodes report through the first node, and each of the two poll intervals can be 120 s.
const REMOTE_NODE_REPORT_DELAY: Seconds = Seconds(240);
/// Approximate resident memory of a shell and a launcher.
const LAUNCHER_MEMORY: Bytes = Bytes(32 << 20);

pub(super) fn read_usage(attributes: &Attributes, hosts: &Hosts, source: Source, job: &mut Job) {
    let cpu = attributes.parse_value(Field::UsedCpuTime, parse_duration);
    // PBS always writes a unit, so a number without one is truncated and would parse as a few bytes.
    let parse_size_with_unit = |text: &[u8]| parse_size(text).filter(|_| !text.last().is_some_and(u8::is_ascii_digit));
    let memory = attributes.parse_value(Field::UsedMemory, parse_size_with_unit).filter(|memory| memory.0 > 0);
    job.used.elapsed = attributes.parse_value(Field::UsedWalltime, parse_duration);
    job.used.cpu = cpu.map(|cpu| Measurement::new_exact(cpu.into(), source));
    job.used.memory =
        memory.map(|peak| Memory::from_total(Measurement::new_exact(peak, source), MemoryMetric::Unknown));
    // Torque limits the address space that a process may allocate, of which the virtual size is an upper bound.
    if let Some(memory) = job.used.memory.as_mut().filter(|_| job.dialect == jobsize_core::Dialect::Torque) {
        memory.upper_bound = attributes
            .parse_value(Field::UsedVirtualMemory, parse_size_with_unit)
            .filter(|&size| size > memory.peak.value);
    }
    if hosts.count > 1 {
        bound_multi_host_memory(hosts, job);
    }
    if is_only_shell_tracked(job) {
        job.add_caveat(Caveat::Untracked);
        job.used.cpu.iter_mut().for_each(|cpu| cpu.bound = Bound::AtLeast);
        job.used.memory.iter_mut().for_each(|memory| memory.peak.bound = Bound::AtLeast);
    }
    read_gpu_usage(attributes, job);
}

/// Sets the memory bounds of a multi-host `job`. The record sums the per-node peaks and has no breakdown.
fn bound_multi_host_memory(hosts: &Hosts, job: &mut Job) {
    let Some(memory) = &mut job.used.memory else { return };
    let sum = memory.peak.value;
    if let Some(chunk_memory) = hosts.max_chunk_memory {
        // One node may have used the entire sum, but not more than its allocation.
        memory.max_per_node = sum.min((chunk_memory * hosts.max_chunks_per_host).max(sum / hosts.count));
    }
    memory.peak.bound = Bound::AtMost;
    if job.used.elapsed.is_some_and(|elapsed| elapsed < REMOTE_NODE_REPORT_DELAY) {
        memory.peak.bound = Bound::AtLeast;
        job.add_caveat(Caveat::FewPolls);
    }
}

/// Returns whether the usage of `job` covers only its shell. Without cgroups, processes that leave the job's session
/// (setsid, ssh, a daemon) are not accounted.
fn is_only_shell_tracked(job: &Job) -> bool {
    let (Some(elapsed), Some(cpu), Some(memory)) = (job.used.elapsed, job.used.cpu, job.used.get_peak_memory()) else {
        return false;
    };
    elapsed >= Seconds(30) && cpu.value * 500 <= CpuTime::from(elapsed) && memory < LAUNCHER_MEMORY
}

/// Reads the lists that the DCGM hook writes. Both have the GPUs in the same order.
fn read_usage_by_gpu(attributes: &Attributes) -> Vec<GpuUsage> {
    let list_values = |field| {
        let items = attributes
            .get_bytes(field)
            .into_iter()
            .flat_map(|list| list.split(|&byte| byte == b'+'))
            .take(MAX_GPU_COUNT as usize);
        items
            .filter_map(|item| item.rsplit(|&byte| byte == b':').next()?.split(|byte| b")%\"".contains(byte)).next())
            .collect::<Vec<_>>()
    };
    let (percents, sizes) = (list_values(Field::UsedPercentByGpu), list_values(Field::UsedMemoryByGpu));
    let build_usage = |index: usize| GpuUsage {
        utilization: percents.get(index).and_then(|text| parse_decimal(text)).map(|percent| (percent / 100.0).min(1.0)),
        mem_bytes: sizes.get(index).and_then(|text| parse_size(text)),
        ..GpuUsage::default()
    };
    (0..percents.len().max(sizes.len())).map(build_usage).filter(|gpu| *gpu != GpuUsage::default()).collect()
}

/// Reads site-specific GPU usage, which is summed over the job's GPUs. Stock PBS records none.
fn read_gpu_usage(attributes: &Attributes, job: &mut Job) {
    job.used.gpus = read_usage_by_gpu(attributes);
    let Some(gpu_count @ 1..=MAX_GPU_COUNT) = job.requested.gpus.filter(|_| job.used.gpus.is_empty()) else { return };
    let percent = attributes.parse_value(Field::UsedGpuPercent, parse_decimal);
    let percent = percent
        .or_else(|| attributes.parse_value(Field::UsedGpuPercentAverage, parse_decimal).filter(|_| gpu_count == 1));
    let utilization =
        percent.map(|percent| percent / 100.0 / f64::from(gpu_count)).filter(|&utilization| utilization <= 1.0);
    let mem_bytes = attributes
        .parse_value(Field::UsedGpuMemory, parse_size)
        .filter(|total| total.0 > 0)
        .map(|total| total / gpu_count);
    if utilization.is_some() || mem_bytes.is_some() {
        job.used.gpus = vec![
            GpuUsage { utilization, mem_bytes, averaged: gpu_count > 1, ..GpuUsage::default() };
            gpu_count as usize
        ];
    }
}
