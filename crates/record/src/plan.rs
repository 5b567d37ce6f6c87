//! Determines which processes a recorder monitors, and where it writes its output.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, ErrorKind, IsTerminal};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::{Path, PathBuf};
use std::time::Instant;

use jobsize_core::commands::CommandPattern;
use jobsize_core::job_id::LOCAL_PREFIX;
use jobsize_core::{Dialect, State};

use crate::allocation::{Allocation, ENVIRONMENT};
use crate::procfs::{self, Stat};
use crate::sample::PriorUsage;
use crate::sample::observer::Observations;
use crate::{Error, JobMetadata, Recording, recording_directory};

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// `None` if there is no home directory.
    pub data_dir: Option<PathBuf>,
    pub output: Option<PathBuf>,
    /// Seconds between samples. `None` selects an adaptive interval.
    pub interval: Option<f64>,
    pub name: Option<String>,
}

/// Callbacks into the host program, which parses scripts, queries schedulers and does all printing.
pub trait Host: Send + Sync + 'static {
    /// Adds the data from `script` and the input size to `metadata`. Both may be slow to read. It calls `on_parsed`
    /// once, as soon as it has the commands of `script` or else of the script that the recorded command runs.
    fn read_script(
        &self,
        metadata: &mut JobMetadata,
        script: Option<&ScriptProcess>,
        on_parsed: &dyn Fn(Vec<CommandPattern>),
    );
    /// Adds `observations` to `metadata`. It reads the state of files, so it may be slow.
    fn add_observations(&self, metadata: &mut JobMetadata, observations: &Observations);
    /// Adds the fields that require a scheduler query to `metadata`. Never called for an array task.
    fn query_scheduler(&self, metadata: &mut JobMetadata);
    /// Returns an error message unless the `--output` file at `path` may be overwritten.
    fn check_output(&self, path: &Path) -> Result<(), String>;
    /// Returns the job state implied by a kill message in `log`.
    fn find_kill_state(&self, log: &[u8]) -> Option<State>;
    /// Prints a summary of `recording`, which has only each node's last bucket: its totals are valid, but its memory
    /// sum across nodes is not.
    fn print_summary(&self, recording: &Recording, is_saved: bool);
    fn warn(&self, message: &str);
}

/// The process that interprets the job's script.
#[derive(Clone, Debug)]
pub struct ScriptProcess {
    pub path: PathBuf,
    pub(crate) pid: u32,
}

impl ScriptProcess {
    fn from_pid(pid: u32) -> Option<Self> {
        Some(Self { path: procfs::find_script(pid)?, pid })
    }

    /// Returns the script's arguments.
    pub fn read_arguments(&self) -> Option<Vec<String>> {
        let words = procfs::read_strings(self.pid, "cmdline")?;
        let index = words.iter().position(|word| Path::new(word).file_name() == self.path.file_name())?;
        Some(words[index + 1..].to_vec())
    }

    /// Returns the variables with which the script started.
    pub fn read_variables(&self) -> Option<BTreeMap<String, String>> {
        let entries = procfs::read_strings(self.pid, "environ")?;
        Some(entries.iter().filter_map(|entry| entry.split_once('=')).map(|(a, b)| (a.into(), b.into())).collect())
    }
}

