//! Tests of the individual sizing rules, and of the invariants for arbitrary scripts and runs.

mod arrays;
mod commands;
mod counts;
mod evidence;
mod invariants;
mod memory;
mod time;
mod work;

use std::sync::Arc;

use jobsize_advise::sizing::{self, Advice, Candidate, RunMatch, RunRole, SizingInput};
use jobsize_core::job::Caveat;
use jobsize_core::series::{BucketStats, Metric, NodeSeries};
use jobsize_core::usage::{Bound, GpuUsage, Measurement, Memory, MemoryMetric, Source};
use jobsize_core::{Bytes, CpuTime, Job, Seconds, Series, Site, State};
use jobsize_script::Script;

const MINUTE: Seconds = Seconds::MINUTE;
const GIB: Bytes = Bytes::GIB;

fn make_slurm_script(options: &str, body: &str) -> Script {
    Script::parse(format!("#!/bin/bash\n#SBATCH {options}\n{body}\n"), None)
}

fn make_pbs_script(resources: &str, body: &str) -> Script {
    Script::parse(format!("#!/bin/bash\n#PBS -l {resources}\n{body}\n"), None)
}

/// Returns a completed job with the current request of `script`.
fn make_run(script: &Script, id: &str, minutes: u32, busy_cores: f64, peak_gib: f64) -> Job {
    let mut job =
        Job { id: id.into(), name: "work".into(), state: State::Completed, dialect: script.dialect, ..Job::default() };
    job.requested = script.request.compute_totals();
    job.requested.nodes.get_or_insert(1);
    job.tasks = Some(script.request.parts[0].tasks);
    job.used.elapsed = Some(MINUTE * minutes);
    job.used.cpu =
        Some(Measurement::new_exact(CpuTime::from(busy_cores * 60.0 * f64::from(minutes)), Source::Accounting));
    job.used.memory = Some(Memory::from_total(
        Measurement::new_exact(GIB.times(peak_gib), Source::Accounting),
        MemoryMetric::Unknown,
    ));
    job
}

fn with_state(state: State, job: Job) -> Job {
    Job { state, ..job }
}

fn advise_with_options(
    script: &Script,
    jobs: &[Job],
    run_match: RunMatch,
    site: &Site,
    configure_input: impl FnOnce(&mut SizingInput),
) -> Advice {
    let runs: Vec<Candidate> = jobs.iter().map(|job| Candidate::new(job, run_match)).collect();
    let mut input = SizingInput::for_script(script, &runs, site);
    configure_input(&mut input);
    sizing::compute_advice(&input)
}

fn advise_with_defaults(script: &Script, jobs: &[Job]) -> Advice {
    advise_with_options(script, jobs, RunMatch::SameScript, &Site::default(), |_| ())
}

/// Returns the CPUs, GiB and minutes of `advice`.
fn get_advised_totals(advice: &Advice) -> (u32, f64, u64) {
    let advised = advice.advised;
    (advised.cpus.unwrap(), advised.mem_bytes.map_or(0.0, Bytes::as_gib), advised.seconds.unwrap().0 / 60)
}

fn render_advised_script(script: &Script, advice: &Advice) -> String {
    sizing::apply_advice(script, advice).unwrap().text().to_owned()
}

fn make_oversized_script() -> Script {
    make_slurm_script("-c 8 --mem=32G -t 8:00:00", "./run")
}
