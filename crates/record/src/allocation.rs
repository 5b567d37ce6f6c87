//! Reads a job's allocation from the scheduler's environment variables.

use jobsize_core::{Bytes, Dialect, Seconds, Text, hostlist};
use rustc_hash::FxHashSet;

use crate::JobMetadata;
use crate::gpu::GpuSelection;

#[derive(Clone, Debug, Default)]
pub struct Allocation {
    pub metadata: JobMetadata,
    /// The scheduler's ID for this job. For an array task, the task's own job ID.
    pub id: String,
    /// One entry per host, in the scheduler's order.
    pub node_allocations: Vec<NodeAllocation>,
    /// `None` on a host outside the allocation, as under `salloc`.
    pub host: Option<String>,
    /// Whether this process runs in a task that `srun` or `pbsdsh` started.
    pub in_step: bool,
    /// The variables in the initial environment of every job process on this node.
    pub marker_variables: Vec<(&'static str, Option<String>)>,
    /// The index of this component in a heterogeneous job; 0 for any other job.
    pub component_index: usize,
    /// Another component is also allocated on this node.
    pub shares_this_node: bool,
    /// Set only in the batch script. Excludes components that share a host with an earlier one.
    pub other_components: Vec<Allocation>,
}

impl Allocation {
    pub fn find_node(&self, host: &str) -> Option<&NodeAllocation> {
        self.node_allocations.iter().find(|node_allocation| node_allocation.host == host)
    }
}

/// The job's resources on one host.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeAllocation {
    pub host: String,
    /// The index of the host's first line in the PBS node file.
    pub slot: usize,
    pub cpus: Option<u32>,
    pub memory: Option<Bytes>,
}

pub struct Environment<'a>(pub &'a dyn Fn(&str) -> Option<String>);

pub const ENVIRONMENT: Environment =
    Environment(&|name| std::env::var_os(name).map(|text| text.to_string_lossy().into()));

