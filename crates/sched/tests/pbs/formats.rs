//! Tests qstat text and JSON that is reformatted, or malformed by unusual job attributes.

use bstr::ByteSlice;
use jobsize_core::State;

use crate::{load_fixture, read_jobs, read_single_job, try_read_jobs};

#[test]
fn pasted_text_parses_identically() {
    let text = load_fixture("pbs/qstat-xft.txt");
    let expected = read_jobs(&text);
    let indented: Vec<u8> = text.lines_with_terminator().flat_map(|line| [b"  ", line].concat()).collect();
    for (label, variant) in [
        ("CRLF", text.replace("\n", "\r\n")),
        ("spaces for tabs", text.replace("\n\t", "\n        ")),
        ("tabs for spaces", text.replace("\n\t", "\n\t\t").replace("\n    ", "\n\t")),
        ("no indent", text.replace("\n    ", "\n")),
        ("no empty lines", text.replace("\n\nJob Id", "\nJob Id")),
        ("double spacing", text.replace("\n", "\n\n")),
        ("more indent", indented.replace("\t", "        ")),
        ("prompts", [b"\xef\xbb\xbf$ qstat -xft\n", &text[..], b"[me@head ~]$ \n"].concat()),
    ] {
        let jobs = read_jobs(variant);
        assert_eq!(jobs.len(), expected.len(), "{label}");
        jobs.iter().zip(&expected).for_each(|(job, expected)| assert_eq!(job, expected, "{label}"));
    }
}

#[test]
fn text_json_and_dsv_parse_identically() {
    let expected = read_jobs(load_fixture("pbs/qstat-xf.txt"));
    for file in ["pbs/qstat-xfw.txt", "pbs/qstat-xf.dsv", "pbs/qstat-xf.json"] {
        let jobs = read_jobs(load_fixture(file));
        assert_eq!(jobs.len(), expected.len());
        jobs.iter().zip(&expected).for_each(|(job, expected)| assert_eq!(job, expected, "{file}"));
    }
}

#[test]
fn variables_are_not_stored_or_parsed_as_attributes() {
    let (jobs, stats) = try_read_jobs(
        b"Job Id: 5.head\n    Job_Name = real\n    job_state = F\n    resources_used.mem = 1gb\n    \
         Variable_List = PBS_O_WORKDIR=/a\\,b,SECRET=hunter2\n    Job_Name = hunter2\n    resources_used.mem = 1kb\n\
         Job Id: 6.head\n    Exit_status = 9\nend,LAST=1\n    Exit_status = 0\n",
    )
    .unwrap();
    let [job] = &jobs[..] else { panic!("{jobs:?}") };
    assert_eq!(stats.unreadable_count, 1);
    assert_eq!((&*job.name, job.state, job.used.get_peak_memory().unwrap().0), ("real", State::Completed, 1 << 30));
    assert_eq!(job.submission.as_ref().unwrap().work_dir.as_deref(), Some("/a,b"));
    assert!(!format!("{job:?}").contains("hunter2"));
    for file in ["per-job/odd_env.txt", "per-job/odd_env.json", "older-qstat/v20.0.1-odd_env.txt"] {
        let job = read_single_job(load_fixture(&format!("pbs/{file}")));
        assert!(job.state == State::Completed && !format!("{job:?}").contains("word1"), "{file}");
    }
}

#[test]
fn wrapped_multibyte_character_is_reassembled() {
    assert_eq!(read_single_job(b"Job Id: 5.head\n    Job_Name = a\xe6\x97\n\t\xa5b\n    job_state = Q\n").name, "a日b");
}

#[test]
fn delimiter_in_value_is_preserved() {
    assert_eq!(read_single_job("Job Id: 5.head|Job_Name=a\\|b|job_state=Q\n").name, "a|b");
    assert_eq!(read_single_job("Job Id: 5.head;Job_Name=a|b;job_state=Q\n").name, "a|b");
}

#[test]
fn minified_and_concatenated_json_parse_identically() {
    let pretty = load_fixture("pbs/qstat-xft.json");
    let expected = read_jobs(&pretty);
    assert_eq!(read_jobs(pretty.replace("\n", "").replace("\t", "")), expected);
    // Long enough for tokens to cross the reader's buffer boundary.
    let repeated_jobs = read_jobs([b"$ qstat -xf -F json\n", &pretty[..]].concat().repeat(9));
    assert_eq!(repeated_jobs, vec![expected; 9].concat());
}

#[test]
fn invalid_json_value_drops_no_jobs() {
    for invalid_value in
        [r#""a\qb""#, r#""ends\""#, r#""say "hi", "you" {x} ""#, "inf", "1.", "007", r#""f() { echo "}"; }""#]
    {
        let job = |id| {
            format!(
                "\"{id}.head\":{{\n\"job_state\":\"F\",\n\"Variable_List\":{{\n\"A\":{invalid_value},\n\"B\":{invalid_value}\n}},\n\"Exit_status\":{id}\n}}"
            )
        };
        let jobs = read_jobs(format!("{{\n\"Jobs\":{{\n{},\n{}\n}}\n}}\n", job(1), job(2)));
        assert_eq!(jobs.iter().map(|job| job.exit_code).collect::<Vec<_>>(), [Some(1), Some(2)], "{invalid_value}");
    }
}

#[test]
fn output_without_jobs_is_not_an_error() {
    assert!(
        read_jobs("{\n\t\"timestamp\":\t1,\n\t\"pbs_version\":\t\"23.06.06\",\n\t\"pbs_server\":\t\"head\"\n}\n")
            .is_empty()
    );
}

#[test]
fn truncated_record_is_counted_and_not_completed() {
    for (file, truncate_at) in [("txt", "job_state"), ("txt", "Exit_status"), ("json", "Exit_status")] {
        let full_record = load_fixture(&format!("pbs/per-job/fail_exit3.{file}"));
        let (jobs, stats) = try_read_jobs(&full_record[..full_record.find(truncate_at).unwrap()]).unwrap();
        assert_eq!(jobs.len() as u64 + stats.unreadable_count, 1);
        assert!(jobs.iter().all(|job| job.state == State::Failed));
    }
    let full_record = load_fixture("pbs/per-job/fail_exit3.txt");
    assert_eq!(read_single_job(&full_record[..full_record.find("substate").unwrap()]).state, State::Unknown);
}

#[test]
fn deep_nesting_is_handled_and_oversized_value_fails() {
    let prefix = r#"{"Jobs":{"1.head":{"job_state":"F","x":"#;
    assert_eq!(try_read_jobs(format!("{prefix}{}", "[".repeat(1_000_000)).as_bytes()).unwrap().1.unreadable_count, 1);
    let error = try_read_jobs(format!("{prefix}\"{}", "a".repeat(40 << 20)).as_bytes()).unwrap_err();
    assert!(error.to_string().contains("over the limit of 16 MiB"));
}
