//! The other queues, node types and GPU models on which a request can run, and what each would take and cost.

use serde::Serialize;

use super::{Gpu, GpuModel, NodeType, Placement, Site};
use crate::{Bytes, Dialect, Job, Request, RequestPart, Resources, Seconds, Text};

const VRAM_HEADROOM_FACTOR: f64 = 1.25;
/// The time limit is multiplied by this on a GPU model whose speed is unknown.
const UNTIMED_GPU_TIME_FACTOR: f64 = 2.0;
/// Costs and VRAM sizes within this ratio count as equal.
const EQUALITY_RATIO: f64 = 1.02;

/// A queue's present state for the current user.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct QueueStatus {
    pub name: Text,
    pub is_started: bool,
    /// Whether it starts jobs, and is known to admit the user's.
    pub is_usable: bool,
    /// 0 if its jobs are not preempted. A higher rank is more exposed to preemption.
    pub preemption_rank: usize,
    /// The instruction sets of its nodes, where they are known.
    pub architectures: Vec<Text>,
}

/// A finished run of the work, with its elapsed time scaled to the next run's.
#[derive(Clone, Debug)]
pub struct TimedRun<'a> {
    node_type: Option<&'a NodeType>,
    elapsed: Seconds,
    peak_vram: Option<Bytes>,
}

impl<'a> TimedRun<'a> {
    pub fn from_job(job: &Job, time_factor: f64, site: &'a Site) -> Option<Self> {
        Some(Self {
            node_type: site.find_first_node_type(job),
            elapsed: job.used.elapsed?.times(time_factor),
            peak_vram: job.used.gpus.iter().filter_map(|gpu| gpu.mem_bytes).max(),
        })
    }
}

/// A reason why an alternative is the user's to choose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Drawback {
    Preemptible,
    Dearer,
    /// Less VRAM than the request's own GPUs, and no run on it.
    SmallerGpu,
    /// It replaces the request's constraint, or has another instruction set.
    OtherNodeType,
}

#[derive(Clone, Debug)]
pub struct Alternative<'a> {
    pub request: Request,
    /// The queue in which it would run.
    pub queue: Option<Text>,
    pub node_types: Vec<&'a NodeType>,
    /// The expected run time or, with no run to go by, the time limit.
    pub duration: Option<Seconds>,
    /// The cost of one run, and its unit.
    pub cost: Option<(f64, &'a str)>,
    pub drawbacks: Vec<Drawback>,
    /// Whether the site's limits and nodes let it start.
    pub is_possible: bool,
    granted: Resources,
    cost_per_hour: Option<f64>,
}

impl Alternative<'_> {
    fn list_drawbacks(
        &self,
        status: &QueueStatus,
        current: &Self,
        current_status: Option<&QueueStatus>,
        estimator: &DurationEstimator,
    ) -> Vec<Drawback> {
        let is_smaller = match (self.find_min_vram(), current.find_min_vram()) {
            (Some(vram), Some(current_vram)) => vram.times(EQUALITY_RATIO) < current_vram,
            _ => true,
        };
        let (features, current_features) = (&self.request.parts[0].features, &current.request.parts[0].features);
        let replaces_constraint =
            features != current_features && !current_features.iter().all(|one| is_gpu_feature(one));
        let has_other_architecture = current_status.is_some_and(|own| {
            !own.architectures.is_empty() && status.architectures.iter().any(|name| !own.architectures.contains(name))
        });
        let drawbacks = [
            (Drawback::Preemptible, status.preemption_rank > current_status.map_or(0, |own| own.preemption_rank)),
            (Drawback::Dearer, self.is_dearer_than(current)),
            (Drawback::SmallerGpu, is_smaller && self.has_untimed_gpu(current, estimator)),
            (Drawback::OtherNodeType, replaces_constraint || has_other_architecture),
        ];
        drawbacks.into_iter().filter_map(|(drawback, applies)| applies.then_some(drawback)).collect()
    }

    /// Returns the GPUs that it may be given, each with its node type.
    fn iter_gpus(&self) -> impl Iterator<Item = (&NodeType, &Gpu)> {
        self.request.parts.iter().filter(|part| part.gpus > 0).flat_map(|part| {
            let model = part.gpu_type.as_deref();
            self.node_types.iter().flat_map(move |&node| node.find_matching_gpus(model).map(move |gpu| (node, gpu)))
        })
    }

    fn find_min_vram(&self) -> Option<Bytes> {
        self.iter_gpus().map(|(_, gpu)| gpu.get_vram()).min()?
    }

    /// Returns whether it may be given a GPU model that `current` may not, and that no run has used.
    fn has_untimed_gpu(&self, current: &Self, estimator: &DurationEstimator) -> bool {
        let is_new = |gpu: &Gpu| current.iter_gpus().all(|(_, own)| own.model != gpu.model);
        self.iter_gpus().any(|(node, gpu)| is_new(gpu) && !estimator.has_run_on(node))
    }

    /// Returns whether it may be given a GPU from a vendor whose GPUs `current` may not.
    fn has_other_gpu_vendor(&self, current: &Self) -> bool {
        let is_amd = |(_, gpu): (&NodeType, &Gpu)| {
            let model = gpu.model.as_deref().unwrap_or_default().to_ascii_lowercase();
            model.contains("amd")
                || model.strip_prefix("mi").is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
        };
        current.iter_gpus().next().is_some()
            && self.iter_gpus().map(is_amd).any(|vendor| current.iter_gpus().map(is_amd).all(|own| own != vendor))
    }

    fn is_dearer_than(&self, other: &Self) -> bool {
        let totals = self.cost.zip(other.cost).map(|(own, other)| (own.0, other.0));
        match totals.or(self.cost_per_hour.zip(other.cost_per_hour)) {
            Some((own, other)) => own > other * EQUALITY_RATIO,
            // Without rates, holding more is the only sign of a higher cost.
            None => self.granted.cpus > other.granted.cpus || self.granted.gpus > other.granted.gpus,
        }
    }
}

