//! Node lists such as `n[01-04,9]`.

/// Several times the largest machine's node count.
pub const MAX_HOST_COUNT: usize = 1_000_000;
const MAX_HOST_NAME_LENGTH: usize = 255;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("expected a list of nodes, such as n[01-04,9]")]
    Malformed,
    #[error("the host list has over {MAX_HOST_COUNT} nodes, which is the limit")]
    TooManyHosts,
}

/// Returns the number of hosts in `list` without expanding it.
pub fn count_hosts(list: &str) -> Result<usize, Error> {
    let mut total: u64 = 0;
    for pattern in split_patterns(list) {
        let count_values =
            |ranges: &Vec<Range>| ranges.iter().fold(0, |sum: u64, range| sum.saturating_add(range.len()));
        total = total.saturating_add(
            Pattern::parse(pattern)?.groups.iter().map(|g| count_values(&g.1)).fold(1, u64::saturating_mul),
        );
    }
    usize::try_from(total).ok().filter(|&total| total <= MAX_HOST_COUNT).ok_or(Error::TooManyHosts)
}

pub fn expand_hosts(list: &str) -> Result<Vec<String>, Error> {
    let mut hosts = Vec::with_capacity(count_hosts(list)?);
    for pattern in split_patterns(list) {
        let Pattern { groups, suffix } = Pattern::parse(pattern)?;
        let mut names = vec![String::new()];
        for (prefix, ranges) in &groups {
            let numbers = || ranges.iter().flat_map(|range| (range.first..=range.last).map(|n| (n, range.width)));
            names = names
                .iter()
                .flat_map(|name| numbers().map(move |(n, width)| format!("{name}{prefix}{n:0width$}")))
                .collect();
        }
        hosts.extend(names.into_iter().map(|name| name + suffix));
    }
    Ok(hosts)
}

/// Splits `list` at the commas and spaces outside brackets.
fn split_patterns(list: &str) -> impl Iterator<Item = &str> {
    let mut in_brackets = false;
    let is_separator = move |c: char| {
        in_brackets = c == '[' || in_brackets && c != ']';
        !in_brackets && (c == ',' || c.is_whitespace())
    };
    list.split(is_separator).filter(|pattern| !pattern.is_empty())
}

struct Pattern<'a> {
    /// Each prefix, with the ranges in the brackets that follow it.
    groups: Vec<(&'a str, Vec<Range>)>,
    suffix: &'a str,
}

struct Range {
    first: u64,
    last: u64,
    width: usize,
}

impl<'a> Pattern<'a> {
    fn parse(mut text: &'a str) -> Result<Self, Error> {
        let (mut groups, mut length) = (Vec::new(), 0);
        while let Some((prefix, rest)) = text.split_once('[') {
            let (range_list, rest) = rest.split_once(']').ok_or(Error::Malformed)?;
            let ranges: Vec<Range> =
                range_list.split(',').map(Range::parse).collect::<Option<_>>().ok_or(Error::Malformed)?;
            length += prefix.len() + ranges.iter().map(|range| range.width).max().unwrap_or(0);
            groups.push((prefix, ranges));
            text = rest;
        }
        if text.contains(']') || length + text.len() > MAX_HOST_NAME_LENGTH {
            return Err(Error::Malformed);
        }
        Ok(Self { groups, suffix: text })
    }
}

impl Range {
    fn parse(text: &str) -> Option<Self> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(Self { first: first.parse().ok()?, last: last.parse().ok()?, width: first.len() })
            .filter(|r| r.first <= r.last)
    }

    fn len(&self) -> u64 {
        (self.last - self.first).saturating_add(1)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn ranges_expand_to_zero_padded_product() {
        assert_eq!(expand_hosts("n[08-10,7],gpu1").unwrap(), ["n08", "n09", "n10", "n7", "gpu1"]);
        assert_eq!(expand_hosts("r[1-2]c[1,3]-ib").unwrap(), ["r1c1-ib", "r1c3-ib", "r2c1-ib", "r2c3-ib"]);
        assert_eq!(count_hosts(""), Ok(0));
    }

    #[test]
    fn malformed_and_oversized_lists_are_rejected() {
        assert_eq!(expand_hosts("n[0-99999999999]"), Err(Error::TooManyHosts));
        assert_eq!(expand_hosts("n[0-9999]x[0-9999]"), Err(Error::TooManyHosts));
        for list in ["n[1-", "n[3-1]", "n1]", "n[]", &"[".repeat(1_000_000)] {
            assert_eq!(expand_hosts(list), Err(Error::Malformed));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn host_count_equals_expanded_length(list in r"(n|,|\[|\]|-|7|\[[0-9]-[0-9]{1,2}\]){0,5}") {
            prop_assert_eq!(count_hosts(&list), expand_hosts(&list).map(|hosts| hosts.len()));
        }
    }
}
