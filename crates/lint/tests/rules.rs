use jobsize_core::{Dialect, Severity, Site};
use jobsize_lint::{Context, Diagnostic, FileSystem, fix_script, lint_script, reference, rules};
use jobsize_script::Script;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

fn parse_script(lines: &str) -> Script {
    Script::parse(format!("#!/bin/bash\n{lines}\n"), None)
}

fn collect_diagnostics(input_script: &Script) -> Vec<Diagnostic> {
    lint_script(&Context { includes_optional: true, ..Context::new(input_script, &Site::default(), &()) })
}

fn list_rule_names(diagnostics: &[Diagnostic]) -> Vec<&'static str> {
    diagnostics.iter().map(|diagnostic| diagnostic.finding.rule).collect()
}

fn apply_fixes(input_script: &Script) -> Script {
    fix_script(&Context::new(input_script, &Site::default(), &())).0
}

#[test]
fn rule_examples_trigger_only_their_rule() {
    for (rule, (invalid, expected)) in rules::list_rules().filter_map(|rule| Some((rule, rule.example?))) {
        let mut triggered_rules = list_rule_names(&collect_diagnostics(&parse_script(invalid)));
        triggered_rules.dedup();
        assert_eq!(triggered_rules, [rule.name], "{invalid}");
        assert_eq!(list_rule_names(&collect_diagnostics(&parse_script(expected))), [""; 0], "{expected}");
        if !collect_diagnostics(&parse_script(invalid))[0].fix.is_empty() {
            assert_eq!(apply_fixes(&parse_script(invalid)).text(), parse_script(expected).text());
        }
    }
}

#[test]
fn rule_reference_matches_generated_page() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/reference/rules.md");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, reference::render_page()).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == reference::render_page(),
        "run UPDATE_DOCS=1 cargo test -p jobsize-lint"
    );
}

#[test]
fn fixes_converge_to_expected_script() {
    for (invalid, expected) in [
        ("\u{feff}\r\n#!/bin/sh\r\n  #SBATCH \u{2014}mem = 1.5GiB\r\n", "#!/bin/sh\n#SBATCH --mem=1536M\n"),
        ("#!/bin/sh\r#SBATCH -t 1h30m\r", "#!/bin/sh\n#SBATCH -t 01:30:00\n"),
        ("#SBATCH -t 5\n#!/bin/sh", "#!/bin/sh\n#SBATCH -t 5\n"),
        ("#!/bin/sh\n#SBATCH\u{a0}\u{2013}c 4 --mem=\u{201c}4G\u{201d}\n", "#!/bin/sh\n#SBATCH -c 4 --mem=\"4G\"\n"),
        ("#!/bin/sh\n#sbatch -time=5 -mem=1G\n", "#!/bin/sh\n#SBATCH --time=5 --mem=1G\n"),
        ("#PBS -l walltime = 1-00:00:00 # don't\n", "# don't\n#PBS -l walltime=24:00:00\n"),
        ("#PBS -N a #PBS -l mem=1gb\n", "##PBS -l mem=1gb\n#PBS -N a\n"),
    ] {
        let fixed = apply_fixes(&Script::parse(invalid, None));
        assert_eq!(fixed.text(), expected);
        assert!(fixed.errors.is_empty(), "{expected}");
    }
}

#[test]
fn ambiguous_fixes_are_not_applied() {
    for text in [
        "#!/bin/sh\n#SBATCH --mem=4G\nset -e\n#SBATCH --mem-per-cpu=1G\n",
        "#!/bin/sh\n#SBATCH -t 5\n./run\nexit\n#SBATCH --exclusive\n",
        "#!/bin/sh\n#SBATCH --mem=1.5\n#SBATCH -t 12:00\n#SBATCH --ntask=2\n",
        "#SBATCH -t 5\nprint(1)\n",
        "a,b\r\n1,2\r\n",
    ] {
        let input_script = Script::parse(text, None);
        assert!(
            collect_diagnostics(&input_script).iter().any(|diagnostic| diagnostic.finding.severity == Severity::Error),
            "{text}"
        );
        assert_eq!(apply_fixes(&input_script).text(), text);
    }
}

#[test]
fn fix_skips_directives_in_non_shell_strings() {
    let input_script = Script::parse("#!/usr/bin/env python3\njob = '''\n#SBATCH -t 5\n'''\n", None);
    assert_eq!(collect_diagnostics(&input_script)[0].finding.severity, Severity::Warning);
    assert_eq!(apply_fixes(&input_script).text(), input_script.text());
}

