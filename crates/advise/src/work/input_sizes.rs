//! Measures the part of the input that varies among runs. A constant reference file would hide its growth.

use std::collections::BTreeMap;

use jobsize_core::work::{FileKind, FileState};
use jobsize_core::{Bytes, Text};

use super::NextWork;

type Files = BTreeMap<Text, FileState>;

/// Added to every size, so that a few characters in a short settings file are not a larger input.
const BASE_SIZE: Bytes = Bytes(128);

/// Returns the input size of each of `runs`, and that of `next`. A run is `None` if its files are not comparable.
pub(super) fn compute_input_sizes(next: &NextWork, runs: &[Option<&Files>]) -> (Vec<Option<Bytes>>, Option<Bytes>) {
    let is_known = next.identity.arguments.is_some() && next.unknown_variables.is_empty();
    let Some(next_files) = next.identity.files.as_ref().filter(|_| is_known) else {
        return (vec![None; runs.len()], None);
    };
    let iter_sets = || runs.iter().flatten().copied().chain([next_files]);
    let is_varying = |(key, file): &(&Text, &FileState)| {
        iter_sets().any(|files| files.get(*key).is_none_or(|other| other.size != file.size))
    };
    let is_input = |(key, file): &(&Text, &FileState)| {
        let is_output = next.change_times.get(*key) == Some(&None);
        file.kind != FileKind::Program && !is_output && (!file.is_opened || next_files.contains_key(*key))
    };
    let has_varying_input = iter_sets().all(|files| files.iter().filter(is_input).any(|entry| is_varying(&entry)));
    let compute_size = |files: &Files| {
        let inputs = files.iter().filter(is_input).filter(|entry| !has_varying_input || is_varying(entry));
        let sizes =
            inputs.map(|(_, file)| (file.version.is_some() || file.kind != FileKind::Data).then_some(file.size));
        Some(sizes.sum::<Option<Bytes>>().filter(|size| size.0 > 0)? + BASE_SIZE)
    };
    (runs.iter().map(|files| compute_size((*files)?)).collect(), compute_size(next_files))
}
