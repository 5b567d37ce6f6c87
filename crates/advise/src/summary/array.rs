//! Aggregates an array's tasks: usage distributions, outliers and common findings.
//!
//! # Findings: Arrays
//!
//! - `array-outliers`: A task took over twice the median time or memory, and over three interquartile ranges above the
//!   upper quartile.

use jobsize_core::text::{format_count, format_list};
use jobsize_core::{Bytes, Dialect, Finding, Job, JobId, Resources, Seconds, Severity, Site, State, Text};
use serde::Serialize;

use super::{Resource, Totals, format_percent};
use crate::diagnose::{diagnose_job, predicates};

const HISTOGRAM_BIN_COUNT: usize = 20;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ArraySummary {
    /// The job number shared by the tasks.
    pub id: Text,
    pub name: Text,
    /// The request of one task.
    pub requested: Resources,
    pub totals: Totals,
    /// Computed over the tasks that completed or were killed at a limit. Unmeasured resources are omitted.
    pub distributions: Vec<Distribution>,
    /// Sorted by descending `median_ratio`.
    pub outliers: Vec<Outlier>,
    /// Array-level findings.
    pub findings: Vec<Finding>,
    /// Task-level findings, one per rule.
    #[serde(rename = "shared")]
    pub task_findings: Vec<TaskFinding>,
}

/// Usage statistics for `resource`, in seconds, busy cores, bytes, or GPU utilization from 0 to 1.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Distribution {
    pub resource: Resource,
    pub count: usize,
    pub min: f64,
    pub median: f64,
    pub p90: f64,
    pub max: f64,
    /// The allocation per task.
    pub limit: Option<f64>,
    /// Task counts in equal-width bins from zero to `max`.
    pub histogram: Vec<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Outlier {
    pub id: JobId,
    pub resource: Resource,
    pub value: f64,
    #[serde(rename = "times_median")]
    pub median_ratio: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct TaskFinding {
    #[serde(rename = "tasks")]
    pub task_count: usize,
    /// The first task with this finding, and the source of the values in `finding`.
    #[serde(rename = "example")]
    pub example_task_id: JobId,
    pub finding: Finding,
}

/// Collects jobs while all are tasks, components or attempts of one submission.
#[derive(Default)]
pub struct JobFamily {
    jobs: Vec<Job>,
    has_unrelated_jobs: bool,
}

impl JobFamily {
    pub fn add(&mut self, job: &Job) {
        if self.has_unrelated_jobs || self.jobs.first().is_some_and(|first| !is_same_submission(first, job)) {
            *self = Self { jobs: Vec::new(), has_unrelated_jobs: true };
        } else {
            self.jobs.push(job.clone());
        }
    }

    pub fn get_jobs(&self) -> Option<&[Job]> {
        (!self.has_unrelated_jobs).then_some(&self.jobs)
    }
}

fn is_same_submission(a: &Job, b: &Job) -> bool {
    a.get_number() == b.get_number() && a.cluster == b.cluster
}

impl Resource {
    /// Formats `value` from a [`Distribution`] with its unit.
    pub fn format_value(self, value: f64) -> String {
        match self {
            Self::Time => Seconds(value.round() as u64).format_duration(),
            Self::Cpu => format!("{value:.1}"),
            Self::Memory => Bytes(value as u64).to_string(),
            Self::Gpu => format_percent(value),
        }
    }

    fn get_usage(self, job: &Job) -> Option<f64> {
        match self {
            Self::Time => job.used.elapsed.map(|elapsed| elapsed.0 as f64),
            Self::Cpu => predicates::get_reliable_busy_cores(job),
            Self::Memory => job.used.get_peak_memory().map(|peak| peak.0 as f64),
            Self::Gpu => job.used.compute_gpu_utilization(),
        }
    }

    fn get_allocation(self, job: &Job) -> Option<f64> {
        match self {
            Self::Time => job.requested.seconds.map(|limit| limit.0 as f64),
            Self::Cpu => job.get_usable_cpus().map(f64::from),
            Self::Memory => job.requested.mem_bytes.map(|limit| limit.0 as f64),
            Self::Gpu => None,
        }
    }
}

impl ArraySummary {
    /// Summarizes `jobs`. Returns `None` unless they are two or more tasks of one array.
    pub fn from_tasks<'a>(jobs: impl IntoIterator<Item = &'a Job>, site: &Site) -> Option<Self> {
        let tasks: Vec<&Job> = jobs.into_iter().collect();
        let first = *tasks.iter().find(|task| task.get_array_index().is_some())?;
        if !tasks.iter().all(|task| is_same_submission(first, task)) || tasks.iter().all(|task| task.id == first.id) {
            return None;
        }
        let (mut distributions, mut outliers) = (Vec::new(), Vec::new());
        for resource in [Resource::Time, Resource::Cpu, Resource::Memory, Resource::Gpu] {
            let usable_tasks =
                tasks.iter().filter(|task| task.state == State::Completed || task.state.is_kill_at_limit());
            let mut values: Vec<(f64, &Job)> =
                usable_tasks.filter_map(|&t| Some((resource.get_usage(t)?, t))).collect();
            values.sort_by(|a, b| a.0.total_cmp(&b.0));
            if !values.is_empty() {
                distributions.push(compute_distribution(resource, &values));
                outliers.extend(find_outliers(resource, &values));
            }
        }
        outliers.sort_by(|a, b| b.median_ratio.total_cmp(&a.median_ratio));
        let resubmissions = [State::OutOfMemory, State::Timeout].map(|state| suggest_resubmission(&tasks, state));
        Some(Self {
            id: first.get_number().into(),
            name: first.name.clone(),
            requested: first.requested,
            totals: Totals::from_jobs(tasks.iter().copied()),
            distributions,
            findings: resubmissions.into_iter().chain([describe_outliers(&outliers)]).flatten().collect(),
            outliers,
            task_findings: group_task_findings(&tasks, site),
        })
    }
}

