use jobsize_script::{Directive, Origin};

use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "repeated-option",
    summary: "An option that is given twice",
    explanation: "Only one counts: the last for Slurm and Torque, but the first for a PBS resource. An `SBATCH_*` \
        variable beats them all, which is easy to forget. Repeats with the same value are passed over.",
    example: Some(("#SBATCH --time=01:00:00\n#SBATCH -t 5", "#SBATCH -t 5")),
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let script = context.script;
    let effective_directives = script.directives.iter().filter(|directive| directive.is_effective);
    let effective_by_name: std::collections::HashMap<_, _> =
        effective_directives.map(|d| ((d.part_index, &d.name), d)).collect();
    let build_diagnostic = |overridden: &Directive| {
        let effective = effective_by_name
            .get(&(overridden.part_index, &overridden.name))
            .filter(|effective| effective.get_value_text() != overridden.get_value_text())?;
        let (reason, help) = match effective.origin {
            // The site rule `single-use` reports this case.
            Origin::Script if context.site.select_policy(&script.request).forbid_duplicates => return None,
            Origin::Script => ("is also given, and wins", "Remove one of them."),
            Origin::Environment => {
                ("is set in the environment, and wins", "Unset the variable if the script is right.")
            }
            Origin::Translated | Origin::CommandLine => return None,
        };
        let message =
            format!("`{}` has no effect: `{}` {reason}", overridden.format_option(), effective.format_option());
        Some(RULE.build_warning(overridden.span.clone(), message).with_help(help))
    };
    // sbatch accumulates `--mail-type` values.
    let overridden =
        script.directives.iter().filter(|d| !d.is_effective && d.origin == Origin::Script && d.name != "mail-type");
    overridden.filter_map(build_diagnostic).collect()
}
