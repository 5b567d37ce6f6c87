//! Converts the options of `study run` into points, each with its script and maximum cost.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::path::Path;

use anyhow::{Context as _, Result, bail, ensure};
use jobsize_advise::study::{self, Axis, AxisValue};
use jobsize_core::{Dialect, Finding, Request, Resources, Seconds, Site};
use jobsize_script::Script;
use serde::Serialize;

use super::isolation::{Isolation, TrialPaths};
use super::options::StudyOptions;
use super::submission::get_dependency;
use crate::Application;
use crate::copy;
use crate::studies::{Trial, hazards};

/// Variables that are set to the trial's copy of the submit directory.
pub const LOCATION_VARIABLES: [&str; 2] = ["SLURM_SUBMIT_DIR", "PBS_O_WORKDIR"];
const THREAD_VARIABLES: [&str; 5] =
    ["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMEXPR_NUM_THREADS", "JULIA_NUM_THREADS"];
const MAX_TRIAL_COUNT: usize = 200;

#[derive(Serialize)]
pub struct Plan {
    pub axis: Axis,
    pub points: Vec<Point>,
    #[serde(rename = "repeat")]
    pub repeat_count: u32,
    /// Whether each trial waits for the previous one, which is required when trials may share files.
    #[serde(rename = "one_at_a_time")]
    pub is_sequential: bool,
    #[serde(flatten)]
    pub isolation: Isolation,
    pub findings: Vec<Finding>,
    #[serde(skip)]
    size_variable: String,
    /// The job name of the script outside a study.
    #[serde(skip)]
    pub job_name: String,
    #[serde(skip)]
    pub inherited_variables: BTreeMap<String, usize>,
}

#[derive(Serialize)]
pub struct Point {
    pub value: AxisValue,
    /// The resources allocated to one trial.
    pub requested: Resources,
    #[serde(skip)]
    pub script: Script,
}

/// The cost if every trial runs to its time limit. Undefined if a trial has no limit.
#[derive(Clone, Copy, Serialize)]
pub struct Cost {
    pub core_hours: f64,
    pub gpu_hours: f64,
}

