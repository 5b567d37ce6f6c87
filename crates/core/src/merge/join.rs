//! Combines two records of one run, taking the more reliable value of each field.

use crate::job::{Caveat, Submission};
use crate::usage::{
    Bound, CommandUsage, GpuUsage, Measurement, MemoryMetric, SHORT_STEP_PROGRAM, Source, sort_commands,
};
use crate::{Job, Resources, Seconds, Text};

/// The name that Slurm's accounting gives a job until its start record arrives.
const SLURM_PLACEHOLDER_NAME: &str = "allocation";

/// Returns the sort key that selects which record supplies the final state and the allocation. Later stages and
/// scheduler records rank highest.
pub(super) fn compute_precedence(job: &Job) -> impl Ord + use<> {
    let has_reported_status = !job.has_caveat(Caveat::StatusAssumed);
    let is_from_scheduler = job.submitted.is_some() || !is_recording(job);
    (
        job.state.has_ended(),
        job.state != crate::State::Pending,
        has_reported_status,
        is_from_scheduler,
        job.submitted.is_some(),
        job.used.elapsed,
        job.state,
    )
}

fn is_recording(job: &Job) -> bool {
    job.count_recorded_nodes().is_some() || job.used.cpu.is_some_and(|cpu| cpu.source >= Source::Sampled)
}

pub(super) fn join_records(a: Job, b: Job) -> Job {
    let (mut job, mut other) = if compute_precedence(&b) > compute_precedence(&a) { (b, a) } else { (a, b) };
    if is_partial_recording(&other, &job) {
        other.used.cpu.iter_mut().for_each(|cpu| adjust_partial_bound(cpu, job.used.cpu));
        other.used.memory.iter_mut().for_each(|memory| {
            adjust_partial_bound(&mut memory.peak, job.used.memory.map(|job_memory| job_memory.peak))
        });
    }
    join_usage(&mut job, &mut other);
    if other.state.is_kill_at_limit() {
        job.record_kill(other.state);
    }
    job.mark_lower_bounds();
    let inherited_caveats = [
        Caveat::EarlierAttemptsMissing,
        Caveat::CpuTimeLimit,
        Caveat::WholeNodes,
        Caveat::NeedsCache,
        Caveat::AllocationFailed,
        Caveat::GpuOutOfMemory,
        Caveat::SharedGpu,
    ];
    inherited_caveats.into_iter().filter(|&caveat| other.has_caveat(caveat)).for_each(|caveat| job.add_caveat(caveat));

    let rank_recording = |job: &Job| (job.count_recorded_nodes(), job.series.is_some());
    if rank_recording(&other) > rank_recording(&job) {
        (job.series, job.summary) = (other.series, other.summary);
    }

    // The longer ID includes the server name, or is not truncated.
    if other.id.len() > job.id.len() {
        job.id = other.id;
    }
    let is_placeholder = job.name == SLURM_PLACEHOLDER_NAME && !other.name.is_empty();
    if is_placeholder || job.name.strip_suffix('+').is_some_and(|truncated| other.name.starts_with(truncated)) {
        job.name = other.name.clone();
    }
    let fill_if_empty = |text: &mut Text, other: Text| {
        if text.is_empty() {
            *text = other;
        }
    };
    fill_if_empty(&mut job.raw_id, other.raw_id);
    fill_if_empty(&mut job.cluster, other.cluster);
    fill_if_empty(&mut job.name, other.name);
    fill_if_empty(&mut job.user, other.user);
    fill_if_empty(&mut job.account, other.account);
    fill_if_empty(&mut job.queue, other.queue);
    fill_if_empty(&mut job.request_spec, other.request_spec);
    fill_if_empty(&mut job.gpu_type, other.gpu_type);
    fill_if_empty(&mut job.node_list, other.node_list);
    Job {
        submitted: job.submitted.or(other.submitted),
        started: job.started.or(other.started),
        ended: job.ended.or(other.ended),
        exit_code: job.exit_code.or(other.exit_code),
        signal: job.signal.or(other.signal),
        requested: join_resources(job.requested, other.requested),
        specified_cpus: job.specified_cpus.or(other.specified_cpus),
        tasks: job.tasks.or(other.tasks),
        billing: job.billing.or(other.billing),
        submission: merge_options(job.submission, other.submission, |a, b| Box::new(join_submissions(*a, *b))),
        waiting: job.waiting.or(other.waiting).filter(|_| job.state == crate::State::Pending),
        // Listed in full, so that a new field does not compile until it has a rule here.
        id: job.id,
        raw_id: job.raw_id,
        cluster: job.cluster,
        dialect: job.dialect,
        name: job.name,
        user: job.user,
        account: job.account,
        queue: job.queue,
        state: job.state,
        request_spec: job.request_spec,
        gpu_type: job.gpu_type,
        node_list: job.node_list,
        used: job.used,
        caveats: job.caveats,
        series: job.series,
        summary: job.summary,
    }
}

