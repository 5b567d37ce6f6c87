//! Seeded random job histories.

use jobsize_core::job::Caveat;
use jobsize_core::usage::{Bound, GpuUsage, Measurement, Memory, MemoryMetric, Source};
use jobsize_core::{Bytes, CpuTime, Job, Resources, Seconds, State};

/// Runs of one request that don't overlap, with kills, failures, lower bounds, outliers and sometimes GPUs.
pub fn generate_history(random: &mut fastrand::Rng) -> Vec<Job> {
    let (gpu_count, kill_period, is_serial) =
        ([0, 0, 2][random.usize(..3)], [4, 30, 999][random.usize(..3)], random.bool());
    let requested = Resources {
        nodes: Some(1),
        cpus: Some(16),
        gpus: Some(gpu_count),
        mem_bytes: Some(Bytes::GIB * 64),
        seconds: Some(Seconds::HOUR * 24),
    };
    let run_count = [1, 2, 6, 40, 250][random.usize(..5)];
    let generate_job = |number: i64| {
        let mut job = Job { id: (number + 1).to_string().into(), name: "fit".into(), requested, ..Job::default() };
        let scale = [1.0, 4.0, 0.05][random.usize(..150).saturating_sub(147)];
        let mut elapsed = Seconds::HOUR.times(scale * (1.0 + 2.0 * random.f64()));
        let peak = Bytes::GIB.times(scale * (3.0 + 4.0 * random.f64()));
        job.state = match random.u32(..kill_period) {
            0 => [State::OutOfMemory, State::Timeout, State::Failed, State::Cancelled][random.usize(..4)],
            _ => State::Completed,
        };
        if job.state == State::Timeout {
            elapsed = Seconds::HOUR * 24;
        }
        (job.submitted, job.ended) = (Some(number * 200_000), Some(number * 200_000 + elapsed.0 as i64));
        job.used.elapsed = Some(elapsed);
        let busy_cores = if is_serial { 1.0 } else { 2.0 + 3.0 * random.f64() };
        job.used.cpu = Some(Measurement::new_exact(CpuTime::from(elapsed.0 as f64 * busy_cores), Source::Accounting));
        let mut memory = Memory::from_total(Measurement::new_exact(peak, Source::Accounting), MemoryMetric::Rss);
        if random.u8(..10) == 0 {
            memory.peak.bound = Bound::AtLeast;
            job.add_caveat(Caveat::FewPolls);
        }
        job.used.memory = Some(memory);
        let utilizations = [0.8, if random.u8(..50) == 0 { 0.5 } else { 0.0 }];
        job.used.gpus = utilizations[..gpu_count as usize]
            .iter()
            .map(|&busy| GpuUsage { utilization: Some(busy), ..GpuUsage::default() })
            .collect();
        job.mark_lower_bounds();
        job
    };
    (0..run_count).map(generate_job).collect()
}
