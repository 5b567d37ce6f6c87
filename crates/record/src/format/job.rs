//! Builds a job from the journals of one run.

use std::collections::BTreeMap;
use std::sync::Arc;

use jobsize_core::job::Caveat;
use jobsize_core::series::{GpuSeries, Metric, NodeSeries};
use jobsize_core::usage::{Bound, GpuUsage, Measurement, Memory, MemoryMetric, Source, Usage};
use jobsize_core::{Bytes, CpuTime, Job, Seconds, Series, State};

use super::journal::{Journal, NodeSegment};
use super::{ExceededLimit, GpuTotals, JobMetadata, Outcome, Recording, Status, Totals, Values, bucket, commands};
use crate::procfs::{self, Stat};

/// A live recorder writes at least once a minute. The margin covers clock skew and caching on other hosts.
const LIVENESS_TIMEOUT_SECONDS: f64 = 300.0;
/// A recording counts as complete if it misses at most this many seconds, or a tenth of the elapsed time.
const MAX_UNOBSERVED_SECONDS: f64 = 10.0;
const OOM_THRESHOLD_FRACTION: f64 = 0.95;

/// The consecutive segments recorded on one host. Never empty.
struct HostSegments<'a>(Vec<(&'a NodeSegment, &'a Totals)>);

/// Merges `journals` into a recording. Returns `None` if they contain no sample.
pub fn build_recording(journals: &[Journal], now: f64) -> Option<Recording> {
    let host_segments = group_segments_by_host(journals);
    let last_sample_time = journals.iter().map(get_last_sample_time).reduce(f64::max)?;
    let first_sample_time = host_segments.iter().map(|host| host.0[0].0.node.started).reduce(f64::min)?;
    let latest = journals.iter().max_by(|a, b| get_last_sample_time(a).total_cmp(&get_last_sample_time(b)))?;
    let run_status = journals.iter().map(|journal| determine_status(journal, now)).max()?;
    let started = journals.iter().filter_map(|journal| journal.metadata.started).fold(first_sample_time, f64::min);
    let is_oom_killed =
        host_segments.iter().flat_map(HostSegments::iter_totals).any(|totals| totals.oom_kills > Some(0));
    let is_oom_killed =
        is_oom_killed || run_status == Status::Dead && host_segments.iter().any(HostSegments::ended_at_memory_limit);
    let outcomes = journals
        .iter()
        .filter_map(|journal| journal.outcome.filter(|outcome| !outcome.is_provisional || run_status == Status::Dead));
    let exceeded_limit =
        outcomes.filter_map(|outcome| outcome.exceeded_limit).next().or(is_oom_killed.then_some(ExceededLimit::Memory));

    let mut job = create_job(&latest.metadata);
    job.started = Some(started as i64);
    if run_status == Status::Live {
        job.state = State::Running;
    } else {
        job.ended = Some(last_sample_time as i64);
        apply_outcome(&mut job, latest.outcome.unwrap_or_default(), exceeded_limit);
    }
    let elapsed = last_sample_time - started;
    let observed_seconds = host_segments.iter().map(HostSegments::compute_duration).fold(0.0, f64::max);
    let is_untracked = host_segments.len() < latest.metadata.host_count as usize
        || host_segments.iter().flat_map(HostSegments::iter_totals).any(|totals| totals.has_unobserved_steps);
    if is_untracked {
        job.add_caveat(Caveat::Untracked);
    }
    let is_partial = is_untracked || run_status == Status::Dead;
    let started_late = elapsed - observed_seconds > MAX_UNOBSERVED_SECONDS.max(elapsed / 10.0);
    // A cgroup's peak includes the time before the recorder started.
    let may_miss_peak = started_late
        && host_segments.iter().flat_map(HostSegments::iter_totals).any(|totals| totals.upper_bound.is_none());
    if host_segments.iter().any(HostSegments::needs_cache) {
        job.add_caveat(Caveat::NeedsCache);
    }
    let job_series = Series { nodes: host_segments.iter().map(HostSegments::build_series).collect() };
    let segments: Vec<&NodeSegment> =
        host_segments.iter().flat_map(|host| &host.0).map(|&(segment, _)| segment).collect();
    job.used = Usage {
        commands: commands::merge_commands(&segments, &latest.metadata.commands),
        elapsed: Some(Seconds((elapsed.round() as u64).max(1))),
        cpu: Some(compute_cpu_time(&host_segments, is_partial || started_late)),
        memory: Some(compute_memory_usage(
            &host_segments,
            &job_series,
            is_partial || may_miss_peak || exceeded_limit == Some(ExceededLimit::Memory),
        )),
        gpus: host_segments.iter().flat_map(HostSegments::compute_gpu_usage).collect(),
    };
    job.series = Some(Arc::new(job_series));
    let corrupt_line_count = journals.iter().map(|journal| journal.corrupt_line_count).sum();
    Some(Recording { job, status: run_status, updated_at: last_sample_time as i64, exceeded_limit, corrupt_line_count })
}

