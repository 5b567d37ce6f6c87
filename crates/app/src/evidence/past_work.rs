//! Reconstructs the work of runs that no recorder identified, from their scripts, command lines and files' times.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use jobsize_advise::work::{identify_submit_line, parse_submit_line};
use jobsize_core::work::{WorkIdentity, is_redacted};
use jobsize_core::{Job, Text};
use jobsize_script::{Script, Submission, SubmitLine};
use rustc_hash::FxHashMap;

use super::run_match::{self, ScriptLocation, TargetScript};
use crate::copy::Attempt;
use crate::work::{Invocation, JobVariables, WorkInspector, resolve_start_directory};
use crate::{Application, history, runs};

/// Each script costs one scheduler query, the first time only.
const MAX_SCRIPT_FETCH_COUNT: usize = 8;

/// One job of a submission that may be a run of the script.
pub struct PastRun {
    pub job: Job,
    pub location: ScriptLocation,
    /// The modification time of its record in the script's directory, if any.
    pub record_mtime: Option<i64>,
}

pub struct WorkReconstructor<'a> {
    app: &'a Application,
    target: &'a TargetScript<'a>,
    /// Stands in for the directory of a run that has none on this machine.
    default_directory: &'a Path,
    remaining_fetch_count: usize,
    scripts_by_path: FxHashMap<PathBuf, Option<(i64, Rc<Script>)>>,
}

impl<'a> WorkReconstructor<'a> {
    pub fn new(app: &'a Application, target: &'a TargetScript<'a>, default_directory: &'a Path) -> Self {
        let scripts_by_path = FxHashMap::default();
        Self { app, target, default_directory, remaining_fetch_count: MAX_SCRIPT_FETCH_COUNT, scripts_by_path }
    }

    /// Fills in the work of each of `runs` that has none, and stores it so that it is reconstructed once.
    pub fn fill_identities(&mut self, runs: &mut [PastRun], inspector: &mut WorkInspector) {
        let lacks_identity =
            |run: &&mut PastRun| run.job.submission.as_ref().is_none_or(|submission| submission.work.is_none());
        let mut pending: Vec<&mut PastRun> = runs.iter_mut().filter(lacks_identity).collect();
        let mut completed_jobs = Vec::new();
        pending.retain_mut(|run| {
            let is_completed = self.copy_from_attempt(&mut run.job);
            completed_jobs.extend((is_completed && run.job.state.has_ended()).then(|| run.job.clone()));
            !is_completed
        });
        pending.sort_by_key(|run| run.location == ScriptLocation::OtherDirectory);
        let scripts: Vec<_> = pending.iter().map(|run| self.find_script(run)).collect();
        let known_runs: Vec<_> =
            pending.into_iter().zip(scripts).filter_map(|(run, script)| Some((run, script?))).collect();
        let lines = self.fetch_command_lines(known_runs.iter().map(|(run, _)| &run.job));
        for (run, script) in known_runs {
            let line = lines.get(run.job.get_number()).cloned().or_else(|| parse_submit_line(&run.job));
            let identity = self.identify_run(run, &script, line, inspector);
            let script_path = run_match::resolve_script_path(&run.job).map(|path| path.to_string_lossy().into_owned());
            let submission = run.job.submission_mut();
            submission.work_digest.get_or_insert(script.get_body().work_digest);
            (submission.work, submission.script_path) = (Some(identity), submission.script_path.take().or(script_path));
            let is_from_history = submission.work_dir.as_ref().is_some_and(|directory| Path::new(directory).is_dir());
            completed_jobs.extend((is_from_history && run.job.state.has_ended()).then(|| run.job.clone()));
        }
        history::save_jobs(self.app, &completed_jobs);
    }

    /// Copies what jobsize stored when it submitted `job`. Returns whether that includes its work.
    fn copy_from_attempt(&self, job: &mut Job) -> bool {
        let Some(stored) = Attempt::load_for_job(self.app, job).ok().flatten().map(|attempt| attempt.submission) else {
            return false;
        };
        let submission = job.submission_mut();
        submission.script_path = submission.script_path.take().or(stored.script_path);
        submission.work_digest = submission.work_digest.or(stored.work_digest);
        submission.input_bytes = submission.input_bytes.or(stored.input_bytes);
        submission.work = stored.work;
        submission.work.is_some()
    }

