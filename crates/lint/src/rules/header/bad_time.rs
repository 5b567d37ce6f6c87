use jobsize_core::{Dialect, Seconds};
use jobsize_script::{Edit, ParseErrorKind};

use super::root_cause::report_errors_of_kind;
use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "bad-time",
    summary: "A time that the scheduler refuses",
    explanation: "`HH:MM:SS` suits every scheduler, and the hours may pass 24. Only Slurm takes `D-HH:MM:SS`, and \
        only Torque `DD:HH:MM:SS`. `--fix` rewrites those and forms such as `90m` or `1h30m`.",
    example: Some(("#SBATCH --time=2h", "#SBATCH --time=02:00:00")),
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    report_errors_of_kind(&RULE, context, ParseErrorKind::InvalidTime, |error, diagnostic| {
        match parse_lenient_time(&error.word) {
            Some(time) => {
                let edit = error.span.clone().map(|span| Edit::replace(span, time.to_string()));
                diagnostic.with_help(format!("Write `{time}`.")).with_fix(edit)
            }
            None => diagnostic,
        }
    })
}

fn parse_lenient_time(text: &str) -> Option<Seconds> {
    let time_with_days = match text.matches(':').count() {
        3 => Seconds::parse(text, Dialect::Torque),
        2 if text.contains('-') => Seconds::parse_slurm(text),
        _ => None,
    };
    time_with_days.or_else(|| parse_time_with_units(&text.to_ascii_lowercase())).filter(|time| time.0 > 0)
}

fn parse_time_with_units(mut text: &str) -> Option<Seconds> {
    let mut total = Seconds(0);
    while !text.is_empty() {
        let (number, rest) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic())?);
        let (unit, rest) = rest.split_at(rest.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(rest.len()));
        let unit = match unit {
            "d" | "day" | "days" => Seconds::DAY,
            "h" | "hr" | "hrs" | "hour" | "hours" => Seconds::HOUR,
            "m" | "min" | "mins" | "minute" | "minutes" => Seconds::MINUTE,
            "s" | "sec" | "seconds" => Seconds(1),
            _ => return None,
        };
        total = total + unit.times(number.trim().parse().ok().filter(|number| (0.0..1e7).contains(number))?);
        text = rest;
    }
    Some(total)
}
