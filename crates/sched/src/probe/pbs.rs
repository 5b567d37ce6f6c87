//! Probes a PBS or Torque cluster with qstat and pbsnodes.

use std::collections::BTreeMap;

use jobsize_core::site::{Gpu, Limits, MemoryRules, Node, NodeType, Queue, SchedulerMetadata, is_gpu_type_resource};
use jobsize_core::{Bytes, Dialect, Seconds, Site, Text};

use super::ProbeResult;
use super::access::{AccessList, QueueAccess};

pub(super) fn get_probe_commands(node_command: &'static [&'static str]) -> [&'static [&'static str]; 3] {
    [&["qstat", "-Bf"], &["qstat", "-Qf"], node_command]
}

/// Standard output of each probe command; empty if the command was denied or failed.
#[derive(Default)]
pub struct CommandOutputs {
    pub server: String,
    pub queues: String,
    pub nodes: String,
}

/// A heading, and the indented `key = value` lines under it.
#[derive(Default)]
pub(crate) struct Block {
    pub heading: String,
    pub values: BTreeMap<String, String>,
}

pub(crate) fn parse_blocks(text: &str) -> Vec<Block> {
    let mut parsed_blocks: Vec<Block> = Vec::new();
    for line in text.replace("\n\t", "").lines().filter(|line| !line.trim().is_empty()) {
        match (line.starts_with(' '), line.split_once(" = "), parsed_blocks.last_mut()) {
            (true, Some((key, value)), Some(block)) => {
                let list = block.values.entry(key.trim().into()).or_default();
                // A limit is printed once for each user or group that it names.
                *list = if value.starts_with('[') && !list.is_empty() {
                    format!("{list},{value}")
                } else {
                    value.trim().into()
                };
            }
            (true, ..) => {}
            (false, ..) => parsed_blocks.push(Block { heading: line.trim().to_owned(), ..Block::default() }),
        }
    }
    parsed_blocks.retain(|block| !block.values.is_empty());
    parsed_blocks
}

impl Block {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(String::as_str)
    }

    fn get_count(&self, key: &str) -> Option<u32> {
        self.get(key)?.parse().ok()
    }

    fn get_size(&self, key: &str) -> Option<Bytes> {
        Bytes::parse(self.get(key)?, Dialect::Pbs)
    }

    fn get_duration(&self, key: &str) -> Option<Seconds> {
        Seconds::parse(self.get(key)?, Dialect::Torque)
    }

    pub fn get_list(&self, key: &str) -> impl Iterator<Item = &str> {
        self.get(key).into_iter().flat_map(|list| list.split(',')).map(str::trim)
    }

    /// Iterates over the entries whose key starts with `group` and a dot, with that prefix removed.
    fn iter_group<'a>(&'a self, group: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.values.iter().filter_map(move |(key, value)| Some((key.strip_prefix(group)?.strip_prefix('.')?, &**value)))
    }

    fn parse_limits(&self) -> Limits {
        Limits {
            min_time: self.get_duration("resources_min.walltime"),
            max_time: self.get_duration("resources_max.walltime"),
            min_nodes: self.get_count("resources_min.nodect"),
            max_nodes: self.get_count("resources_max.nodect"),
            min_cpus: self.get_count("resources_min.ncpus").or(self.get_count("resources_min.procct")),
            max_cpus: self.get_count("resources_max.ncpus").or(self.get_count("resources_max.procct")),
            min_gpus: self.get_count("resources_min.ngpus"),
            max_gpus: self.get_count("resources_max.ngpus"),
            min_memory: self.get_size("resources_min.mem"),
            max_memory: self.get_size("resources_max.mem"),
            ..Limits::default()
        }
    }

    fn parse_memory_rules(&self) -> MemoryRules {
        MemoryRules {
            default_per_cpu: self.get_size("resources_default.pmem"),
            default_per_node: self.get_size("default_chunk.mem").or(self.get_size("resources_default.mem")),
            ..MemoryRules::default()
        }
    }
}

