//! Queries for the current user's jobs that accounting reports late or not at all.

use jobsize_core::job_id::get_submission_id;
use jobsize_core::{Dialect, Job, State};

use crate::command::SchedulerCommand;
use crate::{Query, Result, Scheduler, Sink, UserFilter, WindowQuery};

/// Name of the retry job that `submit --retry` queues after a job. It is not part of the user's workload.
pub const RETRY_JOB_NAME: &str = "jobsize-retry";

/// Tolerated clock difference between a login node and the scheduler.
const MAX_CLOCK_SKEW_SECONDS: i64 = 600;

/// Returns the ID and name of each pending or running job of the current user.
pub fn list_active_jobs(scheduler: &dyn Scheduler) -> Result<Vec<(String, String)>> {
    if scheduler.dialect() == Dialect::Slurm {
        return query_slurm_queue(&[]);
    }
    let jobs = query_user_jobs(scheduler, None, jiff::Timestamp::now().as_second())?;
    Ok(jobs.into_iter().filter(|job| !job.state.has_ended()).map(|job| (job.id.into(), job.name.into())).collect())
}

/// Returns the current user's jobs in the Slurm queue, with only ID, name and state set. Accounting lags the queue by
/// several seconds.
pub fn query_slurm_active_jobs() -> Result<Vec<Job>> {
    let queue = SchedulerCommand::new("squeue").args(["--me", "--noheader", "--format=%i %T %j"]).read_stdout()?;
    let parse_job = |line: &str| {
        let (id, rest) = line.split_once(' ')?;
        let (state, name) = rest.split_once(' ')?;
        let state = match state {
            "PENDING" => State::Pending,
            "RUNNING" | "CONFIGURING" | "COMPLETING" => State::Running,
            _ => return None,
        };
        Some(Job { id: id.into(), name: name.into(), state, dialect: Dialect::Slurm, ..Job::default() })
    };
    Ok(queue.lines().filter_map(parse_job).collect())
}

/// Returns the ID of the current user's job called `name`, submitted at about `submit_time` or later.
pub fn find_job_id_by_name(scheduler: &dyn Scheduler, name: &str, submit_time: i64) -> Result<Option<String>> {
    if scheduler.dialect() == Dialect::Slurm
        && let Some((id, _)) = query_slurm_queue(&["--states=all"])?.into_iter().find(|(_, job_name)| job_name == name)
    {
        return Ok(Some(id));
    }
    Ok(query_user_jobs(scheduler, Some(name), submit_time)?
        .into_iter()
        .find(|job| job.name == name)
        .map(|job| job.id.into()))
}

fn query_slurm_queue(options: &[&str]) -> Result<Vec<(String, String)>> {
    let queue =
        SchedulerCommand::new("squeue").args(["--me", "--noheader", "--format=%i %j"]).args(options).read_stdout()?;
    Ok(queue.lines().filter_map(|line| line.split_once(' ')).map(|(id, name)| (id.into(), name.into())).collect())
}

fn query_user_jobs(scheduler: &dyn Scheduler, name: Option<&str>, since: i64) -> Result<Vec<Job>> {
    let window = WindowQuery {
        users: UserFilter::Current,
        since: since - MAX_CLOCK_SKEW_SECONDS,
        until: None,
        name: name.map(str::to_owned),
    };
    let mut jobs = Vec::new();
    let mut collect_job = |job| {
        jobs.push(job);
        Ok(())
    };
    scheduler.query_jobs(&Query::WindowQuery(window), &mut Sink::new(None, &mut collect_job))?;
    Ok(jobs)
}

/// Returns the IDs of the current user's jobs called `name` that were submitted from `submit_time` on, oldest first.
pub fn list_submitted_since(scheduler: &dyn Scheduler, name: &str, submit_time: i64) -> Result<Vec<String>> {
    if scheduler.dialect() != Dialect::Slurm {
        let jobs = query_user_jobs(scheduler, Some(name), submit_time)?.into_iter();
        return Ok(jobs
            .filter(|job| job.name == name && job.submitted >= Some(submit_time))
            .map(|job| job.id.into())
            .collect());
    }
    let command = SchedulerCommand::new("squeue").env("SLURM_TIME_FORMAT", "%s");
    let queue = command.args(["--me", "--noheader", "--states=all", "--sort=V", "--format=%F %V %j"]).read_stdout()?;
    let parse_id = |line: &str| match line.splitn(3, ' ').collect::<Vec<_>>()[..] {
        [id, time, job_name] if job_name == name && time.parse().ok() >= Some(submit_time) => Some(id.to_owned()),
        _ => None,
    };
    Ok(queue.lines().filter_map(parse_id).collect())
}

