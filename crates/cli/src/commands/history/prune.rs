//! `jobsize history prune`.

use std::convert::Infallible;
use std::io::IsTerminal;

use anyhow::{Result, ensure};
use jobsize_core::Job;
use jobsize_core::text::{escape_control_characters, format_list};
use jobsize_render::style;
use jobsize_store::Query;

use crate::context::{Context, Format};
use crate::filter;
use crate::output;
use jobsize_app::history;

const MAX_DISPLAYED_ID_COUNT: usize = 5;

#[derive(clap::Args)]
#[command(mut_arg("all_users", |arg| arg.hide(true)))]
#[command(mut_arg("since", |arg| arg.value_parser(|text: &str| parse_cutoff(text, filter::parse_since))))]
#[command(mut_arg("until", |arg| arg.value_parser(|text: &str| parse_cutoff(text, filter::parse_until))))]
pub struct Args {
    /// Only these jobs; the id of an array stands for all its tasks
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    /// Delete every job
    #[arg(long, conflicts_with_all = ["ids", "since", "until", "user", "name", "state"])]
    all: bool,
    /// Say what would be deleted, and delete nothing
    #[arg(long, short = 'n')]
    dry_run: bool,
    /// Don't ask before deleting
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    filter: crate::filter::FilterOptions,
}

/// Parses `text` with `parse`. A misinterpreted cutoff deletes jobs, so `6m` is rejected as well as `6M`.
fn parse_cutoff(text: &str, parse: fn(&str) -> Result<i64, String>) -> Result<i64, String> {
    filter::reject_ambiguous_unit(text, &['m', 'M']).and_then(|()| parse(text))
}

pub fn run_prune(Args { ids, all, dry_run, yes, filter }: Args, context: &Context) -> Result<()> {
    // An unset shell variable must not select the jobs that have no name or user.
    ensure!(!filter.user.iter().chain(&filter.name).any(String::is_empty), "--name and --user can't be empty");
    let has_time_filter = filter.since.is_some() || filter.until.is_some();
    let has_field_filter = !filter.user.is_empty() || filter.name.is_some() || !filter.state.is_empty();
    ensure!(
        all || has_time_filter || has_field_filter || !ids.is_empty(),
        "say which jobs to delete: give ids, --until, --since, --name, --user or --state, or --all for every job"
    );
    // A job without timestamps passes a time filter, but must not be deleted by one.
    let has_timestamp = |job: &Job| job.submitted.or(job.started).or(job.ended).is_some();
    let predicate = |job: &Job| {
        filter.accepts_job(job)
            && (!has_time_filter || has_timestamp(job))
            && (ids.is_empty() || ids.iter().any(|id| job.matches_id(id)))
    };
    let requested_ids: Vec<&str> = ids.iter().map(String::as_str).collect();
    let has_name = |name: &str| filter.accepts_name(name);
    let query = Query { ids: &requested_ids, ..super::build_query(&filter, &has_name, &predicate) };

    let mut matched_ids = Vec::new();
    let Ok(()) = history::open_history(context)?.for_each(&query, |job| {
        matched_ids.push(job.id);
        Ok::<_, Infallible>(())
    });
    let cutoffs = [("that ran since", filter.since), ("that began by", filter.until)];
    let format_cutoff = |(label, time): (&str, Option<i64>)| Some(format!(" {label} {}", style::format_date(time?)));
    let cutoff = cutoffs.into_iter().filter_map(format_cutoff).collect::<Vec<_>>().join(" and");
    let selection = format!(
        "{}{cutoff}: {}",
        super::format_job_count(matched_ids.len()),
        escape_control_characters(&format_list(&matched_ids, MAX_DISPLAYED_ID_COUNT))
    );
    if !dry_run && !yes && !matched_ids.is_empty() && std::io::stdin().is_terminal() {
        ensure!(output::prompt_confirmation(&format!("Delete {selection}?"))?, "nothing was deleted");
    }
    let store = history::locate_history(context)?;
    let job_count = match (!dry_run).then(|| store.prune(&query)) {
        None => matched_ids.len(),
        Some(Err(jobsize_store::Error::Write { .. })) if all => store.delete_all().map(|()| matched_ids.len())?,
        Some(result) => result?,
    };
    if all && !dry_run {
        jobsize_app::cleanup::delete_submitted_copies(context)?;
    }
    match context.get_format() {
        Format::Json => output::print_json(
            &serde_json::json!({ "jobs": job_count, "deleted": !dry_run, "since": filter.since, "until": filter.until }),
        ),
        Format::Csv => output::print_stdout(&format!("jobs,deleted\n{job_count},{}\n", !dry_run)),
        Format::Human if job_count == 0 => {
            output::print_stdout("No job in the history matches, so nothing was deleted.\n")
        }
        Format::Human if dry_run => output::print_stdout(&format!("Would delete {selection}.\n")),
        Format::Human => output::print_stdout(&format!("Deleted {}{cutoff}.\n", super::format_job_count(job_count))),
    }?;
    Ok(())
}
