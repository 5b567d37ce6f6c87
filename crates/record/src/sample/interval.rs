//! Adapts the sample interval: short after a job or step starts, and always within the recorder's CPU budget.

use rustix::time::{ClockId, clock_gettime};

const MIN_INTERVAL_SECONDS: f64 = 0.1;
const DEFAULT_INTERVAL_SECONDS: f64 = 1.0;
const MAX_INTERVAL_SECONDS: f64 = 20.0;
/// A token bucket of CPU seconds: its capacity, and its refill rate as a fraction of one core.
const BURST_CPU_SECONDS: f64 = 0.15;
const CPU_BUDGET_FRACTION: f64 = 0.0009;

pub struct IntervalController {
    fixed_interval: Option<f64>,
    /// The start time of the job or its latest step.
    step_start_time: f64,
    cpu_budget: f64,
    last_times: (f64, f64),
}

impl IntervalController {
    pub fn new(fixed_interval: Option<f64>) -> Self {
        Self { fixed_interval, step_start_time: 0.0, cpu_budget: BURST_CPU_SECONDS, last_times: (0.0, 0.0) }
    }

    pub fn reset_interval(&mut self, now: f64) {
        self.step_start_time = now;
    }

    /// Returns the seconds until the next sample, given the elapsed time `now` and the recorder's `used_cpu_seconds`.
    pub fn compute_interval(&mut self, now: f64, used_cpu_seconds: f64) -> f64 {
        let (previous_time, previous_cpu_seconds) = std::mem::replace(&mut self.last_times, (now, used_cpu_seconds));
        self.cpu_budget = (self.cpu_budget + CPU_BUDGET_FRACTION * (now - previous_time)).min(BURST_CPU_SECONDS)
            - (used_cpu_seconds - previous_cpu_seconds);
        let target_interval =
            ((now - self.step_start_time) / 30.0).clamp(MIN_INTERVAL_SECONDS, DEFAULT_INTERVAL_SECONDS);
        self.fixed_interval
            .unwrap_or(target_interval.max(-self.cpu_budget / CPU_BUDGET_FRACTION).min(MAX_INTERVAL_SECONDS))
    }
}

/// Returns the CPU time of this process, summed over its threads.
pub fn get_cpu_seconds() -> f64 {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expensive_samples_stay_within_cpu_budget() {
        for (cost, min_sample_count) in [(0.0002, 600), (0.005, 120), (0.018, 30)] {
            let (mut controller, mut now, mut sample_count) = (IntervalController::new(None), 0.0, 0);
            while now < 600.0 {
                sample_count += 1;
                now += controller.compute_interval(now, cost * f64::from(sample_count));
            }
            assert!(
                sample_count >= min_sample_count && cost * f64::from(sample_count) < 0.8,
                "{sample_count} at {cost}"
            );
        }
    }
}
