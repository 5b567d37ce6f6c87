//! A script and its relevant runs: the sizing input shared by `advise` and `submit`.

mod comparison;
mod edits;
mod find;
mod lines;
mod overrides;
mod past_work;
mod run_match;
mod scriptless;

use std::path::{Path, PathBuf};

use anyhow::Result;
use comparison::MatchedRuns;
pub use edits::write_advised_script;
use jobsize_advise::sizing::{self, Advice, Candidate, RunMatch, SizingInput, StudyResult};
use jobsize_core::{Bytes, Dialect, Finding, Request, State};
use jobsize_model::Risk;
use jobsize_script::Script;
use jobsize_script::program::ProgramTraits;
pub(crate) use run_match::resolve_script_path;
pub use scriptless::ScriptlessAdvice;

use crate::Application;
use crate::files;
use crate::scripts::build_submission;

pub const FOREIGN_RUN_HINT: &str = "If it did this script's work, pass --work 1.";

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The next run's work over that of the measured runs. It also asserts that they are runs of this script.
    pub work: Option<f64>,
    /// Like `work`, for a run that is longer but no larger.
    pub time_factor: Option<f64>,
    /// A state in which the runs end by design.
    pub expected_state: Option<State>,
    /// The next run's input files and directories.
    pub input: Vec<PathBuf>,
    pub risk: Risk,
}

impl Options {
    fn apply_to<'a>(&self, input: SizingInput<'a>, app: &Application) -> SizingInput<'a> {
        SizingInput {
            work_factor: self.work,
            time_factor: self.time_factor,
            expected_state: self.expected_state,
            risk: self.risk,
            now: app.get_unix_time(),
            is_incomplete: app.has_missing_jobs(),
            ..input
        }
    }
}

impl Application {
    /// Sizes the script at `path` from `runs`, which are job IDs or files. With none, it finds the script's runs.
    pub fn advise_script(&self, path: &Path, runs: &[String], options: &Options) -> Result<(Evidence, Advice)> {
        let script = parse_script(&crate::scripts::read_script(path)?, self.get_site()?.dialect);
        if let Some((scheduler, _)) = script.find_other_scheduler() {
            anyhow::bail!("{} is a script for {scheduler}, which jobsize does not support", path.display());
        }
        let evidence = Evidence::collect(self, Some(path), script, runs, options, None)?;
        // The `SBATCH_*` variables choose the queue, and so the limits, but are never written into the script.
        let written = &evidence.script.request;
        let submission = build_submission(self, &[]);
        let submitted = match submission.environment.is_empty() {
            true => written.clone(),
            false => Script::parse_with_submission(evidence.script.bytes(), Some(written.dialect), submission).request,
        };
        let request = with_queue_of(&submitted, written.clone());
        let mut advice =
            evidence.compute_advice(&SizingInput { request: &request, ..evidence.build_sizing_input(self, options)? });
        advice.request = with_queue_of(written, advice.request);
        if submitted.compute_totals() != written.compute_totals() {
            let finding = Finding::new_warning(
                "overrides",
                "An SBATCH_* variable in your environment overrides this script's request.",
            );
            advice.findings.insert(
                0,
                finding.with_help("Unset it for this advice to take effect. `jobsize check` shows the result."),
            );
        }
        Ok((evidence, advice))
    }
}

fn with_queue_of(source: &Request, request: Request) -> Request {
    Request { queue: source.queue.clone(), qos: source.qos.clone(), ..request }
}

pub struct Evidence {
    pub script: Script,
    pub runs: Vec<Candidate<'static>>,
    /// The size of the next run's input, in the terms of the runs' sizes.
    input_bytes: Option<Bytes>,
    programs: ProgramTraits,
    /// Describes a named run that has no link to the script. `None` if `--work` is given.
    pub foreign_run: Option<String>,
    study_advice: Option<StudyResult>,
    /// The built-in profile that the runs name, if no site is in force.
    record_site: Option<jobsize_core::Site>,
    findings: Vec<Finding>,
}

