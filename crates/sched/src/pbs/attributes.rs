//! The attributes of one job as text, independent of the input format. Unused attributes are discarded while parsing.

use std::ops::Range;

use bstr::ByteSlice;
use jobsize_core::site::is_gpu_type_resource;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Field {
    // qstat prints these before the job's variables.
    Id,
    Name,
    User,
    State,
    Substate,
    Queue,
    Created,
    Modified,
    ExecHost,
    ExecVnode,
    OutputPath,
    ErrorPath,
    Account,
    Select,
    Placement,
    Nodes,
    NodeCount,
    Cpus,
    Procs,
    Ranks,
    Gpus,
    GpuType,
    Memory,
    MemoryPerProcess,
    Walltime,
    CpuTimeLimit,
    UsedWalltime,
    UsedCpuTime,
    UsedMemory,
    UsedVirtualMemory,
    /// Summed over the job's GPUs.
    UsedGpuPercent,
    /// Sites do not document whether this value is summed over GPUs.
    UsedGpuPercentAverage,
    UsedGpuMemory,
    /// These two list every GPU, as in `g01:(gpu0:84%+gpu1:0%)`.
    UsedPercentByGpu,
    UsedMemoryByGpu,
    Started,
    Ended,
    HoldTypes,
    Dependencies,
    ExecutionTime,
    // qstat prints these after the job's variables.
    ExitStatus,
    Comment,
    EstimatedStart,
    Project,
    RunCount,
    Arguments,
    WorkDir,
    HistoryTimestamp,
    TaskCount,
    CpusPerTask,
    MemoryPerTask,
}

const FIELD_COUNT: usize = Field::MemoryPerTask as usize + 1;

#[derive(Debug)]
pub(crate) struct Attributes {
    buffer: Vec<u8>,
    value_ranges: [Range<u32>; FIELD_COUNT],
    /// The record has an attribute that only PBS writes.
    pub has_pbs_attribute: bool,
    /// The record has an attribute that only Torque writes.
    pub has_torque_attribute: bool,
}

impl Attributes {
    pub fn new() -> Self {
        Self {
            buffer: Vec::new(),
            value_ranges: [const { 0..0 }; FIELD_COUNT],
            has_pbs_attribute: false,
            has_torque_attribute: false,
        }
    }

    pub fn clear(&mut self) {
        self.buffer.clear();
        self.value_ranges.fill(0..0);
        (self.has_pbs_attribute, self.has_torque_attribute) = (false, false);
    }

    /// Returns the field for a `key` such as `Resource_List.mem`, and records the dialect that `key` implies.
    pub fn resolve_field(&mut self, key: &[u8]) -> Option<Field> {
        if let Some(name) = key.strip_prefix(b"Resource_List.") {
            self.resolve_limit_field(name)
        } else if let Some(name) = key.strip_prefix(b"resources_used.") {
            self.resolve_usage_field(name)
        } else {
            self.resolve_job_field(key)
        }
    }

    /// Returns the field for `name` in `group`, like [`Self::resolve_field`], for formats that nest resources.
    pub fn resolve_nested_field(&mut self, group: Group, name: &[u8]) -> Option<Field> {
        match group {
            Group::Job => self.resolve_field(name),
            Group::Limits => self.resolve_limit_field(name),
            Group::Usage => self.resolve_usage_field(name),
            Group::Tasks => resolve_task_field(name),
            Group::Estimates => (name == b"start_time").then_some(Field::EstimatedStart),
        }
    }

    fn resolve_job_field(&mut self, key: &[u8]) -> Option<Field> {
        match key {
            b"Job_Id" => Some(Field::Id),
            b"Job_Name" | b"jobname" => Some(Field::Name),
            b"Job_Owner" | b"user" => Some(Field::User),
            b"job_state" => Some(Field::State),
            b"substate" => Some(Field::Substate),
            b"queue" => Some(Field::Queue),
            b"ctime" => Some(Field::Created),
            b"mtime" => Some(Field::Modified),
            b"exec_host" => Some(Field::ExecHost),
            b"Output_Path" => Some(Field::OutputPath),
            b"Error_Path" => Some(Field::ErrorPath),
            b"Account_Name" | b"account" => Some(Field::Account),
            b"start" => Some(Field::Started),
            b"end" => Some(Field::Ended),
            b"Exit_status" => Some(Field::ExitStatus),
            b"comment" => Some(Field::Comment),
            b"Hold_Types" => Some(Field::HoldTypes),
            b"depend" => Some(Field::Dependencies),
            b"Execution_Time" => Some(Field::ExecutionTime),
            b"estimated.start_time" => Some(Field::EstimatedStart),
            b"exec_vnode" => self.mark_pbs(Field::ExecVnode),
            b"stime" => self.mark_pbs(Field::Started),
            b"obittime" => self.mark_pbs(Field::Ended),
            b"project" => self.mark_pbs(Field::Project),
            b"run_count" => self.mark_pbs(Field::RunCount),
            b"Submit_arguments" => self.mark_pbs(Field::Arguments),
            b"history_timestamp" => self.mark_pbs(Field::HistoryTimestamp),
            b"start_time" => self.mark_torque(Some(Field::Started)),
            b"comp_time" => self.mark_torque(Some(Field::Ended)),
            b"exit_status" => self.mark_torque(Some(Field::ExitStatus)),
            b"start_count" => self.mark_torque(Some(Field::RunCount)),
            b"submit_args" => self.mark_torque(Some(Field::Arguments)),
            b"init_work_dir" => self.mark_torque(Some(Field::WorkDir)),
            b"owner" | b"total_execution_slots" | b"job_radix" => self.mark_torque(None),
            _ => resolve_task_field(key.strip_prefix(b"req_information.")?),
        }
    }

