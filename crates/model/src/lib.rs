//! The sizing model: estimates the next memory or walltime request from a user's ended runs.
//!
//! Amounts are job totals in bytes and seconds, and times are Unix seconds. Internally, sizes are in octaves (base-2
//! logarithms). docs/reference/model.md describes the method.

mod active;
mod burst;
mod choice;
mod estimate;
mod estimator;
mod evidence;
mod feedback;
mod forecast;
mod history;
mod run;
mod settings;
mod weighting;

pub use estimate::{Estimate, MatchLevel, Reason};
pub use estimator::Estimator;
pub use feedback::TrackRecord;
pub use history::MAX_HISTORY_RUN_COUNT;
pub use run::{Outcome, Resource, Risk, RiskError, Run, Submission, compute_name_stem};
