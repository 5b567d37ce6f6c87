//! Finds the limit that holds a pending Slurm job, with its value and use, from `scontrol show`.

use std::cell::LazyCell;
use std::collections::BTreeSet;

use jobsize_core::waiting::{LimitScope, WaitCause, WaitLimit, Waiting};
use jobsize_core::{Bytes, Job, Seconds};

use super::live::build_query_command;
use super::values::{parse_allocated_size, parse_pairs};
use crate::probe::slurm::Fields;

/// A pending job, with the fields of squeue that select its limits.
pub struct LimitedJob<'a> {
    pub job: Job,
    pub waiting: Waiting,
    pub qos: &'a str,
    pub uid: &'a str,
    pub tres: &'a str,
}

/// Sets the limit of each of `jobs` that waits at one. A site may deny the queries, and the limits then stay unknown.
pub fn attach_limits(jobs: &mut [LimitedJob]) {
    let run_scontrol = |words: &[&str]| {
        build_query_command("scontrol")
            .args(["--all", "--oneliner", "show"])
            .args(words)
            .read_stdout()
            .unwrap_or_default()
    };
    let partitions = LazyCell::new(|| run_scontrol(&["partitions"]));
    let find_partition = |job: &Job| {
        Fields::parse_records(&partitions, "PartitionName=")
            .find(|fields| fields.get("PartitionName") == Some(&job.queue))
    };
    let mut limited = Vec::new();
    for pending in jobs {
        if pending.waiting.code.starts_with("Partition") && pending.waiting.cause != WaitCause::QueueStopped {
            let limit = find_partition(&pending.job).and_then(|fields| find_partition_limit(&fields, &pending.job));
            if limit.is_some() {
                (pending.waiting.cause, pending.waiting.limit) = (WaitCause::Limit, limit);
            }
        } else if pending.waiting.cause == WaitCause::Limit {
            let partition_qos = find_partition(&pending.job).and_then(|fields| fields.get("QoS"));
            limited.push((pending, partition_qos));
        }
    }
    if limited.is_empty() {
        return;
    }
    let format_filter = |key: &str, names: BTreeSet<&str>| format!("{key}={}", Vec::from_iter(names).join(","));
    let filters = [
        format_filter("users", limited.iter().map(|(pending, _)| &*pending.job.user).collect()),
        format_filter("accounts", limited.iter().map(|(pending, _)| &*pending.job.account).collect()),
        format_filter(
            "qos",
            limited.iter().flat_map(|(pending, qos)| qos.iter().copied().chain([pending.qos])).collect(),
        ),
    ];
    let records = run_scontrol(&["assoc_mgr", "flags=assoc,qos", &filters[0], &filters[1], &filters[2]]);
    for (pending, partition_qos) in limited {
        pending.waiting.limit = select_limit(list_limits(&records, pending, partition_qos), &pending.waiting.code);
    }
}

fn find_partition_limit(fields: &Fields, job: &Job) -> Option<WaitLimit> {
    let (nodes, cpus) = (job.requested.nodes.map(u64::from), job.requested.cpus.map(u64::from));
    let max_time = fields.get("MaxTime").and_then(Seconds::parse_slurm);
    let rows = [
        ("MaxTime", "seconds", max_time.map(|time| time.0), job.requested.seconds.map(|time| time.0)),
        ("MaxNodes", "node", fields.get_number("MaxNodes"), nodes),
        ("MinNodes", "node", fields.get_number("MinNodes"), nodes),
        ("TotalNodes", "node", fields.get_number("TotalNodes").filter(|&count| count > 0), nodes),
        ("TotalCPUs", "cpu", fields.get_number("TotalCPUs").filter(|&count| count > 0), cpus),
    ];
    let mut limits = rows.into_iter().filter_map(|(name, resource, value, requested)| {
        Some(WaitLimit {
            owner: format!("partition {}", job.queue),
            name: name.into(),
            scope: LimitScope::Job,
            resource: resource.into(),
            is_in_minutes: false,
            is_minimum: name.starts_with("Min"),
            value: value?,
            used: None,
            requested,
        })
    });
    limits.find(WaitLimit::is_unsatisfiable)
}

