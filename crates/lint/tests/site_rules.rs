//! Tests the site rules and each requirement of the starter policy.

use jobsize_core::{Severity, Site};
use jobsize_lint::{Context, FileSystem, fix_script, lint_script, rules};
use jobsize_script::{Script, Submission};

const STARTER_SCRIPT: &str = "#!/bin/bash
#SBATCH --job-name=train
#SBATCH --account=es_fuge
#SBATCH --gpus=rtx_4090:1
#SBATCH --cpus-per-task=4
#SBATCH --mem-per-cpu=4G
#SBATCH --time=00:20:00
#SBATCH --output=logs/%x_%j.out
#SBATCH --error=logs/%x_%j.err
./run
";

fn load_starter_site() -> Site {
    Site::load_built_in("eth-ideal-starter").unwrap()
}

/// Returns the names of the site rules that `script` triggers, each suffixed with `!` if it is an error.
fn format_triggered_rules(script: &Script, site: &Site, file_system: &dyn FileSystem) -> String {
    let reported = lint_script(&Context::new(script, site, file_system)).into_iter().map(|reported| reported.finding);
    let site_findings = reported.filter(|reported| rules::site::RULES.iter().any(|rule| rule.name == reported.rule));
    let mut names: Vec<_> =
        site_findings.map(|f| format!("{}{}", f.rule, if f.severity == Severity::Error { "!" } else { "" })).collect();
    names.sort();
    names.dedup();
    names.join(" ")
}

fn lint_text(site: &Site, text: &str) -> String {
    format_triggered_rules(&Script::parse(text, site.dialect), site, &())
}

#[track_caller]
fn assert_replacement_rules(base_script: &str, cases: &[(&str, &str, &str)]) {
    let site = load_starter_site();
    assert_eq!(lint_text(&site, base_script), "");
    for (old, new, expected_rules) in cases {
        assert!(base_script.contains(old));
        assert_eq!(lint_text(&site, &base_script.replacen(old, new, 1)), *expected_rules, "{old} as {new}");
    }
}

#[test]
fn starter_requires_small_regular_utf8_file() {
    struct SymlinkFileSystem;
    impl FileSystem for SymlinkFileSystem {
        fn is_script_linked(&self) -> bool {
            true
        }
    }
    let site = load_starter_site();
    assert_eq!(format_triggered_rules(&Script::parse(STARTER_SCRIPT, None), &site, &SymlinkFileSystem), "plain-file!");
    assert_eq!(
        format_triggered_rules(&Script::parse([STARTER_SCRIPT.as_bytes(), b"# \xe9"].concat(), None), &site, &()),
        "plain-file!"
    );
    let lint_with_size =
        |size: usize| lint_text(&site, &format!("{STARTER_SCRIPT}{}", "#".repeat(size - STARTER_SCRIPT.len())));
    assert_eq!((&*lint_with_size(99_999), &*lint_with_size(100_000)), ("", "plain-file!"));
}

#[test]
fn starter_requires_plain_unique_directives() {
    assert_replacement_rules(
        STARTER_SCRIPT,
        &[
            ("--job-name=train", "--job-name \t train", ""),
            ("#SBATCH --job-name", "  #SBATCH --job-name", ""),
            ("train\n", "train\r\n", ""),
            ("=train", "=a_b.c/d%e:f,g+h=i-j", ""),
            ("./run", "./run\n#SBATCH --nodes=1", "plain-directive!"),
            ("--job-name=train", "-J train", "plain-directive!"),
            ("=train", "=\"train\"", "plain-directive!"),
            ("=train", "=$NAME", "plain-directive!"),
            ("=train", "=train # mine", "plain-directive!"),
            ("=train", "=train --nodes=1", "plain-directive!"),
            ("--job-name=train", "--requeue", "forbidden-option! plain-directive!"),
            ("./run", "#SBATCH --job-name=train", "single-use!"),
        ],
    );
}

#[test]
fn starter_allows_only_listed_options_and_values() {
    assert_replacement_rules(
        STARTER_SCRIPT,
        &[
            ("--job-name=train", "--qos=high", "forbidden-option!"),
            ("--job-name=train", "--partition=gpu.4h", "forbidden-option!"),
            ("--job-name=train", "--nodes=1\n#SBATCH --ntasks=1", ""),
            ("--job-name=train", "--nodes=01", "option-value!"),
            ("--job-name=train", "--ntasks=2", "option-value!"),
            ("es_fuge", "public", "option-value! queue-limit!"),
            ("#SBATCH --account=es_fuge\n", "", "required-option!"),
            ("rtx_4090:1", "rtx_3090:1", ""),
            ("rtx_4090:1", "pro_6000:1", ""),
            ("rtx_4090:1", "1", "option-value!"),
            ("rtx_4090:1", "rtx_4090:2", "needs-review option-value!"),
            ("%x_%j.out", "%x.out", "option-value!"),
            ("%x_%j.err", "%j.err", "option-value!"),
            ("#SBATCH --error=logs/%x_%j.err\n", "", "required-option!"),
        ],
    );
    let script = Script::parse_with_submission(STARTER_SCRIPT, None, Submission::with_options(["-p", "bulk"]));
    assert_eq!(format_triggered_rules(&script, &load_starter_site(), &()), "forbidden-option!");
}

