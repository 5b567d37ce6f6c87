//! Parses a job's allocated resources and hosts, excluding queue defaults.

use bstr::ByteSlice;
use jobsize_core::job::Caveat;
use jobsize_core::site::is_gpu_type_resource;
use jobsize_core::{Bytes, Dialect, Job, Text};
use rustc_hash::FxHashMap;

use super::attributes::{Attributes, Field};
use super::values::{parse_count, parse_duration, parse_size};

/// The totals of a `select`, `nodes` or `exec_vnode` value. A field is `None` if no term specifies that resource.
#[derive(Default)]
struct ResourceTotals<'a> {
    chunk_count: u32,
    /// A term that specifies no CPUs counts one CPU per chunk.
    cpus: u32,
    specifies_cpus: bool,
    gpus: Option<u32>,
    ranks: Option<u32>,
    memory: Option<Bytes>,
    max_chunk_memory: Option<Bytes>,
    gpu_type: Option<&'a [u8]>,
}

impl<'a> ResourceTotals<'a> {
    fn from_spec(spec: &'a [u8]) -> Self {
        let mut totals = Self::default();
        for term in spec.split(|&c| c == b'+') {
            let split_term = || term.split(|c| matches!(c, b':' | b')' | b'#'));
            let chunk_count = split_term().next().and_then(parse_count).unwrap_or(1);
            let add_scaled = |total: Option<u32>, per_chunk: Option<u32>| match per_chunk {
                Some(per_chunk) => Some(total.unwrap_or(0).saturating_add(per_chunk.saturating_mul(chunk_count))),
                None => total,
            };
            let mut cpus = None;
            for fragment in split_term() {
                let Some(equals_index) = fragment.iter().position(|&c| c == b'=') else { continue };
                let value = &fragment[equals_index + 1..];
                match &fragment[..equals_index] {
                    b"ncpus" | b"ppn" => cpus = parse_count(value),
                    b"ngpus" | b"gpus" | b"gpu" => totals.gpus = add_scaled(totals.gpus, parse_count(value)),
                    b"mpiprocs" => totals.ranks = add_scaled(totals.ranks, parse_count(value)),
                    b"mem" => {
                        totals.memory = parse_size(value)
                            .map(|per_chunk| totals.memory.unwrap_or_default() + per_chunk * chunk_count);
                        totals.max_chunk_memory = totals.max_chunk_memory.max(parse_size(value));
                    }
                    name if is_gpu_type_resource(name) => totals.gpu_type = Some(value),
                    _ => {}
                }
            }
            totals.specifies_cpus |= cpus.is_some();
            totals.cpus = totals.cpus.saturating_add(cpus.unwrap_or(1).saturating_mul(chunk_count));
            totals.chunk_count = totals.chunk_count.saturating_add(chunk_count);
        }
        totals
    }
}

/// The hosts of `exec_host`: `a/0*4+b/0*4` in PBS, `a/0+a/1` or `a/0-3,8` in Torque.
#[derive(Default)]
pub(super) struct Hosts {
    pub count: u32,
    /// Maximum number of chunks on one host.
    pub max_chunks_per_host: u32,
    pub max_chunk_memory: Option<Bytes>,
    chunk_count: u32,
    cpus: u32,
    names: Text,
}

impl Hosts {
    fn from_exec_host(exec_host: &[u8]) -> Self {
        let mut hosts = Self::default();
        let mut first_host = None;
        let mut chunks_on_others = FxHashMap::default();
        let mut chunks_on_first = 0;
        for entry in exec_host.split(|&c| c == b'+').filter(|entry| !entry.is_empty()) {
            let (name, slots) = entry.split_at(entry.iter().position(|&c| c == b'/').unwrap_or(entry.len()));
            let cpus = count_slot_cpus(slots.get(1..).unwrap_or_default());
            let chunk_count = if *first_host.get_or_insert(name) == name {
                &mut chunks_on_first
            } else {
                chunks_on_others.entry(name).or_insert(0)
            };
            *chunk_count += 1;
            if *chunk_count == 1 {
                hosts.names.push_str(if hosts.count == 0 { "" } else { "," });
                hosts.names.push_str(&name.to_str_lossy());
                hosts.count += 1;
            }
            hosts.max_chunks_per_host = hosts.max_chunks_per_host.max(*chunk_count);
            hosts.chunk_count += 1;
            hosts.cpus = hosts.cpus.saturating_add(cpus);
        }
        hosts
    }
}

fn count_slot_cpus(slots: &[u8]) -> u32 {
    if let Some(asterisk_index) = slots.iter().position(|&c| c == b'*') {
        return parse_count(&slots[asterisk_index + 1..]).unwrap_or(1);
    }
    let count_range = |range: &[u8]| {
        let (low, high) = range.split_once_str("-")?;
        parse_count(high)?.checked_sub(parse_count(low)?)?.checked_add(1)
    };
    slots.split(|&c| c == b',').fold(0, |total, range| total.saturating_add(count_range(range).unwrap_or(1)))
}

