use jobsize_core::text::format_count;

use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "task-layout",
    summary: "Node and task counts that disagree",
    explanation: "With fewer tasks than nodes, sbatch cuts the node count. With more tasks than `--nodes` times \
        `--ntasks-per-node`, the job can never start.",
    example: Some(("#SBATCH --nodes=4\n#SBATCH --ntasks=1", "#SBATCH --nodes=4\n#SBATCH --ntasks-per-node=1")),
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let script = context.script;
    let get_count =
        |name| script.get_directive(name)?.value.as_ref()?.parse_count().filter(|_| script.request.parts.len() == 1);
    let max_nodes = get_count("nodes").or(script.request.layouts.first().and_then(|layout| Some(layout.node_range?.1)));
    let (Some(nodes), Some(tasks)) = (max_nodes, get_count("ntasks")) else { return Vec::new() };
    let span = script.get_directive("ntasks").and_then(|directive| directive.span.clone());
    let diagnostic = match get_count("ntasks-per-node") {
        _ if tasks < nodes => {
            let message =
                format!("{} cannot use {nodes} nodes, so sbatch gives only {tasks}", format_count(tasks, "task"));
            RULE.build_warning(span, message)
                .with_help("`--ntasks` is the job's total; `--ntasks-per-node` is for each node.")
        }
        Some(tasks_per_node) if tasks > nodes.saturating_mul(tasks_per_node) => {
            let message =
                format!("{tasks} tasks do not fit on {} at {tasks_per_node} for each", format_count(nodes, "node"));
            RULE.build_error(span, message)
                .with_help("Give two of the three counts, and let sbatch work out the third.")
        }
        Some(tasks_per_node) if tasks < tasks_per_node => {
            let message =
                format!("`--ntasks` wins, so srun starts {}, not {tasks_per_node}", format_count(tasks, "task"));
            RULE.build_warning(span, message).with_help("Remove one of `--ntasks` and `--ntasks-per-node`.")
        }
        _ => return Vec::new(),
    };
    vec![diagnostic]
}