/// A job of the current user that depends on another.
#[derive(Debug, PartialEq)]
pub struct Dependent {
    pub id: String,
    /// Slurm's list of what it still waits for, such as `afterok:7(failed)`. `None` if that cannot be changed.
    pub conditions: Option<String>,
}

/// Returns the jobs that depend on one of `ids`, and that the scheduler still lists.
pub fn find_dependent_jobs(dialect: Dialect, ids: &[&str]) -> Result<Vec<Dependent>> {
    let flags = match dialect {
        Dialect::Slurm => {
            let queue = SchedulerCommand::new("squeue")
                .args(["--me", "--noheader", "--states=all", "--format=%i %T %E %j"])
                .read_stdout()?;
            return Ok(parse_slurm_dependents(&queue, ids));
        }
        Dialect::Pbs => "-xfw",
        Dialect::Torque => "-f1",
    };
    let (record, _) = SchedulerCommand::new("qstat").arg(flags).args(ids.first()).capture_output()?;
    Ok(parse_pbs_dependents(&String::from_utf8_lossy(&record)).map(|id| Dependent { id, conditions: None }).collect())
}

fn parse_slurm_dependents(queue: &str, ids: &[&str]) -> Vec<Dependent> {
    let parse_dependent = |line: &str| {
        let [id, state, conditions, name] = line.splitn(4, ' ').collect::<Vec<_>>()[..] else { return None };
        let is_target = |target: &str| ids.iter().any(|id| get_submission_id(id) == get_submission_id(target));
        let dependent =
            Dependent { id: id.to_owned(), conditions: (state == "PENDING").then(|| conditions.to_owned()) };
        (conditions.split([':', ',', '?']).any(is_target) && name != RETRY_JOB_NAME).then_some(dependent)
    };
    queue.lines().filter_map(parse_dependent).collect()
}

/// Returns Slurm's `conditions` with each of `old_ids` replaced by all of `new_ids`.
pub fn replace_dependency(conditions: &str, old_ids: &[&str], new_ids: &[String]) -> String {
    let replace = |condition: &str| {
        let separator = &condition[condition.trim_end_matches([',', '?']).len()..];
        let condition = condition.split(['(', ',', '?']).next().unwrap_or_default().trim_end_matches("_*");
        match condition.split_once(':') {
            Some((kind, target)) if old_ids.iter().any(|id| get_submission_id(id) == get_submission_id(target)) => {
                format!("{kind}:{}{separator}", new_ids.join(":"))
            }
            _ => format!("{condition}{separator}"),
        }
    };
    conditions.split_inclusive([',', '?']).map(replace).collect()
}

/// Makes the pending Slurm job `id` wait for `conditions` instead.
pub fn update_dependency(id: &str, conditions: &str) -> Result<()> {
    let job_id = id.split("_[").next().unwrap_or(id);
    let fields = [format!("JobId={job_id}"), format!("Dependency={conditions}")];
    SchedulerCommand::new("scontrol").arg("update").args(fields).read_stdout().map(drop)
}

/// Parses the `beforeok:ID@SERVER` entries that PBS adds to a job's `record` for each dependent. A retry job is
/// `beforeany`, so it is excluded.
fn parse_pbs_dependents(record: &str) -> impl Iterator<Item = String> {
    let conditions =
        record.lines().filter_map(|line| line.trim().strip_prefix("depend = ")).flat_map(|list| list.split(','));
    let targets =
        conditions.filter_map(|condition| condition.strip_prefix("beforeok")).flat_map(|ids| ids.split(':').skip(1));
    targets.filter_map(|target| target.split('@').next()).map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dependents_exclude_unrelated_and_retry_jobs() {
        let queue = "8 CANCELLED afterok:7(failed) next step\n9 PENDING afterok:70(unfulfilled) b\n\
                     10 PENDING afterany:7_*(unfulfilled) jobsize-retry\n\
                     11 PENDING afterok:3_*(unfulfilled),afterok:7_*(failed),singleton(unfulfilled) c\n12 RUNNING (null) d\n";
        let [cancelled, pending] = &parse_slurm_dependents(queue, &["7"])[..] else {
            panic!("expected two dependents")
        };
        assert_eq!((&*cancelled.id, &cancelled.conditions, &*pending.id), ("8", &None, "11"));
        let conditions = replace_dependency(pending.conditions.as_ref().unwrap(), &["7"], &["20".into(), "21".into()]);
        assert_eq!(conditions, "afterok:3,afterok:20:21,singleton");
        let record = "Job Id: 7.head\n    depend = afterok:5.head@head,beforeok:8.head@head:9.head@head\n";
        assert_eq!(parse_pbs_dependents(record).collect::<Vec<_>>(), ["8.head", "9.head"]);
    }
}
