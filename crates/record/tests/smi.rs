use jobsize_core::series::Metric;
use jobsize_core::{Bytes, Job, Seconds};
use jobsize_record::{is_supported_format, smi};

const HEADER: &str =
    "timestamp, index, name, utilization.gpu [%], memory.total [MiB], memory.used [MiB], power.draw [W]\n";
const ROWS: &str = "\
2025/06/13 10:00:00.000, 0, NVIDIA A40, 100 %, 46068 MiB, 2000 MiB, 250.50 W
2025/06/13 10:00:00.002, 1, NVIDIA A40, 0 %, 46068 MiB, 4 MiB, 20.00 W
2025/06/13 10:00:10.000, 0, NVIDIA A40, 50 %, 46068 MiB, 3000 MiB, 149.50 W
2025/06/13 10:00:10.002, 1, NVIDIA A40, [N/A], 46068 MiB, 4 MiB, [Not Supported]
";

fn parse_job(text: &str) -> Job {
    assert!(is_supported_format(text.as_bytes()), "{text}");
    smi::parse_log(text.as_bytes(), "gpu.csv").unwrap()
}

#[test]
fn metrics_are_reported_per_gpu() {
    let job = parse_job(&format!("{HEADER}{ROWS}"));
    let metrics: Vec<_> = job.used.gpus.iter().map(|gpu| (gpu.utilization, gpu.mem_bytes)).collect();
    assert_eq!(metrics, [(Some(0.75), Some(Bytes::MIB * 3000)), (Some(0.0), Some(Bytes::MIB * 4))]);
    assert_eq!((job.used.elapsed, job.used.cpu, job.used.memory), (Some(Seconds(20)), None, None));
    assert_eq!(job.series.unwrap().nodes[0].gpus[0].energy_joules, Some(4000.0));
}

#[test]
fn format_variants_yield_same_usage() {
    let baseline = format!("{HEADER}{ROWS}");
    let variants = [
        ROWS.to_owned(),
        ROWS.replace(", 0, N", ", N").replace(", 1, N", ", N"),
        format!("{HEADER}{}", ROWS.replace(" %", "").replace(" MiB", "").replace(" W", "")),
        format!("\u{feff}Run 7\r\n\r\n{}", baseline.replace('\n', "\r\n")),
        baseline.replace(", ", ";").replace(".50 W", ",50 W"),
        baseline.replace(", ", ";").replace("068 MiB", ",068").replace("000 MiB", ",000"),
        baseline.replace(", ", "\t").replace("2025/06/13 ", "2025-06-13T"),
        format!("{}{ROWS}{HEADER}", HEADER.to_uppercase()),
        format!("{baseline}2025/06/13 10:00:20.000, 0, NVIDIA A40, 1"),
    ];
    for variant in variants {
        assert_eq!(parse_job(&variant).used, parse_job(&baseline).used, "{variant}");
    }
}

#[test]
fn headerless_log_distinguishes_used_and_free() {
    for rows in [["0 %, 98 MiB, 2 MiB", "90 %, 30 MiB, 70 MiB"], ["90 %, 70 MiB, 30 MiB", "90 %, 60 MiB, 40 MiB"]] {
        let job = parse_job(&format!("2025/06/13 10:00:00.000, {}\n2025/06/13 10:00:01.000, {}\n", rows[0], rows[1]));
        let gpu = &job.used.gpus[0];
        assert_eq!((gpu.mem_bytes, gpu.mem_total_bytes), (Some(Bytes::MIB * 70), Some(Bytes::MIB * 100)));
    }
}

#[test]
fn logging_pause_is_excluded_from_usage() {
    let rows = ["00:00, 0", "00:01, 0", "00:02, 0", "00:03, 100", "30:00, 0"];
    let rows: String = rows.map(|row| format!("2025/06/13 10:{row} %\n")).concat();
    assert_eq!(parse_job(&format!("timestamp, utilization.gpu [%]\n{rows}")).used.compute_gpu_utilization(), Some(0.2));
}

#[test]
fn log_without_timestamps_has_no_duration() {
    let job = parse_job("utilization.gpu [%]\n10 %\n30 %\n");
    assert_eq!((job.used.compute_gpu_utilization(), job.used.elapsed, job.series), (Some(0.2), None, None));
}

#[test]
fn ambiguous_date_and_empty_log_are_rejected() {
    let get_error = |text: String| smi::parse_log(text.as_bytes(), "").unwrap_err().to_string();
    assert!(get_error(format!("{HEADER}{}", ROWS.replace("2025/06/13", "06/07/2025"))).contains("line 2"));
    assert!(get_error(HEADER.into()).contains("no samples"));
    assert!(!is_supported_format(b"JobID,State,End\n1,COMPLETED,2025-06-13T10:00:00,80 %\n"));
}

fn get_utilizations(text: &str) -> Vec<f64> {
    parse_job(text).used.gpus.iter().map(|gpu| gpu.utilization.unwrap()).collect()
}

