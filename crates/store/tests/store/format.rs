use std::fs;
use std::os::unix::fs::PermissionsExt;

use jobsize_core::Job;
use jobsize_store::{Error, Query, Window};

use crate::jobs::{JobGenerator, create_job};
use crate::{TestStore, query_jobs};

/// Fixtures of format 1. Never regenerate these files: add new ones for a new format.
const FORMAT_1_SEGMENT: &[u8] = include_bytes!("../data/format-1.jobs");
const FORMAT_1_JOBS_JSON: &str = include_str!("../data/format-1.json");

pub fn load_format_1_jobs() -> Vec<Job> {
    serde_json::from_str(FORMAT_1_JOBS_JSON).unwrap()
}

#[test]
fn round_trip_preserves_every_field() {
    let mut generator = JobGenerator::new(1, u64::MAX);
    let jobs: Vec<Job> = (0..600).map(|number| generator.generate_job(number)).collect();
    let store = TestStore::new();
    jobs.chunks(50).for_each(|jobs| store.history.add_jobs(jobs).unwrap());
    assert_eq!(store.load_jobs(), jobs);
    store.compact_and_clean_up();
    assert_eq!((store.list_files("history").len(), store.load_jobs()), (1, jobs.clone()));

    let mut without_series = jobs;
    without_series.iter_mut().for_each(Job::drop_series);
    assert_eq!(query_jobs(&store.history.open().unwrap(), &Query::default()), without_series);
}

#[test]
fn format_1_segment_is_fully_readable() {
    let store = TestStore::new();
    fs::create_dir(store.get_path("history")).unwrap();
    fs::write(store.get_path("history/old.jobs"), FORMAT_1_SEGMENT).unwrap();
    let jobs = load_format_1_jobs();
    assert_eq!(store.load_jobs(), jobs);

    // The index and the segment metadata must also decode correctly.
    let snapshot = store.history.open().unwrap();
    assert_eq!(query_jobs(&snapshot, &Query { ids: &["job-x", "9001"], ..Query::default() }).len(), 2);
    let create_window = |from, to| Window { cluster: "demo".into(), user: Some("ana".into()), from, to };
    assert_eq!(snapshot.find_gaps(&create_window(0, 300)), [create_window(0, 100), create_window(200, 300)]);
}

#[test]
fn newer_format_is_rejected_and_unmodified() {
    let store = TestStore::new();
    store.history.add_jobs(&[create_job(1)]).unwrap();
    let newer = [b"JOBSIZEH\x03\0\0\0\x03\0\0\0".as_slice(), b"anything"].concat();
    fs::write(store.get_path("history/new.jobs"), &newer).unwrap();
    let error = store.history.open().err().unwrap().to_string();
    assert!(error.contains("new.jobs has format 3") && error.contains("upgrade"), "{error}");
    assert!(matches!(store.history.prune(&Query::default()), Err(Error::NewerVersion { .. })));
    assert_eq!((fs::read(store.get_path("history/new.jobs")).unwrap(), store.list_files("history").len()), (newer, 2));
}

#[test]
fn files_are_private_and_reads_create_none() {
    let store = TestStore::new();
    store.compact_and_clean_up();
    assert_eq!((store.load_jobs(), store.list_files("")), (vec![], vec![]));
    store.history.add_jobs(&[create_job(1)]).unwrap();
    let get_mode = |path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!((get_mode(store.get_path("history")), get_mode(store.list_files("history").remove(0))), (0o700, 0o600));
}

#[test]
fn new_and_stored_command_lines_are_redacted() {
    let store = TestStore::new();
    let create_submitted_job = |number| {
        let mut job = create_job(number);
        job.submission_mut().command_line = Some("sbatch --export=KEY=s3cret job.sh".into());
        job
    };
    store.history.add_jobs(&[create_submitted_job(3)]).unwrap();
    let history = store.history.clone().with_redaction(|line, _| line.replace("s3cret", "digest"));
    history.redact_stored_jobs().unwrap();
    history.add_jobs(&[create_submitted_job(1)]).unwrap();
    let mut update = history.begin_update();
    [1, 2].into_iter().for_each(|number| update.push(create_submitted_job(number)).unwrap());
    assert_eq!(update.finish(Vec::new()).unwrap().unchanged, 1);
    let lines: Vec<_> =
        store.load_jobs().into_iter().map(|job| job.submission.unwrap().command_line.unwrap()).collect();
    assert_eq!(lines, ["sbatch --export=KEY=digest job.sh"; 3]);
}
