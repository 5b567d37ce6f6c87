//! Nextflow and Snakemake runs as RUNs, their advice, and the configs that `advise --output` writes.

mod support;

use serde_json::{Value, json};
use support::{GIB, MIB, Sandbox, get_fixture_path};

const COLUMNS: [&str; 14] = [
    "hash",
    "native_id",
    "name",
    "status",
    "exit",
    "attempt",
    "cpus",
    "memory",
    "time",
    "submit",
    "duration",
    "realtime",
    "%cpu",
    "peak_rss",
];
const START_MILLISECONDS: u64 = 1_770_000_000_000;

/// One attempt in a Nextflow run. Its `index` gives its IDs and its submit time, an hour after the previous one's.
#[derive(Clone)]
struct Attempt {
    index: u64,
    name: String,
    status: &'static str,
    exit_code: i32,
    number: u32,
    request_gib: u64,
    seconds: u64,
    peak_mib: u64,
}

impl Attempt {
    fn new(index: u64, name: &str, peak_mib: u64) -> Self {
        Self {
            index,
            name: name.into(),
            status: "COMPLETED",
            exit_code: 0,
            number: 1,
            request_gib: 72,
            seconds: 600,
            peak_mib,
        }
    }

    fn with_failure(self, status: &'static str, exit_code: i32) -> Self {
        Self { status, exit_code, peak_mib: 0, ..self }
    }

    fn format_cells(&self, is_raw: bool) -> [String; 14] {
        let submit = START_MILLISECONDS + self.index * 3_600_000;
        let select = |raw: u64, formatted: String| if is_raw { raw.to_string() } else { formatted };
        let if_measured = |text: String| if self.peak_mib > 0 { text } else { "-".into() };
        let duration = select(self.seconds * 1000, format!("{}m {}s", self.seconds / 60, self.seconds % 60));
        let date = jiff::Timestamp::from_millisecond(submit as i64).unwrap().strftime("%F %T.000").to_string();
        [
            format!("ab/{:06x}", self.index),
            (9000 + self.index).to_string(),
            self.name.clone(),
            self.status.into(),
            self.exit_code.to_string(),
            self.number.to_string(),
            "12".into(),
            select(self.request_gib * GIB, format!("{} GB", self.request_gib)),
            select(57_600_000, "16h".into()),
            select(submit, date),
            duration.clone(),
            duration,
            if_measured(format!("190.0{}", if is_raw { "" } else { "%" })),
            if_measured(select(self.peak_mib * MIB, format!("{} MB", self.peak_mib))),
        ]
    }
}

fn format_table(attempts: &[Attempt], columns: &[&str], delimiter: &str, is_raw: bool) -> String {
    let format_row = |attempt: &Attempt| {
        let cells = attempt.format_cells(is_raw);
        let get_cell =
            |name: &&str| COLUMNS.iter().position(|column| column == name).map_or("-", |index| &cells[index]);
        columns.iter().map(get_cell).collect::<Vec<_>>().join(delimiter) + "\n"
    };
    columns.join(delimiter) + "\n" + &attempts.iter().map(format_row).collect::<String>()
}

fn format_trace(attempts: &[Attempt]) -> String {
    format_table(attempts, &COLUMNS, "\t", false)
}

fn format_default_trace(attempts: &[Attempt]) -> String {
    format_table(
        attempts,
        &["hash", "native_id", "name", "status", "exit", "submit", "duration", "realtime", "%cpu", "peak_rss"],
        "\t",
        false,
    )
}

fn format_report(attempts: &[Attempt], script: &str) -> String {
    let to_object = |attempt: &Attempt| -> Value {
        COLUMNS.into_iter().zip(attempt.format_cells(true)).chain([("script", script.to_owned())]).collect()
    };
    let data = json!({ "trace": attempts.iter().map(to_object).collect::<Vec<_>>() }).to_string().replace('\'', "\\'");
    format!(
        "<!DOCTYPE html>\n<title>[x] Nextflow Workflow Report</title>\n<script>\n  window.data = {data};\n</script>"
    )
}

