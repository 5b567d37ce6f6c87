//! Rules for torchrun, accelerate, deepspeed and Lightning. Each stays silent unless the values are known.

mod container_gpu;
mod gpu_variable;
mod launcher_without_srun;
mod layout;
mod loader_workers;
mod loopback_rendezvous;
mod mig_ranks;
mod missing_gpu;
mod node_rank;
mod ranks_per_gpu;

use crate::Rule;

pub const RULES: &[Rule] = &[
    ranks_per_gpu::RULE,
    node_rank::RULE,
    launcher_without_srun::RULE,
    loopback_rendezvous::RULE,
    gpu_variable::RULE,
    mig_ranks::RULE,
    loader_workers::RULE,
    missing_gpu::RULE,
    container_gpu::RULE,
];
