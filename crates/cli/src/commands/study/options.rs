//! The options of `study run`, and the value parsers shared with `study report`.

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use jobsize_advise::study::{Axis, AxisValue};
use jobsize_app::studies::StudyOptions;
use jobsize_core::{Bytes, Dialect, Seconds};

#[derive(clap::Args)]
#[command(override_usage = "jobsize study run <SCRIPT> [ARG]... <WHAT TO VARY> [OPTIONS] [-- <SUBMIT_ARGS>...]")]
#[command(after_help = "\
Examples:
  jobsize study run job.sh --cpus 1,2,4,8
  jobsize study run job.sh --size 1000,2000,4000    the script reads $JOBSIZE_SIZE
  jobsize study run job.sh --node-type              every type that it can land on

Each trial runs in its own copy of this directory, so your files stay as they are.")]
pub struct Args {
    /// The job script; it is never edited
    pub script: PathBuf,
    /// Arguments for the script
    #[arg(value_name = "ARG")]
    pub arguments: Vec<String>,
    /// Trials at each value [default: 1, or 3 for node types]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=200))]
    pub repeat: Option<u32>,
    /// The time limit of each trial, as 90m or 02:00:00 [default: the script's]
    #[arg(long, value_parser = parse_duration)]
    pub time: Option<Seconds>,
    /// The variable that passes --size to the script
    #[arg(long, value_name = "NAME", default_value = "JOBSIZE_SIZE", value_parser = parse_variable_name)]
    pub size_variable: String,
    /// Run the trials on this machine, one at a time, on pinned cores
    #[arg(long, conflicts_with = "submit_args")]
    pub local: bool,
    /// Refuse a plan that could cost more than this many core-hours, or GPU-hours for a GPU job
    #[arg(long, value_name = "HOURS")]
    pub budget: Option<f64>,
    /// Don't ask before starting
    #[arg(long, short)]
    pub yes: bool,
    /// Agree that trials may overwrite the script's real results, or resume from each other's checkpoints
    #[arg(long)]
    pub accept_overwrite_risk: bool,
    /// The most to copy for each trial; a larger directory needs --accept-overwrite-risk
    #[arg(long, value_name = "SIZE", default_value = "2G", value_parser = parse_size)]
    pub copy_limit: Bytes,
    /// Run the trials in this directory, not in copies of it
    #[arg(long)]
    pub in_place: bool,
    /// Run one trial at a time, so that they never share a node
    #[arg(long)]
    pub sequential: bool,
    /// Show the plan and stop
    #[arg(long)]
    pub dry_run: bool,
    /// A name for the study; a new name runs the same plan afresh
    #[arg(long, value_parser = parse_study_name)]
    pub name: Option<String>,
    /// Options for sbatch or qsub, such as an account
    #[arg(last = true, value_name = "SUBMIT_ARGS")]
    pub submit_args: Vec<String>,
    #[command(flatten)]
    pub vary: AxisArgs,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
#[command(next_help_heading = "What to vary (choose one)", about = None, long_about = None)]
pub struct AxisArgs {
    /// CPUs for each task
    #[arg(long, value_name = "N,...", value_delimiter = ',')]
    pub cpus: Vec<u32>,
    /// Tasks in all
    #[arg(long, value_name = "N,...", value_delimiter = ',')]
    pub tasks: Vec<u32>,
    /// Nodes, each as the script has them
    #[arg(long, value_name = "N,...", value_delimiter = ',')]
    pub nodes: Vec<u32>,
    /// GPUs in all
    #[arg(long, value_name = "N,...", value_delimiter = ',')]
    pub gpus: Vec<u32>,
    /// Node types or constraints; with none, all that the script can land on
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', num_args = 0..=1)]
    pub node_type: Option<Vec<String>>,
    /// Problem sizes
    #[arg(long, value_name = "SIZE,...", value_delimiter = ',', value_parser = parse_positive_number)]
    pub size: Vec<f64>,
    /// Ranks by threads on each node, as 8x2,4x4; with none, every split of the script's CPUs
    #[arg(long, value_name = "RxT,...", value_delimiter = ',', num_args = 0..=1)]
    pub split: Option<Vec<String>>,
}

impl Args {
    pub fn to_options(&self) -> StudyOptions {
        let AxisArgs { cpus, tasks, nodes, gpus, node_type, size, split } = &self.vary;
        let counts = [(Axis::Cpus, cpus), (Axis::Tasks, tasks), (Axis::Nodes, nodes), (Axis::Gpus, gpus)];
        let to_names =
            |names: &[String]| names.iter().filter(|name| *name != "all").cloned().map(AxisValue::Name).collect();
        let (axis, values) = match (counts.into_iter().find(|(_, counts)| !counts.is_empty()), node_type, split) {
            (Some((axis, counts)), ..) => (axis, counts.iter().map(|&count| AxisValue::Number(count.into())).collect()),
            (_, Some(names), _) => (Axis::NodeType, to_names(names)),
            (_, _, Some(names)) => (Axis::Split, to_names(names)),
            _ => (Axis::Size, size.iter().copied().map(AxisValue::Number).collect()),
        };
        let Self { repeat, time, budget, copy_limit, local, in_place, sequential, dry_run, .. } = *self;
        StudyOptions {
            script: self.script.clone(),
            arguments: self.arguments.clone(),
            submit_args: self.submit_args.clone(),
            size_variable: self.size_variable.clone(),
            name: self.name.clone(),
            axis,
            values,
            repeat,
            time,
            budget,
            copy_limit,
            local,
            in_place,
            sequential,
            dry_run,
        }
    }
}

fn parse_size(text: &str) -> Result<Bytes> {
    let size = Bytes::parse(text, Dialect::Pbs).filter(|_| text.ends_with(char::is_alphabetic));
    size.context("write a whole number and a unit, such as 500M or 20G")
}

fn parse_variable_name(text: &str) -> Result<String> {
    let is_valid =
        text.starts_with(|c: char| !c.is_ascii_digit()) && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    is_valid.then(|| text.to_owned()).context("use letters, digits and _")
}

fn parse_study_name(text: &str) -> Result<String> {
    let is_valid =
        text.starts_with(char::is_alphanumeric) && text.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c));
    is_valid.then(|| text.to_owned()).context("use letters, digits, - _ and .")
}

