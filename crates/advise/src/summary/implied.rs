//! Infers a request from a job record, for advice without a script.

use jobsize_core::request::{MemoryRequest, RequestPart};
use jobsize_core::{Bytes, Dialect, Job, Request, Resources, Site};
use jobsize_script::Script;

use crate::diagnose::predicates;

/// Returns the request that `job` is taken to have made. `task_count` applies unless the record has the request's form.
pub fn infer_request(job: &Job, task_count: u32, site: &Site) -> Request {
    let spec = parse_request_spec(job);
    let cpu_time = spec.as_ref().and_then(|spec| spec.request.cpu_time);
    let parts = match spec.filter(|spec| has_same_totals(&spec.request, job)) {
        Some(spec) => spec.request.parts,
        None => vec![infer_part(job, task_count, site)],
    };
    let queue = Some(job.queue.clone()).filter(|queue| !queue.is_empty());
    Request { dialect: job.dialect, parts, walltime: job.requested.seconds, cpu_time, queue, ..Request::default() }
}

/// Returns a script whose header is [`Job::request_spec`], with a line for each resource.
pub(super) fn parse_request_spec(job: &Job) -> Option<Script> {
    // The lines are offered for pasting, so they hold no character that a shell or a terminal interprets.
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b" =:+-_.".contains(&byte);
    if job.request_spec.is_empty() || job.dialect == Dialect::Slurm || !job.request_spec.bytes().all(is_plain) {
        return None;
    }
    let lines = job.request_spec.split_ascii_whitespace().flat_map(|resource| ["#PBS -l ", resource, "\n"]);
    Some(Script::parse(lines.collect::<String>(), Some(job.dialect))).filter(|script| script.errors.is_empty())
}

/// Returns whether `request` accounts for what `job` asked for, which a queue's defaults may have added to.
fn has_same_totals(request: &Request, job: &Job) -> bool {
    let totals = request.compute_totals();
    totals.cpus == job.specified_cpus.or(job.requested.cpus)
        && totals.mem_bytes.is_none_or(|total| Some(total) == job.requested.mem_bytes)
        && totals.gpus.unwrap_or(0) == job.requested.gpus.unwrap_or(0)
        && totals.nodes >= job.requested.nodes
}

fn infer_part(job: &Job, task_count: u32, site: &Site) -> RequestPart {
    let totals = Resources { gpus: Some(predicates::count_allocated_gpus(job)), ..job.requested };
    let nodes = totals.nodes.unwrap_or(1).max(1);
    let cpus = (totals.cpus.unwrap_or(1) / predicates::get_threads_per_cpu(job, site)).max(1);
    let cpus = job.specified_cpus.map_or(cpus, |specified| cpus.min(specified)).max(1);
    let gpus = totals.gpus.unwrap_or(0);
    let round_to_unit = |amount: Bytes| amount.round_up(Bytes::MIB);
    let memory = totals.mem_bytes.map(|total| match job.dialect {
        Dialect::Slurm if site.policy.is_forbidden("mem") => MemoryRequest::PerCpu(
            round_to_unit(total / cpus).round_up(site.policy.memory_per_cpu_step.unwrap_or_default()),
        ),
        Dialect::Torque => MemoryRequest::Total(round_to_unit(total)),
        Dialect::Slurm | Dialect::Pbs => MemoryRequest::PerNode(round_to_unit(total / nodes)),
    });
    // The resource name for the GPU model is site-specific in PBS.
    let gpu_type =
        Some(job.gpu_type.clone()).filter(|model| gpus > 0 && !model.is_empty() && job.dialect == Dialect::Slurm);
    // Torque has no rank count separate from the CPU count.
    let task_count = if job.dialect == Dialect::Torque { nodes } else { task_count.max(nodes) };
    RequestPart { nodes: Some(nodes), tasks: task_count, cpus, gpus, gpu_type, memory, features: Vec::new() }
}
