//! The subset of sacct's JSON job schema that jobsize uses.

use jobsize_core::job::Caveat;
use jobsize_core::job::RECORDER_STEP;
use jobsize_core::{Bytes, CpuTime, Job, Resources, Seconds, State, Text};
use serde::Deserialize;

use super::lenient::LenientValue;
use crate::slurm::record::name_snakemake_job;
use crate::slurm::values::{self, RequestedMemory, Tres};
use crate::slurm::{Record, Step};

/// Defines structs in which every field is optional.
macro_rules! define_lenient_structs {
    ($($name:ident { $($(#[$note:meta])* $field:ident: $kind:ty),+ $(,)? })+) => {$(
        #[derive(Default, Deserialize)]
        #[serde(default)]
        pub struct $name { $($(#[$note])* $field: $kind),+ }
    )+};
}

define_lenient_structs! {
    Comment { administrator: LenientValue, job: LenientValue }
    Array { job_id: LenientValue, task_id: LenientValue, task: LenientValue }
    Het { job_id: LenientValue, job_offset: LenientValue }
    Required { #[serde(rename = "CPUs")] cpus: LenientValue, memory_per_cpu: LenientValue, memory_per_node: LenientValue }
    JobState { current: LenientValue }
    ExitStatus { return_code: LenientValue, signal: Option<Signal> }
    Signal { #[serde(alias = "signal_id")] id: LenientValue }
    Times { elapsed: LenientValue, submission: LenientValue, start: LenientValue, end: LenientValue, limit: LenientValue, total: CpuTimeJson }
    CpuTimeJson { seconds: LenientValue, microseconds: LenientValue }
    JobTres { allocated: Option<Vec<TresEntry>>, requested: Option<Vec<TresEntry>> }
    TresEntry { #[serde(rename = "type")] kind: LenientValue, name: LenientValue, count: LenientValue }
    StepJson { step: StepName, state: LenientValue, exit_code: ExitStatus, time: Times, nodes: CountAndRange, tasks: CountAndRange, tres: StepTres }
    StepName { id: LenientValue, name: LenientValue }
    CountAndRange { count: LenientValue, range: LenientValue }
    StepTres { allocated: Option<Vec<TresEntry>>, /** Despite the name, this is measured use. */ requested: MeasuredTres }
    MeasuredTres { max: Option<Vec<TresEntry>>, total: Option<Vec<TresEntry>> }
    JobJson {
        job_id: LenientValue, name: LenientValue, user: LenientValue, account: LenientValue, cluster: LenientValue, partition: LenientValue, nodes: LenientValue,
        allocation_nodes: LenientValue, restart_cnt: LenientValue, working_directory: LenientValue, submit_line: LenientValue,
        stdout_expanded: LenientValue, stderr_expanded: LenientValue, comment: Comment, array: Array, het: Het, required: Required,
        state: JobState, exit_code: ExitStatus, time: Times, tres: JobTres, steps: Option<Vec<StepJson>>,
    }
}

impl ExitStatus {
    fn get_code(&self) -> Option<i32> {
        self.return_code.as_number()?.try_into().ok()
    }

    fn get_signal(&self) -> Option<u8> {
        self.signal.as_ref()?.id.as_number()?.try_into().ok().filter(|&signal| signal > 0)
    }
}

impl CpuTimeJson {
    fn to_cpu_time(&self) -> Option<CpuTime> {
        Some(
            CpuTime::from(Seconds(self.seconds.as_number()?))
                + CpuTime(self.microseconds.as_number().unwrap_or(0) / 1000),
        )
    }
}

/// Converts `entries` to a `Tres`. Allocated memory is in MiB.
fn parse_tres(entries: &Option<Vec<TresEntry>>) -> Tres {
    let mut result = Tres::default();
    for entry in entries.iter().flatten() {
        let count = entry.count.as_number();
        match entry.kind.as_str() {
            "mem" => result.set("mem", count.map(|mib| mib.saturating_mul(Bytes::MIB.0))),
            "gres" => result.set(&format!("gres/{}", entry.name.as_str()), count),
            kind => result.set(kind, count),
        }
    }
    result
}

/// Returns the usage of `tres_name` in `entries`. Memory is in bytes, and CPU time in milliseconds.
fn find_tres_usage(entries: &Option<Vec<TresEntry>>, tres_name: &str) -> Option<u64> {
    entries
        .iter()
        .flatten()
        .find(|entry| entry.kind.as_str() == tres_name || entry.name.as_str() == tres_name)?
        .count
        .as_number()
}

impl JobJson {
    pub fn has_id(&self) -> bool {
        self.job_id.as_number().is_some()
    }

    /// Returns the job ID in sacct's table format, and the raw ID if it differs.
    fn format_ids(&self) -> (Text, Text) {
        let raw_id = Text::from(self.job_id.as_number().unwrap_or(0).to_string());
        let part = |parent_id: &LenientValue, part: &LenientValue| {
            parent_id.as_number().filter(|&id| id > 0).zip(part.as_number())
        };
        match (part(&self.array.job_id, &self.array.task_id), part(&self.het.job_id, &self.het.job_offset)) {
            (Some((array, task)), _) => (format!("{array}_{task}").into(), raw_id),
            (_, Some((parent_id, component))) => (format!("{parent_id}+{component}").into(), raw_id),
            _ if self.array.task.as_str().is_empty() => (raw_id, Text::default()),
            // Some versions give the pending tasks as a bit mask.
            _ if self.array.task.as_str().starts_with("0x") => (format!("{raw_id}_[...]").into(), Text::default()),
            _ => (format!("{raw_id}_[{}]", self.array.task.as_str()).into(), Text::default()),
        }
    }

    pub fn fill_record(self, record: &mut Record) {
        let (id, raw_id) = self.format_ids();
        let state = values::parse_state(self.state.current.as_str()).unwrap_or_default();
        let mut job = Job {
            id: id.into(),
            raw_id,
            state,
            cluster: self.cluster.into_text(),
            name: self.name.into_text(),
            user: self.user.into_text(),
            account: self.account.into_text(),
            queue: self.partition.into_text(),
            submitted: self.time.submission.as_timestamp(),
            started: self.time.start.as_timestamp(),
            ended: self.time.end.as_timestamp(),
            // Slurm 22.05 writes 0 for a job that failed with any code.
            exit_code: self.exit_code.get_code().filter(|&code| code > 0 || state != State::Failed),
            signal: self.exit_code.get_signal(),
            requested: Resources {
                nodes: self.allocation_nodes.as_count(),
                seconds: self.time.limit.as_count().map(|minutes| Seconds::MINUTE * minutes),
                ..Resources::default()
            },
            specified_cpus: self.required.cpus.as_count(),
            node_list: Some(self.nodes.into_text()).filter(|list| !values::is_absent(list)).unwrap_or_default(),
            ..Job::default()
        };
        job.used.elapsed = self.time.elapsed.as_number().map(Seconds);
        if self.restart_cnt.as_number() > Some(0) {
            job.add_caveat(Caveat::EarlierAttemptsMissing);
        }
        let submission_fields = [self.working_directory, self.submit_line, self.stdout_expanded, self.stderr_expanded];
        let submission = job.submission_mut();
        [submission.work_dir, submission.command_line, submission.stdout_path, submission.stderr_path] =
            submission_fields.map(|text| Some(text.into_text().into_string()).filter(|text| !text.is_empty()));
        name_snakemake_job(&mut job, self.comment.job.as_str());
        let mib = |value: &LenientValue| value.as_count().map(|mib| Bytes::MIB * mib);
        let per_cpu = mib(&self.required.memory_per_cpu).map(RequestedMemory::PerCpu);
        *record = Record {
            job,
            allocated: parse_tres(&self.tres.allocated),
            requested: parse_tres(&self.tres.requested),
            requested_memory: per_cpu.or(mib(&self.required.memory_per_node).map(RequestedMemory::PerNode)),
            total_cpu_time: self.time.total.to_cpu_time(),
            admin_comment: self.comment.administrator.into_text().into_string(),
            steps: self
                .steps
                .into_iter()
                .flatten()
                .filter(|step| step.step.name.as_str() != RECORDER_STEP)
                .map(StepJson::into_step)
                .collect(),
            has_missing_steps: false,
        };
    }
}

impl StepJson {
    fn into_step(self) -> Step {
        let (allocated, used) = (parse_tres(&self.tres.allocated), &self.tres.requested);
        let name = match self.step.id {
            LenientValue::Number(number @ ..0xffff_fff0) => number.to_string().into(),
            LenientValue::String(id) => id.rsplit('.').next().unwrap_or_default().into(),
            _ => self.step.name.into_text(),
        };
        let mut step = Step {
            name,
            state: values::parse_state(self.state.as_str()).unwrap_or_default(),
            exit_code: self.exit_code.get_code(),
            signal: self.exit_code.get_signal(),
            started: self.time.start.as_timestamp(),
            ended: self.time.end.as_timestamp(),
            elapsed: self.time.elapsed.as_number().map(Seconds),
            nodes: self.nodes.count.as_count(),
            node_list: self.nodes.range.into_text(),
            tasks: self.tasks.count.as_count(),
            cpus: allocated.cpus,
            memory_limit: allocated.memory,
            cpu_time: self.time.total.to_cpu_time(),
            max_task_memory: find_tres_usage(&used.max, "mem").map(Bytes),
            mean_task_memory: None,
            total_task_memory: find_tres_usage(&used.total, "mem").map(Bytes),
            gpu_utilization_percent: find_tres_usage(&used.total, "gpuutil"),
            gpu_memory: find_tres_usage(&used.total, "gpumem").map(Bytes),
        };
        step.merge_cpu_time(find_tres_usage(&used.total, "cpu").map(CpuTime));
        step
    }
}
