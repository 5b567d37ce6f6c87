//! Converts `Attributes` to a `Job`, for every PBS and Torque format.

use std::collections::BTreeMap;

use jobsize_core::job::Caveat;
use jobsize_core::usage::Source;
use jobsize_core::{Dialect, Job, Seconds, State, Text};
use rustc_hash::FxHashSet;

use super::attributes::{Attributes, Field};
use super::exit_status::{self, is_array_parent};
use super::values::{infer_server_utc_offset, parse_count, parse_timestamp};
use super::{allocation, pending, submission, usage};
use crate::clock::Clock;
use crate::{Result, Sink};

const DEFAULT_PROJECT: &[u8] = b"_pbs_project_default";

/// The lifecycle stage of the job in a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Unknown,
    Pending,
    Running,
    /// An aborted attempt, after which the job was requeued.
    Requeued,
    Ended,
    /// Ended after a deletion request.
    Deleted,
}

pub(crate) struct JobAssembler<'a, 'b> {
    pub sink: &'a mut Sink<'b>,
    pub(super) clock: Clock,
    pub(super) only_running: bool,
    /// If set, collects the ID of every pushed job.
    pub(super) observed_ids: Option<FxHashSet<Text>>,
    arrays: BTreeMap<Text, JobArray>,
}

/// An array's parent record is emitted as a job only if the input has none of its subjobs.
#[derive(Default)]
struct JobArray {
    parent: Option<Box<Job>>,
    has_subjobs: bool,
}

impl<'a, 'b> JobAssembler<'a, 'b> {
    pub fn new(sink: &'a mut Sink<'b>) -> Self {
        let (clock, arrays) = (Clock::with_local_zone(), BTreeMap::new());
        Self { sink, clock, only_running: false, observed_ids: None, arrays }
    }

    /// Builds and pushes a job from qstat `attributes`. `line_number` is the record's first line, or 0 if unknown.
    pub fn push_qstat_record(&mut self, attributes: &Attributes, line_number: u64) -> Result<()> {
        let id = attributes.get_text(Field::Id).unwrap_or_default();
        let has_status = attributes.contains(Field::ExitStatus);
        let stage = match attributes.get_bytes(Field::State).map(|state| state[0].to_ascii_uppercase()) {
            _ if id.is_empty() => None,
            Some(b'F' | b'C' | b'X') => Some(Stage::Ended),
            Some(b'E') | None if has_status => Some(Stage::Ended),
            Some(b'R' | b'E' | b'B' | b'S' | b'U') => Some(Stage::Running),
            Some(b'Q' | b'H' | b'W' | b'T') => Some(Stage::Pending),
            Some(_) => Some(Stage::Unknown),
            None => (attributes.contains(Field::UsedWalltime) && attributes.contains(Field::Walltime))
                .then_some(Stage::Unknown),
        };
        let Some(stage) = stage else {
            self.sink.report_unreadable(
                line_number,
                format_args!("job {id} has no id or no job_state; the record may be truncated"),
            );
            return Ok(());
        };
        let job = self.build_job(attributes, stage, Source::Accounting);
        self.push_job(job)
    }