fn get_last_sample_time(journal: &Journal) -> f64 {
    journal.segments.iter().map(NodeSegment::get_end_time).fold(0.0, f64::max)
}

fn determine_status(journal: &Journal, now: f64) -> Status {
    let has_exited = |segment: &NodeSegment| {
        segment.node.machine_id.is_some()
            && segment.node.machine_id == procfs::read_machine_id()
            && Stat::from_pid(segment.node.pid).is_none_or(|recorder| recorder.state == b'Z')
    };
    match journal.outcome {
        Some(outcome) if !outcome.is_provisional => Status::Finished,
        _ if now - get_last_sample_time(journal) > LIVENESS_TIMEOUT_SECONDS
            || journal.segments.first().is_some_and(has_exited) =>
        {
            Status::Dead
        }
        _ => Status::Live,
    }
}

fn create_job(metadata: &JobMetadata) -> Job {
    let metadata = metadata.clone();
    Job {
        id: metadata.id,
        raw_id: metadata.raw_id,
        cluster: metadata.cluster,
        dialect: metadata.dialect,
        name: metadata.name,
        user: metadata.user,
        account: metadata.account,
        queue: metadata.queue,
        submitted: metadata.submitted,
        requested: metadata.requested,
        specified_cpus: metadata.specified_cpus,
        tasks: metadata.tasks,
        node_list: metadata.node_list,
        submission: Some(Box::new(metadata.submission)),
        ..Job::default()
    }
}

fn apply_outcome(job: &mut Job, outcome: Outcome, exceeded_limit: Option<ExceededLimit>) {
    (job.exit_code, job.signal) = (outcome.exit_code, outcome.signal);
    job.state = match exceeded_limit {
        Some(ExceededLimit::Memory) => State::OutOfMemory,
        Some(ExceededLimit::Time) => State::Timeout,
        None => outcome.state,
    };
    if exceeded_limit.is_none() && outcome.is_assumed {
        job.add_caveat(Caveat::StatusAssumed);
    }
}

/// Groups the segments of `journals` by host. Overlapping segments measure the same processes, so only the longer is
/// retained.
fn group_segments_by_host(journals: &[Journal]) -> Vec<HostSegments<'_>> {
    let segments = journals.iter().flat_map(|journal| &journal.segments);
    let mut segments: Vec<_> =
        segments.filter_map(|segment| Some((segment, &segment.buckets.last()?.totals))).collect();
    segments.sort_by(|a, b| b.0.get_duration().total_cmp(&a.0.get_duration()));
    let mut segments_by_host: BTreeMap<&str, Vec<(&NodeSegment, &Totals)>> = BTreeMap::new();
    for (candidate, totals) in segments {
        let retained = segments_by_host.entry(&candidate.node.host).or_default();
        let is_disjoint = |existing: &NodeSegment| {
            existing.get_end_time() <= candidate.node.started || candidate.get_end_time() <= existing.node.started
        };
        if retained.iter().all(|(existing, _)| is_disjoint(existing)) {
            retained.push((candidate, totals));
        }
    }
    segments_by_host
        .values_mut()
        .for_each(|retained| retained.sort_by(|a, b| a.0.node.started.total_cmp(&b.0.node.started)));
    segments_by_host.into_values().map(HostSegments).collect()
}

