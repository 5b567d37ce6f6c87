//! What a job costs in the site's billing or fair-share units.

use serde::Serialize;

use super::{Adjustment, Billing, BillingRule, NodeType, Queue, ResourceGrant, Site};
use crate::{Bytes, Job, Request, Resources, Seconds, Text};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Cost<'a> {
    /// The minimum over the eligible node types.
    pub per_hour: f64,
    /// The maximum over the eligible node types.
    #[serde(rename = "most_per_hour")]
    pub max_per_hour: f64,
    /// In the plural: "billing units".
    pub unit: &'a str,
}

impl Cost<'_> {
    pub fn compute_total(&self, duration: Seconds) -> f64 {
        self.per_hour * duration.as_hours()
    }
}

impl Billing {
    /// Returns Slurm's default billing, which applies when no weights are configured.
    pub fn new_cpu_only() -> Self {
        Self { cpu: 1.0, gpu: Some(0.0), truncate: true, ..Self::default() }
    }

    fn compute_gpu_cost(&self, gpus: u32, model: Option<&str>) -> Option<f64> {
        let model_entry =
            self.gpu_models.iter().find(|(name, _)| model.is_some_and(|model| name.eq_ignore_ascii_case(model)));
        let weight_per_gpu = model_entry.map(|(_, weight)| *weight).or(self.gpu);
        if gpus == 0 { Some(0.0) } else { Some(weight_per_gpu? * f64::from(gpus)) }
    }

    fn compute_hourly_cost(&self, grant: &ResourceGrant, model: Option<&str>) -> Option<f64> {
        let memory = if self.memory_gib > 0.0 { grant.memory?.as_gib() * self.memory_gib } else { 0.0 };
        let (cpus, nodes) = (f64::from(grant.cpus) * self.cpu, f64::from(grant.nodes) * self.node);
        let gpus = self.compute_gpu_cost(grant.gpus, model)?;
        let cost = match self.rule {
            BillingRule::Sum => cpus + memory + nodes + gpus,
            BillingRule::Max => cpus.max(memory).max(nodes).max(gpus),
            BillingRule::MaxPlusGpus => cpus.max(memory).max(nodes) + gpus,
        };
        Some(if self.truncate { (cost + 1e-9).floor() } else { cost })
    }
}

/// One possible queue, node type and grant for a part.
struct BillingOption<'a, 'b> {
    queue: Option<&'a Queue>,
    node: Option<&'a NodeType>,
    grant: &'b ResourceGrant,
    model: Option<&'b str>,
}

