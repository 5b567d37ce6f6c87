//! Memory over time for a running job that has no recording, from the scheduler's polls.

use crate::diagnose::diagnose_job;
use jobsize_core::{Finding, Severity, Site, State};
use std::collections::VecDeque;
use std::sync::Arc;

use jobsize_core::series::{BucketStats, Metric, NodeSeries};
use jobsize_core::{Bytes, Job, Seconds, Series};

/// 12 hours at one poll per minute.
const MAX_POLL_COUNT: usize = 720;
const MIN_POLL_COUNT: usize = 3;

/// The cumulative maximum per-node memory usage at each elapsed time.
#[derive(Default)]
pub struct PollHistory(VecDeque<(Seconds, Bytes)>);

impl PollHistory {
    /// Stores the current measurement of `job`, and sets `job.series` once there are `MIN_POLL_COUNT` polls.
    pub fn record_poll(&mut self, job: &mut Job) {
        let Some((elapsed, memory)) = job.used.elapsed.zip(job.used.memory) else { return };
        // The elapsed time of a requeued job resets to zero.
        self.0.retain(|&(earlier, _)| earlier < elapsed);
        self.0.push_back((elapsed, memory.max_per_node));
        self.0.drain(..self.0.len().saturating_sub(MAX_POLL_COUNT));
        if self.0.len() >= MIN_POLL_COUNT {
            let first = self.0[0].0;
            let node = NodeSeries {
                started: job.started.unwrap_or(0) as f64 + first.0 as f64,
                bucket_ends: self.0.iter().map(|&(poll_time, _)| (poll_time - first).0 as f64).collect(),
                tracks: [(
                    Metric::Memory,
                    self.0.iter().map(|poll| Some(BucketStats::from(poll.1.0 as f32))).collect(),
                )]
                .into(),
                ..NodeSeries::default()
            };
            job.series = Some(Arc::new(Series { nodes: vec![node] }));
        }
    }
}

/// The latest observed state of a job.
pub struct JobSnapshot<'a> {
    pub job: &'a Job,
    /// The age of the job's metrics.
    pub age: Seconds,
    pub recorded: bool,
}

impl JobSnapshot<'_> {
    pub fn compute_remaining_time(&self) -> Option<Seconds> {
        let remaining = self.job.requested.seconds? - self.job.used.elapsed? - self.age;
        (self.job.state == State::Running).then_some(remaining)
    }

    pub fn collect_warnings(&self, site: &Site) -> Vec<Finding> {
        let mut findings = diagnose_job(self.job, site);
        findings.retain(|finding| finding.severity < Severity::Note || self.job.state == State::Pending);
        findings
    }
}

#[cfg(test)]
mod tests {
    use jobsize_core::{Site, State};

    use super::*;
    use crate::diagnose::diagnose_job;
    use crate::diagnose::tests::make_job;

    #[test]
    fn polls_detect_memory_growth() {
        let find_first_warning_minute = |get_peak_gib: fn(u32) -> f64| {
            let mut polls = PollHistory::default();
            (1..10).find(|&minute| {
                let mut job = Job { state: State::Running, ..make_job(1, 1.0, 16, get_peak_gib(minute)) };
                job.used.elapsed = Some(Seconds::MINUTE * (60 + minute));
                polls.record_poll(&mut job);
                diagnose_job(&job, &Site::default()).iter().any(|finding| finding.rule == "memory-growing")
            })
        };
        assert_eq!(find_first_warning_minute(f64::from), Some(5));
        assert_eq!(find_first_warning_minute(|minute| f64::from(minute.min(2))), None);
    }
}
