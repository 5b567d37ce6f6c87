use jobsize_core::text::format_count;

use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "gpu-count",
    summary: "A GPU count that differs from the request",
    explanation: "Counts come from `--nproc_per_node`, `CUDA_VISIBLE_DEVICES`, `srun --gpus` and the like. A job \
        that asks for no GPU gets only a note, and none if it takes whole nodes or names a queue or \
        feature, which may bring GPUs.",
    example: Some((
        "#SBATCH --gpus=2\ntorchrun --nproc_per_node=4 train.py",
        "#SBATCH --gpus=4\ntorchrun --nproc_per_node=4 train.py",
    )),
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let (request, body) = (context.site.normalize_request(&context.script.request), context.script.get_body());
    let gpus = request.compute_totals().gpus.unwrap_or(0).max(context.script.requests_shared_gpu().into());
    let Some(max_count) = body.gpu_counts.iter().rev().max_by_key(|count| count.value).filter(|_| !request.exclusive)
    else {
        return Vec::new();
    };
    let may_have_implicit_gpus = request.queue.is_some() || request.parts.iter().any(|part| !part.features.is_empty());
    let message = format!(
        "`{}` is for {}, but the job asks for {gpus}",
        max_count.display_text,
        format_count(max_count.value, "GPU")
    );
    let is_sole_gpu_consumer = body.gpu_counts.len() == 1
        && request.parts.iter().all(|part| part.tasks == 1)
        && request.parts.len() == 1
        && body.commands.iter().all(|command| !command.is_background);
    let nodes = request.compute_totals().nodes.filter(|nodes| *nodes > 1 && request.parts.len() == 1);
    let is_per_node = ["per_node", "per-node", "VISIBLE"].iter().any(|word| max_count.display_text.contains(word));
    let gpus_per_node = nodes.filter(|_| is_per_node).map(|nodes| gpus.div_ceil(nodes));
    let diagnostic = match gpus {
        0 if !may_have_implicit_gpus => RULE.build_note(max_count.span.clone(), message),
        1.. if max_count.value > gpus => RULE.build_warning(max_count.span.clone(), message),
        1.. if let Some(node_gpus) = gpus_per_node.filter(|node_gpus| max_count.value > *node_gpus) => {
            RULE.build_warning(max_count.span.clone(), format!("{message} in all, {node_gpus} on each node"))
        }
        2.. if max_count.value < gpus && is_sole_gpu_consumer => RULE.build_note(max_count.span.clone(), message),
        _ => return Vec::new(),
    };
    vec![diagnostic.with_help("Make them agree. The scheduler sets CUDA_VISIBLE_DEVICES itself.")]
}
