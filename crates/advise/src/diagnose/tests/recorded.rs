use std::sync::Arc;

use jobsize_core::Series;
use jobsize_core::series::{BucketStats, GpuSeries, Metric, NodeSeries, Track};

use super::*;
use crate::diagnose::SeriesSummary;

const GIB: f32 = Bytes::GIB.0 as f32;

/// Returns one hour of 10-second buckets. `get_value` maps a bucket's start time in seconds to its value.
fn make_track(get_value: impl Fn(u32) -> f32) -> Track {
    (0..360).map(|index| Some(BucketStats::from(get_value(index * 10)))).collect()
}

fn make_node<const N: usize>(tracks: [(Metric, Track); N]) -> NodeSeries {
    NodeSeries {
        bucket_ends: (1..=360).map(|end| f64::from(end * 10)).collect(),
        tracks: tracks.into(),
        ..Default::default()
    }
}

fn make_gpu(utilization: Track) -> GpuSeries {
    GpuSeries { tracks: [(Metric::GpuBusy, utilization)].into(), ..Default::default() }
}

fn attach_recording<const N: usize>(job: Job, nodes: [NodeSeries; N]) -> Job {
    Job { series: Some(Arc::new(Series { nodes: nodes.into() })), ..job }
}

fn make_training_job(cores: f32, io_wait: f32, gpus: Vec<GpuSeries>) -> Job {
    let node = NodeSeries {
        gpus,
        ..make_node([(Metric::BusyCores, make_track(|_| cores)), (Metric::IoWait, make_track(|_| io_wait))])
    };
    let means: Vec<f64> =
        node.gpus.iter().map(|gpu| node.summarise_track(&gpu.tracks[&Metric::GpuBusy]).unwrap().mean).collect();
    attach_recording(with_gpus(make_job(4, cores.into(), 32, 6.0), &means, 50), [node])
}

#[test]
fn gpu_wait_reports_fraction_and_bottleneck() {
    let make_starved_gpus = || vec![make_gpu(make_track(|second| if second % 50 < 20 { 1.0 } else { 0.0 }))];
    let wait_fraction = SeriesSummary::from_job(&make_training_job(4.0, 0.0, make_starved_gpus()))
        .unwrap()
        .get_gpu_wait_fraction()
        .unwrap();
    assert!((wait_fraction - 0.6).abs() < 0.01, "{wait_fraction}");
    assert!(
        get_finding_text(&make_training_job(3.9, 0.0, make_starved_gpus()), "gpu-waiting")
            .contains("CPUs were saturated (3.9 of 4")
    );
    assert!(
        get_finding_text(&make_training_job(0.3, 0.7, make_starved_gpus()), "gpu-waiting")
            .contains("blocked on I/O 70%")
    );
    assert!(
        get_finding_text(&make_training_job(1.0, 0.0, make_starved_gpus()), "gpu-waiting")
            .contains("neither saturated")
    );
}

#[test]
fn startup_and_idle_tail_are_not_input_wait() {
    let make_job_active_between = |from, to| {
        make_training_job(1.0, 0.0, vec![make_gpu(make_track(|s| if (from..to).contains(&s) { 0.9 } else { 0.0 }))])
    };
    assert_eq!(get_rule_ids(&make_job_active_between(600, 3600)), [""; 0]);
    assert_eq!(get_rule_ids(&make_job_active_between(1500, 3600)), ["long-start-up"]);
    assert!(
        get_finding_text(&make_job_active_between(1500, 3600), "long-start-up").contains("25 min (42% of the run)")
    );
    assert_eq!(get_rule_ids(&make_job_active_between(0, 1800)), ["gpu-stopped"]);
}

#[test]
fn idle_gpu_requires_full_sampling_and_no_activity() {
    let single_spike = make_gpu(make_track(|second| f32::from(second == 100)));
    let mut sparse_track = make_track(|_| 0.0);
    sparse_track[20..].fill(None);
    let gpus = vec![make_gpu(make_track(|_| 0.9)), make_gpu(make_track(|_| 0.0)), single_spike, make_gpu(sparse_track)];
    let summary = SeriesSummary::from_job(&make_training_job(1.0, 0.0, gpus)).unwrap();
    assert_eq!((summary.idle_gpu_count, summary.measured_gpu_count), (1, 3));
}

#[test]
fn sustained_peak_includes_bursts_not_spikes() {
    let get_sustained_cores = |cores| {
        SeriesSummary::from_job(&attach_recording(make_job(16, 1.0, 8, 7.0), [make_node([(Metric::BusyCores, cores)])]))
            .unwrap()
            .sustained_cores
    };
    assert_eq!(get_sustained_cores(make_track(|second| if second < 120 { 16.0 } else { 1.0 })), Some(16.0));
    assert_eq!(get_sustained_cores(make_track(|second| if second == 0 { 4.0 } else { 1.0 })), Some(1.0));
}

