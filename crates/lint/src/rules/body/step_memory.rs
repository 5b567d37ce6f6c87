use jobsize_core::request::MemoryRequest;
use jobsize_core::{Bytes, Dialect};
use jobsize_script::body::gpu_launch::CommandOptions;

use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "step-memory",
    summary: "An srun that asks for more memory than the job has",
    explanation: "srun refuses such a step. `--mem-per-cpu` counts once for each CPU of a task.",
    example: Some((
        "#SBATCH -c 4 --mem=4G\nsrun -c 4 --mem-per-cpu=8G ./fit",
        "#SBATCH -c 4 --mem=32G\nsrun -c 4 --mem-per-cpu=8G ./fit",
    )),
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let [part] = &context.script.request.parts[..] else { return Vec::new() };
    let Some(MemoryRequest::PerNode(limit)) = part.memory else { return Vec::new() };
    let steps = context.script.get_body().list_command_options().filter_map(|(_, _, srun_options)| srun_options);
    let check_step = |options: CommandOptions| {
        let cpus = options
            .find_option(&["-c", "--cpus-per-task"])
            .map_or(Some(part.get_cpus_per_task()), |option| option.value.parse().ok());
        let (option, factor) = options
            .find_option(&["--mem-per-cpu"])
            .zip(cpus)
            .or_else(|| Some((options.find_option(&["--mem"])?, 1)))?;
        let total = Bytes::parse(&option.value, Dialect::Slurm)? * factor;
        let message = format!("`{}` needs {total} on a node, but the job has {limit}", option.display_text);
        (total > limit)
            .then(|| RULE.build_warning(option.span, message).with_help("Leave it out, or raise the job's `--mem`."))
    };
    steps.filter_map(check_step).collect()
}
