//! Checks every job in tests/data/pbs/TRUTH.md, in every captured format.

use jobsize_core::State::{Cancelled, Completed, Failed, OutOfMemory, Timeout};
use jobsize_core::job::Caveat;
use jobsize_core::usage::{Bound, MemoryMetric, Source};
use jobsize_core::{Bytes, CpuTime, Dialect, Job, Resources, Seconds, State};
use jobsize_sched::pbs::apply_file_name_hint;

use crate::{find_job, load_fixture, read_jobs, read_single_job};

const FILES_WITH_SUBJOBS: [&str; 3] = ["pbs/qstat-xft.txt", "pbs/qstat-xft.json", "pbs/accounting-20270102.log"];
const FILES_WITHOUT_SUBJOBS: [&str; 4] =
    ["pbs/qstat-xf.txt", "pbs/qstat-xfw.txt", "pbs/qstat-xf.dsv", "pbs/qstat-xf.json"];

/// ID, name, state, elapsed seconds, CPU seconds and KiB as reported by PBS, then the job's actual peak in KiB.
const EXPECTED_JOBS: [(&str, &str, State, u64, u64, u64, u64); 32] = [
    ("1", "seed_gpu", Completed, 107, 20, 314_344, 308_400),
    ("2", "seed_short", Completed, 22, 2, 314_300, 308_428),
    ("3", "late_peak", Completed, 259, 8, 826_228, 820_528),
    ("4", "multichunk", Completed, 60, 3, 109_752, 103_636),
    ("5", "hybrid", Completed, 63, 6, 212_760, 207_016),
    ("6", "two_nodes", Completed, 94, 9, 114_612, 514_516),
    ("7", "old_nodes", Completed, 49, 2, 109_656, 103_596),
    ("8", "old_ncpus", Completed, 50, 2, 109_720, 103_760),
    ("9", "no_request", Completed, 27, 1, 27_320, 21_680),
    ("10[1]", "array", Completed, 41, 1, 58_048, 52_288),
    ("10[2]", "array", Completed, 49, 2, 109_428, 103_520),
    ("10[3]", "array", Failed, 39, 3, 160_604, 154_792),
    ("10[4]", "array", Completed, 42, 4, 212_240, 206_160),
    ("11", "kill_walltime", Timeout, 27, 2, 57_880, 51_200),
    ("12", "kill_mem", OutOfMemory, 22, 1, 361_356, 409_600),
    ("13", "kill_cput", Timeout, 33, 5, 17_448, 11_568),
    ("14", "qdel_running", Cancelled, 40, 1, 58_308, 51_200),
    ("17", "fail_exit3", Failed, 27, 1, 58_220, 52_440),
    ("18", "child_sigkill", Failed, 3, 0, 8508, 0),
    ("19", "shell_sigkill", Failed, 3, 0, 7064, 0),
    ("20", "rerun", Completed, 36, 2, 68_444, 62_556),
    ("21", "shared_pages", Completed, 55, 1, 827_268, 205_864),
    ("22", "escaped_session", Completed, 50, 0, 7040, 307_200),
    ("23", "odd_env", Completed, 2, 0, 7888, 0),
    ("24", "007", Completed, 1, 0, 0, 0),
    ("25", "inf", Completed, 2, 0, 1360, 0),
    ("26", "missed_spike", OutOfMemory, 163, 0, 826_116, 819_200),
    ("27", "too_brief", Completed, 6, 1, 301_948, 308_264),
    ("28", "two_nodes_b", Completed, 123, 3, 114_724, 514_340),
    ("29", "altered", Completed, 2, 0, 0, 0),
    ("176", "spike_between_polls", Completed, 131, 5, 58_012, 513_256),
    ("177", "two_nodes_long", Completed, 257, 3, 525_020, 514_520),
];

