//! Renders jobs as text: one job in detail, an array summary, or a table of jobs.

mod array;
mod commands;
mod csv_rows;
pub(crate) mod graphs;
mod job_detail;
mod job_table;
mod log;

use anstyle::Style;
pub use array::render_array;
pub use commands::format_command_usage;
pub use csv_rows::{CSV_HEADER, write_csv_row};
pub use job_detail::render_job;
pub(crate) use job_detail::{render_gauge_table, render_headline};
pub(crate) use job_table::build_efficiency_cell;
pub use job_table::{render_job_table, render_totals};
use jobsize_advise::summary::{ColorBand, UsageRatio, format_percent};
use jobsize_core::State;
use jobsize_core::usage::Bound;
pub use log::render_log;

use crate::style::{GREEN, ORANGE, PLAIN, RED, UNKNOWN_PLACEHOLDER, YELLOW};

pub(crate) fn get_band_style(band: Option<ColorBand>) -> Style {
    band.map_or(PLAIN, |band| match band {
        ColorBand::Red => RED,
        ColorBand::Yellow => YELLOW,
        ColorBand::Orange => ORANGE,
        ColorBand::Green => GREEN,
    })
}

fn get_state_style(state: State) -> Style {
    match state {
        State::Completed => GREEN,
        State::Failed | State::Timeout | State::OutOfMemory | State::NodeFailure => RED,
        State::Cancelled | State::Preempted | State::Requeued => YELLOW,
        State::Unknown | State::Pending | State::Running => PLAIN,
    }
}

/// Formats `efficiency` as "72%", or as "≥72%" for a lower bound.
pub fn format_efficiency(efficiency: Option<UsageRatio>) -> String {
    let Some(efficiency) = efficiency else { return UNKNOWN_PLACEHOLDER.into() };
    match efficiency.bound {
        Bound::AtLeast if efficiency.value < 0.01 => UNKNOWN_PLACEHOLDER.into(),
        Bound::AtLeast => format!("≥{:.0}%", (efficiency.value * 100.0).floor()),
        Bound::AtMost if efficiency.value >= 0.005 => format!("≤{}", format_percent(efficiency.value)),
        _ => format_percent(efficiency.value),
    }
}
