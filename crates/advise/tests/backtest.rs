//! Tests that the replay uses only past runs, its scores are consistent, and the kill rate is within the risk.

#[path = "../../model/tests/support/mod.rs"]
mod support;

use jobsize_advise::backtest::{Method, Replay, Score};
use jobsize_core::usage::{Measurement, Memory, MemoryMetric, Source};
use jobsize_core::{Bytes, Job, Resources, Seconds, Site, State};
use jobsize_model::{Outcome, Resource, Risk, Run, Submission};
use support::{GIB, HOUR, build_job, build_run, sample_noise};

const OUTCOMES: [Outcome; 4] = [Outcome::Finished, Outcome::OutOfMemory, Outcome::Timeout, Outcome::Stopped];

fn replay_requests(runs: &[Run], resource: Resource, method: Method, risk: Risk) -> Vec<Option<u64>> {
    let convert_run = |(index, run): (usize, &Run)| {
        let Submission { user, name, submitted, cpus, mem_bytes, seconds, input_bytes } = run.job;
        let (cpus, mem_bytes, seconds) = (cpus.map(|cpus| cpus as u32), mem_bytes.map(Bytes), seconds.map(Seconds));
        let mut job = Job { id: index.to_string().into(), user: user.into(), name: name.into(), ..Job::default() };
        (job.submitted, job.ended) = (Some(submitted), Some(run.ended));
        job.requested = Resources { cpus, mem_bytes, seconds, ..Resources::default() };
        job.state = match run.outcome {
            Outcome::Finished => State::Completed,
            Outcome::OutOfMemory => State::OutOfMemory,
            Outcome::Timeout => State::Timeout,
            Outcome::Stopped => State::Failed,
        };
        job.used.elapsed = run.elapsed_seconds.map(Seconds);
        job.used.memory = run
            .peak_mem_bytes
            .map(|peak| Memory::from_total(Measurement::new_exact(Bytes(peak), Source::Accounting), MemoryMetric::Rss));
        job.submission_mut().input_bytes = input_bytes.map(Bytes);
        job
    };
    let jobs: Vec<Job> = runs.iter().enumerate().map(convert_run).collect();
    let replay = Replay::new(&jobs);
    let advised =
        if method == Method::Jobsize { replay.recommend_requests(&Site::default(), risk) } else { Vec::new() };
    replay.compute_requests(resource, method, &advised)
}

/// Generates overlapping runs of three job names for two users, many with equal submit or end times.
fn generate_overlapping_runs(random: &mut fastrand::Rng) -> Vec<Run<'static>> {
    let mut generate_run = |index: i64| {
        let submission = Submission {
            user: ["ada", "bob"][random.usize(..2)],
            cpus: Some(1 << random.u32(..2)),
            input_bytes: random.bool().then(|| random.u64(1..GIB)),
            ..build_job(["fit_1", "fit_2", "plot"][random.usize(..3)])
        };
        let (submitted, run) =
            (index / 2 * 3600, build_run(submission, 0, 4.0 * sample_noise(random, 0.2), sample_noise(random, 0.2)));
        let outcome = if random.u8(..20) == 0 { OUTCOMES[random.usize(..4)] } else { Outcome::Finished };
        Run { job: Submission { submitted, ..submission }, ended: submitted + random.i64(0..9) * 3600, outcome, ..run }
    };
    (0..240).map(&mut generate_run).collect()
}

#[test]
fn future_runs_do_not_affect_earlier_requests() {
    let (mut random, now, risk) = (fastrand::Rng::with_seed(1), 80 * 3600, Risk::new(0.05).unwrap());
    let runs = generate_overlapping_runs(&mut random);
    let mut changed = runs.clone();
    for run in changed.iter_mut().filter(|run| run.ended >= now) {
        run.ended = now.max(run.job.submitted) + random.i64(0..3) * 3600;
        (run.elapsed_seconds, run.peak_mem_bytes) = (Some(random.u64(1..20 * HOUR)), Some(random.u64(1..60 * GIB)));
        run.outcome = OUTCOMES[random.usize(..4)];
    }
    let past_run_count = runs.partition_point(|run| run.job.submitted <= now);
    for (resource, method) in Resource::ALL.into_iter().flat_map(|r| Method::ALL[1..].iter().map(move |&m| (r, m))) {
        let requests = |runs: &[Run]| replay_requests(runs, resource, method, risk);
        let (before, after) = (requests(&runs), requests(&changed));
        assert_eq!(before[..past_run_count], after[..past_run_count], "{resource:?} {method:?}");
        assert_eq!(before[..past_run_count], requests(&runs[..past_run_count]), "{resource:?} {method:?}");
        assert_ne!(before[past_run_count..], after[past_run_count..], "{resource:?} {method:?}");
        assert!(before[..past_run_count].iter().any(|&request| request < build_job("").get_request(resource)));
    }
}

