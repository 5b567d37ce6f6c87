//! `jobsize submit`: check, size, record and submit a script.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use jobsize_advise::sizing::Advice;
use jobsize_app::submit::SubmissionPlan;
use jobsize_app::submit::retry::{self, Retries};
use jobsize_core::text::format_list;
use jobsize_core::{Dialect, Resources, Severity};
use jobsize_render::{self as render, style};
use jobsize_sched::submission::JobReceipt;
use serde::Serialize;

use crate::context::{Context, Format};
use crate::output;
use crate::sizing_options::SizingOptions;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  jobsize submit job.sh                    show the advice, and ask before using it
  jobsize submit job.sh --apply --retry 2  use it, and rerun with more after a kill
  jobsize submit job.sh a.dat -- -p gpu    an argument for the script, an option for sbatch
  jobsize submit --retry-job 4711          rerun what ran out in job 4711")]
pub struct Args {
    /// The job script; it is never edited
    #[arg(required_unless_present = "retry_job")]
    script: Option<PathBuf>,
    /// Arguments for the script
    #[arg(value_name = "ARG")]
    arguments: Vec<String>,
    /// Use the advice for this submission without asking
    #[arg(long)]
    apply: bool,
    /// The script is safe to rerun: after a kill for memory or time, resubmit it with more, up to N times
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(..=10))]
    retry: Option<u32>,
    /// Resubmit a job that was killed for memory or time, with more of what ran out
    #[arg(long, value_name = "ID", conflicts_with_all = ["script", "submit_args", "apply", "dry_run"])]
    retry_job: Option<String>,
    /// Set by the job that follows a submission with --retry
    #[arg(long, hide = true, requires = "retry_job")]
    unattended: bool,
    /// Don't record the job
    #[arg(long)]
    no_record: bool,
    /// Submit even if the check finds an error
    #[arg(long)]
    force: bool,
    /// Do everything but submit
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    sizing: SizingOptions,
    /// Options for sbatch or qsub; they beat the advice
    #[arg(last = true, value_name = "SUBMIT_ARGS")]
    submit_args: Vec<String>,
}

#[derive(Serialize)]
struct SubmitOutput<'a> {
    id: Option<&'a str>,
    requested: Resources,
    #[serde(rename = "applied")]
    is_applied: bool,
    options: &'a [String],
    advice: &'a Advice,
}

