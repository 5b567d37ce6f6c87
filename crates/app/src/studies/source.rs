//! Loads the measurements for a study report from a study, a table or ordinary runs.

use std::io::Read;
use std::path::Path;

use anyhow::{Context as _, Result, bail, ensure};
use jobsize_advise::sizing::{SizedResource, StudyResult};
use jobsize_advise::study::{self, Axis, Report, ReportOptions, Sample, Table, TableError};
use jobsize_core::text::{format_count, format_list};
use jobsize_core::{Finding, Job, State};
use jobsize_sched::Input;
use jobsize_script::Script;
use regex_lite::Regex;

use super::{LOG_FILE, Study};
use crate::Application;
use crate::runs::{self, Filter};

/// Far above the size of a table with the maximum row count. A larger file is treated as job records.
const MAX_TABLE_BYTES: u64 = 4 << 20;
const TABLE_HINT: &str = "a table needs a header such as `cpus,seconds`: one of cpus, tasks, nodes, gpus, size, \
    node_type or split, with seconds or throughput";

pub struct MeasurementSource {
    pub title: String,
    pub axis: Axis,
    pub samples: Vec<Sample>,
    pub study: Option<Study>,
    findings: Vec<Finding>,
}

impl MeasurementSource {
    /// Loads the study, table or runs in `names`, or the newest study if `names` is empty.
    pub fn load(app: &Application, names: &[String], axis: Option<Axis>) -> Result<Self> {
        let study = match names {
            [] => Some(Study::select_by_name_or_newest(app, None)?),
            [name] => Study::find(app, name)?,
            _ => None,
        };
        if let Some(mut study) = study {
            study.refresh(app)?;
            return Ok(Self::from_study(study));
        }
        let load_from_records = || Self::from_jobs(app, &runs::load_jobs(app, names, &Filter::default())?, axis);
        let [name] = names else { return load_from_records() };
        let Some(text) = read_table_text(name)? else { return load_from_records() };
        match study::read_table(&text) {
            Some(table) if name == "-" || study::has_leading_axis(&text) => Self::from_table(name, &text, table),
            Some(table) => {
                let has_finished = |job: &Job| job.state == State::Completed && job.used.elapsed.is_some();
                match runs::load_jobs(app, names, &Filter::default()) {
                    Ok(jobs) if jobs.iter().any(has_finished) => Self::from_jobs(app, &jobs, axis),
                    _ => Self::from_table(name, &text, table),
                }
            }
            // Standard input can be read only once, so it must be a table.
            None if name == "-" => {
                bail!(
                    "standard input holds no table with a header such as `cpus,seconds`; save job records to a file first"
                )
            }
            None => {
                let jobs = runs::load_jobs(app, names, &Filter::default())
                    .map_err(|error| anyhow::anyhow!("{error:#}\nAs measurements, {TABLE_HINT}."))?;
                Self::from_jobs(app, &jobs, axis)
            }
        }
    }

    fn from_study(study: Study) -> Self {
        let format_excluded_trials = |has_ended: bool| {
            let trials =
                study.trials.iter().filter(move |trial| trial.has_ended() == has_ended && trial.get_sample().is_none());
            Some(format_list(trials.map(|trial| format!("{} ({})", trial.name, trial.get_state_name())), 6))
                .filter(|list| !list.is_empty())
        };
        let failed_finding = format_excluded_trials(true).map(|list| {
            Finding::new_warning("failed-trials", format!("Left out: {list}."))
                .with_help(format!("Their logs are in {}.", study.directory.display()))
        });
        let unfinished_finding = format_excluded_trials(false)
            .map(|list| Finding::new_warning("unfinished-trials", format!("Not ended yet: {list}.")));
        Self {
            title: format!("Study {}", study.get_name()),
            axis: study.axis,
            samples: study.trials.iter().filter_map(|trial| trial.get_sample().cloned()).collect(),
            findings: failed_finding.into_iter().chain(unfinished_finding).collect(),
            study: Some(study),
        }
    }

    fn from_table(name: &str, text: &str, table: Result<Table, TableError>) -> Result<Self> {
        ensure!((text.len() as u64) < MAX_TABLE_BYTES, "{name} is over the limit of 4 MiB for a table");
        let (axis, samples, unfinished_lines) = table.with_context(|| name.to_owned())?;
        let message =
            format!("Left out, with no result: line {}.", format_list(unfinished_lines.iter().map(u64::to_string), 6));
        let findings =
            Vec::from_iter((!unfinished_lines.is_empty()).then(|| Finding::new_warning("failed-trials", message)));
        Ok(Self { title: name.to_owned(), axis, samples, study: None, findings })
    }

