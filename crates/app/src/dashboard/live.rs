//! The latest view of each live job. Its sources lag behind each other, so a view is retained until a later one arrives.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use jobsize_core::merge::{JobKey, is_same_run, merge_jobs};
use jobsize_core::{Job, State};

use crate::runs::Filter;

/// A view that no source has confirmed for this many polls is out of date.
const MAX_MISSED_POLL_COUNT: u32 = 3;

#[derive(Default)]
pub(super) struct LiveJobs(BTreeMap<JobKey, LiveJob>);

struct LiveJob {
    job: Job,
    observed_at: Instant,
}

/// Returns a key that increases as a run proceeds, and as more is known about it.
fn get_progress(job: &Job) -> impl Ord + use<> {
    (job.state.has_ended(), job.state == State::Running, job.series.is_some())
}

impl LiveJobs {
    /// Takes in the `observed` jobs, and returns whether any view has changed.
    pub fn update<'a>(
        &mut self,
        observed: impl Iterator<Item = &'a Job>,
        now: Instant,
        poll_interval: Duration,
    ) -> bool {
        let mut has_changed = false;
        let is_outdated = |view: &LiveJob| now - view.observed_at > poll_interval * MAX_MISSED_POLL_COUNT;
        for job in observed {
            let key = JobKey::from_job(job);
            let is_later = |view: &LiveJob| match is_same_run(&view.job, job) {
                true => get_progress(job) >= get_progress(&view.job) || is_outdated(view),
                false => job.started.or(job.submitted) > view.job.started.or(view.job.submitted),
            };
            match self.0.get_mut(&key) {
                Some(view) if view.job == *job => view.observed_at = now,
                Some(view) if !is_later(view) => {}
                _ => {
                    self.0.insert(key, LiveJob { job: job.clone(), observed_at: now });
                    has_changed = true;
                }
            }
        }
        let view_count = self.0.len();
        self.0.retain(|_, view| {
            // The ID of an array's pending tasks changes whenever one of them starts.
            let is_task_range = view.job.get_array_index().is_none() && view.job.id.contains('[');
            if view.job.state == State::Running && is_outdated(view) {
                (view.job.state, has_changed) = (State::Unknown, true);
            }
            view.job.state != State::Pending || !(is_outdated(view) || is_task_range && view.observed_at < now)
        });
        has_changed || self.0.len() != view_count
    }

    /// Returns `records` with the views that `filter` accepts. A record of an ended run replaces its view.
    pub fn merge_with<'a>(&self, records: &'a [Job], filter: &Filter) -> Cow<'a, [Job]> {
        if self.0.is_empty() {
            return records.into();
        }
        let mut views: BTreeMap<&JobKey, &Job> = self.0.iter().map(|(key, view)| (key, &view.job)).collect();
        let (mut jobs, mut unfinished) = (Vec::with_capacity(records.len()), Vec::new());
        for mut record in records.iter().cloned() {
            let key = JobKey::from_job(&record);
            match views.get(&key).filter(|view| is_same_run(view, &record)) {
                Some(view) if !record.state.has_ended() => {
                    // The record supplies the account and the queue. Its measurements are older than the view's.
                    if view.state != State::Pending {
                        (record.used, record.series, record.summary) = Default::default();
                    }
                    unfinished.push(record);
                }
                view => {
                    view.is_some().then(|| views.remove(&key));
                    jobs.push(record);
                }
            }
        }
        unfinished.extend(views.into_values().cloned());
        jobs.extend(merge_jobs(unfinished).into_iter().filter(|job| filter.accepts_job(job)));
        jobs.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const POLL_INTERVAL: Duration = Duration::from_secs(60);

    fn build_job(id: &str, name: &str, state: State) -> Job {
        Job { id: id.into(), name: name.into(), state, submitted: Some(1000), ..Job::default() }
    }

    fn list_rows(live_jobs: &LiveJobs, records: &[Job]) -> Vec<String> {
        let jobs = live_jobs.merge_with(records, &Filter::default());
        jobs.iter().map(|job| format!("{} {} {}", job.id, job.name, job.state.as_str())).collect()
    }

    #[test]
    fn job_advances_without_gap_or_regression() {
        let (mut live_jobs, start) = (LiveJobs::default(), Instant::now());
        let [pending, running, completed] =
            [State::Pending, State::Running, State::Completed].map(|state| build_job("7", "fit", state));
        let placeholder = [build_job("7", "allocation", State::Pending)];
        let steps = [
            (Some(&pending), &[][..], "pending"),
            (Some(&running), &placeholder, "running"),
            (Some(&pending), &placeholder, "running"),
            (None, &[], "running"),
            (Some(&running), std::slice::from_ref(&completed), "completed"),
        ];
        for (seconds, (observed, records, expected)) in (0..).zip(steps) {
            live_jobs.update(observed.into_iter(), start + Duration::from_secs(seconds), POLL_INTERVAL);
            assert_eq!(list_rows(&live_jobs, records), [format!("7 fit {expected}")], "step {seconds}");
        }
    }

    #[test]
    fn unconfirmed_views_expire() {
        let (mut live_jobs, start) = (LiveJobs::default(), Instant::now());
        let jobs = [("7", State::Running), ("8", State::Pending), ("9_[2-5]", State::Pending)];
        let jobs = jobs.map(|(id, state)| build_job(id, "fit", state));
        assert!(live_jobs.update(jobs.iter(), start, POLL_INTERVAL));
        assert!(!live_jobs.update(jobs.iter(), start, POLL_INTERVAL));
        assert!(live_jobs.update([].iter(), start + POLL_INTERVAL, POLL_INTERVAL));
        assert_eq!(list_rows(&live_jobs, &[]), ["7 fit running", "8 fit pending"]);
        assert!(live_jobs.update([].iter(), start + POLL_INTERVAL * 4, POLL_INTERVAL));
        assert_eq!(list_rows(&live_jobs, &[]), ["7 fit unknown"]);
    }
}
