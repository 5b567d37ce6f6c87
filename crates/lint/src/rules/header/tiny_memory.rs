use jobsize_core::text::format_count;
use jobsize_core::{Bytes, Dialect, Severity};

use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "tiny-memory",
    summary: "A memory size with its unit left out",
    explanation: "A bare number is bytes to PBS and MiB to Slurm, so `mem=30` is 30 bytes and `--mem=32` is 32 MiB. \
        No job runs in either.",
    example: Some(("#SBATCH --mem=32", "#SBATCH --mem=32G")),
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let script = context.script;
    let is_memory = |name: &str| matches!(name, "mem" | "mem-per-cpu" | "mem-per-gpu" | "pmem" | "vmem");
    let job_values =
        script.directives.iter().filter(|d| d.is_effective && is_memory(&d.name)).filter_map(|d| d.value.clone());
    let chunk_values = script.list_chunks().into_iter().filter_map(|chunk| chunk.get_field("mem")?.value.clone());
    let build_diagnostic = |value: jobsize_script::Word| {
        let number = value.parse_count().filter(|number| *number > 0)?;
        let (severity, interpretation) = match script.dialect {
            Dialect::Slurm => (number < 100).then(|| (Severity::Warning, format!("{number} MiB")))?,
            Dialect::Pbs | Dialect::Torque => {
                (number < 16 << 20).then(|| (Severity::Error, format_count(number, "byte")))?
            }
        };
        let suggested_size =
            (if number < 1000 { Bytes::GIB } else { Bytes::MIB } * number).format_for_dialect(script.dialect);
        let diagnostic = RULE.build_diagnostic(
            severity,
            value.get_span(),
            format!("without a unit, this asks for {interpretation} of memory"),
        );
        Some(diagnostic.with_help(format!("Add the unit, as in `{suggested_size}`.")))
    };
    job_values.chain(chunk_values).filter_map(build_diagnostic).collect()
}
