//! `study report`: compares trials and recommends a request.

use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use jobsize_advise::study::{Axis, Report, ReportOptions};
use jobsize_core::{Resources, Seconds};
use jobsize_render::{diff, study as render, style};
use regex_lite::Regex;
use serde::Serialize;

use super::options::{parse_duration, parse_positive_number};
use crate::context::{Context, Format};
use crate::output;
use jobsize_app::files;
use jobsize_app::studies::{MeasurementSource, Study, edit};

#[derive(Default, clap::Args)]
#[command(after_help = "\
Examples:
  jobsize study report --write               the newest study; edit its script
  jobsize study report 101 102 103           jobs that did the same work
  jobsize study report runs.csv --predict 1e6

A table's first column is cpus, tasks, nodes, gpus, size, node_type or split. Beside it go
seconds or throughput, and optionally memory.")]
pub struct Args {
    /// A study, a table of measurements, or job ids and records [default: this directory's newest study, else the newest]
    #[arg(value_name = "STUDY|TABLE|RUN")]
    sources: Vec<String>,
    /// Predict the time at this count or size
    #[arg(long, value_name = "VALUE", value_parser = parse_positive_number)]
    predict: Option<f64>,
    /// Choose the cheapest point that ends within this time, as 90m or 02:00:00
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    deadline: Option<Seconds>,
    /// Compare the rate that this regular expression captures in each trial's log, not whole runs
    #[arg(long, value_name = "PATTERN")]
    rate: Option<Regex>,
    /// The number that --rate captures is a time or a cost, so that lower is better
    #[arg(long, requires = "rate")]
    lower_is_better: bool,
    /// What the runs differ in, where several things do: cpus, tasks, nodes, gpus, size, node-type or split
    #[arg(long, value_parser = parse_axis)]
    axis: Option<Axis>,
    /// Put the result into the script, keeping a copy of the old one
    #[arg(long)]
    write: bool,
    /// The script to size [default: the study's]
    #[arg(long)]
    script: Option<PathBuf>,
}

#[derive(Serialize)]
struct StudyReportOutput<'a> {
    #[serde(flatten)]
    report: &'a Report,
    advised: Option<Resources>,
    #[serde(rename = "written")]
    is_written: bool,
}

fn parse_axis(text: &str) -> Result<Axis> {
    Axis::from_heading(&text.to_lowercase().replace(['-', '_'], "")).context("see --help for the choices")
}

pub fn print_study_report(context: &Context, study: &Study) -> Result<()> {
    run_study_report(
        &Args { sources: vec![study.directory.to_string_lossy().into_owned()], ..Args::default() },
        context,
    )
}

pub fn run_study_report(args: &Args, context: &Context) -> Result<()> {
    if args.write && args.sources.is_empty() {
        Study::select_unambiguous(context, None)?;
    }
    let mut source = MeasurementSource::load(context, &args.sources, args.axis)?;
    if let Some(pattern) = &args.rate {
        source.load_rates_from_logs(pattern)?;
    }
    let report = source.build_report(&ReportOptions {
        deadline: args.deadline,
        prediction_value: args.predict,
        lower_is_better: args.lower_is_better,
        ..ReportOptions::new(context.get_site()?)
    })?;
    let path = args.script.as_deref().or(source.study.as_ref().map(|study| &*study.script));
    ensure!(path.is_some() || !args.write, "--write needs the script to edit; name it with --script");
    let has_recommendation = report.recommended.is_some()
        || report.axis == Axis::Size && !report.is_implausible && (args.write || args.predict.is_some());
    let script_edit = match path
        .filter(|_| has_recommendation)
        .map(|path| edit::build_script_edit(context, path, args.script.is_some(), &source, &report))
    {
        Some(Err(error)) if args.write => return Err(error),
        Some(Err(error)) => {
            output::print_note(&format!("{error:#}"));
            None
        }
        script_edit => script_edit.transpose()?,
    };
    let changed =
        script_edit.as_ref().zip(path).filter(|((old_script, new_script), _)| old_script.bytes() != new_script.bytes());
    let backup = match changed {
        Some(((old_script, new_script), path)) if args.write => {
            Some(files::rewrite_script(path, old_script.bytes(), new_script.bytes(), &context.get_data_directory()?)?)
        }
        _ => None,
    };
    match context.get_format() {
        Format::Json => {
            let advised = script_edit.as_ref().map(|(_, new_script)| new_script.request.compute_totals());
            output::print_json(&StudyReportOutput { report: &report, advised, is_written: backup.is_some() })?;
        }
        Format::Csv => render::write_csv(output::open_data_writer(), &report)?,
        Format::Human => {
            let width = output::get_terminal_width();
            let mut text =
                format!("{}\n{}", style::wrap_text(&source.title, width, ""), render::render_report(&report, width));
            if let Some(((old_script, new_script), path)) = changed {
                let next_step = backup.map_or("To apply this: jobsize study report --write".to_owned(), |backup| {
                    format!("Edited {}. {}", path.display(), files::format_undo_hint(&backup, path))
                });
                text += &format!(
                    "\n{}\n{}\n",
                    diff::render_changed_lines(old_script.bytes(), new_script.bytes()),
                    style::apply_style(style::PLAIN, &next_step)
                );
            }
            output::print_stdout(&text)?;
        }
    }
    ensure!(!args.write || !report.is_implausible, "the script was not edited, since {}", report.reason);
    Ok(())
}
