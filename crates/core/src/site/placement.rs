//! Placement of a request: its queue, and the node types that can run it.

use super::grant::{SchedulingUnits, is_exclusive};
use super::{LimitViolation, NodeType, PlacementError, Queue, ResourceGrant, Site};
use crate::request::{Layout, MemoryRequest, RequestPart};
use crate::{Bytes, Request, Resources};

#[derive(Clone, Debug)]
pub struct Placement<'a> {
    /// The queues that accept the job or, if none does, the closest match. Empty if unknown.
    pub queues: Vec<&'a Queue>,
    /// The site, queue, QOS and account limits that the request violates. Policy limits are excluded.
    pub violations: Vec<LimitViolation>,
    /// One for each part of the request.
    pub parts: Vec<PartPlacement<'a>>,
    /// A total that depends on the node type is the minimum over the types.
    pub granted: Resources,
}

#[derive(Clone, Debug)]
pub struct PartPlacement<'a> {
    pub assignments: Vec<NodeAssignment<'a>>,
    pub errors: Vec<(&'a NodeType, PlacementError)>,
    /// Whether the part is known to fit no node type. If this is false and `assignments` is empty, the site's node data
    /// is insufficient.
    pub is_impossible: bool,
    /// The grant of the assignment with the fewest CPUs or, if there is none, from the site's defaults only.
    pub grant: ResourceGrant,
}

#[derive(Clone, Debug)]
pub struct NodeAssignment<'a> {
    pub node: &'a NodeType,
    pub queue: Option<&'a Queue>,
    /// The minimum number of nodes of this type that the part requires.
    pub host_count: u32,
    /// The fraction of the part that fits on one node; 1 or more means the entire part.
    pub fraction_per_node: f64,
    pub grant: ResourceGrant,
}

impl<'a> Placement<'a> {
    /// Returns the distinct node types that any part can be assigned to.
    pub fn collect_node_types(&self) -> Vec<&'a NodeType> {
        let mut types: Vec<&NodeType> = Vec::new();
        for assignment in self.parts.iter().flat_map(|part_placement| &part_placement.assignments) {
            if !types.iter().any(|existing| std::ptr::eq(*existing, assignment.node)) {
                types.push(assignment.node);
            }
        }
        types
    }

    /// Returns whether no known limit or node size prevents the job from running.
    pub fn is_possible(&self) -> bool {
        self.violations.is_empty() && !self.parts.iter().any(|part_placement| part_placement.is_impossible)
    }
}

impl PartPlacement<'_> {
    /// Returns the errors of the node types that are closest to fitting, closest first.
    pub fn find_closest_errors(&self) -> Vec<&(&NodeType, PlacementError)> {
        let get_check_order = |error: &PlacementError| match error {
            PlacementError::OtherQueue => 0,
            PlacementError::NoSuchGpu(_) => 1,
            PlacementError::Constraint(_) => 2,
            PlacementError::ReservedForGpuJobs => 3,
            _ => 4,
        };
        let max_check_order = self.errors.iter().map(|(_, error)| get_check_order(error)).max();
        let mut closest: Vec<_> =
            self.errors.iter().filter(|(_, error)| Some(get_check_order(error)) == max_check_order).collect();
        closest.sort_by_key(|(_, error)| {
            std::cmp::Reverse(match error {
                PlacementError::Gpus { requested, available }
                | PlacementError::Cpus { requested, available }
                | PlacementError::Nodes { requested, available } => {
                    u64::from(*available) * 1000 / u64::from(*requested).max(1)
                }
                PlacementError::Memory { requested, available } => {
                    (available.share_of(*requested).unwrap_or(0.0) * 1000.0) as u64
                }
                _ => 0,
            })
        });
        closest
    }

    /// Formats the errors of the closest node types as a clause.
    pub fn format_failure_reason(&self) -> String {
        let closest = self.find_closest_errors();
        match closest.first() {
            Some((_, PlacementError::OtherQueue)) => "its queue has no nodes".to_owned(),
            Some((_, PlacementError::NoSuchGpu(None))) => "no node that it can reach has a GPU".to_owned(),
            Some((_, PlacementError::NoSuchGpu(Some(model)))) => {
                format!("no node that it can reach has a GPU named {model}")
            }
            Some((_, PlacementError::Constraint(expression))) => {
                format!("no node that it can otherwise use matches {expression}")
            }
            _ => closest
                .iter()
                .take(3)
                .map(|(node, error)| format!("{} {error}", node.name))
                .collect::<Vec<_>>()
                .join("; "),
        }
    }
}

/// Fractions that sum to this value cover the entire part, allowing for rounding error.
pub(super) const FULL_COVERAGE_THRESHOLD: f64 = 1.0 - 1e-9;

