use jobsize_core::Dialect;
use jobsize_script::body::gpu_launch::GpuLauncher;

use super::layout::{Launch, count_job_nodes, get_single_part, list_launches};
use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "launcher-without-srun",
    summary: "A GPU launcher that runs on the first node only",
    explanation: "torchrun and accelerate must be started on every node, and Lightning once for each task. Otherwise the \
        first process waits for the others until it times out. A script that has any srun, mpirun or ssh \
        is passed over, as is deepspeed with a host file.",
    example: Some((
        "#SBATCH --nodes=2 --gres=gpu:4\ntorchrun --nnodes=2 --rdzv_backend=c10d --rdzv_endpoint=$HOSTNAME fit.py",
        "#SBATCH --nodes=2 --gres=gpu:4\nsrun torchrun --nnodes=2 --rdzv_backend=c10d --rdzv_endpoint=$HOSTNAME fit.py",
    )),
    check_script,
};

const REMOTE_MARKERS: [&str; 9] =
    ["mpirun", "mpiexec", "ssh ", "pdsh", "pbsdsh", "pbs_tmrsh", "hostfile", "deepspeed", "ray "];

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let body = context.script.get_body();
    // An srun that only asks a node for its address starts no work.
    let is_work_step = |line: &str| line.contains("srun") && !line.contains("hostname");
    if REMOTE_MARKERS.iter().any(|marker| body.contains_text(marker))
        || body.get_workload_text().lines().any(is_work_step)
    {
        return Vec::new();
    }
    let launches = list_launches(context.script).filter(|launch| launch.command.srun_options.is_none());
    launches.filter_map(|launch| check_launch(&launch)).take(1).collect()
}

fn check_launch(launch: &Launch) -> Option<Diagnostic> {
    let (script, name) = (launch.script, launch.get_name());
    let message = match (count_job_nodes(script)?, get_single_part(script)?.tasks) {
        (nodes @ 2.., _) => format!("the job asks for {nodes} nodes, but {name} runs on the first one only"),
        (_, tasks @ 2..) if launch.command.launcher == GpuLauncher::Lightning && script.dialect == Dialect::Slurm => {
            format!("Lightning waits for the job's {tasks} tasks, but without srun only one process starts")
        }
        _ => return None,
    };
    let help = match script.dialect {
        Dialect::Slurm => "Start it with `srun`.",
        Dialect::Pbs | Dialect::Torque => "Start it once on each node, with `mpirun` or `pbsdsh`.",
    };
    Some(RULE.build_warning(launch.command.span.clone(), message).with_help(help))
}