fn list_samples(step: &str, first_index: u64, peak_mib: u64) -> Vec<Attempt> {
    (0..4).map(|index| Attempt::new(first_index + index, &format!("{step} (s{index})"), peak_mib)).collect()
}

#[track_caller]
fn find_step(advice: &Value, name: &str) -> Value {
    advice["steps"].as_array().unwrap().iter().find(|step| step["name"] == name).expect(name).clone()
}

fn advise_trace(attempts: &[Attempt]) -> Value {
    Sandbox::new().write_file("trace.txt", format_trace(attempts)).run_json(&["advise", "trace.txt"])
}

fn get_advised_gib(advice: &Value, name: &str) -> f64 {
    find_step(advice, name)["advised"]["mem_bytes"].as_f64().unwrap() / GIB as f64
}

fn count_jobs(sandbox: &Sandbox, runs: &[&str]) -> usize {
    sandbox.run_json(&[&["report"], runs].concat())["jobs"].as_array().unwrap().len()
}

fn generate_attempts(random: &mut fastrand::Rng) -> Vec<Attempt> {
    let mut attempts = Vec::new();
    for index in 0..random.u64(1..150) {
        let name = format!("WF:STEP_{} (a,b;{index})", random.u8(..3));
        let peak_mib = if random.u8(..100) == 0 { random.u64(1..90_000) } else { random.u64(1..3000) };
        let mut attempt = Attempt { seconds: random.u64(1..3000), ..Attempt::new(2 * index, &name, peak_mib) };
        if random.u8(..15) == 0 {
            attempts.push(attempt.clone().with_failure("FAILED", random.choice([1, 137, 140]).unwrap()));
            attempt = Attempt { index: attempt.index + 1, number: 2, request_gib: 144, ..attempt };
        }
        attempts.extend((attempt.number == 1 || random.u8(..5) > 0).then_some(attempt));
    }
    attempts
}

#[test]
fn random_runs_are_sized_above_their_peaks_in_every_layout() {
    let (sandbox, mut random) = (Sandbox::new(), fastrand::Rng::with_seed(18));
    for _ in 0..25 {
        let mut attempts = generate_attempts(&mut random);
        let expected = advise_trace(&attempts);
        for attempt in attempts.iter().filter(|attempt| attempt.peak_mib > 0) {
            let advised = &find_step(&expected, attempt.name.split(' ').next().unwrap())["advised"];
            assert!(advised["mem_bytes"].as_u64() > Some(attempt.peak_mib * MIB), "{expected}");
            assert!(advised["seconds"].as_u64() > Some(attempt.seconds) && advised["cpus"].as_u64() >= Some(2));
        }
        let mut columns = COLUMNS;
        random.shuffle(&mut columns);
        random.shuffle(&mut attempts);
        let table = format_table(&attempts, &columns, random.choice([",", ";", "|", "\t"]).unwrap(), random.bool());
        sandbox.write_file("other", if random.u8(..4) == 0 { format_report(&attempts, "") } else { table });
        assert_eq!(sandbox.run_json(&["advise", "other"]), expected);
        assert_eq!(count_jobs(&sandbox, &["other"]), attempts.len());
    }
}

#[test]
fn multiline_scripts_in_trace_stay_in_their_row() {
    let attempts = list_samples("WF:ALIGN", 0, 2000);
    for columns in [
        ["hash", "name", "script", "memory", "realtime", "peak_rss"],
        ["hash", "name", "memory", "realtime", "peak_rss", "script"],
    ] {
        let trace =
            format_table(&attempts, &columns, "\t", false).replace("\t-", "\t\n  cut -d'\t' -f1 \"x\"\n\tsort\n");
        let sandbox = Sandbox::new();
        let advice = sandbox.write_file("trace.txt", trace).run_json(&["advise", "trace.txt"]);
        assert_eq!((&find_step(&advice, "WF:ALIGN")["tasks"], get_advised_gib(&advice, "WF:ALIGN")), (&json!(4), 3.0));
    }
}

