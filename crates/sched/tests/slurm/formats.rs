//! Tests reformatted, corrupt and oversized input files.

use std::io::Write;

use jobsize_core::usage::Bound;
use jobsize_core::{Bytes, State};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::{load_fixture, read_jobs, read_single_job, try_read_jobs};

const VALID_TABLE: &str = "JobID|JobName|State|Start|Elapsed|ReqTRES|AllocTRES|MaxRSS|NodeList
7|fit|COMPLETED|2026-03-01T10:00:00|01:00:00|cpu=2,mem=4G|cpu=2,mem=4G,node=1||n1
7.batch|batch|COMPLETED|2026-03-01T10:00:00|01:00:00||cpu=2,mem=4G,node=1|2.50G|n1
";

fn compress_gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn get_read_error(bytes: impl AsRef<[u8]>, columns: Option<&str>) -> String {
    try_read_jobs(bytes.as_ref(), columns, 30).unwrap_err().to_string()
}

#[test]
fn reformatted_table_parses_identically() {
    let quoted: String = VALID_TABLE.lines().map(|line| format!("\"{}\"\n", line.replace('|', "\",\""))).collect();
    let variants = [
        VALID_TABLE.replace('\n', "\r\n"),
        VALID_TABLE.replace('\n', "\n\n||||\n"),
        format!("\u{feff}{VALID_TABLE}"),
        format!("$ sacct -P -j 7\nMy jobs\n\n{VALID_TABLE}"),
        VALID_TABLE.to_lowercase(),
        VALID_TABLE.replace('\n', "\r"),
        VALID_TABLE.replace('|', ";").replace("2.50", "2,50"),
        VALID_TABLE.replace('|', "\t"),
        VALID_TABLE.replace('|', ","),
        VALID_TABLE.replace('|', " | "),
        VALID_TABLE.replace('|', "|#"),
        VALID_TABLE.replace("-03-01T", "/03/01 "),
        quoted,
    ];
    for text in variants {
        assert_eq!(read_single_job(&text), read_single_job(VALID_TABLE), "{text}");
    }
    let utf16: Vec<u8> = format!("\u{feff}{VALID_TABLE}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(
        [read_single_job(compress_gzip(VALID_TABLE.as_bytes())), read_single_job(utf16)],
        [read_single_job(VALID_TABLE), read_single_job(VALID_TABLE)]
    );
    assert_eq!(read_single_job(VALID_TABLE).used.get_peak_memory(), Some(Bytes::MIB * 2560));
    assert_eq!(read_single_job(b"JobID|JobName\n1|caf\xe9\n").name, "caf\u{fffd}");
}

#[test]
fn concatenated_dumps_may_change_columns() {
    let jobs = read_jobs(
        format!("{VALID_TABLE}State|JobID|\nFAILED|8|\nJobID      State\n----- ----------\n9        TIMEOUT\n"),
        30,
    );
    assert_eq!(jobs.iter().map(|job| job.state).collect::<Vec<_>>(), [State::Completed, State::Failed, State::Timeout]);
}

#[test]
fn headerless_dump_requires_columns() {
    let rows = VALID_TABLE.split_once('\n').unwrap().1;
    let columns = "jobid%20,JobName,state,Start,Elapsed,ReqTRES,AllocTRES,maxrss,NodeL";
    for rows in [rows.to_owned(), rows.replace('|', "☃").replace('\n', "☃\n"), rows.replace('|', "|#")] {
        assert_eq!(try_read_jobs(rows.as_bytes(), Some(columns), 30).unwrap().0, [read_single_job(VALID_TABLE)]);
        assert!(get_read_error(&rows, None).contains("--columns"));
    }
    assert!(get_read_error(rows, Some("JobID,State")).contains("do not fit"));
    assert!(get_read_error("JobName|MaxRSS\na|1G\n", None).contains("no JobID"));
}

