use jobsize_core::Dialect;

use super::{find_option_span, is_checkable_at_site};
use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "array-limit",
    summary: "The array is larger than the scheduler allows",
    explanation: "PBS limits the number of tasks. Slurm limits the highest index, which is one less than its \
        `MaxArraySize`.",
    example: None,
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let limit = context.site.scheduler.max_array_size.filter(|_| is_checkable_at_site(context));
    let Some((array, limit)) = context.script.request.array.as_ref().zip(limit) else { return Vec::new() };
    let max_index = array.spec.split('%').next().unwrap_or_default().split(',').filter_map(parse_last_index).max();
    let message = match (context.script.dialect, max_index) {
        (Dialect::Slurm, Some(index)) if index >= limit => {
            format!("the array goes up to index {index}, and this cluster's indices must be below {limit}")
        }
        _ if array.tasks > limit => format!("the array has {} tasks, and this cluster allows {limit}", array.tasks),
        _ => return Vec::new(),
    };
    vec![
        RULE.build_error(find_option_span(context.script, &["array"]), message)
            .with_help("Split it, or give each task more of the work."),
    ]
}

fn parse_last_index(term: &str) -> Option<u64> {
    let (range, step) = term.split_once(':').unwrap_or((term, "1"));
    let (first, last) = range.split_once('-').unwrap_or((range, range));
    let last: u64 = last.parse().ok()?;
    Some(last - last.checked_sub(first.parse().ok()?)?.checked_rem(step.parse().ok()?)?)
}