/// Returns the limits of `pending` in the `records` of `scontrol show assoc_mgr`, in Slurm's order of precedence.
fn list_limits(records: &str, pending: &LimitedJob, partition_qos: Option<&str>) -> Vec<WaitLimit> {
    let mut limits = Vec::new();
    for qos in partition_qos.into_iter().chain([pending.qos]) {
        let Some(line) = records.lines().find(|line| line.starts_with(&format!("QOS={qos}("))) else { continue };
        let (common, rest) = line.split_once("Account Limits=").unwrap_or((line, ""));
        let (accounts, users) = rest.split_once("User Limits=").unwrap_or((rest, ""));
        let is_user = |name: &str| name == pending.uid || name.ends_with(&format!("({})", pending.uid));
        let sections =
            [Some(common), find_block(accounts, |name| name == pending.job.account), find_block(users, is_user)];
        for section in sections.into_iter().flatten() {
            limits.extend(parse_limits(section, &format!("QOS {qos}"), LimitScope::All, pending));
        }
    }
    let associations =
        records.lines().filter(|line| line.starts_with("ClusterName=")).map(|line| (line, Fields::parse(line, ' ')));
    let mut associations: Vec<_> = associations
        .filter(|(_, fields)| fields.get("Account") == Some(&pending.job.account))
        .filter(|(_, fields)| {
            fields.get("UserName").is_none_or(|name| name.split('(').next() == Some(&pending.job.user))
        })
        .filter(|(_, fields)| fields.get("Partition").is_none_or(|name| name == pending.job.queue))
        .collect();
    associations.sort_by_key(|(_, fields)| (fields.get("UserName").is_none(), fields.get("Partition").is_none()));
    for (line, fields) in associations {
        let scope = if fields.get("UserName").is_some() { LimitScope::User } else { LimitScope::All };
        limits.extend(parse_limits(line, &format!("account {}", pending.job.account), scope, pending));
    }
    limits
}

/// Returns what is between the braces of the `NAME={...}` in `text` whose name passes `is_name`.
fn find_block(text: &str, is_name: impl Fn(&str) -> bool) -> Option<&str> {
    text.split('}')
        .filter_map(|block| block.split_once("={"))
        .find(|(name, _)| is_name(name.trim()))
        .map(|(_, block)| block)
}

/// Parses fields such as `MaxJobsPU=4(1)` and `GrpTRES=cpu=N(2),mem=10240(1024)`. `N` means no limit.
fn parse_limits(section: &str, owner: &str, group_scope: LimitScope, pending: &LimitedJob) -> Vec<WaitLimit> {
    let mut limits = Vec::new();
    let minutes = pending.job.requested.seconds.map(|time| time.0.div_ceil(60));
    for (name, list) in section.split(' ').filter_map(|field| field.split_once('=')) {
        let is_enforced_at_start = !["Submit", "Accrue", "Prio"].iter().any(|word| name.contains(word));
        if !is_enforced_at_start || !["Max", "Min", "Grp"].iter().any(|prefix| name.starts_with(prefix)) {
            continue;
        }
        let scope = match &name[name.floor_char_boundary(name.len() - 2)..] {
            "PJ" => LimitScope::Job,
            "PN" => LimitScope::Node,
            "PU" => LimitScope::User,
            "PA" => LimitScope::Account,
            _ => group_scope,
        };
        let is_in_minutes = name.contains("Mins");
        for entry in list.split(',') {
            let (resource, amounts) =
                entry.split_once('=').unwrap_or((if name.contains("Wall") { "seconds" } else { "jobs" }, entry));
            let (value, used) = amounts.split_once('(').unwrap_or((amounts, ""));
            let (unit, requested) = match resource {
                "seconds" => (60.0, pending.job.requested.seconds.map(|time| time.0)),
                "jobs" => (1.0, Some(1)),
                "mem" => (Bytes::MIB.0 as f64, parse_requested(pending.tres, resource)),
                _ => (1.0, parse_requested(pending.tres, resource)),
            };
            let requested = match (is_in_minutes, scope) {
                (true, _) => requested.zip(minutes).map(|(amount, minutes)| amount.saturating_mul(minutes)),
                (_, LimitScope::Node) => {
                    requested.map(|amount| amount.div_ceil(pending.job.requested.nodes.unwrap_or(1).max(1).into()))
                }
                _ => requested,
            };
            let parse_amount = |text: &str| Some((text.trim_end_matches(')').parse::<f64>().ok()? * unit) as u64);
            limits.extend(parse_amount(value).map(|value| WaitLimit {
                owner: owner.to_owned(),
                name: name.into(),
                scope,
                resource: resource.into(),
                is_in_minutes,
                is_minimum: name.starts_with("Min"),
                value,
                used: parse_amount(used),
                requested,
            }));
        }
    }
    limits
}

fn parse_requested(tres: &str, resource: &str) -> Option<u64> {
    match parse_pairs(tres).find(|(key, _)| *key == resource) {
        Some(("mem", size)) => Some(parse_allocated_size(size)?.0),
        Some((_, count)) => count.parse().ok(),
        None => tres.contains('=').then_some(0),
    }
}

/// Returns a limit that the job can never meet, or else the one that `reason` names. Slurm names only the first limit
/// that it finds.
fn select_limit(limits: Vec<WaitLimit>, reason: &str) -> Option<WaitLimit> {
    let is_qos = |limit: &WaitLimit| limit.owner.starts_with("QOS");
    let has_rival = |limit: &WaitLimit| {
        let is_rival = |other: &&WaitLimit| {
            (&other.name, &other.resource) == (&limit.name, &limit.resource) && other.owner != limit.owner
        };
        limits.iter().filter(is_rival).any(|other| is_qos(other) && !other.is_unsatisfiable())
    };
    let (name, resource_prefix) = parse_limit_reason(reason);
    let named = limits.iter().filter(|limit| {
        limit.name == name
            && limit.resource.starts_with(resource_prefix)
            && is_qos(limit) != reason.starts_with("Assoc")
    });
    // A QOS's limit overrides an account's of the same kind, under another name too.
    let is_certain = |limit: &&WaitLimit| limit.is_unsatisfiable() && is_qos(limit) && !has_rival(limit);
    let reached = named.clone().filter(|limit| limit.is_reached());
    (reached.clone().find(|limit| limit.is_unsatisfiable()))
        .or_else(|| limits.iter().find(is_certain))
        .or_else(|| reached.chain(named).next())
        .cloned()
}

