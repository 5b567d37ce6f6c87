//! Tests parsing of the scheduler's node, queue and configuration output.

use jobsize_core::site::{BillingRule, Profile, format_host_list};
use jobsize_core::usage::MemoryMetric;
use jobsize_core::{Bytes, Dialect, Seconds, Site, hostlist};
use jobsize_sched::probe::{ProbeResult, pbs, slurm};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const CONFIG: &str = "Configuration data as of 2027-01-02T14:00:00
AccountingStorageEnforce = associations,limits
ClusterName             = big
DefMemPerCPU            = 2048
JobAcctGatherFrequency  = energy=60,task=15
JobAcctGatherType       = jobacct_gather/cgroup
JobSubmitPlugins        = lua
MaxMemPerNode           = UNLIMITED
PriorityFlags           = MAX_TRES
SLURM_VERSION           = 24.11.5
";
const PARTITIONS: &str = "\
PartitionName=cpu Default=YES QoS=N/A DefaultTime=NONE MaxTime=UNLIMITED OverSubscribe=EXCLUSIVE TotalNodes=2
PartitionName=gpu Default=NO QoS=gpus MaxTime=2-00:00:00 JobDefaults=DefCpuPerGPU=8,DefMemPerGPU=64000 \
TRESBillingWeights=cpu=0.5,mem=0.001,gres/gpu=8,gres/gpu:a100=20
";
const NODES: &str = "\
NodeName=c01 CoresPerSocket=32 CPUAlloc=6 CPUEfctv=124 CPUTot=128 AvailableFeatures=rome Gres=(null) OS=Linux #1 SMP \
RealMemory=257024 MemSpecLimit=1024 AllocMem=2048 Sockets=2 State=MIXED ThreadsPerCore=2 Partitions=cpu
NodeName=c02 CoresPerSocket=32 CPUEfctv=124 CPUTot=128 AvailableFeatures=rome Gres=(null) RealMemory=255900 \
Sockets=2 State=IDLE+DRAIN ThreadsPerCore=2 Partitions=cpu Reason=set State=IDLE Gres=gpu:1 later
NodeName=g1 CoresPerSocket=24 CPUTot=48 Gres=gpu:a100:1(S:0),gpu:a100:2(S:0,1),gpu:1g.10gb:7(S:1),shard:a100:24 \
GresUsed=gpu:a100:2(IDX:0,2),gpu:1g.10gb:0(IDX:N/A),shard:a100:0(0/8,0/8) RealMemory=1 Sockets=2 \
State=IDLE+POWERED_DOWN ThreadsPerCore=2 Partitions=gpu
";
const QOS: &str = "normal||||
gpus|1-00:00:00|cpu=64,gres/gpu=4,mem=1.50T|gres/gpu=1|DenyOnLimit
long|14-00:00:00|||PartitionTimeLimit
";
const HELP: &str = "  --mem=MB  memory

Options provided by plugins:
      --gpu_cmode=<mode>  the mode
                          of the GPU
      --x11[=how]         forward

Help options:
      --usage  brief
";
const TORQUE_NODES: &str = "node08
     state = free
     np = 16
     properties = nvidia,fast
     jobs = 0-3,6/12.head,7/13.head
     status = rectime=1,jobs=12.head 13.head,physmem=67108864kb,ncpus=32
     gpus = 1

node09
     state = down,offline
     np = 8
     jobs = 0/14.head, 1/14.head
";

fn parse_slurm_outputs([config, partitions, nodes, qos, help]: [String; 5]) -> ProbeResult {
    slurm::parse_outputs(&slurm::CommandOutputs { config, partitions, nodes, qos_table: qos, help })
}

fn get_slurm_outputs() -> [String; 5] {
    [CONFIG, PARTITIONS, NODES, QOS, HELP].map(str::to_owned)
}

fn parse_pbs_outputs(dialect: Dialect, [server, queues, nodes]: [String; 3]) -> ProbeResult {
    pbs::parse_outputs(dialect, &pbs::CommandOutputs { server, queues, nodes })
}

fn load_pbs_outputs() -> [String; 3] {
    ["qstat-Bf.txt", "qstat-Qf.txt", "pbsnodes-a.txt"]
        .map(|name| std::fs::read_to_string(format!("../../tests/data/pbs/{name}")).unwrap())
}

