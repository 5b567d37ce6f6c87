//! Renders an audit as tables, CSV and notes to users.

mod note;

use std::io::{self, Write};

use jobsize_advise::audit::{Audit, AuditEntry, AuditMetrics};
use jobsize_advise::summary::format_percent;
pub use note::render_note;

use crate::csv::Writer;
use crate::style::{self, BOLD, apply_style, format_amount, format_thousands, wrap_text};
use crate::table::{Cell, Column, Table};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Level {
    User,
    Account,
    Queue,
    Workload,
}

impl Level {
    pub const ALL: [Self; 4] = [Self::User, Self::Account, Self::Queue, Self::Workload];

    fn as_str(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Account => "account",
            Self::Queue => "queue",
            Self::Workload => "workload",
        }
    }

    /// Returns each entry of `audit` at this level, with its user if it is a workload.
    fn collect_entries(self, audit: &Audit) -> Vec<(&str, &AuditEntry)> {
        let entries = match self {
            Self::User => &audit.users,
            Self::Account => &audit.accounts,
            Self::Queue => &audit.queues,
            Self::Workload => {
                return audit.workloads.iter().map(|workload| (workload.user.as_str(), &workload.entry)).collect();
            }
        };
        entries.iter().map(|entry| ("", entry)).collect()
    }
}

/// Renders the totals, then up to `max_row_count` entries for each of `levels` that has distinct entries, then the
/// patterns.
pub fn render_audit(audit: &Audit, levels: &[Level], max_row_count: usize, width: usize) -> String {
    let user_count = audit.users.iter().filter(|user| !user.name.is_empty()).count();
    let user_suffix =
        if user_count > 1 { format!(" of {} users", format_thousands(user_count as u64)) } else { String::new() };
    let job_count = audit.total.metrics.job_count;
    let title = format!(
        "{} job{}{user_suffix}{}",
        format_thousands(job_count),
        if job_count == 1 { "" } else { "s" },
        format_period(audit, ", ")
    );
    if collect_resource_totals(&audit.total.metrics).iter().all(Option::is_none) {
        let reason =
            "None is known to have held CPUs, memory or GPUs from a scheduler, so there is nothing to give back.";
        return format!("{}\n\n{}", apply_style(BOLD, &title), wrap_text(reason, width, ""));
    }
    let mut text = format!("{}\n\n{}", apply_style(BOLD, &title), render_totals(audit, width));
    for &level in levels {
        let entries = level.collect_entries(audit);
        if entries.len() > usize::from(levels.len() > 1 && level != Level::Workload) {
            text += &format!("\n{}", render_ranking(level, &entries, max_row_count, user_count > 1, width));
        }
    }
    if !audit.patterns.is_empty() {
        let columns = [
            Column::new_left_aligned("pattern"),
            Column::new_right_aligned("jobs"),
            Column::new_right_aligned("users"),
            Column::new_left_aligned("").with_priority(0),
        ];
        let mut table = Table::new(columns);
        for pattern_count in &audit.patterns {
            table.add_row([
                pattern_count.pattern.get_name(),
                &format_thousands(pattern_count.job_count),
                &format_thousands(pattern_count.user_count),
                pattern_count.pattern.get_description(),
            ]);
        }
        text += &format!("\n{}", table.render(width));
    }
    text + "\n"
        + &wrap_text(
            "To give back: what advice, with its room, would have freed in the runs that completed.",
            width,
            "",
        )
}

fn format_period(audit: &Audit, prefix: &str) -> String {
    let format_day = |time| style::format_date(time).split(' ').next().unwrap_or_default().to_owned();
    match audit.period.map(|period| (format_day(period.since), format_day(period.until))) {
        Some((first, last)) if first == last => format!("{prefix}{first}"),
        Some((first, last)) => format!("{prefix}{first} to {last}"),
        None => String::new(),
    }
}

/// Returns the allocated and reclaimable core-hours, GiB-hours, GPU-hours and billing units. An element is `None` if
/// nothing was allocated.
pub fn collect_resource_totals(metrics: &AuditMetrics) -> [Option<(f64, Option<f64>)>; 4] {
    let ([cores, gib, gpus], reclaimable) = (metrics.allocated.to_array(), metrics.get_known_reclaimable());
    let billing = (metrics.allocated_billing.unwrap_or(0.0), metrics.reclaimable_billing);
    [(cores, reclaimable[0]), (gib, reclaimable[1]), (gpus, reclaimable[2]), billing]
        .map(|total| (total.0 > 0.0).then_some(total))
}

