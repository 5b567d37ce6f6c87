//! Looks up jobs in the history and the scheduler.

use std::cell::LazyCell;

use anyhow::{Result, bail};
use jobsize_core::job::Caveat;
use jobsize_core::merge::{is_same_run, merge_jobs};
use jobsize_core::text::format_list;
use jobsize_core::usage::Source;
use jobsize_core::{Dialect, Job, State};
use jobsize_sched::{self as sched, Scheduler, Sink, UserFilter, WindowQuery};
use jobsize_store::Query;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Filter, JobVisitor, MAX_INSPECTED_JOB_COUNT};
use crate::Application;
use crate::history;

const SECONDS_PER_DAY: i64 = 86_400;
/// The time range of the scheduler query when `--since` is absent.
const DEFAULT_LOOKBACK_SECONDS: i64 = 30 * SECONDS_PER_DAY;
/// No scheduler reuses a job ID within this period.
const MIN_ID_REUSE_SECONDS: i64 = 60 * SECONDS_PER_DAY;

/// Syncs the history with the scheduler, and passes each job that matches `filter` to `visitor`.
pub fn visit_history_jobs(app: &Application, filter: &Filter, visitor: JobVisitor) -> Result<()> {
    let since =
        filter.since.unwrap_or_else(|| filter.until.unwrap_or_else(|| app.get_unix_time()) - DEFAULT_LOOKBACK_SECONDS);
    let window = WindowQuery { users: filter.to_users(), since, until: filter.until, name: None };
    let (unsaved_jobs, failure) =
        match app.get_scheduler().map(|scheduler| history::sync_history(app, scheduler, &window)) {
            Some(Ok(sync_result)) => {
                if let Err(error) = &sync_result.save_result {
                    history::warn_unsaved(app, error);
                }
                (sync_result.unsaved_jobs, None)
            }
            Some(Err(error)) => (Vec::new(), Some(error)),
            None => (Vec::new(), None),
        };
    let snapshot = history::open_history(app)?.with_jobs(unsaved_jobs);
    let has_jobs = |user| !snapshot.find_newest_jobs(&Query { user, ..Query::default() }, 1).is_empty();
    match failure {
        Some(error) if !has_jobs(None) => return Err(error),
        Some(error) => app.warn_scheduler_failure("continuing with the history alone", &error),
        None => {}
    }
    // Imported records may contain other users' jobs. Filter by user only if some job has the current user name.
    let current_user = app.get_user_name();
    let current_user =
        current_user.filter(|&current_user| window.users == UserFilter::Current && has_jobs(Some(current_user)));
    let predicate = |job: &Job| {
        filter.lists_job(job) && current_user.is_none_or(|current_user| job.user == current_user || job.user.is_empty())
    };
    let user = if let [user] = &filter.user[..] { Some(&**user) } else { None };
    // The user index avoids decoding other users' jobs, but would exclude jobs with an empty user.
    let user = user.or(current_user.filter(|_| !has_jobs(Some(""))));
    let has_name = |name: &str| filter.accepts_name(name);
    let name = filter.name.is_some().then_some(&has_name as _);
    Ok(snapshot.for_each(
        &Query { user, name_filter: name, since: filter.since, predicate: Some(&predicate), ..Query::default() },
        visitor,
    )?)
}

/// Loads the jobs with `ids`. Warns about missing IDs, and fails if none is found.
pub fn load_jobs_by_id(app: &Application, ids: &[String]) -> Result<Vec<Job>> {
    let LookupResult { mut jobs, mut missing_ids, query_result: scheduler } = look_up_jobs(app, ids, true)?;
    let is_slurm = || app.get_scheduler().is_some_and(|scheduler| scheduler.dialect() == Dialect::Slurm);
    if !missing_ids.is_empty() && matches!(scheduler, Some(Ok(()))) && is_slurm() {
        let mut queued_jobs = sched::queue::query_slurm_active_jobs().unwrap_or_default();
        queued_jobs.retain(|job| missing_ids.iter().any(|id| job.matches_id(id)));
        missing_ids.retain(|id| !queued_jobs.iter().any(|job| job.matches_id(id)));
        jobs.extend(queued_jobs);
    }
    let (names, hint) = (format_list(&missing_ids, 5), "name a file of its records instead");
    match scheduler {
        Some(Err(error)) if !missing_ids.is_empty() => {
            return Err(error.context(format!("could not look up job {names}")));
        }
        Some(Err(error)) => app.warn_scheduler_failure("continuing with the history alone", &error),
        _ if missing_ids.is_empty() => {}
        _ if !jobs.is_empty() => app.warn_missing_jobs(&format!("found no job {names}")),
        Some(Ok(())) => {
            bail!("found no file or job {names}: the scheduler may have forgotten it; check the id, or {hint}")
        }
        None => bail!(
            "found no file or job {names}: it is not in the history, and this machine has no sacct or qstat; {hint}"
        ),
    }
    Ok(jobs)
}

