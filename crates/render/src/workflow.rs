//! Renders the advice for a workflow as text and CSV.

use std::io::{self, Write};

use jobsize_advise::workflow::{StepAdvice, WorkflowAdvice};
use jobsize_core::text::format_count;
use jobsize_core::{Resources, Seconds};

use crate::style::{self, GREEN, PLAIN, UNKNOWN_PLACEHOLDER, YELLOW};
use crate::table::{Cell, Column, Table};

/// Renders the heading, a row for each step, and the total saving.
pub fn render_advice(advice: &WorkflowAdvice, width: usize) -> String {
    let steps = &advice.steps;
    let columns = [
        Column::new_left_aligned("step").with_truncation(),
        Column::new_right_aligned("tasks").with_priority(1),
        Column::new_left_aligned(""),
        Column::new_right_aligned("asked"),
        Column::new_right_aligned("used"),
        Column::new_right_aligned("next"),
        Column::new_right_aligned("saves").with_priority(2),
    ];
    let mut table = Table::new(columns).with_indent(2);
    for step in steps {
        let mut leading_cells = [Cell::from(shorten_name(step, steps)), step.task_count.to_string().into()];
        for row in list_rows(step) {
            table.add_row(std::mem::take(&mut leading_cells).into_iter().chain(row));
        }
    }
    let saving = format_total_saving(advice).map(|saving| format!("\n{}", style::wrap_text(&saving, width, "")));
    let heading = style::wrap_text(&format_heading(advice), width, "");
    format!("{heading}\n{}{}", table.render(width), saving.unwrap_or_default())
}

pub fn format_heading(WorkflowAdvice { engine, steps, .. }: &WorkflowAdvice) -> String {
    let task_count: usize = steps.iter().map(|step| step.task_count).sum();
    format!("{engine} workflow: {} in {}", format_count(task_count, "task"), format_count(steps.len(), "step"))
}

pub fn format_total_saving(advice: &WorkflowAdvice) -> Option<String> {
    let sum_steps = |get_hours: fn(&StepAdvice) -> Option<f64>| advice.steps.iter().filter_map(get_hours).sum::<f64>();
    let (before, saving) = (sum_steps(|step| step.reserved_gib_hours), sum_steps(|step| step.saved_gib_hours));
    (before > 0.0 && saving != 0.0).then(|| {
        let [before, after] = [before, before - saving].map(style::format_amount);
        format!("The same tasks would reserve {after} GiB-hours instead of {before}.")
    })
}

/// Returns the fewest trailing components of the name of `step` with which no other of `steps` ends.
pub fn shorten_name<'a>(step: &'a StepAdvice, steps: &[StepAdvice]) -> &'a str {
    let is_unique = |suffix: &&str| steps.iter().filter(|other| other.name.ends_with(suffix)).count() == 1;
    let mut suffixes = step.name.rmatch_indices(':').map(|(index, _)| &step.name[index..]);
    suffixes.find(is_unique).map_or(&step.name, |suffix| &suffix[1..])
}

/// Returns the rows for the memory of `step`, and for its CPUs and time if they change.
fn list_rows(step: &StepAdvice) -> Vec<[Cell; 5]> {
    let StepAdvice { current, used, advised, overrides, .. } = step;
    let format_saving = |hours: Option<f64>, unit: &str| match hours {
        Some(hours) if hours > 0.0 => format!("{} {unit}", style::format_amount(hours)),
        _ => String::new(),
    };
    let is_scaled = overrides.memory.as_ref().is_some_and(|schedule| !schedule.tiers.is_empty());
    let memory_label = if is_scaled { "memory, by input" } else { "memory" };
    let memory_saving = format_saving(step.saved_gib_hours, "GiB-h");
    let used_memory = used.mem_bytes.map(|peak| peak.to_string());
    let mut rows = vec![build_row(
        memory_label,
        [current.mem_bytes, advised.mem_bytes],
        |size| size.to_string(),
        used_memory,
        memory_saving,
    )];
    if advised.cpus != current.cpus {
        let (busy_cores, saving) =
            (used.busy_cores.map(|cores| format!("{cores:.1}")), format_saving(step.saved_core_hours, "core-h"));
        rows.push(build_row("CPUs", [current.cpus, advised.cpus], |count| count.to_string(), busy_cores, saving));
    }
    if advised.seconds != current.seconds {
        let elapsed = used.seconds.map(Seconds::format_duration);
        rows.push(build_row(
            "time",
            [current.seconds, advised.seconds],
            Seconds::format_duration,
            elapsed,
            String::new(),
        ));
    }
    rows
}

fn build_row<T: Ord + Copy>(
    label: &str,
    [current, advised]: [Option<T>; 2],
    format_amount: fn(T) -> String,
    used: Option<String>,
    saving: String,
) -> [Cell; 5] {
    let next = match advised {
        _ if advised == current => Cell::new_styled("keep", PLAIN),
        _ => {
            let color = if current.is_some() && advised > current { YELLOW } else { GREEN };
            Cell::new_styled(advised.map_or(UNKNOWN_PLACEHOLDER.to_owned(), format_amount), color.bold())
        }
    };
    [label.into(), Cell::from_option(current.map(format_amount)), Cell::from_option(used), next, saving.into()]
}

/// Writes a row for each step, in bytes and seconds.
pub fn write_csv(out: impl Write, advice: &WorkflowAdvice) -> io::Result<()> {
    let titles = "step tasks asked_cpus asked_mem_bytes asked_seconds next_cpus next_mem_bytes next_seconds busy_cores \
                  used_mem_bytes used_seconds saved_gib_hours saved_core_hours";
    let mut table = crate::csv::Writer::new(out, &titles.split(' ').collect::<Vec<_>>())?;
    for step in &advice.steps {
        table.push_text(&step.name).push_integer(Some(step.task_count));
        for Resources { cpus, mem_bytes, seconds, .. } in [step.current, step.advised] {
            table
                .push_integer(cpus)
                .push_integer(mem_bytes.map(|size| size.0))
                .push_integer(seconds.map(|time| time.0));
        }
        table.push_decimal(step.used.busy_cores).push_integer(step.used.mem_bytes.map(|size| size.0));
        table.push_integer(step.used.seconds.map(|time| time.0));
        table.push_decimal(step.saved_gib_hours).push_decimal(step.saved_core_hours).end_row()?;
    }
    table.finish()
}