pub fn parse_outputs(dialect: Dialect, outputs: &CommandOutputs) -> ProbeResult {
    let server = parse_blocks(&outputs.server).into_iter().next().unwrap_or_default();
    let name = server.heading.strip_prefix("Server: ");
    let queue_blocks = parse_blocks(&outputs.queues);
    let iter_queues = || queue_blocks.iter().filter_map(|block| Some((block.heading.strip_prefix("Queue: ")?, block)));
    let is_enabled =
        |name: &&str| !iter_queues().any(|(queue, block)| queue == *name && block.get("enabled") == Some("False"));
    let queues = iter_queues().map(|(name, queue)| Queue {
        cpu_multiple: None,
        name: name.into(),
        default: server.get("default_queue") == Some(name),
        routes_to: queue
            .get_list("route_destinations")
            .filter_map(|destination| destination.split('@').next())
            .filter(is_enabled)
            .map(Text::from)
            .collect(),
        exclusive: queue.get("resources_default.place").is_some_and(|placement| placement.contains("excl")),
        default_time: queue
            .get_duration("resources_default.walltime")
            .or(server.get_duration("resources_default.walltime")),
        // The server's limits apply only where the queue sets none.
        limits: queue.parse_limits().with_fallback(&server.parse_limits()),
        memory: queue.parse_memory_rules(),
        billing: None,
    });
    let site = Site {
        name: name.and_then(|name| name.split('.').next()).unwrap_or_default().into(),
        dialect: Some(dialect),
        clusters: name.map(Text::from).into_iter().collect(),
        scheduler: SchedulerMetadata {
            version: server.get("pbs_version").map(Text::from),
            max_array_size: server
                .get_count("max_array_size")
                .or(server.get_count("max_job_array_size"))
                .map(u64::from),
            ..SchedulerMetadata::default()
        },
        memory: server.parse_memory_rules(),
        queues: queues.collect(),
        ..Site::default()
    };
    let node_blocks = parse_blocks(&outputs.nodes);
    let mut nodes: Vec<Node> = match dialect {
        Dialect::Pbs => merge_vnodes_by_host(&node_blocks),
        Dialect::Torque => node_blocks.iter().map(parse_torque_node).collect(),
        Dialect::Slurm => Vec::new(),
    };
    // Sites map a queue to nodes with a chunk default such as `Qlist`.
    for (name, queue) in iter_queues() {
        for (key, value) in queue.iter_group("default_chunk").filter(|(key, _)| is_queue_resource(key)) {
            let feature = format!("{key}={value}");
            let matching_nodes =
                nodes.iter_mut().map(|node| &mut node.hardware).filter(|node| node.has_feature(&feature));
            matching_nodes.for_each(|node| node.queues.push(name.into()));
        }
    }
    let queue_access = iter_queues().map(|(name, queue)| parse_access(name, queue)).collect();
    ProbeResult { queue_access, ..ProbeResult::new(site, nodes) }
}

fn parse_access(name: &str, queue: &Block) -> QueueAccess {
    let is_set = |key, value: &str| queue.get(key).is_some_and(|text| text.eq_ignore_ascii_case(value));
    let parse_list = |switch_key, key| {
        let mut list = AccessList::default();
        for entry in
            queue.get_list(key).filter_map(|entry| entry.split('@').next()).filter(|_| is_set(switch_key, "true"))
        {
            match entry.strip_prefix('-') {
                Some(name) => list.denied.push(name.into()),
                None => list.allowed.push(entry.trim_start_matches('+').into()),
            }
        }
        list
    };
    QueueAccess {
        name: name.into(),
        is_started: !is_set("started", "false"),
        is_open: !is_set("enabled", "false") && !is_set("from_route_only", "true"),
        users: parse_list("acl_user_enable", "acl_users"),
        groups: parse_list("acl_group_enable", "acl_groups"),
        ..QueueAccess::default()
    }
}

fn is_queue_resource(resource: &str) -> bool {
    ["queue", "qlist"].iter().any(|word| resource.to_ascii_lowercase().contains(word))
}

fn is_accepting(block: &Block) -> bool {
    block.get_list("state").all(|state| ["free", "job-busy", "job-exclusive", "job-sharing", "sleep"].contains(&state))
}

/// Sums the vnodes of each host. PBS may split a host into vnodes, and a chunk can span them.
fn merge_vnodes_by_host(vnode_blocks: &[Block]) -> Vec<Node> {
    let mut vnodes_by_host: BTreeMap<&str, Vec<&Block>> = BTreeMap::new();
    for block in vnode_blocks {
        vnodes_by_host.entry(block.get("resources_available.host").unwrap_or(&block.heading)).or_default().push(block);
    }
    vnodes_by_host.into_iter().map(|(name, vnodes)| build_host_node(name, &vnodes)).collect()
}

