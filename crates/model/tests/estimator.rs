//! Tests the estimator on runs with known expected results.

mod support;

use jobsize_model::Resource::{Memory, Walltime};
use jobsize_model::{Estimator, MAX_HISTORY_RUN_COUNT, MatchLevel, Outcome, Reason, Resource, Risk, Run, Submission};
use support::{GIB, HOUR, build_job, build_run, build_stable_runs, estimate_request};

#[track_caller]
fn assert_between(amount: u64, unit: u64, low: f64, high: f64) {
    let amount = amount as f64 / unit as f64;
    assert!((low..=high).contains(&amount), "{amount} is outside {low} to {high}");
}

fn with_outcome(runs: Vec<Run>, outcome: Outcome) -> Vec<Run> {
    runs.into_iter().map(|run| Run { outcome, ..run }).collect()
}

#[test]
fn many_stable_runs_give_request_near_maximum() {
    let runs = build_stable_runs(build_job("fit"), 100);
    let memory = estimate_request(Memory, &runs, &build_job("fit")).unwrap();
    assert_between(memory.amount, GIB, 4.05, 5.5);
    assert_eq!((memory.match_level, memory.run_count, memory.maximum), (MatchLevel::NameAndRequest, 100, 4 * GIB));
    assert_eq!(
        memory.format_explanation(|bytes| format!("{:.1} GiB", bytes as f64 / GIB as f64)),
        "100 runs with this name and request needed about 3.9 GiB, at most 4.0 GiB; sized for a risk of 1%, \
         which would have killed 0 of your last 100 jobs"
    );
    assert_between(estimate_request(Walltime, &runs, &build_job("fit")).unwrap().amount, HOUR, 1.1, 2.0);
}

#[test]
fn few_runs_add_headroom_over_maximum() {
    for count in 1..10 {
        let mut runs = build_stable_runs(build_job("fit"), count);
        runs[0] = build_run(build_job("fit"), 0, 40.0, 10.0);
        let headroom = 1.0 / count as f64;
        assert_between(
            estimate_request(Memory, &runs, &build_job("fit")).unwrap().amount,
            GIB,
            40.0 * (1.0 + headroom / 4.0),
            64.0,
        );
        assert_between(
            estimate_request(Walltime, &runs, &build_job("fit")).unwrap().amount,
            HOUR,
            10.0 * (1.0 + headroom),
            24.0,
        );
    }
}

#[test]
fn early_burst_results_keep_quarter_of_walltime() {
    let burst: Vec<Run> = (0..60).map(|_| build_run(build_job("fit"), 0, 4.0, 1.0)).collect();
    let estimate_after = |hours: i64| {
        let mut estimator = Estimator::new(Walltime);
        burst.iter().for_each(|run| estimator.add_run(0, run));
        estimator
            .estimate_amount(&Submission { submitted: hours * 3600 + 1, ..build_job("fit") }, Risk::new(0.05).unwrap())
            .unwrap()
    };
    assert_eq!(estimate_after(1), 6 * HOUR);
    assert_between(estimate_after(10), HOUR, 1.0, 2.0);
}

#[test]
fn matching_ignores_digits_and_isolates_names_and_users() {
    let runs = build_stable_runs(build_job("fit_17"), 50);
    assert_eq!(estimate_request(Memory, &runs, &build_job("fit_203")).unwrap().match_level, MatchLevel::NameStem);
    assert_eq!(estimate_request(Memory, &runs, &build_job("plot")), None);
    assert_eq!(estimate_request(Walltime, &runs, &build_job("plot")).unwrap().match_level, MatchLevel::Request);
    assert_eq!(estimate_request(Walltime, &runs, &Submission { user: "bob", ..build_job("fit_17") }), None);
}

#[test]
fn unfinished_runs_do_not_reduce_request() {
    for (resource, outcome) in
        [(Memory, Outcome::Stopped), (Memory, Outcome::Timeout), (Walltime, Outcome::OutOfMemory)]
    {
        let result = estimate_request(
            resource,
            &with_outcome(build_stable_runs(build_job("fit"), 50), outcome),
            &build_job("fit"),
        )
        .unwrap();
        assert_eq!(
            (Some(result.amount), result.reason),
            (build_job("fit").get_request(resource), Reason::NoneFinished)
        );
    }
}

#[test]
fn kill_increases_limit_regardless_of_measurement() {
    for (resource, outcome, expected_amount) in
        [(Memory, Outcome::OutOfMemory, 96 * GIB), (Walltime, Outcome::Timeout, 36 * HOUR)]
    {
        let mut runs = build_stable_runs(build_job("fit"), 50);
        runs[49].outcome = outcome;
        let result = estimate_request(resource, &runs, &build_job("fit")).unwrap();
        assert_eq!(
            (result.amount, result.reason, result.maximum),
            (expected_amount, Reason::Killed, expected_amount * 2 / 3)
        );
    }
}

