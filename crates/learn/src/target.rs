//! Computes the expected request of a practice script with `advise` or `study`.

use jobsize_advise::diagnose::predicates::get_reliable_busy_cores;
use jobsize_advise::sizing::{self, Advice, Candidate, RunMatch, SizingInput};
use jobsize_advise::study::{self, ReportOptions};
use jobsize_core::{Bytes, Job, Request, Resources, Seconds, Site};
use jobsize_sched::{Input, Sink};

use crate::Practice;

pub struct TargetRequest {
    pub request: Request,
    /// The maximum measured or forecast usage of each resource, where available.
    pub peak_usage: Resources,
    runs: Vec<Job>,
}

impl TargetRequest {
    pub fn from_practice(practice: &Practice, initial_request: &Request, site: &Site) -> Result<Self, String> {
        if let Some(name) = &practice.trials_file {
            return from_trials(&practice.files[name], practice.prediction_size, initial_request, site)
                .map_err(|error| format!("{name}: {error}"));
        }
        let mut runs = Vec::new();
        for name in &practice.run_files {
            runs.extend(read_runs(name, &practice.files[name], site).map_err(|error| format!("{name}: {error}"))?);
        }
        let peak_usage = Resources {
            cpus: runs.iter().filter_map(get_reliable_busy_cores).map(|cores| cores.round() as u32).max(),
            mem_bytes: runs.iter().filter_map(|run| Some(run.used.memory?.peak.value)).max(),
            seconds: runs.iter().filter_map(|run| run.used.elapsed).max(),
            ..Resources::default()
        };
        Ok(Self { request: advise_request(initial_request, &runs, site).request, peak_usage, runs })
    }

    /// Returns the advice for `request`, or `None` if no run is representative of it.
    pub fn compute_advice(&self, request: &Request, site: &Site) -> Option<Advice> {
        Some(advise_request(request, &self.runs, site))
            .filter(|advice| advice.runs.iter().any(|run| run.role == sizing::RunRole::Representative))
    }
}

/// Computes advice from `request` alone, so that a `# jobsize: keep` comment in the script has no effect.
fn advise_request(request: &Request, runs: &[Job], site: &Site) -> Advice {
    let runs: Vec<Candidate> = runs.iter().map(|job| Candidate::new(job, RunMatch::Named)).collect();
    sizing::compute_advice(&SizingInput::new(request, &runs, site))
}

type BoxedError = Box<dyn std::error::Error>;

fn read_runs(name: &str, text: &str, site: &Site) -> Result<Vec<Job>, BoxedError> {
    let input = Input::new(text.as_bytes())?;
    if jobsize_record::is_supported_format(input.head()) {
        return Ok(jobsize_record::read_jobs(input, name)?);
    }
    let mut jobs = Vec::new();
    let mut collect_job = |job| {
        jobs.push(job);
        Ok(())
    };
    let mut sink = Sink::new(site.accounting.poll_interval, &mut collect_job);
    jobsize_sched::read_jobs(input, None, &mut sink)?;
    let parse_error = sink.stats.error_examples.pop();
    parse_error.map_or(Ok(jobs), |parse_error| Err(parse_error.into()))
}

fn from_trials(
    table: &str,
    prediction_size: Option<f64>,
    initial_request: &Request,
    site: &Site,
) -> Result<TargetRequest, BoxedError> {
    let (axis, samples, _) = study::read_table(table).ok_or("the file is not a table of trials")??;
    let report = study::build_report(
        axis,
        &samples,
        &ReportOptions { prediction_value: prediction_size, ..ReportOptions::new(site) },
    )?;
    let recommended_point =
        report.aggregate_points.iter().find(|point| Some(&point.value) == report.recommended.as_ref());
    let (seconds, mem_bytes) = match &report.predicted {
        Some(forecast) => (Some(forecast.seconds), forecast.mem_bytes.map(|bytes| Bytes(bytes.value as u64))),
        None => {
            (recommended_point.and_then(|point| point.max_seconds), recommended_point.and_then(|point| point.mem_bytes))
        }
    };
    let peak_usage = Resources { seconds: seconds.map(|time| Seconds(time as u64)), mem_bytes, ..Resources::default() };
    // The sizer keeps any limit that is close enough, and the target must not depend on the limit given.
    let initial_request = &Request { walltime: None, ..initial_request.clone() };
    Ok(TargetRequest {
        request: study::build_recommended_request(initial_request, None, &report, true, site)?,
        peak_usage,
        runs: Vec::new(),
    })
}