/// Returns whether `recording` covers only some of the commands or nodes of `job`, so that its usage is a lower bound.
fn is_partial_recording(recording: &Job, job: &Job) -> bool {
    let nodes = recording.count_recorded_nodes();
    let fewer_nodes = nodes
        .zip(job.requested.nodes)
        .is_some_and(|(recorded_count, allocated_count)| recorded_count < allocated_count as usize);
    let durations = recording.used.elapsed.zip(job.used.elapsed);
    let shorter =
        durations.is_some_and(|(recorded, total)| recorded < total.times(0.9) && recorded + Seconds(30) < total);
    is_recording(recording) && (fewer_nodes || shorter)
}

/// Marks `partial` as a lower bound. If its value is at least that of `total`, it corrects `total` and takes its bound
/// instead.
fn adjust_partial_bound<T: Ord + Copy>(partial: &mut Measurement<T>, total: Option<Measurement<T>>) {
    partial.bound = total.filter(|total| total.value <= partial.value).map_or(Bound::AtLeast, |total| total.bound);
}

fn join_usage(job: &mut Job, other: &mut Job) {
    job.used.elapsed = job.used.elapsed.or(other.used.elapsed);
    if is_better(other.used.cpu, job.used.cpu) {
        job.used.cpu = other.used.cpu;
    }
    let impossible =
        job.used.cpu.is_none() && (job.has_caveat(Caveat::ImpossibleCpu) || other.has_caveat(Caveat::ImpossibleCpu));
    set_caveat(job, Caveat::ImpossibleCpu, impossible);
    // The scheduler enforces its own figure, which may count shared pages many times and see a kill's last moment.
    let polled_peaks = [job.used.memory, other.used.memory].into_iter().flatten().map(|memory| memory.peak);
    let polled_peak = polled_peaks.filter(|peak| peak.source <= Source::Accounting).map(|peak| peak.value).max();
    if is_better(other.used.memory.map(|memory| memory.peak), job.used.memory.map(|memory| memory.peak)) {
        job.used.memory = other.used.memory;
        for caveat in [Caveat::FewPolls, Caveat::Untracked] {
            set_caveat(job, caveat, other.has_caveat(caveat));
        }
    }
    let rank_gpu_detail = |gpus: &[GpuUsage]| {
        (gpus.iter().filter(|gpu| gpu.utilization.is_some() && !gpu.utilization_is_peak).count(), gpus.len())
    };
    if rank_gpu_detail(&other.used.gpus) > rank_gpu_detail(&job.used.gpus) {
        std::mem::swap(&mut job.used.gpus, &mut other.used.gpus);
    }
    if job.used.gpus.len() == other.used.gpus.len() {
        for (gpu, other_gpu) in job.used.gpus.iter_mut().zip(&other.used.gpus) {
            for (&metric, &measurement) in &other_gpu.metrics {
                let known = gpu.metrics.entry(metric).or_insert(measurement);
                *known = std::cmp::max_by_key(measurement, *known, |measurement| measurement.source);
            }
        }
    }
    join_commands(&mut job.used.commands, &mut other.used.commands);
    if let Some(memory) = job.used.memory.as_mut().filter(|memory| memory.peak.source >= Source::Sampled) {
        if memory.metric == MemoryMetric::Pss {
            memory.upper_bound = memory.upper_bound.max(polled_peak.filter(|&polled| polled > memory.peak.value));
        }
        let short_steps =
            job.used.commands.iter().filter(|command| command.program == SHORT_STEP_PROGRAM && !command.is_timed());
        if let Some(step_peak) = short_steps.filter_map(|step| step.mem_bytes).max() {
            memory.peak.value = memory.peak.value.max(step_peak);
            memory.max_per_node = memory.max_per_node.max(step_peak);
            // A step that the recorder did sample is not listed twice.
            let is_sampled =
                |command: &CommandUsage| command.is_timed() && command.mem_bytes >= Some(step_peak.times(0.9));
            if job.used.commands.iter().any(is_sampled) {
                job.used.commands.retain(|command| command.program != SHORT_STEP_PROGRAM || command.is_timed());
            }
        }
    }
}

