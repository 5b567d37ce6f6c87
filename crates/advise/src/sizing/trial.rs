//! Sizes a request from a study's trials, which stand in for runs.

use jobsize_core::usage::{Measurement, Memory, MemoryMetric, Source, Usage};
use jobsize_core::{Bytes, Job, Request, Resources, Seconds, Site, State};
use jobsize_script::{Pins, Script};

use super::run::{Candidate, RunMatch};
use super::{SizingInput, recommend_request};

/// What a study measured or predicts for a request.
#[derive(Clone, Copy, Debug, Default)]
pub struct Trial {
    pub elapsed: Option<Seconds>,
    /// The number of runs, of which `elapsed` is the longest.
    pub run_count: usize,
    /// For a prediction, the upper end of its interval.
    pub max_elapsed: Option<Seconds>,
    /// `None` keeps the request's memory.
    pub peak_memory: Option<Bytes>,
    /// Whether the trials are known to have done the script's work. Otherwise they lower nothing.
    pub is_same_work: bool,
}

/// Returns `request` with time and memory for `trial`. Its counts stay, and `script`'s commands set floors.
pub fn size_from_trial(request: &Request, trial: Trial, script: Option<&Script>, site: &Site) -> Request {
    let totals = request.compute_totals();
    let build_memory = |peak: Bytes| Memory {
        max_per_node: peak / totals.nodes.unwrap_or(1),
        ..Memory::from_total(Measurement::new_exact(peak, Source::Sampled), MemoryMetric::AnonShmem)
    };
    let build_job = |number: usize, state, elapsed, memory| Job {
        id: format!("trial {number}").into(),
        dialect: request.dialect,
        state,
        requested: Resources { seconds: totals.seconds.max(elapsed), ..totals },
        used: Usage { elapsed, memory, ..Usage::default() },
        ..Job::default()
    };
    let runs = (1..=trial.run_count)
        .map(|number| build_job(number, State::Completed, trial.elapsed, trial.peak_memory.map(build_memory)));
    // An unfinished run is a floor.
    let upper_bound = trial.max_elapsed.map(|elapsed| build_job(0, State::Cancelled, Some(elapsed), None));
    let jobs: Vec<Job> = runs.chain(upper_bound).collect();
    let runs: Vec<Candidate> = jobs.iter().map(|job| Candidate::new(job, RunMatch::Named)).collect();
    // A limit below the upper bound is raised to it first, since a floor only stops a reduction.
    let request =
        &Request { walltime: request.walltime.max(trial.max_elapsed.map(|elapsed| elapsed * 2)), ..request.clone() };
    let pins = Pins { cpus: true, gpus: true, memory: trial.peak_memory.is_none(), time: false };
    recommend_request(&SizingInput {
        script,
        pins,
        is_incomplete: !trial.is_same_work,
        ..SizingInput::new(request, &runs, site)
    })
    .request
}
