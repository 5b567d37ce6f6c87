//! Explains why a job is pending, and what would help.
//!
//! # Findings: Why it waits
//!
//! - `waits-for-resources`, `waits-for-priority`, `waits-for-dependency`: It waits for running jobs, for jobs ahead of
//!   it, or for those that it names.
//! - `waits-at-limit`: A limit of a QOS, account, queue, server or array. It gives the limit's value, its use, and what
//!   the job adds.
//! - `held`, `waits-for-begin-time`: It waits for a release, or for its start time.
//! - `waits-for-nodes`, `waits-for-queue`, `waits-for-reservation`, `waits-for-licenses`: Nodes are down, the queue is
//!   stopped, or it needs a reservation or licenses.
//! - `waiting`: The scheduler has given no reason yet, or one that jobsize only quotes.
//! - `never-starts`: It exceeds a limit by itself, fits no node, may not use its queue, or its dependency failed.

use jobsize_core::text::{format_count, format_list};
use jobsize_core::waiting::{LimitScope, WaitCause, WaitLimit, Waiting};
use jobsize_core::{Bytes, Dialect, Finding, Job, Request, Seconds, Severity, Site, State};
use serde::Serialize;

use super::DiagnosisContext;
use crate::summary::infer_request;

/// The `waiting` of a job in JSON. Each value is `null` if the scheduler was not asked, or gave none.
#[derive(Debug, Default, Serialize)]
pub struct WaitExplanation<'a> {
    reason: Option<String>,
    starts: Option<i64>,
    code: Option<&'a str>,
    never_starts: bool,
    limit: Option<&'a WaitLimit>,
    help: Option<String>,
    #[serde(skip)]
    rule: &'static str,
}

pub(super) fn check_waiting(context: &DiagnosisContext) -> Option<Finding> {
    let WaitExplanation { reason, never_starts, help, rule, .. } = explain_wait(context.job, context.site)?;
    Some(Finding { help, ..Finding::new(if never_starts { Severity::Error } else { Severity::Note }, rule, reason?) })
}

/// Returns `None` unless `job` is pending.
pub fn explain_wait<'a>(job: &'a Job, site: &Site) -> Option<WaitExplanation<'a>> {
    if job.state != State::Pending {
        return None;
    }
    let Some(waiting) = job.waiting.as_deref() else { return Some(WaitExplanation::default()) };
    let never_starts = match &waiting.cause {
        WaitCause::Dependency { has_failed, .. } => *has_failed,
        WaitCause::Unsatisfiable | WaitCause::NotPermitted => true,
        _ => waiting.limit.as_ref().is_some_and(WaitLimit::is_unsatisfiable),
    };
    let (rule, description, help) = describe_cause(job, waiting, site);
    let prefix = if never_starts { "The job can never start as it is:" } else { "The job waits:" };
    // A page shows this text, and a site's own comment may name a file.
    let words = waiting.code.split(' ').map(|word| if word.contains('/') { "…" } else { word });
    let quote = match &*waiting.code {
        "" | "None" => String::new(),
        _ => format!(
            " {} says: {}.",
            job.dialect.syntax().display_name,
            words.collect::<Vec<_>>().join(" ").trim_end_matches('.')
        ),
    };
    Some(WaitExplanation {
        reason: Some(format!("{prefix} {description}.{quote}")),
        starts: waiting.starts.filter(|_| !never_starts),
        code: Some(&*waiting.code).filter(|code| !code.is_empty()),
        never_starts,
        limit: waiting.limit.as_ref(),
        help,
        rule: if never_starts { "never-starts" } else { rule },
    })
}

