//! Tests that a recording attributes usage to the commands and lines of a script.

mod recorder;
mod support;

use jobsize_core::usage::CommandUsage;
use recorder::*;
use support::{MIB, Sandbox};

/// Records `lines` as the script's lines from the third on.
fn record_script(sandbox: &Sandbox, lines: &str) -> Vec<CommandUsage> {
    sandbox.write_file("job.sh", format!("#!/bin/bash\njobsize record --interval 0.05 -o run.jsonl\n{lines}\n"));
    run_shell(sandbox, "bash job.sh").assert_exit_code(0);
    read_recording_file(sandbox, "run.jsonl").job.used.commands
}

/// Returns the line and program of each command that held at least 20 MiB, with its peak in tens of MiB.
fn list_peaks(commands: &[CommandUsage]) -> Vec<(Option<u32>, &str, u64)> {
    let peaks = commands.iter().map(|one| (one.line, &*one.program, one.mem_bytes.unwrap().0 / (10 * MIB)));
    peaks.filter(|peak| peak.2 >= 2).collect()
}

#[test]
fn pipelines_loops_wrappers_and_functions_map_to_their_lines() {
    let sandbox = create_workload_sandbox();
    sandbox.install_stub("renamer", "exec ./work sleep 1 hold 70 sleep 900");
    let lines = "exec > >(cat)
        fit() { ./work hold 60 sleep 900; }
        true | timeout 99 ./work hold 20 sleep 900 mark 987654
        for size in 30 40; do
          nice ./work hold $size sleep 900
          ./work sleep 1 hold 50 burn 500
        done
        fit
        renamer";
    let commands = record_script(&sandbox, lines);
    let expected = [(4, 6), (5, 2), (7, 4), (8, 5), (11, 7)].map(|(line, peak)| (Some(line), "work", peak));
    assert_eq!(list_peaks(&commands), expected);
    let cpu_seconds = commands.iter().find(|command| command.line == Some(8)).unwrap().cpu_seconds.unwrap();
    assert!((0.9..1.6).contains(&cpu_seconds), "{commands:?}");
    assert!(!sandbox.read_file("run.jsonl").contains("987654"), "an argument was stored");
    let report = sandbox.run_json(&["report", "run.jsonl"]);
    assert_eq!(report["jobs"][0]["commands"], serde_json::to_value(&commands).unwrap());
}

#[test]
fn identical_commands_have_lines_unless_they_share_a_loop() {
    let (sandbox, command) = (create_workload_sandbox(), "./work hold $size sleep 900");
    let lines = format!("size=20\n{command}\nsize=30\n{command}\nfor size in 40; do\n{command}\n{command}\ndone");
    assert_eq!(
        list_peaks(&record_script(&sandbox, &lines)),
        [(Some(4), "work", 2), (Some(6), "work", 3), (None, "work", 4)]
    );
}

#[test]
fn script_given_as_command_has_lines() {
    let sandbox = create_workload_sandbox();
    sandbox.write_file("job.sh", "./work hold 20 sleep 900\n./work hold 30 fork 2 sleep 900\n");
    run_shell(&sandbox, "jobsize record --interval 0.05 -- bash job.sh").assert_exit_code(0);
    let commands = load_single_recording(&sandbox).job.used.commands;
    assert_eq!(list_peaks(&commands), [(Some(1), "work", 2), (Some(2), "work", 3)]);
}

#[test]
fn loop_of_short_commands_stays_one_entry() {
    let sandbox = create_workload_sandbox();
    let commands = record_script(&sandbox, "for ((i = 0; i < 300; i++)); do ./work burn 5 mark $i; done");
    let entries: Vec<_> = commands.iter().filter(|command| command.program == "work").collect();
    assert!(entries.len() <= 2 && entries[0].line == Some(3) && entries[0].seconds > 0.75, "{commands:?}");
    let cpu_seconds: f64 = read_logged_values(&sandbox, "cpu").iter().sum();
    assert!(entries[0].cpu_seconds.unwrap() > 0.7 * cpu_seconds, "{commands:?} of {cpu_seconds}");
    assert_eq!(sandbox.read_file("run.jsonl").matches("\"commands\":[").count(), 1, "the list is overwritten in place");
}

#[test]
fn gpu_time_goes_to_command_that_ran() {
    let sandbox = create_workload_sandbox();
    compile_c_source(&sandbox, "nvml.c", "libnvidia-ml.so.1", &["-shared", "-fPIC"]);
    run_shell(&sandbox, "LD_LIBRARY_PATH=$PWD CUDA_VISIBLE_DEVICES=GPU-aaaa jobsize record -- ./work sleep 3000")
        .assert_exit_code(0);
    let [command] = &load_single_recording(&sandbox).job.used.commands[..] else { panic!("expected one command") };
    assert!((0.5..=0.85).contains(&(command.gpu_seconds.unwrap() / command.seconds)), "{command:?}");
}
