use jobsize_core::site::GpuModel;

use super::layout::{get_single_part, list_launches};
use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "mig-ranks",
    summary: "Distributed training on MIG slices",
    explanation: "NCCL does not work between MIG slices, so several of them do not act as several GPUs for one program. \
        Separate programs can each use one.",
    example: Some((
        "#SBATCH --gres=gpu:1g.10gb:2\ntorchrun --standalone --nproc_per_node=2 fit.py",
        "#SBATCH --gres=gpu:2g.20gb:1\npython fit.py",
    )),
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let model = get_single_part(context.script).and_then(|part| part.gpu_type.as_deref());
    let Some(model) = model.filter(|model| GpuModel::is_slice(model)) else { return Vec::new() };
    let option =
        list_launches(context.script).find_map(|launch| launch.find_process_count().filter(|(count, _)| *count > 1));
    let build_diagnostic = |(_, option): (u32, jobsize_script::body::gpu_launch::LaunchOption)| {
        let message = format!(
            "`{}` needs several GPUs, but `{model}` is a MIG slice, and slices cannot work together",
            option.display_text
        );
        RULE.build_warning(option.span, message).with_help("Ask for one larger slice, or for whole GPUs.")
    };
    option.map(build_diagnostic).into_iter().collect()
}
