//! Prints the advice for jobs that have no script, as flags and parameters to paste.

use anyhow::Result;
use jobsize_advise::sizing::Advice;
use jobsize_advise::summary::StartOption;
use jobsize_app::evidence::ScriptlessAdvice;
use jobsize_app::submit::soonest::Comparison;
use jobsize_core::Bytes;
use jobsize_render::{self as render, style};
use serde::Serialize;

use crate::context::{Context, Format};
use crate::output;

#[derive(Serialize)]
struct FlagsOutput<'a> {
    name: &'a str,
    #[serde(flatten)]
    advice: &'a Advice,
    flags: &'a [String],
    #[serde(skip_serializing_if = "Option::is_none")]
    options: Option<&'a [StartOption]>,
}

pub fn print_flags(context: &Context, result: &ScriptlessAdvice, comparison: Option<&Comparison>) -> Result<()> {
    let (ScriptlessAdvice { job_name, advice, flags, .. }, options) = (result, comparison.map(|one| &one.options[..]));
    match context.get_format() {
        Format::Json => output::print_json(&FlagsOutput { name: job_name, advice, flags, options })?,
        Format::Csv => render::advice::write_csv(output::open_data_writer(), [(None, advice)])?,
        Format::Human => {
            let width = output::get_terminal_width();
            let mut text = render::advice::render_advice(job_name, advice, context.get_site()?, width);
            text += &style::render_findings(&advice.findings, width);
            if advice.has_changes() {
                // Not wrapped, so that it can be pasted.
                let lines = [Some(flags.join(" ")), format_library_parameters(job_name, advice)].into_iter().flatten();
                text += "\nAsk for:\n";
                text.extend(lines.map(|line| style::apply_style(style::PLAIN, &format!("  {line}")) + "\n"));
            } else if !advice.lacks_evidence() {
                text += "\nNothing to change.\n";
            }
            output::print_stdout(&(text + &render_comparison(comparison)))?;
        }
    }
    Ok(())
}

pub fn render_comparison(comparison: Option<&Comparison>) -> String {
    comparison.map_or(String::new(), |Comparison { options, dialect, now }| {
        render::site::render_options(options, *dialect, *now, output::get_terminal_width())
    })
}

/// Returns the request as the parameters of the library whose default job name is `job_name`.
fn format_library_parameters(job_name: &str, advice: &Advice) -> Option<String> {
    let part = advice.request.parts.first()?;
    let (time, memory) = (advice.advised.seconds?, advice.advised.mem_bytes? / part.nodes.unwrap_or(1));
    let (cpus, mebibytes) = (part.get_cpus_per_task(), memory.0.div_ceil(Bytes::MIB.0));
    match job_name {
        "submitit" => Some(format!(
            "update_parameters(timeout_min={}, cpus_per_task={cpus}, slurm_mem=\"{mebibytes}M\")",
            time.0.div_ceil(60)
        )),
        "dask-worker" => Some(format!("cores={cpus}, memory=\"{mebibytes}MiB\", walltime=\"{time}\"")),
        _ => None,
    }
}
