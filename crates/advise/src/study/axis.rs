//! The parameter that a study varies, and its values.

use std::fmt;

use jobsize_core::text::format_count;
use serde::{Deserialize, Serialize, Serializer};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Axis {
    /// CPUs per task.
    Cpus,
    Tasks,
    Nodes,
    Gpus,
    NodeType,
    Size,
    /// Ranks per node and threads per rank, such as `4x8`.
    Split,
}

#[derive(Clone, Debug, PartialEq, PartialOrd, Deserialize)]
#[serde(untagged)]
pub enum AxisValue {
    Number(f64),
    Name(String),
}

impl Axis {
    pub fn get_name(self) -> &'static str {
        match self {
            Self::Cpus => "CPUs",
            Self::Tasks => "tasks",
            Self::Nodes => "nodes",
            Self::Gpus => "GPUs",
            Self::NodeType => "node type",
            Self::Size => "size",
            Self::Split => "ranks x threads",
        }
    }

    /// Parses a column `heading` that has been normalized to lowercase letters.
    pub fn from_heading(heading: &str) -> Option<Self> {
        let unprefixed = ["numberof", "num", "n"].iter().filter_map(|prefix| heading.strip_prefix(prefix));
        [heading].into_iter().chain(unprefixed).find_map(|heading| {
            Some(match heading.trim_end_matches("count").trim_end_matches('s') {
                "cpu" | "core" | "cpucore" | "thread" | "cpuspertask" => Self::Cpus,
                "task" | "rank" | "mpirank" | "proc" | "processe" | "np" => Self::Tasks,
                "node" => Self::Nodes,
                "gpu" => Self::Gpus,
                "nodetype" | "type" | "constraint" | "gputype" | "cputype" | "partition" => Self::NodeType,
                "size" | "n" | "input" | "inputsize" | "problemsize" | "inputbyte" | "row" | "sample" => Self::Size,
                "split" | "ranksxthread" | "layout" => Self::Split,
                _ => return None,
            })
        })
    }

    /// Returns whether a larger value allocates more resources for the same workload.
    pub fn is_count(self) -> bool {
        matches!(self, Self::Cpus | Self::Tasks | Self::Nodes | Self::Gpus)
    }

    pub fn is_numeric(self) -> bool {
        self.is_count() || self == Self::Size
    }

    /// Formats `value` as, for example, "4 CPUs", "size 1000" or "48core".
    pub fn format_value(self, value: &AxisValue) -> String {
        match value {
            AxisValue::Number(count) if self.is_count() => {
                format_count(*count as u64, self.get_name().trim_end_matches('s'))
            }
            AxisValue::Number(_) => format!("size {value}"),
            AxisValue::Name(name) => name.clone(),
        }
    }
}

impl AxisValue {
    pub fn as_number(&self) -> Option<f64> {
        if let Self::Number(number) = self { Some(*number) } else { None }
    }

    /// Parses a name such as `4x8` into the rank and thread counts.
    pub fn parse_split(&self) -> Option<(u32, u32)> {
        let Self::Name(name) = self else { return None };
        let (ranks, threads) = name.split_once(['x', 'X', '×'])?;
        Some((ranks.trim().parse().ok()?, threads.trim().parse().ok()?))
            .filter(|&(ranks, threads)| ranks > 0 && threads > 0)
    }
}

impl fmt::Display for AxisValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}

/// Serializes an integral number without a decimal point, so that a count remains an integer.
impl Serialize for AxisValue {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Number(number) if *number == (*number as u64) as f64 => serializer.serialize_u64(*number as u64),
            Self::Number(number) => serializer.serialize_f64(*number),
            Self::Name(name) => serializer.serialize_str(name),
        }
    }
}
