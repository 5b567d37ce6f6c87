use std::sync::Arc;

use jobsize_core::job::Submission;
use jobsize_core::merge::merge_jobs;
use jobsize_core::series::NodeSeries;
use jobsize_core::usage::{Bound, Measurement, Source};
use jobsize_core::{Bytes, CpuTime, Job, Seconds, Series, State};
use jobsize_store::{Query, UpdateCounts, Window};

use crate::jobs::{START_TIME, create_job};
use crate::{TestStore, get_ids, query_jobs};

/// Generates records that span several blocks and files, with arrays, long runs, reused IDs, and missing users or
/// names.
fn generate_mixed_records() -> Vec<Job> {
    let mut random = fastrand::Rng::with_seed(4);
    let mut records = Vec::new();
    for number in 0..12_000 {
        let mut job = create_job(number);
        job.id = match random.u8(..20) {
            0 => format!("{}_{number}", number / 500 * 500),
            1 => (number / 2).to_string(),
            _ => number.to_string(),
        }
        .into();
        job.user = ["ana", "bo", "cy"][random.usize(..3)].into();
        job.name = format!("step{}", random.u8(..30)).into();
        if random.u8(..200) == 0 {
            job.ended = Some(START_TIME + 900_000 + number);
        }
        if random.u8(..10) == 0 {
            records.push(Job { user: "".into(), queue: "long".into(), ..job.clone() });
            job.name = "".into();
        }
        records.push(job);
    }
    records
}

#[test]
fn indexed_queries_match_full_scan() {
    let (store, records) = (TestStore::new(), generate_mixed_records());
    for part in 0..5 {
        let is_in_part = |index: usize| (index % 20).min(4) == part;
        let part: Vec<Job> =
            records.iter().enumerate().filter(|(index, _)| is_in_part(*index)).map(|entry| entry.1.clone()).collect();
        store.history.add_jobs(&part).unwrap();
    }
    let (snapshot, all_jobs) = (store.history.open().unwrap(), merge_jobs(records));
    let assert_query_matches = |query: Query, matches: &dyn Fn(&Job) -> bool| {
        let mut expected: Vec<Job> = all_jobs.iter().filter(|job| matches(job)).cloned().collect();
        assert!(!expected.is_empty());
        assert!(query_jobs(&snapshot, &query) == expected);
        expected.sort_by_key(|job| job.ended);
        assert!(snapshot.find_newest_jobs(&query, 150) == expected[expected.len().saturating_sub(150)..]);
    };
    let (match_all, is_step7, since) = (Query::default(), |name: &str| name == "step7", START_TIME + 700_000);
    assert_query_matches(match_all, &|_| true);
    assert_query_matches(Query { user: Some("bo"), ..match_all }, &|job| job.user == "bo");
    assert_query_matches(Query { name_filter: Some(&is_step7), ..match_all }, &|job| job.name == "step7");
    assert_query_matches(Query { user: Some("cy"), name_filter: Some(&is_step7), ..match_all }, &|job| {
        job.user == "cy" && job.name == "step7"
    });
    assert_query_matches(Query { since: Some(since), ..match_all }, &|job| job.ended >= Some(since));
    assert_query_matches(Query { ids: &["500_3", "11"], ..match_all }, &|job| {
        ["500", "11"].contains(&job.get_number())
    });
    let is_early = |job: &Job| job.ended < Some(START_TIME + 30_000);
    assert_query_matches(Query { predicate: Some(&is_early), ..match_all }, &is_early);
}

#[test]
fn array_task_is_found_by_raw_id() {
    let store = TestStore::new();
    let create_task = |index: i64| Job {
        id: format!("14_{index}").into(),
        raw_id: (20 + index).to_string().into(),
        ..create_job(14)
    };
    store.history.add_jobs(&[create_task(1), create_task(2), create_job(30)]).unwrap();
    assert_eq!(
        get_ids(&query_jobs(&store.history.open().unwrap(), &Query { ids: &["22"], ..Query::default() })),
        ["14_2"]
    );
}

