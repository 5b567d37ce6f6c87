//! Files that a released binary stored still open whole. Beside each is the JSON that the same binary printed for it.

mod support;

use std::fs;
use std::path::PathBuf;

use jobsize_app::studies::Study;
use jobsize_app::submit::Attempt;
use jobsize_app::{Application, Config, Directories, Event};
use jobsize_core::Job;
use serde_json::Value;
use support::{Sandbox, get_repository_root};

fn get_fixture_path(name: &str) -> PathBuf {
    get_repository_root().join("crates/app/tests/data").join(name)
}

fn read_json(name: &str) -> Value {
    serde_json::from_slice(&fs::read(get_fixture_path(name)).unwrap()).unwrap()
}

/// Asserts that `actual` has every value of `expected`, except findings, which are derived. It may have more keys.
#[track_caller]
fn assert_contains(actual: &Value, expected: &Value, path: &str) {
    match (actual, expected) {
        (Value::Object(_), Value::Object(entries)) => {
            for (key, value) in entries.iter().filter(|(key, _)| *key != "findings") {
                assert_contains(&actual[key], value, &format!("{path}.{key}"));
            }
        }
        (Value::Array(actual), Value::Array(expected)) => {
            assert_eq!(actual.len(), expected.len(), "{path}");
            actual.iter().zip(expected).for_each(|(actual, expected)| assert_contains(actual, expected, path));
        }
        // `commands` was once exported as JSON text.
        (Value::Array(_), Value::String(text)) => assert_contains(actual, &serde_json::from_str(text).unwrap(), path),
        (Value::String(actual), Value::String(expected)) if path.ends_with(".summary") => {
            assert_contains(&serde_json::from_str(actual).unwrap(), &serde_json::from_str(expected).unwrap(), path);
        }
        _ => assert_eq!(actual, expected, "{path}"),
    }
}

#[test]
fn history_of_each_format_opens() {
    for format in ["format-1", "format-2"] {
        let sandbox = Sandbox::new();
        for entry in fs::read_dir(get_fixture_path(format).join("history")).unwrap().map(Result::unwrap) {
            sandbox.write_file(
                &format!(".jobsize/data/history/{}", entry.file_name().display()),
                fs::read(entry.path()).unwrap(),
            );
        }
        let expected = read_json(&format!("{format}/history-export.json"));
        assert_contains(&sandbox.run_json(&["history", "export", "--with-paths"]), &expected, format);
    }
}

#[test]
fn recording_of_format_1_opens() {
    let actual = Sandbox::new().run_json(&["report", get_fixture_path("format-1/recording.jsonl").to_str().unwrap()]);
    assert_contains(&actual, &read_json("format-1/recording-report.json"), "");
}

#[test]
fn study_of_format_1_opens() {
    let directory = get_fixture_path("format-1/study");
    let study = Study::read(&directory).unwrap().unwrap();
    assert_contains(&serde_json::to_value(study).unwrap(), &read_json("format-1/study/study.json"), "");
    let report = Sandbox::new().run_json(&["study", "report", directory.to_str().unwrap()]);
    assert_contains(&report, &read_json("format-1/study-report.json"), "");
}

#[test]
fn submitted_copy_of_format_1_opens() {
    let (sandbox, stored) = (Sandbox::new(), fs::read_to_string(get_fixture_path("format-1/submitted-42")).unwrap());
    sandbox.write_file("home/data/submitted/42", &stored);
    let config =
        Config { directories: Some(Directories::from_home(&sandbox.resolve_path("home"))), ..Config::default() };
    let app = Application::new(config, |event: Event| panic!("unexpected {event:?}"));
    let attempt = Attempt::load_for_job(&app, &Job { id: "42".into(), ..Job::default() }).unwrap().unwrap();
    let (header, script) = stored.split_once('\n').unwrap();
    assert_eq!(attempt.script, script.as_bytes());
    assert_contains(&serde_json::to_value(attempt).unwrap(), &serde_json::from_str(header).unwrap(), "");
}
