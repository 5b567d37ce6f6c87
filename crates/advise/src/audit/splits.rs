//! Tracks, in fixed memory, which requests were evaluated in several batches of runs.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::group::GroupKey;

const COUNTER_COUNT: usize = 1 << 23;

/// Counts evaluations by request hash. Collisions can cause false positives, but never false negatives.
#[derive(Default)]
pub(super) struct SplitTracker(Vec<u8>);

#[derive(Clone, Copy)]
pub(super) struct CounterIndex(usize);

impl CounterIndex {
    pub fn from_key(key: &GroupKey) -> Self {
        Self(FxBuildHasher.hash_one(key) as usize % COUNTER_COUNT)
    }
}

impl SplitTracker {
    /// Allocates the counters. Before this call, each request is evaluated only once.
    pub fn enable(&mut self) {
        self.0.resize(COUNTER_COUNT, 0);
    }

    pub fn record_evaluation(&mut self, index: CounterIndex) {
        self.0.get_mut(index.0).into_iter().for_each(|count| *count = count.saturating_add(1));
    }

    pub fn is_split(&self, index: CounterIndex) -> bool {
        self.0.get(index.0) > Some(&1)
    }
}
