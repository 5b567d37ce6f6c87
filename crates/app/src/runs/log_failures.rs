//! Corrects a job's state from its logs, which can show a kill or a crash that the exit status hides.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use jobsize_core::job::Caveat;
use jobsize_core::log::LogExcerpt;
use jobsize_core::{Job, State};
use jobsize_sched::Input;
use jobsize_sched::logs::{Failure, LogContext, build_excerpt, find_failure, find_limit_kill};
use jobsize_script::Script;

use super::log_files::{self, LogName, LogPath};
use crate::{Application, files};

/// A log with a job ID that was last modified this long before the job started belongs to another job with that ID.
const MAX_CLOCK_OFFSET_SECONDS: i64 = 86_400;
/// A scheduler may deliver a log this long after the job's end.
const MAX_DELIVERY_SECONDS: i64 = 5;

/// Returns the first and last 64 KiB of `log`, since logs can be very large. `None` if it is not `job`'s.
fn read_log(log: &LogPath, job: &Job) -> Option<Vec<u8>> {
    let modified = fs::metadata(&log.path).ok().filter(fs::Metadata::is_file)?.mtime();
    let is_own = match log.is_shared {
        // An array's tasks write a shared log together.
        true => job.started.zip(job.ended).is_some_and(|(started, ended)| {
            (started..=ended + MAX_DELIVERY_SECONDS).contains(&modified) && job.get_array_index().is_none()
        }),
        false => job.started.is_none_or(|started| modified > started - MAX_CLOCK_OFFSET_SECONDS),
    };
    let file = File::open(&log.path).ok().filter(|_| is_own)?;
    let input = Input::from_file(&file).ok()?;
    let mut text = input.head().to_vec();
    if !input.is_fully_buffered() {
        text.push(b'\n');
        text.extend(input.into_tail().ok()?);
    }
    Some(text)
}

/// Builds a job from the log at `path`, if it shows a kill. Used for logs without a summary.
pub fn read_killed_job(path: &Path, log: &LogName) -> Option<Job> {
    let job = Job { dialect: log.dialect, caveats: vec![Caveat::StatusAssumed], ..Job::default() };
    let state = find_limit_kill(&read_log(&LogPath { path: path.to_owned(), is_shared: false }, &job)?)?;
    Some(Job { id: log.id.as_str().into(), name: log.job_name.as_str().into(), state, ..job })
}

/// Checks `record_path`, if that is `job`'s log, and its default logs in the same directory.
pub fn check_adjacent_logs(record_path: &Path, log: Option<&LogName>, job: &mut Job) {
    let mut logs = log_files::list_default_log_paths(record_path.parent().unwrap_or(Path::new("")), job);
    if log.is_some_and(|log| log.matches_job(job)) {
        let stderr_extension =
            if record_path.extension().is_some_and(|extension| extension == "OU") { "ER" } else { "err" };
        let paths = [record_path.to_owned(), record_path.with_extension(stderr_extension)];
        logs.extend(paths.map(|path| LogPath { path, is_shared: false }));
    }
    check_logs(&logs, job, None);
}

/// Checks the logs of `job`, which is a run of `script` if that is given.
pub fn check_job_logs(job: &mut Job, script: Option<&Script>) {
    if job.state.has_ended() {
        check_logs(&log_files::list_log_paths(job, script), job, script);
    }
}

