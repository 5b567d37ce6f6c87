//! Tests input at and beyond the limits in docs/reference/limits.md, under memory and CPU time ulimits.

mod stress;
mod support;

use std::io::Write;

use Expected::{Accepted, AcceptedExcept, InvalidScript, Refused};
use flate2::{Compression, write::GzEncoder};
use stress::{
    FailureCollector, RECORD_COMMANDS, SACCT_HEADER, SCRIPT_COMMANDS, build_shell_command, create_project,
    split_arguments,
};
use support::{CommandOutput, Sandbox};

/// Limits the data segment to 1 GiB and CPU time to 15 s, which is enough for a debug build.
const ULIMIT_WRAPPER: &str = r#"ulimit -d 1048576 -t 15; exec "$@""#;
const HUGE_NUMBER: &str = "99999999999";
const MILLION: usize = 1_000_000;

fn run_with_ulimit(sandbox: &Sandbox, line: &str) -> CommandOutput {
    CommandOutput::from_command(&mut build_shell_command(sandbox, ULIMIT_WRAPPER, &split_arguments(line)))
}

/// The required result of every command on one input. Each string is a substring of the output.
#[derive(Clone, Copy)]
enum Expected {
    /// Exit status 0.
    Accepted,
    /// Exit status 0, except for the listed command prefixes, each with its exit status and message.
    AcceptedExcept(&'static [(&'static str, i32, &'static str)]),
    /// The script is parsed, and has a directive that the scheduler would reject.
    InvalidScript(&'static str),
    /// Exit status 2.
    Refused(&'static str),
}

/// The records are read, but lack the data that `backtest` and `study report` need.
const SPARSE_RECORDS: Expected = AcceptedExcept(&[("backtest", 2, "replay"), ("study", 2, "runs don't differ")]);

impl Expected {
    fn matches_outcome(self, command_line: &str, outcome: &CommandOutput) -> bool {
        let exceptions: &[_] = match self {
            Accepted => &[],
            AcceptedExcept(exceptions) => exceptions,
            InvalidScript(text) => &[("check", 1, text), ("submit", 1, text), ("nodes", 2, text), ("study", 2, text)],
            Refused(text) => &[("", 2, text)],
        };
        let exception = exceptions.iter().find(|(prefix, ..)| command_line.starts_with(prefix));
        let &(_, exit_code, message) = exception.unwrap_or(&("", 0, ""));
        // `check` prints its findings to stdout, and omits them with `--diff`.
        let is_finding = exit_code == 1 && (outcome.stdout.contains(message) || command_line.ends_with("--diff"));
        outcome.exit_code == Some(exit_code) && (is_finding || outcome.stderr.contains(message))
    }
}

/// Writes each of `inputs` to `file` and asserts that each of `commands` exits normally. If an input has an expected
/// error, each command must fail with it.
#[track_caller]
fn assert_commands_bounded(
    file: &str,
    commands: &[&str],
    inputs: impl IntoIterator<Item = (impl AsRef<[u8]>, Expected)>,
) {
    let mut failures = FailureCollector::default();
    for (input, expected) in inputs {
        let sandbox = create_project();
        sandbox.write_file(file, &input);
        for line in commands {
            let output = run_with_ulimit(&sandbox, line);
            let is_expected = expected.matches_outcome(line, &output);
            let is_output_bounded = output.stdout.len() + output.stderr.len() < 5 * MILLION;
            let description = format!("{line} on {:.90}", format!("{:?}", String::from_utf8_lossy(input.as_ref())));
            failures.check_condition(
                is_expected && is_output_bounded,
                &description,
                &(output.exit_code, output.stdout.len(), output.stderr),
            );
        }
    }
    failures.assert_empty();
}

fn build_script(lines: String) -> String {
    format!("#!/bin/bash\n{lines}\n./run\n")
}

#[test]
fn script_ranges_and_counts_are_not_expanded() {
    let max_count = u32::MAX / 2;
    let lines = [
        (format!("#SBATCH --array=0-{HUGE_NUMBER}"), InvalidScript("`--array` takes")),
        (
            format!("#SBATCH --array=0-{max_count}"),
            AcceptedExcept(&[("check", 1, "array-limit"), ("submit", 1, "array-limit"), ("study", 2, "single jobs")]),
        ),
        (format!("#SBATCH -w n[0-{HUGE_NUMBER}]"), Accepted),
        (format!("#SBATCH -w {}", "n[0-999]".repeat(20)), Accepted),
        (
            format!(
                "#SBATCH -N {max_count} --ntasks-per-node={max_count} -c {max_count} --mem-per-cpu={max_count}T --gpus-per-node={max_count}"
            ),
            InvalidScript("`--mem-per-cpu` takes"),
        ),
        (format!("#SBATCH -n {max_count} -t {max_count}-00"), Accepted),
        (
            format!("#PBS -J 0-{HUGE_NUMBER}\n#PBS -l select={max_count}:ncpus={max_count}:mem={max_count}pb"),
            InvalidScript("`-J` takes"),
        ),
        (format!("#PBS -t 0-{HUGE_NUMBER}\n#PBS -l nodes={max_count}:ppn={max_count}"), InvalidScript("`-t` takes")),
        (format!("for i in {{0..{HUGE_NUMBER}}}; do srun -n $i x; done; T=$((9**9**9**9)); make -j $T"), Accepted),
        (format!("A=xxxxxxxx\n{}OMP_NUM_THREADS=$A", "A=$A$A$A$A\n".repeat(100)), Accepted),
    ];
    assert_commands_bounded("job.sh", SCRIPT_COMMANDS, lines.map(|(lines, expected)| (build_script(lines), expected)));
}

#[test]
fn deeply_nested_script_stays_within_limits() {
    let opening_tokens = ["(", "$(", "${a:-", "$((", "[[ ", "if a; then ", "a|", "\"$(", "cat <<a\n"];
    let build_case = |token: &str| {
        let expected = if token.contains('$') { Refused("limit of 100") } else { Accepted };
        (build_script(format!("#SBATCH -c 8\n{}", token.repeat(MILLION / token.len()))), expected)
    };
    assert_commands_bounded("job.sh", &["check job.sh", "advise job.sh runs"], opening_tokens.map(build_case));
}

#[test]
fn near_maximum_header_stays_within_limits() {
    let lines = [
        (format!("#SBATCH -C {}", "(".repeat(100_000)), Accepted),
        (format!("#SBATCH -w {}", "[".repeat(100_000)), Accepted),
        (format!("#PBS -l select=1{}", "+1:ncpus=1".repeat(1000)), InvalidScript("`select` takes")),
        ("#SBATCH -c 8\n".repeat(9000), Accepted),
        ("#SBATCH --mem=2.5G\n".repeat(6000), InvalidScript("`--mem` takes")),
        ("#SBATCH -c 8\n#SBATCH hetjob\n".repeat(4000), AcceptedExcept(&[("study", 2, "no heterogeneous job")])),
        ("# SBATCH -c 8\n".repeat(20_000), Accepted),
    ];
    assert_commands_bounded("job.sh", SCRIPT_COMMANDS, lines.map(|(lines, expected)| (build_script(lines), expected)));
}

#[test]
fn script_over_limit_is_rejected() {
    let inputs = [
        (build_script("#".repeat(5 << 20)), "limit of 4 MiB"),
        (build_script(format!("#SBATCH -C {}", "(".repeat(MILLION))), "limit of 128 KiB"),
        (build_script(format!("#PBS -l select=1{}", "+1".repeat(10_000))), "limit of 1024"),
        (build_script("#SBATCH -c 8\n".repeat(100_000)), "limit of 128 KiB"),
    ];
    assert_commands_bounded(
        "job.sh",
        SCRIPT_COMMANDS,
        inputs.map(|(text, expected_error)| (text, Refused(expected_error))),
    );
}

#[test]
fn record_ranges_and_counts_are_not_expanded() {
    let max_count = u32::MAX;
    let format_pbs_record =
        |lines: String| format!("Job Id: 1.a\n    job_state = F\n    Exit_status = 0\n    {lines}\n\n");
    let format_recording = |job: String, to: &str| {
        format!(
            "{{\"jobsize_recording\":1}}\n{{\"job\":{{\"id\":\"1\",\"started\":1,\"requested\":{{}},{job}}}}}\n\
             {{\"node\":{{\"host\":\"n\",\"started\":1,\"cpu_source\":\"cgroup\",\"memory_source\":\"cgroup\",\"pid\":1,\"gpus\":[]}}}}\n\
             {{\"bucket\":{{\"host\":\"n\",\"from\":0,\"to\":{to},\"values\":{{\"busy_cores\":[1,1,1]}},\"totals\":{{\"cpu\":1,\"peak\":1,\"largest\":1}}}}}}\n"
        )
    };
    let gpus = |id, gpus| format!("{id}|COMPLETED|gres/gpu={gpus}|\n{id}.0|COMPLETED||gres/gpuutil=1\n");
    let inputs = [
        (format!("JobID|State|NodeList\n1|COMPLETED|n[0-{HUGE_NUMBER}]\n1.0|COMPLETED|n[0-999999]\n"), SPARSE_RECORDS),
        (
            format!("JobID|State\n1_[0-{HUGE_NUMBER}]|PENDING\n1_{HUGE_NUMBER}|OUT_OF_MEMORY\n1_0|OUT_OF_MEMORY\n"),
            SPARSE_RECORDS,
        ),
        (
            format!(
                "JobID|State|Elapsed|AllocTRES\n1|COMPLETED|{max_count}-00:00:00|cpu={max_count},node={max_count},gres/gpu={max_count}\n"
            ),
            SPARSE_RECORDS,
        ),
        (
            format!(
                "JobID|State|AllocTRES|TRESUsageInTot\n{}",
                (1..200).map(|id| gpus(id, id * 500)).collect::<String>()
            ),
            AcceptedExcept(&[("backtest", 2, "replay"), ("study", 2, "no trial has finished")]),
        ),
        (
            format_pbs_record(format!(
                "Resource_List.select = {max_count}:ncpus={max_count}:ngpus={max_count}\n    resources_used.gpu_util = 1"
            )),
            SPARSE_RECORDS,
        ),
        (
            format_pbs_record(format!(
                "exec_host = n/0-{HUGE_NUMBER}+m/0*{HUGE_NUMBER}\n    array_indices_submitted = 0-{HUGE_NUMBER}"
            )),
            SPARSE_RECORDS,
        ),
        (
            format_recording(format!("\"hosts\":{max_count},\"node_list\":\"n[0-{HUGE_NUMBER}]\""), "1e18"),
            SPARSE_RECORDS,
        ),
        (
            format!(
                "timestamp, index, utilization.gpu [%]\n0001/01/01 00:00:00, {max_count}, 1\n9999/01/01 00:00:00, 0, 1\n"
            ),
            SPARSE_RECORDS,
        ),
        (format!("id,state,used_seconds,gpus,used_gpu_busy\n1,completed,1,{max_count},0.5\n"), SPARSE_RECORDS),
    ];
    assert_commands_bounded("runs", RECORD_COMMANDS, inputs);
}

#[test]
fn deeply_nested_records_stay_within_limits() {
    let inputs = [
        ("[".repeat(MILLION), Refused("not a job record")),
        (format!(r#"{{"meta":{{}},"jobs":[{{"job_id":1,"nodes":{}"#, "[".repeat(MILLION)), Refused("truncated")),
        (
            format!(r#"{{"pbs_version":"23","Jobs":{{"1.a":{}"#, r#"{"a":"#.repeat(MILLION / 5)),
            Refused("not a job record"),
        ),
        (
            format!("<Data><Job><Job_Id>1.a</Job_Id>{}", "<a>".repeat(MILLION / 3)),
            Refused("ends in the middle of a job"),
        ),
        (
            format!("{{\"jobsize_recording\":1}}\n{{\"job\":{}", "[".repeat(MILLION)),
            Refused("ends before its first sample"),
        ),
        (format!("{{\"jobsize_export\":1,\"jobs\":[{{\"id\":{}", "[".repeat(MILLION)), Refused("recursion limit")),
        (format!("JobID|NodeList\n1|{}\n", "[".repeat(MILLION)), SPARSE_RECORDS),
        (format!("{SACCT_HEADER}1{}\n", "|".repeat(MILLION)), Refused("line 2:")),
    ];
    assert_commands_bounded("runs", RECORD_COMMANDS, inputs);
}

/// Returns about 4 MiB of gzip data that decompresses to `prefix` followed by 4 GiB of `filler`.
fn build_gzip_bomb(prefix: &str, filler: &str) -> Vec<u8> {
    let compress = |text: &str| {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
        encoder.write_all(text.as_bytes()).unwrap();
        encoder.finish().unwrap()
    };
    [compress(prefix), compress(&filler.repeat((1 << 20) / filler.len())).repeat(4096)].concat()
}

#[test]
fn gzip_bomb_is_rejected() {
    let sandbox = create_project();
    sandbox.write_file("runs", build_gzip_bomb(SACCT_HEADER, " "));
    RECORD_COMMANDS
        .iter()
        .for_each(|line| drop(run_with_ulimit(&sandbox, line).assert_exit_code(2).assert_output_contains("limit")));
    let prefixes = ["", r#"{"meta":{},"jobs":["#, "timestamp, utilization.gpu [%]\n"];
    assert_commands_bounded(
        "runs",
        &["report runs"],
        prefixes.map(|prefix| (build_gzip_bomb(prefix, " "), Refused("limit"))),
    );
}

#[test]
fn infinite_input_is_rejected() {
    let (sandbox, mut failures) = (create_project(), FailureCollector::default());
    let scripts = SCRIPT_COMMANDS.iter().map(|line| line.replace("job.sh", "/dev/zero"));
    let records = RECORD_COMMANDS.iter().map(|line| line.replace("runs", "/dev/zero"));
    for line in scripts.chain(records).chain(["site --site /dev/zero".into(), "watch /dev/zero".into()]) {
        let output = run_with_ulimit(&sandbox, &line);
        failures.check_condition(output.exit_code == Some(2), &line, &output);
    }
    let infinite_input_wrapper = r#"ulimit -d 1048576 -t 15; { echo "$FIRST"; /usr/bin/cat /dev/zero; } | "$@""#;
    for first_line in [SACCT_HEADER, "timestamp, utilization.gpu [%]", "{\"jobsize_recording\":1}", "Job Id: 1.a"] {
        let output = CommandOutput::from_command(
            build_shell_command(&sandbox, infinite_input_wrapper, &["report", "-"]).env("FIRST", first_line),
        );
        failures.check_condition(output.exit_code == Some(2) && output.stderr.contains("limit"), first_line, &output);
    }
    failures.assert_empty();
}

#[test]
fn pathological_profiles_stay_within_limits() {
    let max_count = u32::MAX;
    let format_route =
        |to: u32| format!("[[queues]]\nname = \"q{}\"\nroutes_to = [{}]\n", to - 1, format!("\"q{to}\",").repeat(200));
    let inputs = [
        (format!("a = {}", "[".repeat(MILLION)), Refused("max recursion depth")),
        (format!("a = {}", "{a=".repeat(MILLION / 3)), Refused("max recursion depth")),
        (format!("[{}a]", "a.".repeat(MILLION / 2)), Refused("max recursion depth")),
        ("extends = \"site.toml\"".to_owned(), Refused("extends itself")),
        (
            format!(
                "[[nodes]]\nname = \"a\"\ncores = {max_count}\ncount = {max_count}\ngpus = [{{ model = \"a\", count = {max_count} }}]\nmemory = \"9999P\"\n"
            ),
            Accepted,
        ),
        (
            (1..6).map(format_route).collect::<String>().replacen("routes_to", "default = true\nroutes_to", 1)
                + "[[queues]]\nname = \"q5\"\n",
            Accepted,
        ),
    ];
    let commands = ["site --site site.toml", "check job.sh --site site.toml", "advise job.sh runs --site site.toml"];
    assert_commands_bounded("site.toml", &commands, inputs);
}

#[test]
fn huge_numeric_arguments_stay_within_limits() {
    let (sandbox, mut failures) = (create_project(), FailureCollector::default());
    for (line, expected) in [
        (format!("report 1_[0-{HUGE_NUMBER}]"), Refused("found no file or job")),
        (format!("report --since {HUGE_NUMBER}w"), Refused("for '--since")),
        (format!("report runs --until {HUGE_NUMBER}{HUGE_NUMBER}d"), Refused("for '--until")),
        (format!("report runs --limit {}", u32::MAX), Accepted),
        (format!("report runs --name {}b", "*a".repeat(5000)), Accepted),
        (format!("audit runs --limit {}", u32::MAX), Accepted),
        (format!("history sync --since {HUGE_NUMBER}d"), Refused("for '--since")),
        (format!("check job.sh -- --array=0-{HUGE_NUMBER} -w n[0-{HUGE_NUMBER}]"), InvalidScript("`--array` takes")),
        (format!("study run job.sh --cpus 1,{} --repeat 200 --dry-run", u32::MAX), Refused("200 trials at most")),
        ("advise job.sh runs --work 1000000".to_owned(), Accepted),
    ] {
        let output = run_with_ulimit(&sandbox, &line);
        failures.check_condition(expected.matches_outcome(&line, &output), &line, &output);
    }
    for line in ["report runs", "check job.sh", "advise job.sh runs", "audit runs", "nodes"] {
        let output = CommandOutput::from_command(
            build_shell_command(&sandbox, ULIMIT_WRAPPER, &split_arguments(line)).env("COLUMNS", HUGE_NUMBER),
        );
        failures.check_condition(output.exit_code == Some(0), line, &output);
    }
    failures.assert_empty();
}
