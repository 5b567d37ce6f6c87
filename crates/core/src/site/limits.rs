//! Queues, and the limits that a request must satisfy.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Billing, Site, quantity};
use crate::{Bytes, Request, Resources, Seconds, Text};

/// Limits on one job's totals.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    #[serde(with = "quantity")]
    pub min_time: Option<Seconds>,
    #[serde(with = "quantity")]
    pub max_time: Option<Seconds>,
    pub min_nodes: Option<u32>,
    pub max_nodes: Option<u32>,
    pub min_cpus: Option<u32>,
    pub max_cpus: Option<u32>,
    pub min_gpus: Option<u32>,
    pub max_gpus: Option<u32>,
    #[serde(with = "quantity")]
    pub min_memory: Option<Bytes>,
    #[serde(with = "quantity")]
    pub max_memory: Option<Bytes>,
    /// Nodes times the time limit.
    #[serde(with = "quantity")]
    pub max_node_time: Option<Seconds>,
    /// For a QOS: whether its jobs may exceed their queue's limits.
    pub overrides_queue: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MemoryRules {
    #[serde(with = "quantity")]
    pub default_per_cpu: Option<Bytes>,
    /// For each node, or PBS chunk.
    #[serde(with = "quantity")]
    pub default_per_node: Option<Bytes>,
    #[serde(with = "quantity")]
    pub default_per_gpu: Option<Bytes>,
    /// More memory is granted by adding CPUs.
    #[serde(with = "quantity")]
    pub max_per_cpu: Option<Bytes>,
    #[serde(with = "quantity")]
    pub max_per_node: Option<Bytes>,
}

/// A queue or partition.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Queue {
    pub name: Text,
    /// A job that specifies no queue is routed to the first default queue that accepts it.
    #[serde(default)]
    pub default: bool,
    /// A routing queue forwards a job to the first of these queues that accepts it.
    #[serde(default)]
    pub routes_to: Vec<Text>,
    /// Whether every job is allocated whole nodes.
    #[serde(default)]
    pub exclusive: bool,
    /// A CPU count above this must be a multiple of it. A GPU job has at least this many per GPU.
    pub cpu_multiple: Option<u32>,
    /// The time limit of a job that requests none.
    #[serde(default, with = "quantity")]
    pub default_time: Option<Seconds>,
    #[serde(default)]
    pub limits: Limits,
    #[serde(default)]
    pub memory: MemoryRules,
    pub billing: Option<Billing>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Resource {
    Time,
    NodeTime,
    Memory,
    Cpus,
    Nodes,
    Gpus,
}

/// A limit that a request violates. Amounts are counts, bytes or seconds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LimitViolation {
    pub resource: Resource,
    pub requested: u64,
    pub limit: u64,
    /// The owner of the limit, formatted for messages: "queue gpu".
    pub owner: String,
}

/// The allowed range for advice. Amounts are job totals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bounds {
    pub min_time: Option<Seconds>,
    pub max_time: Option<Seconds>,
    pub min_cpus: Option<u32>,
    pub max_cpus: Option<u32>,
    pub min_memory: Option<Bytes>,
    pub max_memory: Option<Bytes>,
}

impl Resource {
    pub fn format_amount(self, amount: u64) -> String {
        match self {
            Self::Time => Seconds(amount).to_string(),
            Self::NodeTime => format!("{:.0} node-hours", Seconds(amount).as_hours()),
            Self::Memory => format!("{} of memory", Bytes(amount)),
            Self::Cpus => crate::text::format_count(amount, "CPU"),
            Self::Nodes => crate::text::format_count(amount, "node"),
            Self::Gpus => crate::text::format_count(amount, "GPU"),
        }
    }
}

impl LimitViolation {
    pub fn is_above_limit(&self) -> bool {
        self.requested > self.limit
    }
}

impl fmt::Display for LimitViolation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (requested, limit) = (self.resource.format_amount(self.requested), self.resource.format_amount(self.limit));
        let rule = if self.is_above_limit() { "allows at most" } else { "takes at least" };
        write!(f, "the job asks for {requested}, and {} {rule} {limit}", self.owner)
    }
}

