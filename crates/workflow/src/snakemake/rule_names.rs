//! Finds the rule of a benchmark file that does not name it.

use std::path::Path;

use jobsize_core::Text;
use regex_lite::Regex;

use crate::Records;

/// The `benchmark:` patterns of a workflow's rules.
#[derive(Default)]
pub struct RuleNames {
    /// Each with the length of its literal text, since the most specific of several matches is the likeliest.
    patterns: Vec<(Text, Regex, usize)>,
}

impl RuleNames {
    /// Adds the rules in the text of a Snakefile whose benchmark path is a string literal.
    pub fn add_snakefile(&mut self, source: &str) {
        let pattern = r#"(?m)^\s*(?:(?:rule|checkpoint)\s+(\w+)\s*:|benchmark:\s*(?:repeat\(\s*)?["']([^"'\n]+)["']\s*(?:,.*|#.*)?$)"#;
        let (statement, wildcard) = (compile(pattern), compile(r"\{[^/]*?\}+"));
        let mut rule = "";
        for captures in statement.captures_iter(source) {
            rule = captures.get(1).map_or(rule, |name| name.as_str());
            let Some(path) = captures.get(2) else { continue };
            let literals: Vec<String> = wildcard.split(path.as_str()).map(regex_lite::escape).collect();
            if let Ok(pattern) = Regex::new(&format!("(?:^|/){}$", literals.join(".+"))) {
                self.patterns.push((rule.into(), pattern, literals.concat().len()));
            }
        }
    }

    fn find_rule(&self, path: &Path) -> Option<&Text> {
        let matches = self.patterns.iter().filter(|(_, pattern, _)| pattern.is_match(&path.to_string_lossy()));
        matches.max_by_key(|(.., literal_length)| literal_length).map(|(rule, ..)| rule)
    }
}

fn compile(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a valid pattern")
}

impl Records {
    /// Returns whether a benchmark that was read does not name its rule.
    pub fn has_unnamed_benchmarks(&self) -> bool {
        self.benchmarks.iter().any(|benchmark| benchmark.jobs[0].name.is_empty())
    }

    pub fn name_benchmarks(&mut self, rule_names: &RuleNames) {
        for benchmark in self.benchmarks.iter_mut().filter(|benchmark| benchmark.jobs[0].name.is_empty()) {
            if let Some(rule) = rule_names.find_rule(&benchmark.path) {
                benchmark.jobs.iter_mut().for_each(|job| job.name = rule.clone());
            }
        }
    }
}

/// Returns `align` for `benchmarks/align/a.tsv` and for `benchmarks/align.benchmark.txt`.
pub fn infer_rule_name(path: &Path) -> Text {
    let names: Vec<_> = path.iter().map(|name| name.to_string_lossy()).collect();
    let Some((file_name, directories)) = names.split_last() else { return Text::default() };
    let is_benchmark_directory = |name: &str| matches!(&*name.to_lowercase(), "benchmark" | "benchmarks" | "bench");
    match directories.iter().rposition(|name| is_benchmark_directory(name)).and_then(|index| directories.get(index + 1))
    {
        Some(directory) => directory.as_ref().into(),
        None => {
            let suffixes = [".gz", ".tsv", ".txt", ".jsonl", ".csv", ".benchmark", "_benchmark", ".bench"];
            suffixes.iter().fold(&**file_name, |name, suffix| name.strip_suffix(suffix).unwrap_or(name)).into()
        }
    }
}
