use jobsize_script::body::gpu_launch::GpuLauncher;

use super::layout::{Launch, list_launches};
use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "node-rank",
    summary: "The same node rank on every node",
    explanation: "The batch shell expands `$SLURM_NODEID` once, to 0, before srun starts anything, so the nodes wait \
        for a rank that never comes. A literal or missing rank does the same. A `c10d` or `etcd` \
        rendezvous assigns the ranks itself, and is passed over.",
    example: Some((
        "#SBATCH --nodes=2 --gres=gpu:4\nsrun torchrun --nnodes=2 --node_rank=$SLURM_NODEID --master_addr=$HOSTNAME fit.py",
        "#SBATCH --nodes=2 --gres=gpu:4\nsrun torchrun --nnodes=2 --rdzv_backend=c10d --rdzv_endpoint=$HOSTNAME fit.py",
    )),
    check_script,
};

const TASK_VARIABLES: [&str; 2] = ["SLURM_NODEID", "SLURM_PROCID"];

fn check_script(context: &Context) -> Vec<Diagnostic> {
    list_launches(context.script).filter_map(|launch| check_launch(&launch)).collect()
}

fn check_launch(launch: &Launch) -> Option<Diagnostic> {
    let options = &launch.command.options;
    let is_static = options.find_option(&["--rdzv_backend"]).is_none_or(|backend| backend.value == "static");
    let is_single_node = launch.find_node_count().is_some_and(|(count, _)| count == 1);
    if launch.step.nodes <= Some(1) || is_single_node || !is_static || launch.command.launcher == GpuLauncher::Lightning
    {
        return None;
    }
    let help =
        "Let each task expand it: `srun bash -c '... --node_rank=$SLURM_NODEID ...'`. Or use `--rdzv_backend=c10d`.";
    let Some(rank) = options.find_option(&["--node_rank", "--machine_rank"]) else {
        let message = "torchrun has no `--node_rank` and a static rendezvous, so every node takes rank 0";
        return (launch.spans_nodes() && launch.has_all_settings())
            .then(|| RULE.build_warning(launch.command.span.clone(), message).with_help(help));
    };
    let name = rank.value.trim_matches(['$', '{', '}']);
    let message = match () {
        () if !rank.is_certain || options.may_be_incomplete() => return None,
        () if rank.value.parse::<u32>().is_ok() => format!("`{}` gives every node the same rank", rank.display_text),
        () if TASK_VARIABLES.contains(&name) && is_expanded_by_batch_shell(launch, name) => {
            format!("`${name}` is expanded before srun starts, so every node gets rank 0")
        }
        () => return None,
    };
    let option_name = rank.display_text.split([' ', '=']).next()?;
    Some(RULE.build_warning(rank.span, message).with_help(help.replace("--node_rank", option_name)))
}

/// Returns whether the script itself expands `name` other than to log it, and never leaves it to a task's shell.
fn is_expanded_by_batch_shell(launch: &Launch, name: &str) -> bool {
    let body = launch.script.get_body();
    let mut expansions = body.expansions.iter().filter(|expansion| expansion.name == name);
    expansions.any(|expansion| !body.is_logging_at(expansion.span.start)) && !body.contains_text("export -f")
}
