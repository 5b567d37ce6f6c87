//! The columns of the table. Their names are a public interface: add columns, but never rename one.

mod cell;

use cell::Field;
pub use cell::{Cell, ColumnType};
use serde::ser::SerializeMap;

use crate::summary::SeriesSummary;
use crate::usage::{Measurement, Memory, MemoryMetric, Source};
use crate::{Bytes, Job};

pub struct Column {
    pub name: &'static str,
    pub kind: ColumnType,
    pub get: fn(&Job) -> Cell<'_>,
    /// The path of the value in a job of the JSON export. Empty if the export omits it.
    pub json_path: &'static [&'static str],
    /// Returns `None` if the cell is invalid for this column. Never called with a null cell.
    pub set: fn(&mut Job, &Cell) -> Option<()>,
}

macro_rules! column {
    ($name:literal, $kind:ident, [$($path:literal),*], |$job:ident| $get:expr, |$target:ident, $cell:ident| $place:expr => $value:expr) => {
        Column {
            name: $name,
            kind: ColumnType::$kind,
            json_path: &[$($path),*],
            get: |$job| $get,
            set: |$target, $cell| {
                $place = $value;
                Some(())
            },
        }
    };
    // A field of the job.
    ($name:literal, $kind:ident, [$($path:literal),*], $($field:ident).+) => {
        column!($name, $kind, [$($path),*], |job| job.$($field).+.to_cell(), |job, cell| job.$($field).+ => Field::from_cell(cell)?)
    };
    // A field of a measurement, which the earlier value column has already initialized.
    ($name:literal, $kind:ident, [$($path:literal),*], $reading:ident ? $($field:ident).+) => {
        column!(
            $name, $kind, [$($path),*],
            |job| job.used.$reading.as_ref().map_or(Cell::Null, |reading| reading.$($field).+.to_cell()),
            |job, cell| job.used.$reading.as_mut()?.$($field).+ => Field::from_cell(cell)?
        )
    };
}

macro_rules! time {
    ($name:literal, $field:ident) => {
        column!($name, Time, [$name], |job| Cell::from_unix_time(job.$field), |job, cell| job.$field => Some(cell.as_time()?))
    };
}

macro_rules! submission {
    ($name:literal, $kind:ident, $field:ident) => {
        column!(
            $name, $kind, [$name],
            |job| job.submission.as_ref().map_or(Cell::Null, |submission| submission.$field.to_cell()),
            |job, cell| job.submission_mut().$field => Field::from_cell(cell)?
        )
    };
}

/// Defines a column computed from other columns. It is exported for queries and ignored on import.
const fn define_derived_column(name: &'static str, kind: ColumnType, get: fn(&Job) -> Cell<'_>) -> Column {
    Column { name, kind, get, json_path: &[], set: |_, _| Some(()) }
}

