//! Formats advice as directives to paste, for a job whose script is not available.

use jobsize_core::request::{MemoryRequest, RequestPart};
use jobsize_core::{Dialect, Job, Request};
use jobsize_script::{Script, build_submit_args, format_size_like, group_option_words};

use super::implied::parse_request_spec;

const UNKNOWN_LAYOUT_NOTE: &str = "These lines are for one threaded program on each node. The record does not show \
    ranks that mpirun starts: for those, keep your own --ntasks and --cpus-per-task.";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Directives {
    /// Empty if nothing changes, or the request has no valid form.
    pub lines: Vec<String>,
    /// An assumption about the script on which `lines` depend.
    pub note: Option<&'static str>,
}

/// Returns the directives that change `from`, the request inferred from `job`, into `to`.
pub fn build_directives(job: &Job, from: &Request, to: &Request) -> Directives {
    let prefix = from.dialect.syntax().directive_prefix;
    let (options, note) = match from.dialect {
        Dialect::Slurm => {
            let is_assumed = |(old, new): (&RequestPart, &RequestPart)| {
                has_new_counts(old, new) && !has_known_layout(new) && new.cpus > new.tasks
            };
            (list_slurm_options(from, to), from.parts.iter().zip(&to.parts).any(is_assumed))
        }
        Dialect::Pbs | Dialect::Torque => (list_pbs_options(job, from, to).unwrap_or_default(), false),
    };
    let lines = options.iter().map(|option| format!("{prefix} {option}")).collect();
    Directives { lines, note: note.then_some(UNKNOWN_LAYOUT_NOTE) }
}

/// Returns every resource option of `to` in the form that `job` has, if `from` was inferred from that form.
pub fn list_spec_options(job: &Job, from: &Request, to: &Request) -> Option<Vec<String>> {
    let edited = edit_spec(&parse_matching_spec(job, from)?, to)?;
    Some(edited.lines().filter_map(|line| line.text.strip_prefix("#PBS ")).map(str::to_owned).collect())
}

fn parse_matching_spec(job: &Job, request: &Request) -> Option<Script> {
    parse_request_spec(job).filter(|spec| spec.request.parts == request.parts)
}

fn edit_spec(spec: &Script, to: &Request) -> Option<Script> {
    let Request { parts, walltime, cpu_time, .. } = to.clone();
    spec.edit(&Request { parts, walltime, cpu_time, ..spec.request.clone() }).ok()
}

fn list_pbs_options(job: &Job, from: &Request, to: &Request) -> Option<Vec<String>> {
    let Some(spec) = parse_matching_spec(job, from) else {
        return Some(group_option_words(&build_submit_args(from, to).ok()?));
    };
    let edited = edit_spec(&spec, &Request { walltime: None, ..to.clone() })?;
    let changed_lines = edited.lines().filter(|line| spec.lines().all(|old| old.text != line.text));
    let changed_options = changed_lines.filter_map(|line| line.text.strip_prefix("#PBS ")).map(str::to_owned);
    let walltime = to.walltime.filter(|_| to.walltime != from.walltime).map(|limit| format!("-l walltime={limit}"));
    Some(walltime.into_iter().chain(changed_options).collect())
}

fn list_slurm_options(from: &Request, to: &Request) -> Vec<String> {
    let time = to.walltime.filter(|_| to.walltime != from.walltime);
    let mut options =
        Vec::from_iter(time.map(|limit| format!("--time={}", jobsize_script::format_time_like("", limit, to.dialect))));
    if from.parts != to.parts {
        let components: Vec<_> = from.parts.iter().zip(&to.parts).map(list_part_options).collect();
        options.extend(components.join(&"hetjob".to_owned()));
    }
    options
}

fn has_new_counts(old: &RequestPart, new: &RequestPart) -> bool {
    (old.nodes, old.tasks, old.cpus, old.gpus) != (new.nodes, new.tasks, new.cpus, new.gpus)
}

/// Returns whether the record shows the script's tasks. mpirun starts at most one task on each node, whatever its ranks.
fn has_known_layout(part: &RequestPart) -> bool {
    part.tasks > part.nodes.unwrap_or(1) && part.cpus.is_multiple_of(part.tasks)
}

/// Slurm multiplies its options, and a record does not show which ones the script has. Each changed amount therefore
/// comes with the counts that it is multiplied by.
fn list_part_options((old, new): (&RequestPart, &RequestPart)) -> Vec<String> {
    let (node_count, has_new_counts) = (new.nodes.unwrap_or(1).max(1), has_new_counts(old, new));
    let has_layout = (has_new_counts || node_count > 1 && has_known_layout(new)) && new.cpus.is_multiple_of(new.tasks);
    let has_even_layout = has_layout && node_count > 1 && new.tasks.is_multiple_of(node_count);
    let model = new.gpu_type.as_ref().map(|model| format!("{model}:")).unwrap_or_default();
    let memory = match new.memory {
        Some(MemoryRequest::PerNode(size)) => Some(("mem", size)),
        Some(MemoryRequest::PerCpu(size)) => Some(("mem-per-cpu", size)),
        _ => None,
    };
    let options = [
        (old.tasks > 1).then(|| format!("--nodes={node_count}")),
        has_layout.then(|| format!("--ntasks={}", new.tasks)),
        has_even_layout.then(|| format!("--ntasks-per-node={}", new.tasks / node_count)),
        has_layout.then(|| format!("--cpus-per-task={}", new.get_cpus_per_task())),
        (old.gpus != new.gpus).then(|| format!("--gpus={model}{}", new.gpus)),
        memory.map(|(name, size)| format!("--{name}={}", format_size_like("", size, Dialect::Slurm))),
    ];
    options.into_iter().flatten().filter(|_| old != new).collect()
}
