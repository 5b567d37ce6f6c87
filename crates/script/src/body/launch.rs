//! Detects launchers, which start tasks across an allocation.

use super::derived_amounts::references_cpu_count;
use super::expand::{find_flags, tokenize_words};
use super::{Arg, Body, Command, Launch, LiteralCount};

const LAUNCHERS: &str = "srun mpirun mpiexec mpiexec.hydra mpiexec_mpt mpirun.openmpi mpirun.mpich mpirun_rsh orterun \
    aprun ibrun jsrun mpprun prun upcxx-run oshrun cafrun gerun charmrun pbsdsh pbs_tmrsh horovodrun torchrun deepspeed";

const RANK_FLAGS: [&str; 5] = ["-np", "--np", "-n", "--n", "--ntasks"];

/// Options whose values could be mistaken for the program, with their value counts.
const VALUE_OPTIONS: [(&str, usize); 2] = [
    (
        "-o -e -J -p -A -w -x -m -C -f -H -D -i --output --error --job-name --partition --account --nodelist --mpi \
         --cpu-bind --cpu_bind --gpu-bind --gres --gpus --hint --distribution --export --chdir --map-by -map-by \
         --bind-to -bind-to --rank-by --hostfile -hostfile --machinefile -machinefile --host -host -hosts -wdir \
         -bootstrap -launcher --env",
        1,
    ),
    ("--mca -mca -genv -env", 2),
];

/// Text that suggests a program which starts work on other nodes by itself.
const MULTI_NODE_MARKERS: [&str; 22] = [
    "NODELIST",
    "NODEFILE",
    "mpi",
    "MPI",
    "ssh",
    "pdsh",
    "parallel",
    "orca",
    "abaqus",
    "comsol",
    "fluent",
    "ansys",
    "starccm",
    "nextflow",
    "snakemake",
    "dask",
    "ray ",
    "spark",
    "linda",
    "julia",
    "run ",
    "launch",
];

impl Body {
    /// Returns whether a workload may start indirectly, through another script or a program name in a variable.
    pub fn has_indirect_commands(&self) -> bool {
        let is_script = |name: &str| [".sh", ".bash", ".csh", ".ksh"].iter().any(|extension| name.ends_with(extension));
        self.commands.iter().filter(|command| !command.is_utility()).any(|command| {
            command.get_program().contains('$')
                || command.get_invocation().iter().take(2).any(|word| is_script(word.get_base_name()))
        })
    }

    pub fn may_use_other_nodes(&self) -> bool {
        !self.launches.is_empty()
            || self.has_indirect_commands()
            || MULTI_NODE_MARKERS.iter().any(|marker| self.contains_text(marker))
            || !self.find_gpu_launches().is_empty()
    }
}

pub fn parse_launch(command: &Command, index: usize) -> Option<Launch> {
    if !command.is_local_workload() {
        return None;
    }
    let words = tokenize_words(&command.words);
    let launcher_index =
        words.iter().position(|word| LAUNCHERS.split(' ').any(|launcher| launcher == word.get_base_name()))?;
    let (program, options) =
        (words[launcher_index].get_base_name(), get_launcher_options(&words[launcher_index + 1..]));
    let flag = |names: &[&'static str]| names.iter().find_map(|name| find_flags(options, name).last());
    let parse_count = |names: &[&'static str]| {
        let flag = flag(names)?;
        let display_text = format!("{program} {}", flag.display_text);
        Some(LiteralCount { value: flag.value.parse().ok()?, display_text, span: flag.span, digits_span: None })
    };
    Some(Launch {
        program: program.to_owned(),
        span: words[launcher_index].span.clone(),
        ranks: parse_count(&RANK_FLAGS).filter(|_| program != "pbsdsh"),
        has_rank_per_cpu: flag(&RANK_FLAGS).is_some_and(|flag| references_cpu_count(flag.value)),
        nodes: parse_count(if program == "srun" { &["-N", "--nodes"] } else { &["--nnodes"] }),
        cpus: parse_count(&["-c", "--cpus-per-task"]).filter(|_| program == "srun"),
        options: options.iter().map(|option| option.text.clone()).collect(),
        command_index: index,
    })
}

/// Returns the prefix of `words` before the launched program, whose own `-n` has a different meaning.
pub fn get_launcher_options(words: &[Arg]) -> &[Arg] {
    let mut end = 0;
    while let Some(word) = words.get(end) {
        let is_value = end > 0 && (word.text.starts_with(|c: char| c.is_ascii_digit()) || !word.is_resolved);
        if !word.text.starts_with('-') && !is_value {
            break;
        }
        let value_count = VALUE_OPTIONS.iter().find(|(names, _)| names.split(' ').any(|name| name == word.text));
        end += 1 + value_count.map_or(0, |(_, value_count)| *value_count);
    }
    &words[..end.min(words.len())]
}