impl Environment<'_> {
    fn get(&self, name: &str) -> Option<String> {
        self.0(name).filter(|value| !value.is_empty())
    }

    /// Returns the value of the first variable in `names` that is set.
    pub fn get_text(&self, names: &[&str]) -> Text {
        names.iter().find_map(|name| self.get(name)).unwrap_or_default().into()
    }

    pub fn get_number<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        self.get(name)?.trim().parse().ok()
    }

    fn get_mebibytes(&self, name: &str) -> Option<Bytes> {
        self.get_number(name).filter(|&count| count > 0).map(|count| Bytes::MIB * count)
    }

    pub fn read_allocation(&self) -> Option<Allocation> {
        self.read_heterogeneous_allocation()
            .or_else(|| self.read_slurm_allocation())
            .or_else(|| self.read_pbs_allocation())
    }

    /// Returns the component that is allocated on this host.
    fn read_heterogeneous_allocation(&self) -> Option<Allocation> {
        let count = self.get_number::<usize>("SLURM_HET_SIZE")?.min(MAX_COMPONENT_COUNT);
        let mut components: Vec<Allocation> = (0..count).map_while(|index| self.read_component(index)).collect();
        let is_local =
            |component: &&Allocation| component.host.as_ref().is_some_and(|host| component.find_node(host).is_some());
        let local_indices: Vec<usize> =
            components.iter().filter(is_local).map(|component| component.component_index).collect();
        let mut local_component = components.get(local_indices.first().copied().unwrap_or(0))?.clone();
        local_component.shares_this_node = local_indices.len() > 1;
        if !local_component.in_step {
            let mut used_hosts: FxHashSet<String> =
                local_component.node_allocations.iter().map(|node_allocation| node_allocation.host.clone()).collect();
            components.retain(|component| {
                component
                    .node_allocations
                    .iter()
                    .filter(|node_allocation| !used_hosts.insert(node_allocation.host.clone()))
                    .count()
                    == 0
            });
            local_component.other_components = components;
        }
        Some(local_component)
    }

    /// Reads component `index` from the variables with its suffix. Unsuffixed variables describe the script's component
    /// or the step.
    fn read_component(&self, index: usize) -> Option<Allocation> {
        let get_suffixed = |name: &str| self.get(&format!("{name}_HET_GROUP_{index}"));
        let hosts = hostlist::expand_hosts(&get_suffixed("SLURM_JOB_NODELIST")?).unwrap_or_default();
        let is_local = self.get("SLURMD_NODENAME").is_some_and(|host| hosts.contains(&host));
        let get_variable = |name: &str| match name {
            "SLURM_GPUS_ON_NODE" => self.get(name).filter(|_| is_local),
            _ if SHARED_VARIABLES.contains(&name) => self.get(name),
            _ => get_suffixed(name),
        };
        let mut job = Allocation { component_index: index, ..Environment(&get_variable).read_slurm_allocation()? };
        job.metadata.id = format!("{}+{index}", self.get("SLURM_JOB_ID_HET_GROUP_0")?).into();
        job.metadata.raw_id = get_suffixed("SLURM_JOB_ID")?.into();
        // GPUs requested per node are reported only on the component's own nodes.
        job.metadata.requested.gpus = job.metadata.requested.gpus.filter(|&count| is_local || count > 0);
        Some(job)
    }

    fn read_slurm_allocation(&self) -> Option<Allocation> {
        let id = self.get("SLURM_JOB_ID")?;
        let task = self.get("SLURM_ARRAY_JOB_ID").zip(self.get("SLURM_ARRAY_TASK_ID"));
        let array_task_id = task.map(|(array, task)| format!("{array}_{task}"));
        let node_list = self.get_text(&["SLURM_JOB_NODELIST"]);
        let mut cpus = parse_cpus_per_node(&self.get_text(&["SLURM_JOB_CPUS_PER_NODE"])).into_iter();
        let local_gpu_count = self.get_number::<u32>("SLURM_GPUS_ON_NODE");
        let node_allocation = |host| {
            let cpus = cpus.next();
            let per_cpu = self.get_mebibytes("SLURM_MEM_PER_CPU").zip(cpus);
            let per_gpu = self.get_mebibytes("SLURM_MEM_PER_GPU").zip(local_gpu_count);
            let memory = self
                .get_mebibytes("SLURM_MEM_PER_NODE")
                .or(per_cpu.or(per_gpu).map(|(per_unit, count)| per_unit * count));
            NodeAllocation { host, slot: 0, cpus, memory }
        };
        let node_allocations: Vec<NodeAllocation> =
            hostlist::expand_hosts(&node_list).unwrap_or_default().into_iter().map(node_allocation).collect();
        let node_count = self.get_number::<u32>("SLURM_JOB_NUM_NODES");
        let in_step = self.get_number::<u32>("SLURM_STEP_ID").is_some_and(|step| step < FIRST_SPECIAL_STEP);
        let end_and_start = self.get_number::<u64>("SLURM_JOB_END_TIME").zip(self.get_number("SLURM_JOB_START_TIME"));
        let mut metadata = JobMetadata {
            raw_id: array_task_id.as_ref().map(|_| id.as_str()).unwrap_or_default().into(),
            id: array_task_id.unwrap_or(id.clone()).into(),
            attempt: self.get_number("SLURM_RESTART_COUNT").unwrap_or(0),
            cluster: self.get_text(&["SLURM_CLUSTER_NAME"]),
            name: self.get_text(&["SLURM_JOB_NAME"]),
            user: self.get_text(&["SLURM_JOB_USER", "USER"]),
            account: self.get_text(&["SLURM_JOB_ACCOUNT"]),
            queue: self.get_text(&["SLURM_JOB_PARTITION"]),
            started: self.get_number::<u32>("SLURM_JOB_START_TIME").map(f64::from),
            tasks: self.get_number("SLURM_NTASKS"),
            node_list,
            host_count: node_count.unwrap_or(1),
            ..JobMetadata::default()
        };
        metadata.requested.nodes = node_count;
        metadata.requested.cpus = node_allocations
            .iter()
            .map(|node_allocation| node_allocation.cpus)
            .reduce(|a, b| a?.checked_add(b?))
            .flatten();
        metadata.requested.mem_bytes = node_allocations
            .iter()
            .map(|node_allocation| node_allocation.memory)
            .reduce(|a, b| Some(a? + b?))
            .flatten();
        let total_gpu_count = self.get_text(&["SLURM_GPUS"]).rsplit(':').next().and_then(|count| count.parse().ok());
        metadata.requested.gpus = total_gpu_count
            .or(local_gpu_count.unwrap_or(0).checked_mul(node_count.unwrap_or(1)).filter(|&n| n > 0 || !in_step));
        // For a job with no time limit, Slurm sets the end time one year after the start.
        let limit = end_and_start.map(|(end, start)| Seconds(end.saturating_sub(start)));
        metadata.requested.seconds = limit.filter(|&limit| limit < Seconds::DAY * 365);
        let tasks_and_cpus = metadata
            .tasks
            .or(node_count)
            .zip(self.get_number::<u32>("SLURM_CPUS_PER_TASK").or(metadata.tasks.map(|_| 1)));
        metadata.specified_cpus =
            tasks_and_cpus.and_then(|(tasks, per_unit)| tasks.checked_mul(per_unit)).filter(|_| !in_step);
        metadata.submission.work_dir = self.get("SLURM_SUBMIT_DIR");
        let host = self.get("SLURMD_NODENAME");
        let marker_variables = vec![("SLURM_JOB_ID", Some(id.clone())), ("SLURMD_NODENAME", host.clone())];
        Some(Allocation { metadata, id, node_allocations, host, in_step, marker_variables, ..Allocation::default() })
    }

    fn read_pbs_allocation(&self) -> Option<Allocation> {
        let id = self.get("PBS_JOBID")?;
        let is_torque = self.get_text(&["PBS_VERSION"]).starts_with("TORQUE") || self.get("PBS_NUM_PPN").is_some();
        let node_file =
            self.get("PBS_NODEFILE").and_then(|path| std::fs::read_to_string(path).ok()).unwrap_or_default();
        let mut node_allocations: Vec<NodeAllocation> = Vec::new();
        for (slot, host) in node_file.split_whitespace().enumerate() {
            match node_allocations.iter_mut().rev().find(|node_allocation| node_allocation.host == host) {
                // Torque writes a line for each CPU; PBS one for each rank.
                Some(node_allocation) => node_allocation.cpus = node_allocation.cpus.map(|cpus| cpus + 1),
                None => node_allocations.push(NodeAllocation {
                    host: host.into(),
                    slot,
                    cpus: is_torque.then_some(1),
                    memory: None,
                }),
            }
        }
        let mut metadata = JobMetadata {
            id: id.as_str().into(),
            dialect: if is_torque { Dialect::Torque } else { Dialect::Pbs },
            name: self.get_text(&["PBS_JOBNAME"]),
            user: self.get_text(&["USER", "PBS_O_LOGNAME"]),
            queue: self.get_text(&["PBS_QUEUE"]),
            node_list: node_allocations
                .iter()
                .map(|node_allocation| node_allocation.host.as_str())
                .collect::<Vec<_>>()
                .join(",")
                .into(),
            host_count: node_allocations.len() as u32,
            ..JobMetadata::default()
        };
        metadata.requested.cpus = self.get_number("PBS_NP").or(self.get_number("PBS_NCPUS"));
        metadata.requested.seconds = self.get_number("PBS_WALLTIME").map(Seconds);
        metadata.submission.work_dir = self.get("PBS_O_WORKDIR");
        let in_step = self.get_number::<u32>("PBS_NODENUM").is_some_and(|node| node > 0);
        let host = node_allocations
            .first()
            .filter(|_| !in_step)
            .map_or_else(crate::procfs::get_host_name, |first| first.host.clone());
        let marker_variables = vec![("PBS_JOBID", Some(id.clone()))];
        Some(Allocation {
            metadata,
            id,
            node_allocations,
            host: Some(host),
            in_step,
            marker_variables,
            ..Allocation::default()
        })
    }

    pub fn read_gpu_selection(&self) -> GpuSelection {
        let count = self.get_number("SLURM_GPUS_ON_NODE");
        // Slurm sets one of these variables for every job with a GPU, so other jobs can skip driver initialization.
        let has_none = self.get("SLURM_JOB_ID").is_some() && count.is_none() && self.get("SLURM_JOB_GPUS").is_none();
        let device_list = |names: &[&str]| match names.iter().find_map(|name| self.0(name)) {
            Some(device_list) => {
                let names =
                    device_list.split(',').map(str::trim).take_while(|name| !matches!(*name, "" | "-1" | "NoDevFiles"));
                Some(names.map(String::from).collect())
            }
            None => has_none.then(Vec::new),
        };
        GpuSelection {
            nvidia: device_list(&["CUDA_VISIBLE_DEVICES"]),
            amd: device_list(&["ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"]),
            count,
            is_shared: ["SLURM_SHARDS_ON_NODE", "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"]
                .iter()
                .any(|name| self.get(name).is_some())
                && count.is_none_or(|count| count == 0 || self.get("SLURM_SHARDS_ON_NODE").is_some()),
        }
    }
}

