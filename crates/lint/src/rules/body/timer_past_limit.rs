use jobsize_script::Directive;

use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "timer-past-limit",
    summary: "A timer that the time limit beats",
    explanation: "`timeout` and `gmx mdrun -maxh` let a program stop in good order, but only if they run out before \
        the job does. A `--signal` lead as long as the job is sent at once.",
    example: Some(("#SBATCH --time=02:00:00\ngmx mdrun -maxh 24", "#SBATCH --time=02:00:00\ngmx mdrun -maxh 1.9")),
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let script = context.script;
    let Some(limit) = script.request.walltime else { return Vec::new() };
    let timer = script.get_body().find_longest_timer().filter(|timer| timer.limit > limit).map(|timer| {
        let message = format!(
            "`{}` allows {}, but the job is killed after {}",
            timer.display_text,
            timer.limit.format_duration(),
            limit.format_duration()
        );
        RULE.build_note(timer.span.clone(), message).with_help("Set the timer a few minutes under the time limit.")
    });
    let signal_diagnostic = script.get_signal_lead_time().filter(|lead_time| *lead_time >= limit).map(|lead_time| {
        let message = format!(
            "the signal comes {} before the end of a job of {}",
            lead_time.format_duration(),
            limit.format_duration()
        );
        RULE.build_warning(script.get_directive("signal").and_then(Directive::get_value_span), message)
            .with_help("Shorten the lead, or lengthen the job.")
    });
    timer.into_iter().chain(signal_diagnostic).collect()
}
