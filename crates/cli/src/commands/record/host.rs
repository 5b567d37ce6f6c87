//! Implements the recorder's `Host` trait: access to the script, the scheduler and the terminal.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use jobsize_core::commands::{CommandPattern, get_base_name, is_shell};
use jobsize_core::usage::CommandUsage;
use jobsize_core::work::WorkIdentity;
use jobsize_core::{Bytes, Dialect, Job, Resources, Seconds, State};
use jobsize_record::{Host, JobMetadata, Observations, Recording, ScriptProcess, recording_directory};
use jobsize_sched::Sink;
use jobsize_sched::command::SchedulerCommand;
use jobsize_script::Script;
use jobsize_script::body::parse_size;

use crate::output;
use jobsize_app::files;
use jobsize_app::output_file::OutputPolicy;
use jobsize_app::work::{self, Invocation, JobVariables, WorkInspector};

#[derive(Clone)]
pub struct CliHost {
    pub input_paths: Vec<PathBuf>,
    /// The words of the recorded command, if one was given.
    pub command: Vec<PathBuf>,
    pub output_path: Option<PathBuf>,
    pub policy: OutputPolicy,
    pub data_directory: Option<PathBuf>,
    /// Whether nothing may be written to the job's log.
    pub is_quiet: bool,
    /// The directory from which the script's relative paths start, once that is known.
    pub start_directory: OnceLock<PathBuf>,
}

impl CliHost {
    fn create_inspector(&self) -> WorkInspector {
        WorkInspector::new(work::load_salt(self.data_directory.as_deref()), Vec::new())
    }

    /// Returns the shell script that the recorded command runs, as in `bash job.sh` or `./job.sh`.
    fn read_command_script(&self) -> Option<Script> {
        let (program, arguments) = self.command.split_first()?;
        let mut operands = arguments.iter().skip_while(|word| word.to_string_lossy().starts_with('-'));
        let is_interpreter = is_shell(get_base_name(&program.to_string_lossy()));
        let path = if is_interpreter { operands.next()? } else { program };
        let mut prefix = [0; 2];
        std::fs::File::open(Some(path).filter(|path| path.is_file())?).ok()?.read_exact(&mut prefix).ok()?;
        let text = (is_interpreter || prefix == *b"#!").then(|| files::read_small_file(path).ok())??;
        Some(Script::parse(text, None))
    }

    fn identify_work(&self, metadata: &JobMetadata, script: &Script, process: &ScriptProcess) -> Option<WorkIdentity> {
        let directory = work::resolve_start_directory(script, Path::new(metadata.submission.work_dir.as_ref()?));
        let (arguments, environment) = process.read_arguments().zip(process.read_variables())?;
        let invocation = Invocation {
            script,
            directory: self.start_directory.get_or_init(|| directory),
            arguments: &arguments,
            variables: JobVariables::from_environment(script, &environment),
            started: None,
        };
        Some(self.create_inspector().inspect(&invocation).next.identity)
    }
}

impl Host for CliHost {
    fn read_script(
        &self,
        metadata: &mut JobMetadata,
        process: Option<&ScriptProcess>,
        on_parsed: &dyn Fn(Vec<CommandPattern>),
    ) {
        if let Some((process, text)) =
            process.and_then(|process| Some((process, files::read_small_file(&process.path).ok()?)))
        {
            metadata.submission.script_path =
                find_original_script(metadata, &process.path, &text).map(|path| path.to_string_lossy().into());
            let script = Script::parse(text, Some(metadata.dialect));
            metadata.submission.work_digest = Some(script.get_body().work_digest);
            // A study's trial has added lines.
            let is_trial = script.get_body().contains_text("JOBSIZE_TRIAL_DIR=");
            on_parsed(if is_trial { Vec::new() } else { script.list_command_patterns() });
            // Each stage runs once, and the peak would otherwise hold the code of both.
            jobsize_record::release_code_pages();
            metadata.submission.work = self.identify_work(metadata, &script, process);
            let totals = script.request.compute_totals();
            if metadata.id.contains('+') {
                // `totals` covers all components together.
                metadata.requested.seconds = metadata.requested.seconds.or(totals.seconds);
            } else if !metadata.is_local() {
                metadata.requested = merge_resources(metadata.requested, totals);
            }
        } else {
            on_parsed(self.read_command_script().map(|script| script.list_command_patterns()).unwrap_or_default());
        }
        let read_size_variable = || std::env::var("JOBSIZE_INPUT_BYTES").ok()?.trim().parse().ok().map(Bytes);
        let measured_size = files::compute_total_size(&self.input_paths)
            .inspect_err(|error| output::print_warning(&format!("{error:#}")));
        metadata.submission.input_bytes = measured_size.ok().flatten().or_else(read_size_variable);
    }

