//! `jobsize history import`.

use std::io;

use anyhow::Result;

use crate::context::Context;
use jobsize_app::history;
use jobsize_app::runs;

#[derive(clap::Args)]
pub struct Args {
    /// Files or directories of records, exports, job ids, or - for standard input
    #[arg(value_name = "RUN", required = true)]
    runs: Vec<String>,
    #[command(flatten)]
    filter: crate::filter::FilterOptions,
}

pub fn run_import(args: Args, context: &Context) -> Result<()> {
    let history = history::locate_history(context)?;
    // Looking up a job ID also stores the job.
    let mut update = history.begin_update().with_current_baseline()?;
    runs::for_each_job(context, &args.runs, &args.filter, |job| update.push(job).map_err(io::Error::other))?;
    let counts = update.finish(Vec::new())?;
    // Opening the history runs its maintenance.
    history::open_history(context)?;
    super::print_update_counts(counts, context)
}
