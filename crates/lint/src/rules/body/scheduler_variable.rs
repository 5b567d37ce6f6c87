use jobsize_core::dialect::{Dialect, Syntax};

use super::predicates::find_unguarded_use;
use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "scheduler-variable",
    summary: "A scheduler's variable that this job does not get",
    explanation: "Slurm sets `SLURM_CPUS_PER_TASK` only with `--cpus-per-task`. Each scheduler has its own names, so \
        a ported script reads empty values: `cd $PBS_O_WORKDIR` goes to the home directory. A use with a \
        default, such as `${SLURM_CPUS_PER_TASK:-1}`, is fine.",
    example: Some((
        "#SBATCH --mem=4G\n./fit --threads \"$SLURM_CPUS_PER_TASK\"",
        "#SBATCH --mem=4G\n#SBATCH --cpus-per-task=4\n./fit --threads \"$SLURM_CPUS_PER_TASK\"",
    )),
    check_script,
};

/// Each row lists the Slurm, PBS and Torque names of one variable.
const EQUIVALENT_VARIABLES: [fn(&Syntax) -> &'static str; 4] = [
    |syntax| syntax.submit_directory_variable,
    |syntax| syntax.job_id_variable,
    |syntax| syntax.array_index_variable,
    |syntax| syntax.cpu_count_variable,
];

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let (script, body) = (context.script, context.script.get_body());
    // A script that tests a variable, or also uses the native one, supports both schedulers.
    let find_first_use = |name: &str| find_unguarded_use(body, name);
    let mut reported = Vec::new();
    for get_name in EQUIVALENT_VARIABLES.iter().filter(|_| !script.directives.is_empty()) {
        let native_name = get_name(script.dialect.syntax());
        let names = Dialect::ALL.map(|dialect| get_name(dialect.syntax()));
        let foreign_names =
            names.iter().filter(|name| **name != native_name && **name != "NCPUS" && !body.uses_variable(native_name));
        reported.extend(foreign_names.filter_map(|name| find_first_use(name)).take(1).map(|expansion| {
            let message =
                format!("`${}` is another scheduler's, so it is empty unless the site sets it", expansion.name);
            RULE.build_note(expansion.span.clone(), message).with_help(format!("Write `${native_name}`."))
        }));
    }
    if script.dialect == Dialect::Slurm
        && !script.directives.is_empty()
        && script.get_directive("cpus-per-task").or(script.get_directive("tres-per-task")).is_none()
    {
        reported.extend(find_first_use("SLURM_CPUS_PER_TASK").map(|expansion| {
            let reported =
                RULE.build_warning(expansion.span.clone(), "`$SLURM_CPUS_PER_TASK` is empty without `--cpus-per-task`");
            reported.with_help("Add that option, or write `${SLURM_CPUS_PER_TASK:-1}`.")
        }));
    }
    reported
}
