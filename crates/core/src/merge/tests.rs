use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::usage::{Bound, Measurement, Memory, MemoryMetric, Source};
use crate::{Bytes, CpuTime, Dialect, Seconds};

fn build_record(id: &str, state: State, source: Source, started: i64, elapsed: u64, mib: u32) -> Job {
    let mut job = Job { id: id.into(), state, started: Some(started), ..Job::default() };
    job.submitted = matches!(source, Source::Accounting | Source::Snapshot).then_some(started - 5);
    job.ended = state.has_ended().then_some(started + elapsed as i64);
    job.used.elapsed = Some(Seconds(elapsed));
    job.used.cpu = Some(Measurement::new_exact(CpuTime(elapsed * 900), source));
    job.used.memory = Some(Memory::from_total(Measurement::new_exact(Bytes::MIB * mib, source), MemoryMetric::Unknown));
    job
}

fn build_accounting_record(id: &str) -> Job {
    build_record(id, State::Completed, Source::Accounting, 100_000, 1000, 3200)
}

#[test]
fn many_attempts_merge_with_their_recordings() {
    let build_attempts =
        |source| (0..500).map(move |index| build_record("7", State::Requeued, source, index * 5000, 1000, 100));
    let runs = merge_jobs(build_attempts(Source::Accounting).chain(build_attempts(Source::Sampled)).collect());
    assert_eq!(runs.len(), 500);
    assert!(runs.iter().all(|run| run.submitted.is_some() && run.used.cpu.unwrap().source == Source::Sampled));
}

fn merge_to_single_job(jobs: Vec<Job>) -> Job {
    let [job] = merge_jobs(jobs).try_into().unwrap();
    job
}

#[test]
fn merge_prefers_scheduler_state_and_recorder_usage() {
    let snapshot = build_record("7", State::Running, Source::Snapshot, 100_000, 500, 9000);
    let job = merge_to_single_job(vec![
        build_record("7", State::Failed, Source::Cgroup, 100_001, 998, 400),
        snapshot,
        build_accounting_record("7"),
    ]);
    assert_eq!((job.state, job.used.elapsed), (State::Completed, Some(Seconds(1000))));
    assert_eq!(job.used.memory.unwrap().peak, Measurement::new_exact(Bytes::MIB * 400, Source::Cgroup));
}

#[test]
fn partial_recording_never_reduces_usage() {
    let build_partial_record = |mib| build_record("7", State::Completed, Source::Sampled, 100_100, 60, mib);
    assert_eq!(
        merge_to_single_job(vec![build_partial_record(10), build_accounting_record("7")]),
        build_accounting_record("7")
    );
    let peak =
        merge_to_single_job(vec![build_partial_record(5000), build_accounting_record("7")]).used.memory.unwrap().peak;
    assert_eq!((peak.value, peak.bound), (Bytes::MIB * 5000, Bound::Exact));
}

#[test]
fn array_tasks_inherit_submission_record() {
    let mut submission_record = Job { id: "14".into(), state: State::Pending, ..Job::default() };
    submission_record.submission_mut().work_digest = Some(5);
    let tasks =
        merge_jobs(vec![build_accounting_record("14_1"), submission_record.clone(), build_accounting_record("14_2")]);
    let digests: Vec<_> = tasks.into_iter().map(|task| task.submission.unwrap().work_digest).collect();
    assert_eq!(digests, [Some(5); 2]);
    assert_eq!(
        merge_to_single_job(vec![submission_record.clone(), build_accounting_record("14")]).submission,
        submission_record.submission
    );
}

#[test]
fn kill_from_single_source_sets_state() {
    let job = merge_to_single_job(vec![
        build_accounting_record("7"),
        build_record("7", State::OutOfMemory, Source::Cgroup, 100_000, 1000, 400),
    ]);
    assert_eq!((job.state, job.used.memory.unwrap().peak.bound), (State::OutOfMemory, Bound::AtLeast));
    assert!(job.has_caveat(Caveat::UnreportedKill));
}

