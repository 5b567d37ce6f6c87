//! The rules for memory.

use super::*;

#[test]
fn seff_with_concurrent_steps_blocks_reduction() {
    let script = make_slurm_script("-N 1 -n 3 --mem=32G -t 60", "for i in 1 2 3; do srun -n1 ./run & done; wait");
    let mut job = make_run(&script, "1", 30, 3.0, 4.0);
    job.used.memory.as_mut().unwrap().peak.source = Source::Summary;
    assert_eq!(get_advised_totals(&advise_with_defaults(&script, &[job])).1, 32.0);
}

#[test]
fn lower_bound_peak_blocks_reduction() {
    let script = make_oversized_script();
    let mut job = make_run(&script, "1", 30, 8.0, 1.0);
    job.used.memory.as_mut().unwrap().peak.bound = Bound::AtLeast;
    assert_eq!(get_advised_totals(&advise_with_defaults(&script, &[job])).1, 32.0);
}

#[test]
fn peak_at_limit_raises_only_if_cache_is_excluded() {
    let script = make_oversized_script();
    let mut job = make_run(&script, "1", 30, 8.0, 31.9);
    assert_eq!(get_advised_totals(&advise_with_defaults(&script, &[job.clone()])).1, 32.0);
    job.used.memory.as_mut().unwrap().metric = MemoryMetric::AnonShmem;
    assert_eq!(get_advised_totals(&advise_with_defaults(&script, &[job])).1, 40.0);
}

#[test]
fn memory_covers_any_task_placement() {
    let advise_distributed_run = |script: &Script| {
        let mut job = make_run(script, "1", 30, 8.0, 16.0);
        job.requested.nodes = Some(4);
        job.requested.mem_bytes = Some(GIB * 256);
        let memory = job.used.memory.as_mut().unwrap();
        (memory.max_per_node, memory.max_per_task) = (GIB * 9, Some(GIB * 8));
        render_advised_script(script, &advise_with_defaults(script, &[job]))
    };
    assert!(advise_distributed_run(&make_slurm_script("-n 8 --mem=64G -t 60", "srun ./run")).contains("--mem=20G"));
    assert!(
        advise_distributed_run(&make_slurm_script("-n 8 --mem-per-cpu=32G -t 60", "srun ./run"))
            .contains("--mem-per-cpu=10G")
    );
}

#[test]
fn cpu_reduction_makes_default_memory_explicit() {
    let script = make_slurm_script("-c 16 -t 60", "./run");
    let mut job = make_run(&script, "1", 20, 1.0, 12.0);
    job.requested.mem_bytes = Some(GIB * 16);
    let text = render_advised_script(&script, &advise_with_defaults(&script, &[job]));
    assert!(text.contains("-c 1 ") && text.contains("--mem=16G"), "{text}");
}

#[test]
fn per_node_reduction_sets_tasks_per_node() {
    let edited = |options: &str, max_per_node_gib: u32| {
        let script = make_slurm_script(&format!("-N 2 {options} --mem=64G -t 60"), "srun ./run");
        let mut job = make_run(&script, "1", 30, 30.0, 32.0);
        job.used.memory.as_mut().unwrap().max_per_node = GIB * max_per_node_gib;
        let jobs = [job];
        let edited = sizing::apply_advice(&script, &advise_with_defaults(&script, &jobs)).unwrap();
        assert!(!advise_with_defaults(&edited, &jobs).has_changes(), "{}", edited.text());
        (edited.get_value("mem").unwrap().to_owned(), edited.get_value("ntasks-per-node").map(str::to_owned))
    };
    assert_eq!(edited("-n 32", 16), ("20G".into(), Some("16".into())));
    assert_eq!(edited("-n 32", 31), ("39G".into(), None));
    assert_eq!(edited("-n 31", 16), ("40G".into(), None));
    assert_eq!(edited("-n 32 --ntasks-per-node=16", 16), ("20G".into(), Some("16".into())));
}

#[test]
fn pmem_covers_single_process_peak() {
    let get_gib_per_cpu = |gib| {
        let script = make_pbs_script("nodes=1:ppn=16,pmem=8gb,walltime=1:00:00", "./run");
        get_advised_totals(&advise_with_defaults(&script, &[make_run(&script, "1", 30, 15.0, gib)])).1 / 16.0
    };
    assert_eq!((get_gib_per_cpu(3.0), get_gib_per_cpu(24.0)), (4.0, 2.0));
}

#[test]
fn zero_chunk_request_is_unchanged() {
    let script = make_pbs_script("select=0:ncpus=1:mem=64gb,walltime=1:00:00", "./run");
    let job = make_run(&make_pbs_script("select=1:ncpus=1:mem=64gb,walltime=1:00:00", "./run"), "1", 30, 1.0, 4.0);
    assert_eq!(advise_with_defaults(&script, &[job]).request.parts[0].nodes, Some(0));
}
