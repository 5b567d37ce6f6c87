use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "srun-cpus",
    summary: "`srun` is not told the CPUs of each task",
    explanation: "In Slurm 22.05 and 23.02, `srun` does not inherit `--cpus-per-task`, so each task may be bound to \
        one CPU. The rule speaks only when the site is known to run one of those releases.",
    example: None,
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let (script, release) = (context.script, context.site.scheduler.parse_release());
    let is_multithreaded = script
        .get_directive("cpus-per-task")
        .and_then(|cpus| cpus.value.as_ref()?.parse_count())
        .is_some_and(|cpus| cpus > 1);
    if !is_multithreaded
        || !matches!(release, Some((22, 5) | (23, 2)))
        || script.get_body().uses_variable("SRUN_CPUS_PER_TASK")
    {
        return Vec::new();
    }
    let has_cpus_option = |options: &[String]| {
        options.iter().any(|option| option.starts_with("-c") || option.starts_with("--cpus-per-t"))
    };
    let launch_without_cpus =
        script.get_body().launches.iter().find(|launch| launch.program == "srun" && !has_cpus_option(&launch.options));
    let diagnostic = launch_without_cpus.map(|launch| {
        RULE.build_note(launch.span.clone(), "in this release of Slurm, `srun` does not inherit `--cpus-per-task`")
    });
    diagnostic
        .map(|diagnostic| diagnostic.with_help("Write `srun --cpus-per-task=\"$SLURM_CPUS_PER_TASK\"`."))
        .into_iter()
        .collect()
}
