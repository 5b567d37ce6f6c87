use jobsize_core::Severity;
use jobsize_core::text::format_list;

use super::{find_option_span, is_checkable_at_site};
use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "unknown-queue",
    summary: "The cluster has no such queue",
    explanation: "The rule speaks only where the profile or the scheduler lists every queue. Where a plugin chooses \
        queues it may know more names, so this is then a warning.",
    example: None,
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let site = context.site;
    let has_complete_queue_list = site.lists_all_queues() && is_checkable_at_site(context);
    // `queue@server` refers to a queue on another server.
    let Some(names) =
        context.script.request.queue.as_ref().filter(|names| has_complete_queue_list && !names.contains('@'))
    else {
        return Vec::new();
    };
    let severity = if site.scheduler.chooses_queue { Severity::Warning } else { Severity::Error };
    let build_diagnostic = |name: &str| {
        let mut candidates: Vec<&str> = site.queues.iter().map(|queue| queue.name.as_str()).collect();
        candidates.sort_by_cached_key(|candidate| {
            strsim::damerau_levenshtein(candidate, &name[..name.floor_char_boundary(64)])
        });
        let span = find_option_span(context.script, &["partition", "queue"]);
        RULE.build_diagnostic(severity, span, format!("this cluster has no queue `{name}`"))
            .with_help(format!("It has {}.", format_list(candidates, 6)))
    };
    names
        .split(',')
        .filter(|name| !name.is_empty() && site.find_queue(name).is_none())
        .take(1)
        .map(build_diagnostic)
        .collect()
}
