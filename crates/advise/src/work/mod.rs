//! Whether runs did the same work as the next submission, as far as their records show.

mod differences;
mod input_sizes;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;

use differences::{Difference, list_differences};
use jobsize_core::work::{Salt, WorkField, WorkIdentity};
use jobsize_core::{Bytes, Job, State, Text};
use jobsize_script::SubmitLine;
use rustc_hash::{FxBuildHasher, FxHashSet};

use crate::sizing::{MIN_AGREEING_RUN_COUNT, RunMatch};

/// Older submissions of a script are not compared with the next one.
pub const MAX_COMPARED_SUBMISSION_COUNT: usize = 500;

/// The work of the submission that is being sized.
#[derive(Clone, Debug, Default)]
pub struct NextWork {
    pub work_digest: Option<u64>,
    /// Its `arguments` are `None` if the script needs some that are not known yet.
    pub identity: WorkIdentity,
    /// The variables that the script needs, and whose values are not known yet.
    pub unknown_variables: BTreeSet<Text>,
    /// The paths of its working directory. If empty, directories are not compared.
    pub directories: Vec<String>,
    /// When each of `identity.files` last changed, in Unix seconds. `None` for a file that the script's runs write.
    pub change_times: BTreeMap<Text, Option<i64>>,
    pub is_array: bool,
}

pub struct Comparison {
    /// One for each run.
    pub run_matches: Vec<RunMatch>,
    /// For each run, the size of the inputs that vary among the runs.
    pub input_sizes: Vec<Option<Bytes>>,
    pub next_input_size: Option<Bytes>,
}

impl NextWork {
    /// Returns the work that `job` is recorded to have done.
    pub fn from_job(job: &Job) -> Self {
        let mut identity = identify_work(job).into_owned();
        identity.arguments.get_or_insert_default();
        let keys = identity.files.iter().flat_map(BTreeMap::keys);
        let change_times = keys.map(|key| (key.clone(), Some(i64::MAX))).collect();
        let submission = job.submission.as_deref();
        Self {
            work_digest: submission.and_then(|submission| submission.work_digest),
            directories: Vec::from_iter(submission.and_then(|submission| submission.work_dir.clone())),
            is_array: job.get_array_index().is_some(),
            change_times,
            identity,
            ..Self::default()
        }
    }

    /// Returns whether `job` ran the same commands, or `None` if that is not known.
    pub fn has_same_commands(&self, job: &Job) -> Option<bool> {
        let submission = job.submission.as_deref()?;
        let digests = [submission.work_digest, submission.work.as_ref().and_then(|work| work.commands)];
        let own_digests = [Some(self.work_digest?), self.identity.commands];
        digests.into_iter().flatten().map(|digest| own_digests.contains(&Some(digest))).max()
    }

    /// Compares `jobs`, which are runs of this script or of copies of it, with this work.
    pub fn compare_runs(&self, jobs: &[&Job]) -> Comparison {
        let identities: Vec<_> = jobs.iter().map(|job| identify_work(job)).collect();
        let differences: Vec<_> =
            jobs.iter().zip(&identities).map(|(job, identity)| list_differences(self, job, identity)).collect();
        let get_field = |differences: &[Difference]| differences.iter().map(|difference| difference.field).max();
        let is_variant = |differences: &[Difference]| {
            get_field(differences).is_some_and(|field| ![WorkField::InputSize, WorkField::Commands].contains(&field))
        };
        let finished = jobs.iter().zip(&differences).filter(|(job, _)| job.state == State::Completed);
        let variants: Vec<(&Job, &[Difference])> = finished
            .filter_map(|(job, differences)| Some((*job, differences.as_deref().filter(|list| is_variant(list))?)))
            .collect();
        let is_sampled = samples_next_work(&variants);
        let to_match = |(differences, identity): (&Option<Vec<Difference>>, &Cow<WorkIdentity>)| match differences
            .as_deref()
            .map(get_field)
        {
            None => RunMatch::Similar,
            Some(None) => RunMatch::SameScript,
            Some(Some(WorkField::Commands)) => RunMatch::Changed(WorkField::Commands),
            Some(_) if identity.is_resumed && !self.identity.is_resumed => RunMatch::Changed(WorkField::Checkpoint),
            Some(Some(field)) if is_sampled || field == WorkField::InputSize => RunMatch::Variant(field),
            Some(Some(field)) => RunMatch::Changed(field),
        };
        let run_matches: Vec<RunMatch> = differences.iter().zip(&identities).map(to_match).collect();
        let comparable = differences.iter().zip(&identities).map(|(differences, identity)| {
            let is_verified = differences.as_ref()?.iter().all(|difference| difference.value.is_some());
            identity.files.as_ref().filter(|_| is_verified)
        });
        let (input_sizes, next_input_size) = input_sizes::compute_input_sizes(self, &comparable.collect::<Vec<_>>());
        Comparison { run_matches, input_sizes, next_input_size }
    }
}

