//! Counts, sizes and times passed to unrecognized programs: `nprocs 16`, `memory="56gb"`, `parpool(8)`.
//!
//! They are identified by name only, so they are never rewritten or reported as errors. They only block a reduction.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use jobsize_core::{Bytes, Seconds};
use regex_lite::Regex;

use super::expand::parse_size;
use super::reservations::parse_duration;
use super::{Body, Command};

/// A name and the number after it, as in `--name 8`, `name="8"`, `name: 8`, `name(8)` and `-n8`.
static SETTING_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(\s-[A-Za-z]|[\w.%+-]*[A-Za-z][ \t=:(\["',]+)(\d[\w.:-]*)([/%]?)"#).expect("a valid pattern")
});

const COUNT_NAMES: [&str; 9] = ["thread", "cpu", "core", "proc", "process", "processor", "worker", "pool", "np"];
/// These names are ambiguous, so they match only if the value equals the requested CPU count.
const AMBIGUOUS_COUNT_NAMES: [&str; 12] =
    ["t", "p", "j", "nt", "nct", "pa", "ppn", "jobs", "njobs", "parallel", "local", "makecluster"];
const TIME_LIMIT_NAMES: [&str; 9] =
    ["maxtime", "timelimit", "walltime", "wallclock", "runtime", "timeout", "maxhours", "maxminutes", "maxseconds"];

#[derive(Clone, Debug)]
pub struct Setting {
    pub display_text: String,
    /// The letters of the name, in lower case.
    name: String,
    value: String,
    /// True for a flag or `name=value`. On a command line, a plain word before a number is only a positional argument.
    has_option_syntax: bool,
}

impl Body {
    pub fn find_settings(&self) -> Vec<Setting> {
        // A variable that the script never expands is presumably read by a program.
        let expanded_names: HashSet<&String> = self.expansions.iter().map(|expansion| &expansion.name).collect();
        let variables = self
            .assignments
            .iter()
            .filter(|assignment| assignment.value.text.starts_with(|c: char| c.is_ascii_digit()));
        let variables = variables.filter(|assignment| !expanded_names.contains(&assignment.name));
        let lines = self.heredocs.iter().flat_map(|input| input.text.lines());
        let mut settings: Vec<Setting> = self.commands.iter().flat_map(parse_command_settings).collect();
        settings.extend(
            variables.flat_map(|assignment| parse_settings(&format!("{}={}", assignment.name, assignment.value.text))),
        );
        settings.extend(lines.filter(|line| !line.trim_start().starts_with('#')).flat_map(parse_settings));
        settings
    }
}

fn parse_command_settings(command: &Command) -> Vec<Setting> {
    let words = command.words.iter().map(|word| word.text.as_str());
    // As in `echo "%pal nprocs 8 end" >> input`.
    let mut settings: Vec<Setting> =
        words.clone().filter(|word| word.starts_with('%')).flat_map(parse_settings).collect();
    if command.is_local_workload() && !matches!(command.get_program(), "curl" | "wget") {
        let candidates = parse_settings(&words.collect::<Vec<_>>().join(" "));
        settings.extend(candidates.into_iter().filter(|setting| setting.has_option_syntax));
    }
    settings
}

fn parse_settings(text: &str) -> Vec<Setting> {
    let captures = SETTING_PATTERN.captures_iter(text).map(|captures| captures.extract());
    // A trailing slash indicates a path, and a percent sign a percentage.
    let numeric_matches = captures.filter(|(_, [_, _, suffix])| suffix.is_empty());
    let build_setting = |(display_text, [name, value, _]): (&str, [&str; 3])| Setting {
        display_text: display_text.trim().replace(['"', '\''], "").replace(['(', '[', ','], " "),
        name: name.chars().filter(char::is_ascii_alphabetic).collect::<String>().to_ascii_lowercase(),
        value: value.to_owned(),
        has_option_syntax: name.trim_start().starts_with(['-', '+']) || name.contains(['=', ':', '(', '[', ',']),
    };
    numeric_matches.map(build_setting).collect()
}

impl Setting {
    /// Returns the value if it is a thread, worker or rank count between 2 and `cpus`.
    pub fn get_worker_count(&self, cpus_per_task: u32, cpus: u32) -> Option<u32> {
        let value = self.value.parse().ok().filter(|value| (2..=cpus).contains(value))?;
        let name = self.name.trim_end_matches("pernode");
        let matches_stem =
            |stem: &&str| ["", "s", "es"].iter().any(|plural| name.ends_with(&format!("{stem}{plural}")));
        let is_name_match = COUNT_NAMES.iter().any(matches_stem) && !name.contains("score");
        let matches_request = AMBIGUOUS_COUNT_NAMES.contains(&name) && [cpus_per_task, cpus].contains(&value);
        (is_name_match || matches_request).then_some(value)
    }

    /// Returns whether each rank of a training run applies this count for itself.
    pub fn is_per_rank(&self) -> bool {
        self.name.contains("worker") || self.name.contains("thread")
    }

    /// Estimates the setting's memory on a node that has `current_memory` and will run `tasks` on `cpus`.
    pub fn estimate_memory(&self, current_memory: Option<Bytes>, tasks: u32, cpus: u32) -> Option<Bytes> {
        let name = self.name.as_str();
        // ORCA's `%maxcore` is in megabytes per core.
        if ["maxcore", "mempercpu", "mempercore"].iter().any(|suffix| name.ends_with(suffix)) {
            return Some(parse_size(&self.value, Bytes::MIB.0)? * cpus);
        }
        let is_name_match = ["mem", "heap"].iter().any(|word| name.contains(word)) || name.ends_with("maxram");
        if !is_name_match || ["member", "gpu", "vram"].iter().any(|word| name.contains(word)) {
            return None;
        }
        let name_unit = [("mb", Bytes::MIB), ("gb", Bytes::GIB)].into_iter().find(|(unit, _)| name.ends_with(unit));
        let units = name_unit.map_or([1, 1 << 10, 1 << 20, 1 << 30], |(_, unit)| [unit.0; 4]);
        let interpretations: Vec<Bytes> = units.into_iter().filter_map(|unit| parse_size(&self.value, unit)).collect();
        let size_per_task = select_interpretation(
            interpretations.iter().map(|bytes| bytes.0),
            current_memory.map(|current_memory| current_memory.0 / 16..=current_memory.0),
        )
        .map(Bytes)?;
        Some(if Some(size_per_task * tasks) <= current_memory { size_per_task * tasks } else { size_per_task })
    }

    /// Returns the setting's time limit, if it does not exceed the job's `limit`.
    pub fn estimate_time_limit(&self, limit: Seconds) -> Option<Seconds> {
        if !TIME_LIMIT_NAMES.iter().any(|word| self.name.contains(word)) {
            return None;
        }
        let units = [Seconds(1), Seconds::MINUTE, Seconds::HOUR];
        // A unitless `--timeout 600` is almost always a network timeout in seconds.
        let units = &units[..if self.name.contains("timeout") { 1 } else { units.len() }];
        let interpretations = units.iter().filter_map(|unit| parse_duration(&self.value, *unit));
        select_interpretation(interpretations.map(|time| time.0), Some(limit.0 / 2..=limit.0))
            .map(Seconds)
            .filter(|time| *time <= limit)
    }
}

/// Returns the value of `interpretations`, one per unit, if all are equal; otherwise the largest in `plausible_range`.
fn select_interpretation(
    interpretations: impl Iterator<Item = u64> + Clone,
    plausible_range: Option<RangeInclusive<u64>>,
) -> Option<u64> {
    let (min, max) = (interpretations.clone().min()?, interpretations.clone().max()?);
    let is_plausible = |interpretation: &u64| {
        plausible_range.as_ref().is_some_and(|plausible_range| plausible_range.contains(interpretation))
    };
    if min == max { Some(max) } else { interpretations.filter(is_plausible).max() }
}
