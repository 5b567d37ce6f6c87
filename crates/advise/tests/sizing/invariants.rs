//! Property tests of the invariants for arbitrary scripts, runs and sites.

use std::sync::LazyLock;

use jobsize_core::Dialect;
use proptest::prelude::*;

use super::*;

const SCRIPT_BODIES: &[&str] = &[
    "./run",
    "./run",
    "./run --nprocs 4 --memory 24 max_time=90",
    "java -Xmx$((SLURM_MEM_PER_NODE - 2048))m A -t $((SLURM_CPUS_PER_TASK - 2))",
    "java -jar a.jar",
    "true; srun --exact -n 1 ./run",
];

fn generate_script() -> impl Strategy<Value = Script> {
    (0..7usize, 1..40u32, 1..200u32, 10..3000u32, prop::sample::select(SCRIPT_BODIES)).prop_map(
        |(request_kind, cpus, gib, minutes, body)| match request_kind {
            0 => make_slurm_script(&format!("-c {cpus} --mem={gib}G -t {minutes}"), body),
            1 => make_slurm_script(&format!("-c {cpus} --mem-per-cpu={}M -t {minutes}", gib * 70), body),
            2 => make_slurm_script(
                &format!("-N 2 --ntasks-per-node=3 -c {cpus} --mem-per-cpu={gib}G -t {minutes}"),
                &format!("srun {body}"),
            ),
            3 => make_slurm_script(&format!("--gpus=2 --cpus-per-gpu={cpus} --mem-per-gpu={gib}G -t {minutes}"), body),
            4 => make_slurm_script(&format!("-N 2 -n {} --mem={gib}G -t {minutes}", cpus + 1), &format!("srun {body}")),
            5 => make_pbs_script(&format!("select=1:ncpus={cpus}:mem={gib}GB,walltime={minutes}:00"), body),
            _ => make_pbs_script(&format!("nodes=1:ppn={cpus},pmem={gib}gb,walltime=0:{minutes}:00"), body),
        },
    )
}

fn generate_runs() -> impl Strategy<Value = Vec<(State, f64, f64, f64)>> {
    let states = prop::sample::select(
        &[State::Completed, State::Completed, State::Completed, State::Failed, State::Timeout, State::OutOfMemory][..],
    );
    prop::collection::vec((states, 0.0..1.0, 0.0..1.0, 0.001..1.0), 1..5)
}

/// Returns a run that used the given fractions of the time, CPUs and memory of `script`.
fn make_run_from_fractions(
    script: &Script,
    id: usize,
    (state, time_fraction, busy, memory_fraction): (State, f64, f64, f64),
) -> Job {
    let requested = script.request.compute_totals();
    let minutes =
        (requested.seconds.unwrap().0 / 60) as f64 * if state == State::Timeout { 1.0 } else { time_fraction };
    let (busy, gib) =
        (busy * f64::from(requested.cpus.unwrap()), memory_fraction * requested.mem_bytes.unwrap().as_gib());
    let mut job = with_state(state, make_run(script, &id.to_string(), minutes as u32, busy, gib));
    let memory = job.used.memory.as_mut().unwrap();
    memory.max_per_node = memory.peak.value / requested.nodes.unwrap_or(1);
    job
}

static SITES: LazyLock<Vec<Site>> = LazyLock::new(|| {
    let names = ["qut-aqua", "eth-euler", "eth-ideal-starter", "nesi-mahuika", "bnl-hpc1", "osc-pitzer"];
    names.map(|name| Site::load_built_in(name).unwrap()).into_iter().chain([Site::default()]).collect()
});

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 300,
        rng_seed: prop::test_runner::RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn advice_covers_runs_round_trips_and_is_idempotent(script in generate_script(), runs in generate_runs()) {
        let jobs: Vec<Job> = runs.iter().enumerate().map(|(id, &fractions)| make_run_from_fractions(&script, id, fractions)).collect();
        let is_slurm = |dialect| dialect == Dialect::Slurm;
        let matches_dialect = |site: &&Site| site.dialect.is_none_or(|dialect| is_slurm(dialect) == is_slurm(script.dialect));
        for site in SITES.iter().filter(matches_dialect) {
            let advice = advise_with_options(&script, &jobs, RunMatch::SameScript, site, |_| ());
            let context = format!("on {:?}\n{}{:?}", site.name, script.text(), advice.lines);
            for job in &jobs {
                prop_assert!(advice.advised.seconds >= job.used.elapsed, "{context}");
                prop_assert!(advice.advised.mem_bytes >= job.used.get_peak_memory(), "{context}");
            }
            let edited = sizing::apply_advice(&script, &advice).unwrap();
            prop_assert_eq!(Script::parse(edited.bytes(), None).request.compute_totals(), advice.advised);
            let second_advice = advise_with_options(&edited, &jobs, RunMatch::SameScript, site, |_| ());
            prop_assert!(!second_advice.has_changes(), "{context}\n{:?}", second_advice.lines);
        }
    }
}
