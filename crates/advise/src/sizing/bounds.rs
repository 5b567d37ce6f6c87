//! The site's limits, defaults and policies for one request.

use std::collections::BTreeSet;

use jobsize_core::site::NodeType;
use jobsize_core::text::format_count;
use jobsize_core::{Bytes, Job, Request, RequestPart, Resources, Seconds, Site};

use super::SizingInput;

pub(super) struct SiteBounds<'a> {
    site: &'a Site,
    request: &'a Request,
    pub granted: Resources,
    pub limits: jobsize_core::site::Bounds,
    pub node_types: Vec<&'a NodeType>,
    /// The GPU model, if the site profile shows that the request can be allocated only one.
    pub gpu_model: Option<&'a str>,
    /// A CPU count above this must be a multiple of it.
    pub cpu_multiple: Option<u32>,
    /// Set if a GPU job's CPUs and memory are not reduced while they are within its GPU share of the node.
    pub gpu_share: Option<GpuShare>,
    pub memory_per_cpu_only: bool,
    pub memory_step: Option<Bytes>,
    pub default_memory_per_cpu: Option<Bytes>,
    pub max_memory_per_cpu: Option<Bytes>,
}

/// The CPUs and memory of a node, per GPU.
pub(super) struct GpuShare {
    pub cpus: u32,
    pub memory: Option<Bytes>,
    model: String,
}

impl GpuShare {
    pub fn describe_share(&self, gpu_count: u32) -> String {
        match gpu_count {
            1 => format!("one {}'s share", self.model),
            _ => format!("the share of {}", format_count(gpu_count, &self.model)),
        }
    }
}

impl<'a> SiteBounds<'a> {
    pub fn from_input(input: &SizingInput<'a>) -> Self {
        let SizingInput { site, request, .. } = *input;
        let placement = site.compute_placement(request);
        let node_types = placement.collect_node_types();
        let policy = site.select_policy(request);
        let requested_model = request.parts.iter().find_map(|part| part.gpu_type.as_deref());
        let models: BTreeSet<_> =
            node_types.iter().flat_map(|node| &node.gpus).map(|gpu| gpu.model.as_deref()).collect();
        let gpu_model = models.first().copied().flatten().filter(|_| models.len() == 1 && !site.unlisted_nodes);
        let model = requested_model.or(gpu_model).unwrap_or("GPU").to_owned();
        let share = site.compute_gpu_share(request).filter(|_| !site.sizing.trim_inside_gpu_share);
        // Placement ignores the amounts that advice changes, so that the per-CPU rates also apply to the advised
        // request.
        let strip_sized_resources = |part: &RequestPart| RequestPart { cpus: part.tasks, memory: None, ..part.clone() };
        let find_min_memory_per_cpu = || {
            let parts = request.parts.iter().map(strip_sized_resources).collect();
            let eligible_types = site.compute_placement(&Request { parts, ..request.clone() }).collect_node_types();
            eligible_types.iter().filter_map(|node| node.memory_per_cpu).min()
        };
        let has_node_rates = site.nodes.iter().any(|node| node.memory_per_cpu.is_some());
        let node_memory_per_cpu = has_node_rates.then(find_min_memory_per_cpu).flatten();
        let queue_memory_rules = placement.queues.first().map(|queue| &queue.memory);
        Self {
            site,
            request,
            granted: placement.granted,
            limits: site.compute_bounds(request),
            gpu_share: share.map(|share| GpuShare { cpus: share.cpus, memory: share.memory, model }),
            memory_per_cpu_only: policy.is_forbidden("mem") || policy.memory_per_cpu_step.is_some(),
            memory_step: policy.memory_per_cpu_step,
            default_memory_per_cpu: node_memory_per_cpu
                .or(queue_memory_rules.and_then(|rules| rules.default_per_cpu))
                .or(site.memory.default_per_cpu),
            max_memory_per_cpu: node_memory_per_cpu
                .or(queue_memory_rules.and_then(|rules| rules.max_per_cpu))
                .or(site.memory.max_per_cpu),
            gpu_model,
            cpu_multiple: placement.queues.first().and_then(|queue| queue.cpu_multiple).filter(|&count| count > 0),
            node_types,
        }
    }

    /// Returns the memory that is allocated or billed with the CPUs of `part`, regardless of the request.
    pub fn get_included_memory(&self, part: &RequestPart) -> Option<Bytes> {
        self.site.compute_included_memory(&Request { parts: vec![part.clone()], ..self.request.clone() })
    }

    pub fn find_node_type(&self, job: &Job) -> Option<&'a NodeType> {
        self.site.find_first_node_type(job)
    }

    /// Returns the factor by which `job` would be slower on the slowest node type eligible for the request.
    pub fn compute_slowdown(&self, job: &Job) -> f64 {
        let iter_speeds = || self.node_types.iter().filter_map(|node| node.speed);
        let Some(min_speed) = iter_speeds().reduce(f64::min).filter(|&speed| speed > 0.0) else { return 1.0 };
        let measured_speed = self.find_node_type(job).and_then(|node| node.speed).or(iter_speeds().reduce(f64::max));
        measured_speed.map_or(1.0, |speed| (speed / min_speed).max(1.0))
    }
}

/// Returns the minimum run duration for reliable polled measurements: three poll intervals.
pub(super) fn get_min_polled_duration(site: &Site) -> Seconds {
    site.accounting.poll_interval.unwrap_or(Seconds(30)) * 3
}