    fn add_observations(&self, metadata: &mut JobMetadata, observations: &Observations) {
        let to_command = |(heap, &peak_bytes): (&Option<String>, &u64)| CommandUsage {
            program: "java".into(),
            mem_bytes: Some(Bytes(peak_bytes)),
            heap_bytes: heap.as_ref().and_then(|size| parse_size(size, 1)),
            ..CommandUsage::default()
        };
        metadata.commands = observations.java_peaks.iter().map(to_command).collect();
        if let Some(((work, directory), started)) =
            metadata.submission.work.as_mut().zip(self.start_directory.get()).zip(metadata.started)
        {
            self.create_inspector().add_opened_files(work, observations.input_files.iter(), directory, started as i64);
        }
    }

    /// Queries the effective request, since the command line can override the script. Slurm's environment has every
    /// value except the time limit, which it has from 23.02.
    fn query_scheduler(&self, metadata: &mut JobMetadata) {
        if metadata.dialect.is_same_family(Dialect::Pbs) {
            if let Some(job) = query_running_job(&metadata.id) {
                (metadata.requested, metadata.submitted) =
                    (merge_resources(job.requested, metadata.requested), job.submitted);
                (metadata.cluster, metadata.account) = (job.cluster, job.account);
            }
        } else if std::env::var_os("SLURM_JOB_END_TIME").is_none() {
            let stdout = SchedulerCommand::new("squeue")
                .args(["--noheader", "--format=%l", "--jobs", &metadata.id])
                .read_stdout();
            if let Some(limit) = stdout.iter().flat_map(|stdout| stdout.split_whitespace()).next() {
                metadata.requested.seconds = Seconds::parse_slurm(limit);
            }
        }
    }

    fn check_output(&self, path: &Path) -> Result<(), String> {
        self.policy.check_replacement(path, false).map_err(|error| error.to_string())
    }

    fn find_kill_state(&self, log: &[u8]) -> Option<State> {
        jobsize_sched::logs::find_limit_kill(log)
    }

    fn print_summary(&self, recording: &Recording, is_saved: bool) {
        if self.is_quiet {
            return;
        }
        let file = self.output_path.as_ref().map(|path| {
            recording_directory::get_component_output_path(path, recording.job.get_component_index().unwrap_or(0))
        });
        let run = file.map_or(recording.job.id.to_string(), |path| path.to_string_lossy().into());
        // A single write, so that the summaries of array tasks that share a log do not interleave.
        let _ = std::io::stderr()
            .write_all(super::summary::format_summary(&recording.job, is_saved.then_some(&run)).as_bytes());
    }

    fn warn(&self, message: &str) {
        if !self.is_quiet {
            output::print_warning(message);
        }
    }
}

/// Returns the path of the user's script. The scheduler executes a spooled copy, and by default names the job after the
/// original file.
fn find_original_script(metadata: &JobMetadata, executed_path: &Path, text: &[u8]) -> Option<PathBuf> {
    if !executed_path.ends_with("slurm_script") && executed_path.extension().is_none_or(|extension| extension != "SC") {
        return Some(executed_path.to_owned());
    }
    let candidate_path = Path::new(metadata.submission.work_dir.as_ref()?).join(&*metadata.name);
    (candidate_path.is_file() && files::read_small_file(&candidate_path).ok()? == text).then_some(candidate_path)
}

fn query_running_job(id: &str) -> Option<Job> {
    let mut running_job = None;
    let mut receive_job = |job| {
        running_job = Some(job);
        Ok(())
    };
    jobsize_sched::detect_scheduler()?
        .query_running_jobs(&[id.to_owned()], &mut Sink::new(None, &mut receive_job))
        .ok()?;
    running_job
}

fn merge_resources(preferred: Resources, fallback: Resources) -> Resources {
    Resources {
        nodes: preferred.nodes.or(fallback.nodes),
        cpus: preferred.cpus.or(fallback.cpus),
        gpus: preferred.gpus.or(fallback.gpus),
        mem_bytes: preferred.mem_bytes.or(fallback.mem_bytes),
        seconds: preferred.seconds.or(fallback.seconds),
    }
}
