//! Reads `.nextflow.log`, which links each task to its scheduler's job and has no usage.

use bstr::ByteSlice;
use jobsize_advise::workflow::Task;
use jobsize_core::{Job, State};
use jobsize_sched::{Input, Result, Sink};

use super::fields::{classify_state, split_name};
use crate::records::{Record, Records};

const COMPLETION_MARKER: &str = "Task completed > TaskHandler[";

pub fn matches_format(head: &[u8]) -> bool {
    head.lines().take(5).any(|line| line.contains_str("] DEBUG nextflow.cli.Launcher"))
        || head.contains_str(COMPLETION_MARKER)
}

pub fn read_log(input: &mut Input, records: &mut Records, sink: &mut Sink) -> Result<()> {
    let mut line = Vec::new();
    while input.read_next_line(&mut line)? {
        let text = line.to_str_lossy();
        if let Some(mut record) = parse_completion(&text).or_else(|| parse_submission(&text)) {
            record.task.run_index = records.run_index;
            records.insert(record);
            sink.stats.job_count += 1;
        }
    }
    Ok(())
}

fn build_record(hash: &str, name: &str, state: State) -> Record {
    let (process, tag) = split_name(name);
    let job = Job { id: hash.into(), name: process.into(), state, ..Job::default() };
    Record { task: Task { job, tag: tag.into(), ..Task::default() }, ..Record::default() }
}

/// Parses `… - [3f/a1b2c3] Submitted process > NAME`, and its forms for a retry and for a cached task.
fn parse_submission(line: &str) -> Option<Record> {
    let (prefix, name) = line.split_once(" process > ")?;
    let (hash, verb) = prefix.rsplit_once(" - [")?.1.split_once("] ")?;
    match verb {
        "Submitted" | "Re-submitted" => Some(build_record(hash, name, State::Unknown)),
        "Cached" => Some(Record { is_cached: true, ..build_record(hash, name, State::Completed) }),
        _ => None,
    }
}

/// Parses `TaskHandler[jobId: 7; id: 2; name: NAME; status: COMPLETED; exit: 0; error: -; workDir: …/3f/a1b2c3…]`.
fn parse_completion(line: &str) -> Option<Record> {
    let (_, handler) = line.split_once(COMPLETION_MARKER)?;
    let find_value = |key: &str, terminator: &str| handler.split_once(key)?.1.split(terminator).next();
    let mut components = find_value("workDir: ", " started: ")?.rsplit('/');
    let (suffix, prefix) = (components.next()?.get(..6)?, components.next()?);
    let mut record = build_record(&format!("{prefix}/{suffix}"), find_value("name: ", "; status: ")?, State::Unknown);
    let job = &mut record.task.job;
    job.exit_code = find_value("; exit: ", ";")?.parse().ok().filter(|&code| code != i32::MAX);
    job.state = classify_state(job, if job.exit_code == Some(0) { "completed" } else { "failed" })?;
    record.native_id = find_value("jobId: ", ";").filter(|id| *id != "null").unwrap_or_default().into();
    Some(record)
}
