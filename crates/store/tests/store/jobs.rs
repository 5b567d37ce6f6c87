//! Job fixtures and a random job generator.

use std::sync::Arc;

use fastrand::Rng;
use jobsize_core::job::{Caveat, Submission};
use jobsize_core::series::{BucketStats, GpuSeries, Metric, NodeSeries, Tracks};
use jobsize_core::usage::{Bound, CommandUsage, GpuUsage, Measurement, Memory, MemoryMetric, Source, Usage};
use jobsize_core::work::WorkIdentity;
use jobsize_core::{Bytes, CpuTime, Dialect, Job, Resources, Seconds, Series, State, Text};

pub const START_TIME: i64 = 1_700_000_000;

/// Returns a completed 100 s job that started `number` minutes after `START_TIME`.
pub fn create_job(number: i64) -> Job {
    let started = START_TIME + number * 60;
    Job {
        id: number.to_string().into(),
        name: "fit".into(),
        user: "ana".into(),
        state: State::Completed,
        submitted: Some(started - 5),
        started: Some(started),
        ended: Some(started + 100),
        used: Usage { elapsed: Some(Seconds(100)), ..Usage::default() },
        ..Job::default()
    }
}

/// Generates a random value, or `None`, for every field. It avoids `..`, so that a new field causes a compile error.
pub struct JobGenerator {
    random: Rng,
    /// The upper bound of `generate_amount`.
    max_amount: u64,
}

impl JobGenerator {
    pub fn new(seed: u64, max_amount: u64) -> Self {
        Self { random: Rng::with_seed(seed), max_amount }
    }

    pub fn generate_job(&mut self, number: u32) -> Job {
        use Caveat::*;
        let caveats = [
            StatusAssumed,
            SavedByJob,
            UnreportedKill,
            FewPolls,
            ImpossibleCpu,
            Untracked,
            EarlierAttemptsMissing,
            CpuTimeLimit,
            WholeNodes,
            NeedsCache,
        ];
        Job {
            summary: None,
            waiting: None,
            id: format!("{number}{}", self.choose_item(&["", "_7", "+1", "[3].head"])).into(),
            raw_id: self.generate_text(),
            cluster: self.generate_text(),
            dialect: self.choose_item(&[Dialect::Slurm, Dialect::Pbs, Dialect::Torque]),
            name: self.generate_text(),
            user: self.generate_text(),
            account: self.generate_text(),
            queue: self.generate_text(),
            submitted: self.generate_option(Self::generate_time),
            started: self.generate_option(Self::generate_time),
            ended: self.generate_option(Self::generate_time),
            state: self.choose_item(&State::ALL),
            exit_code: self.generate_option(|generator| generator.random.i32(..)),
            signal: self.generate_option(|generator| generator.random.u8(..)),
            requested: Resources {
                nodes: self.generate_count(),
                cpus: self.generate_count(),
                gpus: self.generate_count(),
                mem_bytes: self.generate_bytes(),
                seconds: self.generate_option(Self::generate_amount).map(Seconds),
            },
            specified_cpus: self.generate_count(),
            request_spec: self.generate_text(),
            tasks: self.generate_count(),
            billing: self.generate_option(Self::generate_amount),
            gpu_type: self.generate_text(),
            node_list: self.generate_text(),
            used: Usage {
                commands: self.generate_vec(|generator| CommandUsage {
                    program: generator.generate_text(),
                    mem_bytes: generator.generate_bytes(),
                    ..CommandUsage::default()
                }),
                elapsed: self.generate_option(Self::generate_amount).map(Seconds),
                cpu: self.generate_option(|generator| generator.generate_measurement(CpuTime)),
                memory: self.generate_option(Self::generate_memory),
                gpus: self.generate_vec(Self::generate_gpu_usage),
            },
            caveats: caveats.into_iter().filter(|_| self.random.bool()).collect(),
            submission: self
                .generate_option(Self::generate_submission)
                .filter(|generator| *generator != Submission::default())
                .map(Box::new),
            series: self.generate_option(|generator| {
                Arc::new(Series { nodes: generator.generate_vec(Self::generate_node_series) })
            }),
        }
    }

    fn generate_memory(&mut self) -> Memory {
        Memory {
            peak: self.generate_measurement(Bytes),
            max_per_node: Bytes(self.generate_amount()),
            max_per_task: self.generate_bytes(),
            upper_bound: self.generate_bytes(),
            metric: self.choose_item(&[
                MemoryMetric::Unknown,
                MemoryMetric::Rss,
                MemoryMetric::Pss,
                MemoryMetric::AnonShmem,
                MemoryMetric::WithCache,
            ]),
        }
    }

