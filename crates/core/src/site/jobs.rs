//! Site queries that use only a job's record.

use super::{NodeType, Site};
use crate::request::RequestPart;
use crate::{Bytes, Job, hostlist};

impl Site {
    /// Returns the node types compatible with the queue and GPUs of `job`. It is fast enough to call for every job of a
    /// large file.
    pub fn find_eligible_node_types(&self, job: &Job) -> Vec<&NodeType> {
        let gpu_type = Some(job.gpu_type.clone()).filter(|model| !model.is_empty());
        let part = RequestPart { gpus: job.requested.gpus.unwrap_or(0), gpu_type, ..RequestPart::default() };
        let queue = self.find_queue(&job.queue);
        self.nodes.iter().filter(|node| self.find_exclusion_reason(node, &part, queue).is_none()).collect()
    }

    /// Returns the type of the first node of `job`, if the profile lists hosts. It expands host lists, so call it for
    /// only a few jobs.
    pub fn find_first_node_type(&self, job: &Job) -> Option<&NodeType> {
        let first_host = hostlist::expand_hosts(&job.node_list).ok()?.into_iter().next()?;
        self.nodes.iter().find(|node| node.expand_host_names().contains(&first_host))
    }

    /// Returns the CPUs and memory of one GPU share: the minimum over the node types that `job` may have run on.
    pub fn get_job_gpu_share(&self, job: &Job) -> Option<(u32, Option<Bytes>)> {
        job.requested.gpus.filter(|gpus| *gpus > 0)?;
        let shares: Vec<_> =
            self.find_eligible_node_types(job).iter().map(|node| node.compute_gpu_share()).collect::<Option<_>>()?;
        Some((shares.iter().map(|share| share.0).min()?, shares.iter().map(|share| share.1).min()?))
    }

    /// Returns the lowest per-CPU memory cap that may have applied to `job`.
    pub fn get_job_memory_cap(&self, job: &Job) -> Option<Bytes> {
        let get_cap = |node| self.resolve_memory_rules(self.find_queue(&job.queue), node).max_per_cpu;
        self.find_eligible_node_types(job)
            .into_iter()
            .filter_map(|node| get_cap(Some(node)))
            .min()
            .or_else(|| get_cap(None))
    }
}

impl NodeType {
    pub fn expand_host_names(&self) -> Vec<String> {
        self.hosts.as_ref().and_then(|hosts| hostlist::expand_hosts(hosts).ok()).unwrap_or_default()
    }
}
