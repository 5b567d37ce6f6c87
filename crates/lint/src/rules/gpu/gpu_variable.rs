use jobsize_core::Dialect;

use crate::rules::body::predicates::find_unguarded_use;
use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "gpu-variable",
    summary: "A `SLURM_GPUS` variable that is empty, or is not a number",
    explanation: "`SLURM_GPUS`, `SLURM_GPUS_PER_NODE` and `SLURM_GPUS_PER_TASK` repeat the option of the same name: \
        they are unset without it, and keep its GPU type, as in `a100:4`. `SLURM_GPUS_ON_NODE` is always \
        a number. A use that is only logged, has a default or strips the type is fine.",
    example: Some((
        "#SBATCH --gres=gpu:4\ntorchrun --standalone --nproc_per_node=$SLURM_GPUS_PER_NODE fit.py",
        "#SBATCH --gres=gpu:4\ntorchrun --standalone --nproc_per_node=$SLURM_GPUS_ON_NODE fit.py",
    )),
    check_script,
};

const VARIABLES: [(&str, &str); 3] =
    [("SLURM_GPUS", "gpus"), ("SLURM_GPUS_PER_NODE", "gpus-per-node"), ("SLURM_GPUS_PER_TASK", "gpus-per-task")];

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let (script, body) = (context.script, context.script.get_body());
    // With no GPUs in the script, the command line probably supplies them.
    if script.dialect != Dialect::Slurm || script.request.compute_totals().gpus == Some(0) {
        return Vec::new();
    }
    let check_variable = |(name, option): (&str, &str)| {
        find_unguarded_use(body, name)?;
        let mut uses = body.expansions.iter().filter(|expansion| expansion.name == name);
        let expansion = uses.find(|expansion| !body.is_logging_at(expansion.span.start))?;
        let line = script.get_line_at(expansion.span.start).text;
        let strips_type =
            ["#*:", "cut ", "sed ", "awk ", "grep ", "tr ", "gres", "--gpus"].iter().any(|text| line.contains(text));
        let message = match script.get_value(option) {
            None => format!("`${name}` is empty without `--{option}`"),
            Some(value) if value.contains(':') && !strips_type => format!("`${name}` is `{value}`, not a number"),
            Some(_) => return None,
        };
        Some(
            RULE.build_warning(expansion.span.clone(), message)
                .with_help("`$SLURM_GPUS_ON_NODE` is a node's GPU count."),
        )
    };
    VARIABLES.into_iter().filter_map(check_variable).collect()
}
