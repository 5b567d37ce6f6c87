use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: crate::rules::OTHER_SCHEDULER_RULE,
    summary: "A script for LSF or Grid Engine",
    explanation: "jobsize knows Slurm, PBS and Torque, so nothing else is checked in such a script.",
    example: Some(("#BSUB -n 8\n./run", "#SBATCH -c 8\n./run")),
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let build_diagnostic = |(name, span)| {
        let message = format!("this script is for {name}, which jobsize does not support");
        // sbatch reads `#BSUB` lines too, and may refuse one.
        if context.is_rejected() { RULE.build_error(span, message) } else { RULE.build_warning(span, message) }
    };
    context.script.find_other_scheduler().map(build_diagnostic).into_iter().collect()
}
