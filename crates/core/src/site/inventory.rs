//! Individual nodes as a scheduler reports them: their grouping into types, and their free resources.

use std::collections::BTreeMap;

use super::grant::is_exclusive;
use super::placement::FULL_COVERAGE_THRESHOLD;
use super::{Gpu, NodeType, Site};
use crate::request::MemoryRequest;
use crate::{Bytes, Request, Text};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    /// The node's hardware, as a `NodeType` whose `name` is the host name.
    pub hardware: NodeType,
    /// The state that the scheduler reports, in lower case.
    pub state: Text,
    /// Whether the node can start a job that has no reservation.
    pub accepts_jobs: bool,
    pub used_cpus: Option<u32>,
    pub used_memory: Option<Bytes>,
    /// One count for each entry of `hardware.gpus`.
    pub used_gpus: Option<Vec<u32>>,
}

/// The capacity currently available to a request.
#[derive(Clone, Debug, PartialEq)]
pub struct FreeCapacity {
    /// Whether each node has capacity for the job, or for one node's part of it.
    pub node_has_capacity: Vec<bool>,
    /// Whether the nodes' combined capacity satisfies the request.
    pub is_sufficient: bool,
}

/// Above this many types, nodes are grouped by size only, because racks and switches are also features.
const MAX_NODE_TYPE_COUNT: usize = 40;

/// Groups `nodes` into types. Each type has the maximum memory of its nodes, and the union of their features and
/// queues.
pub fn derive_node_types(nodes: &[Node]) -> Vec<NodeType> {
    let by_features = group_nodes(nodes, true);
    let mut types = if by_features.len() > MAX_NODE_TYPE_COUNT { group_nodes(nodes, false) } else { by_features };
    types.sort_by_key(|node| (node.count_gpus(), node.count_cpus(), node.memory));
    for index in 0..types.len() {
        let node_type = &types[index];
        let others = || types.iter().filter(|other| !std::ptr::eq(*other, node_type));
        let is_unique = |feature: &&Text| types.len() > 1 && others().all(|other| !other.has_feature(feature));
        let is_gpu_feature = |feature: &&Text| {
            node_type.gpus.iter().any(|gpu| feature.rsplit('=').next().is_some_and(|v| gpu.has_name(v)))
        };
        let constraint =
            node_type.features.iter().filter(is_unique).min_by_key(|feature| !is_gpu_feature(feature)).cloned();
        let host = node_type.hosts.as_deref().unwrap_or_default().split(['[', ',']).next().unwrap_or_default();
        let stem = Some(host.trim_end_matches(|c: char| !c.is_alphabetic())).filter(|stem| !stem.is_empty());
        let label = constraint.as_deref().filter(|feature| !feature.contains('='));
        let models = node_type.gpus.iter().filter_map(|gpu| gpu.model.as_deref()).collect::<Vec<_>>().join("+");
        let base = Some(&*models).filter(|models| !models.is_empty()).or(label).or(stem).unwrap_or("node");
        let has_distinct_memory =
            |memory: &Bytes| types[..index].iter().all(|other| other.name != base || other.memory != Some(*memory));
        let sized_name =
            node_type.memory.filter(has_distinct_memory).map(|memory| format!("{base}-{:.0}g", memory.as_gib()));
        let mut names = [base.to_owned()].into_iter().chain(sized_name).chain((2..).map(|n| format!("{base}-{n}")));
        let name = names.find(|name| types[..index].iter().all(|earlier| earlier.name != *name)).unwrap_or_default();
        let partition = node_type.queues.iter().find(|queue| others().all(|other| !other.queues.contains(queue)));
        types[index].partition =
            partition.filter(|_| node_type.needs_queue || constraint.is_none() && types.len() > 1).cloned();
        (types[index].name, types[index].constraint) = (name.into(), constraint);
    }
    types
}

fn group_nodes(nodes: &[Node], by_features: bool) -> Vec<NodeType> {
    let mut groups: BTreeMap<_, Vec<&NodeType>> = BTreeMap::new();
    for hardware in nodes.iter().map(|node| &node.hardware) {
        let gpus: Vec<_> = hardware.gpus.iter().map(|gpu| (&gpu.model, gpu.count)).collect();
        let features = by_features.then_some(&hardware.features);
        groups
            .entry((hardware.cores, hardware.threads_per_core, gpus, features, hardware.needs_queue))
            .or_default()
            .push(hardware);
    }
    let mut types = Vec::new();
    for mut members in groups.into_values() {
        members.sort_by_key(|node| node.memory);
        // Identical nodes report slightly different memory sizes.
        let has_similar_memory = |a: &&NodeType, b: &&NodeType| b.memory <= a.memory.map(|size| size.times(1.03));
        types.extend(members.chunk_by(has_similar_memory).map(|members| {
            let union = |list: fn(&NodeType) -> &Vec<Text>| {
                let unique_values: std::collections::BTreeSet<&Text> =
                    members.iter().flat_map(|node| list(node)).collect();
                unique_values.into_iter().cloned().collect()
            };
            NodeType {
                count: members.len().try_into().ok(),
                hosts: Some(format_host_list(members.iter().map(|node| node.name.as_str())).into()),
                features: union(|node| &node.features),
                queues: union(|node| &node.queues),
                ..members[members.len() - 1].clone()
            }
        }));
    }
    types
}

