//! Why the sizer decided as it did. Each reason holds its numbers, and is formatted only when it is shown.

use derive_more::Display;
use jobsize_core::text::{format_count, format_job_ids};
use jobsize_core::{Bytes, JobId, Seconds, State};
use jobsize_model::{Estimate, Resource, Risk};

use super::scale::{ScaleCause, format_factor};

/// A `String` in a variant quotes the script, or names a GPU share.
#[derive(Clone, Debug, Display, PartialEq)]
pub enum Reason {
    // Any resource.
    #[display("pinned by you")]
    Pinned,
    #[display("{_0}")]
    StudyResult(String),
    #[display("as in the study's trial")]
    SameAsTrial,
    #[display("no run to go by")]
    NoRuns,
    #[display("no run is known to have done this work")]
    NoRunOfThisWork,
    #[display("a larger run may be missing")]
    IncompleteEvidence,
    #[display("job {_0} was killed before it showed its full need")]
    UnresolvedKill(JobId),
    #[display("part of the array has not ended, and the slowest tasks end last")]
    ArrayUnfinished,
    #[display(
        "only {measured_count} of the array's {task_count} tasks have finished a run; --work 1 says that they are typical"
    )]
    ArrayPartlyMeasured { measured_count: u64, task_count: u64 },
    #[display("it may need all of this: {} times what was measured, {_1}", format_factor(*_0))]
    MayNeedAll(f64, ScaleCause),
    #[display("not measured")]
    NotMeasured,
    #[display("the reading is only a lower bound")]
    LowerBound,
    #[display("what `{_0}` starts seems to be missing from the readings")]
    UntrackedLauncher(String),
    #[display("the records don't say which chunk used which")]
    ChunksIndistinct,
    #[display("the job holds whole nodes, so a cut frees nothing")]
    WholeNodes,
    #[display("the least that the queue takes")]
    QueueMinimum,
    #[display("about right")]
    AboutRight,
    #[display("a cut would be too small to matter")]
    ReductionTooSmall,
    #[display("room for the script's own `{_0}`")]
    ScriptSetting(String),
    #[display("{}", _1.format_explanation(|amount| format_amount(*_0, amount)))]
    Estimated(Resource, Box<Estimate>),
    /// From an estimator that the caller supplied, which gives no evidence.
    #[display("estimated from similar runs")]
    EstimatedByCaller,
    #[display("GPU use fell from {:.0}% to {:.0}% with less", before * 100.0, after * 100.0)]
    GpuUtilizationFell { before: f64, after: f64 },
    #[display("the same total as before; {_0}")]
    SameTotal(Box<Reason>),
    #[display("{_0}{_1}")]
    Qualified(Box<Reason>, Qualifier),

    // Time.
    #[display("job {_0} ran out of time at {}", _1.format_duration())]
    TimedOut(JobId, Seconds),
    #[display("job {_0} ran until its --signal, so it stops itself at any limit")]
    StopsOnSignal(JobId),
    #[display("job {_0} used what --time-min let it have, so it may fit its work to any limit")]
    FillsTimeMin(JobId),
    #[display("the script expects to end as {}, so its time is yours to choose", _0.as_str())]
    ExpectedEnd(State),
    #[display("{_0} waits for other jobs, and their queue wait is not its own")]
    WaitsForJobs(String),
    #[display("short work, with minutes of room for a slow start")]
    ShortRun,
    #[display("{}{scale}, plus {}, rounded up", measured.format_duration(), headroom.format_duration())]
    ScaledTime { measured: Seconds, scale: Qualifier, headroom: Seconds },
    #[display("one run only, so room for one twice as slow")]
    SingleRun,
    #[display("{}, plus {:.0}%", format_longest(*run_count), (factor - 1.0) * 100.0)]
    LongestRun { run_count: usize, factor: f64 },
    #[display("enough for {} even if the work came in bursts", format_count(*_0, "CPU"))]
    TimeOnFewerCpus(u32),
    #[display("it needs more than the {_0} allowed: checkpoint or split the work")]
    ExceedsMaxTime(Seconds),
    #[display("the most allowed")]
    MaxAllowed,
    #[display("the input is larger than any measured, so job {_0} is scaled up to it")]
    LargerInput(JobId),
    #[display("job {_0} had already run for {}", _1.format_duration())]
    TimeAlreadyUsed(JobId, Seconds),
    #[display("job {_0} ran out of CPU time at {}, so at least double cput", _1.format_duration())]
    CpuTimeExceeded(JobId, Seconds),
    #[display("the work takes {} of CPU time, plus 50%", _0.format_duration())]
    CpuTimeNearLimit(Seconds),

    // CPUs.
    #[display("the busy cores, rounded up")]
    BusyCores,
    #[display("the busy cores, plus room to feed the GPU")]
    BusyCoresWithGpu,
    #[display(
        "the GPU was {:.0}% busy while {} stayed saturated; raise the loader's workers too",
        utilization * 100.0,
        format_count(*cpu_count, "CPU")
    )]
    GpuStarved { cpu_count: u32, utilization: f64 },
    #[display("saturated while the GPU waited, but more would exceed its share of the node")]
    StarvedAtGpuShare,
    #[display("the queue takes multiples of {_0}")]
    CpuMultiple(u32),
    #[display("the script sets `{_0}`; change both or neither")]
    HardCodedThreads(String),
    #[display("so that `{_0}` covers the busy cores")]
    CpuFraction(String),
    #[display("the site gives a CPU for each {_0} of memory")]
    MemoryCapAddsCpus(Bytes),
    #[display("{_0} reads the CPU count, and may hold some back from its workers")]
    ReadsCpuCount(String),
    #[display("the CPU count sets what {_0} computes, so fewer would change the result")]
    ResultFollowsCpus(String),
    #[display("threads waited while CPUs stood idle")]
    ThreadsThrottled,
    #[display("well used")]
    WellUsed,
    #[display("{_0} duplicates of one serial program; one task may do")]
    DuplicateTasks(u32),
    #[display("one for each task; fewer tasks would change the computation")]
    OneCpuPerTask,
    #[display("the least there is")]
    SingleCpu,
    #[display("they hold MPI ranks; fewer would change the computation")]
    MpiRanks,
    #[display("the script runs steps side by side, and on fewer they would take turns")]
    ConcurrentSteps,
    #[display("`{_0}` may run a command on each, and on fewer they would take turns")]
    WorkerPool(String),
    #[display("the pinned memory would shrink with them")]
    PinnedMemoryFollowsCpus,
    #[display("no run has had more than {_0}, and those were all busy")]
    SaturatedOnFewerCpus(u32),
    #[display("inside {_0} ({_1})")]
    CpusWithinGpuShare(String, u32),
    #[display("on fewer, bursts of work might not end within {}", _0.format_duration())]
    BurstsWithinLimit(Seconds),
    #[display("all {cpu_count} were busy, with {runnable_threads:.0} threads ready to run")]
    Saturated { cpu_count: u32, runnable_threads: f64 },
    #[display("job {_0} had too few")]
    HadTooFewCpus(JobId),

    // Nodes and GPUs.
    #[display("{} did nothing from start to end", format_count(*_0, _1))]
    Idle(u32, &'static str),
    #[display("some were idle, but the script's launcher spreads ranks over them")]
    LauncherUsesIdleNodes,
    #[display("they change the computation; `jobsize study` can test fewer")]
    NeedsStudy,
    #[display("never used: fix the program, or ask for none")]
    GpusNeverUsed,
    #[display("nothing in the script starts work beyond the first node")]
    NoLauncher,
    #[display("{_0} idle, but the script sets `{_1}`; change both or neither")]
    HardCodedGpus(u32, String),
    #[display("{_0} idle, but each task or node holds its own")]
    GpusBoundToTasks(u32),
    #[display("VRAM peaked at {_0}{}", _1.map_or(String::new(), |total| format!(" of {total}")))]
    VramPeak(Bytes, Option<Bytes>),
    #[display("in use")]
    GpuInUse,

    // Memory.
    #[display("{scope}{}, plus {headroom}, rounded up", scale.as_ref().map_or(String::new(), Qualifier::to_string))]
    MemoryPeak { scope: PeakScope, scale: Option<Qualifier>, headroom: Headroom },
    #[display("{_0} sizes its buffers from the memory request")]
    ReadsMemoryLimit(String),
    #[display("room for the {_0} heap that Java was given")]
    ObservedHeap(Bytes),
    #[display("this site's figure includes file cache; `jobsize record` shows the real need")]
    IncludesCache,
    #[display("job {_0} had to re-read its files with less")]
    RereadFiles(JobId),
    #[display("job {_0} ran out of memory at {_1}")]
    OutOfMemory(JobId, Bytes),
    #[display("job {id} reached {peak}, and the script allows {limit}; that plus {:.0}%", (factor - 1.0) * 100.0)]
    MemoryNearLimit { id: JobId, peak: Bytes, limit: Bytes, factor: f64 },
    #[display("it needs more, but {_0} is the most allowed")]
    ExceedsMaxMemory(Bytes),
    #[display("all that the node has")]
    AllNodeMemory,
    #[display("a cut could lose the extra CPUs that the job gets and uses")]
    MemoryProvidesCpus,
    #[display("measured on {} only, and more threads may need more", format_count(*_0, "CPU"))]
    MeasuredOnFewerCpus(u32),
    #[display("seff shows one step, and the script runs several at once; use sacct's record")]
    OnlyOneStepMeasured,
    #[display("several commands with `{_0}` may run at once")]
    RepeatedHeap(String),
    #[display("the size in `{_0}` is not known before the job runs")]
    UnknownHeapSize(String),
    #[display("files in /dev/shm count against the limit, but perhaps not in this reading")]
    SharedMemoryFiles,
    #[display("inside {_0} ({_1})")]
    MemoryWithinGpuShare(String, Bytes),
    #[display("the run was too short for polling to see its peak")]
    TooFewPolls,
    #[display("the job keeps re-reading files, and needs room to cache them")]
    NeedsFileCache,
    #[display("room for what job {_0} had already reached")]
    MemoryAlreadyUsed(JobId),
    #[display("the site gives or bills this much with these CPUs anyway")]
    IncludedMemory,
    #[display("room to feed the GPU")]
    GpuHostMemory,
    #[display("Torque limits virtual memory, which reached {_0}")]
    VirtualMemory(Bytes),
    #[display("the site's default is enough")]
    DefaultSuffices,
    #[display("neither the script nor the cluster sets a limit")]
    NoMemoryLimit,
    #[display("an `srun` on only some of the CPUs gets only their memory")]
    PartialStep,
    #[display("pmem limits each process, and one may need it all")]
    PerProcessLimit,
    #[display("so that `{_0}` covers the peak, with room")]
    MemoryFraction(String),
}