#[test]
fn narrow_buckets_do_not_inflate_sustained_cores() {
    let samples = [1.1, 0.9, 1.2, 0.9, 0.9, 1.1, 1.0, 0.9, 1.1, 0.9, 1.0, 1.1];
    let mut short_node = make_node([(Metric::BusyCores, samples.map(|cores| Some(BucketStats::from(cores))).into())]);
    short_node.bucket_ends = (1..=12).map(|index| f64::from(index) / 10.0).collect();
    let sustained = SeriesSummary::from_job(&attach_recording(make_job(8, 1.0, 8, 7.0), [short_node]))
        .unwrap()
        .sustained_cores
        .unwrap();
    assert!((sustained - 1.008).abs() < 0.001, "{sustained}");
}

#[test]
fn wide_buckets_preserve_bursts() {
    let mut coarse = make_node([(Metric::BusyCores, vec![Some(BucketStats { min: 1.0, mean: 2.0, max: 8.0 })])]);
    coarse.bucket_ends = vec![3600.0];
    let job = attach_recording(make_job(8, 2.0, 8, 7.0), [coarse]);
    assert_eq!(SeriesSummary::from_job(&job).unwrap().sustained_cores, Some(8.0));
    assert!(get_finding_text(&job, "idle-cores").contains("bursts"));
}

#[test]
fn one_core_mean_is_serial_only_without_bursts() {
    let with_cores = |cores| attach_recording(make_job(4, 1.0, 8, 7.0), [make_node([(Metric::BusyCores, cores)])]);
    assert_eq!(get_rule_ids(&with_cores(make_track(|_| 1.0))), ["serial"]);
    assert_eq!(
        get_rule_ids(&with_cores(make_track(|second| if second % 40 == 0 { 4.0 } else { 0.0 }))),
        ["idle-cores"]
    );
}

#[test]
fn oversubscription_requires_saturated_cores() {
    let diagnose_threads = |busy_cores: f32, runnable| {
        let node = make_node([
            (Metric::BusyCores, make_track(|_| busy_cores)),
            (Metric::RunnableThreads, make_track(|_| runnable)),
        ]);
        get_rule_ids(&attach_recording(make_job(4, busy_cores.into(), 8, 7.0), [node]))
    };
    assert_eq!(diagnose_threads(4.0, 16.0), ["more-threads-than-cores"]);
    assert_eq!(diagnose_threads(4.0, 4.3), [""; 0]);
    assert_eq!(diagnose_threads(1.0, 4.0), ["threads-held-back"]);
    assert_eq!(diagnose_threads(1.0, 1.1), ["serial"]);
}

#[test]
fn idle_node_requires_no_cpu_or_memory_usage() {
    let make_host = |host: &str, cores, memory| NodeSeries {
        host: host.into(),
        ..make_node([(Metric::BusyCores, make_track(|_| cores)), (Metric::Memory, make_track(|_| memory))])
    };
    let mut job = make_job(12, 4.0, 24, 20.0);
    job.requested.nodes = Some(3);
    let job = attach_recording(job, [make_host("a", 4.0, GIB), make_host("b", 0.0, 1e6), make_host("c", 0.0, GIB)]);
    assert!(get_finding_text(&job, "idle-nodes").starts_with("1 of 3 nodes did nothing from start to end: b."));
}

#[test]
fn partial_recording_is_reported() {
    let mut job = attach_recording(make_job(4, 3.9, 8, 7.0), [make_node([(Metric::BusyCores, make_track(|_| 1.0))])]);
    job.requested.nodes = Some(2);
    assert_eq!(get_rule_ids(&job), ["partial-record"]);
}

#[test]
fn memory_growth_requires_steady_increase() {
    let growth = |get_gib: fn(f32) -> f32| {
        let job = attach_recording(
            make_job(1, 1.0, 8, 6.0),
            [make_node([(Metric::Memory, make_track(|second| get_gib(second as f32) * GIB))])],
        );
        SeriesSummary::from_job(&job).unwrap().memory_growth.map(|growth| growth.time_to_limit.0)
    };
    assert!(growth(|second| second / 600.0).unwrap().abs_diff(1200) <= 20);
    assert_eq!(growth(|second| (second / 100.0).min(6.0)), None);
    assert_eq!(growth(|second| if second > 3000.0 { 6.0 } else { 1.0 }), None);
    assert_eq!(growth(|second| second % 300.0 / 50.0), None);
}

#[test]
fn growth_warning_requires_oom_before_time_limit() {
    let growing_node = make_node([(Metric::Memory, make_track(|second| second as f32 / 600.0 * GIB))]);
    let mut job = attach_recording(Job { state: State::Running, ..make_job(1, 1.0, 8, 6.0) }, [growing_node]);
    assert!(get_finding_text(&job, "memory-growing").contains("reaches its 8 GiB in 20 min"));
    job.requested.seconds = Some(Seconds::MINUTE * 70);
    assert_eq!(get_rule_ids(&job), [""; 0]);
}