pub static COLUMNS: &[Column] = &[
    column!("id", Text, ["id"], |job| Cell::Text(job.id.as_str().into()), |job, cell| job.id => cell.as_text().into()),
    column!("name", Text, ["name"], name),
    column!("user", Text, ["user"], user),
    column!("account", Text, ["account"], account),
    column!("queue", Text, ["queue"], queue),
    column!("cluster", Text, ["cluster"], cluster),
    column!("state", Text, ["state"], state),
    column!("exit_code", Integer, ["exit_code"], exit_code),
    column!("signal", Integer, ["signal"], signal),
    time!("submitted", submitted),
    time!("started", started),
    time!("ended", ended),
    column!("nodes", Integer, ["requested", "nodes"], requested.nodes),
    column!("cpus", Integer, ["requested", "cpus"], requested.cpus),
    column!("gpus", Integer, ["requested", "gpus"], requested.gpus),
    column!("mem_bytes", Integer, ["requested", "mem_bytes"], requested.mem_bytes),
    column!("limit_seconds", Integer, ["requested", "seconds"], requested.seconds),
    column!("used_seconds", Integer, ["used", "seconds"], used.elapsed),
    column!(
        "used_cpu_seconds", Real, ["used", "cpu_seconds"],
        |job| job.used.cpu.map_or(Cell::Null, |cpu| Cell::Real(cpu.value.as_seconds())),
        |job, cell| job.used.cpu => Some(Measurement::new_exact(cell.as_real()?.into(), Source::Accounting))
    ),
    column!("cpu_bound", Text, ["used", "cpu_bound"], cpu?bound),
    column!("cpu_source", Text, ["used", "cpu_source"], cpu?source),
    column!(
        "used_mem_bytes", Integer, ["used", "mem_bytes"],
        |job| Cell::from_integer(job.used.get_peak_memory().map(|bytes| bytes.0)),
        |job, cell| job.used.memory => Some(Memory::from_total(Measurement::new_exact(Bytes::from_cell(cell)?, Source::Accounting), MemoryMetric::Unknown))
    ),
    column!("mem_bound", Text, ["used", "mem_bound"], memory?peak.bound),
    column!("mem_source", Text, ["used", "mem_source"], memory?peak.source),
    column!("mem_basis", Text, ["used", "mem_basis"], memory?metric),
    column!("mem_fullest_node_bytes", Integer, ["used", "mem_fullest_node_bytes"], memory?max_per_node),
    column!("mem_largest_task_bytes", Integer, ["used", "mem_largest_task_bytes"], memory?max_per_task),
    column!("mem_ceiling_bytes", Integer, ["used", "mem_ceiling_bytes"], memory?upper_bound),
    define_derived_column("gpu_busy", ColumnType::Real, |job| {
        job.used.compute_gpu_utilization().map_or(Cell::Null, Cell::Real)
    }),
    define_derived_column("gpu_mem_bytes", ColumnType::Integer, |job| {
        Cell::from_integer(job.used.gpus.iter().filter_map(|gpu| gpu.mem_bytes).max().map(|bytes| bytes.0))
    }),
    column!("gpu_type", Text, ["gpu_type"], gpu_type),
    column!("asked_cpus", Integer, ["asked_cpus"], specified_cpus),
    column!("tasks", Integer, ["tasks"], tasks),
    column!("billing", Integer, ["billing"], billing),
    column!("node_list", Text, ["node_list"], node_list),
    column!("dialect", Text, ["dialect"], dialect),
    column!("raw_id", Text, ["raw_id"], raw_id),
    submission!("work_dir", Text, work_dir),
    submission!("command_line", Text, command_line),
    submission!("script_path", Text, script_path),
    submission!("stdout_path", Text, stdout_path),
    submission!("stderr_path", Text, stderr_path),
    submission!("input_bytes", Integer, input_bytes),
    // Prefixed text, because spreadsheets and JavaScript would round a 64-bit integer.
    column!(
        "work_digest", Text, ["work_digest"],
        |job| job.submission.as_ref().and_then(|submission| submission.work_digest).map_or(Cell::Null, |digest| Cell::Text(format!("w{digest:016x}").into())),
        |job, cell| job.submission_mut().work_digest => Some(u64::from_str_radix(cell.as_text().strip_prefix('w')?, 16).ok()?)
    ),
    column!(
        "caveats", Text, ["caveats"],
        |job| Cell::from_json_value(Some(&job.caveats).filter(|caveats| !caveats.is_empty())),
        |job, cell| job.caveats => cell.as_json()?
    ),
    column!(
        "gpu_use", Text, ["used", "gpus"],
        |job| Cell::from_json_value(Some(&job.used.gpus).filter(|gpus| !gpus.is_empty())),
        |job, cell| job.used.gpus => cell.as_json()?
    ),
    column!("series", Text, ["series"], |job| Cell::from_json_value(job.series.as_ref()), |job, cell| job.series => cell.as_json()?),
    // It replaces the series in formats that omit that.
    column!(
        "summary", Text, ["summary"],
        |job| Cell::from_json_value(SeriesSummary::from_series_or_stored(job).as_ref()),
        |job, cell| job.summary => if job.series.is_some() { None } else { cell.as_json()? }
    ),
    column!(
        "work", Text, ["work"],
        |job| Cell::from_json_value(job.submission.as_ref().and_then(|submission| submission.work.as_ref())),
        |job, cell| job.submission_mut().work => cell.as_json()?
    ),
    column!(
        "commands", Text, ["commands"],
        |job| Cell::from_json_value(Some(&job.used.commands).filter(|commands| !commands.is_empty())),
        |job, cell| job.used.commands => cell.as_json()?
    ),
    column!("request_spec", Text, ["request_spec"], request_spec),
];

impl Column {
    /// Returns `false` for `series`, which exceeds the cell size limit of spreadsheets.
    pub fn is_included_in_csv(&self) -> bool {
        self.name != "series"
    }

    /// Whether `report` prints the column. It omits paths, command lines and the series.
    pub fn fits_report(&self) -> bool {
        !matches!(self.name, "work_dir" | "command_line" | "script_path" | "stdout_path" | "stderr_path" | "series")
    }
}

/// Adds to `map` the non-null cells of `job` that have no typed JSON field, for the columns that pass `filter`.
pub fn serialize_extra_columns<M: SerializeMap>(
    map: &mut M,
    job: &Job,
    filter: impl Fn(&Column) -> bool,
) -> Result<(), M::Error> {
    let columns = COLUMNS.iter().skip_while(|column| column.name != "raw_id");
    let is_extra = |column: &Column| column.json_path == [column.name] && !matches!(column.name, "caveats" | "series");
    for column in columns.filter(|column| is_extra(column) && filter(column)) {
        match (column.get)(job) {
            Cell::Null => {}
            Cell::Integer(value) => map.serialize_entry(column.name, &value)?,
            _ if column.name == "commands" => map.serialize_entry(column.name, &job.used.commands)?,
            cell => map.serialize_entry(column.name, &cell.as_text())?,
        }
    }
    Ok(())
}