impl Site {
    fn resolve_billing<'a>(&'a self, queue: Option<&'a Queue>, node: Option<&'a NodeType>) -> Option<&'a Billing> {
        (node.and_then(|node| node.billing.as_ref()))
            .or(queue.and_then(|queue| queue.billing.as_ref()))
            .or(self.billing.as_ref())
    }

    fn compute_cost_range<'a>(&'a self, options: &[BillingOption<'a, '_>]) -> Option<Cost<'a>> {
        let mut range: Option<Cost> = None;
        for option in options {
            let billing = self.resolve_billing(option.queue, option.node)?;
            let node_model =
                option.node.and_then(|node| node.find_matching_gpus(option.model).next()?.model.as_deref());
            let cost = billing.compute_hourly_cost(option.grant, node_model.or(option.model))?;
            let unit = billing.unit.as_ref().or(self.billing.as_ref().and_then(|site| site.unit.as_ref()));
            let unit = unit.map_or("billing units", Text::as_str);
            let (min_cost, max_cost) = range.map_or((cost, cost), |current| (current.per_hour, current.max_per_hour));
            range = Some(Cost { per_hour: min_cost.min(cost), max_per_hour: max_cost.max(cost), unit });
        }
        range
    }

    /// Calls `callback` with the billing options of each part of `request`.
    fn map_parts<'a, T>(
        &'a self,
        request: &Request,
        callback: impl Fn(&[BillingOption<'a, '_>]) -> Option<T>,
    ) -> Option<Vec<T>> {
        let placement = self.compute_placement(request);
        let parts = request.parts.iter().zip(&placement.parts).map(|(part, part_placement)| {
            let model = part.gpu_type.as_deref();
            let assigned = part_placement.assignments.iter().map(|assignment| BillingOption {
                queue: assignment.queue,
                node: Some(assignment.node),
                grant: &assignment.grant,
                model,
            });
            let fallback = BillingOption {
                queue: placement.queues.first().copied(),
                node: None,
                grant: &part_placement.grant,
                model,
            };
            callback(&assigned.chain(part_placement.assignments.is_empty().then_some(fallback)).collect::<Vec<_>>())
        });
        parts.collect()
    }

    /// Returns the hourly cost of `request`; for an array, of one task.
    pub fn compute_request_cost(&self, request: &Request) -> Option<Cost<'_>> {
        self.map_parts(request, |options| self.compute_cost_range(options))?.into_iter().reduce(|a, b| Cost {
            per_hour: a.per_hour + b.per_hour,
            max_per_hour: a.max_per_hour + b.max_per_hour,
            unit: a.unit,
        })
    }

    /// Returns the hourly cost of the `allocated` totals. An empty `queue` or `gpu_type` means unknown.
    pub fn compute_allocation_cost(&self, allocated: &Resources, queue: &str, gpu_type: &str) -> Option<Cost<'_>> {
        let (nodes, cpus, gpus) = (allocated.nodes.unwrap_or(1), allocated.cpus?, allocated.gpus.unwrap_or(0));
        let grant = &ResourceGrant { nodes, cpus, gpus, memory: allocated.mem_bytes, adjustments: Vec::new() };
        let model = Some(gpu_type).filter(|model| !model.is_empty());
        let queue = self
            .find_queue(queue)
            .or_else(|| self.queues.iter().find(|candidate| candidate.default && queue.is_empty()));
        let is_eligible = |node: &&NodeType| match gpus {
            0 => !node.gpu_jobs_only,
            _ => node.find_matching_gpus(model).next().is_some(),
        };
        let billed_nodes = self.nodes.iter().filter(|node| node.billing.is_some()).filter(is_eligible);
        let options: Vec<BillingOption> =
            billed_nodes.map(|node| BillingOption { queue, node: Some(node), grant, model }).collect();
        if options.is_empty() {
            self.compute_cost_range(&[BillingOption { queue, node: None, grant, model }])
        } else {
            self.compute_cost_range(&options)
        }
    }

    /// Returns the hourly cost of `job`, using the scheduler's `billing` value if the record has one.
    pub fn compute_job_cost(&self, job: &Job) -> Option<Cost<'_>> {
        let billed = job.billing.map(|units| units as f64);
        let billed = billed.map(|per_hour| Cost { per_hour, max_per_hour: per_hour, unit: "billing units" });
        billed.or_else(|| self.compute_allocation_cost(&job.requested, &job.queue, &job.gpu_type))
    }

    /// Returns the memory included in the cost of the CPUs, GPUs or nodes of `request`. Reducing memory below it saves
    /// nothing.
    pub fn compute_included_memory(&self, request: &Request) -> Option<Bytes> {
        let mut without_memory = request.clone();
        // Clears the memory request, to exclude CPUs added by the memory cap.
        without_memory.parts.iter_mut().for_each(|part| part.memory = None);
        let parts = self.map_parts(&without_memory, |options| {
            options.iter().map(|option| self.compute_option_memory(option)).min()?
        })?;
        Some(parts.into_iter().sum())
    }

    fn compute_option_memory(&self, option: &BillingOption) -> Option<Bytes> {
        let (grant, billing) = (option.grant, self.resolve_billing(option.queue, option.node));
        if grant.adjustments.contains(&Adjustment::WholeNodes) {
            return Some(option.node?.memory? * grant.nodes);
        }
        if let Some(billing) = billing.filter(|billing| billing.memory_gib > 0.0) {
            let gpus = if billing.rule == BillingRule::Max {
                billing.compute_gpu_cost(grant.gpus, option.model)?
            } else {
                0.0
            };
            let dominant = (f64::from(grant.cpus) * billing.cpu).max(gpus);
            return (billing.rule != BillingRule::Sum).then(|| Bytes::GIB.times(dominant / billing.memory_gib));
        }
        let rules = self.resolve_memory_rules(option.queue, option.node);
        rules.max_per_cpu.filter(|cap| rules.default_per_cpu == Some(*cap)).map(|cap| cap * grant.cpus)
    }
}