/// What a memory request is sized to hold.
#[derive(Clone, Copy, Debug, Display, PartialEq)]
pub enum PeakScope {
    #[display("the peak")]
    Job,
    #[display("the peak and the files that it keeps re-reading")]
    WithFileCache,
    #[display("the peak and {_0} of files in use")]
    WithActiveFiles(Bytes),
    #[display("the peak as this site counts it, with shared pages once for each process")]
    SummedRss,
    #[display("the peak, as Slurm may put most tasks on one node")]
    UnevenPlacement,
    #[display("the most that one node can have held ({_0})")]
    LargestNode(Bytes),
    #[display("the peak, wherever the tasks land")]
    AnyPlacement,
}

#[derive(Clone, Copy, Debug, Display, PartialEq)]
pub enum Headroom {
    #[display("{:.0}%", (_0 - 1.0) * 100.0)]
    Factor(f64),
    #[display("{_0}")]
    Fixed(Bytes),
}

/// Continues a [`Reason`].
#[derive(Clone, Debug, Display, PartialEq)]
pub enum Qualifier {
    #[display(", so at least double it")]
    AtLeastDoubled,
    #[display(", so twice that")]
    Doubled,
    #[display("; this is already well above")]
    AlreadyRaised,
    #[display(", and no run has measured its real peak")]
    PeakUnknown,
    #[display(", but was seen using more; that plus 25%")]
    ObservedAboveLimit,
    #[display("; cut to the most allowed")]
    Capped,
    #[display(", times {} {_1}", format_factor(*_0))]
    Scaled(f64, ScaleCause),
    #[display("; job {_0} finished before the cut, so back to its {_1}")]
    UndoneReduction(JobId, Bytes),
    #[display(", on the slowest node type that it can land on")]
    SlowestNodeType,
    #[display("; with --ntasks-per-node={_0}, since Slurm may otherwise crowd one node")]
    TasksPerNode(u32),
    #[display(", so back to {}", format_count(*_0, "CPU"))]
    RestoredCpus(u32),
    #[display(", so back to {_0}")]
    RestoredMemory(Bytes),
    #[display("; it would have killed {}", format_job_ids(_0, 3))]
    WouldHaveKilled(Vec<JobId>),
    #[display("; at a {_0} risk it would have killed {}", format_job_ids(_1, 3))]
    OutliersExcluded(Risk, Vec<JobId>),
}

impl Reason {
    pub(super) fn qualify(self, qualifier: Qualifier) -> Self {
        Self::Qualified(Box::new(self), qualifier)
    }
}

fn format_amount(resource: Resource, amount: u64) -> String {
    match resource {
        Resource::Memory => Bytes(amount).to_string(),
        Resource::Walltime => Seconds(amount).format_duration(),
    }
}

fn format_longest(run_count: usize) -> String {
    if run_count == 1 { "one run".to_owned() } else { format!("the longest of {run_count} runs") }
}