#[test]
fn equivalent_id_formats_are_merged() {
    let build_pbs_record = |id| Job { dialect: Dialect::Pbs, ..build_accounting_record(id) };
    assert_eq!(
        merge_to_single_job(vec![
            build_pbs_record("7[2]"),
            build_pbs_record("7[2].head.example.org"),
            build_pbs_record("7-2.head")
        ])
        .id,
        "7[2].head.example.org"
    );
    assert_eq!(
        merge_to_single_job(vec![
            build_accounting_record("15"),
            Job { raw_id: "15".into(), ..build_accounting_record("14_0") }
        ])
        .id,
        "14_0"
    );
    assert_eq!(
        merge_jobs(vec![
            build_pbs_record("7.a"),
            build_pbs_record("7.b"),
            build_accounting_record("7"),
            build_pbs_record("7[].a")
        ])
        .len(),
        4
    );
}

#[test]
fn attempts_reused_ids_and_clusters_are_not_merged() {
    let attempt = build_record("7", State::Requeued, Source::Accounting, 99_000, 700, 700);
    let reused = build_record("7", State::Failed, Source::Accounting, 9_000_000, 3, 1);
    assert_eq!(
        merge_jobs(vec![reused.clone(), build_accounting_record("7"), attempt.clone()]),
        [attempt, build_accounting_record("7"), reused]
    );
    let with_cluster = |cluster: &str| Job { cluster: cluster.into(), ..build_accounting_record("7") };
    assert_eq!(merge_jobs(vec![with_cluster("a"), with_cluster("b")]).len(), 2);
}

#[test]
fn time_zone_shifted_record_matches_same_run() {
    let shifted = build_record("7", State::Completed, Source::Accounting, 100_000 + 36_000, 1000, 3200);
    assert_eq!(merge_jobs(vec![shifted, build_accounting_record("7")]).len(), 1);
}

fn arbitrary_record() -> impl Strategy<Value = Job> {
    let states = prop::sample::select(&[State::Running, State::Completed, State::Failed, State::OutOfMemory][..]);
    let sources = prop::sample::select(&[Source::Summary, Source::Accounting, Source::Sampled, Source::Cgroup][..]);
    (1..3u8, states, sources, 0..2i64, 1..4u32).prop_map(|(id, state, source, time_window, mib)| {
        let job = build_record(&id.to_string(), state, source, 1_000_000 * time_window, 1000, mib);
        Job { submitted: Some(1_000_000 * time_window), ..job }
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
    #[test]
    fn merge_is_order_independent_and_idempotent(
        (jobs, shuffled) in prop::collection::vec(arbitrary_record(), 0..8).prop_flat_map(|jobs| (Just(jobs.clone()), Just(jobs).prop_shuffle()))
    ) {
        let merged = merge_jobs(jobs.clone());
        prop_assert_eq!(&merge_jobs(shuffled.clone()), &merged);
        prop_assert_eq!(&merge_jobs([jobs, shuffled].concat()), &merged);
        prop_assert_eq!(&merge_jobs(merged.clone()), &merged);
    }
}

#[test]
fn recording_matches_own_attempt_with_retry_pending() {
    let first = build_record("7", State::Requeued, Source::Accounting, 100_000, 15, 110);
    let pending = Job { id: "7".into(), state: State::Pending, submitted: Some(100_015), ..Job::default() };
    let attempts = |recording| {
        let attempts = merge_jobs(vec![first.clone(), pending.clone(), recording]);
        attempts
            .iter()
            .map(|attempt| (attempt.state, attempt.used.memory.map(|memory| memory.peak.source)))
            .collect::<Vec<_>>()
    };
    assert_eq!(
        attempts(build_record("7", State::Cancelled, Source::Sampled, 100_000, 15, 100)),
        [(State::Requeued, Some(Source::Sampled)), (State::Pending, None)]
    );
    assert_eq!(
        attempts(build_record("7", State::Completed, Source::Sampled, 100_060, 15, 100)),
        [(State::Requeued, Some(Source::Accounting)), (State::Completed, Some(Source::Sampled))]
    );
}

#[test]
fn hourly_runs_with_one_id_stay_separate() {
    let build_run = |hour: i64| {
        let mut job = Job { id: "7".into(), state: State::Completed, ..Job::default() };
        (job.submitted, job.started, job.ended) = (Some(hour * 3600), Some(hour * 3600), Some(hour * 3600 + 60));
        job.used.elapsed = Some(crate::Seconds(60));
        job
    };
    assert_eq!(merge_jobs((0..48).map(|index| build_run(index % 24)).collect()).len(), 24);
}