#[test]
fn truncated_ids_are_not_merged() {
    let rows = "16342389_14+ compute  COMPLETED\n16342389_14+          COMPLETED\n".repeat(2);
    let jobs = read_jobs(
        format!(
            "JobID        Partition     State\n------------ --------- ---------\n{}",
            rows.replace(" COMP", "  COMP")
        ),
        30,
    );
    assert_eq!(jobsize_core::merge::merge_jobs(jobs).len(), 2);
}

#[test]
fn invalid_rows_are_counted_and_make_peak_lower_bound() {
    let text = format!("{VALID_TABLE}7.0|a|COMPLETED|||||lots|n1\n8|b|FAILED||||||n1\n9|c|COMPL");
    let (jobs, stats) = try_read_jobs(text.as_bytes(), None, 30).unwrap();
    assert_eq!((jobs.len(), stats.unreadable_count), (2, 2));
    assert_eq!(stats.error_examples[0], "line 4: MaxRSS cannot be \"lots\"");
    assert_eq!(jobs[0].used.memory.unwrap().peak.bound, Bound::AtLeast);
}

#[test]
fn ambiguous_dates_are_dropped_with_warning() {
    let (jobs, stats) = try_read_jobs(VALID_TABLE.replace("2026-03-01T", "03/01/2026 ").as_bytes(), None, 30).unwrap();
    assert!(jobs[0].started.is_none() && stats.warnings[0].contains("year-month-day"));
}