#[test]
fn slurm_nodes_report_allocatable_resources() {
    let ProbeResult { site, nodes, .. } = parse_slurm_outputs(get_slurm_outputs());
    assert_eq!(nodes.iter().map(|node| node.accepts_jobs).collect::<Vec<_>>(), [true, false, true]);
    assert!(nodes[1].hardware.gpus.is_empty());
    assert_eq!(nodes[2].used_gpus, Some(vec![2, 0]));
    let [cpu, gpu] = &site.nodes[..] else { panic!("{:?}", site.nodes) };
    assert_eq!(
        (&*cpu.name, cpu.hosts.as_deref(), cpu.cores, cpu.count_cpus()),
        ("rome", Some("c[01-02]"), Some(62), Some(124))
    );
    assert_eq!(cpu.memory, Some(Bytes::MIB * 256_000));
    assert_eq!(
        (gpu.count_cpus(), gpu.get_threads_per_core(), gpu.memory, gpu.count_matching_gpus(Some("a100"))),
        (Some(48), 1, None, Some(3))
    );
    assert_eq!(
        (gpu.gpus[1].get_vram(), gpu.format_selector(Dialect::Slurm).as_deref()),
        (Some(Bytes::GIB * 10), Some("--partition=gpu"))
    );
}

#[test]
fn slurm_partitions_include_qos_limits_and_weights() {
    let site = parse_slurm_outputs(get_slurm_outputs()).site;
    let [cpu, gpu] = &site.queues[..] else { panic!() };
    assert!(cpu.default && cpu.exclusive && cpu.limits.max_time.is_none() && site.qos["long"].overrides_queue);
    assert_eq!((gpu.limits.max_time, gpu.limits.max_gpus, gpu.limits.min_gpus), (Some(Seconds::DAY), Some(4), Some(1)));
    assert_eq!(
        (gpu.limits.max_memory, gpu.memory.default_per_gpu),
        (Some(Bytes::GIB * 1536), Some(Bytes::MIB * 64_000))
    );
    let billing = gpu.billing.as_ref().unwrap();
    assert_eq!((billing.rule, billing.memory_gib, billing.gpu_models["a100"]), (BillingRule::Max, 1.024, 20.0));
    assert_eq!(site.scheduler.extra_options, ["gpu_cmode", "x11"]);
    assert!(site.scheduler.chooses_queue);
    assert_eq!(site.accounting.poll_interval, Some(Seconds(15)));
}

#[test]
fn memory_metric_depends_on_plugin_and_release() {
    for (gather_plugin, parameters, version, cgroup_plugin, expected_metric) in [
        ("linux", "(null)", "22.05.8", "autodetect", MemoryMetric::Rss),
        ("linux", "UsePss", "22.05.8", "autodetect", MemoryMetric::Pss),
        ("cgroup", "(null)", "23.02.7", "cgroup/v2", MemoryMetric::AnonShmem),
        ("cgroup", "(null)", "23.11.1", "cgroup/v2", MemoryMetric::WithCache),
        ("cgroup", "(null)", "24.05.1", "cgroup/v1", MemoryMetric::AnonShmem),
        ("cgroup", "(null)", "24.05.1", "autodetect", MemoryMetric::Unknown),
        ("cgroup", "(null)", "24.11.0", "cgroup/v1", MemoryMetric::WithCache),
        ("cgroup", "no_file_cache", "25.11.1", "cgroup/v2", MemoryMetric::AnonShmem),
        ("none", "(null)", "25.11.1", "cgroup/v2", MemoryMetric::Unknown),
    ] {
        let config = format!(
            "JobAcctGatherType = jobacct_gather/{gather_plugin}\nJobAcctGatherParams = {parameters}\n\
             SLURM_VERSION = {version}\nCgroupPlugin = {cgroup_plugin}"
        );
        let accounting = slurm::parse_outputs(&slurm::CommandOutputs { config, ..Default::default() }).site.accounting;
        assert_eq!(
            (accounting.get_memory_metric(), accounting.gathers_usage),
            (expected_metric, Some(gather_plugin != "none")),
            "{version} {cgroup_plugin}"
        );
    }
}

