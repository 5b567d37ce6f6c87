//! Feeds an audit with the jobs of a period.

use anyhow::{Result, ensure};
use jobsize_advise::audit::{Audit, Auditor, Period, RankBy};
use jobsize_core::Seconds;

use crate::Application;
use crate::runs;

const DEFAULT_PERIOD: Seconds = Seconds(30 * Seconds::DAY.0);

/// Audits the jobs in the period of `filter` and in the preceding period, streaming them.
pub fn compute_audit(app: &Application, runs: &[String], filter: &runs::Filter, rank: RankBy) -> Result<Audit> {
    let until = filter.until.unwrap_or_else(|| app.get_unix_time());
    let default_since = runs.is_empty().then(|| until.saturating_sub_unsigned(DEFAULT_PERIOD.0));
    let period = filter.since.or(default_since).map(|since| Period { since, until });
    ensure!(period.is_none_or(|period| period.since <= until), "--since must come before --until, and before now");
    let audit = compute_period_audit(app, runs, filter, period, rank)?;
    let has_only_current_user = matches!(&audit.users[..], [user] if Some(&*user.name) == app.get_user_name());
    if has_only_current_user && runs.is_empty() && filter.user.is_empty() {
        app.emit_note("only your own jobs were found; a site can hide other users' jobs, as with Slurm's PrivateData");
    }
    if audit.total.metrics.job_count > 0 || filter.since.is_some() || default_since.is_none() {
        return Ok(audit);
    }
    let full_audit = compute_period_audit(app, runs, filter, None, rank)?;
    if full_audit.total.metrics.job_count > 0 {
        app.emit_note("no job ran in the last 30 days, so this covers the whole history");
    }
    Ok(full_audit)
}

fn compute_period_audit(
    app: &Application,
    runs: &[String],
    filter: &runs::Filter,
    period: Option<Period>,
    rank: RankBy,
) -> Result<Audit> {
    let since = period.map(|period| period.get_previous().since.max(0));
    let two_period_filter = runs::Filter { since, all_users: filter.user.is_empty(), ..filter.clone() };
    let mut auditor = Auditor::new(app.get_site()?, period);
    runs::for_each_job(app, runs, &two_period_filter, |job| {
        auditor.add(job);
        Ok(())
    })?;
    Ok(auditor.finish(rank))
}