/// Returns the nearest-rank quantile at `fraction`. `values` must be sorted and non-empty.
fn compute_quantile(values: &[(f64, &Job)], fraction: f64) -> f64 {
    values[((fraction * values.len() as f64).ceil() as usize).clamp(1, values.len()) - 1].0
}

fn compute_distribution(resource: Resource, values: &[(f64, &Job)]) -> Distribution {
    let [min, median, p90, max] = [0.0, 0.5, 0.9, 1.0].map(|fraction| compute_quantile(values, fraction));
    let mut histogram = vec![0; HISTOGRAM_BIN_COUNT];
    for (value, _) in values {
        histogram[((value / max * HISTOGRAM_BIN_COUNT as f64) as usize).min(HISTOGRAM_BIN_COUNT - 1)] += 1;
    }
    let limit = values.iter().filter_map(|(_, task)| resource.get_allocation(task)).reduce(f64::max);
    Distribution { resource, count: values.len(), min, median, p90, max, limit, histogram }
}

/// Returns the `values` that exceed all of: twice the median, the upper quartile plus three interquartile ranges, and
/// the median plus a noise threshold.
fn find_outliers(resource: Resource, values: &[(f64, &Job)]) -> Vec<Outlier> {
    let noise_threshold = match resource {
        Resource::Time => 4.0,
        Resource::Memory => (Bytes::MIB * 100).0 as f64,
        Resource::Cpu | Resource::Gpu => return Vec::new(),
    };
    let [lower_quartile, median, upper_quartile] = [0.25, 0.5, 0.75].map(|fraction| compute_quantile(values, fraction));
    let threshold =
        (upper_quartile + 3.0 * (upper_quartile - lower_quartile)).max(2.0 * median).max(median + noise_threshold);
    let to_outlier = |&(value, task): &(f64, &Job)| {
        (value > threshold).then(|| Outlier {
            id: task.id.clone(),
            resource,
            value,
            median_ratio: value / median.max(1.0),
        })
    };
    values.iter().filter_map(to_outlier).collect()
}

