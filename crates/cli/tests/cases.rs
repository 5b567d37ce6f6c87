//! Runs the acceptance cases in tests/cases. Each runs with `--json` in an empty directory, with no scheduler.

mod support;

use std::collections::BTreeMap;

use regex_lite::Regex;
use serde::Deserialize;
use serde_json::Value;
use support::Sandbox;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TestCase {
    name: String,
    /// `$DATA` expands to tests/data.
    #[serde(rename = "run")]
    arguments: String,
    #[serde(default)]
    files: BTreeMap<String, String>,
    /// An exit code or a range of exit codes.
    #[serde(rename = "exit")]
    expected_exit_code: Option<Value>,
    /// Maps a JSON path to a value, a range or "null". `#ID` selects the element with that ID, and `len` is the array
    /// length.
    #[serde(default)]
    #[serde(rename = "expect")]
    expected_values: BTreeMap<String, Value>,
    /// Whether a finding of severity "error" must appear.
    #[serde(rename = "errors")]
    expects_errors: Option<bool>,
    /// Case-insensitive regular expressions that must match stdout or stderr.
    #[serde(default)]
    #[serde(rename = "says")]
    output_patterns: Vec<String>,
    /// Like `output_patterns`, but none may match.
    #[serde(default)]
    forbidden_patterns: Vec<String>,
    /// Substrings that each file must contain after the run.
    #[serde(default)]
    #[serde(rename = "contains")]
    required_substrings: BTreeMap<String, Vec<String>>,
    #[serde(default)]
    #[serde(rename = "lacks")]
    forbidden_substrings: BTreeMap<String, Vec<String>>,
}

/// Parses `value` as a number, a size ("16G", "900M") or a duration ("2h", "20m", "90s").
fn parse_amount(value: &Value) -> Option<f64> {
    let units = [('K', 1 << 10), ('M', 1 << 20), ('G', 1 << 30), ('s', 1), ('m', 60), ('h', 3600)];
    let parse_with_unit =
        |(suffix, unit)| Some(value.as_str()?.strip_suffix(suffix)?.parse::<f64>().ok()? * f64::from(unit));
    value.as_f64().or_else(|| units.into_iter().find_map(parse_with_unit))
}

fn matches_expected(actual: &Value, expected: &Value) -> bool {
    match expected {
        Value::String(text) if text == "null" => actual.is_null(),
        Value::Array(range) => (parse_amount(&range[0])..=parse_amount(&range[1])).contains(&actual.as_f64()),
        _ => actual == expected || actual.is_number() && actual.as_f64() == parse_amount(expected),
    }
}

fn lookup_json_path(root: &Value, path: &str) -> Option<Value> {
    let mut node = root;
    for key in path.split('/') {
        node = match (node, key.strip_prefix('#')) {
            (Value::Array(items), _) if key == "len" => return Some(items.len().into()),
            (Value::Array(items), Some(id)) => items.iter().rfind(|item| item["id"] == id)?,
            (Value::Array(items), None) => items.get(key.parse::<usize>().ok()?)?,
            _ => node.get(key)?,
        };
    }
    Some(node.clone())
}

fn run_case(case: &TestCase) -> Vec<String> {
    let sandbox = Sandbox::new();
    for (name, text) in &case.files {
        sandbox.write_file(name, text);
    }
    let arguments = shlex::split(&format!("--json {}", case.arguments)).unwrap();
    let arguments: Vec<String> =
        arguments.iter().map(|argument| argument.replace("$DATA/", &support::get_fixture_path(""))).collect();
    let args: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let result = sandbox.run_jobsize(&args);
    if !matches_expected(&result.exit_code.into(), case.expected_exit_code.as_ref().unwrap_or(&0.into())) {
        return vec![format!("exit {:?}: {}", result.exit_code, result.stderr)];
    }
    let mut failures = Vec::new();
    for (path, expected) in &case.expected_values {
        let actual = lookup_json_path(&result.parse_json(), path);
        failures.extend(
            (!actual.as_ref().is_some_and(|actual| matches_expected(actual, expected)))
                .then(|| format!("{path} is {actual:?}, not {expected}")),
        );
    }
    if case.expects_errors.is_some_and(|is_expected| is_expected != result.stdout.contains(r#""severity":"error""#)) {
        failures.push(format!("errors should be {:?}", case.expects_errors));
    }
    let output = format!("{}{}", result.stdout, result.stderr);
    let is_match = |pattern: &&String| Regex::new(&format!("(?i){pattern}")).unwrap().is_match(&output);
    failures
        .extend(case.forbidden_patterns.iter().filter(is_match).map(|pattern| format!("output matches /{pattern}/")));
    let unmatched_patterns = case.output_patterns.iter().filter(|pattern| !is_match(pattern));
    failures.extend(unmatched_patterns.map(|pattern| format!("output does not match /{pattern}/")));
    for (files, is_expected) in [(&case.required_substrings, true), (&case.forbidden_substrings, false)] {
        for (name, substrings) in files {
            let mismatches =
                substrings.iter().filter(|substring| sandbox.read_file(name).contains(*substring) != is_expected);
            failures.extend(mismatches.map(|substring| {
                format!("{name} {} {substring:?}", if is_expected { "does not contain" } else { "contains" })
            }));
        }
    }
    if args[1] == "advise" && result.exit_code == Some(0) && result.parse_json()["script"].is_string() {
        sandbox
            .run_jobsize(&[&args[..], if args.contains(&"--write") { &[] } else { &["--write"] }].concat())
            .assert_exit_code(0);
        let second_advice = sandbox.run_jobsize(&args).parse_json();
        if [&second_advice["current"], &second_advice["advised"]] != [&result.parse_json()["advised"]; 2] {
            failures.push(format!("advising again gives {}", second_advice["lines"]));
        }
    }
    failures
}

fn run_cases(file: &str) {
    let text = std::fs::read_to_string(support::get_repository_root().join("tests/cases").join(file)).unwrap();
    let cases = &toml::from_str::<BTreeMap<String, Vec<TestCase>>>(&text).unwrap()["case"];
    let failures: Vec<String> = cases
        .iter()
        .flat_map(|case| run_case(case).into_iter().map(|failure| format!("{}: {failure}", case.name)))
        .collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn advise_cases_pass() {
    run_cases("advise.toml");
}

#[test]
fn advise_edge_cases_pass() {
    run_cases("advise-edges.toml");
}

#[test]
fn report_cases_pass() {
    run_cases("report.toml");
}

#[test]
fn check_cases_pass() {
    run_cases("check.toml");
}

#[test]
fn study_cases_pass() {
    run_cases("study.toml");
}

#[test]
fn gpu_cases_pass() {
    run_cases("gpu.toml");
}

#[test]
fn reported_cases_pass() {
    run_cases("reported.toml");
}

#[test]
fn summary_cases_pass() {
    run_cases("summaries.toml");
}