impl Evidence {
    /// Loads the runs in `run_arguments`, or discovers runs if it is empty. `script` is at `path`, if it is a file.
    /// `arguments` are given for a submission that is being made now.
    pub fn collect(
        app: &Application,
        path: Option<&Path>,
        script: Script,
        run_arguments: &[String],
        options: &Options,
        arguments: Option<&[String]>,
    ) -> Result<Self> {
        let edit_records = path.map(|path| edits::load_edit_records(app, path)).unwrap_or_default();
        let target = run_match::TargetScript::new(path, &script, &edit_records);
        let stated_input = files::compute_total_size(&options.input)?;
        let (MatchedRuns { mut runs, work, input_bytes }, mut findings) = match run_arguments {
            [] => {
                let jobs = find::discover_jobs(app, &target, arguments.is_some())?;
                (comparison::match_runs(app, &target, jobs, arguments, stated_input), Vec::new())
            }
            _ => {
                let (jobs, findings) = find::load_named_runs(app, &target, run_arguments)?;
                (comparison::accept_named_runs(app, &target, jobs, stated_input), findings)
            }
        };
        findings.extend(arguments.is_none().then(|| overrides::check_overrides(app, &runs)).flatten());
        let is_confirmed = options.work.or(options.time_factor).is_some();
        let foreign_run =
            runs.iter().find(|run| run.run_match == RunMatch::Named && !is_confirmed && target.is_foreign(&run.job));
        let foreign_run =
            foreign_run.map(|run| format!("job {} is named {}, not {}", run.job.id, run.job.name, target.name));
        findings.extend(foreign_run.iter().map(|mismatch| {
            Finding::new_warning("other-names", format!("This may be another script's run: {mismatch}."))
                .with_help(FOREIGN_RUN_HINT)
        }));
        // A recording made outside a job does not identify the scheduler.
        let scheduler = runs.iter().find(|run| run.job.count_recorded_nodes().is_none()).map(|run| run.job.dialect);
        let script = match arguments.is_none() && scheduler.is_some_and(|dialect| dialect != script.dialect) {
            true => parse_script(script.bytes(), scheduler),
            false => script,
        };
        for edit in &edit_records {
            runs.iter_mut()
                .filter(|run| edit.run_ids.contains(&run.job.id))
                .for_each(|run| run.apply_known_request(&edit.previous_resources));
        }
        lines::update_command_lines(&mut runs, &script);
        if let Some(parse_error) = script.errors.first().filter(|_| arguments.is_none()) {
            let message = format!("The scheduler may refuse this script: {}", parse_error.message);
            findings.push(Finding::new_warning("refused", message).with_help("`jobsize check` says what to write."));
        }
        let find_study = |path| crate::studies::find_study_advice(app, path, &script, arguments.unwrap_or_default());
        let study_advice = path.filter(|_| !is_confirmed).map(find_study).transpose()?.flatten();
        // A PBS job's ID ends with its server.
        let cluster =
            runs.first().map(|run| run.job.id.split_once('.').map_or(&*run.job.cluster, |(_, server)| server));
        let cluster = cluster.filter(|_| app.get_site().is_ok_and(|site| site.name.is_empty()));
        let record_site = cluster.and_then(jobsize_core::Site::find_profile_for_records);
        findings.extend(record_site.iter().map(|site| {
            Finding::new_note("site-from-records", format!("The runs are from {}, so its profile applies.", site.name))
        }));
        Ok(Self {
            script,
            runs,
            foreign_run,
            record_site,
            study_advice,
            input_bytes,
            programs: work.programs,
            findings,
        })
    }

    pub fn build_sizing_input<'a>(&'a self, app: &'a Application, options: &Options) -> Result<SizingInput<'a>> {
        let sizing_input =
            SizingInput::for_script(&self.script, &self.runs, self.record_site.as_ref().unwrap_or(app.get_site()?));
        Ok(SizingInput {
            study_result: self.study_advice.as_ref(),
            input_bytes: self.input_bytes,
            programs: Some(&self.programs),
            ..options.apply_to(sizing_input, app)
        })
    }

    pub fn compute_advice(&self, sizing_input: &SizingInput) -> Advice {
        let mut advice = sizing::compute_advice(sizing_input);
        advice.findings.extend(self.findings.iter().cloned());
        advice.findings.sort_by_key(|finding| finding.severity);
        advice
    }
}

/// Parses `bytes` in the dialect `scheduler`, unless the script is clearly in another dialect.
fn parse_script(bytes: &[u8], scheduler: Option<Dialect>) -> Script {
    let detected = Script::parse(bytes, None);
    if scheduler.is_none_or(|dialect| dialect == detected.dialect) {
        return detected;
    }
    let hinted = Script::parse(bytes, scheduler);
    let is_hint_compatible = hinted.errors.len() <= detected.errors.len()
        && (detected.directives.is_empty() || !hinted.directives.is_empty());
    if is_hint_compatible { hinted } else { detected }
}