#[test]
fn report_supplies_requests_and_cached_tasks_count_once() {
    let (sandbox, attempts) = (Sandbox::new(), list_samples("WF:ALIGN", 0, 2000));
    let cached: Vec<_> = attempts.iter().map(|attempt| Attempt { status: "CACHED", ..attempt.clone() }).collect();
    sandbox.write_file("results/pipeline_info/execution_trace_1.txt", format_default_trace(&attempts));
    sandbox.write_file("results/pipeline_info/execution_trace_2.txt", format_default_trace(&cached));
    sandbox.write_file("work/ab/000001/trace.txt", format_trace(&list_samples("WF:OUTPUT_FILE", 50, 1)));
    sandbox.write_file("results/counts.txt", "12|COMPLETED|00:10:00\n");
    let advice = sandbox.run_json(&["advise"]);
    assert_eq!(
        (&advice["steps"][0]["current"]["mem_bytes"], get_advised_gib(&advice, "WF:ALIGN")),
        (&Value::Null, 3.0)
    );
    sandbox.run_jobsize(&["advise"]).assert_output_contains("execution_report_*.html");

    sandbox.write_file("results/pipeline_info/execution_report_1.html", format_report(&attempts, r"sed 's/\\'/x/'"));
    let advice = sandbox.run_json(&["advise"]);
    assert_eq!((&advice["steps"][0]["current"]["mem_bytes"], &advice["findings"]), (&json!(72 * GIB), &json!([])));
    assert_eq!(count_jobs(&sandbox, &["."]), 4);
    sandbox.run_jobsize(&["history", "import", "results/pipeline_info"]).assert_exit_code(0);
    assert_eq!(count_jobs(&sandbox, &["--since", "2026-01-01"]), 4);
    sandbox.run_jobsize(&["audit", "."]).assert_output_contains("WF:ALIGN");
    sandbox.run_jobsize(&["backtest", "."]).assert_exit_code(0).assert_output_contains("4 jobs");
}

#[test]
fn sacct_joins_trace_by_id_and_name() {
    let (sandbox, attempts) = (Sandbox::new(), list_samples("WF:ALIGN", 0, 2000));
    let mut sacct = "JobID|JobName|State|Elapsed|Timelimit|AllocCPUS|ReqMem|MaxRSS|TotalCPU\n".to_owned();
    for (id, name) in [(9000, "nf-WF_ALIGN_(s0)"), (9001, "nf-WF_ALIGN_(s1)"), (9002, "same-id-as-a-process")] {
        sacct += &format!("{id}|{name}|COMPLETED|00:11:00|16:00:00|12|72G||20:00\n");
        sacct += &format!("{id}.batch|batch|COMPLETED|00:11:00||12||4000M|20:00\n");
    }
    sandbox.write_file("trace.txt", format_default_trace(&attempts)).write_file("sacct.txt", sacct);
    assert_eq!(count_jobs(&sandbox, &["sacct.txt", "trace.txt"]), 5);
    let advice = sandbox.run_json(&["advise", "sacct.txt", "trace.txt"]);
    assert_eq!(
        (&advice["steps"][0]["current"]["mem_bytes"], get_advised_gib(&advice, "WF:ALIGN")),
        (&json!(72 * GIB), 5.0)
    );

    let advice = sandbox.run_json(&["advise", "sacct.txt", "--output", "sized.config"]);
    assert_eq!(find_step(&advice, "WF_ALIGN")["tasks"], 2);
    assert!(sandbox.read_file("sized.config").contains("withName: '^WF[_:]ALIGN$'"));
}