pub fn run_submit(args: Args, context: &Context) -> Result<ExitCode> {
    let scheduler = context.require_scheduler()?;
    let retries = args.retry.unwrap_or(0);
    context.ensure_retry_count(retries)?;
    let Some(path) = &args.script else {
        let id = args.retry_job.as_deref().unwrap_or_default();
        if let Some(retries) = retry::retry_killed_job(context, scheduler, id, args.retry, args.unattended)? {
            print_retry_results(context, scheduler.dialect(), id, &retries)?;
            ensure!(retries.failures.is_empty(), "{}", retries.failures.join("; "));
        }
        return Ok(ExitCode::SUCCESS);
    };
    let plan = context.prepare_submission(path, &args.submit_args, &args.arguments)?;
    reject_script_options(path, &plan, &args.arguments)?;
    let (findings, has_error) = render_check(&plan)?;
    output::print_stderr(&findings);
    if has_error && !args.force {
        output::print_error(
            "nothing was submitted; fix the errors (`jobsize check --fix` fixes some), or pass --force",
        );
        return Ok(ExitCode::FAILURE);
    }

    let options = args.sizing.to_options();
    let advice = plan.recommend_request(&options, true)?;
    let is_applied = confirm_advice(context, path, &advice, args.apply)?;
    let mut prepared = plan.build_attempt(retries, !args.no_record, &options.input)?;
    if is_applied {
        prepared.add_advised_options(plan.build_advised_options(&advice)?);
    }
    if let Some(reason) = plan.explain_unrecorded().filter(|_| !args.no_record) {
        output::print_note(&format!(
            "the job runs unrecorded, since {reason}; a `jobsize record` line would record it"
        ));
    }
    let receipt = if args.dry_run { None } else { Some(prepared.submit(context)?) };
    let submit_options = prepared.attempt.list_public_options();
    let requested = if is_applied { advice.advised } else { advice.current };
    match (context.get_format(), &receipt) {
        (Format::Json, _) => {
            let id = receipt.as_ref().map(|receipt| receipt.id.as_str());
            output::print_json(&SubmitOutput { id, requested, is_applied, options: &submit_options, advice: &advice })?;
        }
        (_, Some(receipt)) => {
            print_receipt(receipt, plan.script.dialect, plan.script.get_directive("parsable").is_some())?
        }
        (_, None) if submit_options.is_empty() => {
            output::print_note("nothing was submitted; it would go with no options")
        }
        (_, None) => {
            output::print_note(&format!("nothing was submitted; the options would be: {}", submit_options.join(" ")))
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Fails if an option of `submit` follows the script at `path`, and may have been meant for that script.
fn reject_script_options(path: &Path, plan: &SubmissionPlan, arguments: &[String]) -> Result<()> {
    let words =
        std::env::args_os().skip_while(|word| word != path.as_os_str()).map(|word| word.to_string_lossy().into_owned());
    let body = plan.script.get_body();
    let forwards_arguments = arguments.is_empty() && ["$@", "${@}", "$*"].iter().any(|text| body.contains_text(text));
    for word in words.take_while(|word| word != "--").filter(|word| word.starts_with("--")) {
        let option = word.split('=').next().unwrap_or_default();
        let patterns = [
            format!("{option})"),
            format!("{option}=*"),
            format!("{option}|"),
            format!("\"{option}\""),
            format!("'{option}'"),
        ];
        ensure!(
            !(forwards_arguments && option == "--input" || patterns.iter().any(|pattern| body.contains_text(pattern))),
            "{option} may be for jobsize or for {}; put jobsize's options before the script, or use `jobsize sbatch`, \
             which gives the script everything after it",
            path.display()
        );
    }
    Ok(())
}

/// Returns the lint errors and warnings of `plan`, and whether there is an error. Only `check` prints notes.
pub fn render_check(plan: &SubmissionPlan) -> Result<(String, bool)> {
    let name = plan.get_path().map_or("the script".into(), Path::to_string_lossy);
    let located = render::check::locate_diagnostics(&plan.script, plan.check_script()?);
    let formatted =
        located.iter().map(|located| render::check::render_diagnostic(&name, located, output::get_terminal_width()));
    Ok((formatted.collect(), located.iter().any(|located| located.finding.severity == Severity::Error)))
}

/// Prints `advice` if it changes the request, and returns whether to apply it. `apply` skips the prompt.
fn confirm_advice(context: &Context, path: &Path, advice: &Advice, apply: bool) -> Result<bool> {
    if !advice.has_changes() {
        if apply {
            output::print_note(&render::advice::explain_no_change(advice));
        }
        return Ok(false);
    }
    let warnings = advice.findings.iter().filter(|finding| finding.severity != Severity::Note);
    let table = render::advice::render_advice(
        &path.to_string_lossy(),
        advice,
        context.get_site()?,
        output::get_terminal_width(),
    );
    output::print_stderr(&format!("{table}{}\n", style::render_findings(warnings, output::get_terminal_width())));
    let is_applied = apply || output::prompt_confirmation("Use this for this submission?")?;
    output::print_note(match is_applied {
        true => "using the advice for this submission; the script is unchanged",
        false => "keeping the script's own request; --apply would use the advice",
    });
    Ok(is_applied)
}

/// Prints `receipt` in the format of sbatch or qsub, for the scripts that parse their output.
pub fn print_receipt(receipt: &JobReceipt, dialect: Dialect, is_parsable: bool) -> Result<()> {
    let (prefix, separator) = match dialect {
        Dialect::Slurm if !is_parsable => ("Submitted batch job ", " on cluster "),
        Dialect::Slurm | Dialect::Pbs | Dialect::Torque => ("", ";"),
    };
    let cluster = receipt.cluster.as_ref().map_or(String::new(), |cluster| format!("{separator}{cluster}"));
    let mut out = output::open_data_writer();
    writeln!(out, "{prefix}{}{cluster}", receipt.id)?;
    Ok(out.flush()?)
}

fn print_retry_results(context: &Context, dialect: Dialect, id: &str, retries: &Retries) -> Result<()> {
    let Retries { retry_results, dependents: dependent_ids, moved_dependents, .. } = retries;
    if context.get_format() == Format::Json {
        return Ok(output::print_json(
            &serde_json::json!({ "retried": retry_results, "dependents": dependent_ids, "moved": moved_dependents }),
        )?);
    }
    for retry in retry_results {
        output::print_note(&format!(
            "{} {} killed; retrying with {}",
            jobsize_core::text::format_job_ids(&retry.killed_ids, 10),
            if retry.killed_ids.len() == 1 { "was" } else { "were" },
            retry.change
        ));
        print_receipt(&JobReceipt { id: retry.id.clone(), cluster: None }, dialect, false)?;
    }
    if !moved_dependents.is_empty() {
        output::print_note(&format!("these jobs now wait for the retry: {}", format_list(moved_dependents, 20)));
    }
    if let Some(retry) = retry_results.first().filter(|_| !dependent_ids.is_empty()) {
        let hint = match dialect {
            Dialect::Slurm => format!("point each at it with `scontrol update job=ID dependency=afterok:{}`", retry.id),
            Dialect::Pbs | Dialect::Torque => format!("submit them again to wait for {}", retry.id),
        };
        output::print_warning(&format!(
            "{} depended on job {id} and won't wait for the retry; {hint}",
            format_list(dependent_ids, 20)
        ));
    }
    Ok(())
}
