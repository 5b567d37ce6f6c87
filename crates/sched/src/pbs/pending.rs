//! Why a PBS or Torque job waits, from its attributes, and the limit behind it, from its queue and the server.

use jobsize_core::waiting::{LimitScope, WaitCause, WaitLimit, Waiting};
use jobsize_core::{Bytes, Dialect, Job, State};

use super::attributes::{Attributes, Field};
use crate::command::SchedulerCommand;
use crate::probe::pbs::{Block, parse_blocks};

/// Parts of the scheduler's comment, in lower case. The first that occurs decides.
const COMMENT_CAUSES: [(&str, WaitCause); 16] = [
    ("can never run", WaitCause::Unsatisfiable),
    ("too many failed attempts", WaitCause::LaunchFailure),
    ("max_run_subjobs", WaitCause::ArrayLimit),
    ("running subjobs", WaitCause::ArrayLimit),
    ("limit", WaitCause::Limit),
    ("queue not started", WaitCause::QueueStopped),
    ("licens", WaitCause::Licenses),
    ("top job", WaitCause::Priority),
    ("starving", WaitCause::Priority),
    ("strict ordering", WaitCause::Priority),
    ("reservation", WaitCause::Reservation),
    ("dedicated time", WaitCause::NodesUnavailable),
    ("ineligible state", WaitCause::NodesUnavailable),
    ("insufficient amount", WaitCause::Resources),
    ("available", WaitCause::Resources),
    ("in use", WaitCause::Resources),
];

pub fn read_waiting(attributes: &Attributes, get_timestamp: impl Fn(Field) -> Option<i64>) -> Waiting {
    let get_text = |field| attributes.get_text(field).unwrap_or_default();
    let (comment, holds, dependencies) =
        (get_text(Field::Comment), get_text(Field::HoldTypes), get_text(Field::Dependencies));
    // PBS appends `@server` to each ID, and also lists the jobs that depend on this one.
    let conditions =
        dependencies.split(',').filter(|condition| condition.starts_with("after") || condition.starts_with("on:"));
    let strip_servers =
        |condition: &str| condition.split(':').filter_map(|part| part.split('@').next()).collect::<Vec<_>>().join(":");
    let conditions = conditions.map(strip_servers).collect::<Vec<_>>().join(",");
    let lowercase_comment = comment.to_lowercase();
    let commented =
        COMMENT_CAUSES.iter().find(|(part, _)| lowercase_comment.contains(part)).map(|(_, cause)| cause.clone());
    let cause = match &*get_text(Field::State) {
        "H" if commented == Some(WaitCause::LaunchFailure) => WaitCause::LaunchFailure,
        "H" if holds.contains('u') => WaitCause::UserHold,
        "H" if !conditions.is_empty() => WaitCause::Dependency { conditions, has_failed: false },
        "H" => WaitCause::AdministratorHold,
        "W" => WaitCause::BeginTime,
        // A subjob has its array's comment.
        _ if comment.is_empty() || comment.starts_with("Job Array Began") => WaitCause::Unevaluated,
        _ => commented.unwrap_or(WaitCause::Other),
    };
    let start_field = if cause == WaitCause::BeginTime { Field::ExecutionTime } else { Field::EstimatedStart };
    Waiting { cause, code: comment.into(), starts: get_timestamp(start_field), limit: None }
}

/// Sets the limit of each of `jobs` that waits at one. `query_own_jobs` returns the current user's active jobs.
pub fn attach_limits(jobs: &mut [Job], query_own_jobs: impl FnOnce() -> Option<Vec<Job>>) {
    let is_limited = |job: &&mut Job| job.waiting.as_ref().is_some_and(|waiting| waiting.cause == WaitCause::Limit);
    let limited: Vec<&mut Job> = jobs.iter_mut().filter(is_limited).collect();
    if limited.is_empty() {
        return;
    }
    let query_blocks =
        |option| parse_blocks(&SchedulerCommand::new("qstat").arg(option).read_stdout().unwrap_or_default());
    let (queues, server, own_jobs) = (query_blocks("-Qf"), query_blocks("-Bf"), query_own_jobs().unwrap_or_default());
    for job in limited {
        let running = || own_jobs.iter().filter(|own| own.state == State::Running && own.user == job.user);
        let queue = queues.iter().find(|queue| queue.heading.strip_prefix("Queue: ") == Some(&job.queue));
        let in_queue: Vec<&Job> = running().filter(|own| own.queue == job.queue).collect();
        let mut limits =
            queue.map(|queue| list_limits(queue, &format!("queue {}", job.queue), job, &in_queue)).unwrap_or_default();
        limits.extend(
            server.iter().flat_map(|server| list_limits(server, "the server", job, &Vec::from_iter(running()))),
        );
        let limit = limits.into_iter().filter(WaitLimit::is_reached).min_by_key(|limit| !limit.is_unsatisfiable());
        job.waiting.iter_mut().for_each(|waiting| waiting.limit = limit.clone());
    }
}

/// Returns the limits in `block` on running jobs that apply to `job`. `running` are its user's jobs under them.
fn list_limits(block: &Block, owner: &str, job: &Job, running: &[&Job]) -> Vec<WaitLimit> {
    let mut limits = Vec::new();
    for (key, text) in &block.values {
        let (name, resource) = key.split_once('.').unwrap_or((key, "jobs"));
        let find_entry = |entity: &str| {
            block.get_list(key).find_map(|entry| entry.trim_matches(['[', ']']).strip_prefix(entity)?.strip_prefix('='))
        };
        let (per_user, overall) = match name {
            "max_run" | "max_run_res" => {
                (find_entry(&format!("u:{}", job.user)).or(find_entry("u:PBS_GENERIC")), find_entry("o:PBS_ALL"))
            }
            "max_user_run" | "max_user_res" => (Some(&**text), None),
            "max_running" => (None, Some(&**text)),
            _ => continue,
        };
        let parse_amount = |text: &str| match resource {
            "mem" => Bytes::parse(text, Dialect::Pbs).map(|bytes| bytes.0),
            _ => text.trim().parse().ok(),
        };
        let get_amount = |job: &Job| match resource {
            "jobs" => Some(1),
            "ncpus" => job.requested.cpus.map(u64::from),
            "ngpus" => Some(job.requested.gpus.unwrap_or(0).into()),
            "nodect" => job.requested.nodes.map(u64::from),
            "mem" => job.requested.mem_bytes.map(|bytes| bytes.0),
            _ => None,
        };
        let overall_use = match resource {
            "jobs" => block
                .get("state_count")
                .and_then(|counts| counts.split(' ').find_map(|count| count.strip_prefix("Running:"))),
            _ => block.get(&format!("resources_assigned.{resource}")),
        };
        let rows = [
            (LimitScope::User, per_user, running.iter().map(|job| get_amount(job)).sum()),
            (LimitScope::All, overall, overall_use.and_then(parse_amount)),
        ];
        limits.extend(rows.into_iter().filter_map(|(scope, value, used)| {
            Some(WaitLimit {
                owner: owner.to_owned(),
                name: name.into(),
                scope,
                resource: resource.into(),
                is_in_minutes: false,
                is_minimum: false,
                value: parse_amount(value?)?,
                used,
                requested: get_amount(job),
            })
        }));
    }
    limits
}