impl Site {
    /// Returns `request` itself, and then each other way to run it: queues first, then GPU models and node types.
    pub fn list_alternatives<'a>(
        &'a self,
        request: &Request,
        queues: &[QueueStatus],
        runs: &[TimedRun<'a>],
    ) -> Vec<Alternative<'a>> {
        let placement = self.compute_placement(request);
        let estimator = DurationEstimator::new(&placement, runs);
        let current = self.describe_alternative(request.clone(), &placement, &estimator);
        let current_status = queues.iter().find(|status| Some(&status.name) == current.queue.as_ref());
        let is_closed = current_status.is_some_and(|status| !status.is_started);
        let mut alternatives = vec![Alternative { is_possible: current.is_possible && !is_closed, ..current.clone() }];
        for variant in self.list_hardware_variants(request) {
            for status in queues.iter().filter(|status| status.is_usable) {
                let target = Request { queue: Some(status.name.clone()), ..variant.clone() };
                let Some(mut alternative) = self.fit_alternative(target, &current, &estimator) else { continue };
                // A constraint that changes neither time nor cost can only delay the start.
                let is_covered = |existing: &Alternative| {
                    existing.queue == alternative.queue
                        && (existing.duration, existing.cost) == (alternative.duration, alternative.cost)
                        && alternative.node_types.iter().all(|node| existing.node_types.contains(node))
                };
                if alternatives.iter().any(is_covered) {
                    continue;
                }
                alternative.drawbacks = alternative.list_drawbacks(status, &current, current_status, &estimator);
                alternatives.push(alternative);
            }
        }
        alternatives
    }

    /// Returns `request`, and a copy for each GPU model or, for a CPU job, each node type that can be named.
    fn list_hardware_variants(&self, request: &Request) -> Vec<Request> {
        let mut variants = vec![request.clone()];
        let [part] = &request.parts[..] else { return variants };
        let mut add_variant = |part| {
            let variant = Request { parts: vec![part], ..request.clone() };
            if !variants.contains(&variant) {
                variants.push(variant);
            }
        };
        // A constraint that is not a node type's own, such as an instruction set, may be essential.
        let is_node_type = |feature: &Text| self.nodes.iter().any(|node| node.constraint.as_ref() == Some(feature));
        for node in &self.nodes {
            // A PBS chunk names its GPU model with a constraint.
            let can_name_model = request.dialect == Dialect::Slurm;
            if part.gpus > 0 && can_name_model && part.features.iter().all(|feature| !is_node_type(feature)) {
                let models =
                    node.gpus.iter().filter_map(|gpu| gpu.model.clone()).filter(|model| !GpuModel::is_slice(model));
                models.for_each(|model| add_variant(RequestPart { gpu_type: Some(model), ..part.clone() }));
            } else if let Some(constraint) = node.constraint.clone().filter(|_| part.features.iter().all(is_node_type))
            {
                add_variant(RequestPart { features: vec![constraint], ..part.clone() });
            }
        }
        variants
    }

    /// Returns the alternative for `target` with as much time as `current` has, or `None` if it could not run safely.
    fn fit_alternative<'a>(
        &'a self,
        mut target: Request,
        current: &Alternative,
        estimator: &DurationEstimator,
    ) -> Option<Alternative<'a>> {
        let placement = self.compute_placement(&target);
        let unscaled = self.describe_alternative(target.clone(), &placement, estimator);
        let slowdown = unscaled.duration.zip(current.duration).and_then(|(new, old)| new.share_of(old)).unwrap_or(1.0);
        let factor =
            slowdown.max(if unscaled.has_untimed_gpu(current, estimator) { UNTIMED_GPU_TIME_FACTOR } else { 1.0 });
        let limit = estimator
            .limit
            .map(|limit| if factor > 1.0 { limit.times(factor).round_up(Seconds::MINUTE) } else { limit });
        // The limit is stated, since another queue may have a shorter default.
        if limit.is_none() && get_time_limit(&placement).is_some() {
            return None;
        }
        target.walltime = limit;
        let placement = self.compute_placement(&target);
        let alternative = self.describe_alternative(target, &placement, estimator);
        let has_gpus = |node: &&NodeType| !node.gpus.is_empty();
        let takes_gpu_nodes = !alternative.node_types.is_empty()
            && alternative.node_types.iter().all(has_gpus)
            && (current.node_types.is_empty() || !current.node_types.iter().all(has_gpus))
            && current.granted.gpus == Some(0);
        let required_vram =
            estimator.runs.iter().filter_map(|run| run.peak_vram).max().map(|peak| peak.times(VRAM_HEADROOM_FACTOR));
        let lacks_vram =
            alternative.find_min_vram().is_some_and(|vram| Some(vram) < required_vram.min(current.find_min_vram()));
        let lacks_memory = alternative.granted.mem_bytes.is_some_and(|memory| Some(memory) < current.granted.mem_bytes);
        let is_unsuitable = takes_gpu_nodes || lacks_vram || lacks_memory || alternative.has_other_gpu_vendor(current);
        (alternative.is_possible && !is_unsuitable).then_some(alternative)
    }

    fn describe_alternative<'a>(
        &'a self,
        request: Request,
        placement: &Placement<'a>,
        estimator: &DurationEstimator,
    ) -> Alternative<'a> {
        let node_types = placement.collect_node_types();
        let (duration, rate) = (estimator.estimate_slowest(&node_types), self.compute_request_cost(&request));
        Alternative {
            queue: placement.queues.first().map(|queue| queue.name.clone()).or(request.queue.clone()),
            cost: rate.zip(duration).map(|(rate, duration)| (rate.max_per_hour * duration.as_hours(), rate.unit)),
            cost_per_hour: rate.map(|rate| rate.max_per_hour),
            granted: placement.granted,
            drawbacks: Vec::new(),
            is_possible: placement.is_possible(),
            request,
            node_types,
            duration,
        }
    }
}

