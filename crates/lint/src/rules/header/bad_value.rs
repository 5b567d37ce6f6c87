use jobsize_script::ParseErrorKind;

use super::root_cause::report_errors_of_kind;
use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "bad-value",
    summary: "Another value that the scheduler refuses",
    explanation: "Counts, node ranges, GPU requests, arrays, signals, mail types, CPU frequencies, bindings, PBS chunks \
        and `-W` lists are checked as the scheduler checks them. Names of queues, accounts and site resources are \
        not. A word that a newer Slurm may have added to `--cpu-freq`, `--mem-bind` or `--gres-flags` is a warning.",
    example: Some(("#SBATCH --cpus-per-task=2.5", "#SBATCH --cpus-per-task=3")),
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    report_errors_of_kind(&RULE, context, ParseErrorKind::InvalidValue, |_, diagnostic| diagnostic)
}
