//! Tests accounting logs that are malformed or cover only part of a job's lifecycle.

use jobsize_core::State;

use crate::{find_job, read_jobs, read_single_job, try_read_jobs};

const REQUEST_ATTRIBUTES: &str =
    "user=ann jobname=x ctime=1700000000 Resource_List.select=2:ncpus=4 Resource_List.walltime=01:00:00";

fn build_log(events: &[(&str, &str)]) -> String {
    events.iter().map(|(event, text)| format!("11/14/2023 22:13:20;{event}.head;{text}\n")).collect()
}

#[test]
fn jobs_without_end_event_use_last_event_state() {
    let start_attributes = format!("{REQUEST_ATTRIBUTES} start=1700000100 exec_host=a/0*4+b/0*4");
    let requestor = "requestor=ann@head";
    let jobs = read_jobs(build_log(&[
        ("Q;1", REQUEST_ATTRIBUTES),
        ("Q;1", REQUEST_ATTRIBUTES),
        ("Q;2", REQUEST_ATTRIBUTES),
        ("S;2", &start_attributes),
        ("Q;3", REQUEST_ATTRIBUTES),
        ("D;3", requestor),
        ("D;4", requestor),
        ("L;5", ""),
    ]));
    let states: Vec<State> = jobs.iter().map(|job| job.state).collect();
    assert_eq!(states, [State::Pending, State::Running, State::Cancelled, State::Cancelled]);
    assert_eq!((find_job(&jobs, "2").started, find_job(&jobs, "3").requested.cpus), (Some(1_700_000_100), Some(8)));
}

#[test]
fn deletion_after_end_event_is_ignored() {
    let end_attributes = format!("{REQUEST_ATTRIBUTES} Exit_status=0 resources_used.walltime=00:10:00");
    assert_eq!(
        read_single_job(build_log(&[("D;1", "requestor=ann@head"), ("E;1", &end_attributes)])).state,
        State::Cancelled
    );
    assert_eq!(
        read_single_job(build_log(&[("E;1", &end_attributes), ("D;1", "requestor=ann@head")])).state,
        State::Completed
    );
}

#[test]
fn values_may_contain_spaces_quotes_and_semicolons() {
    let job = read_single_job(format!(
        "20231114:{}",
        build_log(&[("E;1", "account='a \"b\" Exit_status=9' jobname=x;y=z Exit_status=0")])
    ));
    assert_eq!((&*job.account, &*job.name, job.exit_code), ("a \"b\" Exit_status=9", "x;y=z", Some(0)));
}

#[test]
fn malformed_lines_are_counted() {
    let text = format!(
        "Jobs of November\n{}\n3:20;E;3.head;user=ann\n",
        build_log(&[("E;1", "Exit_status=0"), ("E;2", "user=an")])
    );
    let (jobs, stats) = try_read_jobs(text.as_bytes()).unwrap();
    assert_eq!((jobs.len(), stats.unreadable_count), (1, 2));
    assert!(stats.error_examples[0].starts_with("line 3: job 2.head"), "{stats:?}");
}
