//! The layout of a summary that a site appends to a job's log, or mails.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use super::{Pattern, quantity};
use crate::{Bytes, Dialect, Text};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SummaryFormat {
    pub name: Text,
    pub dialect: Dialect,
    /// Text that the summary's first line contains, in lower case.
    pub start: Text,
    /// What that whole line must match, where `start` is not enough. Its groups are read as those of `patterns`.
    pub start_pattern: Option<Pattern>,
    /// The file must contain one of these, if any are given.
    #[serde(default)]
    pub markers: Vec<Text>,
    /// The field of each `label: value` pair.
    #[serde(default)]
    pub labels: BTreeMap<Text, SummaryField>,
    /// Expressions for whole lines, with each run of blanks as one. A group is named after its field.
    #[serde(default)]
    pub patterns: Vec<Pattern>,
    /// The unit of a field whose value is a bare number.
    #[serde(default)]
    pub units: BTreeMap<SummaryField, Text>,
    /// How much rounding may have taken off the peak memory.
    #[serde(default, with = "quantity")]
    pub memory_rounding: Option<Bytes>,
    /// Whether the peak memory is that of one step, as seff's is.
    #[serde(default)]
    pub memory_of_one_step: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SummaryField {
    Id,
    ArrayId,
    Cluster,
    Name,
    User,
    Account,
    Queue,
    State,
    ExitCode,
    Submitted,
    Started,
    Nodes,
    Cpus,
    CpusPerNode,
    Tasks,
    Gpus,
    GpuType,
    TimeLimit,
    MemoryLimit,
    Elapsed,
    CpuTime,
    Memory,
    /// These two are sums over the job's GPUs.
    GpuPercent,
    GpuMemory,
    /// The next five occur once for each node, step or GPU.
    NodeCpuTime,
    NodeMemory,
    StepMemory,
    DevicePercent,
    DeviceMemory,
    /// PBS's own `name=value` lists.
    ResourcesRequested,
    ResourcesUsed,
}

impl SummaryField {
    pub fn from_name(name: &str) -> Option<Self> {
        Self::deserialize(serde::de::value::StrDeserializer::<serde::de::value::Error>::new(name)).ok()
    }
}

/// Returns the built-in formats. The first whose start and markers match is used.
pub fn get_summary_formats() -> &'static [SummaryFormat] {
    #[derive(Deserialize)]
    struct Table {
        summaries: Vec<SummaryFormat>,
    }
    static TABLE: LazyLock<Table> =
        LazyLock::new(|| toml::from_str(include_str!("summaries.toml")).expect("summaries.toml must parse as formats"));
    &TABLE.summaries
}
