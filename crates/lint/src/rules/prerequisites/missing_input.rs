use jobsize_script::body::prerequisites::{Prerequisite, PrerequisiteKind};

use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "missing-input",
    summary: "A file that the job reads, and that does not exist",
    explanation: "It covers a `<` redirection, an interpreter's program, a sourced file, the value of `--input` or \
        `--config`, and the operands of tools such as `cat` and `cp`. Other arguments may be outputs. It runs only on \
        the cluster, and is silent in the same cases as `missing-directory`.",
    example: None,
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let build_diagnostic = |Prerequisite { path, span, .. }| {
        RULE.build_warning(span, format!("there is no file `{}`, and no earlier line creates it", path.display()))
            .with_help("Correct the path, or submit from the directory that has it.")
    };
    super::find_missing(context, &[PrerequisiteKind::Input]).into_iter().map(build_diagnostic).collect()
}