/// Sets the requested resources, node list and GPU type of `job`, and returns its hosts.
pub(super) fn read_allocation(attributes: &Attributes, job: &mut Job) -> Hosts {
    let mut hosts = attributes.get_bytes(Field::ExecHost).map(Hosts::from_exec_host).unwrap_or_default();
    job.node_list = std::mem::take(&mut hosts.names);
    job.requested.seconds = attributes.parse_value(Field::Walltime, parse_duration).filter(|limit| limit.0 > 0);
    job.gpu_type = attributes.get_text(Field::GpuType).unwrap_or_default().into();
    let select = attributes.get_bytes(Field::Select).map(ResourceTotals::from_spec);
    match &select {
        Some(select) => read_select_request(attributes, select, job),
        None => read_nodes_request(attributes, &hosts, job),
    }
    job.request_spec = format_request_spec(attributes);
    // Torque lists a host either once per CPU or once in total, and divides memory evenly.
    let memory_per_chunk = job.requested.mem_bytes.map(|total| total / hosts.chunk_count);
    hosts.max_chunk_memory = select.and_then(|select| select.max_chunk_memory).or(memory_per_chunk);
    if hosts.count > 0 {
        job.requested.nodes = Some(hosts.count);
    }
    if job.requested.cpus.is_some() {
        job.requested.gpus.get_or_insert(0);
    }
    if attributes.get_bytes(Field::Placement).is_some_and(|placement| placement.contains_str("excl")) {
        job.add_caveat(Caveat::WholeNodes);
    }
    hosts
}

/// Returns the value of [`Job::request_spec`]. PBS derives its job-wide totals from `select`, so they are omitted.
fn format_request_spec(attributes: &Attributes) -> Text {
    let resources: &[(&str, Field)] = match attributes.contains(Field::Select) {
        true => &[("select=", Field::Select), ("cput=", Field::CpuTimeLimit)],
        false => &[
            ("nodes=", Field::Nodes),
            ("procs=", Field::Procs),
            ("mem=", Field::Memory),
            ("pmem=", Field::MemoryPerProcess),
            ("cput=", Field::CpuTimeLimit),
        ],
    };
    let mut spec = Text::with_capacity(
        resources
            .iter()
            .map(|&(key, field)| attributes.get_bytes(field).map_or(0, |value| key.len() + value.len() + 1))
            .sum(),
    );
    for (key, value) in resources.iter().filter_map(|&(key, field)| Some((key, attributes.get_text(field)?))) {
        spec.extend([if spec.is_empty() { "" } else { " " }, key, &value]);
    }
    spec
}

/// Reads a `select` request. `Resource_List` shows the queue's maximum for any resource that the job did not request,
/// although none is allocated.
fn read_select_request(attributes: &Attributes, select: &ResourceTotals, job: &mut Job) {
    let parse_allocated = || attributes.get_bytes(Field::ExecVnode).map(ResourceTotals::from_spec).unwrap_or_default();
    job.requested.nodes = Some(select.chunk_count);
    job.requested.cpus = attributes.parse_value(Field::Cpus, parse_count).or(Some(select.cpus));
    job.specified_cpus = select.specifies_cpus.then_some(select.cpus);
    job.tasks = select.ranks;
    job.requested.mem_bytes = match select.memory {
        Some(requested_memory) => attributes.parse_value(Field::Memory, parse_size).or(Some(requested_memory)),
        None => parse_allocated().memory,
    };
    job.requested.gpus = select.gpus.or_else(|| attributes.contains(Field::Gpus).then(|| parse_allocated().gpus)?);
    if let Some(name) = select.gpu_type {
        job.gpu_type = name.to_str_lossy().into();
    }
}

/// Reads a Torque request, or a PBS record with no `select`. `nodes` takes precedence over `ncpus`, which may be a
/// queue default.
fn read_nodes_request(attributes: &Attributes, hosts: &Hosts, job: &mut Job) {
    let get_positive_count = |field| attributes.parse_value(field, parse_count).filter(|&count| count > 0);
    // Some sites write the whole node request into `nodect`.
    let spec = attributes.get_bytes(Field::Nodes).or(attributes.get_bytes(Field::NodeCount));
    let nodes = spec.map(ResourceTotals::from_spec).unwrap_or_default();
    let tasks = get_positive_count(Field::TaskCount);
    let specified_cpus = (nodes.specifies_cpus.then_some(nodes.cpus))
        .or(get_positive_count(Field::Procs))
        .or(get_positive_count(Field::Cpus))
        .or(tasks.map(|tasks| tasks.saturating_mul(get_positive_count(Field::CpusPerTask).unwrap_or(1))));
    let min_cpus = (job.dialect == Dialect::Torque && attributes.contains(Field::Nodes)).then_some(nodes.cpus);
    let specified_cpus = specified_cpus.max(min_cpus);
    job.specified_cpus = specified_cpus;
    job.tasks = get_positive_count(Field::Ranks);
    job.requested.nodes = spec.map(|_| nodes.chunk_count);
    job.requested.cpus = specified_cpus.max(Some(hosts.cpus).filter(|&cpus| cpus > 0));
    job.requested.gpus = nodes.gpus.or(get_positive_count(Field::Gpus));
    let multiply_size = |field, count: Option<u32>| Some(attributes.parse_value(field, parse_size)? * count?);
    job.requested.mem_bytes = (attributes.parse_value(Field::Memory, parse_size))
        .or_else(|| multiply_size(Field::MemoryPerProcess, specified_cpus.or(job.requested.cpus)))
        .or_else(|| multiply_size(Field::MemoryPerTask, tasks));
}
