//! Replays a history, sizing each job from the runs that had ended before it was submitted.

mod history;
mod rules;
mod score;

use jobsize_core::{Job, Resources, Site};
use jobsize_model::{Resource, Risk, Run};
use rustc_hash::FxHashMap;
pub use score::Score;
use serde::Serialize;

use crate::sizing::to_model_run;
use history::UserHistory;

/// A method for choosing requests.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Method {
    AsRequested,
    /// The maximum required amount of earlier runs with the same user and name stem, plus 25%.
    LargestSoFar,
    /// The maximum of the last 14 days, plus 15%.
    RecentLargest,
    Jobsize,
}

impl Method {
    pub const ALL: [Self; 4] = [Self::AsRequested, Self::LargestSoFar, Self::RecentLargest, Self::Jobsize];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::AsRequested => "as-requested",
            Self::LargestSoFar => "largest-so-far",
            Self::RecentLargest => "recent-largest",
            Self::Jobsize => "jobsize",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Start,
    End,
}

#[derive(Debug)]
pub struct Replay<'a> {
    jobs: Vec<&'a Job>,
    /// One for each of `jobs`.
    runs: Vec<Run<'a>>,
    users: Vec<Timeline>,
}

/// The indices of one user's runs. Users are replayed separately, because no sizer uses another user's runs.
#[derive(Debug)]
struct Timeline {
    by_submission: Vec<usize>,
    /// Each run's start and end, in order of time.
    events: Vec<(i64, Event, usize)>,
}

impl<'a> Replay<'a> {
    /// `jobs` may come in any order, which breaks ties in time. Those that have not ended are left out.
    pub fn new(jobs: &'a [Job]) -> Self {
        let (jobs, runs): (Vec<_>, Vec<_>) = jobs.iter().filter_map(|job| Some((job, to_model_run(job)?))).unzip();
        let mut users = FxHashMap::<_, Vec<_>>::default();
        runs.iter().enumerate().for_each(|(index, run)| users.entry(run.job.user).or_default().push(index));
        let build_timeline = |mut by_submission: Vec<usize>| {
            by_submission.sort_by_cached_key(|&index| runs[index].job.submitted);
            let list_events = |&index: &usize| {
                let (submitted, ended) = (runs[index].job.submitted, get_availability_time(&runs[index]));
                let started = jobs[index].started.map(|started| started.clamp(submitted, ended));
                [started.map(|started| (started, Event::Start, index)), Some((ended, Event::End, index))]
            };
            let mut events: Vec<_> = by_submission.iter().flat_map(list_events).flatten().collect();
            events.sort_by_key(|&(time, event, _)| (time, event));
            Timeline { by_submission, events }
        };
        let users = users.into_values().map(build_timeline).collect();
        Self { jobs, runs, users }
    }

    pub fn runs(&self) -> &[Run<'a>] {
        &self.runs
    }

    /// Returns what the sizer advises for each job.
    pub fn recommend_requests(&self, site: &Site, risk: Risk) -> Vec<Resources> {
        self.replay(
            UserHistory::default,
            |history, event, index| match event {
                Event::Start => history.start(self.jobs[index]),
                Event::End => history.insert(self.jobs[index], site),
            },
            |history, index| history.recommend_request(self.jobs[index], site, risk),
        )
    }

    /// Returns each job's request by `method`: the user's own where that has nothing to go on.
    /// `advised` is the result of [`Self::recommend_requests`].
    pub fn compute_requests(&self, resource: Resource, method: Method, advised: &[Resources]) -> Vec<Option<u64>> {
        let apply_rule = |within, factor| {
            let create_rule = || rules::MaxUsageSizer::new(resource, within, factor);
            self.replay(
                create_rule,
                |rule, event, index| {
                    if event == Event::End {
                        rule.learn(&self.runs[index]);
                    }
                },
                |rule, index| rule.compute_amount(&self.runs[index].job),
            )
        };
        let get_amount = |advised: &Resources| match resource {
            Resource::Memory => advised.mem_bytes.map(|bytes| bytes.0),
            Resource::Walltime => advised.seconds.map(|seconds| seconds.0),
        };
        let amounts = match method {
            Method::AsRequested => vec![None; self.runs.len()],
            Method::LargestSoFar => apply_rule(None, 1.25),
            Method::RecentLargest => apply_rule(Some(14 * 86_400), 1.15),
            Method::Jobsize => advised.iter().map(get_amount).collect(),
        };
        amounts
            .into_iter()
            .zip(&self.runs)
            .map(|(amount, run)| amount.filter(|&amount| amount > 0).or(run.job.get_request(resource)))
            .collect()
    }

    /// For each user, calls `size` on each job after `handle_event` on all that preceded its submission.
    fn replay<State, T: Clone + Default>(
        &self,
        create_state: impl Fn() -> State,
        handle_event: impl Fn(&mut State, Event, usize),
        size: impl Fn(&mut State, usize) -> T,
    ) -> Vec<T> {
        let mut results = vec![T::default(); self.runs.len()];
        for user in &self.users {
            let (mut state, mut events) = (create_state(), user.events.iter().peekable());
            for &index in &user.by_submission {
                while let Some(&(_, event, earlier)) = events.next_if(|event| event.0 < self.runs[index].job.submitted)
                {
                    handle_event(&mut state, event, earlier);
                }
                results[index] = size(&mut state, index);
            }
        }
        results
    }
}

/// Returns the time at which `run` enters the history. It is never before submission, so clock skew cannot let a run
/// size itself.
fn get_availability_time(run: &Run) -> i64 {
    run.ended.max(run.job.submitted)
}