/// Routing queues nest one or two levels deep; a greater depth than this implies a cycle.
const MAX_ROUTING_DEPTH: usize = 4;

impl Site {
    pub fn compute_placement(&self, request: &Request) -> Placement<'_> {
        let request = &self.normalize_request(request);
        let placement = self.place_in_queues(request, self.route_request(request));
        let is_queue_assumed = request.queue.is_none() && self.scheduler.chooses_queue;
        if is_queue_assumed && !placement.is_possible() { self.place_in_queues(request, Vec::new()) } else { placement }
    }

    fn place_in_queues<'a>(&'a self, request: &Request, queues: Vec<&'a Queue>) -> Placement<'a> {
        let layout = |index| request.layouts.get(index).filter(|_| request.layouts.len() == request.parts.len());
        let to_part_placement =
            |(index, part)| self.place_part(request, part, layout(index).copied().unwrap_or_default(), &queues);
        let parts: Vec<PartPlacement> = request.parts.iter().enumerate().map(to_part_placement).collect();
        let sum_minimums = |get_amount: fn(&ResourceGrant) -> Option<u64>| {
            let get_minimum = |part: &PartPlacement| {
                part.assignments
                    .iter()
                    .map(|assignment| get_amount(&assignment.grant))
                    .min()
                    .unwrap_or(get_amount(&part.grant))
            };
            parts.iter().filter_map(get_minimum).reduce(u64::saturating_add)
        };
        let to_count = |total: Option<u64>| total.map(|total| u32::try_from(total).unwrap_or(u32::MAX));
        let requested = request.compute_totals();
        let granted = Resources {
            nodes: requested.nodes,
            cpus: to_count(sum_minimums(|grant| Some(grant.cpus.into()))),
            gpus: to_count(sum_minimums(|grant| Some(grant.gpus.into()))),
            mem_bytes: sum_minimums(|grant| grant.memory.map(|memory| memory.0)).map(Bytes),
            seconds: request.walltime.or(self.get_default_time(queues.first().copied())),
        };
        let mut violations = queues.first().map(|queue| self.find_queue_violations(queue, request)).unwrap_or_default();
        for (limits, owner) in self.collect_global_limits(request) {
            violations.extend(limits.find_violations(&requested, owner));
        }
        Placement { queues, violations, parts, granted }
    }

    pub(super) fn find_queue_violations(&self, queue: &Queue, request: &Request) -> Vec<LimitViolation> {
        self.get_queue_limits(queue, request)
            .find_violations(&request.compute_totals(), format_args!("queue {}", queue.name))
    }

    /// Returns the execution queues that `request` can reach, in routing order.
    pub(super) fn find_reachable_queues(&self, request: &Request) -> Vec<&Queue> {
        let mut queues: Vec<&Queue> = match &request.queue {
            Some(names) => names.split(',').filter_map(|name| self.find_queue(name.split('@').next()?)).collect(),
            None => self.queues.iter().filter(|queue| queue.default).collect(),
        };
        for _ in 0..MAX_ROUTING_DEPTH {
            let mut next_queues: Vec<&Queue> = Vec::new();
            for queue in queues {
                let destinations = queue.routes_to.iter().filter_map(|name| self.find_queue(name));
                for queue in destinations.chain(queue.routes_to.is_empty().then_some(queue)) {
                    if !next_queues.iter().any(|existing| existing.name == queue.name) {
                        next_queues.push(queue);
                    }
                }
            }
            queues = next_queues;
        }
        queues
    }

    fn route_request(&self, request: &Request) -> Vec<&Queue> {
        let reachable = self.find_reachable_queues(request);
        // A queue with `min_memory` ranks last for a job that specifies no memory.
        let get_unmet_min_memory =
            |queue: &Queue| queue.limits.min_memory.filter(|_| request.compute_totals().mem_bytes.is_none());
        let mut accepting_queues: Vec<&Queue> =
            reachable.iter().copied().filter(|queue| self.find_queue_violations(queue, request).is_empty()).collect();
        accepting_queues.sort_by_key(|queue| get_unmet_min_memory(queue));
        if accepting_queues.is_empty() {
            // The closest queue is the one for this job type, so a GPU count mismatch has the highest weight.
            let distance = |queue: &&Queue| {
                let violations = self.find_queue_violations(queue, request);
                let is_job_type_mismatch =
                    |violation: &&LimitViolation| violation.limit == 0 || violation.requested == 0;
                let below_min_count = violations.iter().filter(|violation| !violation.is_above_limit()).count();
                let excess = violations.iter().map(|violation| violation.requested.abs_diff(violation.limit)).max();
                (
                    violations.iter().filter(is_job_type_mismatch).count(),
                    violations.len(),
                    below_min_count,
                    get_unmet_min_memory(queue),
                    excess,
                )
            };
            return reachable.into_iter().min_by_key(distance).into_iter().collect();
        }
        // Slurm tries every partition of a list; routing stops at the first queue that accepts the job.
        if !request.queue.as_ref().is_some_and(|names| names.contains(',')) {
            accepting_queues.truncate(1);
        }
        accepting_queues
    }

    /// Returns the reason that `node` is excluded regardless of the size of `part`, if any.
    pub(super) fn find_exclusion_reason(
        &self,
        node: &NodeType,
        part: &RequestPart,
        queue: Option<&Queue>,
    ) -> Option<PlacementError> {
        let listed_queue = queue.filter(|queue| self.nodes.iter().any(|node| node.queues.contains(&queue.name)));
        if listed_queue.map_or(node.needs_queue, |queue| !node.queues.contains(&queue.name)) {
            return Some(PlacementError::OtherQueue);
        }
        if part.gpus > 0 && node.find_matching_gpus(part.gpu_type.as_deref()).next().is_none() {
            return Some(PlacementError::NoSuchGpu(part.gpu_type.clone()));
        }
        if let Some(unmet) = part.features.iter().find(|feature| !self.satisfies_constraint(node, feature)) {
            return Some(PlacementError::Constraint(unmet.clone()));
        }
        (part.gpus == 0 && node.gpu_jobs_only).then_some(PlacementError::ReservedForGpuJobs)
    }

    fn place_part<'a>(
        &'a self,
        request: &Request,
        part: &RequestPart,
        layout: Layout,
        queues: &[&'a Queue],
    ) -> PartPlacement<'a> {
        let candidate_queues: Vec<Option<&Queue>> =
            if queues.is_empty() { vec![None] } else { queues.iter().copied().map(Some).collect() };
        let (mut assignments, mut errors) = (Vec::new(), Vec::new());
        for node in &self.nodes {
            let results =
                candidate_queues.iter().map(|queue| self.assign_with_layout(request, part, layout, *queue, node));
            let rank = |result: &Result<NodeAssignment, PlacementError>| {
                result.as_ref().err().map(|error| !error.is_capacity_error())
            };
            match results.min_by_key(rank) {
                Some(Ok(assignment)) => assignments.push(assignment),
                Some(Err(error)) => errors.push((node, error)),
                None => {}
            }
        }
        // Slurm may span node types and put fewer tasks or GPUs on small nodes, so those are included in the node
        // count.
        let minimum = layout.compute_per_node_minimum(part);
        let fits_minimum =
            |node| candidate_queues.iter().any(|queue| self.assign_node_type(request, &minimum, *queue, node).is_ok());
        let allows_uneven_split =
            request.dialect.syntax().distributes_tasks && (part.nodes.is_some() || layout.node_range.is_some());
        let small_types = errors
            .iter()
            .filter(|(node, error)| allows_uneven_split && error.is_capacity_error() && fits_minimum(node));
        let small_node_count = small_types.map(|(node, _)| node.count.unwrap_or(u32::MAX)).fold(0, u32::saturating_add);
        let compute_coverage = |assignment: &NodeAssignment| {
            assignment
                .node
                .count
                .map_or(1.0, |count| f64::from(count.saturating_add(small_node_count)) * assignment.fraction_per_node)
        };
        let usable_node_count = assignments
            .iter()
            .map(|assignment| assignment.node.count.unwrap_or(u32::MAX))
            .fold(small_node_count, u32::saturating_add);
        let has_too_few_nodes =
            layout.node_range.is_some_and(|(minimum, _)| part.nodes.is_none() && usable_node_count < minimum);
        if has_too_few_nodes || assignments.iter().map(compute_coverage).sum::<f64>() < FULL_COVERAGE_THRESHOLD {
            let to_node_count_error = |assignment: NodeAssignment<'a>| {
                (
                    assignment.node,
                    PlacementError::Nodes {
                        requested: assignment.host_count,
                        available: assignment.node.count.unwrap_or(0),
                    },
                )
            };
            errors.extend(assignments.drain(..).map(to_node_count_error));
        }
        if assignments.iter().any(|assignment| !assignment.node.is_fallback) {
            assignments.retain(|assignment| !assignment.node.is_fallback);
        }
        let smallest =
            assignments.iter().map(|assignment| &assignment.grant).min_by_key(|grant| (grant.cpus, grant.memory));
        let grant = smallest.cloned().unwrap_or_else(|| self.compute_grant(request, part, candidate_queues[0], None));
        let is_impossible = assignments.is_empty() && !self.nodes.is_empty() && !self.unlisted_nodes;
        PartPlacement { assignments, errors, is_impossible, grant }
    }

    fn assign_with_layout<'a>(
        &self,
        request: &Request,
        part: &RequestPart,
        layout: Layout,
        queue: Option<&'a Queue>,
        node: &'a NodeType,
    ) -> Result<NodeAssignment<'a>, PlacementError> {
        let assignment = self.assign_node_type(request, part, queue, node)?;
        if layout != Layout::default() {
            self.compute_fraction_per_node(request, &layout.compute_per_node_minimum(part), queue, node)?;
        }
        let Some((min_nodes, max_nodes)) = layout.node_range.filter(|_| part.nodes.is_none()) else {
            return Ok(assignment);
        };
        self.compute_fraction_per_node(
            request,
            &RequestPart { nodes: Some(max_nodes.max(1)), ..part.clone() },
            queue,
            node,
        )?;
        let host_count = assignment.host_count.max(min_nodes);
        Ok(NodeAssignment {
            host_count,
            grant: self.compute_grant(request, part, queue, Some((node, host_count))),
            ..assignment
        })
    }

    pub(super) fn assign_node_type<'a>(
        &self,
        request: &Request,
        part: &RequestPart,
        queue: Option<&'a Queue>,
        node: &'a NodeType,
    ) -> Result<NodeAssignment<'a>, PlacementError> {
        if let Some(error) = self.find_exclusion_reason(node, part, queue) {
            return Err(error);
        }
        let fraction_per_node = self.compute_fraction_per_node(request, part, queue, node)?;
        let host_count = ((FULL_COVERAGE_THRESHOLD / fraction_per_node).ceil() as u32).max(1);
        Ok(NodeAssignment {
            node,
            queue,
            host_count,
            fraction_per_node,
            grant: self.compute_grant(request, part, queue, Some((node, host_count))),
        })
    }

    fn compute_fraction_per_node(
        &self,
        request: &Request,
        part: &RequestPart,
        queue: Option<&Queue>,
        node: &NodeType,
    ) -> Result<f64, PlacementError> {
        let SchedulingUnits { count, cpus, gpus, memory, can_share_node } =
            self.split_into_units(request, part, queue, node);
        let node_gpus = node.count_matching_gpus(part.gpu_type.as_deref());
        let node_memory = node.memory.into_iter().chain(self.resolve_memory_rules(queue, None).max_per_node).min();
        if let Some(available) = node_gpus.filter(|available| gpus > *available) {
            return Err(PlacementError::Gpus { requested: gpus, available });
        }
        // On an exclusive node, per-CPU memory is multiplied by the node's total CPU count.
        let required = match part.memory {
            Some(MemoryRequest::PerCpu(per_unit)) if is_exclusive(request, queue) => {
                self.get_usable_cpus(node, request).map(|cpus| per_unit * cpus)
            }
            _ => memory,
        };
        let memory_error = required.zip(node_memory).filter(|(requested, available)| requested > available);
        let memory_error = memory_error.map(|(requested, available)| PlacementError::Memory { requested, available });
        let cpu_error = node
            .count_cpus()
            .filter(|available| cpus > *available)
            .map(|available| PlacementError::Cpus { requested: cpus, available });
        // Either error can cause the other, so the resource that the user specified is reported.
        let has_explicit_memory = matches!(part.memory, Some(MemoryRequest::PerNode(_) | MemoryRequest::Total(_)));
        if let Some(error) = if has_explicit_memory { memory_error.or(cpu_error) } else { cpu_error.or(memory_error) } {
            return Err(error);
        }
        if !can_share_node {
            return Ok(1.0 / f64::from(count));
        }
        let has_flexible_layout = part.nodes.is_none();
        let shared_memory =
            has_flexible_layout && matches!(part.memory, Some(MemoryRequest::PerNode(_) | MemoryRequest::PerGpu(_)));
        let count_units = |available: Option<u64>, per_unit: u64| available?.checked_div(per_unit);
        let units_per_node = [
            count_units(node.count_cpus().map(u64::from), cpus.into()),
            count_units(
                node_memory.map(|available| available.0),
                memory.filter(|_| !shared_memory).map_or(0, |per_unit| per_unit.0),
            ),
            count_units(node_gpus.map(u64::from), if has_flexible_layout { 0 } else { gpus.into() }),
        ];
        let unit_fraction =
            units_per_node.into_iter().flatten().min().map_or(1.0, |required| required as f64 / f64::from(count));
        let gpu_fraction =
            node_gpus.filter(|_| part.gpus > 0).map_or(1.0, |available| f64::from(available) / f64::from(part.gpus));
        Ok(unit_fraction.min(gpu_fraction))
    }
}