#[test]
fn since_filter_includes_possibly_running_jobs() {
    let store = TestStore::new();
    let create_running_job = |number, limit| {
        let mut job = Job { state: State::Running, ended: None, ..create_job(number) };
        job.requested.seconds = Some(Seconds(limit));
        job
    };
    store
        .history
        .add_jobs(&[
            create_job(1),
            create_running_job(2, 600),
            create_running_job(3, 90_000),
            Job { id: "4".into(), ..Job::default() },
        ])
        .unwrap();
    let snapshot = store.history.open().unwrap();
    assert_eq!(
        get_ids(&query_jobs(&snapshot, &Query { since: Some(START_TIME + 50_000), ..Query::default() })),
        ["3", "4"]
    );
    assert_eq!(get_ids(&snapshot.find_unfinished_jobs()), ["2", "3"]);
}

#[test]
fn submission_is_preserved_by_updates_and_compaction() {
    let store = TestStore::new();
    let submission = Submission { work_digest: Some(7), input_bytes: Some(Bytes::GIB), ..Submission::default() };
    let submission = Some(Box::new(submission));
    store
        .history
        .add_jobs(&[Job { id: "5".into(), state: State::Pending, submission: submission.clone(), ..Job::default() }])
        .unwrap();
    for elapsed in 0..10 {
        let mut running = Job { state: State::Running, ended: None, ..create_job(5) };
        running.used.elapsed = Some(Seconds(elapsed));
        store.history.add_jobs(&[running]).unwrap();
    }
    store.history.add_jobs(&[create_job(5)]).unwrap();
    let expected = [Job { submission, ..create_job(5) }];
    assert_eq!(store.load_jobs(), expected);
    store.compact_and_clean_up();
    assert_eq!((store.list_files("history").len(), store.load_jobs()), (1, expected.to_vec()));
}

#[test]
fn partial_recording_is_lower_bound_without_series() {
    let store = TestStore::new();
    let (mut accounted, mut recorded) = (create_job(5), Job { submitted: None, ..create_job(5) });
    accounted.requested.nodes = Some(2);
    recorded.used.cpu = Some(Measurement::new_exact(CpuTime(9000), Source::Cgroup));
    recorded.series = Some(Arc::new(Series { nodes: vec![NodeSeries::default()] }));
    store.history.add_jobs(&[accounted, recorded]).unwrap();
    let without_series = query_jobs(&store.history.open().unwrap(), &Query::default());
    assert_eq!(without_series[0].used.cpu.unwrap().bound, Bound::AtLeast);
    let mut expected = store.load_jobs();
    expected[0].drop_series();
    assert_eq!(without_series, expected);
}

#[test]
fn update_stores_only_changed_jobs() {
    let store = TestStore::new();
    let update = |jobs: Vec<Job>| {
        let mut update = store.history.begin_update();
        jobs.into_iter().for_each(|job| update.push(job).unwrap());
        update.finish(Vec::new()).unwrap()
    };
    let running = Job { state: State::Running, ended: None, ..create_job(2) };
    assert_eq!(
        update(vec![create_job(1), create_job(1), running]),
        UpdateCounts { added: 2, updated: 0, unchanged: 0 }
    );
    assert_eq!(
        update(vec![create_job(3), create_job(2), create_job(1)]),
        UpdateCounts { added: 1, updated: 1, unchanged: 1 }
    );
    assert_eq!(update(vec![create_job(2), create_job(3)]), UpdateCounts { added: 0, updated: 0, unchanged: 2 });
    assert_eq!(
        (store.list_files("history").len(), store.load_jobs()),
        (2, vec![create_job(1), create_job(2), create_job(3)])
    );
}

#[test]
fn compaction_and_prune_preserve_synced_windows() {
    let store = TestStore::new();
    let create_window = |from, to| Window { cluster: "c".into(), user: None, from, to };
    for step in 0..12 {
        let mut update = store.history.begin_update();
        update.push(create_job(step)).unwrap();
        update.finish(vec![create_window(step * 10, step * 10 + 10)]).unwrap();
    }
    store.compact_and_clean_up();
    assert_eq!(store.history.prune(&Query::default()).unwrap(), 12);
    assert_eq!(store.history.open().unwrap().find_gaps(&create_window(5, 200)), [create_window(120, 200)]);
}
