use jobsize_core::Job;
use jobsize_store::Query;

use crate::jobs::create_job;
use crate::{TestStore, get_ids};

const JOB_3_QUERY: Query =
    Query { ids: &["3"], user: None, name_filter: None, since: None, include_series: false, predicate: None };

fn create_store_with_ten_files() -> TestStore {
    let store = TestStore::new();
    (0..10).for_each(|number| store.history.add_jobs(&[create_job(number)]).unwrap());
    store
}

#[test]
fn prune_deletes_jobs_from_replaced_files() {
    let store = create_store_with_ten_files();
    store.history.open().unwrap().run_maintenance().unwrap();
    assert_eq!(store.list_files("history").len(), 11);
    assert_eq!(store.history.prune(&JOB_3_QUERY).unwrap(), 1);
    assert_eq!((store.list_files("history").len(), get_ids(&store.load_jobs()).concat()), (1, "012456789".into()));
}

#[test]
fn stale_compaction_does_not_restore_pruned_jobs() {
    let store = create_store_with_ten_files();
    let stale_snapshot = store.history.open().unwrap();
    store.history.prune(&JOB_3_QUERY).unwrap();
    stale_snapshot.run_maintenance().unwrap();
    assert_eq!(get_ids(&store.load_jobs()).concat(), "012456789");
}

#[test]
fn prune_deletes_all_records_of_only_matching_jobs() {
    let store = TestStore::new();
    let create_task =
        |index: u8, name: &str| Job { id: format!("7_{index}").into(), name: name.into(), ..create_job(7) };
    let reused_id = Job { id: "7_1".into(), name: "later".into(), ..create_job(90_000) };
    store.history.add_jobs(&[create_task(1, "drop"), create_task(2, "stay"), reused_id.clone()]).unwrap();
    store.history.add_jobs(&[create_task(1, "")]).unwrap();
    assert_eq!(
        store.history.prune(&Query { name_filter: Some(&|name| name == "drop"), ..Query::default() }).unwrap(),
        1
    );
    assert_eq!(store.load_jobs(), [reused_id, create_task(2, "stay")]);
}
