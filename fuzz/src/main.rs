//! Feeds each parser, then passes what it read through the code that diagnoses and renders it.
#![no_main]

mod jobs;
mod scripts;
mod sites;

use std::sync::LazyLock;

use jobsize_advise::study;
use jobsize_core::{Bytes, Dialect, Seconds, hostlist};
use jobsize_script::SubmitLine;

const DIALECTS: [Dialect; 3] = [Dialect::Slurm, Dialect::Pbs, Dialect::Torque];

static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(|| match std::env::var("FUZZ_TARGET").as_deref() {
    Ok("script") => scripts::fuzz_script,
    Ok("slurm" | "pbs") => jobs::fuzz_records,
    Ok("recording") => jobs::fuzz_recording,
    Ok("history") => jobs::fuzz_history,
    Ok("export") => jobs::fuzz_export,
    Ok("profile") => sites::fuzz_profile,
    Ok("survey") => sites::fuzz_survey,
    Ok("values") => fuzz_values,
    Ok("study") => fuzz_study_table,
    _ => panic!("set FUZZ_TARGET to a target that fuzz/run lists"),
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| TARGET(bytes));

/// Asserts that colour codes are the only control sequences in `text`.
#[track_caller]
fn assert_terminal_safe(text: &str) {
    for (at, c) in text.char_indices().filter(|(_, c)| c.is_control() && !matches!(c, '\n' | '\t')) {
        let after = text[at..].strip_prefix("\x1b[").map(|rest| rest.trim_start_matches(|c| matches!(c, '0'..=';')));
        assert!(after.is_some_and(|rest| rest.starts_with('m')), "{c:?} is shown raw in {text}");
    }
}

fn fuzz_values(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    if hostlist::count_hosts(&text).is_ok_and(|count| count < 2000) {
        assert_eq!(hostlist::expand_hosts(&text).map(|hosts| hosts.len()).ok(), hostlist::count_hosts(&text).ok());
    }
    Seconds::parse_slurm(&text).map(Seconds::format_duration);
    for dialect in DIALECTS {
        Seconds::parse(&text, dialect).map(|time| time.to_string());
        Bytes::parse(&text, dialect).map(|size| (size.to_string(), size.format_for_dialect(dialect)));
        SubmitLine::parse(&text, dialect);
    }
    sites::fuzz_constraint(&text);
}

fn fuzz_study_table(bytes: &[u8]) {
    let Some(Ok((axis, samples, _))) = study::read_table(&String::from_utf8_lossy(bytes)) else { return };
    for (deadline, prediction_value) in [(None, None), (Some(Seconds(600)), None), (None, Some(100.0))] {
        let options =
            study::ReportOptions { lower_is_better: false, target_efficiency: 0.75, deadline, prediction_value };
        if let Ok(report) = study::build_report(axis.clone(), &samples, &options) {
            assert_terminal_safe(&jobsize_render::study::render_report(&report, 80));
        }
    }
}
