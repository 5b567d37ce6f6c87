//! The paths that a script uses, found by evaluating its words without running it.

mod checkpoints;
mod commands;
mod location;
mod trace;
mod words;

use std::collections::{BTreeMap, BTreeSet};

pub use location::Location;

use crate::Script;

/// The job's environment: its inherited variables and script files.
pub trait JobEnvironment {
    /// Returns the value that the job inherits for `name`.
    fn get_variable(&self, name: &str) -> Option<String>;

    /// Returns the text of a shell script that the job runs or sources. `None` skips the file.
    fn read_script(&self, location: &Location) -> Option<String>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    /// An argument of a program whose options are not known.
    Unspecified,
    Write,
    Delete,
    ChangeDirectory,
    /// A git command that changes the repository that contains the location.
    ModifyRepository,
    /// sbatch or qsub, run in the location.
    SubmitJob,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PathUse {
    pub access: Access,
    pub location: Location,
    /// Byte offset in the job script. A use inside a called script has the offset of the call.
    pub offset: usize,
}

#[derive(Debug, Default)]
pub struct PathTrace {
    pub uses: Vec<PathUse>,
    /// Variables that are read with no default and no earlier assignment, each with the offset of its first read.
    pub inherited_variables: BTreeMap<String, usize>,
    /// Like `inherited_variables`, for reads with or without a default, and with the offset of every read.
    pub variable_reads: BTreeSet<(String, usize)>,
    /// Whether the job script reads an argument that has no default.
    pub requires_arguments: bool,
    /// The files whose existence makes the script skip work.
    pub checkpoints: Vec<Location>,
    /// The offset at which the script exceeded a limit of the analysis, so that later uses may be missing.
    pub truncated_at: Option<usize>,
}

impl Script {
    /// Traces the script as if it were submitted with `arguments` and started in `start_directory`,
    /// which is absolute or relative to the submit directory.
    pub fn trace_paths(
        &self,
        environment: &dyn JobEnvironment,
        arguments: &[String],
        start_directory: &str,
    ) -> PathTrace {
        trace::trace_script(self.text(), environment, arguments, start_directory)
    }
}

/// Returns whether `name`, of an option, variable or file, suggests an output path.
pub fn is_output_name(name: &str) -> bool {
    const STEMS: [&str; 9] =
        ["output", "outdir", "outfile", "result", "checkpoint", "ckpt", "save", "logdir", "workdir"];
    let name = name.to_ascii_lowercase();
    let mut words = name.split(|c: char| !c.is_ascii_alphabetic());
    words.any(|word| matches!(word, "out" | "log" | "logs" | "dest") || STEMS.iter().any(|stem| word.starts_with(stem)))
}

/// Returns whether Slurm or PBS, rather than the user, sets the variable `name` in a job.
pub fn is_scheduler_variable(name: &str) -> bool {
    name == "NCPUS" || ["SLURM_", "SLURMD_", "PBS_"].iter().any(|prefix| name.starts_with(prefix))
}
