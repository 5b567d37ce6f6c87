//! Tests the usage summaries at the end of a job's log.

use jobsize_core::job::Caveat;
use jobsize_core::usage::Source;
use jobsize_core::{Bytes, CpuTime, Seconds, State};

use crate::{load_fixture, read_jobs, read_single_job};

pub const SHORT_SUMMARY: &str = "PBS Job 41.head\nCPU time  : 00:06:00\nWall time : 00:06:07\nMem usage : 2048kb\n";
pub const COLUMN_SUMMARY: &str = "\
==========================================================================
                  Resource Usage on 2026-03-01 10:00:00:
   Job Id:             42.head
   Project:            ab12
   Exit Status:        0
   NCPUs Requested:    24                  CPU Time Used: 10:00:00
   Memory Requested:   1.0TB                 Memory Used: 1.5GB
   NGPUs Requested:    2                 GPU Utilisation: 150%
                                         GPU Memory Used: 20.0GB
   Walltime requested: 02:00:00            Walltime Used: 01:00:00
==========================================================================
";
pub const ROW_SUMMARY: &str = "   Job resource usage summary \n\n      Memory (GB)    NCPUs\nRequested  :   8     16\nUsed  :   3 (peak)   1.50 (ave)\n";

#[test]
fn short_summary_is_detected_after_any_log() {
    let binary: Vec<u8> = (0..3_000_000u32).map(|n| (n.wrapping_mul(2_654_435_761) >> 13) as u8).collect();
    for log in [&b""[..], b"PBS Job 9 is starting\nWall time : 1\n", b"no line end", &binary] {
        let job = read_single_job([log, SHORT_SUMMARY.as_bytes()].concat());
        assert_eq!((&*job.id, job.state, job.used.elapsed), ("41.head", State::Completed, Some(Seconds(367))));
        assert_eq!((job.used.cpu.unwrap().value, job.used.get_peak_memory()), (CpuTime(360_000), Some(Bytes::MIB * 2)));
        assert!(job.has_caveat(Caveat::StatusAssumed) && job.used.cpu.unwrap().source == Source::Summary);
        assert_eq!(job.requested, Default::default());
    }
}

#[test]
fn kill_message_applies_to_next_summary() {
    let jobs = read_jobs(format!(
        "=>> PBS: job killed: walltime 367 exceeded limit 360\n{SHORT_SUMMARY}more\n{SHORT_SUMMARY}"
    ));
    assert_eq!((jobs[0].state, jobs[1].state), (State::Timeout, State::Completed));
    assert!(!jobs[0].has_caveat(Caveat::StatusAssumed));
    assert_eq!(read_single_job(format!("Cgroup mem limit exceeded: x\n{SHORT_SUMMARY}")).state, State::OutOfMemory);
    assert_eq!(
        read_single_job(format!("solver: exceeded resource walltime? no\n{SHORT_SUMMARY}")).state,
        State::Completed
    );
}

#[test]
fn attributes_after_short_summary_are_parsed() {
    let job = read_single_job(format!("{SHORT_SUMMARY}\nResource_List.select : 1:ncpus=4:mem=8gb\nExit_status : 3\n"));
    assert_eq!((job.state, job.requested.cpus), (State::Failed, Some(4)));
}

#[test]
fn column_labels_are_case_insensitive() {
    for text in [COLUMN_SUMMARY.to_owned(), COLUMN_SUMMARY.to_uppercase(), COLUMN_SUMMARY.replace('\n', "\r\n")] {
        let job = read_single_job(text);
        assert!(job.id.eq_ignore_ascii_case("42.head") && job.state == State::Completed && job.caveats.is_empty());
        let requested = job.requested;
        assert_eq!(
            (requested.cpus, requested.gpus, requested.mem_bytes, requested.seconds),
            (Some(24), Some(2), Some(Bytes::TIB), Some(Seconds(7200)))
        );
        assert_eq!((job.used.get_peak_memory(), job.used.compute_busy_cores()), (Some(Bytes(3 << 29)), Some(10.0)));
        assert_eq!(
            (job.used.compute_gpu_utilization(), job.used.gpus[0].mem_bytes),
            (Some(0.75), Some(Bytes::GIB * 10))
        );
    }
    assert_eq!(
        read_single_job(COLUMN_SUMMARY.replace("Status:        0", "Status: -29 (Job failed)")).state,
        State::Timeout
    );
}

#[test]
fn integer_gigabytes_add_rounding_headroom() {
    let job = read_single_job(ROW_SUMMARY);
    assert_eq!((job.requested.cpus, job.requested.mem_bytes), (Some(16), Some(Bytes::GIB * 8)));
    let memory = job.used.memory.unwrap();
    assert_eq!((memory.peak.value, memory.max_per_node), (Bytes::GIB * 3, Bytes::GIB * 4));
    assert_eq!(read_single_job(ROW_SUMMARY.replace("3 (peak)", "0 (peak)")).used.memory, None);
}

#[test]
fn log_may_contain_qstat_record_and_summary() {
    let jobs = read_jobs(
        [&load_fixture("pbs/jobs/resource_usage_1.pbshead")[..], b"done\n", COLUMN_SUMMARY.as_bytes()].concat(),
    );
    let actual: Vec<_> = jobs.iter().map(|job| (job.get_number(), job.used.elapsed.unwrap().0)).collect();
    assert_eq!(actual, [("1", 98), ("42", 3600)]);
}
