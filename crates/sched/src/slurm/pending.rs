//! Why Slurm's pending jobs wait, from squeue.

use std::collections::BTreeSet;

use jobsize_core::job_id::get_submission_id;
use jobsize_core::waiting::{WaitCause, Waiting};
use jobsize_core::{Job, Resources, Seconds, State};

use super::limits::{self, LimitedJob};
use super::live::build_query_command;
use super::values::Tres;
use crate::Result;

/// The name comes last, since it is free text.
const SQUEUE_FIELDS: [&str; 14] = [
    "JobArrayID",
    "Reason",
    "StartTime",
    "SubmitTime",
    "Dependency",
    "Partition",
    "QOS",
    "Account",
    "UserName",
    "UserID",
    "TimeLimit",
    "tres-alloc",
    "State",
    "Name",
];

pub fn query_pending_jobs(ids: &[String], delimiter: &str) -> Result<Vec<Job>> {
    let numbers: BTreeSet<&str> =
        ids.iter().map(|id| get_submission_id(id)).filter(|id| id.parse::<u32>().is_ok()).collect();
    let selection = match ids {
        [] => "--me".to_owned(),
        _ if numbers.is_empty() => return Ok(Vec::new()),
        _ => format!("--jobs={}", Vec::from_iter(numbers).join(",")),
    };
    let format = SQUEUE_FIELDS.map(|field| format!("{field}:0{delimiter}")).join(",");
    let command = build_query_command("squeue").args(["--noheader", "--all", "--states=PENDING", &selection]);
    let output = command.arg(format!("--Format={format}")).read_stdout()?;
    let mut pending: Vec<LimitedJob> = output.lines().filter_map(|line| parse_row(line, delimiter)).collect();
    limits::attach_limits(&mut pending);
    Ok(pending.into_iter().map(|pending| Job { waiting: Some(Box::new(pending.waiting)), ..pending.job }).collect())
}

fn parse_row<'a>(line: &'a str, delimiter: &str) -> Option<LimitedJob<'a>> {
    let [
        id,
        reason,
        start,
        submit,
        dependency,
        partition,
        qos,
        account,
        user,
        uid,
        time_limit,
        tres,
        "PENDING",
        name,
        ..,
    ] = line.split(delimiter).collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let totals = Tres::parse(tres).unwrap_or_default();
    let job = Job {
        id: id.into(),
        name: name.into(),
        user: user.into(),
        account: account.into(),
        queue: partition.into(),
        submitted: submit.parse().ok(),
        state: State::Pending,
        requested: Resources {
            nodes: totals.nodes,
            cpus: totals.cpus,
            gpus: totals.get_gpu_count(),
            mem_bytes: totals.memory,
            seconds: Seconds::parse_slurm(time_limit),
        },
        gpu_type: totals.gpu_type,
        ..Job::default()
    };
    let waiting = Waiting {
        cause: classify_reason(reason, dependency),
        code: reason.into(),
        starts: start.parse().ok(),
        limit: None,
    };
    Some(LimitedJob { job, waiting, qos, uid, tres })
}

fn classify_reason(reason: &str, dependency: &str) -> WaitCause {
    let starts_with_any = |prefixes: &[&str]| prefixes.iter().any(|prefix| reason.starts_with(prefix));
    match reason {
        _ if reason.starts_with("Dependency") || reason == "None" && dependency.contains("(unfulfilled)") => {
            // With `?` one condition is enough, so only Slurm's own verdict counts.
            let has_failed =
                reason == "DependencyNeverSatisfied" || dependency.contains("(failed)") && !dependency.contains('?');
            WaitCause::Dependency {
                conditions: dependency.replace("(unfulfilled)", "").replace("(null)", ""),
                has_failed,
            }
        }
        "None" | "" | "SchedDefer" | "Prolog" | "Cleaning" => WaitCause::Unevaluated,
        "Resources" => WaitCause::Resources,
        "Priority" => WaitCause::Priority,
        "JobHeldUser" | "job requeued in held state" => WaitCause::UserHold,
        "JobHeldAdmin" => WaitCause::AdministratorHold,
        "JobHoldMaxRequeue" | "JobLaunchFailure" => WaitCause::LaunchFailure,
        _ if reason.ends_with("requeued held") => WaitCause::LaunchFailure,
        "BeginTime" => WaitCause::BeginTime,
        "JobArrayTaskLimit" => WaitCause::ArrayLimit,
        "PartitionDown" | "PartitionInactive" => WaitCause::QueueStopped,
        "Reservation" => WaitCause::Reservation,
        "Licenses" => WaitCause::Licenses,
        "BadConstraints" | "PartitionConfig" | "MaxMemPerLimit" | "ReservationDeleted" => WaitCause::Unsatisfiable,
        "InvalidAccount" | "InvalidQOS" | "AccountNotAllowed" | "QOSNotAllowed" => WaitCause::NotPermitted,
        _ if reason.contains("not permitted") => WaitCause::NotPermitted,
        _ if starts_with_any(&["ReqNodeNotAvail", "NodeDown", "Nodes required"]) => WaitCause::NodesUnavailable,
        _ if starts_with_any(&["QOS", "Assoc", "Max", "Partition"]) => WaitCause::Limit,
        _ => WaitCause::Other,
    }
}
