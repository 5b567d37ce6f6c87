use jobsize_core::site::GpuModel;
use jobsize_script::body::Arg;

use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "container-gpu",
    summary: "A container that cannot see the job's GPU",
    explanation: "Apptainer and Singularity need `--nv` to use an NVIDIA GPU, unless the site turns it on. Scripts for \
        AMD GPUs, and those that keep the options in a variable, are passed over. A module can turn it on too, so a \
        script that loads one and does not mention CUDA is reported only with `--pedantic`.",
    example: Some((
        "#SBATCH --gpus=1\napptainer exec a.sif ./fit",
        "#SBATCH --gpus=1\napptainer exec --nv a.sif ./fit",
    )),
    check_script,
};

/// The first two enable the GPU, and the others suggest an AMD one.
const EXEMPT_MARKERS: [&str; 6] = ["--nv", "_nv=", "rocm", "rocr", "miopen", "rccl"];

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let (script, body) = (context.script, context.script.get_body());
    let has_nvidia_gpu = script
        .request
        .parts
        .iter()
        .any(|part| part.gpus > 0 && !part.gpu_type.as_deref().is_some_and(GpuModel::is_amd));
    let text = has_nvidia_gpu.then(|| script.text().to_ascii_lowercase());
    let Some(text) = text.filter(|text| !EXEMPT_MARKERS.iter().any(|marker| text.contains(marker))) else {
        return Vec::new();
    };
    let may_be_enabled = body.contains_text("module load") && !text.contains("cuda");
    let calls = body.commands.iter().flat_map(|command| command.words.windows(3));
    let mut calls = calls.filter(|words| {
        matches!(words[0].get_base_name(), "singularity" | "apptainer") && matches!(&*words[1].text, "exec" | "run")
    });
    let build_diagnostic = |words: &[Arg]| {
        RULE.build_note(words[1].span.clone(), "without `--nv`, the container cannot use an NVIDIA GPU")
            .with_help(format!("Write `{} --nv`.", words[1].text))
            .with_optional(may_be_enabled)
    };
    calls.find(|words| words[2].is_resolved).map(build_diagnostic).into_iter().collect()
}
