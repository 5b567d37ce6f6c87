//! The resources that the scheduler grants for a request, after defaults and rounding.

use super::{MemoryRules, NodeType, Queue, Site};
use crate::request::{MemoryRequest, RequestPart};
use crate::{Bytes, Dialect, Request, Resources, Seconds};

/// The resources granted to one part of a request.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ResourceGrant {
    /// Nodes or PBS chunks: the requested count, or else the minimum that fits the part.
    pub nodes: u32,
    /// As the scheduler allocates and bills them.
    pub cpus: u32,
    pub gpus: u32,
    pub memory: Option<Bytes>,
    pub adjustments: Vec<Adjustment>,
}

/// The reason that a grant differs from the request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Adjustment {
    DefaultMemory(MemoryRequest),
    /// Memory above the per-CPU cap increases the CPU allocation.
    MemoryCap {
        per_cpu: Bytes,
        requested: u32,
        allocated: u32,
    },
    /// Cores are allocated with all their hardware threads.
    WholeCores {
        threads: u32,
    },
    WholeNodes,
}

/// A part divided into the scheduler's indivisible units: nodes, chunks or tasks.
pub(super) struct SchedulingUnits {
    pub count: u32,
    /// The scheduler CPUs of the largest unit.
    pub cpus: u32,
    pub gpus: u32,
    pub memory: Option<Bytes>,
    pub can_share_node: bool,
}

/// A part after defaults and the memory cap.
struct AdjustedPart {
    cpus: u32,
    memory: Option<MemoryRequest>,
    adjustments: Vec<Adjustment>,
}

pub(super) fn is_exclusive(request: &Request, queue: Option<&Queue>) -> bool {
    request.exclusive || queue.is_some_and(|queue| queue.exclusive)
}

impl Site {
    /// Returns `request` with this site's Torque GPU properties converted to GPU counts.
    pub fn normalize_request(&self, request: &Request) -> Request {
        let mut request = request.clone();
        for part in request.parts.iter_mut().filter(|part| part.gpus == 0) {
            if part.features.iter().any(|feature| self.scheduler.gpu_properties.contains(feature)) {
                part.gpus = part.nodes.unwrap_or(1);
            }
        }
        request
    }

    /// Returns the totals granted to `request`. A total that depends on the node type is the minimum over the types.
    pub fn compute_granted_totals(&self, request: &Request) -> Resources {
        self.compute_placement(request).granted
    }

    /// Returns the effective memory rules: `node` overrides `queue`, which overrides the site.
    pub(super) fn resolve_memory_rules(&self, queue: Option<&Queue>, node: Option<&NodeType>) -> MemoryRules {
        let queue_rules = queue.map_or(&self.memory, |queue| &queue.memory);
        let has_default = queue_rules.default_per_cpu.or(queue_rules.default_per_node).is_some();
        let has_cap = queue_rules.max_per_cpu.or(queue_rules.max_per_node).is_some();
        let (defaults, caps) =
            (if has_default { queue_rules } else { &self.memory }, if has_cap { queue_rules } else { &self.memory });
        let per_cpu = node.and_then(|node| node.memory_per_cpu);
        MemoryRules {
            default_per_cpu: per_cpu.or(defaults.default_per_cpu),
            default_per_node: defaults.default_per_node,
            default_per_gpu: queue_rules.default_per_gpu.or(self.memory.default_per_gpu),
            max_per_cpu: per_cpu.or(caps.max_per_cpu).filter(|cap| cap.0 > 0),
            max_per_node: caps.max_per_node,
        }
    }

    pub(super) fn get_default_time(&self, queue: Option<&Queue>) -> Option<Seconds> {
        queue.and_then(|queue| queue.default_time.or(queue.limits.max_time))
    }

    /// Returns the number of scheduler CPUs that each CPU of `request` occupies on `node`.
    fn get_threads_per_cpu(&self, node: &NodeType, request: &Request) -> u32 {
        if request.one_thread_per_core.unwrap_or(self.scheduler.one_thread_per_core) {
            node.get_threads_per_core()
        } else {
            1
        }
    }

    /// Returns the CPU count of `node`, in the CPU unit of `request`.
    pub(super) fn get_usable_cpus(&self, node: &NodeType, request: &Request) -> Option<u32> {
        Some(node.count_cpus()? / self.get_threads_per_cpu(node, request))
    }

