//! `jobsize advise`

mod flags;
mod workflow;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context as _, Result, bail, ensure};
use jobsize_advise::sizing::{self, Advice};
use jobsize_core::Finding;
use jobsize_render::{self as render, style};
use jobsize_script::Script;
use jobsize_script::program::is_program_name;
use serde::Serialize;

use crate::context::{Context, Format};
use crate::output;
use crate::sizing_options::SizingOptions;
use jobsize_app::evidence::{self, Options};
use jobsize_app::files;
use jobsize_app::runs::{self, Filter, workflow_files};
use jobsize_app::workflows::RunAdvice;

const SAME_WORK_NOTE: &str = "This holds only for the same work as was measured.";
const OUTPUT_ERROR: &str = "--output is for runs of Nextflow or Snakemake";

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  jobsize advise job.sh                 find the script's runs, and advise
  jobsize advise job.sh 4711 --write    go by job 4711, and edit the script
  jobsize advise job.pbs job.o812       go by the summary at the end of a log
  jobsize advise case*/run.sh --write   one directory for each calculation
  jobsize advise --name dask-worker     no script: flags to paste
  jobsize advise --output sized.config  in a Nextflow or Snakemake directory

To keep a line as it is, put `# jobsize: keep` on the line above it.")]
pub struct Args {
    /// Job scripts, then job ids or files and directories of records; with no RUN, jobsize finds each script's runs
    #[arg(value_name = "SCRIPT|RUN")]
    operands: Vec<PathBuf>,
    /// With no script: size the jobs of this name, in which * matches any text
    #[arg(long)]
    name: Option<String>,
    /// Edit the script, keeping a copy of the old one
    #[arg(long)]
    write: bool,
    /// For a workflow: write a Nextflow config, or write or update a Snakemake profile
    #[arg(long, short, value_name = "FILE", conflicts_with = "write")]
    output: Option<PathBuf>,
    /// Replace the output file even if jobsize did not write it
    #[arg(long, requires = "output")]
    force: bool,
    /// Also compare the queues, node types and GPU models by when the job would finish; nothing is submitted
    #[arg(long, conflicts_with = "csv")]
    soonest: bool,
    #[command(flatten)]
    sizing: SizingOptions,
}

#[derive(Serialize)]
struct AdviseOutput<'a> {
    script: &'a str,
    #[serde(flatten)]
    advice: &'a Advice,
    #[serde(rename = "written")]
    is_written: bool,
    backup: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    options: Option<&'a [jobsize_advise::summary::StartOption]>,
}

pub fn run_advise(mut args: Args, context: &Context) -> Result<ExitCode> {
    workflow::resolve_operands(&mut args.operands, args.name.is_some())?;
    let has_script = args.operands.first().is_some_and(|first| !is_run(context, first));
    // A script that is named twice is its own record, as with a summary pasted into it.
    let is_other_script = |path: &PathBuf| Some(path) != args.operands.first() && has_script_header(path);
    let is_script = |(index, path): &(usize, &PathBuf)| if *index == 0 { has_script } else { is_other_script(path) };
    let scripts: Vec<&PathBuf> = args.operands.iter().enumerate().take_while(is_script).map(|(_, path)| path).collect();
    let runs: Vec<String> = args.operands[scripts.len()..].iter().map(|run| run.to_string_lossy().into()).collect();
    if let Some(script) = args.operands[scripts.len()..].iter().find(|path| is_other_script(path)) {
        bail!("the script comes first: `jobsize advise {} {}`", script.display(), runs[0]);
    }
    let options = args.sizing.to_options();
    if scripts.is_empty() {
        ensure!(
            !args.write,
            "--write needs a script: `jobsize advise SCRIPT RUN --write`. For a workflow, use --output FILE"
        );
        match context.advise_runs(&runs, args.name.as_deref(), &options)? {
            RunAdvice::Workflow(sized) => {
                ensure!(!args.soonest, "--soonest compares the queues for one job, and these runs are a workflow");
                let write_config = |path: PathBuf| sized.write_config(context, &path, args.force, &runs);
                workflow::print_advice(context, &sized.advice, args.output.map(write_config).transpose()?)?;
            }
            RunAdvice::Jobs(advice) => {
                ensure!(args.output.is_none(), "{OUTPUT_ERROR}, and these are other jobs");
                let compare_starts = || context.compare_scriptless_starts(&advice, &options);
                flags::print_flags(context, &advice, args.soonest.then(compare_starts).transpose()?.as_ref())?;
            }
        }
        return Ok(ExitCode::SUCCESS);
    }
    ensure!(args.output.is_none(), "{OUTPUT_ERROR}; --write edits a script");
    ensure!(args.name.is_none(), "--name is for jobs that have no script; leave out {}", scripts[0].display());
    if let [script] = scripts[..] {
        return advise_script(context, script, &runs, &options, &args, None).map(|()| ExitCode::SUCCESS);
    }
    ensure!(runs.is_empty(), "runs can be named for one script only; leave out {}", runs[0]);
    let (mut results, mut exit_code) = (Vec::new(), ExitCode::SUCCESS);
    for (index, script) in scripts.iter().enumerate() {
        if index > 0 && context.get_format() == Format::Human {
            output::print_stdout("\n")?;
        }
        if let Err(error) = advise_script(context, script, &[], &options, &args, Some(&mut results)) {
            output::print_error(&format!("{error:#}"));
            exit_code = ExitCode::from(2);
        }
    }
    match context.get_format() {
        Format::Json => output::print_json(
            &serde_json::json!({ "scripts": results.iter().map(|(json, ..)| json).collect::<Vec<_>>() }),
        )?,
        Format::Csv => render::advice::write_csv(
            output::open_data_writer(),
            results.iter().map(|(_, path, advice)| (Some(&**path), advice)),
        )?,
        Format::Human => {}
    }
    Ok(exit_code)
}