fn describe_outliers(outliers: &[Outlier]) -> Option<Finding> {
    let format_sentence = |resource, verb| {
        let iter_outliers = || outliers.iter().filter(move |outlier| outlier.resource == resource);
        let formatted_list = format_list(
            iter_outliers().map(|outlier| format!("{} ({})", outlier.id, resource.format_value(outlier.value))),
            6,
        );
        (!formatted_list.is_empty()).then(|| {
            format!("{} {verb} than the rest: {formatted_list}.", format_count(iter_outliers().count(), "task"))
        })
    };
    let sentences =
        [format_sentence(Resource::Time, "took far longer"), format_sentence(Resource::Memory, "used far more memory")];
    (!outliers.is_empty()).then(|| {
        Finding::new_note("array-outliers", sentences.into_iter().flatten().collect::<Vec<_>>().join(" "))
            .with_help("One request must cover every task. Submit these apart, and the rest can ask for less.")
    })
}

/// Formats `indices`, which are sorted and distinct, as in `1-5,7`.
pub fn format_index_ranges(indices: &[u64]) -> String {
    let format_range = |consecutive: &[u64]| match consecutive {
        [first, .., last] => format!("{first}-{last}"),
        _ => consecutive[0].to_string(),
    };
    indices.chunk_by(|a, b| b - a == 1).map(format_range).collect::<Vec<_>>().join(",")
}

fn suggest_resubmission(tasks: &[&Job], state: State) -> Option<Finding> {
    let iter_killed = || tasks.iter().filter(|task| task.state == state);
    let mut indices: Vec<u64> = iter_killed().filter_map(|task| task.get_array_index()).collect();
    indices.sort_unstable();
    indices.dedup();
    let index_list = format_index_ranges(&indices);
    let (rule, resource_name) = if state == State::Timeout { ("timeout", "time") } else { ("out-of-memory", "memory") };
    let task_selector = match iter_killed().next()?.dialect {
        _ if index_list.len() > 400 => format!("`--state {rule} --csv` lists them"),
        Dialect::Slurm => format!("--array={index_list}"),
        Dialect::Torque => format!("-t {index_list}"),
        Dialect::Pbs => format!("indices {index_list}"),
    };
    let finding = Finding::new(
        Severity::Error,
        rule,
        format!("{} ran out of {resource_name}.", format_count(indices.len(), "task")),
    );
    Some(finding.with_help(format!("Submit only those again, with more {resource_name}: {task_selector}")))
}

fn group_task_findings(tasks: &[&Job], site: &Site) -> Vec<TaskFinding> {
    let mut task_findings: Vec<TaskFinding> = Vec::new();
    for task in tasks {
        for finding in diagnose_job(task, site).into_iter().filter(|f| !["timeout", "out-of-memory"].contains(&f.rule))
        {
            match task_findings.iter_mut().find(|existing| existing.finding.rule == finding.rule) {
                Some(existing) => existing.task_count += 1,
                None => task_findings.push(TaskFinding { task_count: 1, example_task_id: task.id.clone(), finding }),
            }
        }
    }
    // One request covers every task, so it is oversized only if it is oversized for every evaluated task.
    let usable_tasks = tasks.iter().filter(|task| task.state == State::Completed || task.state.is_kill_at_limit());
    let evaluated_count =
        usable_tasks.filter(|task| task.state != State::Completed || predicates::is_evaluable(task, site)).count();
    task_findings.retain(|entry| {
        !["memory-unused", "time-unused"].contains(&entry.finding.rule) || entry.task_count >= evaluated_count
    });
    task_findings.sort_by_key(|entry| (entry.finding.severity, std::cmp::Reverse(entry.task_count)));
    task_findings
}
