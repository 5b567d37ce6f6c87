//! Tests the rules for GPU launchers on mistakes and on their correct counterparts.

use jobsize_core::Site;
use jobsize_lint::{Context, lint_script};
use jobsize_script::Script;

const NODES: &str = "--nodes=2 --ntasks-per-node=1 --gpus-per-node=4 --cpus-per-task=32";
const TASKS: &str = "--nodes=2 --ntasks-per-node=4 --gpus-per-node=4 --cpus-per-task=8";
const STATIC: &str = "torchrun --nnodes 2 --nproc-per-node 4 --master-addr $HEAD";
const ELASTIC: &str = "torchrun --nnodes $SLURM_NNODES --nproc_per_node gpu --rdzv-backend c10d --rdzv-endpoint";
const ACCELERATE: &str = "accelerate launch --multi_gpu --num_machines 2 --rdzv_backend c10d --main_process_ip $HEAD";

fn list_rules(options: &str, body: &str) -> Vec<&'static str> {
    let script = Script::parse(format!("#!/bin/bash\n#SBATCH {options}\n{body}\n"), None);
    lint_script(&Context::new(&script, &Site::default(), &())).iter().map(|found| found.finding.rule).collect()
}

#[test]
fn launcher_mistakes_are_reported() {
    for (options, body, expected) in [
        (TASKS, format!("srun singularity exec --nv a.sif {ELASTIC} $HEAD fit.py"), "ranks-per-gpu"),
        (TASKS, "srun deepspeed fit.py".into(), "ranks-per-gpu"),
        (NODES, format!("srun {ACCELERATE} --num_processes 4 fit.py"), "ranks-per-gpu"),
        (NODES, "srun python fit.py --trainer.devices=4 --trainer.num_nodes=2".into(), "ranks-per-gpu"),
        (TASKS, "srun python fit.py trainer.devices=4 trainer.num_nodes=1".into(), "ranks-per-gpu"),
        (NODES, format!("RANK=${{SLURM_PROCID}}\nsrun {STATIC} --node-rank $RANK fit.py"), "node-rank"),
        (NODES, format!("srun bash -c \"{STATIC} --node_rank=$SLURM_NODEID fit.py\""), "node-rank"),
        (NODES, format!("srun {STATIC} fit.py"), "node-rank"),
        (NODES, format!("HEAD=$(srun -N1 -n1 hostname)\n{ELASTIC} $HEAD fit.py"), "launcher-without-srun"),
        (TASKS, "python fit.py --trainer.devices 4".into(), "launcher-without-srun"),
        (NODES, format!("HEAD=127.0.0.1\nsrun {ELASTIC} $HEAD:29500 fit.py"), "loopback-rendezvous"),
        (NODES, format!("N=$SLURM_GPUS\nsrun {ELASTIC} $HEAD fit.py $N"), "gpu-variable"),
        (TASKS, "srun python fit.py --workers 24".into(), "loader-workers"),
    ] {
        assert_eq!(list_rules(options, &body), [expected], "{body}");
    }
}

#[test]
fn correct_launches_have_no_finding() {
    for (options, body) in [
        (NODES, format!("srun {ELASTIC} $HEAD --node_rank 0 fit.py")),
        (NODES, format!("srun bash -c '{STATIC} --node_rank $SLURM_NODEID fit.py'")),
        (NODES, format!("CMD=\"{STATIC} --node_rank \\$SLURM_PROCID\"\nsrun bash -c \"$CMD fit.py\"")),
        (NODES, format!("for i in 0 1; do srun -N1 -n1 -r $i {STATIC} --node_rank $i fit.py & done; wait")),
        (NODES, format!("HEAD=`echo a | cut -d, -f1`\nsrun bash -c \"{STATIC} --node_rank \\$SLURM_PROCID fit.py\"")),
        (NODES, format!("srun {STATIC} $MORE_OPTIONS fit.py")),
        (NODES, format!("HEAD=$(hostname)\n[ $A = 1 ] && HEAD=localhost\nsrun {ELASTIC} $HEAD fit.py")),
        (NODES, format!("srun {ELASTIC} ${{HEAD:-localhost}} fit.py")),
        (NODES, format!("srun {ACCELERATE} --num_processes $((SLURM_NNODES * 4)) fit.py")),
        (NODES, "deepspeed --hostfile hosts --num_gpus 4 fit.py".into()),
        (NODES, format!("echo $SLURM_GPUS\nsrun {ELASTIC} $HEAD fit.py")),
        (TASKS, "srun python fit.py --trainer.devices=4 --trainer.num_nodes=2 --workers 8".into()),
        (TASKS, format!("srun --ntasks-per-node=1 -c 32 {ELASTIC} $HEAD fit.py")),
    ] {
        assert_eq!(list_rules(options, &body), [""; 0], "{body}");
    }
}