/// Slurm's limit on the components of a heterogeneous job.
const MAX_COMPONENT_COUNT: usize = 128;
const SHARED_VARIABLES: [&str; 10] = [
    "SLURM_JOB_ID",
    "SLURM_CLUSTER_NAME",
    "SLURM_JOB_USER",
    "USER",
    "SLURM_SUBMIT_DIR",
    "SLURM_RESTART_COUNT",
    "SLURM_JOB_START_TIME",
    "SLURM_JOB_END_TIME",
    "SLURM_STEP_ID",
    "SLURMD_NODENAME",
];

/// Slurm's batch, extern and interactive steps have IDs of at least this value.
const FIRST_SPECIAL_STEP: u32 = 0xffff_fff0;

/// Expands Slurm's run-length syntax in `text`, such as `4(x2),2`.
fn parse_cpus_per_node(text: &str) -> Vec<u32> {
    let group = |group: &str| {
        let (cpus, nodes) = group.strip_suffix(')').and_then(|group| group.split_once("(x")).unwrap_or((group, "1"));
        Some(std::iter::repeat_n(cpus.parse::<u32>().ok()?, nodes.parse::<u16>().ok()?.into()))
    };
    text.split(',').map_while(group).flatten().collect()
}

#[cfg(test)]
mod tests {
    use jobsize_core::Resources;