fn find_least_reliable_source(host_segments: &[HostSegments], get_source: fn(&NodeSegment) -> Source) -> Source {
    host_segments
        .iter()
        .flat_map(|host| &host.0)
        .map(|(segment, _)| get_source(segment))
        .min()
        .unwrap_or(Source::Sampled)
}

fn compute_cpu_time(host_segments: &[HostSegments], is_partial: bool) -> Measurement<CpuTime> {
    Measurement {
        value: host_segments
            .iter()
            .flat_map(HostSegments::iter_totals)
            .map(|totals| CpuTime::from(totals.cpu_seconds))
            .sum(),
        bound: if is_partial { Bound::AtLeast } else { Bound::Exact },
        source: find_least_reliable_source(host_segments, |segment| segment.node.cpu_source),
    }
}

fn compute_memory_usage(host_segments: &[HostSegments], job_series: &Series, is_partial: bool) -> Memory {
    let peaks = || host_segments.iter().filter_map(|host| host.iter_totals().map(|totals| totals.peak_memory).max());
    let totals = || host_segments.iter().flat_map(HostSegments::iter_totals);
    let max_per_node = peaks().max().unwrap_or_default();
    let source = find_least_reliable_source(host_segments, |segment| segment.node.memory_source);
    let bound = match is_partial {
        true => Bound::AtLeast,
        false if totals().any(|totals| totals.peak_is_upper_bound) => Bound::AtMost,
        false => Bound::Exact,
    };
    let value = compute_peak_total_memory(job_series).min(peaks().sum()).max(max_per_node);
    let get_upper_bound =
        |totals: &Totals| totals.upper_bound.or_else(|| Some(totals.summed_rss?.max(totals.peak_memory)));
    let upper_bounds = host_segments.iter().map(|host| host.iter_totals().map(get_upper_bound).max().flatten());
    Memory {
        peak: Measurement { value, bound, source },
        max_per_node,
        max_per_task: totals().map(|totals| totals.max_process_memory).max().filter(|largest| largest.0 > 0),
        upper_bound: upper_bounds.sum(),
        metric: if source == Source::Cgroup { MemoryMetric::AnonShmem } else { MemoryMetric::Pss },
    }
}

/// Returns the peak memory summed across nodes, assuming that each bucket stays at its maximum throughout.
fn compute_peak_total_memory(job_series: &Series) -> Bytes {
    let mut deltas = Vec::new();
    for node in &job_series.nodes {
        for bucket in node.tracks.get(&Metric::Memory).into_iter().flat_map(|track| node.iter_buckets(track)) {
            let bytes = f64::from(bucket.value.max);
            deltas.extend([(node.started + bucket.start, bytes), (node.started + bucket.end, -bytes)]);
        }
    }
    deltas.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.total_cmp(&b.1)));
    let (_, peak) =
        deltas.iter().fold((0.0, 0.0), |(bytes, peak), delta| (bytes + delta.1, f64::max(peak, bytes + delta.1)));
    Bytes(peak as u64)
}

