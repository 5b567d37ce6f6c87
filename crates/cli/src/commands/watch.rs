//! `jobsize watch`: a live terminal view of running jobs.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use jobsize_advise::summary::JobView;
use jobsize_app::watch::JobMonitor;
use jobsize_core::Site;
use jobsize_render::watch::{self, JobSnapshot};
use jobsize_render::{csv, report};

use crate::context::{Context, Format};
use crate::output;

const REDRAW_INTERVAL: Duration = Duration::from_secs(1);
const NO_RUNNING_JOBS_MESSAGE: &str = "None of your jobs is running. `jobsize report` shows those that have ended.\n";
/// Up to this many ended jobs are printed as detailed reports.
const MAX_DETAILED_JOB_COUNT: usize = 2;

#[derive(clap::Args)]
#[command(after_help = "It follows a job's recording if it has one, and otherwise asks the scheduler once a minute.
It stops when the jobs have ended, or at Ctrl-C. With --json, --csv or a pipe, it prints once.")]
pub struct Args {
    /// Job ids, or files that `jobsize record --output` is writing [default: all your running and pending jobs]
    #[arg(value_name = "JOB")]
    jobs: Vec<String>,
    /// Print once, and stop
    #[arg(long)]
    once: bool,
}

pub fn run_watch(args: Args, context: &Context) -> Result<ExitCode> {
    let site = context.get_site()?;
    let mut sources = JobMonitor::open(&args.jobs, context)?;
    let can_redraw = io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
    if context.get_format() == Format::Human && can_redraw && !args.once && sources.has_unfinished_jobs() {
        redraw_until_finished(&mut sources, site)?;
        if args.jobs.is_empty() {
            output::print_stdout(NO_RUNNING_JOBS_MESSAGE)?;
            return Ok(ExitCode::SUCCESS);
        }
    } else if let Some(warning) = sources.warning() {
        output::print_warning(warning);
    }
    print_snapshots(&sources.collect_snapshots(), site, context.get_format())?;
    Ok(ExitCode::SUCCESS)
}

/// Redraws until all jobs in `sources` end. Terminal modes are restored after each frame, so Ctrl-C needs no cleanup.
fn redraw_until_finished(sources: &mut JobMonitor, site: &Site) -> Result<()> {
    const CURSOR_HOME: &str = "\x1b[H";
    const CLEAR_LINE: &str = "\x1b[K";
    const CLEAR_BELOW: &str = "\x1b[J";
    const WRAP_OFF: &str = "\x1b[?7l";
    const WRAP_ON: &str = "\x1b[?7h";
    let use_colour = anstream::AutoStream::choice(&io::stdout()) != anstream::ColorChoice::Never;
    let mut out = output::open_data_writer();
    while sources.has_unfinished_jobs() {
        let height = terminal_size::terminal_size_of(io::stdout()).map_or(24, |(_, height)| usize::from(height.0));
        let footer = sources.warning().map_or("Ctrl-C stops watching; the jobs go on.".into(), str::to_owned);
        let screen = watch::render_screen(
            &sources.collect_snapshots(),
            &footer,
            site,
            output::get_terminal_width(),
            height.saturating_sub(1),
        );
        let screen = if use_colour { screen } else { anstream::adapter::strip_str(&screen).to_string() };
        let lines: String = screen.lines().flat_map(|line| [CLEAR_LINE, line, "\n"]).collect();
        write!(out, "{CURSOR_HOME}{WRAP_OFF}{lines}{CLEAR_BELOW}{WRAP_ON}")?;
        out.flush()?;
        std::thread::sleep(REDRAW_INTERVAL);
        sources.refresh();
    }
    write!(out, "{CURSOR_HOME}{CLEAR_BELOW}")?;
    Ok(out.flush()?)
}

fn print_snapshots(snapshots: &[JobSnapshot], site: &Site, format: Format) -> Result<()> {
    let mut jobs = snapshots.iter().map(|snapshot| snapshot.job);
    let width = output::get_terminal_width();
    match format {
        Format::Json => {
            let views: Vec<JobView> = jobs.map(|job| JobView::new(job, site)).collect();
            output::print_json(&serde_json::json!({ "jobs": views }))?;
        }
        Format::Csv => {
            let mut writer = csv::Writer::new(output::open_data_writer(), &report::CSV_HEADER)?;
            jobs.try_for_each(|job| report::write_csv_row(&mut writer, job))?;
            writer.finish()?;
        }
        Format::Human if snapshots.is_empty() => output::print_stdout(NO_RUNNING_JOBS_MESSAGE)?,
        Format::Human if snapshots.len() <= MAX_DETAILED_JOB_COUNT && jobs.clone().all(|job| job.state.has_ended()) => {
            output::print_stdout(&jobs.map(|job| report::render_job(job, site, width)).collect::<Vec<_>>().join("\n"))?;
        }
        Format::Human => output::print_stdout(&watch::render_screen(snapshots, "", site, width, usize::MAX))?,
    }
    Ok(())
}
