//! The GPU share: a node's CPUs and memory per GPU.

use super::{NodeType, Site};
use crate::{Bytes, Request};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GpuShare<'a> {
    /// Per GPU; `cpus` and `memory` are each the minimum over the eligible node types.
    pub cpus: u32,
    pub memory: Option<Bytes>,
    /// The node type with the fewest CPUs per GPU.
    pub node: &'a NodeType,
    /// The number of unallocated GPUs left without CPUs or memory; the maximum over the node types.
    pub stranded_gpus: u32,
}

impl NodeType {
    /// Returns the scheduler CPUs and the memory per GPU.
    pub fn compute_gpu_share(&self) -> Option<(u32, Option<Bytes>)> {
        let gpus = self.count_gpus().filter(|gpus| *gpus > 0)?;
        Some(((self.count_cpus()? / gpus).max(1), self.memory.map(|memory| Bytes(memory.0 / u64::from(gpus)))))
    }
}

impl Site {
    /// Returns the GPU share for `request`, or `None` if it has no GPUs or the size of an eligible node type is
    /// unknown.
    pub fn compute_gpu_share(&self, request: &Request) -> Option<GpuShare<'_>> {
        let request = &self.normalize_request(request);
        let placement = self.compute_placement(request);
        let mut shares = Vec::new();
        for (part, part_placement) in request.parts.iter().zip(&placement.parts).filter(|(part, _)| part.gpus > 0) {
            let assignments = part_placement
                .assignments
                .iter()
                .map(|assignment| (assignment.node, assignment.host_count, &assignment.grant));
            // A request that exceeds every node type still has a GPU share to be reduced to.
            let undersized_types = part_placement
                .errors
                .iter()
                .filter(|(_, error)| part_placement.assignments.is_empty() && error.is_capacity_error());
            for (node, host_count, grant) in assignments
                .chain(undersized_types.map(|(node, _)| (*node, part_placement.grant.nodes, &part_placement.grant)))
            {
                let gpus_per_node = node.count_gpus()?;
                let (_, memory) = node.compute_gpu_share()?;
                let cpu_fraction = f64::from(grant.cpus) / f64::from(node.count_cpus()?.max(1));
                let memory_fraction =
                    grant.memory.zip(node.memory).and_then(|(allocated, total)| allocated.share_of(total));
                let allocated_nodes = cpu_fraction.max(memory_fraction.unwrap_or(0.0)).min(host_count.into());
                let blocked_gpus = (allocated_nodes * f64::from(gpus_per_node)).round() as u32;
                let cpus = (self.get_usable_cpus(node, request)? / gpus_per_node).max(1);
                shares.push(GpuShare { cpus, memory, node, stranded_gpus: blocked_gpus.saturating_sub(part.gpus) });
            }
        }
        let min_share = *shares.iter().min_by_key(|share| (share.cpus, share.memory))?;
        Some(GpuShare {
            memory: shares.iter().map(|share| share.memory).min()?,
            stranded_gpus: shares.iter().map(|share| share.stranded_gpus).max()?,
            ..min_share
        })
    }

    /// Returns the minimum VRAM of any GPU that `request` can be allocated.
    pub fn get_min_vram(&self, request: &Request) -> Option<Bytes> {
        let request = &self.normalize_request(request);
        let placement = self.compute_placement(request);
        let mut sizes = Vec::new();
        for (part, part_placement) in request.parts.iter().zip(&placement.parts).filter(|(part, _)| part.gpus > 0) {
            let model = part.gpu_type.as_deref();
            sizes.extend(
                part_placement
                    .assignments
                    .iter()
                    .flat_map(|assignment| assignment.node.find_matching_gpus(model))
                    .map(|gpu| gpu.get_vram()),
            );
            if part_placement.assignments.is_empty() || (model.is_none() && self.unlisted_nodes) {
                sizes.push(model.and_then(super::GpuModel::get_vram_by_name));
            }
        }
        sizes.into_iter().min()?
    }
}
