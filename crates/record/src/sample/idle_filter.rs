//! Skips processes whose CPU clock has not advanced. The check costs a tenth of a full sample.

use std::time::Duration;

use crate::sys::CpuClock;

/// Enough CPU time for a wakeup, but not for significant computation or allocation.
const IDLE_CPU_THRESHOLD: Duration = Duration::from_millis(1);
/// A nearly idle process may have blocked on I/O, so it is sampled after this many skipped ticks.
const MAX_SKIP_COUNT: u8 = 4;
/// Freeing huge pages takes almost no CPU time, so a larger process is sampled whenever its clock has advanced.
const SMALL_PROCESS_BYTES: u64 = 16 << 20;

pub struct IdleFilter {
    clock: Option<CpuClock>,
    /// The CPU clock value at the last sample.
    last_cpu_time: Option<Duration>,
    skip_count: u8,
}

impl IdleFilter {
    pub fn new(pid: u32) -> Self {
        Self { clock: CpuClock::from_pid(pid), last_cpu_time: None, skip_count: 0 }
    }

    /// Returns whether to skip a sleeping process that uses `resident_bytes`. On `false`, the caller must sample it
    /// now.
    pub fn should_skip(&mut self, resident_bytes: u64) -> bool {
        self.should_skip_at(self.clock.as_ref().and_then(CpuClock::now), resident_bytes)
    }

    fn should_skip_at(&mut self, cpu_time: Option<Duration>, resident_bytes: u64) -> bool {
        match cpu_time.zip(self.last_cpu_time).and_then(|(cpu_time, previous)| cpu_time.checked_sub(previous)) {
            Some(Duration::ZERO) => true,
            Some(cpu_delta)
                if cpu_delta < IDLE_CPU_THRESHOLD
                    && resident_bytes < SMALL_PROCESS_BYTES
                    && self.skip_count < MAX_SKIP_COUNT =>
            {
                self.skip_count += 1;
                true
            }
            _ => {
                (self.last_cpu_time, self.skip_count) = (cpu_time, 0);
                false
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list_sampled_ticks(cpu_microseconds: &[u64], resident_bytes: u64) -> Vec<usize> {
        let mut filter = IdleFilter { clock: None, last_cpu_time: None, skip_count: 0 };
        let ticks = 0..cpu_microseconds.len();
        ticks
            .filter(|&tick| !filter.should_skip_at(Some(Duration::from_micros(cpu_microseconds[tick])), resident_bytes))
            .collect()
    }

    #[test]
    fn only_idle_processes_are_skipped() {
        assert_eq!(list_sampled_ticks(&[500; 9], SMALL_PROCESS_BYTES), [0]);
        assert_eq!(list_sampled_ticks(&[500, 510, 520, 520, 520, 520, 520, 520], 0), [0, 5]);
        assert_eq!(list_sampled_ticks(&[500, 1100, 1700, 1700], 0), [0, 2], "small CPU deltas accumulate");
        assert_eq!(list_sampled_ticks(&[500, 510, 510], SMALL_PROCESS_BYTES), [0, 1]);
        assert_eq!(list_sampled_ticks(&[500, 400], 0), [0, 1], "the PID was reused");
    }

    #[test]
    fn exited_process_is_not_skipped() {
        let mut child = std::process::Command::new("sleep").arg("600").spawn().unwrap();
        let mut filter = IdleFilter::new(child.id());
        assert!(!filter.should_skip(0) && filter.last_cpu_time.is_some());
        child.kill().and_then(|()| child.wait()).unwrap();
        assert!(!filter.should_skip(0));
    }
}
