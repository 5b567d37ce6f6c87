//! `jobsize dashboard`: renders jobs, an audit or a study as one HTML file, or serves a live-updating page.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context as _, Result, ensure};
use jobsize_advise::audit::RankBy;
use jobsize_advise::study::ReportOptions;
use jobsize_core::text::{escape_control_characters, format_count};
use jobsize_dashboard::{self as dashboard, ConnectPolicy, PageContent, Server};

use crate::context::{Context, Format};
use crate::output;
use jobsize_app::dashboard::JobFeed;
use jobsize_app::output_file::{OutputKind, OutputPolicy};

const DEFAULT_OUTPUT_FILE: &str = "jobsize-dashboard.html";

#[derive(clap::Args)]
#[command(after_help = "The file needs no network, and holds no path or command line, so you can mail it.

Examples:
  jobsize dashboard                            your jobs, in jobsize-dashboard.html
  jobsize dashboard 12345 --output job.html    one job, or one array
  jobsize dashboard --serve                    follow running jobs in your browser
  jobsize dashboard --audit --since 7d         where a group or site could give most back")]
pub struct Args {
    /// Job ids, files or directories of records, or - for standard input [default: your recent jobs]
    #[arg(value_name = "RUN")]
    runs: Vec<String>,
    /// The file to write, or - for standard output
    #[arg(long, short, value_name = "FILE", default_value = DEFAULT_OUTPUT_FILE, conflicts_with = "serve")]
    output: PathBuf,
    /// Replace the output file even if it is not jobsize's own, or the result is empty
    #[arg(long, conflicts_with = "serve")]
    force: bool,
    /// Serve the page to you alone, and keep its running jobs up to date
    #[arg(long, conflicts_with_all = ["audit", "study"])]
    serve: bool,
    /// The port to serve on [default: a free one]
    #[arg(long, requires = "serve", conflicts_with_all = ["audit", "study", "output", "force"])]
    port: Option<u16>,
    /// Show what `jobsize audit` finds
    #[arg(long, conflicts_with = "study")]
    audit: bool,
    /// Show a study's curves: its name, or a table of timings
    #[arg(long, value_name = "NAME|FILE", conflicts_with_all = ["runs", "Filter"])]
    study: Option<String>,
    /// With --study, also predict the time at this size or count
    #[arg(long, value_name = "VALUE", requires = "study", conflicts_with_all = ["audit", "serve", "runs"], value_parser = super::study::options::parse_positive_number)]
    predict: Option<f64>,
    #[command(flatten)]
    filter: crate::filter::FilterOptions,
}

pub fn run_dashboard(args: Args, context: &Context) -> Result<ExitCode> {
    ensure!(
        context.get_format() != Format::Csv,
        "a dashboard is a page; for CSV, use `jobsize report` or `jobsize audit`"
    );
    if args.serve {
        serve_dashboard(&args, context)?;
        return Ok(ExitCode::SUCCESS);
    }
    let to_stdout = args.output == Path::new("-");
    let inputs = [&args.runs[..], args.study.as_slice()].concat();
    let policy = OutputPolicy::new(context, OutputKind::Dashboard, args.force, &inputs);
    if !to_stdout {
        policy.check_replacement(&args.output, false)?;
    }
    let (data, description, is_empty) = build_page_data(&args, context)?;
    let page = dashboard::render_html(&data, ConnectPolicy::Offline);
    if to_stdout {
        let mut out = output::open_data_writer();
        out.write_all(page.as_bytes()).and_then(|()| out.flush())?;
        return Ok(ExitCode::SUCCESS);
    }
    policy.write_bytes(&args.output, page.as_bytes(), is_empty)?;
    let path = args.output.to_string_lossy();
    match context.get_format() {
        Format::Json => output::print_json(&serde_json::json!({ "output": path, "bytes": page.len() }))?,
        _ => output::print_stdout(&format!(
            "Wrote {description} to {}. Open it in a browser.\n",
            escape_control_characters(&path)
        ))?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Returns the page's data, a description of it, and whether it has no jobs.
fn build_page_data(args: &Args, context: &Context) -> Result<(String, String, bool)> {
    let site = context.get_site()?;
    let serialize = |content| dashboard::serialize_page_data(content, site, context.get_unix_time());
    if let Some(study) = &args.study {
        let source = jobsize_app::studies::MeasurementSource::load(context, std::slice::from_ref(study), None)?;
        let report =
            source.build_report(&ReportOptions { prediction_value: args.predict, ..ReportOptions::new(site) })?;
        // A table's title is its path, which is irrelevant to the page's readers.
        let name = Path::new(&source.title).file_name().unwrap_or_default().to_string_lossy();
        let directives = jobsize_app::studies::edit::list_directives(context, &source, &report)?;
        let content = PageContent::Study { name: &name, report: &report, directives: &directives };
        return Ok((serialize(content), "the study".to_owned(), false));
    }
    if args.audit {
        let audit = jobsize_app::audit::compute_audit(context, &args.runs, &args.filter, RankBy::All)?;
        let job_count = audit.total.metrics.job_count;
        return Ok((
            serialize(PageContent::Audit(&audit)),
            format!("an audit of {}", format_count(job_count, "job")),
            job_count == 0,
        ));
    }
    let feed = JobFeed::open(context, &args.runs, &args.filter)?;
    feed.get_warning().into_iter().for_each(output::print_warning);
    let (data, job_count) = feed.serialize_page_data()?;
    Ok((data, format_count(job_count, "job"), job_count == 0))
}

fn serve_dashboard(args: &Args, context: &Context) -> Result<()> {
    let requested_port = args.port.unwrap_or(0);
    let server = Server::bind(requested_port)
        .with_context(|| format!("could not serve on port {requested_port}; try another --port"))?;
    let mut feed = JobFeed::open(context, &args.runs, &args.filter)?;
    let (url, port, (data, _)) = (server.format_url(), server.get_port(), feed.serialize_page_data()?);
    let host = context.config.host_name.clone();
    let login = context.get_user_name().map_or_else(|| host.clone(), |user| format!("{user}@{host}"));
    let ssh_command =
        format!("ssh -N -o ExitOnForwardFailure=yes -L {port}:127.0.0.1:{port} {}", shlex::try_quote(&login)?);
    match context.get_format() {
        Format::Json => output::print_json(&serde_json::json!({ "url": url, "port": port, "ssh": ssh_command }))?,
        _ => output::print_stdout(&format!(
            "If this is not your own computer, first run this there:\n\n  {}\n\n\
             Then open this address. Keep it to yourself: it is the key to the page.\n\n  {url}\n\n\
             Ctrl-C stops the server.\n",
            escape_control_characters(&ssh_command)
        ))?,
    }
    let mut printed_warning = None;
    let refresh_data = || {
        let has_changed = feed.refresh();
        // The page only says that it is stale, since an error may contain paths.
        if feed.get_warning() != printed_warning.as_deref() {
            printed_warning = feed.get_warning().inspect(|warning| output::print_warning(warning)).map(str::to_owned);
        }
        has_changed.then(|| feed.serialize_page_data().ok()).flatten().map(|(data, _)| data)
    };
    server.serve(data, refresh_data).context("the server stopped")
}