fn join_commands(commands: &mut Vec<CommandUsage>, other: &mut Vec<CommandUsage>) {
    // A recording that was read again later has the same commands with more time.
    let sum_seconds = |commands: &[CommandUsage]| -> f64 {
        commands.iter().filter(|command| command.is_timed()).map(|command| command.seconds).sum()
    };
    if sum_seconds(other) > sum_seconds(commands) {
        std::mem::swap(commands, other);
    }
    let is_superseded = sum_seconds(other) < sum_seconds(commands);
    other.retain(|command| !(is_superseded && command.is_timed() || commands.contains(command)));
    commands.append(other);
    sort_commands(commands);
}

/// Returns whether `new` should replace `old`. A complete measurement outranks a lower bound, unless a more trusted
/// source has a larger value.
fn is_better<T: Ord + Copy>(new: Option<Measurement<T>>, old: Option<Measurement<T>>) -> bool {
    let (Some(new), Some(old)) = (new, old) else { return new.is_some() };
    let rank =
        |measurement: Measurement<T>| (measurement.bound != Bound::AtLeast, measurement.source, measurement.value);
    let overrides = |a: Measurement<T>, b: Measurement<T>| a.source > b.source && a.value > b.value;
    overrides(new, old) || !overrides(old, new) && rank(new) > rank(old)
}

fn set_caveat(job: &mut Job, caveat: Caveat, is_set: bool) {
    if is_set { job.add_caveat(caveat) } else { job.caveats.retain(|&other| other != caveat) }
}

fn merge_options<T>(a: Option<T>, b: Option<T>, merge_values: impl FnOnce(T, T) -> T) -> Option<T> {
    match (a, b) {
        (Some(a), Some(b)) => Some(merge_values(a, b)),
        (a, b) => a.or(b),
    }
}

fn join_resources(a: Resources, b: Resources) -> Resources {
    Resources {
        nodes: a.nodes.or(b.nodes),
        cpus: a.cpus.or(b.cpus),
        // Accounting that does not track GPUs reports 0.
        gpus: a.gpus.filter(|&gpus| gpus > 0).or(b.gpus).or(a.gpus),
        mem_bytes: a.mem_bytes.or(b.mem_bytes),
        seconds: a.seconds.or(b.seconds),
    }
}

pub(super) fn join_submissions(a: Submission, b: Submission) -> Submission {
    Submission {
        work_dir: a.work_dir.or(b.work_dir),
        command_line: a.command_line.or(b.command_line),
        script_path: a.script_path.or(b.script_path),
        work_digest: a.work_digest.or(b.work_digest),
        input_bytes: a.input_bytes.or(b.input_bytes),
        work: a.work.or(b.work),
        stdout_path: a.stdout_path.or(b.stdout_path),
        stderr_path: a.stderr_path.or(b.stderr_path),
    }
}