    use super::*;

    fn parse_allocation(variables: &str) -> Option<Allocation> {
        let find =
            |name: &str| variables.split_whitespace().find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
        Environment(&|name| find(name).map(String::from)).read_allocation()
    }

    const ARRAY_TASK: &str = "SLURM_JOB_ID=19 SLURM_ARRAY_JOB_ID=14 SLURM_ARRAY_TASK_ID=5 SLURM_JOB_NUM_NODES=3 \
        SLURM_JOB_NODELIST=n[1-3] SLURM_JOB_CPUS_PER_NODE=4(x2),2 SLURM_MEM_PER_CPU=512 SLURM_GPUS_ON_NODE=2 \
        SLURM_JOB_START_TIME=1000 SLURM_JOB_END_TIME=1600 SLURM_NTASKS=9";

    #[test]
    fn slurm_array_task_request_is_parsed() {
        let Allocation { metadata, node_allocations, .. } = parse_allocation(ARRAY_TASK).unwrap();
        assert_eq!((metadata.id.as_str(), metadata.raw_id.as_str(), metadata.specified_cpus), ("14_5", "19", Some(9)));
        let (mem_bytes, seconds) = (Some(Bytes::GIB * 5), Some(Seconds(600)));
        assert_eq!(metadata.requested, Resources { nodes: Some(3), cpus: Some(10), gpus: Some(6), mem_bytes, seconds });
        assert_eq!(
            node_allocations[2],
            NodeAllocation { host: "n3".into(), slot: 0, cpus: Some(2), memory: Some(Bytes::GIB) }
        );
    }

    #[test]
    fn heterogeneous_components_have_separate_requests() {
        let groups = [("7", "a", "1024"), ("8", "b[1-2]", "300"), ("9", "b2", "50")].into_iter().enumerate();
        let groups = groups.map(|(index, (id, hosts, memory))| {
            format!(
                "SLURM_JOB_ID_HET_GROUP_{index}={id} SLURM_JOB_NODELIST_HET_GROUP_{index}={hosts} \
                 SLURM_MEM_PER_NODE_HET_GROUP_{index}={memory} "
            )
        });
        let variables = groups.collect::<String>() + "SLURM_JOB_ID=7 SLURM_HET_SIZE=3 SLURM_MEM_PER_NODE=1024";
        let summarize = |job: &Allocation| {
            (
                format!("{} {}", job.metadata.id, job.metadata.raw_id),
                job.metadata.requested.mem_bytes,
                job.metadata.requested.gpus,
            )
        };

        let script = parse_allocation(&format!("{variables} SLURMD_NODENAME=a")).unwrap();
        assert_eq!(summarize(&script), ("7+0 7".into(), Some(Bytes::GIB), Some(0)));
        assert_eq!(
            script.other_components.iter().map(summarize).collect::<Vec<_>>(),
            [("7+1 8".into(), Some(Bytes::MIB * 600), None)]
        );
        for (host, is_shared) in [("b1", false), ("b2", true)] {
            let task = parse_allocation(&format!("{variables} SLURM_STEP_ID=0 SLURMD_NODENAME={host}")).unwrap();
            assert_eq!(
                (task.metadata.id.as_str(), task.shares_this_node, task.other_components.len()),
                ("7+1", is_shared, 0)
            );
        }
    }

    #[test]
    fn torque_cpu_count_comes_from_node_file() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "a\na\nb\n").unwrap();
        let job = parse_allocation(&format!("PBS_JOBID=1.head PBS_NUM_PPN=2 PBS_NODEFILE={}", file.path().display()))
            .unwrap();
        assert_eq!(
            (job.metadata.dialect, job.metadata.host_count, job.host.as_deref()),
            (Dialect::Torque, 2, Some("a"))
        );
        assert_eq!(
            job.node_allocations.iter().map(|node| (node.slot, node.cpus)).collect::<Vec<_>>(),
            [(0, Some(2)), (2, Some(1))]
        );
    }

    #[test]
    fn malformed_variables_still_yield_allocation() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..500 {
            let mut variables = ARRAY_TASK.to_owned();
            variables.insert_str(
                random.usize(15..variables.len()),
                ["4294967295", "(x", "-", "[", ",", "é"][random.usize(..6)],
            );
            assert!(parse_allocation(&variables).is_some());
        }
    }
}
