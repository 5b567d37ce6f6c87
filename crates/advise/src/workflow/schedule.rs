//! Arranges the sizer's amounts by attempt and by input size.

use jobsize_core::{Bytes, Job, State};

use super::sizer::SizedRequest;
use super::{Schedule, Task};
use crate::sizing::{MIN_AGREEING_RUN_COUNT, get_input_bytes};

/// The bounds of the tiers, as multiples of the largest measured input.
const TIER_FACTORS: [f64; 7] = [1.0 / 64.0, 0.125, 0.25, 0.5, 1.0, 2.0, 4.0];

/// Returns the input sizes that get their own request, or none unless every measured task has a size.
pub(super) fn list_tier_sizes(tasks: &[Task]) -> Vec<Bytes> {
    let is_measured = |job: &&Job| job.used.elapsed.is_some() || job.used.memory.is_some();
    let completed = tasks.iter().map(|task| &task.job).filter(|job| job.state == State::Completed);
    let sizes: Option<Vec<Bytes>> = completed.filter(is_measured).map(get_input_bytes).collect();
    let Some(sizes) = sizes.filter(|sizes| sizes.len() >= MIN_AGREEING_RUN_COUNT) else { return Vec::new() };
    let largest = sizes.iter().copied().max().unwrap_or_default();
    let select_size = |factor: f64| match largest.times(factor) {
        size if factor > 1.0 => Some(size),
        bound => sizes.iter().copied().filter(|&size| size <= bound).max(),
    };
    let smallest = sizes.iter().copied().min();
    let mut tier_sizes: Vec<Bytes> =
        smallest.into_iter().chain(TIER_FACTORS.into_iter().filter_map(select_size)).collect();
    tier_sizes.dedup();
    tier_sizes
}

/// Returns the amounts that `get_amount` reads from `tiers`, or none unless a small input needs less than `advised`,
/// which is the amount for `largest_input`.
pub(super) fn select_tiers<T: Ord + Copy>(
    tiers: &[(Bytes, SizedRequest)],
    largest_input: Bytes,
    advised: Option<T>,
    get_amount: fn(&SizedRequest) -> Option<T>,
) -> Vec<(Bytes, T)> {
    let mut amounts: Vec<(Bytes, T)> = Vec::new();
    for (size, sized) in tiers {
        let Some((amount, advised)) = get_amount(sized).zip(advised) else { return Vec::new() };
        let amount = match size.cmp(&largest_input) {
            std::cmp::Ordering::Less => amount.min(advised),
            std::cmp::Ordering::Equal => advised,
            std::cmp::Ordering::Greater => amount,
        };
        match amounts.last_mut() {
            Some(last) if last.1 >= amount => last.0 = *size,
            _ => amounts.push((*size, amount)),
        }
    }
    if amounts.first().is_some_and(|first| Some(first.1) < advised) { amounts } else { Vec::new() }
}

/// Returns `first` with its retries: the amounts that `escalate` gives after a kill at `first` and at `original`, and
/// `original` itself. The workflow's own retry may have doubled `original` too.
pub(super) fn build_schedule<T: Ord + Copy>(
    first: T,
    original: Option<T>,
    tiers: Vec<(Bytes, T)>,
    escalate: impl Fn(T) -> Option<T>,
) -> Schedule<T> {
    let second = escalate(first);
    let later = [second, original, original.or(second).and_then(escalate)];
    let mut attempts: Vec<T> = later.into_iter().flatten().filter(|&amount| amount > first).chain([first]).collect();
    attempts.sort_unstable();
    attempts.dedup();
    Schedule { attempts, tiers }
}