impl Plan {
    /// `submitted_script` is `script` with the command line's options applied.
    pub fn new(
        app: &Application,
        options: &StudyOptions,
        script: &Script,
        submitted_script: &Script,
        site: &Site,
        work_dir: &Path,
    ) -> Result<Self> {
        ensure!(script.get_body().is_shell, "a study needs a shell script; call this one from a short shell script");
        ensure!(
            script.request.array.is_none(),
            "a study runs single jobs; take --array out, and fix one typical index"
        );
        if let Some(parse_error) = script.errors.first().filter(|_| !options.local) {
            bail!("the scheduler would refuse this script ({}); see `jobsize check`", parse_error.message);
        }
        let (axis, mut values) = (options.axis, list_values(options, &script.request, site));
        let mut unique_values = rustc_hash::FxHashSet::default();
        values.retain(|value| unique_values.insert(value.to_string()));
        ensure!(values.len() > 1, "a study needs two or more values of {}, and has {}", axis.get_name(), values.len());
        let repeat_count = options.repeat.unwrap_or(if axis == Axis::NodeType { 3 } else { 1 });
        let max_trial_count =
            site.command_limits.study_jobs.filter(|_| !options.local).map_or(MAX_TRIAL_COUNT, |cap| cap as usize);
        ensure!(
            values.len() * repeat_count as usize <= max_trial_count,
            "a study may have {max_trial_count} trials at most"
        );
        ensure!(!options.local || matches!(axis, Axis::Cpus | Axis::Size), "--local can vary only --cpus or --size");
        let size_variable = options.size_variable.clone();
        ensure!(
            axis != Axis::Size || script.get_body().uses_variable(&size_variable),
            "the script never uses ${size_variable}, so every trial would run alike; \
             use it, or name yours with --size-variable"
        );
        let points: Vec<_> =
            values.into_iter().map(|value| build_point(options, script, axis, value, site)).collect::<Result<_>>()?;
        let assessment = hazards::assess_script(app, submitted_script, &options.arguments, work_dir);
        let isolation =
            Isolation::new(app, options, submitted_script, &assessment, work_dir, points.len() * repeat_count as usize);
        let mut findings = Vec::from_iter(study::check_hard_coded_count(script, axis));
        if !options.local && isolation.copy_bytes.is_some() && get_dependency(submitted_script).is_some() {
            let finding = Finding::new_warning(
                "copied-early",
                "The copies are made now, so they lack what the awaited jobs write here.",
            );
            findings.push(finding.with_help("If the trials read that, start the study later, or pass --in-place."));
        }
        let get_file_name = || options.script.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self {
            axis,
            points,
            repeat_count,
            is_sequential: options.sequential || !isolation.risks.is_empty(),
            isolation,
            job_name: submitted_script.request.name.as_ref().map_or_else(get_file_name, |name| name.to_string()),
            inherited_variables: assessment.inherited_variables,
            findings,
            size_variable,
        })
    }

    /// Returns the trials with replicates interleaved, so that a period of high load does not bias one point.
    pub fn build_trials(&self) -> Vec<Trial> {
        let sanitize_value =
            |value: &AxisValue| value.to_string().replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "_");
        let numbered_points = (0..self.repeat_count).flat_map(|_| &self.points).zip(1..);
        numbered_points
            .map(|(point, number)| Trial {
                name: format!("{number:02}-{}", sanitize_value(&point.value)),
                value: point.value.clone(),
                stage: crate::studies::Stage::Planned,
            })
            .collect()
    }

    pub fn find_point(&self, trial: &Trial) -> Result<&Point> {
        self.points
            .iter()
            .find(|point| point.value == trial.value)
            .context("the saved study has a trial that this plan lacks")
    }

    pub fn compute_digest(&self, options: &StudyOptions, work_dir: &Path) -> u64 {
        let points: Vec<_> = self.points.iter().map(|point| (point.value.to_string(), point.script.bytes())).collect();
        rustc_hash::FxBuildHasher.hash_one((
            points,
            self.repeat_count,
            work_dir,
            options.local,
            &self.size_variable,
            [&options.submit_args[..], &options.arguments].concat(),
        ))
    }

    pub fn compute_max_cost<'a>(&self, trials: impl IntoIterator<Item = &'a Trial>) -> Option<Cost> {
        trials.into_iter().try_fold(Cost { core_hours: 0.0, gpu_hours: 0.0 }, |cost, trial| {
            let allocated = self.find_point(trial).ok()?.requested;
            let compute_hours =
                |count: Option<u32>| Some(f64::from(count.unwrap_or(0)) * allocated.seconds?.as_hours());
            Some(Cost {
                core_hours: cost.core_hours + compute_hours(allocated.cpus)?,
                gpu_hours: cost.gpu_hours + compute_hours(allocated.gpus)?,
            })
        })
    }

    /// Returns the script that `trial` runs in `paths`.
    pub fn build_trial_script(&self, trial: &Trial, paths: &TrialPaths) -> Result<Script> {
        let Point { script, value, .. } = self.find_point(trial)?;
        let part = &script.request.parts[0];
        let to_text =
            |path: &Path| path.to_str().map(str::to_owned).context("the study's directory needs a UTF-8 name");
        let submit_directory = to_text(&paths.submit_directory)?;
        let mut variables = vec![("JOBSIZE_TRIAL_DIR", to_text(&paths.trial_directory)?)];
        variables.extend(LOCATION_VARIABLES.map(|name| (name, submit_directory.clone())));
        // Scripts derive input names from the job name, which the trial's submission overrides.
        variables.push((
            match script.dialect {
                Dialect::Slurm => "SLURM_JOB_NAME",
                Dialect::Pbs | Dialect::Torque => "PBS_JOBNAME",
            },
            self.job_name.clone(),
        ));
        let counts =
            [("JOBSIZE_CPUS", part.get_cpus_per_task()), ("JOBSIZE_TASKS", part.tasks), ("JOBSIZE_GPUS", part.gpus)];
        variables.extend(counts.map(|(name, count)| (name, count.to_string())));
        match self.axis {
            Axis::Size => variables.push((&self.size_variable, value.to_string())),
            Axis::Cpus | Axis::Split => {
                let srun = (script.dialect == Dialect::Slurm).then_some("SRUN_CPUS_PER_TASK");
                variables.extend(
                    THREAD_VARIABLES.into_iter().chain(srun).map(|name| (name, part.get_cpus_per_task().to_string())),
                );
            }
            _ => {}
        }
        let variables: Vec<_> = variables.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        // PBS starts a job in the home directory, and Slurm falls back to /tmp.
        let start_directory = copy::quote_shell_word(&to_text(&paths.start_directory)?)?;
        Ok(copy::insert_after_header(
            script,
            &format!("{}; cd {start_directory} || exit 1", copy::format_exports(script, &variables)?),
        ))
    }
}

fn list_values(options: &StudyOptions, request: &Request, site: &Site) -> Vec<AxisValue> {
    match options.axis {
        Axis::NodeType if options.values.is_empty() => study::list_node_type_values(request, site),
        Axis::Split if options.values.is_empty() => {
            let cores = request.parts[0].cpus / request.parts[0].nodes.unwrap_or(1).max(1);
            let threads = (1..=cores.min(4096)).filter(|threads| cores.is_multiple_of(*threads));
            threads.map(|threads| AxisValue::Name(format!("{}x{threads}", cores / threads))).collect()
        }
        _ => options.values.clone(),
    }
}

fn build_point(options: &StudyOptions, script: &Script, axis: Axis, value: AxisValue, site: &Site) -> Result<Point> {
    let describe_failure = || format!("can't run {}", axis.format_value(&value));
    let mut request = study::build_point_request(&script.request, axis, &value, site).with_context(describe_failure)?;
    let step = Seconds(request.dialect.syntax().time_unit_seconds);
    request.walltime = options.time.map(|time| time.round_up(step)).or(request.walltime);
    let script = script.edit(&request).with_context(describe_failure)?;
    if options.local {
        return Ok(Point { value, requested: request.compute_totals(), script });
    }
    let placement = site.compute_placement(&request);
    if let Some(violation) = placement.violations.first() {
        bail!("{}: {violation}", describe_failure());
    }
    ensure!(
        placement.is_possible(),
        "{}: no node type on this site satisfies the request; see `jobsize nodes`",
        describe_failure()
    );
    Ok(Point { requested: placement.granted, value, script })
}