pub struct Plan {
    pub metadata: JobMetadata,
    /// Set when the entire job is recorded, rather than a single command.
    pub allocation: Option<Allocation>,
    /// The root of the monitored process tree.
    pub root_pid: Option<u32>,
    pub script: Option<ScriptProcess>,
    pub prior_usage: PriorUsage,
    /// An environment variable set for a standalone command, which identifies the `srun` tasks that it launches.
    pub tag_variable: Option<(&'static str, String)>,
    /// The initial length of the job's log. Earlier content may report the kill of a previous attempt.
    pub log_start_offset: u64,
    /// The start of the recording, as monotonic time and Unix time.
    pub start_time: (Instant, f64),
    /// A path in the recordings directory. `None` if another recorder already writes a journal for these processes.
    pub journal_path: Option<PathBuf>,
    pub options: Options,
    /// Prevents other recorders on this node from recording the same processes.
    pub _lock: Option<UnixDatagram>,
}

impl Plan {
    /// Returns `None` if another recorder holds the lock and `options.output` is not set.
    pub fn from_command(options: Options, program: &Path) -> Option<Self> {
        let allocation = ENVIRONMENT.read_allocation();
        let is_nested = is_any_locked(&options, procfs::list_ancestors().map(|pid| pid.to_string()))
            || is_any_locked(&options, allocation.iter().map(|job| (&job.id, &job.host)));
        // An interactive or named command is recorded as a separate run, unless it is a parallel launcher.
        let is_launcher = ["srun", "mpirun", "mpiexec"].iter().any(|launcher| program.ends_with(launcher));
        let job = allocation.filter(|_| is_launcher || options.name.is_none() && !io::stdin().is_terminal());
        let own_pid = std::process::id();
        let lock = match &job {
            _ if is_nested => Err(AlreadyLocked),
            Some(job) => acquire_lock(&options, &(&job.id, &job.host)),
            None => acquire_lock(&options, &own_pid.to_string()),
        };
        match (job, lock) {
            (Some(job), Ok(lock)) => Some(Self::from_allocation(job, options, lock, PriorUsage::Excluded)),
            (_, Ok(lock)) => Some(Self::new_standalone(options, program, own_pid, lock).with_tag_variable(program)),
            (_, Err(AlreadyLocked)) if options.output.is_none() => None,
            (_, Err(AlreadyLocked)) => {
                Some(Self { journal_path: None, ..Self::new_standalone(options, program, own_pid, None) })
            }
        }
    }

    /// Returns the plan and the PID whose exit ends the recording, or `None` if another recorder holds the lock.
    pub fn from_parent_script(options: Options) -> Result<Option<(Self, u32)>, Error> {
        let job = ENVIRONMENT.read_allocation();
        let job_ancestors = job.as_ref().map(list_job_ancestors).unwrap_or_default();
        let runs_script = |&pid: &u32| procfs::find_script(pid).is_some();
        let parent = procfs::list_ancestors().next().filter(runs_script);
        let target_pid = job_ancestors.iter().copied().rfind(runs_script).or(job_ancestors.last().copied()).or(parent);
        let target_pid = target_pid.ok_or(Error::NothingToFollow)?;
        if is_any_locked(&options, procfs::list_ancestors().map(|pid| pid.to_string())) {
            return Ok(None);
        }
        let plan = match job {
            Some(job) => acquire_lock(&options, &(&job.id, &job.host))
                .map(|lock| Self::from_allocation(job, options, lock, PriorUsage::Included)),
            None => acquire_lock(&options, &target_pid.to_string()).map(|lock| {
                let script = ScriptProcess::from_pid(target_pid);
                let path = script.as_ref().map_or(Path::new(""), |script| &script.path);
                let mut plan = Self::new_standalone(options, path, target_pid, lock);
                plan.metadata.started = read_start_time(target_pid);
                Self { script, prior_usage: PriorUsage::Included, ..plan }
            }),
        };
        Ok(plan.ok().map(|plan| {
            (
                Self { root_pid: plan.root_pid.filter(|_| !job_ancestors.is_empty()).or(Some(target_pid)), ..plan },
                target_pid,
            )
        }))
    }

    /// Returns `None` if the node already has a recorder.
    pub fn from_other_node(options: Options, host: Option<String>) -> Option<Self> {
        let mut job = ENVIRONMENT.read_allocation()?;
        (job.host, job.in_step) = (host.or(job.host), true);
        let lock = acquire_lock(&options, &(&job.id, &job.host)).ok()?;
        Some(Self {
            root_pid: None,
            journal_path: None,
            ..Self::from_allocation(job, options, lock, PriorUsage::Included)
        })
    }

    fn with_tag_variable(self, program: &Path) -> Self {
        let is_on_path = |path| std::env::split_paths(&path).any(|directory| directory.join("srun").exists());
        let has_srun = program.ends_with("srun") || std::env::var_os("PATH").is_some_and(is_on_path);
        Self { tag_variable: has_srun.then(|| ("JOBSIZE_RUN", self.metadata.id.to_string())), ..self }
    }

