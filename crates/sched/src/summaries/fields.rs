//! Extracts the fields of one summary from its lines.

use jobsize_core::CpuTime;
use jobsize_core::site::{SummaryField, SummaryFormat};
use regex_lite::Regex;

use crate::slurm::values;

const SECONDS_BY_UNIT: [(&str, f64); 4] = [("s", 1.0), ("m", 60.0), ("h", 3600.0), ("d", 86_400.0)];

pub(crate) struct Summary<'a> {
    pub format: &'a SummaryFormat,
    pub start_line: u64,
    /// Without their comment marks.
    pub lines: Vec<String>,
    /// The lines of the log that may report a kill.
    pub kill_messages: String,
    /// Whether a program's output precedes it.
    pub follows_log_text: bool,
    /// Each value in order of its line, with its field and label.
    values: Vec<(SummaryField, String, String)>,
}

pub(super) fn collapse_whitespace(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Returns the `label: value` pairs of `line`. Two blanks or a tab separate columns.
fn list_pairs(line: &str) -> impl Iterator<Item = (String, &str)> {
    line.match_indices(':').map(|(index, _)| {
        let label = line[..index].trim_end().rsplit("  ").next().unwrap_or_default();
        (
            collapse_whitespace(label).to_ascii_lowercase(),
            line[index + 1..].trim_start().split("  ").next().unwrap_or_default(),
        )
    })
}

impl<'a> Summary<'a> {
    pub(super) fn new(
        format: &'a SummaryFormat,
        start_line: u64,
        kill_messages: String,
        follows_log_text: bool,
    ) -> Self {
        Self { format, start_line, lines: Vec::new(), kill_messages, follows_log_text, values: Vec::new() }
    }

    pub(super) fn read_fields(&mut self, start_regex: Option<&Regex>, regexes: &[&Regex]) {
        for (index, line) in self.lines.iter().enumerate() {
            let spaced = line.replace('\t', "  ").replace(char::is_whitespace, " ");
            for (label, value) in list_pairs(&spaced) {
                let field = self.format.labels.iter().find(|(other, _)| other.eq_ignore_ascii_case(&label));
                self.values.extend(field.map(|(_, &field)| (field, label, value.to_owned())));
            }
            let collapsed = collapse_whitespace(line);
            for regex in start_regex.filter(|_| index == 0).iter().chain(regexes) {
                let Some(captures) = regex.captures(&collapsed) else { continue };
                let read_group = |name: &str| {
                    Some((SummaryField::from_name(name)?, name.to_owned(), captures.name(name)?.as_str().to_owned()))
                };
                self.values.extend(regex.capture_names().flatten().filter_map(read_group));
            }
        }
        for (field, _, value) in &mut self.values {
            if let Some(unit) = self.format.units.get(field).filter(|_| value.parse::<f64>().is_ok()) {
                value.push_str(unit);
            }
        }
    }

    /// Returns each value of `field` with its label, leaving out placeholders such as `N/A`.
    pub fn iter_values(&self, field: SummaryField) -> impl Iterator<Item = (&str, &str)> {
        let values = self.values.iter().filter(move |(other, _, value)| *other == field && !values::is_absent(value));
        values.map(|(_, label, value)| (label.as_str(), value.as_str()))
    }

    /// Returns the first value of `field`, so that later output cannot change a summary.
    pub fn get_text(&self, field: SummaryField) -> Option<&str> {
        self.iter_values(field).next().map(|(_, value)| value)
    }
}

/// Parses `[D-]HH:MM:SS`, or a number with a unit, as in `30.0 minutes` and `1.5 CPU hours`.
pub(crate) fn parse_time(text: &str) -> Option<CpuTime> {
    values::parse_cpu_time(text.split(' ').next()?).or_else(|| {
        let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.')?);
        let unit = unit.split_whitespace().next_back()?.to_ascii_lowercase();
        let is_unit = |(prefix, _): &&(&str, f64)| unit.starts_with(prefix) && !unit.starts_with("ms");
        Some(CpuTime::from(number.parse::<f64>().ok()? * SECONDS_BY_UNIT.iter().find(is_unit)?.1))
    })
}
