use jobsize_core::Dialect;
use jobsize_core::text::format_count;

use super::predicates::{compute_max_cpus_per_node, has_explicit_cpus, list_work_commands};
use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "thread-count",
    summary: "A thread count that differs from the CPUs",
    explanation: "More threads than CPUs slow a program down, and far fewer leave CPUs idle. Counts come from \
        `OMP_NUM_THREADS` and its kin, from flags such as `--threads`, and from the short flags of known \
        tools. Whole-node jobs are passed over, and so are low counts under MPI, beside a GPU or in \
        commands that run side by side.",
    example: Some((
        "#SBATCH -c 4\nbwa mem -t 16 ref.fa reads.fq",
        "#SBATCH -c 4\nbwa mem -t \"$SLURM_CPUS_PER_TASK\" ref.fa reads.fq",
    )),
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let (script, body) = (context.script, context.script.get_body());
    let max_count = body.thread_counts.iter().rev().max_by_key(|count| count.value);
    let Some((max_count, cpus)) = max_count.zip(compute_max_cpus_per_node(script)) else { return Vec::new() };
    let variable = match script.dialect {
        Dialect::Slurm if script.get_directive("cpus-per-task").is_none() => "SLURM_CPUS_ON_NODE",
        dialect => dialect.syntax().cpu_count_variable,
    };
    let message = format!(
        "`{}` runs {}, but the job asks for {}",
        max_count.display_text,
        format_count(max_count.value, "thread"),
        format_count(cpus, "CPU")
    );
    let total_threads = body.thread_counts.iter().map(|count| count.value).fold(0, u32::saturating_add);
    let is_concurrent = !body.launches.is_empty() || body.has_concurrent_commands();
    let gpus = script.request.compute_totals().gpus;
    let is_single_cpu_command =
        !is_concurrent && gpus == Some(0) && !body.uses_variable(variable) && list_work_commands(script).count() == 1;
    let diagnostic = match cpus {
        // Many sites allocate a whole node, or a GPU share of one, to a job with no explicit CPU count.
        1 if max_count.value > 1 && !has_explicit_cpus(script) => {
            let has_implicit_share = script.get_directive("select").is_some() || gpus > Some(0);
            RULE.build_note(max_count.span.clone(), message).with_optional(has_implicit_share)
        }
        _ if max_count.value > cpus => RULE.build_warning(max_count.span.clone(), message),
        _ if is_single_cpu_command && max_count.value > 1 && total_threads <= cpus / 2 => {
            RULE.build_note(max_count.span.clone(), message)
        }
        _ => return Vec::new(),
    };
    vec![diagnostic.with_help(format!("Make them agree; `${variable}` follows the request."))]
}
