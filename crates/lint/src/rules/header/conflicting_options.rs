use jobsize_script::ParseErrorKind;

use super::root_cause::report_errors_of_kind;
use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "conflicting-options",
    summary: "Options that cannot go together",
    explanation: "sbatch takes one kind of memory option, and GPU counts that agree with the nodes and tasks. PBS \
        wants `mem`, `ncpus` and `ngpus` inside `select` once there is one. The command line does not \
        replace a directive of another kind: the two conflict. A pair that only newer releases of Slurm \
        refuse, such as `--exclusive` and `--oversubscribe`, or only Torque, is a warning.",
    example: Some(("#SBATCH --mem=8G\n#SBATCH --mem-per-cpu=2G", "#SBATCH --mem=8G")),
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    report_errors_of_kind(&RULE, context, ParseErrorKind::Conflict, |_, diagnostic| diagnostic)
}
