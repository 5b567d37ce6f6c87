//! Probes a Slurm cluster with scontrol, sacctmgr and `sbatch --help`.

use std::collections::{BTreeMap, BTreeSet};

use jobsize_core::site::{
    Accounting, Billing, BillingRule, Gpu, Limits, MemoryRules, Node, NodeType, Queue, SchedulerMetadata,
};
use jobsize_core::usage::MemoryMetric;
use jobsize_core::{Bytes, Dialect, Seconds, Site, Text};

use super::ProbeResult;
use super::access::{AccessList, QueueAccess};

pub(super) const PROBE_COMMANDS: [&[&str]; 5] = [
    &["scontrol", "show", "config"],
    &["scontrol", "--all", "--oneliner", "show", "partitions"],
    &["scontrol", "--all", "--oneliner", "--details", "show", "nodes"],
    &["sacctmgr", "--noheader", "--parsable2", "show", "qos", "format=Name,MaxWall,MaxTRES,MinTRES,Flags"],
    &["sbatch", "--help"],
];

/// Standard output of each probe command; empty if the command was denied or failed.
#[derive(Default)]
pub struct CommandOutputs {
    pub config: String,
    pub partitions: String,
    pub nodes: String,
    pub qos_table: String,
    pub help: String,
}

/// `Key=value` pairs. The first occurrence of a key is used, because free text such as a node's `Reason` comes last.
pub(crate) struct Fields<'a>(Vec<(&'a str, &'a str)>);

impl<'a> Fields<'a> {
    pub fn parse(text: &'a str, separator: char) -> Self {
        Self(text.split(separator).filter_map(|pair| pair.split_once('=')).map(|(k, v)| (k.trim(), v.trim())).collect())
    }

    pub fn parse_records(text: &'a str, first_key: &'a str) -> impl Iterator<Item = Self> {
        text.lines().filter(move |line| line.starts_with(first_key)).map(|line| Self::parse(line, ' '))
    }

    pub fn get(&self, key: &str) -> Option<&'a str> {
        let value = self.0.iter().find(|(entry_key, _)| entry_key.eq_ignore_ascii_case(key))?.1;
        Some(value).filter(|value| !["", "(null)", "N/A", "NONE", "none"].contains(value))
    }

    pub fn get_number<T: std::str::FromStr>(&self, key: &str) -> Option<T> {
        self.get(key)?.parse().ok()
    }

    /// Returns the size for `key`, or `None` if it is zero, which means unlimited.
    fn get_size(&self, key: &str) -> Option<Bytes> {
        parse_size(self.get(key)?).filter(|bytes| bytes.0 > 0)
    }

    pub fn get_list(&self, key: &str) -> impl Iterator<Item = &'a str> {
        self.get(key).into_iter().flat_map(|list| list.split(','))
    }

    pub fn contains_item(&self, key: &str, item: &str) -> bool {
        self.get_list(key).any(|entry| entry.eq_ignore_ascii_case(item))
    }

    fn get_nested(&self, key: &str) -> Self {
        Self::parse(self.get(key).unwrap_or_default(), ',')
    }
}

/// Parses `text` as a decimal number and a unit suffix. The default unit is MiB.
fn parse_number_and_unit(text: &str) -> Option<(f64, Bytes)> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit = Bytes::parse(&format!("1024{}", &text[number.len()..]), Dialect::Slurm)?;
    Some((number.parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0)?, Bytes(unit.0 / 1024)))
}

fn parse_size(text: &str) -> Option<Bytes> {
    parse_number_and_unit(text).map(|(number, unit)| unit.times(number))
}