impl Application {
    /// Returns the lines that explain the failure of `job`, from the log that says most. The logs may also be in
    /// `directories`, with the records that were named.
    pub fn read_failure_log(&self, job: &Job, directories: &[&Path]) -> Option<LogExcerpt> {
        let find_excerpt = |script: Option<&Script>| {
            let adjacent = directories.iter().flat_map(|directory| log_files::list_default_log_paths(directory, job));
            let logs = log_files::list_log_paths(job, script).into_iter().chain(adjacent);
            let excerpts = logs.filter_map(|log| {
                Some(build_excerpt(log.path.to_string_lossy().into(), &String::from_utf8_lossy(&read_log(&log, job)?)))
            });
            excerpts.max_by_key(|excerpt| {
                (!excerpt.causes.is_empty(), !excerpt.lines.is_empty(), is_error_log(&excerpt.path))
            })
        };
        // Before 24.05, Slurm's record does not name the logs.
        let names_logs = job.submission.as_ref().is_none_or(|submission| submission.stdout_path.is_some());
        let read_script_file = || crate::scripts::read_script(&crate::evidence::resolve_script_path(job)?).ok();
        let text = (!names_logs).then(read_script_file).flatten();
        find_excerpt(text.map(|text| Script::parse(text, Some(job.dialect))).as_ref())
    }
}

fn is_error_log(path: &str) -> bool {
    Path::new(path).extension().is_some_and(|extension| extension.to_string_lossy().starts_with(['e', 'E']))
}

fn check_logs(logs: &[LogPath], job: &mut Job, script: Option<&Script>) {
    // A log that is appended to also holds the ends of earlier jobs.
    let is_appended = script.is_some_and(|script| script.get_value("open-mode") == Some("append"));
    let own_logs = logs.iter().filter(|log| job.state.has_ended() && !(log.is_shared && is_appended));
    let texts: Vec<(&LogPath, Vec<u8>)> = own_logs.filter_map(|log| Some((log, read_log(log, job)?))).collect();
    // The scheduler's message names its job, and a retry appends to the log of the job that it follows.
    let is_current = |log: &LogPath, text: &[u8]| {
        !log.is_shared
            || find_limit_kill(text).is_none()
            || String::from_utf8_lossy(text).contains(&format!(" {}", job.get_number()))
    };
    let texts: Vec<Vec<u8>> =
        texts.into_iter().filter(|(log, text)| is_current(log, text)).map(|(_, text)| text).collect();
    // OpenPBS prints this line, with nothing after it, whenever file cache reached the limit.
    let has_succeeded = job.state == State::Completed && job.exit_code == Some(0);
    let is_cache_notice = |line: &[u8]| has_succeeded && line.trim_ascii().ends_with(b"limit exceeded:");
    let find_kill = |text: &Vec<u8>| {
        find_limit_kill(text)?;
        text.split(|&byte| byte == b'\n').filter(|line| !is_cache_notice(line)).filter_map(find_limit_kill).max()
    };
    if let Some(kill) = texts.iter().filter_map(find_kill).max() {
        return job.record_kill(kill);
    }
    if !matches!(job.state, State::Completed | State::Failed) {
        return;
    }
    let directory = job.submission.as_ref().and_then(|submission| submission.work_dir.as_deref()).unwrap_or_default();
    let read_source = |name: &str| {
        let path = Some(Path::new(directory).join(name)).filter(|path| path.is_file())?;
        String::from_utf8(files::read_small_file(&path).ok()?).ok()
    };
    let may_kill = match script {
        Some(script) => {
            ["kill", "pkill", "killall", "timeout"].iter().any(|word| script.get_body().uses_variable(word))
        }
        None => !job.has_caveat(Caveat::StatusAssumed),
    };
    let context = LogContext { has_failed: job.state == State::Failed, may_kill, read_source: &read_source };
    let Some(failure) = texts.iter().filter_map(|text| find_failure(&String::from_utf8_lossy(text), &context)).max()
    else {
        return;
    };
    match failure {
        Failure::HostMemory => {
            job.add_caveat(Caveat::AllocationFailed);
            return job.record_kill(State::OutOfMemory);
        }
        Failure::GpuMemory => job.add_caveat(Caveat::GpuOutOfMemory),
        Failure::Signal(signal) => job.signal = job.signal.or(Some(signal)),
        Failure::Crash => {}
    }
    if job.state == State::Completed && job.exit_code == Some(0) {
        job.add_caveat(Caveat::HiddenCrash);
    }
    job.state = State::Failed;
}
