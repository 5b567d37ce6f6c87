//! Finds the heaps and buffers that a task's command sets.

use jobsize_advise::workflow::StepTraits;
use jobsize_core::{Bytes, Resources};

/// An amount in this range of fractions of the request is taken to be computed from it.
const DERIVED_FRACTIONS: std::ops::RangeInclusive<f64> = 0.45..=1.0;

/// Records in `traits` how `command`, which ran with `request`, sizes its memory.
pub fn analyze_command(command: &str, request: &Resources, traits: &mut StepTraits) {
    let Some(limit) = request.mem_bytes else { return };
    let mut is_derived = command.contains("MaxRAMPercentage");
    let is_separator = |c: char| c.is_ascii_whitespace() || matches!(c, '=' | '"' | '\'' | '\\');
    let mut words = command.split(is_separator).filter(|word| !word.is_empty()).peekable();
    while let Some(word) = words.next() {
        let heap = word.strip_prefix("-Xmx");
        let Some(value) = heap.or_else(|| words.peek().copied().filter(|_| is_memory_option(word))) else { continue };
        let amounts = list_interpretations(value);
        // samtools and others take an amount for each thread.
        let multipliers = [1, request.cpus.filter(|_| heap.is_none()).unwrap_or(1)];
        let mut totals = amounts.iter().flat_map(|&amount| multipliers.map(|count| amount * count));
        if totals.any(|total| total.share_of(limit).is_some_and(|fraction| DERIVED_FRACTIONS.contains(&fraction))) {
            is_derived = true;
        } else if heap.is_some() {
            traits.fixed_heap = traits.fixed_heap.max(amounts.first().copied());
        }
    }
    traits.has_derived_heap = traits.has_derived_heap.max(Some(is_derived));
}

fn is_memory_option(word: &str) -> bool {
    let has_memory_name = || {
        let name = word.to_ascii_lowercase();
        name.contains("mem") || name.ends_with("ram") || name.contains("buffer")
    };
    matches!(word, "-m" | "-S") || word.starts_with('-') && has_memory_name()
}

/// Returns the sizes that `value` can mean: one if it has a unit, or else bytes, MiB and GiB.
fn list_interpretations(value: &str) -> Vec<Bytes> {
    let (number, unit) = value.split_at(value.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(value.len()));
    let units: &[Bytes] = match unit.to_ascii_lowercase().trim_end_matches(['b', 'i']) {
        "" => &[Bytes(1), Bytes::MIB, Bytes::GIB],
        "k" => &[Bytes::KIB],
        "m" => &[Bytes::MIB],
        "g" => &[Bytes::GIB],
        _ => &[],
    };
    number.parse().map_or(Vec::new(), |number| units.iter().map(|unit| unit.times(number)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_near_request_are_derived_and_small_heaps_are_fixed() {
        let analyze = |command| {
            let request = Resources { cpus: Some(4), mem_bytes: Some(Bytes::GIB * 16), ..Resources::default() };
            let mut traits = StepTraits::default();
            analyze_command(command, &request, &mut traits);
            (traits.has_derived_heap, traits.fixed_heap)
        };
        for command in [
            "gatk --java-options \"-Xmx13107M\"",
            "spades --memory 16",
            "samtools sort -m 3G",
            "x --maxRAM=17000000000",
        ] {
            assert_eq!(analyze(command), (Some(true), None), "{command}");
        }
        assert_eq!(analyze("java -Xmx2g -jar x.jar"), (Some(false), Some(Bytes::GIB * 2)));
        assert_eq!(analyze("bwa mem -t 16 ref.fa; cutadapt -m 20"), (Some(false), None));
    }
}
