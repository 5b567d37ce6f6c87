//! `jobsize completions`: shell completions and man pages, generated from the same definitions as `--help`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context as _, Result};
use clap::CommandFactory;
use clap_complete::Shell;

use crate::context::Context;
use crate::output;
use jobsize_app::output_file::{OutputKind, OutputPolicy};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  source <(jobsize completions bash)                   in ~/.bashrc
  jobsize completions --man ~/.local/share/man/man1    then: man jobsize-advise")]
pub struct Args {
    /// Print completions for this shell
    #[arg(required_unless_present = "man")]
    shell: Option<Shell>,
    /// Write a man page for each command into this directory
    #[arg(long, value_name = "DIRECTORY")]
    man: Option<PathBuf>,
    /// Replace files that are not jobsize's own man pages
    #[arg(long, requires = "man")]
    force: bool,
}

pub fn run_completions(args: Args, context: &Context) -> Result<ExitCode> {
    let mut command = crate::Cli::command();
    if let Some(directory) = &args.man {
        write_man_pages(command.clone(), directory, &OutputPolicy::new(context, OutputKind::ManPage, args.force, &[]))
            .with_context(|| format!("could not write the man pages into {}", directory.display()))?;
    }
    if let Some(shell) = args.shell {
        // The generator panics on a broken pipe, so it writes to a buffer.
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut command, "jobsize", &mut script);
        let mut out = output::open_data_writer();
        out.write_all(&script)?;
        out.flush()?;
    }
    Ok(ExitCode::SUCCESS)
}

fn write_man_pages(command: clap::Command, directory: &Path, policy: &OutputPolicy) -> Result<()> {
    let staging_directory = tempfile::tempdir()?;
    clap_mangen::generate_to(command, &staging_directory)?;
    let pages = staging_directory.path().read_dir()?.collect::<Result<Vec<_>, _>>()?;
    pages.iter().try_for_each(|page| policy.check_replacement(&directory.join(page.file_name()), false))?;
    // Man pages must be readable by other users, so the umask sets their mode.
    std::fs::create_dir_all(directory)?;
    Ok(pages.iter().try_for_each(|page| std::fs::copy(page.path(), directory.join(page.file_name())).map(drop))?)
}