fn build_host_node(name: &str, vnodes: &[&Block]) -> Node {
    let total_count = |key| vnodes.iter().filter_map(|vnode| vnode.get_count(key)).reduce(u32::saturating_add);
    let total_size = |key| vnodes.iter().filter_map(|vnode| vnode.get_size(key)).reduce(|a, b| a + b);
    let iter_resources = || vnodes.iter().flat_map(|vnode| vnode.iter_group("resources_available"));
    // A value that starts with a digit is a quantity, and one that starts with `@` refers to another vnode.
    let labels = iter_resources()
        .filter(|(key, value)| !["host", "vnode"].contains(key) && value.starts_with(char::is_alphabetic));
    let mut features: Vec<Text> =
        labels.flat_map(|(key, values)| values.split(',').map(move |value| format!("{key}={value}").into())).collect();
    features.sort();
    features.dedup();
    let models = iter_resources()
        .filter(|(key, _)| is_gpu_type_resource(key.as_bytes()))
        .flat_map(|(_, model_list)| model_list.split(','));
    let model = models.map(Text::from).find(|model| !model.eq_ignore_ascii_case("any"));
    let gpus = total_count("resources_available.ngpus").filter(|gpus| *gpus > 0);
    let state = vnodes.iter().filter_map(|vnode| vnode.get("state")).find(|state| *state != "free").unwrap_or("free");
    let queue = vnodes.iter().find_map(|vnode| vnode.get("queue"));
    // An exclusive job occupies every CPU of the host, even if it requested fewer.
    let used_cpus_key =
        if state.contains("job-exclusive") { "resources_available.ncpus" } else { "resources_assigned.ncpus" };
    Node {
        state: state.into(),
        accepts_jobs: vnodes.iter().all(|vnode| is_accepting(vnode)),
        used_cpus: total_count(used_cpus_key).or(Some(0)),
        used_memory: total_size("resources_assigned.mem").or(Some(Bytes(0))),
        used_gpus: Some(gpus.map(|_| total_count("resources_assigned.ngpus").unwrap_or(0)).into_iter().collect()),
        hardware: NodeType {
            name: name.into(),
            cores: total_count("resources_available.ncpus"),
            memory: total_size("resources_available.mem"),
            gpus: gpus
                .map(|total_count| Gpu { model, count: Some(total_count), ..Gpu::default() })
                .into_iter()
                .collect(),
            features,
            queues: queue.map(Text::from).into_iter().collect(),
            needs_queue: queue.is_some(),
            ..NodeType::default()
        },
    }
}

fn parse_torque_node(block: &Block) -> Node {
    let status = |key: &str| block.get_list("status").find_map(|pair| pair.strip_prefix(key));
    // `0-3,5/12.head` and `0/12.head, 1/12.head` both list the slots in use.
    let slots = |entry: &str| {
        let slots = entry.split('/').next()?;
        let (first, last) = slots.split_once('-').unwrap_or((slots, slots));
        last.parse::<u32>().ok()?.checked_sub(first.parse().ok()?)?.checked_add(1)
    };
    let gpus = block.get_count("gpus").filter(|gpus| *gpus > 0);
    let gpu_model =
        block.get("gpu_status").and_then(|status| status.split_once("gpu_product_name=")?.1.split(';').next());
    Node {
        state: block.get("state").unwrap_or("unknown").into(),
        accepts_jobs: is_accepting(block),
        used_cpus: Some(block.get_list("jobs").filter_map(slots).fold(0, u32::saturating_add)),
        // Torque does not report allocated memory or GPUs.
        used_memory: None,
        used_gpus: gpus.is_none().then(Vec::new),
        hardware: NodeType {
            name: block.heading.as_str().into(),
            cores: block.get_count("np"),
            memory: status("physmem=").and_then(|size| Bytes::parse(size, Dialect::Pbs)),
            gpus: gpus
                .map(|count| Gpu { model: gpu_model.map(Text::from), count: Some(count), ..Gpu::default() })
                .into_iter()
                .collect(),
            features: block.get_list("properties").map(Text::from).collect(),
            ..NodeType::default()
        },
    }
}
