//! Makes a page's findings agree with its next request. A finding sees one run; the sizer weighs more, and decides.

use jobsize_advise::sizing::{Action, SizedResource};
use jobsize_core::Finding;

use crate::advice::{AdviceView, OUTLIERS_RULE};

/// The findings whose help proposes a change, with that change.
const PROPOSALS: [(&str, SizedResource, Action); 9] = [
    ("time-unused", SizedResource::Time, Action::Lower),
    ("time-near-limit", SizedResource::Time, Action::Raise),
    ("timeout", SizedResource::Time, Action::Raise),
    ("memory-unused", SizedResource::Memory, Action::Lower),
    ("memory-near-limit", SizedResource::Memory, Action::Raise),
    ("out-of-memory", SizedResource::Memory, Action::Raise),
    ("serial", SizedResource::Cpus, Action::Lower),
    ("idle-cores", SizedResource::Cpus, Action::Lower),
    ("idle-nodes", SizedResource::Nodes, Action::Lower),
];

/// Replaces the help of each of `findings` that proposes a change which `advice` does not make.
pub fn reconcile_findings<'a>(findings: impl IntoIterator<Item = &'a mut Finding>, advice: &AdviceView) {
    for finding in findings {
        if finding.rule == OUTLIERS_RULE {
            let own = advice.findings.iter().find(|own| own.rule == OUTLIERS_RULE);
            finding.help = own.and_then(|own| own.help.clone());
        }
        let Some(&(_, resource, action)) = PROPOSALS.iter().find(|(rule, ..)| *rule == finding.rule) else { continue };
        let mut lines = advice.lines.iter().filter(|line| line.resource == resource);
        if lines.clone().all(|line| line.action != action && line.action != Action::Specify)
            && let Some(line) = lines.next()
        {
            let decision = match line.action {
                Action::Keep => format!("keeps the {}", resource.get_label()),
                _ => format!("sets the {} to {}", resource.get_label(), line.advised),
            };
            finding.help = Some(format!("The next request, from {}, {decision}: {}.", advice.basis, line.reason));
        }
    }
}

/// Removes from `advice` the findings whose rule is already in `displayed_findings`.
pub fn remove_repeated_findings(mut advice: AdviceView, displayed_findings: &[Finding]) -> AdviceView {
    advice.findings.retain(|finding| displayed_findings.iter().all(|other| other.rule != finding.rule));
    advice
}
