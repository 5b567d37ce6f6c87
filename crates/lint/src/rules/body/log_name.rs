use jobsize_core::Dialect;
use jobsize_script::Directive;

use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "log-name",
    summary: "A log name that array tasks share, or that PBS does not fill in",
    explanation: "Without `%a` or `%j` in the name (`^array_index^` for PBS), the tasks of an array write over each \
        other. PBS does not know Slurm's `%j`.",
    example: Some((
        "#SBATCH --array=0-9\n#SBATCH --output=run-%A.log",
        "#SBATCH --array=0-9\n#SBATCH --output=run-%A_%a.log",
    )),
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let script = context.script;
    let is_array = script.request.array.as_ref().is_some_and(|array| array.tasks > 1);
    let build_diagnostic = |log: &Directive| {
        let name = log.get_value_text();
        let has_pattern = |letters: &[char]| {
            name.split('%')
                .skip(1)
                .any(|rest| rest.trim_start_matches(|c: char| c.is_ascii_digit()).starts_with(letters))
        };
        let build_shared_log_warning =
            || RULE.build_warning(log.get_value_span(), format!("every task of the array writes to `{name}`"));
        // A PBS log path with no extension may be a directory, in which each task writes a separate file.
        let is_file = name.rsplit('/').next().is_some_and(|base_name| base_name.trim_matches('.').contains('.'));
        match script.dialect {
            _ if name == "/dev/null" || name.contains('$') => None,
            Dialect::Slurm
                if is_array && !has_pattern(&['a', 'j', 'J']) && script.get_directive("open-mode").is_none() =>
            {
                Some(build_shared_log_warning().with_help("Put `%A_%a` in the name."))
            }
            Dialect::Pbs | Dialect::Torque if has_pattern(&['j', 'J', 'x', 'A', 'a']) => {
                let diagnostic = RULE.build_warning(
                    log.get_value_span(),
                    format!("qsub does not fill in `%` patterns, so the log is called `{name}`"),
                );
                Some(diagnostic.with_help("Name a directory, and the log gets the job's name and id."))
            }
            Dialect::Pbs if is_array && is_file && !name.contains("^array_index^") => {
                Some(build_shared_log_warning().with_help("Put `^array_index^` in the name."))
            }
            Dialect::Slurm | Dialect::Pbs | Dialect::Torque => None,
        }
    };
    ["output", "error"].into_iter().filter_map(|name| script.get_directive(name)).filter_map(build_diagnostic).collect()
}