pub fn parse_outputs(outputs: &CommandOutputs) -> ProbeResult {
    let config = Fields::parse(&outputs.config, '\n');
    let limits_enforced =
        ["limits", "safe", "all"].iter().any(|word| config.contains_item("AccountingStorageEnforce", word));
    let mut qos_limits: BTreeMap<Text, Limits> =
        outputs.qos_table.lines().filter(|_| limits_enforced).filter_map(parse_qos).collect();
    let mut queues: Vec<Queue> = Fields::parse_records(&outputs.partitions, "PartitionName=")
        .filter_map(|fields| parse_partition(&fields, &config, &qos_limits))
        .collect();
    qos_limits.retain(|_, limits| *limits != Limits::default());
    // Most sites have one set of billing weights, so it is stored once at the site level.
    let default_billing = queues
        .iter()
        .find(|partition| partition.default)
        .or(queues.first())
        .and_then(|partition| partition.billing.clone());
    queues
        .iter_mut()
        .filter(|partition| partition.billing == default_billing)
        .for_each(|partition| partition.billing = None);
    let plugin_help = outputs.help.split_once("provided by plugins").map_or("", |(_, rest)| rest);
    let plugin_lines = plugin_help.lines().skip(1).take_while(|line| line.is_empty() || line.starts_with([' ', '\t']));
    let parse_option = |line: &str| Some(line.trim().strip_prefix("--")?.split(['=', ' ', '[']).next()?.into());
    let scheduler = SchedulerMetadata {
        version: config.get("SLURM_VERSION").map(Text::from),
        extra_options: plugin_lines.filter_map(parse_option).collect(),
        max_array_size: config.get_number("MaxArraySize"),
        one_thread_per_core: config.contains_item("SelectTypeParameters", "CR_ONE_TASK_PER_CORE"),
        chooses_queue: config.get("JobSubmitPlugins").or(config.get("CliFilterPlugins")).is_some(),
        ..SchedulerMetadata::default()
    };
    let site = Site {
        name: config.get("ClusterName").unwrap_or_default().into(),
        dialect: Some(Dialect::Slurm),
        clusters: config.get("ClusterName").map(Text::from).into_iter().collect(),
        accounting: parse_accounting(&config, scheduler.parse_release(), &outputs.nodes),
        memory: parse_memory_rules(&config),
        scheduler,
        billing: default_billing,
        qos: qos_limits,
        queues,
        ..Site::default()
    };
    let allocates_threads =
        config.get_list("SelectTypeParameters").any(|word| word.to_ascii_uppercase().starts_with("CR_CPU"));
    let nodes: Vec<Fields> = Fields::parse_records(&outputs.nodes, "NodeName=").collect();
    let partitions: Vec<Fields> = Fields::parse_records(&outputs.partitions, "PartitionName=").collect();
    ProbeResult {
        queue_access: partitions
            .iter()
            .filter_map(|fields| parse_access(fields, &partitions, &nodes, &config))
            .collect(),
        ..ProbeResult::new(site, nodes.iter().filter_map(|fields| parse_node(fields, allocates_threads)).collect())
    }
}

/// `sbatch --test-only` checks a partition's groups, but by default not its accounts or QOS.
fn parse_access(fields: &Fields, partitions: &[Fields], nodes: &[Fields], config: &Fields) -> Option<QueueAccess> {
    let get_tier = |partition: &Fields| partition.get_number::<u32>("PriorityTier");
    let can_be_preempted = fields.get_list("PreemptMode").any(|mode| !["OFF", "GANG"].contains(&mode));
    let preemption_rank = match config.contains_item("PreemptType", "preempt/partition_prio") {
        _ if !can_be_preempted => 0,
        true => partitions.iter().filter(|other| get_tier(other) > get_tier(fields)).count(),
        false => 1,
    };
    let parse_names = |key| fields.get_list(key).filter(|name| *name != "ALL").map(Text::from).collect();
    let parse_list =
        |allow_key, deny_key| AccessList { allowed: parse_names(allow_key), denied: parse_names(deny_key) };
    let name = fields.get("PartitionName")?;
    let own_nodes = nodes.iter().filter(|node| node.contains_item("Partitions", name));
    let architectures: BTreeSet<&str> = own_nodes.filter_map(|node| node.get("Arch")).collect();
    Some(QueueAccess {
        name: name.into(),
        architectures: architectures.into_iter().map(Text::from).collect(),
        is_started: fields.get("State").is_none_or(|state| state == "UP"),
        is_open: !["Hidden", "RootOnly", "ReqResv"].iter().any(|key| fields.contains_item(key, "YES")),
        preemption_rank,
        accounts: parse_list("AllowAccounts", "DenyAccounts"),
        qos: parse_list("AllowQos", "DenyQos"),
        ..QueueAccess::default()
    })
}

fn parse_memory_rules(fields: &Fields) -> MemoryRules {
    MemoryRules {
        default_per_cpu: fields.get_size("DefMemPerCPU"),
        default_per_node: fields.get_size("DefMemPerNode"),
        default_per_gpu: fields.get_nested("JobDefaults").get_size("DefMemPerGPU"),
        max_per_cpu: fields.get_size("MaxMemPerCPU"),
        max_per_node: fields.get_size("MaxMemPerNode"),
    }
}

