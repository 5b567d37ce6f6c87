use jobsize_core::site::{Adjustment, Resource};

use super::{compute_placement, find_resource_span};
use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "memory-adds-cpus",
    summary: "The memory request brings extra CPUs",
    explanation: "Where memory is capped for each CPU, Slurm grants more memory by adding CPUs, and bills them. Asking \
        for fewer CPUs then changes nothing.",
    example: None,
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let fits = compute_placement(context)
        .filter(|placement| placement.is_possible())
        .map(|placement| placement.parts)
        .unwrap_or_default();
    let build_diagnostic = |adjustment: &Adjustment| {
        let Adjustment::MemoryCap { per_cpu, requested: requested_cpus, allocated: allocated_cpus } = *adjustment
        else {
            return None;
        };
        let message = format!(
            "memory is capped at {per_cpu} for each CPU here, so the job gets {allocated_cpus} CPUs, not {requested_cpus}"
        );
        let help = format!(
            "Let the program use them, or ask for at most {}",
            (per_cpu * requested_cpus).format_for_dialect(context.script.dialect)
        );
        Some(
            RULE.build_note(find_resource_span(context.script, Resource::Memory), message).with_help(help + " in all."),
        )
    };
    fits.iter().flat_map(|fit| &fit.grant.adjustments).filter_map(build_diagnostic).take(1).collect()
}
