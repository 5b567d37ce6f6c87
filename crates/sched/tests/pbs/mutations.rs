//! Property test: corrupt input never makes a reader panic or return more jobs than the input length allows.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use crate::{load_fixture, summaries, try_read_jobs};

const MUTATION_FRAGMENTS: [&str; 24] = [
    "\n",
    "\n\t",
    "\"",
    "\\",
    "{",
    "}",
    "[]",
    ",",
    ":",
    ";",
    "=",
    " = ",
    "+",
    "*",
    "-",
    "<",
    "</",
    "/",
    ".",
    "0",
    "é",
    "4294967295",
    "999999999999999999",
    "\nJob Id: 1",
];

fn load_samples() -> Vec<Vec<u8>> {
    let files = [
        "pbs/per-job/odd_env.txt",
        "pbs/per-job/two_nodes.txt",
        "pbs/per-job/multichunk.json",
        "torque/qstat-f.txt",
        "torque/qstat-x.xml",
        "torque/accounting.log",
    ];
    let prefixes = ["pbs/qstat-xf.dsv", "pbs/accounting-20270102.log"].map(|file| load_fixture(file)[..4000].to_vec());
    let logs = [summaries::SHORT_SUMMARY, summaries::COLUMN_SUMMARY, summaries::ROW_SUMMARY].map(Vec::from);
    // The multi-line strings of these cases are summaries in other layouts, and logs with sacct tables.
    let cases = ["../cases/summaries.toml", "../cases/reported.toml"].map(load_fixture).concat();
    let cases = String::from_utf8(cases).unwrap().replace("'''", "\"\"\"");
    let case_files = cases.split("\"\"\"").map(Vec::from).filter(|text| try_read_jobs(text).is_ok());
    files.map(load_fixture).into_iter().chain(prefixes).chain(logs).chain(case_files).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 4000, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Default::default() })]

    #[test]
    fn mutated_records_never_panic(
        mut text in select(load_samples()),
        edits in prop::collection::vec((any::<Index>(), 0..12usize, select(&MUTATION_FRAGMENTS[..])), 1..40),
        truncation_index in prop::option::weighted(0.3, any::<Index>()),
    ) {
        for (offset, removed_length, fragment) in edits {
            let offset = offset.index(text.len());
            text.splice(offset..text.len().min(offset + removed_length / 3), fragment.bytes());
        }
        text.truncate(truncation_index.map_or(text.len(), |truncation_index| truncation_index.index(text.len())));
        if let Ok((jobs, stats)) = try_read_jobs(&text) {
            prop_assert!(jobs.len() as u64 == stats.job_count && jobs.len() <= text.len() / 8);
        }
    }
}
