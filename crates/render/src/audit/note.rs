//! Renders a short plain-text email to one user.

use jobsize_advise::audit::{Audit, AuditEntry, Workload};
use jobsize_advise::summary::ResourceHours;
use jobsize_core::Site;
use jobsize_core::text::{escape_control_characters, format_count};

use super::format_period;
use crate::style::{format_amount, wrap_text, wrap_with_hanging_indent};

const NOTE_WIDTH: usize = 76;
const MAX_WORKLOAD_COUNT: usize = 3;

/// Renders the note for `user`, or returns `None` if none of their workloads has an issue.
pub fn render_note(audit: &Audit, user: &AuditEntry, site: &Site) -> Option<String> {
    let user_workloads =
        audit.workloads.iter().filter(|workload| workload.user == user.name && !workload.issues.is_empty());
    let workloads: Vec<&Workload> = user_workloads.take(MAX_WORKLOAD_COUNT).collect();
    if workloads.is_empty() || user.name.is_empty() {
        return None;
    }
    let mut reclaimable = ResourceHours::default();
    workloads.iter().for_each(|workload| reclaimable += workload.entry.metrics.reclaimable);
    let reclaimable = reclaimable.to_array().into_iter().zip(["core-hours", "GiB-hours of memory", "GPU-hours"]);
    let reclaimable = reclaimable.filter(|&(hours, _)| hours >= 1.0);
    let reclaimable: Vec<String> =
        reclaimable.map(|(hours, unit)| format!("{} {unit}", format_amount(hours))).collect();
    let savings_text = match &reclaimable[..] {
        [] => String::new(),
        [only] => format!(" With room to spare, smaller requests would have freed about {only}."),
        [leading @ .., last] => {
            format!(" With room to spare, smaller requests would have freed about {} and {last}.", leading.join(", "))
        }
    };
    let introduction = format!(
        "We looked at your {}{}, and saw a few changes that could help them start sooner or run better.{savings_text}",
        format_count(user.metrics.job_count, "job"),
        format_period(audit, " from ")
    );
    let mut text =
        format!("Subject: A few changes to your job requests\n\nHello {},\n\n", escape_control_characters(&user.name));
    text += &wrap_text(&introduction, NOTE_WIDTH, "");
    for workload in workloads {
        text += &format!("\n{}", render_workload_section(workload));
    }
    let guide = site.guide.as_ref().map(|guide| format!(" Our guide is at {guide}")).unwrap_or_default();
    let conclusion = format!(
        "These figures hold for the work that those jobs did, and you know best if the next will differ. \
         `jobsize advise YOUR_SCRIPT` checks them against the script itself, and can edit it for you.{guide}"
    );
    Some(format!("{text}\n{}\nThank you.\n", wrap_text(&conclusion, NOTE_WIDTH, "")))
}

fn render_workload_section(workload: &Workload) -> String {
    let name = if workload.entry.name.is_empty() {
        "Unnamed jobs".into()
    } else {
        escape_control_characters(&workload.entry.name)
    };
    let job_description = match &workload.change {
        Some(change) => format!(
            "{}, such as {}",
            format_count(change.job_count, "job"),
            escape_control_characters(&change.example_job_id)
        ),
        None => format_count(workload.entry.metrics.job_count, "job"),
    };
    let mut text = format!("{name} ({job_description})\n");
    for issue in &workload.issues {
        text += &wrap_with_hanging_indent(&issue.message, NOTE_WIDTH, "- ", "  ");
    }
    if let Some(change) = workload.change.as_ref().filter(|change| !change.directives.is_empty()) {
        text += "In place of the lines that ask for the same things, try:\n";
        text.extend(change.directives.iter().map(|line| format!("    {}\n", escape_control_characters(line))));
        text.extend(change.note.map(|note| wrap_text(note, NOTE_WIDTH, "")));
        if change.larger_run_count > 0 {
            text += &format!(
                "{} used more memory than this allows for.\n",
                format_count(change.larger_run_count, "past run")
            );
        }
    }
    text
}
