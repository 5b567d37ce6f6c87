//! `jobsize nodes`: current node usage, and the nodes that can run a script.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use jobsize_core::{Request, Site};
use jobsize_render::site::Occupancy;
use jobsize_script::{Script, Submission};

use crate::context::{Context, Format};
use crate::output;
use jobsize_app::sites::live;

#[derive(clap::Args)]
pub struct Args {
    /// A job script, to see where it would fit now
    script: Option<PathBuf>,
    /// One row for each node, not for each type
    #[arg(long)]
    by_node: bool,
    /// Options for sbatch or qsub, which count as they would at submission
    #[arg(last = true, value_name = "SUBMIT_ARGS", requires = "script")]
    options: Vec<String>,
}

pub fn run_nodes(args: Args, context: &Context) -> Result<ExitCode> {
    let bytes = args.script.as_deref().map(jobsize_app::scripts::read_script).transpose()?;
    let probe_result = live::probe_and_cache_site(context)?;
    if probe_result.nodes.is_empty() {
        let cause = probe_result.errors.first().map(|probe_error| format!(" ({probe_error})")).unwrap_or_default();
        bail!("the scheduler listed no nodes{cause}. Sites may hide them; `jobsize site show` has what is known");
    }
    let site = live::resolve_probed_site(context, &probe_result)?;
    let script_request = bytes.map(|bytes| parse_request(bytes, args.options, &site)).transpose()?;
    let nodes = live::attach_node_types(&probe_result, &site);
    let occupancy = Occupancy::new(&site, &nodes, script_request.as_ref(), args.by_node);
    match context.get_format() {
        Format::Json => output::print_json(&occupancy),
        Format::Csv => occupancy.write_csv(output::open_data_writer()),
        Format::Human => output::print_stdout(&occupancy.render_text(output::get_terminal_width())),
    }?;
    Ok(ExitCode::SUCCESS)
}

fn parse_request(bytes: Vec<u8>, options: Vec<String>, site: &Site) -> Result<Request> {
    let environment =
        std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let script =
        Script::parse_with_submission(bytes, site.dialect, Submission { options, environment: environment.collect() });
    let parse_error = jobsize_lint::Context::new(&script, site, &())
        .list_parse_errors()
        .next()
        .map(|parse_error| parse_error.message.clone());
    ensure!(
        parse_error.is_none(),
        "the scheduler would refuse the script: {}. Run `jobsize check` on it",
        parse_error.unwrap_or_default()
    );
    Ok(script.request)
}