/// Returns the name of the limit behind `reason`, and the start of its resource's name: `MaxTRESPU` and `cpu` for
/// `QOSMaxCpuPerUserLimit`.
fn parse_limit_reason(reason: &str) -> (String, &'static str) {
    let reason = reason.to_ascii_lowercase();
    let find =
        |table: &[(&str, &'static str)]| table.iter().find(|(word, _)| reason.contains(word)).map(|(_, name)| *name);
    let prefix = find(&[("grp", "Grp"), ("qosmin", "Min")]).unwrap_or("Max");
    let kinds = [("jobs", "Jobs"), ("wall", "Wall"), ("runmin", "TRESRunMins"), ("minutes", "TRESMins")];
    let suffixes = [("peruser", "PU"), ("peraccount", "PA"), ("perjob", "PJ"), ("pernode", "PN"), ("qosmin", "PJ")];
    let resources = [
        ("cpu", "cpu"),
        ("mem", "mem"),
        ("gres", "gres"),
        ("billing", "billing"),
        ("license", "license"),
        ("node", "node"),
    ];
    let name = [prefix, find(&kinds).unwrap_or("TRES"), find(&suffixes).unwrap_or("")].concat();
    (name, find(&resources).unwrap_or(""))
}

#[cfg(test)]
mod tests {
    use jobsize_core::Resources;

    use super::*;

    const RECORDS: &str = "\
ClusterName=c Account=lab UserName= Partition= GrpJobs=N(2) GrpTRESMins=cpu=6000(5990),mem=N(0) MaxJobs= MaxWallPJ=
ClusterName=c Account=lab UserName=ana(1001) Partition= GrpTRES=cpu=N(2),gres/gpu=2(2) MaxJobs=9(9) MaxWallPJ=5
ClusterName=c Account=lab UserName=bo(1002) Partition= MaxJobs=1(1)
QOS=long(2) GrpJobs=N(1) GrpWall=N(0.00) GrpTRES=cpu=N(1),mem=10240(9216) MaxWallPJ=60 MaxTRESPJ= MinTRESPJ= \
Account Limits= other={MaxJobsPA=7(0)} lab={MaxJobsPA=7(7)} User Limits= 1002={MaxJobsPU=3(0)} \
ana(1001)={MaxJobsPU=3(3) MaxSubmitJobsPU=0(4) MaxTRESPU=cpu=16(14),mem=N(1024)}";

    fn find_limit(reason: &str, cpus: u32) -> (String, String, u64, Option<u64>, bool) {
        let tres = format!("cpu={cpus},mem=2G,node=1,gres/gpu=1");
        let requested = Resources { seconds: Some(Seconds(600)), ..Resources::default() };
        let job = Job { user: "ana".into(), account: "lab".into(), requested, ..Job::default() };
        let pending = LimitedJob { job, waiting: Waiting::default(), qos: "long", uid: "1001", tres: &tres };
        let limit = select_limit(list_limits(RECORDS, &pending, None), reason).unwrap();
        (limit.name.to_string(), limit.resource.to_string(), limit.value, limit.used, limit.is_unsatisfiable())
    }

    #[test]
    fn reason_selects_limit_with_its_use() {
        for (reason, name, resource, value, used) in [
            ("QOSMaxJobsPerUserLimit", "MaxJobsPU", "jobs", 3, 3),
            ("QOSMaxCpuPerUserLimit", "MaxTRESPU", "cpu", 16, 14),
            ("QOSGrpMemLimit", "GrpTRES", "mem", 10 << 30, 9 << 30),
            ("MaxJobsPerAccount", "MaxJobsPA", "jobs", 7, 7),
            ("AssocMaxJobsLimit", "MaxJobs", "jobs", 9, 9),
            ("AssocGrpGRES", "GrpTRES", "gres/gpu", 2, 2),
            ("AssocGrpCPUMinutesLimit", "GrpTRESMins", "cpu", 6000, 5990),
        ] {
            assert_eq!(find_limit(reason, 4), (name.into(), resource.into(), value, Some(used), false), "{reason}");
        }
    }

    #[test]
    fn unsatisfiable_limit_outranks_named_one() {
        assert_eq!(find_limit("QOSMaxJobsPerUserLimit", 17), ("MaxTRESPU".into(), "cpu".into(), 16, Some(14), true));
    }
}
