//! Merges the tasks of a large array into one table row, so that other jobs remain visible.

use jobsize_core::{Job, State, Text};
use rustc_hash::FxHashMap;

/// An array with at most this many tasks has one row per task.
const MAX_UNMERGED_TASK_COUNT: u64 = 10;
/// The tasks of an array are nearly adjacent in any listing, so the buffer is flushed at this many arrays.
const MAX_BUFFERED_ARRAY_COUNT: usize = 1000;

/// A job, or the tasks of an array.
#[derive(Clone, Debug, PartialEq)]
pub struct JobRow {
    /// For an array: its longest task, with the highest peak, worst state and latest start of any.
    pub job: Job,
    pub task_count: u64,
    /// The number of tasks in `job.state`.
    pub state_task_count: u64,
}

impl From<Job> for JobRow {
    fn from(job: Job) -> Self {
        Self { job, task_count: 1, state_task_count: 1 }
    }
}

impl JobRow {
    fn merge(mut self, other: Self) -> Self {
        let (a, b) = (&self.job, &other.job);
        let memory = if b.used.get_peak_memory() > a.used.get_peak_memory() { b.used.memory } else { a.used.memory };
        // Any other state outranks `Completed`, so an active array is not displayed as completed.
        let rank_severity = |state: &State| (*state != State::Completed, *state);
        let (state, started) = (std::cmp::max_by_key(a.state, b.state, rank_severity), a.started.max(b.started));
        let state_task_count =
            [&self, &other].iter().filter(|row| row.job.state == state).map(|row| row.state_task_count).sum();
        if b.used.elapsed > a.used.elapsed {
            self.job = other.job;
        }
        (self.job.used.memory, self.job.state, self.job.started) = (memory, state, started);
        Self { job: self.job, task_count: self.task_count + other.task_count, state_task_count }
    }
}

#[derive(Default)]
pub struct ArrayMerger(FxHashMap<(Text, Text), Vec<JobRow>>);

impl ArrayMerger {
    /// Passes a non-array `job` to `emit_row` immediately, and buffers an array task.
    pub fn add(&mut self, job: Job, mut emit_row: impl FnMut(JobRow)) {
        if job.get_array_index().is_none() {
            return emit_row(job.into());
        }
        let key = (job.cluster.clone(), job.get_number().into());
        if self.0.len() >= MAX_BUFFERED_ARRAY_COUNT && !self.0.contains_key(&key) {
            self.flush(emit_row);
        }
        let rows = self.0.entry(key).or_default();
        rows.push(job.into());
        if rows.iter().map(|row| row.task_count).sum::<u64>() > MAX_UNMERGED_TASK_COUNT {
            let merged = rows.drain(..).reduce(JobRow::merge);
            rows.extend(merged);
        }
    }

    pub fn flush(&mut self, emit_row: impl FnMut(JobRow)) {
        self.0.drain().flat_map(|(_, rows)| rows).for_each(emit_row);
    }
}
