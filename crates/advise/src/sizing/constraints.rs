//! Constraints that the script imposes, independent of any measurement.

use jobsize_core::{Bytes, RequestPart, Seconds};
use jobsize_script::body::{
    Command, DEFAULT_JAVA_HEAP_FRACTION, DerivedAmount, LiteralCount, ResourceUnit, Setting, Timer,
};
use jobsize_script::program::ProgramTraits;
use jobsize_script::{Body, Pins, Script};

use super::SizingInput;
use super::evidence::Evidence;
use super::headroom;
use super::reason::Reason;

const UNTRACKED_LAUNCHERS: [&str; 6] = ["docker", "podman", "ssh", "rsh", "pdsh", "clush"];
const MAX_INSPECTED_RUN_COUNT: usize = 20;
/// The most that a wrapper is assumed to subtract from the request before it takes a fraction for the heap.
const MAX_WRAPPER_DEDUCTION: Bytes = Bytes::GIB;
/// A smaller heap is fixed, not a fraction of the request.
const MIN_HEAP_FRACTION: f64 = 0.2;

#[derive(Default)]
pub(super) struct ScriptConstraints<'a> {
    body: Option<&'a Body>,
    pub pins: Pins,
    pub timer: Option<&'a Timer>,
    pub signal_lead_time: Option<Seconds>,
    /// The largest literal thread count, unless it can be reduced with the CPU count.
    pub threads: Option<&'a LiteralCount>,
    pub ranks: Option<&'a LiteralCount>,
    pub gpus: Option<&'a LiteralCount>,
    /// Whether the script starts ranks through a launcher such as srun or mpirun.
    pub has_launcher: bool,
    pub has_concurrent_commands: bool,
    pub ranks_follow_cpus: bool,
    pub has_concurrent_steps: bool,
    /// A program that runs one command per CPU concurrently.
    pub worker_pool: Option<&'a str>,
    /// A program whose child processes the scheduler may not track.
    pub untracked_launcher: Option<&'a str>,
    /// Whether the script stores files in `/dev/shm`.
    pub uses_shm: bool,
    /// The settings that remain after the thread counts are rewritten to match the CPU count.
    settings: Vec<Setting>,
    pub programs: Option<&'a ProgramTraits>,
    /// The heaps of the Java virtual machines that runs were seen to start, as fractions of their memory.
    observed_heap_fractions: Vec<DerivedAmount>,
    /// The largest of those heaps, unless it is known to follow the request.
    pub observed_heap: Option<Bytes>,
}

impl<'a> ScriptConstraints<'a> {
    pub fn from_input(input: &SizingInput<'a>, evidence: &Evidence) -> Self {
        let (observed_heap_fractions, observed_heap) = find_observed_heaps(input, evidence);
        let common = Self { pins: input.pins, observed_heap_fractions, observed_heap, ..Self::default() };
        let Some(script) = input.script else { return common };
        let body = script.get_body();
        // If the last run had more CPUs, the thread count was below its CPU count and is therefore deliberate.
        let last_run_cpus =
            evidence.iter_finished().next_back().and_then(|run| run.job.specified_cpus.or(run.job.requested.cpus));
        let may_rewrite_threads = input.may_edit_body && last_run_cpus <= input.request.compute_totals().cpus;
        let find_max_count =
            |counts: &mut dyn Iterator<Item = &'a LiteralCount>| counts.max_by_key(|count| count.value);
        let rewritten = match (&script.request.parts[..], body.thread_counts.is_empty()) {
            ([part], false) if may_rewrite_threads => script.with_threads(part.get_cpus_per_task(), 1).ok(),
            _ => None,
        };
        let is_rewritable = |count: &LiteralCount| {
            rewritten.as_ref().is_some_and(|rewritten| can_rewrite_thread_count(script, rewritten, count))
        };
        Self {
            settings: rewritten.as_ref().map_or(body, Script::get_body).find_settings(),
            ranks_follow_cpus: body.launches.iter().any(|launch| launch.has_rank_per_cpu),
            has_concurrent_steps: body.has_concurrent_steps(),
            worker_pool: body.find_dynamic_pool(),
            untracked_launcher: body.filter_by_program(&UNTRACKED_LAUNCHERS).next().map(Command::get_program),
            uses_shm: body.contains_text("/dev/shm"),
            body: Some(body),
            pins: script.find_pins().union(input.pins),
            timer: body.find_longest_timer(),
            signal_lead_time: script.get_signal_lead_time(),
            threads: find_max_count(&mut body.thread_counts.iter()).filter(|count| !is_rewritable(count)),
            ranks: find_max_count(
                &mut body.launches.iter().flat_map(|launch| launch.ranks.iter().chain(&launch.nodes)),
            ),
            gpus: find_max_count(&mut body.gpu_counts.iter()),
            has_concurrent_commands: body.has_concurrent_commands() || body.uses_variable("PBS_NODEFILE"),
            has_launcher: !body.launches.is_empty(),
            programs: input.programs,
            ..common
        }
    }

