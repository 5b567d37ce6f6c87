use jobsize_core::Dialect;
use jobsize_script::Line;

use super::root_cause::list_directive_lines;
use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "wrong-scheduler",
    summary: "A Slurm script on a PBS cluster",
    explanation: "qsub takes `#SBATCH` lines for comments, and runs the job with the queue's defaults.",
    example: None,
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let is_pbs_site = context.site.dialect.is_some_and(|dialect| match dialect {
        Dialect::Slurm => false,
        Dialect::Pbs | Dialect::Torque => true,
    });
    let first_directive =
        list_directive_lines(context.script).next().filter(|_| is_pbs_site && context.script.dialect == Dialect::Slurm);
    let build_diagnostic =
        |line: Line| RULE.build_error(line.get_span(), "this cluster uses qsub, which ignores #SBATCH lines");
    first_directive
        .map(|line| {
            build_diagnostic(line)
                .with_help("Write the request as #PBS lines, or name the right cluster with `--site`.")
        })
        .into_iter()
        .collect()
}
