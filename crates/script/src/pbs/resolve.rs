//! Resolves qsub resources into a request.

use jobsize_core::request::{MemoryRequest, RequestPart};
use jobsize_core::{Bytes, Dialect, Request, Seconds, Text};

use super::chunk::{self, Chunk, NODES_KEYS};
use super::flags::get_qsub;
use super::values;
use crate::Directive;

pub fn resolve_request(directives: &[Directive], dialect: Dialect) -> Request {
    let get_directive =
        |name: &str| directives.iter().find(|directive| directive.is_effective && directive.name == name);
    let get_text = |name: &str| Some(get_directive(name)?.value.as_ref()?.text.clone());
    let get_count = |name: &str| get_directive(name)?.value.as_ref()?.parse_count();
    let size = |name: &str| Bytes::parse(get_directive(name)?.get_value_text(), dialect).filter(|size| size.0 > 0);
    let time = |name: &str| Seconds::parse(get_directive(name)?.get_value_text(), dialect).filter(|time| time.0 > 0);

    let chunks = chunk::parse_effective_chunks(directives);
    let mut parts: Vec<RequestPart> = chunks.iter().map(|chunk| resolve_part(chunk, dialect)).collect();
    match (&chunks[..], get_count("procs")) {
        ([], Some(procs)) => parts.push(RequestPart { tasks: procs, cpus: procs, ..RequestPart::default() }),
        ([], None) => {
            let (tasks, cpus) = (get_count("mpiprocs").unwrap_or(1), get_count("ncpus").unwrap_or(1));
            parts.push(RequestPart { nodes: Some(1), tasks, cpus, ..RequestPart::default() });
        }
        ([single_chunk], _) if single_chunk.keys == NODES_KEYS && get_qsub(dialect).has_select => {
            parts[0].cpus = get_count("ncpus").unwrap_or(parts[0].cpus);
        }
        _ => {}
    }
    if chunks.is_empty() {
        parts[0].gpus = get_count("ngpus").or(get_count("gpus")).unwrap_or(0);
    }
    if chunks.iter().all(|chunk| chunk.keys.memory.is_none()) {
        match size("mem") {
            Some(total) => distribute_memory(total, &mut parts),
            None => parts.iter_mut().for_each(|job_part| job_part.memory = size("pmem").map(MemoryRequest::PerCpu)),
        }
    }
    if let Some(features) = get_text("feature") {
        parts.iter_mut().for_each(|job_part| job_part.features.extend(features.split(':').map(Text::from)));
    }
    let has_exclusive_marker = |name, marker| {
        get_directive(name).is_some_and(|directive| directive.get_value_text().to_lowercase().contains(marker))
    };
    Request {
        dialect,
        parts,
        layouts: Vec::new(),
        walltime: time("walltime"),
        cpu_time: time("cput"),
        name: get_text("job-name"),
        queue: get_text("queue"),
        account: get_text("account").or(get_text("project")),
        qos: get_text("qos"),
        array: get_directive("array").and_then(|array| values::parse_array(array.get_value_text(), dialect)),
        one_thread_per_core: None,
        exclusive: has_exclusive_marker("place", "excl")
            || has_exclusive_marker("nodes", "#excl")
            || chunks.iter().any(Chunk::requests_all_cpus)
            || get_directive("-n").is_some(),
    }
}

fn resolve_part(chunk: &Chunk, dialect: Dialect) -> RequestPart {
    let multiply_by_count = |per_chunk: u32| per_chunk.saturating_mul(chunk.get_count());
    let size = chunk.keys.memory.and_then(|key| Bytes::parse(&chunk.get_field(key)?.value.as_ref()?.text, dialect));
    let cpus = chunk.get_integer(chunk.keys.cpus).unwrap_or(1).saturating_mul(chunk.get_integer("cpp").unwrap_or(1));
    RequestPart {
        nodes: Some(chunk.get_count()),
        tasks: multiply_by_count(chunk.get_integer("mpiprocs").unwrap_or(1)),
        cpus: multiply_by_count(cpus),
        gpus: multiply_by_count(chunk.get_integer(chunk.keys.gpus).unwrap_or(0)),
        gpu_type: None,
        memory: size.filter(|size| size.0 > 0).map(MemoryRequest::PerNode),
        features: chunk.list_features().map(|field| field.source.text.clone()).collect(),
    }
}

/// Distributes the job-wide memory `total` evenly across the nodes of `parts`.
pub fn distribute_memory(total: Bytes, parts: &mut [RequestPart]) {
    let get_node_count = |job_part: &RequestPart| u128::from(job_part.nodes.unwrap_or(1).max(1));
    let (mut remaining_memory, mut remaining_nodes) = (total, parts.iter().map(get_node_count).sum::<u128>());
    for job_part in parts {
        let part_memory = Bytes((u128::from(remaining_memory.0) * get_node_count(job_part) / remaining_nodes) as u64);
        (remaining_memory, remaining_nodes) =
            (remaining_memory - part_memory, remaining_nodes - get_node_count(job_part));
        job_part.memory = Some(MemoryRequest::Total(part_memory));
    }
}
