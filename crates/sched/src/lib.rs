//! Reads Slurm, PBS and Torque job records from files or by querying the scheduler's commands.

pub mod clock;
pub mod command;
mod error;
mod format_detection;
mod input;
mod job_table;
pub mod logs;
mod normalize;
pub mod pbs;
pub mod probe;
pub mod queue;
mod scheduler;
mod sink;
mod slurm;
pub mod submission;
mod summaries;
mod unsupported;

use command::find_path_index;
pub use error::{Error, Result};
pub use format_detection::read_jobs;
pub use input::Input;
pub use normalize::finish_logged_job;
pub use scheduler::{Query, Scheduler, UserFilter, WindowQuery};
pub use sink::{ReadStats, Reader, Sink};

/// Returns the scheduler whose commands are on the `PATH`. Slurm takes precedence within one directory, because it
/// ships wrappers with the PBS command names.
/// If both are installed, `JOBSIZE_SCHEDULER` selects one; otherwise PBS is preferred inside a PBS job.
pub fn detect_scheduler() -> Option<Box<dyn Scheduler>> {
    let is_set = |variable| std::env::var_os(variable).is_some();
    let prefers_pbs =
        || is_set("PBS_JOBID") && !is_set("SLURM_JOB_ID") || find_path_index("qstat") < find_path_index("sbatch");
    match &*std::env::var("JOBSIZE_SCHEDULER").unwrap_or_default().to_lowercase() {
        "slurm" => slurm::detect_scheduler(),
        "pbs" | "torque" => pbs::detect_scheduler(),
        "none" => None,
        _ if prefers_pbs() => pbs::detect_scheduler().or_else(slurm::detect_scheduler),
        _ => slurm::detect_scheduler().or_else(pbs::detect_scheduler),
    }
}
