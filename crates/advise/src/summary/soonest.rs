//! Ranks the ways to submit a job by their estimated end, and chooses one.

use jobsize_core::Text;
use jobsize_core::site::{Alternative, Drawback};
use serde::Serialize;

/// A start within this time counts as immediate, and a smaller gain is not worth a change.
const TOLERANCE_SECONDS: i64 = 60;

#[derive(Clone, Debug, Serialize)]
pub struct StartOption {
    pub queue: Option<Text>,
    /// Estimates in Unix seconds.
    pub starts: Option<i64>,
    pub ends: Option<i64>,
    /// Each is an option of sbatch or qsub with its value.
    pub flags: Vec<String>,
    pub node_types: Vec<Text>,
    /// The cost of one run.
    pub cost: Option<f64>,
    pub cost_unit: Option<String>,
    pub drawbacks: Vec<Drawback>,
    /// It is the request's own queue and hardware.
    #[serde(rename = "current")]
    pub is_current: bool,
    /// It ends soonest of those that have no drawback.
    #[serde(rename = "chosen")]
    pub is_chosen: bool,
    /// `flags` as separate arguments.
    #[serde(skip)]
    pub arguments: Vec<String>,
}

impl StartOption {
    pub fn new(
        alternative: &Alternative,
        arguments: Vec<String>,
        starts: Option<i64>,
        now: i64,
        is_current: bool,
    ) -> Self {
        let starts = starts.map(|time| if time < now + TOLERANCE_SECONDS { now } else { time });
        Self {
            queue: alternative.queue.clone(),
            starts,
            ends: starts.zip(alternative.duration).map(|(time, duration)| time.saturating_add_unsigned(duration.0)),
            flags: jobsize_script::group_option_words(&arguments),
            node_types: alternative.node_types.iter().map(|node| node.name.clone()).collect(),
            cost: alternative.cost.map(|(cost, _)| cost),
            cost_unit: alternative.cost.map(|(_, unit)| unit.to_owned()),
            drawbacks: alternative.drawbacks.clone(),
            is_current,
            is_chosen: false,
            arguments,
        }
    }

    fn get_finish_time(&self) -> i64 {
        self.ends.or(self.starts).unwrap_or(i64::MAX)
    }
}

/// Sorts `options` soonest first, and marks the one to use.
pub fn rank_options(options: &mut [StartOption]) {
    options.sort_by(|a, b| {
        let get_key = |option: &StartOption| {
            (option.get_finish_time(), !option.drawbacks.is_empty(), !option.is_current, option.flags.len())
        };
        get_key(a).cmp(&get_key(b)).then(a.cost.unwrap_or(0.0).total_cmp(&b.cost.unwrap_or(0.0)))
    });
    let Some(best) = options.iter().position(|option| option.drawbacks.is_empty()) else { return };
    let max_time = options[best].get_finish_time().saturating_add(TOLERANCE_SECONDS);
    let current = options.iter().position(|option| option.is_current && option.get_finish_time() <= max_time);
    options[current.unwrap_or(best)].is_chosen = true;
}
