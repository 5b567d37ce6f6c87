//! Makes the jobs that depend on a killed job wait for its retry.

use jobsize_core::{Dialect, Job};
use jobsize_sched::queue;
use jobsize_script::Script;

use crate::Application;
use crate::copy::Attempt;

/// Returns an option that makes a job of `script` also wait for the retry job of each job that it depends on. Otherwise
/// it could start as soon as a first attempt is killed.
pub(super) fn build_watcher_dependency(app: &Application, script: &Script) -> Option<String> {
    let list = script.get_value("dependency").filter(|list| script.dialect == Dialect::Slurm && !list.contains('?'))?;
    let cluster = crate::sites::get_local_cluster(app).unwrap_or_default();
    let find_watcher = |id: &str| {
        let job = Job {
            id: id.into(),
            cluster: cluster.as_str().into(),
            submitted: Some(app.get_unix_time()),
            ..Job::default()
        };
        Attempt::load_for_job(app, &job).ok()?.filter(|attempt| attempt.retry_job_ids.is_empty())?.watcher_id
    };
    let conditions = list.split(',').filter_map(|condition| condition.split_once(':'));
    let waiting = conditions.filter(|(kind, _)| ["afterok", "afterany"].contains(kind));
    let added: String = waiting
        .flat_map(|(kind, ids)| {
            ids.split(':').filter_map(find_watcher).map(move |watcher| format!(",{kind}:{watcher}"))
        })
        .collect();
    (!added.is_empty()).then(|| format!("--dependency={list}{added}"))
}

/// Makes the pending jobs that wait for one of `old_ids` wait for `new_ids` instead, unless that is empty. Returns the
/// jobs that were moved, and those that were not.
pub(super) fn move_dependents(
    app: &Application,
    dialect: Dialect,
    old_ids: &[&str],
    new_ids: &[String],
) -> [Vec<String>; 2] {
    let dependents = queue::find_dependent_jobs(dialect, old_ids).unwrap_or_else(|error| {
        app.emit_warning(&format!("could not determine which jobs depended on {}: {error}", old_ids[0]));
        Vec::new()
    });
    let (moved, unmoved): (Vec<_>, Vec<_>) = dependents.into_iter().partition(|dependent| {
        let conditions = dependent.conditions.as_deref().filter(|_| !new_ids.is_empty());
        let conditions = conditions.map(|conditions| queue::replace_dependency(conditions, old_ids, new_ids));
        conditions.is_some_and(|conditions| queue::update_dependency(&dependent.id, &conditions).is_ok())
    });
    [moved, unmoved].map(|dependents| dependents.into_iter().map(|dependent| dependent.id).collect())
}
