//! Suggests corrections for misspelled names.

/// Returns the entry of `candidates` closest to `input`, within an edit distance of about one per four characters.
pub fn find_closest_name<'a>(input: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let input = Some(input).filter(|input| input.len() < 64)?.to_ascii_lowercase();
    let scored = candidates.into_iter().map(|name| (strsim::osa_distance(&input, &name.to_ascii_lowercase()), name));
    scored.filter(|(distance, name)| *distance <= (name.len() / 4).max(1)).min().map(|(_, name)| name)
}