#[test]
fn starter_enforces_size_limits_and_syntax() {
    let mut cases = vec![
        ("task=4", "task=016", ""),
        ("task=4", "task=17", "policy-limit!"),
        ("=4G", "=16g", ""),
        ("=4G", "=17G", "policy-limit!"),
    ];
    cases.extend(["task=+4", "task=0"].map(|invalid_value| ("task=4", invalid_value, "option-value!")));
    cases.extend(["=4096M", "=4GB", "=04G", "=0G"].map(|invalid_value| ("=4G", invalid_value, "option-value!")));
    cases.extend(["4:00:00", "0-04:00:00", "00:00:01", "0:01:00"].map(|valid_value| ("00:20:00", valid_value, "")));
    cases.extend(
        ["20", "20:00", "00:60:00", "00:00:60", "00:00:00", "001:00:00"]
            .map(|invalid_value| ("00:20:00", invalid_value, "option-value!")),
    );
    cases
        .extend([("00:20:00", "04:00:01", "policy-limit!"), ("00:20:00", "1-00:00:00", "option-value! policy-limit!")]);
    cases.push(("--mem-per-cpu=4G", "--mem=16G", "forbidden-option!"));
    assert_replacement_rules(STARTER_SCRIPT, &cases);
}

#[test]
fn starter_array_uses_separate_policy() {
    let array_script = STARTER_SCRIPT.replace("--gpus=rtx_4090:1", "--array=0-9%1").replace("%j", "%A_%a");
    let array_script = array_script.replace("task=4", "task=1").replace("4G", "1G").replace(":20:", ":10:");
    assert_replacement_rules(
        &array_script,
        &[
            ("0-9%1", "0-9", "option-value!"),
            ("%A_%a.out", "%j.out", "option-value!"),
            ("%A_%a.err", "%A.err", "option-value!"),
            (":10:", ":11:", "option-value! policy-limit!"),
            ("task=1", "task=2", "policy-limit!"),
            ("1G", "2G", "policy-limit!"),
            ("es_fuge", "other", "option-value!"),
            ("--job-name=train", "--gpus=rtx_4090:1", "forbidden-option!"),
        ],
    );
}

#[test]
fn mem_per_cpu_fix_requires_known_total() {
    let apply_fixes =
        |site: &Site, text: &str| fix_script(&Context::new(&Script::parse(text, None), site, &())).0.text().to_owned();
    for memory in ["--mem=16G", "--mem 13G"] {
        assert_eq!(
            apply_fixes(&load_starter_site(), &STARTER_SCRIPT.replace("--mem-per-cpu=4G", memory)),
            STARTER_SCRIPT
        );
    }
    let euler = Site::load_built_in("eth-euler").unwrap();
    let format_script = |options: &str| format!("#!/bin/bash\n#SBATCH {options}\nsrun ./run\n");
    for (shape, memory_per_cpu) in [("-c 3", "3414M"), ("-N 2 --ntasks-per-node=5", "2G")] {
        assert_eq!(
            apply_fixes(&euler, &format_script(&format!("{shape} --mem=10G"))),
            format_script(&format!("{shape} --mem-per-cpu={memory_per_cpu}"))
        );
    }
    for ambiguous_options in ["-n 8 --mem=10G", "-N 2 -n 8 --mem=10G", "--exclusive --mem=10G", "--mem=0"] {
        assert_eq!(apply_fixes(&euler, &format_script(ambiguous_options)), format_script(ambiguous_options));
    }
}

#[test]
fn requests_are_checked_against_nodes_and_queues() {
    let site = Site::parse(
        "scheduler.max_array_size = 1001
        qos.long = { overrides_queue = true }
        queues = [{ name = 'main', default = true, limits.max_time = '1d' }, { name = 'capped', memory.max_per_cpu = '4G' }]
        nodes = [{ name = 'n', count = 2, cores = 32, memory = '256G', features = ['fast'], gpus = [{ count = 4 }] }]",
    )
    .unwrap();
    for (options, expected_rules) in [
        ("-c 32 --mem=256G -t 1-0 -C fast --array=0-1000", ""),
        ("-c 33", "fits-no-node!"),
        ("-N 3", "fits-no-node!"),
        ("-n 65", "fits-no-node!"),
        ("--exclusive --mem-per-cpu=9G", "fits-no-node!"),
        ("-c 33 --clusters=other", ""),
        ("-t 2-0", "queue-limit!"),
        ("-t 2-0 --qos=long", ""),
        ("--array=1001", "array-limit!"),
        ("--array=0-1005:10", ""),
        ("-p mian", "unknown-queue!"),
        ("-C fsat", "unknown-feature"),
        ("--gpus=1 -c 8 --mem=64G", ""),
        ("--gpus=1 -c 9", "gpu-share"),
        ("--gpus=1 --exclusive", "gpu-share"),
        ("-p capped --mem=5G", "memory-adds-cpus"),
    ] {
        assert_eq!(lint_text(&site, &format!("#!/bin/bash\n#SBATCH {options}\n")), expected_rules, "{options}");
    }
    assert_eq!(
        lint_text(&Site::load_built_in("eth-euler").unwrap(), "#!/bin/bash\n#SBATCH --gpus=v100:1 -p any -C other\n"),
        ""
    );
}