/// Returns the rule, a clause that states the cause, and the change that would help.
fn describe_cause(job: &Job, waiting: &Waiting, site: &Site) -> (&'static str, String, Option<String>) {
    let (id, is_slurm) = (get_control_id(job), job.dialect == Dialect::Slurm);
    let select = |slurm: String, pbs: String| Some(if is_slurm { slurm } else { pbs });
    let release = select(format!("`scontrol release {id}`"), format!("`qrls '{id}'`")).unwrap_or_default();
    let shrink_help = Some(
        "A smaller or shorter request fits sooner. `jobsize advise SCRIPT --soonest` sizes it and compares the queues."
            .to_owned(),
    );
    let describe = |rule, text: &str, help: Option<&str>| (rule, text.to_owned(), help.map(str::to_owned));
    match &waiting.cause {
        WaitCause::Unevaluated => {
            describe("waiting", "the scheduler has not yet given a reason", Some("Look again in a minute."))
        }
        WaitCause::Resources => (
            "waits-for-resources",
            format!("other jobs are using the resources that it needs{}", format_request(job)),
            shrink_help,
        ),
        WaitCause::Priority => {
            ("waits-for-priority", "jobs with a higher priority are ahead of it".into(), shrink_help)
        }
        WaitCause::Dependency { conditions, has_failed } => {
            let (verb, help) = match has_failed {
                true => ("can no longer be met", "Cancel it and submit it again, or remove the dependency with"),
                false => ("is not yet met", "It starts by itself after that. To run it regardless, use"),
            };
            let removal = select(
                format!("{help} `scontrol update job={id} dependency=`."),
                "It starts by itself after that.".into(),
            );
            ("waits-for-dependency", format!("its dependency {verb}{}", describe_conditions(conditions)), removal)
        }
        WaitCause::UserHold => {
            ("held", "it is held at your request".into(), Some(format!("Release it with {release}.")))
        }
        WaitCause::AdministratorHold => {
            describe("held", "it is held by an administrator or the system", Some("Ask your site's support why."))
        }
        WaitCause::LaunchFailure => (
            "held",
            "it is held because the scheduler could not launch it".into(),
            Some(format!("Check that its directory and log paths exist, then use {release} or submit it again.")),
        ),
        WaitCause::BeginTime => (
            "waits-for-begin-time",
            "its earliest start time has not come".into(),
            select(
                format!("To start it now, use `scontrol update job={id} starttime=now`."),
                "`qalter -a` changes that time.".into(),
            ),
        ),
        WaitCause::ArrayLimit => (
            "waits-at-limit",
            "its array already runs as many tasks at once as its own `%` limit allows".into(),
            select(
                format!("To raise that, use `scontrol update job={id} arraytaskthrottle=N`."),
                "To raise that, use `qalter -W max_run_subjobs=N` on the array.".into(),
            ),
        ),
        WaitCause::Limit => match &waiting.limit {
            Some(limit) => ("waits-at-limit", describe_limit(limit), Some(suggest_limit_change(job, limit, site))),
            None => describe(
                "waits-at-limit",
                "it is at a limit of its QOS, account or queue, whose value jobsize could not read",
                Some("A limit on running jobs clears as they end. One on a single job needs a smaller request."),
            ),
        },
        WaitCause::NodesUnavailable => describe(
            "waits-for-nodes",
            "nodes that it needs are down, drained or reserved, as before maintenance",
            Some("A shorter time limit may fit before the maintenance. `jobsize nodes` shows the nodes' states."),
        ),
        WaitCause::QueueStopped => (
            "waits-for-queue",
            format!("its queue, {}, is not starting jobs", job.queue),
            Some("Wait, or use another queue.".into()),
        ),
        WaitCause::Reservation => describe("waits-for-reservation", "a reservation keeps it from starting yet", None),
        WaitCause::Licenses => describe("waits-for-licenses", "the licenses that it asks for are in use", None),
        WaitCause::Unsatisfiable => {
            let placement = site.compute_placement(&infer_request(job, job.tasks.unwrap_or(1), site));
            let placement_error =
                placement.parts.iter().find(|part| part.is_impossible).map(|part| part.format_failure_reason());
            let detail = placement.violations.first().map(ToString::to_string).or(placement_error);
            let detail = detail.map_or(String::new(), |detail| format!(" ({detail})"));
            let help = "Cancel it, and submit a request that fits. `jobsize check SCRIPT` says what does not.";
            describe("never-starts", &format!("no node in its queue matches its request{detail}"), Some(help))
        }
        WaitCause::NotPermitted => describe(
            "never-starts",
            "its account or QOS is invalid, or not allowed in its partition",
            Some("Submit it again with another `--account`, `--qos` or `--partition`."),
        ),
        WaitCause::Other => describe("waiting", "the scheduler has a reason that jobsize does not know", None),
    }
}

/// Returns the ID that the scheduler's commands take: not a range of array tasks.
fn get_control_id(job: &Job) -> &str {
    job.id.split("_[").next().unwrap_or(&job.id)
}

fn format_request(job: &Job) -> String {
    let totals = job.requested;
    let count = |count: Option<u32>, minimum, noun| {
        count.filter(|&count| count >= minimum).map(|count| format_count(count, noun))
    };
    let amounts = [
        count(totals.nodes, 2, "node"),
        count(totals.cpus, 1, "CPU"),
        count(totals.gpus, 1, "GPU"),
        totals.mem_bytes.map(|bytes| bytes.to_string()),
    ];
    let list = format_list(amounts.into_iter().flatten(), usize::MAX);
    if list.is_empty() { list } else { format!(" ({list})") }
}

