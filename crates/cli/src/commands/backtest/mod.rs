//! `jobsize backtest`: replays past jobs to measure the savings and kills that the advice would have caused.

mod show;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use jobsize_advise::backtest::{Method, Replay, Score};
use jobsize_advise::sizing::to_model_run;
use jobsize_core::Job;
use jobsize_core::text::format_count;
use jobsize_model::{Resource, Risk};
use serde::Serialize;

use crate::context::{Context, Format};
use crate::output;
use jobsize_app::output_file::{OutputKind, OutputPolicy};
use jobsize_app::runs;

#[derive(clap::Args)]
#[command(after_help = "Each job is sized from the jobs of its user that had ended before it was submitted.

Examples:
  jobsize backtest                       your own history
  jobsize backtest site.txt --risk 2%    a site's records, at a bolder risk
  jobsize backtest jobs.csv --resource memory --requests asked.csv")]
pub struct Args {
    /// Files or directories of records, job ids, or - for standard input. With none, your history
    #[arg(value_name = "RUN")]
    runs: Vec<String>,
    /// Size only this; the default is both
    #[arg(long, ignore_case = true, value_parser = build_resource_parser())]
    resource: Option<Resource>,
    /// The share of runs that the advice may kill, as 0.02 or 2%
    #[arg(long, value_name = "SHARE", default_value_t)]
    risk: Risk,
    /// Write job_id,request for each job, in bytes or seconds
    #[arg(long, value_name = "FILE", requires = "resource")]
    requests: Option<PathBuf>,
    /// Replace the output file even if it is not jobsize's own, or the result is empty
    #[arg(long, requires = "requests")]
    force: bool,
    #[command(flatten)]
    filter: crate::filter::FilterOptions,
}

fn build_resource_parser() -> impl TypedValueParser<Value = Resource> {
    PossibleValuesParser::new(Resource::ALL.map(Resource::as_str))
        .map(|name| if name.eq_ignore_ascii_case("memory") { Resource::Memory } else { Resource::Walltime })
}

#[derive(Serialize)]
struct BacktestReport {
    #[serde(rename = "jobs")]
    job_count: usize,
    risk: Risk,
    results: Vec<MethodResult>,
}

#[derive(Serialize)]
struct MethodResult {
    resource: Resource,
    unit: &'static str,
    method: Method,
    /// Waste relative to that of the users' original requests.
    relative_waste: Option<f64>,
    #[serde(flatten)]
    score: Score,
}

pub fn run_backtest(args: Args, context: &Context) -> Result<ExitCode> {
    let policy = OutputPolicy::new(context, OutputKind::Requests, args.force, &args.runs);
    args.requests.iter().try_for_each(|path| policy.check_replacement(path, false))?;
    let (jobs, site) = (load_replay_input(&args, context)?, context.get_site()?);
    let replay = Replay::new(&jobs);
    let runs = replay.runs();
    let advised = context.with_progress(&format!("Replaying {}", format_count(runs.len(), "job")), || {
        replay.recommend_requests(site, args.risk)
    });
    let mut results = Vec::new();
    for resource in
        Resource::ALL.into_iter().filter(|&resource| args.resource.is_none_or(|selected| selected == resource))
    {
        let mut baseline_waste = None;
        for method in Method::ALL {
            let requests = replay.compute_requests(resource, method, &advised);
            let Some(score) = Score::from_requests(runs, &requests, resource) else { break };
            let baseline_waste = *baseline_waste.get_or_insert(score.waste);
            let relative_waste = (baseline_waste > 0.0).then(|| score.waste / baseline_waste);
            results.push(MethodResult {
                resource,
                unit: resource.get_reservation_unit(),
                method,
                relative_waste,
                score,
            });
            if let (Some(path), Method::Jobsize) = (&args.requests, method) {
                write_requests(&policy, path, &jobs, &requests)?;
            }
        }
    }
    let required_metric =
        if args.resource == Some(Resource::Memory) { "peak memory (sacct's MaxRSS)" } else { "elapsed time" };
    ensure!(
        !results.is_empty(),
        "none of the {} has a usable {required_metric}, so there is nothing to size",
        format_count(runs.len(), "job")
    );
    let backtest = BacktestReport { job_count: runs.len(), risk: args.risk, results };
    match context.get_format() {
        Format::Json => output::print_json(&backtest)?,
        Format::Csv => show::write_csv(&backtest, output::open_data_writer())?,
        Format::Human => output::print_stdout(&show::render_text(&backtest, output::get_terminal_width()))?,
    }
    Ok(ExitCode::SUCCESS)
}

fn load_replay_input(args: &Args, context: &Context) -> Result<Vec<Job>> {
    let (mut replay_input, mut undated_count) = (Vec::new(), 0_usize);
    runs::for_each_job(context, &args.runs, &args.filter, |mut job| {
        job.drop_series();
        let has_end = job.ended.is_some() || job.started.is_some() && job.used.elapsed.is_some();
        match to_model_run(&job) {
            Some(_) if job.submitted.or(job.started).is_some() && has_end => replay_input.push(job),
            Some(_) => undated_count += 1,
            None => {}
        }
        Ok(())
    })?;
    let required_fields = "the times of submission and end";
    ensure!(
        undated_count == 0 || !replay_input.is_empty(),
        "a replay needs {required_fields}; add Submit and End to sacct's --format, or as columns"
    );
    ensure!(
        !replay_input.is_empty(),
        "found no ended jobs to replay; name a file of records, or run `jobsize history sync`"
    );
    if undated_count > 0 {
        output::print_note(&format!("left out {} without {required_fields}", format_count(undated_count, "job")));
    }
    Ok(replay_input)
}

/// Writes `requests` to `path` as CSV. A job with neither a request nor a history has no row.
fn write_requests(policy: &OutputPolicy, path: &Path, jobs: &[Job], requests: &[Option<u64>]) -> Result<()> {
    policy.write(path, |out| {
        let mut table = jobsize_render::csv::Writer::new(out, &["job_id", "request"])?;
        for (label, &request) in jobs.iter().zip(requests).filter(|(_, request)| request.is_some()) {
            table.push_text(&label.id).push_integer(request).end_row()?;
        }
        table.finish()?;
        Ok(requests.iter().all(Option::is_none))
    })
}