    fn from_jobs(app: &Application, jobs: &[Job], axis: Option<Axis>) -> Result<Self> {
        let site = app.get_site()?;
        let axis = axis
            .or_else(|| study::infer_axis(jobs, site))
            .context("the completed runs don't differ in nodes, GPUs, tasks, CPUs, node type or input size")?;
        let (mut samples, mut excluded_jobs) = (Vec::new(), Vec::new());
        for job in jobs {
            match study::build_sample(job, axis, None, site) {
                Some(sample) => samples.push(sample),
                None => excluded_jobs.push(format!("{} ({})", job.id, job.state.as_str())),
            }
        }
        let mut findings =
            vec![Finding::new_note("same-work", "The comparison holds only if these runs did the same work.")];
        findings.retain(|_| axis != Axis::Size);
        findings.extend(
            (!excluded_jobs.is_empty()).then(|| {
                Finding::new_warning("failed-trials", format!("Left out: {}.", format_list(excluded_jobs, 6)))
            }),
        );
        let has_gpu_input_wait = |job: &&Job| {
            jobsize_advise::diagnose::SeriesSummary::from_job(job)
                .and_then(|summary| summary.get_gpu_wait_fraction())
                .is_some()
        };
        findings.extend(jobs.iter().find(has_gpu_input_wait).map(|job| {
            Finding::new_warning("gpu-waiting", format!("In {} the GPU waited for input.", job.id))
                .with_help("Fix that before adding GPUs.")
        }));
        Ok(Self { title: format_count(jobs.len(), "run"), axis, samples, study: None, findings })
    }

    /// Sets each sample's rate, which is compared instead of its time, to the last number that `pattern` captures in
    /// the trial's log.
    pub fn load_rates_from_logs(&mut self, pattern: &Regex) -> Result<()> {
        let study = self
            .study
            .as_ref()
            .context("--rate reads the logs of a study; for other runs, write the rates in a table")?;
        self.samples.clear();
        for trial in &study.trials {
            let Some(sample) = trial.get_sample() else { continue };
            let log = study.get_trial_directory(trial).join(LOG_FILE);
            let file = std::fs::File::open(&log).with_context(|| format!("could not read {}", log.display()))?;
            let tail = Input::from_file(&file)?.into_tail()?;
            let parse_capture =
                |captures: regex_lite::Captures| captures.get(1).or(captures.get(0))?.as_str().parse::<f64>().ok();
            let rate = pattern
                .captures_iter(&String::from_utf8_lossy(&tail))
                .filter_map(parse_capture)
                .last()
                .filter(|&rate| rate > 0.0);
            let rate =
                rate.with_context(|| format!("the pattern captures no number near the end of {}", log.display()))?;
            self.samples.push(Sample { rate: Some(rate), ..sample.clone() });
        }
        Ok(())
    }

    pub fn build_report(&self, query: &ReportOptions) -> Result<Report> {
        let messages = self.findings.iter().flat_map(|finding| [Some(&*finding.message), finding.help.as_deref()]);
        let details = messages.flatten().collect::<Vec<_>>().join(" ");
        let mut report = study::build_report(self.axis, &self.samples, query).map_err(|error| match error {
            study::ReportError::NoTimedTrials => anyhow::anyhow!("{}: {error}. {details}", self.title),
            _ => error.into(),
        })?;
        report.findings.splice(0..0, self.findings.iter().cloned());
        Ok(report)
    }
}

/// Reads up to `MAX_TABLE_BYTES` of the file `name` or of standard input. Returns `None` for a directory or a job ID.
fn read_table_text(name: &str) -> Result<Option<String>> {
    let source: Box<dyn Read> = match name {
        "-" => Box::new(std::io::stdin()),
        _ if Path::new(name).is_dir() || !Path::new(name).exists() => return Ok(None),
        _ => Box::new(std::fs::File::open(name).with_context(|| format!("could not read {name}"))?),
    };
    let mut bytes = Vec::new();
    Input::new(source)?
        .take(MAX_TABLE_BYTES)
        .read_to_end(&mut bytes)
        .with_context(|| format!("could not read {name}"))?;
    Ok(Some(String::from_utf8_lossy(&bytes).into_owned()))
}

/// Returns the request recommended by the newest study of a resource count that matches the current `script` and
/// `arguments`, if it has finished.
pub fn find_study_advice(
    app: &Application,
    path: &Path,
    script: &Script,
    arguments: &[String],
) -> Result<Option<StudyResult>> {
    let path = std::fs::canonicalize(path)?;
    let is_applicable = |study: &Study| {
        study.script == path
            && study.arguments_digest == super::digest_arguments(arguments)
            && study.axis.is_count()
            && study.scheduler.is_some()
            && study.work_digest == script.get_body().work_digest
    };
    let Some(mut study) = Study::list_all(app)?.into_iter().rfind(is_applicable) else { return Ok(None) };
    if study.refresh(app).is_err() || !study.trials.iter().all(super::Trial::has_ended) {
        return Ok(None);
    }
    let (site, name) = (app.get_site()?, study.get_name());
    let Ok(report) = MeasurementSource::from_study(study).build_report(&ReportOptions::new(site)) else {
        return Ok(None);
    };
    let resource = match report.axis {
        Axis::Nodes => SizedResource::Nodes,
        Axis::Gpus => SizedResource::Gpus,
        _ => SizedResource::Cpus,
    };
    let request = study::build_recommended_request(&script.request, Some(script), &report, true, site).ok();
    Ok(request.map(|request| StudyResult { resource, request, reason: format!("by study {name}: {}", report.reason) }))
}
