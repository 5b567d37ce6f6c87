//! The variables that a job starts with, and which of them are part of its work.

use std::collections::BTreeMap;

use jobsize_core::Dialect;
use jobsize_script::Script;
use jobsize_script::body::paths::is_scheduler_variable;

const AMBIENT_NAMES: &str = "ARCHIVE CPATH DISPLAY EDITOR EPOCHSECONDS EUID FUNCNAME GROUP HOME HOST HOSTNAME IFS LANG LINENO \
    LOCAL_RANK LOGNAME MANPATH OLDPWD OPTARG OPTIND OSTYPE PATH PIPESTATUS PPID PROJECT PS1 PS4 PWD RANDOM RANK REPLY \
    SECONDS SHELL TEMP TERM TMP TMPDIR TZ UID USER VIRTUAL_ENV WORK WORLD_SIZE _";
const AMBIENT_PREFIXES: &str = "APPTAINER BASH CONDA_ CUDA_ EBROOT EBVERSION HF_ JOBSIZE_ LC_ LD_ LMOD_ MASTER_ MKL_ MODULE \
    NCCL_ OMPI_ OMP_ OPENBLAS_ PMI PYTHON ROCR_ R_LIBS SINGULARITY SSH_ VSC_ WANDB_ XDG_";
const AMBIENT_SUFFIXES: &str = "CLASSPATH LIBRARY_PATH _HOME _KEY _PREFIX _ROOT _TOKEN";

/// Returns whether `name` describes the machine, the account or the software, rather than the work.
pub fn is_ambient(name: &str) -> bool {
    let names_input = ["DATA", "INPUT", "SAMPLE"].iter().any(|word| name.contains(word));
    is_scheduler_variable(name)
        || name.contains("SCRATCH")
        || AMBIENT_NAMES.split_ascii_whitespace().any(|known| known == name)
        || AMBIENT_PREFIXES.split_ascii_whitespace().any(|prefix| name.starts_with(prefix))
        || AMBIENT_SUFFIXES.split_ascii_whitespace().any(|suffix| name.ends_with(suffix)) && !names_input
}

pub struct JobVariables<'a> {
    /// The variables of `--export` or `-v`. One without a value takes the caller's.
    pub exported: Vec<(String, Option<String>)>,
    /// Whether the job also gets all of the caller's variables.
    pub inherits_all: bool,
    caller: &'a BTreeMap<String, String>,
    /// False if `caller` is a later shell, which shares only the ambient variables.
    is_caller_known: bool,
}

impl<'a> JobVariables<'a> {
    /// Returns the variables of a submission of `script`, which includes its command line.
    pub fn from_submission(script: &Script, caller: &'a BTreeMap<String, String>, is_caller_known: bool) -> Self {
        let inherits_all = match script.dialect {
            Dialect::Slurm => script
                .get_value("export")
                .is_none_or(|list| list.split(',').any(|item| item.eq_ignore_ascii_case("ALL"))),
            Dialect::Pbs | Dialect::Torque => script.get_directive("-V").is_some(),
        };
        Self { exported: script.list_exported_variables(), inherits_all, caller, is_caller_known }
    }

    /// Returns the variables of a running job whose initial environment is `environment`.
    pub fn from_environment(script: &Script, environment: &'a BTreeMap<String, String>) -> Self {
        let exported = script.list_exported_variables().into_iter().map(|(name, _)| (name, None)).collect();
        Self { exported, inherits_all: true, caller: environment, is_caller_known: true }
    }

    /// Returns the value of `name`, which is empty if it is unset. `None` if that is not known.
    pub fn get_value(&self, name: &str) -> Option<&str> {
        let caller_value = self.caller.get(name).map_or("", String::as_str);
        match self.exported.iter().rfind(|(exported, _)| exported == name) {
            Some((_, Some(value))) => Some(value),
            None if is_scheduler_variable(name) => None,
            None if is_ambient(name) => Some(caller_value),
            None if !self.inherits_all => Some(""),
            _ => self.is_caller_known.then_some(caller_value),
        }
    }
}
