//! Tests how the user's track record and running jobs change an estimate.

mod support;

use jobsize_model::Resource::{Memory, Walltime};
use jobsize_model::{Estimator, Risk, Run, Submission};
use support::{HOUR, build_job, build_run, build_stable_runs, estimate_request};

/// Returns ten series of 20 runs, each under its own name. The last `jump_count` of a series need `gib`.
fn build_series(jump_count: usize, gib: f64) -> Vec<Run<'static>> {
    let names = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j"];
    let build = |index: usize| {
        build_run(build_job(names[index / 20]), index, if index % 20 < 20 - jump_count { 4.0 } else { gib }, 1.0)
    };
    (0..200).map(build).collect()
}

#[test]
fn kills_of_other_jobs_widen_estimate() {
    let estimate_after = |mut runs: Vec<Run<'static>>| {
        runs.extend((200..230).map(|index| build_run(build_job("fit"), index, 4.0 + (index % 3) as f64, 1.0)));
        estimate_request(Memory, &runs, &build_job("fit")).unwrap()
    };
    let (steady, erratic) = (estimate_after(build_series(0, 0.0)), estimate_after(build_series(1, 60.0)));
    assert_eq!((steady.track_record.kill_count, erratic.track_record.kill_count), (0, 10));
    assert!(erratic.amount > steady.amount, "{erratic:?} {steady:?}");
}

#[test]
fn burst_is_replayed_with_what_was_known_at_its_submission() {
    let mut runs = build_stable_runs(build_job("fit"), 50);
    runs.extend([build_run(build_job("fit"), 50, 60.0, 1.0); 30]);
    assert_eq!(estimate_request(Memory, &runs, &build_job("fit")).unwrap().track_record.kill_count, 30);
}

#[test]
fn run_above_own_request_is_no_kill_of_unchanged_estimate() {
    let job = Submission { seconds: Some(HOUR), ..build_job("fit") };
    let runs: Vec<Run> = (0..30).map(|index| build_run(job, index, 1.0, 1.02)).collect();
    assert_eq!(estimate_request(Walltime, &runs, &job).unwrap().track_record.kill_count, 0);
}

#[test]
fn running_jobs_with_same_request_hold_walltime_up_until_they_end() {
    let (job, mut estimator) = (build_job("fit"), Estimator::new(Walltime));
    build_stable_runs(job, 100).iter().for_each(|run| estimator.add_run(0, run));
    let estimate = |estimator: &Estimator| estimator.estimate_amount(&job, Risk::default()).unwrap();
    let (initial, started) = (estimate(&estimator), job.submitted - 6 * HOUR as i64);
    estimator.add_active_job(&build_job("other"), started);
    assert_eq!(estimate(&estimator), initial);
    estimator.add_active_job(&job, started);
    assert!((9 * HOUR..10 * HOUR).contains(&estimate(&estimator)) && initial < 2 * HOUR);
    estimator.remove_active_job(&job, started);
    assert_eq!(estimate(&estimator), initial);
    (0..500).for_each(|_| estimator.add_active_job(&job, job.submitted));
    assert!(estimate(&estimator) > initial);
}

#[test]
fn running_job_with_other_request_holds_up_an_untried_request() {
    let mut estimator = Estimator::new(Walltime);
    build_stable_runs(build_job("fit"), 100).iter().for_each(|run| estimator.add_run(0, run));
    let job = Submission { cpus: Some(8), ..build_job("fit") };
    assert!(estimator.estimate_amount(&job, Risk::default()) < Some(2 * HOUR));
    estimator.add_active_job(&build_job("fit"), job.submitted - 6 * HOUR as i64);
    assert!(estimator.estimate_amount(&job, Risk::default()) >= Some(9 * HOUR));
}

#[test]
fn large_burst_does_not_displace_earlier_runs() {
    let mut runs: Vec<Run> = (0..10).map(|index| build_run(build_job("fit"), index, 4.0, 8.0)).collect();
    runs.extend([build_run(build_job("fit"), 10, 4.0, 0.5); 500]);
    let estimate = estimate_request(Walltime, &runs, &build_job("fit")).unwrap();
    assert!(estimate.amount >= 8 * HOUR && estimate.run_count == 510, "{estimate:?}");
}

#[test]
fn scatter_between_bursts_widens_memory_estimate() {
    let estimate_after = |burst_gibs: [f64; 8]| {
        let build_burst = |(index, gib)| [build_run(build_job("fit"), index, gib, 1.0); 4];
        let runs: Vec<Run> = burst_gibs.into_iter().enumerate().flat_map(build_burst).collect();
        estimate_request(Memory, &runs, &build_job("fit")).unwrap().amount as f64
    };
    let (steady, scattered) = (estimate_after([4.0; 8]), estimate_after([2.0, 4.0, 2.0, 4.0, 2.0, 4.0, 2.0, 4.0]));
    assert!(scattered > 1.3 * steady, "{scattered} {steady}");
}