#[test]
fn valid_scripts_have_no_diagnostics() {
    for lines in [
        "#SBATCH -t 5\n##SBATCH --mem=1G\n#-SBATCH -c 2\nsbatch <<EOF\n#!/bin/sh\n#SBATCH -t 9\nEOF",
        "#SBATCH -w node[01-04] -C [a|b] --container-image=x --no-container-mount-home\nsrun ./app -n 99",
        "#SBATCH --mail-type=END\n#SBATCH --mail-type=FAIL\n#SBATCH --comment='a = b'\n#SBATCH --export=ALL,A=\n./run",
        "#SBATCH -N 1 -n 8\nbwa mem -t 8 a b",
        "#SBATCH -c 8\nexport OMP_NUM_THREADS=1\npython a.py",
        "#SBATCH -N 2 --exclusive\nmpirun -np 256 ./app",
        "#SBATCH -t 5\n./run\nstatus=$?\nrm -r tmp\nexit $status",
        "#SBATCH -t 5\necho hello",
        "#SBATCH --mem=32G\nsrun --mem=32G ./app",
        "#SBATCH --array=1-4\npython task.py",
        "#PBS -l nodes=1:ppn=4\n#PBS -o out.$PBS_JOBID\ncd $PBS_O_WORKDIR\nfor f in *; do ./run $f ${n:-1}; done",
        "#SBATCH --array=1-10%1\n./resume",
        "#PBS -l ncpus=4,wd\n./run",
    ] {
        assert_eq!(list_rule_names(&collect_diagnostics(&parse_script(lines))), [""; 0], "{lines}");
    }
}

#[test]
fn unknown_option_is_corrected_by_meaning() {
    // By spelling, `--gpus-per-node` and `--mem-per-cpu` are closer.
    for (option, expected) in [("cpus-per-node", "`--ntasks-per-node`"), ("mem-per-node", "`--mem`")] {
        let diagnostics = collect_diagnostics(&parse_script(&format!("#SBATCH --{option}=4\n./run")));
        assert!(format!("{:?}", diagnostics[0].finding).contains(expected), "{option}");
    }
}

#[test]
fn conflicts_of_newer_releases_are_warnings() {
    for options in ["--tres-per-task=cpu=4 -c 4", "-N 2 --distribution=arbitrary", "-N 6 --segment=4"] {
        let diagnostics = collect_diagnostics(&parse_script(&format!("#SBATCH {options}\nsrun ./run")));
        let finding = diagnostics.iter().map(|one| &one.finding).find(|finding| finding.message.contains("26.05"));
        assert_eq!(finding.map(|finding| finding.severity), Some(Severity::Warning), "{options}");
    }
    assert!(collect_diagnostics(&parse_script("#SBATCH -N 8 --segment=4\nsrun ./run")).is_empty());
}

#[test]
fn site_dependent_findings_are_optional() {
    for (lines, rule) in [
        ("#SBATCH --gpus=1\nmodule load apptainer\napptainer exec a.sif ./fit", "container-gpu"),
        ("#PBS -l select=1\ncd $PBS_O_WORKDIR\nOMP_NUM_THREADS=64 ./run", "thread-count"),
        ("#PBS -o out.$PBS_JOBID\ncd $PBS_O_WORKDIR\n./run", "variable-in-directive"),
        ("#SBATCH -t 5\n# SBATCH --mail-type=END\n./run", "misspelt-directive"),
    ] {
        let script = parse_script(lines);
        assert_eq!(list_rule_names(&collect_diagnostics(&script)), [rule]);
        assert_eq!(list_rule_names(&lint_script(&Context::new(&script, &Site::default(), &()))), [""; 0], "{lines}");
    }
}

#[test]
fn ignore_comment_suppresses_rule() {
    assert_eq!(
        list_rule_names(&collect_diagnostics(&parse_script("# jobsize: ignore short-time\n#SBATCH -t 12:00 --mem=4"))),
        ["tiny-memory"]
    );
}

struct EmptyFileSystem;

impl FileSystem for EmptyFileSystem {
    fn is_directory_missing(&self, _: &str) -> bool {
        true
    }
}

#[test]
fn rules_depend_on_site_scheduler() {
    let lint_with_profile = |profile: &str, lines: &str| {
        let site = Site::parse(profile).unwrap();
        let input_script = Script::parse(format!("#!/bin/bash -e\n{lines}\n"), site.dialect);
        list_rule_names(&lint_script(&Context {
            includes_optional: true,
            ..Context::new(&input_script, &site, &EmptyFileSystem)
        }))
    };
    let job = "#SBATCH -c 4 -o out/%j.log --gpu_cmode shared\nmkdir out\nsrun ./app";
    assert_eq!(lint_with_profile("scheduler.version = '22.05.8'", job), ["log-folder", "unknown-option", "srun-cpus"]);
    assert_eq!(lint_with_profile("scheduler = { version = '24.05.1', extra_options = ['gpu_cmode'] }", job), [""; 0]);
    assert_eq!(lint_with_profile("dialect = 'pbs'", "#SBATCH -t 5"), ["wrong-scheduler"]);
    assert_eq!(lint_with_profile("dialect = 'pbs'", "#PBS -o out/\nmkdir out"), [""; 0]);
    assert_eq!(
        lint_with_profile("dialect = 'slurm'", "#PBS -l select=1:ngpus=1,walltime=90"),
        ["foreign-directive"; 3]
    );
}

