use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "missing-gpu",
    summary: "CUDA work in a GPU queue, with no GPU requested",
    explanation: "At most sites a GPU queue gives no GPU by itself. A job that takes whole nodes or names a feature is \
        passed over.",
    example: Some(("#SBATCH -p gpu\n./fit --device cuda", "#SBATCH -p gpu --gpus=1\n./fit --device cuda")),
    check_script,
};

const GPU_MARKERS: [&str; 5] = ["cuda", "CUDA", "--nv", "torchrun", "nvidia-smi"];

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let (script, request) = (context.script, context.site.normalize_request(&context.script.request));
    let Some(queue) = request.queue.as_ref().filter(|queue| queue.to_ascii_lowercase().contains("gpu")) else {
        return Vec::new();
    };
    let may_have_gpus = request.exclusive
        || script.get_directive("gres").is_some()
        || context.site.find_queue(queue).is_some_and(|queue| queue.exclusive)
        || request.parts.iter().any(|part| part.gpus > 0 || !part.features.is_empty());
    if may_have_gpus || !GPU_MARKERS.iter().any(|marker| script.get_body().contains_text(marker)) {
        return Vec::new();
    }
    let span = script
        .get_directive("partition")
        .or(script.get_directive("queue"))
        .and_then(|directive| directive.span.clone());
    let diagnostic = RULE.build_note(span, format!("the job goes to `{queue}` and uses CUDA, but asks for no GPU"));
    vec![diagnostic.with_help("Ask for one, unless this queue gives whole nodes.")]
}
