//! `jobsize history`: retains job records after the scheduler purges them.

mod export;
mod import;
mod prune;
mod sync;

use std::process::ExitCode;

use anyhow::Result;
use jobsize_core::Job;
use jobsize_render::style::format_thousands;
use jobsize_store::{Query, UpdateCounts};

use crate::context::{Context, Format};
use crate::output;
use jobsize_app::runs::Filter;

#[derive(clap::Args)]
#[command(arg_required_else_help = true)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Fetch the jobs that are new since the last time
    Sync(sync::Args),
    /// Add jobs from files, directories or exports
    Import(import::Args),
    /// Write the history as JSON, CSV or Parquet
    Export(export::Args),
    /// Delete chosen jobs
    Prune(prune::Args),
}

pub fn run_history(args: Args, context: &Context) -> Result<ExitCode> {
    match args.action {
        Action::Sync(args) => sync::run_sync(args, context),
        Action::Import(args) => import::run_import(args, context),
        Action::Export(args) => export::run_export(args, context),
        Action::Prune(args) => prune::run_prune(args, context),
    }?;
    Ok(ExitCode::SUCCESS)
}

fn print_update_counts(counts: UpdateCounts, context: &Context) -> Result<()> {
    let UpdateCounts { added, updated, unchanged } = counts;
    match context.get_format() {
        Format::Json => output::print_json(&counts),
        Format::Csv => output::print_stdout(&format!("added,updated,unchanged\n{added},{updated},{unchanged}\n")),
        Format::Human => {
            let other_counts =
                [(updated, "updated"), (unchanged, "already kept")].into_iter().filter(|(count, _)| *count > 0);
            let other_counts: String =
                other_counts.map(|(count, label)| format!(", {} {label}", format_thousands(count as u64))).collect();
            output::print_stdout(&format!("{} added{other_counts}.\n", format_job_count(added)))
        }
    }?;
    Ok(())
}

/// Formats `count` as "1 job" or "12,000 jobs".
fn format_job_count(count: usize) -> String {
    format!("{} job{}", format_thousands(count as u64), if count == 1 { "" } else { "s" })
}

/// Builds a query from the indexed fields of `filter`. `predicate` must still test the entire filter.
fn build_query<'a>(
    filter: &'a Filter,
    has_name: &'a dyn Fn(&str) -> bool,
    predicate: &'a dyn Fn(&Job) -> bool,
) -> Query<'a> {
    let user = if let [user] = &filter.user[..] { Some(user.as_str()) } else { None };
    Query {
        user,
        name_filter: filter.name.as_ref().map(|_| has_name),
        since: filter.since,
        predicate: Some(predicate),
        ..Query::default()
    }
}
