//! `jobsize advise` for a Nextflow or Snakemake workflow.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use jobsize_advise::workflow::{Engine, WorkflowAdvice};
use jobsize_app::files;
use jobsize_app::runs::workflow_files::is_workflow_directory;
use jobsize_app::workflows::{NO_RUN_HELP, WrittenConfig};
use jobsize_render::{self as render, style};
use regex_lite::Regex;
use serde::Serialize;

use crate::context::{Context, Format};
use crate::output;

/// Libraries that submit jobs from a Python program, each with its default job name.
const DRIVER_LIBRARIES: [(&str, &str); 2] = [("submitit", "submitit"), ("dask_jobqueue", "dask-worker")];

#[derive(Serialize)]
struct WorkflowOutput<'a> {
    #[serde(flatten)]
    advice: &'a WorkflowAdvice,
    #[serde(rename = "output")]
    output_path: Option<String>,
    backup: Option<String>,
}

/// Replaces missing `operands`, or a workflow's source file among them, by the workflow's directory.
/// Fails for a program that submits jobs and is not a job script itself.
pub fn resolve_operands(operands: &mut Vec<PathBuf>, has_name: bool) -> Result<()> {
    let Some(path) = operands.first().cloned() else {
        ensure!(
            has_name || is_workflow_directory(Path::new(".")) || Path::new("pipeline_info").is_dir(),
            "name a job script, its runs or --name NAME, or run this in a workflow's directory; see `jobsize advise --help`"
        );
        operands.extend((!has_name).then(|| ".".into()));
        return Ok(());
    };
    let source = path.is_file().then(|| files::read_small_file(&path).ok()).flatten().unwrap_or_default();
    let source = String::from_utf8_lossy(&source);
    if source.lines().any(|line| line.starts_with("#SBATCH") || line.starts_with("#PBS")) {
        return Ok(());
    }
    if let Some(engine) = detect_engine(&path, &source) {
        operands.remove(0);
        if operands.is_empty() {
            let parents = path.ancestors().skip(1).take(2).chain([Path::new("")]).map(|parent| parent.join("."));
            let has_runs = |directory: &PathBuf| RUN_MARKERS.iter().any(|name| directory.join(name).is_dir());
            let Some(directory) = parents.into_iter().find(has_runs) else {
                bail!(
                    "{} is part of a {engine} workflow, not a job script, and has no runs yet. {NO_RUN_HELP}",
                    path.display()
                );
            };
            operands.push(directory);
        }
    } else if let Some((library, job_name)) = find_driver_library(&source).filter(|_| operands.len() == 1) {
        bail!(
            "{} submits jobs through {library}, and is not a job script; size those jobs with `jobsize advise --name \
             {job_name}`, or with the name that it gives them",
            path.display()
        );
    }
    Ok(())
}

/// Directories that a run leaves behind.
const RUN_MARKERS: [&str; 5] = [".snakemake/log", "benchmarks", ".nextflow", "pipeline_info", "results/pipeline_info"];

/// Returns the engine of which `path`, with the text `source`, is a source file.
fn detect_engine(path: &Path, source: &str) -> Option<Engine> {
    let name = path.file_name().filter(|_| path.is_file())?.to_string_lossy().to_lowercase();
    let has_pattern =
        |keyword, pattern| source.contains(keyword) && Regex::new(pattern).is_ok_and(|regex| regex.is_match(source));
    if name == "snakefile" || name.ends_with(".smk") {
        Some(Engine::Snakemake)
    } else if name.ends_with(".nf") || name == "nextflow.config" {
        Some(Engine::Nextflow)
    } else {
        // A log has the same lines, with a job's number among them.
        let is_snakefile =
            !source.starts_with("#!") && !source.contains("jobid") && has_pattern("rule ", r"(?m)^rule \w+:\s*$");
        is_snakefile.then_some(Engine::Snakemake)
    }
}

fn find_driver_library(source: &str) -> Option<(&'static str, &'static str)> {
    let is_import = |line: &str, library| {
        ["import ", "from "].iter().any(|verb| line.strip_prefix(verb).is_some_and(|rest| rest.starts_with(library)))
    };
    DRIVER_LIBRARIES.into_iter().find(|(library, _)| source.lines().any(|line| is_import(line, *library)))
}

/// Prints `advice`, and what became of `--output` if that was given.
pub fn print_advice(context: &Context, advice: &WorkflowAdvice, config: Option<WrittenConfig>) -> Result<()> {
    let (path, backup) = match &config {
        Some(WrittenConfig::File { path, backup }) => (Some(&**path), backup.as_deref()),
        _ => (None, None),
    };
    let to_text = |path: &Path| path.to_string_lossy().into_owned();
    if context.get_format() != Format::Human && matches!(config, Some(WrittenConfig::Nothing)) {
        output::print_note("no step changes, so no file was written");
    }
    match context.get_format() {
        Format::Json => {
            output::print_json(&WorkflowOutput { advice, output_path: path.map(to_text), backup: backup.map(to_text) })?
        }
        Format::Csv => render::workflow::write_csv(output::open_data_writer(), advice)?,
        Format::Human => {
            let width = output::get_terminal_width();
            let text =
                render::workflow::render_advice(advice, width) + &style::render_findings(&advice.findings, width);
            // Not wrapped, so that the commands can be pasted.
            let lines = list_next_steps(advice, path, backup)
                .into_iter()
                .map(|line| style::apply_style(style::PLAIN, &line) + "\n");
            output::print_stdout(&format!("{text}\n{}", lines.collect::<String>()))?;
        }
    }
    Ok(())
}

fn list_next_steps(advice: &WorkflowAdvice, path: Option<&Path>, backup: Option<&Path>) -> Vec<String> {
    let Some(path) = path else {
        return vec![
            match advice.engine {
                _ if advice.steps.iter().all(|step| step.overrides.is_empty()) => "Nothing to change.",
                Engine::Nextflow => "Run again with --output sized.config to write this as a config.",
                Engine::Snakemake => "Run again with --output profiles/default/config.yaml to apply this.",
            }
            .to_owned(),
        ];
    };
    let quote = |path: &Path| shlex::try_quote(&path.to_string_lossy()).unwrap_or_default().into_owned();
    let directory = path.parent().filter(|_| path.ends_with("config.yaml") && path != "config.yaml");
    let usage = match (advice.engine, directory) {
        (Engine::Nextflow, _) => format!("Add to `nextflow run`: -c {}", quote(path)),
        (Engine::Snakemake, Some(directory)) if directory.ends_with("profiles/default") => {
            "Snakemake loads it by itself.".to_owned()
        }
        (Engine::Snakemake, _) => {
            format!("Add to `snakemake`: --workflow-profile {}", quote(directory.unwrap_or(path)))
        }
    };
    [format!("Wrote {}. {usage}", path.display())]
        .into_iter()
        .chain(backup.map(|backup| files::format_undo_hint(backup, path)))
        .collect()
}
