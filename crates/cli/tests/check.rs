mod support;

use serde_json::json;
use support::{CommandOutput, GIB, Sandbox};

const VALID_SCRIPT: &str = "#!/bin/bash\n#SBATCH -c 2\n#SBATCH --mem=4G\n#SBATCH -t 10\n./run\n";
const FRACTIONAL_MEMORY_SCRIPT: &str = "#!/bin/bash\n#SBATCH -J é --mem=2.5G\n./run\n";

fn create_sandbox_with_script(script: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write_file("job.sh", script);
    sandbox
}

#[test]
fn valid_script_passes_and_prints_totals() {
    let sandbox = create_sandbox_with_script(VALID_SCRIPT);
    sandbox
        .run_jobsize(&["check", "job.sh"])
        .assert_exit_code(0)
        .assert_output_contains("2 CPUs, 4 GiB")
        .assert_output_contains("No problems found");
    let script = &sandbox.run_json(&["check", "job.sh"])["scripts"][0];
    assert_eq!(script["requested"], json!({"nodes": 1, "cpus": 2, "gpus": 0, "mem_bytes": 4 * GIB, "seconds": 600}));
    assert_eq!((&script["dialect"], &script["refused"]), (&json!("slurm"), &json!(false)));
}

#[test]
fn finding_has_source_position_in_every_format() {
    let sandbox = create_sandbox_with_script(FRACTIONAL_MEMORY_SCRIPT);
    sandbox
        .run_jobsize(&["check", "job.sh"])
        .assert_exit_code(1)
        .assert_output_contains("error[bad-size]")
        .assert_output_contains("job.sh:2:20")
        .assert_output_contains("Write `2560M`");
    let report = sandbox.run_jobsize(&["check", "job.sh", "--json"]).assert_exit_code(1).parse_json();
    let finding = &report["scripts"][0]["findings"][0];
    assert_eq!([&finding["line"], &finding["column"], &finding["end_column"]], [2, 20, 24]);
    assert_eq!([&finding["fixable"], &report["scripts"][0]["refused"]], [true, true]);
    sandbox
        .run_jobsize(&["check", "job.sh", "--csv"])
        .assert_exit_code(1)
        .assert_output_contains("job.sh,2,20,error,bad-size,");
    sandbox.write_file("a,b:c.sh", FRACTIONAL_MEMORY_SCRIPT);
    sandbox
        .run_jobsize(&["check", "--github", "a,b:c.sh"])
        .assert_exit_code(1)
        .assert_output_contains("::error file=a%2Cb%3Ac.sh,line=2,col=20,endColumn=24,");
}

#[test]
fn diff_previews_fix_and_fix_saves_backup() {
    let sandbox = create_sandbox_with_script(FRACTIONAL_MEMORY_SCRIPT);
    sandbox
        .run_jobsize(&["check", "job.sh", "--diff"])
        .assert_exit_code(1)
        .assert_output_contains("+#SBATCH -J é --mem=2560M");
    assert_eq!(sandbox.read_file("job.sh"), FRACTIONAL_MEMORY_SCRIPT);
    sandbox.run_jobsize(&["check", "job.sh", "--fix"]).assert_exit_code(0).assert_output_contains("Mended 1 problem");
    assert_eq!(sandbox.read_file("job.sh"), FRACTIONAL_MEMORY_SCRIPT.replace("2.5G", "2560M"));
    sandbox.run_jobsize(&["check", "job.sh", "--fix"]).assert_exit_code(0);
    let backups = std::fs::read_dir(sandbox.resolve_path(".jobsize/data/edits")).unwrap();
    let backups: Vec<_> = backups.map(|entry| std::fs::read_to_string(entry.unwrap().path()).unwrap()).collect();
    assert_eq!(backups, [FRACTIONAL_MEMORY_SCRIPT]);
}

#[test]
fn options_and_env_vars_follow_sbatch_precedence() {
    let sandbox = create_sandbox_with_script(VALID_SCRIPT);
    let mut command = sandbox.build_command(&["check", "--json", "job.sh", "--", "--mem", "8G"]);
    let report = CommandOutput::from_command(command.env("SBATCH_TIMELIMIT", "5").env("SBATCH_MEM_PER_NODE", "1G"))
        .assert_exit_code(0)
        .parse_json();
    let script = &report["scripts"][0];
    assert_eq!([&script["requested"]["mem_bytes"], &script["requested"]["seconds"]], [8 * GIB, 300]);
    assert!(script["findings"][0]["message"].as_str().unwrap().contains("SBATCH_TIMELIMIT=5"));
    sandbox
        .run_jobsize(&["check", "job.sh", "--", "--mem-per-cpu=1G"])
        .assert_exit_code(1)
        .assert_output_contains("together with");
}

