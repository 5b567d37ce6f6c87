//! `study run`: prints the plan, prompts for confirmation, and submits the remaining trials.

use anyhow::{Result, bail, ensure};
use jobsize_app::studies::plan::{Cost, Plan, Point};
use jobsize_app::studies::{Study, Trial};
use jobsize_core::text::format_count;
use jobsize_render::table::{Cell, Column, Table};
use jobsize_render::{csv, style};

use super::options::Args;
use super::{report, status};
use crate::context::{Context, Format};
use crate::output;

pub fn start_study(args: &Args, context: &Context) -> Result<()> {
    let options = args.to_options();
    let prepared = context.prepare_study(&options)?;
    if prepared.count_planned_trials() > 0 {
        print_plan(
            context,
            args,
            &prepared.plan,
            &prepared.study,
            prepared.count_planned_trials(),
            prepared.compute_max_cost(),
        )?;
        prepared.check_budget()?;
        if args.dry_run {
            return Ok(());
        }
        confirm_start(args, &prepared.plan)?;
    }
    let study = prepared.start_trials()?;
    match study.trials.iter().all(Trial::has_ended) && context.get_format() == Format::Human {
        true => report::print_study_report(context, &study),
        false => status::print_study_status(context, &study),
    }
}

fn print_plan(
    context: &Context,
    args: &Args,
    plan: &Plan,
    study: &Study,
    remaining_count: usize,
    cost: Option<Cost>,
) -> Result<()> {
    if args.dry_run && context.get_format() == Format::Json {
        return Ok(output::print_json(
            &serde_json::json!({ "study": study.get_name(), "plan": plan, "trials_left": remaining_count, "greatest_cost": cost }),
        )?);
    }
    if args.dry_run && context.get_format() == Format::Csv {
        return Ok(write_plan_csv(plan, output::open_data_writer())?);
    }
    let width = output::get_terminal_width();
    let cost_text = match cost {
        Some(Cost { core_hours, gpu_hours }) if gpu_hours > 0.0 => {
            format!(
                "at most {} GPU-hours and {} core-hours",
                style::format_amount(gpu_hours),
                style::format_amount(core_hours)
            )
        }
        Some(cost) => format!("at most {} core-hours", style::format_amount(cost.core_hours)),
        None => "with no time limit (--time sets one)".to_owned(),
    };
    let total_suffix =
        if remaining_count < study.trials.len() { format!(" left of {}", study.trials.len()) } else { String::new() };
    let heading =
        format!("Study {}: {}{total_suffix}, {cost_text}.", study.get_name(), format_count(remaining_count, "trial"));
    let copy_description = plan
        .isolation
        .describe_copies(remaining_count)
        .map_or(String::new(), |text| style::wrap_text(&text, width, ""));
    let text = format!("{}\n{}\n{copy_description}", style::wrap_text(&heading, width, ""), render_plan(plan, width));
    if args.dry_run {
        output::print_stdout(&text)?
    } else {
        output::print_stderr(&text)
    }
    plan.isolation.describe_risks().iter().for_each(|risks| output::print_warning(risks));
    Ok(())
}

fn confirm_start(args: &Args, plan: &Plan) -> Result<()> {
    if !plan.isolation.risks.is_empty() && !args.accept_overwrite_risk {
        let answer = output::prompt_user("Type \"overwrite\" to accept that risk:")?;
        if answer.as_deref() != Some("overwrite") {
            bail!(
                "nothing was started. Have the script write under this directory or $JOBSIZE_TRIAL_DIR, or pass --accept-overwrite-risk"
            );
        }
    }
    ensure!(
        args.yes || output::prompt_confirmation("Start these trials?")?,
        "nothing was started; --yes starts without asking"
    );
    Ok(())
}

fn write_plan_csv(plan: &Plan, out: impl std::io::Write) -> std::io::Result<()> {
    let mut table = csv::Writer::new(out, &["value", "trials", "nodes", "cpus", "gpus", "mem_bytes", "seconds"])?;
    for Point { value, requested: allocated, .. } in &plan.points {
        table.push_text(&value.to_string()).push_integer(Some(plan.repeat_count));
        table.push_integer(allocated.nodes).push_integer(allocated.cpus).push_integer(allocated.gpus);
        table
            .push_integer(allocated.mem_bytes.map(|bytes| bytes.0))
            .push_integer(allocated.seconds.map(|time| time.0))
            .end_row()?;
    }
    table.finish()
}

fn render_plan(plan: &Plan, width: usize) -> String {
    let columns = ["trials", "nodes", "CPUs in all", "GPUs", "memory", "time limit"]
        .map(|title| Column::new_right_aligned(title).with_priority(1));
    let mut table =
        Table::new([Column::new_left_aligned(plan.axis.get_name())].into_iter().chain(columns)).with_indent(2);
    for Point { value, requested: allocated, .. } in &plan.points {
        let counts =
            [Some(plan.repeat_count), allocated.nodes, allocated.cpus, allocated.gpus.filter(|&gpus| gpus > 0)]
                .map(Cell::from_option);
        table.add_row(
            [Cell::from_option(Some(value))]
                .into_iter()
                .chain(counts)
                .chain([Cell::from_option(allocated.mem_bytes), Cell::from_option(allocated.seconds)]),
        );
    }
    table.render(width) + &style::render_findings(&plan.findings, width)
}