#[test]
fn run_with_clock_skew_does_not_size_itself() {
    let runs = [Run { ended: -50, ..build_run(build_job("fit"), 0, 1.0, 1.0) }];
    assert_eq!(replay_requests(&runs, Resource::Memory, Method::LargestSoFar, Risk::default()), [Some(64 * GIB)]);
}

#[test]
fn baseline_rules_use_unbounded_or_14_day_window() {
    let runs =
        [(0, 40.0), (1, 20.0), (8, 1.0), (20, 1.0)].map(|(index, gib)| build_run(build_job("fit"), index, gib, 1.0));
    let gib = |method| {
        let requests = replay_requests(&runs, Resource::Memory, method, Risk::default());
        requests.into_iter().map(|request| request.unwrap() / GIB).collect::<Vec<_>>()
    };
    assert_eq!(gib(Method::LargestSoFar), [64, 50, 50, 50]);
    assert_eq!(gib(Method::RecentLargest), [64, 46, 23, 64]);
}

#[test]
fn kill_wastes_request_and_doubles_retry() {
    let censored = Run { outcome: Outcome::OutOfMemory, ..build_run(build_job("fit"), 2, 3.0, 1.0) };
    let unmeasured = Run { peak_mem_bytes: None, ..censored };
    let runs =
        [build_run(build_job("fit"), 0, 5.0, 2.0), build_run(build_job("fit"), 1, 6.0, 1.0), censored, unmeasured];
    // 2 and 4 GiB each fail after two hours; no request defaults to 8 GiB; the recorded kill requires its limit and is
    // not counted in `kill_rate`.
    let score = Score::from_requests(&runs, &[Some(2 * GIB), None, Some(64 * GIB), None], Resource::Memory).unwrap();
    let metrics =
        [score.used, score.lost, score.unused, score.waste, score.kill_rate * 3.0, score.killed_work_fraction * 80.0];
    assert_eq!(metrics.map(|metric| (metric * 1e6).round() / 1e6), [80.0, 12.0, 8.0, 20.0, 1.0, 10.0]);
    assert_eq!((score.job_count, Score::from_requests(&[unmeasured], &[None], Resource::Memory)), (3, None));
}

#[test]
fn kill_rate_is_within_risk_for_low_and_high_variance() {
    let mut random = fastrand::Rng::with_seed(2);
    for (sigma, gib, hours) in [(0.05, 30.0, 10.0), (0.2, 20.0, 8.0), (0.2, 2.0, 0.5), (0.6, 4.0, 2.0)] {
        let mut generate_run = |index| {
            build_run(
                build_job("fit"),
                index,
                gib * sample_noise(&mut random, sigma),
                hours * sample_noise(&mut random, sigma),
            )
        };
        let runs: Vec<Run> = (0..1500).map(&mut generate_run).collect();
        for (resource, risk) in Resource::ALL.into_iter().flat_map(|resource| [(resource, 0.01), (resource, 0.05)]) {
            let score = |method| {
                let requests = replay_requests(&runs, resource, method, Risk::new(risk).unwrap());
                Score::from_requests(&runs, &requests, resource).unwrap()
            };
            let (jobsize_score, baseline_score) = (score(Method::Jobsize), score(Method::AsRequested));
            assert!(jobsize_score.kill_rate <= risk, "{resource:?}, sigma {sigma}: {} killed", jobsize_score.kill_rate);
            assert!(jobsize_score.waste < 0.9 * baseline_score.waste, "{resource:?}, sigma {sigma}");
        }
    }
}

#[test]
fn extreme_records_cause_no_panic_or_zero_request() {
    let mut random = fastrand::Rng::with_seed(3);
    let amounts = [None, Some(0), Some(1), Some(60), Some(GIB), Some(u64::MAX / 2), Some(u64::MAX)];
    for iteration in 0..40 {
        let default_amount = amounts[iteration % amounts.len()];
        let mut generate_run = |_| {
            let [cpus, mem_bytes, seconds, input_bytes, elapsed_seconds, peak_mem_bytes] = [(); 6]
                .map(|()| if random.u8(..4) == 0 { amounts[random.usize(..amounts.len())] } else { default_amount });
            let [submitted, ended] = [(); 2].map(|()| [i64::MIN, -1, 0, 5, i64::MAX][random.usize(..5)]);
            let name = ["", "a1"][random.usize(..2)];
            let job = Submission { user: "", name, submitted, cpus, mem_bytes, seconds, input_bytes };
            Run { job, ended, outcome: OUTCOMES[random.usize(..8).saturating_sub(4)], elapsed_seconds, peak_mem_bytes }
        };
        let runs: Vec<Run> = (0..60).map(&mut generate_run).collect();
        let risk = Risk::new([1e-300, 0.01, 0.5][iteration % 3]).unwrap();
        for (resource, method) in Resource::ALL.into_iter().flat_map(|r| Method::ALL.map(|method| (r, method))) {
            let requests = replay_requests(&runs, resource, method, risk);
            assert!(!requests.contains(&Some(0)));
            assert!(Score::from_requests(&runs, &requests, resource).is_none_or(|score| score.waste.is_finite()));
        }
    }
}
