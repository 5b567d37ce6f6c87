//! Finding a script's runs and matching them with it, against a stub scheduler and a fixed clock.

use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, UNIX_EPOCH};

use jobsize_advise::sizing::{Advice, RunMatch};
use jobsize_app::evidence::Options;
use jobsize_app::{Application, Config, Directories, Event};
use jobsize_core::usage::{Measurement, Memory, MemoryMetric, Source};
use jobsize_core::work::WorkField;
use jobsize_core::{Bytes, Dialect, Job, Resources, Seconds, State};
use jobsize_sched::{Query, Result, Scheduler, Sink};
use tempfile::TempDir;

const NOW: i64 = 1_800_000_000;
const EDIT_TIME: i64 = NOW - 10 * 86_400;
const SCRIPT: &str = "#!/bin/bash\n#SBATCH -J fit --mem=64G -t 24:00:00\n./fit\n";

#[derive(Default)]
struct StubScheduler {
    /// `None` makes every query fail.
    jobs: Option<Vec<Job>>,
    stored_script: Option<&'static str>,
}

impl Scheduler for StubScheduler {
    fn dialect(&self) -> Dialect {
        Dialect::Slurm
    }

    fn query_jobs(&self, _: &Query, sink: &mut Sink) -> Result<()> {
        let jobs = self.jobs.clone().ok_or(std::io::Error::other("the database is down"))?;
        jobs.into_iter().try_for_each(|job| sink.push_job(job))
    }

    fn query_running_jobs(&self, _: &[String], _: &mut Sink) -> Result<()> {
        Ok(())
    }

    fn fetch_script(&self, _: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.stored_script.map(Into::into))
    }

    fn build_script_words(&self, _: Option<&str>, _: &[String]) -> Result<Vec<String>> {
        panic!("advice must not submit a job")
    }

    fn cancel_jobs(&self, _: &[String]) -> Result<()> {
        panic!("advice must not cancel a job")
    }
}

/// A directory with `job.sh`, last modified at `EDIT_TIME`.
struct Project {
    directory: TempDir,
    variables: Vec<(&'static str, &'static str)>,
    warnings: Arc<Mutex<Vec<String>>>,
}

impl Project {
    fn new() -> Self {
        let project = Self { directory: TempDir::new().unwrap(), variables: Vec::new(), warnings: Arc::default() };
        fs::write(project.get_path("job.sh"), SCRIPT).unwrap();
        fs::write(
            project.get_path("site.toml"),
            "name = 'test'\n[[queues]]\nname = 'short'\nlimits.max_time = '03:00:00'\n",
        )
        .unwrap();
        let modified = UNIX_EPOCH + Duration::from_secs(EDIT_TIME as u64);
        File::open(project.get_path("job.sh")).unwrap().set_modified(modified).unwrap();
        project
    }

    fn get_path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Returns a completed run of `job.sh` that used 10 GiB for 2 hours.
    fn build_run(&self, id: u32, submitted: i64, arguments: &str) -> Job {
        let mut job = Job { id: id.to_string().into(), name: "fit".into(), state: State::Completed, ..Job::default() };
        (job.submitted, job.started, job.ended) = (Some(submitted), Some(submitted), Some(submitted + 7200));
        job.requested =
            Resources { mem_bytes: Some(Bytes::GIB * 64), seconds: Some(Seconds::DAY), ..Resources::default() };
        job.used.elapsed = Some(Seconds::HOUR * 2);
        job.used.memory =
            Some(Memory::from_total(Measurement::new_exact(Bytes::GIB * 10, Source::Accounting), MemoryMetric::Rss));
        let submission = job.submission_mut();
        submission.work_dir = Some(self.directory.path().display().to_string());
        submission.script_path = Some("job.sh".into());
        submission.command_line = Some(format!("sbatch job.sh {arguments}"));
        job
    }