pub fn parse_positive_number(text: &str) -> Result<f64> {
    text.parse()
        .ok()
        .filter(|number| (1e-9..=1e18).contains(number))
        .context("write a number above zero, such as 64 or 1e6")
}

/// Parses `text` as a duration. A bare number and `12:00` are rejected, since schedulers interpret them differently.
pub fn parse_duration(text: &str) -> Result<Seconds> {
    let parse_with_units = || {
        let span = text.parse::<jiff::Span>().ok().filter(|_| !text.contains(':'))?;
        let seconds = span.total(jiff::SpanTotal::from(jiff::Unit::Second).days_are_24_hours()).ok()?;
        Some(Seconds(seconds as u64))
    };
    let clock_duration = Seconds::parse_slurm(text).filter(|_| text.matches(':').count() == 2);
    clock_duration
        .or_else(parse_with_units)
        .filter(|time| time.0 > 0)
        .context("write a time such as 90m, 2h or 02:00:00")
}

#[derive(clap::Args)]
pub struct SupervisorArgs {
    /// Locked while the trial runs, so that local trials never overlap
    #[arg(long)]
    pub lock: PathBuf,
    /// Removed when the trial ends
    #[arg(long)]
    pub scratch: PathBuf,
    #[arg(long, value_name = "SECONDS")]
    pub timeout: Option<u64>,
    #[arg(last = true, required = true)]
    pub command: Vec<std::ffi::OsString>,
}
