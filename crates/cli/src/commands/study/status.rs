//! `study status` and `study cancel`.

use anyhow::Result;
use jobsize_core::text::format_count;
use jobsize_render::table::{Cell, Column, Table};
use jobsize_render::{csv, study as render, style};
use serde_json::json;

use crate::context::{Context, Format};
use crate::output;
use jobsize_app::studies::{Study, Trial};

pub fn show_study_status(context: &Context, name: Option<&str>) -> Result<()> {
    let mut study = Study::select_by_name_or_newest(context, name)?;
    study.refresh(context)?;
    print_study_status(context, &study)
}

pub fn print_study_status(context: &Context, study: &Study) -> Result<()> {
    let get_elapsed_seconds = |trial: &Trial| trial.get_sample()?.seconds;
    match context.get_format() {
        Format::Json => {
            let trial = |trial: &Trial| {
                json!({
                    "name": trial.name,
                    "value": trial.value,
                    "id": trial.get_job_id(),
                    "state": trial.get_state_name(),
                    "seconds": get_elapsed_seconds(trial),
                })
            };
            let trials: Vec<_> = study.trials.iter().map(trial).collect();
            output::print_json(&json!({
                "study": study.get_name(),
                "folder": study.directory.to_string_lossy(),
                "axis": study.axis,
                "trials": trials,
            }))?;
        }
        Format::Csv => {
            let mut table =
                csv::Writer::new(output::open_data_writer(), &["trial", "value", "id", "state", "seconds"])?;
            for trial in &study.trials {
                table
                    .push_text(&trial.name)
                    .push_text(&trial.value.to_string())
                    .push_text(trial.get_job_id().unwrap_or(""))
                    .push_text(trial.get_state_name());
                table.push_decimal(get_elapsed_seconds(trial)).end_row()?;
            }
            table.finish()?;
        }
        Format::Human => {
            let mut table = Table::new(
                ["trial", study.axis.get_name(), "job", "state", "time"]
                    .map(|title| Column::new_left_aligned(title).with_priority(1)),
            )
            .with_indent(2);
            for trial in &study.trials {
                let cells = [
                    Some(trial.name.clone()),
                    Some(trial.value.to_string()),
                    trial.get_job_id().map(str::to_owned),
                    Some(trial.get_state_name().to_owned()),
                ];
                table.add_row(
                    cells
                        .into_iter()
                        .chain([get_elapsed_seconds(trial).map(render::format_duration)])
                        .map(Cell::from_option),
                );
            }
            let (width, name) = (output::get_terminal_width(), study.get_name());
            let next_step = match study.trials.iter().any(|trial| !trial.has_ended() && trial.get_job_id().is_none()) {
                true => "Run the same `jobsize study run` command to start the rest.".to_owned(),
                false if count_ended_trials(study) < study.trials.len() => {
                    format!("You can log out. When they have ended: jobsize study report {name}")
                }
                false => format!("Next: jobsize study report {name}"),
            };
            let heading = format!(
                "Study {name}: {} of {} ended",
                count_ended_trials(study),
                format_count(study.trials.len(), "trial")
            );
            output::print_stdout(&format!(
                "{}\n{}\n{}",
                style::wrap_text(&heading, width, ""),
                table.render(width),
                style::wrap_text(&next_step, width, "")
            ))?;
        }
    }
    Ok(())
}

fn count_ended_trials(study: &Study) -> usize {
    study.trials.iter().filter(|trial| trial.has_ended()).count()
}

/// Prints every study's saved state, without querying the scheduler.
pub fn list_studies(context: &Context) -> Result<()> {
    let studies = Study::list_all(context)?;
    if context.get_format() == Format::Json {
        let build_entry = |study: &Study| {
            json!({
                "study": study.get_name(),
                "axis": study.axis,
                "trials": study.trials.len(),
                "ended": count_ended_trials(study),
            })
        };
        return Ok(output::print_json(&json!({ "studies": studies.iter().map(build_entry).collect::<Vec<_>>() }))?);
    }
    if context.get_format() == Format::Csv {
        let mut table = csv::Writer::new(output::open_data_writer(), &["study", "axis", "trials", "ended", "script"])?;
        for study in &studies {
            table.push_text(&study.get_name()).push_text(study.axis.get_name());
            table.push_integer(Some(study.trials.len())).push_integer(Some(count_ended_trials(study)));
            table.push_text(&study.script.to_string_lossy()).end_row()?;
        }
        return Ok(table.finish()?);
    }
    let mut table = Table::new(["study", "started", "varies", "seen to end", "script"].map(Column::new_left_aligned));
    for study in &studies {
        let progress = format!("{} of {}", count_ended_trials(study), study.trials.len());
        table.add_row([
            study.get_name(),
            style::format_date(study.created_at),
            study.axis.get_name().to_owned(),
            progress,
            study.script.display().to_string(),
        ]);
    }
    Ok(output::print_stdout(&if studies.is_empty() {
        "No studies yet.\n".to_owned()
    } else {
        table.render(output::get_terminal_width())
    })?)
}

pub fn cancel_study(context: &Context, name: Option<&str>) -> Result<()> {
    let (study, cancelled_count) = Study::cancel_study(context, name)?;
    match context.get_format() {
        Format::Human => Ok(output::print_stdout(&style::wrap_text(
            &format!("Cancelled {} of study {}.", format_count(cancelled_count, "job"), study.get_name()),
            output::get_terminal_width(),
            "",
        ))?),
        _ => print_study_status(context, &study),
    }
}
