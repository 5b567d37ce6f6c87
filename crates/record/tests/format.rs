use std::fs;

use jobsize_core::job::Caveat;
use jobsize_core::series::Metric;
use jobsize_core::usage::{Bound, Source};
use jobsize_core::{Bytes, CpuTime, Seconds, State};
use jobsize_record::{Error, ExceededLimit, Recording, Status, format, recording_directory};

const FIXTURE: &str = include_str!("data/two-nodes-v1.jsonl");

fn parse_recording(text: &str) -> Recording {
    let [recording] = format::read_recordings(text.as_bytes()).unwrap().try_into().unwrap();
    recording
}

fn remove_lines_containing(pattern: &str) -> String {
    FIXTURE.split_inclusive('\n').filter(|line| !line.contains(pattern)).collect()
}

#[test]
fn version_1_fixture_is_parsed() {
    let Recording { job, status, exceeded_limit, corrupt_line_count, .. } = parse_recording(FIXTURE);
    assert_eq!((status, exceeded_limit, corrupt_line_count), (Status::Finished, None, 0));
    assert_eq!((job.id.as_str(), job.state, job.used.elapsed), ("14_5", State::Completed, Some(Seconds(100))));
    assert_eq!(job.used.cpu.map(|cpu| (cpu.value, cpu.source)), Some((CpuTime(200_000), Source::Cgroup)));
    let memory = job.used.memory.unwrap();
    assert_eq!(memory.peak.value, Bytes::MIB * 1280, "the two nodes peak at different times");
    assert_eq!((memory.max_per_node, memory.upper_bound), (Bytes::GIB, Some(Bytes::MIB * 2560)));
    assert_eq!(job.used.compute_gpu_utilization(), Some(0.75));
    let first = &job.series.unwrap().nodes[0];
    assert_eq!(
        (&first.bucket_ends[..], first.summarise_metric(Metric::BusyCores).unwrap().mean),
        (&[50.0, 100.0][..], 1.5)
    );
    assert_eq!(first.gpus[0].energy_joules, Some(20_000.0));
}

#[test]
fn bom_and_crlf_do_not_change_recording() {
    let resaved = format!("\u{feff}{}", FIXTURE.replace('\n', "\r\n\r\n"));
    assert!(jobsize_record::is_supported_format(resaved.as_bytes()));
    assert_eq!(parse_recording(&resaved), parse_recording(FIXTURE));
}

#[test]
fn truncated_recording_yields_lower_bounds() {
    let truncated = parse_recording(&FIXTURE[..FIXTURE.len() - 150]);
    assert_eq!(
        (truncated.status, truncated.job.state, truncated.corrupt_line_count),
        (Status::Dead, State::Unknown, 0)
    );
    assert_eq!(truncated.job.used.cpu.map(|cpu| (cpu.value, cpu.bound)), Some((CpuTime(150_000), Bound::AtLeast)));
    assert_eq!(truncated.job.used.memory.unwrap().peak.bound, Bound::AtLeast);
}

#[test]
fn recent_recording_with_provisional_end_is_live() {
    let provisional = remove_lines_containing("\"end\"") + "{\"end\":{\"shortage\":\"time\",\"open\":true}}\n";
    assert_eq!(
        (parse_recording(&provisional).job.state, parse_recording(&provisional).exceeded_limit),
        (State::Timeout, Some(ExceededLimit::Time))
    );
    let start = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() - 110;
    let live = parse_recording(&provisional.replace("1700000000", &start.to_string()));
    assert_eq!(
        (live.status, live.job.state, live.job.ended, live.exceeded_limit),
        (Status::Live, State::Running, None, None)
    );
}

#[test]
fn missing_node_or_late_start_yields_lower_bound() {
    let single_node = parse_recording(&remove_lines_containing("\"n2\"")).job;
    assert!(single_node.has_caveat(Caveat::Untracked));
    assert_eq!(single_node.used.memory.unwrap().peak.bound, Bound::AtLeast);
    let late_start =
        parse_recording(&FIXTURE.replacen("1700000000", "1699999000", 1).replace("ceiling", "other")).job.used;
    assert_eq!((late_start.elapsed, late_start.memory.unwrap().peak.bound), (Some(Seconds(1100)), Bound::AtLeast));
}

