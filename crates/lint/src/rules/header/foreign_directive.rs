use jobsize_core::Dialect;
use jobsize_script::{Directive, Origin};

use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "foreign-directive",
    summary: "`#PBS` lines that Slurm drops, misreads or obeys",
    explanation: "sbatch translates `#PBS` lines, even after the first command, and lets them override `#SBATCH` \
        lines. It drops `ngpus`, `pmem`, `vmem` and site resources without a word, reads a bare `walltime` \
        as minutes, and takes a node property for a host name. `#SBATCH --ignore-pbs` turns all that off.",
    example: Some(("#SBATCH --mem=8G\n#PBS -l mem=2gb", "#SBATCH --mem=8G\n#SBATCH --ignore-pbs\n#PBS -l mem=2gb")),
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let script = context.script;
    let overridden: std::collections::HashMap<_, _> = script
        .directives
        .iter()
        .filter(|d| d.origin == Origin::Script && !d.is_effective)
        .map(|d| (&d.name, d))
        .collect();
    let build_diagnostic = |foreign: &Directive| {
        let message = match (&*foreign.name, overridden.get(&foreign.name)) {
            ("dropped", _) => format!("sbatch drops `{}`", foreign.format_option()),
            ("nodelist", _) if foreign.get_value_text().ends_with(&*foreign.raw_name.text) => {
                format!("sbatch takes `{}` for a host name", foreign.raw_name.text)
            }
            ("mem" | "time", _) if foreign.raw_name.text.contains('_') => {
                format!("sbatch takes `{}` for `--{}`", foreign.format_option(), foreign.name)
            }
            ("time", None) if foreign.get_value_text().parse::<u32>().is_ok() => {
                format!("sbatch reads `{}` as minutes", foreign.format_option())
            }
            (_, Some(native)) if foreign.is_effective && native.get_value_text() != foreign.get_value_text() => {
                format!("sbatch obeys `{}`, which overrides `{}`", foreign.format_option(), native.format_option())
            }
            _ => return None,
        };
        Some(
            RULE.build_warning(foreign.span.clone(), message)
                .with_help("Say it with #SBATCH lines alone, and add `#SBATCH --ignore-pbs`."),
        )
    };
    let iter_translated = || script.directives.iter().filter(|directive| directive.origin == Origin::Translated);
    let is_foreign =
        context.site.dialect == Some(Dialect::Slurm) && script.directives.iter().all(|d| d.origin != Origin::Script);
    let translation_note = iter_translated().next().filter(|_| is_foreign).map(|first| {
        let diagnostic = RULE.build_note(
            first.span.clone(),
            "this cluster runs Slurm, so the script is checked as sbatch would translate it",
        );
        diagnostic.with_help("If it is for another cluster, name that with `--site`, or pass `--site none`.")
    });
    translation_note.into_iter().chain(iter_translated().filter_map(build_diagnostic)).collect()
}
