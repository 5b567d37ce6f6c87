//! The options of sbatch, from Slurm 20.11 to 26.05.

use crate::getopt::{Arity, Grammar, OptionSpec};

pub const GRAMMAR: Grammar = Grammar { command: "sbatch", find_short_option, find_long_options };

const REQUIRED_VALUE_OPTIONS: &str = "account acctg-freq array autocomplete batch bb bbf begin chdir cluster cluster-constraint \
    clusters comment constraint container container-id container-type context core-spec cores-per-socket cpu-freq \
    cpus-per-gpu cpus-per-task deadline delay-boot dependency distribution error exclude export export-file extra \
    extra-node-info gid gpu-bind gpu-freq gpus gpus-per-node gpus-per-socket gpus-per-task gres gres-flags hint input \
    job-name kill-on-invalid-dep licenses mail-type mail-user mcs-label mem mem-bind mem-per-cpu mem-per-gpu \
    mem-update mincpus network nodefile nodelist nodes ntasks ntasks-per-core ntasks-per-gpu ntasks-per-node \
    ntasks-per-socket ntasks-per-tres open-mode output partition power prefer priority profile qos reservation \
    resources segment signal sockets-per-node switches tasks-per-node thread-spec threads-per-core time time-min tmp \
    tres-bind tres-per-task uid wait-all-nodes wckey wrap";
const OPTIONAL_VALUE_OPTIONS: &str = "exclusive get-user-env nice no-kill oom-kill-step propagate requeue resv-ports";
const FLAGS: &str = "consolidate-segments contiguous external help hold ignore-pbs no-requeue overcommit \
    oversubscribe parsable quiet reboot spread-job spread-segments stepmgr test-only usage use-min-nodes verbose \
    version wait";

/// Options added by common plugins: Pyxis, Shifter and X11 forwarding.
const PLUGIN_VALUE_OPTIONS: &str = "container-env container-image container-mounts container-name container-save \
    container-workdir image module volume";

/// The environment variables that sbatch reads, by increasing precedence, and the option that each sets.
pub const ENVIRONMENT_VARIABLES: [(&str, &str); 31] = [
    ("SLURM_HINT", "hint"),
    ("SBATCH_ACCOUNT", "account"),
    ("SBATCH_ARRAY_INX", "array"),
    ("SBATCH_CONSTRAINT", "constraint"),
    ("SBATCH_CPUS_PER_GPU", "cpus-per-gpu"),
    ("SBATCH_CPU_FREQ_REQ", "cpu-freq"),
    ("SBATCH_ERROR", "error"),
    ("SBATCH_EXCLUSIVE", "exclusive"),
    ("SBATCH_EXPORT", "export"),
    ("SBATCH_GPUS", "gpus"),
    ("SBATCH_GPUS_PER_NODE", "gpus-per-node"),
    ("SBATCH_GPUS_PER_SOCKET", "gpus-per-socket"),
    ("SBATCH_GPUS_PER_TASK", "gpus-per-task"),
    ("SBATCH_GRES", "gres"),
    ("SBATCH_GRES_FLAGS", "gres-flags"),
    ("SBATCH_HINT", "hint"),
    ("SBATCH_IGNORE_PBS", "ignore-pbs"),
    ("SBATCH_JOB_NAME", "job-name"),
    ("SBATCH_MEM_BIND", "mem-bind"),
    ("SBATCH_MEM_PER_CPU", "mem-per-cpu"),
    ("SBATCH_MEM_PER_GPU", "mem-per-gpu"),
    ("SBATCH_MEM_PER_NODE", "mem"),
    ("SBATCH_OUTPUT", "output"),
    ("SBATCH_OVERCOMMIT", "overcommit"),
    ("SBATCH_PARTITION", "partition"),
    ("SBATCH_QOS", "qos"),
    ("SBATCH_SIGNAL", "signal"),
    ("SBATCH_THREADS_PER_CORE", "threads-per-core"),
    ("SBATCH_TIMELIMIT", "time"),
    ("SBATCH_TRES_PER_TASK", "tres-per-task"),
    ("SBATCH_WAIT", "wait"),
];

pub fn is_input_variable(name: &str) -> bool {
    ENVIRONMENT_VARIABLES.iter().any(|(candidate, _)| *candidate == name)
}

fn get_option_specs() -> &'static [OptionSpec] {
    static OPTION_SPECS: std::sync::LazyLock<Vec<OptionSpec>> = std::sync::LazyLock::new(|| {
        let lists = [
            (REQUIRED_VALUE_OPTIONS, Arity::Required),
            (OPTIONAL_VALUE_OPTIONS, Arity::Optional),
            (FLAGS, Arity::NoValue),
        ];
        lists
            .into_iter()
            .flat_map(|(option_names, arity)| option_names.split(' ').map(move |name| (name, arity)))
            .collect()
    });
    &OPTION_SPECS
}

/// Returns every long option of sbatch, without leading dashes.
pub fn list_option_names() -> impl Iterator<Item = &'static str> {
    get_option_specs().iter().map(|(name, _)| *name)
}

fn find_long_options(raw_name: &str) -> Vec<OptionSpec> {
    let canonicalize_spec = |(name, arity): OptionSpec| match name {
        "tasks-per-node" => ("ntasks-per-node", arity),
        "cluster" => ("clusters", arity),
        _ => (name, arity),
    };
    match get_option_specs()
        .iter()
        .find(|(name, _)| *name == raw_name)
        .copied()
        .or_else(|| find_plugin_option(raw_name))
    {
        Some(exact_match) => vec![canonicalize_spec(exact_match)],
        None => get_option_specs()
            .iter()
            .copied()
            .filter(|(name, _)| name.starts_with(raw_name))
            .map(canonicalize_spec)
            .collect(),
    }
}

fn find_plugin_option(raw_name: &str) -> Option<OptionSpec> {
    if let Some(name) = PLUGIN_VALUE_OPTIONS.split(' ').find(|name| *name == raw_name) {
        return Some((name, Arity::Required));
    }
    let is_pyxis_option = raw_name.trim_start_matches("no-").starts_with("container-");
    (is_pyxis_option || raw_name == "x11").then_some(("plugin", Arity::Optional))
}

fn find_short_option(letter: char) -> Option<OptionSpec> {
    let name = match letter {
        'A' => "account",
        'a' => "array",
        'B' => "extra-node-info",
        'b' => "begin",
        'C' => "constraint",
        'c' => "cpus-per-task",
        'D' => "chdir",
        'd' => "dependency",
        'e' => "error",
        'F' => "nodefile",
        'G' => "gpus",
        'H' => "hold",
        'h' => "help",
        'i' => "input",
        'J' => "job-name",
        'k' => "no-kill",
        'L' => "licenses",
        'M' => "clusters",
        'm' => "distribution",
        'N' => "nodes",
        'n' => "ntasks",
        'O' => "overcommit",
        'o' => "output",
        'p' => "partition",
        'Q' => "quiet",
        'q' => "qos",
        'S' => "core-spec",
        's' => "oversubscribe",
        't' => "time",
        'V' => "version",
        'v' => "verbose",
        'W' => "wait",
        'w' => "nodelist",
        'x' => "exclude",
        _ => return None,
    };
    get_option_specs().iter().copied().find(|(candidate, _)| *candidate == name)
}