    fn advise_with(&self, scheduler: StubScheduler) -> (Vec<RunMatch>, Advice) {
        let config = Config {
            site: Some(self.get_path("site.toml").display().to_string()),
            directories: Some(Directories::from_home(&self.get_path("home"))),
            variables: self.variables.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
            ..Config::default()
        };
        let warnings = self.warnings.clone();
        let record_warning = move |event: Event| {
            if let Event::Warning(message) = event {
                warnings.lock().unwrap().push(message.to_owned());
            }
        };
        let app = Application::new(config, record_warning).with_scheduler(Some(Box::new(scheduler))).with_clock(|| NOW);
        let (evidence, advice) = app.advise_script(&self.get_path("job.sh"), &[], &Options::default()).unwrap();
        (evidence.runs.iter().map(|run| run.run_match).collect(), advice)
    }

    fn advise_from(&self, jobs: Vec<Job>) -> (Vec<RunMatch>, Advice) {
        self.advise_with(StubScheduler { jobs: Some(jobs), stored_script: None })
    }
}

#[test]
fn run_after_last_edit_is_same_work() {
    let project = Project::new();
    let (matches, advice) = project.advise_from(vec![project.build_run(1, EDIT_TIME + 60, "")]);
    assert_eq!((matches, advice.advised.mem_bytes), (vec![RunMatch::SameScript], Some(Bytes::GIB * 13)));
}

#[test]
fn run_before_last_edit_is_only_similar() {
    let project = Project::new();
    let (matches, advice) = project.advise_from(vec![project.build_run(1, EDIT_TIME - 60, "")]);
    assert_eq!(matches, [RunMatch::Similar]);
    assert!(advice.advised.mem_bytes > Some(Bytes::GIB * 13), "{:?}", advice.advised);
}

#[test]
fn stored_script_overrides_modification_time() {
    for (stored_script, submitted, expected) in [
        (SCRIPT, EDIT_TIME - 60, RunMatch::SameScript),
        ("#!/bin/bash\n./other\n", EDIT_TIME + 60, RunMatch::Changed(WorkField::Commands)),
    ] {
        let project = Project::new();
        let jobs = Some(vec![project.build_run(1, submitted, "")]);
        assert_eq!(project.advise_with(StubScheduler { jobs, stored_script: Some(stored_script) }).0, [expected]);
    }
}

#[test]
fn two_runs_with_other_arguments_support_no_reduction() {
    let project = Project::new();
    let jobs = vec![project.build_run(1, EDIT_TIME + 60, "small"), project.build_run(2, EDIT_TIME + 120, "large")];
    let (matches, advice) = project.advise_from(jobs);
    assert_eq!((matches, advice.advised), (vec![RunMatch::Changed(WorkField::Arguments); 2], advice.current));
}

#[test]
fn same_name_in_other_directory_is_another_script() {
    let project = Project::new();
    let mut sibling = project.build_run(1, EDIT_TIME + 60, "");
    sibling.submission_mut().work_dir = Some(project.get_path("other").display().to_string());
    let unrelated = Job { id: "2".into(), name: "align".into(), submitted: Some(EDIT_TIME + 90), ..sibling.clone() };
    assert_eq!(project.advise_from(vec![sibling, unrelated]).0, [RunMatch::Unrelated; 2]);
}

#[test]
fn scheduler_failure_warns_and_blocks_reduction() {
    let project = Project::new();
    project.advise_from(vec![project.build_run(1, EDIT_TIME + 60, "")]);
    let (matches, advice) = project.advise_with(StubScheduler::default());
    assert_eq!((matches, advice.advised), (vec![RunMatch::SameScript], advice.current));
    assert!(project.warnings.lock().unwrap().iter().any(|message| message.contains("the database is down")));
}

#[test]
fn sbatch_variables_select_limits_and_are_not_written() {
    let project =
        Project { variables: vec![("SBATCH_PARTITION", "short"), ("SBATCH_MEM_PER_NODE", "8G")], ..Project::new() };
    let (_, advice) = project.advise_from(vec![project.build_run(1, EDIT_TIME + 60, "")]);
    assert_eq!((advice.request.walltime, advice.request.queue), (Some(Seconds::HOUR * 3), None));
    assert_eq!(advice.findings[0].rule, "overrides");
}
