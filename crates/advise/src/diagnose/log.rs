//! Findings for the causes of failure that a job's log shows. They quote the log, so only `report` shows them.
//!
//! # Findings: What its log shows
//!
//! - `command-not-found`, `module-not-found`: An unknown command, module or conda environment.
//! - `package-not-found`: A missing Python, R, Perl or Julia package, or shared library.
//! - `missing-file`, `permission-denied`, `disk-full`: A file that is missing or can't be used, or a full quota or file
//!   system.
//! - `allocation-failed`, `gpu-allocation-failed`: A program ran out of host or GPU memory.

use jobsize_core::log::{FailureCause, LogExcerpt};
use jobsize_core::{Finding, Severity};

pub fn diagnose_log(log: &LogExcerpt) -> impl Iterator<Item = Finding> {
    log.causes.iter().map(|(cause, line)| {
        let (rule, summary, help) = match cause {
            FailureCause::CommandNotFound => (
                "command-not-found",
                "A command was not found",
                "Correct its name, or load its module or environment earlier in the script.",
            ),
            FailureCause::ModuleNotFound => (
                "module-not-found",
                "A module or environment was not found",
                "Check its name and version with `module avail` or `conda env list`.",
            ),
            FailureCause::PackageNotFound => (
                "package-not-found",
                "A module, package or library that the program imports was not found",
                "Activate the environment that has it in the script, or install it.",
            ),
            FailureCause::MissingFile => (
                "missing-file",
                "A file or directory is missing",
                "Check the path, and the directory in which the job starts.",
            ),
            FailureCause::PermissionDenied => (
                "permission-denied",
                "Access to a file was denied",
                "Check its permissions. A program needs `chmod +x`, and some directories are read-only on nodes.",
            ),
            FailureCause::DiskFull => (
                "disk-full",
                "A disk quota or file system is full",
                "Delete files, or write to scratch space. A quota may also limit the number of files.",
            ),
            FailureCause::HostMemory => (
                "allocation-failed",
                "A program ran out of host memory",
                "Ask for more memory, and raise any heap size.",
            ),
            FailureCause::GpuMemory => (
                "gpu-allocation-failed",
                "A program ran out of GPU memory",
                "Use a smaller batch or model, or a GPU with more memory.",
            ),
        };
        Finding::new(Severity::Error, rule, format!("{summary}. {} says: {}", log.path, line.trim())).with_help(help)
    })
}
