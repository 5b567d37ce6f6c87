//! Helpers that run workloads with known resource usage and load their recordings.
#![allow(dead_code, reason = "each test file uses a part of this")]

use std::fs::File;
use std::io::BufReader;
use std::process::Command;

use jobsize_core::Job;
use jobsize_core::series::{Metric, Summary};
use jobsize_record::{Recording, format, recording_directory};

use crate::support::{CommandOutput, Sandbox, get_repository_root};

pub fn compile_c_source(sandbox: &Sandbox, source: &str, output_name: &str, options: &[&str]) {
    let mut cc = Command::new("cc");
    cc.arg(get_repository_root().join("crates/cli/tests/recorder").join(source))
        .arg("-o")
        .arg(sandbox.resolve_path(output_name));
    CommandOutput::from_command(cc.args(["-O1", "-pthread", "-Wall", "-Werror"]).args(options)).assert_exit_code(0);
}

/// Creates a sandbox that contains the compiled `./work`.
pub fn create_workload_sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    compile_c_source(&sandbox, "work.c", "work", &[]);
    sandbox
}

/// Builds a bash command that runs in `sandbox`, with jobsize and the system tools on its `PATH`.
pub fn build_bash_command(sandbox: &Sandbox, arguments: &[&str]) -> Command {
    let jobsize = sandbox.build_command(&[]);
    let mut command = Command::new("/bin/bash");
    command.args(arguments).current_dir(sandbox.resolve_path("")).stdin(std::process::Stdio::null()).env_clear();
    command.envs(jobsize.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let binary_directory = std::path::Path::new(jobsize.get_program()).parent().unwrap();
    command
        .env("PATH", format!("{}:{}:/usr/bin:/bin", sandbox.resolve_path("bin").display(), binary_directory.display()));
    command
}

pub fn run_shell(sandbox: &Sandbox, line: &str) -> CommandOutput {
    CommandOutput::from_command(&mut build_bash_command(sandbox, &["-c", line]))
}

/// Loads the recordings in the data directory that have at least one sample.
pub fn load_recordings(sandbox: &Sandbox) -> Vec<Recording> {
    recording_directory::list_entries(&sandbox.resolve_path(".jobsize/data"))
        .unwrap()
        .iter()
        .filter_map(|entry| entry.read().ok())
        .collect()
}

#[track_caller]
pub fn load_single_recording(sandbox: &Sandbox) -> Recording {
    let mut recordings = load_recordings(sandbox);
    assert_eq!(recordings.len(), 1, "recordings");
    assert_eq!(recordings[0].corrupt_line_count, 0);
    recordings.remove(0)
}

pub fn read_recording_file(sandbox: &Sandbox, name: &str) -> Recording {
    format::read_recordings(BufReader::new(File::open(sandbox.resolve_path(name)).unwrap())).unwrap().remove(0)
}

pub fn summarize_metric(job: &Job, metric: Metric) -> Summary {
    job.series.as_ref().unwrap().nodes[0].summarise_metric(metric).unwrap()
}

/// Returns the numbers that `./work` wrote to the file `name`.
pub fn read_logged_values(sandbox: &Sandbox, name: &str) -> Vec<f64> {
    let text = std::fs::read_to_string(sandbox.resolve_path(name)).unwrap_or_default();
    text.lines().filter_map(|line| line.parse().ok()).collect()
}

#[track_caller]
pub fn assert_near(actual: f64, expected: f64) {
    assert!((actual - expected).abs() <= expected * 0.1, "{actual} is not within 10% of {expected}");
}

#[track_caller]
pub fn assert_peak_memory(job: &Job, expected_mib: u32) {
    assert_near(job.used.get_peak_memory().unwrap().as_gib() * 1024.0, expected_mib.into());
}

/// Asserts that the CPU time of `job` matches the kernel's accounting for the workload's processes.
#[track_caller]
pub fn assert_cpu_time(job: &Job, sandbox: &Sandbox) {
    assert_near(job.used.cpu.unwrap().value.as_seconds(), read_logged_values(sandbox, "cpu").iter().sum());
}
