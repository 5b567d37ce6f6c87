use jobsize_script::body::Command;

use super::predicates::list_work_commands;
use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "hidden-pipe-failure",
    summary: "A pipe that hides a failure",
    explanation: "A pipe has the status of its last stage, so a program that is killed while it feeds `tee`, a \
        compressor or `samtools` goes unreported. There is no automatic fix, because `pipefail` can break \
        `| head`. Only with `--pedantic`.",
    example: Some(("python train.py | tee train.log", "set -o pipefail\npython train.py | tee train.log")),
    check_script,
};

const SINK_PROGRAMS: [&str; 9] = ["tee", "gzip", "pigz", "bgzip", "bzip2", "xz", "zstd", "samtools", "bcftools"];

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let (script, body) = (context.script, context.script.get_body());
    if body.contains_text("pipefail") || body.contains_text("PIPESTATUS") || script.get_line_at(0).text.contains("csh")
    {
        return Vec::new();
    }
    let commands: Vec<&Command> = list_work_commands(script).collect();
    let is_piped_to_sink = |pair: &&[&Command]| {
        pair[0].pipeline_id == pair[1].pipeline_id && SINK_PROGRAMS.contains(&pair[1].get_program())
    };
    let build_diagnostic = |pair: &[&Command]| {
        let message = format!(
            "if `{}` fails or is killed, `{}` still reports success",
            pair[0].get_program(),
            pair[1].get_program()
        );
        RULE.build_note(pair[1].words[0].span.clone(), message)
            .with_help("Put `set -o pipefail` below the directives.")
            .with_optional(true)
    };
    commands.windows(2).find(is_piped_to_sink).map(build_diagnostic).into_iter().collect()
}
