//! Renders what each command of a recorded job used.

use jobsize_core::usage::CommandUsage;
use jobsize_core::{Job, Seconds};

use crate::style::wrap_text;
use crate::table::{Cell, Column, Table};

const MAX_ROW_COUNT: usize = 12;
/// A command with less than this fraction of both the job's time and its peak is not listed.
const MIN_FRACTION: f64 = 0.02;

pub(super) fn render_commands(job: &Job, width: usize) -> String {
    let timed = || job.used.commands.iter().filter(|command| command.is_timed());
    let compute_fraction = |command: &CommandUsage| {
        let memory = command.mem_bytes.zip(job.used.get_peak_memory()).and_then(|(own, peak)| own.share_of(peak));
        memory.unwrap_or(0.0).max(command.seconds / job.used.elapsed.map_or(1.0, |elapsed| elapsed.0.max(1) as f64))
    };
    let mut rows: Vec<(usize, &CommandUsage)> =
        timed().enumerate().filter(|(_, command)| compute_fraction(command) >= MIN_FRACTION).collect();
    rows.sort_by(|a, b| compute_fraction(b.1).total_cmp(&compute_fraction(a.1)));
    rows.truncate(MAX_ROW_COUNT);
    rows.sort_by_key(|(index, _)| *index);
    if rows.len() < 2 && rows.iter().all(|(_, command)| command.line.is_none()) {
        return String::new();
    }
    let mut table = Table::new([
        Column::new_right_aligned("line"),
        Column::new_left_aligned("program").with_truncation(),
        Column::new_right_aligned("time"),
        Column::new_right_aligned("busy cores").with_priority(1),
        Column::new_right_aligned("peak memory"),
        Column::new_right_aligned("busy GPUs").with_priority(0),
    ])
    .with_indent(2);
    for (_, command) in &rows {
        let names = [Cell::from_option(command.line), Cell::from(&command.program)];
        table.add_row(names.into_iter().chain(format_command_usage(command).map(Cell::from_option)));
    }
    let footer = match timed().count() - rows.len() {
        0 => String::new(),
        omitted_count => wrap_text(&format!("and {omitted_count} smaller; --json lists all"), width, "  "),
    };
    format!("\n{}{footer}", table.render(width))
}

/// Returns the time, busy cores, peak memory and busy GPUs of `command`.
pub fn format_command_usage(command: &CommandUsage) -> [Option<String>; 4] {
    let busy_gpus = command.gpu_seconds.filter(|_| command.seconds > 0.0).map(|seconds| seconds / command.seconds);
    [
        Some(Seconds(command.seconds.round().max(1.0) as u64).format_duration()),
        command.compute_busy_cores().map(|cores| format!("{cores:.1}")),
        command.mem_bytes.map(|peak| peak.to_string()),
        busy_gpus.map(|gpus| format!("{gpus:.2}")),
    ]
}