impl Limits {
    /// Returns the limits that `totals` violates. An unknown total violates none.
    pub fn find_violations(&self, totals: &Resources, owner: impl std::fmt::Display) -> Vec<LimitViolation> {
        let count = |count: Option<u32>| count.map(u64::from);
        let time = |time: Option<Seconds>| time.map(|time| time.0);
        let size = |size: Option<Bytes>| size.map(|size| size.0);
        let node_time = totals.seconds.map(|time| time * totals.nodes.unwrap_or(1));
        let rows = [
            (Resource::Gpus, count(totals.gpus), count(self.min_gpus), count(self.max_gpus)),
            (Resource::Nodes, count(totals.nodes), count(self.min_nodes), count(self.max_nodes)),
            (Resource::Cpus, count(totals.cpus), count(self.min_cpus), count(self.max_cpus)),
            (Resource::Memory, size(totals.mem_bytes), size(self.min_memory), size(self.max_memory)),
            (Resource::Time, time(totals.seconds), time(self.min_time), time(self.max_time)),
            (Resource::NodeTime, time(node_time), None, time(self.max_node_time)),
        ];
        let to_violation = |(resource, requested, min, max): (Resource, Option<u64>, Option<u64>, Option<u64>)| {
            let requested = requested?;
            let limit = min.filter(|min| requested < *min).or(max.filter(|max| requested > *max))?;
            Some(LimitViolation { resource, requested, limit, owner: owner.to_string() })
        };
        rows.into_iter().filter_map(to_violation).collect()
    }

    /// Returns these limits, with each unset one taken from `fallback`.
    pub fn with_fallback(self, fallback: &Self) -> Self {
        Self {
            min_time: self.min_time.or(fallback.min_time),
            max_time: self.max_time.or(fallback.max_time),
            min_nodes: self.min_nodes.or(fallback.min_nodes),
            max_nodes: self.max_nodes.or(fallback.max_nodes),
            min_cpus: self.min_cpus.or(fallback.min_cpus),
            max_cpus: self.max_cpus.or(fallback.max_cpus),
            min_gpus: self.min_gpus.or(fallback.min_gpus),
            max_gpus: self.max_gpus.or(fallback.max_gpus),
            min_memory: self.min_memory.or(fallback.min_memory),
            max_memory: self.max_memory.or(fallback.max_memory),
            max_node_time: self.max_node_time.or(fallback.max_node_time),
            ..self
        }
    }

    fn to_bounds(&self, nodes: u32) -> Bounds {
        Bounds {
            min_time: self.min_time,
            max_time: min_limit(
                self.max_time,
                self.max_node_time.map(|time| Seconds(time.0 / u64::from(nodes.max(1)))),
            ),
            min_cpus: self.min_cpus,
            max_cpus: self.max_cpus,
            min_memory: self.min_memory,
            max_memory: self.max_memory,
        }
    }
}

fn min_limit<T: Ord>(a: Option<T>, b: Option<T>) -> Option<T> {
    a.into_iter().chain(b).min()
}

impl Bounds {
    fn to_union(self, other: Self) -> Self {
        fn max_limit<T: Ord>(a: Option<T>, b: Option<T>) -> Option<T> {
            Some(a?.max(b?))
        }
        Self {
            min_time: self.min_time.min(other.min_time),
            max_time: max_limit(self.max_time, other.max_time),
            min_cpus: self.min_cpus.min(other.min_cpus),
            max_cpus: max_limit(self.max_cpus, other.max_cpus),
            min_memory: self.min_memory.min(other.min_memory),
            max_memory: max_limit(self.max_memory, other.max_memory),
        }
    }

    fn to_intersection(self, other: Self) -> Self {
        Self {
            min_time: self.min_time.max(other.min_time),
            max_time: min_limit(self.max_time, other.max_time),
            min_cpus: self.min_cpus.max(other.min_cpus),
            max_cpus: min_limit(self.max_cpus, other.max_cpus),
            min_memory: self.min_memory.max(other.min_memory),
            max_memory: min_limit(self.max_memory, other.max_memory),
        }
    }
}

impl Site {
    /// Returns the limits that apply to `request` in every queue, each with its owner.
    pub(super) fn collect_global_limits(&self, request: &Request) -> Vec<(&Limits, String)> {
        let mut global_limits = vec![(&self.limits, "this site".to_owned())];
        for (kind, table, name) in [("QOS", &self.qos, &request.qos), ("account", &self.accounts, &request.account)] {
            let found = name.as_ref().and_then(|name| table.get_key_value(name));
            global_limits.extend(found.map(|(name, limits)| (limits, format!("{kind} {name}"))));
        }
        global_limits
    }

