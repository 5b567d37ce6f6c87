//! Resubmits jobs killed at a memory or time limit, increasing only the exceeded limit.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use jobsize_advise::diagnose::predicates;
use jobsize_advise::sizing::{self, Action, Candidate, RunMatch, SizedResource, SizingInput};
use jobsize_core::text::format_list;
use jobsize_core::{Dialect, Job, State};
use jobsize_sched::Scheduler;
use jobsize_script::{Pins, Script};
use serde::Serialize;

use super::{PreparedAttempt, dependencies, retry_source, torque_retry};
use crate::copy::Attempt;
use crate::runs::{self, Filter};
use crate::{Application, copy};

/// Accounting can lag behind a job's end.
const POLL_DELAYS_SECONDS: [u64; 5] = [3, 6, 20, 60, 120];
/// PBS accepts only ranges of array indices, so each contiguous range needs its own submission.
const MAX_ARRAY_RANGE_COUNT: usize = 50;

#[derive(Serialize)]
pub struct RetryResult {
    pub id: String,
    #[serde(rename = "killed")]
    pub killed_ids: Vec<String>,
    pub change: String,
}

pub struct Retries {
    pub retry_results: Vec<RetryResult>,
    /// The jobs that depended on the killed one, and now wait for its retry.
    pub moved_dependents: Vec<String>,
    /// Those that could not be made to wait.
    pub dependents: Vec<String>,
    /// Why some of the killed jobs could not be retried.
    pub failures: Vec<String>,
}

/// With `unattended`, returns `None` for a job that needs no retry.
pub fn retry_killed_job(
    app: &Application,
    scheduler: &dyn Scheduler,
    id: &str,
    retries: Option<u32>,
    unattended: bool,
) -> Result<Option<Retries>> {
    let jobs = load_ended_jobs(app, id, unattended)?;
    let mut killed_jobs: Vec<&Job> = jobs.iter().filter(|job| predicates::exceeded_limit(job)).collect();
    let Some(&first_killed) = killed_jobs.first() else {
        ensure!(
            unattended,
            "job {id} is {}, and only a job that was killed for memory or time is retried",
            jobs[0].state.as_str()
        );
        return Ok(None);
    };
    if unattended && is_cancelled_as_whole(&jobs) {
        app.emit_note(&format!("job {id} was cancelled, so its killed tasks are not retried"));
        return Ok(None);
    }
    let mut last_attempt = retry_source::recover_attempt(app, scheduler, first_killed, unattended)?;
    // A script with a fallback that exited with 0 has dealt with the kill, and a rerun would repeat its work.
    let has_fallback = unattended && last_attempt.parse_script(scheduler.dialect()).get_body().has_fallback;
    let has_recovered = |job: &Job| has_fallback && job.state == State::OutOfMemory && job.exit_code == Some(0);
    killed_jobs.retain(|job| !has_recovered(job));
    if killed_jobs.is_empty() {
        app.emit_note(&format!("job {id} lost a command to the memory limit but recovered, so it is not retried"));
        return Ok(None);
    }
    let is_single_task = jobs.len() == 1 && first_killed.get_array_index().is_some();
    ensure!(
        last_attempt.retry_job_ids.is_empty() || is_single_task,
        "job {id} was already retried as {}",
        format_list(&last_attempt.retry_job_ids, 5)
    );
    let remaining_retries = retries.unwrap_or(last_attempt.remaining_retries.saturating_sub(1));

    let mut groups: BTreeMap<State, Vec<&Job>> = BTreeMap::new();
    for job in &killed_jobs {
        let state = if job.get_component_index().is_some() { first_killed.state } else { job.state };
        groups.entry(if state == State::Timeout { state } else { State::OutOfMemory }).or_default().push(job);
    }
    let (mut retry_results, mut errors, mut new_ids) = (Vec::new(), Vec::new(), Vec::new());
    for (state, tasks) in groups {
        let (next_attempt, change) = match build_retry_attempt(app, scheduler.dialect(), &last_attempt, state, &tasks) {
            Ok(raised) => raised,
            Err(error) => {
                errors.push(format!(
                    "{} can't be retried: {error:#}",
                    jobsize_core::text::format_job_ids(tasks.iter().map(|job| &job.id), 5)
                ));
                continue;
            }
        };
        for (options, tasks) in select_array_tasks(&next_attempt, scheduler.dialect(), &tasks)? {
            let mut next_attempt = next_attempt.clone();
            next_attempt.values.options.extend(options);
            next_attempt.remaining_retries = remaining_retries;
            let (new_id, submitted) = submit_attempt(app, scheduler, next_attempt, tasks[0])?;
            new_ids.extend([new_id.clone()].into_iter().chain(submitted.watcher_id));
            last_attempt.retry_job_ids.push(new_id.clone());
            last_attempt.save(app, id).unwrap_or_else(|error| app.emit_warning(&format!("{error:#}")));
            retry_results.push(RetryResult {
                id: new_id,
                killed_ids: tasks.iter().map(|job| job.id.to_string()).collect(),
                change: change.clone(),
            });
        }
    }
    // A job that waits for the success of an array must not start if some task has failed for good.
    let is_retried =
        |job: &Job| killed_jobs.iter().any(|killed| killed.id == job.id) || job.get_component_index().is_some();
    if !errors.is_empty()
        || !jobs.iter().all(|job| job.state == State::Completed || is_retried(job) || has_recovered(job))
    {
        new_ids.clear();
    }
    let old_ids: Vec<&str> = [id].into_iter().chain(last_attempt.watcher_id.as_deref()).collect();
    let [moved_dependents, dependents] = dependencies::move_dependents(app, scheduler.dialect(), &old_ids, &new_ids);
    Ok(Some(Retries { retry_results, moved_dependents, dependents, failures: errors }))
}