fn parse_accounting(config: &Fields, release: Option<(u32, u32)>, nodes: &str) -> Accounting {
    let has_parameter = |word| config.contains_item("JobAcctGatherParams", word);
    let gather_plugin = config.get("JobAcctGatherType").and_then(|plugin| plugin.rsplit('/').next());
    let memory_metric = match (gather_plugin, release, config.get("CgroupPlugin")) {
        (Some("linux"), ..) if has_parameter("UsePss") => Some(MemoryMetric::Pss),
        (Some("linux"), ..) if has_parameter("NoShared") || has_parameter("NoShare") => Some(MemoryMetric::AnonShmem),
        (Some("linux"), ..) => Some(MemoryMetric::Rss),
        (Some("cgroup"), ..) if has_parameter("no_file_cache") && release >= Some((25, 11)) => {
            Some(MemoryMetric::AnonShmem)
        }
        (Some("cgroup"), Some(release), _) if release >= (24, 11) => Some(MemoryMetric::WithCache),
        (Some("cgroup"), Some(release), _) if release < (23, 11) => Some(MemoryMetric::AnonShmem),
        (Some("cgroup"), Some(_), Some("cgroup/v1")) => Some(MemoryMetric::AnonShmem),
        (Some("cgroup"), Some(_), Some("cgroup/v2")) => Some(MemoryMetric::WithCache),
        _ => None,
    };
    let frequency =
        config.get_number("JobAcctGatherFrequency").or(config.get_nested("JobAcctGatherFrequency").get_number("task"));
    // Zero disables polling, so every run is undersampled.
    let poll_interval = frequency.map(|seconds| if seconds == 0 { Seconds::DAY * 365 } else { Seconds(seconds) });
    let gathers_usage = (!config.0.is_empty()).then_some(gather_plugin.is_some_and(|name| name != "none"));
    // From 24.11 Slurm reads the cgroup's own peak, which cgroup v2 has from Linux 5.19.
    let has_kernel_peak = |text: &str| {
        let mut numbers = text.split(['.', '-', ' ']).map(|number| number.parse::<u32>().ok());
        (numbers.next().flatten(), numbers.next().flatten()) >= (Some(5), Some(19))
    };
    let mut kernels = nodes.split("OS=Linux ").skip(1).peekable();
    let has_exact_peaks = memory_metric == Some(MemoryMetric::WithCache)
        && release >= Some((24, 11))
        && (config.get("CgroupPlugin") == Some("cgroup/v1")
            || kernels.peek().is_some() && kernels.all(has_kernel_peak));
    Accounting { memory_metric, poll_interval, gathers_usage, exact_peaks: has_exact_peaks.then_some(true) }
}

fn parse_qos(line: &str) -> Option<(Text, Limits)> {
    let [name, max_wall, max_tres, min_tres, flags] = line.split('|').collect::<Vec<_>>().try_into().ok()?;
    let (max_tres, min_tres) = (Fields::parse(max_tres, ','), Fields::parse(min_tres, ','));
    let limits = Limits {
        max_time: Seconds::parse_slurm(max_wall),
        max_nodes: max_tres.get_number("node"),
        max_cpus: max_tres.get_number("cpu"),
        max_gpus: max_tres.get_number("gres/gpu"),
        max_memory: max_tres.get_size("mem"),
        min_gpus: min_tres.get_number("gres/gpu"),
        min_memory: min_tres.get_size("mem"),
        overrides_queue: flags
            .split(',')
            .any(|flag| flag.starts_with("Partition") && flag != "PartitionQOS" || flag == "OverPartQOS"),
        ..Limits::default()
    };
    Some((name.into(), limits))
}

fn parse_partition(fields: &Fields, config: &Fields, qos_limits: &BTreeMap<Text, Limits>) -> Option<Queue> {
    let get_duration = |key| fields.get(key).and_then(Seconds::parse_slurm);
    let partition_qos = fields.get("QoS").and_then(|name| qos_limits.get(name)).cloned().unwrap_or_default();
    // `TotalNodes=0` means that scontrol omitted the nodes, not that the partition is empty.
    let node_count = fields.get_number("TotalNodes").filter(|nodes| *nodes > 0);
    let limits = Limits {
        max_time: get_duration("MaxTime").into_iter().chain(partition_qos.max_time).min(),
        min_nodes: fields.get_number("MinNodes").filter(|nodes| *nodes > 1),
        max_nodes: [fields.get_number("MaxNodes"), node_count, partition_qos.max_nodes].into_iter().flatten().min(),
        overrides_queue: false,
        ..partition_qos
    };
    Some(Queue {
        name: fields.get("PartitionName")?.into(),
        default: fields.contains_item("Default", "YES"),
        exclusive: fields.contains_item("OverSubscribe", "EXCLUSIVE")
            || fields.contains_item("Exclusive", "NODE")
            || config.contains_item("SelectType", "select/linear"),
        default_time: get_duration("DefaultTime"),
        limits,
        memory: parse_memory_rules(fields),
        billing: Some(parse_billing(&fields.get_nested("TRESBillingWeights"), config)),
        ..Queue::default()
    })
}