    fn resolve_limit_field(&mut self, name: &[u8]) -> Option<Field> {
        match name {
            b"select" => self.mark_pbs(Field::Select),
            b"place" => self.mark_pbs(Field::Placement),
            b"nodes" => self.mark_torque(Some(Field::Nodes)),
            b"procs" => self.mark_torque(Some(Field::Procs)),
            b"neednodes" => self.mark_torque(None),
            b"nodect" => Some(Field::NodeCount),
            b"ncpus" => Some(Field::Cpus),
            b"mpiprocs" => Some(Field::Ranks),
            b"ngpus" | b"gpus" | b"gpu" => Some(Field::Gpus),
            b"mem" => Some(Field::Memory),
            b"pmem" => Some(Field::MemoryPerProcess),
            b"walltime" => Some(Field::Walltime),
            b"cput" => Some(Field::CpuTimeLimit),
            _ => is_gpu_type_resource(name).then_some(Field::GpuType),
        }
    }

    fn resolve_usage_field(&mut self, name: &[u8]) -> Option<Field> {
        match name {
            b"walltime" => Some(Field::UsedWalltime),
            b"cput" => Some(Field::UsedCpuTime),
            b"mem" => Some(Field::UsedMemory),
            b"vmem" => Some(Field::UsedVirtualMemory),
            b"gpu_util" | b"gpupercent" => Some(Field::UsedGpuPercent),
            b"gpu_percent_avg" => Some(Field::UsedGpuPercentAverage),
            b"gpu_mem" => Some(Field::UsedGpuMemory),
            b"GPU_smUtilization_average_per_node_gpu" => Some(Field::UsedPercentByGpu),
            b"GPU_maxGpuMemoryUsed_per_node_gpu" => Some(Field::UsedMemoryByGpu),
            b"energy_used" => self.mark_torque(None),
            b"cpupercent" => {
                self.has_pbs_attribute = true;
                None
            }
            _ => None,
        }
    }

    fn mark_pbs(&mut self, field: Field) -> Option<Field> {
        self.has_pbs_attribute = true;
        Some(field)
    }

    fn mark_torque(&mut self, field: Option<Field>) -> Option<Field> {
        self.has_torque_attribute = true;
        field
    }

    /// Replaces the field's value.
    pub fn set(&mut self, field: Field, value: &[u8]) {
        let start = self.buffer.len() as u32;
        self.buffer.extend_from_slice(value.trim_ascii());
        self.value_ranges[field as usize] = start..self.buffer.len() as u32;
    }

    /// Sets the working directory from `PBS_O_WORKDIR` in `variables` (a `Variable_List`), ignoring all other
    /// variables.
    pub fn set_work_dir_from(&mut self, variables: &[u8]) {
        const WORK_DIR_KEY: &[u8] = b"PBS_O_WORKDIR=";
        let starts_entry =
            |&offset: &usize| offset == 0 || variables[offset - 1] == b',' && !variables[..offset].ends_with(b"\\,");
        let Some(offset) = variables.find_iter(WORK_DIR_KEY).find(starts_entry) else { return };
        let mut directory = Vec::new();
        let mut bytes = variables[offset + WORK_DIR_KEY.len()..].iter().copied();
        while let Some(byte) = bytes.next().filter(|&byte| byte != b',') {
            directory.extend(if byte == b'\\' { bytes.next() } else { Some(byte) });
        }
        self.set(Field::WorkDir, &directory);
    }

    /// Returns the value of `field`, or `None` if it is empty.
    pub fn get_bytes(&self, field: Field) -> Option<&[u8]> {
        let Range { start, end } = self.value_ranges[field as usize];
        self.buffer.get(start as usize..end as usize).filter(|value| !value.is_empty())
    }

    pub fn contains(&self, field: Field) -> bool {
        !self.value_ranges[field as usize].is_empty()
    }

    pub fn get_text(&self, field: Field) -> Option<std::borrow::Cow<'_, str>> {
        self.get_bytes(field).map(|value| value.to_str_lossy())
    }

    pub fn parse_value<T>(&self, field: Field, parse: impl FnOnce(&[u8]) -> Option<T>) -> Option<T> {
        parse(self.get_bytes(field)?)
    }
}

/// The JSON object or XML element that contains an attribute.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Group {
    Job,
    Limits,
    Usage,
    Tasks,
    Estimates,
}

impl Group {
    pub fn from_name(name: &[u8]) -> Option<Self> {
        match name {
            b"Resource_List" => Some(Self::Limits),
            b"resources_used" => Some(Self::Usage),
            b"req_information" => Some(Self::Tasks),
            b"estimated" => Some(Self::Estimates),
            _ => None,
        }
    }
}

impl Field {
    pub fn follows_variables(self) -> bool {
        self as usize >= Self::ExitStatus as usize
    }
}

/// Returns the field for `name` in the first request of Torque's `-L` syntax.
fn resolve_task_field(name: &[u8]) -> Option<Field> {
    match name {
        b"task_count.0" => Some(Field::TaskCount),
        b"lprocs.0" => Some(Field::CpusPerTask),
        b"memory.0" => Some(Field::MemoryPerTask),
        _ => None,
    }
}