/// Returns the last attempt of job `id`, or of each of its tasks. With `should_wait`, polls until all have ended.
fn load_ended_jobs(app: &Application, id: &str, should_wait: bool) -> Result<Vec<Job>> {
    let mut delays = POLL_DELAYS_SECONDS
        .iter()
        .filter(|_| should_wait)
        .map(|&seconds| std::thread::sleep(Duration::from_secs(seconds)));
    delays.next();
    let mut has_waited = false;
    loop {
        let jobs = runs::load_jobs(app, &[id.to_owned()], &Filter::default())?;
        let jobs: Vec<Job> =
            jobs.into_iter().map(|job| (job.id.clone(), job)).collect::<BTreeMap<_, _>>().into_values().collect();
        if !jobs.is_empty() && jobs.iter().all(|job| job.state.has_ended()) {
            // Slurm records a short job's end several seconds before the rest of its record, which contains the limits.
            let is_partial = |job: &Job| job.dialect == Dialect::Slurm && job.requested.seconds.is_none();
            if has_waited || !jobs.iter().any(is_partial) || delays.next().is_none() {
                return Ok(jobs);
            }
            has_waited = true;
            continue;
        }
        delays.next().with_context(|| format!("job {id} has not ended; try again when it has"))?;
    }
}

/// Returns whether the cancelled tasks among `jobs` ended together and last, as when a whole array is cancelled.
fn is_cancelled_as_whole(jobs: &[Job]) -> bool {
    let last_end = jobs.iter().filter_map(|job| job.ended).max().unwrap_or(0);
    let cancelled = || jobs.iter().filter(|job| job.state == State::Cancelled);
    cancelled().any(|job| job.get_array_index().is_none())
        || cancelled().filter(|job| job.ended.is_none_or(|ended| ended + 2 >= last_end)).count() > 1
}

