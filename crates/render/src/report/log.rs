//! Renders the excerpt of a failed job's log.

use jobsize_advise::diagnose::diagnose_log;
use jobsize_core::log::LogExcerpt;

use crate::style::{self, DIM, apply_style, wrap_text, wrap_with_hanging_indent};

pub fn render_log(log: &LogExcerpt, width: usize) -> String {
    let findings: Vec<_> = diagnose_log(log).collect();
    let path = jobsize_core::text::escape_control_characters(&log.path);
    let heading =
        if log.lines.is_empty() { format!("Its log, {path}, is empty.") } else { format!("From its log, {path}:") };
    // The margin marks every line, so that none can pass for jobsize's own.
    let margin = format!("  {} ", apply_style(DIM, "|"));
    let quotes: String = log.lines.iter().map(|line| wrap_with_hanging_indent(line, width, &margin, &margin)).collect();
    format!("{}\n{}{quotes}", style::render_findings(&findings, width), wrap_text(&heading, width, ""))
}