#[track_caller]
fn assert_matches_ground_truth(file: &str, id_filter: impl Fn(&str) -> bool) {
    let jobs = read_jobs(load_fixture(file));
    for (id, name, state, seconds, cpu, kib, true_kib) in
        EXPECTED_JOBS.into_iter().filter(|expected| id_filter(expected.0))
    {
        let job = find_job(&jobs, id);
        let actual = (&*job.name, &*job.user, job.dialect, job.state, job.used.elapsed);
        assert_eq!(actual, (name, "user1", Dialect::Pbs, state, Some(Seconds(seconds))), "{file} {id}");
        assert_eq!(job.used.get_peak_memory(), (kib > 0).then_some(Bytes(kib << 10)), "{file} {id}");
        assert_eq!(job.used.cpu.map(|cpu| cpu.value), (kib > 0).then_some(CpuTime(cpu * 1000)), "{file} {id}");
        // Nothing in job 176's record shows the spike that fell between two polls.
        if true_kib > kib && id != "176" {
            assert_eq!(job.used.memory.unwrap().peak.bound, Bound::AtLeast, "{file} {id}");
        }
    }
    for id in ["15", "16"] {
        let job = find_job(&jobs, id);
        assert_eq!((job.state, job.started, &job.used), (Cancelled, None, &Default::default()), "{file} {id}");
    }
}

#[test]
fn all_formats_match_ground_truth() {
    FILES_WITH_SUBJOBS.iter().for_each(|file| assert_matches_ground_truth(file, |_| true));
    FILES_WITHOUT_SUBJOBS.iter().for_each(|file| assert_matches_ground_truth(file, |id| !id.contains('[')));
}

#[test]
fn legacy_invalid_json_matches_ground_truth() {
    for file in ["pbs/older-qstat/v20.0.1-xft.json", "pbs/older-qstat/v23.06.06-xft.json"] {
        assert_matches_ground_truth(file, |id| !id.parse::<u32>().is_ok_and(|number| number > 25));
        let jobs = read_jobs(load_fixture(file));
        assert_eq!(find_job(&jobs, "23").submission.as_ref().unwrap().work_dir.as_deref(), Some("/home/user1/jobs"));
    }
}

fn for_each_format(assert_jobs: impl Fn(&[Job])) {
    FILES_WITH_SUBJOBS.iter().for_each(|file| assert_jobs(&read_jobs(load_fixture(file))));
}

#[test]
fn requests_count_hosts_and_exclude_queue_maximum() {
    for_each_format(|jobs| {
        for (id, nodes, cpus, gpus, mib, seconds) in [
            ("1", 1, 4, 1, Some(32 << 10), Some(900)),
            ("4", 1, 10, 2, Some(5 << 10), Some(600)),
            ("6", 2, 4, 0, Some(2 << 10), Some(600)),
            ("7", 1, 2, 0, None, Some(600)),
            ("9", 1, 1, 0, None, None),
            ("16", 1, 4, 1, None, Some(600)),
            ("25", 1, 2, 0, None, Some(600)),
            ("29", 1, 2, 0, Some(512), Some(300)),
        ] {
            let (mem_bytes, seconds) = (mib.map(|mib| Bytes::MIB * mib), seconds.map(Seconds));
            let expected = Resources { nodes: Some(nodes), cpus: Some(cpus), gpus: Some(gpus), mem_bytes, seconds };
            assert_eq!(find_job(jobs, id).requested, expected, "{id}");
        }
        assert_eq!((&*find_job(jobs, "1").gpu_type, &*find_job(jobs, "1").account), ("H100", "ABCDEF1234"));
        assert_eq!((find_job(jobs, "5").tasks, &*find_job(jobs, "6").node_list), (Some(4), "pbshead,node02"));
        assert_eq!(find_job(jobs, "23").account, "acct with space");
    });
}