/// Returns the jobs with `ids`. The IDs are inferred, so missing ones are ignored.
pub fn find_jobs_by_id(app: &Application, ids: &[String]) -> Result<Vec<Job>> {
    Ok(look_up_jobs(app, ids, false)?.jobs)
}

/// Returns the current state of the jobs with `ids`. A job that was just submitted may be missing.
pub fn fetch_current_jobs(app: &Application, ids: &[String]) -> Result<Vec<Job>> {
    let LookupResult { jobs, query_result, .. } = look_up_jobs(app, ids, true)?;
    query_result.transpose()?;
    Ok(jobs)
}

#[derive(Default)]
struct LookupResult<'a> {
    jobs: Vec<Job>,
    missing_ids: Vec<&'a str>,
    /// `None` if the scheduler was not queried.
    query_result: Option<Result<()>>,
}

fn look_up_jobs<'a>(app: &Application, ids: &'a [String], include_series: bool) -> Result<LookupResult<'a>> {
    if ids.is_empty() {
        return Ok(LookupResult::default());
    }
    let id_index = IdIndex::new(ids);
    let all_ids: Vec<&str> = ids.iter().map(String::as_str).collect();
    let predicate = |job: &Job| id_index.find_matching_ids(job).next().is_some();
    let query = Query {
        ids: &all_ids,
        include_series: include_series && ids.len() <= MAX_INSPECTED_JOB_COUNT,
        predicate: Some(&predicate),
        ..Query::default()
    };
    let mut jobs = history::open_history(app)?.find_newest_jobs(&query, usize::MAX);

    // Clusters that share a home directory share the history, and reuse each other's IDs.
    let local_cluster = LazyCell::new(|| crate::sites::get_local_cluster(app));
    let is_from_local_cluster = |job: &Job| {
        job.cluster.is_empty() || local_cluster.as_ref().is_none_or(|name| name.eq_ignore_ascii_case(&job.cluster))
    };
    // The history may contain only part of an array, so only an exact ID match avoids a scheduler query.
    let is_final = |job: &Job| {
        // A record fetched at the job's end can lack its allocation or its last step.
        let is_complete = job.requested.mem_bytes.is_some()
            && job.used.memory.is_some_and(|memory| memory.peak.get_reliable_value().is_some());
        is_complete
            && is_from_local_cluster(job)
            && job.state > State::Requeued
            && !job.has_caveat(Caveat::StatusAssumed)
            && job.submitted > Some(app.get_unix_time() - MIN_ID_REUSE_SECONDS)
    };
    let finalized_ids: FxHashSet<&str> =
        jobs.iter().filter(|job| is_final(job)).filter_map(|job| job.id.split('.').next()).collect();
    let needs_query = |id: &&String| id.starts_with(|c: char| c.is_ascii_digit()) && !finalized_ids.contains(&***id);
    let query_ids: Vec<String> = ids.iter().filter(needs_query).cloned().collect();
    let scheduler = (!query_ids.is_empty()).then(|| app.get_scheduler()).flatten().map(|scheduler| {
        let mut fetched_jobs = fetch_jobs(app, scheduler, query_ids)?;
        fetched_jobs.retain(predicate);
        history::save_jobs(app, &fetched_jobs);
        jobs.extend(fetched_jobs);
        Ok(())
    });
    let local_numbers: FxHashSet<String> =
        jobs.iter().filter(|job| is_from_local_cluster(job)).map(|job| job.get_number().to_owned()).collect();
    jobs.retain(|job| is_from_local_cluster(job) || !local_numbers.contains(job.get_number()));
    let jobs = remove_superseded_jobs(merge_jobs(jobs));
    let found_ids: FxHashSet<&str> = jobs.iter().flat_map(|job| id_index.find_matching_ids(job)).collect();
    let missing_ids = all_ids.iter().copied().filter(|id| !found_ids.contains(id)).collect();
    Ok(LookupResult { jobs, missing_ids, query_result: scheduler })
}

