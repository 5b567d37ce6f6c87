//! What a study varies, and how it runs.

use std::path::PathBuf;

use jobsize_advise::study::{Axis, AxisValue};
use jobsize_core::{Bytes, Seconds};

pub struct StudyOptions {
    pub script: PathBuf,
    /// For the script.
    pub arguments: Vec<String>,
    /// For sbatch or qsub.
    pub submit_args: Vec<String>,
    pub axis: Axis,
    /// Empty means every node type, or every split.
    pub values: Vec<AxisValue>,
    /// The number of trials at each value.
    pub repeat: Option<u32>,
    /// The time limit of each trial.
    pub time: Option<Seconds>,
    pub size_variable: String,
    pub name: Option<String>,
    /// In core-hours, or GPU-hours for a GPU job.
    pub budget: Option<f64>,
    pub copy_limit: Bytes,
    pub local: bool,
    pub in_place: bool,
    pub sequential: bool,
    /// Whether the study is only planned, so that it needs no scheduler.
    pub dry_run: bool,
}