#[test]
fn unfinished_run_lowers_only_finished_steps() {
    let mut attempts =
        [list_samples("QC", 0, 500), list_samples("ALIGN", 10, 2000), list_samples("SORT", 20, 900)].concat();
    attempts.pop();
    for (status, exit_code, expected_gib) in [("ABORTED", 143, 72.0), ("FAILED", 1, 72.0), ("FAILED", 137, 144.0)] {
        attempts[7] = Attempt { index: 9, ..attempts[7].clone() }.with_failure(status, exit_code);
        let trace = format_trace(&attempts);
        let sandbox = Sandbox::new();
        let advice = sandbox.write_file("trace.txt", trace).run_json(&["advise", "trace.txt"]);
        assert_eq!(
            ["QC", "ALIGN", "SORT"].map(|step| get_advised_gib(&advice, step).ceil()),
            [1.0, expected_gib, 72.0]
        );
        assert_eq!(find_step(&advice, "ALIGN")["advised"]["cpus"], 12);
        assert_eq!(get_advised_gib(&sandbox.run_json(&["advise", "trace.txt", "--work", "1"]), "SORT"), 2.0);
    }
    attempts.push(Attempt { number: 2, request_gib: 144, ..Attempt::new(15, "ALIGN (s3)", 80 << 10) });
    let advice = advise_trace(&attempts);
    assert_eq!((get_advised_gib(&advice, "ALIGN"), &find_step(&advice, "ALIGN")["tasks"]), (100.0, &json!(4)));
}

#[test]
fn memory_that_follows_request_is_not_lowered() {
    let (sandbox, attempts) = (Sandbox::new(), list_samples("DEDUP", 0, 30 << 10));
    for (script, expected_gib) in [("java -Xmx58982M", 72.0), ("dedup --threads 12", 38.0)] {
        let advice =
            sandbox.write_file("report.html", format_report(&attempts, script)).run_json(&["advise", "report.html"]);
        assert_eq!(get_advised_gib(&advice, "DEDUP"), expected_gib, "{script}");
    }
    sandbox.write_file("report.html", format_report(&list_samples("DEDUP", 0, 500), "java -Xmx8g"));
    assert_eq!(get_advised_gib(&sandbox.run_json(&["advise", "report.html"]), "DEDUP"), 10.0);

    let earlier = list_samples("DEDUP", 0, 15 << 10).into_iter().map(|attempt| Attempt { request_gib: 36, ..attempt });
    sandbox.write_file("1.txt", format_trace(&earlier.collect::<Vec<_>>()));
    sandbox.write_file("2.txt", format_trace(&list_samples("DEDUP", 10, 30 << 10)));
    assert_eq!(get_advised_gib(&sandbox.run_json(&["advise", "1.txt", "2.txt"]), "DEDUP"), 72.0);
}

#[test]
fn nextflow_config_escalates_and_survives_its_own_run() {
    let sandbox = Sandbox::new();
    let hostile = Attempt::new(9, "X' } evil { '", 100);
    sandbox.write_file("1.txt", format_trace(&[list_samples("WF:ALIGN", 0, 2000), vec![hostile]].concat()));
    sandbox.run_jobsize(&["advise", "1.txt", "--output", "sized.config"]).assert_output_contains("-c sized.config");
    let expected = sandbox.read_file("sized.config");
    assert!(
        expected.contains("task.attempt == 1 ? 3.GB : task.attempt == 2 ? 6.GB : task.attempt == 3 ? 72.GB : 144.GB")
    );
    assert!(expected.contains("'^WF:ALIGN$'") && !expected.contains("evil"));

    let sized = list_samples("WF:ALIGN", 20, 2000).into_iter().map(|attempt| Attempt { request_gib: 3, ..attempt });
    sandbox.write_file("2.txt", format_trace(&sized.collect::<Vec<_>>()));
    sandbox.run_jobsize(&["advise", "1.txt", "2.txt", "--output", "new.config"]).assert_exit_code(0);
    sandbox.run_jobsize(&["advise", "2.txt", "--output", "sized.config"]).assert_exit_code(0);
    assert_eq!([sandbox.read_file("new.config"), sandbox.read_file("sized.config")], [expected.as_str(); 2]);

    sandbox.write_file("nextflow.config", "params.x = 1\n");
    sandbox
        .run_jobsize(&["advise", "1.txt", "--output", "nextflow.config"])
        .assert_exit_code(2)
        .assert_output_contains("--force");
    sandbox.run_jobsize(&["advise", "1.txt", "--output", "1.txt", "--force"]).assert_exit_code(2);
}