fn render_totals(audit: &Audit, width: usize) -> String {
    let titles = [
        Column::new_right_aligned("held"),
        Column::new_right_aligned("to give back"),
        Column::new_right_aligned("share"),
    ];
    let columns = [Column::new_left_aligned("")]
        .into_iter()
        .chain(titles)
        .chain([Column::new_right_aligned("period before").with_priority(0)]);
    let mut table = Table::new(columns).with_indent(2);
    let previous = audit.total.previous.as_ref().map(collect_resource_totals).unwrap_or_default();
    let labels = ["core-hours", "GiB-hours", "GPU-hours", &audit.billing_unit];
    for ((label, current), previous) in
        labels.into_iter().zip(collect_resource_totals(&audit.total.metrics)).zip(previous)
    {
        let Some((allocated, reclaimable)) = current else { continue };
        let previous = previous.and_then(|(allocated, reclaimable)| {
            Some(format!("{} ({})", format_amount(reclaimable?), format_percent(reclaimable? / allocated)))
        });
        table.add_row([
            Cell::from(label),
            Cell::from(format_amount(allocated)),
            Cell::from(reclaimable.map_or("not measured".into(), format_amount)),
            Cell::from_option(reclaimable.map(|reclaimable| format_percent(reclaimable / allocated))),
            Cell::from_option(previous),
        ]);
    }
    table.render(width)
}

fn render_ranking(
    level: Level,
    entries: &[(&str, &AuditEntry)],
    max_row_count: usize,
    has_multiple_users: bool,
    width: usize,
) -> String {
    let mut table = Table::new([
        Column::new_left_aligned(level.as_str()).with_truncation(),
        Column::new_left_aligned("user").with_truncation().with_priority(9),
        Column::new_right_aligned("jobs").with_priority(1),
        Column::new_right_aligned("core-h").with_priority(8),
        Column::new_right_aligned("GiB-h").with_priority(6),
        Column::new_right_aligned("GPU-h").with_priority(7),
        Column::new_right_aligned("billing").with_priority(2),
        Column::new_right_aligned("share").with_priority(5),
        Column::new_right_aligned("before").with_priority(3),
        Column::new_left_aligned("mostly").with_priority(4),
    ]);
    for (user, entry) in entries.iter().take(max_row_count) {
        let mut cells = vec![
            Cell::from(if entry.name.is_empty() { "(unknown)" } else { &entry.name }),
            Cell::from(if has_multiple_users { user } else { "" }),
            Cell::from(format_thousands(entry.metrics.job_count)),
        ];
        cells.extend(
            collect_resource_totals(&entry.metrics)
                .map(|total| Cell::from_option(total.and_then(|(_, reclaimable)| reclaimable).map(format_amount))),
        );
        let build_fraction_cell = |metrics: Option<AuditMetrics>| {
            Cell::from_option(metrics.and_then(|metrics| metrics.compute_reclaimable_fraction()).map(format_percent))
        };
        cells.extend([build_fraction_cell(Some(entry.metrics)), build_fraction_cell(entry.previous)]);
        cells.push(Cell::from(entry.patterns.first().map_or("", |pattern| pattern.get_name())));
        table.add_row(cells);
    }
    let heading = match entries.len() > max_row_count {
        true => format!("To give back, by {} (the first {max_row_count})", level.as_str()),
        false => format!("To give back, by {}", level.as_str()),
    };
    format!("{}\n{}", apply_style(BOLD, &heading), table.render(width))
}

const CSV_HEADER: &[&str] = &[
    "level",
    "name",
    "user",
    "jobs",
    "held_core_hours",
    "held_gib_hours",
    "held_gpu_hours",
    "held_billing",
    "returnable_core_hours",
    "returnable_gib_hours",
    "returnable_gpu_hours",
    "returnable_billing",
    "returnable_share",
    "previous_jobs",
    "previous_returnable_share",
    "patterns",
];

pub fn write_csv(out: impl Write, audit: &Audit, levels: &[Level], max_row_count: usize) -> io::Result<()> {
    let mut out = Writer::new(out, CSV_HEADER)?;
    for &level in levels {
        for (user, entry) in level.collect_entries(audit).into_iter().take(max_row_count) {
            let metrics = &entry.metrics;
            out.push_text(level.as_str()).push_text(&entry.name).push_text(user).push_integer(Some(metrics.job_count));
            let allocated = metrics.allocated.to_array().map(Some).into_iter().chain([metrics.allocated_billing]);
            for hours in allocated.chain(metrics.get_known_reclaimable()).chain([metrics.reclaimable_billing]) {
                out.push_decimal(hours);
            }
            out.push_decimal(metrics.compute_reclaimable_fraction())
                .push_integer(entry.previous.map(|previous| previous.job_count));
            out.push_decimal(entry.previous.and_then(|previous| previous.compute_reclaimable_fraction()));
            let patterns: Vec<&str> = entry.patterns.iter().map(|pattern| pattern.get_name()).collect();
            out.push_text(&patterns.join(" ")).end_row()?;
        }
    }
    out.finish()
}