    fn generate_measurement<T>(&mut self, from_u64: fn(u64) -> T) -> Measurement<T> {
        use Source::*;
        Measurement {
            value: from_u64(self.generate_amount()),
            bound: self.choose_item(&[Bound::Exact, Bound::AtLeast, Bound::AtMost]),
            source: self.choose_item(&[Snapshot, Summary, Accounting, Monitoring, Sampled, Cgroup]),
        }
    }

    fn generate_gpu_usage(&mut self) -> GpuUsage {
        GpuUsage {
            metrics: self
                .generate_option(|generator| {
                    (Metric::GpuSmActivity, Measurement::new_exact(generator.random.f64(), Source::Sampled))
                })
                .into_iter()
                .collect(),
            utilization: self.generate_option(|generator| generator.random.f64()),
            utilization_is_peak: self.random.bool(),
            averaged: self.random.bool(),
            mem_bytes: self.generate_bytes(),
            mem_total_bytes: self.generate_bytes(),
            model: self.generate_option(Self::generate_text),
        }
    }

    fn generate_submission(&mut self) -> Submission {
        Submission {
            work: self.generate_option(|generator| WorkIdentity {
                arguments: generator.generate_option(Self::generate_text),
                ..WorkIdentity::default()
            }),
            work_dir: self.generate_path(),
            command_line: self.generate_path(),
            script_path: self.generate_path(),
            work_digest: self.generate_option(|generator| generator.random.u64(..)),
            input_bytes: self.generate_bytes(),
            stdout_path: self.generate_path(),
            stderr_path: self.generate_path(),
        }
    }

    fn generate_node_series(&mut self) -> NodeSeries {
        NodeSeries {
            host: self.generate_text(),
            started: self.random.f64() * 2e9,
            bucket_ends: self.generate_vec(|generator| generator.random.f64()),
            cpus: self.generate_count(),
            memory_limit: self.generate_bytes(),
            tracks: self.generate_tracks(),
            gpus: self.generate_vec(|generator| GpuSeries {
                uuid: generator.generate_text(),
                model: generator.generate_text(),
                memory_total: generator.generate_bytes(),
                energy_joules: generator.generate_option(|generator| generator.random.f64()),
                tracks: generator.generate_tracks(),
            }),
        }
    }

    fn generate_tracks(&mut self) -> Tracks {
        use Metric::*;
        let metrics = [
            BusyCores,
            Processes,
            Threads,
            RunnableThreads,
            Memory,
            Cache,
            Read,
            Written,
            IoWait,
            GpuBusy,
            GpuTensor,
            GpuMemory,
            GpuPower,
        ];
        let generate_bucket = |generator: &mut Self| BucketStats {
            min: generator.random.f32(),
            mean: generator.random.f32(),
            max: generator.random.f32(),
        };
        self.generate_vec(|generator| {
            (
                generator.choose_item(&metrics),
                generator.generate_vec(|generator| generator.generate_option(generate_bucket)),
            )
        })
        .into_iter()
        .collect()
    }

    fn generate_text(&mut self) -> Text {
        let generate_fragment = |generator: &mut Self| {
            generator.choose_item(&["a", "模拟", "=1", ",", "\"", "\n", " ", "|", "a name too long to be inline"])
        };
        self.generate_vec(generate_fragment).concat().into()
    }

    fn generate_path(&mut self) -> Option<String> {
        self.generate_option(|generator| format!("/{}", generator.generate_text()))
    }

    fn generate_time(&mut self) -> i64 {
        self.random.i64(-1000..4_000_000_000)
    }

    fn generate_amount(&mut self) -> u64 {
        self.random.u64(..=self.max_amount) >> self.random.u32(..40)
    }

    fn generate_bytes(&mut self) -> Option<Bytes> {
        self.generate_option(Self::generate_amount).map(Bytes)
    }

    fn generate_count(&mut self) -> Option<u32> {
        self.generate_option(|generator| generator.random.u32(..))
    }

    fn choose_item<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    fn generate_option<T>(&mut self, generate: impl FnOnce(&mut Self) -> T) -> Option<T> {
        (self.random.u8(..4) > 0).then(|| generate(self))
    }

    fn generate_vec<T>(&mut self, mut generate: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..self.random.usize(..4)).map(|_| generate(self)).collect()
    }
}
