use std::fs::{self, File};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use jobsize_core::series::NodeSeries;
use jobsize_core::{Job, Series};
use jobsize_store::{Error, Query};

use crate::jobs::create_job;
use crate::{TestStore, get_ids, query_jobs};

fn flip_bit(path: &std::path::Path, offset: usize) -> Vec<u8> {
    let mut bytes = fs::read(path).unwrap();
    bytes[offset] ^= 0x10;
    fs::write(path, &bytes).unwrap();
    bytes
}

#[test]
fn bit_flip_or_truncation_never_yields_wrong_job() {
    let store = TestStore::new();
    let series = Some(Arc::new(Series { nodes: vec![NodeSeries::default()] }));
    let expected_jobs = [create_job(1), Job { series, ..create_job(2) }];
    expected_jobs.chunks(1).for_each(|job| store.history.add_jobs(job).unwrap());
    let path = store.list_files("history").remove(1);
    let original = fs::read(&path).unwrap();
    let flipped = (0..original.len() * 8).map(|bit| {
        let mut bytes = original.clone();
        bytes[bit / 8] ^= 1 << (bit % 8);
        bytes
    });
    for bytes in flipped.chain((0..original.len()).map(|length| original[..length].to_vec())) {
        fs::write(&path, bytes).unwrap();
        let snapshot = store.history.open().unwrap();
        let jobs = query_jobs(&snapshot, &Query { include_series: true, ..Query::default() });
        match &snapshot.take_read_errors()[..] {
            // zstd ignores a few bits.
            [] => assert_eq!(jobs, expected_jobs),
            [Error::Corrupt { path: reported_path }] => {
                assert_eq!((reported_path, &jobs[..]), (&path, &expected_jobs[..1]))
            }
            other => panic!("{other:?}"),
        }
    }
}

#[test]
fn compaction_and_prune_retain_corrupt_files() {
    let store = TestStore::new();
    (0..12).for_each(|number| store.history.add_jobs(&[create_job(number)]).unwrap());
    let files = store.list_files("history");
    // Corrupt one file in its header, and one in a page, which is detected only when the page is read.
    let corrupted = [(&files[3], flip_bit(&files[3], 2)), (&files[4], flip_bit(&files[4], 40))];
    store.compact_and_clean_up();
    assert_eq!(store.list_files("history").len(), 3);
    assert_eq!(store.history.prune(&Query::default()).unwrap(), 10);
    corrupted.iter().for_each(|(path, bytes)| assert_eq!(&fs::read(path).unwrap(), bytes));

    flip_bit(&files[3], 2);
    flip_bit(&files[4], 40);
    assert_eq!(get_ids(&store.load_jobs()), ["3", "4"]);
}

#[test]
fn replaced_files_are_retained_if_replacement_is_corrupt() {
    let store = TestStore::new();
    (0..10).for_each(|number| store.history.add_jobs(&[create_job(number)]).unwrap());
    (0..2).for_each(|_| store.history.open().unwrap().run_maintenance().unwrap());
    let replacement = store.list_files("history").remove(10);
    flip_bit(&replacement, 40);
    store.compact_and_clean_up();
    assert_eq!(store.list_files("history").len(), 11);
    fs::remove_file(replacement).unwrap();
    assert_eq!(store.load_jobs().len(), 10);
}

#[test]
fn stale_temporary_files_and_leases_are_deleted() {
    let store = TestStore::new();
    (0..10).for_each(|number| store.history.add_jobs(&[create_job(number)]).unwrap());
    let [stale, recent, lease] = [".new-old", ".new-fresh", ".lease"].map(|name| store.get_path("history").join(name));
    [&stale, &recent].iter().for_each(|path| fs::write(path, "half").unwrap());
    fs::create_dir(&lease).unwrap();
    for path in [&stale, &lease] {
        File::open(path).unwrap().set_modified(SystemTime::now() - Duration::from_secs(200_000)).unwrap();
    }
    store.compact_and_clean_up();
    assert_eq!((store.list_files("history").len(), recent.exists(), store.load_jobs().len()), (2, true, 10));
}

#[test]
fn write_failure_returns_unsaved_jobs() {
    let store = TestStore::new();
    fs::write(store.get_path("history"), "in the way").unwrap();
    let mut update = store.history.begin_update();
    update.push(create_job(1)).unwrap();
    assert!(matches!(update.finish(Vec::new()), Err(Error::Write { .. })));
    let mut snapshot = store.history.open().unwrap();
    snapshot.include_unsaved_jobs(update.into_unsaved());
    assert_eq!(
        (query_jobs(&snapshot, &Query::default()), snapshot.find_newest_jobs(&Query::default(), 5)),
        (vec![create_job(1)], vec![create_job(1)])
    );
}