    /// Returns the script that `run` ran: the scheduler's copy, or else its file if that has not changed since.
    fn find_script(&mut self, run: &PastRun) -> Option<Rc<Script>> {
        let (job, own_body) = (&run.job, self.target.script.get_body());
        let digest = job.submission.as_ref().and_then(|submission| submission.work_digest);
        let is_own_script =
            digest.is_some_and(|digest| [own_body.work_digest, own_body.command_digest].contains(&digest));
        if let Some(script) = (!is_own_script).then(|| self.fetch_script(job)).flatten() {
            return Some(Rc::new(script));
        }
        let is_unchanged =
            run.location == ScriptLocation::SameFile && self.target.is_unchanged_since_run(job, run.record_mtime);
        if is_own_script || is_unchanged && digest.is_none() {
            return Some(Rc::new(self.target.script.clone()));
        }
        let read_script = |path: &PathBuf| {
            let modified = fs::metadata(path).ok().filter(fs::Metadata::is_file)?.mtime();
            Some((modified, Rc::new(Script::parse(crate::scripts::read_script(path).ok()?, Some(job.dialect)))))
        };
        let path = run_match::resolve_script_path(job).filter(|_| digest.is_none())?;
        let (modified, script) = self.scripts_by_path.entry(path).or_insert_with_key(read_script).clone()?;
        (Some(modified) <= job.submitted).then_some(script)
    }

    fn fetch_script(&mut self, job: &Job) -> Option<Script> {
        let has_directory = job.submission.as_ref().is_some_and(|submission| submission.work_dir.is_some());
        let scheduler = self.app.get_scheduler().filter(|_| has_directory && self.remaining_fetch_count > 0)?;
        let bytes = scheduler.fetch_script(job.get_number()).ok().flatten();
        // If the scheduler has no script for a newer job, it has none for older jobs.
        self.remaining_fetch_count = if bytes.is_some() { self.remaining_fetch_count - 1 } else { 0 };
        Some(Script::parse(bytes?, Some(job.dialect)))
    }

    /// Queries the command lines of the `jobs` whose stored ones are redacted, since their values name the inputs.
    fn fetch_command_lines<'b>(&self, jobs: impl Iterator<Item = &'b Job>) -> FxHashMap<Text, SubmitLine> {
        let has_redacted_line = |job: &&Job| {
            job.submission.as_ref().and_then(|submission| submission.command_line.as_deref()).is_some_and(is_redacted)
        };
        let submit_times: FxHashMap<&str, Option<i64>> =
            jobs.filter(has_redacted_line).map(|job| (job.get_number(), job.submitted)).collect();
        let Some(scheduler) = self.app.get_scheduler().filter(|_| !submit_times.is_empty()) else {
            return FxHashMap::default();
        };
        let fetched = runs::fetch_jobs(self.app, scheduler, submit_times.keys().map(|id| id.to_string()).collect())
            .unwrap_or_default();
        let same_jobs = fetched.iter().filter(|job| submit_times.get(job.get_number()) == Some(&job.submitted));
        same_jobs.filter_map(|job| Some((job.get_number().into(), parse_submit_line(job)?))).collect()
    }

    fn identify_run(
        &self,
        run: &PastRun,
        script: &Script,
        line: Option<SubmitLine>,
        inspector: &mut WorkInspector,
    ) -> WorkIdentity {
        let job = &run.job;
        let options = line.as_ref().map(|line| line.options.clone()).unwrap_or_default();
        let submitted =
            Script::parse_with_submission(script.bytes(), Some(job.dialect), Submission::with_options(options));
        let work_dir = job.submission.as_ref().and_then(|submission| submission.work_dir.as_deref()).map(Path::new);
        let work_dir = work_dir.filter(|directory| directory.is_dir());
        // The words of a wrapped command are the script, not its arguments.
        let line = line.map(|line| {
            if submitted.get_directive("wrap").is_some() { SubmitLine { arguments: Vec::new(), ..line } } else { line }
        });
        let invocation = Invocation {
            script,
            directory: &work_dir
                .map_or(self.default_directory.to_owned(), |path| resolve_start_directory(&submitted, path)),
            arguments: line.as_ref().map_or(&[], |line| &line.arguments),
            variables: JobVariables::from_submission(&submitted, &self.app.config.variables, false),
            started: Some(run_match::find_input_time(job, run.record_mtime, work_dir.is_some()).unwrap_or(i64::MAX)),
        };
        let identity = inspector.inspect(&invocation).next.identity;
        WorkIdentity {
            arguments: line.as_ref().and_then(|line| identify_submit_line(line, &self.app.get_salt()).arguments),
            ..identity
        }
    }
}
