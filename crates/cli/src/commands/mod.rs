//! One module per command.

pub mod advise;
pub mod audit;
pub mod backtest;
pub mod check;
pub mod completions;
pub mod dashboard;
pub mod history;
pub mod learn;
pub mod nodes;
pub mod record;
pub mod report;
pub mod site;
pub mod stand_in;
pub mod study;
pub mod submit;
pub mod watch;

use std::process::ExitCode;

use jobsize_core::Dialect;

use crate::context::Context;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Say what a script should ask for next, from its real runs
    Advise(advise::Args),
    /// Show what jobs used, and what held them back
    Report(report::Args),
    /// Check that a script does what you mean, and that the site allows it
    Check(check::Args),
    /// Record what a command, or the rest of a job, uses over time
    Record(record::Args),
    /// Show running jobs live
    Watch(watch::Args),
    /// Check, size, record and submit a script
    Submit(submit::Args),
    /// Stand in for sbatch: the same job, checked, sized and recorded
    Sbatch(stand_in::Args),
    /// Stand in for qsub: the same job, checked, sized and recorded
    Qsub(stand_in::Args),
    /// Find how many cores, nodes or GPUs pay off, or how long the full size takes
    Study(study::Args),
    /// Show what the cluster has, and what is free
    Nodes(nodes::Args),
    /// List, show or detect site profiles
    Site(site::Args),
    /// Keep records after the scheduler forgets them
    History(history::Args),
    /// Replay past jobs to see what the advice would have saved and killed
    Backtest(backtest::Args),
    /// Find where a group or site wastes most
    Audit(audit::Args),
    /// Write jobs and their graphs as one HTML file
    Dashboard(dashboard::Args),
    /// Learn to size jobs, on invented data
    Learn(learn::Args),
    /// Print shell completions, or write man pages
    Completions(completions::Args),
}

impl Command {
    pub fn run(self, context: &Context) -> anyhow::Result<ExitCode> {
        match self {
            Self::Advise(args) => advise::run_advise(args, context),
            Self::Report(args) => report::run_report(args, context),
            Self::Check(args) => check::run_check(args, context),
            Self::Record(args) => record::run_record(args, context),
            Self::Watch(args) => watch::run_watch(args, context),
            Self::Submit(args) => submit::run_submit(args, context),
            Self::Sbatch(args) => stand_in::run_stand_in(args, Dialect::Slurm, context),
            Self::Qsub(args) => stand_in::run_stand_in(args, Dialect::Pbs, context),
            Self::Study(args) => study::run_study(args, context),
            Self::Nodes(args) => nodes::run_nodes(args, context),
            Self::Site(args) => site::run_site(args, context),
            Self::History(args) => history::run_history(args, context),
            Self::Backtest(args) => backtest::run_backtest(args, context),
            Self::Audit(args) => audit::run_audit(args, context),
            Self::Dashboard(args) => dashboard::run_dashboard(args, context),
            Self::Learn(args) => learn::run_learn(args, context),
            Self::Completions(args) => completions::run_completions(args, context),
        }
    }
}
