//! Tests how the built-in sites interpret requests. The tests are in this crate because the inputs are scripts.

use jobsize_core::site::{Adjustment, Bounds};
use jobsize_core::{Bytes, Job, Request, Resources, Seconds, Site};
use jobsize_script::Script;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn load_site(name: &str) -> Site {
    Site::load_built_in(name).unwrap()
}

fn parse_slurm_request(options: &str) -> Request {
    Script::parse(format!("#!/bin/bash\n#SBATCH {options}\n"), None).request
}

fn parse_pbs_request(resources: &str) -> Request {
    Script::parse(format!("#PBS -l {resources}\n"), None).request
}

fn format_node_types(profile: &Site, request: &Request) -> String {
    profile
        .compute_placement(request)
        .collect_node_types()
        .iter()
        .map(|node| node.name.as_str())
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn default_site_leaves_request_unconstrained() {
    let (default_site, request) = (Site::default(), parse_slurm_request("-c 4 --mem=8G --gpus=1 -t 60"));
    assert_eq!(default_site.compute_granted_totals(&request), request.compute_totals());
    assert_eq!(default_site.compute_bounds(&request), Bounds::default());
    assert!(default_site.compute_placement(&request).is_possible());
    assert!(
        default_site.compute_gpu_share(&request).is_none()
            && default_site.compute_request_cost(&request).is_none()
            && default_site.compute_included_memory(&request).is_none()
    );
}

#[test]
fn routing_depends_on_gpus_and_memory() {
    let aqua = load_site("qut-aqua");
    for (select, queue, nodes) in [
        ("1:ncpus=4:mem=8gb", "cpu_batch_exec", "cpu"),
        ("1:ncpus=4", "cpu_batch_exec", "cpu"),
        ("1:ncpus=4:mem=1479gb:cpu_id=AMD-25-17", "cpu_batch_exlm", "large-memory"),
        ("1:ncpus=4:mem=8gb:ngpus=1:cpu_id=any", "gpu_batch_exec", "H100 A100"),
        ("1:ncpus=4:mem=8gb:ngpus=5", "gpu_batch_exec", "A100"),
        ("1:ncpus=4:mem=8gb:ngpus=1:gpu_id=H100:qlist=x", "gpu_batch_exec", "H100"),
        ("1:ncpus=4:mem=8gb:ngpus=1:gpu_id=V100", "gpu_batch_exec", ""),
    ] {
        let request = parse_pbs_request(&format!("select={select}"));
        assert_eq!(
            (&*aqua.compute_placement(&request).queues[0].name, &*format_node_types(&aqua, &request)),
            (queue, nodes),
            "{select}"
        );
    }
    let format_first_violation =
        |resources| aqua.compute_placement(&parse_pbs_request(resources)).violations[0].to_string();
    assert_eq!(
        format_first_violation("select=1:mem=2gb,walltime=49:00:00"),
        "the job asks for 49:00:00, and queue cpu_batch_exec allows at most 48:00:00"
    );
    assert_eq!(
        format_first_violation("select=3:ngpus=4"),
        "the job asks for 12 GPUs, and queue gpu_batch_exec allows at most 8 GPUs"
    );
}

#[test]
fn bounds_depend_on_routing_nodes_and_policy() {
    let aqua = load_site("qut-aqua");
    let cpu_bounds = aqua.compute_bounds(&parse_pbs_request("select=1:ncpus=4:mem=8gb,walltime=1:00:00"));
    assert_eq!((cpu_bounds.min_time, cpu_bounds.max_time), (Some(Seconds(600)), Some(Seconds::HOUR * 48)));
    assert_eq!(
        (cpu_bounds.min_memory, cpu_bounds.max_memory, cpu_bounds.max_cpus),
        (Some(Bytes::GIB), Some(Bytes::GIB * 6014), Some(188))
    );
    assert_eq!(aqua.compute_bounds(&parse_pbs_request("select=1:ngpus=1:mem=8gb")).max_memory, Some(Bytes::GIB * 974));
    let starter_bounds = load_site("eth-ideal-starter").compute_bounds(&parse_slurm_request("--gpus=rtx_4090:1"));
    assert_eq!((starter_bounds.max_time, starter_bounds.max_memory), (Some(Seconds::HOUR * 4), Some(Bytes::GIB * 64)));
    let mahuika = load_site("nesi-mahuika");
    assert_eq!(mahuika.compute_bounds(&parse_slurm_request("-N 3")).max_time, Some(Seconds::DAY * 7));
    assert_eq!(mahuika.compute_bounds(&parse_slurm_request("--qos=debug")).max_time, Some(Seconds::HOUR * 2));
}

#[test]
fn gpu_share_is_minimum_over_eligible_nodes() {
    let aqua = load_site("qut-aqua");
    for (select, cpus, gib, stranded) in [
        ("ncpus=4:mem=32gb:gpu_id=H100", 42, 243, 0),
        ("ncpus=4:mem=32gb", 15, 121, 0),
        ("ncpus=120:mem=32gb:gpu_id=A100", 15, 121, 7),
        ("ncpus=32:mem=600gb:gpu_id=H100", 42, 243, 1),
        ("ncpus=200:mem=32gb:gpu_id=H100", 42, 243, 3),
    ] {
        let share = aqua.compute_gpu_share(&parse_pbs_request(&format!("select=1:ngpus=1:{select}"))).unwrap();
        assert_eq!((share.cpus, share.memory.unwrap().0 >> 30, share.stranded_gpus), (cpus, gib, stranded), "{select}");
    }
    assert_eq!(aqua.get_min_vram(&parse_pbs_request("select=1:ngpus=1")), Some(Bytes::GIB * 40));
    assert!(aqua.compute_gpu_share(&parse_pbs_request("select=1:ncpus=4")).is_none());
    assert!(load_site("eth-euler").compute_gpu_share(&parse_slurm_request("--gpus=rtx_4090:1")).is_none());
}

#[test]
fn per_cpu_memory_cap_adds_cpus() {
    let pitzer = load_site("osc-pitzer");
    let request = parse_slurm_request("-N 1 -n 2 --mem=10G");
    let expected_adjustment = Adjustment::MemoryCap { per_cpu: Bytes::MIB * 4556, requested: 2, allocated: 3 };
    assert_eq!(
        (
            pitzer.compute_granted_totals(&request).cpus,
            &pitzer.compute_placement(&request).parts[0].grant.adjustments[..]
        ),
        (Some(3), &[expected_adjustment][..])
    );
    assert_eq!(pitzer.compute_included_memory(&request), Some(Bytes::MIB * 3797 * 2));
    assert_eq!(format_node_types(&pitzer, &request), "skylake cascade-lake");
    assert_eq!(format_node_types(&pitzer, &parse_slurm_request("--mem=500G")), "large-memory huge-memory");
    assert_eq!(format_node_types(&pitzer, &parse_slurm_request("--gpus-per-node=4")), "quad-gpu");
}

#[test]
fn allocation_distinguishes_threads_from_cores() {
    let smt_site = Site::parse("[[nodes]]\nname = 'n'\ncores = 64\nthreads_per_core = 2").unwrap();
    let compute_grant = |options| smt_site.compute_placement(&parse_slurm_request(options)).parts[0].grant.clone();
    assert_eq!((compute_grant("-n 128").nodes, compute_grant("-n 128 --hint=nomultithread").nodes), (1, 2));
    assert_eq!((compute_grant("-n 3").cpus, compute_grant("-n 3 --threads-per-core=1").cpus), (4, 6));
    assert_eq!(compute_grant("-n 3 --mem-per-cpu=100M").memory, Some(Bytes::MIB * 400));
    assert_eq!(compute_grant("-n 3 --mem-per-cpu=100M --threads-per-core=1").memory, Some(Bytes::MIB * 300));
    assert_eq!(compute_grant("-n 3 --exclusive").cpus, 128);
}

/// The expected values are the results of `sbatch --test-only` on equivalent nodes.
#[test]
fn per_node_minimum_excludes_small_node_types() {
    let cpu_profile = "nodes = [{name = 'a', cores = 40, count = 2}, {name = 'b', cores = 48, count = 1}]";
    let gpu_profile = "nodes = [{name = 'a', cores = 32, count = 1, gpus = [{count = 2}]}, \
                {name = 'b', cores = 168, count = 1, gpus = [{count = 4}]}]";
    for (nodes, options, expected) in [
        (cpu_profile, "-N 2 --ntasks-per-node=45", false),
        (cpu_profile, "-N 2 -n 90 --ntasks-per-node=45", false),
        (cpu_profile, "-N 2 --ntasks-per-node=11 -c 4", false),
        (cpu_profile, "-N 2 -n 85", true),
        (cpu_profile, "-N 1-2 --ntasks-per-node=64", false),
        (cpu_profile, "-N 2-3 --ntasks-per-node=45", false),
        (cpu_profile, "-N 2-3 --ntasks-per-node=40", true),
        (cpu_profile, "-N 1-2 -n 100", false),
        (cpu_profile, "-N 1-2 -n 85", true),
        (cpu_profile, "-N 4-6", false),
        (cpu_profile, "-N 2-6 -n 8", true),
        (cpu_profile, "-N 1-6 -n 8 --ntasks-per-node=2", false),
        (cpu_profile, "-n 2 --mincpus=64", false),
        (gpu_profile, "-N 2 --gres=gpu:3", false),
        (gpu_profile, "-N 2 -G 6", true),
        (gpu_profile, "-N 2-3 -n 45 -c 2", true),
        (gpu_profile, "-n 8 --gres=gpu:5", false),
        (gpu_profile, "-n 8 --gres=gpu:4", true),
        (gpu_profile, "-N 2 --ntasks-per-node=3 --gpus-per-task=1", false),
        (gpu_profile, "-N 2 -n 6 --gpus-per-task=1", true),
    ] {
        assert_eq!(
            Site::parse(nodes).unwrap().compute_placement(&parse_slurm_request(options)).is_possible(),
            expected,
            "{options}"
        );
    }
}

#[test]
fn constraints_match_slurm_semantics() {
    let feature_site =
        Site::parse("nodes = [{name = 'x', features = ['a', 'b']}, {name = 'y', features = ['b', 'c']}]").unwrap();
    for (constraint, nodes) in [
        ("a", "x"),
        ("a&c", ""),
        ("a|c", "x y"),
        ("(a|c)&b", "x y"),
        ("b&a|c", "x y"),
        ("[a*1&c*1]", "x y"),
        ("a,b", "x"),
        ("a&unheard", "x"),
    ] {
        assert_eq!(
            format_node_types(&feature_site, &parse_slurm_request(&format!("-C {constraint}"))),
            nodes,
            "{constraint}"
        );
    }
}

#[test]
fn costs_use_site_billing_weights() {
    let (aqua, mahuika) = (load_site("qut-aqua"), load_site("nesi-mahuika"));
    assert_eq!(
        aqua.compute_request_cost(&parse_pbs_request("select=1:ncpus=4:mem=32gb:ngpus=1")).unwrap().per_hour,
        40.0
    );
    let cost = mahuika.compute_request_cost(&parse_slurm_request("-c 10 --mem=100G")).unwrap();
    assert!((cost.per_hour - 22.0).abs() < 1e-9 && (cost.max_per_hour - 34.0).abs() < 1e-9, "{cost:?}");
    assert!(mahuika.compute_request_cost(&parse_slurm_request("--mem=1G --gpus-per-node=rtx6000:1")).is_none());
    let requested =
        Resources { cpus: Some(4), gpus: Some(1), mem_bytes: Some(Bytes::GIB * 32), ..Resources::default() };
    let job = Job { requested, gpu_type: "H100".into(), ..Job::default() };
    assert_eq!((aqua.compute_job_cost(&job).unwrap().per_hour, aqua.get_job_gpu_share(&job).unwrap().0), (40.0, 42));

    let max_rule_site = Site::parse("billing = { rule = 'max', cpu = 1, memory_gib = 0.25, gpu = 0 }").unwrap();
    assert_eq!(max_rule_site.compute_request_cost(&parse_slurm_request("-c 8 --mem=16G")).unwrap().per_hour, 8.0);
    assert_eq!(max_rule_site.compute_included_memory(&parse_slurm_request("-c 8 --mem=100G")), Some(Bytes::GIB * 32));
}

#[test]
fn gpu_property_implies_one_gpu_per_node() {
    let request = Script::parse("#PBS -l nodes=2:ppn=16:nvidia\n", Some(jobsize_core::Dialect::Torque)).request;
    assert_eq!(load_site("bnl-hpc1").compute_granted_totals(&request).gpus, Some(2));
}

fn generate_count() -> impl Strategy<Value = u32> {
    prop_oneof![0..5u32, 0..300u32, Just(u32::MAX), any::<u32>()]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), cases: 400, failure_persistence: None, ..Default::default() })]

    #[test]
    fn placement_never_panics_and_covers_request(
        (cores, threads, count, gpus_per_node, size) in (generate_count(), generate_count(), generate_count(), generate_count(), generate_count()),
        (nodes, tasks, cpus, gpus, memory) in (prop::option::of(generate_count()), generate_count(), generate_count(), generate_count(), generate_count()),
        (memory_variant, exclusive, is_slurm, constraint) in (0..5usize, any::<bool>(), any::<bool>(), "[ab&|()\\[\\]*!=é]{0,8}"),
    ) {
        use jobsize_core::request::{MemoryRequest::*, RequestPart};
        let generated_site = Site::parse(&format!(
            "billing = {{ rule = 'max', cpu = 1, memory_gib = 1, gpu = 1 }}\nmemory.max_per_cpu = '{size}M'\n\
             queues = [{{ name = 'loop', default = true, routes_to = ['loop'] }}]\n\
             [[nodes]]\nname = 'n'\nfeatures = ['a']\ncores = {cores}\nthreads_per_core = {threads}\ncount = {count}\n\
             memory = '{size}G'\ngpus = [{{ count = {gpus_per_node} }}]"
        )).unwrap();
        let memory = [PerNode, PerCpu, PerGpu, Total, |_| All][memory_variant](Bytes::MIB * memory);
        let part = RequestPart { nodes, tasks, cpus, gpus, memory: Some(memory), features: vec![constraint.into()], gpu_type: None };
        let request = Request { parts: vec![part], exclusive, ..if is_slurm { parse_slurm_request("-n 1") } else { parse_pbs_request("select=1") } };
        let _ = (generated_site.compute_bounds(&request), generated_site.compute_gpu_share(&request), generated_site.compute_request_cost(&request), generated_site.compute_included_memory(&request));
        let placement = generated_site.compute_placement(&request);
        let _ = placement.parts[0].format_failure_reason();
        prop_assert!(placement.granted.cpus >= Some(cpus) && placement.granted.gpus >= Some(gpus), "{placement:?}");
    }
}