impl HostSegments<'_> {
    fn iter_totals(&self) -> impl Iterator<Item = &Totals> {
        self.0.iter().map(|&(_, totals)| totals)
    }

    fn compute_duration(&self) -> f64 {
        self.0.iter().map(|(segment, _)| segment.get_duration()).sum()
    }

    /// Returns whether the last sample is near the memory limit. A scheduler that polls memory kills all processes,
    /// including the recorder.
    fn ended_at_memory_limit(&self) -> bool {
        let last = self.0.last().and_then(|(segment, _)| {
            segment.buckets.last()?.values.get(&Metric::Memory).zip(segment.node.memory_limit)
        });
        last.is_some_and(|(usage, limit)| Bytes(usage.max as u64) >= limit.times(OOM_THRESHOLD_FRACTION))
    }

    fn needs_cache(&self) -> bool {
        let is_thrashing = |limit: Bytes, totals: &Totals| totals.refaulted_bytes > Some(limit / 2);
        self.0
            .iter()
            .any(|(segment, totals)| segment.node.memory_limit.is_some_and(|limit| is_thrashing(limit, totals)))
    }

    /// Returns the segment with the most GPUs. The other segments list the same GPUs in the same order.
    fn find_segment_with_most_gpus(&self) -> &NodeSegment {
        self.0.iter().map(|&(segment, _)| segment).max_by_key(|segment| segment.node.gpus.len()).unwrap_or(self.0[0].0)
    }

    fn iter_gpu_totals(&self, index: usize) -> impl Iterator<Item = (f64, GpuTotals)> {
        self.0.iter().filter_map(move |(segment, totals)| Some((segment.get_duration(), *totals.gpus.get(index)?)))
    }

    fn compute_gpu_usage(&self) -> impl Iterator<Item = GpuUsage> {
        let series = if !self.find_segment_with_most_gpus().node.gpus.is_empty() {
            self.build_series()
        } else {
            Default::default()
        };
        let gpus = self.find_segment_with_most_gpus().node.gpus.iter().enumerate().map(move |(index, gpu)| {
            let compute_mean = |(&metric, track)| {
                Some((
                    metric,
                    Measurement::new_exact(
                        bucket::round_to_thousandths(series.summarise_track(track)?.mean),
                        Source::Sampled,
                    ),
                ))
            };
            // `busy` and `mem_bytes` hold these two.
            let tracks = series.gpus[index]
                .tracks
                .iter()
                .filter(|(metric, _)| !matches!(metric, Metric::GpuBusy | Metric::GpuMemory));
            let metrics = tracks.filter_map(compute_mean).collect();
            let utilization =
                self.iter_gpu_totals(index).filter_map(|(time, totals)| Some((time, f64::from(totals.utilization?))));
            let (time, weighted_sum) =
                utilization.fold((0.0, 0.0), |sum, (time, utilization)| (sum.0 + time, sum.1 + time * utilization));
            GpuUsage {
                utilization: (time > 0.0).then(|| bucket::round_to_thousandths(weighted_sum / time)),
                mem_bytes: self.iter_gpu_totals(index).filter_map(|(_, totals)| totals.peak_memory).max(),
                mem_total_bytes: gpu.memory_total,
                metrics,
                model: Some(gpu.model.clone()).filter(|model| !model.is_empty()),
                ..GpuUsage::default()
            }
        });
        gpus.filter(|gpu| gpu.utilization.is_some() || gpu.mem_bytes.is_some())
    }

    fn build_series(&self) -> NodeSeries {
        let node = &self.find_segment_with_most_gpus().node;
        let gpus = node.gpus.iter().enumerate().map(|(index, gpu)| GpuSeries {
            uuid: gpu.uuid.clone(),
            model: gpu.model.clone(),
            memory_total: gpu.memory_total,
            energy_joules: self
                .iter_gpu_totals(index)
                .filter_map(|(_, sum)| sum.joules.map(f64::from))
                .reduce(|a, b| a + b),
            ..GpuSeries::default()
        });
        let mut node_series = NodeSeries {
            host: node.host.clone(),
            started: self.0[0].0.node.started,
            cpus: node.cpus,
            memory_limit: node.memory_limit,
            gpus: gpus.collect(),
            ..NodeSeries::default()
        };
        for (segment, _) in &self.0 {
            let offset = segment.node.started - node_series.started;
            for bucket in &segment.buckets {
                if offset + bucket.from > node_series.get_duration() + 0.01 {
                    bucket::append_bucket(&mut node_series, offset + bucket.from, &Values::default(), &[]);
                }
                bucket::append_bucket(&mut node_series, offset + bucket.to, &bucket.values, &bucket.gpus);
            }
        }
        node_series
    }
}
