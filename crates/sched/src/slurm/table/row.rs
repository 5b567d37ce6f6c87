//! One row of a table as typed values.

use std::cell::Cell;
use std::fmt;

use jobsize_core::job::Caveat;
use jobsize_core::job::RECORDER_STEP;
use jobsize_core::{Job, Resources, Seconds, State, Text};

use super::Table;
use super::field::Field;
use super::layout::{Cells, Layout};
use crate::clock::Clock;
use crate::slurm::record::name_snakemake_job;
use crate::slurm::values::{self, RequestedMemory, Tres};
use crate::slurm::{Record, Step};

/// The reason that a line is not a valid row.
#[derive(Debug)]
pub enum ParseError {
    ColumnMismatch,
    InvalidValue(Field, Text),
}

impl fmt::Display for ParseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ColumnMismatch => f.write_str("the row does not match the table's columns, and may be truncated"),
            Self::InvalidValue(field, text) => write!(f, "{} cannot be \"{text}\"", field.as_str()),
        }
    }
}

type ParseResult<T> = Result<T, ParseError>;

pub struct Row<'a> {
    table: &'a Table,
    cells: &'a Cells,
    clock: &'a Clock,
    /// The job's id, on a step's row too.
    pub id: &'a str,
    step_name: Option<&'a str>,
    pub has_invalid_timestamp: Cell<bool>,
}

pub fn parse_row<'a>(table: &'a Table, line: &[u8], cells: &'a mut Cells, clock: &'a Clock) -> ParseResult<Row<'a>> {
    if !table.layout.split_into_fields(line, &table.fields, cells) {
        return Err(ParseError::ColumnMismatch);
    }
    let mut row = Row { table, cells, clock, id: "", step_name: None, has_invalid_timestamp: Cell::new(false) };
    let field = if table.has_column(Field::Id) { Field::Id } else { Field::RawId };
    (row.id, row.step_name) = values::parse_job_id(row.get_text(field)).ok_or_else(|| row.build_parse_error(field))?;
    if row.id.ends_with('+') {
        row.step_name = row.infer_step_of_truncated_id();
    }
    if table.has_column(Field::State) && row.get_text(Field::State).is_empty() {
        return Err(row.build_parse_error(Field::State));
    }
    Ok(row)
}

