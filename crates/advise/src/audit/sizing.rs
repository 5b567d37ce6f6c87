//! Computes the advised request for a group, and the resources that it would reclaim.

use jobsize_core::{Request, Resources, Site};

use super::AuditMetrics;
use super::group::RequestGroup;
use crate::diagnose::predicates;
use crate::summary::{ResourceHours, infer_request};

/// Returns the request that `group`'s records imply, and the sizer's next request.
pub(super) fn size_group(group: &RequestGroup, site: &Site) -> (Request, Request) {
    let job = group.window.get_example();
    let current = infer_request(job, group.max_task_count, site);
    let advised = group.window.recommend_request(&current, site, group.last_end_time).request;
    (current, advised)
}

/// Returns the totals of `advised`. What it leaves as in `current` keeps the value that the scheduler allocated.
pub(super) fn compute_advised_totals(
    group: &RequestGroup,
    current: &Request,
    advised: &Request,
    site: &Site,
) -> Resources {
    fn select<T: PartialEq>(allocated: T, before: T, after: T) -> T {
        if before == after { allocated } else { after }
    }
    let job = group.window.get_example();
    let (allocated, before, after) = (job.requested, current.compute_totals(), advised.compute_totals());
    let to_threads =
        |cpu_count: Option<u32>| Some(cpu_count?.saturating_mul(predicates::get_threads_per_cpu(job, site)));
    Resources {
        nodes: select(allocated.nodes, before.nodes, after.nodes),
        cpus: select(allocated.cpus, to_threads(before.cpus), to_threads(after.cpus)),
        gpus: select(allocated.gpus, before.gpus, after.gpus),
        mem_bytes: select(allocated.mem_bytes, before.mem_bytes, after.mem_bytes),
        seconds: after.seconds,
    }
}

pub(super) fn compute_metrics(group: &RequestGroup, advised: &Resources, site: &Site) -> AuditMetrics {
    let job = group.window.get_example();
    // Idle GPUs and nodes are waste, even where advice must leave their removal to the user.
    let used_nodes = if group.has_idle_nodes() { group.max_active_nodes } else { group.get_node_count() };
    let advised = &Resources {
        nodes: advised.nodes.min(Some(used_nodes)),
        cpus: advised.cpus.min(job.requested.cpus.map(|cpus| cpus.saturating_mul(used_nodes) / group.get_node_count())),
        mem_bytes: advised
            .mem_bytes
            .min(job.requested.mem_bytes.map(|bytes| bytes * used_nodes / group.get_node_count())),
        gpus: advised.gpus.map(|gpus| if group.gpu.run_count > 0 { gpus.min(group.max_active_gpus) } else { gpus }),
        ..*advised
    };
    let to_amounts = |resources: &Resources| {
        [
            f64::from(resources.cpus.unwrap_or(0)),
            resources.mem_bytes.unwrap_or_default().as_gib(),
            f64::from(resources.gpus.unwrap_or(0)),
        ]
    };
    let (allocated, retained) = (to_amounts(&job.requested), to_amounts(advised));
    let has_fewer_nodes = advised.nodes < job.requested.nodes;
    let hours = [group.cpu, group.memory, group.gpu]
        .map(|measured| if has_fewer_nodes { group.cpu.hours.max(measured.hours) } else { measured.hours });
    let reclaimable: [f64; 3] =
        std::array::from_fn(|index| (allocated[index] - retained[index]).max(0.0) * hours[index]);
    let to_resource_hours =
        |[core_hours, gib_hours, gpu_hours]: [f64; 3]| ResourceHours { core_hours, gib_hours, gpu_hours };

    let rate = site.compute_job_cost(job).map(|cost| cost.per_hour);
    let get_hourly_cost =
        |resources| site.compute_allocation_cost(resources, &job.queue, &job.gpu_type).map(|cost| cost.per_hour);
    let get_retained_fraction = |index: usize| (allocated[index] > 0.0).then(|| retained[index] / allocated[index]);
    let retained_cost_fraction = match get_hourly_cost(&job.requested).zip(get_hourly_cost(advised)) {
        Some((before, after)) if before > 0.0 => Some(after / before),
        // Slurm bills CPUs alone unless the site sets weights.
        _ if job.billing == job.requested.cpus.map(u64::from) => get_retained_fraction(0),
        // For any billing weights, the cost decreases at least in proportion to the least-reduced resource.
        _ => (0..3).filter_map(get_retained_fraction).reduce(f64::max),
    };
    let reduced_hours = (0..3).filter(|&index| reclaimable[index] > 0.0).map(|index| hours[index]).reduce(f64::min);
    AuditMetrics {
        job_count: group.job_count,
        allocated: to_resource_hours(allocated.map(|amount| amount * group.elapsed_hours)),
        measured: to_resource_hours(std::array::from_fn(|index| allocated[index] * hours[index])),
        reclaimable: to_resource_hours(reclaimable),
        allocated_billing: rate.map(|rate| rate * group.elapsed_hours),
        reclaimable_billing: rate
            .filter(|_| hours.iter().any(|&hours| hours > 0.0))
            .map(|rate| rate * (1.0 - retained_cost_fraction.unwrap_or(1.0)).max(0.0) * reduced_hours.unwrap_or(0.0)),
    }
}
