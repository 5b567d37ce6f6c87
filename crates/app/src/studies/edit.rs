//! Puts the result of a study into a script.

use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use jobsize_advise::study::{self, Axis, Report};
use jobsize_script::{Script, group_option_words};

use super::MeasurementSource;
use crate::Application;

/// Returns the script at `path` before and after applying the request recommended by `report`.
/// `is_named` is whether the user chose `path`, which need not then be unchanged since the study.
pub fn build_script_edit(
    app: &Application,
    path: &Path,
    is_named: bool,
    source: &MeasurementSource,
    report: &Report,
) -> Result<(Script, Script)> {
    let (site, study) = (app.get_site()?, source.study.as_ref());
    let old_script =
        Script::parse(crate::scripts::read_script(path)?, study.and_then(|study| study.scheduler).or(site.dialect));
    let is_same_work = study.is_some_and(|study| study.work_digest == old_script.get_body().work_digest);
    ensure!(
        is_same_work || is_named,
        "the commands in {} have changed since the study; --script sizes it anyway",
        path.display()
    );
    ensure!(
        study.is_none_or(|study| study.trials.iter().all(|trial| trial.has_ended())),
        "the script is sized once every trial has ended"
    );
    // Local run times do not predict run times on a cluster.
    let is_timed_on_cluster = is_same_work && study.is_some_and(|study| study.scheduler.is_some());
    let mut request =
        study::build_recommended_request(&old_script.request, Some(&old_script), report, is_timed_on_cluster, site)?;
    let pins = old_script.find_pins();
    let (before, after) = (&old_script.request.parts[0], &request.parts[0]);
    let changes_pinned_value = pins.cpus && (before.cpus, before.nodes) != (after.cpus, after.nodes)
        || pins.gpus && before.gpus != after.gpus
        || pins.memory && before.memory != after.memory;
    ensure!(!changes_pinned_value, "the result would change a line that {} pins", path.display());
    if pins.time {
        request.walltime = old_script.request.walltime;
    }
    if let Some(violation) = site.compute_placement(&request).violations.first() {
        anyhow::bail!("the result can't be asked for here: {violation}");
    }
    let new_script =
        old_script.edit(&request).with_context(|| format!("could not put the result into {}", path.display()))?;
    let (before, after) = (before.get_cpus_per_task(), request.parts[0].get_cpus_per_task());
    let new_script = if before == after {
        new_script
    } else {
        new_script.with_threads(before, after).map_err(|thread_setting| {
            anyhow::anyhow!("the script sets `{}`; change it and the CPUs by hand", thread_setting.display_text)
        })?
    };
    Ok((old_script, new_script))
}

/// Returns the directives that request what `report` recommends. Without the study's script, only a node type has any.
pub fn list_directives(app: &Application, source: &MeasurementSource, report: &Report) -> Result<Vec<String>> {
    let site = app.get_site()?;
    let study = source.study.as_ref().filter(|_| report.recommended.is_some() || report.predicted.is_some());
    let list_script_args = || {
        let (old_script, new_script) = build_script_edit(app, &study?.script, false, source, report).ok()?;
        Some((old_script.dialect, old_script.build_submit_args(&new_script.request).ok()?))
    };
    let list_node_type_args = || {
        let node_type = report.recommended.as_ref().filter(|_| report.axis == Axis::NodeType)?;
        let script = Script::parse("#!/bin/sh\n", site.dialect);
        let request = study::build_point_request(&script.request, report.axis, node_type, site).ok()?;
        Some((script.dialect, script.build_submit_args(&request).ok()?))
    };
    let (dialect, args) = list_script_args().or_else(list_node_type_args).unwrap_or_default();
    Ok(group_option_words(&args)
        .iter()
        .map(|option| format!("{} {option}", dialect.syntax().directive_prefix))
        .collect())
}
