//! One user's ended runs, indexed by the attributes that a new job can match.

use std::collections::VecDeque;
use std::num::NonZeroU32;

use rustc_hash::FxHashMap;

use crate::active::ActiveJobs;
use crate::burst::Burst;
use crate::feedback::{Feedback, Replay};
use crate::settings::Settings;
use crate::{MatchLevel, Outcome, Resource, Run, Submission, compute_name_stem};

/// Only this many of a user's newest runs are used, so a caller can omit older ones.
pub const MAX_HISTORY_RUN_COUNT: usize = 10_000;

/// The interned IDs of a job's name, name stem and requested shape. `None` matches nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct JobSignature {
    pub name: Option<Id>,
    pub stem: Option<Id>,
    pub shape: Option<Id>,
}

type Id = NonZeroU32;
type GroupKey = (MatchLevel, Option<Id>, Option<Id>);

fn create_id(existing_count: usize) -> Id {
    Id::MIN.saturating_add(existing_count as u32)
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct PastRun {
    pub tag: usize,
    /// The number of the user's runs that ended before this one.
    run_index: usize,
    /// The number of runs of its match group that ended before this one.
    group_index: u32,
    /// Counts the bursts of its match group.
    pub burst_index: u32,
    pub signature: JobSignature,
    pub submitted: i64,
    pub required: u64,
    pub request: Option<u64>,
    pub log_required: f32,
    pub log_request: Option<f32>,
    pub log_input: Option<f32>,
    /// Seconds for memory and cores for walltime.
    pub reservation_factor: f32,
    pub finished: bool,
    /// Whether the run was killed at this resource's limit, so that `required` is a lower bound.
    pub killed: bool,
}

/// The runs that match a job at one level, oldest first.
#[derive(Debug, Clone, Copy)]
pub(crate) struct MatchGroup<'a> {
    pub match_level: MatchLevel,
    pub runs: &'a [PastRun],
    /// The runs since the first of `runs`, before bursts were thinned.
    pub run_count: usize,
}

#[derive(Debug)]
struct Group {
    runs: Vec<PastRun>,
    /// Includes the runs that `burst` did not retain.
    run_count: u32,
    burst: Burst,
}

#[derive(Debug)]
pub(crate) struct History {
    resource: Resource,
    ended_count: usize,
    /// The ID of each name and of its stem.
    names: FxHashMap<Box<str>, (Id, Id)>,
    stems: FxHashMap<Box<str>, Id>,
    shapes: FxHashMap<[Option<u64>; 3], Id>,
    groups: FxHashMap<GroupKey, Group>,
    /// The index and reservation of each unexpired run; `total_reserved` is their sum. Integers keep the sum exact.
    reservations: VecDeque<(usize, u128)>,
    total_reserved: u128,
    /// The end time of each unexpired run.
    end_times: VecDeque<i64>,
    pub feedback: Feedback,
    pub active: ActiveJobs,
}

pub(crate) fn to_octaves(amount: u64) -> f32 {
    (amount.max(1) as f32).log2()
}

impl History {
    pub fn new(resource: Resource) -> Self {
        Self {
            resource,
            ended_count: 0,
            names: FxHashMap::default(),
            stems: FxHashMap::default(),
            shapes: FxHashMap::default(),
            groups: FxHashMap::default(),
            reservations: VecDeque::new(),
            total_reserved: 0,
            end_times: VecDeque::new(),
            feedback: Feedback::default(),
            active: ActiveJobs::default(),
        }
    }