    /// Returns the program whose result depends on the CPU count.
    pub fn find_cpu_count_dependence(&self) -> Option<&'a String> {
        self.programs?.depends_on_cpu_count.as_ref()
    }

    /// Returns the CPUs of `part` that the script's literal counts require, and the source text of the largest count.
    pub fn compute_min_cpus(&self, part: &RequestPart) -> Option<(u32, &str)> {
        // A launcher such as torchrun starts a rank for each GPU, and each rank has its own workers.
        let has_gpu_launcher = self.body.is_some_and(|body| !body.find_gpu_launches().is_empty());
        let rank_count = part.tasks.max(if has_gpu_launcher { part.gpus } else { 1 });
        let threads = self.threads.map(|count| (count.value.saturating_mul(rank_count), count.display_text.as_str()));
        let from_settings = self.settings.iter().filter_map(|setting| {
            let count = setting.get_worker_count(part.get_cpus_per_task(), part.cpus)?;
            Some((
                if count <= part.get_cpus_per_task() {
                    count.saturating_mul(if setting.is_per_rank() { rank_count } else { part.tasks })
                } else {
                    count
                },
                setting.display_text.as_str(),
            ))
        });
        from_settings.chain(threads).max_by_key(|(cpus, _)| *cpus)
    }

    /// Returns the total of the heaps and buffers on one node that currently has `memory`, and the source text of the
    /// largest.
    pub fn compute_reserved_memory(&self, part: &RequestPart, memory: Option<Bytes>) -> Option<(Bytes, &str)> {
        let tasks = part.tasks.div_ceil(part.nodes.unwrap_or(1).max(1));
        let known_reservation = self.body?.compute_min_memory(part.get_cpus_per_task(), tasks);
        let cpus = part.get_cpus_per_task().saturating_mul(tasks);
        let setting = self
            .settings
            .iter()
            .filter_map(|setting| Some((setting.estimate_memory(memory, tasks, cpus)?, setting.display_text.as_str())));
        setting
            .chain(known_reservation.map(|(bytes, largest)| (bytes, largest.display_text.as_str())))
            .max_by_key(|(bytes, _)| *bytes)
    }

    /// Returns the reason why the total of the heaps and buffers cannot be computed, if any.
    pub fn explain_unbounded_heap(&self) -> Option<Reason> {
        let repeated = self.body?.reservations.iter().find(|reservation| reservation.is_repeated);
        let explain_unknown_size =
            || Some(Reason::UnknownHeapSize(self.body?.find_unresolved_reservation()?.to_string()));
        let explain_derived_size = || {
            let program = self.programs?.reads_memory_limit.as_ref();
            program.filter(|_| self.observed_heap_fractions.is_empty()).cloned().map(Reason::ReadsMemoryLimit)
        };
        repeated
            .map(|heap| Reason::RepeatedHeap(heap.display_text.clone()))
            .or_else(explain_unknown_size)
            .or_else(explain_derived_size)
    }

    /// Returns the minimum time limit that covers the longest timeout passed to a program, given the current `limit`.
    pub fn compute_min_time_limit(&self, limit: Option<Seconds>) -> Option<(Seconds, Reason)> {
        let setting = self
            .settings
            .iter()
            .filter_map(|setting| Some((setting.estimate_time_limit(limit?)?, setting.display_text.as_str())));
        let (time, source_text) =
            setting.chain(self.timer.map(|timer| (timer.limit, timer.display_text.as_str()))).max()?;
        let lower_bound = time.times(1.05).max(time + headroom::MIN_TIME_HEADROOM);
        Some((headroom::round_time(lower_bound), Reason::ScriptSetting(source_text.to_owned())))
    }

    /// Returns the minimum CPUs per task over the job steps that use only a subset of `part`.
    pub fn find_min_step_cpus(&self, part: &RequestPart) -> Option<u32> {
        let partial_steps =
            self.body?.launches.iter().filter(|step| step.is_narrower_than(part.tasks, part.get_cpus_per_task()));
        partial_steps.map(|step| step.cpus.as_ref().map_or(1, |cpus| cpus.value)).min()
    }

    pub fn iter_derived_limits(&self, resource: ResourceUnit) -> impl Iterator<Item = &DerivedAmount> {
        self.body
            .into_iter()
            .flat_map(|body| &body.derived_amounts)
            .chain(&self.observed_heap_fractions)
            .filter(move |derived_limit| derived_limit.unit == resource)
    }
}