    pub(super) fn get_queue_limits(&self, queue: &Queue, request: &Request) -> Limits {
        let is_overridden =
            request.qos.as_ref().and_then(|name| self.qos.get(name)).is_some_and(|qos| qos.overrides_queue);
        if is_overridden { Limits::default() } else { queue.limits.clone() }
    }

    /// Returns the range of each resource of `request`, with the others fixed, that queues, routing, policy and node
    /// sizes allow.
    pub fn compute_bounds(&self, request: &Request) -> Bounds {
        let request = &self.normalize_request(request);
        let nodes = request.compute_totals().nodes.unwrap_or(1);
        let find_eligible_queues = |variable_resources: &[Resource]| {
            let queues = self.find_reachable_queues(request).into_iter();
            let eligible = |queue: &&Queue| {
                self.find_queue_violations(queue, request).iter().all(|b| variable_resources.contains(&b.resource))
            };
            let eligible: Vec<&Queue> = queues.filter(eligible).collect();
            if eligible.is_empty() && !self.queues.is_empty() {
                self.compute_placement(request).queues
            } else {
                eligible
            }
        };
        // Any eligible queue is sufficient, so the result is the union; a queue with no limit makes it unbounded.
        let compute_union = |variable_resources: &[Resource]| {
            let queues = find_eligible_queues(variable_resources);
            let queue_bounds = queues.iter().map(|queue| {
                self.get_queue_limits(queue, request)
                    .to_bounds(nodes)
                    .to_intersection(self.compute_node_bounds(request, Some(queue)))
            });
            queue_bounds.reduce(Bounds::to_union).unwrap_or_else(|| self.compute_node_bounds(request, None))
        };
        let Bounds { min_time, max_time, .. } = compute_union(&[Resource::Time, Resource::NodeTime]);
        let Bounds { min_cpus, max_cpus, .. } = compute_union(&[Resource::Cpus, Resource::Time]);
        let Bounds { min_memory, max_memory, .. } = compute_union(&[Resource::Memory, Resource::Time]);
        let queues = Bounds { min_time, max_time, min_cpus, max_cpus, min_memory, max_memory };
        let global_limits = self.collect_global_limits(request).into_iter().map(|(limits, _)| limits);
        global_limits
            .chain([&self.select_policy(request).limits])
            .fold(queues, |combined, limits| combined.to_intersection(limits.to_bounds(nodes)))
    }

    /// Returns the maximum CPUs and memory that the nodes of `queue` can allocate to `request`.
    fn compute_node_bounds(&self, request: &Request, queue: Option<&Queue>) -> Bounds {
        let mut totals = (Some(0u32), Some(Bytes(0)));
        for part in &request.parts {
            let types: Vec<_> =
                self.nodes.iter().filter(|node| self.find_exclusion_reason(node, part, queue).is_none()).collect();
            let has_complete_inventory = !types.is_empty() && !self.unlisted_nodes;
            let nodes = part.nodes.unwrap_or(part.tasks).max(1);
            let cpus: Option<Vec<u32>> = types.iter().map(|node| self.get_usable_cpus(node, request)).collect();
            let cpus = cpus.and_then(|values| values.into_iter().max()).filter(|_| has_complete_inventory);
            let memory: Option<Vec<Bytes>> = types.iter().map(|node| node.memory).collect();
            let memory = memory.and_then(|values| values.into_iter().max()).filter(|_| has_complete_inventory);
            let memory = min_limit(memory, self.resolve_memory_rules(queue, None).max_per_node);
            // Per-node memory with no node count is counted once, as in `RequestPart::compute_total_memory`.
            let per_node = matches!(part.memory, Some(crate::request::MemoryRequest::PerNode(_)));
            let memory_nodes = if per_node { part.nodes.unwrap_or(1) } else { nodes };
            totals.0 = totals.0.zip(cpus).map(|(sum, cpus)| sum.saturating_add(cpus.saturating_mul(nodes)));
            totals.1 = totals.1.zip(memory).map(|(sum, memory)| sum + memory * memory_nodes);
        }
        Bounds { max_cpus: totals.0, max_memory: totals.1, ..Bounds::default() }
    }
}