#[test]
fn oom_kill_overrides_successful_exit() {
    let killed = parse_recording(&FIXTURE.replace("\"cpu\":50.0", "\"oom_kills\":1,\"cpu\":50.0"));
    assert_eq!((killed.job.state, killed.exceeded_limit), (State::OutOfMemory, Some(ExceededLimit::Memory)));
}

#[test]
fn dead_recorder_at_memory_limit_implies_oom() {
    let parse_with_low_limit = |text: &str| parse_recording(&text.replace("2147483648", "1100000000")).exceeded_limit;
    assert_eq!(
        (parse_with_low_limit(&remove_lines_containing("\"end\"")), parse_with_low_limit(FIXTURE)),
        (Some(ExceededLimit::Memory), None)
    );
}

#[test]
fn journals_merge_without_double_counting() {
    assert_eq!(
        parse_recording(&(remove_lines_containing("\"n2\"") + &remove_lines_containing("\"n1\""))),
        parse_recording(FIXTURE)
    );
    assert_eq!(parse_recording(&FIXTURE.repeat(2)), parse_recording(FIXTURE));
    let later = FIXTURE.replace("1700000000", "1700000105");
    let merged = parse_recording(&format!("{later}{FIXTURE}")).job;
    assert_eq!((merged.used.elapsed, merged.used.cpu.unwrap().value), (Some(Seconds(205)), CpuTime(400_000)));
    assert_eq!(
        merged.series.unwrap().nodes[0].tracks[&Metric::Memory][2],
        None,
        "the gap between segments has no sample"
    );
}

#[test]
fn invalid_input_returns_specific_error() {
    let get_error = |text: &str| format::read_recordings(text.as_bytes()).unwrap_err();
    assert!(matches!(get_error("{\"jobsize_recording\":2}\n"), Error::NewerVersion(2)));
    assert!(matches!(get_error(&remove_lines_containing("\"bucket\"")), Error::Empty));
    assert!(matches!(get_error(&format!("{FIXTURE}{}", "x".repeat(2 << 20))), Error::LineTooLong(11)));
}

#[test]
fn entries_are_found_by_id_and_removed() {
    let data_dir = tempfile::tempdir().unwrap();
    assert_eq!(recording_directory::list_entries(data_dir.path()).unwrap(), []);
    fs::create_dir(recording_directory::get_path(data_dir.path())).unwrap();
    let files = [
        ("14_5@demo@0@a", remove_lines_containing("\"n2\"")),
        ("14_5@demo@0@b", remove_lines_containing("\"n1\"")),
        ("140[3].s@@0@c", String::new()),
    ];
    for (name, text) in files {
        fs::write(recording_directory::get_path(data_dir.path()).join(format!("{name}.jsonl")), text).unwrap();
    }
    let find = |id| recording_directory::find_entries(data_dir.path(), id).unwrap();
    let counts = ["14", "14_5", "14_50", "1", "140", "140[].s", "140[3]", "140[3].s"].map(|id| find(id).len());
    assert_eq!(counts, [1, 1, 0, 0, 1, 1, 1, 1]);
    assert_eq!(find("14")[0].read().unwrap(), parse_recording(FIXTURE));
    find("14")[0].remove().unwrap();
    assert_eq!(recording_directory::list_entries(data_dir.path()).unwrap().len(), 1);
}

#[test]
fn corrupt_input_never_panics() {
    let log = "timestamp, index, utilization.gpu [%], memory.used [MiB]\n2025/06/13 00:27:52.195, 0, 9 %, 1 MiB\n";
    let headerless_log =
        "2025/06/13 00:27:52.195, 0, 9 %, 1 MiB, 8 MiB\n2025/06/13 00:27:53.195, 1, 9 %, 2 MiB, 8 MiB\n";
    let mut random = fastrand::Rng::with_seed(3);
    for iteration in 0..1500 {
        let mut text = [FIXTURE, log, headerless_log][iteration % 3].as_bytes().to_vec();
        for _ in 0..random.usize(1..5) {
            let offset = random.usize(..text.len());
            let replacement = ["", "-", "9", "e308", "99999999999999999999", "\n", ",", "é", "\""][random.usize(..9)];
            text.splice(offset..offset + random.usize(..2), replacement.bytes());
        }
        for job in jobsize_record::read_jobs(&text[..], "log").into_iter().flatten() {
            for node in job.series.iter().flat_map(|series| &series.nodes) {
                assert!(node.tracks.values().all(|track| track.len() == node.bucket_ends.len()));
            }
        }
    }
}
