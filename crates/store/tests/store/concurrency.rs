use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Barrier, Mutex};
use std::time::Duration;
use std::{env, fs, thread};

use jobsize_store::{Error, History};

use crate::TestStore;
use crate::jobs::create_job;

const WRITER_COUNT: i64 = 1000;
const KILLED_WRITER_COUNT: i64 = 12;
const FULL_DISK_WRITER_COUNT: i64 = 4;
const COMPACTOR_COUNT: usize = 3;
const TEST_NAME: &str = "concurrency::concurrent_writers_never_lose_or_duplicate_jobs";

/// Compacts `data_dir` while ignoring the lease and the grace period, to maximize races between compactors.
fn compact_history(data_dir: &Path) {
    let _ = fs::remove_dir(data_dir.join("history/.lease"));
    let result =
        History::new(data_dir).with_grace_period(Duration::ZERO).open().and_then(|snapshot| snapshot.run_maintenance());
    assert!(matches!(result, Ok(()) | Err(Error::Busy { .. } | Error::Write { .. })), "{result:?}");
}

/// Runs in a child process: writes and compacts until killed, and prints the result of each write.
fn write_until_killed(data_dir: &Path, first_job_number: i64) {
    for number in first_job_number..first_job_number + 1000 {
        let saved = History::new(data_dir).add_jobs(&[create_job(number)]).is_ok();
        println!("\n{} {number}", if saved { "saved" } else { "failed" });
        if number % 3 == 1 {
            compact_history(data_dir);
        }
    }
}

/// Runs this test as a writer subprocess and kills it. Returns the saved job numbers and the count of failed writes.
fn run_and_kill_writer(data_dir: &Path, child_index: i64) -> (Vec<i64>, usize) {
    let file_size_limit = if child_index < KILLED_WRITER_COUNT { "unlimited" } else { "0" };
    let mut writer = Command::new("sh")
        .args([
            "-c",
            &format!("trap '' XFSZ; ulimit -f {file_size_limit}; exec \"$0\" --exact {TEST_NAME} --nocapture"),
        ])
        .arg(env::current_exe().unwrap())
        .env("WRITER_DIRECTORY", data_dir)
        .env("WRITER_FIRST", ((child_index + 2) * WRITER_COUNT).to_string())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let (mut saved, mut failure_count) = (Vec::new(), 0);
    for line in BufReader::new(writer.stdout.take().unwrap()).lines().map(Result::unwrap) {
        saved.extend(line.strip_prefix("saved ").map(|number| number.parse::<i64>().unwrap()));
        failure_count += usize::from(line.starts_with("failed "));
        if saved.len() + failure_count > 2 + child_index as usize % 4 {
            writer.kill().unwrap();
        }
    }
    writer.wait().unwrap();
    (saved, failure_count)
}

#[test]
fn concurrent_writers_never_lose_or_duplicate_jobs() {
    if let (Some(directory), Ok(first_job_number)) = (env::var_os("WRITER_DIRECTORY"), env::var("WRITER_FIRST")) {
        return write_until_killed(directory.as_ref(), first_job_number.parse().unwrap());
    }
    let store = TestStore::new();
    let (start_barrier, done, acknowledged) =
        (Barrier::new(WRITER_COUNT as usize), AtomicBool::new(false), Mutex::new(BTreeSet::new()));
    let write = |number| {
        start_barrier.wait();
        // Some writes may fail under a low open file limit, which is acceptable.
        if store.history.add_jobs(&[create_job(number)]).is_ok() {
            acknowledged.lock().unwrap().insert(number);
        }
    };
    let kill = |child_index| {
        let (saved, failure_count) = run_and_kill_writer(store.directory.path(), child_index);
        assert_eq!(
            (saved.is_empty(), failure_count > 0),
            (child_index >= KILLED_WRITER_COUNT, child_index >= KILLED_WRITER_COUNT)
        );
        acknowledged.lock().unwrap().extend(saved);
    };
    thread::scope(|scope| {
        for _ in 0..COMPACTOR_COUNT {
            scope.spawn(|| {
                while !done.load(Ordering::Relaxed) {
                    compact_history(store.directory.path());
                    thread::sleep(Duration::from_millis(20));
                }
            });
        }
        let mut workers: Vec<_> = (0..WRITER_COUNT).map(|number| scope.spawn(move || write(number))).collect();
        workers.extend(
            (0..KILLED_WRITER_COUNT + FULL_DISK_WRITER_COUNT).map(|child_index| scope.spawn(move || kill(child_index))),
        );
        let outcomes: Vec<_> = workers.into_iter().map(|worker| worker.join()).collect();
        done.store(true, Ordering::Relaxed);
        assert!(outcomes.iter().all(Result::is_ok));
    });

    (0..2).for_each(|_| compact_history(store.directory.path()));
    let (jobs, acknowledged) = (store.load_jobs(), acknowledged.into_inner().unwrap());
    let stored: BTreeSet<i64> = jobs.iter().map(|job| job.id.parse().unwrap()).collect();
    assert!(acknowledged.len() > 900);
    assert_eq!(acknowledged.difference(&stored).count(), 0, "lost");
    assert!(jobs == stored.iter().map(|&number| create_job(number)).collect::<Vec<_>>(), "duplicated or changed");
    // A killed writer may have saved one job without acknowledging it.
    assert!(stored.len() <= acknowledged.len() + KILLED_WRITER_COUNT as usize);
    assert!(store.list_files("history").iter().filter(|path| path.extension().is_some()).count() <= 9);
}