/// Returns whether the spread of `variants` says anything about the next work. It does not if they are repeats of too
/// few kinds of work, or if the next work changes something that was the same in all of them.
fn samples_next_work(variants: &[(&Job, &[Difference])]) -> bool {
    let hash_work = |(job, differences): &(&Job, &[Difference])| {
        let is_verified = differences.iter().all(|difference| difference.value.is_some());
        FxBuildHasher.hash_one((differences, (!is_verified).then(|| job.get_number())))
    };
    let is_constant = |difference: &Difference| {
        difference.value.is_some() && variants.iter().all(|(_, differences)| differences.contains(difference))
    };
    variants.iter().map(hash_work).collect::<FxHashSet<_>>().len() >= MIN_AGREEING_RUN_COUNT
        && !variants[0].1.iter().any(is_constant)
}

pub fn parse_submit_line(job: &Job) -> Option<SubmitLine> {
    Some(SubmitLine::parse(job.submission.as_ref()?.command_line.as_ref()?, job.dialect))
}

/// Returns what `line` passes to the script.
pub fn identify_submit_line(line: &SubmitLine, salt: &Salt) -> WorkIdentity {
    let variables =
        line.variables.iter().filter_map(|(name, value)| Some((name.into(), salt.digest_value(value.as_ref()?))));
    WorkIdentity {
        arguments: Some(salt.digest_value(&line.arguments.join(" "))),
        variables: variables.collect(),
        ..WorkIdentity::default()
    }
}

/// Returns the stored identity of `job`'s work, or else that of its command line, which is never stored.
fn identify_work(job: &Job) -> Cow<'_, WorkIdentity> {
    let identify_line = || Some(identify_submit_line(&parse_submit_line(job)?, &Salt::default()));
    let stored = job.submission.as_ref().and_then(|submission| submission.work.as_ref());
    stored.map_or_else(|| Cow::Owned(identify_line().unwrap_or_default()), Cow::Borrowed)
}

/// Tracks whether any two of some runs are known to differ in their commands, arguments or variables.
#[derive(Default)]
pub struct WorkSet {
    /// Hashes of the first commands, the first command line's values, and the first stored identity's values.
    first_hashes: [Option<u64>; 3],
    /// A hash of the last command line, which usually repeats and is slow to parse.
    last_line_hash: Option<u64>,
    is_mixed: bool,
}

impl WorkSet {
    pub fn insert(&mut self, job: &Job) {
        let Some(submission) = job.submission.as_deref().filter(|_| !self.is_mixed()) else { return };
        let hash_values = |work: &WorkIdentity| {
            let set_variables: Vec<_> = work.variables.iter().filter(|(_, value)| !value.is_empty()).collect();
            FxBuildHasher.hash_one((&work.arguments, set_variables))
        };
        let line_hash = submission.command_line.as_ref().map(|line| FxBuildHasher.hash_one(line));
        let line = (line_hash != self.last_line_hash).then(|| parse_submit_line(job)).flatten();
        self.last_line_hash = line_hash;
        let hashes = [
            submission.work.as_ref().and_then(|work| work.commands).or(submission.work_digest),
            line.map(|line| hash_values(&identify_submit_line(&line, &Salt::default()))),
            submission.work.as_ref().map(hash_values),
        ];
        for (first_hash, hash) in self.first_hashes.iter_mut().zip(hashes) {
            self.is_mixed |= hash.is_some_and(|hash| *first_hash.get_or_insert(hash) != hash);
        }
    }

    pub fn is_mixed(&self) -> bool {
        self.is_mixed
    }
}
