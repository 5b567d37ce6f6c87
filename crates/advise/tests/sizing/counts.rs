//! The rules for CPUs, ranks, nodes and GPUs.

use super::*;

#[test]
fn pinned_time_blocks_cpu_reduction() {
    let script = Script::parse("#!/bin/bash\n#SBATCH -c 8\n# jobsize: keep\n#SBATCH -t 65\n./run\n", None);
    assert_eq!(
        get_advised_totals(&advise_with_defaults(&script, &[make_run(&script, "1", 60, 1.9, 3.0)])),
        (8, 4.0, 65)
    );
}

#[test]
fn cpu_reduction_requires_thread_count_rewrite() {
    let script = make_slurm_script("-c 16 -t 60", "export OMP_NUM_THREADS=16\n./run");
    let jobs = [make_run(&script, "1", 20, 3.8, 1.0)];
    let text = render_advised_script(&script, &advise_with_defaults(&script, &jobs));
    assert!(text.contains("-c 4 ") && text.contains("OMP_NUM_THREADS=4\n"), "{text}");
    assert_eq!(
        get_advised_totals(&advise_with_options(&script, &jobs, RunMatch::Named, &Site::default(), |input| input
            .may_edit_body =
            false))
        .0,
        16
    );
}

#[test]
fn rank_count_is_not_reduced() {
    for script in [
        make_slurm_script("-N 1 -n 16 -t 60", "srun ./run"),
        make_pbs_script("nodes=1:ppn=16,walltime=1:00:00", "mpirun ./run"),
        make_slurm_script("-c 16 -t 60", "mpirun -np 16 ./run"),
    ] {
        assert_eq!(
            get_advised_totals(&advise_with_defaults(&script, &[make_run(&script, "1", 20, 3.0, 1.0)])).0,
            16,
            "{}",
            script.text()
        );
    }
}

#[test]
fn whole_nodes_or_layout_mismatch_block_reduction() {
    let exclusive = make_slurm_script("--exclusive -c 8 --mem=32G -t 60", "./run");
    assert_eq!(
        get_advised_totals(&advise_with_defaults(&exclusive, &[make_run(&exclusive, "1", 10, 1.0, 1.0)])),
        (8, 32.0, 20)
    );
    let (one_node, four_nodes) = (
        make_slurm_script("-N 1 --mem=32G -t 60", "srun ./run"),
        make_slurm_script("-N 4 --mem=32G -t 60", "srun ./run"),
    );
    assert!(!advise_with_defaults(&one_node, &[make_run(&four_nodes, "1", 10, 4.0, 1.0)]).has_changes());
}

fn with_gpus(mut job: Job, utilization: &[f64]) -> Job {
    job.used.gpus = utilization
        .iter()
        .map(|&utilization| GpuUsage { utilization: Some(utilization), ..GpuUsage::default() })
        .collect();
    job
}

#[test]
fn only_fully_idle_gpus_are_removed() {
    let script = make_slurm_script("--gpus=4 -c 4 --mem-per-gpu=8G -t 60", "./run");
    let advise_for_utilization = |utilization: &[f64]| {
        advise_with_defaults(&script, &[with_gpus(make_run(&script, "1", 30, 3.0, 24.0), utilization)]).advised
    };
    assert_eq!(
        (advise_for_utilization(&[0.9, 0.0, 0.0, 0.0]).gpus, advise_for_utilization(&[0.9, 0.0, 0.0, 0.0]).mem_bytes),
        (Some(1), Some(GIB * 32))
    );
    assert_eq!([advise_for_utilization(&[0.2; 4]).gpus, advise_for_utilization(&[0.0; 4]).gpus], [Some(4); 2]);
}

#[test]
fn gpu_regression_reverts_cpu_and_memory_reduction() {
    let (original, reduced) = (
        make_slurm_script("--gpus=1 -c 16 --mem=64G -t 60", "./run"),
        make_slurm_script("--gpus=1 -c 4 --mem=16G -t 60", "./run"),
    );
    let make_jobs = |utilization_after| {
        [
            with_gpus(make_run(&original, "1", 30, 2.0, 10.0), &[0.9]),
            with_gpus(make_run(&reduced, "2", 30, 2.0, 10.0), &[utilization_after]),
        ]
    };
    assert_eq!(get_advised_totals(&advise_with_defaults(&reduced, &make_jobs(0.5))), (16, 64.0, 60));
    assert_eq!(get_advised_totals(&advise_with_defaults(&reduced, &make_jobs(0.88))).0, 4);
}

/// Attaches 60 ten-second buckets to `job`. `get_bucket` returns the busy cores and runnable threads for a bucket
/// index.
fn attach_recording(mut job: Job, get_bucket: impl Fn(u32) -> (f32, f32)) -> Job {
    let build_track = |select_value: fn((f32, f32)) -> f32| {
        (0..60).map(|index| Some(BucketStats::from(select_value(get_bucket(index))))).collect()
    };
    let tracks =
        [(Metric::BusyCores, build_track(|pair| pair.0)), (Metric::RunnableThreads, build_track(|pair| pair.1))].into();
    let ends = (1..=60).map(|index| f64::from(index) * 10.0).collect();
    job.series =
        Some(Arc::new(Series { nodes: vec![NodeSeries { bucket_ends: ends, tracks, ..NodeSeries::default() }] }));
    job
}

