//! The supported schedulers, and the facts about each that several modules need.
//!
//! Read a fact from [`Syntax`] or match exhaustively, so that a new `Dialect` fails to compile until it is handled.
//! Compare with `==` only for a feature of one scheduler, where every other scheduler takes the other branch.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Dialect {
    #[default]
    Slurm,
    /// PBS Professional and OpenPBS.
    Pbs,
    Torque,
}

/// How a scheduler's scripts are written and interpreted.
#[derive(Debug)]
pub struct Syntax {
    pub display_name: &'static str,
    pub submit_command: &'static str,
    pub directive_prefix: &'static str,
    /// Precedes a resource's name in a request: `--mem`, but `mem`.
    pub resource_prefix: &'static str,
    /// The canonical directive names of the time limit and the queue.
    pub time_directive: &'static str,
    pub queue_directive: &'static str,
    pub array_option: &'static str,
    pub export_option: &'static str,
    pub job_id_variable: &'static str,
    pub submit_directory_variable: &'static str,
    pub array_index_variable: &'static str,
    pub cpu_count_variable: &'static str,
    /// The resolution of a time limit, and the unit of a bare number.
    pub time_unit_seconds: u64,
    /// Whether a `#` comment may follow the options of a directive.
    pub allows_trailing_comment: bool,
    /// Whether it distributes tasks over distinct nodes, instead of placing equal chunks that may share a node.
    pub distributes_tasks: bool,
}

const SLURM: Syntax = Syntax {
    display_name: "Slurm",
    submit_command: "sbatch",
    directive_prefix: "#SBATCH",
    resource_prefix: "--",
    time_directive: "time",
    queue_directive: "partition",
    array_option: "--array",
    export_option: "--export",
    job_id_variable: "SLURM_JOB_ID",
    submit_directory_variable: "SLURM_SUBMIT_DIR",
    array_index_variable: "SLURM_ARRAY_TASK_ID",
    cpu_count_variable: "SLURM_CPUS_PER_TASK",
    time_unit_seconds: 60,
    allows_trailing_comment: true,
    distributes_tasks: true,
};

const PBS: Syntax = Syntax {
    display_name: "PBS",
    submit_command: "qsub",
    directive_prefix: "#PBS",
    resource_prefix: "",
    time_directive: "walltime",
    queue_directive: "queue",
    array_option: "-J",
    export_option: "-v",
    job_id_variable: "PBS_JOBID",
    submit_directory_variable: "PBS_O_WORKDIR",
    array_index_variable: "PBS_ARRAY_INDEX",
    cpu_count_variable: "NCPUS",
    time_unit_seconds: 1,
    allows_trailing_comment: false,
    distributes_tasks: false,
};

const TORQUE: Syntax = Syntax {
    display_name: "Torque",
    array_option: "-t",
    array_index_variable: "PBS_ARRAYID",
    cpu_count_variable: "PBS_NUM_PPN",
    allows_trailing_comment: false,
    ..PBS
};

impl Dialect {
    pub const ALL: [Self; 3] = [Self::Slurm, Self::Pbs, Self::Torque];

    pub const fn syntax(self) -> &'static Syntax {
        // A new variant also belongs in `ALL`, which the compiler does not check.
        match self {
            Self::Slurm => &SLURM,
            Self::Pbs => &PBS,
            Self::Torque => &TORQUE,
        }
    }

    /// Whether both use the same directive prefix, as PBS and Torque do.
    pub fn is_same_family(self, other: Self) -> bool {
        self.syntax().directive_prefix == other.syntax().directive_prefix
    }
}