fn build_rows(count: u32, format_row: impl Fn(u32) -> String) -> String {
    (0..count).map(|index| format_row(index) + "\n").collect()
}

#[test]
fn timestamps_without_seconds_keep_the_gpu_count() {
    let one_gpu = build_rows(120, |index| format!("2025/6/13 9:{:02}, {} %", index / 30, 40 + index % 7));
    let job = parse_job(&format!("timestamp, utilization.gpu [%]\n{one_gpu}"));
    assert_eq!((job.used.gpus.len(), job.used.elapsed), (1, Some(Seconds(240))));
    let two_gpus = build_rows(120, |index| format!("2025/06/13 09:{:02}, {} %", index / 30, index % 2 * 90));
    assert_eq!(get_utilizations(&format!("timestamp, utilization.gpu [%]\n{two_gpus}")), [0.0, 0.9]);
}

#[test]
fn rows_without_time_or_index_are_separated_by_period() {
    let rows = build_rows(30, |index| ["92 %", "0 %", "0 %"][index as usize % 3].to_owned());
    assert_eq!(get_utilizations(&format!("utilization.gpu [%]\n{rows}")), [0.92, 0.0, 0.0]);
}

#[test]
fn alternating_utilization_of_one_gpu_is_one_gpu() {
    let rows = build_rows(20, |index| format!("2025/06/13 09:00:{index:02}.100, 0, {} %, 900 MiB", index % 2 * 100));
    assert_eq!(get_utilizations(&format!("timestamp, index, utilization.gpu [%], memory.used [MiB]\n{rows}")), [0.5]);
}

#[test]
fn nodes_that_share_an_index_are_rejected_unless_named() {
    let header = "timestamp, index, utilization.gpu [%]";
    let format_row = |poll: u32, node: u32| format!("2025/06/13 09:{poll:02}:00.{node}00, 0, {} %", 95 * node);
    let interleaved = build_rows(20, |index| format_row(index / 2, index % 2));
    let concatenated = build_rows(20, |index| format_row(index % 10, index / 10));
    for rows in [interleaved, concatenated] {
        let error = smi::parse_log(format!("{header}\n{rows}").as_bytes(), "").unwrap_err();
        assert!(error.to_string().contains("several GPUs"), "{error}");
    }
    let named = build_rows(20, |index| format!("{}, node{}", format_row(index / 2, index % 2), index % 2));
    assert_eq!(get_utilizations(&format!("{header}, hostname\n{named}")), [0.0, 0.95]);
}

#[test]
fn memory_in_gib_is_converted() {
    for text in ["memory.used [GiB]\n1.5\n", "memory.used\n1.5 GiB\n", "MEMORY.USED [GB]\n1.5\n"] {
        assert_eq!(parse_job(text).used.gpus[0].mem_bytes, Some(Bytes::MIB * 1536), "{text}");
    }
}

#[test]
fn dmon_and_dcgmi_give_the_same_counters() {
    let dmon = "#Date Time gpu pwr sm fb smutil smocc dram\n#YYYYMMDD HH:MM:SS Idx W % MB GPM:% GPM:% GPM:%\n\
        20250613 23:59:59 0 300 99 8000 - - -\n20250614 00:00:00 0 300 99 8000 12 6 3\n20250614 00:00:01 0 30";
    let dcgmi = "#Entity POWER GPUTL FBUSD SMACT SMOCC DRAMA\nID W\nGPU 0 300.0 99 8000 N/A N/A N/A\n\
        GPU 0 300.0 99 8000 0.120 0.060 0.030\n";
    let gpus = parse_job(dmon).used.gpus;
    assert_eq!(gpus, parse_job(dcgmi).used.gpus);
    assert_eq!((gpus[0].utilization, gpus[0].metrics[&Metric::GpuSmActivity].value), (Some(0.99), 0.12));
    assert_eq!(parse_job(dmon).used.elapsed, Some(Seconds(2)));
    assert!(!is_supported_format(b"# gpu pid type sm mem command\n0 4711 C 99 20 python\n"));
}

#[test]
fn tables_are_a_log_only_when_repeated() {
    let format_table = |index: u32| {
        format!(
            "Fri Jun 13 09:0{index}:00 2025\n| NVIDIA-SMI 470.57.02    Driver Version: 470.57.02 |\n\
             |   0  Tesla V100-SXM2...  On   | 00000000:3B:00.0 Off |          0 |\n\
             | N/A   40C    P0   150W / 300W |   2000MiB / 32510MiB |     {index}0%      Default |\n\
             |    0   N/A  N/A      4711      C   python       1990MiB |"
        )
    };
    let job = parse_job(&build_rows(3, format_table));
    let gpu = &job.used.gpus[0];
    assert_eq!((gpu.utilization, gpu.model.as_deref()), (Some(0.1), Some("Tesla V100-SXM2")));
    assert_eq!((job.used.elapsed, gpu.metrics[&Metric::GpuPowerFraction].value), (Some(Seconds(180)), 0.5));
    assert!(!is_supported_format(build_rows(2, format_table).as_bytes()));
}
