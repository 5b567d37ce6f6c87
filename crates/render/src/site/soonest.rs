//! Renders the comparison of `--soonest`.

use jobsize_advise::summary::StartOption;
use jobsize_core::site::Drawback;
use jobsize_core::text::format_list;
use jobsize_core::{Dialect, Seconds};

use crate::style::{self, PLAIN, apply_style, wrap_text};
use crate::table::{Cell, Column, Table};

fn format_drawbacks(option: &StartOption) -> String {
    let labels = option.drawbacks.iter().map(|drawback| match drawback {
        Drawback::Preemptible => "preemptible",
        Drawback::Dearer => "dearer",
        Drawback::SmallerGpu => "smaller GPU",
        Drawback::OtherNodeType => "other node type",
    });
    format_list(labels, usize::MAX)
}

fn format_delay(time: Option<i64>, now: i64) -> Option<String> {
    Some(match time?.saturating_sub(now) {
        ..=0 => "now".into(),
        seconds => format!("in {}", Seconds(seconds as u64).format_duration()),
    })
}

/// Returns the options that end sooner than the chosen one.
fn list_sooner_options(options: &[StartOption]) -> impl Iterator<Item = &StartOption> {
    let chosen_end = options.iter().find(|option| option.is_chosen).and_then(|option| option.ends);
    options.iter().filter(move |option| {
        !option.drawbacks.is_empty() && option.ends.is_some_and(|end| chosen_end.is_none_or(|chosen| end < chosen))
    })
}

/// `options` were estimated at the Unix time `now`.
pub fn render_options(options: &[StartOption], dialect: Dialect, now: i64, width: usize) -> String {
    let unit = options.iter().find_map(|option| option.cost_unit.as_deref()).unwrap_or("cost");
    let mut table = Table::new([
        Column::new_left_aligned("queue"),
        Column::new_left_aligned("runs on").with_truncation().with_priority(0),
        Column::new_left_aligned("starts"),
        Column::new_left_aligned("ends"),
        Column::new_right_aligned(unit).with_priority(1),
        Column::new_left_aligned(""),
    ])
    .with_indent(2);
    for option in options {
        table.add_row([
            Cell::from(option.queue.as_deref().unwrap_or("default")),
            Cell::from(format_list(&option.node_types, 3)),
            Cell::from_option(format_delay(option.starts, now)),
            Cell::from_option(format_delay(option.ends, now)),
            Cell::from_option(option.cost.map(style::format_amount)),
            Cell::from(if option.is_current { "as asked".into() } else { format_drawbacks(option) }),
        ]);
    }
    let source = match dialect {
        Dialect::Slurm => "These are estimates from Slurm, and change as jobs come and go. Nothing was submitted.",
        Dialect::Pbs | Dialect::Torque => {
            "These are estimates from the nodes that are free now; `-` means that too few are. Nothing was submitted."
        }
    };
    let mut text = format!("\nWhere it would finish first:\n{}{}", table.render(width), wrap_text(source, width, "  "));
    // Not wrapped, so that the flags can be pasted.
    let format_flags = |option: &StartOption| apply_style(PLAIN, &format!("  {}", option.flags.join(" "))) + "\n";
    if let Some(chosen) = options.iter().find(|option| option.is_chosen) {
        text += &format!("\nSubmit with:\n{}", format_flags(chosen));
    }
    if let Some(sooner) = list_sooner_options(options).next() {
        text += &format!("Sooner, but {}:\n{}", format_drawbacks(sooner), format_flags(sooner));
    }
    text
}

/// Returns one line on the chosen option, and on a sooner one that is left to the user.
pub fn explain_choice(options: &[StartOption], now: i64) -> String {
    let mut text = match options.iter().find(|option| option.is_chosen) {
        Some(chosen) if !chosen.is_current => {
            let start =
                format_delay(chosen.starts, now).map_or(String::new(), |delay| format!(", estimated to start {delay}"));
            format!("using {}{start}", chosen.flags.join(" "))
        }
        _ => "keeping the queue as asked".to_owned(),
    };
    text += &match list_sooner_options(options).next() {
        Some(sooner) => {
            format!("; {} would end sooner, but is not chosen: {}", sooner.flags.join(" "), format_drawbacks(sooner))
        }
        None => "; no other is estimated to end sooner".to_owned(),
    };
    text
}