#[test]
fn json_stream_skips_only_invalid_job() {
    let valid_job = format!(r#"{{"job_id": 1, "name": "{}"}}"#, "x".repeat(700_000));
    let text =
        format!(r#"{{"meta": 1, "jobs": [{valid_job}, {{"job_id": 2, "time": "soon"}}, {valid_job}, {valid_job}]}}"#);
    let (jobs, stats) = try_read_jobs(text.as_bytes(), None, 30).unwrap();
    assert_eq!((jobs.len(), stats.unreadable_count), (3, 1));
    assert!(get_read_error(&text[..text.len() - 9], None).contains("truncated"));
}

#[test]
fn json_exit_signal_is_read() {
    let job = r#"{"job_id": 1, "state": {"current": ["FAILED"]}, "exit_code": {"signal": {"id": 11}}}"#;
    assert_eq!(read_single_job(format!(r#"{{"meta": 1, "jobs": [{job}]}}"#)).signal, Some(11));
}

#[test]
fn non_record_outputs_are_rejected() {
    assert!(get_read_error(load_fixture("linux-1s/squeue.txt"), None).contains("squeue's list"));
    for name in ["squeue.json", "sinfo.json", "job-output.txt", "job_43.h5", "reportseff.txt"] {
        assert!(get_read_error(load_fixture(&format!("linux-1s/{name}")), None).contains("not a job record"), "{name}");
    }
}

#[test]
fn oversized_or_corrupt_input_is_rejected() {
    assert!(get_read_error(format!("{VALID_TABLE}{}", "x".repeat(17 << 20)), None).contains("over the limit"));
    assert!(get_read_error(compress_gzip(&[b'\n'; 1 << 20]).repeat(4000), None).contains("inflates"));
    let nested = format!(r#"{{"meta": 1, "jobs": [{{"name": {}"#, "[".repeat(1_000_000));
    assert!(get_read_error(nested, None).contains("JSON"));
    let compressed = compress_gzip(VALID_TABLE.as_bytes());
    assert!(get_read_error(&compressed[..compressed.len() - 12], None).contains("gzip"));
}

#[test]
fn kill_detection_matches_only_scheduler_messages() {
    use jobsize_sched::logs::find_limit_kill;
    let log = String::from_utf8(load_fixture("linux-1s/job-output.txt")).unwrap();
    let find_kill_in_line =
        |pattern: &str| find_limit_kill(log.lines().find(|line| line.contains(pattern)).unwrap().as_bytes());
    assert_eq!(
        ["JOB 24", "20.0 exceeded", "JOB 25"].map(find_kill_in_line),
        [Some(State::Timeout), Some(State::OutOfMemory), None]
    );
    assert_eq!(find_limit_kill(b"=>> PBS: job killed: walltime 61 exceeded limit 60"), Some(State::Timeout));
    assert_eq!(find_limit_kill(b"stopping early DUE TO TIME LIMIT; out of memory"), None);
}

fn build_sample_strategy() -> impl Strategy<Value = Vec<u8>> {
    let load_prefix = |name: &str, length: usize| load_fixture(&format!("linux-1s/{name}"))[..length].to_vec();
    let json = br#"{"meta":1,"jobs":[{"job_id":1,"nodes":"n[1-2]","time":{"elapsed":9,"limit":1},"tres":{"allocated":[{"type":"gres","name":"gpu","count":2}]},"steps":[{"time":{"start":1,"end":5},"tasks":{"count":2},"tres":{"requested":{"total":[{"type":"mem","count":7}]}}}]}]}"#;
    let samples = [
        load_prefix("sacct-P.txt", 6000),
        load_prefix("sacct-P-all.txt", 4000),
        load_prefix("sacct-fixed-width.txt", 1500),
        load_prefix("seff-25.11.txt", 900),
    ];
    prop::sample::select([&samples[..], &[json.to_vec(), VALID_TABLE.replace('|', ",").into_bytes()]].concat())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 400, ..ProptestConfig::default() })]
    #[test]
    fn mutated_records_never_panic(
        mut bytes in build_sample_strategy(),
        edits in prop::collection::vec((any::<prop::sample::Index>(), 0..6usize, r#"[|\n,=:.+_\[\]"{} é0-]{0,3}|9{9,20}|4294967295|E"#), 1..8),
        columns in prop::option::of(Just("JobID,JobName,MaxRSS")),
    ) {
        for (offset, length, text) in edits {
            let offset = offset.index(bytes.len());
            bytes.splice(offset..bytes.len().min(offset + length), text.bytes());
        }
        if let Ok((jobs, stats)) = try_read_jobs(&bytes, columns, 1) {
            prop_assert_eq!(jobs.len() as u64, stats.job_count);
            prop_assert!(jobs.iter().filter_map(|job| job.used.memory).all(|memory| memory.max_per_node <= memory.peak.value));
        }
    }
}

#[test]
fn elapsed_time_is_derived_unless_timestamps_are_consecutive() {
    let read_elapsed =
        |end: u32| read_single_job(format!("job_id,start,end,peak_mem_bytes\n1,100,{end},1024\n")).used.elapsed;
    assert_eq!([read_elapsed(101), read_elapsed(700)], [None, Some(jobsize_core::Seconds(600))]);
}

#[test]
fn fixed_width_table_needs_no_dashes() {
    let original = String::from_utf8(load_fixture("linux-1s/sacct-fixed-width.txt")).unwrap();
    let without_dashes: String = original.split_inclusive('\n').filter(|line| !line.starts_with("---")).collect();
    assert!(without_dashes.len() < original.len());
    assert_eq!(read_jobs(without_dashes, 1), read_jobs(original, 1));
}

#[test]
fn no_break_spaces_and_color_codes_are_ignored() {
    let summary = b"=>> PBS: job killed: walltime 367 exceeded limit 360\nPBS Job 41.a\nCPU time  : 00:06:00\nWall time : 00:06:07\n";
    for original in
        [load_fixture("linux-1s/sacct-fixed-width.txt"), load_fixture("linux-1s/seff-22.05.txt"), summary.to_vec()]
    {
        let original = String::from_utf8(original).unwrap();
        let colored: String = original.lines().map(|line| format!("\x1b[01;32m{line}\x1b[m\x1b[K\n")).collect();
        let jobs = read_jobs(&original, 1);
        assert!(
            !jobs.is_empty() && read_jobs(original.replace(' ', "\u{a0}"), 1) == jobs && read_jobs(colored, 1) == jobs
        );
    }
}
