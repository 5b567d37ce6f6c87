//! The optional parts of a record, as a JSON object after its fixed fields. A reader skips the keys that it doesn't know.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use jobsize_core::Job;
use jobsize_core::series::{Metric, deserialize_known_metrics};
use jobsize_core::summary::SeriesSummary;
use jobsize_core::usage::{CommandUsage, Measurement};
use jobsize_core::work::WorkIdentity;
use serde::{Deserialize, Serialize};

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sections<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    summary: Option<Arc<SeriesSummary>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    work: Option<Cow<'a, WorkIdentity>>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    commands: Cow<'a, [CommandUsage]>,
    #[serde(skip_serializing_if = "str::is_empty")]
    request_spec: Cow<'a, str>,
    /// One for each GPU, or none at all.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    gpus: Vec<GpuSection>,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct GpuSection {
    #[serde(deserialize_with = "deserialize_known_metrics")]
    metrics: BTreeMap<Metric, Measurement<f64>>,
}

impl<'a> Sections<'a> {
    /// Returns `None` if `job` has no optional part, as most have not.
    pub fn from_job(job: &'a Job) -> Option<Self> {
        let has_metrics = job.used.gpus.iter().any(|gpu| !gpu.metrics.is_empty());
        let gpus = job.used.gpus.iter().filter(|_| has_metrics).map(|gpu| GpuSection { metrics: gpu.metrics.clone() });
        let sections = Self {
            summary: SeriesSummary::from_series_or_stored(job).map(Arc::new),
            work: job.submission.as_ref().and_then(|submission| submission.work.as_ref()).map(Cow::Borrowed),
            commands: Cow::Borrowed(&job.used.commands),
            request_spec: Cow::Borrowed(&job.request_spec),
            gpus: gpus.collect(),
        };
        (sections != Self::default()).then_some(sections)
    }

    pub fn apply_to(self, job: &mut Job) {
        (job.summary, job.used.commands) = (self.summary, self.commands.into_owned());
        job.request_spec = self.request_spec.into();
        self.work.into_iter().for_each(|work| job.submission_mut().work = Some(work.into_owned()));
        job.used.gpus.iter_mut().zip(self.gpus).for_each(|(gpu, section)| gpu.metrics = section.metrics);
    }
}
