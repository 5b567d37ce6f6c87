use jobsize_core::Dialect;
use jobsize_core::text::format_count;
use jobsize_script::body::gpu_launch::GpuLauncher;

use super::layout::{Launch, list_launches};
use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "ranks-per-gpu",
    summary: "Ranks that do not match the GPUs or the nodes",
    explanation: "torchrun, accelerate and deepspeed start a process for each GPU themselves, so srun must run them \
        once on each node. Lightning is the opposite: it needs a task for each device. accelerate's \
        `--num_processes` counts the whole job, not one node.",
    example: Some((
        "#SBATCH --nodes=1 --ntasks-per-node=4 --gres=gpu:4\nsrun torchrun --standalone --nproc_per_node=4 fit.py",
        "#SBATCH --nodes=1 --ntasks-per-node=1 --gres=gpu:4\nsrun torchrun --standalone --nproc_per_node=4 fit.py",
    )),
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let check_launch = |launch: Launch| match launch.command.launcher {
        GpuLauncher::Lightning => check_lightning_tasks(&launch).or_else(|| check_node_count(&launch)),
        _ => check_launchers_per_node(&launch).or_else(|| check_total(&launch)).or_else(|| check_node_count(&launch)),
    };
    list_launches(context.script).filter_map(check_launch).collect()
}

fn check_launchers_per_node(launch: &Launch) -> Option<Diagnostic> {
    let (tasks, gpus) = (launch.step.tasks_per_node.filter(|&count| count > 1)?, launch.step.gpus_per_node?);
    let uses_all_gpus =
        launch.command.launcher == GpuLauncher::Deepspeed || launch.command.options.has_switch("--multi_gpu");
    let processes = launch.find_process_count().map(|(count, _)| count).or(uses_all_gpus.then_some(gpus))?;
    let rank_count = tasks.saturating_mul(processes);
    let message = format!(
        "each of the {tasks} tasks on a node runs {}, which starts {processes} processes: {rank_count} ranks for {}",
        launch.get_name(),
        format_count(gpus, "GPU")
    );
    (rank_count > gpus && processes > 1).then(|| {
        RULE.build_warning(launch.command.span.clone(), message)
            .with_help("Ask for `--ntasks-per-node=1`, and give that task the CPUs of all of them.")
    })
}

fn check_total(launch: &Launch) -> Option<Diagnostic> {
    let (total, option) = launch.find_count(&["--num_processes"])?;
    let ((nodes, _), gpus) = (launch.find_node_count()?, launch.step.gpus_per_node?);
    let gpu_count = nodes.saturating_mul(gpus);
    let message =
        format!("`{}` counts the ranks of all {nodes} nodes, which have {gpu_count} GPUs", option.display_text);
    (nodes > 1 && total != gpu_count)
        .then(|| RULE.build_warning(option.span, message).with_help(format!("Write `--num_processes {gpu_count}`.")))
}

fn check_node_count(launch: &Launch) -> Option<Diagnostic> {
    let ((expected, option), nodes) = (launch.find_node_count()?, launch.step.nodes?);
    // `rank-count` reports too many nodes for torchrun.
    let is_reported = expected > nodes && launch.command.launcher == GpuLauncher::Torchrun;
    let message =
        format!("`{}` differs from the {} on which srun runs it", option.display_text, format_count(nodes, "node"));
    (launch.command.srun_options.is_some() && nodes > 1 && expected != nodes && !is_reported)
        .then(|| RULE.build_warning(option.span, message).with_help("Write `$SLURM_JOB_NUM_NODES`."))
}

fn check_lightning_tasks(launch: &Launch) -> Option<Diagnostic> {
    let (devices, option) = launch.find_process_count().filter(|_| launch.script.dialect == Dialect::Slurm)?;
    let tasks = launch.step.tasks_per_node.filter(|_| launch.command.srun_options.is_some())?;
    let message = format!(
        "`{}` needs a task for each device, but srun starts {} on each node",
        option.display_text,
        format_count(tasks, "task")
    );
    (tasks != devices)
        .then(|| RULE.build_warning(option.span, message).with_help(format!("Ask for `--ntasks-per-node={devices}`.")))
}