impl<'a> Row<'a> {
    fn get_text(&self, field: Field) -> &'a str {
        let span = self.cells.spans.get(self.table.column_indices[field as usize]);
        span.map_or("", |span| self.cells.text[span.clone()].trim_ascii())
    }

    fn build_parse_error(&self, field: Field) -> ParseError {
        ParseError::InvalidValue(field, self.get_text(field).chars().take(40).collect())
    }

    /// Parses `field` with `parser`. Returns `None` if the column is missing, empty or truncated.
    fn parse_value<T>(&self, field: Field, parser: impl FnOnce(&str) -> Option<T>) -> ParseResult<Option<T>> {
        match self.get_text(field) {
            "" => Ok(None),
            text if let Some(value) = parser(text) => Ok(Some(value)),
            text if values::is_absent(text) || text.ends_with('+') => Ok(None),
            _ => Err(self.build_parse_error(field)),
        }
    }

    /// Parses the timestamp in `field`. A missing year or an ambiguous day and month order yields `None` instead of
    /// failing the row.
    fn parse_timestamp(&self, field: Field) -> Option<i64> {
        self.parse_value(field, |text| self.clock.parse(text))
            .inspect_err(|_| self.has_invalid_timestamp.set(true))
            .ok()?
    }

    fn parse_elapsed(&self) -> ParseResult<Option<Seconds>> {
        let parse_raw = || self.parse_value(Field::ElapsedRaw, |text| text.parse().ok().map(Seconds));
        self.parse_value(Field::Elapsed, values::parse_duration)?.map_or_else(parse_raw, |elapsed| Ok(Some(elapsed)))
    }

    fn parse_cpu_time(&self) -> ParseResult<Option<jobsize_core::CpuTime>> {
        let parse_time = |field| self.parse_value(field, values::parse_cpu_time);
        match parse_time(Field::TotalCpu)? {
            None => {
                Ok(parse_time(Field::UserCpu)?.zip(parse_time(Field::SystemCpu)?).map(|(user, system)| user + system))
            }
            total => Ok(total),
        }
    }

    fn get_node_list(&self) -> Text {
        Some(self.get_text(Field::NodeList))
            .filter(|list| !values::is_absent(list) && !list.ends_with('+'))
            .unwrap_or_default()
            .into()
    }

    /// Infers the step name for a truncated ID such as `16342389_14+`. Only a job's row has a partition, a user or a
    /// time limit.
    fn infer_step_of_truncated_id(&self) -> Option<&'a str> {
        let name = Some(self.get_text(Field::Name)).filter(|name| matches!(*name, "batch" | "extern"));
        let is_blank = |field| self.table.has_column(field) && self.get_text(field).is_empty();
        name.or([Field::Partition, Field::User, Field::Limit].into_iter().any(is_blank).then_some("+"))
    }

    pub fn is_recorder_step(&self) -> bool {
        self.is_step() && matches!(self.get_text(Field::Name), RECORDER_STEP | "jobsize-r+")
    }

    pub fn is_step(&self) -> bool {
        self.step_name.is_some()
    }

    /// Returns whether the row has usage columns. Up to Slurm 21.08, a single-step job could be printed as one row.
    pub fn has_usage(&self) -> bool {
        !self.get_text(Field::MaxRss).is_empty() || !self.get_text(Field::UsageTotal).is_empty()
    }

    /// Sets every field of `record` except its steps.
    pub fn read_job(&self, record: &mut Record) -> ParseResult<()> {
        let get_text = |field| Text::from(self.get_text(field));
        let parse_count = |field| self.parse_value(field, values::parse_count);
        let exit = self.parse_value(Field::Exit, values::parse_exit_code)?;
        let raw_limit = parse_count(Field::LimitRaw)?.map(|minutes| Seconds::MINUTE * minutes);
        let raw_id =
            self.get_text(Field::RawId).split('.').next().filter(|raw| *raw != self.id && !self.id.contains('['));
        let (allocated, requested) = (
            self.parse_value(Field::AllocatedTres, Tres::parse)?,
            self.parse_value(Field::RequestedTres, Tres::parse)?,
        );
        let (requested_memory, cpu) =
            (self.parse_value(Field::RequestedMemory, RequestedMemory::parse)?, self.parse_cpu_time()?);
        let mut job = Job {
            id: self.id.into(),
            raw_id: raw_id.unwrap_or_default().into(),
            cluster: get_text(Field::Cluster),
            name: get_text(Field::Name),
            user: get_text(Field::User),
            account: get_text(Field::Account),
            queue: get_text(Field::Partition),
            submitted: self.parse_timestamp(Field::Submit),
            started: self.parse_timestamp(Field::Start),
            ended: self.parse_timestamp(Field::End),
            state: self.parse_value(Field::State, values::parse_state)?.unwrap_or_default(),
            exit_code: exit.map(|exit| exit.0),
            signal: exit.map(|exit| exit.1).filter(|&signal| signal > 0),
            requested: Resources {
                nodes: parse_count(Field::Nodes)?.or(parse_count(Field::RequestedNodes)?),
                cpus: parse_count(Field::Cpus)?,
                seconds: self.parse_value(Field::Limit, values::parse_duration)?.or(raw_limit),
                ..Resources::default()
            },
            specified_cpus: parse_count(Field::RequestedCpus)?,
            node_list: self.get_node_list(),
            ..Job::default()
        };
        job.used.elapsed = self.parse_elapsed()?;
        if parse_count(Field::Restarts)? > Some(0) {
            job.add_caveat(Caveat::EarlierAttemptsMissing);
        }
        self.read_submission(&mut job);
        name_snakemake_job(&mut job, self.get_text(Field::Comment));
        (record.job, record.allocated, record.requested) =
            (job, allocated.unwrap_or_default(), requested.unwrap_or_default());
        (record.requested_memory, record.total_cpu_time, record.has_missing_steps) = (requested_memory, cpu, false);
        self.get_text(Field::AdminComment).clone_into(&mut record.admin_comment);
        Ok(())
    }

    fn read_submission(&self, job: &mut Job) {
        let is_truncated = |text: &str| matches!(self.table.layout, Layout::Fixed(_)) && text.ends_with('+');
        let get_complete_text = |field| {
            Some(self.get_text(field)).filter(|text| !text.is_empty() && !is_truncated(text)).map(str::to_owned)
        };
        let submission_fields =
            [Field::WorkDir, Field::SubmitLine, Field::Stdout, Field::Stderr].map(get_complete_text);
        if submission_fields.iter().any(Option::is_some) {
            let submission = job.submission_mut();
            [submission.work_dir, submission.command_line, submission.stdout_path, submission.stderr_path] =
                submission_fields;
        }
    }

    pub fn read_step(&self) -> ParseResult<Step> {
        let parse_count = |field| self.parse_value(field, values::parse_count);
        let (name, exit) = (self.step_name.unwrap_or("0"), self.parse_value(Field::Exit, values::parse_exit_code)?);
        let mut step = Step {
            name: if name.ends_with('+') && matches!(self.get_text(Field::Name), "batch" | "extern") {
                self.get_text(Field::Name)
            } else {
                name
            }
            .into(),
            state: self.parse_value(Field::State, values::parse_state)?.unwrap_or_default(),
            exit_code: exit.map(|exit| exit.0),
            signal: exit.map(|exit| exit.1).filter(|&signal| signal > 0),
            nodes: parse_count(Field::Nodes)?,
            node_list: self.get_node_list(),
            tasks: parse_count(Field::Tasks)?,
            cpus: parse_count(Field::Cpus)?,
            max_task_memory: self.parse_value(Field::MaxRss, values::parse_used_size)?,
            mean_task_memory: self.parse_value(Field::MeanRss, values::parse_used_size)?,
            ..Step::default()
        };
        step.merge_cpu_time(self.parse_cpu_time()?);
        if step.is_srun_step() {
            (step.started, step.ended, step.elapsed) =
                (self.parse_timestamp(Field::Start), self.parse_timestamp(Field::End), self.parse_elapsed()?);
        }
        if step.state != State::Completed {
            step.memory_limit =
                self.parse_value(Field::AllocatedTres, Tres::parse)?.and_then(|allocated| allocated.memory);
        }
        self.read_usage(&mut step);
        Ok(step)
    }

    fn read_usage(&self, step: &mut Step) {
        let has_totals = !self.get_text(Field::UsageTotal).is_empty();
        for field in [Field::UsageTotal, Field::UsageMax, Field::UsageMean] {
            let task_count = if field == Field::UsageTotal { 1 } else { step.tasks.unwrap_or(1) };
            for (key, value) in values::parse_pairs(self.get_text(field)) {
                match (key, field) {
                    ("mem", Field::UsageTotal) => step.total_task_memory = values::parse_used_size(value),
                    ("mem", Field::UsageMax) => {
                        step.max_task_memory = step.max_task_memory.or(values::parse_used_size(value))
                    }
                    ("mem", _) => step.mean_task_memory = step.mean_task_memory.or(values::parse_used_size(value)),
                    ("cpu", Field::UsageTotal) => step.merge_cpu_time(values::parse_cpu_time(value)),
                    // For a running step the total is only the last poll, so the largest task's peak is a floor.
                    ("gres/gpuutil", Field::UsageMax) if has_totals => {
                        step.gpu_utilization_percent =
                            step.gpu_utilization_percent.max(values::parse_count(value).map(u64::from))
                    }
                    ("gres/gpumem", Field::UsageMax) if has_totals => {
                        step.gpu_memory = step.gpu_memory.max(values::parse_used_size(value))
                    }
                    _ if has_totals && field != Field::UsageTotal => {}
                    ("gres/gpuutil", _) => {
                        step.gpu_utilization_percent =
                            values::parse_count(value).map(|utilization| u64::from(utilization) * u64::from(task_count))
                    }
                    ("gres/gpumem", _) => {
                        step.gpu_memory = values::parse_used_size(value).map(|bytes| bytes * task_count)
                    }
                    _ => {}
                }
            }
        }
    }
}