#[test]
fn uncertain_metrics_are_flagged() {
    for_each_format(|jobs| {
        assert!(find_job(jobs, "13").has_caveat(Caveat::CpuTimeLimit));
        assert_eq!((find_job(jobs, "18").signal, find_job(jobs, "14").signal), (Some(9), Some(15)));
        assert_eq!(find_job(jobs, "21").used.memory.unwrap().metric, MemoryMetric::Unknown);
        assert!(find_job(jobs, "22").has_caveat(Caveat::Untracked));
        assert_eq!(find_job(jobs, "22").used.cpu.unwrap().get_reliable_value(), None);
        let two_node_memory = find_job(jobs, "177").used.memory.unwrap();
        assert_eq!(
            (two_node_memory.peak.bound, two_node_memory.max_per_node),
            (Bound::AtMost, two_node_memory.peak.value)
        );
        assert_eq!(
            (&*find_job(jobs, "3").caveats, find_job(jobs, "3").used.memory.unwrap().peak.bound),
            (&[][..], Bound::Exact)
        );
    });
}

#[test]
fn array_is_counted_once() {
    for_each_format(|jobs| assert_eq!(jobs.iter().filter(|job| job.get_number() == "10").count(), 4));
    let parent = read_single_job(load_fixture("pbs/per-job/array.txt"));
    assert_eq!((parent.state, parent.exit_code, parent.used.elapsed), (Failed, None, None));
    let jobs = read_jobs(load_fixture("pbs/qstat-xft.txt"));
    let subjob = find_job(&jobs, "10[3]").submission.clone().unwrap();
    assert_eq!(subjob.script_path.as_deref(), Some("array.pbs"));
    assert_eq!(subjob.stdout_path.as_deref(), Some("/home/user1/jobs/array.o10.3"));
}

#[test]
fn rerun_has_both_attempts_or_caveat() {
    assert!(read_single_job(load_fixture("pbs/per-job/rerun.txt")).has_caveat(Caveat::EarlierAttemptsMissing));
    let jobs = read_jobs(load_fixture("pbs/accounting-20270102.log"));
    let attempts: Vec<_> = jobs.iter().filter(|job| job.get_number() == "20").collect();
    let actual: Vec<_> = attempts.iter().map(|attempt| (attempt.state, attempt.used.elapsed.unwrap().0)).collect();
    assert_eq!(actual, [(State::Requeued, 40), (Completed, 36)]);
    assert!(!attempts[1].has_caveat(Caveat::EarlierAttemptsMissing));
}

#[test]
fn record_saved_by_job_is_finished() {
    for (id, seconds, kib) in [(1, 98, 314_344), (2, 13, 314_300), (3, 247, 826_228), (27, 0, 0), (176, 111, 58_012)] {
        let name = format!("resource_usage_{id}.pbshead");
        let mut job = read_single_job(load_fixture(&format!("pbs/jobs/{name}")));
        apply_file_name_hint(&format!("{id}.txt"), &mut job);
        assert_eq!(job.state, State::Running);
        apply_file_name_hint(&name, &mut job);
        assert!(job.state == Completed && job.has_caveat(Caveat::SavedByJob) && job.has_caveat(Caveat::StatusAssumed));
        assert_eq!(job.used.elapsed, (seconds > 0).then_some(Seconds(seconds)));
        let peak = job.used.memory.map(|memory| (memory.peak.value, memory.peak.source));
        assert_eq!(peak, (kib > 0).then_some((Bytes(kib << 10), Source::Snapshot)));
    }
}

#[test]
fn live_text_and_json_states_match() {
    for file in ["pbs/live/qstat-ft.txt", "pbs/live/qstat-ft.json"] {
        let jobs = read_jobs(load_fixture(file));
        assert_eq!((find_job(&jobs, "1").state, find_job(&jobs, "10[4]").state), (State::Running, State::Pending));
        assert_eq!(find_job(&jobs, "1").ended, None);
    }
}

#[test]
fn queue_and_node_listings_are_rejected() {
    for file in ["qstat-Qf.json", "qstat-Qf.txt", "qstat-Bf.txt", "pbsnodes-a.json", "pbsnodes-a.txt", "qstat-x.txt"] {
        assert!(jobsize_sched::pbs::detect_reader(&load_fixture(&format!("pbs/{file}"))).is_none(), "{file}");
    }
}
