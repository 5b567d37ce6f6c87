//! Runs trials sequentially on the local machine, each pinned to its requested number of cores.

use std::fs::{self, File};
use std::io::BufReader;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context as _, Result, ensure};
use jobsize_advise::study::{Axis, Sample};
use jobsize_core::State;
use jobsize_core::usage::Usage;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::local_environment;
use super::options::StudyOptions;
use super::plan::Plan;
use crate::Application;
use crate::studies::{LOG_FILE, Stage, Study};
use crate::{copy, files};

pub fn validate_local_plan(app: &Application, options: &StudyOptions, plan: &Plan) -> Result<()> {
    let (max_requested_cpus, available_cpus) =
        (plan.points.iter().filter_map(|point| point.requested.cpus).max().unwrap_or(1), list_allowed_cpus()?.len());
    ensure!(
        plan.axis != Axis::Cpus || max_requested_cpus as usize <= available_cpus,
        "this machine offers {available_cpus} CPUs, so it can't run {max_requested_cpus}"
    );
    plan.points.iter().try_for_each(|point| {
        local_environment::check_variables(app, &point.script, &plan.inherited_variables, &options.size_variable)
    })
}

/// Returns the CPUs in this process's affinity mask: one hardware thread per core first, then their siblings.
fn list_allowed_cpus() -> Result<Vec<usize>> {
    let allowed = sched_getaffinity(None).context("could not read the CPU affinity of this process")?;
    let is_sibling = |cpu: &usize| {
        let list = fs::read_to_string(format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"));
        list.is_ok_and(|list| list.trim().split([',', '-']).next() != Some(&cpu.to_string()))
    };
    let mut allowed_cpus: Vec<usize> = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect();
    allowed_cpus.sort_by_cached_key(is_sibling);
    Ok(allowed_cpus)
}

pub fn run_local_trial(
    app: &Application,
    options: &StudyOptions,
    plan: &Plan,
    study: &mut Study,
    index: usize,
) -> Result<()> {
    study.save()?;
    let (paths, trial) = (plan.isolation.prepare_trial(study.reset_trial_directory(index)?)?, &study.trials[index]);
    let [script_path, recording, log] =
        ["script", "recording.jsonl", LOG_FILE].map(|name| paths.trial_directory.join(name));
    let scratch = tempfile::Builder::new().prefix("jobsize-trial-").tempdir()?;
    let script = plan.build_trial_script(trial, &paths)?;
    local_environment::create_files(app, &script, scratch.path())?;
    // The script exports the variables itself, since the parent recorder would treat them as those of a real job.
    let variables =
        local_environment::build_variables(app, &script, &plan.inherited_variables, &plan.job_name, scratch.path());
    let script = copy::insert_after_header(&script, &copy::format_exports(&script, &Vec::from_iter(variables))?);
    files::write_bytes(&script_path, script.bytes())?;
    let requested = script.request.compute_totals();
    let cores: Vec<usize> = list_allowed_cpus()?.into_iter().take(requested.cpus.unwrap_or(1) as usize).collect();
    let lock = app.get_data_directory()?.join(format!("local-trial-{}.lock", app.config.host_name.clone()));
    File::options()
        .append(true)
        .create(true)
        .mode(0o600)
        .open(&lock)
        .with_context(|| format!("could not create {}", lock.display()))?;

    let executable = app.get_executable()?;
    let mut command = Command::new(executable);
    command.args(["study", "supervise", "--lock"]).arg(lock).arg("--scratch").arg(scratch.path());
    command.args(requested.seconds.map(|limit| format!("--timeout={}", limit.0))).arg("--").arg(executable);
    command.args(["record", "--name", &format!("study {}", study.get_name()), "--output"]).arg(&recording).arg("--");
    let interpreter = script.text().lines().next().and_then(|line| line.strip_prefix("#!")).unwrap_or("/bin/sh");
    command.args(interpreter.split_whitespace()).arg(&script_path).args(&options.arguments);
    for name in app.config.variables.keys().filter(|name| local_environment::is_outer_job_variable(app, name)) {
        command.env_remove(name);
    }
    let log_file = File::create(&log).with_context(|| format!("could not create {}", log.display()))?;
    // In its own process group, the supervisor survives Ctrl-C and can terminate the trial.
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log_file).process_group(0);

    let mut supervisor = spawn_pinned(&cores, &mut command)?;
    let _liveness_pipe = supervisor.stdin.take();
    let message = format!("Running trial {} of {}", index + 1, study.trials.len());
    let result = app.with_progress(&message, || supervisor.wait_with_output())?;
    let (state, seconds): (State, f64) = serde_json::from_slice(&result.stdout)
        .with_context(|| format!("trial {} did not run; see {}", trial.name, log.display()))?;
    let usage = read_usage(&recording).unwrap_or_default();
    let sample = (state == State::Completed).then(|| Sample {
        seconds: Some(seconds),
        mem_bytes: usage.memory.and_then(|memory| memory.peak.get_reliable_value()),
        cpu_seconds: usage.cpu.and_then(|cpu| cpu.get_reliable_value()).map(|cpu| cpu.as_seconds()),
        cpus: Some(cores.len() as u32),
        ..Sample::new(trial.value.clone())
    });
    study.trials[index].stage = Stage::Ended { id: None, state, sample };
    study.save()
}

/// Spawns `command` pinned to `cores`. A child inherits the CPU affinity of the spawning thread.
fn spawn_pinned(cores: &[usize], command: &mut Command) -> Result<Child> {
    let (original_affinity, mut cpu_set) = (sched_getaffinity(None)?, CpuSet::new());
    cores.iter().for_each(|&core| cpu_set.set(core));
    sched_setaffinity(None, &cpu_set).context("could not pin the trial to its cores")?;
    let child = command.spawn();
    sched_setaffinity(None, &original_affinity)?;
    child.context("could not start the trial")
}

fn read_usage(recording: &Path) -> Option<Usage> {
    Some(jobsize_record::format::read_recordings(BufReader::new(File::open(recording).ok()?)).ok()?.pop()?.job.used)
}