#[test]
fn pbs_probe_parses_queues_and_nodes() {
    let site = parse_pbs_outputs(Dialect::Pbs, load_pbs_outputs()).site;
    let gpu = site.find_queue("gpu_batch_exec").unwrap();
    assert_eq!((gpu.limits.min_time, gpu.limits.max_memory), (Some(Seconds(600)), Some(Bytes::GIB * 1920)));
    assert_eq!(site.find_queue("route").unwrap().routes_to, ["gpu_batch_exec", "workq"]);
    assert!(site.find_queue("workq").unwrap().default && site.is_cluster("pbshead.example.org"));
    let gpu_shares: Vec<_> = site
        .nodes
        .iter()
        .map(|node| (node.constraint.as_deref().unwrap(), node.compute_gpu_share().unwrap().0))
        .collect();
    assert_eq!(gpu_shares, [("gpu_id=H100", 42), ("gpu_id=A100", 15)]);
}

#[test]
fn vnodes_are_summed_and_chunk_default_maps_queue() {
    let format_vnode = |name: &str, list: &str| {
        let resources = [format!("host = {}", &name[..1]), "ncpus = 8".into(), format!("Qlist = {list}")];
        format!("{name}\n{}", resources.map(|line| format!("  resources_available.{line}\n")).concat())
    };
    let nodes = [format_vnode("a[0]", "x,y"), format_vnode("a[1]", "x,y"), format_vnode("b", "y")].concat();
    let site =
        parse_pbs_outputs(Dialect::Pbs, [String::new(), "Queue: q\n  default_chunk.Qlist = x\n".into(), nodes]).site;
    let types: Vec<_> = site.nodes.iter().map(|node| (node.cores.unwrap(), node.queues.len())).collect();
    assert_eq!(types, [(8, 0), (16, 1)]);
}

#[test]
fn torque_counts_slots_with_gpu_allocation_unknown() {
    let nodes = parse_pbs_outputs(Dialect::Torque, [String::new(), String::new(), TORQUE_NODES.into()]).nodes;
    assert_eq!(
        (nodes[0].used_cpus, nodes[0].count_used_gpus(), nodes[0].hardware.memory),
        (Some(6), None, Some(Bytes::GIB * 64))
    );
    assert_eq!((nodes[1].used_cpus, nodes[1].accepts_jobs), (Some(2), false));
}

#[test]
fn per_rack_features_do_not_split_node_type() {
    let node = |n| format!("NodeName=n{n} CPUTot=8 AvailableFeatures=rack{}\n", n / 2);
    let site =
        slurm::parse_outputs(&slurm::CommandOutputs { nodes: (0..200).map(node).collect(), ..Default::default() }).site;
    assert_eq!((site.nodes.len(), site.nodes[0].count, site.nodes[0].features.len()), (1, Some(200), 100));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), cases: 300, failure_persistence: None, ..Default::default() })]

    #[test]
    fn corrupt_output_yields_parsable_profile(
        output_index in 0..15usize, offset in 0..5000usize, removed_length in 0..6usize, replacement in "[ -~\né]{0,4}|9{10,20}",
    ) {
        let (mut slurm, mut pbs, mut torque) = (get_slurm_outputs(), load_pbs_outputs(), TORQUE_NODES.to_owned());
        for text in [&mut slurm[output_index % 5], &mut pbs[output_index % 3], &mut torque] {
            let offset = offset % text.len();
            text.replace_range(offset..(offset + removed_length).min(text.len()), &replacement);
        }
        let torque = parse_pbs_outputs(Dialect::Torque, [String::new(), String::new(), torque]);
        for probe_result in [parse_slurm_outputs(slurm), parse_pbs_outputs(Dialect::Pbs, pbs), torque] {
            let reparsed = Site::parse(&Profile::from_site(&probe_result.site, "live").to_toml()).map_err(|error| error.to_string());
            prop_assert_eq!(reparsed.map(|site| site.nodes.len()), Ok(probe_result.site.nodes.len()));
        }
    }

    #[test]
    fn host_list_round_trips(names in prop::collection::btree_set("(n|gpu-|r1c|x)[0-9]{0,3}", 0..30)) {
        let list = format_host_list(names.iter().map(String::as_str));
        prop_assert_eq!(hostlist::expand_hosts(&list).unwrap().into_iter().collect::<std::collections::BTreeSet<_>>(), names);
    }
}
