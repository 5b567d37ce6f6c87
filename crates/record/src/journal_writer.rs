//! Writes the lines of one job to its output files.

use std::time::Instant;

use crate::format::Line;
use crate::format::journal::Journal;
use crate::writer::{Target, Writer};

/// Lines are serialized in batches, which costs far less than serializing on each wakeup.
const MAX_PENDING_LINE_COUNT: usize = 64;

pub struct JournalWriter {
    pending_lines: Vec<Line>,
    writers: Vec<Writer>,
    /// The lines written so far, retaining only the last bucket of each node.
    pub journal: Journal,
}

impl JournalWriter {
    pub fn new(targets: impl IntoIterator<Item = Target>) -> Self {
        let writers = targets.into_iter().map(Writer::start_node_recorders).collect();
        Self { pending_lines: Vec::new(), writers, journal: Journal::default() }
    }

    pub fn write_line(&mut self, line: Line) {
        self.pending_lines.push(line);
        if self.pending_lines.len() > MAX_PENDING_LINE_COUNT {
            self.dispatch_pending_lines();
        }
    }

    pub fn flush(&mut self) {
        self.dispatch_pending_lines();
        self.writers.iter().for_each(Writer::flush);
    }

    /// Starts the final write without waiting for it.
    pub fn close(&mut self) {
        self.dispatch_pending_lines();
        self.writers.iter_mut().for_each(Writer::close);
    }

    /// Waits until `deadline` for the final write, and returns an error message for each writer that failed.
    pub fn wait_for_errors(&self, deadline: Instant) -> Vec<String> {
        self.writers.iter().filter_map(|writer| writer.wait(deadline).err()).collect()
    }

    fn dispatch_pending_lines(&mut self) {
        for line in self.pending_lines.drain(..) {
            self.writers.iter().for_each(|writer| writer.push(&line));
            self.journal.add_line_without_history(line);
        }
    }
}
