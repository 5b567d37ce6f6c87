//! The `jobsize` command line: the only crate that prints.

mod commands;
mod context;
mod filter;
mod help;
mod output;
mod sizing_options;

use std::io::ErrorKind;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};

/// Right-size batch jobs on Slurm, PBS and Torque
#[derive(Parser)]
#[command(
    name = "jobsize",
    version,
    max_term_width = 100,
    after_help = "Start with `jobsize advise job.sh`. For the options of a command: jobsize help COMMAND"
)]
struct Cli {
    #[command(flatten)]
    options: context::Options,
    #[command(subcommand)]
    command: commands::Command,
}

fn main() -> ExitCode {
    let arguments = commands::stand_in::separate_scheduler_words(std::env::args_os().collect());
    let mut matches = help::group_subcommands(Cli::command()).get_matches_from(arguments);
    let cli = Cli::from_arg_matches_mut(&mut matches).unwrap_or_else(|error| error.exit());
    drop(matches);
    if !matches!(cli.command, commands::Command::Record(_)) {
        // A write past the file size limit then fails as on a full disk, instead of ending the process.
        let _ = signal_hook::flag::register(
            signal_hook::consts::SIGXFSZ,
            std::sync::Arc::new(std::sync::atomic::AtomicBool::new(false)),
        );
    }
    let context = context::Context::new(cli.options);
    match cli.command.run(&context) {
        Ok(status) => status,
        Err(error) if is_broken_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            output::print_error(&format_error_with_hint(&error, &context));
            ExitCode::from(2)
        }
    }
}

fn format_error_with_hint(error: &anyhow::Error, context: &context::Context) -> String {
    use ErrorKind::{NotADirectory, PermissionDenied, QuotaExceeded, ReadOnlyFilesystem, StorageFull};
    let message = format!("{error:#}");
    let is_write_error = error.chain().filter_map(|cause| cause.downcast_ref::<std::io::Error>()).any(|cause| {
        matches!(cause.kind(), NotADirectory | PermissionDenied | QuotaExceeded | ReadOnlyFilesystem | StorageFull)
    });
    match is_write_error
        && context.get_data_directory().is_ok_and(|data_directory| message.contains(&*data_directory.to_string_lossy()))
    {
        true => format!("{message}\n  {}", jobsize_app::MOVE_HOME),
        false => message,
    }
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
}
