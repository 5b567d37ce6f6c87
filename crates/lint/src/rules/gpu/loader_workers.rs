use jobsize_core::text::format_count;
use jobsize_script::body::gpu_launch::GpuLauncher;

use super::layout::{compute_step_layout, list_launches};
use crate::rules::body::predicates::{compute_max_cpus_per_node, has_explicit_cpus};
use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "loader-workers",
    summary: "Far more loader workers than CPUs, over all ranks",
    explanation: "Each rank starts its own workers. Up to twice the CPUs is passed over, since workers also wait for \
        files.",
    example: Some((
        "#SBATCH --gres=gpu:4 --cpus-per-task=8\ntorchrun --standalone --nproc_per_node=4 fit.py --num_workers 8",
        "#SBATCH --gres=gpu:4 --cpus-per-task=32\ntorchrun --standalone --nproc_per_node=4 fit.py --num_workers 7",
    )),
    check_script,
};

const WORKER_OPTIONS: [&str; 6] = [
    "--num_workers",
    "--workers",
    "--dataloader_num_workers",
    "--data.num_workers",
    "data.num_workers=",
    "num_workers=",
];
const MAX_WORKERS_PER_CPU: u32 = 2;

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let script = context.script;
    let has_gpus = script.request.compute_totals().gpus > Some(1);
    let Some(cpus) = compute_max_cpus_per_node(script).filter(|_| has_gpus && has_explicit_cpus(script)) else {
        return Vec::new();
    };
    let launches: Vec<_> =
        list_launches(script).filter(|launch| launch.command.launcher != GpuLauncher::Lightning).collect();
    let diagnostics = script.get_body().list_command_options().filter_map(|(span, options, srun_options)| {
        let option = options.find_option(&WORKER_OPTIONS)?;
        // `thread-count` reports a count that is too high for one rank.
        let workers = option.value.parse::<u32>().ok().filter(|&count| count <= cpus)?;
        let ranks = match launches.iter().find(|launch| span.contains(&launch.command.span.start)) {
            Some(launch) => launch.find_process_count()?.0,
            None => compute_step_layout(script, srun_options.as_ref())?.tasks_per_node?,
        };
        let total = ranks.saturating_mul(workers);
        let message = format!(
            "`{}` applies to each of {ranks} ranks: {total} workers on a node's {}",
            option.display_text,
            format_count(cpus, "CPU")
        );
        let help = format!(
            "Ask for {total} CPUs on each node, or start {} for each rank.",
            format_count((cpus / ranks.max(1)).max(1), "worker")
        );
        (total > cpus.saturating_mul(MAX_WORKERS_PER_CPU))
            .then(|| RULE.build_warning(option.span, message).with_help(help))
    });
    diagnostics.collect()
}