/// Returns whether `feature` is a PBS chunk's GPU model.
fn is_gpu_feature(feature: &str) -> bool {
    feature.split_once('=').is_some_and(|(key, _)| super::is_gpu_type_resource(key.as_bytes()))
}

fn get_time_limit(placement: &Placement) -> Option<Seconds> {
    placement.granted.seconds.or(placement.queues.first().and_then(|queue| queue.limits.max_time))
}

struct DurationEstimator<'a> {
    runs: &'a [TimedRun<'a>],
    /// The request's time limit, and the speed of the slowest node type that it can reach.
    limit: Option<Seconds>,
    reference_speed: Option<f64>,
}

impl<'a> DurationEstimator<'a> {
    fn new(placement: &Placement, runs: &'a [TimedRun<'a>]) -> Self {
        let reference_speed = placement.collect_node_types().iter().filter_map(|node| node.speed).reduce(f64::min);
        Self { runs, limit: get_time_limit(placement), reference_speed }
    }

    fn has_run_on(&self, node: &NodeType) -> bool {
        self.runs.iter().any(|run| run.node_type == Some(node))
    }

    /// Returns the longest run on `node`, or else the longest run or the limit, scaled by the node types' speeds.
    fn estimate_duration(&self, node: Option<&NodeType>) -> Option<Seconds> {
        let scale = |duration: Seconds, speed: Option<f64>| {
            let speeds =
                speed.or(self.reference_speed).zip(node.and_then(|node| node.speed).filter(|&speed| speed > 0.0));
            speeds.map_or(duration, |(measured, target)| duration.times(measured / target))
        };
        let is_timed = node.is_some_and(|node| self.has_run_on(node));
        let runs = self.runs.iter().filter(|run| !is_timed || run.node_type == node);
        let longest = runs.map(|run| scale(run.elapsed, run.node_type.and_then(|node| node.speed))).max();
        longest.or(self.limit.map(|limit| scale(limit, None)))
    }

    fn estimate_slowest(&self, node_types: &[&NodeType]) -> Option<Seconds> {
        node_types
            .iter()
            .filter_map(|node| self.estimate_duration(Some(node)))
            .max()
            .or_else(|| self.estimate_duration(None))
    }
}