#[test]
fn repeated_timeouts_leave_walltime_unchanged() {
    let runs = with_outcome(build_stable_runs(build_job("chain"), 5), Outcome::Timeout);
    let result = estimate_request(Walltime, &runs, &build_job("chain")).unwrap();
    assert_eq!((result.amount, result.would_have_killed), (24 * HOUR, vec![4, 3, 2, 1, 0]));
}

#[test]
fn request_increased_after_kill_is_not_reduced() {
    let small = Submission { mem_bytes: Some(8 * GIB), ..build_job("fit") };
    let mut runs = build_stable_runs(small, 50);
    runs[49].outcome = Outcome::OutOfMemory;
    assert_eq!(
        estimate_request(Memory, &runs, &Submission { mem_bytes: Some(16 * GIB), ..small }).unwrap().amount,
        16 * GIB
    );
}

#[test]
fn estimate_exceeds_request_only_if_usage_did() {
    let with_request = |gib| Submission { mem_bytes: Some(gib * GIB), ..build_job("fit") };
    assert_eq!(
        estimate_request(Memory, &build_stable_runs(with_request(4), 50), &with_request(4)).unwrap().amount,
        4 * GIB
    );
    assert_between(
        estimate_request(Memory, &build_stable_runs(with_request(2), 50), &with_request(2)).unwrap().amount,
        GIB,
        4.0,
        5.0,
    );
}

#[test]
fn estimate_lists_runs_it_would_have_killed() {
    let mut runs = build_stable_runs(build_job("fit"), 400);
    runs[3] = build_run(build_job("fit"), 3, 50.0, 1.0);
    assert_eq!(estimate_request(Memory, &runs, &build_job("fit")).unwrap().would_have_killed, [3]);
}

#[test]
fn estimate_is_idempotent() {
    let with_request = |resource, amount| match resource {
        Memory => Submission { mem_bytes: Some(amount), ..build_job("fit") },
        Walltime => Submission { seconds: Some(amount), ..build_job("fit") },
    };
    for (resource, count) in Resource::ALL.into_iter().flat_map(|resource| [3, 12, 100].map(|count| (resource, count)))
    {
        let runs = build_stable_runs(build_job("fit"), count);
        let by_name = |job: Submission| estimate_request(resource, &runs, &job).unwrap().amount;
        assert_eq!(by_name(with_request(resource, by_name(build_job("fit")))), by_name(build_job("fit")));
    }
}

fn build_job_with_input(input_gib: u64) -> Submission<'static> {
    Submission { input_bytes: Some(input_gib * GIB), ..build_job("sort") }
}

#[test]
fn estimate_scales_with_input_size() {
    let inputs = (0..120).map(|index| (index, 1 + index as u64 * 5 % 8));
    let runs: Vec<Run> =
        inputs.map(|(index, gib)| build_run(build_job_with_input(gib), index, gib as f64, gib as f64 / 4.0)).collect();
    assert_between(estimate_request(Memory, &runs, &build_job_with_input(2)).unwrap().amount, GIB, 2.0, 3.0);
    assert_between(estimate_request(Memory, &runs, &build_job_with_input(20)).unwrap().amount, GIB, 20.0, 40.0);
    assert_between(estimate_request(Walltime, &runs, &build_job_with_input(20)).unwrap().amount, HOUR, 5.0, 10.0);
}

#[test]
fn small_input_runs_do_not_undersize_large_input() {
    let runs = build_stable_runs(build_job_with_input(1), 50);
    assert_eq!(estimate_request(Memory, &runs, &build_job_with_input(20)).unwrap().reason, Reason::LargerInput);
    assert_between(estimate_request(Walltime, &runs, &build_job_with_input(8)).unwrap().amount, HOUR, 8.0, 24.0);
}

#[test]
fn expired_runs_do_not_affect_estimate() {
    let mut runs = build_stable_runs(build_job("plot"), MAX_HISTORY_RUN_COUNT + 300);
    for index in (0..600).step_by(7) {
        runs[index] =
            build_run(build_job("fit"), index, if index < 300 { 60.0 } else { 4.0 }, 20.0 / (1 + index / 50) as f64);
    }
    for resource in Resource::ALL {
        let summarise_estimate = |runs| {
            estimate_request(resource, runs, &build_job("fit"))
                .map(|result| (result.amount, result.run_count, result.maximum))
        };
        assert_eq!(summarise_estimate(&runs), summarise_estimate(&runs[300..]));
        assert_ne!(summarise_estimate(&runs), summarise_estimate(&runs[302..]));
    }
}
