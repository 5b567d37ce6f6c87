use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use jobsize_core::Job;
use jobsize_store::Query;

use crate::{TestStore, query_jobs};

const FINISHED_JOURNAL: &str = include_str!("../../../record/tests/data/two-nodes-v1.jsonl");
const JOURNAL_PATH: &str = "recordings/14_5@demo@0@a.jsonl";

fn create_store_with_journal(text: &str) -> TestStore {
    let store = TestStore::new();
    fs::create_dir(store.get_path("recordings")).unwrap();
    fs::write(store.get_path(JOURNAL_PATH), text).unwrap();
    store
}

fn build_unfinished_journal() -> String {
    FINISHED_JOURNAL.lines().filter(|line| !line.starts_with("{\"end\"")).map(|line| format!("{line}\n")).collect()
}

/// Imports the recordings, and returns the visible jobs and the number of unreadable files.
fn import_and_query(store: &TestStore) -> (Vec<Job>, usize) {
    let mut snapshot = store.history.open().unwrap();
    snapshot.import_recordings().unwrap();
    (query_jobs(&snapshot, &Query { include_series: true, ..Query::default() }), snapshot.take_read_errors().len())
}

#[test]
fn finished_journal_is_stored_once_then_deleted() {
    let store = create_store_with_journal(FINISHED_JOURNAL);
    let recorded = jobsize_record::read_jobs(FINISHED_JOURNAL.as_bytes(), "").unwrap();
    for _ in 0..2 {
        assert_eq!(import_and_query(&store), (recorded.clone(), 0));
        store.history.open().unwrap().run_maintenance().unwrap();
    }
    assert_eq!((store.list_files("history").len(), store.list_files("recordings").len()), (1, 1));
    store.compact_and_clean_up();
    assert_eq!((store.list_files("recordings").len(), import_and_query(&store)), (0, (recorded, 0)));
}

#[test]
fn new_journal_defers_deletion_until_reimport() {
    let store = create_store_with_journal(FINISHED_JOURNAL);
    import_and_query(&store);
    fs::write(store.get_path("recordings/14_5@demo@0@0.jsonl"), FINISHED_JOURNAL).unwrap();
    store.compact_and_clean_up();
    assert_eq!(store.list_files("recordings").len(), 2);
    assert_eq!(import_and_query(&store).0.len(), 1);
    store.compact_and_clean_up();
    assert_eq!(store.list_files("recordings").len(), 0);
}

#[test]
fn inactive_recording_is_visible_but_stored_after_timeout() {
    let store = create_store_with_journal(&build_unfinished_journal());
    assert_eq!((import_and_query(&store).0.len(), store.load_jobs().len()), (1, 0));
    File::open(store.get_path(JOURNAL_PATH))
        .unwrap()
        .set_modified(SystemTime::now() - Duration::from_secs(90_000))
        .unwrap();
    assert_eq!((import_and_query(&store).0.len(), store.load_jobs().len()), (1, 1));
}

#[test]
fn inactive_recording_is_stored_when_job_has_ended() {
    let store = create_store_with_journal(&build_unfinished_journal());
    let finished = jobsize_record::read_jobs(FINISHED_JOURNAL.as_bytes(), "").unwrap().remove(0);
    store.history.add_jobs(&[Job { series: None, ..finished }]).unwrap();
    import_and_query(&store);
    assert!(store.load_jobs()[0].series.is_some());
}

#[test]
fn corrupt_and_newer_recordings_are_reported_and_retained() {
    let corrupt = FINISHED_JOURNAL.replacen("{\"bucket\"", "{\"buck\0t", 1);
    let newer = FINISHED_JOURNAL.replacen("\"jobsize_recording\":1", "\"jobsize_recording\":99", 1);
    for (text, expected_job_count) in [(corrupt, 1), (newer, 0)] {
        let store = create_store_with_journal(&text);
        let (visible_jobs, error_count) = import_and_query(&store);
        assert_eq!((visible_jobs.len(), error_count), (expected_job_count, 1));
        store.compact_and_clean_up();
        assert_eq!(fs::read_to_string(store.get_path(JOURNAL_PATH)).unwrap(), text);
    }
}

#[test]
fn pruned_recording_is_not_reimported() {
    for text in [FINISHED_JOURNAL.to_owned(), build_unfinished_journal()] {
        let store = create_store_with_journal(&text);
        assert_eq!(store.history.prune(&Query::default()).unwrap(), 1);
        assert_eq!((import_and_query(&store), store.list_files("recordings").len()), ((vec![], 0), 0));
    }
}

#[test]
fn write_failure_keeps_recording_visible() {
    let store = create_store_with_journal(FINISHED_JOURNAL);
    fs::write(store.get_path("history"), "in the way").unwrap();
    let mut snapshot = store.history.open().unwrap();
    assert!(snapshot.import_recordings().is_err());
    store.compact_and_clean_up();
    assert_eq!((query_jobs(&snapshot, &Query::default()).len(), store.list_files("recordings").len()), (1, 1));
}