    fn apply_memory_rules(&self, part: &RequestPart, queue: Option<&Queue>, node: Option<&NodeType>) -> AdjustedPart {
        let rules = self.resolve_memory_rules(queue, node);
        let mut adjusted = AdjustedPart { cpus: part.cpus, memory: part.memory, adjustments: Vec::new() };
        if part.memory.is_none() {
            adjusted.memory = (rules.default_per_gpu.filter(|_| part.gpus > 0).map(MemoryRequest::PerGpu))
                .or(rules.default_per_cpu.map(MemoryRequest::PerCpu))
                .or(rules.default_per_node.map(MemoryRequest::PerNode));
            adjusted.adjustments.extend(adjusted.memory.map(Adjustment::DefaultMemory));
        }
        let Some(cap) = rules.max_per_cpu else { return adjusted };
        let count_required_cpus = |memory: Bytes| u32::try_from(memory.0.div_ceil(cap.0)).unwrap_or(u32::MAX);
        let nodes = part.nodes.unwrap_or(1);
        match adjusted.memory {
            Some(MemoryRequest::PerCpu(unit_memory)) if unit_memory > cap => {
                adjusted.cpus = part.cpus.saturating_mul(count_required_cpus(unit_memory));
                adjusted.memory =
                    Some(MemoryRequest::PerCpu((unit_memory / count_required_cpus(unit_memory)).round_up(Bytes::MIB)));
            }
            Some(MemoryRequest::PerNode(unit_memory)) => {
                adjusted.cpus = part.cpus.max(count_required_cpus(unit_memory).saturating_mul(nodes))
            }
            Some(MemoryRequest::Total(total_memory)) => {
                adjusted.cpus = part.cpus.max(count_required_cpus(total_memory / nodes).saturating_mul(nodes))
            }
            _ => {}
        }
        if adjusted.cpus > part.cpus {
            adjusted.adjustments.push(Adjustment::MemoryCap {
                per_cpu: cap,
                requested: part.cpus,
                allocated: adjusted.cpus,
            });
        }
        adjusted
    }

    pub(super) fn split_into_units(
        &self,
        request: &Request,
        part: &RequestPart,
        queue: Option<&Queue>,
        node: &NodeType,
    ) -> SchedulingUnits {
        let adjusted = self.apply_memory_rules(part, queue, Some(node));
        let tasks = part.tasks.max(1);
        let count = part.nodes.unwrap_or(tasks).max(1);
        let distributes_tasks = request.dialect.syntax().distributes_tasks;
        // A Slurm task is never split across nodes, so the maximum per node is an integer number of tasks.
        let task_cpus =
            if distributes_tasks { part.get_cpus_per_task().saturating_mul(tasks.div_ceil(count)) } else { 0 };
        let cpus = match adjusted.memory {
            Some(MemoryRequest::PerCpu(_)) => task_cpus.saturating_mul(adjusted.cpus / part.cpus.max(1)),
            _ => task_cpus,
        };
        // Per-node memory adds its CPUs once for each node, not for each task.
        let cpus = cpus.max(adjusted.cpus.div_ceil(count));
        let gpus = if part.nodes.is_some() { part.gpus.div_ceil(count) } else { part.gpus.min(1) };
        let memory = match adjusted.memory {
            Some(MemoryRequest::PerNode(unit_memory)) => Some(unit_memory),
            Some(MemoryRequest::PerCpu(unit_memory)) => Some(unit_memory * cpus),
            Some(MemoryRequest::PerGpu(unit_memory)) => Some(unit_memory * gpus),
            Some(MemoryRequest::Total(total_memory)) => Some(total_memory / count),
            Some(MemoryRequest::All) | None => None,
        };
        let cpus = cpus.saturating_mul(self.get_threads_per_cpu(node, request));
        SchedulingUnits { count, cpus, gpus, memory, can_share_node: !distributes_tasks || part.nodes.is_none() }
    }

    /// Returns the grant for `part`. `assignment` is the node type and the required node count; if it is `None`, only
    /// defaults and caps apply.
    pub(super) fn compute_grant(
        &self,
        request: &Request,
        part: &RequestPart,
        queue: Option<&Queue>,
        assignment: Option<(&NodeType, u32)>,
    ) -> ResourceGrant {
        let node = assignment.map(|(node, _)| node);
        let host_count = assignment.map_or(1, |(_, host_count)| host_count);
        let nodes = part.nodes.unwrap_or(host_count);
        let AdjustedPart { mut cpus, memory, mut adjustments } =
            self.apply_memory_rules(&RequestPart { nodes: Some(nodes), ..part.clone() }, queue, node);
        let mut gpus = part.gpus;
        let mut usable_cpus = cpus;
        if let Some(node) = node {
            let threads_per_cpu = self.get_threads_per_cpu(node, request);
            let rounded_cpus = cpus
                .saturating_mul(threads_per_cpu)
                .checked_next_multiple_of(node.get_threads_per_core())
                .unwrap_or(u32::MAX);
            let rounded_cpus = rounded_cpus.max(nodes.saturating_mul(node.get_threads_per_core()));
            if let Some(per_node) = node.count_cpus().filter(|_| is_exclusive(request, queue)) {
                cpus = per_node.saturating_mul(host_count);
                gpus = node.count_gpus().map_or(gpus, |per_node| per_node.saturating_mul(host_count));
                adjustments.push(Adjustment::WholeNodes);
            } else if request.dialect == Dialect::Slurm && rounded_cpus > cpus {
                cpus = rounded_cpus;
                adjustments.push(Adjustment::WholeCores { threads: node.get_threads_per_core() });
            }
            usable_cpus = cpus / threads_per_cpu;
        }
        let max_memory = node.and_then(|node| node.memory).map(|per_node| per_node * host_count);
        let memory = match memory {
            Some(MemoryRequest::All) => max_memory,
            memory => RequestPart { nodes: Some(nodes), cpus: usable_cpus, gpus, memory, ..RequestPart::default() }
                .compute_total_memory(),
        };
        let memory = memory.map(|memory| max_memory.map_or(memory, |max_memory| memory.min(max_memory)));
        ResourceGrant { nodes, cpus, gpus, memory, adjustments }
    }
}