/// Formats `names` as a Slurm host list: `n[01-04,09],gpu1`.
pub fn format_host_list<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let mut numbers_by_prefix: BTreeMap<(&str, usize), Vec<u64>> = BTreeMap::new();
    let mut patterns = Vec::new();
    for name in names {
        let prefix = name.trim_end_matches(|c: char| c.is_ascii_digit());
        match name[prefix.len()..].parse() {
            Ok(number) => numbers_by_prefix.entry((prefix, name.len() - prefix.len())).or_default().push(number),
            Err(_) => patterns.push(name.to_owned()),
        }
    }
    for ((prefix, width), mut numbers) in numbers_by_prefix {
        numbers.sort_unstable();
        let format_range = |sequence: &[u64]| match sequence {
            [first, .., last] => format!("{first:0width$}-{last:0width$}"),
            _ => format!("{:0width$}", sequence[0]),
        };
        let ranges = numbers.chunk_by(|a, b| b - a == 1).map(format_range).collect::<Vec<_>>().join(",");
        patterns.push(if numbers.len() == 1 { format!("{prefix}{ranges}") } else { format!("{prefix}[{ranges}]") });
    }
    patterns.join(",")
}

impl Node {
    pub fn count_used_gpus(&self) -> Option<u32> {
        Some(self.used_gpus.as_ref()?.iter().fold(0, |sum, used| sum.saturating_add(*used)))
    }

    /// Returns the node's unallocated resources, with the site's settings from `node_type`. Unreported usage is treated
    /// as 0.
    fn compute_free_resources(&self, node_type: &NodeType) -> NodeType {
        let hardware = &self.hardware;
        let gpu = |(index, gpu): (usize, &Gpu)| {
            let used = self.used_gpus.as_ref().and_then(|used| used.get(index)).copied().unwrap_or(0);
            let aliases = node_type
                .gpus
                .iter()
                .filter(|type_gpu| type_gpu.model == gpu.model)
                .flat_map(|type_gpu| type_gpu.aliases.clone());
            Gpu { count: gpu.count.map(|count| count.saturating_sub(used)), aliases: aliases.collect(), ..gpu.clone() }
        };
        NodeType {
            cores: hardware
                .count_cpus()
                .map(|cpus| cpus.saturating_sub(self.used_cpus.unwrap_or(0)) / hardware.get_threads_per_core()),
            memory: hardware.memory.map(|memory| memory - self.used_memory.unwrap_or_default()),
            gpus: hardware.gpus.iter().enumerate().map(gpu).collect(),
            memory_per_cpu: node_type.memory_per_cpu,
            gpu_jobs_only: node_type.gpu_jobs_only,
            ..hardware.clone()
        }
    }
}

impl Site {
    /// Returns the capacity for `request` on `nodes`, each paired with its type. Parts of the request are evaluated
    /// independently, ignoring contention between them.
    pub fn compute_free_capacity(&self, request: &Request, nodes: &[(&Node, &NodeType)]) -> FreeCapacity {
        let request = &self.normalize_request(request);
        let placement = self.compute_placement(request);
        let mut capacity = FreeCapacity {
            node_has_capacity: vec![false; nodes.len()],
            is_sufficient: placement.violations.is_empty(),
        };
        let queues: Vec<_> =
            placement.queues.iter().copied().map(Some).chain(placement.queues.is_empty().then_some(None)).collect();
        for part in request.parts.iter().filter(|_| placement.violations.is_empty()) {
            let mut total_fraction = 0.0;
            for (has_capacity, (node, node_type)) in
                capacity.node_has_capacity.iter_mut().zip(nodes).filter(|(_, (node, _))| node.accepts_jobs)
            {
                let free = node.compute_free_resources(node_type);
                let fractions = queues.iter().filter_map(|queue| {
                    let exclusive = is_exclusive(request, *queue);
                    let has_conflict =
                        node.used_cpus > Some(0) && (exclusive || part.memory == Some(MemoryRequest::All));
                    Some(
                        self.assign_node_type(request, part, *queue, &free)
                            .ok()
                            .filter(|_| !has_conflict)?
                            .fraction_per_node,
                    )
                });
                if let Some(fraction) = fractions.reduce(f64::max) {
                    (*has_capacity, total_fraction) = (true, total_fraction + fraction);
                }
            }
            capacity.is_sufficient &= total_fraction >= FULL_COVERAGE_THRESHOLD;
        }
        capacity
    }
}
