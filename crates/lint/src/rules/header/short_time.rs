use jobsize_core::text::format_count;
use jobsize_core::{Dialect, Seconds, Severity};
use jobsize_script::Directive;

use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "short-time",
    summary: "A time that is shorter than it looks",
    explanation: "`12:00` is twelve minutes to every scheduler, not twelve hours, and a bare number is seconds to \
        PBS. Figures that are usual for minutes, such as `30:00`, get a note, and only with `--pedantic`.",
    example: Some(("#SBATCH --time=12:00", "#SBATCH --time=12:00:00")),
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let script = context.script;
    let time_directives =
        script.directives.iter().filter(|d| d.is_effective && matches!(&*d.name, "time" | "walltime"));
    time_directives.filter_map(|directive| check_time_value(directive, script.dialect)).collect()
}

fn check_time_value(directive: &Directive, dialect: Dialect) -> Option<Diagnostic> {
    let (text, span) = (directive.get_value_text(), directive.get_value_span());
    let time = Seconds::parse(text, dialect).filter(|time| time.0 > 0)?;
    let numbers: Vec<u64> = text.split(':').map(|field| field.parse().ok()).collect::<Option<_>>()?;
    let (severity, interpretation, time_as_hours) = match numbers[..] {
        [minutes, seconds] => {
            let is_typical_minutes = minutes > 0 && minutes.is_multiple_of(5) && seconds == 0;
            let parts = [(minutes, "minute"), (seconds, "second")].into_iter().filter(|(count, _)| *count > 0);
            let interpretation: Vec<String> = parts.map(|(count, unit)| format_count(count, unit)).collect();
            (
                if is_typical_minutes { Severity::Note } else { Severity::Warning },
                interpretation.join(" "),
                format!("{text}:00"),
            )
        }
        [seconds @ ..=120] if dialect.syntax().time_unit_seconds == 1 => {
            (Severity::Warning, format_count(seconds, "second"), format!("{text}:00:00"))
        }
        _ => return None,
    };
    let diagnostic = RULE.build_diagnostic(severity, span, format!("`{text}` means {interpretation}"));
    Some(
        diagnostic
            .with_help(format!("Write `{time}` if that is right, or `{time_as_hours}` for hours."))
            .with_optional(severity == Severity::Note),
    )
}
