//! The nodes, tasks and processes that a GPU launch gets from the request and from its own options.

use jobsize_core::{Dialect, RequestPart};
use jobsize_script::Script;
use jobsize_script::body::gpu_launch::{CommandOptions, GpuLaunch, GpuLauncher, LaunchOption};

/// The part of a job that one command runs on. `None` means unknown.
#[derive(Clone, Copy)]
pub struct StepLayout {
    pub nodes: Option<u32>,
    pub tasks_per_node: Option<u32>,
    pub gpus_per_node: Option<u32>,
}

pub struct Launch<'a> {
    pub script: &'a Script,
    pub command: GpuLaunch,
    pub step: StepLayout,
}

/// Returns the launches of a `script` that has one kind of node, each with its layout.
pub fn list_launches(script: &Script) -> impl Iterator<Item = Launch<'_>> {
    script.get_body().find_gpu_launches().into_iter().filter_map(move |command| {
        Some(Launch { script, step: compute_step_layout(script, command.srun_options.as_ref())?, command })
    })
}

pub fn get_single_part(script: &Script) -> Option<&RequestPart> {
    script.request.parts.first().filter(|_| script.request.parts.len() == 1)
}

/// Returns the job's node count, which is 1 for one task.
pub fn count_job_nodes(script: &Script) -> Option<u32> {
    let part = get_single_part(script)?;
    part.nodes.or((part.tasks == 1).then_some(1)).filter(|&count| count > 0)
}

/// Returns the layout of a command that runs under an srun with `srun_options`, or in the batch shell.
pub fn compute_step_layout(script: &Script, srun_options: Option<&CommandOptions>) -> Option<StepLayout> {
    let (part, job_nodes) = (get_single_part(script)?, count_job_nodes(script));
    let divide_evenly =
        |total: u32, nodes: Option<u32>| Some(total / nodes.filter(|&nodes| total.is_multiple_of(nodes))?);
    let gpus_per_node = divide_evenly(part.gpus, job_nodes).filter(|&count| count > 0);
    let Some(options) = srun_options else {
        return Some(StepLayout { nodes: Some(1), tasks_per_node: Some(1), gpus_per_node });
    };
    if options.may_be_incomplete() || script.dialect != Dialect::Slurm {
        return Some(StepLayout { nodes: None, tasks_per_node: None, gpus_per_node });
    }
    let find_count = |names: &[&str]| options.find_option(names).map(|option| resolve_count(script, &option, None));
    let (tasks, tasks_per_node) =
        (find_count(&["-n", "--ntasks"]), find_count(&["--ntasks-per-node", "--tasks-per-node"]));
    let has_node_list = options.find_option(&["-w", "--nodelist"]).is_some();
    let nodes = find_count(&["-N", "--nodes"]).unwrap_or(job_nodes.filter(|_| !has_node_list));
    let nodes = tasks.map_or(nodes, |tasks| Some(nodes?.min(tasks?)));
    let tasks_per_node = match (tasks, tasks_per_node) {
        (Some(tasks), _) => tasks.and_then(|tasks| divide_evenly(tasks, nodes)),
        (None, Some(count)) => count,
        (None, None) => divide_evenly(part.tasks, job_nodes).filter(|_| nodes == job_nodes),
    };
    Some(StepLayout { nodes, tasks_per_node, gpus_per_node })
}

/// Returns the number in `option`, which may be one of Slurm's variables.
fn resolve_count(script: &Script, option: &LaunchOption, gpus_per_node: Option<u32>) -> Option<u32> {
    match option.value.trim_matches(['\\', '$', '{', '}']) {
        _ if !option.is_certain => None,
        "SLURM_NNODES" | "SLURM_JOB_NUM_NODES" => count_job_nodes(script),
        "SLURM_GPUS_ON_NODE" | "SLURM_GPUS_PER_NODE" | "gpu" | "auto" => gpus_per_node,
        "SLURM_NTASKS" => Some(get_single_part(script)?.tasks),
        _ => option.value.parse().ok().filter(|&count| count > 0),
    }
}

impl Launch<'_> {
    pub fn get_name(&self) -> &'static str {
        self.command.launcher.as_str()
    }

    /// Returns the option named by one of `names`, with its number.
    pub fn find_count(&self, names: &[&str]) -> Option<(u32, LaunchOption)> {
        let option = self.command.options.find_option(names)?;
        Some((resolve_count(self.script, &option, self.step.gpus_per_node)?, option))
    }

    /// Returns the node count that the launcher is told to expect.
    pub fn find_node_count(&self) -> Option<(u32, LaunchOption)> {
        self.find_count(match self.command.launcher {
            GpuLauncher::Torchrun => &["--nnodes"],
            GpuLauncher::Accelerate => &["--num_machines"],
            GpuLauncher::Deepspeed => &["--num_nodes"],
            GpuLauncher::Lightning => &["--trainer.num_nodes", "trainer.num_nodes=", "+trainer.num_nodes="],
        })
    }

    /// Returns the processes that one instance of the launcher starts, or for Lightning expects, on its node.
    pub fn find_process_count(&self) -> Option<(u32, LaunchOption)> {
        match self.command.launcher {
            GpuLauncher::Torchrun => self.find_count(&["--nproc_per_node"]),
            GpuLauncher::Deepspeed => self.find_count(&["--num_gpus"]),
            GpuLauncher::Lightning => self.find_count(&["--trainer.devices", "trainer.devices=", "+trainer.devices="]),
            GpuLauncher::Accelerate => {
                let (total, option) = self.find_count(&["--num_processes"])?;
                let nodes =
                    self.find_node_count().map(|(count, _)| count).or(self.step.nodes.filter(|&count| count == 1));
                Some((
                    total
                        / nodes
                            .filter(|_| count_job_nodes(self.script) == Some(1) || self.find_node_count().is_some())?,
                    option,
                ))
            }
        }
    }

    /// Returns whether srun runs the launcher on several nodes, which must then find each other.
    pub fn spans_nodes(&self) -> bool {
        self.step.nodes > Some(1) && self.find_node_count().is_some_and(|(count, _)| count > 1)
    }

    /// Returns whether all of the launcher's settings are on its command line.
    pub fn has_all_settings(&self) -> bool {
        self.command.launcher == GpuLauncher::Torchrun
            && !self.command.options.may_be_incomplete()
            && !self.script.get_body().contains_text("PET_")
    }
}