/// Returns the heaps of the runs' Java virtual machines that the script's text does not explain: each as a fraction of
/// the request, and the largest as a size. A wrapper may have fixed a heap or derived it, so both bound a reduction.
fn find_observed_heaps(input: &SizingInput, evidence: &Evidence) -> (Vec<DerivedAmount>, Option<Bytes>) {
    let body = input.script.map(Script::get_body);
    let is_derived = input.programs.is_some_and(|programs| programs.reads_memory_limit.is_some());
    let (mut fractions, mut max_heap) = (Vec::new(), None);
    for job in evidence.iter_same_workload().rev().take(MAX_INSPECTED_RUN_COUNT).map(|run| run.job) {
        for java in job.used.commands.iter().filter(|command| command.program == "java") {
            let limit = job.requested.mem_bytes.map(|limit| limit / job.requested.nodes.unwrap_or(1));
            let (fraction, deduction) = match (java.heap_bytes, limit) {
                (None, _) if body.is_some_and(|body| body.contains_text("MaxRAM")) => continue,
                (None, _) => (DEFAULT_JAVA_HEAP_FRACTION, Bytes(0)),
                (Some(_), _) if body.is_some_and(|body| body.contains_text("-Xmx")) && !is_derived => continue,
                (Some(heap), limit) => {
                    max_heap = max_heap.max(Some(heap).filter(|_| !is_derived));
                    let limit = limit.unwrap_or(heap);
                    let deduction = MAX_WRAPPER_DEDUCTION.min(limit / 4);
                    (heap.share_of(limit - deduction).unwrap_or(1.0).max(MIN_HEAP_FRACTION), deduction)
                }
            };
            let deduction_mib = deduction.share_of(Bytes::MIB).unwrap_or(0.0);
            fractions.extend(DerivedAmount::from_memory_fraction(fraction, deduction_mib, "java".into()));
        }
    }
    (fractions, max_heap)
}

/// Returns whether `count` can be reduced with the CPU count, which it must equal. A lower count is deliberate, and a
/// count that multiplies a buffer size would also change the memory usage.
fn can_rewrite_thread_count(script: &Script, single_thread_script: &Script, count: &LiteralCount) -> bool {
    let get_buffer_size =
        |script: &Script| script.get_body().compute_min_memory(count.value, 1).map(|(bytes, _)| bytes);
    count.value == script.request.parts[0].get_cpus_per_task()
        && get_buffer_size(single_thread_script) == get_buffer_size(script)
}
