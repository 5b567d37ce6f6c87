//! Counts the jobs that have been read, and reports progress for large inputs.

use std::cell::Cell;

use crate::{Application, Event};

const MIN_REPORTED_COUNT: u64 = 50_000;
const REPORT_INTERVAL: u64 = 10_000;

pub struct Progress<'a> {
    app: &'a Application,
    job_count: Cell<u64>,
}

impl<'a> Progress<'a> {
    pub fn new(app: &'a Application) -> Self {
        Self { app, job_count: Cell::new(0) }
    }

    pub fn count_job(&self) {
        self.job_count.update(|count| count + 1);
        if self.job_count.get().is_multiple_of(REPORT_INTERVAL) && self.job_count.get() >= MIN_REPORTED_COUNT {
            self.app.emit(Event::JobsRead(self.job_count.get()));
        }
    }
}

impl Drop for Progress<'_> {
    fn drop(&mut self) {
        self.app.emit(Event::Finished);
    }
}
