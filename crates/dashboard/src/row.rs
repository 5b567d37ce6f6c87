//! Builds one row of the jobs table.

use std::borrow::Cow;

use jobsize_advise::summary::{ColorBand, Efficiency, Resource, Totals, is_limit_exceeded};
use jobsize_core::text::escape_control_characters;
use jobsize_core::{Bytes, Finding, Job, Seconds, Severity, Site, State};
use jobsize_render::report::format_efficiency;
use serde::Serialize;

use crate::larger_runs::LARGER_RUNS_RULE;

/// Serialized as arrays without keys, because a page can have thousands of rows. `unpackRow` in web/data.js names the
/// fields.
#[derive(Serialize)]
pub struct JobRow<'a>(
    Identifiers<'a>,
    StateAndTimes,
    Amounts,
    [(String, Option<Rating>); 4],
    Vec<[f32; 3]>,
    CrossReferences,
    /// Why the job is pending.
    #[serde(skip_serializing_if = "Option::is_none")]
    Option<String>,
);

/// Id, name, user and queue.
type Identifiers<'a> = [Cow<'a, str>; 4];
/// The state, the start time, the elapsed time, and the submit time of a job that has no start time.
type StateAndTimes = (State, Option<i64>, Option<Seconds>, Option<i64>);
/// The requested CPUs, memory, GPUs and time; then the peak memory and the size of the input.
type Amounts = (Option<u32>, Option<Bytes>, Option<u32>, Option<Seconds>, Option<Bytes>, Option<Bytes>);
/// Indices into the page's rules, for all findings and for the primary one; then into its arrays and workloads.
type CrossReferences = (Vec<usize>, Option<usize>, [Option<usize>; 2]);

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Rating {
    /// The job was killed at this limit.
    Exceeded,
    #[serde(untagged)]
    Band(ColorBand),
}

impl Rating {
    pub fn from_band(job: &Job, resource: Resource, band: Option<ColorBand>) -> Option<Self> {
        if is_limit_exceeded(job, resource) { Some(Self::Exceeded) } else { band.map(Self::Band) }
    }
}

/// The rule IDs that the rows refer to.
#[derive(Default, Serialize)]
pub struct RuleTable(Vec<&'static str>);

impl RuleTable {
    fn intern(&mut self, rule: &'static str) -> usize {
        self.0.iter().position(|known| *known == rule).unwrap_or_else(|| {
            self.0.push(rule);
            self.0.len() - 1
        })
    }
}

impl<'a> JobRow<'a> {
    /// `links` are the job's indices into the page's arrays and workloads.
    pub fn from_job(
        job: &'a Job,
        findings: &[Finding],
        links: [Option<usize>; 2],
        rules: &mut RuleTable,
        site: &Site,
    ) -> Self {
        let efficiency = Efficiency::from_job(job);
        let efficiencies = [Resource::Time, Resource::Cpu, Resource::Memory, Resource::Gpu].map(|resource| {
            let fraction = efficiency.get_ratio(resource);
            let band = ColorBand::classify_usage(job, site, resource, fraction);
            (format_efficiency(fraction), Rating::from_band(job, resource, band))
        });
        let totals = Totals::from_jobs([job]);
        let hours = [totals.core_hours, totals.gib_hours, totals.gpu_hours]
            .into_iter()
            .take(if totals.gpu_hours.allocated > 0.0 { 3 } else { 2 })
            .map(|hours| [hours.allocated, hours.measured, hours.unused.unwrap_or(0.0)].map(|hours| hours as f32));
        let is_primary = |finding: &&Finding| {
            finding.severity < Severity::Note && ![job.state.as_str(), LARGER_RUNS_RULE].contains(&finding.rule)
        };
        let primary_rule = findings.iter().find(is_primary).map(|finding| rules.intern(finding.rule));
        let (started, requested) = (estimate_start_time(job), job.requested);
        let input_bytes = job.submission.as_ref().and_then(|submission| submission.input_bytes);
        Self(
            [job.id.as_str(), &job.name, &job.user, &job.queue].map(escape_control_characters),
            (
                job.state,
                started,
                job.used.elapsed,
                job.submitted.or(job.started).or(job.ended).filter(|_| started.is_none()),
            ),
            (
                requested.cpus,
                requested.mem_bytes,
                requested.gpus,
                requested.seconds,
                job.used.get_peak_memory(),
                input_bytes,
            ),
            efficiencies,
            hours.collect(),
            (findings.iter().map(|finding| rules.intern(finding.rule)).collect(), primary_rule, links),
            findings.first().filter(|_| job.waiting.is_some()).map(|finding| finding.message.clone()),
        )
    }
}

/// Returns `None` for a job that never began. Slurm gives one that was cancelled in the queue a start time.
fn estimate_start_time(job: &Job) -> Option<i64> {
    let has_no_duration = job.used.elapsed.is_none_or(|elapsed| elapsed.0 == 0);
    if job.state == State::Pending || job.state == State::Cancelled && has_no_duration && job.node_list.is_empty() {
        return None;
    }
    job.started.or_else(|| Some(job.ended?.saturating_sub_unsigned(job.used.elapsed.filter(|_| !has_no_duration)?.0)))
}
