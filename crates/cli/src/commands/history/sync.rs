//! `jobsize history sync`.

use anyhow::{Context as _, Result, ensure};
use jobsize_sched::WindowQuery;

use crate::context::Context;
use jobsize_app::history;

const DEFAULT_LOOKBACK_DAYS: i64 = 90;

#[derive(clap::Args)]
#[command(
    mut_arg("since", |arg| arg.help(format!("Go back to a date (2026-03-01), or by a while (4w) [default: {DEFAULT_LOOKBACK_DAYS}d]"))),
    mut_arg("name", |arg| arg.hide(true)),
    mut_arg("state", |arg| arg.hide(true))
)]
pub struct Args {
    #[command(flatten)]
    filter: crate::filter::FilterOptions,
}

pub fn run_sync(Args { filter }: Args, context: &Context) -> Result<()> {
    ensure!(filter.name.is_none() && filter.state.is_empty(), "sync keeps every job, so drop --name and --state");
    let scheduler = context.get_scheduler().context(
        "found neither sacct nor qstat on the PATH; run this on the cluster, or add files with `jobsize history import`",
    )?;
    let since = filter
        .since
        .unwrap_or_else(|| filter.until.unwrap_or_else(|| context.get_unix_time()) - DEFAULT_LOOKBACK_DAYS * 86_400);
    let window = WindowQuery { users: filter.to_users(), since, until: filter.until, name: None };
    let counts = history::sync_history(context, scheduler, &window)?.save_result?;
    // Opening the history imports finished recordings and runs its maintenance.
    history::open_history(context)?;
    super::print_update_counts(counts, context)
}
