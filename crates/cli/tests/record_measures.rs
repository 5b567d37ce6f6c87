//! Tests `jobsize record` on workloads with known resource usage.

mod recorder;
mod support;

use jobsize_core::Job;
use jobsize_core::series::Metric;
use recorder::*;
use support::{MIB, Sandbox};

fn record_shell_command(line: &str) -> (Job, Sandbox) {
    let sandbox = create_workload_sandbox();
    sandbox.run_jobsize(&["record", "--", "/bin/sh", "-c", line]).assert_exit_code(0);
    (load_single_recording(&sandbox).job, sandbox)
}

#[test]
fn memory_spike_between_samples_is_detected() {
    for workload in ["sleep 300 spike 1024 sleep 300", "fork 1 spike 1024"] {
        let sandbox = create_workload_sandbox();
        run_shell(&sandbox, &format!("jobsize record --interval 60 -- ./work {workload}")).assert_exit_code(0);
        let job = load_single_recording(&sandbox).job;
        assert_peak_memory(&job, 1024);
        assert_near(summarize_metric(&job, Metric::Memory).max, (1024 * MIB) as f64);
    }
}

#[test]
fn sampled_peak_is_not_repeated_in_last_bucket() {
    let (job, _) = record_shell_command("./work hold 150 sleep 2500; ./work sleep 3000");
    assert_peak_memory(&job, 150);
    assert!(summarize_metric(&job, Metric::Memory).last < (20 * MIB) as f64);
}

#[test]
fn spike_adds_to_memory_of_other_processes() {
    assert_peak_memory(
        &record_shell_command(
            "./work hold 200 meet 2 meet 4 & ./work meet 2 sleep 2200 spike 200 sleep 2200 meet 4; wait",
        )
        .0,
        400,
    );
}

#[test]
fn shared_pages_are_counted_once() {
    let (job, _) = record_shell_command("exec ./work hold 500 fork 8 sleep 2500");
    assert_peak_memory(&job, 500);
    assert_eq!(summarize_metric(&job, Metric::Processes).max, 9.0);
    assert_peak_memory(&record_shell_command("./work share 200 fork 4 touch 0 meet 4 sleep 2500").0, 200);
}

#[test]
fn copied_on_write_pages_are_counted_per_child() {
    assert_peak_memory(&record_shell_command("./work hold 100 fork 2 sleep 1000 touch 0 meet 2 sleep 2500").0, 300);
}

#[test]
fn process_with_exited_main_thread_is_counted() {
    let workload = "./work handover 0 hold 150 meet 2 sleep 2500";
    assert_peak_memory(&record_shell_command(&format!("{workload} & {workload}; wait")).0, 300);
}

#[test]
fn mapped_file_is_excluded_from_peak() {
    assert_peak_memory(&record_shell_command("./work hold 200 map 200 sleep 2500").0, 200);
}

#[test]
fn peak_sums_concurrent_but_not_sequential_processes() {
    assert_peak_memory(&record_shell_command("./work fork 2 hold 300 meet 2 sleep 2000").0, 600);
    assert_peak_memory(&record_shell_command("./work hold 300 sleep 700; ./work hold 300 sleep 700").0, 300);
}

#[test]
fn short_lived_children_are_counted() {
    let (job, sandbox) = record_shell_command("./work brief 300");
    assert_cpu_time(&job, &sandbox);
}

#[test]
fn daemon_usage_is_counted() {
    let (job, sandbox) =
        record_shell_command("./work daemon 0 hold 300 burn 1500 sleep 1200 meet 2; ./work meet 2 sleep 300");
    assert_peak_memory(&job, 300);
    assert_cpu_time(&job, &sandbox);
}

#[test]
fn auto_reaped_children_are_counted() {
    let (job, sandbox) = record_shell_command("./work ignore 17 fork 2 burn 700 sleep 1500; ./work sleep 500 brief 50");
    assert_cpu_time(&job, &sandbox);
}

#[test]
fn threads_and_io_are_recorded() {
    let (job, _) = record_shell_command("exec ./work threads 6 write 300 sleep 1500");
    assert_eq!(summarize_metric(&job, Metric::Threads).max, 7.0);
    assert!((6.0..=7.0).contains(&summarize_metric(&job, Metric::RunnableThreads).max));
    let seconds = job.series.as_ref().unwrap().nodes[0].get_duration();
    assert_near(summarize_metric(&job, Metric::Written).mean * seconds, (300 * MIB) as f64);
    assert_near(summarize_metric(&job, Metric::BusyCores).mean * seconds, job.used.cpu.unwrap().value.as_seconds());
}

#[test]
fn nested_recorders_save_one_recording() {
    let sandbox = create_workload_sandbox();
    let inner_commands = "jobsize record -- ./work burn 500; jobsize record --output inner.jsonl -- ./work burn 2000";
    run_shell(&sandbox, &format!("jobsize record -- sh -c '{inner_commands}'")).assert_exit_code(0);
    assert_cpu_time(&load_single_recording(&sandbox).job, &sandbox);
    assert_near(read_recording_file(&sandbox, "inner.jsonl").job.used.cpu.unwrap().value.as_seconds(), 2.0);
}