/// IDs indexed by job number, since there may be thousands of both IDs and jobs.
struct IdIndex<'a>(FxHashMap<&'a str, Vec<&'a str>>);

impl<'a> IdIndex<'a> {
    fn new(ids: &'a [String]) -> Self {
        let mut ids_by_number = FxHashMap::<_, Vec<_>>::default();
        ids.iter()
            .for_each(|id| ids_by_number.entry(jobsize_core::job_id::get_submission_id(id)).or_default().push(&**id));
        Self(ids_by_number)
    }

    fn find_matching_ids(&self, job: &Job) -> impl Iterator<Item = &'a str> {
        [job.get_number(), &job.raw_id]
            .into_iter()
            .filter_map(|number| self.0.get(number))
            .flatten()
            .copied()
            .filter(|id| job.matches_id(id))
    }
}

/// Queries the scheduler alone, so that the command lines are not redacted.
pub fn fetch_jobs(app: &Application, scheduler: &dyn Scheduler, ids: Vec<String>) -> Result<Vec<Job>> {
    let mut jobs = Vec::new();
    let collect_jobs = |jobs: &mut Vec<Job>, run_query: &dyn Fn(&mut Sink) -> sched::Result<()>| {
        let mut receive_job = |job| {
            jobs.push(job);
            Ok(())
        };
        super::query_scheduler(app, &mut receive_job, run_query)
    };
    let query = sched::Query::Ids(ids);
    collect_jobs(&mut jobs, &|sink| scheduler.query_jobs(&query, sink))?;
    // Slurm accounting has no data for a step until it ends.
    let is_unmeasured = |job: &&Job| {
        job.state == State::Running && job.used.memory.is_none_or(|memory| memory.peak.get_reliable_value().is_none())
    };
    let running_ids: Vec<String> = jobs.iter().filter(is_unmeasured).map(|job| job.id.to_string()).collect();
    if !running_ids.is_empty()
        && let Err(error) = collect_jobs(&mut jobs, &|sink| scheduler.query_running_jobs(&running_ids, sink))
    {
        app.emit_warning(&format!("could not query the current usage of running jobs: {error}"));
    }
    Ok(merge_jobs(jobs))
}

/// Removes from `jobs` those whose ID was later reused, since an ID refers to its newest job.
fn remove_superseded_jobs(mut jobs: Vec<Job>) -> Vec<Job> {
    let mut newest = FxHashMap::default();
    for job in &jobs {
        let latest = newest.entry(job.get_number().to_owned()).or_insert((None, job.user.clone()));
        if job.submitted > latest.0 {
            *latest = (job.submitted, job.user.clone());
        }
    }
    jobs.retain(|job| {
        let (submitted, user) = &newest[job.get_number()];
        let is_reused_id =
            job.ended.zip(*submitted).is_some_and(|(ended, newest)| ended < newest - MIN_ID_REUSE_SECONDS);
        !is_reused_id && (job.user == *user || job.user.is_empty() || user.is_empty())
    });
    jobs
}

/// Returns the history's recordings of `jobs`, which were read from files. A job number alone is insufficient for a
/// match.
pub fn load_recordings(app: &Application, jobs: &[Job]) -> Result<Vec<Job>> {
    let matchable_jobs: Vec<&Job> =
        jobs.iter().filter(|job| job.series.is_none() && (job.started.is_some() || job.id.contains('.'))).collect();
    if matchable_jobs.is_empty() || !app.get_data_directory().is_ok_and(|directory| directory.exists()) {
        return Ok(Vec::new());
    }
    let ids: Vec<&str> = matchable_jobs.iter().map(|job| &*job.id).collect();
    let is_recorded = |job: &Job| job.used.cpu.is_some_and(|cpu| cpu.source >= Source::Sampled) || job.series.is_some();
    let predicate =
        |stored_job: &Job| is_recorded(stored_job) && matchable_jobs.iter().any(|job| is_same_run(job, stored_job));
    Ok(history::open_history(app)?.find_newest_jobs(
        &Query { ids: &ids, include_series: true, predicate: Some(&predicate), ..Query::default() },
        usize::MAX,
    ))
}