#[test]
fn recorded_bursts_set_cpu_count() {
    let script = make_oversized_script();
    let job = attach_recording(
        make_run(&script, "1", 10, 1.5, 1.0),
        |index| if index < 15 { (6.0, 6.0) } else { (0.0, 0.0) },
    );
    assert_eq!(get_advised_totals(&advise_with_defaults(&script, &[job])), (6, 2.0, 20));
}

#[test]
fn cpu_increase_requires_waiting_threads() {
    let script = make_oversized_script();
    let get_advised_cpus = |runnable| {
        get_advised_totals(&advise_with_defaults(
            &script,
            &[attach_recording(make_run(&script, "1", 10, 8.0, 1.0), |_| (8.0, runnable))],
        ))
        .0
    };
    assert_eq!([get_advised_cpus(8.0), get_advised_cpus(14.0), get_advised_cpus(100.0)], [8, 14, 16]);
}

#[test]
fn site_limits_bound_advice() {
    let advise_on_site = |site: &str, script: &Script, job| {
        get_advised_totals(&advise_with_options(
            script,
            &[job],
            RunMatch::Named,
            &Site::load_built_in(site).unwrap(),
            |_| (),
        ))
    };
    let long_script = make_pbs_script("select=1:ncpus=1:mem=4gb,walltime=30:00:00", "./run");
    assert_eq!(
        advise_on_site(
            "qut-aqua",
            &long_script,
            with_state(State::Timeout, make_run(&long_script, "1", 1800, 1.0, 3.0))
        )
        .2,
        48 * 60
    );
    assert_eq!(advise_on_site("qut-aqua", &long_script, make_run(&long_script, "1", 2, 1.0, 3.0)).2, 10);
    let capped_script = make_slurm_script("-c 16 --mem=64G -t 60", "./run");
    assert_eq!(
        advise_on_site("osc-pitzer", &capped_script, make_run(&capped_script, "1", 20, 1.0, 16.0)),
        (6, 22.0, 40)
    );
}

#[test]
fn cpus_that_starve_gpu_are_raised_without_memory_reduction() {
    let script = make_slurm_script("--gpus=1 -c 2 --mem=32G -t 60", "./run");
    let advise_for = |script: &Script, busy_cores, utilization| {
        let job = with_gpus(make_run(script, "1", 30, busy_cores, 8.0), &[utilization]);
        let job = Job { requested: jobsize_core::Resources { cpus: Some(2), ..job.requested }, ..job };
        let (cpus, gib, _) = get_advised_totals(&advise_with_defaults(script, &[job]));
        (cpus, gib)
    };
    assert_eq!(advise_for(&script, 1.95, 0.4), (5, 32.0));
    assert_eq!(advise_for(&script, 1.95, 0.1), (8, 32.0), "capped at the default share");
    assert_eq!([advise_for(&script, 1.95, 0.9), advise_for(&script, 1.0, 0.4)], [(2, 10.0); 2]);
    assert_eq!(advise_for(&make_slurm_script("--gpus=1 -c 5 --mem=32G -t 60", "./run"), 1.95, 0.4), (5, 32.0));
}

#[test]
fn loader_workers_count_for_each_rank() {
    let script = make_slurm_script("--gpus=4 -c 32 -t 60", "torchrun --nproc_per_node=4 fit.py --num_workers 7");
    let job = with_gpus(make_run(&script, "1", 30, 6.0, 8.0), &[0.9; 4]);
    assert_eq!(advise_with_defaults(&script, &[job]).advised.cpus, Some(32));
}

#[test]
fn timeout_after_hang_does_not_raise_time() {
    let script = make_slurm_script("--gpus=1 -c 4 -t 10", "./run");
    let advise_minutes = |final_watts: f32| {
        let mut job = attach_recording(with_gpus(make_run(&script, "1", 10, 1.0, 8.0), &[1.0]), |_| (1.0, 1.0));
        let watts =
            (0..60).map(|index| Some(BucketStats::from(if index < 20 { 400.0 } else { final_watts }))).collect();
        let tracks = [(Metric::GpuBusy, vec![Some(BucketStats::from(1.0)); 60]), (Metric::GpuPower, watts)].into();
        let gpu = jobsize_core::series::GpuSeries { tracks, ..Default::default() };
        Arc::make_mut(job.series.as_mut().unwrap()).nodes[0].gpus.push(gpu);
        get_advised_totals(&advise_with_defaults(&script, &[with_state(State::Timeout, job)])).2
    };
    assert_eq!((advise_minutes(90.0), advise_minutes(390.0)), (10, 20));
}
