//! `jobsize study`: scaling tests and node comparisons from an ordinary job script.

pub mod options;
mod report;
mod run;
mod status;

use std::process::ExitCode;

use crate::context::Context;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Run a script at several sizes, counts or node types; the same command resumes it
    Run(Box<options::Args>),
    /// Show how far a study has come
    Status {
        /// A study's name or directory [default: this directory's newest, else the newest]
        study: Option<String>,
        /// List every study
        #[arg(long, conflicts_with = "study")]
        all: bool,
    },
    /// Compare the trials, and say what to ask for
    Report(report::Args),
    /// Cancel a study's own jobs
    Cancel {
        /// A study's name or directory [default: this directory's newest, else the newest]
        study: Option<String>,
    },
    /// Run one local trial for `study run`
    #[command(hide = true)]
    Supervise(options::SupervisorArgs),
}

pub fn run_study(args: Args, context: &Context) -> anyhow::Result<ExitCode> {
    match args.action {
        Action::Run(args) => run::start_study(&args, context),
        Action::Status { all: true, .. } => status::list_studies(context),
        Action::Status { study, .. } => status::show_study_status(context, study.as_deref()),
        Action::Report(args) => report::run_study_report(&args, context),
        Action::Cancel { study } => status::cancel_study(context, study.as_deref()),
        Action::Supervise(args) => Ok(crate::output::print_json(&jobsize_app::studies::supervisor::run_supervisor(
            &args.lock,
            &args.scratch,
            args.timeout,
            &args.command,
        )?)?),
    }?;
    Ok(ExitCode::SUCCESS)
}
