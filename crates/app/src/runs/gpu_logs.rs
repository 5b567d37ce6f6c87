//! Joins a GPU log, which names no job, to the record of the job that wrote it.

use std::collections::BTreeMap;

use jobsize_core::{Job, Resources, Series, State};

/// A logger in the background may start before the job's record does, and outlast it.
const TIME_TOLERANCE_SECONDS: i64 = 120;
/// A log has the node's local time, and a record may have another zone's.
const MAX_ZONE_OFFSET_SECONDS: i64 = 14 * 3600;

pub fn is_gpu_log(job: &Job) -> bool {
    job.state == State::Unknown
        && job.requested == Resources::default()
        && job.used.cpu.is_none()
        && !job.used.gpus.is_empty()
}

/// Moves each GPU log in `jobs` into the one job that its file name names or, failing that, that ran at its time.
pub fn join_gpu_logs(jobs: &mut Vec<Job>) {
    let logs = jobs.extract_if(.., |job| is_gpu_log(job)).collect();
    let mut unjoined_logs = join_logs(jobs, logs, &[is_named_after, ran_during]);
    jobs.append(&mut unjoined_logs);
}

/// Joins `logs` that the user did not name. Their time alone is no evidence, since they may be any job's.
pub fn join_discovered_logs(jobs: &mut [Job], logs: Vec<Job>) {
    join_logs(jobs, logs, &[is_named_after]);
}

/// Joins each of `logs` to the only job for which one of `predicates` holds, and returns the others.
fn join_logs(jobs: &mut [Job], logs: Vec<Job>, predicates: &[fn(&Job, &Job) -> bool]) -> Vec<Job> {
    let (mut unjoined_logs, mut logs_by_job) = (Vec::new(), BTreeMap::<usize, Vec<Job>>::new());
    for log in logs {
        let owner = predicates.iter().find_map(|is_owner| {
            let mut indices = (0..jobs.len()).filter(|&index| is_owner(&log, &jobs[index]));
            indices.next().filter(|_| indices.next().is_none())
        });
        owner.map_or(&mut unjoined_logs, |index| logs_by_job.entry(index).or_default()).push(log);
    }
    for (index, logs) in logs_by_job {
        let job = &mut jobs[index];
        let gpu_count: usize = logs.iter().map(|log| log.used.gpus.len()).sum();
        // More GPUs than the job had include other jobs', and more logs than nodes repeat some.
        let fits_allocation = job.requested.gpus.is_none_or(|count| gpu_count <= count as usize)
            && logs.len() <= job.requested.nodes.unwrap_or(1) as usize;
        let nodes: Vec<_> = logs.iter().flat_map(|log| &log.series).flat_map(|series| series.nodes.clone()).collect();
        // Without times, a log may cover only a part of the run. A recording has more than a log does.
        if !fits_allocation || nodes.len() < logs.len() || job.count_recorded_nodes().is_some() {
            unjoined_logs.extend(logs);
            continue;
        }
        job.series = Some(Series { nodes }.into());
        job.used.gpus = logs.into_iter().flat_map(|log| log.used.gpus).collect();
    }
    unjoined_logs
}

fn is_named_after(log: &Job, job: &Job) -> bool {
    let is_digit = |character: char| character.is_ascii_digit();
    let contains_id = |id: &str| {
        let is_whole_number =
            |(index, _)| !log.name[..index].ends_with(is_digit) && !log.name[index + id.len()..].starts_with(is_digit);
        !id.is_empty() && log.name.match_indices(id).any(is_whole_number)
    };
    (job.id.split('.').next().is_some_and(contains_id) || contains_id(&job.raw_id))
        && is_within_run(log, job, MAX_ZONE_OFFSET_SECONDS) != Some(false)
}

fn ran_during(log: &Job, job: &Job) -> bool {
    job.requested.gpus > Some(0) && is_within_run(log, job, TIME_TOLERANCE_SECONDS) == Some(true)
}

fn is_within_run(log: &Job, job: &Job, tolerance_seconds: i64) -> Option<bool> {
    // The last bucket only extends the last poll by one interval.
    let last_poll = *log.series.as_ref()?.nodes.first()?.bucket_ends.iter().nth_back(1).unwrap_or(&0.0) as i64;
    let job_end = job.started?.saturating_add_unsigned(job.used.elapsed?.0);
    Some(log.started? + tolerance_seconds >= job.started? && log.started? + last_poll - tolerance_seconds <= job_end)
}