/// Describes `conditions` such as `afterok:7:8,singleton` as a clause after a comma.
fn describe_conditions(conditions: &str) -> String {
    let describe = |condition: &str| {
        let (kind, targets) = condition.split_once(':').unwrap_or((condition, ""));
        let event = match kind {
            "singleton" => return "your other jobs of the same name to end".to_owned(),
            "after" | "afterstart" => "start",
            "afterok" | "aftercorr" | "afterokarray" => "succeed",
            "afternotok" => "fail",
            "afterany" | "afterburstbuffer" | "afteranyarray" => "end",
            _ => return condition.to_owned(),
        };
        let outcome = if targets.contains("(failed)") { " (it did not)" } else { "" };
        let ids = targets.split(':').map(|id| id.trim_end_matches("(failed)").trim_end_matches("_*"));
        format!("job {} to {event}{outcome}", format_list(ids, 5))
    };
    let clauses: Vec<String> =
        conditions.split([',', '?']).filter(|condition| !condition.is_empty()).map(describe).collect();
    match (clauses.is_empty(), conditions.contains('?')) {
        (true, _) => String::new(),
        (_, is_any) => format!(", as it needs {}{}", if is_any { "one of: " } else { "" }, format_list(clauses, 5)),
    }
}

fn format_limit_amount(limit: &WaitLimit, amount: u64) -> String {
    let noun = match &*limit.resource {
        "seconds" => return Seconds(amount).format_duration(),
        "mem" if limit.is_in_minutes => return format!("{:.0} GiB-minutes", Bytes(amount).as_gib()),
        "mem" => return format!("{} of memory", Bytes(amount)),
        "jobs" => "running job".to_owned(),
        "cpu" | "ncpus" => "CPU".into(),
        "node" | "nodect" => "node".into(),
        "gres/gpu" | "ngpus" => "GPU".into(),
        resource => {
            resource.strip_prefix("gres/gpu:").map_or(format!("{resource} unit"), |model| format!("{model} GPU"))
        }
    };
    format_count(amount, &if limit.is_in_minutes { format!("{noun}-minute") } else { noun })
}

fn describe_limit(limit: &WaitLimit) -> String {
    let (scope, user) = match limit.scope {
        LimitScope::Job => ("for one job", ""),
        LimitScope::Node => ("on one node", ""),
        LimitScope::User => ("for each user", "you have"),
        LimitScope::Account => ("for each account", "your account has"),
        LimitScope::All => ("in all", "its jobs have"),
    };
    let rule = if limit.is_minimum { "requires at least" } else { "allows at most" };
    let mut text = format!(
        "{} {rule} {} {scope} (the limit {})",
        limit.owner,
        format_limit_amount(limit, limit.value),
        limit.name
    );
    if let Some(used) = limit.used.filter(|_| !user.is_empty() && !limit.is_unsatisfiable()) {
        text += &format!(", and {user} {}", format_limit_amount(limit, used));
    }
    if let Some(requested) = limit.requested.filter(|_| limit.resource != "jobs") {
        text += &format!("; this job asks for {}", format_limit_amount(limit, requested));
    }
    text
}

fn suggest_limit_change(job: &Job, limit: &WaitLimit, site: &Site) -> String {
    if !limit.is_unsatisfiable() {
        let is_budget = limit.name.ends_with("TRESMins") || limit.name == "GrpWall";
        let remaining = limit
            .used
            .map(|used| limit.value.saturating_sub(used))
            .filter(|&left| left > 0 && limit.resource != "jobs");
        let alternative = remaining.map_or(String::new(), |left| {
            format!(" A request of up to {} fits now.", format_limit_amount(limit, left))
        });
        let outlook = match is_budget {
            true => "The allocation is used up. Ask your site for more, or use another account.",
            false => "It can start when enough of those jobs have ended.",
        };
        return format!("{outlook}{alternative}");
    }
    let request = infer_request(job, job.tasks.unwrap_or(1), site);
    let is_possible = |name: &&jobsize_core::Text| {
        **name != job.queue
            && site.compute_placement(&Request { queue: Some((*name).clone()), ..request.clone() }).is_possible()
    };
    let is_queue_limit = limit.owner.ends_with(&format!(" {}", job.queue)) && !limit.owner.starts_with("QOS");
    let queues = format_list(site.queues.iter().map(|queue| &queue.name).filter(is_possible), 4);
    let elsewhere = match is_queue_limit {
        true if !queues.is_empty() => format!("a queue that allows it: {queues}"),
        _ => "a queue, QOS or account that allows it".into(),
    };
    let value = format_limit_amount(limit, limit.value);
    match (job.dialect, &*limit.resource) {
        (Dialect::Slurm, "seconds") if !limit.is_minimum => format!(
            "If {value} is enough, use `scontrol update job={} timelimit={}`. Otherwise submit it to {elsewhere}.",
            get_control_id(job),
            limit.value / 60
        ),
        _ => format!(
            "Submit it again with {} {value}, or to {elsewhere}.",
            if limit.is_minimum { "at least" } else { "at most" }
        ),
    }
}
