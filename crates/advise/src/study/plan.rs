//! Builds the request for one point of a study, and the request that a finished study recommends.

use jobsize_core::request::MemoryRequest::{All, PerCpu, PerGpu, PerNode, Total};
use jobsize_core::site::NodeType;
use jobsize_core::{Bytes, Dialect, Finding, Request, RequestPart, Seconds, Site};
use jobsize_script::Script;

use super::axis::{Axis, AxisValue};
use super::report::{Point, Report};
use crate::sizing::{Trial, scale_to_nodes, size_from_trial};

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum PlanError {
    #[error("a study needs a script with one kind of node: no heterogeneous job, and one `select` term")]
    MultipleParts,
    #[error("{0} can't be spread evenly over the script's {1}")]
    UnevenDistribution(String, &'static str),
    #[error("`{0}` is not a valid {1}")]
    InvalidValue(String, &'static str),
    #[error("the study recommends no change")]
    NothingRecommended,
    #[error("specify the target size with --predict")]
    MissingSize,
}

/// Returns `request` with `axis` set to `value`. All other resources, including total memory, are unchanged.
pub fn build_point_request(
    request: &Request,
    axis: Axis,
    value: &AxisValue,
    site: &Site,
) -> Result<Request, PlanError> {
    let [original] = &request.parts[..] else { return Err(PlanError::MultipleParts) };
    let (mut point_request, mut part) = (request.clone(), original.clone());
    let make_invalid_error = || PlanError::InvalidValue(value.to_string(), axis.get_name());
    let count = || {
        value
            .as_number()
            .filter(|count| (1.0..=1e6).contains(count) && count.fract() == 0.0)
            .map(|count| count as u32)
            .ok_or_else(make_invalid_error)
    };
    let node_count = original.nodes.unwrap_or(1).max(1);
    let check_divisible = |count: u32| {
        count
            .is_multiple_of(node_count)
            .then_some(count)
            .ok_or_else(|| PlanError::UnevenDistribution(axis.format_value(value), "nodes"))
    };
    match axis {
        Axis::Cpus => part.cpus = count()?.saturating_mul(original.tasks),
        Axis::Tasks => {
            (part.tasks, part.cpus) =
                (check_divisible(count()?)?, count()?.saturating_mul(original.get_cpus_per_task()))
        }
        Axis::Gpus if original.tasks == original.gpus && original.tasks > 1 => {
            (part.gpus, part.tasks, part.cpus) =
                (check_divisible(count()?)?, count()?, count()?.saturating_mul(original.get_cpus_per_task()));
        }
        Axis::Gpus => part.gpus = check_divisible(count()?)?,
        Axis::Nodes
            if [original.tasks, original.cpus, original.gpus].iter().any(|total| !total.is_multiple_of(node_count)) =>
        {
            return Err(PlanError::UnevenDistribution("the tasks".to_owned(), "nodes"));
        }
        Axis::Nodes => part = scale_to_nodes(original, count()?),
        Axis::Split => {
            let (ranks, threads) = value.parse_split().ok_or_else(make_invalid_error)?;
            (part.nodes, part.tasks) = (Some(node_count), ranks.saturating_mul(node_count));
            part.cpus = part.tasks.saturating_mul(threads);
        }
        Axis::NodeType => {
            let name = value.to_string();
            let node = site.nodes.iter().find(|node| node.name == name || node.constraint.as_deref() == Some(&name));
            point_request.queue = node.and_then(|node| node.partition.clone()).or(point_request.queue);
            set_node_constraint(
                &mut part,
                node.map_or(Some(&*name), |node| node.constraint.as_deref()),
                request.dialect,
                site,
            );
        }
        Axis::Size => {}
    }
    if axis == Axis::Gpus && original.tasks == 1 {
        // One task can use only the GPUs of its own node.
        part.nodes = Some(1);
    }
    if (part.cpus, part.gpus, part.nodes) != (original.cpus, original.gpus, original.nodes) {
        let get_default_memory = || {
            site.compute_granted_totals(request)
                .mem_bytes
                .filter(|_| original.memory.is_none() && request.dialect == Dialect::Slurm)
        };
        if let Some(total) = original.compute_total_memory().or_else(get_default_memory) {
            set_total_memory(&mut part, total, |value| value.round_up(get_memory_step(request, site)));
        }
    }
    point_request.parts = vec![part];
    Ok(point_request)
}

/// Adds `constraint` to `part`, removing features that select another node type and retaining the rest.
fn set_node_constraint(part: &mut RequestPart, constraint: Option<&str>, dialect: Dialect, site: &Site) {
    let key = |feature: &str| feature.split_once('=').map(|(key, _)| key.to_owned());
    let selects_node_type = |feature: &str| {
        site.nodes
            .iter()
            .filter_map(|node| node.constraint.as_deref())
            .any(|existing| feature.split(['|', '&', '[', ']', '(', ')']).any(|token| token == existing))
    };
    part.features.retain(|feature| {
        !selects_node_type(feature) && (key(feature).is_none() || key(feature) != constraint.and_then(key))
    });
    let Some(constraint) = constraint else { return };
    match part.features.pop() {
        Some(existing) if dialect == Dialect::Slurm => part.features.push(format!("{existing}&{constraint}").into()),
        existing => part.features.extend(existing.into_iter().chain([constraint.into()])),
    }
}

fn get_memory_step(request: &Request, site: &Site) -> Bytes {
    site.select_policy(request).memory_per_cpu_step.unwrap_or(Bytes::MIB)
}

/// Sets the memory of `part` to `total`, in the unit that it already uses: per node, CPU, GPU or job.
fn set_total_memory(part: &mut RequestPart, total: Bytes, round: impl Fn(Bytes) -> Bytes) {
    let compute_per_unit = |unit_count: u32| round(total / unit_count);
    part.memory = Some(match part.memory {
        Some(All) => All,
        Some(Total(_)) => Total(compute_per_unit(1)),
        Some(PerGpu(_)) => PerGpu(compute_per_unit(part.gpus)),
        Some(PerNode(_)) => PerNode(compute_per_unit(part.nodes.unwrap_or(1))),
        Some(PerCpu(_)) | None => PerCpu(compute_per_unit(part.cpus)),
    });
}

/// Returns the node types that are eligible for `request` and selectable by name.
pub fn list_node_type_values(request: &Request, site: &Site) -> Vec<AxisValue> {
    let has_gpus = request.compute_totals().gpus > Some(0);
    let is_selectable =
        |node: &&NodeType| node.format_selector(request.dialect).is_some() && node.gpus.is_empty() != has_gpus;
    site.compute_placement(request)
        .collect_node_types()
        .into_iter()
        .filter(is_selectable)
        .map(|node| AxisValue::Name(node.name.to_string()))
        .collect()
}

/// Reports a literal count in the body of `script` that would not vary with `axis`.
pub fn check_hard_coded_count(script: &Script, axis: Axis) -> Option<Finding> {
    let body = script.get_body();
    let mut ranks = body.launches.iter().flat_map(|launch| launch.ranks.iter().chain(&launch.nodes));
    let part = script.request.parts.first()?;
    let setting = body
        .find_settings()
        .into_iter()
        .find(|setting| setting.get_worker_count(part.get_cpus_per_task(), part.cpus).is_some());
    let (threads, setting) = (
        body.thread_counts.first().map(|count| &count.display_text),
        setting.as_ref().map(|setting| &setting.display_text),
    );
    let (source_text, replacement) = match axis {
        Axis::Cpus => (threads.or(setting)?, "$JOBSIZE_CPUS"),
        Axis::Split if let Some(threads) = threads => (threads, "$JOBSIZE_CPUS"),
        Axis::Tasks | Axis::Nodes | Axis::Split => {
            (ranks.next().map(|count| &count.display_text).or(setting.filter(|_| threads.is_none()))?, "$JOBSIZE_TASKS")
        }
        Axis::Gpus => (&body.gpu_counts.first()?.display_text, "$JOBSIZE_GPUS"),
        Axis::Size | Axis::NodeType => return None,
    };
    let message = format!("The script hard-codes `{source_text}`, so every trial may run alike.");
    Some(
        Finding::new_warning("hard-coded", message)
            .with_help(format!("Write {replacement} there, or the scheduler's own variable.")),
    )
}

/// Returns the request that `report` leads to. Time is lowered only if the trials did the same work as `script`.
pub fn build_recommended_request(
    request: &Request,
    script: Option<&Script>,
    report: &Report,
    is_same_workload: bool,
    site: &Site,
) -> Result<Request, PlanError> {
    let to_seconds = |seconds: f64| Seconds(seconds.ceil() as u64);
    if report.axis == Axis::Size {
        let predicted = report.predicted.as_ref().ok_or(PlanError::MissingSize)?;
        let mut advised = build_point_request(request, Axis::Size, &predicted.value, site)?;
        let peak_memory = predicted.mem_bytes.map(|memory| Bytes(memory.high as u64));
        // The sizer changes only a limit that it knows, so the peak stands in for a missing one.
        if let Some(peak) = peak_memory.filter(|_| advised.parts[0].memory.is_none()) {
            advised.parts[0].memory = match request.dialect {
                Dialect::Slurm => None,
                Dialect::Pbs | Dialect::Torque => Some(PerNode(Bytes(0))),
            };
            set_total_memory(&mut advised.parts[0], peak, |value| value.round_up(Bytes::MIB));
        }
        let (elapsed, max_elapsed) = (Some(to_seconds(predicted.seconds)), Some(to_seconds(predicted.high)));
        return Ok(size_from_trial(
            &advised,
            Trial { elapsed, run_count: 1, max_elapsed, peak_memory, is_same_work: true },
            script,
            site,
        ));
    }
    let value = report.recommended.as_ref().ok_or(PlanError::NothingRecommended)?;
    let point =
        report.aggregate_points.iter().find(|point| point.value == *value).ok_or(PlanError::NothingRecommended)?;
    let mut advised = build_point_request(request, report.axis, value, site)?;
    // Scale the time limit by the measured slowdown or, if unmeasured, by the inverse resource ratio.
    let is_current = |other: &&Point| {
        build_point_request(request, report.axis, &other.value, site)
            .is_ok_and(|point_request| point_request.parts == request.parts)
    };
    let count_units = |request: &Request| {
        f64::from(if report.axis == Axis::Gpus { request.parts[0].gpus } else { request.parts[0].cpus })
    };
    let slowdown = report
        .aggregate_points
        .iter()
        .find(is_current)
        .map_or(count_units(request) / count_units(&advised), |current| current.speedup / point.speedup);
    advised.walltime = request.walltime.map(|time| time.times(slowdown.max(1.0)).round_up(Seconds::MINUTE));
    let elapsed = point.max_seconds.map(to_seconds);
    let trial = Trial {
        elapsed,
        run_count: point.run_count,
        is_same_work: is_same_workload || advised.walltime.is_none(),
        peak_memory: point.mem_bytes.filter(|_| is_same_workload),
        ..Trial::default()
    };
    Ok(size_from_trial(&advised, trial, script, site))
}