/// Submits `attempt` from its script's file if that is unchanged, so that the job can find its own directory.
fn submit_attempt(
    app: &Application,
    scheduler: &dyn Scheduler,
    mut attempt: Attempt,
    job: &Job,
) -> Result<(String, Attempt)> {
    let script = attempt.parse_script(scheduler.dialect());
    let is_unchanged = |path: &&str| std::fs::read(path).is_ok_and(|bytes| bytes == attempt.script);
    let path = attempt.submission.script_path.as_deref().filter(is_unchanged);
    let input = (path.is_none() && !attempt.script.is_empty()).then(|| attempt.script.clone());
    let arguments = if script.get_directive("-F").is_some() { &[] } else { &attempt.values.arguments[..] };
    let script_words = scheduler.build_script_words(path, arguments)?;
    if input.is_some() && script.request.name.is_none() && !job.name.is_empty() {
        attempt.values.options.extend(match script.dialect {
            Dialect::Slurm => vec![format!("--job-name={}", job.name)],
            Dialect::Pbs | Dialect::Torque => vec!["-N".to_owned(), job.name.to_string()],
        });
    }
    let mut prepared = PreparedAttempt::new(app, attempt, &script, script_words, input)?;
    Ok((prepared.submit(app)?.id, prepared.attempt))
}

/// Returns the options that raise the limit at which `tasks` ended in `state`, and a description of the change.
fn raise_limit(app: &Application, script: &Script, state: State, tasks: &[&Job]) -> Result<(Vec<String>, String)> {
    let virtual_limits = torque_retry::raise_virtual_memory_limits(script).join(",");
    if state == State::OutOfMemory && !virtual_limits.is_empty() {
        return Ok((vec!["-l".to_owned(), virtual_limits.clone()], virtual_limits));
    }
    let runs: Vec<Candidate> = tasks.iter().map(|job| Candidate::new(job, RunMatch::Named)).collect();
    let resource = if state == State::Timeout { SizedResource::Time } else { SizedResource::Memory };
    let pins = Pins {
        time: resource != SizedResource::Time,
        memory: resource != SizedResource::Memory,
        cpus: true,
        gpus: true,
    };
    let advice = sizing::compute_advice(&SizingInput {
        pins,
        may_edit_body: false,
        ..SizingInput::for_script(script, &runs, app.get_site()?)
    });
    let mut lines = advice.lines.iter().filter(|line| line.resource == resource);
    let Some(line) = lines.clone().find(|line| line.action != Action::Keep) else {
        let cpu_limit_finding = advice.findings.iter().find(|finding| finding.rule == "cpu-time-limit");
        let reason = cpu_limit_finding
            .map(|finding| finding.message.trim_end_matches('.'))
            .or(lines.next().map(|line| &*line.reason));
        bail!("{} stays as it is: {}", resource.get_label(), reason.unwrap_or_default());
    };
    let change = format!("{} {} instead of {}", resource.get_label(), line.advised, line.requested);
    Ok((script.build_submit_args(&advice.request)?, change))
}

fn build_retry_attempt(
    app: &Application,
    dialect: Dialect,
    last_attempt: &Attempt,
    state: State,
    tasks: &[&Job],
) -> Result<(Attempt, String)> {
    let script = last_attempt.parse_script(dialect);
    let (limit_options, change) = raise_limit(app, &script, state, tasks)?;
    let mut next_attempt = last_attempt.to_next_attempt();
    let options = &mut next_attempt.values.options;
    options.retain(|option| !["--hold", "-H", "-h", "--quiet", "-Q", "-z"].contains(&option.as_str()));
    options.extend(limit_options);
    options.extend(build_retry_log_options(&script, next_attempt.attempt_number));
    if dialect == Dialect::Torque {
        next_attempt.script = torque_retry::remove_dependencies(&script, options);
    } else if dialect == Dialect::Slurm {
        // Other dependencies are already satisfied, and their jobs may have been purged.
        let retain_singleton =
            |list: &str| format!("--dependency={}", if list.contains("singleton") { "singleton" } else { "" });
        options.extend(script.get_value("dependency").map(retain_singleton));
        let cluster = script.get_directive("clusters").filter(|_| !last_attempt.cluster.is_empty());
        options.extend(cluster.map(|_| format!("--clusters={}", last_attempt.cluster)));
        if let Some(array_variables) = get_array_variables(&script).filter(|_| {
            last_attempt.attempt_number == 0 && script.get_body().is_shell && !last_attempt.script.is_empty()
        }) {
            let line = copy::format_exports(&script, &array_variables)? + jobsize_script::body::ADDED_LINE_MARKER;
            next_attempt.script = copy::insert_after_header(&script, &line).bytes().to_vec();
        }
    }
    Ok((next_attempt, change))
}