/// Advises on the script at `script_path`. For JSON and CSV, the result goes to `results` if that is given.
fn advise_script(
    context: &Context,
    script_path: &Path,
    runs: &[String],
    options: &Options,
    &Args { write: should_write, soonest, .. }: &Args,
    results: Option<&mut Vec<(serde_json::Value, String, Advice)>>,
) -> Result<()> {
    let (evidence, mut advice) = context.advise_script(script_path, runs, options)?;
    let (script, path) = (&evidence.script, script_path.to_string_lossy());
    let edited = advice.has_changes().then(|| {
        sizing::apply_advice(script, &advice)
            .with_context(|| format!("could not put the advice into {path}; change it by hand"))
    });
    if let Some(mismatch) = evidence.foreign_run.as_ref().filter(|_| should_write && edited.is_some()) {
        bail!("{path} was not edited: {mismatch}. {}", evidence::FOREIGN_RUN_HINT);
    }
    let comparison =
        soonest.then(|| context.compare_script_starts(&evidence, &advice, options, should_write)).transpose()?;
    let backup = match &edited {
        Some(Ok(new_script)) if should_write => {
            Some(evidence::write_advised_script(context, script_path, script, new_script, &advice)?)
        }
        _ => None,
    };
    match context.get_format() {
        format @ (Format::Json | Format::Csv) => {
            advice.findings.extend(edited.is_some().then(|| Finding::new_note("same-work", SAME_WORK_NOTE)));
            let backup = backup.as_deref().map(Path::to_string_lossy);
            let json = AdviseOutput {
                script: &path,
                advice: &advice,
                is_written: backup.is_some(),
                backup: backup.as_deref(),
                options: comparison.as_ref().map(|comparison| &comparison.options[..]),
            };
            match results {
                Some(results) => results.push((serde_json::to_value(&json)?, path.to_string(), advice.clone())),
                None if format == Format::Json => output::print_json(&json)?,
                None => render::advice::write_csv(output::open_data_writer(), [(None, &advice)])?,
            }
        }
        Format::Human => {
            let width = output::get_terminal_width();
            let mut text = render::advice::render_advice(&path, &advice, context.get_site()?, width);
            text += &style::render_findings(&advice.findings, width);
            text += &match &edited {
                Some(Ok(new_script)) => {
                    format_changes(&path, script, new_script, backup.as_deref(), evidence.foreign_run.is_some(), width)
                }
                None if !advice.lacks_evidence() && !context.has_missing_jobs() => "\nNothing to change.\n".to_owned(),
                _ => String::new(),
            };
            output::print_stdout(&(text + &flags::render_comparison(comparison.as_ref())))?;
        }
    }
    match edited {
        Some(Err(error)) if should_write => return Err(error),
        Some(Err(error)) => output::print_warning(&format!("{error:#}")),
        None if should_write && context.has_missing_jobs() => {
            bail!("{path} was not edited, since some runs could not be read; try again, or name the runs to go by")
        }
        _ => {}
    }
    Ok(())
}

/// Returns whether `path` starts as a job script does.
fn has_script_header(path: &Path) -> bool {
    let mut start = Vec::new();
    let _ = path.is_file().then(|| File::open(path).and_then(|file| file.take(64).read_to_end(&mut start)));
    ["#!", "#SBATCH", "#PBS"].iter().any(|prefix| start.trim_ascii_start().starts_with(prefix.as_bytes()))
}

/// Returns whether `path` is a job ID, or a file or directory of job records.
fn is_run(context: &Context, path: &Path) -> bool {
    let name = path.to_string_lossy().into_owned();
    let is_id = || {
        runs::is_job_id(name.split(',').next().unwrap_or_default())
            && !is_program_name(&name)
            && !name.ends_with(".pbs")
    };
    let contains_jobs =
        || runs::load_jobs(context, std::slice::from_ref(&name), &Filter::default()).is_ok_and(|jobs| !jobs.is_empty());
    name == "-"
        || if path.exists() {
            (path.is_file() || path.is_dir())
                && !has_script_header(path)
                && (workflow_files::is_workflow_run(path) || contains_jobs())
        } else {
            is_id()
        }
}

fn format_changes(
    path: &str,
    old_script: &Script,
    new_script: &Script,
    backup: Option<&Path>,
    is_foreign: bool,
    width: usize,
) -> String {
    let next_step = match backup {
        // Not wrapped, so that the command can be pasted.
        Some(backup) => {
            let undo_hint = files::format_undo_hint(backup, Path::new(path));
            style::apply_style(style::PLAIN, &format!("Edited {path}. {undo_hint}")) + "\n"
        }
        None if is_foreign => "Run again with --work 1 --write to apply this.\n".to_owned(),
        None => "Run again with --write to apply this.\n".to_owned(),
    };
    let diff = render::diff::render_changed_lines(old_script.bytes(), new_script.bytes());
    format!("\n{diff}\n{}{next_step}", style::wrap_text(SAME_WORK_NOTE, width, ""))
}
