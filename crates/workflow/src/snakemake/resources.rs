//! Converts a job's Snakemake resources to a request.

use jobsize_advise::workflow::StepTraits;
use jobsize_core::{Bytes, Job, Resources, Seconds};

/// Sets the request of `job` from its `threads` and the resources that `get_resource` looks up by name.
pub fn apply_resources(
    job: &mut Job,
    threads: Option<u32>,
    get_resource: impl Fn(&str) -> Option<String>,
    traits: &mut StepTraits,
) {
    let get_count = |name| get_resource(name)?.parse::<u32>().ok().filter(|&count| count > 0);
    let (cpus_per_task, memory_per_cpu) = (get_count("cpus_per_task"), get_count("mem_mb_per_cpu"));
    traits.has_cpus_per_task |= cpus_per_task.is_some();
    traits.has_memory_per_cpu |= memory_per_cpu.is_some();
    job.tasks = get_count("tasks").or(get_count("tasks_per_node"));
    let cpus = cpus_per_task.or(threads).map(|cpus| cpus.saturating_mul(job.tasks.unwrap_or(1)));
    // The executors pass `mem_mb` to the scheduler as MiB.
    let total_memory = memory_per_cpu.zip(cpus).map(|(mebibytes, cpus)| Bytes::MIB * mebibytes * cpus);
    job.requested = Resources {
        nodes: get_count("nodes"),
        cpus,
        gpus: get_count("gpu"),
        mem_bytes: total_memory.or(get_count("mem_mb").map(|mebibytes| Bytes::MIB * mebibytes)),
        seconds: get_count("runtime").map(|minutes| Seconds::MINUTE * minutes),
    };
}

/// Joins wildcard `values` as the Slurm executor does in a job's comment.
pub fn format_tag<'a>(values: impl Iterator<Item = &'a str>) -> jobsize_core::Text {
    values.collect::<Vec<_>>().join("_").into()
}
