//! Detects steps whose peak memory follows their request, so that each reduction would justify the next.

use std::collections::BTreeMap;

use jobsize_core::Bytes;

use super::{StepTraits, Task};

/// Programs whose usual wrappers size a heap or buffer from the request. Used only if no command is known.
const HEAP_PROGRAMS: &str = "bbmap bbduk bbsplit fgbio gatk gatk4 genomegenerate megahit picard qualimap snpeff spades";
/// A peak below this fraction of the request shows that the heap is not being filled.
const MIN_FILLED_FRACTION: f64 = 0.1;
/// Requests that differ by less than this ratio are too close to show a dependence.
const MIN_REQUEST_RATIO: f64 = 1.2;
/// The peak follows the request if the two change by ratios that agree to within this exponent.
const PROPORTIONAL_EXPONENTS: std::ops::RangeInclusive<f64> = 0.6..=1.5;

/// `first_attempts` are the completed first attempts of the step `name`.
pub(super) fn follows_request<'a>(
    name: &str,
    traits: &StepTraits,
    first_attempts: impl Iterator<Item = &'a Task>,
) -> bool {
    // The request and peak of each run.
    let mut runs: BTreeMap<u32, (Bytes, Bytes)> = BTreeMap::new();
    for Task { job, run_index, .. } in first_attempts {
        if let Some((request, peak)) = job.requested.mem_bytes.zip(job.used.get_peak_memory()) {
            let run = runs.entry(*run_index).or_default();
            *run = (run.0.max(request), run.1.max(peak));
        }
    }
    let Some((&smallest, &largest)) = runs.values().min().zip(runs.values().max()) else { return false };
    let compute_ratio = |a: Bytes, b: Bytes| a.share_of(b).unwrap_or(1.0);
    let (request_ratio, peak_ratio) = (compute_ratio(largest.0, smallest.0), compute_ratio(largest.1, smallest.1));
    let is_proportional =
        request_ratio >= MIN_REQUEST_RATIO && PROPORTIONAL_EXPONENTS.contains(&peak_ratio.log(request_ratio));
    let has_heap = traits.has_derived_heap.unwrap_or_else(|| {
        let mut words = name.rsplit(':').next().unwrap_or(name).split('_');
        words.any(|word| HEAP_PROGRAMS.split(' ').any(|program| program.eq_ignore_ascii_case(word)))
    });
    (is_proportional || has_heap) && compute_ratio(smallest.1, smallest.0) >= MIN_FILLED_FRACTION
}
