//! Emulates a scheduler's job environment variables for a local trial.

use std::collections::BTreeMap;
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Result, bail};
use jobsize_core::request::MemoryRequest;
use jobsize_core::{Bytes, Dialect};
use jobsize_script::Script;
use jobsize_script::body::paths::is_scheduler_variable;

use super::plan::LOCATION_VARIABLES;
use crate::Application;

/// Above Slurm's maximum job ID, so that it matches no real job's files, and within a signed 32-bit integer.
const MOCK_JOB_ID_RANGE: Range<u32> = 1_000_000_000..2_000_000_000;
const SCRATCH_VARIABLES: [&str; 3] = ["TMPDIR", "SLURM_TMPDIR", "PBS_JOBFS"];
/// Set regardless of the script's dialect.
const PORTABLE_VARIABLES: [&str; 3] = ["SLURM_CPUS_PER_TASK", "NCPUS", "TMPDIR"];

/// The real srun requires an allocation. A local trial has one task, so this shim runs the command directly.
const SRUN_SHIM: &str = r#"#!/bin/sh
while :; do
    case $1 in
        -[ABCDGJLMNSTWcdeimnopqrtwx] | --ntasks | --nodes | --cpus-per-task | --mem | --mem-per-cpu | --mpi | --time | \
            --cpu-bind | --gres | --gpus | --export | --job-name | --output | --error | --hint) shift 2 ;;
        -*) shift ;;
        *) exec "$@" ;;
    esac
done
"#;

/// Returns whether the variable `name` describes the job in which jobsize itself runs, so that a trial must not inherit
/// it.
pub fn is_outer_job_variable(app: &Application, name: &str) -> bool {
    app.is_inside_job() && is_scheduler_variable(name) && !name.contains("_CONF")
}

/// Fails if the script reads a scheduler variable that a local trial would leave unset.
pub fn check_variables(
    app: &Application,
    script: &Script,
    inherited: &BTreeMap<String, usize>,
    size_variable: &str,
) -> Result<()> {
    let provided = build_variables(app, script, inherited, "job", Path::new(""));
    let is_set = |name: &str| {
        provided.contains_key(name)
            || LOCATION_VARIABLES.contains(&name)
            || name == size_variable
            || app.get_variable(name).is_some_and(|value| !value.is_empty()) && !is_outer_job_variable(app, name)
    };
    if let Some((name, line)) = inherited.iter().find(|(name, _)| is_scheduler_variable(name) && !is_set(name)) {
        bail!(
            "line {line} reads ${name}, which has no value in a local trial; export it, give it a default as in \
             ${{{name}:-1}}, or leave out --local"
        );
    }
    let task_count = script.request.parts[0].tasks;
    if task_count > 1 && script.get_body().launches.iter().any(|launch| launch.program == "srun") {
        bail!("srun can't start {task_count} tasks in a local trial; use mpirun, or leave out --local");
    }
    Ok(())
}

/// Creates the files that the variables name, under `scratch_directory`.
pub fn create_files(app: &Application, script: &Script, scratch_directory: &Path) -> Result<()> {
    let srun = scratch_directory.join("bin/srun");
    ["bin", "tmp"].iter().try_for_each(|name| std::fs::create_dir(scratch_directory.join(name)))?;
    std::fs::write(&srun, SRUN_SHIM)?;
    std::fs::set_permissions(srun, std::fs::Permissions::from_mode(0o700))?;
    let host_line = format!("{}\n", app.config.host_name.clone());
    Ok(std::fs::write(scratch_directory.join("nodes"), host_line.repeat(script.request.parts[0].tasks as usize))?)
}

