//! Which queues the current user may use now.

use std::cell::LazyCell;

use jobsize_core::site::QueueStatus;
use jobsize_core::{Request, Text};

use super::ProbeResult;
use crate::command::SchedulerCommand;

/// Sites give these names to queues whose jobs can be preempted, which PBS does not show to users.
const PREEMPTIBLE_NAME_PARTS: [&str; 7] = ["preempt", "scaveng", "requeue", "killable", "backfill", "standby", "spot"];

#[derive(Debug, Default)]
pub(super) struct QueueAccess {
    pub name: Text,
    pub is_started: bool,
    /// Whether an ordinary job may name it.
    pub is_open: bool,
    pub preemption_rank: usize,
    pub architectures: Vec<Text>,
    pub users: AccessList,
    pub groups: AccessList,
    pub accounts: AccessList,
    pub qos: AccessList,
}

/// An empty `allowed` admits every name that is not `denied`.
#[derive(Debug, Default)]
pub(super) struct AccessList {
    pub allowed: Vec<Text>,
    pub denied: Vec<Text>,
}

impl AccessList {
    /// `get_name` is called only if the list restricts access. An unknown name is not admitted.
    fn admits_name(&self, get_name: impl FnOnce() -> Option<Text>) -> bool {
        let contains =
            |list: &[Text], name: &Text| list.iter().any(|entry| entry.eq_ignore_ascii_case(name) || entry == "*");
        self.allowed.is_empty() && self.denied.is_empty()
            || get_name().is_some_and(|name| {
                !contains(&self.denied, &name) && (self.allowed.is_empty() || contains(&self.allowed, &name))
            })
    }
}

impl ProbeResult {
    /// Returns the state of each queue for `request` from `user`. It makes at most one query, if a queue is restricted.
    pub fn list_queue_statuses(&self, request: &Request, user: Option<&str>) -> Vec<QueueStatus> {
        let defaults = LazyCell::new(|| query_account_and_qos(user?, request.account.as_deref()));
        let group = LazyCell::new(|| SchedulerCommand::new("/usr/bin/id").arg("-gn").read_stdout().ok());
        let to_status = |queue: &QueueAccess| QueueStatus {
            name: queue.name.clone(),
            is_started: queue.is_started,
            architectures: queue.architectures.clone(),
            is_usable: queue.is_started
                && queue.is_open
                && queue.users.admits_name(|| user.map(Text::from))
                && queue.groups.admits_name(|| Some(group.as_deref()?.trim().into()))
                && queue.accounts.admits_name(|| request.account.clone().or_else(|| Some(defaults.clone()?.0)))
                && queue.qos.admits_name(|| request.qos.clone().or_else(|| Some(defaults.clone()?.1))),
            preemption_rank: match PREEMPTIBLE_NAME_PARTS.iter().any(|part| queue.name.contains(part)) {
                true => usize::MAX,
                false => queue.preemption_rank,
            },
        };
        self.queue_access.iter().map(to_status).collect()
    }
}

/// Returns `account` or else the default account of `user`, with its default QOS.
fn query_account_and_qos(user: &str, account: Option<&str>) -> Option<(Text, Text)> {
    let command = SchedulerCommand::new("sacctmgr").args(["--noheader", "--parsable2", "show", "user", "withassoc"]);
    let table =
        command.arg(format!("names={user}")).arg("format=DefaultAccount,Account,DefaultQOS,QOS").read_stdout().ok()?;
    table.lines().find_map(|line| {
        let [default_account, own_account, default_qos, qos_list] = line.split('|').collect::<Vec<_>>()[..] else {
            return None;
        };
        let qos =
            [default_qos, qos_list].into_iter().find(|qos| !qos.is_empty() && !qos.contains(',')).unwrap_or("normal");
        own_account.eq_ignore_ascii_case(account.unwrap_or(default_account)).then(|| (own_account.into(), qos.into()))
    })
}