    fn from_allocation(job: Allocation, options: Options, lock: Option<UnixDatagram>, prior_usage: PriorUsage) -> Self {
        let job_ancestors = list_job_ancestors(&job);
        let root_pid = job_ancestors.last().copied().unwrap_or(std::process::id());
        let mut metadata = job.metadata.clone();
        metadata.started = metadata.started.or(read_start_time(root_pid));
        let reports_attempt = match metadata.dialect {
            Dialect::Slurm => true,
            Dialect::Pbs | Dialect::Torque => false,
        };
        if !reports_attempt && !job.in_step {
            // PBS does not expose a rerun count to the job.
            metadata.attempt = Stat::from_pid(root_pid).map_or(0, |stat| stat.start_ticks);
        }
        let script = job_ancestors.iter().rev().find_map(|&pid| ScriptProcess::from_pid(pid)).filter(|_| !job.in_step);
        Self { allocation: Some(job), script, prior_usage, ..Self::new(metadata, root_pid, options, lock) }
    }

    fn new_standalone(options: Options, program: &Path, root_pid: u32, lock: Option<UnixDatagram>) -> Self {
        let name =
            options.name.clone().unwrap_or_else(|| program.file_name().unwrap_or_default().to_string_lossy().into());
        let mut metadata = JobMetadata {
            id: format!("{LOCAL_PREFIX}{:08x}", crate::generate_random_id() as u32).into(),
            name: name.into(),
            user: ENVIRONMENT.get_text(&["USER", "LOGNAME"]),
            node_list: procfs::get_host_name().into(),
            host_count: 1,
            ..JobMetadata::default()
        };
        metadata.submission.work_dir = std::env::current_dir().ok().map(|directory| directory.to_string_lossy().into());
        Self::new(metadata, root_pid, options, lock)
    }

    fn new(metadata: JobMetadata, root_pid: u32, options: Options, lock: Option<UnixDatagram>) -> Self {
        let journal_path =
            options.data_dir.as_ref().map(|data_dir| recording_directory::generate_journal_path(data_dir, &metadata));
        Self {
            metadata,
            allocation: None,
            root_pid: Some(root_pid),
            script: None,
            prior_usage: PriorUsage::None,
            tag_variable: None,
            start_time: (Instant::now(), crate::get_unix_time()),
            log_start_offset: crate::outcome::get_log_length().unwrap_or(0),
            journal_path,
            options,
            _lock: lock,
        }
    }
}

/// Returns the ancestor PIDs that belong to `job`, nearest first.
fn list_job_ancestors(job: &Allocation) -> Vec<u32> {
    procfs::list_ancestors().take_while(|&pid| procfs::has_variables(pid, &job.marker_variables)).collect()
}

fn read_start_time(pid: u32) -> Option<f64> {
    Stat::from_pid(pid)
        .map(|stat| crate::format::bucket::round_to_thousandths(crate::get_unix_time() - stat.get_age_seconds()))
}

struct AlreadyLocked;

/// Returns the abstract socket address for `lock_key`. Binding it acts as a node-local lock that needs no file and is
/// released when its process exits. No data is sent to it.
fn compute_lock_address(options: &Options, lock_key: &impl Hash) -> io::Result<SocketAddr> {
    let mut hasher = DefaultHasher::new();
    (rustix::process::getuid().as_raw(), &options.data_dir, lock_key).hash(&mut hasher);
    SocketAddr::from_abstract_name(format!("jobsize-record-{:016x}", hasher.finish()))
}

fn acquire_lock(options: &Options, lock_key: &impl Hash) -> Result<Option<UnixDatagram>, AlreadyLocked> {
    match compute_lock_address(options, lock_key).and_then(|socket_address| UnixDatagram::bind_addr(&socket_address)) {
        Err(error) if error.kind() == ErrorKind::AddrInUse => Err(AlreadyLocked),
        socket => Ok(socket.ok()),
    }
}

fn is_any_locked(options: &Options, mut lock_keys: impl Iterator<Item = impl Hash>) -> bool {
    let Ok(socket) = UnixDatagram::unbound() else { return false };
    lock_keys.any(|lock_key| {
        compute_lock_address(options, &lock_key).and_then(|socket_address| socket.connect_addr(&socket_address)).is_ok()
    })
}
