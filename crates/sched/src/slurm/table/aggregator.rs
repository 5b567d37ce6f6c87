//! Groups a job's row with the step rows that follow it.

use jobsize_core::job::Caveat;
use jobsize_core::{State, Text};
use rustc_hash::FxHashMap;

use super::row::{ParseError, Row};
use crate::slurm::{Record, Step};
use crate::{Result, Sink};

/// sstat results for each running step, by job ID.
pub type LiveSteps = FxHashMap<Text, Vec<Step>>;

#[derive(Default)]
pub struct RowAggregator {
    current: Box<Record>,
    /// Scratch record, so that an invalid row leaves `current` unchanged.
    next: Box<Record>,
    /// `current` began with a step, as in sstat's output or a filtered dump.
    has_no_job_row: bool,
    /// Number of occurrences of each truncated ID.
    truncated_id_counts: FxHashMap<Text, u32>,
    pub live_steps: LiveSteps,
}

impl RowAggregator {
    /// Adds `row` to the current job or starts a new one. The outer error comes from `sink`, and the inner one is the
    /// row's parse error.
    pub fn add_row(&mut self, row: &Row, sink: &mut Sink) -> Result<Result<(), ParseError>> {
        if row.is_recorder_step() {
            return Ok(Ok(()));
        }
        let is_same_job = self.current.job.id == row.id || self.matches_truncated_id(row.id);
        let step = if row.is_step() || row.has_usage() { row.read_step().map(Some) } else { Ok(None) };
        let starts_job = !row.is_step() || !is_same_job;
        let mut step = match step
            .and_then(|step| if starts_job { row.read_job(&mut self.next).map(|()| step) } else { Ok(step) })
        {
            Ok(step) => step,
            Err(error) => return Ok(Err(error)),
        };
        if starts_job {
            if is_same_job && self.has_no_job_row {
                std::mem::swap(&mut self.current.steps, &mut self.next.steps);
            } else {
                self.flush_job(sink)?;
            }
            std::mem::swap(&mut self.current, &mut self.next);
            self.has_no_job_row = row.is_step();
        }
        // Make truncated step names unique, or the steps would be removed as duplicates.
        if let Some(step) = step.as_mut().filter(|step| step.name.ends_with('+') || step.name.is_empty()) {
            step.name += &self.current.steps.len().to_string();
        }
        self.current.steps.extend(step);
        if row.has_invalid_timestamp.get() {
            sink.add_warning("some time stamps are not year-month-day, so they were left out; unset SLURM_TIME_FORMAT");
        }
        Ok(Ok(()))
    }

    fn matches_truncated_id(&self, id: &str) -> bool {
        id.strip_suffix('+').is_some_and(|prefix| self.current.job.id.starts_with(prefix))
    }

    /// Marks the current job as incomplete if the unparsable `line` may be one of its steps.
    pub fn record_skipped_line(&mut self, line: &str) {
        self.current.has_missing_steps |= line.contains(&format!("{}.", self.current.job.id));
    }

    pub fn flush_job(&mut self, sink: &mut Sink) -> Result<()> {
        let record = &mut self.current;
        if record.job.id.is_empty() {
            return Ok(());
        }
        if self.has_no_job_row {
            synthesize_job_row(record);
        }
        if record.job.state == State::Running {
            let live_steps =
                self.live_steps.remove(record.job.id.as_str()).or_else(|| self.live_steps.remove(&record.job.raw_id));
            live_steps.into_iter().flatten().for_each(|step| merge_live_step(&mut record.steps, step));
        }
        if record.job.id.ends_with('+') {
            let occurrence_count = self
                .truncated_id_counts
                .entry(record.job.id.as_str().into())
                .and_modify(|occurrence_count| *occurrence_count += 1)
                .or_insert(1);
            record.job.id = format!("{}({occurrence_count})", record.job.id).into();
            sink.add_warning(
                "some job ids are truncated, so they are numbered sequentially; use `sacct -P` to get the full ids",
            );
        }
        record.emit_job(sink)
    }
}

/// Resets the job fields of a `record` that has no job row. They were read from its first step, and most describe only
/// that step.
fn synthesize_job_row(record: &mut Record) {
    let job = &mut record.job;
    let from_sstat = job.state == State::Unknown && job.used.elapsed.is_none();
    let has_batch_step = record.steps.first().is_some_and(|step| step.name == "batch");
    (job.name, job.submitted, record.total_cpu_time) = (Text::default(), None, None);
    record.has_missing_steps |= !from_sstat;
    if from_sstat {
        job.state = State::Running;
    } else if !has_batch_step && job.state != State::Running {
        job.state = State::Unknown;
    }
    job.add_caveat(Caveat::StatusAssumed);
}

fn merge_live_step(steps: &mut Vec<Step>, live_step: Step) {
    match steps.iter_mut().find(|step| step.name == live_step.name) {
        Some(step) if step.state.has_ended() => {}
        Some(step) => {
            let Step { started, elapsed, nodes, cpus, .. } = *step;
            *step = Step { started, elapsed, nodes, cpus, node_list: std::mem::take(&mut step.node_list), ..live_step };
        }
        None => steps.push(live_step),
    }
}
