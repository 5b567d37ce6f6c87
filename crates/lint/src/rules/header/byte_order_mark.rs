use jobsize_core::Dialect;
use jobsize_script::Edit;

use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "byte-order-mark",
    summary: "An invisible mark before the first line",
    explanation: "Some Windows editors start a file with a byte-order mark. sbatch refuses the script. qsub takes \
        the first line for a command, and runs the job with every directive lost. `--fix` removes the \
        mark.",
    example: None,
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let script = context.script;
    if !script.text().starts_with('\u{feff}') {
        return Vec::new();
    }
    let effect = match script.dialect {
        Dialect::Slurm => "sbatch refuses it",
        Dialect::Pbs | Dialect::Torque => "qsub ignores every directive",
    };
    let diagnostic = RULE
        .build_error(script.get_line_at(0).get_span(), format!("the file starts with a byte-order mark, so {effect}"));
    vec![diagnostic.with_help("Save it as UTF-8 without the mark.").with_fix([Edit::delete(0..'\u{feff}'.len_utf8())])]
}