    pub(super) fn build_job(&self, attributes: &Attributes, stage: Stage, source: Source) -> Job {
        let get_text = |field| attributes.get_text(field).map(Text::from).unwrap_or_default();
        let offset = infer_server_utc_offset(attributes, &self.clock);
        let get_timestamp = |field| parse_timestamp(attributes.get_bytes(field)?, offset, &self.clock);
        let is_torque = !attributes.has_pbs_attribute
            && (attributes.has_torque_attribute || attributes.get_bytes(Field::State) == Some(b"C"));
        let project = attributes.get_bytes(Field::Project).is_some_and(|project| project != DEFAULT_PROJECT);
        let mut job = Job {
            id: get_text(Field::Id).into(),
            dialect: if is_torque { Dialect::Torque } else { Dialect::Pbs },
            name: get_text(Field::Name),
            user: get_text(Field::User),
            account: get_text(if project && !attributes.contains(Field::Account) {
                Field::Project
            } else {
                Field::Account
            }),
            queue: get_text(Field::Queue),
            submitted: get_timestamp(Field::Created),
            submission: submission::read_submission(attributes),
            ..Job::default()
        };
        job.user.truncate(job.user.find('@').unwrap_or(job.user.len()));
        if stage == Stage::Pending {
            allocation::read_allocation(attributes, &mut job);
            job.state = State::Pending;
            job.waiting = Some(Box::new(pending::read_waiting(attributes, get_timestamp)));
            return job;
        }
        // A subjob that never ran inherits the timestamps of its array.
        let has_inherited_times = job.get_array_index().is_some()
            && !attributes.contains(Field::ExecHost)
            && !attributes.contains(Field::UsedWalltime);
        job.started = get_timestamp(Field::Started).filter(|_| !has_inherited_times);
        let hosts = allocation::read_allocation(attributes, &mut job);
        let is_snapshot = matches!(stage, Stage::Running | Stage::Unknown);
        usage::read_usage(attributes, &hosts, if is_snapshot { Source::Snapshot } else { source }, &mut job);
        if !is_snapshot {
            job.ended = get_timestamp(Field::Ended)
                .or_else(|| get_timestamp(Field::HistoryTimestamp))
                .or_else(|| get_timestamp(Field::Modified));
            if job.used.elapsed.is_none() && !is_array_parent(&job.id) {
                job.used.elapsed = compute_duration(job.started, get_timestamp(Field::Ended));
            }
        }
        if stage != Stage::Requeued && attributes.parse_value(Field::RunCount, parse_count) > Some(1) {
            job.add_caveat(Caveat::EarlierAttemptsMissing);
        }
        set_job_state(attributes, stage, &mut job);
        job
    }

    pub(super) fn push_job(&mut self, mut job: Job) -> Result<()> {
        if let Some(observed_ids) = &mut self.observed_ids {
            observed_ids.insert(job.id.as_str().into());
        }
        if is_array_parent(&job.id) {
            let array = self.arrays.entry(job.get_number().into()).or_default();
            array.parent = (!array.has_subjobs || job.submission.is_some()).then(|| Box::new(job));
            return Ok(());
        }
        if job.get_array_index().is_some() {
            let array = self.arrays.entry(job.get_number().into()).or_default();
            array.has_subjobs = true;
            // Only the parent has the qsub line.
            if let Some(parent_submission) = array.parent.as_ref().and_then(|parent| parent.submission.as_ref()) {
                let submission = job.submission_mut();
                submission.command_line =
                    submission.command_line.take().or_else(|| parent_submission.command_line.clone());
                submission.script_path =
                    submission.script_path.take().or_else(|| parent_submission.script_path.clone());
            }
        }
        self.emit_job(job)
    }

    /// Emits the array parents for which the input had no subjobs.
    pub fn finish(mut self) -> Result<()> {
        let without_subjobs = std::mem::take(&mut self.arrays).into_values().filter(|array| !array.has_subjobs);
        without_subjobs.filter_map(|array| array.parent).try_for_each(|parent| self.emit_job(*parent))
    }

    fn emit_job(&mut self, job: Job) -> Result<()> {
        if self.only_running && job.state != State::Running { Ok(()) } else { self.sink.push_job(job) }
    }
}

fn compute_duration(start: Option<i64>, end: Option<i64>) -> Option<Seconds> {
    (end? - start?).try_into().ok().map(Seconds)
}

fn set_job_state(attributes: &Attributes, stage: Stage, job: &mut Job) {
    match stage {
        Stage::Unknown | Stage::Pending => {}
        Stage::Running => job.state = State::Running,
        Stage::Requeued => job.state = State::Requeued,
        Stage::Ended | Stage::Deleted => exit_status::set_final_state(attributes, stage == Stage::Deleted, job),
    }
}
