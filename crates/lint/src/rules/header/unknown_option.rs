use jobsize_core::Dialect;
use jobsize_script::{Edit, ParseError, ParseErrorKind, sbatch_options};

use super::root_cause::report_errors_of_kind;
use crate::suggest::find_closest_name;
use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "unknown-option",
    summary: "An option that the scheduler does not have",
    explanation: "Options of sbatch from Slurm 20.11 to 26.05 are known, with those of Pyxis (`--container-*`) and \
        Shifter (`--image`, `--module`, `--volume`), those in the site profile's \
        `scheduler.extra_options`, and those that the cluster's own sbatch lists. A name may be cut \
        short only while it fits one option. `--fix` mends letter case and `_` for `-`.",
    example: Some(("#SBATCH --cpus_per_task=4", "#SBATCH --cpus-per-task=4")),
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let add_suggestion =
        |error: &ParseError, diagnostic: Diagnostic| match (context.script.dialect, error.word.strip_prefix("--")) {
            (Dialect::Slurm, Some(name)) => match resolve_option_alias(&name.replace('_', "-"))
                .or_else(|| find_closest_name(&name.replace('_', "-"), sbatch_options()))
            {
                Some(correction) => {
                    let is_unambiguous = name.replace('_', "-").eq_ignore_ascii_case(correction);
                    let edit = error
                        .span
                        .clone()
                        .filter(|_| is_unambiguous)
                        .map(|span| Edit::replace(span, format!("--{correction}")));
                    diagnostic.with_help(format!("Did you mean `--{correction}`?")).with_fix(edit)
                }
                None => diagnostic
                    .with_help("If the cluster adds it, list it under `scheduler.extra_options` in the site profile."),
            },
            (Dialect::Slurm, None) => diagnostic,
            (Dialect::Pbs | Dialect::Torque, Some(_)) => {
                diagnostic.with_help("qsub has only one-letter options; resources go after `-l`.")
            }
            (Dialect::Pbs, None) if error.word == "-t" => {
                diagnostic.with_help("That is Torque's. In PBS an array is `-J 1-10`.")
            }
            (Dialect::Pbs, None) if error.word == "-d" => {
                diagnostic.with_help("That is Torque's. In PBS, `cd` in the script.")
            }
            (Dialect::Pbs | Dialect::Torque, None) => diagnostic,
        };
    [ParseErrorKind::UnknownOption, ParseErrorKind::AmbiguousOption]
        .into_iter()
        .flat_map(|kind| report_errors_of_kind(&RULE, context, kind, add_suggestion))
        .collect()
}

/// Maps `name`, another scheduler's option or a commonly guessed one, to the sbatch option.
fn resolve_option_alias(name: &str) -> Option<&'static str> {
    Some(match name {
        "walltime" => "time",
        "memory" => "mem",
        "queue" => "partition",
        "name" => "job-name",
        "project" => "account",
        "workdir" => "chdir",
        "email" => "mail-user",
        "cpus" | "ncpus" | "cores" | "threads" => "cpus-per-task",
        "ngpus" => "gpus",
        "cpus-per-node" | "cores-per-node" | "ppn" => "ntasks-per-node",
        "cores-per-task" | "threads-per-task" => "cpus-per-task",
        "mem-per-node" => "mem",
        "mem-per-core" | "mem-per-task" => "mem-per-cpu",
        _ => return None,
    })
}