/// Returns the variables of the script's scheduler, and those of the other scheduler if `inherited` contains any of
/// them.
pub fn build_variables(
    app: &Application,
    script: &Script,
    inherited: &BTreeMap<String, usize>,
    job_name: &str,
    scratch_directory: &Path,
) -> BTreeMap<String, String> {
    let (request, part) = (&script.request, &script.request.parts[0]);
    let get_path = |name: &str| scratch_directory.join(name).to_string_lossy().into_owned();
    let get_inherited = |name: &str| app.get_variable(name).unwrap_or_default().to_owned();
    let format_mebibytes = |bytes: Bytes| (bytes.0 / Bytes::MIB.0).to_string();
    let (host, now) = (app.config.host_name.clone(), app.get_unix_time());
    let mut groups: Vec<(&str, String)> = vec![
        ("SLURM_JOB_ID SLURM_JOBID PBS_JOBID", fastrand::u32(MOCK_JOB_ID_RANGE).to_string()),
        ("SLURM_JOB_NAME PBS_JOBNAME", job_name.to_owned()),
        ("SLURM_CPUS_PER_TASK", part.get_cpus_per_task().to_string()),
        ("SLURM_CPUS_ON_NODE SLURM_JOB_CPUS_PER_NODE NCPUS PBS_NCPUS PBS_NP PBS_NUM_PPN", part.cpus.to_string()),
        ("SLURM_NTASKS SLURM_NPROCS SLURM_NTASKS_PER_NODE SLURM_TASKS_PER_NODE", part.tasks.to_string()),
        ("SLURM_JOB_NUM_NODES SLURM_NNODES PBS_NUM_NODES PBS_TASKNUM", "1".to_owned()),
        ("SLURM_PROCID SLURM_LOCALID SLURM_NODEID SLURM_GTIDS SLURM_RESTART_COUNT PBS_NODENUM", "0".to_owned()),
        ("SLURM_JOB_NODELIST SLURM_NODELIST SLURMD_NODENAME SLURM_SUBMIT_HOST PBS_O_HOST", host),
        (
            "SLURM_CLUSTER_NAME SLURM_JOB_PARTITION SLURM_JOB_ACCOUNT SLURM_JOB_QOS PBS_QUEUE PBS_O_QUEUE",
            "local".to_owned(),
        ),
        ("SLURM_JOB_USER PBS_O_LOGNAME", app.get_user_name().unwrap_or_default().to_owned()),
        ("SLURM_JOB_UID", rustix::process::getuid().as_raw().to_string()),
        ("SLURM_JOB_START_TIME", now.to_string()),
        ("PBS_O_HOME", get_inherited("HOME")),
        ("PBS_O_PATH", get_inherited("PATH")),
        ("PBS_NODEFILE", get_path("nodes")),
    ];
    groups.extend(SCRATCH_VARIABLES.map(|name| (name, get_path("tmp"))));
    groups
        .extend(request.walltime.map(|limit| ("SLURM_JOB_END_TIME", now.saturating_add_unsigned(limit.0).to_string())));
    groups.extend(request.walltime.map(|limit| ("PBS_WALLTIME", limit.0.to_string())));
    groups.extend((part.gpus > 0).then(|| ("SLURM_GPUS SLURM_GPUS_ON_NODE", part.gpus.to_string())));
    groups.extend(match part.memory {
        Some(MemoryRequest::PerCpu(per_cpu)) => Some(("SLURM_MEM_PER_CPU", format_mebibytes(per_cpu))),
        _ => part.compute_total_memory().map(|total| ("SLURM_MEM_PER_NODE", format_mebibytes(total))),
    });
    let dialect_prefix = match script.dialect {
        Dialect::Slurm => "SLURM",
        Dialect::Pbs | Dialect::Torque => "PBS",
    };
    let is_used = |name: &str| {
        let has_same_prefix =
            |inherited_name: &String| is_scheduler_variable(inherited_name) && inherited_name[..3] == name[..3];
        name.starts_with(dialect_prefix) || PORTABLE_VARIABLES.contains(&name) || inherited.keys().any(has_same_prefix)
    };
    let variables = groups.iter().flat_map(|(names, value)| names.split(' ').map(move |name| (name, value)));
    let mut variables: BTreeMap<String, String> = variables
        .filter(|(name, value)| is_used(name) && !value.is_empty())
        .map(|(name, value)| (name.into(), value.clone()))
        .collect();
    variables.extend(script.list_exported_variables().into_iter().filter_map(|(name, value)| Some((name, value?))));
    variables.insert(
        "PATH".to_owned(),
        format!("{}:{}", get_path("bin"), app.get_variable("PATH").unwrap_or("/usr/bin:/bin")),
    );
    variables
}
