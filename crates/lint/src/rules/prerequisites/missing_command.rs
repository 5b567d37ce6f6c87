use jobsize_script::body::prerequisites::{Prerequisite, PrerequisiteKind};

use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "missing-command",
    summary: "A command that is not installed",
    explanation: "It runs only on the cluster, and looks on your present `PATH`. It is silent after `module`, `source`, \
        `conda`, an installation or a change to `PATH`, inside a branch or loop, and in a container. A program that is \
        named by its path is looked for unless an earlier line could build it.",
    example: None,
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let build_diagnostic = |Prerequisite { kind, path, span }| match kind {
        PrerequisiteKind::Command => RULE
            .build_warning(span, format!("`{}` is not on your PATH, and no earlier line supplies it", path.display()))
            .with_help("Correct the name, or load its module or environment first."),
        _ => RULE
            .build_warning(span, format!("there is no program `{}`, and no earlier line builds it", path.display()))
            .with_help("Correct the path, or submit from the directory that has it."),
    };
    super::find_missing(context, &[PrerequisiteKind::Command, PrerequisiteKind::ProgramFile])
        .into_iter()
        .map(build_diagnostic)
        .collect()
}