#[test]
fn corrupt_series_never_panic_or_print_nan() {
    let mut rng = fastrand::Rng::with_seed(4);
    let values = [0.0, 0.0, 0.5, 1.0, 3.0, 1e9, f32::MAX];
    for _ in 0..3000 {
        let mut end = 0.0;
        let ends = (0..rng.usize(..8)).map(|_| {
            end += [0.0, 0.1, 20.0, 1e9][rng.usize(..4)];
            end
        });
        let ends: Vec<f64> = ends.collect();
        let mut make_random_track = || -> Track {
            (0..rng.usize(..10)).map(|_| rng.bool().then(|| [(); 3].map(|()| values[rng.usize(..7)]).into())).collect()
        };
        let tracks = [Metric::BusyCores, Metric::RunnableThreads, Metric::Memory, Metric::IoWait]
            .map(|m| (m, make_random_track()));
        let node = NodeSeries { bucket_ends: ends, gpus: vec![make_gpu(make_random_track())], ..make_node(tracks) };
        let mut job = attach_recording(make_job(rng.u32(..3), 1.0, rng.u32(..3), 1.0), [node]);
        job.state = State::ALL[rng.usize(..State::ALL.len())];
        job.requested.nodes = Some(rng.u32(..3));
        job.used.elapsed = [None, Some(Seconds(0)), Some(Seconds(70)), Some(Seconds(u64::MAX))][rng.usize(..4)];
        for finding in diagnose_job(&job, &Site::default()) {
            assert!(!finding.message.contains("NaN") && !finding.message.contains("inf%"), "{finding:?}");
        }
    }
}

#[test]
fn busy_processes_on_idle_cpus_are_too_few_workers() {
    let describe_wait = |process_count: f32| {
        let mut job = make_training_job(1.3, 0.0, vec![make_gpu(make_track(|_| 0.3))]);
        let series = Arc::make_mut(job.series.as_mut().unwrap());
        series.nodes[0].tracks.insert(Metric::Processes, make_track(|_| process_count));
        get_finding_text(&job, "gpu-waiting")
    };
    assert!(describe_wait(3.0).contains("too few loader workers"));
    assert!(describe_wait(7.0).contains("Its processes slept"));
}

/// Returns a GPU at full utilization whose power falls from 400 W to 90 W at `stall_second`.
fn make_stalling_gpu(stall_second: u32) -> GpuSeries {
    let mut gpu = make_gpu(make_track(|_| 1.0));
    gpu.tracks.insert(Metric::GpuPower, make_track(|second| if second < stall_second { 400.0 } else { 90.0 }));
    gpu
}

#[test]
fn hang_needs_long_stall_of_every_working_gpu() {
    let has_hang = |stall_seconds: &[u32], state| {
        let job = make_training_job(1.0, 0.0, stall_seconds.iter().copied().map(make_stalling_gpu).collect());
        get_rule_ids(&Job { state, ..job }).contains(&"gpu-hang")
    };
    assert!(has_hang(&[1000, 1010], State::Timeout));
    assert!(!has_hang(&[1000, 3600], State::Timeout), "one rank still works");
    assert!(!has_hang(&[0], State::Timeout), "it never did real work");
    assert_eq!([State::Running, State::Completed].map(|state| has_hang(&[3400], state)), [true, false]);
}

#[test]
fn smaller_gpu_lines_need_low_sm_activity_and_vram() {
    let mut site = make_gpu_site();
    site.nodes[0].gpus.push(jobsize_core::site::Gpu { model: Some("3g.40gb".into()), ..Default::default() });
    let find_help = |sm_activity: f32, vram_gib: u32| {
        let mut gpu = make_gpu(make_track(|_| 0.4));
        gpu.tracks.insert(Metric::GpuSmActivity, make_track(|_| sm_activity));
        let job = with_gpus(make_training_job(1.0, 0.0, vec![gpu]), &[0.4], vram_gib);
        diagnose_job(&job, &site).into_iter().find(|finding| finding.rule == "smaller-gpu")?.help
    };
    assert!(find_help(0.05, 20).unwrap().contains("`#SBATCH --gres=gpu:3g.40gb:1`"));
    assert_eq!((find_help(0.38, 20), find_help(0.05, 35)), (None, None));
}

#[test]
fn unmeasured_gpus_do_not_count_as_working() {
    let mut job = make_training_job(1.0, 0.0, vec![make_gpu(make_track(|_| 0.0))]);
    job.requested.gpus = Some(4);
    assert!(get_finding_text(&job, "idle-gpus").starts_with("Of 1 GPU measured, 1 did no work"));
    assert!(get_finding_text(&job, "gpu-not-measured").contains("Only 1 of the job's 4"));
}