const MUTATION_STRINGS: [&str; 26] = [
    "\"",
    "'",
    "\\",
    " ",
    "#",
    ":",
    "=",
    ",",
    "+",
    "-",
    "\n",
    "\r",
    "\0",
    "\u{2013}",
    "\u{feff}",
    "\u{a0}",
    "é",
    "$(",
    "${",
    "$((",
    "<<E\n",
    "|",
    "&",
    "[",
    "99999999999999999999",
    "4294967295",
];

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn malformed_scripts_never_panic_and_fixes_converge(
        examples in prop::collection::vec(select(rules::list_rules().filter_map(|rule| Some(rule.example?.0)).collect::<Vec<_>>()), 1..4),
        mutations in prop::collection::vec((any::<Index>(), select(&MUTATION_STRINGS[..]), 0..3usize), 0..6),
        scheduler in prop::option::of(select(&[Dialect::Slurm, Dialect::Pbs, Dialect::Torque][..])),
    ) {
        let mut bytes = format!("#!/bin/bash\n{}\n", examples.join("\n")).into_bytes();
        for (index, text, delete_length) in mutations {
            let index = index.index(bytes.len());
            bytes.splice(index..(index + delete_length).min(bytes.len()), text.bytes());
        }
        let input_script = Script::parse(bytes, scheduler);
        let (diagnostics, site) = (collect_diagnostics(&input_script), Site::default());
        prop_assert!(diagnostics.iter().filter_map(|diagnostic| diagnostic.span.clone()).all(|span| input_script.text().get(span).is_some()));
        let has_error = diagnostics.iter().any(|diagnostic| diagnostic.finding.severity == Severity::Error);
        prop_assert!(has_error || !Context::new(&input_script, &site, &()).is_rejected(), "{:?} {:?}", input_script.text(), input_script.errors);
        let fixed_once = apply_fixes(&input_script);
        prop_assert!(apply_fixes(&fixed_once).bytes() == fixed_once.bytes(), "{:?}", fixed_once.text());
    }
}

#[test]
fn counts_for_submitted_jobs_are_ignored() {
    for body in [
        "sbatch -c 32 --wrap 'bwa mem -t 32 a; java -Xmx60g A'",
        "cat > next.sh <<END\n#SBATCH --mem=64G\njava -Xmx60g A\nEND\nsbatch next.sh",
        "snakemake -j 200 --profile cluster",
        "nextflow run a -profile slurm --max_memory 500.GB",
    ] {
        assert_eq!(
            list_rule_names(&collect_diagnostics(&parse_script(&format!("#SBATCH -c 2 --mem=4G -t 60\n{body}")))),
            [""; 0],
            "{body}"
        );
    }
    assert_eq!(
        list_rule_names(&collect_diagnostics(&parse_script("#SBATCH -c 2 --mem=4G -t 60\nsnakemake -j 200"))),
        ["thread-count"]
    );
}

#[test]
fn per_node_count_is_compared_to_node_gpus() {
    let build_script = |process_count| {
        parse_script(&format!("#SBATCH -N 2 --gpus-per-node=4\nsrun torchrun --nproc_per_node={process_count} a.py"))
    };
    assert_eq!(
        (
            list_rule_names(&collect_diagnostics(&build_script(8))),
            list_rule_names(&collect_diagnostics(&build_script(4)))
        ),
        (vec!["gpu-count"], vec![])
    );
}

#[test]
fn ppn_all_requests_whole_nodes() {
    let build_script =
        |cpus| parse_script(&format!("#PBS -l nodes=2:ppn={cpus}\ncd $PBS_O_WORKDIR\nmpirun -n 64 ./run"));
    assert!(build_script("all").request.exclusive);
    assert_eq!(list_rule_names(&collect_diagnostics(&build_script("all"))), [""; 0]);
    assert_eq!(list_rule_names(&collect_diagnostics(&build_script("many"))), ["bad-value", "rank-count"]);
}

#[test]
fn unset_variable_is_optional_without_export_list() {
    let count_default_findings = |directive| {
        let script = parse_script(&format!("#PBS {directive}\ncd $PBS_O_WORKDIR\n./run $input"));
        lint_script(&Context::new(&script, &Site::default(), &())).len()
    };
    assert_eq!(["-N run", "-v steps=1"].map(count_default_findings), [0, 1]);
}
