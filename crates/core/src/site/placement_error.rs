//! Placement errors and their messages.

use std::fmt;

use crate::text::format_count;
use crate::{Bytes, Text};

/// The reason that a node type cannot run a part. The first four variants exclude it regardless of size.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PlacementError {
    OtherQueue,
    ReservedForGpuJobs,
    NoSuchGpu(Option<Text>),
    Constraint(Text),
    Gpus { requested: u32, available: u32 },
    Cpus { requested: u32, available: u32 },
    Memory { requested: Bytes, available: Bytes },
    Nodes { requested: u32, available: u32 },
}

impl PlacementError {
    pub fn is_capacity_error(&self) -> bool {
        matches!(self, Self::Gpus { .. } | Self::Cpus { .. } | Self::Memory { .. } | Self::Nodes { .. })
    }
}

/// Formats the error as a clause that follows the node type's name.
impl fmt::Display for PlacementError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OtherQueue => write!(f, "is in another queue"),
            Self::ReservedForGpuJobs => write!(f, "is kept for GPU jobs"),
            Self::NoSuchGpu(Some(model)) => write!(f, "has no {model} GPU"),
            Self::NoSuchGpu(None) => write!(f, "has no GPU"),
            Self::Constraint(expression) => write!(f, "does not match {expression}"),
            Self::Gpus { requested, available } => {
                write!(f, "has {} on a node, not {requested}", format_count(*available, "GPU"))
            }
            Self::Cpus { requested, available } => {
                write!(f, "has {} on a node, not {requested}", format_count(*available, "CPU"))
            }
            Self::Memory { requested, available } => write!(f, "gives {available} on a node, not {requested}"),
            Self::Nodes { requested, available } => {
                write!(f, "has {}, not {requested}", format_count(*available, "node"))
            }
        }
    }
}
