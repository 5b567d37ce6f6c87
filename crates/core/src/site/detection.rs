//! Matches a live cluster to a built-in profile, and merges their settings.

use super::{BUILT_IN_PROFILES, Billing, Gpu, GpuModel, NodeType, Site};

impl Site {
    /// Returns the built-in profile that matches this live cluster.
    pub fn find_built_in_profile(&self) -> Option<Self> {
        let short_name = self.clusters.first()?.split('.').next()?.to_ascii_lowercase();
        // Searching the text first avoids parsing every profile for an unknown cluster.
        let candidates =
            BUILT_IN_PROFILES.iter().filter(|(_, text)| text.contains("\nclusters") && text.contains(&short_name));
        candidates
            .filter_map(|(name, _)| Self::load_built_in(name))
            .find(|profile| profile.matches_name_and_dialect(self) && profile.has_similar_inventory(self))
    }

    /// Returns the built-in profile that a record of `cluster` selects.
    pub fn find_profile_for_records(cluster: &str) -> Option<Self> {
        let candidates = BUILT_IN_PROFILES.iter().filter(|(_, text)| !cluster.is_empty() && text.contains(cluster));
        candidates
            .filter_map(|(name, _)| Self::load_built_in(name))
            .find(|site| site.select_by_records && site.is_cluster(cluster))
    }

    /// Returns whether `live` has the cluster name and scheduler dialect of this profile.
    pub fn matches_name_and_dialect(&self, live: &Self) -> bool {
        self.dialect.is_none_or(|dialect| Some(dialect) == live.dialect)
            && live.clusters.iter().any(|name| self.is_cluster(name))
    }

    /// Returns whether `live` has at least half of the listed node types, or of the queues. The name is insufficient,
    /// because unrelated clusters share names.
    pub fn has_similar_inventory(&self, live: &Self) -> bool {
        let matching_node_count =
            self.nodes.iter().filter(|expected| live.nodes.iter().any(|node| expected.is_similar_to(node))).count();
        let matching_queue_count =
            self.queues.iter().filter(|expected| live.find_queue(&expected.name).is_some()).count();
        (matching_node_count > 0 && matching_node_count * 2 >= self.nodes.len())
            || (matching_queue_count > 1 && matching_queue_count * 2 >= self.queues.len())
    }

    /// Copies to the live node types and queues the settings that only the `built_in` profile has.
    pub fn merge_built_in_settings(&mut self, built_in: &Self) {
        // Without weights, Slurm bills only CPUs; a site with published rates then bills outside Slurm.
        let has_weights = self
            .billing
            .iter()
            .chain(self.queues.iter().flat_map(|queue| &queue.billing))
            .any(|billing| *billing != Billing::new_cpu_only());
        if !has_weights && built_in.billing.is_some() {
            self.billing = None;
        }
        let has_caps = self.memory.max_per_cpu.is_some() || self.queues.iter().any(|q| q.memory.max_per_cpu.is_some());
        for node in &mut self.nodes {
            let Some(profile) = built_in.nodes.iter().find(|profile| profile.is_similar_to(node)) else { continue };
            for gpu in &mut node.gpus {
                if let Some(profile_gpu) = profile.gpus.iter().find(|profile_gpu| profile_gpu.is_similar_to(gpu)) {
                    gpu.memory = gpu.memory.or(profile_gpu.memory);
                    let names = profile_gpu.model.iter().chain(&profile_gpu.aliases).filter(|name| !gpu.has_name(name));
                    gpu.aliases.extend(names.cloned().collect::<Vec<_>>());
                }
            }
            (node.speed, node.gpu_jobs_only, node.is_fallback) =
                (profile.speed, profile.gpu_jobs_only, profile.is_fallback);
            node.memory_per_cpu = profile.memory_per_cpu.filter(|_| !has_caps);
            node.billing = profile.billing.clone().filter(|_| !has_weights);
        }
        if !self.queues.iter().any(|queue| queue.default) {
            for queue in &mut self.queues {
                queue.default = built_in.find_queue(&queue.name).is_some_and(|profile| profile.default);
            }
        }
    }
}

impl NodeType {
    /// Compares with `live` approximately, because published sizes are rounded and differ slightly from the allocatable
    /// ones.
    fn is_similar_to(&self, live: &Self) -> bool {
        let is_close = |a: Option<u64>, b: Option<u64>| a.zip(b).is_none_or(|(a, b)| a.abs_diff(b) <= a / 10);
        self.gpus.is_empty() == live.gpus.is_empty()
            && self.gpus.iter().all(|expected| live.gpus.iter().any(|gpu| expected.is_similar_to(gpu)))
            && is_close(self.cores.map(u64::from), live.cores.map(u64::from))
            && is_close(self.memory.map(|size| size.0), live.memory.map(|size| size.0))
    }
}

impl Gpu {
    fn is_similar_to(&self, live: &Self) -> bool {
        let is_same_model = |expected: &str, other: &str| {
            let (models, other_models) = (GpuModel::find_matching(expected), GpuModel::find_matching(other));
            let has_same_vram = GpuModel::get_vram_by_name(other).zip(self.memory).is_none_or(|(a, b)| a == b);
            models.iter().any(|model| other_models.contains(model)) && has_same_vram && !GpuModel::is_slice(other)
        };
        let model_names = self.model.as_ref().zip(live.model.as_ref());
        self.count.is_none_or(|count| Some(count) == live.count)
            && model_names.is_none_or(|(expected, other)| self.has_name(other) || is_same_model(expected, other))
    }
}