/// Returns a directory with the files of a real Snakemake run on Slurm, in which `sort_reads` needed a retry.
fn copy_snakemake_run() -> Sandbox {
    let sandbox = Sandbox::new();
    let read_fixture = |name: &str| std::fs::read(get_fixture_path(&format!("snakemake/{name}"))).unwrap();
    for name in [
        "Snakefile",
        "benchmarks/sort.jsonl",
        "benchmarks/align/a.tsv",
        "benchmarks/align/b.tsv",
        "benchmarks/align/c.tsv",
    ] {
        sandbox.write_file(name, read_fixture(name));
    }
    sandbox.write_file(".snakemake/log/1.snakemake.log", read_fixture("run.snakemake.log"));
    sandbox
}

#[test]
fn snakemake_sources_join_into_one_job_for_each_attempt() {
    let sandbox = copy_snakemake_run();
    let (sacct, efficiency) =
        (get_fixture_path("snakemake/sacct.txt"), get_fixture_path("snakemake/efficiency_report.csv"));
    for runs in
        [&["."][..], &[&sacct], &[&efficiency], &[".", &sacct, &efficiency], &[".snakemake/log/1.snakemake.log"]]
    {
        assert_eq!(count_jobs(&sandbox, runs), 6, "{runs:?}");
        let advice = sandbox.run_json(&[&["advise"], runs].concat());
        let [align, sort] = ["align", "sort_reads"].map(|rule| find_step(&advice, rule));
        assert_eq!((&align["tasks"], &align["current"]["mem_bytes"]), (&json!(3), &json!(8000 * MIB)), "{runs:?}");
        assert_eq!(
            (&sort["tasks"], &sort["attempts"], &sort["current"]["mem_bytes"]),
            (&json!(1), &json!(2), &json!(500 * MIB))
        );
    }
    // Slurm measured 654 MiB for the largest job, of which the benchmark saw 404.
    assert_eq!(find_step(&sandbox.run_json(&["advise", "Snakefile"]), "align")["advised"]["mem_bytes"], 900 * MIB);
}

#[test]
fn snakemake_run_with_unstarted_jobs_lowers_nothing_of_that_rule() {
    let sandbox = copy_snakemake_run();
    let log = sandbox.read_file(".snakemake/log/1.snakemake.log").replace("align             3", "align             9");
    sandbox.write_file(".snakemake/log/1.snakemake.log", log.replace("(100%) done", "(50%) done"));
    assert_eq!(find_step(&sandbox.run_json(&["advise"]), "align")["advised"]["mem_bytes"], 8000 * MIB);
}

#[test]
fn plain_benchmarks_take_their_rule_from_snakefile_or_path() {
    let sandbox = Sandbox::new();
    let benchmark =
        "s\th:m:s\tmax_rss\tmax_vms\tmean_load\n1800.5\t0:30:00\t3000.25\tNA\t95.0\n1800\t0:30:00\t-\t-\t0\n";
    sandbox.write_file("benchmarks/liver/map.tsv", benchmark).write_file("benchmarks/heart/map.tsv", benchmark);
    sandbox.run_jobsize(&["advise", "benchmarks"]).assert_output_contains("come from job or file names");
    sandbox.write_file("Snakefile", "rule bwa:\n    benchmark:\n        repeat(\"benchmarks/{sample}/map.tsv\", 2)\n");
    let advised = &find_step(&sandbox.run_json(&["advise"]), "bwa")["advised"];
    assert!(advised["mem_bytes"] == 5 * GIB && advised["seconds"].as_u64() > Some(3600), "{advised}");
}

