//! `jobsize record`: samples the resource usage of a command, or of the rest of a job, over time.

mod host;
mod summary;

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use jobsize_record::{Error, Options};

use crate::context::Context;
use crate::output;
use jobsize_app::output_file::{OutputKind, OutputPolicy};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  jobsize record                     in a job script: the rest of the job
  jobsize record -- python train.py  one command, on a cluster or a laptop

A summary goes to standard error at the end. `jobsize report` shows the rest.")]
pub struct Args {
    /// Also save the recording as this file
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Replace the output file even if it is not a recording
    #[arg(long, requires = "output")]
    force: bool,
    /// Time between readings, from 0.01 to 60 [default: 0.1 at first, then 1 or more]
    #[arg(long, value_name = "SECONDS", value_parser = parse_interval)]
    interval: Option<f64>,
    /// Save the command as a run of its own under this name [default: the job's, else the program's]
    #[arg(long)]
    name: Option<String>,
    /// An input file or directory, whose size is saved so that advice can scale with it
    #[arg(long, value_name = "PATH")]
    input: Vec<PathBuf>,
    /// Write nothing to the job's log: no summary and no warning
    #[arg(short, long)]
    quiet: bool,
    /// Record this node for the recorder that started us. PBS adds the node's name and a file for its lines.
    #[arg(long, hide = true)]
    other_node: bool,
    /// The command to run, and its arguments
    #[arg(trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub fn run_record(args: Args, context: &Context) -> anyhow::Result<ExitCode> {
    let print_warning = |message: String| {
        if !args.quiet {
            output::print_warning(&message);
        }
    };
    let data_dir = context.get_data_directory().inspect_err(|error| print_warning(format!("{error:#}"))).ok();
    let output = args.output.clone().map(|path| std::path::absolute(&path).unwrap_or(path));
    let options = Options { data_dir, output, interval: args.interval, name: args.name };
    let words = args.command.iter().map(|word| word.to_string_lossy());
    let paths = words.map(|word| word.rsplit('=').next().unwrap_or_default().to_owned());
    let inputs: Vec<String> = paths.chain(args.input.iter().map(|path| path.to_string_lossy().into())).collect();
    let policy = OutputPolicy::new(context, OutputKind::Recording, args.force, &[&inputs[..], &["-".into()]].concat());
    // Without a command, a failure would end the job under `set -e`, so there the recorder reports it instead.
    if let Some(path) =
        args.output.as_ref().filter(|path| !args.command.is_empty() && path.is_file() && !path.is_symlink())
    {
        policy.check_replacement(path, false)?;
    }
    let host = host::CliHost {
        input_paths: args.input,
        command: args.command.iter().map(PathBuf::from).collect(),
        output_path: args.output,
        policy,
        data_directory: options.data_dir.clone(),
        is_quiet: args.quiet,
        start_directory: Default::default(),
    };
    match &args.command[..] {
        [node, file] if args.other_node => {
            jobsize_record::record_other_node(options, Some((node.to_string_lossy().into(), file.into())));
        }
        _ if args.other_node => jobsize_record::record_other_node(options, None),
        [program, arguments @ ..] => return Ok(record_command(Path::new(program), arguments, options, host)),
        [] => match jobsize_record::follow_script(options, host) {
            Err(error @ Error::NothingToFollow) if !args.quiet => return Err(error.into()),
            // Under `set -e`, any status but 0 would end the job.
            Err(error) => print_warning(format!("could not start the recorder, so the job runs unrecorded: {error}")),
            Ok(()) => {}
        },
    }
    Ok(ExitCode::SUCCESS)
}

/// Runs and records `program`. If it cannot be executed, returns the shell's exit status, 126 or 127.
fn record_command(program: &Path, arguments: &[OsString], options: Options, host: host::CliHost) -> ExitCode {
    ExitCode::from(jobsize_record::wrap_command(program, arguments, options, host).unwrap_or_else(|error| {
        output::print_error(&format!("could not run {}: {error}", program.display()));
        if error.kind() == ErrorKind::NotFound { 127 } else { 126 }
    }))
}

fn parse_interval(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|seconds| (0.01..=60.0).contains(seconds)).ok_or("give seconds, from 0.01 to 60")
}
