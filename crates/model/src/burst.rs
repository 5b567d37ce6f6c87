//! Thins a burst: runs that were all submitted before any of them ended, and so share one fate.

use crate::Run;

/// This many runs of a burst are retained, and about half as many more each time that its size doubles.
const UNTHINNED_RUN_COUNT: usize = 4;

/// The latest burst of a match group.
#[derive(Debug, Default)]
pub(crate) struct Burst {
    /// The number of bursts so far.
    pub index: u32,
    first_end: i64,
    run_count: usize,
    max_retained: u64,
}

impl Burst {
    /// Counts `run`, and returns whether to retain it. One is always retained if `required` is over `max_excess_ratio`
    /// times the largest so far.
    pub fn add_run(&mut self, run: &Run, required: u64, max_excess_ratio: f32) -> bool {
        if self.run_count == 0 || run.job.submitted > self.first_end {
            *self = Self { index: self.index + 1, first_end: run.ended, ..Self::default() };
        }
        self.run_count += 1;
        let stride = self.run_count.div_ceil(UNTHINNED_RUN_COUNT).next_power_of_two();
        let is_retained =
            self.run_count.is_multiple_of(stride) || required as f32 > self.max_retained as f32 * max_excess_ratio;
        if is_retained {
            self.max_retained = self.max_retained.max(required);
        }
        is_retained
    }
}