#[test]
fn warnings_fail_only_when_strict_and_can_be_ignored() {
    let sandbox = create_sandbox_with_script("#!/bin/bash\n#SBATCH -t 12:00 -o logs/%j\n");
    sandbox
        .run_jobsize(&["check", "job.sh", "--pedantic"])
        .assert_exit_code(0)
        .assert_output_contains("12 minutes")
        .assert_output_contains("no directory `logs`");
    sandbox.run_jobsize(&["check", "job.sh", "--strict"]).assert_exit_code(1);
    sandbox
        .write_file("logs/keep", "")
        .run_jobsize(&["check", "job.sh", "--strict", "--ignore", "short-time"])
        .assert_exit_code(0);
    sandbox
        .run_jobsize(&["check", "job.sh", "--ignore", "short-tim"])
        .assert_exit_code(2)
        .assert_output_contains("did you mean `short-time`");
    sandbox
        .run_jobsize(&["check", "--explain", "short-time"])
        .assert_exit_code(0)
        .assert_output_contains("twelve minutes");
}

#[test]
fn unreadable_script_does_not_abort_other_checks() {
    let sandbox = create_sandbox_with_script(FRACTIONAL_MEMORY_SCRIPT);
    sandbox.write_file("long.sh", "#SBATCH -c 1\n".repeat(20_000));
    sandbox
        .run_jobsize(&["check", "long.sh"])
        .assert_exit_code(2)
        .assert_output_contains("of directives, over the limit of 128 KiB");
    sandbox.write_file("huge.sh", vec![b'#'; 5 << 20]);
    sandbox
        .run_jobsize(&["check", "gone.sh", "huge.sh", "job.sh"])
        .assert_exit_code(2)
        .assert_output_contains("gone.sh")
        .assert_output_contains("over the limit")
        .assert_output_contains("bad-size");
}

#[test]
fn control_characters_in_script_are_escaped() {
    let sandbox = create_sandbox_with_script("#!/bin/bash\n#SBATCH --mem=\u{9b}2J\x1b]0;x\x07\u{202e} # \x1b[2J\n");
    for format in ["--strict", "--github"] {
        let stdout =
            CommandOutput::from_command(sandbox.build_command(&["check", "job.sh", format]).env("CLICOLOR_FORCE", "1"))
                .assert_exit_code(1)
                .stdout;
        assert!(
            !["\u{9b}", "\x1b]", "\x1b[2J", "\x07", "\u{202e}"]
                .iter()
                .any(|escape_sequence| stdout.contains(escape_sequence)),
            "{stdout:?}"
        );
    }
}

#[test]
fn profile_extra_option_is_accepted() {
    let sandbox = create_sandbox_with_script("#!/bin/bash\n#SBATCH --gpu_cmode shared\n");
    sandbox.run_jobsize(&["check", "job.sh"]).assert_exit_code(1).assert_output_contains("no option `--gpu_cmode`");
    sandbox.write_file("site.toml", "scheduler.extra_options = ['gpu_cmode']");
    assert_eq!(sandbox.run_json(&["check", "job.sh", "--site", "site.toml"])["scripts"][0]["refused"], false);
}

#[test]
fn test_only_requires_reachable_slurm() {
    let sandbox = create_sandbox_with_script(VALID_SCRIPT);
    sandbox.run_jobsize(&["check", "job.sh", "--test-only"]).assert_exit_code(2).assert_output_contains("sbatch");
    sandbox.install_stub("sbatch", "echo 'allocation failure: Unable to contact slurm controller' >&2; exit 1");
    sandbox
        .run_jobsize(&["check", "job.sh", "--test-only"])
        .assert_exit_code(2)
        .assert_output_contains("could not ask Slurm");
    sandbox
        .write_file("job.pbs", "#PBS -N a\n")
        .run_jobsize(&["check", "job.pbs", "--test-only"])
        .assert_exit_code(2)
        .assert_output_contains("Slurm");
}

#[test]
fn invalid_options_fail_and_version_dependent_options_warn() {
    let run_check = |options: &str| {
        let sandbox = Sandbox::new();
        sandbox
            .write_file("job.sh", format!("#!/bin/bash\n#SBATCH -t 10 {options}\nsrun ./run\n"))
            .run_jobsize(&["check", "job.sh"])
    };
    run_check("-N 1-6 -n 100 --ntasks-per-node=3")
        .assert_exit_code(1)
        .assert_output_contains("100 tasks do not fit on 6 nodes at 3 for each");
    run_check("-N 1-6 -n 18 --ntasks-per-node=3").assert_exit_code(0);
    run_check("--mem-bind=locl").assert_exit_code(1).assert_output_contains("takes `local`, not `locl`");
    run_check("--mem-bind=interleave").assert_exit_code(0).assert_output_contains("warning[bad-value]");
    run_check("--exclusive -s")
        .assert_exit_code(0)
        .assert_output_contains("warning[conflicting-options]: from Slurm 23.02");
}

#[test]
fn deeply_nested_substitutions_are_refused() {
    let sandbox = Sandbox::new();
    sandbox.write_file("job.sh", format!("#!/bin/bash\n{}", "echo $(".repeat(9000)));
    sandbox.run_jobsize(&["check", "job.sh"]).assert_exit_code(2).assert_output_contains("limit of 100");
}