#[test]
fn snakemake_profile_retains_other_settings() {
    let sandbox = copy_snakemake_run();
    let log = sandbox.read_file(".snakemake/log/1.snakemake.log").replace("--executor slurm", "--profile site");
    sandbox.write_file(".snakemake/log/1.snakemake.log", log);
    sandbox.write_file(
        ".config/snakemake/site/config.yaml",
        "set-resources:\n  - align:slurm_partition=fat\n  - align:mem=9G\n",
    );
    let original = "# Ours.\njobs: 20 # at most\nset-threads:\n  other: 3\nrestart-times: 5\nuse-conda: true\n";
    sandbox.write_file("profiles/default/config.yaml", original);
    sandbox.run_jobsize(&["advise", "--output", "sized/"]).assert_output_contains("--workflow-profile sized");
    let profile = sandbox.read_file("sized/config.yaml");
    assert!(profile.starts_with(
        "# Ours.\njobs: 20 # at most\nuse-conda: true\nretries: 5\nset-threads:\n  other: 3\n  align: 1\n"
    ));
    assert!(profile.contains("slurm_partition: fat") && profile.contains("input.size_mb") && !profile.contains("9G"));
    for _ in 0..2 {
        sandbox.run_jobsize(&["advise", "--output", "profiles/default/config.yaml"]).assert_exit_code(0);
        assert_eq!(sandbox.read_file("profiles/default/config.yaml"), profile);
    }
    sandbox.write_file("config.yaml", "samples: [a, b]\n");
    sandbox.run_jobsize(&["advise", "--output", "config.yaml"]).assert_exit_code(2);
    sandbox.write_file("profiles/default/config.yaml", "jobs: [\n");
    sandbox
        .run_jobsize(&["advise", "--output", "other/"])
        .assert_exit_code(2)
        .assert_output_contains("not a valid Snakemake profile");
}

#[test]
fn log_of_job_that_runs_snakemake_stands_for_that_job() {
    let sandbox = Sandbox::new();
    sandbox.write_file("slurm-77.out", std::fs::read(get_fixture_path("snakemake/run.snakemake.log")).unwrap());
    sandbox.run_jobsize(&["report", "slurm-77.out"]).assert_exit_code(2).assert_output_contains("job 77");
}

#[test]
fn unusable_operands_name_their_cause() {
    let sandbox = Sandbox::new();
    sandbox.run_jobsize(&["advise"]).assert_exit_code(2).assert_output_contains("workflow's directory");
    let empty_report = format_report(&[], "").replace("[]", "null");
    for (name, content, expected) in [
        ("Snakefile", "rule all:\n    input: 'x'\n", "is part of a Snakemake workflow, not a job script"),
        ("main.nf", "workflow {}\n", "is part of a Nextflow workflow"),
        ("sweep.py", "import submitit\n", "jobsize advise --name submitit"),
        ("large.html", &empty_report, "use the run's trace"),
        ("unnamed.txt", "task_id\trealtime\n1\t2s\n", "no name or process column"),
        ("invalid.txt", "name\tpeak_rss\nA\tlots\n", "line 2: peak_rss cannot be \"lots\""),
        ("empty.txt", "name\tpeak_rss\n", "found no task"),
    ] {
        sandbox
            .write_file(name, content)
            .run_jobsize(&["advise", name])
            .assert_exit_code(2)
            .assert_output_contains(expected);
    }
}

#[test]
fn snakemake_profile_uses_rule_form_of_request() {
    let sandbox = copy_snakemake_run();
    let log = sandbox
        .read_file(".snakemake/log/1.snakemake.log")
        .replace("mem_mb=8000", "mem_mb_per_cpu=2000, cpus_per_task=4");
    sandbox
        .write_file(".snakemake/log/1.snakemake.log", log)
        .run_jobsize(&["advise", "-o", "sized.yaml"])
        .assert_exit_code(0);
    assert!(sandbox.read_file("sized.yaml").contains("  align:\n    cpus_per_task: 1\n    mem_mb_per_cpu: max("));
}

#[test]
fn large_step_is_sized_above_its_single_outlier() {
    let mut attempts: Vec<_> =
        (0..12_000).map(|index| Attempt::new(index, &format!("ALIGN ({index})"), 1000)).collect();
    (attempts[7001].peak_mib, attempts[8003].seconds) = (40 << 10, 36_000);
    // Two tasks of so large a step can have the same short hash.
    let trace = format_trace(&attempts).replace("ab/000005", "ab/000004");
    let step = find_step(&Sandbox::new().write_file("trace.txt", trace).run_json(&["advise", "trace.txt"]), "ALIGN");
    assert_eq!((&step["tasks"], &step["advised"]["mem_bytes"]), (&json!(12_000), &json!(50 * GIB)));
    assert!(step["advised"]["seconds"].as_u64() > Some(36_000));
}
