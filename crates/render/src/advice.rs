//! Renders the result of `advise` as text and CSV.

use std::io::{self, Write};

use jobsize_advise::sizing::{Action, Advice, AdviceLine, RunClassification, RunRole, SizedResource};
use jobsize_core::Site;
use jobsize_core::text::{format_count, format_job_ids};

use crate::style::{self, BOLD, DIM, GREEN, PLAIN, YELLOW};
use crate::table::{Cell, Column, Table};

const MAX_DISPLAYED_ID_COUNT: usize = 4;
/// A longer reason is given once, and then referred to.
const MAX_REPEATED_LENGTH: usize = 16;

/// Renders the heading, the table of `advice` and the runs that it is based on.
pub fn render_advice(path: &str, advice: &Advice, site: &Site, width: usize) -> String {
    let job_type = if advice.current.gpus > Some(0) { "GPU job" } else { "CPU job" };
    let site_suffix = if site.name.is_empty() { String::new() } else { format!(" on {}", site.name) };
    let included_runs: Vec<&RunClassification> =
        advice.runs.iter().filter(|run| run.role != RunRole::Excluded).collect();
    let runs_suffix = match included_runs.len() {
        0 => String::new(),
        run_count => {
            format!(
                ", from {} ({})",
                format_count(run_count, "run"),
                format_job_ids(included_runs.iter().rev().map(|run| &run.id), MAX_DISPLAYED_ID_COUNT)
            )
        }
    };
    let mut text = style::wrap_text(&format!("{path}: {job_type}{site_suffix}{runs_suffix}"), width, "");
    if !advice.runs.is_empty() || advice.has_changes() || !advice.lacks_evidence() {
        text +=
            &format!("\n{}{}", render_advice_table(advice, width), render_nonrepresentative_runs(&advice.runs, width));
    }
    if let Some(saving) = &advice.saving
        && let [before, after] = [saving.before, saving.after].map(style::format_amount)
        && before != after
    {
        text += "\n";
        text += &style::wrap_text(
            &format!("A run of the measured length costs {after} {} instead of {before}.", saving.unit),
            width,
            "",
        );
    }
    text
}

/// Returns one line that says why `advice` changes nothing.
pub fn explain_no_change(advice: &Advice) -> String {
    let unused_run = advice.runs.iter().rfind(|run| run.role != RunRole::Representative);
    let is_measured = advice.runs.iter().any(|run| run.role == RunRole::Representative);
    let reason = match unused_run.filter(|_| !is_measured) {
        Some(run) => format!("job {} is set aside ({}), and one run of this work would size it", run.id, run.reason),
        None if advice.runs.is_empty() => "it has no earlier run".to_owned(),
        None => {
            let lines =
                advice.lines.iter().filter(|line| matches!(line.resource, SizedResource::Time | SizedResource::Memory));
            match lines.collect::<Vec<_>>()[..] {
                [time, memory] if time.reason != memory.reason => {
                    format!("time: {}; memory: {}", time.reason, memory.reason)
                }
                ref lines => lines.first().map(|line| line.reason.clone()).unwrap_or_default(),
            }
        }
    };
    format!("the request stays as it is: {reason}")
}

pub fn render_advice_table(advice: &Advice, width: usize) -> String {
    let titles = ["", "asked", "used", "next"].map(Column::new_left_aligned);
    let mut table =
        Table::new(titles.into_iter().chain([Column::new_left_aligned("why").with_wrapping()])).with_indent(2);
    for (index, line) in advice.lines.iter().enumerate() {
        let is_repeated =
            |earlier: &&AdviceLine| earlier.reason == line.reason && line.reason.len() > MAX_REPEATED_LENGTH;
        let reason = match advice.lines[..index].iter().find(is_repeated) {
            Some(earlier) => format!("as for {}", format_resource_label(earlier)),
            None => line.reason.clone(),
        };
        let next = match line.action {
            Action::Keep => Cell::new_styled("keep", PLAIN),
            Action::Raise => Cell::new_styled(&line.advised, YELLOW.bold()),
            Action::Lower | Action::Specify => Cell::new_styled(&line.advised, GREEN.bold()),
        };
        let (requested, used) = (Cell::new_styled(&line.requested, PLAIN), Cell::from_option(line.used.as_ref()));
        table.add_row([
            Cell::new_styled(format_resource_label(line), BOLD),
            requested,
            used,
            next,
            Cell::new_styled(&reason, DIM),
        ]);
    }
    table.render(width)
}

fn format_resource_label(line: &AdviceLine) -> String {
    let name = line.resource.get_label();
    line.part_index.map_or(name.to_owned(), |part| format!("{name}, part {part}"))
}

/// Renders the `runs` that were killed, down-weighted or excluded, one line for each reason.
fn render_nonrepresentative_runs(runs: &[RunClassification], width: usize) -> String {
    let mut reasons: Vec<(RunRole, &str)> = runs.iter().map(|run| (run.role, &*run.reason)).collect();
    reasons.sort_unstable();
    reasons.dedup();
    let format_reason = |(role, reason): (RunRole, &str)| {
        let label = match role {
            RunRole::Representative => return None,
            RunRole::Killed => "Killed: ",
            RunRole::Similar => "Counted for less: ",
            RunRole::Excluded => "Set aside: ",
        };
        let ids = format_job_ids(
            runs.iter().rev().filter(|run| run.reason == reason).map(|run| &run.id),
            MAX_DISPLAYED_ID_COUNT,
        );
        Some(style::wrap_with_hanging_indent(&format!("{ids} ({reason})"), width, label, "  "))
    };
    let text: String = reasons.into_iter().filter_map(format_reason).collect();
    if text.is_empty() { text } else { format!("\n{text}") }
}

/// Writes a row for each line of `advice`. Advice that comes with a script's path gets a column for that.
pub fn write_csv<'a>(
    out: impl Write,
    advice: impl IntoIterator<Item = (Option<&'a str>, &'a Advice)>,
) -> io::Result<()> {
    let mut advice = advice.into_iter().peekable();
    let titles = ["resource", "asked", "used", "next", "reason", "script"];
    let has_paths = advice.peek().is_some_and(|(path, _)| path.is_some());
    let mut table = crate::csv::Writer::new(out, &titles[..titles.len() - usize::from(!has_paths)])?;
    for (path, line) in advice.flat_map(|(path, advice)| advice.lines.iter().map(move |line| (path, line))) {
        let (label, used) = (format_resource_label(line), line.used.as_deref().unwrap_or(""));
        for text in [&*label, &line.requested, used, &line.advised, &line.reason].into_iter().chain(path) {
            table.push_text(text);
        }
        table.end_row()?;
    }
    table.finish()
}
