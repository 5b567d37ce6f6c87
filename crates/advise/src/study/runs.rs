//! Converts ordinary jobs to the trials of a study.

use jobsize_core::summary::SeriesSummary;
use jobsize_core::usage::MemoryMetric;
use jobsize_core::{Job, Site, State};

use super::axis::{Axis, AxisValue};
use super::report::{Placement, Sample};

fn get_axis_value(job: &Job, axis: Axis, site: &Site) -> Option<AxisValue> {
    let task_count = job.tasks.unwrap_or(1).max(1);
    let count = match axis {
        Axis::Cpus => job.get_usable_cpus()? / task_count,
        Axis::Tasks => job.tasks?,
        Axis::Nodes => job.requested.nodes?,
        Axis::Gpus => job.requested.gpus?,
        Axis::Size => {
            return Some(AxisValue::Number(job.submission.as_ref()?.input_bytes.filter(|bytes| bytes.0 > 0)?.0 as f64));
        }
        Axis::Split => {
            return Some(AxisValue::Name(format!(
                "{}x{}",
                task_count / job.requested.nodes?.max(1),
                job.get_usable_cpus()? / task_count
            )));
        }
        Axis::NodeType => {
            let name = site.find_first_node_type(job).map_or(&job.gpu_type, |node| &node.name);
            return (!name.is_empty()).then(|| AxisValue::Name(name.to_string()));
        }
    };
    (count > 0).then(|| AxisValue::Number(count.into()))
}

/// Returns the axis that varies across `jobs`. Adding nodes also adds tasks and GPUs, so the coarsest varying axis
/// takes precedence.
pub fn infer_axis(jobs: &[Job], site: &Site) -> Option<Axis> {
    let has_distinct_values = |axis: Axis| {
        let mut values =
            jobs.iter().filter(|job| job.state == State::Completed).filter_map(|job| get_axis_value(job, axis, site));
        values.next().is_some_and(|first| values.any(|value| value != first))
    };
    let precedence = [Axis::Size, Axis::Nodes, Axis::Gpus, Axis::Tasks, Axis::Cpus, Axis::NodeType];
    let axis = precedence.into_iter().find(|&axis| has_distinct_values(axis))?;
    Some(if axis == Axis::Tasks && has_distinct_values(Axis::Cpus) { Axis::Split } else { axis })
}

/// Converts `job` to a sample, or returns `None` if it did not complete. `value` overrides the inferred axis value.
pub fn build_sample(job: &Job, axis: Axis, value: Option<&AxisValue>, site: &Site) -> Option<Sample> {
    let elapsed = job.used.elapsed.filter(|_| job.state == State::Completed)?;
    Some(Sample {
        // A recording has finer resolution than the integer seconds in accounting.
        seconds: SeriesSummary::from_job(job)
            .map(|summary| summary.duration_range.1)
            .filter(|&recorded| (recorded - elapsed.0 as f64).abs() <= 2.0)
            .or(Some(elapsed.0.max(1) as f64)),
        mem_bytes: job.used.memory.and_then(|memory| {
            // Without a cgroup, the site may enforce the summed RSS.
            let summed_rss = memory.upper_bound.filter(|_| memory.metric == MemoryMetric::Pss).unwrap_or_default();
            memory
                .peak
                .get_reliable_value()
                .map(|_| summed_rss.max(memory.max_per_node * job.requested.nodes.unwrap_or(1)))
        }),
        cpus: job.requested.cpus,
        gpus: job.requested.gpus,
        wait_seconds: job.started.zip(job.submitted).map(|(started, submitted)| (started - submitted).max(0) as f64),
        cpu_seconds: job.used.cpu.and_then(|cpu| cpu.get_reliable_value()).map(|cpu| cpu.as_seconds()),
        placement: job.started.zip(job.ended).map(|(started, ended)| Placement {
            node_list: job.node_list.to_string(),
            started,
            ended,
        }),
        ..Sample::new(value.cloned().or_else(|| get_axis_value(job, axis, site))?)
    })
}