fn parse_billing(weights: &Fields, config: &Fields) -> Billing {
    if weights.0.is_empty() {
        return Billing::new_cpu_only();
    }
    let rule = match () {
        () if config.contains_item("PriorityFlags", "MAX_TRES_GRES") => BillingRule::MaxPlusGpus,
        () if config.contains_item("PriorityFlags", "MAX_TRES") => BillingRule::Max,
        () => BillingRule::Sum,
    };
    let weight = |key| weights.get(key).and_then(parse_number_and_unit).map_or(0.0, |(weight, _)| weight);
    let gpu_weight = weight("gres/gpu");
    // A typed GPU counts as `gres/gpu` too.
    let parse_model_weight = |(key, _): &(&str, &str)| {
        let model = key.to_ascii_lowercase().strip_prefix("gres/gpu:")?.into();
        let model_weight = weights.get(key).and_then(parse_number_and_unit)?.0;
        Some((model, if rule == BillingRule::Max { model_weight.max(gpu_weight) } else { model_weight + gpu_weight }))
    };
    Billing {
        unit: None,
        rule,
        cpu: weight("cpu"),
        memory_gib: weights
            .get("mem")
            .and_then(parse_number_and_unit)
            .map_or(0.0, |(weight, unit)| weight / unit.as_gib()),
        node: weight("node"),
        gpu: Some(gpu_weight),
        gpu_models: weights.0.iter().filter_map(parse_model_weight).collect(),
        truncate: true,
    }
}

/// Parses the GPUs in a `gres` list such as `gpu:a100:4(S:0,1),shard:8`.
fn parse_gres_gpus(gres: &str) -> Vec<Gpu> {
    let without_parentheses: String =
        gres.split('(').map(|fragment| fragment.split_once(')').map_or(fragment, |(_, suffix)| suffix)).collect();
    let mut gpus: Vec<Gpu> = Vec::new();
    for entry in without_parentheses.split(',') {
        let (model, count) = match entry.split(':').filter(|word| *word != "no_consume").collect::<Vec<_>>()[..] {
            ["gpu"] => (None, Some(1)),
            ["gpu", count] => (None, count.parse().ok()),
            ["gpu", model, count] => {
                (Some(model).filter(|model| !model.is_empty()).map(Text::from), count.parse().ok())
            }
            _ => continue,
        };
        match gpus.iter_mut().find(|gpu| gpu.model == model) {
            Some(existing) => existing.count = existing.count.zip(count).map(|(a, b): (u32, u32)| a.saturating_add(b)),
            None => gpus.push(Gpu { model, count, ..Gpu::default() }),
        }
    }
    gpus
}

/// Parses a node record. `allocates_threads` is true if the cluster allocates hardware threads instead of whole cores.
fn parse_node(fields: &Fields, allocates_threads: bool) -> Option<Node> {
    let total_cpus: Option<u32> = fields.get_number("CPUTot");
    let cpus = fields.get_number("CPUEfctv").or(total_cpus);
    let cores =
        fields.get_number::<u32>("Sockets").zip(fields.get_number("CoresPerSocket")).map(|(a, b)| a.saturating_mul(b));
    // Some sites declare only the cores of a node that has more threads.
    let threads =
        fields.get_number("ThreadsPerCore").filter(|threads| *threads > 1 && total_cpus > cores && !allocates_threads);
    // Slurm's default of 1 MiB means that `RealMemory` is not configured.
    let memory = fields.get_size("RealMemory").filter(|bytes| *bytes > Bytes::MIB);
    let mut installed_gpus = parse_gres_gpus(fields.get("Gres").unwrap_or_default());
    installed_gpus.retain(|gpu| gpu.count != Some(0));
    let allocated_gpus = fields.get("GresUsed").map(parse_gres_gpus);
    let used = |gpu: &Gpu| {
        allocated_gpus.as_ref()?.iter().find(|used| used.model == gpu.model).map_or(Some(0), |used| used.count)
    };
    let state = fields.get("State").unwrap_or("unknown").to_ascii_lowercase();
    let unavailable_states =
        ["down", "drain", "fail", "maint", "reserved", "future", "inval", "unknown", "not_responding", "*"];
    Some(Node {
        // A powered-down node accepts jobs, because Slurm starts it on demand.
        accepts_jobs: !state
            .split('+')
            .any(|flag| !flag.starts_with("power") && unavailable_states.iter().any(|word| flag.contains(word))),
        used_cpus: fields.get_number("CPUAlloc"),
        used_memory: fields.get("AllocMem").and_then(parse_size),
        used_gpus: installed_gpus.iter().map(used).collect(),
        state: state.replace("+dynamic_norm", "").into(),
        hardware: NodeType {
            name: fields.get("NodeName")?.into(),
            cores: cpus.map(|cpus| cpus / threads.unwrap_or(1)),
            threads_per_core: threads,
            memory: memory.map(|real_memory| real_memory - fields.get_size("MemSpecLimit").unwrap_or_default()),
            gpus: installed_gpus,
            features: fields.get_list("AvailableFeatures").map(Text::from).collect(),
            queues: fields.get_list("Partitions").map(Text::from).collect(),
            ..NodeType::default()
        },
    })
}
