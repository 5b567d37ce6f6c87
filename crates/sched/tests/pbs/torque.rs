//! Tests Torque records, using the synthetic jobs in tests/data/torque.

use bstr::ByteSlice;
use jobsize_core::State::{Cancelled, Completed, OutOfMemory, Timeout};
use jobsize_core::job::Caveat;
use jobsize_core::{Bytes, Dialect};

use crate::{build_qstat_job, find_job, load_fixture, read_jobs, try_read_jobs};

#[test]
fn text_xml_and_accounting_log_match() {
    for file in ["torque/qstat-f.txt", "torque/qstat-x.xml", "torque/accounting.log"] {
        let jobs = read_jobs(load_fixture(file));
        assert_eq!(jobs.len(), 4);
        for (id, state, [nodes, cpus, gpus, gib], [seconds, cpu, kib]) in [
            ("301", Completed, [1, 8, 1, 16], [3600, 14_400, 4_194_304]),
            ("302", Timeout, [2, 4, 0, 8], [3625, 14_000, 3_145_728]),
            ("303", OutOfMemory, [1, 1, 0, 1], [300, 290, 1_100_000]),
            ("304[2]", Cancelled, [1, 2, 0, 2], [600, 1100, 524_288]),
        ] {
            let job = find_job(&jobs, id);
            assert_eq!((job.dialect, job.state, &*job.user), (Dialect::Torque, state, "user1"), "{file} {id}");
            let requested = job.requested;
            assert_eq!([requested.nodes, requested.cpus, requested.gpus], [nodes, cpus, gpus].map(Some), "{file} {id}");
            assert_eq!(requested.mem_bytes, Some(Bytes::GIB * gib), "{file} {id}");
            let used =
                [job.used.elapsed.unwrap().0, job.used.cpu.unwrap().value.0, job.used.get_peak_memory().unwrap().0];
            assert_eq!(used, [seconds, cpu * 1000, kib << 10], "{file} {id}");
            assert_eq!(job.ended.unwrap() - job.started.unwrap(), seconds as i64);
        }
    }
}

#[test]
fn xml_tolerates_missing_escapes_and_whitespace() {
    let xml = load_fixture("torque/qstat-x.xml");
    let expected = read_jobs(&xml);
    assert_eq!(expected[0].submission.as_ref().unwrap().work_dir.as_deref(), Some("/home/user1/r&d"));
    assert_eq!(read_jobs(xml.replace("&amp;", "&").replace("PBS_O_HOST=login", "A=a<b \x1b[1m<mem>")), expected);
    assert_eq!(read_jobs(xml.replace("><", ">\r\n  <").replace("<server>head</server>", "<server/>")), expected);
    assert_eq!(read_jobs(xml.repeat(100)), vec![expected; 100].concat());
}

#[test]
fn empty_xml_succeeds_and_truncated_job_is_counted() {
    assert!(read_jobs("").is_empty() && read_jobs("<Data></Data>\n").is_empty());
    let xml = load_fixture("torque/qstat-x.xml");
    let (jobs, stats) = try_read_jobs(&xml[..xml.len() - 100]).unwrap();
    assert_eq!((jobs.len(), stats.unreadable_count), (3, 1));
}

#[test]
fn request_variants_and_cput_status_are_parsed() {
    let job = build_qstat_job("job_state = C; exit_status = -12; Resource_List.nodes = a:ppn=4+2:ppn=2:gpus=2");
    assert_eq!((job.requested.nodes, job.requested.cpus, job.requested.gpus), (Some(3), Some(8), Some(4)));
    assert!(job.state == Timeout && job.has_caveat(Caveat::CpuTimeLimit));
    let job = build_qstat_job("job_state = Q; Resource_List.nodes = 2; Resource_List.ncpus = 1");
    assert_eq!(job.get_usable_cpus(), Some(2));
    let job = build_qstat_job(
        "job_state = Q; req_information.task_count.0 = 3; req_information.lprocs.0 = 2; req_information.memory.0 = 1048576kb",
    );
    assert_eq!((job.requested.cpus, job.requested.mem_bytes), (Some(6), Some(Bytes::GIB * 3)));
}
