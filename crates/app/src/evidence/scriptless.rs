//! Sizes jobs that have no script, such as those of `--wrap`, `srun`, submitit and dask-jobqueue.

use std::borrow::Cow;

use anyhow::{Context as _, Result, ensure};
use jobsize_advise::sizing::{self, Advice, Candidate, RunMatch, SizingInput};
use jobsize_advise::summary::{infer_request, list_spec_options};
use jobsize_advise::work::WorkSet;
use jobsize_core::text::format_list;
use jobsize_core::{Job, Request, RequestPart, Text};
use jobsize_model::compute_name_stem;

use super::Options;
use crate::{Application, files, runs};

/// The logs of this many of the newest runs are read.
const MAX_CHECKED_LOG_COUNT: usize = 300;

pub struct ScriptlessAdvice {
    pub job_name: Text,
    pub advice: Advice,
    /// The options of sbatch, srun or qsub that state the whole advised request.
    pub flags: Vec<String>,
    /// The runs from which the advice was computed.
    pub jobs: Vec<Job>,
}

impl Application {
    /// Sizes `jobs`: those in `run_arguments`, or else in the history, that are called `name` if that is given.
    pub(crate) fn advise_jobs(
        &self,
        mut jobs: Vec<Job>,
        run_arguments: &[String],
        name: Option<&str>,
        options: &Options,
    ) -> Result<ScriptlessAdvice> {
        jobs.sort_by_key(|job| job.submitted);
        jobs.iter_mut().rev().take(MAX_CHECKED_LOG_COUNT).for_each(|job| runs::check_job_logs(job, None));
        let newest = jobs.iter().rfind(|job| job.state.has_ended()).or(jobs.last()).with_context(|| match name {
            Some(name) => format!("found no job named {name}; `jobsize report` lists your jobs"),
            None => format!("found no job in {}", format_list(run_arguments, 3)),
        })?;
        let mut names: Vec<_> = jobs.iter().map(|job| compute_name_stem(&job.name)).collect();
        names.sort();
        names.dedup();
        ensure!(
            names.len() == 1 || name.is_some(),
            "these are jobs of several names ({}); choose one with --name, or give the script first",
            format_list(&names, 3)
        );
        let site = self.get_site()?;
        let task_count = jobs.iter().filter(|job| job.requested == newest.requested).filter_map(|job| job.tasks).max();
        let request = infer_request(newest, task_count.unwrap_or(1), site);
        let mut work = WorkSet::default();
        jobs.iter().for_each(|job| work.insert(job));
        // A name alone does not say that its jobs do the same work.
        let run_match = if run_arguments.is_empty() && work.is_mixed() { RunMatch::Similar } else { RunMatch::Named };
        let candidates: Vec<Candidate> =
            jobs.iter().map(|job| Candidate { job: Cow::Borrowed(job), run_match }).collect();
        let input = SizingInput {
            input_bytes: files::compute_total_size(&options.input)?,
            ..SizingInput::new(&request, &candidates, site)
        };
        let advice = sizing::compute_advice(&options.apply_to(input, self));
        let flags = match list_spec_options(newest, &request, &advice.request) {
            Some(flags) => flags,
            None => list_flags(&advice.request).context("could not turn the advice into options")?,
        };
        Ok(ScriptlessAdvice { job_name: newest.name.clone(), advice, flags, jobs })
    }
}

fn list_flags(request: &Request) -> Result<Vec<String>, jobsize_script::EditError> {
    let default_part = RequestPart { nodes: Some(1), tasks: 1, cpus: 1, ..RequestPart::default() };
    let default = Request { parts: vec![default_part], walltime: None, ..request.clone() };
    let mut flags = jobsize_script::build_submit_args(&default, request)?;
    // The flags replace the user's, so one CPU is stated too.
    if request.dialect == jobsize_core::Dialect::Slurm && !flags.iter().any(|flag| flag.starts_with("--cpus-per-task"))
    {
        flags.push(format!("--cpus-per-task={}", request.parts[0].get_cpus_per_task()));
    }
    Ok(jobsize_script::group_option_words(&flags))
}