    pub fn add_run(&mut self, tag: usize, run: &Run) {
        let (run_index, resource) = (self.ended_count, self.resource);
        let unknown_count = self.end_times.len() - self.end_times.partition_point(|&ended| ended < run.job.submitted);
        let mean_reservation = self.compute_mean_reservation();
        self.ended_count += 1;
        self.end_times.drain(..self.end_times.len().saturating_sub(MAX_HISTORY_RUN_COUNT - 1));
        self.end_times.push_back(run.ended);
        if let Some((_, oldest)) =
            self.reservations.pop_front_if(|(oldest, _)| *oldest + MAX_HISTORY_RUN_COUNT == run_index)
        {
            self.total_reserved -= oldest;
        }
        let Some(required) = run.get_required_amount(resource) else { return };
        let request = run.job.get_request(resource);
        let reservation_factor = run.get_reservation_factor(resource).clamp(1, u32::MAX.into());
        let reservation = u128::from(request.unwrap_or(required)) * u128::from(reservation_factor);
        self.reservations.push_back((run_index, reservation));
        self.total_reserved += reservation;
        let past_run = PastRun {
            tag,
            run_index,
            group_index: 0,
            burst_index: 0,
            signature: self.intern_signature(&run.job),
            submitted: run.job.submitted,
            required,
            request,
            log_required: to_octaves(required),
            log_request: request.map(to_octaves),
            log_input: run.job.get_log_input(),
            reservation_factor: reservation_factor as f32,
            finished: run.outcome == Outcome::Finished,
            killed: run.was_killed_for(resource),
        };
        self.feedback.push(Replay {
            job: Submission { user: "", name: "", ..run.job },
            signature: past_run.signature,
            known_count: run_index - unknown_count,
            mean_reservation,
            required,
            verdict: Default::default(),
        });
        let max_excess_ratio = Settings::from_resource(resource).get_min_headroom_ratio();
        for group in iter_group_keys(past_run.signature, resource) {
            // Most groups never get a second run.
            let create_group = || Group { runs: Vec::with_capacity(1), run_count: 0, burst: Burst::default() };
            let Group { runs, run_count, burst } = self.groups.entry(group).or_insert_with(create_group);
            *run_count += 1;
            if !burst.add_run(run, required, max_excess_ratio) && !past_run.killed {
                continue;
            }
            if runs.len() == runs.capacity() && runs.get(runs.len() / 2).is_some_and(|old| is_expired(old, run_index)) {
                runs.drain(..runs.len() / 2);
            }
            runs.push(PastRun { group_index: *run_count - 1, burst_index: burst.index, ..past_run });
        }
    }

    fn intern_signature(&mut self, job: &Submission) -> JobSignature {
        if self.is_named(job) && !self.names.contains_key(job.name) {
            let next_id = create_id(self.stems.len());
            let stem = *self.stems.entry(compute_name_stem(job.name).into()).or_insert(next_id);
            self.names.insert(job.name.into(), (create_id(self.names.len()), stem));
        }
        let next_id = create_id(self.shapes.len());
        self.shapes.entry(job.get_shape()).or_insert(next_id);
        self.lookup_signature(job)
    }

    /// Returns whether `job` is indexed by name. Memory is never estimated across names, so for memory an empty name is
    /// a valid key.
    fn is_named(&self, job: &Submission) -> bool {
        !job.name.is_empty() || self.resource == Resource::Memory
    }

    pub fn lookup_signature(&self, job: &Submission) -> JobSignature {
        let (name, stem) = match self.names.get(job.name) {
            Some(&(name, stem)) => (Some(name), Some(stem)),
            None => (None, self.stems.get(&*compute_name_stem(job.name)).copied()),
        };
        JobSignature { name, stem, shape: self.shapes.get(&job.get_shape()).copied() }
    }

    /// Returns the non-empty groups that match `signature`, closest first, each limited to its `max_run_count` newest
    /// runs among the user's first `known_count`. A run is in every group that it matches.
    pub fn find_match_groups(
        &self,
        signature: JobSignature,
        max_run_count: usize,
        known_count: usize,
    ) -> impl Iterator<Item = MatchGroup<'_>> {
        iter_group_keys(signature, self.resource).filter_map(move |group| {
            let Group { runs, run_count, .. } = self.groups.get(&group)?;
            let runs = &runs[..runs.partition_point(|past_run| past_run.run_index < known_count)];
            let runs = &runs[runs.len().saturating_sub(max_run_count)..];
            let runs = &runs[runs.iter().take_while(|past_run| is_expired(past_run, self.ended_count)).count()..];
            Some(MatchGroup { match_level: group.0, runs, run_count: (run_count - runs.first()?.group_index) as usize })
        })
    }

    /// Returns the mean reservation, in byte-seconds or core-seconds.
    pub fn compute_mean_reservation(&self) -> f64 {
        self.total_reserved as f64 / self.reservations.len().max(1) as f64
    }
}

fn is_expired(past_run: &PastRun, ended_count: usize) -> bool {
    past_run.run_index + MAX_HISTORY_RUN_COUNT < ended_count
}

fn iter_group_keys(signature: JobSignature, resource: Resource) -> impl Iterator<Item = GroupKey> {
    let across_names = resource == Resource::Walltime;
    [
        signature.name.and(signature.shape).and(Some((MatchLevel::NameAndRequest, signature.name, signature.shape))),
        signature.stem.and(Some((MatchLevel::NameStem, signature.stem, None))),
        signature.shape.filter(|_| across_names).and(Some((MatchLevel::Request, None, signature.shape))),
        across_names.then_some((MatchLevel::User, None, None)),
    ]
    .into_iter()
    .flatten()
}