/// Returns options that preserve earlier logs, since a log path without a job ID would be overwritten.
fn build_retry_log_options(script: &Script, attempt_number: u32) -> Vec<String> {
    match script.dialect {
        Dialect::Slurm => return vec!["--open-mode=append".to_owned()],
        Dialect::Pbs | Dialect::Torque => {}
    }
    let rename_log = |(name, flag): (&str, &str)| {
        let path = script
            .get_value(name)
            .filter(|path| !path.ends_with('/') && *path != "/dev/null" && !std::path::Path::new(path).is_dir())?;
        let path = path.strip_suffix(&format!(".retry{}", attempt_number - 1)).unwrap_or(path);
        Some([flag.to_owned(), format!("{path}.retry{attempt_number}")])
    };
    [("output", "-o"), ("error", "-e")].into_iter().filter_map(rename_log).flatten().collect()
}

/// Returns the original `SLURM_ARRAY_TASK_*` values. Programs partition work by array size, so a retry of some tasks
/// must see the original size.
fn get_array_variables(script: &Script) -> Option<Vec<(String, String)>> {
    let array = script.request.array.as_ref()?;
    let (min, max, step) = (array.first.into(), array.last.into(), array.step.into());
    let values = [("COUNT", array.tasks), ("MIN", min), ("MAX", max), ("STEP", step)];
    Some(values.map(|(name, value)| (format!("SLURM_ARRAY_TASK_{name}"), value.to_string())).to_vec())
}

type TaskSelection<'a> = (Vec<String>, Vec<&'a Job>);

/// Returns the array options and the subset of `tasks` for each required submission.
fn select_array_tasks<'a>(
    next_attempt: &Attempt,
    dialect: Dialect,
    tasks: &[&'a Job],
) -> Result<Vec<TaskSelection<'a>>> {
    let mut indexed_tasks: Vec<(u64, &Job)> =
        tasks.iter().filter_map(|&job| Some((job.get_array_index()?, job))).collect();
    if indexed_tasks.is_empty() {
        return Ok(vec![(Vec::new(), tasks.to_vec())]);
    }
    indexed_tasks.sort_by_key(|&(index, _)| index);
    let script = next_attempt.parse_script(dialect);
    let concurrency_limit = script
        .request
        .array
        .and_then(|array| array.max_concurrent_tasks)
        .map_or(String::new(), |concurrency_limit| format!("%{concurrency_limit}"));
    let ranges =
        indexed_tasks.chunk_by(|a, b| a.0 + 1 == b.0).map(|range| (range[0].0, range[range.len() - 1].0, range));
    let collect_jobs = |range: &[(u64, &'a Job)]| range.iter().map(|&(_, job)| job).collect::<Vec<_>>();
    if dialect == Dialect::Pbs {
        ensure!(
            ranges.clone().count() <= MAX_ARRAY_RANGE_COUNT,
            "the killed tasks are too scattered to resubmit as PBS ranges"
        );
        // PBS rejects a single-index range, but accepts a step that skips past the last index.
        let format_range = |first, last| {
            if first == last {
                format!("{first}-{}:2", first + 1)
            } else {
                format!("{first}-{last}{concurrency_limit}")
            }
        };
        return Ok(ranges
            .map(|(first, last, range)| (vec!["-J".to_owned(), format_range(first, last)], collect_jobs(range)))
            .collect());
    }
    let list: Vec<String> = ranges
        .map(|(first, last, _)| if first == last { first.to_string() } else { format!("{first}-{last}") })
        .collect();
    let flag = dialect.syntax().array_option;
    Ok(vec![(vec![flag.to_owned(), list.join(",") + &concurrency_limit], collect_jobs(&indexed_tasks))])
}
