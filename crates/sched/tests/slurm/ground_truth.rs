//! Checks every job in tests/data/slurm/TRUTH.md: each metric is either correct or marked as unknown.

use jobsize_core::job::Caveat;
use jobsize_core::usage::{Bound, MemoryMetric};
use jobsize_core::{Bytes, Job, Seconds, State};

use crate::{assert_peak_mib, find_job, load_fixture, read_jobs};

/// Returns the parsed jobs of each format that has all the relevant columns.
fn read_complete_formats() -> impl Iterator<Item = Vec<Job>> {
    let formats = [
        "P",
        "P-all",
        "P-all-duplicates",
        "P-noconvert",
        "P-epoch",
        "P-units-K",
        "P-units-M",
        "p-trailing",
        "P-delimiter-us",
    ];
    let names = formats
        .map(|format| format!("linux-1s/sacct-{format}.txt"))
        .into_iter()
        .chain(["linux-1s/sacct.json".to_owned()]);
    names.map(|name| read_jobs(load_fixture(&name), 1))
}

fn get_peak_bound(job: &Job) -> Option<Bound> {
    job.used.memory.map(|memory| memory.peak.bound)
}

#[test]
fn memory_matches_across_tasks_steps_and_nodes() {
    let expected_peaks = [
        ("1", 2),
        ("2", 500),
        ("6", 50),
        ("7", 50),
        ("8", 600),
        ("9", 900),
        ("10", 1000),
        ("11", 950),
        ("12", 800),
        ("13", 950),
        ("14_0", 100),
        ("14_5", 900),
        ("24", 100),
        ("25", 100),
        ("27", 100),
        ("48+0", 300),
        ("48+1", 200),
        ("31", 50),
        ("32", 50),
        ("33", 50),
        ("34", 50),
        ("50", 50),
        ("36", 50),
        ("37", 50),
        ("38", 50),
        ("39", 50),
        ("40", 200),
        ("43", 300),
        ("44", 50),
        ("45", 50),
        ("46", 50),
        ("47", 50),
    ];
    for jobs in read_complete_formats() {
        for (id, mib) in expected_peaks {
            // Each srun adds about 10 MiB to the batch step.
            assert_peak_mib(find_job(&jobs, id), mib..=mib + if id == "9" { 40 } else { 20 });
        }
        let get_max_per_node_mib = |id| find_job(&jobs, id).used.memory.unwrap().max_per_node.0 >> 20;
        assert!((400..420).contains(&get_max_per_node_mib("12")) && (900..920).contains(&get_max_per_node_mib("13")));
        assert_eq!(
            ["2", "9", "10"].map(|id| get_peak_bound(find_job(&jobs, id)).unwrap()),
            [Bound::Exact, Bound::AtMost, Bound::AtMost]
        );
    }
}

#[test]
fn unobserved_usage_is_unknown_or_lower_bound() {
    for jobs in read_complete_formats() {
        for id in ["26", "28", "30", "42"] {
            assert_eq!(find_job(&jobs, id).used.memory, None, "job {id}");
        }
        // Shared pages counted eight times, and a spike sampled before its peak: the memory metric is unknown.
        assert_eq!(["3", "4"].map(|id| find_job(&jobs, id).used.memory.unwrap().metric), [MemoryMetric::Unknown; 2]);
        assert!(
            find_job(&jobs, "33").has_caveat(Caveat::Untracked) && !find_job(&jobs, "12").has_caveat(Caveat::Untracked)
        );
    }
    for format in ["sacct-P.txt", "sacct-P-all.txt", "sacct.json", "seff-22.05.txt", "seff-25.11.txt"] {
        let jobs = read_jobs(load_fixture(&format!("linux-30s/{format}")), 30);
        assert_eq!(
            jobs.iter().map(get_peak_bound).collect::<Vec<_>>(),
            [&[None; 7][..], &[Some(Bound::AtLeast)]].concat()
        );
        assert!(find_job(&jobs, "8").has_caveat(Caveat::FewPolls));
        for id in ["5", "6"] {
            assert_eq!(
                find_job(&jobs, id).used.cpu.and_then(|cpu| cpu.get_reliable_value()),
                None,
                "job {id} in {format}"
            );
        }
    }
    assert!(
        read_jobs(load_fixture("linux-1s/sacct-X.txt"), 1)
            .iter()
            .all(|job| job.used.cpu.is_none() && job.used.memory.is_none())
    );
}

#[test]
fn states_match_ground_truth() {
    use State::*;
    for jobs in read_complete_formats() {
        let states = ["1", "5", "19", "20", "24", "25", "26", "27", "28", "30"].map(|id| find_job(&jobs, id).state);
        assert_eq!(
            states,
            [
                Completed,
                OutOfMemory,
                OutOfMemory,
                OutOfMemory,
                Timeout,
                Cancelled,
                Failed,
                Completed,
                Cancelled,
                Running
            ]
        );
        assert!(find_job(&jobs, "20").has_caveat(Caveat::UnreportedKill));
        assert_eq!(["19", "20", "24"].map(|id| get_peak_bound(find_job(&jobs, id))), [Some(Bound::AtLeast); 3]);
        assert_eq!((find_job(&jobs, "28").started, find_job(&jobs, "30").exit_code), (None, None));
        assert_ne!(find_job(&jobs, "26").exit_code, Some(0));
        assert!(
            jobs.iter().any(|job| job.id.starts_with("29_[") && job.state == Pending && job.used.elapsed.is_none())
        );
    }
}

#[test]
fn cpu_time_matches_ground_truth() {
    for jobs in read_complete_formats() {
        for (id, seconds) in [
            ("1", 8.0),
            ("8", 2.0),
            ("12", 4.0),
            ("24", 3.0),
            ("25", 3.0),
            ("36", 2.0),
            ("37", 3.0),
            ("40", 4.0),
            ("41", 4.0),
        ] {
            let cpu = find_job(&jobs, id).used.cpu.unwrap().value.as_seconds();
            assert!((seconds..seconds + 1.0).contains(&cpu), "job {id}: {cpu}");
        }
    }
}

#[test]
fn requested_resources_match_allocation() {
    for jobs in read_complete_formats() {
        let allocation = |id| {
            let allocation = find_job(&jobs, id).requested;
            (
                allocation.nodes.unwrap(),
                allocation.cpus.unwrap(),
                allocation.gpus,
                allocation.mem_bytes.unwrap().0 >> 20,
            )
        };
        assert_eq!(allocation("31"), (1, 4, Some(1), 16_384));
        assert_eq!(allocation("32"), (1, 4, Some(2), 32_768));
        assert_eq!(allocation("33"), (2, 2, Some(2), 2048));
        assert_eq!(allocation("34"), (1, 6, Some(2), 20_480));
        assert_eq!(allocation("36"), (1, 40, None, 40_960));
        assert_eq!(allocation("50"), (1, 1, None, 182_240));
        assert_eq!(allocation("48+1"), (1, 2, None, 500));
        assert_eq!((&*find_job(&jobs, "33").gpu_type, &*find_job(&jobs, "48+1").raw_id), ("h100,rtx_4090", "49"));
        assert_eq!(
            ["36", "37", "38"].map(|id| find_job(&jobs, id).has_caveat(Caveat::WholeNodes)),
            [true, false, false]
        );
        assert_eq!((find_job(&jobs, "37").get_usable_cpus(), find_job(&jobs, "38").specified_cpus), (Some(1), Some(1)));
        assert_eq!(find_job(&jobs, "26").requested.seconds, Some(Seconds::HOUR * 2));
        let names = ["44", "45", "46", "47"].map(|id| find_job(&jobs, id).name.as_str());
        // Slurm's database replaces quotes with backticks.
        assert_eq!(names, ["a|b", "my job `v2`, final", "模拟-é-🧪", "line1\nline2"]);
    }
}

#[test]
fn requeued_job_has_record_per_attempt() {
    for format in ["sacct-P-all-duplicates.txt", "sacct.json"] {
        let jobs = jobsize_core::merge::merge_jobs(read_jobs(load_fixture(&format!("linux-1s/{format}")), 1));
        let attempts: Vec<_> = jobs.iter().filter(|job| job.id == "27").collect();
        assert_eq!(
            attempts.iter().map(|attempt| attempt.state).collect::<Vec<_>>(),
            [State::Requeued, State::Completed]
        );
        assert_peak_mib(attempts[0], 700..=720);
    }
}

#[test]
fn cgroup_accounting_matches_ground_truth() {
    for format in ["sacct-P.txt", "sacct-P-all.txt", "sacct.json"] {
        let jobs = read_jobs(load_fixture(&format!("cgroup-v1-1s/{format}")), 1);
        for (id, mib) in
            [("1", 500), ("4", 400), ("5", 400), ("6", 50), ("7", 50), ("8", 900), ("9", 950), ("10", 100), ("11", 200)]
        {
            assert_peak_mib(find_job(&jobs, id), mib..=mib + 20);
        }
        assert_eq!(
            ["2", "3", "5"].map(|id| find_job(&jobs, id).state),
            [State::OutOfMemory, State::OutOfMemory, State::Completed]
        );
        assert_eq!(find_job(&jobs, "2").signal, None);
    }
}

#[test]
fn incomplete_formats_yield_available_metrics() {
    let read_format = |format: &str| read_jobs(load_fixture(&format!("linux-1s/{format}.txt")), 1);
    for format in ["sacct-long", "sacct-long-P", "sacct-P-relative-time"] {
        assert_peak_mib(find_job(&read_format(format), "8"), 600..=620);
        assert_peak_mib(find_job(&read_format(format), "9"), 900..=940);
        assert_peak_mib(find_job(&read_format(format), "11"), 950..=970);
    }
    // The format has one task's peak and no task count.
    assert_eq!(get_peak_bound(find_job(&read_format("sacct-fixed-width"), "10")), Some(Bound::AtLeast));
    assert_eq!(find_job(&read_format("sacct-fixed-width"), "20").state, State::OutOfMemory);
    assert_eq!(read_format("sacct-default").len(), read_format("sacct-P").len());
    for format in ["seff-22.05", "seff-25.11"] {
        assert_peak_mib(find_job(&read_format(format), "14_5"), 900..=910);
        assert_eq!(find_job(&read_format(format), "12").requested.mem_bytes, Some(Bytes::GIB * 2));
        assert_eq!(
            (find_job(&read_format(format), "19").state, find_job(&read_format(format), "26").state),
            (State::OutOfMemory, State::Failed)
        );
    }
    assert_peak_mib(find_job(&read_format("sstat-a-P"), "30"), 300..=310);
}

#[test]
fn formats_of_same_jobs_merge_without_duplicates() {
    let read_format = |format: &str| read_jobs(load_fixture(&format!("linux-1s/{format}.txt")), 1);
    let merged = jobsize_core::merge::merge_jobs(
        [read_format("sacct-long-P"), read_format("seff-25.11"), read_format("sacct-P"), read_format("sstat-a-P")]
            .concat(),
    );
    assert_eq!(merged.len(), read_format("sacct-P").len());
    assert_peak_mib(find_job(&merged, "9"), 900..=940);
    assert_peak_mib(find_job(&merged, "30"), 300..=310);
}
